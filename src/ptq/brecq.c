#include "ptq/brecq.h"

#include <string.h>

#include "base/random.h"
#include "ptq/adaround.h"
#include "ptq/block_cache.h"
#include "ptq/lsq.h"
#include "ptq/rates.h"

#define WORK 2e11 // multiply-accumulates in all forward passes, within the limits below
enum { MOST_BATCH = 16, FEWEST_ITERATIONS = 200, MOST_ITERATIONS = 1000 };
#define ROUNDING_RATE 0.02f
#define PENALTY 400.0f // on a mean weight, beside a loss of 1 for nearest rounding
#define RATE_IN_STEPS 0.01f
#define WARM_UP 0.2 // of the iterations, without the penalty

typedef struct {
    qy_fit *fit;
    qy_streams streams;
    int n_learn; // the first samples; the rest are held out
    int batch, iterations;
    qy_random random;
    uint8_t *before; // the fitted state, to go back to
    int64_t done;
} job;

typedef struct {
    qy_value *value;
    float step;
    float *mean, *square;
} learned_bias;

typedef struct {
    int group;
    float moments[4];
} learned_group;

// The work on one block.
typedef struct {
    job *job;
    const qy_block *block;
    qy_run *run;
    int *samples;    // of the current batch
    double *weights; // by result: the factor on its squared error
    QY_LIST(qy_adaround) roundings;
    QY_LIST(learned_bias) biases;
    QY_LIST(learned_group) groups;
    size_t n_weights;
} learner;

static void load(const learner *l) {
    for (int i = 0; i < l->block->from.count; i++) {
        const qy_value *value = l->block->from.at[i];
        const size_t size = qy_sample_size(value);
        for (int k = 0; k < l->job->batch; k++)
            memcpy((uint8_t *)qy_run_input(l->run, i) + (size_t)k * size,
                   l->job->streams.of[value->id].noisy + (size_t)l->samples[k] * size, size);
    }
}

static const float *wanted(const learner *l, int result, int position) {
    const qy_value *value = l->block->to.at[result];
    return (const float *)l->job->streams.of[value->id].exact +
           (size_t)l->samples[position] * qy_value_count(value);
}

// Adds up signal and error, by result, over samples [first, end).
static qy_status measure(learner *l, int first, int end, qy_noise *noise, qy_error *err) {
    memset(noise, 0, (size_t)l->block->to.count * sizeof *noise);
    qy_run_refresh(l->run);
    for (int start = first; start < end; start += l->job->batch) {
        for (int k = 0; k < l->job->batch; k++) l->samples[k] = QY_MIN(start + k, end - 1);
        load(l);
        QY_TRY(qy_run_forward(l->run, NULL, err));
        for (int i = 0; i < l->block->to.count; i++) {
            const size_t count = qy_value_count(l->block->to.at[i]);
            for (int k = 0;
                 l->block->to.at[i]->dtype == QY_F32 && k < QY_MIN(l->job->batch, end - start); k++)
                qy_noise_add(&noise[i], wanted(l, i, k),
                             (const float *)qy_run_output(l->run, i) + (size_t)k * count, count);
        }
    }
    return QY_OK;
}

static double total_ratio(const learner *l, const qy_noise *noise) {
    double sum = 0;
    for (int i = 0; i < l->block->to.count; i++) sum += qy_noise_ratio(&noise[i]);
    return sum;
}

static void set_gradients(const learner *l) {
    for (int i = 0; i < l->block->to.count; i++) {
        float *grad = qy_run_output_grad(l->run, i);
        const float *got = qy_run_output(l->run, i);
        const size_t count = qy_value_count(l->block->to.at[i]);
        for (int k = 0; grad && k < l->job->batch; k++, grad += count, got += count)
            qy_noise_gradient(wanted(l, i, k), got, count, (float)l->weights[i], grad);
    }
}

static const float *grad_of(const learner *l, const qy_value *value) {
    int count;
    const qy_parameter *parameters = qy_run_parameters(l->run, &count);
    for (int i = 0; i < count; i++)
        if (parameters[i].value == value) return parameters[i].grad;
    return NULL;
}

static void descend(learner *l, int iteration) {
    const double elapsed = (double)iteration / l->job->iterations,
                 cooled = fmax((elapsed - WARM_UP) / (1 - WARM_UP), 0);
    const qy_adaround_step step = {
        .adam = qy_adam_at(iteration),
        .rate = ROUNDING_RATE * (float)MOST_ITERATIONS / (float)l->job->iterations,
        .weight = elapsed < WARM_UP ? 0 : PENALTY / (float)QY_MAX(l->n_weights, 1),
        .sharpness = 2 + (int)(18 * (1 - cooled)),
    };
    for (int i = 0; i < l->roundings.count; i++) {
        const float *grad = grad_of(l, l->roundings.at[i].encoding->layer->in[1]);
        if (grad) qy_adaround_descend(&l->roundings.at[i], grad, &step);
    }
    const float rate = RATE_IN_STEPS * (float)(1 + cos(M_PI * elapsed)) / 2;
    for (int i = 0; i < l->biases.count; i++) {
        const learned_bias *bias = &l->biases.at[i];
        const float *grad = grad_of(l, bias->value);
        float *x = bias->value->data;
        for (size_t c = 0; grad && c < qy_value_count(bias->value); c++)
            x[c] -= rate * bias->step *
                    qy_adam_direction(step.adam, grad[c], bias->mean + c, bias->square + c);
    }
    for (int i = 0; i < l->groups.count; i++) {
        learned_group *g = &l->groups.at[i];
        qy_group *group = &l->job->fit->plan->groups.at[g->group];
        qy_learn_range(group, &qy_run_groups(l->run)[g->group], step.adam,
                       rate * fmaxf(qy_coarseness(group->format.bits), 0.1f), g->moments);
    }
}

static qy_status learn(learner *l, qy_error *err) {
    job *j = l->job;
    const int64_t total = (int64_t)j->streams.cut.blocks.count * j->iterations;
    for (int iteration = 0; iteration < j->iterations; iteration++) {
        for (int k = 0; k < j->batch; k++)
            l->samples[k] = (int)qy_random_below(&j->random, j->n_learn);
        load(l);
        qy_run_refresh(l->run);
        QY_TRY(qy_run_forward(l->run, NULL, err));
        set_gradients(l);
        QY_TRY(qy_run_backward(l->run, err));
        descend(l, iteration);
        QY_TRY(qy_progress_report(&j->fit->job.progress, "reconstructing", j->done + iteration + 1,
                                  total, err));
    }
    return QY_OK;
}

static qy_status enrol_layer(learner *l, qy_encoding *e, qy_arena *scratch, qy_error *err) {
    qy_fit *fit = l->job->fit;
    if (qy_is_private(e->layer->in[1]) && e->format.bits < QY_WIDE_BITS &&
        qy_uses(fit, QY_ADAROUND)) {
        qy_adaround rounding;
        QY_TRY(qy_adaround_open(fit->plan, e, scratch, &rounding, err));
        QY_PUSH(l->roundings, scratch, err, rounding);
        l->n_weights += qy_value_count(e->layer->in[1]);
    }
    learned_bias bias = {(e->norm ? e->norm : e->layer)->in[2]};
    if (!qy_is_private(bias.value)) return QY_OK;
    bias.step = qy_bias_step(fit->plan, e->layer);
    QY_NEW(bias.mean, scratch, e->channels, err);
    QY_NEW(bias.square, scratch, e->channels, err);
    QY_PUSH(l->biases, scratch, err, bias);
    return QY_OK;
}

// A group is the block's if the block makes all its members. One that reaches further would be
// fitted to only some of them.
static qy_status enrol_group(learner *l, const qy_value *value, qy_arena *scratch, qy_error *err) {
    const qy_fit *fit = l->job->fit;
    const int index = fit->plan->group_of[value->id];
    if (index < 0 || fit->plan->groups.at[index].members[0] != value) return QY_OK;
    const qy_group *group = &fit->plan->groups.at[index];
    if (!qy_range_can_learn(fit, group) || !qy_uses(fit, QY_LSQ)) return QY_OK;
    for (int i = 0; i < group->n_members; i++) {
        const qy_node *producer = group->members[i]->producer;
        if (!producer || producer->id < l->block->first || producer->id >= l->block->end)
            return QY_OK;
    }
    QY_PUSH(l->groups, scratch, err, (learned_group){index});
    return QY_OK;
}

static qy_status open_learner(learner *l, qy_arena *scratch, qy_error *err) {
    qy_fit *fit = l->job->fit;
    for (int id = l->block->first; id < l->block->end; id++) {
        const qy_node *node = fit->graph->nodes.at[id];
        const int encoding = fit->plan->encoding_of[id];
        if (encoding >= 0) QY_TRY(enrol_layer(l, &fit->plan->encodings.at[encoding], scratch, err));
        for (int i = 0; i < node->n_out; i++) QY_TRY(enrol_group(l, node->out[i], scratch, err));
    }
    QY_NEW(l->samples, scratch, l->job->batch, err);
    QY_NEW(l->weights, scratch, l->block->to.count, err);
    qy_run_config config = qy_block_config(fit, l->block, l->job->batch);
    config.fixed_scales = l->groups.count == 0;
    config.train = config.only_f32 = true; // weights lie between codes while they learn
    return qy_run_open(&config, scratch, &l->run, err);
}

static qy_status fit_block(job *j, const qy_block *block, qy_arena *scratch, qy_error *err) {
    learner l = {j, block};
    qy_noise *noise;
    QY_NEW(noise, scratch, block->to.count, err);
    QY_TRY(open_learner(&l, scratch, err));
    qy_store_save(&j->fit->fitted, j->before);

    // Each result counts relative to its power, and all together come to 1 at the start.
    const int held = j->streams.count - j->n_learn;
    QY_TRY(measure(&l, j->n_learn, j->streams.count, noise, err));
    const double before = total_ratio(&l, noise);
    if (before == 0) return QY_OK;
    for (int i = 0; i < block->to.count; i++)
        l.weights[i] = noise[i].signal > 0 ? (double)held / j->batch / noise[i].signal / before : 0;

    for (int i = 0; i < l.roundings.count; i++) l.roundings.at[i].encoding->off = true;
    const qy_status status = learn(&l, err);
    for (int i = 0; i < l.roundings.count; i++) qy_adaround_settle(&l.roundings.at[i]);
    qy_switch_off(j->fit->plan, false);
    QY_TRY(status);

    QY_TRY(measure(&l, j->n_learn, j->streams.count, noise, err));
    if (!(total_ratio(&l, noise) < before)) qy_store_load(&j->fit->fitted, j->before);
    return QY_OK;
}

static qy_status fit_blocks(job *j, qy_error *err) {
    for (int i = 0; i < j->streams.cut.blocks.count; i++, j->done += j->iterations) {
        const qy_block *block = &j->streams.cut.blocks.at[i];
        QY_TRY(qy_streams_advance(&j->streams, block, true, err));
        qy_arena scratch = qy_arena_make(j->fit->arena.allocator);
        const qy_status status = fit_block(j, block, &scratch, err);
        qy_arena_destroy(&scratch);
        QY_TRY(status);
        QY_TRY(qy_streams_advance(&j->streams, block, false, err));
        qy_streams_release(&j->streams, block);
    }
    return QY_OK;
}

// Large models get smaller batches first, and then fewer iterations.
static void budget(job *j) {
    double cost = 1; // of one sample; moving an element costs about as much as 30 products
    for (const qy_node *node = j->fit->graph->first; node; node = node->next)
        cost += (double)(node->op->macs ? node->op->macs(node) : 0) +
                30.0 * (double)qy_value_count(node->out[0]);
    const double samples = WORK / cost;
    j->batch = (int)QY_CLAMP(samples / MOST_ITERATIONS, 2, MOST_BATCH);
    j->iterations = (int)QY_CLAMP(samples / j->batch, FEWEST_ITERATIONS, MOST_ITERATIONS);
    j->n_learn = j->streams.count - (int)qy_held_from_reconstruction(j->streams.count);
}

qy_status qy_brecq(qy_fit *fit, qy_gauge *judge, qy_arena *scratch, qy_error *err) {
    job *j;
    uint8_t *start;
    QY_NEW(j, scratch, 1, err);
    QY_NEW(start, scratch, fit->fitted.size, err);
    *j = (job){fit, .random = qy_random_make(fit->job.options.seed, UINT64_MAX)};
    QY_NEW(j->before, scratch, fit->fitted.size, err);
    QY_TRY(qy_streams_open(fit, scratch, &j->streams, err));
    budget(j);

    qy_reading before, after;
    qy_store_save(&fit->fitted, start);
    qy_run_refresh(judge->run);
    QY_TRY(qy_gauge_read(judge, QY_NO_HOOK, &before, err));
    QY_TRY(fit_blocks(j, err));
    qy_run_refresh(judge->run);
    QY_TRY(qy_gauge_read(judge, QY_NO_HOOK, &after, err));
    if (!(after.mean < before.mean)) qy_store_load(&fit->fitted, start);
    return QY_OK;
}

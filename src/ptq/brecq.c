#include "ptq/brecq.h"

#include "base/random.h"
#include "ptq/adaround.h"
#include "ptq/block_cache.h"
#include "ptq/lsq.h"
#include "ptq/rates.h"
#include "ptq/undo.h"
#include "score/noise.h"

#define WORK 2e11 // multiply-accumulates in all forward passes, within the limits below
enum { MOST_BATCH = 16, FEWEST_ITERATIONS = 200, MOST_ITERATIONS = 1000 };
// The rates and the schedule were chosen on six small models of pictures and of speech.
#define ROUNDING_RATE 0.04f // at the most iterations
#define BIAS_RATE 0.03f     // in steps
#define RANGE_RATE 0.01f
// The penalty is on a mean weight, beside a loss of 1 for nearest rounding. It starts after the
// warm-up, and grows until every weight is on a code, in time for the biases to learn from that.
#define PENALTY 400.0
#define PENALTY_GROWTH 30.0
#define WARM_UP 0.2 // of the iterations
#define SETTLED 0.7
// Where inputs are correlated, flipping any one of GPTQ's codes does harm, and only long descents
// find better ones. On a model too large for those, block after block gains nothing, as in
// ResNet-18 and SmolLM2, and the rest are then left alone.
#define FRUITFUL 0.98 // of a block's error
enum { PATIENCE = 4 };

typedef struct {
    qy_fit *fit;
    qy_block_cache cache;
    int n_learn;   // the first samples
    int64_t *held; // the rest
    int batch, iterations;
    qy_random random;
    int64_t done;
    int fruitless; // blocks in a row
} brecq;

typedef struct {
    qy_value *value;
    float step;
    float *mean, *square;
} learned_bias;

// The work on one block.
typedef struct {
    brecq *brecq;
    const qy_block *block;
    qy_run *run;
    qy_batches held_out;    // reads the block's noisy inputs
    qy_sample_source exact; // its results in the float model
    void **targets;         // those of the current batch
    qy_loss_batch *loss;    // by result
    qy_loss_sums *sums;     // by result
    QY_LIST(qy_adaround) roundings;
    QY_LIST(learned_bias) biases;
    float *range_shares, *range_moments; // see qy_ranges_arguments
    bool learns_ranges;
    size_t n_weights;
    qy_update update;
} learner;

static void emit_loss(void *context, qy_program *program, const qy_slot *outputs,
                      const qy_slot *grads) {
    const learner *l = context;
    for (int i = 0; i < l->block->to.count; i++) {
        const qy_value *value = l->block->to.at[i];
        if (value->dtype != QY_F32) continue;
        const qy_loss_descriptor descriptor = {l->brecq->batch, (int64_t)qy_value_count(value), 1,
                                               1};
        const size_t size = l->brecq->batch * qy_sample_size(value);
        QY_EMIT(program, SQUARED_ERROR, &descriptor, outputs[i],
                qy_slot_mirror(program, l->targets[i], size, QY_FED), QY_NO_SLOT,
                QY_MIRROR(program, &l->loss[i], 1, QY_FED), grads[i],
                QY_MIRROR(program, &l->sums[i], 1, QY_RETURNED));
    }
}

static qy_slot grad_of(qy_program *program, const qy_run *run, const qy_value *value) {
    int count;
    const qy_parameter *parameters = qy_run_parameters(run, &count);
    for (int i = 0; i < count; i++)
        if (parameters[i].value == value)
            return QY_MIRROR(program, parameters[i].grad, qy_value_count(value), 0);
    return QY_NO_SLOT;
}

static void emit_update(void *context, qy_program *program, const qy_run *run) {
    learner *l = context;
    const qy_slot update = QY_MIRROR(program, &l->update, 1, QY_FED);
    for (int i = 0; i < l->roundings.count; i++) {
        const qy_slot grad = grad_of(program, run, l->roundings.at[i].encoding->layer->in[1]);
        if (grad) qy_emit_adaround(program, &l->roundings.at[i], grad, update);
    }
    for (int i = 0; i < l->biases.count; i++) {
        const learned_bias *bias = &l->biases.at[i];
        const qy_slot grad = grad_of(program, run, bias->value);
        const qy_optimizer_descriptor adam = {qy_value_count(bias->value), .in_steps = true};
        if (!grad) continue;
        QY_EMIT(program, OPTIMIZER, &adam, qy_constant_slot(program, bias->value, QY_UPDATED), grad,
                QY_MIRROR(program, bias->mean, adam.count, QY_READ),
                QY_MIRROR(program, bias->square, adam.count, QY_READ),
                QY_MIRROR(program, &bias->step, 1, QY_READ), QY_NO_SLOT, QY_NO_SLOT, update);
    }
    qy_emit_range_update(program, QY_KERNEL_LEARN_RANGES, run, l->brecq->fit->plan, l->range_shares,
                         l->range_moments, &l->update);
}

static qy_status load_targets(learner *l, const int64_t *samples, int valid, qy_error *err) {
    for (int i = 0; i < l->block->to.count; i++) l->loss[i].valid = valid;
    return qy_source_read(&l->exact, samples, l->brecq->batch, l->targets, err);
}

// Adds up signal and error on the held-out samples, by result, and gives the sum of their ratios.
static qy_status measure(learner *l, qy_noise *noise, double *total, qy_error *err) {
    for (int i = 0; i < l->block->to.count; i++) noise[i] = (qy_noise){0};
    qy_run_refresh(l->run);
    while (qy_next_batch(&l->held_out, err)) {
        QY_TRY(load_targets(l, l->held_out.current, l->held_out.valid, err));
        QY_TRY(qy_run_forward(l->run, false, err));
        for (int i = 0; i < l->block->to.count; i++)
            noise[i] =
                (qy_noise){noise[i].signal + l->sums[i].signal, noise[i].error + l->sums[i].loss};
    }
    *total = 0;
    for (int i = 0; i < l->block->to.count; i++) *total += qy_noise_ratio(&noise[i]);
    return l->held_out.status;
}

static qy_update update_at(const learner *l, int iteration) {
    const double iterations = l->brecq->iterations, elapsed = iteration / iterations;
    const double cooled = QY_CLAMP((elapsed - WARM_UP) / (SETTLED - WARM_UP), 0, 1);
    const double penalty = elapsed < WARM_UP ? 0 : PENALTY * pow(PENALTY_GROWTH, pow(cooled, 3));
    const float decay = (float)(1 + cos(M_PI * elapsed)) / 2;
    return (qy_update){
        .adam = qy_adam_at(iteration),
        .rate = BIAS_RATE * decay,
        .moves_ranges = true,
        .range_rate = RANGE_RATE * decay,
        .rounding_rate = ROUNDING_RATE * (float)sqrt(MOST_ITERATIONS / iterations),
        .penalty = (float)(penalty / (double)QY_MAX(l->n_weights, 1)),
        .sharpness = 2 + (int)(18 * (1 - cooled)),
    };
}

static qy_status learn(learner *l, qy_error *err) {
    brecq *j = l->brecq;
    const int64_t total = (int64_t)j->cache.n_cached * j->iterations;
    int64_t samples[MOST_BATCH];
    for (int i = 0; i < l->roundings.count; i++)
        qy_run_quantize_weight(
            l->run, (int)(l->roundings.at[i].encoding - j->fit->plan->encodings.at), false);
    for (int iteration = 0; iteration < j->iterations; iteration++) {
        for (int k = 0; k < j->batch; k++) samples[k] = qy_random_below(&j->random, j->n_learn);
        QY_TRY(qy_source_read(&l->held_out.source, samples, j->batch, qy_run_inputs(l->run), err));
        QY_TRY(load_targets(l, samples, j->batch, err));
        l->update = update_at(l, iteration);
        QY_TRY(qy_run_start_step(l->run, false, err));
        QY_TRY(qy_run_finish(l->run, err));
        QY_TRY(qy_progress_report(&j->fit->job.progress, "reconstructing", j->done + iteration + 1,
                                  total, err));
    }
    QY_TRY(qy_run_sync(l->run, err));
    for (int i = 0; i < l->roundings.count; i++) qy_adaround_settle(&l->roundings.at[i]);
    qy_run_quantize_all(l->run, true);
    return QY_OK;
}

static qy_status enrol_layer(learner *l, qy_encoding *e, qy_arena *scratch, qy_error *err) {
    qy_fit *fit = l->brecq->fit;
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
static void enrol_group(learner *l, const qy_value *value) {
    const qy_fit *fit = l->brecq->fit;
    const int index = fit->plan->group_of[value->id];
    if (index < 0 || fit->plan->groups.at[index].members[0] != value) return;
    const qy_group *group = &fit->plan->groups.at[index];
    if (!qy_range_can_learn(fit->plan, group) || !qy_uses(fit, QY_LSQ)) return;
    for (int i = 0; i < group->n_members; i++) {
        const qy_node *producer = group->members[i]->producer;
        if (!producer || producer->id < l->block->first || producer->id >= l->block->end) return;
    }
    l->range_shares[index] = fmaxf(qy_coarseness(group->format.bits), 0.1f);
    l->learns_ranges = true;
}

static qy_status enrol_block(learner *l, qy_arena *scratch, qy_error *err) {
    const qy_plan *plan = l->brecq->fit->plan;
    QY_NEW(l->range_shares, scratch, plan->groups.count, err);
    QY_NEW(l->range_moments, scratch, 4 * plan->groups.count, err);
    for (int id = l->block->first; id < l->block->end; id++) {
        const qy_node *node = plan->graph->nodes.at[id];
        const int encoding = plan->encoding_of[id];
        if (encoding >= 0) QY_TRY(enrol_layer(l, &plan->encodings.at[encoding], scratch, err));
        for (int i = 0; i < node->n_out; i++) enrol_group(l, node->out[i]);
    }
    return QY_OK;
}

static qy_status open_learner(learner *l, qy_arena *scratch, qy_error *err) {
    const brecq *j = l->brecq;
    const qy_values *results = &l->block->to;
    QY_TRY(enrol_block(l, scratch, err));
    QY_NEW(l->loss, scratch, results->count, err);
    QY_NEW(l->sums, scratch, results->count, err);
    QY_NEW(l->targets, scratch, results->count, err);
    for (int i = 0; i < results->count; i++) {
        l->targets[i] = qy_alloc(scratch, (size_t)j->batch, qy_sample_size(results->at[i]));
        if (!l->targets[i]) return qy_no_memory(err);
    }
    qy_run_config config = qy_block_config(j->fit, l->block, j->batch);
    config.fixed_scales = !l->learns_ranges;
    config.train = config.only_f32 = true; // weights lie between codes while they learn
    config.hooks = (qy_run_hooks){.loss = emit_loss, .update = emit_update, .context = l};
    QY_TRY(qy_run_open(&config, scratch, &l->run, err));

    l->held_out = (qy_batches){.samples = j->held,
                               .count = j->cache.count - j->n_learn,
                               .size = j->batch,
                               .inputs = qy_run_inputs(l->run)};
    QY_TRY(qy_block_cache_source(&j->cache, &l->block->from, false, scratch, &l->held_out.source,
                                 err));
    QY_TRY(qy_block_cache_source(&j->cache, results, true, scratch, &l->exact, err));
    return qy_batches_open(&l->held_out, scratch, err);
}

static qy_status fit_block(brecq *j, const qy_block *block, qy_arena *scratch, qy_error *err) {
    learner l = {j, block};
    qy_noise *noise;
    QY_NEW(noise, scratch, block->to.count, err);
    QY_TRY(open_learner(&l, scratch, err));
    qy_undo undo;
    QY_TRY(qy_undo_open(j->fit, block, scratch, &undo, err));

    // Each result counts relative to its power, and all together come to 1 at the start.
    double before, after;
    QY_TRY(measure(&l, noise, &before, err));
    if (before == 0) return QY_OK;
    const double batches = (double)l.held_out.count / j->batch;
    for (int i = 0; i < block->to.count; i++)
        l.loss[i].weight = noise[i].signal > 0 ? (float)(batches / noise[i].signal / before) : 0;

    QY_TRY(learn(&l, err));
    QY_TRY(measure(&l, noise, &after, err));
    if (!(after < before)) qy_undo_apply(&undo);
    j->fruitless = after < FRUITFUL * before ? 0 : j->fruitless + 1;
    return QY_OK;
}

static qy_status fit_blocks(brecq *j, qy_error *err) {
    for (int i = 0; i < j->cache.n_cached && j->fruitless < PATIENCE;
         i++, j->done += j->iterations) {
        const qy_block *block = &j->cache.cut.blocks.at[i];
        QY_TRY(qy_block_cache_advance(&j->cache, block, true, err));
        qy_arena scratch = qy_arena_make(j->fit->arena.allocator);
        const qy_status status = fit_block(j, block, &scratch, err);
        qy_arena_destroy(&scratch);
        QY_TRY(status);
        QY_TRY(qy_block_cache_advance(&j->cache, block, false, err));
        qy_block_cache_release(&j->cache, block);
        qy_graph_page_out(j->fit->graph);
    }
    return QY_OK;
}

// Large models get smaller batches first, and then fewer iterations.
static void budget(brecq *j) {
    double cost = 1; // of one sample; moving an element costs about as much as 30 products
    for (const qy_node *node = j->fit->graph->first; node; node = node->next)
        cost += (double)(node->op->macs ? node->op->macs(node) : 0) +
                30.0 * (double)qy_value_count(node->out[0]);
    const double samples = WORK / cost;
    j->batch = (int)QY_CLAMP(samples / MOST_ITERATIONS, 2, MOST_BATCH);
    j->iterations = (int)QY_CLAMP(samples / j->batch, FEWEST_ITERATIONS, MOST_ITERATIONS);
    j->n_learn = j->cache.count - (int)qy_ceil_div(j->cache.count, 8);
}

qy_status qy_brecq(qy_fit *fit, qy_arena *scratch, qy_error *err) {
    brecq *j;
    QY_NEW(j, scratch, 1, err);
    *j = (brecq){fit, .random = qy_random_make(fit->job.options.seed, UINT64_MAX)};
    j->cache =
        (qy_block_cache){fit, .wanted = (int)QY_MIN(qy_samples_fittable(&fit->samples), INT32_MAX)};
    QY_TRY(qy_block_cache_open(&j->cache, scratch, err));
    budget(j);
    QY_NEW(j->held, scratch, j->cache.count - j->n_learn, err);
    for (int i = j->n_learn; i < j->cache.count; i++) j->held[i - j->n_learn] = i;
    return fit_blocks(j, err);
}

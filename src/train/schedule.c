#include "train/schedule.h"

#include <math.h>
#include <string.h>

#include "base/map.h"
#include "base/random.h"

enum { USUAL_BATCH = 64, FEWEST_STEPS = 500, MOST_EPOCHS = 50 };
#define BATCH_ELEMENTS ((size_t)1 << 27) // that a default batch may have in all its tensors

static int64_t default_batch(const qy_fit *fit) {
    size_t elements = 1;
    for (int i = 0; i < fit->graph->values.count; i++)
        if (fit->graph->values.at[i]->source == QY_SAMPLED)
            elements += qy_value_count(fit->graph->values.at[i]);
    return QY_MIN(USUAL_BATCH / qy_feed_rows_per_sample(fit->job.feed),
                  (int64_t)(BATCH_ELEMENTS / elements));
}

static qy_status choose_batch(qy_schedule *s, qy_error *err) {
    const qy_job *job = &s->fit->job;
    const int ranks = job->ranks.count, asked = job->options.batch;
    const int64_t wanted =
        asked ? asked / qy_feed_rows_per_sample(job->feed) : default_batch(s->fit);
    if (s->n_train < ranks || (asked && QY_MAX(wanted, 1) % ranks != 0))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "%d processes cannot share a batch of %" PRId64
                       " samples; make --batch a multiple of %d",
                       ranks, QY_MIN(QY_MAX(wanted, 1), s->n_train), ranks);
    s->share = (int)QY_MAX(QY_MIN(wanted, s->n_train) / ranks, 1);
    s->batch = s->share * ranks;
    return QY_OK;
}

qy_status qy_schedule_make(const qy_fit *fit, qy_arena *arena, qy_schedule *out, qy_error *err) {
    const qy_fit_options *options = &fit->job.options;
    *out = (qy_schedule){.fit = fit, .n_held = fit->samples.n_held, .epoch = -1};
    out->n_train = fit->samples.count - out->n_held;
    QY_TRY(choose_batch(out, err));

    const int64_t per_epoch = out->n_train / out->batch;
    out->steps = QY_MAX(per_epoch, QY_MIN(FEWEST_STEPS, MOST_EPOCHS * per_epoch));
    if (options->epochs > 0)
        out->steps = (int64_t)fmin(ceil(options->epochs * (double)per_epoch), 1e15);
    if (options->steps > 0) out->steps = options->steps;
    QY_NEW(out->shuffled, arena, out->n_train, err);
    return QY_OK;
}

const int64_t *qy_schedule_batch(qy_schedule *s, int64_t step) {
    const qy_job *job = &s->fit->job;
    const int64_t per_epoch = s->n_train / s->batch, epoch = step / per_epoch;
    if (epoch != s->epoch) {
        memcpy(s->shuffled, s->fit->samples.order, (size_t)s->n_train * sizeof *s->shuffled);
        qy_random random = qy_random_make(job->options.seed, (uint64_t)epoch + 1);
        if (!job->options.no_shuffle) qy_shuffle(&random, s->shuffled, s->n_train);
        s->epoch = epoch;
    }
    return s->shuffled + step % per_epoch * s->batch + job->ranks.rank * s->share;
}

// Of one operand of the layers alone, which no rewrite of a later release is likely to touch.
static uint64_t hash_layers(const qy_graph *model, int operand) {
    uint64_t hash = QY_HASH_SEED;
    for (const qy_node *node = model->first; node; node = node->next) {
        if (!qy_is_layer(node) || !qy_is_constant(node->in[operand])) continue;
        hash = qy_hash(hash, node->in[operand]->data, qy_sample_size(node->in[operand]));
    }
    return hash;
}

// Of what the target and the recipe came to, so that their wording may change.
static uint64_t hash_plan(const qy_plan *plan) {
    uint64_t hash = QY_HASH_SEED;
    for (int i = 0; i < plan->groups.count; i++) {
        const qy_group *g = &plan->groups.at[i];
        const int32_t facts[] = {g->format.lo, g->format.hi, g->format.symmetric, g->fixed,
                                 g->n_members};
        hash = qy_hash(hash, facts, sizeof facts);
    }
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        const int64_t facts[] = {e->format.lo, e->format.hi, e->period, e->blocks};
        hash = qy_hash(hash, facts, sizeof facts);
    }
    return hash;
}

static qy_status hash_data(qy_fit *fit, int batch, qy_run *run, uint64_t *hash, qy_error *err) {
    QY_TRY(qy_samples_load(&fit->samples, &(int64_t){fit->samples.count - 1}, 1, batch, run, err));
    *hash = qy_hash(QY_HASH_SEED, &fit->samples.count, sizeof fit->samples.count);
    for (int i = 0; i < fit->graph->inputs.count; i++)
        *hash =
            qy_hash(*hash, qy_run_input(run, i), qy_sample_size(fit->graph->inputs.at[i].value));
    return QY_OK;
}

// Of the first few samples.
static qy_status hash_classes(const qy_fit *fit, qy_arena *arena, uint64_t *hash, qy_error *err) {
    const qy_class_layout *layout = fit->job.labels ? qy_labels_classes(fit->job.labels) : NULL;
    *hash = QY_HASH_SEED;
    if (!layout) return QY_OK;
    const size_t each = (size_t)(layout->outer * layout->inner);
    int32_t *classes;
    QY_NEW(classes, arena, each, err);
    for (int64_t sample = 0; sample < QY_MIN(fit->samples.count, 64); sample++) {
        QY_TRY(qy_labels_read_classes(fit->job.labels, &sample, 1, classes, err));
        *hash = qy_hash(*hash, classes, each * sizeof *classes);
    }
    return QY_OK;
}

qy_status qy_schedule_identity(const qy_schedule *s, qy_fit *fit, qy_run *run, qy_arena *arena,
                               const char **out, qy_error *err) {
    static const char *const efforts[] = {"", "fast", "normal", "best"};
    static const char *const calibrators[] = {"default", "minmax", "percentile", "mse", "entropy"};
    static const char *const losses[] = {"default", "distill", "ce", "mse"};
    static const char *const optimizers[] = {"", "sgd", "adamw"};
    static const char *const norms[] = {"", "train", "freeze", "fold"};
    static const char *const ranges[] = {"", "ema", "learn", "fixed"};
    const qy_fit_options *o = &fit->job.options;
    const qy_widths widths = qy_rules_widths(fit->job.rules);
    const char *rate = o->has_rate ? qy_sprintf(arena, "%.9g", o->rate) : "default";
    uint64_t data, classes;
    QY_TRY(hash_classes(fit, arena, &classes, err));
    QY_TRY(hash_data(fit, s->share, run, &data, err));
    *out = !rate
               ? NULL
               : qy_sprintf(
                     arena,
                     "model=%016" PRIx64 "\nbits=w%da%d\nbn=%s\ntarget and recipe=%016" PRIx64
                     "\ndata=%016" PRIx64 "\nlabels=%s\nkeep=%s\nbatch=%d\nsteps=%" PRId64
                     "\nseed=%" PRIu64 "\nshuffle=%s\nlr=%s\noptimizer=%s\nloss=%s"
                     "\nranges=%s\nflip=%s\nshift=%d\neffort=%s\ncalibrator=%s\nsamples=%" PRId64
                     "\nwithout=%u\nprecision=%s\nbiases=%016" PRIx64 "\nclasses=%016" PRIx64 "\n",
                     hash_layers(fit->job.model, 1), widths.weights, widths.activations,
                     norms[o->norm], hash_plan(fit->plan), data, fit->job.labels ? "yes" : "no",
                     o->keep == QY_KEEP_BEST ? "best" : "last", s->batch, s->steps, o->seed,
                     o->no_shuffle ? "no" : "yes", rate, optimizers[o->optimizer], losses[o->loss],
                     ranges[o->ranges], o->flip ? "yes" : "no", o->shift, efforts[o->effort],
                     calibrators[o->calibrator], fit->samples.n_calibration, o->without,
                     o->only_f32 ? "f32" : "auto", hash_layers(fit->job.model, 2), classes);
    return *out ? QY_OK : qy_no_memory(err);
}

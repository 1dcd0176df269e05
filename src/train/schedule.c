#include "train/schedule.h"

#include <math.h>
#include <string.h>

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

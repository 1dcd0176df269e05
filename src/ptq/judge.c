#include "ptq/judge.h"

#include <math.h>
#include <string.h>

#include "ptq/undo.h"

#define LARGE_RISE 0.5 // of the error

static qy_status measure(qy_judge *judge, qy_error *err) {
    qy_error_ratios ratios;
    if (judge->prepare) QY_TRY(judge->prepare(judge->fit, err));
    qy_run_refresh(judge->error.run);
    return qy_output_error_measure(&judge->error, &ratios, err);
}

static void accept(qy_judge *judge) {
    memcpy(judge->standing, judge->error.by_sample,
           (size_t)judge->error.batches.count * sizeof *judge->standing);
}

qy_status qy_judge_open(qy_judge *judge, const qy_output_error *lender, qy_arena *arena,
                        qy_error *err) {
    const qy_samples *samples = &judge->fit->samples;
    const int64_t count = samples->n_judging;
    if (count == 0) return QY_OK;
    judge->error = (qy_output_error){.on_logits = true, .lender = lender};
    QY_NEW(judge->standing, arena, count, err);
    QY_TRY(qy_output_error_open(&judge->error, judge->fit, samples->n_calibration - count, count,
                                arena, err));
    QY_TRY(measure(judge, err));
    accept(judge);
    return QY_OK;
}

// Whether the samples' errors have risen by more than so many standard errors. Those count for more
// where few samples leave them uncertain themselves. A large rise is never put down to chance.
static bool has_risen(const qy_judge *judge, double errors) {
    const double count = (double)judge->error.batches.count;
    double sum = 0, squares = 0, before = 0;
    for (int64_t i = 0; i < judge->error.batches.count; i++) {
        const double rise = judge->error.by_sample[i] - judge->standing[i];
        before += judge->standing[i];
        sum += rise;
        squares += rise * rise;
    }
    const double variance = fmax(squares - sum * sum / count, 0) / fmax(count - 1, 1);
    const double doubt = errors * (1 + 2 / fmax(count - 1, 1));
    return !(sum <= fmin(doubt * sqrt(variance * count), LARGE_RISE * before));
}

static qy_status try_attempt(qy_judge *judge, qy_attempt attempt, void *context, qy_arena *scratch,
                             qy_error *err) {
    qy_undo undo;
    QY_TRY(qy_undo_open(judge->fit, NULL, scratch, &undo, err));
    QY_TRY(attempt.apply(context, scratch, err));
    if (!qy_undo_differs(&undo)) return QY_OK;
    QY_TRY(measure(judge, err));
    if (has_risen(judge, attempt.must_gain ? -0.3 : 1))
        qy_undo_apply(&undo);
    else
        accept(judge);
    return QY_OK;
}

qy_status qy_judge_try(qy_judge *judge, qy_attempt attempt, void *context, qy_error *err) {
    qy_arena scratch = qy_arena_make(judge->fit->arena.allocator);
    const qy_status status = judge->error.run ? try_attempt(judge, attempt, context, &scratch, err)
                                              : attempt.apply(context, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

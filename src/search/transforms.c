#include "search/transforms.h"

#include "ptq/rotation.h"
#include "search/candidate.h"
#include "target/source.h"

#define WORTHWHILE 0.8 // of the error; rotating adds layers, and hides tensors from --layers
enum { MOST_SAMPLES = 16 };

static qy_status measure(qy_job job, const qy_goal *goal, qy_arena *scratch, qy_error_ratios *out,
                         qy_error *err) {
    qy_search_result choices = {0};
    qy_fit *fit;
    if (goal->widen) QY_TRY(qy_widen_for_trial(&job, scratch, &choices, err));
    QY_TRY(qy_candidate_sketch(&job, &choices, MOST_SAMPLES, scratch, &fit, err));
    return qy_sketch_error(fit, true, scratch, out, err);
}

qy_status qy_choose_rotation(qy_job *job, const qy_goal *goal, qy_error *err) {
    const qy_rules_source recipe = qy_rules_source_of(job->rules);
    const bool measures = !recipe.fixes_rotation && !recipe.fixes_ranges &&
                          job->options.effort != QY_EFFORT_FAST &&
                          !(job->options.without & QY_ROTATION);
    bool possible;
    qy_error_ratios errors[2];
    if (!measures && !recipe.rotates) return QY_OK;
    QY_TRY(qy_can_rotate(job->model, &possible, err));
    if (recipe.rotates && !possible)
        return qy_warn(
            job->warnings, err,
            "the recipe asks for rotation, but the model has no stream or heads to rotate");
    for (int i = 0; measures && possible && i < 2; i++) {
        qy_arena scratch = qy_arena_make(job->arena->allocator);
        job->rotates = i;
        const qy_status status = measure(*job, goal, &scratch, &errors[i], err);
        qy_arena_destroy(&scratch);
        QY_TRY(status);
    }
    if (measures && possible) job->rotates = errors[1].mean < WORTHWHILE * errors[0].mean;
    return QY_OK;
}

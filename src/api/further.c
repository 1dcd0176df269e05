#include "api/further.h"

#include "api/inputs.h"
#include "passes/passes.h"
#include "ptq/transfer.h"

// --outputs and --shape speak of the main model.
static qy_status open_further(const qy_job *job, const qy_further_option *option, qy_arena *home,
                              qy_graph **out, qy_error *err) {
    qy_task task = *job->task;
    task.outputs.count = 0;
    task.split_outputs = false;
    task.shapes = option->shapes;
    qy_job reader = *job;
    reader.task = &task;
    reader.options.checkpoint = NULL;
    const qy_origin origin = {.name = option->model, .path = option->model};
    QY_TRY(qy_open_model(&reader, &origin, NULL, home, out, err));
    if (qy_graph_is_frozen(*out))
        return qy_fail(err, QY_INVALID_MODEL, "%s is quantized already; give its float export",
                       option->model);
    QY_TRY_AT(qy_simplify(*out, err), err, "%s", option->model);
    // After simplifying, so that its constants fold as the main model's did.
    if (option->shapes.count) QY_TRY_AT(qy_graph_fix_shapes(*out, err), err, "%s", option->model);
    return QY_OK;
}

static qy_status fit_one(const qy_job *job, qy_transfer_source *source,
                         const qy_further_option *option, qy_arena *scratch, qy_result *result,
                         qy_error *err) {
    qy_graph *model, *frozen;
    qy_fit *fit;
    QY_TRY(open_further(job, option, scratch, &model, err));
    QY_TRY_AT(qy_transfer_fit(source, model, scratch, &fit, err), err, "%s", option->model);
    if (!result) return QY_OK;
    QY_TRY_AT(qy_fit_freeze(fit, &frozen, err), err, "%s", option->model);
    QY_TRY(qy_keep_graph(job->arena, frozen, err));
    QY_PUSH(result->further, job->arena, err, frozen);
    return QY_OK;
}

qy_status qy_fit_further_graphs(const qy_job *job, const qy_fit *fit, qy_result *result,
                                qy_error *err) {
    const qy_further_options *options = &job->task->further;
    if (options->count == 0 || job->ranks.rank > 0) return QY_OK;
    qy_transfer_source source;
    QY_TRY(qy_transfer_open(fit, job->arena, &source, err));
    for (int i = 0; i < options->count; i++) {
        qy_arena scratch = qy_arena_make(job->arena->allocator);
        const qy_status status = fit_one(job, &source, &options->at[i], &scratch, result, err);
        qy_arena_destroy(&scratch);
        QY_TRY(status);
    }
    return QY_OK;
}

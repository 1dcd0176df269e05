// Runs a lowered program. lowering.h says how a graph becomes one.
#include "run/run.h"

#include <omp.h>
#include <string.h>

#include "run/lowering.h"

struct qy_run {
    qy_arena arena;
    qy_run_config config;
    qy_lowered lowered;
    qy_context context;
    bool stale;         // the weights must be encoded again
    bool *stale_layers; // by node id: these at least
};

// oneDNN takes its thread count from the calling thread's OpenMP setting. Returns the old one.
static int swap_threads(int threads) {
    const int old = omp_get_max_threads();
    omp_set_num_threads(threads);
    return old;
}

static qy_status prepare(qy_run *run, qy_error *err) {
    if (run->config.threads <= 0) run->config.threads = omp_get_max_threads();
    if (!run->config.kernels) run->config.kernels = qy_kernels_best();
    run->stale = true;
    QY_NEW(run->stale_layers, &run->arena, run->config.graph->nodes.count, err);
    run->context = (qy_context){.kernels = run->config.kernels,
                                .team.threads = run->config.threads,
                                .peers = run->config.peers};
    const int callers = swap_threads(run->config.threads);
    const qy_status status = qy_lower(&run->config, &run->arena, &run->lowered, err);
    swap_threads(callers);
    QY_TRY(status);
    run->context.team.scratch = qy_alloc(&run->arena, run->lowered.program.scratch_size, 1);
    return run->context.team.scratch ? QY_OK : qy_no_memory(err);
}

qy_status qy_run_create(const qy_run_config *config, qy_run **out, qy_error *err) {
    *out = NULL;
    qy_run *run = qy_owner_create(config->graph->arena.allocator, sizeof *run);
    if (!run) return qy_no_memory(err);
    run->config = *config;
    const qy_status status = prepare(run, err);
    if (status == QY_OK)
        *out = run;
    else
        qy_run_destroy(run);
    return status;
}

void qy_run_destroy(qy_run *run) { qy_owner_destroy(run); }

static void *data_of(const qy_run *run, qy_slot slot) {
    return run->lowered.program.slots.at[slot].data;
}

void *qy_run_input(qy_run *run, int index) { return data_of(run, run->lowered.inputs[index].data); }

const void *qy_run_output(const qy_run *run, int index) {
    return data_of(run, run->lowered.outputs[index].data);
}

float *qy_run_output_grad(qy_run *run, int index) {
    return data_of(run, run->lowered.outputs[index].grad);
}

const qy_group_trace *qy_run_groups(const qy_run *run) { return run->lowered.traces; }

const float *qy_run_scale_grads(const qy_run *run, int encoding) {
    return run->lowered.scale_grads[encoding];
}

const qy_parameter *qy_run_parameters(const qy_run *run, int *count) {
    *count = run->lowered.parameters.count;
    return run->lowered.parameters.at;
}

void qy_run_refresh(qy_run *run) { run->stale = true; }

void qy_run_refresh_encoding(qy_run *run, qy_encoding *encoding) {
    qy_encoding_update(run->config.plan, encoding);
    run->stale_layers[encoding->layer->id] = true;
}

static void start(const qy_profiler *profiler) {
    if (profiler->start) profiler->start(profiler->context);
}

static void finish(const qy_profiler *profiler, const char *kind, const qy_node *node) {
    if (profiler->finish) profiler->finish(profiler->context, kind, node);
}

static qy_status run_task(const qy_run *run, const qy_task *task) {
    start(&run->config.profiler);
    const qy_status status = task->kind->run(task->state, task->data, &run->context);
    finish(&run->config.profiler, task->kind->name, task->node);
    if (status == QY_OK || !task->node) return status;
    return qy_error_at_node(run->context.err, status, task->node);
}

static bool is_due(const qy_run *run, const qy_task *task) {
    return !task->on_refresh || run->stale || run->stale_layers[task->node->id];
}

static qy_status run_tasks(qy_run *run, int begin, int end, qy_error *err) {
    const qy_task *tasks = run->lowered.program.tasks.at;
    run->context.err = err;
    const int callers = swap_threads(run->config.threads);
    qy_status status = QY_OK;
    for (int i = begin; i < end && status == QY_OK; i++)
        if (is_due(run, &tasks[i])) status = run_task(run, &tasks[i]);
    swap_threads(callers);
    return status;
}

// Layers differ much in size, so each thread takes the next one when it is free.
static void update_encodings(const qy_run *run) {
    start(&run->config.profiler);
#pragma omp parallel for num_threads(run->config.threads) schedule(dynamic)
    for (int i = run->lowered.encodings.count - 1; i >= 0; i--)
        qy_encoding_update(run->config.plan, run->lowered.encodings.at[i]);
    finish(&run->config.profiler, "weight scales", NULL);
}

qy_status qy_run_forward(qy_run *run, const qy_forward_options *options, qy_error *err) {
    for (int i = 0; i < run->lowered.assumed_on.count; i++)
        if (*run->lowered.assumed_on.at[i])
            return qy_fail(err, QY_INTERNAL_ERROR,
                           "a tensor that trains in int8 was switched to float");
    const qy_plan *plan = run->config.plan;
    for (int i = 0; plan && i < plan->groups.count; i++)
        run->lowered.traces[i] = (qy_group_trace){INFINITY, -INFINITY};
    if (plan && run->stale) update_encodings(run);
    run->context.options = options ? *options : (qy_forward_options){0};
    QY_TRY(run_tasks(run, 0, run->lowered.n_forward, err));
    run->stale = false;
    memset(run->stale_layers, 0, (size_t)run->config.graph->nodes.count);
    return QY_OK;
}

qy_status qy_run_backward(qy_run *run, qy_error *err) {
    return run_tasks(run, run->lowered.n_forward, run->lowered.program.tasks.count, err);
}

// Enough samples to give each thread some and to spread the cost of a call, and few enough that a
// layer's tensors stay in the cache.
int qy_run_good_batch(const qy_graph *graph, int64_t available) {
    enum { MOST = 64, ELEMENTS = 1 << 22 };
    size_t largest = 1;
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->source == QY_SAMPLED)
            largest = QY_MAX(largest, qy_value_count(graph->values.at[i]));
    int batch = MOST;
    while (batch > 2 && batch * largest > ELEMENTS) batch /= 2;
    if (largest > 2 * ELEMENTS) batch = 1;
    return (int)QY_CLAMP(available, 1, batch);
}

// Runs a lowered program. lowering.h says how a graph becomes one.
#include "run/run.h"

#include <assert.h>
#include <string.h>

#include "run/lowering.h"

static qy_status name_fallbacks(const qy_run *run, qy_error *err) {
    const qy_program *program = &run->program;
    const qy_backend *backend = run->config.backend;
    for (int i = 0; backend && i < program->drafts.count; i++) {
        const qy_launch *launch = &program->drafts.at[i].launch;
        if (launch->kernel != QY_KERNEL_REFERENCE ||
            backend->supports(&run->device, launch->kernel, launch->descriptor))
            continue;
        QY_TRY(qy_warn(run->config.warnings, err,
                       "--device %s runs some %s nodes on the CPU, and copies their tensors",
                       backend->name, launch->node->op->name));
    }
    return QY_OK;
}

static qy_status prepare(qy_run *run, qy_error *err) {
    const qy_run_config *config = &run->config;
    run->device = (qy_device){config->backend, &run->arena, config->threads, config->kernels,
                              config->profiler};
    QY_TRY(qy_device_open(&run->device, err));
    QY_NEW(run->stale_layers, &run->arena, config->graph->nodes.count, err);
    if (config->plan) {
        const int groups = config->plan->groups.count, encodings = config->plan->encodings.count;
        QY_NEW(run->traces, &run->arena, groups, err);
        QY_NEW(run->scale_grads, &run->arena, encodings, err);
        QY_NEW(run->quantized, &run->arena, groups + encodings + 1, err);
        memset(run->quantized, true, (size_t)groups + encodings + 1);
    }
    qy_run_refresh(run);
    QY_TRY(qy_lower(run, err));
    return name_fallbacks(run, err);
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

void *qy_run_input(qy_run *run, int index) { return run->inputs[index]; }
void *const *qy_run_inputs(qy_run *run) { return run->inputs; }
const void *qy_run_output(const qy_run *run, int index) { return run->outputs[index]; }
float *qy_run_output_grad(qy_run *run, int index) { return run->output_grads[index]; }
const float *qy_run_input_grad(const qy_run *run, int index) { return run->input_grads[index]; }
qy_group_trace *qy_run_groups(const qy_run *run) { return run->traces; }
float *qy_run_scale_grads(const qy_run *run, int encoding) { return run->scale_grads[encoding]; }

qy_status qy_run_write_inputs(qy_run *run, const void *const *inputs, qy_error *err) {
    for (int i = 0; i < run->config.graph->inputs.count; i++) {
        const qy_device_buffer to = qy_mirror_of(&run->program, run->inputs[i]);
        QY_TRY(run->device.backend->upload(&run->device, to, inputs[i], err));
    }
    run->inputs_sent = true;
    return QY_OK;
}

qy_status qy_run_read_output(qy_run *run, int index, void *to, size_t size, qy_error *err) {
    qy_device_buffer from = qy_mirror_of(&run->program, run->outputs[index]);
    from.size = size;
    return size ? run->device.backend->download(&run->device, from, to, err) : QY_OK;
}

qy_status qy_run_write_output_grad(qy_run *run, int index, const float *from, size_t size,
                                   qy_error *err) {
    float *own = run->output_grads[index];
    if (!own) return QY_OK;
    qy_device_buffer to = qy_mirror_of(&run->program, own);
    if (size < to.size) {
        memset(own, 0, to.size);
        QY_TRY(run->device.backend->upload(&run->device, to, own, err));
    }
    to.size = size;
    return size ? run->device.backend->upload(&run->device, to, from, err) : QY_OK;
}

const qy_parameter *qy_run_parameters(const qy_run *run, int *count) {
    *count = run->parameters.count;
    return run->parameters.at;
}

void qy_run_quantize_group(qy_run *run, int group, bool quantized) {
    assert(quantized || !qy_runs_on_codes(&run->config));
    run->quantized[group] = quantized;
}

// Packing a large weight takes longer than running it, so only those that change are touched.
void qy_run_quantize_weight(qy_run *run, int encoding, bool quantized) {
    assert(quantized || !qy_runs_on_codes(&run->config));
    const qy_plan *plan = run->config.plan;
    bool *flag = &run->quantized[plan->groups.count + encoding];
    run->stale_layers[plan->encodings.at[encoding].layer->id] |= *flag != quantized;
    *flag = quantized;
}

void qy_run_quantize_all(qy_run *run, bool quantized) {
    const qy_plan *plan = run->config.plan;
    for (int i = 0; i < plan->groups.count; i++) qy_run_quantize_group(run, i, quantized);
    for (int i = 0; i < plan->encodings.count; i++) qy_run_quantize_weight(run, i, quantized);
    run->quantized[plan->groups.count + plan->encodings.count] = quantized;
}

void qy_run_refresh(qy_run *run) { run->stale_mirrors = run->stale_weights = true; }

qy_status qy_run_sync(qy_run *run, qy_error *err) {
    // After a refresh the host's arrays are the newer ones.
    return run->stale_mirrors ? QY_OK : qy_program_copy(&run->program, QY_WRITTEN, err);
}

// Without live statistics the ranks need not keep step, and on held-out samples they do not. So the
// sums over them are then left out.
static qy_status submit_launches(const qy_run *run, int begin, int end, qy_error *err) {
    for (int i = begin; run->config.ranks.count > 1 && !run->live_norm && i < end; i++) {
        if (run->program.launches[i].kernel != QY_KERNEL_SUM_OVER_RANKS) continue;
        QY_TRY(qy_program_submit(&run->program, begin, i, err));
        begin = i + 1;
    }
    return qy_program_submit(&run->program, begin, end, err);
}

// Starts the launches from `begin` up to `end`, both counted from the end of the refreshes.
static qy_status start(qy_run *run, int begin, int end, qy_error *err) {
    const qy_program *program = &run->program;
    const int first = program->refreshes.count;
    const bool refreshes = begin == 0 && run->stale_weights;
    if (run->stale_mirrors) QY_TRY(qy_program_copy(program, QY_READ, err));
    run->stale_mirrors = false;
    const bool takes_inputs = begin == 0 && !run->inputs_sent;
    QY_TRY(qy_program_copy(program, takes_inputs ? QY_FED | QY_INPUT : QY_FED, err));
    for (int i = 0; begin == 0 && !refreshes && i < first; i++)
        if (run->stale_layers[program->launches[i].node->id])
            QY_TRY(qy_program_submit(program, i, i + 1, err));
    QY_TRY(submit_launches(run, refreshes ? 0 : first + begin, first + end, err));
    if (begin == 0) {
        run->stale_weights = run->inputs_sent = false;
        memset(run->stale_layers, 0, (size_t)run->config.graph->nodes.count);
    }
    run->stale_weights |= end > run->backward_end;
    return QY_OK;
}

qy_status qy_run_send_inputs(qy_run *run, qy_error *err) {
    run->inputs_sent = true;
    return qy_program_copy(&run->program, QY_INPUT, err);
}

qy_status qy_run_finish(qy_run *run, qy_error *err) {
    QY_TRY(qy_program_copy(&run->program, QY_RETURNED, err));
    return run->device.backend->wait(&run->device, err);
}

static qy_status submit(qy_run *run, int begin, int end, qy_error *err) {
    QY_TRY(start(run, begin, end, err));
    return qy_run_finish(run, err);
}

qy_status qy_run_forward(qy_run *run, bool live_norm, qy_error *err) {
    run->live_norm = live_norm;
    return submit(run, 0, run->forward_end, err);
}

qy_status qy_run_backward(qy_run *run, qy_error *err) {
    return submit(run, run->forward_end, run->backward_end, err);
}

qy_status qy_run_update(qy_run *run, qy_error *err) {
    return submit(run, run->backward_end, run->program.drafts.count, err);
}

qy_status qy_run_start_step(qy_run *run, bool live_norm, qy_error *err) {
    run->live_norm = live_norm;
    return start(run, 0, run->program.drafts.count, err);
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

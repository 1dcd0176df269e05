// Any operator through its own `eval` and `grad`, with the samples spread over the threads.
#include <stdatomic.h>

#include "backend/cpu/launch.h"

typedef struct {
    const qy_cpu_call *call;
    bool grads;
    atomic_bool *fault;
} reference_job;

// A thread's scratch holds its tensors, and then what the operator asks for.
static size_t tensors_size(const qy_reference_descriptor *d) {
    return qy_whole_lines((d->n_in + d->n_out) * sizeof(qy_tensor));
}

static size_t part_size(const qy_reference_descriptor *d) {
    return tensors_size(d) + qy_whole_lines(d->scratch_size);
}

static size_t scratch(const void *descriptor, int threads) {
    const qy_reference_descriptor *d = descriptor;
    return part_size(d) * QY_MIN((size_t)threads, d->samples);
}

static void point_at_sample(const reference_job *job, size_t sample, qy_tensor *tensors) {
    const qy_reference_descriptor *d = job->call->descriptor;
    void *const *data = job->call->arguments;
    const int count = d->n_in + d->n_out;
    for (int i = 0; i < count; i++) {
        if (!data[i]) continue;
        const size_t at = d->sampled[i] ? sample * tensors[i].count : 0;
        tensors[i].data = (uint8_t *)data[i] + at * qy_element_size(tensors[i].dtype);
        if (!job->grads || !data[count + i]) continue;
        tensors[i].grad = (float *)data[count + i] + sample * tensors[i].count;
        if (i < d->n_in) memset(tensors[i].grad, 0, tensors[i].count * sizeof(float));
    }
}

static void run_part(const void *context, qy_part part) {
    const reference_job *job = context;
    const qy_reference_descriptor *d = job->call->descriptor;
    uint8_t *own = (uint8_t *)job->call->team.scratch + part.index * part_size(d);
    qy_tensor *tensors = memcpy(own, d->tensors, (d->n_in + d->n_out) * sizeof *tensors);
    bool fault = false;
    const qy_call call = {
        d->attrs, tensors, tensors + d->n_in, d->n_in, d->n_out, own + tensors_size(d), &fault};
    for (size_t sample = part.begin; sample < part.end; sample++) {
        point_at_sample(job, sample, tensors);
        (job->grads ? d->op->grad : d->op->eval)(&call);
    }
    if (fault) *job->fault = true;
}

static qy_status run(const qy_cpu_call *call, bool grads) {
    const qy_reference_descriptor *d = call->descriptor;
    atomic_bool fault = false;
    const reference_job job = {call, grads, &fault};
    qy_parallel(call->team.threads, d->samples, d->cost, run_part, &job);
    if (!fault) return QY_OK;
    return qy_fail(call->err, QY_INVALID_DATA,
                   "a sample leads to an index that is out of range, or to an integer division by "
                   "zero; check the data's values");
}

static qy_status eval(const qy_cpu_call *call) { return run(call, false); }
static qy_status grad(const qy_cpu_call *call) { return run(call, true); }

static qy_status add_rows(const qy_cpu_call *call) {
    const qy_planes *d = call->descriptor;
    float *restrict to = call->arguments[0];
    const float *restrict from = call->arguments[1];
    for (size_t row = 0; row < d->rows; row++, from += d->columns)
        for (size_t i = 0; i < d->columns; i++) to[i] += from[i];
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_ADD_ROWS = {add_rows};
const qy_cpu_kernel qy_cpu_REFERENCE = {eval, scratch};
const qy_cpu_kernel qy_cpu_REFERENCE_GRAD = {grad, scratch};

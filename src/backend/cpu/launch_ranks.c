// The kernels of ranks.h, by the job's own functions.
#include "backend/cpu/launch.h"

static qy_status sum_over_ranks(const qy_cpu_call *call) {
    const qy_rank_sum_descriptor *d = call->descriptor;
    d->ranks.sum_doubles(d->ranks.context, call->arguments[0], d->count);
    return QY_OK;
}

static void reduce_extremes(const qy_all_reduce_descriptor *d, qy_group_trace *traces,
                            float *message) {
    for (size_t i = 0; i < d->counts[0]; i++) {
        message[2 * i] = -traces[i].lo;
        message[2 * i + 1] = traces[i].hi;
    }
    d->ranks.max_floats(d->ranks.context, message, 2 * d->counts[0]);
    for (size_t i = 0; i < d->counts[0]; i++) {
        traces[i].lo = -message[2 * i];
        traces[i].hi = message[2 * i + 1];
    }
}

// All gradients travel in one message: the arrays, and then the traces'.
static size_t message_size(const void *descriptor, int threads) {
    (void)threads;
    const qy_all_reduce_descriptor *d = descriptor;
    size_t length = 2 * d->counts[0];
    for (int i = 1; i < d->n_arguments; i++) length += d->counts[i];
    return length * sizeof(float);
}

static qy_status all_reduce(const qy_cpu_call *call) {
    const qy_all_reduce_descriptor *d = call->descriptor;
    qy_group_trace *traces = call->arguments[0];
    float *message = call->team.scratch, *at = message;
    if (d->extremes) reduce_extremes(d, traces, message);
    for (int i = 1; i < d->n_arguments; at += d->counts[i++])
        memcpy(at, call->arguments[i], d->counts[i] * sizeof *at);
    for (size_t i = 0; i < d->counts[0]; i++) {
        *at++ = (float)traces[i].scale_grad;
        *at++ = (float)traces[i].zero_grad;
    }
    d->ranks.sum_floats(d->ranks.context, message, (size_t)(at - message));

    at = message;
    for (int i = 1; i < d->n_arguments; at += d->counts[i++])
        memcpy(call->arguments[i], at, d->counts[i] * sizeof *at);
    for (size_t i = 0; i < d->counts[0]; i++) {
        traces[i].scale_grad = *at++;
        traces[i].zero_grad = *at++;
    }
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_SUM_OVER_RANKS = {sum_over_ranks};
const qy_cpu_kernel qy_cpu_ALL_REDUCE = {all_reduce, message_size};

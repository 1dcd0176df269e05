#include "train/exchange.h"

#include <string.h>

// A sum to which the others add nothing; a double holds four bytes exactly.
static void broadcast_bytes(const qy_ranks *ranks, uint8_t *bytes, size_t size) {
    double words[4096];
    for (size_t start = 0; start < size; start += 4 * QY_COUNT(words)) {
        const size_t length = QY_MIN(size - start, 4 * QY_COUNT(words)), count = (length + 3) / 4;
        uint32_t packed[QY_COUNT(words)];
        memset(packed, 0, 4 * count);
        if (ranks->rank == 0) memcpy(packed, bytes + start, length);
        for (size_t i = 0; i < count; i++) words[i] = packed[i];
        ranks->sum_doubles(ranks->context, words, count);
        for (size_t i = 0; i < count; i++) packed[i] = (uint32_t)words[i];
        memcpy(bytes + start, packed, length);
    }
}

void qy_broadcast_store(const qy_ranks *ranks, const qy_store *state) {
    for (int i = 0; ranks->count > 1 && i < state->spans.count; i++)
        broadcast_bytes(ranks, state->spans.at[i].data, state->spans.at[i].size);
}

double qy_sum_over_ranks(const qy_ranks *ranks, double value) {
    if (ranks->count > 1) ranks->sum_doubles(ranks->context, &value, 1);
    return value;
}

bool qy_any_rank(const qy_ranks *ranks, bool value) { return qy_sum_over_ranks(ranks, value) > 0; }

// Its arguments are the groups' traces, and then arrays of gradients.
typedef struct {
    const qy_fit *fit;
    size_t *counts; // by argument
    int n_arguments;
    float *message; // the arrays, and then the traces' gradients
} all_reduce;

static void reduce_extremes(const all_reduce *r, qy_group_trace *traces) {
    const qy_ranks *ranks = &r->fit->job.ranks;
    for (size_t i = 0; i < r->counts[0]; i++) {
        r->message[2 * i] = -traces[i].lo;
        r->message[2 * i + 1] = traces[i].hi;
    }
    ranks->max_floats(ranks->context, r->message, 2 * r->counts[0]);
    for (size_t i = 0; i < r->counts[0]; i++) {
        traces[i].lo = -r->message[2 * i];
        traces[i].hi = r->message[2 * i + 1];
    }
}

static void reduce(void *context, const qy_node *node, void *const *arguments) {
    (void)node;
    const all_reduce *r = context;
    qy_group_trace *traces = arguments[0];
    if (r->fit->job.options.ranges == QY_RANGES_EMA) reduce_extremes(r, traces);
    float *at = r->message;
    for (int i = 1; i < r->n_arguments; at += r->counts[i++])
        memcpy(at, arguments[i], r->counts[i] * sizeof *at);
    for (size_t i = 0; i < r->counts[0]; i++) {
        *at++ = (float)traces[i].scale_grad;
        *at++ = (float)traces[i].zero_grad;
    }
    r->fit->job.ranks.sum_floats(r->fit->job.ranks.context, r->message, (size_t)(at - r->message));

    at = r->message;
    for (int i = 1; i < r->n_arguments; at += r->counts[i++])
        memcpy(arguments[i], at, r->counts[i] * sizeof *at);
    for (size_t i = 0; i < r->counts[0]; i++) {
        traces[i].scale_grad = *at++;
        traces[i].zero_grad = *at++;
    }
}

void qy_emit_all_reduce(qy_program *program, const qy_fit *fit, const qy_run *run) {
    if (fit->job.ranks.count == 1) return;
    int n_parameters;
    const qy_parameter *parameters = qy_run_parameters(run, &n_parameters);
    const int most = 1 + n_parameters + fit->plan->encodings.count;
    all_reduce r = {fit, qy_program_alloc(program, most, sizeof *r.counts), 1};
    qy_slot *slots = qy_program_alloc(program, most, sizeof *slots);
    if (!slots) return;
    r.counts[0] = fit->plan->groups.count;
    slots[0] = QY_MIRROR(program, qy_run_groups(run), r.counts[0], 0);
    size_t length = 2 * r.counts[0];
    for (int i = 0; i + 1 < most; i++) {
        const int e = i - n_parameters;
        const float *grad = e < 0 ? parameters[i].grad : qy_run_scale_grads(run, e);
        if (!grad) continue;
        const size_t count =
            e < 0 ? qy_value_count(parameters[i].value) : fit->plan->encodings.at[e].n_scales;
        length += r.counts[r.n_arguments] = count;
        slots[r.n_arguments++] = QY_MIRROR(program, grad, count, 0);
    }
    r.message = qy_program_alloc(program, length, sizeof *r.message);
    const qy_host_call call = {reduce, qy_program_keep(program, &r, sizeof r)};
    qy_emit(program, QY_KERNEL_HOST_CALL, &call, sizeof call, slots, r.n_arguments);
}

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

void qy_emit_all_reduce(qy_program *program, const qy_fit *fit, const qy_run *run) {
    if (fit->job.ranks.count == 1) return;
    int n_parameters;
    const qy_parameter *parameters = qy_run_parameters(run, &n_parameters);
    const int most = 1 + n_parameters + fit->plan->encodings.count;
    size_t *counts = qy_program_alloc(program, most, sizeof *counts);
    qy_slot *slots = qy_program_alloc(program, most, sizeof *slots);
    if (!slots) return;
    qy_all_reduce_descriptor d = {fit->job.ranks, counts, 1,
                                  fit->job.options.ranges == QY_RANGES_EMA};
    counts[0] = fit->plan->groups.count;
    slots[0] = QY_MIRROR(program, qy_run_groups(run), counts[0], 0);
    for (int i = 0; i + 1 < most; i++) {
        const int e = i - n_parameters;
        const float *grad = e < 0 ? parameters[i].grad : qy_run_scale_grads(run, e);
        if (!grad) continue;
        const size_t count =
            e < 0 ? qy_value_count(parameters[i].value) : fit->plan->encodings.at[e].n_scales;
        counts[d.n_arguments] = count;
        slots[d.n_arguments++] = QY_MIRROR(program, grad, count, 0);
    }
    qy_emit(program, QY_KERNEL_ALL_REDUCE, &d, sizeof d, slots, d.n_arguments);
}

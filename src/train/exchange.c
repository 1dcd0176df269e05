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

qy_status qy_findings_create(const qy_fit *fit, const qy_run *run, qy_arena *arena,
                             qy_findings *out, qy_error *err) {
    const qy_plan *plan = fit->plan;
    int n_parameters;
    const qy_parameter *parameters = qy_run_parameters(run, &n_parameters);
    *out = (qy_findings){.length = 2 * (size_t)plan->groups.count};
    for (int i = 0; i < n_parameters; i++) out->length += qy_value_count(parameters[i].value);
    for (int i = 0; i < plan->encodings.count; i++) out->length += plan->encodings.at[i].n_scales;
    QY_NEW(out->groups, arena, plan->groups.count, err);
    QY_NEW(out->scale_grads, arena, plan->encodings.count, err);
    if (fit->job.ranks.count > 1) QY_NEW(out->message, arena, out->length, err);
    return QY_OK;
}

static void reduce_extremes(const qy_fit *fit, qy_findings *f) {
    const int groups = fit->plan->groups.count;
    for (int i = 0; i < groups; i++) {
        f->message[2 * i] = -f->groups[i].lo;
        f->message[2 * i + 1] = f->groups[i].hi;
    }
    fit->job.ranks.max_floats(fit->job.ranks.context, f->message, 2 * (size_t)groups);
    for (int i = 0; i < groups; i++) {
        f->groups[i].lo = -f->message[2 * i];
        f->groups[i].hi = f->message[2 * i + 1];
    }
}

// The message is the parameters' gradients, the groups' and then the scales'.
static void reduce_gradients(const qy_fit *fit, const qy_run *run, qy_findings *f) {
    const qy_plan *plan = fit->plan;
    int n_parameters;
    const qy_parameter *parameters = qy_run_parameters(run, &n_parameters);
    float *at = f->message;
    for (int i = 0; i < n_parameters; at += qy_value_count(parameters[i++].value))
        memcpy(at, parameters[i].grad, qy_sample_size(parameters[i].value));
    for (int i = 0; i < plan->groups.count; i++) {
        *at++ = (float)f->groups[i].scale_grad;
        *at++ = (float)f->groups[i].zero_grad;
    }
    for (int i = 0; i < plan->encodings.count; at += plan->encodings.at[i++].n_scales) {
        if (!f->scale_grads[i]) continue;
        f->scale_grads[i] =
            memcpy(at, f->scale_grads[i], plan->encodings.at[i].n_scales * sizeof *at);
    }
    fit->job.ranks.sum_floats(fit->job.ranks.context, f->message, f->length);

    at = f->message;
    for (int i = 0; i < n_parameters; at += qy_value_count(parameters[i++].value))
        memcpy(parameters[i].grad, at, qy_sample_size(parameters[i].value));
    for (int i = 0; i < plan->groups.count; i++) {
        f->groups[i].scale_grad = *at++;
        f->groups[i].zero_grad = *at++;
    }
}

void qy_findings_gather(const qy_fit *fit, const qy_run *run, qy_findings *findings) {
    for (int i = 0; i < fit->plan->groups.count; i++) findings->groups[i] = qy_run_groups(run)[i];
    for (int i = 0; i < fit->plan->encodings.count; i++)
        findings->scale_grads[i] = qy_run_scale_grads(run, i);
    if (fit->job.ranks.count == 1) return;
    if (fit->job.options.ranges == QY_RANGES_EMA) reduce_extremes(fit, findings);
    reduce_gradients(fit, run, findings);
}

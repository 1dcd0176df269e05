// The losses, and their gradients.
#include "backend/cpu/launch.h"

static size_t elements(const qy_loss_descriptor *d, int64_t samples) {
    return (size_t)(samples * d->outer * d->classes * d->inner);
}

static qy_status squared_error(const qy_cpu_call *call) {
    const qy_loss_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_loss_arguments, a, call);
    const size_t count = elements(d, a.batch->valid);
    double signal = 0, error = 0;
#pragma omp simd reduction(+ : signal, error)
    for (size_t i = 0; i < count; i++) {
        const float target = a.target[i], got = a.got[i];
        const double x = isfinite(target) ? target : 0, y = isfinite(target) ? got : 0;
        signal += x * x;
        error += (x - y) * (x - y);
    }
    *a.sums = (qy_loss_sums){error, signal};
    if (!a.grad) return QY_OK;
    const float weight = a.batch->weight;
    for (size_t i = 0; i < count; i++)
        a.grad[i] = isfinite(a.target[i]) ? 2 * weight * (a.got[i] - a.target[i]) : 0;
    memset(a.grad + count, 0, (elements(d, d->samples) - count) * sizeof *a.grad);
    return QY_OK;
}

// The scores of one position lie `stride` apart. Returns the logarithm of the softmax's divisor.
static float to_probabilities(const float *logits, int64_t stride, int64_t classes,
                              bool independent, float *p) {
    if (independent) {
        for (int64_t c = 0; c < classes; c++) p[c] = 1 / (1 + expf(-logits[c * stride]));
        return 0;
    }
    float top = logits[0], sum = 0;
    for (int64_t c = 1; c < classes; c++) top = fmaxf(top, logits[c * stride]);
    for (int64_t c = 0; c < classes; c++) sum += p[c] = expf(logits[c * stride] - top);
    for (int64_t c = 0; c < classes; c++) p[c] /= sum;
    return top + logf(sum);
}

// Of one position, whose first score is element `at`.
static double position_loss(const qy_cpu_call *call, const qy_loss_arguments *a, size_t at,
                            int32_t label) {
    const qy_loss_descriptor *d = call->descriptor;
    float *soft = call->team.scratch, *p = soft + d->classes;
    float soft_divisor = 0;
    if (d->teacher_share > 0)
        soft_divisor = to_probabilities(a->target + at, d->inner, d->classes, d->independent, soft);
    const float divisor = to_probabilities(a->got + at, d->inner, d->classes, d->independent, p);
    double sum = 0;
    for (int64_t c = 0; c < d->classes; c++, at += (size_t)d->inner) {
        const float hard = (float)(d->classes == 1 ? label : label == c), x = a->got[at];
        const float t = d->teacher_share > 0
                            ? (1 - d->teacher_share) * hard + d->teacher_share * soft[c]
                            : hard;
        sum += d->independent ? fmaxf(x, 0) + log1pf(expf(-fabsf(x))) - t * x : t * (divisor - x);
        if (!a->labels && t > 0) sum += t * (a->target[at] - soft_divisor);
        if (a->grad) a->grad[at] = a->batch->weight * (p[c] - t);
    }
    return sum;
}

static size_t cross_entropy_scratch(const void *descriptor, int threads) {
    (void)threads;
    return 2 * ((const qy_loss_descriptor *)descriptor)->classes * sizeof(float);
}

static qy_status cross_entropy(const qy_cpu_call *call) {
    const qy_loss_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_loss_arguments, a, call);
    if (a.grad) memset(a.grad, 0, elements(d, d->samples) * sizeof *a.grad);
    *a.sums = (qy_loss_sums){0};
    for (int64_t i = 0; i < a.batch->valid * d->outer * d->inner; i++) {
        const int64_t at = i / d->inner * d->classes * d->inner + i % d->inner;
        const int32_t label = a.labels ? a.labels[i] : 0;
        if (label >= 0) a.sums->loss += position_loss(call, &a, (size_t)at, label);
    }
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_SQUARED_ERROR = {squared_error};
const qy_cpu_kernel qy_cpu_CROSS_ENTROPY = {cross_entropy, cross_entropy_scratch};

#include "ptq/adaround.h"

#include "ptq/weights.h"

// The paper learns the place through a stretched and clamped sigmoid. Clamping the place itself
// reaches the codes as surely, and needs no exponential.

qy_status qy_adaround_open(const qy_plan *plan, qy_encoding *e, qy_arena *arena, qy_adaround *out,
                           qy_error *err) {
    const qy_value *weight = e->layer->in[1];
    const float *w = weight->data;
    const size_t count = qy_value_count(weight);
    *out = (qy_adaround){e};
    QY_NEW(out->below, arena, count, err);
    QY_NEW(out->places, arena, count, err);
    QY_NEW(out->mean, arena, count, err);
    QY_NEW(out->square, arena, count, err);
    qy_pin_scales(plan, e);
    for (int64_t index = 0; index < qy_weight_runs(e); index++) {
        const qy_weight_run run = qy_weight_run_at(e, index);
        const float step = qy_weight_step(e, run);
        for (size_t i = run.start; step != 0 && i < run.start + run.count; i++) {
            const float code = QY_CLAMP(w[i] / step, (float)e->format.lo, (float)e->format.hi);
            out->below[i] = fminf(floorf(code), (float)e->format.hi - 1);
            out->places[i] = code - out->below[i];
        }
    }
    return QY_OK;
}

// x^n for n below 32, without a loop that depends on n, so that callers vectorise.
static float whole_power(float x, int n) {
    float result = 1;
    for (int bit = 0; bit < 5; bit++, x = x * x + 1e-7f * 1e-7f) result *= n >> bit & 1 ? x : 1;
    return result;
}

void qy_adaround_descend(qy_adaround *r, const float *grad, const qy_adaround_step *s) {
    const qy_encoding *e = r->encoding;
    const qy_adaround_step step = *s;
    float *w = e->layer->in[1]->data;
    for (int64_t index = 0; index < qy_weight_runs(e); index++) {
        const qy_weight_run run = qy_weight_run_at(e, index);
        const float unit = qy_weight_step(e, run);
        if (unit == 0) continue;
#pragma omp simd
        for (size_t i = run.start; i < run.start + run.count; i++) {
            const float side = 2 * r->places[i] - 1;
            const float outward =
                2 * (float)step.sharpness * side * whole_power(fabsf(side), step.sharpness - 2);
            const float slope = grad[i] * unit - step.weight * outward;
            const float place =
                r->places[i] -
                step.rate * qy_adam_direction(step.adam, slope, r->mean + i, r->square + i);
            r->places[i] = QY_CLAMP(place, 0, 1);
            w[i] = (r->below[i] + r->places[i]) * unit;
        }
    }
}

void qy_adaround_settle(const qy_adaround *r) {
    const qy_encoding *e = r->encoding;
    float *w = e->layer->in[1]->data;
    for (int64_t index = 0; index < qy_weight_runs(e); index++) {
        const qy_weight_run run = qy_weight_run_at(e, index);
        const float unit = qy_weight_step(e, run);
        for (size_t i = run.start; unit != 0 && i < run.start + run.count; i++)
            w[i] = (r->below[i] + (float)(r->places[i] > 0.5f)) * unit;
    }
}

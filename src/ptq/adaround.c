#include "ptq/adaround.h"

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
    const qy_weight_layout layout = qy_encoding_layout(e);
    for (int64_t index = 0; index < qy_weight_runs(&layout); index++) {
        const qy_weight_run run = qy_weight_run_at(&layout, index);
        const float step = qy_weight_step(e->gain, e->scale, run);
        for (size_t i = run.start; step != 0 && i < run.start + run.count; i++) {
            const float code = QY_CLAMP(w[i] / step, (float)e->format.lo, (float)e->format.hi);
            out->below[i] = fminf(floorf(code), (float)e->format.hi - 1);
            out->places[i] = code - out->below[i];
        }
    }
    return QY_OK;
}

void qy_emit_adaround(qy_program *program, const qy_adaround *r, qy_slot grad, qy_slot update) {
    const qy_encoding *e = r->encoding;
    const qy_weight_layout layout = qy_encoding_layout(e);
    const size_t count = qy_value_count(e->layer->in[1]);
    QY_EMIT(program, ADAROUND, &layout, qy_constant_slot(program, e->layer->in[1], QY_UPDATED),
            grad, QY_MIRROR(program, e->gain, e->channels, QY_WRITTEN),
            QY_MIRROR(program, e->scale, e->n_scales, QY_WRITTEN),
            QY_MIRROR(program, r->below, count, QY_READ),
            QY_MIRROR(program, r->places, count, QY_UPDATED),
            QY_MIRROR(program, r->mean, count, QY_READ),
            QY_MIRROR(program, r->square, count, QY_READ), update);
}

void qy_adaround_settle(const qy_adaround *r) {
    const qy_encoding *e = r->encoding;
    float *w = e->layer->in[1]->data;
    const qy_weight_layout layout = qy_encoding_layout(e);
    for (int64_t index = 0; index < qy_weight_runs(&layout); index++) {
        const qy_weight_run run = qy_weight_run_at(&layout, index);
        const float unit = qy_weight_step(e->gain, e->scale, run);
        for (size_t i = run.start; unit != 0 && i < run.start + run.count; i++)
            w[i] = (r->below[i] + (float)(r->places[i] > 0.5f)) * unit;
    }
}

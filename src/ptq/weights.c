#include "ptq/weights.h"

qy_weight_run qy_weight_run_at(const qy_encoding *e, int64_t index) {
    const int64_t channel = index / e->blocks, block = index % e->blocks;
    return (qy_weight_run){
        .channel = channel,
        .start = (size_t)(channel * e->row + block * e->run),
        .count = (size_t)QY_MIN(e->run, e->row - block * e->run),
        .scale = (size_t)(channel % e->period * e->blocks + block),
    };
}

float qy_weight_step(const qy_encoding *e, qy_weight_run run) {
    const float gain = e->gain[run.channel];
    return fabsf(gain) > QY_SILENT_GAIN ? e->scale[run.scale] / gain : 0;
}

void qy_pin_scales(const qy_plan *plan, qy_encoding *e) {
    qy_encoding_update(plan, e);
    for (size_t i = 0; i < e->n_scales; i++)
        if (e->amax[i] == 0) e->amax[i] = e->scale[i] * (float)e->format.hi;
}

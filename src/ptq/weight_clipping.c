#include "ptq/weight_clipping.h"

#include "ops/ops.h"

// The part of an array of [groups][row] that goes with a run.
static const float *met_by(const qy_encoding *e, const float *by_group, qy_weight_run run) {
    const int64_t group = run.channel / (e->channels / qy_layer_groups(e->layer));
    return by_group + group * e->row + run.start % (size_t)e->row;
}

// The diagonal of the second moment. An input that was quiet in the samples may not always be.
static qy_status list_powers(const qy_hessian *m, qy_arena *scratch, float **out, qy_error *err) {
    const int64_t row = m->encoding->row, count = m->groups * row;
    double total = 0;
    QY_NEW(*out, scratch, count, err);
    for (int64_t i = 0; i < count; i++) {
        const float *block = qy_hessian_block(m, i / row, i % row / m->chunk);
        total += (*out)[i] = block[i % row % m->chunk * (m->width + 1)];
    }
    for (int64_t i = 0; i < count; i++) (*out)[i] += (float)(0.05 * total / (double)count);
    return QY_OK;
}

// Clipping shrinks a whole filter. That part of the error lies along the signal, and has one sign
// in every channel and layer, so it counts this many times.
#define SHRINKAGE_WEIGHT 16.0f

static float run_error(const qy_encoding *e, qy_weight_run run, float step, const float *power) {
    const float *w = (const float *)e->layer->in[1]->data + run.start;
    const qy_format format = e->format;
    float errors = 0, along = 0, signal = 1e-30f;
#pragma omp simd reduction(+ : errors, along, signal)
    for (size_t i = 0; i < run.count; i++) {
        const float error = qy_nearest_weight(w[i], step, &format) - w[i];
        errors += power[i] * error * error;
        along += power[i] * error * w[i];
        signal += power[i] * w[i] * w[i];
    }
    const float gain = e->gain[run.channel];
    return (errors + SHRINKAGE_WEIGHT * along / signal * along) * gain * gain;
}

// A block's scale must be a whole multiple of its channel's. Of the two nearest, this takes the
// better, where planning would take the larger. The coarsest block has its multiple already.
static void choose_levels(qy_encoding *e, const float *power) {
    const qy_weight_layout layout = qy_encoding_layout(e);
    for (int64_t c = 0; c < e->channels; c++) {
        const float unit = qy_weight_channel_scale(&layout, e->amax, c);
        for (int64_t i = c * e->blocks; unit > 0 && i < (c + 1) * e->blocks; i++) {
            const qy_weight_run run = qy_weight_run_at(&layout, i);
            if (fabsf(e->gain[c]) <= QY_SILENT_GAIN) continue;
            const float level = ceilf(e->amax[i] / unit - 1e-3F), *met = met_by(e, power, run);
            const float step = unit / (float)e->format.hi / e->gain[c];
            const bool is_lower =
                level > 1 && e->amax[i] < unit * (level - 1e-3F) &&
                run_error(e, run, (level - 1) * step, met) < run_error(e, run, level * step, met);
            e->amax[i] = unit * (level - (float)is_lower);
        }
    }
}

qy_status qy_clip_weights(const qy_plan *plan, qy_encoding *e, const qy_hessian *input,
                          qy_arena *scratch, qy_error *err) {
    // From 8 bits up, clipping a weight costs more than the finer steps gain.
    if (e->format.bits >= 8) return QY_OK;
    float *power, *errors, *least;
    QY_TRY(list_powers(input, scratch, &power, err));
    QY_NEW(errors, scratch, e->n_scales, err);
    QY_NEW(least, scratch, e->n_scales, err);
    qy_encoding_update(plan, e);

    const qy_weight_layout layout = qy_encoding_layout(e);
    float share = 1.1f; // a larger scale can put a short row nearer to the grid, too
    for (int trial = 0; trial < 40; trial++, share *= 0.97f) {
        for (size_t i = 0; i < e->n_scales; i++) errors[i] = 0;
        for (int64_t i = 0; i < qy_weight_runs(&layout); i++) {
            const qy_weight_run run = qy_weight_run_at(&layout, i);
            const float step = share * qy_weight_step(e->gain, e->scale, run);
            if (step != 0) errors[run.scale] += run_error(e, run, step, met_by(e, power, run));
        }
        for (size_t i = 0; i < e->n_scales; i++) {
            if (trial > 0 && errors[i] >= least[i]) continue;
            least[i] = errors[i];
            e->amax[i] = share * e->scale[i] * (float)e->format.hi;
        }
    }
    if (e->block_levels) choose_levels(e, power);
    return QY_OK;
}

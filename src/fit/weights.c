#include "fit/weights.h"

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
        if (e->reach[i] == 0) e->reach[i] = e->scale[i] * (float)e->format.hi;
}

// The share of a convolution's outputs for which a tap, along one axis, meets the input and not the
// padding (or, transposed, the gaps of the stride).
static double tap_coverage(const qy_node *layer, int axis, int64_t tap) {
    const qy_window_attrs *w = layer->attrs;
    const bool transposed = layer->op == &qy_op_conv_transpose;
    const int64_t in = layer->in[0]->shape.dim[2 + axis], out = layer->out[0]->shape.dim[2 + axis];
    int64_t met = 0;
    for (int64_t i = 0; i < (transposed ? in : out); i++) {
        const int64_t other = i * w->stride[axis] + tap * w->dilation[axis] - w->pad_begin[axis];
        met += other >= 0 && other < (transposed ? out : in);
    }
    return (double)met / (double)QY_MAX(out, 1);
}

// What each element of a weight's row meets on average, for each of the layer's groups:
// [groups][row], from a statistic of each input channel.
static qy_status spread_over_rows(const qy_encoding *e, const double *by_channel, qy_arena *scratch,
                                  float **out, qy_error *err) {
    const qy_shape *shape = &e->layer->in[1]->shape;
    const int64_t taps = e->row / shape->dim[1], inputs = shape->dim[1] * qy_layer_groups(e->layer);
    QY_NEW(*out, scratch, inputs * taps, err);
    for (int64_t tap = 0; tap < taps; tap++) {
        double coverage = 1;
        int64_t rest = tap;
        for (int axis = shape->rank - 3; axis >= 0; rest /= shape->dim[2 + axis--])
            coverage *= tap_coverage(e->layer, axis, rest % shape->dim[2 + axis]);
        for (int64_t c = 0; c < inputs; c++)
            (*out)[c * taps + tap] = (float)(coverage * by_channel[c]);
    }
    return QY_OK;
}

static const float *met_by(const qy_encoding *e, const float *spread, qy_weight_run run) {
    const int64_t group = run.channel / (e->channels / qy_layer_groups(e->layer));
    return spread + group * e->row + run.start % (size_t)e->row;
}

static bool describes(const qy_channel_stats *input, const qy_encoding *e) {
    return input->channels && input->axis == qy_channel_axis(e->layer) && e->row > 0;
}

static float run_error(const qy_encoding *e, qy_weight_run run, float step, const float *power) {
    const float *w = (const float *)e->layer->in[1]->data + run.start;
    const qy_format format = e->format;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < run.count; i++) {
        const float error = qy_nearest_weight(w[i], step, &format) - w[i];
        sum += power[i] * error * error;
    }
    return sum * e->gain[run.channel] * e->gain[run.channel];
}

// An input channel that was quiet in the survey may not always be.
static void floor_power(float *power, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++) total += power[i];
    for (size_t i = 0; i < count; i++) power[i] += (float)(0.05 * total / (double)count);
}

qy_status qy_fit_weight_ranges(const qy_plan *plan, qy_encoding *e, const qy_channel_stats *input,
                               qy_arena *scratch, qy_error *err) {
    // From 8 bits up, clipping a weight costs more than the finer steps gain.
    if (e->format.bits >= 8 || !describes(input, e)) return QY_OK;
    float *power, *errors, *least;
    QY_TRY(spread_over_rows(e, input->power, scratch, &power, err));
    floor_power(power, (size_t)(e->row * qy_layer_groups(e->layer)));
    QY_NEW(errors, scratch, e->n_scales, err);
    QY_NEW(least, scratch, e->n_scales, err);
    qy_encoding_update(plan, e);

    float share = 1.1f; // a larger scale can put a short row nearer to the grid, too
    for (int trial = 0; trial < 40; trial++, share *= 0.97f) {
        for (size_t i = 0; i < e->n_scales; i++) errors[i] = 0;
        for (int64_t i = 0; i < qy_weight_runs(e); i++) {
            const qy_weight_run run = qy_weight_run_at(e, i);
            const float step = share * qy_weight_step(e, run);
            if (step != 0) errors[run.scale] += run_error(e, run, step, met_by(e, power, run));
        }
        for (size_t i = 0; i < e->n_scales; i++) {
            if (trial > 0 && errors[i] >= least[i]) continue;
            least[i] = errors[i];
            e->reach[i] = share * e->scale[i] * (float)e->format.hi;
        }
    }
    return QY_OK;
}

qy_status qy_correct_bias(const qy_plan *plan, qy_encoding *e, const qy_channel_stats *input,
                          qy_arena *scratch, qy_error *err) {
    // Under a BatchNorm the shift goes into the running mean, which then is right again.
    const qy_value *corrected = e->norm ? e->norm->in[3] : e->layer->in[2];
    if (!qy_is_private(corrected) || !describes(input, e)) return QY_OK;
    float *means, *offsets = corrected->data;
    QY_TRY(spread_over_rows(e, input->mean, scratch, &means, err));
    qy_encoding_update(plan, e);
    const qy_format format = e->format;
    for (int64_t i = 0; i < qy_weight_runs(e); i++) {
        const qy_weight_run run = qy_weight_run_at(e, i);
        const float *w = (const float *)e->layer->in[1]->data + run.start,
                    *x = met_by(e, means, run);
        const float step = qy_weight_step(e, run);
        if (step == 0) continue;
        float shift = 0;
#pragma omp simd reduction(+ : shift)
        for (size_t k = 0; k < run.count; k++)
            shift += x[k] * (qy_nearest_weight(w[k], step, &format) - w[k]);
        offsets[run.channel] += e->norm ? shift : -shift;
    }
    return QY_OK;
}

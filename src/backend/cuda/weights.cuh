// A weight's scales, its way to a layer, and its gradient's way back.
#pragma once

#include "backend/cuda/layers.cuh"

// The steps of qy_weight_scales_update, each over all that it can do at once.
static void weight_scales(call &c) {
    const qy_weight_layout w = c.descriptor<qy_weight_layout>();
    const qy_weight_arrays a = c.arguments<qy_weight_arrays>();
    float *covering = c.scratch<float>(qy_weight_runs(&w));
    c.teams(qy_weight_runs(&w), w.run, [=] DEVICE(size_t index, team t) {
        const qy_weight_run run = qy_weight_run_at(&w, index);
        const float *x = a.weight + run.start;
        const size_t count = a.amax[run.scale] > 0 ? 0 : run.count;
        const hull seen = sum_over<hull>(t, count,
                                         [&](size_t i) {
                                             return hull{x[i], x[i]};
                                         }) +
                          hull{0, 0};
        if (t.lane != 0) return;
        float gain, bias;
        qy_fold_channel(&a.fold, w.epsilon, run.channel, &gain, &bias);
        covering[index] = scale_covering(&w.format, {seen.lo, seen.hi}, gain);
        if (index % w.blocks != 0) return;
        a.gain[run.channel] = gain;
        a.bias[run.channel] = bias;
    });
    const int64_t count = qy_scale_count(&w);
    c.teams(1, 4 * count, [=] DEVICE(size_t, team t) {
        const auto scale_at = [&](size_t i) { return hull{0, a.scale[i]}; };
        for (int64_t i = t.lane; i < count; i += t.size) {
            a.scale[i] = a.amax[i] / w.format.hi;
            for (int64_t run = i; run < qy_weight_runs(&w); run += count)
                a.scale[i] = fmaxf(a.scale[i], covering[run]);
        }
        const float finest = finest_beside(sum_over<hull>(t, count, scale_at).hi);
        for (int64_t first = t.lane; first < w.period; first += t.size) {
            raise_to(a.scale + first * w.blocks, w.blocks, finest);
            for (int64_t channel = first; a.input && channel < w.channels; channel += w.period)
                guard_channel(&w, &a, channel);
        }
        if (w.scale_levels == 0) return;
        t.sync();
        const float unit = sum_over<hull>(t, count, scale_at).hi / w.scale_levels;
        for (int64_t i = t.lane; i < count; i += t.size)
            round_up(a.scale + i, 1, unit, w.scale_levels);
    });
}

static void follow_gains(call &c) {
    const qy_weight_layout w = c.descriptor<qy_weight_layout>();
    const qy_weight_arrays a = c.arguments<qy_weight_arrays>();
    c.each(w.channels, [=] DEVICE(size_t channel) { follow_gain(&w, &a, channel); });
}

// From a weight as the graph stores it to [out_channels][taps][in_channels / groups].
struct packing {
    size_t channels, inputs, taps;
    size_t per_group; // of a transposed convolution's channels; otherwise 0

    explicit packing(const qy_pack_descriptor &d)
        : channels(d.shape.dim[0]), inputs(d.shape.dim[1]),
          taps(qy_shape_span(&d.shape, 2, d.shape.rank)),
          per_group(d.swap_groups ? channels / d.swap_groups : 0) {}

    // Of element i in a channel's row.
    DEVICE size_t place(size_t channel, unsigned i) const {
        const size_t input = i / unsigned(taps), tap = i % unsigned(taps);
        if (!per_group) return (channel * taps + tap) * inputs + input;
        return ((channel / per_group * inputs + input) * taps + tap) * per_group +
               channel % per_group;
    }
};

// A frozen weight's codes, as qy_read_reals reads them.
struct decoder {
    qy_dtype type;
    size_t count, inner = 1, size = 1, block;

    explicit decoder(const qy_pack_descriptor &d)
        : type(d.code_type), count(d.grid.count), block(d.grid.block) {
        if (count <= 1) return;
        inner = qy_shape_span(&d.shape, d.grid.axis + 1, d.shape.rank);
        size = d.shape.dim[d.grid.axis];
    }

    DEVICE double code(const void *codes, size_t i) const {
        if (type == QY_I8) return static_cast<const int8_t *>(codes)[i];
        if (type == QY_U8) return static_cast<const uint8_t *>(codes)[i];
        if (type == QY_I16) return static_cast<const int16_t *>(codes)[i];
        if (type == QY_U16) return static_cast<const uint16_t *>(codes)[i];
        return static_cast<const int32_t *>(codes)[i];
    }

    DEVICE float real(const qy_pack_operands &in, size_t i) const {
        size_t index = i / inner % size;
        if (block && count > 1)
            index =
                (i / inner / size * qy_ceil_div(size, block) + index / block) * inner + i % inner;
        return float(code(in.codes, i) - in.qparams[index].zero) * in.qparams[index].scale;
    }
};

static DEVICE bool is_silent(float gain) { return fabsf(gain) < QY_TINY_GAIN; }

// Writes a channel's codes, and returns what a code of 1 stands for. A channel with next to no gain
// is left as it is, but codes must be whole, so it gets a grid of its own.
static DEVICE float pack_codes(team t, const qy_weight_layout &w, const packing &p,
                               const qy_pack_arguments &a, size_t channel, bool in_bf16) {
    const float *x = a.in.weight + channel * w.row;
    float gain = a.in.gain[channel], scale = a.in.scale[channel % w.period];
    if (is_silent(gain)) {
        const hull seen = sum_over<hull>(t, w.row, [&](size_t i) { return hull{0, fabsf(x[i])}; });
        gain = 1;
        scale = fmaxf(seen.hi, 0x1p-40f) / w.format.hi;
    }
    for (int64_t i = t.lane; i < w.row; i += t.size)
        store_code(a.packed, p.place(channel, i),
                   clamp(rintf(x[i] * gain / scale), w.format.lo, w.format.hi), in_bf16);
    return scale / gain;
}

static DEVICE float rounded(const qy_weight_layout &w, const qy_pack_operands &in, size_t channel,
                            unsigned i) {
    const float x = in.weight[channel * w.row + i], gain = in.gain[channel];
    const float scale = in.scale[channel % w.period * w.blocks + i / unsigned(w.run)];
    if (is_silent(gain)) return x;
    return clamp(rintf(x * gain / scale), w.format.lo, w.format.hi) * (scale / gain);
}

static void pack_weight(call &c) {
    const qy_pack_descriptor &d = c.descriptor<qy_pack_descriptor>();
    const qy_pack_arguments a = c.arguments<qy_pack_arguments>();
    const qy_weight_layout w = d.layout;
    const packing p(d);
    const decoder frozen(d);
    const size_t row = p.inputs * p.taps;
    const bool in_bf16 = is_bf16(*d.conv);
    if (d.conv->numbers != QY_CONV_FLOAT)
        return c.teams(p.channels, row, [=] DEVICE(size_t channel, team t) {
            const float size = pack_codes(t, w, p, a, channel, in_bf16);
            if (t.lane == 0) a.code_sizes[channel] = size;
        });
    c.teams(p.channels, row, [=] DEVICE(size_t channel, team t) {
        const float *plain = a.float_weight ? a.float_weight : a.in.weight;
        for (size_t i = t.lane; i < row; i += t.size)
            static_cast<float *>(a.packed)[p.place(channel, i)] =
                qy_is_set(a.in.quantized) ? rounded(w, a.in, channel, i)
                : a.in.codes              ? frozen.real(a.in, channel * row + i)
                                          : plain[channel * row + i];
    });
}

// By the straight-through estimator.
static void unpack_weight_grad(call &c) {
    const qy_pack_descriptor &d = c.descriptor<qy_pack_descriptor>();
    const qy_unpack_arguments a = c.arguments<qy_unpack_arguments>();
    const packing p(d);
    const bool adds = d.adds;
    qy_weight_layout w = d.layout;
    if (!a.in.quantized) {
        w.channels = p.channels;
        w.row = w.run = p.inputs * p.taps;
        w.blocks = w.period = 1;
    }
    float *by_run = c.scratch<float>(qy_weight_runs(&w));
    c.teams(qy_weight_runs(&w), w.run, [=] DEVICE(size_t index, team t) {
        const qy_weight_run run = qy_weight_run_at(&w, index);
        const bool rounds = qy_is_set(a.in.quantized) && !is_silent(a.in.gain[run.channel]);
        const float gain = rounds ? a.in.gain[run.channel] : 0; // 0 is inside every grid
        const float scale = rounds ? a.in.scale[run.scale] : 1;
        const float factor = a.factors ? a.factors[run.channel] : 1;
        float by_scale = 0;
        for (size_t i = run.start + t.lane; i < run.start + run.count; i += t.size) {
            const size_t place = p.place(run.channel, i - run.channel * w.row);
            const float grad = static_cast<const float *>(a.packed)[place] * factor;
            const float exact = a.in.weight[i] * gain / scale;
            const float code = clamp(rintf(exact), w.format.lo, w.format.hi);
            const bool inside = code == rintf(exact);
            by_scale += grad * (inside ? code - exact : code);
            a.grad[i] = (inside ? grad : 0) + (adds ? a.grad[i] : 0);
        }
        const pair all = t.sum(pair{by_scale, 0});
        if (t.lane == 0) by_run[index] = rounds ? all.first / gain : 0;
    });
    const int64_t count = a.in.quantized ? qy_scale_count(&w) : 0;
    c.each(count, [=] DEVICE(size_t i) {
        float total = 0;
        for (int64_t run = i; run < qy_weight_runs(&w); run += count) total += by_run[run];
        a.scale_grads[i] = total;
    });
}

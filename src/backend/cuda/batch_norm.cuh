// The kernels of a BatchNorm around the fused pass.
#pragma once

#include "backend/cuda/call.cuh"

// The float sums are taken about each channel's first element, so that a mean far from zero does
// not swamp the variance, and are moved to the origin in double.
static void norm_statistics(call &c) {
    const qy_norm_descriptor d = c.descriptor<qy_norm_descriptor>();
    const qy_norm_arguments a = c.arguments<qy_norm_arguments>();
    const strands s(d.count, d.channels);
    pair *parts = c.scratch<pair>(s.width);
    c.each(s.width, [=] DEVICE(size_t strand) {
        if (!qy_is_set(a.live)) return;
        const float pivot = a.x[strand % s.channels];
        float sum = 0, squares = 0;
        s.read_ahead(
            strand, [&](size_t i) { return a.x[i]; },
            [&](size_t, float x) {
                sum += x - pivot;
                squares += (x - pivot) * (x - pivot);
            });
        parts[strand] = {sum, squares};
    });
    const size_t rows = s.count / s.channels;
    sum_by_channel(c, s, parts, [=] DEVICE(size_t channel, pair about) {
        if (!qy_is_set(a.live)) return;
        const double pivot = a.x[channel], sum = about.first + rows * pivot;
        a.sums[channel] = sum;
        a.sums[s.channels + channel] = about.second + (about.first + sum) * pivot;
    });
}

static void norm_coefficients(call &c) {
    const qy_norm_descriptor d = c.descriptor<qy_norm_descriptor>();
    const qy_norm_arguments a = c.arguments<qy_norm_arguments>();
    c.each(d.channels, [=] DEVICE(size_t channel) { qy_norm_coefficients(&d, &a, channel); });
}

static void norm_parameter_grad(call &c) {
    const qy_norm_descriptor d = c.descriptor<qy_norm_descriptor>();
    const qy_norm_arguments a = c.arguments<qy_norm_arguments>();
    c.each(d.channels, [=] DEVICE(size_t channel) { qy_norm_parameter_grad(&d, &a, channel); });
}

static void norm_input_grad(call &c) {
    const qy_norm_descriptor d = c.descriptor<qy_norm_descriptor>();
    const qy_norm_arguments a = c.arguments<qy_norm_arguments>();
    const strands s(d.count, d.channels);
    c.each(s.width, [=] DEVICE(size_t strand) {
        if (!qy_is_set(a.live)) return;
        const size_t channel = strand % s.channels;
        const float gain = a.coefficients[QY_GRAD_GAIN * s.channels + channel],
                    centre = a.coefficients[QY_CENTRE * s.channels + channel];
        float slope, shift;
        qy_norm_input_terms(&d, &a, channel, &slope, &shift);
        struct terms {
            float x, dz;
        };
        const auto load = [&](size_t i) { return terms{a.x[i], a.dx[i]}; };
        s.read_ahead(strand, load, [&](size_t i, terms e) {
            const float dx = fmaf(e.dz, gain, fmaf(e.x - centre, slope, shift));
            if (a.dx_bf16)
                a.dx_bf16[i] = to_bf16(dx);
            else
                a.dx[i] = dx;
        });
    });
}

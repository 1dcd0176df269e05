// The kernels of hessian_kernels.h.
#pragma once

#include "backend/cuda/call.cuh"

static void patches(call &c) {
    const qy_patches_descriptor d = c.descriptor<qy_patches_descriptor>();
    const qy_patches_arguments a = c.arguments<qy_patches_arguments>();
    const int64_t taps = qy_patch_taps(&d.layout), size = d.layout.channels * taps;
    c.each(d.room * size, [=] DEVICE(size_t i) {
        const int64_t row = i / size;
        if (row < *a.first) return;
        const int64_t source =
            row < *a.end ? qy_patch_source(&d.layout, a.positions[row], i % taps) : -1;
        a.patches[i] = qy_patch_element(&d.layout, a.x, source, i % size / taps);
    });
}

// For one block of all the groups at a time, with the patches as the rows of x and d:
//
//     h += x' x        effects = d w'        cross += x' effects
//
// These are in float, since GPTQ inverts the result.
static void hessian(call &c) {
    const qy_hessian_descriptor d = c.descriptor<qy_hessian_descriptor>();
    const qy_hessian_arguments a = c.arguments<qy_hessian_arguments>();
    const size_t room = d.room, groups = d.groups, row = d.row, channels = d.channels;
    const size_t size = groups * row, width = d.chunk + channels;
    const size_t of_group = qy_ceil_div(d.row, d.chunk) * d.chunk * width;
    const matrices effects = {c.scratch<float>(groups * room * channels), channels, room * channels,
                              false};
    const bool adds = true;
    for (size_t first = 0; first < row; first += d.chunk) {
        const size_t n = QY_MIN(size_t(d.chunk), row - first);
        const auto in_patches = [&](const float *all) {
            return matrices{all + first, size, row, false};
        };
        const matrices x = in_patches(a.patches), x_turned = {x.at, size, row, true};
        const matrices h = {a.second + first * width, width, of_group, false};
        c.multiply({groups, n, n, room, h, x_turned, x, precision::f32, adds});
        if (channels == 0) continue;
        const matrices w_turned = {a.weight + first, row, channels * row, true};
        const matrices cross = {a.second + first * width + d.chunk, width, of_group, false};
        c.multiply({groups, room, channels, n, effects, in_patches(a.errors), w_turned,
                    precision::f32, !adds});
        c.multiply({groups, n, channels, room, cross, x_turned, effects, precision::f32, adds});
    }
    c.each(size, [=] DEVICE(size_t i) {
        float sum = a.sum[i];
        for (int64_t patch = 0; patch < *a.count; patch++) sum += a.patches[patch * size + i];
        a.sum[i] = sum;
    });
}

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

// Each product is one block of all the groups. They are in float, since GPTQ inverts the result.
static void hessian(call &c) {
    const qy_hessian_descriptor d = c.descriptor<qy_hessian_descriptor>();
    const qy_hessian_arguments a = c.arguments<qy_hessian_arguments>();
    const size_t room = d.room, groups = d.groups, row = d.row, channels = d.channels;
    const size_t size = groups * row, width = d.chunk + channels;
    const size_t of_group = qy_ceil_div(d.row, d.chunk) * d.chunk * width;
    const matrices effects = {c.scratch<float>(groups * room * channels), channels, room * channels,
                              false};
    for (size_t first = 0; first < row; first += d.chunk) {
        const size_t n = QY_MIN(size_t(d.chunk), row - first);
        const float *block = a.second + first * width;
        const matrices x = {a.patches + first, size, row, false}, turned = {x.at, size, row, true};
        c.multiply(
            {groups, n, n, room, {block, width, of_group, false}, turned, x, precision::f32, true});
        if (channels == 0) continue;
        c.multiply({groups,
                    room,
                    channels,
                    n,
                    effects,
                    {a.errors + first, size, row, false},
                    {a.weight + first, row, channels * row, true},
                    precision::f32,
                    false});
        c.multiply({groups,
                    n,
                    channels,
                    room,
                    {block + d.chunk, width, of_group, false},
                    turned,
                    effects,
                    precision::f32,
                    true});
    }
    c.each(size, [=] DEVICE(size_t i) {
        float sum = a.sum[i];
        for (int64_t patch = 0; patch < *a.count; patch++) sum += a.patches[patch * size + i];
        a.sum[i] = sum;
    });
}

// The kernels that only move, convert or add.
#pragma once

#include "backend/cuda/call.cuh"

template <class Word> void repeat_words(const call &c) {
    const qy_planes d = c.descriptor<qy_planes>();
    const size_t length = d.columns / sizeof(Word);
    Word *to = c.argument<Word>(0);
    const Word *from = c.argument<Word>(1);
    c.each(d.rows * length, [=] DEVICE(size_t i) { to[i] = from[i % length]; });
}

static void repeat(call &c) {
    if (c.descriptor<qy_planes>().columns % sizeof(uint32_t) == 0)
        repeat_words<uint32_t>(c);
    else
        repeat_words<uint8_t>(c);
}

static void clear(call &c) {
    const size_t size = c.descriptor<size_t>(), words = size / sizeof(uint32_t);
    uint8_t *to = c.argument<uint8_t>(0);
    c.each(words, [=] DEVICE(size_t i) { reinterpret_cast<uint32_t *>(to)[i] = 0; });
    c.each(size % sizeof(uint32_t), [=] DEVICE(size_t i) { to[size - 1 - i] = 0; });
}

static void choose(call &c) {
    uint8_t *to = c.argument<uint8_t>(0);
    const uint8_t *if_set = c.argument<uint8_t>(1), *otherwise = c.argument<uint8_t>(2);
    const bool *flag = c.argument<bool>(3);
    c.each(c.descriptor<size_t>(),
           [=] DEVICE(size_t i) { to[i] = (*flag ? if_set : otherwise)[i]; });
}

static void transpose(call &c) {
    const qy_planes d = c.descriptor<qy_planes>();
    float *to = c.argument<float>(0);
    const float *from = c.argument<float>(1);
    c.each(d.planes * d.rows * d.columns * d.cell, [=] DEVICE(size_t i) {
        const size_t cell = i / d.cell, row = cell % d.rows, line = cell / d.rows;
        const size_t plane = line / d.columns, column = line % d.columns;
        to[i] = from[((plane * d.rows + row) * d.columns + column) * d.cell + i % d.cell];
    });
}

static void sum(call &c) {
    float *to = c.argument<float>(0);
    const float *a = c.argument<float>(1), *b = c.argument<float>(2);
    c.each(c.descriptor<size_t>(), [=] DEVICE(size_t i) { to[i] = a[i] + b[i]; });
}

static void add_rows(call &c) {
    const qy_planes d = c.descriptor<qy_planes>();
    float *to = c.argument<float>(0);
    const float *from = c.argument<float>(1);
    c.each(d.columns, [=] DEVICE(size_t i) {
        for (size_t row = 0; row < d.rows; row++) to[i] += from[row * d.columns + i];
    });
}

static void clear_traces(call &c) {
    qy_group_trace *traces = c.argument<qy_group_trace>(0);
    c.each(c.descriptor<size_t>(), [=] DEVICE(size_t i) {
        traces[i] = {INFINITY, -INFINITY, 0, 0};
    });
}

static void to_bytes(call &c) {
    uint8_t *to = c.argument<uint8_t>(0);
    const float *from = c.argument<float>(1);
    const qy_group *group = c.argument<qy_group>(2);
    for_elements(c, c.descriptor<size_t>(), from, [=] DEVICE(size_t i, float x) {
        const qy_rounding r = rounding_of(group);
        to[i] = code_of(x, r) - r.lo;
    });
}

// Less the zero point.
static DEVICE float code_in(uint8_t byte, const qy_group *group) {
    return byte + group->format.lo - group->qparams.zero;
}

static void from_bytes(call &c) {
    float *to = c.argument<float>(0);
    const uint8_t *from = c.argument<uint8_t>(1);
    const qy_group *group = c.argument<qy_group>(2);
    for_elements(c, c.descriptor<size_t>(), from, [=] DEVICE(size_t i, uint8_t byte) {
        to[i] = code_in(byte, group) * group->qparams.scale;
    });
}

static DEVICE void store_code(void *array, size_t i, float code, bool in_bf16) {
    if (in_bf16)
        static_cast<qy_bf16 *>(array)[i] = to_bf16(code);
    else
        static_cast<float *>(array)[i] = code;
}

static void from_bytes_to_bf16(call &c) {
    qy_bf16 *to = c.argument<qy_bf16>(0);
    const uint8_t *from = c.argument<uint8_t>(1);
    const qy_group *group = c.argument<qy_group>(2);
    for_elements(c, c.descriptor<size_t>(), from,
                 [=] DEVICE(size_t i, uint8_t byte) { to[i] = to_bf16(code_in(byte, group)); });
}

// Methods in int8 and bf16 that run on any CPU and take any shape: each widens its operands, and
// calls a float method. With them, what the executor does around those kernels is tested
// everywhere.
#pragma once

#include <string.h>

#include "support/check.h"
#include "support/tables.h"

typedef struct {
    qy_conv inner;
    size_t x_count, y_count;
    float *x, *y;
} stand_in;

static qy_status stand_in_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    const bool takes_output = conv->method->numbers == QY_CONV_INT8;
    if (!conv->largest_code || takes_output != (conv->goal == QY_CONV_Y))
        return qy_conv_decline(conv);
    const qy_conv_shape *shape = &conv->shape;
    stand_in *s = conv->state = zeroed(arena, 1, sizeof *s);
    s->x_count = shape->images * shape->in[0] * shape->in[1] * shape->in_channels;
    s->y_count = shape->images * shape->out[0] * shape->out[1] * shape->out_channels;
    s->x = zeroed(arena, s->x_count, sizeof(float));
    s->y = zeroed(arena, s->y_count, sizeof(float));
    s->inner = (qy_conv){*shape, conv->goal, conv->threads};
    QY_TRY(qy_conv_plan(qy_kernels_best(), &s->inner, arena, err));
    conv->reads_bytes = takes_output;
    conv->packed_size = s->inner.packed_size;
    conv->scratch_size = s->inner.scratch_size;
    return QY_OK;
}

static qy_status stand_in_repack(const qy_conv *conv, const void *from, void *to, qy_error *err) {
    const stand_in *s = conv->state;
    const float *codes = from;
    for (size_t i = 0; conv->goal != QY_CONV_W && i < qy_conv_weights(&conv->shape); i++)
        assert_true(codes[i] == roundf(codes[i]) && fabsf(codes[i]) <= conv->largest_code);
    return s->inner.method->repack(&s->inner, from, to, err);
}

static qy_status int8_stand_in_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    const stand_in *s = conv->state;
    for (size_t i = 0; i < s->x_count; i++) s->x[i] = ((const uint8_t *)data->x)[i] - data->zero;
    const qy_conv_data floats = {s->x, data->w, data->y, data->scratch};
    QY_TRY(s->inner.method->run(&s->inner, &floats, err));
    for (size_t i = 0; i < s->y_count; i++)
        ((float *)data->y)[i] *= data->factors[i % conv->shape.out_channels];
    return QY_OK;
}

static float *from_bf16(const qy_bf16 *halves, size_t count, float *floats) {
    for (size_t i = 0; i < count; i++)
        memcpy(floats + i, &(uint32_t){(uint32_t)halves[i] << 16}, sizeof(float));
    return floats;
}

static qy_status bf16_stand_in_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    const stand_in *s = conv->state;
    qy_conv_data floats = *data;
    floats.y = from_bf16(data->y, s->y_count, s->y);
    if (conv->goal == QY_CONV_W) floats.x = from_bf16(data->x, s->x_count, s->x);
    return s->inner.method->run(&s->inner, &floats, err);
}

static const qy_conv_method int8_stand_in = {.name = "as int8",
                                             .numbers = QY_CONV_INT8,
                                             .plan = stand_in_plan,
                                             .repack = stand_in_repack,
                                             .run = int8_stand_in_run};

// One gradient alone suits some layers, which must then stay float.
static bool bf16_stand_in_suits(const qy_conv *conv) {
    return conv->shape.out_channels != (conv->goal == QY_CONV_W ? 6 : 9);
}

static const qy_conv_method bf16_stand_in = {.name = "as bf16",
                                             .numbers = QY_CONV_BF16,
                                             .suits = bf16_stand_in_suits,
                                             .plan = stand_in_plan,
                                             .repack = stand_in_repack,
                                             .run = bf16_stand_in_run};

// The best table, with the stand-ins before its own float methods.
static const qy_kernels *with_stand_ins(qy_arena *arena) {
    enum { MOST_METHODS = 16 };
    const qy_conv_method **methods = zeroed(arena, MOST_METHODS, sizeof(const qy_conv_method *));
    int count = 0;
    methods[count++] = &int8_stand_in;
    methods[count++] = &bf16_stand_in;
    for (const qy_conv_method *const *method = qy_kernels_best()->convs; *method; method++)
        if ((*method)->numbers == QY_CONV_FLOAT) methods[count++] = *method;
    qy_kernels *kernels = zeroed(arena, 1, sizeof *kernels);
    *kernels = *qy_kernels_best();
    kernels->convs = methods;
    return kernels;
}

// The CPU's methods for the convolutions of backend/conv.h.
#pragma once

#include "backend/conv.h"
#include "backend/cpu/parallel.h"
#include "base/arena.h"

typedef struct {
    void *x, *w, *y; // `w` is in the method's own layout
    void *scratch;

    // Where x is bytes, each stands for (byte - zero) * scale. int8 has `factors` in place of
    // `scale`.
    int32_t zero;
    float scale;
    const float *factors;
} qy_conv_data;

typedef struct qy_conv_method qy_conv_method;

typedef struct {
    qy_conv_shape shape;
    qy_conv_goal goal;
    int threads;
    bool loose, has_bytes; // these three as in qy_convolution
    int largest_code;

    // Set by planning.
    const qy_conv_method *method;
    bool reads_bytes;
    size_t packed_size, scratch_size;

    // The method's own.
    size_t part_size;
    bool has_shares;
    void *state;
} qy_conv;

struct qy_conv_method {
    const char *name;
    qy_conv_numbers numbers;
    // Optional: whether this method beats those after it in the table.
    bool (*suits)(const qy_conv *conv);
    // Is called with `method` set. Sets the sizes, or declines.
    qy_status (*plan)(qy_conv *conv, qy_arena *arena, qy_error *err);
    // Copies w from floats into the method's layout or, where w is the goal, back.
    qy_status (*repack)(const qy_conv *conv, const void *from, void *to, qy_error *err);
    qy_status (*run)(const qy_conv *conv, const qy_conv_data *data, qy_error *err);
};

static inline qy_status qy_conv_decline(qy_conv *conv) {
    conv->method = NULL;
    return QY_OK;
}

// These plan for, and run on, the calling thread's OpenMP thread count.
extern const qy_conv_method qy_conv_by_onednn, qy_conv_by_onednn_int8, qy_conv_by_onednn_bf16;

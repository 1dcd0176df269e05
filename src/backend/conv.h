// Two-dimensional convolutions on channels-last arrays. A convolution ties three tensors together,
//
//     x [images][in][in][in_channels]   w [out_channels][in_channels / groups][kernel][kernel]
//     y [images][out][out][out_channels]
//
// and each goal computes one of them from the other two. That covers every layer and its gradients:
// a 1-D layer has a height of one, a linear layer a kernel of one, and a transposed one swaps x and
// y.
#pragma once

#include "base/size.h"

typedef struct {
    int64_t images, groups, in_channels, out_channels;
    int64_t in[2], out[2], kernel[2], stride[2], dilation[2];
    int64_t pad[2]; // at the beginning; the end's follows from `out`
} qy_conv_shape;

typedef enum {
    QY_CONV_Y, // the convolution itself
    QY_CONV_X, // dL/dx, from dL/dy
    QY_CONV_W, // dL/dw, likewise
} qy_conv_goal;

// What a method computes with. Its result is float in every case.
typedef enum {
    QY_CONV_FLOAT,
    QY_CONV_INT8, // x is bytes, w is whole, and y = factors[channel] * conv(x - zero, w)
    QY_CONV_BF16, // for gradients: x and y, where given, are qy_bf16, and w is whole
} qy_conv_numbers;

typedef struct {
    qy_conv_shape shape;
    qy_conv_goal goal;
    bool loose;     // the result may carry a few times the rounding error of a plain float sum
    bool has_bytes; // x can be had as bytes
    // If not 0, the operands can be had in int8 and in bf16, and w's magnitudes are at most this.
    int largest_code;

    // The backend's answer.
    qy_conv_numbers numbers;
    bool reads_bytes;
    size_t packed_size; // of w in the layout that it wants
    const void *plan;
} qy_convolution;

static inline size_t qy_conv_taps(const qy_conv_shape *s) { return s->kernel[0] * s->kernel[1]; }

static inline size_t qy_conv_weights(const qy_conv_shape *s) {
    return s->out_channels * (s->in_channels / s->groups) * qy_conv_taps(s);
}

static inline size_t qy_conv_products(const qy_conv_shape *s) {
    return s->images * s->out[0] * s->out[1] * qy_conv_weights(s);
}

static inline bool qy_conv_is_depthwise(const qy_conv_shape *s) {
    return s->groups == s->in_channels && s->groups == s->out_channels;
}

// The kernels that gather a layer's Hessian for GPTQ; observe/hessian.h says what it is. See
// kernel.h for how to read this.
#pragma once

#include <math.h>

#include "base/size.h"

typedef struct {
    int64_t in, out, kernel, stride, dilation, pad;
} qy_patch_axis;

// A patch is what a layer's rows meet at one place of its output: [channels][taps]. A linear layer
// has one pixel.
typedef struct {
    int64_t channels;
    qy_patch_axis axes[2];
    bool transposed; // the convolution
    bool channels_last;
} qy_patch_layout;

QY_PORTABLE static inline int64_t qy_patch_taps(const qy_patch_layout *p) {
    return p->axes[0].kernel * p->axes[1].kernel;
}

// Where in the input a tap meets channel 0; -1 for padding or a gap. Positions count through the
// samples and all the axes of the output but the channels.
QY_PORTABLE static inline int64_t qy_patch_source(const qy_patch_layout *p, int64_t position,
                                                  int64_t tap) {
    int64_t pixel = 0, plane = 1;
    for (int axis = 1; axis >= 0; axis--) {
        const qy_patch_axis a = p->axes[axis];
        const int64_t place = position % a.out;
        const int64_t reach = tap % a.kernel * a.dilation - a.pad;
        int64_t at = place * a.stride + reach;
        if (p->transposed) at = (place - reach) % a.stride == 0 ? (place - reach) / a.stride : -1;
        if (at < 0 || at >= a.in) return -1;
        pixel += at * plane;
        plane *= a.in;
        position /= a.out;
        tap /= a.kernel;
    }
    return position * p->channels * plane + pixel * (p->channels_last ? p->channels : 1);
}

// A value whose square would overflow, or be denormal, counts as 0.
QY_PORTABLE static inline float qy_patch_element(const qy_patch_layout *p, const float *x,
                                                 int64_t source, int64_t channel) {
    const int64_t apart = p->channels_last ? 1 : p->axes[0].in * p->axes[1].in;
    const float value = source < 0 ? 0 : x[source + channel * apart];
    return fabsf(value) < 1e15f && fabsf(value) > 1e-15f ? value : 0;
}

static inline void qy_gather_patch(const qy_patch_layout *p, const float *x, int64_t position,
                                   float *patch) {
    const int64_t taps = qy_patch_taps(p);
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t source = qy_patch_source(p, position, tap);
        for (int64_t c = 0; c < p->channels; c++)
            patch[c * taps + tap] = qy_patch_element(p, x, source, c);
    }
}

// PATCHES gathers rows [first, end) of `room` patches, and clears those after them.
typedef struct {
    qy_patch_layout layout;
    int64_t room;
} qy_patches_descriptor;

typedef struct {
    float *patches;
    const float *x;
    const int64_t *positions; // by row
    const int64_t *first, *end;
} qy_patches_arguments;

// HESSIAN adds up patches x, and their products x x'. With errors d, it also adds x d' w.
typedef struct {
    int64_t room;        // for patches, each [groups][row]
    int64_t groups, row; // the weight is [groups][channels][row]
    int64_t chunk;       // x x' is kept in square blocks of this size along its diagonal
    int64_t channels;    // of a group, if there are errors; otherwise 0
} qy_hessian_descriptor;

typedef struct {
    // [groups][blocks][chunk][chunk + channels]. Below a block's diagonal it may hold anything.
    float *second;
    float *sum;
    const float *patches, *errors, *weight;
    const int64_t *count; // the patches after so many are zeros
} qy_hessian_arguments;

// What the fused passes compute. One pass takes a tensor through
//
//     u = prologue(x),   z = u * gain[c] + offset[c] + addend,   a = activation(z),
//     y = a rounded to a grid
//
// in a single trip over memory, and its gradient recomputes u, z and a rather than store them.
#pragma once

#include "backend/cpu/parallel.h"
#include "backend/layer_kernels.h"

// A tensor as an earlier pass wrote it: each byte stands for (byte + lo) * scale.
typedef struct {
    const uint8_t *bytes;
    qy_rounding rounding;
} qy_byte_tensor;

typedef struct {
    size_t count;
    size_t channels;            // element i is in channel i % channels
    const float *x, *addend;    // the addend is optional
    const float *gain, *offset; // per channel; NULL stands for ones and for zeros
    qy_activation activation;
    qy_rounding rounding;
    qy_byte_tensor terms[2]; // where x is NULL, z is the sum of these two, and no more
    qy_prologue prologue;
    const float *other;
    uint8_t *remainders; // optional: see qy_fake_quant_operands
} qy_fused_fake_quant;

// lo > hi if there was no number.
typedef struct {
    float lo, hi;
} qy_extremes;

// Where a gradient goes: into the one of these that is not NULL. bf16 rounds to the nearest.
typedef struct {
    float *floats;
    qy_bf16 *bf16;
} qy_grad_out;

// The gradient of a pass. With dz for dL/dz, it stores dL/dx, taking dz * factors[c] for dL/du.
typedef struct {
    const float *dy, *more_dy; // dL/dy is their sum; the second is optional
    qy_grad_out dx;            // may be `dy`
    const float *factors;      // NULL stands for ones
    // Optional: receives each channel's sum of dz, and then each one's sum of dz * (u - centre[c]).
    double *sums;
    const float *centre; // NULL stands for zeros
    // Optional: dL/dscale, and dL/dzero with the zero point as a real number, are added to these.
    double *scale_grad, *zero_grad;
    float *other_grad; // optional
} qy_fused_fake_quant_grad;

// What a BatchNorm on the batch's statistics still owes its gradient once the sums are known:
//     dx = dz * gain[c] + (x - centre[c]) * slope[c] + offset[c]
typedef struct {
    size_t count, channels;
    const float *dz, *x;
    const float *gain, *centre, *slope, *offset;
    qy_grad_out dx; // may be `dz`
} qy_norm_grad;

// A weight as it will be on the device, in the scale of the float one:
//     clamp(round(weight * gain[c] / scale), lo, hi) * scale / gain[c]
// A channel whose gain is too small to divide by stays as it is. See qy_encoding for the sizes.
typedef struct {
    const float *weight, *gain, *scale;
    size_t channels, row, run, blocks, period;
    float lo, hi;
    bool as_codes; // stop after the clamp
} qy_weight_grid;

// From the gradient of a rounded weight to that of the float one, by the straight-through
// estimator.
typedef struct {
    const float *by_rounded;
    const float *factors; // optional: `by_rounded` is still to be multiplied by these, by channel
    float *by_weight;
    bool adds;     // to `by_weight`, rather than store
    float *by_run; // receives dL/dscale for each run, [channels][blocks]
} qy_weight_grad;

// The scratch that a pass, its gradients or a tensor's moments may need.
size_t qy_fake_quant_scratch(size_t count, size_t channels, int threads);

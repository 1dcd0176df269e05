// The kernels of a forward and a backward pass. See kernel.h for how to read this.
#pragma once

#include "backend/conv.h"
#include "graph/op.h"
#include "graph/weight_scales.h"

// Moving and adding.
//
//     CLEAR         (to)                     size_t: bytes
//     REPEAT        (to, from)               qy_planes: `rows` copies of `columns` bytes
//     CHOOSE        (to, if_set, else, bool) size_t: bytes
//     TRANSPOSE     (to, from)               qy_planes of `cell` floats, each into [columns][rows]
//     SUM           (to, a, b)               size_t: floats
//     ADD_ROWS      (to, from)               qy_planes: adds `rows` runs of `columns` floats
//     CLEAR_TRACES  (qy_group_trace[])       size_t: groups
typedef struct {
    size_t planes, rows, columns, cell;
} qy_planes;

// The upper half of a float. It holds every whole number up to 256.
typedef uint16_t qy_bf16;

// `alpha` and `beta` mean what they do for the operator of the same name.
typedef enum {
    QY_ACT_CLIP, // also ReLU and, between infinities, no activation
    QY_ACT_LEAKY_RELU,
    QY_ACT_SIGMOID,
    QY_ACT_TANH,
    QY_ACT_SILU,
    QY_ACT_HARD_SIGMOID,
    QY_ACT_HARD_SWISH,
    QY_ACT_GELU,
    QY_ACT_GELU_TANH,
} qy_activation_kind;

typedef struct {
    qy_activation_kind kind;
    float alpha, beta;
} qy_activation;

#define QY_NO_ACTIVATION ((qy_activation){QY_ACT_CLIP, -INFINITY, INFINITY})

// y = clamp(round(a / scale), lo, hi) * scale, with ties to even and 0 for NaN. The limits are
// codes less the zero point.
typedef struct {
    float scale; // 0 for no rounding
    float lo, hi;
} qy_rounding;

QY_PORTABLE static inline qy_rounding qy_rounding_to(qy_qparams qparams, const qy_format *format) {
    return (qy_rounding){qparams.scale, (float)((double)format->lo - qparams.zero),
                         (float)((double)format->hi - qparams.zero)};
}

// What a fused pass first does to x.
typedef enum {
    QY_NO_PROLOGUE,
    // Along each row of `channels` elements. The norms leave gamma and beta to gain and offset.
    QY_PROLOGUE_LAYER_NORM,
    QY_PROLOGUE_RMS_NORM,
    QY_PROLOGUE_SOFTMAX,
    // With a second operand, `other`.
    QY_PROLOGUE_ADD,
    QY_PROLOGUE_SUB,
    QY_PROLOGUE_MUL,
    QY_PROLOGUE_DIV,
} qy_prologue_kind;

typedef struct {
    qy_prologue_kind kind;
    float epsilon;
    // `other` is [runs][run], and is broadcast to x, which is [any][runs][repeats][run].
    size_t runs, repeats, run;
} qy_prologue;

// FAKE_QUANT and its gradient take a tensor through
//
//     u = prologue(x),   z = u * gain[c] + offset[c] + addend,   a = activation(z),
//     y = a rounded to a grid
typedef struct {
    size_t count, channels; // element i is in channel i % channels
    qy_activation activation;
    qy_rounding rounding; // where there is no group
    qy_prologue prologue;
} qy_fake_quant_descriptor;

// Where a pass has no prologue, and only clips and rounds z, its gradient needs no x, but one byte
// for each element: its remainder. That is the sum of
//
//     QY_ON_GRID
//     round((a / scale - code) * QY_FULL_STEP), from -62 to 62; or +-QY_CLAMPED for a clamped code
//     QY_FLAT, where the activation has no slope
#define QY_FULL_STEP 124.f
enum { QY_ON_GRID = 63, QY_CLAMPED = 63, QY_FLAT = 128 };

// Any of these may be left out, but for x as floats, both terms as bytes, or else remainders.
typedef struct {
    const float *x, *addend;
    const uint8_t *x_bytes, *addend_bytes;
    const qy_group *x_group, *addend_group; // of the bytes
    const float *gain, *offset;
    const qy_group *group; // of y
    const bool *quantized; // whether to round to that group
    const float *other;
    uint8_t *remainders; // the pass writes these, and for its gradient they stand in for the terms
} qy_fake_quant_operands;

typedef struct {
    float *y;
    qy_fake_quant_operands in;
    uint8_t *y_bytes;      // its codes less the lowest one
    qy_range *extremes;    // of this tensor, before rounding; lo > hi if it has no number
    qy_group_trace *trace; // is widened to those
} qy_fake_quant_arguments;

// With dz for dL/dz, this stores dz * factors[c]: in `dx_bf16` if there is one, or else in `dx`,
// where it then goes back through the prologue.
typedef struct {
    float *dx;
    const float *dy, *more_dy; // dL/dy is their sum
    qy_fake_quant_operands in;
    qy_bf16 *dx_bf16;
    const float *factors;
    // Receives each channel's sum of dz, and then each one's sum of dz * (u - centre[c]), which
    // remainders do not tell.
    double *sums;
    const float *centre;
    float *bias_grad, *gain_grad; // the first and the second of those sums are added to these
    qy_group_trace *trace;        // the group's gradients are added to it
    const bool *live;             // if set, `dx` gets plain dz, for NORM_INPUT_GRAD to complete
    float *other_grad;            // only of a product with an `other` that is not broadcast
} qy_fake_quant_grad_arguments;

// A tensor on a grid of up to 8 bits can be held as bytes. The descriptor is a size_t: elements.
//
//     TO_BYTES, FROM_BYTES  (to, from, qy_group)
//     FROM_BYTES_TO_BF16    (to, from, qy_group)   gives the value over its scale, which is exact

// The four NORM kernels are the per-channel arithmetic of a BatchNorm around FAKE_QUANT, and take
// the same arguments. x is channels last, and lacks the bias of the layer before.
typedef struct {
    size_t count, channels;
    double elements; // in a channel, over all ranks
    float epsilon, momentum;
    bool biased; // the running variance
} qy_norm_descriptor;

// z = x * gain + offset = (x - centre) * gain + beta. `grad_gain` includes the factor for bf16.
enum { QY_GAIN, QY_OFFSET, QY_CENTRE, QY_INVERSE_STD, QY_GRAD_GAIN, QY_NORM_COEFFICIENTS };

typedef struct {
    const float *x;
    float *dx;        // holds dz, and receives the result unless the next does
    qy_bf16 *dx_bf16; // optional
    const float *bias, *bf16_factors, *gamma, *beta;
    float *mean, *variance;                    // running
    float *bias_grad, *gamma_grad, *beta_grad; // each optional
    float *coefficients;                       // [QY_NORM_COEFFICIENTS][channels]
    double *sums;                              // [2][channels]: of x and x^2, or as FAKE_QUANT_GRAD
    const bool *live;                          // optional: use the batch's statistics
} qy_norm_arguments;

// WEIGHT_SCALES is qy_weight_scales_update, on a qy_weight_layout and qy_weight_arrays.

#define QY_TINY_GAIN 1e-12f // a channel with less is not rounded

// PACK_WEIGHT rounds a weight to code * scale / gain, or to its codes for int8 and bf16, and lays
// it out for a convolution. UNPACK_WEIGHT_GRAD takes the gradient back through both.
typedef struct {
    const qy_convolution *conv;
    qy_shape shape;
    qy_weight_layout layout; // if it has an encoding
    int64_t swap_groups;     // of a transposed convolution; otherwise 0
    bool adds;               // to the gradient, which another layer with this weight has begun
    qy_grid grid;            // of a frozen weight; its qparams are an argument
    qy_dtype code_type;
} qy_pack_descriptor;

typedef struct {
    const float *weight, *gain, *scale;
    const bool *quantized; // left out if it has no encoding
    const void *codes;     // these two stand in for the weight, if it is frozen
    const qy_qparams *qparams;
} qy_pack_operands;

typedef struct {
    void *packed;
    qy_pack_operands in;
    const float *float_weight; // optional: stands in for the weight when that is not quantized
    float *code_sizes;         // for int8 and bf16: what a code of 1 stands for, by channel
} qy_pack_arguments;

typedef struct {
    const void *packed;
    qy_pack_operands in;
    const float *factors; // optional: `packed` is still to be multiplied by these, by channel
    float *grad, *scale_grads;
} qy_unpack_arguments;

// LINEAR computes some output channels of a linear layer. It rounds or decodes a few rows of the
// weight at a time, so it needs no packed copy.
typedef struct {
    qy_pack_descriptor weight; // without `conv`
    size_t rows;               // of x and y
    size_t first, count;       // of the output channels
} qy_linear_descriptor;

typedef struct {
    float *y;
    const float *x;
    qy_pack_operands in;
    const float *float_weight; // as in qy_pack_arguments
} qy_linear_arguments;

// MATMUL (y, a, b) multiplies `count` pairs of matrices: y [m][n] = a [m][k] * b [k][n].
typedef struct {
    size_t count, m, n, k;
    bool a_transposed, b_transposed; // it is stored as [k][m], or as [n][k]
    bool coarse; // it is a gradient between 8-bit grids, so its operands may be rounded
} qy_matmul_descriptor;

// The six CONV kernels have a qy_convolution as their descriptor. With s for the input's scale and
// u for the code sizes, INT8 sets the factors to s * u, and WEIGHT_GRAD_BF16 to s / u.
typedef struct {
    void *x, *w, *y;
    const qy_group *input; // where x is bytes or bf16
    const float *code_sizes;
    float *factors;
} qy_conv_arguments;

// Max pooling of channels-last bytes. The descriptor is the qy_conv_shape of a depthwise
// convolution, in which every window meets the image. `winners` has a byte for each output.
//
//     MAX_POOL       (y, x, winners, qy_group)
//     MAX_POOL_GRAD  (dx, dy, winners)
enum { QY_MOST_POOL_TAPS = 256 };

// LOOKUP reads `count` rows of an embedding table, and rounds them if it has scales. Its gradient
// adds to the table's: LOOKUP_GRAD (grad, dy, indices).
typedef struct {
    qy_weight_layout layout; // without scales, only `channels` and `row`
    size_t count;
} qy_lookup_descriptor;

typedef struct {
    float *rows;
    const float *table;
    const int64_t *indices;
    const float *scale; // these two are optional
    const bool *quantized;
} qy_lookup_arguments;

// REFERENCE and its gradient run any operator, a sample at a time. Tensors are the operands and
// then the outputs. The arguments are their data and then, for the gradient, their gradients. A
// constant's gradient has a row for each sample too.
typedef struct {
    const qy_op *op;
    const void *attrs;
    const qy_tensor *tensors; // of one sample; only those that are not arguments have data
    const bool *sampled;      // by tensor
    int n_in, n_out;
    size_t samples, cost, scratch_size; // the last two for one sample
} qy_reference_descriptor;

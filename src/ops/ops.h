// The operators of ops/list.h and their attributes. Axes count from the front. Fields marked
// "derived" are filled by `infer` for the current binding; whoever adds a node leaves them zero.
#pragma once

#include "graph/builder.h"
#include "ops/facts.h"

#define QY_OP(name) extern const qy_op qy_op_##name;
#include "ops/list.h"
#undef QY_OP

// All operators, ending in NULL.
extern const qy_op *const qy_ops[];
const qy_op *qy_op_named(const char *name); // NULL if there is none

typedef struct {
    float alpha, beta;
} qy_unary_attrs;

typedef struct {
    qy_dtype to;
} qy_cast_attrs;

typedef struct {
    int axis;
} qy_axis_attrs;

typedef struct {
    unsigned axes; // bit i for axis i
} qy_axes_attrs;

typedef struct {
    unsigned axes; // bit i for axis i
    bool keep_dims;
    bool last_index; // arg_max and arg_min: which of several equals
} qy_reduce_attrs;

typedef struct {
    int axis;
    int64_t k;
    bool smallest;
} qy_top_k_attrs;

typedef enum { QY_PAD_AS_GIVEN, QY_PAD_SAME_UPPER, QY_PAD_SAME_LOWER } qy_auto_pad;

#define QY_MAX_SPATIAL 2

// The first `rank` entries of each array count.
typedef struct {
    int rank;
    int64_t kernel[QY_MAX_SPATIAL]; // derived for convolutions, from the weight
    int64_t stride[QY_MAX_SPATIAL], dilation[QY_MAX_SPATIAL];
    int64_t pad_begin[QY_MAX_SPATIAL], pad_end[QY_MAX_SPATIAL]; // derived under `auto_pad`
    int64_t output_padding[QY_MAX_SPATIAL];                     // conv_transpose
    int64_t groups;                                             // convolutions
    qy_auto_pad auto_pad;
    bool ceil_mode, count_padding; // pools
    bool channels_last;            // set by `permute` alone
} qy_window_attrs;

// With strides, dilations and groups of 1.
qy_window_attrs qy_window_make(int rank);

typedef struct {
    float epsilon;
    float momentum;     // batch_norm: the new statistic's share, as in PyTorch
    bool biased;        // batch_norm: the running variance takes the batch's as it is, as in ONNX
    bool plain;         // batch_norm: gamma and beta stand in for absent ones, and do not train
    int axis;           // layer_norm, rms_norm
    int64_t groups;     // group_norm
    bool channels_last; // group_norm; set by `permute` alone
} qy_norm_attrs;

typedef struct {
    bool allow_zero; // a 0 in the shape is a size, not "as the input"
} qy_reshape_attrs;

// All derived. Output index i along axis a is input index start[a] + i * step[a].
typedef struct {
    int64_t start[QY_MAX_RANK], step[QY_MAX_RANK];
    unsigned axes; // bit a for each axis that the operands name
} qy_slice_attrs;

typedef enum { QY_PAD_CONSTANT, QY_PAD_REFLECT, QY_PAD_EDGE, QY_PAD_WRAP } qy_pad_mode;

typedef struct {
    qy_pad_mode mode;
    float value;
    int64_t begin[QY_MAX_RANK], end[QY_MAX_RANK]; // derived; negative ones crop
} qy_pad_attrs;

typedef struct {
    int64_t block;
    bool channel_major; // ONNX's CRD and PyTorch's pixel shuffle; otherwise DCR, as in TFLite
    bool channels_last; // set by `permute` alone
} qy_block_attrs;

typedef enum { QY_RESIZE_NEAREST, QY_RESIZE_LINEAR, QY_RESIZE_CUBIC } qy_resize_mode;

typedef enum {
    QY_HALF_PIXEL,
    QY_HALF_PIXEL_SYMMETRIC,
    QY_PYTORCH_HALF_PIXEL,
    QY_ALIGN_CORNERS,
    QY_ASYMMETRIC,
    QY_TF_HALF_PIXEL_FOR_NN,
    QY_TF_CROP_AND_RESIZE,
} qy_resize_coordinates;

typedef enum { QY_ROUND_PREFER_FLOOR, QY_ROUND_PREFER_CEIL, QY_FLOOR, QY_CEIL } qy_resize_rounding;
typedef enum { QY_STRETCH, QY_NOT_LARGER, QY_NOT_SMALLER } qy_resize_aspect;

typedef struct {
    qy_resize_mode mode;
    qy_resize_coordinates coordinates;
    qy_resize_rounding rounding;
    qy_resize_aspect aspect;
    unsigned aspect_axes; // bit a for each axis that `aspect` governs
    float cubic_a, extrapolation;
    bool exclude_outside, antialias;
    double scale[QY_MAX_RANK], roi_begin[QY_MAX_RANK], roi_end[QY_MAX_RANK]; // derived
} qy_resize_attrs;

typedef struct {
    enum { QY_GRID_ZEROS, QY_GRID_BORDER, QY_GRID_REFLECTION } padding;
    bool nearest, align_corners;
} qy_grid_sample_attrs;

typedef enum {
    QY_SCATTER_REPLACE,
    QY_SCATTER_ADD,
    QY_SCATTER_MUL,
    QY_SCATTER_MAX,
    QY_SCATTER_MIN,
} qy_scatter_mode;

typedef struct {
    int axis; // scatter_elements
    qy_scatter_mode mode;
} qy_scatter_attrs;

// All derived. A range of floats reads the first pair, and one of integers the second.
typedef struct {
    float start, delta;
    int64_t integer_start, integer_delta;
} qy_range_attrs;

typedef enum { QY_FORWARD, QY_REVERSE, QY_BIDIRECTIONAL } qy_direction;

// Gates use the default activations. A node has all of its operator's outputs.
typedef struct {
    qy_direction direction;
    float clip;               // 0 for none
    bool linear_before_reset; // gru
    bool input_forget;        // lstm
    float cell_clip;          // lstm: a bound on the cell's state, or 0. Only TFLite has one
    int cell_exponent;        // lstm, in a bit-exact graph: that state's scale is this power of 2
} qy_recurrent_attrs;

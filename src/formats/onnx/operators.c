// Every ONNX operator that Quantry reads or writes. Older forms are upgrade.c's business.
#include <math.h>
#include <string.h>

#include "formats/onnx/lowering.h"

#define FIELDS(...) ((const qy_onnx_field[]){__VA_ARGS__, {0}})
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FIELD(name, kind, type, member, ...)                                                       \
    { name, ONNX_##kind, offsetof(qy_##type##_attrs, member), __VA_ARGS__ }

#define ALPHA(otherwise) FIELD("alpha", REAL, unary, alpha, otherwise)
#define AXIS(otherwise) FIELD("axis", AXIS, axis, axis, otherwise)
#define EPSILON FIELD("epsilon", REAL, norm, epsilon, 1e-5f)
#define KEEP_DIMS FIELD("keepdims", FLAG, reduce, keep_dims, 1)
#define CEIL_MODE FIELD("ceil_mode", FLAG, window, ceil_mode, 0)
#define REDUCTION                                                                                  \
    FIELD("reduction", CHOICE, scatter, mode, 0, CHOICES("none", "add", "mul", "max", "min"))
#define DIRECTION                                                                                  \
    FIELD("direction", CHOICE, recurrent, direction, 0,                                            \
          CHOICES("forward", "reverse", "bidirectional"))

// clang-format off
static const qy_onnx_field
    hard_sigmoid[] = {ALPHA(0.2f), FIELD("beta", REAL, unary, beta, 0.5f), {0}},
    conv[] = {FIELD("group", COUNT, window, groups, 1), {0}},
    avg_pool[] = {CEIL_MODE, FIELD("count_include_pad", FLAG, window, count_padding, 0), {0}},
    lstm[] = {DIRECTION, FIELD("input_forget", FLAG, recurrent, input_forget, 0), {0}},
    gru[] = {DIRECTION, FIELD("linear_before_reset", FLAG, recurrent, linear_before_reset, 0), {0}},
    reduce[] = {KEEP_DIMS, {0}},
    arg[] = {KEEP_DIMS, FIELD("select_last_index", FLAG, reduce, last_index, 0), {0}},
    layer_norm[] = {EPSILON, FIELD("axis", AXIS, norm, axis, -1), {0}},
    group_norm[] = {EPSILON, FIELD("num_groups", COUNT, norm, groups, NAN), {0}},
    reshape[] = {FIELD("allowzero", FLAG, reshape, allow_zero, 0), {0}},
    pad[] = {FIELD("mode", CHOICE, pad, mode, 0, CHOICES("constant", "reflect", "edge", "wrap")), {0}},
    blocks[] = {FIELD("blocksize", COUNT, block, block, NAN), {0}},
    gather_nd[] = {FIELD("batch_dims", AXIS, axis, axis, 0), {0}},
    scatter[] = {FIELD("axis", AXIS, scatter, axis, 0), REDUCTION, {0}},
    grid_sample[] = {
        FIELD("align_corners", FLAG, grid_sample, align_corners, 0),
        FIELD("padding_mode", CHOICE, grid_sample, padding, 0, CHOICES("zeros", "border", "reflection")),
        {0}},
    resize[] = {
        FIELD("mode", CHOICE, resize, mode, 0, CHOICES("nearest", "linear", "cubic")),
        FIELD("coordinate_transformation_mode", CHOICE, resize, coordinates, 0,
              CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")),
        FIELD("nearest_mode", CHOICE, resize, rounding, 0,
              CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        FIELD("keep_aspect_ratio_policy", CHOICE, resize, aspect, 0,
              CHOICES("stretch", "not_larger", "not_smaller")),
        FIELD("cubic_coeff_a", REAL, resize, cubic_a, -0.75f),
        FIELD("extrapolation_value", REAL, resize, extrapolation, 0),
        FIELD("exclude_outside", FLAG, resize, exclude_outside, 0),
        FIELD("antialias", FLAG, resize, antialias, 0),
        {0},
    };

#define OP(name) .op = (&qy_op_##name)
#define READ(name) .read = qy_onnx_read_##name
#define WRITE(name) .write = qy_onnx_write_##name
#define BOTH(name) READ(name), WRITE(name)

static const qy_onnx_op rows[] = {
    {"Conv",                      2, OP(conv), conv, READ(conv), WRITE(window)},
    {"ConvTranspose",             2, OP(conv_transpose), conv, READ(conv_transpose), WRITE(window)},
    {"Gemm",                      2, OP(linear), READ(gemm), WRITE(linear)},
    {"MatMul",                    2, OP(matmul), READ(matmul)},
    {"Einsum",                    1, READ(einsum)},
    {"MaxPool",                   1, OP(max_pool), FIELDS(CEIL_MODE), READ(pool), WRITE(window)},
    {"AveragePool",               1, OP(avg_pool), avg_pool, READ(pool), WRITE(window)},
    {"LpPool",                    1, .fields = FIELDS(CEIL_MODE), READ(lp_pool)},
    {"Attention",                 3, READ(attention)},
    {"RotaryEmbedding",           3, READ(rotary_embedding)},
    {"STFT",                      2, READ(stft)},
    {"LSTM",                      3, OP(lstm), lstm, BOTH(recurrent)},
    {"GRU",                       3, OP(gru), gru, BOTH(recurrent)},

    {"Identity",                  1, OP(identity)},
    {"Dropout",                   1, OP(identity), READ(dropout)},
    {"Relu",                      1, OP(relu)},
    {"Clip",                      1, OP(clip), BOTH(clip)},
    {"LeakyRelu",                 1, OP(leaky_relu), FIELDS(ALPHA(0.01f))},
    {"PRelu",                     2, OP(prelu)},
    {"Elu",                       1, OP(elu), BOTH(elu)},
    {"Selu",                      1, OP(elu), READ(elu)},
    {"Celu",                      1, OP(celu), FIELDS(ALPHA(1))},
    {"ThresholdedRelu",           1, READ(thresholded_relu)},
    {"Shrink",                    1, READ(shrink)},
    {"Sigmoid",                   1, OP(sigmoid)},
    {"Tanh",                      1, OP(tanh)},
    {"HardSigmoid",               1, OP(hard_sigmoid), hard_sigmoid},
    {"HardSwish",                 1, OP(hard_swish)},
    {"Swish",                     1, OP(silu), READ(swish), WRITE(silu)},
    {"Mish",                      1, OP(mish)},
    {"Gelu",                      1, OP(gelu), READ(gelu)},
    {"Gelu",                      1, OP(gelu_tanh), WRITE(gelu_tanh)},
    {"Softplus",                  1, OP(softplus)},
    {"Softsign",                  1, OP(softsign)},
    {"Erf",                       1, OP(erf)},
    {"Exp",                       1, OP(exp)},
    {"Log",                       1, OP(log)},
    {"Expm1",                     1, READ(expm1)},
    {"Log1p",                     1, READ(log1p)},
    {"Sqrt",                      1, OP(sqrt)},
    {"Sqrt",                      1, OP(rsqrt), WRITE(rsqrt)},
    {"Reciprocal",                1, OP(reciprocal)},
    {"Neg",                       1, OP(neg)},
    {"Abs",                       1, OP(abs)},
    {"Sign",                      1, OP(sign)},
    {"Floor",                     1, OP(floor)},
    {"Ceil",                      1, OP(ceil)},
    {"Round",                     1, OP(round)},
    {"Sin",                       1, OP(sin)},
    {"Cos",                       1, OP(cos)},
    {"Tan",                       1, OP(tan)},
    {"Asin",                      1, READ(asin)},
    {"Acos",                      1, READ(acos)},
    {"Atan",                      1, OP(atan)},
    {"Sinh",                      1, READ(hyperbolic)},
    {"Cosh",                      1, READ(hyperbolic)},
    {"Asinh",                     1, READ(asinh)},
    {"Acosh",                     1, READ(acosh)},
    {"Atanh",                     1, READ(atanh)},
    {"IsNaN",                     1, OP(is_nan)},
    {"IsInf",                     1, READ(is_inf)},
    {"Not",                       1, OP(logical_not)},
    {"Cast",                      1, OP(cast), BOTH(cast)},
    {"CastLike",                  2, OP(cast), READ(cast_like)},

    {"Add",                       2, OP(add)},
    {"Sub",                       2, OP(sub)},
    {"Mul",                       2, OP(mul)},
    {"Div",                       2, OP(div)},
    {"Pow",                       2, OP(pow)},
    {"Mod",                       2, OP(mod), BOTH(mod)},
    {"Mod",                       2, OP(fmod), WRITE(fmod)},
    {"Min",                       1, OP(minimum), READ(variadic)},
    {"Max",                       1, OP(maximum), READ(variadic)},
    {"Sum",                       1, OP(add), READ(variadic)},
    {"Mean",                      1, OP(add), READ(mean)},
    {"Equal",                     2, OP(equal)},
    {"Less",                      2, OP(less)},
    {"LessOrEqual",               2, OP(less_equal)},
    {"Greater",                   2, OP(greater)},
    {"GreaterOrEqual",            2, OP(greater_equal)},
    {"And",                       2, OP(logical_and)},
    {"Or",                        2, OP(logical_or)},
    {"Xor",                       2, OP(logical_xor)},
    {"Where",                     3, OP(where)},

    {"BatchNormalization",        5, OP(batch_norm), FIELDS(EPSILON), BOTH(batch_norm)},
    {"LayerNormalization",        2, OP(layer_norm), layer_norm, BOTH(layer_norm)},
    {"RMSNormalization",          2, OP(rms_norm), layer_norm, READ(layer_norm), WRITE(rms_norm)},
    {"GroupNormalization",        3, OP(group_norm), group_norm, BOTH(group_norm)},
    {"InstanceNormalization",     3, OP(group_norm), FIELDS(EPSILON), READ(instance_norm)},
    {"ai.onnx.ml.Scaler",         1, READ(scaler)},
    {"LpNormalization",           1, READ(lp_norm)},
    {"MeanVarianceNormalization", 1, READ(mean_variance_norm)},
    {"LRN",                       1, READ(lrn)},
    {"Softmax",                   1, OP(softmax), FIELDS(AXIS(-1))},
    {"LogSoftmax",                1, OP(log_softmax), FIELDS(AXIS(-1))},
    {"Hardmax",                   1, .fields = FIELDS(AXIS(-1)), READ(hardmax)},
    {"CumSum",                    2, OP(cumsum), BOTH(cumsum)},
    {"ReduceMean",                1, OP(reduce_mean), reduce, BOTH(reduce)},
    {"ReduceSum",                 1, OP(reduce_sum), reduce, BOTH(reduce)},
    {"ReduceProd",                1, OP(reduce_prod), reduce, BOTH(reduce)},
    {"ReduceMax",                 1, OP(reduce_max), reduce, BOTH(reduce)},
    {"ReduceMin",                 1, OP(reduce_min), reduce, BOTH(reduce)},
    {"ReduceL2",                  1, OP(reduce_l2), reduce, BOTH(reduce)},
    {"ReduceL1",                  1, .fields = reduce, READ(reduce_l1)},
    {"ReduceSumSquare",           1, .fields = reduce, READ(sum_square)},
    {"ReduceLogSum",              1, .fields = reduce, READ(log_sum)},
    {"ReduceLogSumExp",           1, .fields = reduce, READ(log_sum_exp)},
    {"GlobalAveragePool",         1, OP(reduce_mean), READ(global_pool)},
    {"GlobalMaxPool",             1, OP(reduce_max), READ(global_pool)},
    {"GlobalLpPool",              1, READ(global_lp_pool)},
    {"TopK",                      2, OP(top_k), BOTH(top_k)},
    {"ArgMax",                    1, OP(arg_max), arg, BOTH(arg)},
    {"ArgMin",                    1, OP(arg_min), arg, BOTH(arg)},

    {"Reshape",                   2, OP(reshape), reshape},
    {"Flatten",                   1, OP(flatten), BOTH(flatten)},
    {"Squeeze",                   1, OP(squeeze), BOTH(squeeze)},
    {"Unsqueeze",                 2, OP(unsqueeze), READ(unsqueeze), WRITE(squeeze)},
    {"Transpose",                 1, OP(transpose), BOTH(transpose)},
    {"Concat",                    1, OP(concat), FIELDS(AXIS(NAN))},
    {"Split",                     1, OP(split), FIELDS(AXIS(0)), BOTH(split)},
    {"Slice",                     3, OP(slice)},
    {"Pad",                       2, OP(pad), pad, BOTH(pad)},
    {"Tile",                      2, OP(tile)},
    {"Expand",                    2, OP(expand)},
    {"DepthToSpace",              1, OP(depth_to_space), blocks, READ(blocks), WRITE(depth_to_space)},
    {"SpaceToDepth",              1, OP(space_to_depth), blocks, READ(blocks), WRITE(space_to_depth)},
    {"GridSample",                2, OP(grid_sample), grid_sample, BOTH(grid_sample)},
    {"Resize",                    1, OP(resize), resize, BOTH(resize)},
    {"Gather",                    2, OP(gather), FIELDS(AXIS(0))},
    {"GatherElements",            2, OP(gather_elements), FIELDS(AXIS(0))},
    {"GatherND",                  2, OP(gather_nd), gather_nd},
    {"ScatterElements",           3, OP(scatter_elements), scatter},
    {"ScatterND",                 3, OP(scatter_nd), FIELDS(REDUCTION)},
    {"ReverseSequence",           2, READ(reverse_sequence)},
    {"Shape",                     1, OP(shape), READ(shape)},
    {"Size",                      1, READ(size)},
    {"Range",                     3, OP(range)},
    {"ConstantOfShape",           1, READ(constant_of_shape)},
    {"Trilu",                     1, READ(trilu)},
    {"EyeLike",                   1, READ(eye_like)},
    {"OneHot",                    3, READ(one_hot)},

    // These never reach a row: read.c takes the first four itself, and upgrade.c renames the rest.
    {"Constant"}, {"If"}, {"QuantizeLinear"}, {"DequantizeLinear"}, {"Scatter"}, {"Upsample"},
};

// The rest of the specification, up to opset 29. These can only be carried.
static const char *const unread[] = {
    "AffineGrid", "Bernoulli", "BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr",
    "BitwiseXor", "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "Col2Im", "Compress",
    "ConcatFromSequence", "CumProd", "DFT", "DeformConv", "DequantizePacked", "Det", "GeGLU",
    "GroupedMatMul", "HammingWindow", "HannWindow", "ImageDecoder", "LinearAttention",
    "LogCumSumExp", "Loop", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial",
    "NegativeLogLikelihoodLoss", "NonMaxSuppression", "NonZero", "Optional", "OptionalGetElement",
    "OptionalHasElement", "Pack", "RNN", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike", "RegexFullMatch", "RoiAlign", "Scan", "SequenceAt", "SequenceConstruct",
    "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap",
    "SoftmaxCrossEntropyLoss", "SplitToSequence", "StringConcat", "StringNormalizer", "StringSplit",
    "SwiGLU", "TensorScatter", "TfIdfVectorizer", "Unique", "Unpack",
};
// clang-format on

const char *qy_onnx_operator_at(size_t index, const qy_op **op) {
    if (index >= QY_COUNT(rows)) return NULL;
    *op = rows[index].op;
    return rows[index].name;
}

const qy_onnx_op *qy_onnx_op_named(const char *name) {
    for (size_t i = 0; i < QY_COUNT(rows); i++)
        if (strcmp(rows[i].name, name) == 0) return &rows[i];
    return NULL;
}

const qy_onnx_op *qy_onnx_op_for(const qy_op *op) {
    for (size_t i = 0; i < QY_COUNT(rows); i++)
        if (rows[i].op == op) return &rows[i];
    return NULL;
}

bool qy_onnx_is_unread(const char *name) {
    for (size_t i = 0; i < QY_COUNT(unread); i++)
        if (strcmp(unread[i], name) == 0) return true;
    return false;
}

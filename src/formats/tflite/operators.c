// The builtin operators that Quantry reads and writes, with their options and types.
#include <math.h>
#include <string.h>

#include "formats/tflite/reader.h"
#include "formats/tflite/writer.h"

// clang-format off
static const qy_tfl_options
    none = {0},
    conv = {1, {QY_TFL_VALID, QY_TFL_STRIDE_W, QY_TFL_STRIDE_H, QY_TFL_ACTIVATION,
                QY_TFL_DILATION_W, QY_TFL_DILATION_H}},
    depthwise = {2, {QY_TFL_VALID, QY_TFL_STRIDE_W, QY_TFL_STRIDE_H, QY_TFL_MULTIPLIER,
                     QY_TFL_ACTIVATION, QY_TFL_DILATION_W, QY_TFL_DILATION_H}},
    pool = {5, {QY_TFL_VALID, QY_TFL_STRIDE_W, QY_TFL_STRIDE_H, QY_TFL_FILTER_W, QY_TFL_FILTER_H,
                QY_TFL_ACTIVATION}},
    dense = {8, {QY_TFL_ACTIVATION, QY_TFL_SHUFFLED, QY_TFL_KEEP_DIMS}},
    softmax = {9, {QY_TFL_FACTOR}},
    concat = {10, {QY_TFL_AXIS, QY_TFL_ACTIVATION}},
    add = {11, {QY_TFL_ACTIVATION, QY_TFL_POWER_OF_TWO}},
    bilinear = {15, {[2] = QY_TFL_ALIGN_CORNERS, QY_TFL_HALF_PIXEL}},
    reshape = {17, {QY_TFL_LIST}},
    to_depth = {19, {QY_TFL_BLOCK}},
    mul = {21, {QY_TFL_ACTIVATION}},
    gather = {23, {QY_TFL_AXIS, QY_TFL_BATCH_DIMS}},
    reducer = {27, {QY_TFL_KEEP_DIMS}},
    sub = {28, {QY_TFL_ACTIVATION, QY_TFL_POWER_OF_TWO}},
    divide = {29, {QY_TFL_ACTIVATION}},
    squeeze = {30, {QY_TFL_LIST}},
    strided = {32, {QY_TFL_BEGIN_MASK, QY_TFL_END_MASK, QY_TFL_ELLIPSIS_MASK, QY_TFL_NEW_AXIS_MASK,
                    QY_TFL_SHRINK_MASK, QY_TFL_END_IS_OFFSET}},
    arg_max = {40, {QY_TFL_OUTPUT_TYPE}},
    deconv = {49, {QY_TFL_VALID, QY_TFL_STRIDE_W, QY_TFL_STRIDE_H, QY_TFL_ACTIVATION}},
    arg_min = {57, {QY_TFL_OUTPUT_TYPE}},
    pack = {59, {QY_TFL_COUNT, QY_TFL_AXIS}},
    unpack = {64, {QY_TFL_COUNT, QY_TFL_AXIS}},
    lstm = {71, {QY_TFL_CELL_ACTIVATION, QY_TFL_FACTOR, [3] = QY_TFL_TIME_MAJOR}},
    nearest = {74, {QY_TFL_ALIGN_CORNERS, QY_TFL_HALF_PIXEL}},
    leaky = {75, {QY_TFL_FACTOR}},
    mirror = {77, {QY_TFL_SYMMETRIC}},
    loop = {93, {QY_TFL_CONDITION, QY_TFL_BODY}},
    to_space = {94, {QY_TFL_BLOCK}},
    matmul = {101, {QY_TFL_ADJOINT_X, QY_TFL_ADJOINT_Y}},
    once = {103, {QY_TFL_BODY}},
    handle = {111, {[1] = QY_TFL_TEXT}},
    gelu = {116, {QY_TFL_APPROXIMATE}},
    mediapipe = {0, {QY_TFL_VALID, QY_TFL_STRIDE_W, QY_TFL_STRIDE_H}};

enum { OWN, SHARED };

// Read and written as the operator `op`.
#define BOTH(code, name, options, f32, i8, i16, grid, op, read, write)                             \
    {code, #name, &(options), {f32, i8, i16}, grid, &qy_op_##op, qy_tfl_read_##read,               \
     qy_tfl_write_##write}
// Only read, or written as a special case of another row.
#define READ(code, name, options, f32, i8, i16, grid, read)                                        \
    {code, #name, &(options), {f32, i8, i16}, grid, NULL, qy_tfl_read_##read}

static const qy_tfl_kind kinds[] = {
    BOTH(3,   CONV_2D,             conv,      1, 3, 4, OWN,    conv, conv, conv),
    READ(4,   DEPTHWISE_CONV_2D,   depthwise, 1, 3, 5, OWN,    conv),
    BOTH(67,  TRANSPOSE_CONV,      deconv,    3, 3, 3, OWN,    conv_transpose, deconv, deconv),
    READ(32,  Convolution2DTransposeBias, mediapipe, 1, 0, 0, OWN, biased_deconv),
    BOTH(9,   FULLY_CONNECTED,     dense,     1, 4, 7, OWN,    linear, dense, dense),
    BOTH(126, BATCH_MATMUL,        matmul,    1, 2, 3, OWN,    matmul, matmul, plain),
    READ(44,  UNIDIRECTIONAL_SEQUENCE_LSTM, lstm, 1, 1, 0, OWN, lstm),
    BOTH(1,   AVERAGE_POOL_2D,     pool,      1, 2, 3, SHARED, avg_pool, pool, pool),
    BOTH(17,  MAX_POOL_2D,         pool,      1, 2, 3, SHARED, max_pool, pool, pool),
    BOTH(23,  RESIZE_BILINEAR,     bilinear,  1, 2, 4, SHARED, resize, resize, resize),
    READ(97,  RESIZE_NEAREST_NEIGHBOR, nearest, 1, 2, 4, SHARED, resize),
    BOTH(5,   DEPTH_TO_SPACE,      to_space,  1, 1, 0, SHARED, depth_to_space, block, block),
    BOTH(26,  SPACE_TO_DEPTH,      to_depth,  1, 2, 0, SHARED, space_to_depth, block, block),

    BOTH(0,   ADD,                 add,       1, 2, 3, OWN,    add, plain, plain),
    BOTH(41,  SUB,                 sub,       1, 2, 5, OWN,    sub, plain, plain),
    BOTH(18,  MUL,                 mul,       1, 2, 4, OWN,    mul, plain, mul),
    BOTH(42,  DIV,                 divide,    1, 1, 1, OWN,    div, plain, plain),
    BOTH(78,  POW,                 none,      1, 0, 0, OWN,    pow, plain, plain),
    BOTH(95,  FLOOR_MOD,           none,      1, 0, 0, OWN,    mod, plain, plain),
    READ(90,  FLOOR_DIV,           none,      2, 0, 0, OWN,    floor_div),
    BOTH(55,  MAXIMUM,             none,      1, 2, 4, SHARED, maximum, plain, plain),
    BOTH(57,  MINIMUM,             none,      1, 2, 4, SHARED, minimum, plain, plain),
    BOTH(54,  PRELU,               none,      1, 1, 1, OWN,    prelu, plain, plain),
    READ(99,  SQUARED_DIFFERENCE,  none,      1, 2, 0, OWN,    square),
    READ(92,  SQUARE,              none,      1, 0, 0, OWN,    square),
    READ(106, ADD_N,               none,      1, 0, 0, OWN,    add_n),
    BOTH(71,  EQUAL,               none,      1, 0, 0, OWN,    equal, plain, plain),
    READ(72,  NOT_EQUAL,           none,      1, 0, 0, OWN,    not_equal),
    BOTH(58,  LESS,                none,      1, 0, 0, OWN,    less, plain, plain),
    BOTH(63,  LESS_EQUAL,          none,      1, 0, 0, OWN,    less_equal, plain, plain),
    BOTH(61,  GREATER,             none,      1, 0, 0, OWN,    greater, plain, plain),
    BOTH(62,  GREATER_EQUAL,       none,      1, 0, 0, OWN,    greater_equal, plain, plain),
    BOTH(86,  LOGICAL_AND,         none,      1, 0, 0, OWN,    logical_and, plain, plain),
    BOTH(84,  LOGICAL_OR,          none,      1, 0, 0, OWN,    logical_or, plain, plain),
    BOTH(87,  LOGICAL_NOT,         none,      1, 0, 0, OWN,    logical_not, plain, plain),
    BOTH(123, SELECT_V2,           none,      1, 1, 1, SHARED, where, plain, plain),
    READ(64,  SELECT,              none,      1, 2, 1, SHARED, select),

    BOTH(114, QUANTIZE,            none,      1, 1, 2, OWN,    requantize, plain, plain),
    BOTH(6,   DEQUANTIZE,          none,      1, 2, 3, OWN,    requantize, dequantize, plain),
    BOTH(53,  CAST,                none,      1, 3, 1, OWN,    cast, cast, cast),
    BOTH(19,  RELU,                none,      1, 2, 3, OWN,    relu, plain, plain),
    BOTH(21,  RELU6,               none,      1, 2, 3, OWN,    clip, clamp, clamp),
    READ(20,  RELU_N1_TO_1,        none,      1, 1, 0, OWN,    clamp),
    READ(152, RELU_0_TO_1,         none,      1, 1, 0, OWN,    clamp),
    BOTH(98,  LEAKY_RELU,          leaky,     1, 1, 2, OWN,    leaky_relu, leaky, leaky),
    BOTH(111, ELU,                 none,      1, 1, 0, OWN,    elu, elu, elu),
    BOTH(14,  LOGISTIC,            none,      1, 2, 3, OWN,    sigmoid, plain, plain),
    BOTH(28,  TANH,                none,      1, 2, 3, OWN,    tanh, plain, plain),
    BOTH(117, HARD_SWISH,          none,      1, 1, 0, OWN,    hard_swish, plain, plain),
    BOTH(150, GELU,                gelu,      1, 2, 2, OWN,    gelu, gelu, gelu),
    BOTH(150, GELU,                gelu,      1, 2, 2, OWN,    gelu_tanh, gelu, gelu),
    BOTH(47,  EXP,                 none,      1, 2, 2, OWN,    exp, plain, plain),
    BOTH(73,  LOG,                 none,      1, 2, 2, OWN,    log, plain, plain),
    BOTH(75,  SQRT,                none,      1, 2, 2, OWN,    sqrt, plain, plain),
    BOTH(76,  RSQRT,               none,      1, 2, 3, OWN,    rsqrt, plain, plain),
    BOTH(101, ABS,                 none,      1, 2, 3, OWN,    abs, plain, plain),
    BOTH(59,  NEG,                 none,      1, 0, 0, OWN,    neg, plain, plain),
    BOTH(158, SIGN,                none,      1, 0, 0, OWN,    sign, plain, plain),
    BOTH(8,   FLOOR,               none,      1, 0, 0, OWN,    floor, plain, plain),
    BOTH(104, CEIL,                none,      1, 0, 0, OWN,    ceil, plain, plain),
    BOTH(116, ROUND,               none,      1, 0, 0, OWN,    round, plain, plain),
    BOTH(66,  SIN,                 none,      1, 0, 0, OWN,    sin, plain, plain),
    BOTH(108, COS,                 none,      1, 0, 0, OWN,    cos, plain, plain),

    BOTH(25,  SOFTMAX,             softmax,   1, 2, 3, OWN,    softmax, softmax, softmax),
    BOTH(50,  LOG_SOFTMAX,         none,      1, 2, 0, OWN,    log_softmax, softmax, plain),
    READ(11,  L2_NORMALIZATION,    none,      1, 0, 0, OWN,    l2_norm),
    BOTH(40,  MEAN,                reducer,   1, 2, 3, OWN,    reduce_mean, reduce, reduce),
    BOTH(74,  SUM,                 reducer,   1, 2, 1, OWN,    reduce_sum, reduce, reduce),
    BOTH(81,  REDUCE_PROD,         reducer,   1, 0, 0, OWN,    reduce_prod, reduce, reduce),
    BOTH(82,  REDUCE_MAX,          reducer,   1, 2, 3, SHARED, reduce_max, reduce, reduce),
    BOTH(89,  REDUCE_MIN,          reducer,   1, 2, 3, SHARED, reduce_min, reduce, reduce),
    BOTH(56,  ARG_MAX,             arg_max,   1, 2, 0, OWN,    arg_max, reduce, reduce),
    BOTH(79,  ARG_MIN,             arg_min,   1, 2, 0, OWN,    arg_min, reduce, reduce),
    BOTH(48,  TOPK_V2,             none,      1, 2, 3, OWN,    top_k, top_k, top_k),

    BOTH(22,  RESHAPE,             reshape,   1, 1, 1, SHARED, reshape, reshape, reshape),
    READ(43,  SQUEEZE,             squeeze,   1, 1, 1, SHARED, squeeze),
    READ(70,  EXPAND_DIMS,         none,      1, 1, 1, SHARED, expand_dims),
    BOTH(39,  TRANSPOSE,           none,      1, 2, 5, SHARED, transpose, transpose, transpose),
    BOTH(2,   CONCATENATION,       concat,    1, 2, 3, SHARED, concat, concat, along_axis),
    READ(83,  PACK,                pack,      1, 2, 3, SHARED, pack),
    READ(88,  UNPACK,              unpack,    1, 2, 4, SHARED, unpack),
    READ(49,  SPLIT,               none,      1, 2, 4, SHARED, split),
    READ(102, SPLIT_V,             none,      1, 2, 1, SHARED, split_v),
    BOTH(65,  SLICE,               none,      1, 2, 4, SHARED, slice, slice, slice),
    READ(45,  STRIDED_SLICE,       strided,   1, 2, 1, SHARED, strided_slice),
    READ(151, DYNAMIC_UPDATE_SLICE, none,     1, 1, 4, SHARED, update_slice),
    READ(105, REVERSE_V2,          none,      1, 3, 1, SHARED, reverse),
    BOTH(34,  PAD,                 none,      1, 2, 3, SHARED, pad, pad, pad),
    READ(60,  PADV2,               none,      1, 2, 3, SHARED, pad),
    READ(100, MIRROR_PAD,          mirror,    1, 2, 3, SHARED, mirror_pad),
    BOTH(69,  TILE,                none,      1, 3, 0, SHARED, tile, plain, plain),
    BOTH(130, BROADCAST_TO,        none,      2, 3, 3, SHARED, expand, plain, reshape),
    BOTH(36,  GATHER,              gather,    1, 2, 4, SHARED, gather, gather, gather),
    BOTH(107, GATHER_ND,           none,      1, 1, 3, SHARED, gather_nd, plain, gather_nd),
    READ(7,   EMBEDDING_LOOKUP,    none,      1, 1, 0, SHARED, embedding),
    READ(38,  SPACE_TO_BATCH_ND,   none,      1, 2, 4, SHARED, space_to_batch),
    READ(37,  BATCH_TO_SPACE_ND,   none,      1, 2, 4, SHARED, batch_to_space),

    READ(77,  SHAPE,               none,      1, 1, 1, OWN,    shape),
    BOTH(96,  RANGE,               none,      1, 0, 0, OWN,    range, plain, plain),
    READ(94,  FILL,                none,      1, 3, 3, SHARED, fill),
    READ(93,  ZEROS_LIKE,          none,      1, 0, 0, OWN,    zeros_like),
    READ(124, DENSIFY,             none,      1, 1, 1, OWN,    copy),

    READ(119, WHILE,               loop,      1, 1, 1, OWN,    while),
    // variables.c takes these out before the operators are read, but for READ_VARIABLE.
    READ(129, CALL_ONCE,           once,      1, 1, 1, OWN,    copy),
    READ(142, VAR_HANDLE,          handle,    1, 1, 1, OWN,    copy),
    READ(143, READ_VARIABLE,       none,      1, 1, 1, SHARED, copy),
    READ(144, ASSIGN_VARIABLE,     none,      1, 1, 1, OWN,    copy),
};
// clang-format on

const qy_range qy_tfl_clamps[] = {
    [QY_TFL_NONE] = {-INFINITY, INFINITY},
    [QY_TFL_RELU] = {0, INFINITY},
    [QY_TFL_RELU_N1_TO_1] = {-1, 1},
    [QY_TFL_RELU6] = {0, 6},
};

static const int type_codes[] = {
    [QY_F32] = 0,  [QY_F16] = 1,  [QY_I32] = 2,   [QY_U8] = 3,   [QY_I64] = 4,
    [QY_BOOL] = 6, [QY_I16] = 7,  [QY_I8] = 9,    [QY_F64] = 10, [QY_U64] = 12,
    [QY_U32] = 15, [QY_U16] = 16, [QY_BF16] = 18,
};

const qy_tfl_kind *qy_tfl_kind_coded(int code) {
    for (size_t i = 0; i < QY_COUNT(kinds); i++)
        if (kinds[i].code == code) return &kinds[i];
    return NULL;
}

const qy_tfl_kind *qy_tfl_kind_named(const char *name) {
    for (size_t i = 0; i < QY_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0) return &kinds[i];
    return NULL;
}

const qy_tfl_kind *qy_tfl_kind_for(const qy_op *op) {
    for (size_t i = 0; i < QY_COUNT(kinds); i++)
        if (kinds[i].op == op) return &kinds[i];
    return NULL;
}

const char *qy_tfl_operator_at(size_t index, const qy_op **op) {
    if (index >= QY_COUNT(kinds)) return NULL;
    *op = kinds[index].op;
    return kinds[index].name;
}

int qy_tfl_version(const qy_tfl_kind *kind, const qy_grid *grid) {
    return kind ? kind->versions[!grid ? 0 : grid->format.bits <= 8 ? 1 : 2] : 0;
}

int qy_tfl_type_code(qy_dtype dtype) { return type_codes[dtype]; }

bool qy_tfl_type_of(int code, qy_dtype *out) {
    for (size_t i = 0; i < QY_COUNT(type_codes); i++) {
        if (type_codes[i] != code) continue;
        *out = (qy_dtype)i;
        return true;
    }
    return false;
}

qy_resize_attrs qy_tfl_resize(bool linear, bool align_corners, bool half_pixel) {
    return (qy_resize_attrs){
        .mode = linear ? QY_RESIZE_LINEAR : QY_RESIZE_NEAREST,
        .coordinates = align_corners ? QY_ALIGN_CORNERS
                       : half_pixel  ? QY_HALF_PIXEL
                                     : QY_ASYMMETRIC,
        .rounding = align_corners || half_pixel ? QY_ROUND_PREFER_CEIL : QY_FLOOR,
    };
}

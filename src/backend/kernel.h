// The kernels that a backend runs. The headers below give each one's descriptor and arguments.
//
// A descriptor holds sizes and settings, and is fixed once the launch is made. Whatever changes
// from pass to pass (a scale, a rate, a switch) is an argument in device memory. A kernel's
// arguments are written as a struct of pointers, and a launch has one buffer for each, in that
// order.
#pragma once

#include "backend/hessian_kernels.h"
#include "backend/layer_kernels.h"
#include "backend/observer_kernels.h"
#include "backend/ranks.h"
#include "backend/training_kernels.h"
#include "graph/graph.h"

#define QY_KERNELS(X)                                                                              \
    X(HOST_CALL, "host")                                                                           \
    X(CLEAR, "clear")                                                                              \
    X(REPEAT, "repeat")                                                                            \
    X(CHOOSE, "choose")                                                                            \
    X(TRANSPOSE, "reorder")                                                                        \
    X(SUM, "sum of gradients")                                                                     \
    X(ADD_ROWS, "sum of gradients")                                                                \
    X(CLEAR_TRACES, "clear")                                                                       \
    X(FAKE_QUANT, "fused pass")                                                                    \
    X(FAKE_QUANT_GRAD, "fused pass, gradient")                                                     \
    X(TO_BYTES, "to bytes")                                                                        \
    X(FROM_BYTES, "from bytes")                                                                    \
    X(FROM_BYTES_TO_BF16, "from bytes")                                                            \
    X(NORM_STATISTICS, "BatchNorm statistics")                                                     \
    X(NORM_COEFFICIENTS, "BatchNorm parameters")                                                   \
    X(NORM_PARAMETER_GRAD, "BatchNorm parameters")                                                 \
    X(NORM_INPUT_GRAD, "BatchNorm, gradient")                                                      \
    X(WEIGHT_SCALES, "weight scales")                                                              \
    X(PACK_WEIGHT, "weight")                                                                       \
    X(UNPACK_WEIGHT_GRAD, "weight, gradient")                                                      \
    X(CONV, "conv")                                                                                \
    X(CONV_INT8, "conv, int8")                                                                     \
    X(CONV_INPUT_GRAD, "conv, input gradient")                                                     \
    X(CONV_INPUT_GRAD_BF16, "conv, input gradient, bf16")                                          \
    X(CONV_WEIGHT_GRAD, "conv, weight gradient")                                                   \
    X(CONV_WEIGHT_GRAD_BF16, "conv, weight gradient, bf16")                                        \
    X(LINEAR, "linear, unpacked")                                                                  \
    X(MATMUL, "matmul")                                                                            \
    X(MAX_POOL, "max pool")                                                                        \
    X(MAX_POOL_GRAD, "max pool, gradient")                                                         \
    X(LOOKUP, "lookup")                                                                            \
    X(LOOKUP_GRAD, "lookup, gradient")                                                             \
    X(REFERENCE, "reference")                                                                      \
    X(REFERENCE_GRAD, "reference, gradient")                                                       \
    X(HISTOGRAM, "histogram")                                                                      \
    X(CHANNEL_STATS, "channel statistics")                                                         \
    X(PATCHES, "patches")                                                                          \
    X(HESSIAN, "Hessian")                                                                          \
    X(SENSITIVITY, "sensitivity")                                                                  \
    X(SQUARED_ERROR, "loss")                                                                       \
    X(CROSS_ENTROPY, "loss")                                                                       \
    X(SUM_OVER_RANKS, "reduction over ranks")                                                      \
    X(ALL_REDUCE, "reduction over ranks")                                                          \
    X(OPTIMIZER, "optimizer")                                                                      \
    X(ADAROUND, "optimizer")                                                                       \
    X(LEARN_RANGES, "ranges")                                                                      \
    X(AVERAGE_RANGES, "ranges")                                                                    \
    X(LEARN_SCALES, "ranges")                                                                      \
    X(FOLLOW_FACTOR, "ranges")                                                                     \
    X(FOLLOW_GAINS, "ranges")

#define QY_KERNEL_ID(id, name) QY_KERNEL_##id,
typedef enum { QY_KERNELS(QY_KERNEL_ID) } qy_kernel_id;

extern const char *const qy_kernel_names[];

// Whether the first argument may be the memory of the second.
static inline bool qy_works_in_place(qy_kernel_id kernel) {
    return kernel == QY_KERNEL_SUM || kernel == QY_KERNEL_FAKE_QUANT ||
           kernel == QY_KERNEL_FAKE_QUANT_GRAD;
}

// HOST_CALL: a function of the caller's, on any arguments. Only the CPU supports it.
typedef struct {
    void (*call)(void *context, const qy_node *node, void *const *arguments);
    void *context;
} qy_host_call;

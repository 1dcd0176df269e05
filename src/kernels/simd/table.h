// Compiles every kernel for one instruction set, into the table named TABLE.
#pragma once

#include "kernels/kernels.h"
#include "kernels/simd/depthwise.h"
#include "kernels/simd/norms.h"
#include "kernels/simd/passes.h"
#include "kernels/simd/patches.h"
#include "kernels/simd/pool.h"
#include "kernels/simd/transpose.h"
#include "kernels/simd/weights.h"
#include "kernels/simd/widen.h"
#include "kernels/simd/winograd.h"

// NOLINTNEXTLINE(misc-definitions-in-headers): each file that includes this names its own
const qy_kernels TABLE = {
    .name = TABLE_NAME,
    .pass = pass_forward,
    .widen = widen,
    .widen_to_bf16 = widen_to_bf16,
    .pass_grad = pass_backward,
    .moments = moments,
    .norm_grad = norm_grad,
    .round_weight = round_weight,
    .round_weight_grad = round_weight_grad,
    .max_pool = max_pool,
    .max_pool_grad = max_pool_grad,
    .transpose = transpose,
    .convs = (const qy_conv_method *const[]){&qy_conv_by_onednn_int8, &qy_conv_by_onednn_bf16,
                                             &by_winograd, &qy_conv_by_onednn, &by_depthwise,
                                             &by_patches, NULL},
};

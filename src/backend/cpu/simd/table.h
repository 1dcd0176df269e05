// Compiles every kernel for one instruction set, into the table named TABLE.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/depthwise.h"
#include "backend/cpu/simd/norms.h"
#include "backend/cpu/simd/passes.h"
#include "backend/cpu/simd/patches.h"
#include "backend/cpu/simd/pool.h"
#include "backend/cpu/simd/transpose.h"
#include "backend/cpu/simd/weights.h"
#include "backend/cpu/simd/widen.h"
#include "backend/cpu/simd/winograd.h"

#ifndef OWN_CONVS
#define OWN_CONVS // methods that only one instruction set has, each with a comma after it
#endif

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
                                             &by_winograd, OWN_CONVS &qy_conv_by_onednn,
                                             &by_depthwise, &by_patches, NULL},
};

// The table through which the executor reaches all tuned code. There is one for each instruction
// set, all compiled from the sources in simd/. Kernels work on plain arrays, allocate nothing, and
// give the same bits for the same table and thread count.
#pragma once

#include "backend/cpu/conv.h"
#include "backend/cpu/pass.h"
#include "backend/cpu/pool.h"

typedef struct qy_kernels {
    const char *name;

    // Stores y, or its codes less the lowest one, or both; the other is NULL. `y` may be the pass's
    // x. Returns the extremes before rounding.
    qy_extremes (*pass)(const qy_fused_fake_quant *pass, float *y, uint8_t *bytes, qy_team team);
    // From those bytes to the very same y.
    void (*widen)(const uint8_t *bytes, size_t count, qy_rounding rounding, float *y, qy_team team);
    // From those bytes to y / scale, which is exact.
    void (*widen_to_bf16)(const uint8_t *bytes, size_t count, qy_rounding rounding, qy_bf16 *codes,
                          qy_team team);
    void (*pass_grad)(const qy_fused_fake_quant *pass, const qy_fused_fake_quant_grad *grad,
                      qy_team team);
    // Stores each channel's sum of x, and then each one's sum of squares.
    void (*moments)(const float *x, size_t count, size_t channels, double *sums, qy_team team);
    void (*norm_grad)(const qy_norm_grad *grad, qy_team team);

    void (*round_weight)(const qy_weight_grid *grid, float *rounded, qy_team team);
    void (*round_weight_grad)(const qy_weight_grid *grid, const qy_weight_grad *grad, qy_team team);

    void (*max_pool)(const qy_pool *pool, const uint8_t *x, qy_rounding rounding, float *y,
                     qy_team team);
    void (*max_pool_grad)(const qy_pool *pool, const float *dy, float *dx, qy_team team);

    // [planes][rows][columns] to [planes][columns][rows]
    void (*transpose)(const float *x, float *y, size_t planes, size_t rows, size_t columns,
                      qy_team team);

    // In order of preference, ending in NULL. The last one takes any convolution.
    const qy_conv_method *const *convs;
} qy_kernels;

// The tables that this CPU can run, best first; NULL past the last.
const qy_kernels *qy_kernels_at(int index);
// The best of them, or the one that the environment variable QUANTRY_ISA names.
const qy_kernels *qy_kernels_best(void);

// Chooses the method for a convolution whose shape, goal and threads are set.
qy_status qy_conv_plan(const qy_kernels *kernels, qy_conv *conv, qy_arena *arena, qy_error *err);

extern const qy_kernels qy_kernels_avx512, qy_kernels_avx2, qy_kernels_neon, qy_kernels_portable;

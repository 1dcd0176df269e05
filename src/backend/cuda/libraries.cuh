// Products by cuBLASLt, and convolutions by cuDNN, on channels-last arrays.
#pragma once

#include "backend/cuda/runtime.cuh"

static qy_status check(cublasStatus_t status, qy_error *err) {
    if (status == CUBLAS_STATUS_SUCCESS) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED, "cuBLASLt reports: %s", cublasLtGetStatusString(status));
}

static qy_status check(cudnnStatus_t status, qy_error *err) {
    if (status == CUDNN_STATUS_SUCCESS) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED, "cuDNN reports: %s", cudnnGetErrorString(status));
}

// Products.

static const uint64_t product_workspace = uint64_t{32} << 20; // as NVIDIA recommends for Hopper

static qy_status gpu_plan_product(gpu *g, qy_arena *arena, qy_error *err) {
    if (g->blas) return QY_OK;
    QY_TRY(gpu_allocate(g, product_workspace, arena, &g->blas_workspace, err));
    return check(cublasLtCreate(&g->blas), err);
}

// cuBLASLt stores by columns, so it sees the transposes of our matrices.
static qy_status describe_matrices(cublasLtMatrixLayout_t out, const matrices &x, size_t rows,
                                   size_t columns, int32_t count, cudaDataType_t type,
                                   qy_error *err) {
    const int64_t apart = x.apart;
    QY_TRY(check(cublasLtMatrixLayoutInit(out, type, x.by_columns ? rows : columns,
                                          x.by_columns ? columns : rows, x.stride),
                 err));
    QY_TRY(check(cublasLtMatrixLayoutSetAttribute(out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                                  sizeof count),
                 err));
    return check(cublasLtMatrixLayoutSetAttribute(out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                  &apart, sizeof apart),
                 err);
}

static qy_status describe_order(cublasLtMatmulDesc_t out, cublasLtMatmulDescAttributes_t which,
                                const matrices &x, qy_error *err) {
    const int32_t order = x.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
    return check(cublasLtMatmulDescSetAttribute(out, which, &order, sizeof order), err);
}

// The heuristic sees no addresses, and would take them to be multiples of 256.
static qy_status describe_alignment(cublasLtMatmulPreference_t out,
                                    cublasLtMatmulPreferenceAttributes_t which, const matrices &x,
                                    size_t element, qy_error *err) {
    const size_t bits = reinterpret_cast<uintptr_t>(x.at) | (x.stride | x.apart) * element | 256;
    const uint32_t alignment = bits & -bits;
    return check(cublasLtMatmulPreferenceSetAttribute(out, which, &alignment, sizeof alignment),
                 err);
}

// Its terms are cuBLASLt's, for y' = b' a'.
struct gpu_product {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, c;
    cublasLtMatmulPreferenceOpaque_t limits;
};

static qy_status describe_product(gpu_product *d, const product &p, qy_error *err) {
    const cudaDataType_t type = p.numbers == precision::bf16 ? CUDA_R_16BF : CUDA_R_32F;
    const size_t size = p.numbers == precision::bf16 ? sizeof(qy_bf16) : sizeof(float);
    const cublasComputeType_t sums =
        p.numbers == precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    QY_TRY(check(cublasLtMatmulDescInit(&d->operation, sums, CUDA_R_32F), err));
    QY_TRY(describe_order(&d->operation, CUBLASLT_MATMUL_DESC_TRANSA, p.b, err));
    QY_TRY(describe_order(&d->operation, CUBLASLT_MATMUL_DESC_TRANSB, p.a, err));
    QY_TRY(describe_matrices(&d->a, p.b, p.k, p.n, p.count, type, err));
    QY_TRY(describe_matrices(&d->b, p.a, p.m, p.k, p.count, type, err));
    QY_TRY(describe_matrices(&d->c, p.y, p.m, p.n, p.count, CUDA_R_32F, err));
    cublasLtMatmulPreference_t limits = &d->limits;
    QY_TRY(check(cublasLtMatmulPreferenceInit(limits), err));
    QY_TRY(describe_alignment(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, p.b, size, err));
    QY_TRY(describe_alignment(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, p.a, size, err));
    QY_TRY(describe_alignment(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, p.y, 4, err));
    QY_TRY(describe_alignment(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, p.y, 4, err));
    return check(cublasLtMatmulPreferenceSetAttribute(limits,
                                                      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &product_workspace, sizeof product_workspace),
                 err);
}

// The heuristic is asked each time, which is twice for a launch that then replays in a graph.
static qy_status gpu_multiply(gpu *g, const product &p, qy_error *err) {
    const float one = 1, kept = p.adds;
    gpu_product d;
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    QY_TRY(describe_product(&d, p, err));
    QY_TRY(check(cublasLtMatmulAlgoGetHeuristic(g->blas, &d.operation, &d.a, &d.b, &d.c, &d.c,
                                                &d.limits, 1, &best, &found),
                 err));
    if (found == 0)
        return qy_fail(err, QY_UNSUPPORTED,
                       "cuBLASLt has no method for this product; use --device cpu");
    return check(cublasLtMatmul(g->blas, &d.operation, &one, p.b.at, &d.a, p.a.at, &d.b, &kept,
                                p.y.at, &d.c, const_cast<void *>(p.y.at), &d.c, &best.algo,
                                g->blas_workspace, product_workspace, g->stream),
                 err);
}

// Convolutions.

struct gpu_conv {
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t window;
    qy_conv_goal goal;
    int algorithm;
    size_t workspace;
};

static void gpu_free_conv(void *thing) {
    const gpu_conv *c = static_cast<gpu_conv *>(thing);
    if (c->x) cudnnDestroyTensorDescriptor(c->x);
    if (c->y) cudnnDestroyTensorDescriptor(c->y);
    if (c->w) cudnnDestroyFilterDescriptor(c->w);
    if (c->window) cudnnDestroyConvolutionDescriptor(c->window);
}

static qy_status describe_pictures(cudnnTensorDescriptor_t *out, int64_t images, int64_t channels,
                                   const int64_t *size, qy_error *err) {
    QY_TRY(check(cudnnCreateTensorDescriptor(out), err));
    return check(cudnnSetTensor4dDescriptor(*out, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, images,
                                            channels, size[0], size[1]),
                 err);
}

static qy_status describe_conv(gpu_conv *c, const qy_conv_shape &s, precision p, qy_error *err) {
    QY_TRY(describe_pictures(&c->x, s.images, s.in_channels, s.in, err));
    QY_TRY(describe_pictures(&c->y, s.images, s.out_channels, s.out, err));
    QY_TRY(check(cudnnCreateFilterDescriptor(&c->w), err));
    QY_TRY(
        check(cudnnSetFilter4dDescriptor(c->w, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, s.out_channels,
                                         s.in_channels / s.groups, s.kernel[0], s.kernel[1]),
              err));
    QY_TRY(check(cudnnCreateConvolutionDescriptor(&c->window), err));
    QY_TRY(check(cudnnSetConvolution2dDescriptor(c->window, s.pad[0], s.pad[1], s.stride[0],
                                                 s.stride[1], s.dilation[0], s.dilation[1],
                                                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                 err));
    QY_TRY(check(cudnnSetConvolutionGroupCount(c->window, s.groups), err));
    const cudnnMathType_t math = p == precision::tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    return check(cudnnSetConvolutionMathType(c->window, math), err);
}

// Takes cuDNN's first choice among those that give the same bits every time. Timing them would let
// two runs differ. `a`, `b` and `result` are in the order of its functions for this goal.
template <class Choice, class List, class Measure, class A, class B, class Result>
qy_status choose_algorithm(gpu *g, gpu_conv *c, List list, Measure measure, A a, B b, Result result,
                           qy_error *err) {
    const size_t largest_workspace = size_t{1} << 30;
    Choice choices[16];
    int count = 0;
    QY_TRY(check(list(g->dnn, a, b, c->window, result, QY_COUNT(choices), &count, choices), err));
    for (const Choice *choice = choices; choice < choices + count; choice++) {
        if (choice->status != CUDNN_STATUS_SUCCESS || choice->determinism != CUDNN_DETERMINISTIC)
            continue;
        c->algorithm = choice->algo;
        // The later ones are FFT and Winograd, whose transformed operands TF32 does not hold.
        if (c->goal == QY_CONV_Y && c->algorithm > CUDNN_CONVOLUTION_FWD_ALGO_DIRECT) continue;
        const cudnnStatus_t status =
            measure(g->dnn, a, b, c->window, result, choice->algo, &c->workspace);
        if (status == CUDNN_STATUS_SUCCESS && c->workspace <= largest_workspace) return QY_OK;
    }
    return qy_fail(err, QY_UNSUPPORTED, "cuDNN has no method for this layer; use --device cpu");
}

// The padding must be the same at both ends.
static qy_status gpu_plan_conv(gpu *g, const qy_conv_shape &s, qy_conv_goal goal, precision p,
                               qy_arena *arena, gpu_conv *c, qy_error *err) {
    if (!g->dnn) {
        QY_TRY(check(cudnnCreate(&g->dnn), err));
        QY_TRY(check(cudnnSetStream(g->dnn, g->stream), err));
    }
    c->goal = goal;
    QY_TRY(qy_arena_defer(arena, gpu_free_conv, c, err));
    QY_TRY(describe_conv(c, s, p, err));
    if (goal == QY_CONV_Y)
        return choose_algorithm<cudnnConvolutionFwdAlgoPerf_t>(
            g, c, cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
            c->x, c->w, c->y, err);
    if (goal == QY_CONV_X)
        return choose_algorithm<cudnnConvolutionBwdDataAlgoPerf_t>(
            g, c, cudnnGetConvolutionBackwardDataAlgorithm_v7,
            cudnnGetConvolutionBackwardDataWorkspaceSize, c->w, c->y, c->x, err);
    return choose_algorithm<cudnnConvolutionBwdFilterAlgoPerf_t>(
        g, c, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, c->x, c->y, c->w, err);
}

// w is [out_channels][kernel][kernel][in_channels / groups].
static qy_status gpu_convolve(gpu *g, const gpu_conv &c, float *x, float *w, float *y, void *room,
                              qy_error *err) {
    const float one = 1, zero = 0;
    if (c.goal == QY_CONV_Y)
        return check(cudnnConvolutionForward(g->dnn, &one, c.x, x, c.w, w, c.window,
                                             cudnnConvolutionFwdAlgo_t(c.algorithm), room,
                                             c.workspace, &zero, c.y, y),
                     err);
    if (c.goal == QY_CONV_X)
        return check(cudnnConvolutionBackwardData(g->dnn, &one, c.w, w, c.y, y, c.window,
                                                  cudnnConvolutionBwdDataAlgo_t(c.algorithm), room,
                                                  c.workspace, &zero, c.x, x),
                     err);
    return check(cudnnConvolutionBackwardFilter(g->dnn, &one, c.x, x, c.y, y, c.window,
                                                cudnnConvolutionBwdFilterAlgo_t(c.algorithm), room,
                                                c.workspace, &zero, c.w, w),
                 err);
}

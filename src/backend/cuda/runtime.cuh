// The GPU itself: its memory, its streams, and the two ways to start threads on it.
// tests/backend/twin.cpp has the same functions for the host, so all else is tested without a GPU.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime.h>
#include <cudnn.h>

#include "backend/cuda/core.cuh"

#define DEVICE __device__

struct gpu {
    int number;
    cudaStream_t stream;
    cublasLtHandle_t blas; // these three come on first use
    void *blas_workspace;
    cudnnHandle_t dnn;

    // For gpu_upload.
    cudaStream_t uploads;
    cudaEvent_t landed, cleared;
    void *landing;
    size_t landing_size;
};

static qy_status check(cudaError_t status, qy_error *err) {
    if (status == cudaSuccess) return QY_OK;
    return qy_fail(err, status == cudaErrorMemoryAllocation ? QY_OUT_OF_MEMORY : QY_UNSUPPORTED,
                   "the GPU reports: %s; --device cpu does without it", cudaGetErrorString(status));
}

static void gpu_close(void *thing) {
    const gpu *g = static_cast<gpu *>(thing);
    if (g->blas) cublasLtDestroy(g->blas);
    if (g->dnn) cudnnDestroy(g->dnn);
    if (g->landed) cudaEventDestroy(g->landed);
    if (g->cleared) cudaEventDestroy(g->cleared);
    if (g->uploads) cudaStreamDestroy(g->uploads);
    cudaStreamDestroy(g->stream);
}

// The ranks on one machine take its GPUs in turn. A process on its own stays with its thread's
// current one, since choosing another would change torch's too.
static qy_status choose_gpu(gpu *g, int count, qy_error *err) {
    static const char *const local_ranks[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                              "LOCAL_RANK", "SLURM_LOCALID"};
    for (const char *name : local_ranks) {
        const char *rank = getenv(name);
        if (!rank) continue;
        g->number = abs(atoi(rank)) % count;
        return QY_OK;
    }
    return check(cudaGetDevice(&g->number), err);
}

static qy_status gpu_open(gpu *g, qy_arena *arena, qy_error *err) {
    int count = 0, major = 0;
    const cudaError_t found = cudaGetDeviceCount(&count);
    if (found != cudaSuccess || count == 0)
        return qy_fail(err, QY_UNSUPPORTED,
                       "--device cuda finds no GPU (%s); it needs NVIDIA's driver for CUDA %d",
                       cudaGetErrorString(found), CUDART_VERSION / 1000);
    QY_TRY(choose_gpu(g, count, err));
    QY_TRY(check(cudaSetDevice(g->number), err));
    QY_TRY(
        check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, g->number), err));
    if (major < 8)
        return qy_fail(err, QY_UNSUPPORTED,
                       "--device cuda needs a GPU with bf16, from the Ampere generation on");
    QY_TRY(check(cudaStreamCreateWithFlags(&g->stream, cudaStreamNonBlocking), err));
    QY_TRY(qy_arena_defer(arena, gpu_close, g, err));
    QY_TRY(check(cudaStreamCreateWithFlags(&g->uploads, cudaStreamNonBlocking), err));
    QY_TRY(check(cudaEventCreateWithFlags(&g->landed, cudaEventDisableTiming), err));
    return check(cudaEventCreateWithFlags(&g->cleared, cudaEventDisableTiming), err);
}

// Memory.

static void gpu_free(void *memory) { cudaFree(memory); }
static void gpu_free_shared(void *memory) { cudaFreeHost(memory); }

static qy_status gpu_allocate(gpu *g, size_t size, qy_arena *arena, void **out, qy_error *err) {
    size_t available, all;
    QY_TRY(check(cudaSetDevice(g->number), err));
    const cudaError_t status = cudaMalloc(out, size);
    if (status == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &all) == cudaSuccess) {
        cudaGetLastError();
        return qy_fail(err, QY_OUT_OF_MEMORY,
                       "this needs another %zu MiB on the GPU, which has %zu free; --device cpu "
                       "does without it",
                       size >> 20, available >> 20);
    }
    QY_TRY(check(status, err));
    QY_TRY(qy_arena_defer(arena, gpu_free, *out, err));
    return check(cudaMemsetAsync(*out, 0, size, g->stream), err);
}

// The GPU writes to it, and the host reads it after a wait.
static qy_status gpu_allocate_shared(size_t size, qy_arena *arena, void **out, qy_error *err) {
    QY_TRY(check(cudaMallocHost(out, size), err));
    return qy_arena_defer(arena, gpu_free_shared, *out, err);
}

// From the host's ordinary memory, it has read the bytes when it returns. To it, wait afterwards.
static qy_status gpu_copy(gpu *g, void *to, const void *from, size_t size, qy_error *err) {
    return check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, g->stream), err);
}

// The same from the host. A batch crosses on a stream of its own while earlier work still runs, and
// moves on from where it landed in its turn.
static qy_status gpu_upload(gpu *g, void *to, const void *from, size_t size, qy_arena *arena,
                            qy_error *err) {
    const size_t smallest = size_t{1} << 18, largest = size_t{1} << 27;
    if (size < smallest || size > largest) return gpu_copy(g, to, from, size, err);
    if (size > g->landing_size) {
        const size_t room = QY_MAX(size, 2 * g->landing_size);
        QY_TRY(gpu_allocate(g, room, arena, &g->landing, err));
        g->landing_size = room;
        QY_TRY(check(cudaEventRecord(g->cleared, g->stream), err));
    }
    QY_TRY(check(cudaStreamWaitEvent(g->uploads, g->cleared), err));
    QY_TRY(check(cudaMemcpyAsync(g->landing, from, size, cudaMemcpyDefault, g->uploads), err));
    QY_TRY(check(cudaEventRecord(g->landed, g->uploads), err));
    QY_TRY(check(cudaStreamWaitEvent(g->stream, g->landed), err));
    QY_TRY(gpu_copy(g, to, g->landing, size, err));
    return check(cudaEventRecord(g->cleared, g->stream), err);
}

static qy_status gpu_wait(gpu *g, qy_error *err) {
    QY_TRY(check(cudaGetLastError(), err));
    return check(cudaStreamSynchronize(g->stream), err);
}

// Graphs.

struct recording {
    int runs;
    cudaGraphExec_t graph;
};

static void gpu_free_graph(void *graph) {
    cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph));
}

// Calls `launch` the first time, when the libraries may still allocate. The second time it records
// what that starts, and from then on it replays the recording.
template <class F>
qy_status gpu_replay(gpu *g, recording *r, qy_arena *arena, F launch, qy_error *err) {
    QY_TRY(check(cudaSetDevice(g->number), err));
    if (!r->graph && r->runs++ == 0) return launch();
    if (!r->graph) {
        cudaGraph_t graph = nullptr;
        QY_TRY(check(cudaStreamBeginCapture(g->stream, cudaStreamCaptureModeRelaxed), err));
        const qy_status status = launch();
        cudaError_t made = cudaStreamEndCapture(g->stream, &graph);
        if (made == cudaSuccess && status == QY_OK) made = cudaGraphInstantiate(&r->graph, graph);
        if (graph) cudaGraphDestroy(graph);
        QY_TRY(status);
        QY_TRY(check(made, err));
        QY_TRY(qy_arena_defer(arena, gpu_free_graph, r->graph, err));
    }
    return check(cudaGraphLaunch(r->graph, g->stream), err);
}

// Threads.

enum { WARP = 32, LARGEST_TEAM = 256, MOST_BLOCKS = 1 << 20 };

template <class T> DEVICE T from_lane_across(T value, int gap) {
    int words[sizeof(T) / sizeof(int)];
    memcpy(words, &value, sizeof value);
    for (int &word : words) word = __shfl_xor_sync(~0U, word, gap);
    memcpy(&value, words, sizeof value);
    return value;
}

// Threads that work on one item. All of them must make the same calls.
struct team {
    unsigned lane, size;

    // Afterwards each sees what the others have written.
    DEVICE void sync() const { __syncthreads(); }

    // The sum of all their values, in an order that never changes.
    template <class T> DEVICE T sum(T value) const {
        __shared__ T of_warp[LARGEST_TEAM / WARP];
        for (int gap = WARP / 2; gap > 0; gap /= 2) value = value + from_lane_across(value, gap);
        sync();
        if (lane % WARP == 0) of_warp[lane / WARP] = value;
        sync();
        value = of_warp[0];
        for (unsigned warp = 1; warp < size / WARP; warp++) value = value + of_warp[warp];
        return value;
    }
};

template <class T> DEVICE void add_atomically(T *to, T value) { atomicAdd(to, value); }

// With four blocks to each multiprocessor, an H100 holds all of a tensor's strands at once.
template <class F>
__global__ __launch_bounds__(LARGEST_TEAM, 4) void each_kernel(size_t count, F f) {
    const size_t stride = size_t{gridDim.x} * blockDim.x;
    for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) f(i);
}

template <class F>
__global__ __launch_bounds__(LARGEST_TEAM, 4) void team_kernel(size_t count, F f) {
    for (size_t i = blockIdx.x; i < count; i += gridDim.x) f(i, team{threadIdx.x, blockDim.x});
}

template <class F> void gpu_each(gpu *g, size_t count, F f) {
    const size_t blocks = QY_MIN((count - 1) / LARGEST_TEAM + 1, size_t{MOST_BLOCKS});
    each_kernel<<<blocks, LARGEST_TEAM, 0, g->stream>>>(count, f);
}

// A team has a thread for each of the `length` parts of its item, as far as it can.
template <class F> void gpu_teams(gpu *g, size_t count, size_t length, F f) {
    unsigned size = WARP;
    while (size < LARGEST_TEAM && size < length) size *= 2;
    team_kernel<<<QY_MIN(count, size_t{MOST_BLOCKS}), size, 0, g->stream>>>(count, f);
}

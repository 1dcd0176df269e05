// The CUDA module for a machine without a GPU: its kernels as they are, over plain stand-ins for
// runtime.cuh and libraries.cuh. A team is two threads, and other work runs in reverse order, so a
// kernel that forgets its neighbours or relies on an order fails here too.
#include <omp.h>

#include <atomic>

#include "backend/cuda/core.cuh"

#define DEVICE

struct gpu {
    void *stream;
};
struct recording {};

static qy_status gpu_open(gpu *, qy_arena *, qy_error *) { return QY_OK; }
static qy_status gpu_wait(gpu *, qy_error *) { return QY_OK; }

static qy_status gpu_allocate_shared(size_t size, qy_arena *arena, void **out, qy_error *err) {
    return make(reinterpret_cast<uint8_t **>(out), arena, size, err);
}

static std::atomic<size_t> taken;
static void give_back(void *size) { taken -= *static_cast<size_t *>(size); }

// A test can set TWIN_MIB, for a GPU with so little memory.
static qy_status gpu_allocate(gpu *, size_t size, qy_arena *arena, void **out, qy_error *err) {
    const char *limit = getenv("TWIN_MIB");
    if (limit && taken + size > strtoul(limit, nullptr, 10) << 20)
        return qy_fail(err, QY_OUT_OF_MEMORY, "the twin is out of memory");
    size_t *kept;
    QY_TRY(make(&kept, arena, 1, err));
    taken += *kept = size;
    QY_TRY(qy_arena_defer(arena, give_back, kept, err));
    return gpu_allocate_shared(size, arena, out, err);
}

static qy_status gpu_copy(gpu *, void *to, const void *from, size_t size, qy_error *) {
    if (size) memcpy(to, from, size);
    return QY_OK;
}

static qy_status gpu_upload(gpu *g, void *to, const void *from, size_t size, qy_arena *,
                            qy_error *err) {
    return gpu_copy(g, to, from, size, err);
}

template <class F> qy_status gpu_replay(gpu *, recording *, qy_arena *, F launch, qy_error *) {
    return launch();
}

// Threads.

struct team {
    unsigned lane, size;
    const void **values; // by lane

    static void sync() {
#pragma omp barrier
    }

    template <class T> T sum(T value) const {
        values[lane] = &value;
        sync();
        T all = *static_cast<const T *>(values[0]);
        if (size > 1) all = all + *static_cast<const T *>(values[1]);
        sync();
        values[lane] = nullptr;
        return all;
    }
};

template <class T> void add_atomically(T *to, T value) {
#pragma omp atomic
    *to += value;
}

template <class F> void gpu_each(gpu *, size_t count, F f) {
    while (count-- > 0) f(count);
}

// Barriers are slow, so one thread does all items but the first and the last.
template <class F> void gpu_teams(gpu *, size_t count, size_t, F f) {
    const void *values[2];
    for (size_t i = count; i-- > 0;) {
#pragma omp parallel num_threads(2) if (i == 0 || i == count - 1)
        f(i, team{unsigned(omp_get_thread_num()), unsigned(omp_get_num_threads()), values});
    }
}

// Products and convolutions.

// TF32 drops 13 bits.
static float operand(const void *array, size_t i, precision p) {
    uint32_t bits = 0;
    if (p == precision::bf16)
        bits = uint32_t{static_cast<const qy_bf16 *>(array)[i]} << 16;
    else
        memcpy(&bits, static_cast<const float *>(array) + i, sizeof bits);
    if (p == precision::tf32) bits = (bits + 0x1000) & ~0x1FFFU;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static qy_status gpu_plan_product(gpu *, qy_arena *, qy_error *) { return QY_OK; }

static size_t index_in(const matrices &x, size_t matrix, size_t row, size_t column) {
    return matrix * x.apart + (x.by_columns ? column * x.stride + row : row * x.stride + column);
}

static qy_status gpu_multiply(gpu *, const product &p, qy_error *) {
    for (size_t i = 0; i < p.count * p.m * p.n; i++) {
        const size_t matrix = i / (p.m * p.n), row = i / p.n % p.m, column = i % p.n;
        float *y =
            static_cast<float *>(const_cast<void *>(p.y.at)) + index_in(p.y, matrix, row, column);
        double sum = p.adds ? *y : 0;
        for (size_t k = 0; k < p.k; k++)
            sum += operand(p.a.at, index_in(p.a, matrix, row, k), p.numbers) *
                   operand(p.b.at, index_in(p.b, matrix, k, column), p.numbers);
        *y = sum;
    }
    return QY_OK;
}

struct gpu_conv {
    qy_conv_shape shape;
    qy_conv_goal goal;
    precision numbers;
    size_t workspace;
};

// As cuDNN, it derives the output's size, with the same padding at both ends.
static qy_status gpu_plan_conv(gpu *, const qy_conv_shape &s, qy_conv_goal goal, precision p,
                               qy_arena *, gpu_conv *c, qy_error *err) {
    *c = {s, goal, p, 0};
    for (int i = 0; i < 2; i++) {
        const int64_t room = s.in[i] + 2 * s.pad[i] - (s.kernel[i] - 1) * s.dilation[i] - 1;
        if (s.pad[i] < 0 || room < 0 || room / s.stride[i] + 1 != s.out[i])
            return qy_fail(err, QY_UNSUPPORTED, "cuDNN would refuse this shape");
    }
    return QY_OK;
}

static qy_status gpu_convolve(gpu *, const gpu_conv &c, float *x, float *w, float *y, void *,
                              qy_error *) {
    const qy_conv_shape &s = c.shape;
    const int64_t inputs = s.in_channels / s.groups, taps = qy_conv_taps(&s);
    const int64_t outputs = s.images * s.out[0] * s.out[1] * s.out_channels;
    if (c.goal == QY_CONV_Y) memset(y, 0, outputs * sizeof *y);
    if (c.goal == QY_CONV_X) memset(x, 0, s.images * s.in[0] * s.in[1] * s.in_channels * sizeof *x);
    if (c.goal == QY_CONV_W) memset(w, 0, qy_conv_weights(&s) * sizeof *w);
    const auto read = [&](const float *array, int64_t i) { return operand(array, i, c.numbers); };
    for (int64_t at = 0; at < outputs; at++) {
        const int64_t channel = at % s.out_channels, pixel = at / s.out_channels,
                      line = pixel / s.out[1];
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t down =
                line % s.out[0] * s.stride[0] + tap / s.kernel[1] * s.dilation[0] - s.pad[0];
            const int64_t across =
                pixel % s.out[1] * s.stride[1] + tap % s.kernel[1] * s.dilation[1] - s.pad[1];
            if (down < 0 || down >= s.in[0] || across < 0 || across >= s.in[1]) continue;
            int64_t i = ((line / s.out[0] * s.in[0] + down) * s.in[1] + across) * s.in_channels +
                        channel / (s.out_channels / s.groups) * inputs;
            for (int64_t k = (channel * taps + tap) * inputs, end = k + inputs; k < end; k++, i++) {
                if (c.goal == QY_CONV_Y) y[at] += read(x, i) * read(w, k);
                if (c.goal == QY_CONV_X) x[i] += read(y, at) * read(w, k);
                if (c.goal == QY_CONV_W) w[k] += read(y, at) * read(x, i);
            }
        }
    }
    return QY_OK;
}

#include "backend/cuda/backend.cuh"

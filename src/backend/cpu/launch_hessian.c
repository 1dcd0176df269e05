// The kernels of hessian_kernels.h.
#include "backend/cpu/gemm.h"
#include "backend/cpu/launch.h"

enum { PANEL = 192 }; // rows of a block

static qy_status patches(const qy_cpu_call *call) {
    const qy_patches_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_patches_arguments, a, call);
    const int64_t size = d->layout.channels * qy_patch_taps(&d->layout);
    for (int64_t i = *a.first; i < *a.end; i++)
        qy_gather_patch(&d->layout, a.x, a.positions[i], a.patches + i * size);
    memset(a.patches + *a.end * size, 0, (size_t)((d->room - *a.end) * size) * sizeof(float));
    return QY_OK;
}

// The patches on their way into one block.
typedef struct {
    const qy_hessian_descriptor *d;
    const qy_hessian_arguments *a;
    int64_t start, n; // the block's part of a patch
    const float *w;   // its part of the group's first row
    float *block;
    float *effects; // d' w: [patches][channels]
} addition;

static void find_effects(const void *job, qy_part part) {
    const addition *b = job;
    const qy_hessian_descriptor *d = b->d;
    const int64_t first = (int64_t)part.begin, size = d->groups * d->row;
    qy_gemm_store(b->effects + first * d->channels, d->channels,
                  qy_by_rows(b->a->errors + first * size + b->start, size),
                  qy_by_columns(b->w, d->row), (int64_t)part.end - first, d->channels, b->n);
}

// The panels of a triangle differ in length, so long and short ones take turns.
static void add_panels(const void *job, qy_part part) {
    const addition *b = job;
    const qy_hessian_descriptor *d = b->d;
    const int64_t size = d->groups * d->row, width = d->chunk + d->channels, count = *b->a->count;
    const int64_t last = qy_ceil_div(b->n, PANEL) - 1;
    for (int64_t turn = (int64_t)part.begin; turn < (int64_t)part.end; turn++) {
        const int64_t i = (turn % 2 ? last - turn / 2 : turn / 2) * PANEL,
                      rows = QY_MIN(PANEL, b->n - i);
        const float *x = b->a->patches + b->start + i;
        float *h = b->block + i * width;
        qy_gemm(h + i, width, qy_by_columns(x, size), qy_by_rows(x, size), rows, b->n - i, count);
        if (d->channels)
            qy_gemm(h + d->chunk, width, qy_by_columns(x, size),
                    qy_by_rows(b->effects, d->channels), rows, d->channels, count);
    }
}

static qy_status hessian(const qy_cpu_call *call) {
    const qy_hessian_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_hessian_arguments, a, call);
    const int64_t count = *a.count, size = d->groups * d->row, width = d->chunk + d->channels;
    addition b = {d, &a, .block = a.second, .effects = call->team.scratch};
    for (int64_t group = 0; count > 0 && group < d->groups; group++) {
        for (int64_t first = 0; first < d->row; first += d->chunk, b.block += d->chunk * width) {
            b.start = group * d->row + first;
            b.n = QY_MIN(d->chunk, d->row - first);
            if (d->channels) {
                b.w = a.weight + group * d->channels * d->row + first;
                qy_parallel(call->team.threads, count, b.n * d->channels, find_effects, &b);
            }
            qy_parallel(call->team.threads, qy_ceil_div(b.n, PANEL), PANEL * width, add_panels, &b);
        }
    }
    for (int64_t patch = 0; patch < count; patch++)
        for (int64_t i = 0; i < size; i++) a.sum[i] += a.patches[patch * size + i];
    return QY_OK;
}

static size_t effects_size(const void *descriptor, int threads) {
    (void)threads;
    const qy_hessian_descriptor *d = descriptor;
    return (size_t)(d->room * d->channels) * sizeof(float);
}

const qy_cpu_kernel qy_cpu_PATCHES = {patches};
const qy_cpu_kernel qy_cpu_HESSIAN = {hessian, effects_size};

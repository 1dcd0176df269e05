// A backend that behaves like a GPU, on any machine. Its memory is apart from the host's and is
// mapped without access, except while it works. A submission only joins a queue, which the CPU's
// kernels run when somebody waits or copies.
#include <sys/mman.h>

#include "backend/backend.h"

enum { BLOCK = 16 << 20, ALIGNMENT = 64, LONGEST_QUEUE = 16 };

typedef struct block {
    uint8_t *start;
    size_t size, used;
    struct block *next;
} block;

typedef struct {
    qy_device cpu;
    block *blocks;
    struct {
        qy_executable *on_cpu;
        int begin, end;
    } queue[LONGEST_QUEUE];
    int n_queued;
} deferred;

// What `prepare` hands out.
typedef struct {
    qy_device *device;
    qy_executable *on_cpu;
} prepared;

static qy_status deferred_open(qy_device *device, qy_error *err) {
    deferred *d;
    QY_NEW(d, device->arena, 1, err);
    d->cpu = *device;
    d->cpu.backend = &qy_cpu_backend;
    device->state = d;
    return qy_device_open(&d->cpu, err);
}

static void unmap(void *thing) {
    const block *b = thing;
    munmap(b->start, b->size);
}

static qy_status add_block(qy_device *device, size_t size, qy_error *err) {
    deferred *d = device->state;
    block *b;
    QY_NEW(b, device->arena, 1, err);
    *b = (block){mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size, 0,
                 d->blocks};
    if (b->start == MAP_FAILED) return qy_no_memory(err);
    QY_TRY(qy_arena_defer(device->arena, unmap, b, err));
    d->blocks = b;
    return QY_OK;
}

static qy_status deferred_allocate(qy_device *device, size_t size, qy_memory **out, qy_error *err) {
    deferred *d = device->state;
    size = (size / ALIGNMENT + 1) * ALIGNMENT;
    if (!d->blocks || d->blocks->size - d->blocks->used < size)
        QY_TRY(add_block(device, QY_MAX(size, BLOCK), err));
    *out = (qy_memory *)(d->blocks->start + d->blocks->used);
    d->blocks->used += size;
    return QY_OK;
}

static qy_status deferred_mirror(qy_device *device, void *host, size_t size, qy_memory **out,
                                 qy_error *err) {
    (void)host;
    return deferred_allocate(device, size, out, err);
}

static void allow(const deferred *d, int access) {
    for (const block *b = d->blocks; b; b = b->next) mprotect(b->start, b->size, access);
}

// Runs the queue, and then copies from or to the host, if either is given.
static qy_status work(qy_device *device, qy_device_buffer buffer, const void *from, void *to,
                      qy_error *err) {
    deferred *d = device->state;
    qy_status status = QY_OK;
    allow(d, PROT_READ | PROT_WRITE);
    for (int i = 0; i < d->n_queued && status == QY_OK; i++)
        status = qy_cpu_backend.submit(d->queue[i].on_cpu, d->queue[i].begin, d->queue[i].end, err);
    d->n_queued = 0;
    if (status == QY_OK && from) status = qy_cpu_backend.upload(&d->cpu, buffer, from, err);
    if (status == QY_OK && to) status = qy_cpu_backend.download(&d->cpu, buffer, to, err);
    allow(d, PROT_NONE);
    return status;
}

static qy_status deferred_upload(qy_device *device, qy_device_buffer to, const void *host,
                                 qy_error *err) {
    return work(device, to, host, NULL, err);
}

static qy_status deferred_download(qy_device *device, qy_device_buffer from, void *host,
                                   qy_error *err) {
    return work(device, from, NULL, host, err);
}

static qy_status deferred_wait(qy_device *device, qy_error *err) {
    return work(device, (qy_device_buffer){0}, NULL, NULL, err);
}

static qy_status deferred_plan_conv(qy_device *device, qy_convolution *conv, qy_error *err) {
    return qy_cpu_backend.plan_conv(&((deferred *)device->state)->cpu, conv, err);
}

// It also declines the operators without a gradient, which a GPU is the least likely to have, so
// that the executor's way back to the CPU is tested.
static bool deferred_supports(const qy_device *device, qy_kernel_id kernel,
                              const void *descriptor) {
    (void)device;
    if (kernel == QY_KERNEL_REFERENCE)
        return ((const qy_reference_descriptor *)descriptor)->op->grad != NULL;
    return kernel != QY_KERNEL_HOST_CALL;
}

static qy_status deferred_prepare(qy_device *device, const qy_launch *launches, int count,
                                  qy_executable **out, qy_error *err) {
    prepared *p;
    QY_NEW(p, device->arena, 1, err);
    p->device = device;
    *out = (qy_executable *)p;
    return qy_cpu_backend.prepare(&((deferred *)device->state)->cpu, launches, count, &p->on_cpu,
                                  err);
}

static qy_status deferred_submit(qy_executable *executable, int begin, int end, qy_error *err) {
    const prepared *p = (const prepared *)executable;
    deferred *d = p->device->state;
    if (d->n_queued == LONGEST_QUEUE) QY_TRY(deferred_wait(p->device, err));
    d->queue[d->n_queued].on_cpu = p->on_cpu;
    d->queue[d->n_queued].begin = begin;
    d->queue[d->n_queued++].end = end;
    return QY_OK;
}

const qy_backend qy_deferred_backend = {
    .abi = QY_BACKEND_ABI,
    .name = "deferred",
    .open = deferred_open,
    .allocate = deferred_allocate,
    .mirror = deferred_mirror,
    .upload = deferred_upload,
    .download = deferred_download,
    .wait = deferred_wait,
    .plan_conv = deferred_plan_conv,
    .supports = deferred_supports,
    .prepare = deferred_prepare,
    .submit = deferred_submit,
};

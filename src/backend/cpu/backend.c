// The CPU backend. Its memory is the host's, and a submission is done when it returns.
#include <omp.h>
#include <sys/mman.h>

#include "backend/cpu/launch.h"

#define ROW(id, name) [QY_KERNEL_##id] = &qy_cpu_##id,
static const qy_cpu_kernel *const kernel_of[] = {QY_KERNELS(ROW)};

struct qy_executable {
    const qy_device *device;
    const qy_launch *launches;
    void ***arguments; // by launch
    void *scratch;
};

static qy_status cpu_open(qy_device *device, qy_error *err) {
    (void)err;
    if (device->threads <= 0) device->threads = omp_get_max_threads();
    if (!device->kernels) device->kernels = qy_kernels_best();
    return QY_OK;
}

// Passes stream through far more memory than the TLB covers in small pages. This is only advice.
static void ask_for_huge_pages(uint8_t *memory, size_t size) {
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGE = 2 << 20 };
    const size_t gap = -(uintptr_t)memory % HUGE_PAGE;
    if (size >= gap + HUGE_PAGE)
        madvise(memory + gap, (size - gap) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)memory, (void)size;
#endif
}

static qy_status cpu_allocate(qy_device *device, size_t size, qy_memory **out, qy_error *err) {
    uint8_t *memory;
    QY_NEW(memory, device->arena, size, err);
    ask_for_huge_pages(memory, size);
    *out = (qy_memory *)memory;
    return QY_OK;
}

static qy_status cpu_mirror(qy_device *device, void *host, size_t size, qy_memory **out,
                            qy_error *err) {
    (void)device, (void)size, (void)err;
    *out = host;
    return QY_OK;
}

static void *address(qy_device_buffer buffer) {
    return buffer.memory ? (uint8_t *)buffer.memory + buffer.offset : NULL;
}

static qy_status cpu_upload(qy_device *device, qy_device_buffer to, const void *host,
                            qy_error *err) {
    (void)device, (void)err;
    void *there = address(to);
    if (there && there != host) memcpy(there, host, to.size);
    return QY_OK;
}

static qy_status cpu_download(qy_device *device, qy_device_buffer from, void *host, qy_error *err) {
    (void)device, (void)err;
    const void *there = address(from);
    if (there && there != host) memcpy(host, there, from.size);
    return QY_OK;
}

static qy_status cpu_wait(qy_device *device, qy_error *err) {
    (void)device, (void)err;
    return QY_OK;
}

// oneDNN takes its thread count from the calling thread's OpenMP setting. Returns the old one.
static int swap_threads(int threads) {
    const int old = omp_get_max_threads();
    omp_set_num_threads(threads);
    return old;
}

static qy_status cpu_plan_conv(qy_device *device, qy_convolution *asked, qy_error *err) {
    qy_conv *conv;
    QY_NEW(conv, device->arena, 1, err);
    *conv = (qy_conv){asked->shape, asked->goal,      device->threads,
                      asked->loose, asked->has_bytes, asked->largest_code};
    const int callers = swap_threads(device->threads);
    const qy_status status = qy_conv_plan(device->kernels, conv, device->arena, err);
    swap_threads(callers);
    QY_TRY(status);
    asked->numbers = conv->method->numbers;
    asked->reads_bytes = conv->reads_bytes;
    asked->packed_size = conv->packed_size;
    asked->plan = conv;
    return QY_OK;
}

static bool cpu_supports(const qy_device *device, qy_kernel_id kernel, const void *descriptor) {
    (void)device, (void)kernel, (void)descriptor;
    return true;
}

static qy_status cpu_prepare(qy_device *device, const qy_launch *launches, int count,
                             qy_executable **out, qy_error *err) {
    qy_executable *e;
    size_t scratch_size = 0;
    QY_NEW(e, device->arena, 1, err);
    *e = (qy_executable){device, launches};
    QY_NEW(e->arguments, device->arena, count, err);
    for (int i = 0; i < count; i++) {
        const qy_launch *launch = &launches[i];
        const qy_cpu_kernel *kernel = kernel_of[launch->kernel];
        const size_t needed =
            kernel->scratch ? kernel->scratch(launch->descriptor, device->threads) : 0;
        scratch_size = QY_MAX(scratch_size, needed);
        QY_NEW(e->arguments[i], device->arena, launch->n_arguments, err);
        for (int k = 0; k < launch->n_arguments; k++)
            e->arguments[i][k] = address(launch->arguments[k]);
    }
    e->scratch = qy_alloc(device->arena, scratch_size, 1);
    *out = e;
    return e->scratch ? QY_OK : qy_no_memory(err);
}

static qy_status run_launch(const qy_executable *e, int index, qy_error *err) {
    const qy_launch *launch = &e->launches[index];
    const qy_profiler *profiler = &e->device->profiler;
    const qy_cpu_call call = {launch->descriptor,
                              e->arguments[index],
                              launch->n_arguments,
                              launch->node,
                              e->device->kernels,
                              {e->device->threads, e->scratch},
                              err};
    if (profiler->start) profiler->start(profiler->context);
    const qy_status status = kernel_of[launch->kernel]->run(&call);
    if (profiler->finish)
        profiler->finish(profiler->context, qy_kernel_names[launch->kernel], launch->node);
    return status == QY_OK || !launch->node ? status : qy_error_at_node(err, status, launch->node);
}

static qy_status cpu_submit(qy_executable *e, int begin, int end, qy_error *err) {
    const int callers = swap_threads(e->device->threads);
    qy_status status = QY_OK;
    for (int i = begin; i < end && status == QY_OK; i++) status = run_launch(e, i, err);
    swap_threads(callers);
    return status;
}

const qy_backend qy_cpu_backend = {
    .abi = QY_BACKEND_ABI,
    .name = "cpu",
    .open = cpu_open,
    .allocate = cpu_allocate,
    .mirror = cpu_mirror,
    .upload = cpu_upload,
    .download = cpu_download,
    .wait = cpu_wait,
    .plan_conv = cpu_plan_conv,
    .supports = cpu_supports,
    .prepare = cpu_prepare,
    .submit = cpu_submit,
};

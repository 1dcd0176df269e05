// A step is data, and a backend runs it. The executor lowers a graph into launches: a kernel's id,
// a plain descriptor, and buffers that the host cannot read. A backend opens a device, which holds
// that memory and runs those launches, in order and perhaps later.
#pragma once

#include "backend/kernel.h"

#define QY_BACKEND_ABI 3

typedef struct qy_memory qy_memory;
typedef struct qy_executable qy_executable;

// All zeros stands for an argument that is left out.
typedef struct {
    qy_memory *memory;
    size_t offset, size;
} qy_device_buffer;

typedef struct {
    qy_kernel_id kernel;
    const void *descriptor;
    const qy_device_buffer *arguments;
    int n_arguments;
    const qy_node *node; // for messages; may be NULL
} qy_launch;

// Called around each launch, to time it. `kernel` is a literal such as "conv, weight gradient".
typedef struct {
    void (*start)(void *context);
    void (*finish)(void *context, const char *kernel, const qy_node *node);
    void *context;
} qy_profiler;

typedef struct qy_backend qy_backend;

typedef struct {
    const qy_backend *backend;
    qy_arena *arena;                  // owns all that the device allocates or prepares
    int threads;                      // of the host; 0 for all
    const struct qy_kernels *kernels; // of the CPU; NULL for the best that it runs
    qy_profiler profiler;             // optional
    void *state;                      // the backend's own
} qy_device;

struct qy_backend {
    int abi;
    const char *name;
    qy_status (*open)(qy_device *device, qy_error *err);

    // Zeroed memory.
    qy_status (*allocate)(qy_device *device, size_t size, qy_memory **out, qy_error *err);
    // The device's twin of a host array, whose contents arrive by `upload`. A device that works in
    // the host's memory returns the array itself, and copies between the two then cost nothing.
    qy_status (*mirror)(qy_device *device, void *host, size_t size, qy_memory **out, qy_error *err);
    // Both take effect after all that was submitted, and are done with `host` when they return.
    // On a GPU, `host` may be in its memory too; an upload is done with that after the next wait.
    qy_status (*upload)(qy_device *device, qy_device_buffer to, const void *host, qy_error *err);
    qy_status (*download)(qy_device *device, qy_device_buffer from, void *host, qy_error *err);
    // Reports the first launch that failed since the last wait, as the two above also may.
    qy_status (*wait)(qy_device *device, qy_error *err);

    // Chooses how to compute a convolution, which decides the types and sizes of its buffers.
    qy_status (*plan_conv)(qy_device *device, qy_convolution *conv, qy_error *err);
    // The executor runs on the CPU, through copies, what a device does not support.
    bool (*supports)(const qy_device *device, qy_kernel_id kernel, const void *descriptor);
    // Borrows the launches. Nothing is allocated after this.
    qy_status (*prepare)(qy_device *device, const qy_launch *launches, int count,
                         qy_executable **out, qy_error *err);
    // Runs launches [begin, end), which are all supported. May return before the work is done.
    qy_status (*submit)(qy_executable *executable, int begin, int end, qy_error *err);
};

// `deferred` is for tests. It runs the CPU's kernels as late as it may, on memory that faults when
// the host touches it, so code that would be wrong on a GPU fails on any machine.
extern const qy_backend qy_cpu_backend, qy_deferred_backend;

typedef enum { QY_DEVICE_CPU, QY_DEVICE_CUDA } qy_device_kind;

// Gives NULL for the CPU. `cuda` is a module that is loaded now, and stays loaded.
qy_status qy_backend_load(qy_device_kind kind, const qy_backend **out, qy_error *err);

// Completes a device whose `arena` and options are set. Without a backend it takes the one that the
// environment variable QUANTRY_BACKEND names, or else the CPU.
qy_status qy_device_open(qy_device *device, qy_error *err);

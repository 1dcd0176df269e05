#include "backend/backend.h"

#include <stdlib.h>
#include <string.h>

#define NAME(id, name) [QY_KERNEL_##id] = (name),
const char *const qy_kernel_names[] = {QY_KERNELS(NAME)};

qy_status qy_device_open(qy_device *device, qy_error *err) {
    static const qy_backend *const backends[] = {&qy_cpu_backend, &qy_deferred_backend};
    const char *wanted = getenv("QUANTRY_BACKEND");
    for (size_t i = 0; !device->backend && i < QY_COUNT(backends); i++)
        if (!wanted || strcmp(wanted, backends[i]->name) == 0) device->backend = backends[i];
    if (device->backend) return device->backend->open(device, err);
    return qy_fail(err, QY_INVALID_ARGUMENT, "QUANTRY_BACKEND is '%s'; unset it, or set it to cpu",
                   wanted);
}

#include "backend/backend.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define NAME(id, name) [QY_KERNEL_##id] = (name),
const char *const qy_kernel_names[] = {QY_KERNELS(NAME)};

// The run path of the command or the library leads to the module.
qy_status qy_backend_load(qy_device_kind kind, const qy_backend **out, qy_error *err) {
    *out = NULL;
    if (kind == QY_DEVICE_CPU) return QY_OK;
    void *module = dlopen("libquantry-cuda.so", RTLD_NOW);
    *out = module ? dlsym(module, "quantry_cuda") : NULL;
    if (!*out)
        return qy_fail(err, QY_UNSUPPORTED,
                       "--device cuda cannot load its module (%s); install quantry[cuda], or build "
                       "Quantry where nvcc, cuDNN and cuBLAS are found",
                       dlerror());
    if ((*out)->abi == QY_BACKEND_ABI) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED,
                   "libquantry-cuda.so is from another version of Quantry; install both anew");
}

qy_status qy_device_open(qy_device *device, qy_error *err) {
    static const qy_backend *const backends[] = {&qy_cpu_backend, &qy_deferred_backend};
    const char *wanted = getenv("QUANTRY_BACKEND");
    if (!device->backend && wanted && strcmp(wanted, "cuda") == 0)
        QY_TRY(qy_backend_load(QY_DEVICE_CUDA, &device->backend, err));
    for (size_t i = 0; !device->backend && i < QY_COUNT(backends); i++)
        if (!wanted || strcmp(wanted, backends[i]->name) == 0) device->backend = backends[i];
    if (device->backend) return device->backend->open(device, err);
    return qy_fail(err, QY_INVALID_ARGUMENT, "QUANTRY_BACKEND is '%s'; unset it, or set it to cpu",
                   wanted);
}

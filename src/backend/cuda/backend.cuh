// The backend for NVIDIA's GPUs. A run of launches that is submitted again, as a training step is,
// becomes one CUDA graph. call.cuh says how kernels are written.
#pragma once

#include "backend/cuda/batch_norm.cuh"
#include "backend/cuda/fake_quant.cuh"
#include "backend/cuda/hessian.cuh"
#include "backend/cuda/layers.cuh"
#include "backend/cuda/observers.cuh"
#include "backend/cuda/operators.cuh"
#include "backend/cuda/ranks.cuh"
#include "backend/cuda/training.cuh"
#include "backend/cuda/weights.cuh"

using kernel = void(call &);

static kernel *kernel_for(qy_kernel_id id, const void *descriptor) {
    switch (id) {
    case QY_KERNEL_HOST_CALL:
    case QY_KERNEL_LINEAR: return nullptr; // a GPU keeps every weight packed
    case QY_KERNEL_CLEAR: return clear;
    case QY_KERNEL_REPEAT: return repeat;
    case QY_KERNEL_CHOOSE: return choose;
    case QY_KERNEL_TRANSPOSE: return transpose;
    case QY_KERNEL_SUM: return sum;
    case QY_KERNEL_ADD_ROWS: return add_rows;
    case QY_KERNEL_CLEAR_TRACES: return clear_traces;
    case QY_KERNEL_FAKE_QUANT: return fake_quant;
    case QY_KERNEL_FAKE_QUANT_GRAD: return fake_quant_grad;
    case QY_KERNEL_TO_BYTES: return to_bytes;
    case QY_KERNEL_FROM_BYTES: return from_bytes;
    case QY_KERNEL_FROM_BYTES_TO_BF16: return from_bytes_to_bf16;
    case QY_KERNEL_NORM_STATISTICS: return norm_statistics;
    case QY_KERNEL_NORM_COEFFICIENTS: return norm_coefficients;
    case QY_KERNEL_NORM_PARAMETER_GRAD: return norm_parameter_grad;
    case QY_KERNEL_NORM_INPUT_GRAD: return norm_input_grad;
    case QY_KERNEL_WEIGHT_SCALES: return weight_scales;
    case QY_KERNEL_PACK_WEIGHT: return pack_weight;
    case QY_KERNEL_UNPACK_WEIGHT_GRAD: return unpack_weight_grad;
    case QY_KERNEL_CONV:
    case QY_KERNEL_CONV_INT8:
    case QY_KERNEL_CONV_INPUT_GRAD:
    case QY_KERNEL_CONV_INPUT_GRAD_BF16:
    case QY_KERNEL_CONV_WEIGHT_GRAD:
    case QY_KERNEL_CONV_WEIGHT_GRAD_BF16: return convolve;
    case QY_KERNEL_MATMUL: return matmul;
    case QY_KERNEL_MAX_POOL: return max_pool;
    case QY_KERNEL_MAX_POOL_GRAD: return max_pool_grad;
    case QY_KERNEL_LOOKUP: return lookup;
    case QY_KERNEL_LOOKUP_GRAD: return lookup_grad;
    case QY_KERNEL_HISTOGRAM: return histogram;
    case QY_KERNEL_CHANNEL_STATS: return channel_stats;
    case QY_KERNEL_PATCHES: return patches;
    case QY_KERNEL_HESSIAN: return hessian;
    case QY_KERNEL_SENSITIVITY: return sensitivity;
    case QY_KERNEL_SQUARED_ERROR: return squared_error;
    case QY_KERNEL_CROSS_ENTROPY: return cross_entropy;
    case QY_KERNEL_SUM_OVER_RANKS: return sum_over_ranks;
    case QY_KERNEL_ALL_REDUCE: return all_reduce;
    case QY_KERNEL_OPTIMIZER: return optimizer;
    case QY_KERNEL_ADAROUND: return adaround;
    case QY_KERNEL_LEARN_RANGES: return learn_ranges;
    case QY_KERNEL_AVERAGE_RANGES: return average_ranges;
    case QY_KERNEL_LEARN_SCALES: return learn_scales;
    case QY_KERNEL_FOLLOW_FACTOR: return follow_factor;
    case QY_KERNEL_FOLLOW_GAINS: return follow_gains;
    case QY_KERNEL_REFERENCE:
    case QY_KERNEL_REFERENCE_GRAD: break;
    }
    if (!supports_operator(*static_cast<const qy_reference_descriptor *>(descriptor)))
        return nullptr;
    return id == QY_KERNEL_REFERENCE ? reference : reference_grad;
}

static bool supports(const qy_device *, qy_kernel_id id, const void *descriptor) {
    return kernel_for(id, descriptor) != nullptr;
}

// Memory.

static device_state *state_of(const qy_device *device) {
    return static_cast<device_state *>(device->state);
}

static qy_status open_device(qy_device *device, qy_error *err) {
    device_state *s;
    QY_TRY(make(&s, device->arena, 1, err));
    device->state = s;
    QY_TRY(gpu_open(&s->g, device->arena, err));
    QY_TRY(gpu_allocate_shared(sizeof *s->fault, device->arena,
                               reinterpret_cast<void **>(&s->fault), err));
    *s->fault = nullptr;
    return QY_OK;
}

static qy_status mirror(qy_device *device, void *, size_t size, qy_memory **out, qy_error *err) {
    return allocate(device, size, out, err);
}

static qy_status wait_for(qy_device *device, qy_error *err) {
    QY_TRY(gpu_wait(&state_of(device)->g, err));
    const qy_launch *failed = *state_of(device)->fault;
    *state_of(device)->fault = nullptr;
    if (!failed) return QY_OK;
    qy_error_set(err,
                 "a sample leads to an index that is out of range, for a table of %" PRId64
                 " rows; check the data's values",
                 static_cast<const qy_lookup_descriptor *>(failed->descriptor)->layout.channels);
    return qy_error_at_node(err, QY_INVALID_DATA, failed->node);
}

static qy_status upload(qy_device *device, qy_device_buffer to, const void *host, qy_error *err) {
    if (!to.memory) return QY_OK;
    uint8_t *there = reinterpret_cast<uint8_t *>(to.memory) + to.offset;
    return gpu_upload(&state_of(device)->g, there, host, to.size, device->arena, err);
}

static qy_status download(qy_device *device, qy_device_buffer from, void *host, qy_error *err) {
    if (!from.memory) return QY_OK;
    const uint8_t *there = reinterpret_cast<uint8_t *>(from.memory) + from.offset;
    QY_TRY(gpu_copy(&state_of(device)->g, host, there, from.size, err));
    return wait_for(device, err);
}

// Launches.

struct submission {
    int end;
    recording recorded;
    submission *next;
};

struct qy_executable {
    qy_device *device;
    const qy_launch *launches;
    void **plans;             // by launch
    submission **submissions; // by first launch
    qy_memory *scratch;
};

static qy_status run_launch(const qy_executable *e, int index, bool dry, size_t *used,
                            qy_error *err) {
    const qy_launch *launch = &e->launches[index];
    kernel *run = kernel_for(launch->kernel, launch->descriptor);
    call c = {
        e->device, launch, &e->plans[index], dry, reinterpret_cast<uint8_t *>(e->scratch), err,
        0,         QY_OK};
    if (run) run(c);
    *used = QY_MAX(*used, c.used);
    return c.status == QY_OK || !launch->node ? c.status
                                              : qy_error_at_node(err, c.status, launch->node);
}

static qy_status prepare(qy_device *device, const qy_launch *launches, int count,
                         qy_executable **out, qy_error *err) {
    QY_TRY(make(out, device->arena, 1, err));
    qy_executable *e = *out;
    e->device = device;
    e->launches = launches;
    QY_TRY(make(&e->plans, device->arena, count, err));
    QY_TRY(make(&e->submissions, device->arena, count, err));
    size_t scratch = 0;
    for (int i = 0; i < count; i++) QY_TRY(run_launch(e, i, true, &scratch, err));
    return allocate(device, scratch, &e->scratch, err);
}

static qy_status submit(qy_executable *e, int begin, int end, qy_error *err) {
    if (begin >= end) return QY_OK;
    submission *s = e->submissions[begin];
    while (s && s->end != end) s = s->next;
    if (!s) {
        QY_TRY(make(&s, e->device->arena, 1, err));
        *s = {end, {}, e->submissions[begin]};
        e->submissions[begin] = s;
    }
    const auto launch = [&]() -> qy_status {
        size_t used = 0;
        for (int i = begin; i < end; i++) QY_TRY(run_launch(e, i, false, &used, err));
        return QY_OK;
    };
    return gpu_replay(&state_of(e->device)->g, &s->recorded, e->device->arena, launch, err);
}

extern "C" __attribute__((visibility("default"))) const qy_backend quantry_cuda = {
    QY_BACKEND_ABI, "cuda",   open_device, allocate, mirror,  upload,
    download,       wait_for, plan_conv,   supports, prepare, submit,
};

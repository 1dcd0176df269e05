// Hands a placed program to its device, and runs on the CPU what that device does not support.
#include "run/program.h"

// The CPU's twin of each such launch works on copies of its arguments, in one staging area.
struct qy_fallback {
    qy_device cpu;
    qy_launch *launches; // by launch; without arguments where the device supports it
    qy_executable *executable;
    uint8_t *staging;
};

static bool is_supported(const qy_program *program, const qy_launch *launch) {
    return program->device->backend->supports(program->device, launch->kernel, launch->descriptor);
}

// Arguments that share memory on the device do so in the staging area too. Returns the room that
// they take; `staged` may be NULL.
static size_t stage(const qy_launch *launch, qy_memory *staging, qy_device_buffer *staged) {
    size_t used = 0;
    for (int i = 0; i < launch->n_arguments; i++) {
        const qy_device_buffer *buffer = &launch->arguments[i];
        if (!buffer->memory) continue;
        if (staged) staged[i] = (qy_device_buffer){staging, used, buffer->size};
        for (int k = 0; staged && k < i; k++)
            if (launch->arguments[k].memory == buffer->memory &&
                launch->arguments[k].offset == buffer->offset)
                staged[i].offset = staged[k].offset;
        used += (buffer->size / 64 + 1) * 64;
    }
    return used;
}

static qy_status prepare_fallback(qy_program *program, int count, size_t size, qy_error *err) {
    qy_arena *arena = program->device->arena;
    struct qy_fallback *f;
    qy_memory *staging;
    QY_NEW(f, arena, 1, err);
    QY_NEW(f->launches, arena, count, err);
    QY_NEW(f->staging, arena, size, err);
    f->cpu = *program->device;
    f->cpu.backend = &qy_cpu_backend;
    QY_TRY(qy_device_open(&f->cpu, err));
    QY_TRY(qy_cpu_backend.mirror(&f->cpu, f->staging, size, &staging, err));
    for (int i = 0; i < count; i++) {
        if (is_supported(program, &program->launches[i])) continue;
        qy_device_buffer *staged;
        QY_NEW(staged, arena, program->launches[i].n_arguments, err);
        stage(&program->launches[i], staging, staged);
        f->launches[i] = program->launches[i];
        f->launches[i].arguments = staged;
    }
    program->fallback = f;
    return qy_cpu_backend.prepare(&f->cpu, f->launches, count, &f->executable, err);
}

qy_status qy_program_prepare(qy_program *program, int count, qy_error *err) {
    size_t staging = 0;
    for (int i = 0; i < count; i++)
        if (!is_supported(program, &program->launches[i]))
            staging = QY_MAX(staging, stage(&program->launches[i], NULL, NULL) + 1);
    if (staging) QY_TRY(prepare_fallback(program, count, staging, err));
    return program->device->backend->prepare(program->device, program->launches, count,
                                             &program->executable, err);
}

static qy_status run_on_cpu(const qy_program *program, int index, qy_error *err) {
    qy_device *device = program->device;
    const struct qy_fallback *f = program->fallback;
    const qy_device_buffer *there = program->launches[index].arguments,
                           *here = f->launches[index].arguments;
    const int count = f->launches[index].n_arguments;
    for (int i = 0; i < count; i++)
        if (there[i].memory)
            QY_TRY(device->backend->download(device, there[i], f->staging + here[i].offset, err));
    QY_TRY(qy_cpu_backend.submit(f->executable, index, index + 1, err));
    for (int i = 0; i < count; i++)
        if (there[i].memory)
            QY_TRY(device->backend->upload(device, there[i], f->staging + here[i].offset, err));
    return QY_OK;
}

qy_status qy_program_submit(const qy_program *program, int begin, int end, qy_error *err) {
    const qy_backend *backend = program->device->backend;
    for (int i = begin; program->fallback && i < end; i++) {
        if (!program->fallback->launches[i].arguments) continue;
        QY_TRY(backend->submit(program->executable, begin, i, err));
        QY_TRY(run_on_cpu(program, i, err));
        begin = i + 1;
    }
    return backend->submit(program->executable, begin, end, err);
}

qy_status qy_program_copy(const qy_program *program, qy_transfer which, qy_error *err) {
    qy_device *device = program->device;
    const bool often = which & QY_EXCHANGED;
    for (int i = 0; i < (often ? program->exchanged.count : program->slots.count); i++) {
        const qy_slot_info *slot = &program->slots.at[often ? program->exchanged.at[i] : i];
        if (!(slot->transfer & which)) continue;
        QY_TRY(which & (QY_READ | QY_FED | QY_INPUT)
                   ? device->backend->upload(device, slot->buffer, slot->host, err)
                   : device->backend->download(device, slot->buffer, slot->host, err));
    }
    return QY_OK;
}

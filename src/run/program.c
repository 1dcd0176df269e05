// Adds slots and launches to a program.
#include "run/program.h"

#include <assert.h>
#include <stdio.h>

#include "base/map.h"

bool qy_program_note(qy_program *program, qy_status status) {
    if (program->status == QY_OK) program->status = status;
    return program->status == QY_OK;
}

static void *checked(qy_program *program, void *memory) {
    if (!memory) qy_program_note(program, qy_no_memory(program->err));
    return memory;
}

void *qy_program_alloc(qy_program *program, size_t count, size_t size) {
    if (program->status != QY_OK) return NULL;
    return checked(program, qy_alloc(program->device->arena, count, size));
}

void *qy_program_keep(qy_program *program, const void *data, size_t size) {
    if (program->status != QY_OK) return NULL;
    return checked(program, qy_duplicate(program->device->arena, data, size));
}

static qy_status push_slot(qy_program *program, qy_slot_info slot) {
    QY_TRY(program->status);
    QY_PUSH(program->slots, program->device->arena, program->err, slot);
    return QY_OK;
}

static qy_slot add_slot(qy_program *program, qy_slot_info slot) {
    return qy_program_note(program, push_slot(program, slot)) ? program->slots.count - 1
                                                              : QY_NO_SLOT;
}

qy_program qy_program_make(qy_device *device, qy_error *err) {
    qy_program program = {.device = device, .err = err};
    add_slot(&program, (qy_slot_info){.kind = QY_PART}); // QY_NO_SLOT
    return program;
}

qy_slot qy_slot_new(qy_program *program, size_t size) {
    return add_slot(program, (qy_slot_info){{.size = size}, QY_TEMPORARY});
}

qy_slot qy_slot_optional(qy_program *program, size_t size) {
    return add_slot(program, (qy_slot_info){{.size = size}, QY_OPTIONAL});
}

qy_slot qy_slot_lasting(qy_program *program, size_t size) {
    return add_slot(program, (qy_slot_info){{.size = size}, QY_LASTING});
}

qy_slot qy_slot_part(qy_program *program, qy_slot whole, size_t offset, size_t size) {
    if (!whole) return QY_NO_SLOT;
    return add_slot(program, (qy_slot_info){{NULL, offset, size}, QY_PART, .whole = whole});
}

typedef struct {
    char text[32];
} mirror_key;

static mirror_key key_of(const void *host) {
    mirror_key key = {0};
    snprintf(key.text, sizeof key.text, "%p", host);
    return key;
}

qy_device_buffer qy_mirror_of(const qy_program *program, const void *host) {
    const qy_slot *slot = qy_map_get(&program->mirrors, key_of(host).text);
    return program->slots.at[*slot].buffer;
}

// Where the program notes which slot mirrors an array.
static qy_slot *entry_for(qy_program *program, const void *host) {
    const mirror_key key = key_of(host);
    qy_slot *entry = qy_map_get(&program->mirrors, key.text);
    if (entry) return entry;
    entry = qy_program_alloc(program, 1, sizeof *entry);
    const char *kept = qy_program_keep(program, &key, sizeof key);
    if (!kept) return NULL;
    const qy_status status =
        qy_map_put(&program->mirrors, program->device->arena, kept, entry, program->err);
    return qy_program_note(program, status) ? entry : NULL;
}

qy_slot qy_slot_mirror(qy_program *program, const void *host, size_t size, qy_transfer transfer) {
    qy_slot *entry = host ? entry_for(program, host) : NULL;
    if (!entry) return QY_NO_SLOT;
    if (!*entry)
        *entry = add_slot(program, (qy_slot_info){.kind = QY_MIRROR, .host = (void *)host});
    if (!*entry) return QY_NO_SLOT;
    qy_slot_info *slot = &program->slots.at[*entry];
    slot->buffer.size = QY_MAX(slot->buffer.size, size);
    slot->transfer |= transfer;
    return *entry;
}

void *qy_slot_expose(qy_program *program, qy_slot slot, qy_transfer transfer) {
    if (!slot) return NULL;
    qy_slot_info *info = &program->slots.at[slot];
    if (info->kind == QY_MIRROR) return info->host; // an input, which is the host's already
    assert(info->kind != QY_PART);
    void *host = qy_program_alloc(program, info->buffer.size, 1);
    qy_slot *entry = host ? entry_for(program, host) : NULL;
    if (!entry) return NULL;
    *info = (qy_slot_info){info->buffer, QY_MIRROR, .host = host, .transfer = transfer};
    *entry = slot;
    return host;
}

static qy_status push_launch(qy_program *program, qy_draft_launch draft) {
    QY_TRY(program->status);
    if (program->on_refresh) {
        QY_PUSH(program->refreshes, program->device->arena, program->err, draft);
        return QY_OK;
    }
    for (int i = 0; i < draft.launch.n_arguments; i++)
        program->slots.at[draft.slots[i]].last_launch = program->drafts.count;
    QY_PUSH(program->drafts, program->device->arena, program->err, draft);
    return QY_OK;
}

void qy_emit(qy_program *program, qy_kernel_id kernel, const void *descriptor, size_t size,
             const qy_slot *slots, int n_slots) {
    const qy_draft_launch draft = {
        {kernel, qy_program_keep(program, descriptor, size), NULL, n_slots, program->node},
        qy_program_keep(program, slots, n_slots * sizeof *slots),
    };
    qy_program_note(program, push_launch(program, draft));
}

// Adds slots and tasks to a program.
#include "run/program.h"

#include <limits.h>

bool qy_program_note(qy_program *program, qy_status status) {
    if (program->status == QY_OK) program->status = status;
    return program->status == QY_OK;
}

static void *checked(qy_program *program, void *memory) {
    if (!memory) qy_program_note(program, qy_no_memory(program->err));
    return memory;
}

void *qy_program_alloc(qy_program *program, size_t count, size_t size) {
    return program->status == QY_OK ? checked(program, qy_alloc(program->arena, count, size))
                                    : NULL;
}

void *qy_program_keep(qy_program *program, const void *data, size_t size) {
    if (program->status != QY_OK) return NULL;
    return checked(program, qy_duplicate(program->arena, data, size));
}

static qy_status push_slot(qy_program *program, qy_slot_info slot) {
    QY_TRY(program->status);
    QY_PUSH(program->slots, program->arena, program->err, slot);
    return QY_OK;
}

static qy_slot add_slot(qy_program *program, qy_slot_info slot) {
    return qy_program_note(program, push_slot(program, slot)) ? program->slots.count - 1
                                                              : QY_NO_SLOT;
}

qy_program qy_program_make(qy_arena *arena, qy_error *err) {
    qy_program program = {.arena = arena, .err = err};
    add_slot(&program, (qy_slot_info){0}); // QY_NO_SLOT
    return program;
}

qy_slot qy_slot_borrow(qy_program *program, const void *data) {
    return data ? add_slot(program, (qy_slot_info){.data = (void *)data}) : QY_NO_SLOT;
}

qy_slot qy_slot_new(qy_program *program, size_t size) {
    if (program->on_refresh) return qy_slot_borrow(program, qy_program_alloc(program, size, 1));
    return add_slot(program, (qy_slot_info){.size = qy_whole_lines(QY_MAX(size, 1))});
}

qy_slot qy_slot_optional(qy_program *program, size_t size) {
    return add_slot(program, (qy_slot_info){qy_whole_lines(QY_MAX(size, 1)), .optional = true});
}

void qy_slot_pin(qy_program *program, qy_slot slot) {
    if (slot) program->slots.at[slot].last_task = INT_MAX;
}

void qy_need_scratch(qy_program *program, size_t size) {
    program->scratch_size = QY_MAX(program->scratch_size, size);
}

static qy_status push_task(qy_program *program, qy_task task) {
    QY_TRY(program->status);
    for (int i = 0; i < task.n_slots; i++) {
        qy_slot_info *slot = &program->slots.at[task.slots[i]];
        slot->last_task = QY_MAX(slot->last_task, program->tasks.count);
    }
    QY_PUSH(program->tasks, program->arena, program->err, task);
    return QY_OK;
}

void qy_emit(qy_program *program, const qy_task_kind *kind, void *state, const qy_slot *slots,
             int n_slots) {
    const qy_task task = {
        .kind = kind,
        .node = program->node,
        .state = state,
        .slots = qy_program_keep(program, slots, n_slots * sizeof *slots),
        .data = qy_program_alloc(program, n_slots, sizeof(void *)),
        .n_slots = n_slots,
        .on_refresh = program->on_refresh,
    };
    qy_program_note(program, push_task(program, task));
}

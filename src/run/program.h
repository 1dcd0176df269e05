// What a graph is lowered into: a flat list of tasks, each one kernel call, over slots of memory.
// A slot lives from the first task that names it to the last, and placing gives slots whose lives
// do not overlap the same memory.
//
// A program keeps its first failure and ignores all that is added afterwards, so lowering checks
// once, at its end.
#pragma once

#include "backend/cpu/kernels.h"
#include "run/run.h"

typedef int qy_slot;
enum { QY_NO_SLOT }; // its data is NULL

// What a running task has to work with.
typedef struct {
    const qy_kernels *kernels;
    qy_team team;
    qy_forward_options options; // of the latest forward pass
    qy_peers peers;
    qy_error *err;
} qy_context;

// `data` has the memory of each slot that the task was given.
typedef qy_status qy_task_function(void *state, void *const *data, const qy_context *context);

typedef struct {
    const char *name;
    qy_task_function *run;
    bool in_place; // the first slot may take over the memory of the second
} qy_task_kind;

typedef struct {
    const qy_task_kind *kind;
    const qy_node *node; // for messages; may be NULL
    void *state;
    const qy_slot *slots;
    void **data;
    int n_slots;
    bool on_refresh; // runs only in the first pass after qy_run_refresh
} qy_task;

typedef struct {
    size_t size;
    void *data;    // from the start if the memory is not the pool's; otherwise after placing
    int last_task; // INT_MAX if it must outlive the pass
    bool optional;
} qy_slot_info;

typedef struct {
    qy_arena *arena;
    qy_error *err;
    qy_status status;

    // For the tasks to come.
    const qy_node *node;
    bool on_refresh;

    QY_LIST(qy_task) tasks;
    QY_LIST(qy_slot_info) slots;
    size_t scratch_size;
} qy_program;

qy_program qy_program_make(qy_arena *arena, qy_error *err);
// Records a failure unless there is one already, and returns whether all is still well.
bool qy_program_note(qy_program *program, qy_status status);

// Zeroed memory, or a copy, that lasts as long as the program. NULL once the program has failed.
void *qy_program_alloc(qy_program *program, size_t count, size_t size);
void *qy_program_keep(qy_program *program, const void *data, size_t size);

// Holds anything until its first task writes it. What a task that runs on refresh writes, stays.
qy_slot qy_slot_new(qy_program *program, size_t size);
qy_slot qy_slot_borrow(qy_program *program, const void *data);
// For an output that its task can do without: if no later task names it, its data is NULL.
qy_slot qy_slot_optional(qy_program *program, size_t size);
// Keeps the slot's contents from its first task to the end of the list.
void qy_slot_pin(qy_program *program, qy_slot slot);

void qy_need_scratch(qy_program *program, size_t size);

void qy_emit(qy_program *program, const qy_task_kind *kind, void *state, const qy_slot *slots,
             int n_slots);
#define QY_EMIT(program, kind, state, ...)                                                         \
    qy_emit(program, kind, state, (qy_slot[]){__VA_ARGS__},                                        \
            sizeof((qy_slot[]){__VA_ARGS__}) / sizeof(qy_slot))

// Gives every slot and task its memory.
qy_status qy_program_place(qy_program *program);

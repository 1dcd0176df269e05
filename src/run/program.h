// What a graph is lowered into: a flat list of launches over slots of a device's memory.
//
// Most slots are temporary. Such a slot lives from the first launch that names it to the last, and
// slots whose lives do not overlap get the same memory. The others last as long as the program, and
// either are the device's alone or mirror an array of the host's.
//
// A program keeps its first failure and ignores all that is added afterwards, so lowering checks
// once, at its end.
#pragma once

#include "backend/backend.h"
#include "base/map.h"

typedef int qy_slot;
enum { QY_NO_SLOT }; // an argument that is left out

// When an array is copied between the host and its mirror.
typedef enum {
    QY_READ = 1 << 0,     // to the device, on refresh
    QY_WRITTEN = 1 << 1,  // to the host, on sync
    QY_FED = 1 << 2,      // to the device, before each submission
    QY_RETURNED = 1 << 3, // to the host, after each
    QY_INPUT = 1 << 4,    // to the device, before each forward pass or ahead of it
    QY_UPDATED = QY_READ | QY_WRITTEN,
    QY_EXCHANGED = QY_FED | QY_RETURNED | QY_INPUT,
} qy_transfer;

typedef struct {
    qy_device_buffer buffer; // has its size from the start, and its memory after placing
    enum { QY_TEMPORARY, QY_OPTIONAL, QY_LASTING, QY_MIRROR, QY_PART } kind;
    int last_launch; // that names it
    void *host;      // of a mirror
    qy_transfer transfer;
    qy_slot whole; // of a part
} qy_slot_info;

// A launch before its slots have memory.
typedef struct {
    qy_launch launch;
    const qy_slot *slots;
} qy_draft_launch;

typedef struct {
    qy_device *device; // whose arena holds the program
    qy_error *err;
    qy_status status;

    // For the launches to come.
    const qy_node *node;
    bool on_refresh; // they prepare what outlasts a pass, and name no temporary slot

    QY_LIST(qy_draft_launch) refreshes, drafts;
    QY_LIST(qy_slot_info) slots;
    qy_map mirrors; // by the host's address

    // After placing: the refreshes, and then the others.
    qy_launch *launches;
    qy_executable *executable;
    struct qy_fallback *fallback; // if the device does not support them all
    QY_LIST(qy_slot) exchanged;   // the mirrors that are copied for each submission
} qy_program;

qy_program qy_program_make(qy_device *device, qy_error *err);
// Records a failure unless there is one already, and returns whether all is still well.
bool qy_program_note(qy_program *program, qy_status status);

// Zeroed host memory, or a copy, that lasts as long as the program. NULL once it has failed.
void *qy_program_alloc(qy_program *program, size_t count, size_t size);
void *qy_program_keep(qy_program *program, const void *data, size_t size);

// A temporary slot holds anything until its first launch writes it.
qy_slot qy_slot_new(qy_program *program, size_t size);
// For an output that its launch can do without: if no later launch names it, it is left out.
qy_slot qy_slot_optional(qy_program *program, size_t size);
// Starts as zeros, and keeps its contents from pass to pass.
qy_slot qy_slot_lasting(qy_program *program, size_t size);
// One array always gives the same slot, and NULL gives none.
qy_slot qy_slot_mirror(qy_program *program, const void *host, size_t size, qy_transfer transfer);
#define QY_MIRROR(program, array, count, transfer)                                                 \
    qy_slot_mirror(program, array, (size_t)(count) * sizeof *(array), transfer)
// Some bytes of a slot that is not temporary.
qy_slot qy_slot_part(qy_program *program, qy_slot whole, size_t offset, size_t size);
// Makes any slot a mirror, if it is none yet, and returns the host's array.
void *qy_slot_expose(qy_program *program, qy_slot slot, qy_transfer transfer);
// After placing. The array must have one.
qy_device_buffer qy_mirror_of(const qy_program *program, const void *host);

// Copies the descriptor.
void qy_emit(qy_program *program, qy_kernel_id kernel, const void *descriptor, size_t size,
             const qy_slot *slots, int n_slots);
#define QY_EMIT(program, kernel, descriptor, ...)                                                  \
    qy_emit(program, QY_KERNEL_##kernel, descriptor, sizeof *(descriptor),                         \
            (qy_slot[]){__VA_ARGS__}, sizeof((qy_slot[]){__VA_ARGS__}) / sizeof(qy_slot))

// place.c: gives every slot its memory, and prepares the launches.
qy_status qy_program_place(qy_program *program);

// submit.c
qy_status qy_program_prepare(qy_program *program, int count, qy_error *err);
// Copies the mirrors that are shared in this way, in its direction.
qy_status qy_program_copy(const qy_program *program, qy_transfer which, qy_error *err);
// Runs launches [begin, end) of the placed program, and does not wait for them.
qy_status qy_program_submit(const qy_program *program, int begin, int end, qy_error *err);

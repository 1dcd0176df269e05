// Places a program's temporary slots in one pool, by walking the launches as an allocator would: a
// slot takes the smallest hole that fits when it is first named, and leaves a hole after it is last
// named.
#include "run/program.h"

#include <string.h>

typedef struct {
    size_t start, size;
} span;

typedef enum { UNBORN, ALIVE, GONE, UNWANTED } phase;

typedef struct {
    const qy_slot_info *slots;
    size_t *start; // by slot
    phase *phase;  // by slot
    span *holes;   // in order, and never touching
    int n_holes;
    size_t size;
} pool;

// Whole cache lines, and never none.
static size_t room_for(const qy_slot_info *slot) {
    return (QY_MAX(slot->buffer.size, 1) + 63) & ~(size_t)63;
}

static void remove_hole(pool *p, int at) {
    p->n_holes--;
    memmove(p->holes + at, p->holes + at + 1, (p->n_holes - at) * sizeof(span));
}

// Returns the index of a hole of at least `size`, growing the pool if there is none.
static int find_hole(pool *p, size_t size) {
    int best = -1;
    for (int i = p->n_holes - 1; i >= 0 && (best < 0 || p->holes[best].size > size); i--)
        if (p->holes[i].size >= size && (best < 0 || p->holes[i].size < p->holes[best].size))
            best = i;
    if (best >= 0) return best;
    const int end = p->n_holes - 1;
    if (end < 0 || p->holes[end].start + p->holes[end].size < p->size)
        p->holes[p->n_holes++].start = p->size;
    span *last = &p->holes[p->n_holes - 1];
    last->size = size;
    p->size = last->start + size;
    return p->n_holes - 1;
}

static void acquire(pool *p, qy_slot slot) {
    const size_t size = room_for(&p->slots[slot]);
    const int at = find_hole(p, size);
    span *hole = &p->holes[at];
    p->start[slot] = hole->start;
    p->phase[slot] = ALIVE;
    *hole = (span){hole->start + size, hole->size - size};
    if (hole->size == 0) remove_hole(p, at);
}

static void join_if_touching(pool *p, int at) {
    if (at < 0 || at + 1 >= p->n_holes) return;
    if (p->holes[at].start + p->holes[at].size != p->holes[at + 1].start) return;
    p->holes[at].size += p->holes[at + 1].size;
    remove_hole(p, at + 1);
}

static void release(pool *p, qy_slot slot) {
    int at = p->n_holes++;
    for (; at > 0 && p->holes[at - 1].start > p->start[slot]; at--) p->holes[at] = p->holes[at - 1];
    p->holes[at] = (span){p->start[slot], room_for(&p->slots[slot])};
    p->phase[slot] = GONE;
    join_if_touching(p, at);
    join_if_touching(p, at - 1);
}

static bool is_unborn(const pool *p, qy_slot slot) {
    const bool pooled = p->slots[slot].kind == QY_TEMPORARY || p->slots[slot].kind == QY_OPTIONAL;
    return pooled && p->phase[slot] == UNBORN;
}

static void hand_over(pool *p, qy_slot from, qy_slot to, int launch) {
    if (p->phase[from] != ALIVE || !is_unborn(p, to) || p->slots[from].last_launch != launch)
        return;
    if (room_for(&p->slots[from]) != room_for(&p->slots[to])) return;
    p->start[to] = p->start[from];
    p->phase[to] = ALIVE;
    p->phase[from] = GONE;
}

static void walk(pool *p, const qy_draft_launch *draft, int index) {
    const qy_slot *slots = draft->slots;
    const int count = draft->launch.n_arguments;
    for (int i = 0; i < count; i++) {
        const qy_slot_info *slot = &p->slots[slots[i]];
        if (slot->kind == QY_OPTIONAL && slot->last_launch == index && is_unborn(p, slots[i]))
            p->phase[slots[i]] = UNWANTED;
    }
    if (qy_works_in_place(draft->launch.kernel)) hand_over(p, slots[1], slots[0], index);
    for (int i = 0; i < count; i++)
        if (is_unborn(p, slots[i])) acquire(p, slots[i]);
    for (int i = 0; i < count; i++)
        if (p->phase[slots[i]] == ALIVE && p->slots[slots[i]].last_launch == index)
            release(p, slots[i]);
}

// Slots that last go after the pool, in the same memory.
static qy_status place_slots(qy_program *program, qy_arena *scratch, qy_error *err) {
    qy_device *device = program->device;
    qy_slot_info *slots = program->slots.at;
    pool p = {.slots = slots};
    QY_NEW(p.start, scratch, program->slots.count, err);
    QY_NEW(p.phase, scratch, program->slots.count, err);
    QY_NEW(p.holes, scratch, program->slots.count + 1, err);
    for (int i = 0; i < program->drafts.count; i++) walk(&p, &program->drafts.at[i], i);
    for (int i = 0; i < program->slots.count; i++) {
        if (slots[i].kind != QY_LASTING) continue;
        p.start[i] = p.size;
        p.phase[i] = ALIVE;
        p.size += room_for(&slots[i]);
    }

    qy_memory *memory;
    QY_TRY(device->backend->allocate(device, p.size, &memory, err));
    for (int i = 1; i < program->slots.count; i++) {
        qy_device_buffer *buffer = &slots[i].buffer;
        const qy_device_buffer *whole = &slots[slots[i].whole].buffer;
        if (slots[i].kind == QY_MIRROR)
            QY_TRY(
                device->backend->mirror(device, slots[i].host, buffer->size, &buffer->memory, err));
        else if (slots[i].kind == QY_PART)
            *buffer =
                (qy_device_buffer){whole->memory, whole->offset + buffer->offset, buffer->size};
        else if (p.phase[i] == ALIVE || p.phase[i] == GONE)
            *buffer = (qy_device_buffer){memory, p.start[i], buffer->size};
        if (slots[i].transfer & QY_EXCHANGED) QY_PUSH(program->exchanged, device->arena, err, i);
    }
    return QY_OK;
}

static qy_status bind_launches(qy_program *program, qy_error *err) {
    const int first = program->refreshes.count, count = first + program->drafts.count;
    QY_NEW(program->launches, program->device->arena, count, err);
    for (int i = 0; i < count; i++) {
        const qy_draft_launch *draft =
            i < first ? &program->refreshes.at[i] : &program->drafts.at[i - first];
        qy_device_buffer *arguments;
        QY_NEW(arguments, program->device->arena, draft->launch.n_arguments, err);
        for (int k = 0; k < draft->launch.n_arguments; k++)
            arguments[k] = program->slots.at[draft->slots[k]].buffer;
        program->launches[i] = draft->launch;
        program->launches[i].arguments = arguments;
    }
    return qy_program_prepare(program, count, err);
}

qy_status qy_program_place(qy_program *program) {
    QY_TRY(program->status);
    qy_arena scratch = qy_arena_make(program->device->arena->allocator);
    const qy_status status = place_slots(program, &scratch, program->err);
    qy_arena_destroy(&scratch);
    QY_TRY(status);
    return bind_launches(program, program->err);
}

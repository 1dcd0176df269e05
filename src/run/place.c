// Places a program's slots in one pool, by walking the tasks as an allocator would: a slot takes
// the smallest hole that fits when it is first named, and leaves a hole after it is last named.
#include "run/program.h"

#include <string.h>
#include <sys/mman.h>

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
    span *last = p->n_holes ? &p->holes[p->n_holes - 1] : NULL;
    if (!last || last->start + last->size < p->size) {
        last = &p->holes[p->n_holes++];
        last->start = p->size;
    }
    last->size = size;
    p->size = last->start + size;
    return p->n_holes - 1;
}

static void acquire(pool *p, qy_slot slot) {
    const size_t size = p->slots[slot].size;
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
    p->holes[at] = (span){p->start[slot], p->slots[slot].size};
    p->phase[slot] = GONE;
    join_if_touching(p, at);
    join_if_touching(p, at - 1);
}

static void hand_over(pool *p, qy_slot from, qy_slot to, int task) {
    if (p->phase[from] != ALIVE || p->phase[to] != UNBORN) return;
    if (p->slots[from].last_task != task || p->slots[from].size != p->slots[to].size) return;
    p->start[to] = p->start[from];
    p->phase[to] = ALIVE;
    p->phase[from] = GONE;
}

static void walk(pool *p, const qy_task *task, int index) {
    const qy_slot *slots = task->slots;
    for (int i = 0; i < task->n_slots; i++) {
        const qy_slot_info *slot = &p->slots[slots[i]];
        if (slot->optional && slot->last_task == index && p->phase[slots[i]] == UNBORN)
            p->phase[slots[i]] = UNWANTED;
    }
    if (task->kind->in_place) hand_over(p, slots[1], slots[0], index);
    for (int i = 0; i < task->n_slots; i++)
        if (p->slots[slots[i]].size && p->phase[slots[i]] == UNBORN) acquire(p, slots[i]);
    for (int i = 0; i < task->n_slots; i++)
        if (p->phase[slots[i]] == ALIVE && p->slots[slots[i]].last_task == index)
            release(p, slots[i]);
}

// Passes stream through far more memory than the TLB covers in small pages. This is only advice.
static void ask_for_huge_pages(uint8_t *memory, size_t size) {
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGE = 2 << 20 };
    const size_t gap = -(uintptr_t)memory % HUGE_PAGE;
    if (size >= gap + HUGE_PAGE)
        madvise(memory + gap, (size - gap) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)memory, (void)size;
#endif
}

static qy_status place(qy_program *program, qy_arena *scratch, qy_error *err) {
    pool p = {.slots = program->slots.at};
    QY_NEW(p.start, scratch, program->slots.count, err);
    QY_NEW(p.phase, scratch, program->slots.count, err);
    QY_NEW(p.holes, scratch, program->slots.count + 1, err);
    for (int i = 0; i < program->tasks.count; i++) walk(&p, &program->tasks.at[i], i);

    uint8_t *memory;
    QY_NEW(memory, program->arena, p.size, err);
    ask_for_huge_pages(memory, p.size);
    for (int i = 0; i < program->slots.count; i++)
        if (p.phase[i] == ALIVE || p.phase[i] == GONE)
            program->slots.at[i].data = memory + p.start[i];
    for (int i = 0; i < program->tasks.count; i++) {
        const qy_task *task = &program->tasks.at[i];
        for (int j = 0; j < task->n_slots; j++) task->data[j] = p.slots[task->slots[j]].data;
    }
    return QY_OK;
}

qy_status qy_program_place(qy_program *program) {
    QY_TRY(program->status);
    qy_arena scratch = qy_arena_make(program->arena->allocator);
    const qy_status status = place(program, &scratch, program->err);
    qy_arena_destroy(&scratch);
    return status;
}

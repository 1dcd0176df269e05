// Memory that is released all at once, together with whatever else was acquired alongside it.
#pragma once

#include "base/error.h"
#include "base/size.h"

typedef struct {
    qy_allocator allocator;
    struct qy_block *blocks;
    struct qy_cleanup *cleanups;
    uint8_t *spare; // the unused end of the newest pooled block
    size_t n_spare;
} qy_arena;

// Cannot fail: blocks come on first use. A caller's own allocator sees every request singly.
qy_arena qy_arena_make(qy_allocator allocator);
// Runs the cleanups, newest first, and releases the memory. The arena can be used again.
void qy_arena_destroy(qy_arena *arena);

// These return NULL when memory runs out or a size overflows, and never otherwise, even for a count
// of 0. Memory is zeroed, and aligned to a cache line from 256 bytes up.
void *qy_alloc(qy_arena *arena, size_t count, size_t size);
void *qy_duplicate(qy_arena *arena, const void *data, size_t size);
char *qy_strdup(qy_arena *arena, const char *text);
char *qy_strndup(qy_arena *arena, const char *text, size_t length);
char *qy_sprintf(qy_arena *arena, const char *format, ...) QY_PRINTF(2);

// Has the arena call `cleanup(thing)` when it is destroyed. On failure, calls it at once.
qy_status qy_arena_defer(qy_arena *arena, void (*cleanup)(void *), void *thing, qy_error *err);

// For an object that lives in its own arena, which must be its first member.
void *qy_owner_create(qy_allocator allocator, size_t size);
void qy_owner_destroy(void *owner);

// Points `pointer` at `count` zeroed elements, or returns from the calling function.
#define QY_NEW(pointer, arena, count, err)                                                         \
    do {                                                                                           \
        (pointer) = qy_alloc(arena, (size_t)(count), sizeof *(pointer));                           \
        if (!(pointer)) return qy_no_memory(err);                                                  \
    } while (0)

// A growing array; all zeros is an empty one. Pushing may move the items.
#define QY_LIST(type)                                                                              \
    struct {                                                                                       \
        __typeof__(type) *at;                                                                      \
        int count, capacity;                                                                       \
    }

// Appends the item given last, or returns from the calling function.
#define QY_PUSH(list, arena, err, ...)                                                             \
    do {                                                                                           \
        void *items_ =                                                                             \
            qy_make_room(arena, (list).at, (list).count, &(list).capacity, sizeof *(list).at);     \
        if (!items_) return qy_no_memory(err);                                                     \
        (list).at = items_;                                                                        \
        (list).at[(list).count] = __VA_ARGS__;                                                     \
        (list).count++;                                                                            \
    } while (0)

// Past the last item of a list. An empty one may have a null pointer, to which nothing may be
// added.
#define QY_END(list) ((list).count ? (list).at + (list).count : (list).at)

void *qy_make_room(qy_arena *arena, void *items, int count, int *capacity, size_t size);

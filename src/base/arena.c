// Small requests share pooled blocks, and large ones get a block each.
#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Under AddressSanitizer every request is a block of its own, so that overruns are seen.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define UNPOOLED
#endif
#endif

enum { CACHE_LINE = 64, LARGE = 256, POOL = 64 << 10 };

struct qy_block {
    alignas(max_align_t) struct qy_block *next;
};

struct qy_cleanup {
    void (*run)(void *);
    void *thing;
    struct qy_cleanup *next;
};

qy_arena qy_arena_make(qy_allocator allocator) { return (qy_arena){.allocator = allocator}; }

void qy_arena_destroy(qy_arena *arena) {
    const qy_arena old = *arena; // `arena` may lie in one of its own blocks
    *arena = qy_arena_make(old.allocator);
    for (const struct qy_cleanup *c = old.cleanups; c; c = c->next) c->run(c->thing);
    for (struct qy_block *block = old.blocks, *next; block; block = next) {
        next = block->next;
        if (old.allocator.allocate)
            old.allocator.release(old.allocator.context, block);
        else
            free(block);
    }
}

// calloc leaves large blocks untouched, so pages that nobody writes cost nothing.
static uint8_t *add_block(qy_arena *arena, size_t size) {
    const qy_allocator *own = &arena->allocator;
    const size_t total = sizeof(struct qy_block) + size;
    struct qy_block *block = own->allocate ? own->allocate(own->context, total) : calloc(1, total);
    if (!block) return NULL;
    if (own->allocate) memset(block, 0, total);
    block->next = arena->blocks;
    arena->blocks = block;
    return (uint8_t *)(block + 1);
}

static size_t gap_to(const uint8_t *at, size_t alignment) { return -(uintptr_t)at % alignment; }

static bool pools(const qy_arena *arena, size_t size) {
#ifdef UNPOOLED
    (void)arena, (void)size;
    return false;
#else
    return !arena->allocator.allocate && size <= POOL / 8;
#endif
}

void *qy_alloc(qy_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) return NULL;
    const size_t alignment = bytes >= LARGE ? CACHE_LINE : alignof(max_align_t);
    if (!pools(arena, bytes)) {
        uint8_t *start = add_block(arena, bytes + alignment - alignof(max_align_t));
        return start ? start + gap_to(start, alignment) : NULL;
    }
    if (arena->n_spare < bytes + alignment) {
        uint8_t *fresh = add_block(arena, POOL);
        if (!fresh) return NULL;
        arena->spare = fresh;
        arena->n_spare = POOL;
    }
    const size_t gap = gap_to(arena->spare, alignment);
    uint8_t *start = arena->spare + gap;
    arena->spare = start + bytes;
    arena->n_spare -= gap + bytes;
    return start;
}

void *qy_duplicate(qy_arena *arena, const void *data, size_t size) {
    void *copy = qy_alloc(arena, size, 1);
    if (copy && size) memcpy(copy, data, size);
    return copy;
}

char *qy_strdup(qy_arena *arena, const char *text) { return qy_strndup(arena, text, strlen(text)); }

char *qy_strndup(qy_arena *arena, const char *text, size_t length) {
    char *copy = qy_alloc(arena, length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

char *qy_sprintf(qy_arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = length < 0 ? NULL : qy_alloc(arena, (size_t)length + 1, 1);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

qy_status qy_arena_defer(qy_arena *arena, void (*cleanup)(void *), void *thing, qy_error *err) {
    struct qy_cleanup *entry = qy_alloc(arena, 1, sizeof *entry);
    if (!entry) {
        cleanup(thing);
        return qy_no_memory(err);
    }
    *entry = (struct qy_cleanup){cleanup, thing, arena->cleanups};
    arena->cleanups = entry;
    return QY_OK;
}

void *qy_owner_create(qy_allocator allocator, size_t size) {
    qy_arena arena = qy_arena_make(allocator);
    qy_arena *owner = qy_alloc(&arena, 1, size);
    if (owner) *owner = arena;
    return owner;
}

void qy_owner_destroy(void *owner) {
    if (owner) qy_arena_destroy(owner);
}

void *qy_make_room(qy_arena *arena, void *items, int count, int *capacity, size_t size) {
    if (count < *capacity) return items;
    if (count > INT_MAX / 2) return NULL;
    const int larger = QY_MAX(2 * count, 8);
    void *moved = qy_alloc(arena, (size_t)larger, size);
    if (!moved) return NULL;
    if (count) memcpy(moved, items, (size_t)count * size);
    *capacity = larger;
    return moved;
}

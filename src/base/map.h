// Pointers by name. All zeros is an empty map. Keys are borrowed.
#pragma once

#include "base/arena.h"

typedef struct {
    struct qy_map_slot *slots;
    size_t count, capacity;
} qy_map;

// NULL if absent.
void *qy_map_get(const qy_map *map, const char *key);
qy_status qy_map_put(qy_map *map, qy_arena *arena, const char *key, void *value, qy_error *err);

// Enters and returns `wanted`, or `wanted_2`, `wanted_3`... if the map has that name already.
qy_status qy_map_claim(qy_map *names, qy_arena *arena, const char *wanted, const char **out,
                       qy_error *err);

// FNV-1a. Start with QY_HASH_SEED, and pass the result on to hash more.
#define QY_HASH_SEED UINT64_C(0xcbf29ce484222325)
uint64_t qy_hash(uint64_t hash, const void *data, size_t size);

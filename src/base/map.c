// Open addressing, at most half full.
#include "base/map.h"

#include <string.h>

struct qy_map_slot {
    const char *key;
    void *value;
    size_t claims; // how often qy_map_claim has numbered this name, so that it need not count again
};

uint64_t qy_hash(uint64_t hash, const void *data, size_t size) {
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static struct qy_map_slot *slot_for(const qy_map *map, const char *key) {
    const uint64_t hash = qy_hash(QY_HASH_SEED, key, strlen(key));
    size_t at = (size_t)(hash ^ hash >> 32) & (map->capacity - 1);
    while (map->slots[at].key && strcmp(map->slots[at].key, key) != 0)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

void *qy_map_get(const qy_map *map, const char *key) {
    return map->capacity ? slot_for(map, key)->value : NULL;
}

static qy_status grow(qy_map *map, qy_arena *arena, qy_error *err) {
    qy_map larger = {.count = map->count, .capacity = QY_MAX(2 * map->capacity, 16)};
    QY_NEW(larger.slots, arena, larger.capacity, err);
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key) *slot_for(&larger, map->slots[i].key) = map->slots[i];
    *map = larger;
    return QY_OK;
}

qy_status qy_map_put(qy_map *map, qy_arena *arena, const char *key, void *value, qy_error *err) {
    if (2 * map->count >= map->capacity) QY_TRY(grow(map, arena, err));
    struct qy_map_slot *slot = slot_for(map, key);
    map->count += !slot->key;
    slot->key = key;
    slot->value = value;
    return QY_OK;
}

qy_status qy_map_claim(qy_map *names, qy_arena *arena, const char *wanted, const char **out,
                       qy_error *err) {
    char *name = qy_strdup(arena, wanted);
    while (name && qy_map_get(names, name))
        name = qy_sprintf(arena, "%s_%zu", wanted, ++slot_for(names, wanted)->claims + 1);
    if (!name) return qy_no_memory(err);
    *out = name;
    return qy_map_put(names, arena, name, name, err);
}

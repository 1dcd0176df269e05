#include "train/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/zip.h"
#include "train/checkpoint_v1.h"

static const char manifest_name[] = "manifest.json";

static void release_json(void *json) { json_decref(json); }

qy_status qy_keep_json(qy_arena *arena, json_t *json, qy_error *err) {
    return json ? qy_arena_defer(arena, release_json, json, err) : qy_no_memory(err);
}

// Stores.

// The spans of one key.
typedef struct {
    qy_saved_array whole;
    size_t done;
    const qy_saved_array *source;
} pieces;

// Gives what each span is a piece of, or NULL for one without a name.
static qy_status join_spans(const char *prefix, const qy_store *store, qy_arena *arena,
                            pieces ***out, qy_error *err) {
    qy_map by_key = {0};
    QY_NEW(*out, arena, store->spans.count, err);
    for (int i = 0; i < store->spans.count; i++) {
        const qy_span *span = &store->spans.at[i];
        if (!span->label.name) continue;
        const char *key = qy_sprintf(arena, "%s%s/%s", prefix, span->kind, span->label.name);
        if (!key) return qy_no_memory(err);
        pieces *p = qy_map_get(&by_key, key);
        if (!p) QY_NEW(p, arena, 1, err);
        p->whole = (qy_saved_array){key, span->label.origin, {0, p->whole.bytes.size + span->size}};
        QY_TRY(qy_map_put(&by_key, arena, key, (*out)[i] = p, err));
    }
    return QY_OK;
}

qy_status qy_checkpoint_add(qy_checkpoint *c, const char *prefix, const qy_store *store,
                            const uint8_t *snapshot, qy_error *err) {
    pieces **of;
    QY_TRY(join_spans(prefix, store, c->arena, &of, err));
    size_t at = 0;
    for (int i = 0; i < store->spans.count; at += store->spans.at[i++].size) {
        if (!of[i]) continue;
        const qy_span *span = &store->spans.at[i];
        const uint8_t *data = snapshot ? snapshot + at : span->data;
        qy_bytes *bytes = &of[i]->whole.bytes;
        const bool first = !bytes->data, alone = first && span->size == bytes->size;
        if (first) bytes->data = alone ? data : qy_alloc(c->arena, bytes->size, 1);
        if (!bytes->data) return qy_no_memory(err);
        if (first) QY_PUSH(c->arrays, c->arena, err, of[i]->whole);
        if (!alone) memcpy((uint8_t *)bytes->data + of[i]->done, data, span->size);
        of[i]->done += span->size;
    }
    return QY_OK;
}

static void offer(pieces *p, qy_saved_array *saved) {
    const qy_saved_array *wanted = &p->whole;
    if (!saved || saved->loaded || saved->origin != wanted->origin ||
        saved->bytes.size != wanted->bytes.size)
        return;
    const size_t kind = (size_t)(strrchr(wanted->key, '/') + 1 - wanted->key);
    if (strncmp(saved->key, wanted->key, kind) != 0) return;
    saved->loaded = true;
    p->source = saved;
}

static bool is_of_parameter(const qy_span *span) {
    static const char *const kinds[] = {"param", "mean", "square", "step_size"};
    for (size_t i = 0; i < QY_COUNT(kinds); i++)
        if (strcmp(span->kind, kinds[i]) == 0) return true;
    return false;
}

qy_status qy_checkpoint_load(qy_checkpoint *c, const char *prefix, const qy_store *store,
                             qy_error *err) {
    pieces **of;
    qy_map by_key = {0};
    QY_TRY(join_spans(prefix, store, c->arena, &of, err));
    for (int i = 0; i < c->arrays.count; i++) {
        c->arrays.at[i].loaded = false;
        QY_TRY(qy_map_put(&by_key, c->arena, c->arrays.at[i].key, &c->arrays.at[i], err));
    }
    for (int i = 0; i < store->spans.count; i++)
        if (of[i]) offer(of[i], qy_map_get(&by_key, of[i]->whole.key));
    for (int i = 0; i < store->spans.count; i++) {
        pieces *p = of[i];
        if (!p) continue;
        if (!p->source && !p->whole.origin)
            return qy_fail(err, QY_INVALID_DATA,
                           "is damaged (it lacks %s); remove it to start afresh", p->whole.key);
        for (int k = 0; !p->source && k < c->arrays.count; k++) offer(p, &c->arrays.at[k]);
        const qy_span *span = &store->spans.at[i];
        if (p->source) memcpy(span->data, p->source->bytes.data + p->done, span->size);
        p->done += span->size;
        // Version 1 fitted fewer kinds of parameter.
        c->replanned |= !p->source && !(c->version_1.data && is_of_parameter(span));
    }
    return QY_OK;
}

// Files.

qy_status qy_checkpoint_write(const qy_checkpoint *c, qy_buffer *out, qy_error *err) {
    qy_zip_member *members;
    QY_NEW(members, c->arena, 1 + c->arrays.count, err);
    json_t *manifest = json_pack("{si sO ss s{}}", "version", QY_CHECKPOINT_VERSION, "identity",
                                 c->identity, "rewrites", c->rewrites, "arrays");
    QY_TRY(qy_keep_json(c->arena, manifest, err));
    for (int i = 0; i < c->arrays.count; i++) {
        const qy_saved_array *array = &c->arrays.at[i];
        members[1 + i] = (qy_zip_member){array->key, array->bytes};
        if (json_object_set_new(json_object_get(manifest, "arrays"), array->key,
                                json_sprintf("%016" PRIx64, array->origin)) != 0)
            return qy_no_memory(err);
    }
    char *text = json_dumps(manifest, JSON_INDENT(1));
    if (!text) return qy_no_memory(err);
    members[0] = (qy_zip_member){manifest_name, {(const uint8_t *)text, strlen(text)}};
    const qy_status status = qy_zip_write(members, 1 + c->arrays.count, out, err);
    free(text);
    return status;
}

static qy_status read_member(qy_zip *zip, const char *name, qy_bytes *out, qy_error *err) {
    const int64_t index = zip ? qy_zip_find(zip, name) : -1;
    const qy_status status = index < 0 ? QY_INVALID_DATA : qy_zip_read(zip, index, out, err);
    if (status != QY_INVALID_DATA) return status;
    return qy_fail(err, status,
                   "is cut, damaged or no checkpoint (%.200s cannot be read); remove it to start "
                   "afresh",
                   name);
}

qy_status qy_checkpoint_read(qy_bytes bytes, qy_arena *arena, qy_checkpoint *out, qy_error *err) {
    *out = (qy_checkpoint){.arena = arena};
    if (qy_is_version_1(bytes)) return qy_version_1_open(bytes, out, err);
    qy_zip *zip = NULL;
    qy_bytes text;
    if (qy_zip_open(bytes, arena, &zip, err) == QY_OUT_OF_MEMORY) return QY_OUT_OF_MEMORY;
    QY_TRY(read_member(zip, manifest_name, &text, err));
    json_t *manifest = json_loadb((const char *)text.data, text.size, 0, NULL);
    if (manifest) QY_TRY(qy_keep_json(arena, manifest, err));
    const json_int_t version = json_integer_value(json_object_get(manifest, "version"));
    if (version > QY_CHECKPOINT_VERSION)
        return qy_fail(err, QY_INVALID_DATA,
                       "has version %lld, and this Quantry reads up to %d; upgrade Quantry",
                       version, QY_CHECKPOINT_VERSION);
    json_t *arrays = json_object_get(manifest, "arrays"), *origin;
    out->identity = json_object_get(manifest, "identity");
    out->rewrites = json_string_value(json_object_get(manifest, "rewrites"));
    if (version < 2 || !json_object_size(arrays) || !json_object_size(out->identity) ||
        !out->rewrites)
        return read_member(NULL, manifest_name, &text, err);
    const char *key;
    json_object_foreach(arrays, key, origin) {
        const char *digits = json_string_value(origin);
        qy_saved_array array = {key, digits ? strtoull(digits, NULL, 16) : 0};
        QY_TRY(read_member(zip, key, &array.bytes, err));
        QY_PUSH(out->arrays, arena, err, array);
    }
    return QY_OK;
}

// PyTorch's numbers for element types, and JSON that an arena owns.
#include "formats/pt2/schema.h"

#include <string.h>

static const int dtype_codes[] = {
    [QY_U8] = 1,   [QY_I8] = 2,   [QY_I16] = 3,  [QY_I32] = 4,   [QY_I64] = 5,
    [QY_F16] = 6,  [QY_F32] = 7,  [QY_F64] = 8,  [QY_BOOL] = 12, [QY_BF16] = 13,
    [QY_U16] = 28, [QY_U32] = 34, [QY_U64] = 35,
};

int pt2_dtype_code(qy_dtype dtype) { return dtype_codes[dtype]; }

bool pt2_dtype_of(const json_t *code, qy_dtype *out) {
    for (size_t i = 0; i < QY_COUNT(dtype_codes); i++) {
        if (dtype_codes[i] != json_integer_value(code)) continue;
        *out = (qy_dtype)i;
        return true;
    }
    return false;
}

json_t *pt2_at(const json_t *object, const char *path) {
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        object = json_object_getn(object, path, (size_t)(dot - path));
    return json_object_get(object, path);
}

const char *pt2_text(const json_t *object, const char *path) {
    const char *text = json_string_value(pt2_at(object, path));
    return text ? text : "";
}

static void release(void *json) { json_decref(json); }

qy_status pt2_own(json_t *json, qy_arena *arena, qy_error *err) {
    return json ? qy_arena_defer(arena, release, json, err) : qy_no_memory(err);
}

qy_status pt2_parse(qy_bytes text, qy_arena *arena, json_t **out, qy_error *err) {
    json_error_t cause;
    *out = json_loadb((const char *)text.data, text.size, 0, &cause);
    if (*out || json_error_code(&cause) == json_error_out_of_memory)
        return pt2_own(*out, arena, err);
    return qy_fail(err, QY_INVALID_MODEL, "damaged JSON at byte %d; save the program again",
                   cause.position);
}

qy_status pt2_print(const json_t *json, qy_arena *arena, qy_bytes *out, qy_error *err) {
    const size_t size = json_dumpb(json, NULL, 0, JSON_COMPACT);
    char *text;
    QY_NEW(text, arena, size + 1, err);
    if (size == 0 || json_dumpb(json, text, size, JSON_COMPACT) != size) return qy_no_memory(err);
    *out = (qy_bytes){(const uint8_t *)text, size};
    return QY_OK;
}

void *pt2_got(qy_builder *b, void *memory) {
    if (!memory && b->status == QY_OK) b->status = qy_no_memory(b->err);
    return memory;
}

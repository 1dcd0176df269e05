// Finds the program in the zip, and loads stored tensors through their strides on first use.
#include "formats/pt2/read/archive.h"

#include <string.h>

#include "formats/pt2/pt2.h"

static const char *const kinds[] = {"weights", "constants"};

static qy_status refuse_checkpoint(qy_error *err) {
    return qy_fail(
        err, QY_INVALID_MODEL,
        "is a pickled PyTorch checkpoint, which Quantry does not open. Load the model in "
        "Python and export it:\n"
        "    program = torch.export.export(model.eval(), (example_input,))\n"
        "    torch.export.save(program, \"model.pt2\")");
}

static qy_status refuse_old_archive(qy_error *err) {
    return qy_fail(err, QY_UNSUPPORTED,
                   "was saved by a PyTorch that pickles the weights; save it with 2.9 or later");
}

static bool ends_with(const char *text, const char *end) {
    const size_t length = strlen(text), wanted = strlen(end);
    return length >= wanted && strcmp(text + length - wanted, end) == 0;
}

// The member TOP/models/NAME.json. torch.export.save calls it "model"; other packagers need not.
static qy_status find_program(const qy_zip *zip, const char **out, qy_error *err) {
    *out = NULL;
    bool pickled = false;
    for (int64_t i = 0; i < qy_zip_count(zip); i++) {
        const char *name = qy_zip_name(zip, i), *slash = strchr(name, '/');
        if (ends_with(name, "serialized_exported_program.json")) return refuse_old_archive(err);
        pickled |= ends_with(name, "data.pkl");
        if (!slash || strncmp(slash, "/models/", 8) != 0 || !ends_with(name, ".json")) continue;
        if (!*out || ends_with(name, "/model.json")) *out = name;
    }
    if (*out) return QY_OK;
    if (pickled) return refuse_checkpoint(err);
    return qy_fail(err, QY_INVALID_MODEL,
                   "is a zip archive with no exported program in it; make one with "
                   "torch.export.save");
}

static qy_status read_member(pt2_archive *archive, const char *name, qy_bytes *out, qy_error *err) {
    if (!name) return qy_no_memory(err);
    const int64_t index = qy_zip_find(archive->zip, name);
    if (index < 0)
        return qy_fail(err, QY_INVALID_MODEL, "the archive lacks '%s'; save the program again",
                       name);
    const qy_status status = qy_zip_read(archive->zip, index, out, err);
    return status == QY_INVALID_DATA ? QY_INVALID_MODEL : status;
}

static qy_status read_json(pt2_archive *archive, const char *name, json_t **out, qy_error *err) {
    qy_bytes text;
    QY_TRY(read_member(archive, name, &text, err));
    return qy_error_at(err, pt2_parse(text, archive->arena, out, err), "member '%s'", name);
}

static qy_status check_schema(const json_t *program, qy_error *err) {
    const json_t *major = pt2_at(program, "schema_version.major");
    if (!json_is_integer(major))
        return qy_fail(err, QY_INVALID_MODEL, "the program has no schema version; save it again");
    const int64_t version = json_integer_value(major);
    if (version < PT2_SCHEMA_MAJOR) return refuse_old_archive(err);
    if (version == PT2_SCHEMA_MAJOR) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED,
                   "has schema version %" PRId64 " (torch %s), and Quantry reads version %d; "
                   "update Quantry, or export with an earlier PyTorch",
                   version, pt2_text(program, "torch_version"), PT2_SCHEMA_MAJOR);
}

static qy_status read_catalogues(pt2_archive *archive, const char *program, qy_error *err) {
    const char *model = strrchr(program, '/') + 1;
    const int length = (int)(strlen(model) - strlen(".json"));
    for (size_t i = 0; i < QY_COUNT(kinds); i++) {
        const char *stem =
            qy_sprintf(archive->arena, "%sdata/%s/%.*s", archive->folder, kinds[i], length, model);
        const char *pickle = stem ? qy_sprintf(archive->arena, "%s.pt", stem) : NULL;
        if (!pickle) return qy_no_memory(err);
        if (qy_zip_find(archive->zip, pickle) >= 0) return refuse_old_archive(err);
        const char *name = qy_sprintf(archive->arena, "%s_%s_config.json", stem, kinds[i]);
        QY_TRY(read_json(archive, name, &archive->catalogues[i], err));
    }
    return QY_OK;
}

qy_status pt2_archive_open(qy_bytes bytes, qy_arena *arena, pt2_archive *archive, qy_error *err) {
    *archive = (pt2_archive){.arena = arena};
    if (pt2_is_pickle(bytes)) return refuse_checkpoint(err);
    const qy_status opened = qy_zip_open(bytes, arena, &archive->zip, err);
    QY_TRY(opened == QY_INVALID_DATA ? QY_INVALID_MODEL : opened);
    const char *program;
    QY_TRY(find_program(archive->zip, &program, err));
    archive->folder = qy_strndup(arena, program, strcspn(program, "/") + 1);
    if (!archive->folder) return qy_no_memory(err);
    QY_TRY(read_json(archive, program, &archive->program, err));
    QY_TRY(check_schema(archive->program, err));
    return read_catalogues(archive, program, err);
}

// The bound keeps every sum of products of sizes and strides far from overflow.
static bool read_number(const json_t *record, int64_t *out) {
    const json_t *number = pt2_at(record, "as_int");
    *out = json_integer_value(number);
    return json_is_integer(number) && *out >= 0 && *out <= QY_MAX_ELEMENTS;
}

bool pt2_layout_of(const json_t *record, pt2_layout *out) {
    const json_t *sizes = pt2_at(record, "sizes"), *strides = pt2_at(record, "strides");
    if (!json_is_array(sizes) || json_array_size(sizes) > QY_MAX_RANK) return false;
    *out = (pt2_layout){.shape.rank = (int)json_array_size(sizes)};
    for (int axis = 0; axis < out->shape.rank; axis++)
        if (!read_number(json_array_get(sizes, axis), &out->shape.dim[axis]) ||
            !read_number(json_array_get(strides, axis), &out->stride[axis]))
            return false;
    qy_error ignored;
    return read_number(pt2_at(record, "storage_offset"), &out->offset) &&
           qy_shape_check(&out->shape, &ignored) == QY_OK;
}

int64_t pt2_position(const pt2_layout *layout, size_t element) {
    int64_t position = layout->offset, rest = (int64_t)element;
    for (int axis = layout->shape.rank - 1; axis >= 0; axis--) {
        position += rest % layout->shape.dim[axis] * layout->stride[axis];
        rest /= layout->shape.dim[axis];
    }
    return position;
}

// How many elements at a time lie next to each other, in order.
static size_t dense_run(const pt2_layout *layout) {
    int64_t run = 1;
    for (int axis = layout->shape.rank - 1; axis >= 0; axis--) {
        if (layout->shape.dim[axis] > 1 && layout->stride[axis] != run) break;
        run *= layout->shape.dim[axis];
    }
    return (size_t)run;
}

static qy_value *unpack(qy_builder *b, qy_dtype dtype, const pt2_layout *layout, qy_bytes payload) {
    const size_t count = qy_shape_count(&layout->shape), size = qy_stored_size(dtype);
    if (count > 0 && (size_t)pt2_position(layout, count - 1) >= payload.size / size)
        return pt2_reject(b, "has fewer bytes than its shape needs; save the program again, from "
                             "a model with real weights");
    const size_t run = dense_run(layout);
    if (count > 0 && run == count)
        return qy_stored_constant(b, dtype, layout->shape,
                                  payload.data + (size_t)layout->offset * size);
    qy_value *value = qy_constant(b, dtype, layout->shape, NULL);
    for (size_t i = 0; value && i < count; i += run) {
        const uint8_t *stored = payload.data + (size_t)pt2_position(layout, i) * size;
        if (qy_is_float(dtype))
            qy_load_floats(dtype, stored, run, (float *)value->data + i);
        else
            qy_load_ints(dtype, stored, run, (int64_t *)value->data + i);
    }
    return value;
}

static qy_status read_payload(pt2_archive *archive, const char *member, qy_bytes **out,
                              qy_error *err) {
    *out = qy_map_get(&archive->payloads, member);
    if (*out) return QY_OK;
    QY_NEW(*out, archive->arena, 1, err);
    QY_TRY(read_member(archive, member, *out, err));
    return qy_map_put(&archive->payloads, archive->arena, member, *out, err);
}

static qy_status load(pt2_archive *archive, qy_builder *b, const char *kind, const json_t *entry,
                      qy_value **out) {
    qy_error *err = b->err;
    const json_t *record = pt2_at(entry, "tensor_meta");
    pt2_layout layout;
    qy_dtype dtype;
    if (json_is_true(pt2_at(entry, "use_pickle")))
        return qy_fail(err, QY_UNSUPPORTED, "is a pickled object; export with plain tensors");
    if (!pt2_layout_of(record, &layout))
        return qy_fail(err, QY_INVALID_MODEL, "has a damaged shape, or one over the limits");
    if (!pt2_dtype_of(pt2_at(record, "dtype"), &dtype))
        return qy_fail(err, QY_UNSUPPORTED, "is complex, or of an 8-bit float type");

    qy_bytes text, *payload;
    QY_TRY(pt2_print(record, archive->arena, &text, err));
    const char *member = qy_sprintf(archive->arena, "%sdata/%s/%s", archive->folder, kind,
                                    pt2_text(entry, "path_name"));
    const char *key = member ? qy_sprintf(archive->arena, "%s%s", member, text.data) : NULL;
    if (!key) return qy_no_memory(err);
    *out = qy_map_get(&archive->tensors, key);
    if (*out) return QY_OK;
    QY_TRY(read_payload(archive, member, &payload, err));
    *out = unpack(b, dtype, &layout, *payload);
    QY_TRY(b->status);
    return qy_map_put(&archive->tensors, archive->arena, key, *out, err);
}

// Releases differ in which catalogue lists a buffer.
qy_value *pt2_archive_tensor(pt2_archive *archive, qy_builder *b, const char *name) {
    for (size_t i = 0; b->status == QY_OK && i < QY_COUNT(kinds); i++) {
        const json_t *entry = json_object_get(pt2_at(archive->catalogues[i], "config"), name);
        if (!entry) continue;
        qy_value *value = NULL;
        b->status =
            qy_error_at(b->err, load(archive, b, kinds[i], entry, &value), "tensor '%s'", name);
        qy_set_name(b, value, name);
        return b->status == QY_OK ? value : NULL;
    }
    return pt2_reject(b, "the archive lacks tensor '%s'; save the program again", name);
}

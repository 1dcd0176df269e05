// Chooses a file's format, and reads it at sizes that it accepts.
#include "formats/formats.h"

#include <string.h>

#include "base/file.h"

// ONNX has no magic number, so it is asked last.
static const qy_file_format *const formats[] = {
    &qy_tflite_format, &qy_c_array_format, &qy_pt2_format, &qy_encodings_format, &qy_onnx_format,
};

// Files that a vendor's tool makes from one of ours.
static const struct {
    const char *extension, *advice;
} compiled[] = {
    {".pte", "write a .pt2, which ExecuTorch lowers to a .pte"},
    {".dlc", "write a .onnx, which Qualcomm's converter turns into a .dlc"},
};

qy_status qy_format_for_output(const char *path, const qy_file_format **out, qy_error *err) {
    for (size_t i = 0; i < QY_COUNT(compiled); i++)
        if (qy_has_extension(path, compiled[i].extension))
            return qy_fail(err, QY_INVALID_ARGUMENT, "%s", compiled[i].advice);
    qy_error_set(err, "cannot tell the format; end the name in one of");
    for (size_t i = 0; i < QY_COUNT(formats); i++) {
        *out = formats[i];
        if (qy_has_extension(path, formats[i]->extension)) return QY_OK;
        qy_error_set(err, "%s %s", err->message, formats[i]->extension);
    }
    return QY_INVALID_ARGUMENT;
}

qy_status qy_companion_path(const char *path, qy_arena *arena, const char **out, qy_error *err) {
    const qy_file_format *format;
    *out = NULL;
    QY_TRY(qy_format_for_output(path, &format, err));
    if (!format->companion) return QY_OK;
    const int stem = (int)(strlen(path) - strlen(format->extension));
    *out = qy_sprintf(arena, "%.*s%s", stem, path, format->companion->extension);
    return *out ? QY_OK : qy_no_memory(err);
}

// By content. A file too damaged for that goes by its name, so that its reader can say more.
static const qy_file_format *format_for_input(qy_bytes bytes, const char *path) {
    for (size_t i = 0; i < QY_COUNT(formats); i++)
        if (formats[i]->recognise && formats[i]->recognise(bytes)) return formats[i];
    for (size_t i = 0; path && i < QY_COUNT(formats); i++)
        if (formats[i]->read && qy_has_extension(path, formats[i]->extension)) return formats[i];
    return NULL;
}

static qy_status read_as(const qy_file_format *format, qy_bytes bytes,
                         const qy_read_options *options, qy_allocator allocator, qy_graph **out,
                         qy_error *err) {
    QY_TRY(qy_graph_create(allocator, out, err));
    qy_status status = qy_graph_add_file(*out, options->file, err);
    if (status == QY_OK) status = format->read(bytes, options, *out, err);
    if (status == QY_OK) status = qy_graph_tidy(*out, err);
    if (status == QY_OK) status = qy_graph_verify(*out, err);
    if (status == QY_OK && (*out)->outputs.count == 0)
        status = qy_fail(err, QY_INVALID_MODEL, "the model has no outputs; export it again");
    qy_graph_page_out(*out);
    if (status == QY_OK) return QY_OK;
    qy_graph_destroy(*out);
    *out = NULL;
    return status;
}

typedef struct {
    int64_t size;
    bool mattered;
} guess;

static qy_status guess_sizes(void *context, qy_graph *graph, qy_error *err) {
    guess *g = context;
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        for (int axis = 1; axis < port->shape.rank; axis++) {
            // A reader that knows the exported example's size has set it already.
            if (port->shape.dim[axis] >= 0 || port->value->shape.dim[axis] != 1) continue;
            port->value->shape.dim[axis] = g->size;
            g->mattered = true;
        }
        QY_TRY_AT(qy_shape_check(&port->value->shape, err), err, "input '%s'", port->name);
    }
    return QY_OK;
}

static qy_status read_by_guessing(const qy_file_format *format, qy_bytes bytes,
                                  const qy_read_options *options, qy_allocator allocator,
                                  qy_graph **out, qy_error *err) {
    static const int64_t sizes[] = {224, 256, 32, 28, 1};
    guess g = {sizes[0], false};
    qy_read_options guessing = *options;
    guessing.shape_inputs = guess_sizes;
    guessing.has_samples = NULL; // data would have given the sizes
    guessing.context = &g;
    const qy_status first = read_as(format, bytes, &guessing, allocator, out, err);
    if (first == QY_OK || first == QY_OUT_OF_MEMORY || !g.mattered) return first;

    for (size_t i = 1; i < QY_COUNT(sizes); i++) {
        qy_error ignored;
        g.size = sizes[i];
        if (read_as(format, bytes, &guessing, allocator, out, &ignored) == QY_OK) return QY_OK;
    }
    return qy_fail(err, first, "%s (with symbolic sizes taken as %" PRId64 "; --shape sets them)",
                   err->message, sizes[0]);
}

qy_status qy_read_model(qy_bytes bytes, const qy_read_options *options, qy_allocator allocator,
                        qy_graph **out, qy_error *err) {
    *out = NULL;
    if (bytes.size == 0) return qy_fail(err, QY_INVALID_MODEL, "the file is empty; save it again");
    const qy_file_format *format = format_for_input(bytes, options->path);
    if (!format)
        return qy_fail(err, QY_INVALID_MODEL,
                       "is not an ONNX, PyTorch .pt2 or TFLite model; export it as one of those");
    if (options->shape_inputs) return read_as(format, bytes, options, allocator, out, err);
    return read_by_guessing(format, bytes, options, allocator, out, err);
}

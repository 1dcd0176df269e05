// The two formats: a .tflite file, and its bytes as a C array for firmware.
#include <ctype.h>
#include <string.h>

#include "formats/tflite/reader.h"
#include "formats/tflite/writer.h"

#define BYTES_A_LINE 16

static bool recognise(qy_bytes bytes) {
    return bytes.size >= 8 && memcmp(bytes.data + 4, QY_TFL_IDENTIFIER, 4) == 0;
}

static qy_status read_file(qy_bytes bytes, const qy_read_options *options, qy_graph *graph,
                           qy_error *err) {
    if (recognise(bytes)) return qy_tfl_read(bytes, options, graph, err);
    return qy_fail(err, QY_INVALID_MODEL, "this is no TFLite file: it lacks the mark \"%s\"",
                   QY_TFL_IDENTIFIER);
}

static qy_status write_file(const qy_graph *graph, const qy_write_options *options, qy_buffer *out,
                            qy_error *err) {
    return qy_tfl_write(graph, options, false, out, err);
}

// An input of plain bytes is read back as quantized. This gives it the caller's type again.
static qy_status restore_inputs(const qy_graph *graph, qy_graph *copy, qy_error *err) {
    for (int i = 0; i < graph->inputs.count; i++) {
        qy_port *port = &copy->inputs.at[i];
        qy_value *real = port->value;
        port->variable = graph->inputs.at[i].variable;
        if (real->dtype != QY_F32 || graph->inputs.at[i].value->dtype == QY_F32) continue;
        QY_NEW(port->value, &copy->arena, 1, err);
        *port->value = (qy_value){.id = -1, real->name, port->dtype, real->shape};
        qy_builder b = qy_builder_make(copy, err);
        b.before = copy->first;
        qy_value *cast = QY_APPLY(&b, &qy_op_cast, &(qy_cast_attrs){QY_F32}, port->value);
        if (!qy_on_grid(&b, cast, real->grid)) return b.status;
        qy_replace_value(copy, real, cast);
    }
    return qy_graph_tidy(copy, err);
}

// The ports stay as they are, which moves elements but changes no arithmetic.
static qy_status as_written(const qy_graph *graph, const qy_write_options *options, qy_graph **out,
                            qy_error *err) {
    const qy_allocator allocator = graph->arena.allocator;
    qy_buffer file = qy_buffer_make(allocator);
    *out = NULL;
    qy_status status = qy_tfl_write(graph, options, true, &file, err);
    if (status == QY_OK) status = qy_graph_create(allocator, out, err);
    if (status == QY_OK)
        status = qy_tfl_read(qy_buffer_bytes(&file), &(qy_read_options){0}, *out, err);
    if (status == QY_OK) status = restore_inputs(graph, *out, err);
    for (int i = 0; status == QY_OK && i < graph->outputs.count; i++)
        (*out)->outputs.at[i].variable = graph->outputs.at[i].variable;
    qy_buffer_destroy(&file);
    if (status == QY_OK) return QY_OK;
    qy_graph_destroy(*out);
    *out = NULL;
    return status;
}

// The array is named after the file: "nets/kws-v2.h" gives kws_v2_tflite.
static void print_name(qy_buffer *out, const char *path) {
    const char *slash = path ? strrchr(path, '/') : NULL;
    const char *stem = slash ? slash + 1 : path ? path : "";
    const char *dot = strrchr(stem, '.'), *end = dot ? dot : stem + strlen(stem);
    if (!isalpha((unsigned char)*stem)) qy_buffer_printf(out, "model_");
    for (const char *c = stem; c < end; c++)
        qy_buffer_printf(out, "%c", *c > 0 && isalnum((unsigned char)*c) ? *c : '_');
    qy_buffer_printf(out, "_tflite");
}

static void print_array(qy_buffer *out, const char *path, qy_bytes bytes) {
    qy_buffer_printf(out, "// A TFLite model, written by Quantry. Include it in one source file.\n"
                          "#pragma once\n\n"
                          "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n"
                          "alignas(16) static const unsigned char ");
    print_name(out, path);
    qy_buffer_printf(out, "[] = {");
    for (size_t i = 0; i < bytes.size; i++) {
        static const char digits[] = "0123456789abcdef";
        const char item[] = {' ', '0', 'x', digits[bytes.data[i] >> 4], digits[bytes.data[i] & 15],
                             ','};
        if (i % BYTES_A_LINE == 0) qy_buffer_append(out, "\n   ", 4);
        qy_buffer_append(out, item, sizeof item);
    }
    qy_buffer_printf(out, "\n};\nstatic const unsigned int ");
    print_name(out, path);
    qy_buffer_printf(out, "_len = %zu;\n", bytes.size);
}

static qy_status write_array(const qy_graph *graph, const qy_write_options *options, qy_buffer *out,
                             qy_error *err) {
    qy_buffer file = qy_buffer_make(graph->arena.allocator);
    const qy_status status = write_file(graph, options, &file, err);
    if (status == QY_OK) print_array(out, options->path, qy_buffer_bytes(&file));
    qy_buffer_destroy(&file);
    return status == QY_OK ? qy_buffer_status(out, err) : status;
}

const qy_file_format qy_tflite_format = {
    .name = "tflite",
    .extension = ".tflite",
    .recognise = recognise,
    .read = read_file,
    .write = write_file,
    .as_written = as_written,
    .operator_at = qy_tfl_operator_at,
};

const qy_file_format qy_c_array_format = {
    .name = "tflite",
    .extension = ".h",
    .write = write_array,
    .as_written = as_written,
};

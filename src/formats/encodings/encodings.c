// Writes version 1.0.0 of the format, which is AIMET's default. In it every code is unsigned, with
// real = (code + offset) * scale, and the axis of a weight's scales follows from its operator.
#include "formats/encodings/encodings.h"

#include <jansson.h>
#include <math.h>

#include "formats/formats.h"
#include "formats/onnx/large.h"
#include "ops/ops.h"

// In low-power block quantization (LPBQ), a block's scale is 1 to 16 times its channel's, so that
// 4-bit codes expand into 8-bit ones.
enum { LPBQ_BITS = 4, LPBQ_LEVELS = 16 };

// A tensor's steps as the format lists them: channel by channel, and block by block within each.
typedef struct {
    const qy_grid *grid;
    size_t channels, blocks, channel_stride, block_stride;
} step_table;

static step_table table_of(const qy_encoded_tensor *t) {
    const qy_grid *grid = &t->grid;
    if (grid->block == 0) return (step_table){grid, grid->count, 1, 1};
    const qy_shape shape = qy_grid_qparams_shape(grid, &t->shape);
    if (grid->axis == 0) return (step_table){grid, shape.dim[1], shape.dim[0], 1, shape.dim[1]};
    const size_t taps = qy_shape_span(&shape, 2, shape.rank);
    return (step_table){grid, shape.dim[0], shape.dim[1], shape.dim[1] * taps, taps};
}

static qy_qparams step_at(const step_table *table, size_t channel, size_t block) {
    return table->grid->qparams[channel * table->channel_stride + block * table->block_stride];
}

static double lpbq_unit(const step_table *table, size_t channel) {
    float coarsest = 0;
    for (size_t b = 0; b < table->blocks; b++)
        coarsest = fmaxf(coarsest, step_at(table, channel, b).scale);
    return (double)coarsest / LPBQ_LEVELS;
}

static bool is_lpbq(const qy_encoded_tensor *t, const step_table *table) {
    if (t->grid.block == 0 || t->type->bits != LPBQ_BITS || !t->type->is_signed) return false;
    for (size_t c = 0; c < table->channels; c++) {
        const double unit = lpbq_unit(table, c);
        for (size_t b = 0; b < table->blocks; b++) {
            const qy_qparams step = step_at(table, c, b);
            const double level = step.scale / unit;
            if (step.zero != 0 || fabs(level - rint(level)) > 1e-5 * level) return false;
        }
    }
    return true;
}

// These return NULL when memory runs out. jansson takes over every value, and fails on NULL.

static json_t *append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

static json_t *lpbq_entry(const qy_encoded_tensor *t, const step_table *table) {
    json_t *scales = json_array(), *offsets = json_array(), *levels = json_array();
    for (size_t c = 0; c < table->channels; c++) {
        const double unit = lpbq_unit(table, c);
        scales = append(scales, json_real(unit));
        offsets = append(offsets, json_integer(INT8_MIN));
        for (size_t b = 0; b < table->blocks; b++)
            levels = append(levels, json_integer(llrint(step_at(table, c, b).scale / unit)));
    }
    return json_pack("{ss ss ss si si sb sI so so so}", "name", t->name, "enc_type", "LPBQ",
                     "dtype", "INT", "bw", 2 * LPBQ_BITS, "compressed_bw", LPBQ_BITS, "is_sym", 1,
                     "block_size", (json_int_t)t->grid.block, "scale", scales, "offset", offsets,
                     "per_block_int_scale", levels);
}

static json_t *entry(const qy_encoded_tensor *t) {
    const step_table table = table_of(t);
    if (is_lpbq(t, &table)) return lpbq_entry(t, &table);
    const int64_t lowest = t->type->is_signed ? -((int64_t)1 << (t->type->bits - 1)) : 0;
    json_t *scales = json_array(), *offsets = json_array();
    bool symmetric = t->type->is_signed;
    for (size_t i = 0; i < table.channels * table.blocks; i++) {
        const qy_qparams step = step_at(&table, i / table.blocks, i % table.blocks);
        scales = append(scales, json_real(step.scale));
        offsets = append(offsets, json_integer(lowest - step.zero));
        symmetric &= step.zero == 0;
    }
    const char *kind = t->grid.count > 1 ? "PER_CHANNEL" : "PER_TENSOR";
    json_t *json =
        json_pack("{ss ss ss si sb so so}", "name", t->name, "enc_type",
                  t->grid.block ? "PER_BLOCK" : kind, "dtype", "INT", "bw", t->type->bits, "is_sym",
                  symmetric, "scale", scales, "offset", offsets);
    if (!t->grid.block || json_object_set_new(json, "block_size", json_integer(t->grid.block)) == 0)
        return json;
    json_decref(json);
    return NULL;
}

static int add_text(const char *text, size_t size, void *out) {
    qy_buffer_append(out, text, size);
    return 0;
}

// An entry to a line.
static qy_status print_list(const qy_encoded_tensors *tensors, bool parameters, qy_buffer *out,
                            qy_error *err) {
    const char *separator = "";
    qy_buffer_printf(out, ",\n  \"%s_encodings\": [", parameters ? "param" : "activation");
    for (int i = 0; i < tensors->count; i++) {
        if (tensors->at[i].is_parameter != parameters) continue;
        qy_buffer_printf(out, "%s\n    ", separator);
        separator = ",";
        json_t *json = entry(&tensors->at[i]);
        const int failed = json_dump_callback(json, add_text, out, JSON_REAL_PRECISION(9));
        json_decref(json);
        if (failed)
            return qy_fail(err, QY_UNSUPPORTED, "tensor '%s' needs a name in UTF-8, for JSON",
                           tensors->at[i].name);
    }
    qy_buffer_printf(out, "\n  ]");
    return QY_OK;
}

static qy_status print_encodings(const qy_encoded_tensors *tensors, qy_buffer *out, qy_error *err) {
    qy_buffer_printf(out, "{\n  \"version\": \"1.0.0\"");
    QY_TRY(print_list(tensors, false, out, err));
    QY_TRY(print_list(tensors, true, out, err));
    qy_buffer_printf(out, "\n}\n");
    return qy_buffer_status(out, err);
}

// Readers take a transposed convolution's scales to lie along the second axis of its weight, and
// blocks to be whole.
static qy_status check_layer(const qy_node *node, qy_error *err) {
    const qy_grid *grid = qy_has_weight(node) ? node->in[1]->grid : NULL;
    if (!grid || grid->count == 1) return QY_OK;
    if (node->op == &qy_op_conv_transpose && ((const qy_window_attrs *)node->attrs)->groups > 1)
        return qy_fail(err, QY_UNSUPPORTED,
                       "encodings cannot give it a scale for each channel; use --target qnn-htp, "
                       "or `granularity: tensor` in a recipe");
    if (grid->block == 0 || node->in[1]->shape.dim[grid->axis] % grid->block == 0) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED,
                   "encodings need a --block-size that divides its %" PRId64 " input channels",
                   node->in[1]->shape.dim[grid->axis]);
}

typedef enum { ENCODINGS, MODEL } part;

static qy_status strip_and_print(qy_pb *pb, qy_bytes qdq, part wanted,
                                 const qy_write_options *options, qy_buffer *out) {
    pb_model *model = QY_PB_UNPACK(pb, model, qdq);
    QY_TRY(pb->status);
    qy_encoded_tensors tensors = {0};
    QY_TRY(qy_strip_qdq(pb, model->graph, &tensors));
    return wanted == MODEL ? qy_onnx_pack_model(pb, model, options, out)
                           : print_encodings(&tensors, out, pb->err);
}

static qy_status write_part(const qy_graph *graph, const qy_write_options *options, part wanted,
                            qy_buffer *out, qy_error *err) {
    if (!qy_graph_is_frozen(graph))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "a float model has no encodings; `quantry ptq` quantizes it");
    for (const qy_node *node = graph->first; node; node = node->next)
        QY_TRY(qy_error_at_node(err, check_layer(node, err), node));
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_buffer qdq = qy_buffer_make(graph->arena.allocator);
    qy_write_options in_one_file = *options;
    in_one_file.beside = NULL;
    qy_status status = qy_onnx_format.write(graph, &in_one_file, &qdq, err);
    if (status == QY_OK)
        status =
            strip_and_print(&(qy_pb){&scratch, err}, qy_buffer_bytes(&qdq), wanted, options, out);
    qy_buffer_destroy(&qdq);
    qy_arena_destroy(&scratch);
    return status;
}

static qy_status write_encodings(const qy_graph *graph, const qy_write_options *options,
                                 qy_buffer *out, qy_error *err) {
    return write_part(graph, options, ENCODINGS, out, err);
}

static qy_status write_model(const qy_graph *graph, const qy_write_options *options, qy_buffer *out,
                             qy_error *err) {
    return write_part(graph, options, MODEL, out, err);
}

// Not plain ".onnx", which would often be the name of the model that came in.
static const qy_file_format fitted_model = {
    .name = "onnx",
    .extension = ".fitted.onnx",
    .write = write_model,
};

const qy_file_format qy_encodings_format = {
    .name = "onnx",
    .extension = ".encodings",
    .write = write_encodings,
    .companion = &fitted_model,
};

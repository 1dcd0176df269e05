// Writes a grid: the QuantizeLinear and DequantizeLinear around a tensor, with their initializers.
#include "formats/onnx/qdq.h"
#include "formats/onnx/writer.h"

// ONNX Runtime has few kernels for 4-bit activations, so narrower ones lie in bytes.
const qy_onnx_type *qy_onnx_container(const qy_value *value) {
    const qy_format *format = &value->grid->format;
    const bool is_signed = format->lo < 0;
    int code = ONNX_INT32;
    if (format->bits <= 16) code = is_signed ? ONNX_INT16 : ONNX_UINT16;
    if (format->bits <= 8) code = is_signed ? ONNX_INT8 : ONNX_UINT8;
    if (format->bits == 4 || (format->bits < 4 && qy_is_constant(value)))
        code = is_signed ? ONNX_INT4 : ONNX_UINT4;
    const qy_onnx_type *type = NULL;
    qy_error cannot_fail;
    qy_onnx_type_of(code, &type, &cannot_fail);
    return type;
}

void qy_onnx_allow_grid(qy_onnx_writer *w, const qy_value *value) {
    const int bits = qy_onnx_container(value)->bits;
    if (bits == 4 || bits == 16 || value->grid->block > 0) qy_onnx_need_wide_opset(w);
}

void qy_onnx_store_steps(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names) {
    qy_pb *pb = &w->pb;
    const qy_grid *grid = value->grid;
    float *scales = qy_pb_alloc(pb, grid->count, sizeof *scales);
    int32_t *zeros = qy_pb_alloc(pb, grid->count, sizeof *zeros);
    if (!zeros) return;
    for (size_t i = 0; i < grid->count; i++) {
        scales[i] = grid->qparams[i].scale;
        zeros[i] = grid->qparams[i].zero;
    }
    const qy_onnx_type *type = qy_onnx_container(value);
    qy_onnx_allow_grid(w, value); // a weight in another layout may have come to need blocks
    const qy_shape shape =
        grid->count == 1 ? (qy_shape){0} : qy_grid_qparams_shape(grid, &value->shape);
    names->scale = qy_onnx_fresh(w, names->stem, "_scale");
    names->zero = qy_onnx_fresh(w, names->stem, "_zero_point");
    qy_onnx_store(w, names->scale, qy_onnx_floats(pb, &shape, scales));
    qy_onnx_store(w, names->zero, qy_onnx_integers(pb, type->code, &shape, zeros, sizeof *zeros));
}

static bool has_twin(const qy_graph *graph, const qy_value *value, const qy_value *table) {
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i] != value &&
            qy_table_with_codes(graph, graph->values.at[i]) == table)
            return true;
    return false;
}

// A table and the layer that is tied to it have one initializer. The lookup reads it through a
// Reshape that changes nothing: runtimes fold that into a tensor of its own, and without it QNN
// gives both readers the scales of one, and ONNX Runtime may fail to load the file.
void qy_onnx_store_codes(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names) {
    const qy_onnx_type *type = qy_onnx_container(value);
    const qy_value *table = qy_table_with_codes(w->graph, value);
    const char **codes =
        table && qy_onnx_container(table) == type ? &w->names[table->id].codes : &names->codes;
    if (!*codes) {
        *codes = qy_onnx_fresh(w, names->stem, "_quantized");
        qy_onnx_store(w, *codes, qy_onnx_encode_codes(&w->pb, type, value));
    }
    names->codes = *codes;
    qy_value read = *value;
    qy_grid bytes = *value->grid;
    if (table && value->uses && qy_is_lookup(value->uses->node) &&
        has_twin(w->graph, value, table)) {
        names->codes = qy_onnx_fresh(w, names->stem, "_rows");
        if (type->bits < 8) { // ONNX Runtime cannot reshape these
            bytes.format = qy_format_make(8, true, true, false);
            read.grid = &bytes;
            qy_onnx_add_cast(w, *codes, ONNX_INT8, names->codes);
        } else {
            const char *same = qy_onnx_int_list(w, "same_shape", (int64_t[]){0, 0}, 2);
            qy_onnx_add_helper(w, QY_PB_NODE(&w->pb, "Reshape", *codes, same), names->codes);
        }
    }
    qy_onnx_store_steps(w, &read, names);
}

static qy_format implied_format(const qy_value *value) {
    return qy_onnx_implied_format(qy_onnx_container(value), value->grid,
                                  value->codes ? value : NULL);
}

static void note_format(qy_pb *pb, pb_node *node, const qy_value *value) {
    const qy_format *format = &value->grid->format, implied = implied_format(value);
    if (format->bits == implied.bits && format->lo == implied.lo && format->hi == implied.hi &&
        format->symmetric == implied.symmetric)
        return;
    pb_entry *entry = QY_PB_NEW(pb, entry);
    if (!entry) return;
    entry->key = QY_ONNX_FORMAT_KEY;
    entry->value = qy_sprintf(pb->arena, "%d %" PRId32 " %" PRId32 " %d", format->bits, format->lo,
                              format->hi, format->symmetric);
    if (!entry->value) pb->status = qy_no_memory(pb->err);
    QY_PB_APPEND(pb, node, metadata_props, entry);
}

// Q saturates at the ends of its type, so a grid with fewer codes is clipped to first.
static const char *clip_to_grid(qy_onnx_writer *w, const qy_value *value, const char *stem,
                                const char *raw) {
    const qy_grid *grid = value->grid;
    const qy_format full = implied_format(value);
    if (grid->format.lo == full.lo && grid->format.hi == full.hi) return raw;
    if (qy_onnx_stays_on_grid(value, grid)) return raw;
    const char *lo = qy_onnx_scalar(w, "lowest", QY_F32, qy_onnx_grid_end(grid, grid->format.lo));
    const char *hi = qy_onnx_scalar(w, "highest", QY_F32, qy_onnx_grid_end(grid, grid->format.hi));
    const char *clipped = qy_onnx_fresh(w, stem, "_clipped");
    qy_onnx_add_helper(w, QY_PB_NODE(&w->pb, "Clip", raw, lo, hi), clipped);
    return clipped;
}

void qy_onnx_quantize(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names,
                      const char *raw) {
    qy_onnx_store_steps(w, value, names);
    const char *x = clip_to_grid(w, value, names->stem, raw);
    if (!names->codes) names->codes = qy_onnx_fresh(w, names->stem, "_quantized");
    pb_node *node = QY_PB_NODE(&w->pb, "QuantizeLinear", x, names->scale, names->zero);
    if (qy_producer_if(value, &qy_op_requantize)) {
        QY_PB_APPEND(&w->pb, node, output, names->codes);
        qy_onnx_add(w, node);
    } else {
        qy_onnx_add_helper(w, node, names->codes);
    }
    note_format(&w->pb, node, value);
}

void qy_onnx_dequantize(qy_onnx_writer *w, const qy_value *value, qy_onnx_names *names,
                        const char *real) {
    qy_pb *pb = &w->pb;
    const qy_grid *grid = value->grid;
    pb_node *node = QY_PB_NODE(pb, "DequantizeLinear", names->codes, names->scale, names->zero);
    qy_onnx_add_helper(w, node, real);
    names->real = real;
    if (!value->codes) return;
    if (grid->count > 1) qy_pb_set_int(pb, node, "axis", grid->axis);
    if (grid->count > 1 && grid->block > 0) qy_pb_set_int(pb, node, "block_size", grid->block);
    note_format(pb, node, value);
}

// Looks up what has no integer kernel, and gathers from constant tables.
#include "formats/tflite/writer.h"

// The rows at `indices`, which is a tensor of the file, as the last steps of the node.
static void gather_rows(qy_tfl_writer *w, const qy_value *table, int indices, int axis) {
    qy_tfl_begin(w, "GATHER", table->grid);
    qy_tfl_put(w, table);
    qy_tfl_put_written(w, indices);
    w->op.option[QY_TFL_AXIS] = axis;
}

// One byte of each 16-bit code, as int8 on a grid that gives it its share of the real value.
static qy_value *byte_of(qy_tfl_writer *w, const qy_value *table, bool high) {
    const size_t count = qy_value_count(table);
    int32_t *codes = qy_builder_alloc(&w->b, count, sizeof *codes);
    for (size_t i = 0; codes && i < count; i++) {
        const int32_t code = qy_code(table, i), low = code & 255;
        codes[i] = high ? (code - low) / 256 : low - 128;
    }
    const float scale = table->grid->qparams[0].scale;
    const qy_qparams step = high ? (qy_qparams){256 * scale, 0} : (qy_qparams){scale, -128};
    const qy_grid grid = qy_tfl_grid(8, &step);
    return qy_coded_constant(&w->b, table->shape, &grid, codes);
}

// Without a 16-bit GATHER, the two bytes are gathered apart, widened and added, which is exact.
static void look_up(qy_tfl_writer *w, const qy_value *table, int indices, int axis) {
    if (w->b.status != QY_OK) return;
    if (!qy_tfl_is_missing(w, &qy_op_gather, table->grid)) {
        gather_rows(w, table, indices, axis);
        return;
    }
    int parts[2];
    for (int high = 0; high < 2; high++) {
        const qy_value *bytes = byte_of(w, table, high);
        if (!bytes) return;
        gather_rows(w, bytes, indices, axis);
        const int gathered = qy_tfl_end(w, QY_I8, bytes->grid);
        qy_tfl_begin(w, "QUANTIZE", table->grid);
        qy_tfl_put_written(w, gathered);
        parts[high] = qy_tfl_end(w, QY_I16, table->grid);
    }
    qy_tfl_begin(w, "ADD", table->grid);
    for (int i = 0; i < 2; i++) qy_tfl_put_written(w, parts[i]);
}

void qy_tfl_write_gather(qy_tfl_writer *w) {
    const qy_value *x = w->node->in[0];
    if (!x->codes || !qy_tfl_is_missing(w, &qy_op_gather, x->grid)) {
        qy_tfl_write_along_axis(w);
        return;
    }
    qy_tfl_put(w, w->node->in[1]);
    if (w->b.status == QY_OK)
        look_up(w, x, w->op.in.at[0], ((const qy_axis_attrs *)w->node->attrs)->axis);
}

// A function of one tensor is a table of its value at every code, which the codes index.
void qy_tfl_write_table(qy_tfl_writer *w) {
    const qy_node *node = w->node;
    const qy_grid *grid = node->in[0]->grid;
    const int32_t lo = grid->format.lo, count = grid->format.hi - lo + 1;
    if (node->n_in > 1 && (!qy_is_constant(node->in[1]) || qy_value_count(node->in[1]) != 1))
        qy_builder_fail(&w->b, QY_UNSUPPORTED, "TFLite has no integer kernel for it");
    qy_value *in[] = {qy_constant(&w->b, QY_F32, QY_SHAPE(count), NULL),
                      node->n_in > 1 ? node->in[1] : NULL};
    for (int32_t i = 0; in[0] && i < count; i++)
        ((float *)in[0]->data)[i] =
            (float)(lo + i - grid->qparams[0].zero) * grid->qparams[0].scale;
    qy_value *table = qy_apply(&w->b, node->op, node->attrs, in, node->n_in);
    table = qy_on_grid(&w->b, qy_reshaped(&w->b, table, QY_SHAPE(count)), node->out[0]->grid);

    qy_tfl_become(w, "CAST");
    qy_tfl_put(w, node->in[0]);
    qy_tfl_pass_on(w, QY_I32, "ADD");
    qy_tfl_put_ints(w, (qy_shape){0}, &(int64_t){-lo});
    look_up(w, table, qy_tfl_end(w, QY_I32, NULL), 0);
}

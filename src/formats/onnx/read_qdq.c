// Reads QuantizeLinear and DequantizeLinear into a frozen model.
//
// A Q on an activation becomes a requantize, and the DQ that undoes it is nothing. Once the whole
// graph is there, each requantize that alone reads a cluster's result becomes that result's grid.
// Integers that are used in any other way are computed as ONNX defines them.
#include <stdlib.h>
#include <string.h>

#include "formats/clusters.h"
#include "formats/onnx/qdq.h"
#include "formats/onnx/reader.h"

// A Q or DQ node.
typedef struct {
    const pb_node *node;
    qy_onnx_slot *x, *scale, *zero; // the last may be NULL
    const qy_onnx_type *type;       // of the codes
    qy_grid grid;
} conversion;

static qy_status find_operands(qy_onnx_reader *r, const pb_node *node, conversion *c) {
    *c = (conversion){node};
    if (node->n_input < 2 || node->n_output != 1)
        return qy_fail(r->b.err, QY_INVALID_MODEL, "it needs an input, a scale and one output");
    QY_TRY(qy_onnx_find(r, node->input[0], &c->x));
    QY_TRY(qy_onnx_find(r, node->input[1], &c->scale));
    if (node->n_input < 3 || !*node->input[2]) return QY_OK;
    return qy_onnx_find(r, node->input[2], &c->zero);
}

static qy_status find_type(int64_t code, conversion *c, qy_error *err) {
    QY_TRY(qy_onnx_type_of(code, &c->type, err));
    if (!qy_is_float(c->type->dtype) && c->type->dtype != QY_BOOL &&
        (c->type->bits <= 16 || code == ONNX_INT32))
        return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL, "codes cannot be of type %s",
                   qy_dtype_name(c->type->dtype));
}

// All of the grid but its format, for a tensor of this rank.
static qy_status read_steps(qy_onnx_reader *r, conversion *c, int rank) {
    qy_error *err = r->b.err;
    qy_value *scale = NULL, *zero = NULL;
    QY_TRY(qy_onnx_value(r, c->scale, &scale));
    if (c->zero) QY_TRY(qy_onnx_value(r, c->zero, &zero));
    if (!qy_is_constant(scale) || (zero && !qy_is_constant(zero)))
        return qy_fail(err, QY_UNSUPPORTED, "the scale or zero point is not a constant");
    const size_t count = qy_value_count(scale);
    if (!qy_is_float(scale->dtype) || count == 0 ||
        (zero && (qy_is_float(zero->dtype) || qy_value_count(zero) != count)))
        return qy_fail(err, QY_INVALID_MODEL, "the scale and the zero point do not match");

    qy_qparams *steps;
    QY_NEW(steps, r->pb.arena, count, err);
    for (size_t i = 0; i < count; i++)
        steps[i] =
            (qy_qparams){((float *)scale->data)[i], zero ? (int32_t)((int64_t *)zero->data)[i] : 0};
    c->grid = (qy_grid){.axis = -1, .count = count, .qparams = steps};
    if (count == 1) return QY_OK;
    c->grid.block = qy_pb_int(c->node, "block_size", 0);
    return qy_resolve_axis(qy_pb_int(c->node, "axis", 1), rank, &c->grid.axis, err);
}

// Narrows `format` to what our writer noted on the node, if it noted anything.
static void read_noted_format(const pb_node *node, qy_format *format) {
    const char *note =
        qy_pb_lookup(node->metadata_props, node->n_metadata_props, QY_ONNX_FORMAT_KEY);
    long long numbers[4];
    for (size_t i = 0; note && i < QY_COUNT(numbers); i++)
        numbers[i] = strtoll(note, (char **)&note, 10);
    if (!note || numbers[0] < 2 || numbers[0] > 64 || (numbers[0] > 16) != (format->bits > 16))
        return;
    const long long lowest = format->lo < 0 ? -(long long)format->hi - 1 : 0;
    if (numbers[1] < lowest || numbers[1] >= numbers[2] || numbers[2] > format->hi) return;
    *format =
        (qy_format){(int)numbers[0], (int32_t)numbers[1], (int32_t)numbers[2], numbers[3] != 0};
}

static bool covers(const qy_format *format, const qy_value *coded) {
    for (size_t i = 0, count = qy_value_count(coded); i < count; i++)
        if (qy_code(coded, i) < format->lo || qy_code(coded, i) > format->hi) return false;
    return true;
}

// Gives a constant on the whole range of its type the format that its codes and the node suggest.
static qy_value *settle_format(qy_onnx_reader *r, conversion *c, qy_value *coded) {
    if (!coded) return NULL;
    c->grid.format = qy_onnx_implied_format(c->type, &c->grid, coded);
    qy_format noted = c->grid.format;
    read_noted_format(c->node, &noted);
    if (covers(&noted, coded)) c->grid.format = noted;
    qy_set_grid(&r->b, coded, &c->grid);
    qy_set_name(&r->b, coded, c->node->output[0]);
    return coded;
}

static qy_value *coded_constant(qy_onnx_reader *r, conversion *c, qy_shape shape, qy_dtype dtype,
                                const void *codes) {
    c->grid.format = qy_onnx_implied_format(c->type, &c->grid, NULL);
    return settle_format(r, c, qy_stored_codes(&r->b, shape, &c->grid, dtype, codes));
}

// Takes on a noted format where the file keeps to it. A Clip that sees to that is part of the grid,
// so this returns what the Clip reads.
static qy_value *take_noted_format(conversion *c, qy_value *x) {
    qy_grid noted = c->grid;
    read_noted_format(c->node, &noted.format);
    const int32_t lo = noted.format.lo, hi = noted.format.hi;
    const bool narrower = lo != c->grid.format.lo || hi != c->grid.format.hi;
    const qy_node *clip = narrower && !x->grid ? qy_producer_if(x, &qy_op_clip) : NULL;
    const qy_unary_attrs *bounds = clip ? clip->attrs : NULL;
    const bool clipped = bounds && bounds->alpha == qy_onnx_grid_end(&noted, lo) &&
                         bounds->beta == qy_onnx_grid_end(&noted, hi);
    if (!narrower || clipped || qy_onnx_stays_on_grid(x, &noted)) c->grid = noted;
    return clipped ? clip->in[0] : x;
}

qy_status qy_onnx_read_quantize(qy_onnx_reader *r, const pb_node *node) {
    conversion c;
    qy_value *x = NULL;
    QY_TRY(find_operands(r, node, &c));
    const int64_t asked = qy_pb_int(node, "output_dtype", 0);
    QY_TRY(find_type(c.zero ? c.zero->type : asked ? asked : ONNX_UINT8, &c, r->b.err));
    QY_TRY(qy_onnx_value(r, c.x, &x));
    QY_TRY(read_steps(r, &c, x->shape.rank));
    c.grid.format = qy_onnx_implied_format(c.type, &c.grid, NULL);
    x = qy_cast(&r->b, x, QY_F32);
    QY_TRY(r->b.status);

    qy_value *y = NULL;
    if (qy_is_constant(x)) {
        y = settle_format(r, &c, qy_rounded_constant(&r->b, x, &c.grid, NULL));
    } else {
        x = take_noted_format(&c, x);
        y = qy_read_quantize(&r->b, x, &c.grid, node->output[0]);
    }
    QY_TRY(r->b.status);
    const qy_onnx_slot slot = {.type = c.type->code, .value = y, .is_codes = true};
    return qy_onnx_define(r, node->output[0], slot);
}

qy_value *qy_onnx_codes(qy_builder *b, qy_value *real, qy_dtype dtype) {
    if (real->codes) {
        qy_value *codes = qy_constant(b, dtype, real->shape, NULL);
        if (codes) qy_load_ints(real->code_type, real->codes, qy_value_count(real), codes->data);
        return codes;
    }
    if (!real->grid) return qy_builder_fail(b, QY_UNSUPPORTED, "it reads an input's codes");
    const qy_qparams step = real->grid->qparams[0];
    qy_value *y = QY_NODE(b, div, real, qy_scalar(b, step.scale));
    y = QY_NODE(b, round, y);
    return qy_cast(b, QY_NODE(b, add, y, qy_scalar(b, (float)step.zero)), dtype);
}

// The wide integers of a weight are needed only for a moment, so they stay out of the graph.
static qy_status dequantize_stored(qy_onnx_reader *r, conversion *c, qy_arena *brief,
                                   qy_value **out) {
    qy_error *err = r->b.err;
    qy_shape shape;
    QY_TRY_AT(qy_onnx_describe(c->x->stored, &c->type, &shape, err), err, "tensor '%s'",
              c->x->name);
    QY_TRY(read_steps(r, c, shape.rank));
    const ProtobufCBinaryData raw = c->x->stored->raw_data;
    if (raw.len > 0 && c->type->bits >= 8) {
        *out = coded_constant(r, c, shape, c->type->dtype, raw.data);
        return r->b.status;
    }
    int64_t *wide;
    QY_NEW(wide, brief, qy_shape_count(&shape), err);
    qy_onnx_decode(c->x->stored, c->type, qy_shape_count(&shape), wide);
    *out = coded_constant(r, c, shape, QY_I64, wide);
    return r->b.status;
}

static qy_status dequantize_integers(qy_onnx_reader *r, conversion *c, qy_value **out) {
    qy_builder *b = &r->b;
    qy_value *x = NULL;
    QY_TRY(qy_onnx_value(r, c->x, &x));
    if (qy_is_constant(x)) {
        *out = coded_constant(r, c, x->shape, QY_I64, x->data);
        return b->status;
    }
    const qy_qparams step = c->grid.qparams[0];
    qy_value *y = qy_cast(b, x, QY_F32);
    y = QY_NODE(b, sub, y, qy_scalar(b, (float)step.zero));
    y = QY_NODE(b, mul, y, qy_scalar(b, step.scale));
    const bool fits_a_grid = c->type->bits <= 16 || c->grid.count > 1;
    *out = fits_a_grid ? qy_read_quantize(&r->b, y, &c->grid, c->node->output[0]) : y;
    return b->status;
}

static bool same_steps(const qy_grid *a, qy_grid b) {
    b.format = a->format;
    return qy_grid_equal(a, &b);
}

static qy_status dequantize_computed(qy_onnx_reader *r, conversion *c, qy_value **out) {
    qy_value *x = c->x->value;
    QY_TRY(read_steps(r, c, x->shape.rank));
    c->grid.format = qy_onnx_implied_format(c->type, &c->grid, NULL);
    if (c->x->is_codes && !x->grid) qy_set_grid(&r->b, x, &c->grid);
    QY_TRY(r->b.status);
    *out = x;
    if (c->x->is_codes && same_steps(x->grid, c->grid)) return QY_OK;
    return dequantize_integers(r, c, out);
}

qy_status qy_onnx_read_dequantize(qy_onnx_reader *r, const pb_node *node) {
    conversion c;
    QY_TRY(find_operands(r, node, &c));
    QY_TRY(find_type(c.x->type, &c, r->b.err));
    qy_value *y = NULL;
    qy_arena brief = qy_arena_make(r->pb.arena->allocator);
    const qy_status status =
        c.x->stored ? dequantize_stored(r, &c, &brief, &y) : dequantize_computed(r, &c, &y);
    qy_arena_destroy(&brief);
    QY_TRY(status);
    const int64_t asked = qy_pb_int(node, "output_dtype", 0);
    const qy_onnx_slot slot = {.type = asked ? (int)asked : c.scale->type, .value = y};
    return qy_onnx_define(r, node->output[0], slot);
}

// An output's name is on its DQ, so the tensor before its Q has that name with a suffix.
static void restore_output_names(qy_graph *graph) {
    for (int i = 0; i < graph->outputs.count; i++) {
        const qy_port *port = &graph->outputs.at[i];
        qy_value *value = port->value;
        if (value->grid && value->producer &&
            strncmp(value->name, port->name, strlen(port->name)) == 0)
            value->name = port->name;
    }
}

qy_status qy_onnx_gather_clusters(qy_graph *graph, qy_error *err) {
    // An input whose every DQ was dropped or carried is plain integers after all.
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        if (!qy_is_float(port->dtype) && !port->value->grid) port->value->dtype = port->dtype;
    }
    QY_TRY(qy_gather_clusters(graph, err));
    restore_output_names(graph);
    return QY_OK;
}

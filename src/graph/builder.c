// Makes values, ports, grids and nodes, and checks each as it comes.
#include "graph/builder.h"

#include <math.h>
#include <string.h>

#include "graph/node.h"

qy_builder qy_builder_make(qy_graph *graph, qy_error *err) {
    return (qy_builder){.graph = graph, .err = err, .name = ""};
}

qy_builder qy_builder_at(qy_graph *graph, qy_node *node, qy_error *err) {
    return (qy_builder){graph, err, QY_OK, node, node->name, node->scope};
}

bool qy_builder_note(qy_builder *b, qy_status status) {
    if (b->status == QY_OK) b->status = status;
    return b->status == QY_OK;
}

void *qy_builder_alloc(qy_builder *b, size_t count, size_t size) {
    if (b->status != QY_OK) return NULL;
    void *memory = qy_alloc(&b->graph->arena, count, size);
    if (!memory) b->status = qy_no_memory(b->err);
    return memory;
}

static void *copy_of(qy_builder *b, const void *data, size_t count, size_t size) {
    void *copy = qy_builder_alloc(b, count, size);
    if (copy && data && count) memcpy(copy, data, count * size);
    return copy;
}

static const char *copy_name(qy_builder *b, const char *name) {
    return name && *name ? copy_of(b, name, strlen(name) + 1, 1) : "";
}

static qy_value *new_value(qy_builder *b, qy_dtype dtype, qy_shape shape, const char *name) {
    if (b->status != QY_OK || !qy_builder_note(b, qy_shape_check(&shape, b->err))) return NULL;
    qy_value *value = qy_builder_alloc(b, 1, sizeof *value);
    if (!value) return NULL;
    *value = (qy_value){-1, name, qy_is_float(dtype) ? QY_F32 : dtype, shape};
    return value;
}

qy_status qy_port_own_strings(qy_port *port, qy_arena *arena, qy_error *err) {
    port->name = qy_strdup(arena, port->name ? port->name : "");
    if (!port->name) return qy_no_memory(err);
    for (int axis = 0; axis < QY_MAX_RANK; axis++) {
        if (!port->symbols[axis]) continue;
        port->symbols[axis] = qy_strdup(arena, port->symbols[axis]);
        if (!port->symbols[axis]) return qy_no_memory(err);
    }
    return QY_OK;
}

static qy_status push_port(qy_graph *graph, bool is_input, qy_port port, qy_error *err) {
    QY_TRY(qy_port_own_strings(&port, &graph->arena, err));
    if (is_input)
        QY_PUSH(graph->inputs, &graph->arena, err, port);
    else
        QY_PUSH(graph->outputs, &graph->arena, err, port);
    return QY_OK;
}

qy_value *qy_add_input(qy_builder *b, const qy_port *declared) {
    qy_port port = *declared;
    qy_shape shape = port.shape;
    for (int axis = 0; axis < QY_MIN(shape.rank, QY_MAX_RANK); axis++)
        if (shape.dim[axis] < 0) shape.dim[axis] = 1;
    port.value = new_value(b, port.dtype, shape, copy_name(b, port.name));
    if (!port.value) return NULL;
    port.value->symbolic = !qy_shape_equal(&shape, &port.shape);
    return qy_builder_note(b, push_port(b->graph, true, port, b->err)) ? port.value : NULL;
}

void qy_add_output(qy_builder *b, const qy_port *declared) {
    if (b->status != QY_OK) return;
    qy_port port = *declared;
    if (port.shape.rank < 0) {
        port.dtype = port.value->dtype;
        port.shape = port.value->shape;
        for (int axis = 0; port.value->symbolic && axis < port.shape.rank; axis++)
            port.shape.dim[axis] = -1; // any of them may be
    }
    if (qy_builder_note(b, push_port(b->graph, false, port, b->err))) port.value->n_ports++;
}

qy_value *qy_new_constant(qy_builder *b, qy_dtype dtype, qy_shape shape) {
    qy_value *value = new_value(b, dtype, shape, "");
    if (value) value->source = QY_CONSTANT;
    return value;
}

qy_value *qy_constant(qy_builder *b, qy_dtype dtype, qy_shape shape, const void *data) {
    qy_value *value = qy_new_constant(b, dtype, shape);
    if (!value) return NULL;
    const size_t count = qy_value_count(value), size = qy_element_size(dtype);
    value->data = qy_allocate_elements(b, value, size);
    if (value->data && data && count) memcpy(value->data, data, count * size);
    return value->data ? value : NULL;
}

qy_value *qy_scalar(qy_builder *b, float x) { return qy_constant(b, QY_F32, (qy_shape){0}, &x); }

qy_value *qy_ints(qy_builder *b, const int64_t *items, int count) {
    return qy_constant(b, QY_I64, QY_SHAPE(count), items);
}

// 0 if the grid cannot lie along its axis at all.
static size_t steps_needed(const qy_grid *grid, const qy_shape *shape) {
    if (grid->count == 1) return 1;
    if (grid->axis < 0 || grid->axis >= shape->rank || grid->block < 0) return 0;
    const qy_shape steps = qy_grid_qparams_shape(grid, shape);
    return qy_shape_count(&steps);
}

static qy_status check_grid(const qy_grid *grid, const qy_value *value, qy_error *err) {
    if (value->dtype != QY_F32)
        return qy_fail(err, QY_INVALID_MODEL, "a tensor of %s cannot be quantized",
                       qy_dtype_name(value->dtype));
    if (grid->count == 0 || grid->count != steps_needed(grid, &value->shape))
        return qy_fail(err, QY_INVALID_MODEL, "%zu scales along axis %d do not fit shape %s",
                       grid->count, grid->axis, qy_shape_text(&value->shape).text);
    if (grid->count > 1 && value->source != QY_CONSTANT)
        return qy_fail(err, QY_UNSUPPORTED,
                       "an activation has a scale per channel; quantize it per tensor");
    if (grid->format.lo >= grid->format.hi)
        return qy_fail(err, QY_INVALID_MODEL, "the integer range is empty");
    for (size_t i = 0; i < grid->count; i++) {
        const qy_qparams step = grid->qparams[i];
        if (!isfinite(step.scale) || step.scale <= 0)
            return qy_fail(err, QY_INVALID_MODEL, "scale %g is not a positive number", step.scale);
        if (step.zero < grid->format.lo || step.zero > grid->format.hi)
            return qy_fail(err, QY_INVALID_MODEL, "zero point %d is outside %d..%d", step.zero,
                           grid->format.lo, grid->format.hi);
    }
    return QY_OK;
}

void qy_set_grid(qy_builder *b, qy_value *value, const qy_grid *grid) {
    if (b->status != QY_OK) return;
    if (!grid) {
        value->grid = NULL;
        return;
    }
    if (!qy_builder_note(b, check_grid(grid, value, b->err))) return;
    qy_grid *copy = copy_of(b, grid, 1, sizeof *grid);
    const qy_qparams *steps = copy_of(b, grid->qparams, grid->count, sizeof *steps);
    if (!copy || !steps) return;
    copy->qparams = steps;
    value->grid = copy;
}

void qy_set_name(qy_builder *b, qy_value *value, const char *name) {
    const char *copy = copy_name(b, name);
    if (b->status == QY_OK) value->name = copy;
}

qy_status qy_node_create(qy_graph *graph, const qy_op *op, int n_in, int n_out, qy_node **out,
                         qy_error *err) {
    qy_node *node;
    QY_NEW(node, &graph->arena, 1, err);
    *node = (qy_node){.id = -1, .op = op, .n_in = n_in, .n_out = n_out};
    node->attrs = qy_alloc(&graph->arena, op->attrs_size, 1);
    if (!node->attrs) return qy_no_memory(err);
    QY_NEW(node->in, &graph->arena, n_in + n_out, err);
    QY_NEW(node->uses, &graph->arena, n_in, err);
    node->out = node->in + n_in;
    *out = node;
    return QY_OK;
}

static qy_status check_operands(const qy_op *op, qy_value *const *in, int n_in, int n_out,
                                qy_error *err) {
    if (n_in < op->min_in || n_in > op->max_in)
        return qy_fail(err, QY_INVALID_MODEL, "%s cannot take %d inputs", op->name, n_in);
    if (n_out < 1 || n_out > QY_MAX(op->max_out, 1))
        return qy_fail(err, QY_INVALID_MODEL, "%s cannot give %d outputs", op->name, n_out);
    const int required = op->max_in == QY_MANY ? n_in : op->min_in;
    for (int i = 0; i < required; i++)
        if (!in[i]) return qy_fail(err, QY_INVALID_MODEL, "%s lacks input %d", op->name, i);
    return QY_OK;
}

static qy_status add_node(qy_builder *b, const qy_op *op, const void *attrs, qy_value *const *in,
                          int n_in, qy_value **out, int n_out) {
    QY_TRY(check_operands(op, in, n_in, n_out, b->err));
    if (b->graph->n_linked >= QY_MAX_NODES)
        return qy_fail(b->err, QY_OVER_LIMIT, "the graph is over the limit of %d nodes",
                       QY_MAX_NODES);
    qy_node *node;
    const int room = op->max_in == QY_MANY ? n_in : op->max_in;
    QY_TRY(qy_node_create(b->graph, op, room, n_out, &node, b->err));
    node->name = copy_name(b, b->name);
    node->scope = b->scope;
    if (attrs) memcpy(node->attrs, attrs, op->attrs_size);
    for (int i = 0; i < n_out; i++) {
        node->out[i] = new_value(b, QY_F32, (qy_shape){0}, node->name);
        if (!node->out[i]) return b->status;
        node->out[i]->producer = node;
    }
    qy_link_node(b->graph, node, b->before);
    for (int i = 0; i < n_in; i++) qy_set_operand(node, i, in[i]);

    const qy_status status = qy_node_infer(b->graph, node, b->err);
    const bool folded = status == QY_OK && node->out[0]->source == QY_CONSTANT;
    if (status != QY_OK || folded) qy_remove_node(b->graph, node);
    for (int i = 0; status == QY_OK && i < n_out; i++) {
        out[i] = node->out[i];
        if (folded) out[i]->producer = NULL;
    }
    return status;
}

void qy_add_node(qy_builder *b, const qy_op *op, const void *attrs, qy_value *const *in, int n_in,
                 qy_value **out, int n_out) {
    if (b->status == QY_OK) qy_builder_note(b, add_node(b, op, attrs, in, n_in, out, n_out));
    for (int i = 0; b->status != QY_OK && i < n_out; i++) out[i] = NULL;
}

qy_value *qy_apply(qy_builder *b, const qy_op *op, const void *attrs, qy_value *const *in,
                   int n_in) {
    qy_value *out = NULL;
    qy_add_node(b, op, attrs, in, n_in, &out, 1);
    return out;
}

// The steps from a graph to a file; tensors and ports; and the rules that all operators obey.
#include "formats/tflite/writer.h"

#include <string.h>

#include "passes/decompose.h"
#include "passes/layout.h"

static const qy_qparams whole_numbers = {1, 0};

static qy_dtype stored_type(const qy_value *value) {
    if (value->grid) return value->grid->format.bits <= 8 ? QY_I8 : QY_I16;
    return value->dtype != QY_F32 && qy_stored_size(value->dtype) > 1 ? QY_I32 : value->dtype;
}

static qy_status store(qy_tfl_writer *w, const qy_value *value, qy_tfl_tensor *tensor) {
    const size_t count = qy_value_count(value), size = qy_stored_size(tensor->dtype);
    if (value->dtype == QY_F32) {
        const qy_value *table = qy_table_with_codes(w->b.graph, value);
        if (table) value = table; // the same bytes get one buffer
        const void *data = value->grid ? qy_codes_of_size(value, size, w->scratch) : value->data;
        tensor->data = (qy_bytes){data, count * size};
        return data ? QY_OK : qy_no_memory(w->b.err);
    }
    uint8_t *bytes;
    QY_NEW(bytes, w->scratch, count * size, w->b.err);
    for (size_t i = 0; i < count; i++) {
        const int64_t wide = ((const int64_t *)value->data)[i];
        const int32_t item = (int32_t)QY_CLAMP(wide, INT32_MIN, INT32_MAX);
        memcpy(bytes + i * size, &item, size);
    }
    tensor->data = (qy_bytes){bytes, count * size};
    return QY_OK;
}

// In a quantized model, bytes that are plain integers get a scale of 1, so that a QUANTIZE can take
// them.
static qy_tfl_tensor describe(const qy_tfl_writer *w, const qy_value *value, const char *name) {
    qy_tfl_tensor tensor = {name, stored_type(value), .shape = value->shape};
    const qy_grid *grid = value->grid;
    if (grid || (w->frozen && (value->dtype == QY_U8 || value->dtype == QY_I8))) {
        tensor.steps = grid ? grid->qparams : &whole_numbers;
        tensor.n_steps = grid ? grid->count : 1;
        tensor.axis = grid ? grid->axis : 0;
    }
    return tensor;
}

static qy_status push_tensor(qy_tfl_writer *w, qy_tfl_tensor tensor) {
    const char *wanted = *tensor.name ? tensor.name : "constant";
    QY_TRY(qy_map_claim(&w->names, w->scratch, wanted, &tensor.name, w->b.err));
    QY_PUSH(w->model.tensors, w->scratch, w->b.err, tensor);
    return QY_OK;
}

static bool same_constant(const qy_tfl_tensor *a, const qy_tfl_tensor *b) {
    return a->dtype == b->dtype && qy_shape_equal(&a->shape, &b->shape) && a->axis == b->axis &&
           a->n_steps == b->n_steps && memcmp(a->data.data, b->data.data, a->data.size) == 0 &&
           (!a->n_steps || memcmp(a->steps, b->steps, a->n_steps * sizeof *a->steps) == 0);
}

// Equal constants are one tensor, so the steps of an unrolled layer share their weights.
static qy_status push_constant(qy_tfl_writer *w, qy_tfl_tensor tensor, int *index) {
    enum { HASHED_BYTES = 1 << 12 };
    uint64_t hash = qy_hash(QY_HASH_SEED, tensor.data.data, QY_MIN(tensor.data.size, HASHED_BYTES));
    hash = qy_hash(hash, tensor.steps, tensor.n_steps * sizeof *tensor.steps);
    hash = qy_hash(hash, tensor.shape.dim, (size_t)tensor.shape.rank * sizeof *tensor.shape.dim);
    const char *key = qy_sprintf(w->scratch, "%" PRIx64, hash);
    int *own = qy_duplicate(w->scratch, index, sizeof *index);
    if (!key || !own) return qy_no_memory(w->b.err);
    const int *twin = qy_map_get(&w->constants, key);
    if (twin && same_constant(&w->model.tensors.at[*twin], &tensor)) {
        *index = *twin;
        return QY_OK;
    }
    QY_TRY(qy_map_put(&w->constants, w->scratch, key, own, w->b.err));
    return push_tensor(w, tensor);
}

static int add_tensor(qy_tfl_writer *w, qy_tfl_tensor tensor) {
    int index = w->model.tensors.count;
    if (w->b.status != QY_OK) return 0;
    qy_builder_note(&w->b,
                    tensor.data.size ? push_constant(w, tensor, &index) : push_tensor(w, tensor));
    return index;
}

static int tensor_for(qy_tfl_writer *w, const qy_value *value) {
    if (w->b.status != QY_OK) return 0;
    if (value->id >= 0 && w->tensors[value->id]) return w->tensors[value->id] - 1;
    qy_tfl_tensor tensor = describe(w, value, value->name);
    if (qy_is_constant(value)) qy_builder_note(&w->b, store(w, value, &tensor));
    const int index = add_tensor(w, tensor);
    if (value->id >= 0) w->tensors[value->id] = index + 1;
    return index;
}

static qy_status push_index(qy_tfl_writer *w, qy_tfl_indices *list, int index) {
    QY_PUSH(*list, w->scratch, w->b.err, index);
    return QY_OK;
}

static void append(qy_tfl_writer *w, qy_tfl_indices *list, int index) {
    if (w->b.status == QY_OK) qy_builder_note(&w->b, push_index(w, list, index));
}

void qy_tfl_put(qy_tfl_writer *w, const qy_value *value) {
    append(w, &w->op.in, tensor_for(w, value));
}

void qy_tfl_put_written(qy_tfl_writer *w, int tensor) { append(w, &w->op.in, tensor); }

void qy_tfl_put_ints(qy_tfl_writer *w, qy_shape shape, const int64_t *items) {
    qy_tfl_put(w, qy_constant(&w->b, QY_I64, shape, items));
}

void qy_tfl_put_tensor(qy_tfl_writer *w, qy_tfl_tensor tensor) {
    append(w, &w->op.in, add_tensor(w, tensor));
}

void qy_tfl_put_intermediate(qy_tfl_writer *w, qy_tfl_tensor tensor) {
    append(w, &w->op.intermediates, add_tensor(w, tensor));
}

void qy_tfl_put_spare_result(qy_tfl_writer *w, const qy_value *value, qy_shape shape) {
    qy_tfl_tensor tensor = describe(w, value, w->node->name);
    tensor.shape = shape;
    append(w, &w->op.out, add_tensor(w, tensor));
}

static qy_status push_operator(qy_tfl_writer *w) {
    QY_PUSH(w->model.operators, w->scratch, w->b.err, w->op);
    return QY_OK;
}

static void end_operator(qy_tfl_writer *w, int result) {
    append(w, &w->op.out, result);
    if (w->b.status == QY_OK) qy_builder_note(&w->b, push_operator(w));
}

int qy_tfl_end_in(qy_tfl_writer *w, qy_tfl_tensor tensor) {
    const int result = add_tensor(w, tensor);
    end_operator(w, result);
    return result;
}

int qy_tfl_end(qy_tfl_writer *w, qy_dtype dtype, const qy_grid *grid) {
    const qy_tfl_tensor tensor = {w->node->name, dtype, .shape = w->node->out[0]->shape,
                                  .steps = grid ? grid->qparams : NULL, .n_steps = grid != NULL};
    return qy_tfl_end_in(w, tensor);
}

void qy_tfl_begin(qy_tfl_writer *w, const char *kind, const qy_grid *grid) {
    w->op = (qy_tfl_operator){qy_tfl_kind_named(kind)};
    w->op.version = qy_tfl_version(w->op.kind, grid);
}

static void begin_operator(qy_tfl_writer *w, const char *kind, const qy_grid *grid, int operand) {
    qy_tfl_begin(w, kind, grid);
    qy_tfl_put_written(w, operand);
}

void qy_tfl_pass_on(qy_tfl_writer *w, qy_dtype dtype, const char *next_kind) {
    begin_operator(w, next_kind, NULL, qy_tfl_end(w, dtype, NULL));
}

bool qy_tfl_is_missing(const qy_tfl_writer *w, const qy_op *op, const qy_grid *grid) {
    const qy_missing_kernels *missing = &w->options->missing;
    return grid && qy_op_set_has(grid->format.bits > 8 ? &missing->wide : &missing->narrow, op);
}

// The grid of the data that a node works on, if it is quantized.
static const qy_grid *grid_at(const qy_node *node) {
    return node->out[0]->grid ? node->out[0]->grid : node->in[0]->grid;
}

void qy_tfl_become(qy_tfl_writer *w, const char *kind) {
    w->op.kind = qy_tfl_kind_named(kind);
    w->op.version = qy_tfl_version(w->op.kind, grid_at(w->node));
}

// A float operator has no grid on either side, unless it is a conversion.
static bool keeps_to_floats(const qy_node *node) {
    bool has_grid = node->out[0]->grid != NULL;
    for (int i = 0; i < node->n_in; i++) has_grid |= node->in[i] && node->in[i]->grid;
    return !has_grid || node->op == &qy_op_requantize;
}

// Plain integers that are cast and then only moved, as a detector's classes are, stay exact.
static bool only_holds_integers(const qy_node *node) {
    while (node && qy_has_trait(node, QY_VIEW)) node = node->in[0]->producer;
    return node && node->op == &qy_op_cast && !qy_is_float(node->in[0]->dtype) &&
           !node->out[0]->grid;
}

static qy_status check_grids(const qy_tfl_writer *w, const qy_node *node) {
    const qy_tfl_kind *kind = qy_tfl_kind_for(node->op);
    const qy_value *y = node->out[0];
    const qy_node *before = node->in[0]->producer;
    bool integer = y->dtype != QY_F32 || y->grid;
    for (int i = 0; i < node->n_in && !(before && qy_tfl_is_squared_next(before)); i++) {
        if (!qy_is_float_data(node, i)) continue;
        const qy_grid *grid = node->in[i]->grid;
        integer &= grid != NULL;
        if (!grid || !y->grid) continue;
        const bool is_weight = qy_operand_role(node, i) == QY_WEIGHT && qy_is_constant(node->in[i]);
        const bool any_width =
            is_weight || node->op == &qy_op_requantize || (node->op == &qy_op_prelu && i == 1);
        if ((kind && kind->shares && !qy_grid_equal(grid, y->grid)) ||
            (!any_width && grid->format.bits != y->grid->format.bits))
            return qy_fail(w->b.err, QY_UNSUPPORTED,
                           "in TFLite its input %d and its result must have the same %s", i,
                           kind && kind->shares ? "scale and zero point" : "width");
    }
    const bool may_be_float = w->options->ports == QY_PORTS_FLOAT || only_holds_integers(node);
    if (integer || (may_be_float && keeps_to_floats(node))) return QY_OK;
    return qy_fail(w->b.err, QY_UNSUPPORTED,
                   "it computes in float, and a quantized .tflite is all integer; quantize it, "
                   "allow floats with --io float, or cut the model before it with --outputs or "
                   "--split-outputs");
}

static bool takes_activation(const qy_tfl_kind *kind) {
    for (int i = 0; i < QY_TFL_SLOTS; i++)
        if (kind->options->slots[i] == QY_TFL_ACTIVATION) return kind->op != &qy_op_concat;
    return false;
}

// The result of the operator just filled in, after the activation that it can take along.
static const qy_value *fuse_activation(qy_tfl_writer *w, const qy_value *y) {
    const qy_use *use = qy_sole_use(y);
    if (!use || !takes_activation(w->op.kind) || w->op.option[QY_TFL_ACTIVATION] ||
        !qy_tfl_clamp_of(use->node) || !qy_grid_equal(y->grid, use->node->out[0]->grid))
        return y;
    w->op.option[QY_TFL_ACTIVATION] = qy_tfl_clamp_of(use->node);
    if (w->op.kind->op == &qy_op_conv_transpose) w->op.version = 4;
    w->tensors[y->id] = -1;
    return use->node->out[0];
}

// What writes a node for which TFLite has no kernel, or NULL.
static qy_tfl_writing *stand_in_for(const qy_node *node, const qy_tfl_kind *kind) {
    const qy_value *y = node->out[0];
    if (node->op == &qy_op_lstm && qy_tfl_is_plain_lstm(node)) return qy_tfl_write_lstm;
    if (y->grid && (qy_is_unary(node) || node->op == &qy_op_pow)) return qy_tfl_write_table;
    const bool compares =
        kind && y->dtype == QY_BOOL && node->n_in == 2 && node->op->traits & QY_ELEMENTWISE;
    return compares ? qy_tfl_write_comparison : NULL;
}

static qy_status refuse(const qy_node *node, const qy_tfl_kind *kind, qy_error *err) {
    if (kind)
        return qy_fail(err, QY_UNSUPPORTED, "TFLite has no %d-bit kernel for it",
                       grid_at(node)->format.bits);
    if (grid_at(node) && qy_has_decomposition(node))
        return qy_fail(err, QY_UNSUPPORTED,
                       "TFLite has no such operator; with the float model and a .tflite among the "
                       "outputs, Quantry spells most forms of it in others");
    return qy_fail(err, QY_UNSUPPORTED,
                   "Quantry has no TFLite operator for it; --outputs can cut the model before it");
}

static qy_status write_node(qy_tfl_writer *w, const qy_node *node) {
    if (w->tensors[node->in[0]->id] < 0 || qy_tfl_is_squared_next(node)) return QY_OK;
    const bool dequantizes = node->op == &qy_op_requantize && !node->out[0]->grid;
    const qy_tfl_kind *kind =
        dequantizes ? qy_tfl_kind_named("DEQUANTIZE") : qy_tfl_kind_for(node->op);
    w->node = node;
    w->op = (qy_tfl_operator){kind, .version = qy_tfl_version(kind, grid_at(node))};
    const bool missing = qy_tfl_is_missing(w, node->op, grid_at(node));
    qy_tfl_writing *write = missing || !w->op.version ? stand_in_for(node, kind) : NULL;
    if (!write && kind && w->op.version) write = kind->write;
    if (w->frozen) QY_TRY(check_grids(w, node));
    if (!write) return refuse(node, kind, w->b.err);
    write(w);
    if (missing && w->op.kind == kind)
        QY_TRY(qy_warn(w->options->warnings, w->b.err,
                       "the file will not run: node '%s' (%s) needs a %d-bit %s, which the target "
                       "lacks; a recipe can give that node another width",
                       node->name, node->op->name, grid_at(node)->format.bits, kind->name));
    end_operator(w, tensor_for(w, fuse_activation(w, node->out[0])));
    return w->b.status;
}

static qy_tfl_tensor describe_port(const qy_tfl_writer *w, const qy_port *port) {
    qy_tfl_tensor tensor = describe(w, port->value, port->name);
    tensor.variable = port->variable;
    return tensor;
}

static bool is_converted(const qy_tfl_writer *w, const qy_port *port) {
    return w->options->ports != QY_PORTS_CODES && port->value->grid && !port->variable;
}

static qy_tfl_tensor converted(qy_tfl_writer *w, const qy_port *port) {
    qy_tfl_tensor tensor = {port->name, QY_F32, .shape = port->value->shape};
    if (w->options->ports == QY_PORTS_FLOAT) return tensor;
    const qy_tfl_tensor codes = describe_port(w, port);
    qy_qparams *step = qy_builder_alloc(&w->b, 1, sizeof *step);
    if (codes.dtype != QY_I8)
        qy_builder_fail(&w->b, QY_INVALID_ARGUMENT,
                        "--io uint8 needs 8-bit ports, and '%s' is wider; use --io int or float",
                        port->name);
    if (w->b.status != QY_OK || !codes.steps) return tensor;
    *step = (qy_qparams){codes.steps->scale, codes.steps->zero - INT8_MIN};
    tensor.dtype = QY_U8;
    tensor.steps = step;
    tensor.n_steps = 1;
    return tensor;
}

static void write_input(qy_tfl_writer *w, const qy_port *port) {
    const qy_value *x = port->value;
    if (is_converted(w, port)) {
        append(w, &w->model.inputs, add_tensor(w, converted(w, port)));
        begin_operator(w, "QUANTIZE", x->grid, w->model.tensors.count - 1);
        end_operator(w, tensor_for(w, x));
    } else {
        w->tensors[x->id] = add_tensor(w, describe_port(w, port)) + 1;
        append(w, &w->model.inputs, w->tensors[x->id] - 1);
    }
}

// Outputs get their tensors before any node, so that they keep their names.
static void declare_output(qy_tfl_writer *w, const qy_port *port) {
    const qy_value *y = port->value;
    const bool converts = is_converted(w, port);
    const int index = add_tensor(w, converts ? converted(w, port) : describe_port(w, port));
    if (!converts && y->producer && !w->tensors[y->id]) w->tensors[y->id] = index + 1;
    append(w, &w->model.outputs, index);
}

// An output that is converted, an input, a constant or another output is a copy.
static void finish_output(qy_tfl_writer *w, const qy_port *port, int index) {
    const qy_value *y = port->value;
    if (tensor_for(w, y) == index || w->b.status != QY_OK) return;
    const char *conversion = w->options->ports == QY_PORTS_FLOAT ? "DEQUANTIZE" : "QUANTIZE";
    const bool converts = is_converted(w, port);
    begin_operator(w, converts ? conversion : "RESHAPE", y->grid, tensor_for(w, y));
    w->op.list = y->shape;
    if (!converts) qy_tfl_put_ints(w, QY_SHAPE(y->shape.rank), y->shape.dim);
    end_operator(w, index);
}

static qy_status write_model(qy_tfl_writer *w) {
    const qy_graph *graph = w->b.graph;
    QY_NEW(w->tensors, w->scratch, graph->values.count, w->b.err);
    for (int i = 0; i < graph->inputs.count; i++) write_input(w, &graph->inputs.at[i]);
    for (int i = 0; i < graph->outputs.count; i++) declare_output(w, &graph->outputs.at[i]);
    QY_TRY(w->b.status);
    for (const qy_node *node = graph->first; node; node = node->next)
        QY_TRY(qy_error_at_node(w->b.err, write_node(w, node), node));
    for (int i = 0; i < graph->outputs.count; i++)
        finish_output(w, &graph->outputs.at[i], w->model.outputs.at[i]);
    return w->b.status;
}

static bool has_no_operator(const void *context, const qy_node *node) {
    (void)context;
    return !qy_tfl_kind_for(node->op) && !node->in[0]->grid && !node->out[0]->grid;
}

// The batch of a convolutional model that was exported with several samples at once, or 1.
static int64_t fixed_batch(const qy_graph *graph) {
    const qy_node *node = graph->first;
    while (node && node->op != &qy_op_conv) node = node->next;
    if (!node || !graph->inputs.count) return 1;
    const int64_t batch = node->in[0]->shape.dim[0];
    for (int i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
        const int output = i - graph->inputs.count;
        const qy_port *port = output < 0 ? &graph->inputs.at[i] : &graph->outputs.at[output];
        if (port->shape.rank == 0 || port->shape.dim[0] != batch) return 1;
    }
    return batch;
}

// A graph that has its batch written into its constants keeps that batch.
static qy_status bind_one_sample(qy_graph *graph, qy_error *err) {
    const int64_t batch = fixed_batch(graph);
    if (batch == 1) return QY_OK;
    for (int i = 0; i < graph->inputs.count; i++) graph->inputs.at[i].value->shape.dim[0] = 1;
    const qy_status status = qy_graph_bind(graph, err);
    bool single = status == QY_OK;
    for (int i = 0; single && i < graph->outputs.count; i++)
        single = graph->outputs.at[i].value->shape.dim[0] == 1;
    if (single || status == QY_OUT_OF_MEMORY) return status;
    for (int i = 0; i < graph->inputs.count; i++) graph->inputs.at[i].value->shape.dim[0] = batch;
    return QY_OK;
}

// A variable's next value gets the shape and the grid that it is read with.
static qy_status match_variables(qy_graph *graph, qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    for (int i = 0; i < graph->outputs.count; i++) {
        qy_port *port = &graph->outputs.at[i];
        if (!port->variable) continue;
        const qy_value *x = graph->inputs.at[qy_variable_input(graph, port)].value;
        b.name = port->name;
        qy_value *y = qy_requantized(&b, qy_reshaped(&b, port->value, x->shape), x->grid);
        QY_TRY(b.status);
        port->value->n_ports--;
        port->value = y;
        y->n_ports++;
    }
    return qy_graph_tidy(graph, err);
}

static qy_status lower(qy_graph *graph, qy_warnings *warnings, bool turn_ports, qy_error *err) {
    if (graph->carried.count)
        return qy_fail(err, QY_UNSUPPORTED,
                       "node '%s' (%s): TFLite cannot carry it; cut the model before it with "
                       "--outputs",
                       graph->carried.at[0].name, graph->carried.at[0].op);
    graph->bit_exact = false;
    if (turn_ports) QY_TRY(bind_one_sample(graph, err));
    QY_TRY(qy_graph_fix_shapes(graph, err));
    QY_TRY(match_variables(graph, err));
    if (qy_graph_is_frozen(graph)) QY_TRY(qy_tfl_lower_grids(graph, warnings, err));
    QY_TRY(qy_decompose(graph, has_no_operator, NULL, err));
    QY_TRY(qy_tfl_lower(graph, qy_tfl_lower_operator, err));
    QY_TRY(qy_tfl_lower(graph, qy_tfl_lower_rank, err));
    turn_ports &= !qy_graph_metadata(graph, QY_TFL_SOURCE).data;
    QY_TRY(qy_arrange(graph, turn_ports ? QY_CHANNELS_LAST_PORTS : QY_CHANNELS_LAST, err));
    return qy_tfl_lower(graph, qy_tfl_lower_limits, err);
}

qy_status qy_tfl_write(const qy_graph *graph, const qy_write_options *options, bool keep_ports,
                       qy_buffer *out, qy_error *err) {
    qy_graph *copy;
    QY_TRY(qy_graph_copy(graph, &copy, err));
    qy_tfl_writer w = {qy_builder_make(copy, err), &copy->arena, .frozen = qy_graph_is_frozen(copy),
                       .options = options};
    qy_status status = lower(copy, options->warnings, !keep_ports, err);
    if (status == QY_OK) status = write_model(&w);
    if (status == QY_OK && !keep_ports)
        status = qy_tfl_ports_to_variables(&w.model, w.scratch, err);
    if (status == QY_OK) status = qy_tfl_serialize(&w.model, out, err);
    qy_graph_destroy(copy);
    return status;
}

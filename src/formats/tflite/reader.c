// Tensors, ports and the walk over the operators. Shapes are fixed before the first node, so all
// arithmetic on them folds away. Windows get a transpose on either side, which qy_arrange cancels.
#include "formats/tflite/reader.h"

#include <math.h>
#include <string.h>

#include "passes/layout.h"

static bool is_quantized(const qy_tfl_tensor *tensor) {
    return tensor->n_steps && qy_stored_size(tensor->dtype) <= 2 && tensor->dtype != QY_BOOL;
}

static qy_grid grid_of(const qy_tfl_tensor *tensor) {
    const int bits = tensor->packed ? 4 : 8 * (int)qy_stored_size(tensor->dtype);
    const bool is_signed = tensor->dtype == QY_I8 || tensor->dtype == QY_I16;
    bool symmetric = is_signed && (bits == 16 || tensor->data.size);
    for (size_t i = 0; i < tensor->n_steps; i++) symmetric &= tensor->steps[i].zero == 0;
    return (qy_grid){qy_format_make(bits, is_signed, symmetric, false),
                     tensor->n_steps > 1 ? tensor->axis : -1, 0, tensor->n_steps, tensor->steps};
}

static qy_value *coded_constant(qy_tfl_reader *r, const qy_tfl_tensor *tensor, size_t count) {
    const qy_grid grid = grid_of(tensor);
    const uint8_t *stored = tensor->data.data;
    if (!tensor->packed) return qy_stored_codes(&r->b, tensor->shape, &grid, tensor->dtype, stored);
    int8_t *codes = qy_alloc(r->scratch, count, 1);
    if (!codes) qy_builder_note(&r->b, qy_no_memory(r->b.err));
    for (size_t i = 0; codes && i < count; i++)
        codes[i] = (int8_t)(((stored[i / 2] >> (i % 2 * 4) & 15) ^ 8) - 8);
    return qy_stored_codes(&r->b, tensor->shape, &grid, QY_I8, codes);
}

static qy_value *constant(qy_tfl_reader *r, const qy_tfl_tensor *tensor) {
    const size_t count = qy_shape_count(&tensor->shape);
    r->unpacked += count;
    if (r->b.status == QY_OK)
        qy_builder_note(&r->b, qy_tfl_check_unpacking(r->unpacked, r->file_size, r->b.err));
    if (tensor->packed && !tensor->n_steps)
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "it has no scale");
    if (r->b.status != QY_OK) return NULL;
    if (is_quantized(tensor)) return coded_constant(r, tensor, count);
    return qy_stored_constant(&r->b, tensor->dtype, tensor->shape, tensor->data.data);
}

static qy_value *value_of(qy_tfl_reader *r, int index) {
    if (r->b.status != QY_OK) return NULL;
    if (r->values[index]) return r->values[index];
    const qy_tfl_tensor *tensor = &r->model->tensors.at[index];
    if (tensor->trouble)
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "it %s", tensor->trouble);
    else if (tensor->is_state)
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "it keeps state from one call to the next");
    else if (!tensor->data.size && qy_shape_count(&tensor->shape))
        qy_builder_fail(&r->b, QY_INVALID_MODEL,
                        "it has no data, and no earlier operator computes it");
    r->values[index] = constant(r, tensor);
    qy_set_name(&r->b, r->values[index], tensor->name);
    if (qy_error_at(r->b.err, r->b.status, "tensor '%s'", tensor->name) != QY_OK) return NULL;
    return r->values[index];
}

static const qy_tfl_tensor *result_tensor(const qy_tfl_reader *r, int result) {
    return &r->model->tensors.at[r->op->out.at[result]];
}

const qy_tfl_tensor *qy_tfl_tensor_in(const qy_tfl_reader *r, int operand) {
    if (operand >= r->op->in.count || r->op->in.at[operand] < 0) return NULL;
    return &r->model->tensors.at[r->op->in.at[operand]];
}

qy_value *qy_tfl_operand(qy_tfl_reader *r, int operand) {
    if (!qy_tfl_tensor_in(r, operand))
        return qy_builder_fail(&r->b, QY_INVALID_MODEL, "it lacks input %d", operand);
    qy_value *x = value_of(r, r->op->in.at[operand]);
    if (!qy_is_constant(x) || !x->grid || !qy_is_float(result_tensor(r, 0)->dtype)) return x;
    r->hybrid |= r->op->in.count > 1;
    qy_value *real = qy_float_copy(&r->b, x);
    qy_set_name(&r->b, real, x->name);
    return real;
}

const int64_t *qy_tfl_ints(qy_tfl_reader *r, int operand, int count) {
    const qy_value *x = qy_tfl_operand(r, operand);
    if (!x) return NULL;
    if (!qy_is_constant(x))
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "input %d depends on the data; it must be constant",
                        operand);
    else if (x->dtype == QY_F32 || (count >= 0 && qy_value_count(x) != (size_t)count))
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "input %d cannot be %s of shape %s", operand,
                        qy_dtype_name(x->dtype), qy_shape_text(&x->shape).text);
    if (r->b.status != QY_OK) return NULL;
    const int64_t *items = x->data;
    for (size_t i = 0; i < qy_value_count(x); i++)
        if (items[i] < INT32_MIN || items[i] > INT32_MAX)
            qy_builder_fail(&r->b, QY_OVER_LIMIT, "input %d does not fit 32 bits", operand);
    return r->b.status == QY_OK ? items : NULL;
}

bool qy_tfl_list(qy_tfl_reader *r, int operand, qy_shape *out) {
    const int64_t *items = qy_tfl_ints(r, operand, -1);
    if (!items) return false;
    const size_t count = qy_value_count(r->values[r->op->in.at[operand]]);
    if (count > QY_MAX_RANK)
        return qy_builder_fail(&r->b, QY_OVER_LIMIT, "rank %zu is over the limit of %d", count,
                               QY_MAX_RANK);
    *out = (qy_shape){.rank = (int)count};
    memcpy(out->dim, items, count * sizeof *items);
    return true;
}

bool qy_tfl_axis(qy_tfl_reader *r, int64_t axis, int rank, int *out) {
    return r->b.status == QY_OK &&
           qy_builder_note(&r->b, qy_resolve_axis(axis, rank, out, r->b.err));
}

float qy_tfl_factor(const qy_tfl_reader *r) {
    float factor;
    memcpy(&factor, &r->op->option[QY_TFL_FACTOR], sizeof factor);
    return factor;
}

static qy_value *activate(qy_tfl_reader *r, qy_value *y) {
    const int activation = r->op->option[QY_TFL_ACTIVATION];
    if (activation == QY_TFL_NONE) return y;
    if (activation == QY_TFL_RELU) return QY_NODE(&r->b, relu, y);
    if (activation < 0 || activation >= QY_TFL_CLAMPS)
        return qy_builder_fail(&r->b, QY_UNSUPPORTED,
                               "it has fused activation %d, which is no ReLU", activation);
    return qy_clamp(&r->b, y, qy_tfl_clamps[activation].lo, qy_tfl_clamps[activation].hi);
}

static const char *name_of(qy_tfl_reader *r, const qy_tfl_tensor *tensor) {
    const char *name = qy_sprintf(&r->b.graph->arena, "%s%s", tensor->name, r->suffix);
    if (!name && r->b.status == QY_OK) qy_builder_note(&r->b, qy_no_memory(r->b.err));
    return name;
}

// Makes `y`, or a copy of it if it stands for another tensor too, the value of `tensor`.
static qy_value *finish(qy_tfl_reader *r, const qy_tfl_tensor *tensor, qy_value *y) {
    y = activate(r, y);
    if (!y) return NULL;
    if (y->producer != r->b.graph->last || !y->producer || y->producer == r->earlier)
        y = QY_NODE(&r->b, identity, y);
    if (y && (y->dtype == QY_F32) != (qy_is_float(tensor->dtype) || is_quantized(tensor)))
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "it cannot give %s", qy_dtype_name(tensor->dtype));
    const qy_grid grid = grid_of(tensor);
    y = qy_on_grid(&r->b, y, is_quantized(tensor) ? &grid : NULL);
    qy_set_name(&r->b, y, name_of(r, tensor));
    return y;
}

static void enter(qy_tfl_reader *r, int result, qy_value *y) {
    if (r->b.status != QY_OK) return;
    const qy_tfl_tensor *tensor = result_tensor(r, result);
    const bool declared = tensor->shape.rank > 0 && !tensor->dynamic && !r->resized;
    if (declared && !qy_shape_equal(&y->shape, &tensor->shape))
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "it gives shape %s, but the file declares %s",
                        qy_shape_text(&y->shape).text, qy_shape_text(&tensor->shape).text);
    if (r->values[r->op->out.at[result]] || tensor->data.size)
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "tensor '%s' has a value already", tensor->name);
    r->values[r->op->out.at[result]] = y;
    r->earlier = r->b.graph->last;
}

void qy_tfl_give(qy_tfl_reader *r, int result, qy_value *y) {
    enter(r, result, finish(r, result_tensor(r, result), y));
}

qy_value *qy_tfl_picture(qy_tfl_reader *r, int operand) {
    qy_value *x = qy_tfl_operand(r, operand);
    if (x && x->shape.rank != 4)
        qy_builder_fail(&r->b, QY_INVALID_MODEL, "input %d has shape %s, which is not of rank 4",
                        operand, qy_shape_text(&x->shape).text);
    return qy_transposed(&r->b, x, (qy_perm){4, {0, 3, 1, 2}});
}

void qy_tfl_give_picture(qy_tfl_reader *r, qy_value *y) {
    y = finish(r, result_tensor(r, 0), y);
    enter(r, 0, qy_transposed(&r->b, y, qy_perm_channels_last(4)));
}

static bool nearly_same_step(qy_qparams a, qy_qparams b) {
    return a.zero == b.zero && fabsf(a.scale - b.scale) <= 1e-3f * b.scale;
}

// The rules that all operators share about which of their tensors are quantized, and how.
static qy_status check_types(const qy_tfl_reader *r, qy_error *err) {
    const qy_tfl_kind *kind = r->op->kind;
    const qy_tfl_tensor *y = result_tensor(r, 0);
    const bool converts = kind->op == &qy_op_requantize || kind->op == &qy_op_cast || r->op->body;
    for (int i = 0; i < r->op->in.count && !converts; i++) {
        const qy_tfl_tensor *x = qy_tfl_tensor_in(r, i);
        if (!x || x->is_state) continue;
        const bool computed = is_quantized(x) && !x->data.size;
        if (is_quantized(y) ? qy_is_float(x->dtype) : computed && qy_is_float(y->dtype))
            return qy_fail(err, QY_INVALID_MODEL, "it turns %s into %s", qy_dtype_name(x->dtype),
                           qy_dtype_name(y->dtype));
        const qy_grid grid = grid_of(x);
        if (computed && !qy_tfl_version(kind, &grid))
            return qy_fail(err, QY_UNSUPPORTED, "Quantry does not read it on quantized %s",
                           qy_dtype_name(x->dtype));
        if (kind->shares && is_quantized(x) && is_quantized(y) &&
            (x->dtype != y->dtype || x->n_steps > 1 || !nearly_same_step(*x->steps, *y->steps)))
            return qy_fail(err, QY_INVALID_MODEL,
                           "it copies codes, but '%s' and its result differ in scale or zero point",
                           x->name);
    }
    return QY_OK;
}

static qy_status read_operator(qy_tfl_reader *r) {
    const qy_tfl_operator *op = r->op;
    qy_graph *graph = r->b.graph;
    qy_error *err = r->b.err;
    if (!op->kind)
        return qy_fail(
            err, QY_UNSUPPORTED,
            "Quantry does not know this operator; --outputs can cut the model before it");
    for (int i = 0; i < op->out.count; i++)
        if (result_tensor(r, i)->trouble)
            return qy_fail(err, QY_UNSUPPORTED, "its result %s", result_tensor(r, i)->trouble);
    QY_TRY(check_types(r, err));
    if (++r->n_read > QY_MAX_NODES)
        return qy_fail(err, QY_OVER_LIMIT, "unrolled, the graph is over the limit of %d nodes",
                       QY_MAX_NODES);

    const qy_node *before = r->earlier = graph->last;
    op->kind->read(r);
    const char *name = name_of(r, result_tensor(r, 0));
    QY_TRY(r->b.status);
    for (qy_node *node = graph->last; node != before; node = node->previous)
        if (!op->body || !*node->name) node->name = name;
    return QY_OK;
}

static qy_status read_inputs(qy_tfl_reader *r, const qy_read_options *options, const bool *wanted) {
    const qy_tfl_indices *inputs = &r->model->inputs;
    qy_graph *graph = r->b.graph;
    for (int i = 0; i < inputs->count; i++) {
        const qy_tfl_tensor *tensor = &r->model->tensors.at[inputs->at[i]];
        if (tensor->variable && !wanted[inputs->at[i]]) continue;
        if (tensor->trouble || tensor->packed || r->values[inputs->at[i]])
            return qy_fail(r->b.err, QY_UNSUPPORTED, "input '%s' %s", tensor->name,
                           tensor->trouble  ? tensor->trouble
                           : tensor->packed ? "has 4 bits"
                                            : "is listed twice");
        qy_port port = {tensor->name, .dtype = is_quantized(tensor) ? QY_F32 : tensor->dtype,
                        .shape = tensor->shape, .variable = tensor->variable};
        for (int axis = 1; axis < port.shape.rank; axis++)
            if (tensor->dynamic >> axis & 1 && port.shape.dim[axis] == 1) port.shape.dim[axis] = -1;
        qy_value *x = r->values[inputs->at[i]] = qy_add_input(&r->b, &port);
        const qy_grid grid = grid_of(tensor);
        if (is_quantized(tensor)) qy_set_grid(&r->b, x, &grid);
        QY_TRY_AT(r->b.status, r->b.err, "input '%s'", tensor->name);
        graph->inputs.at[graph->inputs.count - 1].dtype = tensor->dtype;
        r->resized |= x->symbolic;
    }
    if (options->shape_inputs) QY_TRY(options->shape_inputs(options->context, graph, r->b.err));
    return qy_graph_fix_shapes(graph, r->b.err);
}

// The tensors at which the caller will cut, if all are found; otherwise the file's outputs.
static qy_status choose_outputs(const qy_tfl_reader *r, const qy_read_options *options,
                                qy_tfl_indices *out) {
    const qy_tfl_model *model = r->model;
    for (int i = 0; i < options->n_outputs; i++) {
        int index = model->tensors.count - 1;
        while (index >= 0 && strcmp(model->tensors.at[index].name, options->outputs[i]) != 0)
            index--;
        if (index >= 0 && !model->tensors.at[index].variable)
            QY_PUSH(*out, r->scratch, r->b.err, index);
    }
    if (out->count && out->count == options->n_outputs) return QY_OK;
    out->count = 0;
    for (int i = 0; i < model->outputs.count; i++)
        if (!model->tensors.at[model->outputs.at[i]].variable)
            QY_PUSH(*out, r->scratch, r->b.err, model->outputs.at[i]);
    return out->count ? QY_OK : qy_fail(r->b.err, QY_INVALID_MODEL, "the model has no outputs");
}

static bool is_wanted(const qy_tfl_operator *op, const bool *wanted) {
    for (int i = 0; i < op->out.count; i++)
        if (wanted[op->out.at[i]]) return true;
    return false;
}

static void want(const qy_tfl_model *model, const qy_tfl_indices *outputs, bool *wanted) {
    for (int i = 0; i < outputs->count; i++) wanted[outputs->at[i]] = true;
    for (int at = model->operators.count - 1; at >= 0; at--) {
        const qy_tfl_operator *op = &model->operators.at[at];
        if (!is_wanted(op, wanted)) continue;
        for (int i = 0; i < op->in.count; i++)
            if (op->in.at[i] >= 0) wanted[op->in.at[i]] = true;
    }
}

// Whatever reads a variable needs its next value too. Both lists of ports end in the variables.
static qy_status want_variables(const qy_tfl_reader *r, qy_tfl_indices *outputs, bool *wanted) {
    const qy_tfl_model *model = r->model;
    const int32_t *last = model->outputs.at + model->outputs.count;
    const int32_t *last_input = model->inputs.at + model->inputs.count;
    int count = 0;
    while (count < model->outputs.count && model->tensors.at[last[-1 - count]].variable) count++;
    for (bool grows = true; grows;) {
        want(model, outputs, wanted);
        grows = false;
        for (int i = -count; i < 0; i++)
            if (wanted[last_input[i]] && !wanted[last[i]]) grows = wanted[last[i]] = true;
    }
    for (int i = -count; i < 0; i++)
        if (wanted[last[i]]) QY_PUSH(*outputs, r->scratch, r->b.err, last[i]);
    return QY_OK;
}

static qy_status read_operators(qy_tfl_reader *r, const bool *wanted) {
    for (int at = 0; at < r->model->operators.count; at++) {
        r->op = &r->model->operators.at[at];
        if (is_wanted(r->op, wanted))
            QY_TRY_AT(read_operator(r), r->b.err, "node '%s' (%s)", result_tensor(r, 0)->name,
                      r->op->name);
    }
    return QY_OK;
}

static qy_status call(qy_tfl_reader *r, int n_operands, qy_value **operands, int n_results) {
    const qy_tfl_model *model = r->model;
    qy_error *err = r->b.err;
    if (model->inputs.count != n_operands || model->outputs.count != n_results)
        return qy_fail(err, QY_INVALID_MODEL, "its subgraph has other inputs or outputs than it");
    for (int i = 0; i < model->operators.count; i++)
        if (model->operators.at[i].out.count == 0)
            return qy_fail(err, QY_UNSUPPORTED, "Quantry does not read %s inside a loop",
                           model->operators.at[i].name);
    r->n_read += 1 + model->tensors.count / 4; // so that no subgraph comes for free
    bool *wanted;
    QY_NEW(wanted, r->scratch, model->tensors.count, err);
    want(model, &model->outputs, wanted);
    for (int i = 0; i < model->tensors.count; i++)
        if (!model->tensors.at[i].data.size) r->values[i] = NULL;
    for (int i = 0; i < n_operands; i++) r->values[model->inputs.at[i]] = operands[i];
    QY_TRY(read_operators(r, wanted));
    for (int i = 0; i < n_results; i++) operands[i] = value_of(r, model->outputs.at[i]);
    return r->b.status;
}

void qy_tfl_call(qy_tfl_reader *r, const qy_tfl_model *subgraph, qy_value **values, int step,
                 qy_value **operands, int n_results) {
    if (r->b.status != QY_OK) return;
    const qy_tfl_reader caller = *r;
    r->model = subgraph;
    r->values = values;
    r->resized = true; // the declared shapes are those of one step
    r->suffix = qy_sprintf(r->scratch, "%s/%d", caller.suffix, step);
    r->b.status =
        r->suffix ? call(r, caller.op->in.count, operands, n_results) : qy_no_memory(r->b.err);
    r->model = caller.model;
    r->values = caller.values;
    r->resized = caller.resized;
    r->suffix = caller.suffix;
    r->op = caller.op;
}

static qy_status read_model(qy_tfl_reader *r, const qy_read_options *options) {
    qy_graph *graph = r->b.graph;
    qy_error *err = r->b.err;
    qy_tfl_indices outputs = {0};
    bool *wanted;
    QY_NEW(r->values, r->scratch, r->model->tensors.count, err);
    QY_NEW(wanted, r->scratch, r->model->tensors.count, err);
    QY_TRY(choose_outputs(r, options, &outputs));
    QY_TRY(want_variables(r, &outputs, wanted));
    QY_TRY(read_inputs(r, options, wanted));
    QY_TRY(read_operators(r, wanted));
    for (int i = 0; i < outputs.count; i++) {
        const qy_tfl_tensor *tensor = &r->model->tensors.at[outputs.at[i]];
        qy_value *y = value_of(r, outputs.at[i]);
        if (!y) break;
        // ARG_MAX gives int64 here, whatever the file says.
        const qy_dtype dtype = y->dtype == QY_F32 ? tensor->dtype : y->dtype;
        qy_add_output(&r->b,
                      &(qy_port){tensor->name, y, dtype, y->shape, .variable = tensor->variable});
    }
    QY_TRY(r->b.status);
    if (r->forgets)
        QY_TRY(qy_warn(options->warnings, err,
                       "an LSTM takes one step in each call; Quantry starts every call from "
                       "zeros, where LiteRT goes on from the last one"));
    if (r->hybrid)
        QY_TRY(qy_warn(options->warnings, err,
                       "this model stores integer weights for float operators; it is read as a "
                       "float model, without the rounding that LiteRT adds as it runs"));
    QY_TRY(qy_graph_set_metadata(graph, QY_TFL_SOURCE, (qy_bytes){(const uint8_t *)"", 0}, err));
    QY_TRY(qy_graph_tidy(graph, err));
    graph->bit_exact = qy_graph_is_frozen(graph);
    return qy_arrange(graph, QY_CHANNELS_FIRST, err);
}

qy_status qy_tfl_read(qy_bytes bytes, const qy_read_options *options, qy_graph *graph,
                      qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_tfl_model model;
    qy_tfl_reader r = {qy_builder_make(graph, err), &model, &scratch, .suffix = "",
                       .file_size = bytes.size};
    qy_status status = qy_tfl_parse(bytes, &scratch, &model, err);
    if (status == QY_OK) status = qy_tfl_variables_to_ports(&model, &scratch, err);
    if (status == QY_OK) status = read_model(&r, options);
    qy_arena_destroy(&scratch);
    return status;
}

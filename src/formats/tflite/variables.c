// Between TFLite's resource variables and pairs of ports. Both directions rewrite a qy_tfl_model,
// so the code that reads and writes operators sees only tensors.
#include <string.h>

#include "base/map.h"
#include "formats/tflite/model.h"

enum { MAX_VARIABLES = 4096 };

typedef struct {
    const char *name;
    const qy_tfl_tensor *initial; // a constant that CALL_ONCE assigns, or NULL
    bool changes;                 // the main subgraph assigns it
    int input, current;           // tensors, or -1
    int start;                    // the tensor of an initial value other than 0, or -1
} variable;

typedef struct {
    qy_tfl_model *model;
    qy_arena *arena;
    qy_error *err;
    qy_map by_name;
    QY_LIST(variable *) carried; // those that are read before they are assigned
} editor;

static bool is(const qy_tfl_operator *op, const char *kind) {
    return op->kind && strcmp(op->kind->name, kind) == 0;
}

static qy_status add_tensor(const editor *e, qy_tfl_tensor tensor, int *out) {
    *out = e->model->tensors.count;
    QY_PUSH(e->model->tensors, e->arena, e->err, tensor);
    return QY_OK;
}

// -1 stands for an operand or a result that it does not have.
static qy_status add_operator(const editor *e, const char *kind, int first, int second,
                              int result) {
    qy_tfl_operator op = {qy_tfl_kind_named(kind), kind, .version = 1};
    if (first >= 0) QY_PUSH(op.in, e->arena, e->err, first);
    if (second >= 0) QY_PUSH(op.in, e->arena, e->err, second);
    if (result >= 0) QY_PUSH(op.out, e->arena, e->err, result);
    QY_PUSH(e->model->operators, e->arena, e->err, op);
    return QY_OK;
}

// Reading.

// Sets `out`, by tensor, to the variable of each handle.
static qy_status find_handles(editor *e, const qy_tfl_model *subgraph, variable ***out) {
    QY_NEW(*out, e->arena, subgraph->tensors.count, e->err);
    for (int i = 0; i < subgraph->operators.count; i++) {
        const qy_tfl_operator *op = &subgraph->operators.at[i];
        if (!is(op, "VAR_HANDLE") || op->out.count != 1) continue;
        variable *v = qy_map_get(&e->by_name, op->text);
        if (!v) {
            if (e->by_name.count == MAX_VARIABLES)
                return qy_fail(e->err, QY_OVER_LIMIT, "it has over %d variables", MAX_VARIABLES);
            QY_NEW(v, e->arena, 1, e->err);
            *v = (variable){op->text, .input = -1, .current = -1, .start = -1};
            QY_TRY(qy_map_put(&e->by_name, e->arena, op->text, v, e->err));
        }
        (*out)[op->out.at[0]] = v;
    }
    return QY_OK;
}

// The variable that an operator reads or assigns, or NULL.
static variable *accessed(const qy_tfl_operator *op, variable *const *handles, bool assigns) {
    const bool sound = is(op, assigns ? "ASSIGN_VARIABLE" : "READ_VARIABLE") &&
                       op->in.count == 1 + assigns && op->out.count == !assigns &&
                       op->in.at[0] >= 0 && op->in.at[assigns] >= 0;
    return sound ? handles[op->in.at[0]] : NULL;
}

static qy_status find_initial_values(editor *e, const qy_tfl_model *setup) {
    variable **handles;
    QY_TRY(find_handles(e, setup, &handles));
    for (int i = 0; i < setup->operators.count; i++) {
        const qy_tfl_operator *op = &setup->operators.at[i];
        variable *v = accessed(op, handles, true);
        if (!v) continue;
        v->initial = &setup->tensors.at[op->in.at[1]];
        if (!v->initial->data.size || v->initial->trouble)
            return qy_fail(e->err, QY_UNSUPPORTED,
                           "variable '%s': its initial value must be a constant", v->name);
    }
    return QY_OK;
}

static bool starts_at_zero(const variable *v) {
    const qy_tfl_tensor *tensor = v->initial;
    if (!tensor) return true;
    const int64_t zero = tensor->n_steps ? tensor->steps[0].zero : 0;
    const size_t size = qy_stored_size(tensor->dtype);
    for (size_t at = 0; at + size <= tensor->data.size; at += size)
        if (memcmp(tensor->data.data + at, &zero, size) != 0) return false;
    return true;
}

// A stream starts from zeros, so the ports hold a float variable less its initial value.
static qy_status carry(editor *e, variable *v, qy_tfl_tensor like) {
    if (v->initial) like.shape = v->initial->shape;
    like.dynamic = 0;
    like.data = (qy_bytes){0};
    qy_tfl_tensor port = like;
    port.name = v->name;
    port.variable = e->carried.count + 1;
    QY_TRY(add_tensor(e, port, &v->input));
    QY_PUSH(e->model->inputs, e->arena, e->err, v->input);
    QY_PUSH(e->carried, e->arena, e->err, v);
    v->current = v->input;
    if (starts_at_zero(v)) return QY_OK;
    if (like.dtype != QY_F32)
        return qy_fail(e->err, QY_UNSUPPORTED,
                       "variable '%s': Quantry reads an integer one only if it starts at 0",
                       v->name);
    QY_TRY(add_tensor(e, *v->initial, &v->start));
    QY_TRY(add_tensor(e, like, &v->current));
    return add_operator(e, "ADD", v->input, v->start, v->current);
}

static qy_status read_variable(editor *e, variable *v, int result) {
    if (v->current < 0 && v->changes) QY_TRY(carry(e, v, e->model->tensors.at[result]));
    if (v->current < 0 && !v->initial)
        return qy_fail(e->err, QY_INVALID_MODEL, "variable '%s' never gets a value", v->name);
    if (v->current < 0) QY_TRY(add_tensor(e, *v->initial, &v->current));
    return add_operator(e, "READ_VARIABLE", v->current, -1, result);
}

static qy_status add_next_value(const editor *e, const variable *v) {
    qy_tfl_tensor port = e->model->tensors.at[v->input];
    port.name = qy_sprintf(e->arena, "%s_next", v->name);
    if (!port.name) return qy_no_memory(e->err);
    int output;
    QY_TRY(add_tensor(e, port, &output));
    QY_PUSH(e->model->outputs, e->arena, e->err, output);
    return add_operator(e, v->start < 0 ? "READ_VARIABLE" : "SUB", v->current, v->start, output);
}

// What is left of a READ_VARIABLE copies the tensor that the variable holds at that point.
qy_status qy_tfl_variables_to_ports(qy_tfl_model *model, qy_arena *arena, qy_error *err) {
    editor e = {model, arena, err};
    const qy_tfl_model old = *model;
    variable **handles;
    QY_TRY(find_handles(&e, &old, &handles));
    if (e.by_name.count == 0) return QY_OK;
    bool set_up = false;
    for (int i = 0; i < old.operators.count; i++) {
        const qy_tfl_operator *op = &old.operators.at[i];
        variable *v = accessed(op, handles, true);
        if (v) v->changes = true;
        if (!is(op, "CALL_ONCE")) continue;
        if (set_up) return qy_fail(err, QY_UNSUPPORTED, "it has several CALL_ONCE operators");
        QY_TRY(find_initial_values(&e, op->body));
        set_up = true;
    }
    memset(&model->operators, 0, sizeof model->operators);
    for (int i = 0; i < old.operators.count; i++) {
        const qy_tfl_operator *op = &old.operators.at[i];
        variable *assigned = accessed(op, handles, true), *read = accessed(op, handles, false);
        if (assigned)
            assigned->current = op->in.at[1];
        else if (read)
            QY_TRY(read_variable(&e, read, op->out.at[0]));
        else
            QY_PUSH(model->operators, arena, err, *op);
    }
    for (int i = 0; i < e.carried.count; i++) QY_TRY(add_next_value(&e, e.carried.at[i]));
    return QY_OK;
}

// Writing.

static qy_status add_handle(const editor *e, const char *name, int *out) {
    const qy_tfl_tensor tensor = {qy_sprintf(e->arena, "%s/handle", name), .resource = true};
    if (!tensor.name) return qy_no_memory(e->err);
    QY_TRY(add_tensor(e, tensor, out));
    QY_TRY(add_operator(e, "VAR_HANDLE", -1, -1, *out));
    e->model->operators.at[e->model->operators.count - 1].text = name;
    return QY_OK;
}

static qy_status assign_zeros(const editor *setup, qy_tfl_tensor tensor) {
    const size_t count = qy_shape_count(&tensor.shape), size = qy_stored_size(tensor.dtype);
    const int64_t zero = tensor.n_steps ? tensor.steps[0].zero : 0;
    uint8_t *bytes;
    QY_NEW(bytes, setup->arena, count * size, setup->err);
    for (size_t i = 0; i < count; i++) memcpy(bytes + i * size, &zero, size);
    tensor.data = (qy_bytes){bytes, count * size};
    int handle, zeros;
    QY_TRY(add_handle(setup, tensor.name, &handle));
    QY_TRY(add_tensor(setup, tensor, &zeros));
    return add_operator(setup, "ASSIGN_VARIABLE", handle, zeros, -1);
}

// Moves the variables' ports from `ports` to `out`.
static qy_status take_ports(const editor *e, qy_tfl_indices *ports, qy_tfl_indices *out) {
    const int count = ports->count;
    ports->count = 0;
    for (int i = 0; i < count; i++) {
        const int32_t port = ports->at[i];
        if (e->model->tensors.at[port].variable)
            QY_PUSH(*out, e->arena, e->err, port);
        else
            ports->at[ports->count++] = port;
    }
    return QY_OK;
}

// All variables are read first and assigned last, so an NPU can take all that lies between.
qy_status qy_tfl_ports_to_variables(qy_tfl_model *model, qy_arena *arena, qy_error *err) {
    editor e = {model, arena, err}, setup = e;
    qy_tfl_indices inputs = {0}, outputs = {0};
    QY_TRY(take_ports(&e, &model->inputs, &inputs));
    QY_TRY(take_ports(&e, &model->outputs, &outputs));
    if (inputs.count == 0) return QY_OK;
    int *handles;
    QY_NEW(handles, arena, inputs.count, err);
    QY_NEW(setup.model, arena, 1, err);
    model->setup = setup.model;
    const qy_tfl_model old = *model;
    memset(&model->operators, 0, sizeof model->operators);
    QY_TRY(add_operator(&e, "CALL_ONCE", -1, -1, -1));
    model->operators.at[0].option[QY_TFL_BODY] = 1;
    for (int i = 0; i < inputs.count; i++) {
        const qy_tfl_tensor state = model->tensors.at[inputs.at[i]];
        QY_TRY(assign_zeros(&setup, state));
        QY_TRY(add_handle(&e, state.name, &handles[i]));
        QY_TRY(add_operator(&e, "READ_VARIABLE", handles[i], -1, inputs.at[i]));
    }
    for (int i = 0; i < old.operators.count; i++)
        QY_PUSH(model->operators, arena, err, old.operators.at[i]);
    const qy_tfl_tensor *tensors = model->tensors.at;
    for (int i = 0; i < inputs.count; i++)
        for (int k = 0; k < outputs.count; k++)
            if (tensors[outputs.at[k]].variable == tensors[inputs.at[i]].variable)
                QY_TRY(add_operator(&e, "ASSIGN_VARIABLE", handles[i], outputs.at[k], -1));
    return QY_OK;
}

// The program around the nodes: its state, its inputs and outputs, and its call signature.
#include <string.h>

#include "formats/pt2/pt2.h"
#include "formats/pt2/read/reader.h"

typedef struct {
    pt2_reader *r;
    const qy_read_options *options;
    const json_t *module;
    const json_t *port_names; // that our writer kept, or NULL
    json_t *kept;             // see PT2_METADATA
    qy_map symbols;           // port symbols, by the file's expression
    qy_map symbol_names, output_names;
    pt2_state *state;
} program;

static qy_status keep_leaf(program *p, const char *side, json_t *leaf, qy_error *err) {
    return json_array_append_new(pt2_at(p->kept, side), leaf) == 0 ? QY_OK : qy_no_memory(err);
}

static const char *port_name(const program *p, const char *side, int index, const char *fallback) {
    const char *name = json_string_value(json_array_get(pt2_at(p->port_names, side), index));
    return name ? name : fallback;
}

// A plain symbol keeps its name, such as "s77". A derived size, such as 32 * s77, gets a new one.
static qy_status name_symbol(program *p, json_t *size, const char **out, qy_error *err) {
    static const char plain[] = "Symbol('";
    qy_arena *arena = p->r->scratch;
    const char *expression = pt2_text(size, "as_expr.expr_str");
    *out = qy_map_get(&p->symbols, expression);
    if (*out) return QY_OK;
    const char *wanted = "size";
    if (strncmp(expression, plain, strlen(plain)) == 0) {
        const char *name = expression + strlen(plain);
        wanted = qy_strndup(arena, name, strcspn(name, "'"));
        if (!wanted) return qy_no_memory(err);
    }
    QY_TRY(qy_map_claim(&p->symbol_names, arena, wanted, out, err));
    if (json_object_set(pt2_at(p->kept, "sizes"), *out, size) != 0) return qy_no_memory(err);
    return qy_map_put(&p->symbols, arena, expression, (void *)*out, err);
}

static qy_status declare_port(program *p, const json_t *declared, qy_port *port, qy_error *err) {
    const json_t *sizes = pt2_at(declared, "sizes");
    if (!json_is_array(sizes) || !pt2_dtype_of(pt2_at(declared, "dtype"), &port->dtype))
        return qy_fail(err, QY_UNSUPPORTED, "is not a tensor of real numbers or integers");
    if (json_array_size(sizes) > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "is over the limit of %d axes", QY_MAX_RANK);
    port->shape.rank = pt2_declared_rank(declared);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        port->shape.dim[axis] = pt2_declared_size(declared, axis);
        if (port->shape.dim[axis] >= 0) continue;
        QY_TRY(name_symbol(p, json_array_get(sizes, axis), &port->symbols[axis], err));
    }
    return QY_OK;
}

static bool is_channels_last(const json_t *declared) {
    const json_t *stride = json_array_get(pt2_at(declared, "strides"), 1);
    return pt2_declared_rank(declared) == 4 && json_integer_value(pt2_at(stride, "as_int")) == 1 &&
           pt2_declared_size(declared, 1) > 1 && pt2_declared_size(declared, 3) != 1;
}

static qy_status add_input(program *p, const char *name, qy_error *err) {
    pt2_reader *r = p->r;
    pt2_tensor *tensor = pt2_fresh(r, NULL);
    pt2_define(r, name, tensor);
    QY_TRY(r->b->status);
    qy_port port = {.name = port_name(p, "inputs", r->b->graph->inputs.count, name)};
    QY_TRY(declare_port(p, tensor->declared, &port, err));
    if (is_channels_last(tensor->declared) &&
        json_object_set(pt2_at(p->kept, "channels_last"), port.name, json_true()) != 0)
        return qy_no_memory(err);
    tensor->value = qy_add_input(r->b, &port);
    QY_TRY(r->b->status);
    return keep_leaf(p, "inputs", json_string(port.name), err);
}

static qy_status read_input(program *p, json_t *spec, qy_error *err) {
    static const char *const stored_kinds[][2] = {
        {"parameter", "parameter_name"},
        {"buffer", "buffer_name"},
        {"tensor_constant", "tensor_constant_name"},
    };
    for (size_t i = 0; i < QY_COUNT(stored_kinds); i++) {
        const json_t *state = pt2_at(spec, stored_kinds[i][0]);
        pt2_tensor *tensor = state ? pt2_fresh(p->r, NULL) : NULL;
        if (!tensor) continue;
        tensor->stored = pt2_text(state, stored_kinds[i][1]);
        pt2_define(p->r, pt2_text(state, "arg.name"), tensor);
        return p->r->b->status;
    }
    QY_TRY(p->r->b->status);
    if (pt2_at(spec, "constant_input")) return keep_leaf(p, "inputs", json_incref(spec), err);
    const char *name = pt2_name_of(pt2_at(spec, "user_input.arg"));
    if (name) return qy_error_at(err, add_input(p, name, err), "input '%s'", name);
    return qy_fail(err, QY_UNSUPPORTED,
                   "the program takes a script object or an effect token; export it with tensors "
                   "alone, and without prints");
}

// Symbolic sizes start as in the example that was exported, except that the batch starts at 1.
static qy_status shape_inputs(program *p, qy_graph *graph, qy_error *err) {
    const char *batch = graph->inputs.count > 0 ? graph->inputs.at[0].symbols[0] : NULL;
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        for (int axis = 1; axis < port->shape.rank; axis++) {
            const char *symbol = port->symbols[axis];
            if (!symbol || (batch && strcmp(symbol, batch) == 0)) continue;
            const json_t *size = json_object_get(pt2_at(p->kept, "sizes"), symbol);
            const int64_t example = json_integer_value(pt2_at(size, "as_expr.hint.as_int"));
            port->value->shape.dim[axis] = QY_MAX(example, 1);
        }
        QY_TRY_AT(qy_shape_check(&port->value->shape, err), err, "input '%s'", port->name);
    }
    const qy_read_options *options = p->options;
    return options->shape_inputs ? options->shape_inputs(options->context, graph, err) : QY_OK;
}

static qy_status add_output(program *p, const char *name, pt2_tensor *tensor, qy_error *err) {
    qy_builder *b = p->r->b;
    qy_port port = {.shape.rank = -1};
    port.value = tensor && tensor->quantized ? tensor->value : pt2_value(p->r, tensor);
    if (!tensor || !port.value) return b->status;
    QY_TRY(qy_map_claim(&p->output_names, p->r->scratch, name, &port.name, err));
    if (tensor->declared) QY_TRY(declare_port(p, tensor->declared, &port, err));
    qy_add_output(b, &port);
    QY_TRY(b->status);
    return keep_leaf(p, "outputs", json_string(port.name), err);
}

static qy_status read_output(program *p, const json_t *spec, qy_error *err) {
    pt2_reader *r = p->r;
    const char *buffer = pt2_text(spec, "buffer_mutation.buffer_name");
    if (*buffer) {
        qy_value *after = pt2_value_of(r, pt2_at(spec, "buffer_mutation.arg"));
        const bool changed = after != pt2_archive_tensor(&r->archive, r->b, buffer);
        return changed ? pt2_note_change(r, p->state, buffer, after) : r->b->status;
    }
    json_t *arg = pt2_at(spec, "user_output.arg");
    if (!json_is_object(arg)) return QY_OK; // such as the new value of an input
    if (!pt2_name_of(arg)) return keep_leaf(p, "outputs", json_incref(arg), err);
    pt2_tensor *tensor = pt2_tensor_of(r, arg);
    if (tensor && tensor->root->fault && p->options->n_outputs > 0) return QY_OK;
    const char *name = port_name(p, "outputs", r->b->graph->outputs.count, pt2_name_of(arg));
    return add_output(p, name, tensor, err);
}

static qy_status read_outputs(program *p, qy_error *err) {
    pt2_reader *r = p->r;
    const json_t *outputs = pt2_at(p->module, "signature.output_specs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        QY_TRY(read_output(p, json_array_get(outputs, i), err));

    // The caller will cut at these, so they must outlive the nodes that could not be lowered.
    for (int i = 0; i < p->options->n_outputs; i++) {
        const char *name = p->options->outputs[i];
        pt2_tensor *tensor = qy_map_get(&r->frame->tensors, name);
        if (tensor && !qy_map_get(&p->output_names, name)) QY_TRY(add_output(p, name, tensor, err));
    }

    const json_t *inputs = pt2_at(p->module, "signature.input_specs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *name = pt2_text(json_array_get(inputs, i), "buffer.arg.name");
        pt2_tensor *buffer = qy_map_get(&r->frame->tensors, name);
        if (buffer && buffer->stored && buffer->version > 0)
            QY_TRY(pt2_note_change(r, p->state, buffer->stored, pt2_value(r, buffer)));
    }
    return pt2_add_state_outputs(r, p->state);
}

static qy_status start_metadata(program *p, qy_error *err) {
    const json_t *root = json_array_get(pt2_at(p->module, "module_call_graph"), 0);
    p->kept =
        json_pack("{s:O*, s:O*, s:O*, s:[], s:[], s:{}, s:{}}", "call", pt2_at(root, "signature"),
                  "namedtuples", pt2_at(p->module, "treespec_namedtuple_fields"), "ranges",
                  pt2_at(p->r->archive.program, "range_constraints"), "inputs", "outputs", "sizes",
                  "channels_last");
    return pt2_own(p->kept, p->r->scratch, err);
}

static qy_status read_program(pt2_reader *r, const qy_read_options *options, pt2_state *state,
                              qy_error *err) {
    qy_graph *graph = r->b->graph;
    program p = {r, options, pt2_at(r->archive.program, "graph_module"), .state = state};
    r->frame->graph = pt2_at(p.module, "graph");
    p.port_names = pt2_custom(r, pt2_at(p.module, "metadata"));
    QY_TRY(start_metadata(&p, err));

    const json_t *inputs = pt2_at(p.module, "signature.input_specs");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        QY_TRY(read_input(&p, json_array_get(inputs, i), err));
    QY_TRY(shape_inputs(&p, graph, err));
    pt2_add_state_inputs(r, state, inputs);
    pt2_lower_nodes(r);
    QY_TRY(r->b->status);
    QY_TRY(read_outputs(&p, err));

    qy_bytes kept;
    QY_TRY(pt2_print(p.kept, r->scratch, &kept, err));
    QY_TRY(qy_graph_set_metadata(graph, PT2_METADATA, kept, err));
    return pt2_settle_grids(graph, r->scratch, err);
}

static qy_status read_once(qy_bytes bytes, const qy_read_options *options, pt2_state *state,
                           qy_graph *graph, qy_error *err) {
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_builder b = qy_builder_make(graph, err);
    pt2_frame frame = {0};
    pt2_reader r = {.b = &b, .scratch = &scratch, .frame = &frame};
    qy_status status = pt2_archive_open(bytes, &scratch, &r.archive, err);
    if (status == QY_OK) status = read_program(&r, options, state, err);
    qy_arena_destroy(&scratch);
    return status;
}

// Only reading shows which buffers change, and by then they have been folded as constants.
qy_status pt2_read(qy_bytes bytes, const qy_read_options *options, qy_graph *graph, qy_error *err) {
    pt2_state state = {0};
    QY_TRY(read_once(bytes, options, &state, graph, err));
    if (state.buffers.count == 0) return QY_OK;
    while (graph->outputs.count) graph->outputs.at[--graph->outputs.count].value->n_ports--;
    QY_TRY(qy_graph_tidy(graph, err));
    graph->inputs.count = 0;
    state.is_known = true;
    return read_once(bytes, options, &state, graph, err);
}

// The program around the nodes: its inputs and outputs, its call signature, and the archive.
#include <string.h>

#include "formats/pt2/pt2.h"
#include "formats/pt2/write/writer.h"

// The inputs or the outputs.
typedef struct {
    const char *side; // its key in the metadata
    const qy_port *ports;
    int count;
    const char **names; // of their tensors
    json_t *leaves;     // from the metadata, if that still describes these ports
    json_t *args, *specs;
} boundary;

static json_t *kept_leaves(const pt2_writer *w, const boundary *s) {
    json_t *leaves = pt2_at(w->kept, s->side);
    int port = 0;
    for (size_t i = 0; i < json_array_size(leaves); i++) {
        const char *name = json_string_value(json_array_get(leaves, i));
        if (name && (port == s->count || strcmp(name, s->ports[port++].name) != 0)) return NULL;
    }
    return port == s->count && pt2_at(w->kept, "call") ? leaves : NULL;
}

static qy_status open_boundary(pt2_writer *w, boundary *s) {
    qy_error *err = w->b->err;
    s->leaves = kept_leaves(w, s);
    QY_TRY(pt2_own(s->args = json_array(), w->scratch, err));
    QY_TRY(pt2_own(s->specs = json_array(), w->scratch, err));
    QY_NEW(s->names, w->scratch, s->count, err);
    for (int i = 0; i < s->count; i++) s->names[i] = pt2_claim(w, s->ports[i].name);
    for (size_t i = 0; i < json_array_size(s->leaves); i++) {
        const char *literal = pt2_text(json_array_get(s->leaves, i), "constant_input.name");
        if (*literal) pt2_claim(w, literal);
    }
    return w->b->status;
}

// Lists the ports' tensors, with the literals that the original call had between them.
static void list_leaves(pt2_writer *w, boundary *s, const char *kind) {
    const int count = s->leaves ? (int)json_array_size(s->leaves) : s->count;
    for (int i = 0, port = 0; i < count; i++) {
        json_t *leaf = json_array_get(s->leaves, i);
        json_t *literal = pt2_at(leaf, "constant_input.value");
        json_t *arg = json_is_object(leaf) ? json_incref(literal ? literal : leaf)
                                           : pt2_tensor_arg(s->names[port++]);
        pt2_append(w, s->specs,
                   literal ? json_incref(leaf) : json_pack("{s:{s:O}}", kind, "arg", arg));
        pt2_append(w, s->args, arg);
    }
}

// A port that carries a value's codes becomes float, as convert_pt2e leaves the boundary.
static pt2_type port_type(pt2_writer *w, const qy_port *port) {
    pt2_type type = pt2_type_of(w, port->value);
    if (qy_is_float(port->dtype)) type.dtype = port->dtype;
    return type;
}

static bool was_channels_last(const pt2_writer *w, const qy_port *port) {
    return json_object_get(pt2_at(w->kept, "channels_last"), port->name) != NULL;
}

static qy_status print_inputs(pt2_writer *w, const boundary *s) {
    w->placeholders = s->names;
    for (int i = 0; i < s->count; i++) {
        const qy_port *port = &s->ports[i];
        const pt2_type inner = pt2_type_of(w, port->value);
        pt2_type outer = port_type(w, port);
        outer.channels_last = outer.rank == 4 && (w->options->dialect & QY_PT2_CHANNELS_LAST ||
                                                  was_channels_last(w, port));
        json_decref(pt2_declare(w, s->names[i], &outer));
        pt2_set_tensor(w, port->value,
                       outer.dtype == inner.dtype ? s->names[i]
                                                  : pt2_convert(w, s->names[i], NULL, &inner));
        for (int axis = 0; axis < outer.rank && w->b->status == QY_OK; axis++)
            if (port->shape.dim[axis] < 0 && !outer.dim[axis].expression)
                QY_TRY(qy_warn(w->options->warnings, w->b->err,
                               "axis %d of input '%s' is fixed at %" PRId64
                               " in the .pt2 file, since the model works at no other size",
                               axis, port->name, outer.dim[axis].size));
    }
    return w->b->status;
}

static void print_outputs(pt2_writer *w, boundary *s) {
    w->node = NULL;
    for (int i = 0; i < s->count; i++) {
        const qy_value *value = s->ports[i].value;
        const pt2_type type = port_type(w, &s->ports[i]);
        if (type.dtype == value->dtype)
            s->names[i] = pt2_tensor_for(w, value, s->names[i]);
        else
            pt2_convert(w, pt2_tensor_for(w, value, NULL), s->names[i], &type);
    }
}

static qy_status print_graph(pt2_writer *w, boundary *inputs, boundary *outputs) {
    const qy_graph *graph = w->b->graph;
    QY_NEW(w->slots, w->scratch, graph->values.count, w->b->err);
    for (int i = 0; i < outputs->count; i++) {
        const qy_port *port = &outputs->ports[i];
        if (!port->value->grid && port_type(w, port).dtype == port->value->dtype)
            w->slots[port->value->id].output = outputs->names[i];
    }
    QY_TRY(print_inputs(w, inputs));
    for (const qy_node *node = graph->first; node; node = node->next) {
        w->node = node;
        if (!pt2_compute_on_sizes(w, node)) pt2_print_node(w, node);
        QY_TRY(qy_error_at_node(w->b->err, w->b->status, node));
    }
    print_outputs(w, outputs);
    list_leaves(w, inputs, "user_input");
    list_leaves(w, outputs, "user_output");
    return w->b->status;
}

static json_t *tree(const char *type, const char *context, json_t *children) {
    return json_pack("{s:s?, s:s?, s:o}", "type", type, "context", context, "children_spec",
                     children);
}

static json_t *tuple_of_leaves(pt2_writer *w, int count) {
    json_t *leaves = json_array();
    for (int i = 0; i < count; i++) pt2_append(w, leaves, tree(NULL, NULL, json_array()));
    return tree("builtins.tuple", "null", leaves);
}

static json_t *tree_text(pt2_writer *w, json_t *root) {
    enum { TREE_VERSION = 1 };
    return pt2_quoted(w, json_pack("[i, o]", TREE_VERSION, root));
}

// The original's, or else positional arguments and a tensor or a tuple for a result.
static json_t *call_signature(pt2_writer *w, const boundary *inputs, const boundary *outputs) {
    const json_t *kept = pt2_at(w->kept, "call");
    json_t *call = json_pack("{s:[], s:[]}", "inputs", "outputs");
    if (inputs->leaves) {
        pt2_put(w, call, "in_spec", json_string(pt2_text(kept, "in_spec")));
        json_t *names = pt2_at(kept, "forward_arg_names");
        if (names) pt2_put(w, call, "forward_arg_names", json_incref(names));
    } else {
        json_t *both = json_pack("[o, o]", tuple_of_leaves(w, inputs->count),
                                 tree("builtins.dict", "[]", json_array()));
        pt2_put(w, call, "in_spec", tree_text(w, tree("builtins.tuple", "null", both)));
        json_t *names = json_array();
        for (int i = 0; i < inputs->count; i++) pt2_append(w, names, json_string(inputs->names[i]));
        pt2_put(w, call, "forward_arg_names", names);
    }
    if (outputs->leaves)
        pt2_put(w, call, "out_spec", json_string(pt2_text(kept, "out_spec")));
    else
        pt2_put(w, call, "out_spec",
                tree_text(w, outputs->count == 1 ? tree(NULL, NULL, json_array())
                                                 : tuple_of_leaves(w, outputs->count)));
    return call;
}

// A name that is not UTF-8 gives way to its identifier.
static json_t *port_names(pt2_writer *w, const boundary *s) {
    json_t *names = json_array();
    for (int i = 0; i < s->count; i++) {
        json_t *name = json_string(s->ports[i].name);
        pt2_append(w, names, name ? name : json_string(s->names[i]));
    }
    return names;
}

static json_t *program_of(pt2_writer *w, const boundary *inputs, const boundary *outputs) {
    enum { ATEN_OPSET = 10 };
    if (json_array_extend(pt2_at(w->graph, "inputs"), inputs->args) != 0 ||
        json_array_extend(w->input_specs, inputs->specs) != 0)
        return NULL;
    pt2_put(w, w->graph, "outputs", json_incref(outputs->args));
    json_t *names = json_pack("{s:{s:o, s:o}}", PT2_CUSTOM_KEY, "inputs", port_names(w, inputs),
                              "outputs", port_names(w, outputs));
    json_t *module = json_pack(
        "{s:O, s:{s:O, s:O}, s:[{s:s, s:o}], s:{s:o}, s:O*}", "graph", w->graph, "signature",
        "input_specs", w->input_specs, "output_specs", outputs->specs, "module_call_graph", "fqn",
        "", "signature", call_signature(w, inputs, outputs), "metadata", "custom",
        pt2_quoted(w, names), "treespec_namedtuple_fields", pt2_at(w->kept, "namedtuples"));
    return json_pack("{s:o, s:{s:i}, s:o, s:{s:i, s:i}, s:[s], s:s}", "graph_module", module,
                     "opset_version", "aten", ATEN_OPSET, "range_constraints",
                     pt2_range_constraints(w), "schema_version", "major", PT2_SCHEMA_MAJOR, "minor",
                     PT2_SCHEMA_MINOR, "verifiers", "TRAINING", "torch_version", "2.9.0");
}

static qy_status add_json(pt2_writer *w, const char *name, json_t *json) {
    qy_error *err = w->b->err;
    qy_zip_member member = {name};
    QY_TRY(pt2_own(json, w->scratch, err));
    QY_TRY(w->b->status);
    QY_TRY(pt2_print(json, w->scratch, &member.bytes, err));
    QY_PUSH(w->members, w->scratch, err, member);
    return QY_OK;
}

static qy_status pack(pt2_writer *w, json_t *program, qy_buffer *out) {
    static const char *const fixed[][2] = {
        {"archive/data/constants/model_constants_config.json", "{\"config\": {}}"},
        {"archive/data/sample_inputs/model.pt", ""},
        {"archive/archive_format", "pt2"},
        {"archive/archive_version", "0"},
        {"archive/.data/version", "6\n"},
        {"archive/byteorder", "little"},
    };
    QY_TRY(add_json(w, "archive/models/model.json", program));
    QY_TRY(add_json(w, "archive/data/weights/model_weights_config.json",
                    json_pack("{s:O}", "config", w->catalogue)));
    for (size_t i = 0; i < QY_COUNT(fixed); i++) {
        const qy_bytes bytes = {(const uint8_t *)fixed[i][1], strlen(fixed[i][1])};
        QY_PUSH(w->members, w->scratch, w->b->err, (qy_zip_member){fixed[i][0], bytes});
    }
    return qy_zip_write(w->members.at, w->members.count, out, w->b->err);
}

static qy_status start(pt2_writer *w) {
    qy_error *err = w->b->err;
    const qy_bytes kept = qy_graph_metadata(w->b->graph, PT2_METADATA);
    json_t *parsed = NULL;
    if (kept.data) QY_TRY(pt2_parse(kept, w->scratch, &parsed, err));
    w->kept = parsed;
    w->graph = json_pack("{s:[], s:[], s:{}, s:{}, s:{}, s:{}}", "inputs", "nodes", "tensor_values",
                         "sym_int_values", "sym_bool_values", "sym_float_values");
    QY_TRY(pt2_own(w->graph, w->scratch, err));
    QY_TRY(pt2_own(w->input_specs = json_array(), w->scratch, err));
    return pt2_own(w->catalogue = json_object(), w->scratch, err);
}

static qy_status write_copy(pt2_writer *w, qy_buffer *out) {
    const qy_graph *graph = w->b->graph;
    QY_TRY(start(w));
    QY_TRY(pt2_respell_windows(w->b->graph, w->options->dialect, w->b->err));
    QY_TRY(pt2_survey_sizes(w));
    QY_TRY(pt2_rewrite(w));
    QY_TRY(pt2_survey_sizes(w));
    boundary inputs = {"inputs", graph->inputs.at, graph->inputs.count};
    boundary outputs = {"outputs", graph->outputs.at, graph->outputs.count};
    QY_TRY(open_boundary(w, &inputs));
    QY_TRY(open_boundary(w, &outputs));
    QY_TRY(print_graph(w, &inputs, &outputs));
    return pack(w, program_of(w, &inputs, &outputs), out);
}

qy_status pt2_write(const qy_graph *graph, const qy_write_options *options, qy_buffer *out,
                    qy_error *err) {
    if (graph->carried.count > 0)
        return qy_fail(err, QY_UNSUPPORTED,
                       "node '%s' (%s) cannot be written to .pt2; stop before it with --outputs",
                       graph->carried.at[0].name, graph->carried.at[0].op);
    qy_graph *copy;
    QY_TRY(qy_graph_copy(graph, &copy, err));
    qy_arena scratch = qy_arena_make(graph->arena.allocator);
    qy_builder b = qy_builder_make(copy, err);
    pt2_writer w = {&b, &scratch, options, qy_graph_is_frozen(graph)};
    const qy_status status = write_copy(&w, out);
    qy_arena_destroy(&scratch);
    qy_graph_destroy(copy);
    return status;
}

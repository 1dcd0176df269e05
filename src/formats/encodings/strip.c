// From a QDQ graph to a float one. A weight becomes the reals that its codes stand for, so rounding
// it to its grid again gives the same codes, whatever rounding or training chose them.
#include "formats/encodings/encodings.h"

typedef struct {
    qy_pb *pb;
    qy_encoded_tensors *encoded;
    qy_map stored, producers; // of the QDQ graph, by tensor
    qy_map outputs; // and the other tensors that must keep their names: those that subgraphs read
    qy_map shared;  // the tensors that more than one node reads
    qy_map renamed; // from a tensor to the one that takes its place
    pb_graph kept;
    qy_arena brief; // for one node at a time
} stripper;

static bool has_subgraph(const pb_node *node) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->has_g) return true;
    return false;
}

static void index_graph(stripper *s, const pb_graph *graph) {
    qy_pb *pb = s->pb;
    qy_map read = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        qy_pb_put(pb, &s->stored, graph->initializer[i]->name, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_output; i++)
        qy_pb_put(pb, &s->outputs, graph->output[i]->name, graph);
    for (size_t i = 0; i < graph->n_node; i++) {
        const pb_node *node = graph->node[i];
        for (size_t k = 0; k < node->n_output; k++)
            qy_pb_put(pb, &s->producers, node->output[k], node);
        for (size_t k = 0; k < node->n_input && !qy_pb_is(node, "Shape"); k++)
            qy_pb_put(pb, qy_map_get(&read, node->input[k]) ? &s->shared : &read, node->input[k],
                      node);
        const pb_names reads = has_subgraph(node) ? qy_pb_reads(pb, node) : (pb_names){0};
        for (int k = 0; k < reads.count; k++) qy_pb_put(pb, &s->outputs, reads.at[k], node);
    }
}

// The elements of an initializer, as floats or int64_t.
static qy_status decode(stripper *s, const char *name, const qy_onnx_type **type, qy_shape *shape,
                        void **out) {
    qy_error *err = s->pb->err;
    const pb_tensor *tensor = qy_map_get(&s->stored, name);
    if (!tensor) return qy_fail(err, QY_UNSUPPORTED, "'%s' is not a constant", name);
    QY_TRY(qy_onnx_describe(tensor, type, shape, err));
    const size_t count = qy_shape_count(shape);
    int64_t *elements;
    QY_NEW(elements, &s->brief, count, err);
    qy_onnx_decode(tensor, *type, count, elements);
    *out = elements;
    return QY_OK;
}

static qy_status read_grid(stripper *s, const pb_node *dq, qy_encoded_tensor *out) {
    void *scales, *zeros;
    qy_shape shape;
    QY_TRY(decode(s, dq->input[1], &out->type, &shape, &scales));
    QY_TRY(decode(s, dq->n_input > 2 ? dq->input[2] : "", &out->type, &shape, &zeros));
    const size_t count = qy_shape_count(&shape);
    qy_qparams *steps;
    QY_NEW(steps, s->pb->arena, count, s->pb->err);
    for (size_t i = 0; i < count; i++)
        steps[i] = (qy_qparams){((float *)scales)[i], (int32_t)((int64_t *)zeros)[i]};
    out->grid = (qy_grid){.axis = (int)qy_pb_int(dq, "axis", -1),
                          .block = qy_pb_int(dq, "block_size", 0),
                          .count = count,
                          .qparams = steps};
    return QY_OK;
}

static qy_status strip_parameter(stripper *s, const pb_node *dq, qy_encoded_tensor *t) {
    void *codes;
    QY_TRY(decode(s, dq->input[0], &t->type, &t->shape, &codes));
    const size_t count = qy_shape_count(&t->shape);
    float *reals;
    QY_NEW(reals, s->pb->arena, count, s->pb->err);
    for (size_t i = 0; i < count; i++) {
        const qy_qparams step = qy_grid_qparams(&t->grid, &t->shape, i);
        reals[i] = (float)((double)(((int64_t *)codes)[i] - step.zero) * step.scale);
    }
    pb_tensor *tensor = qy_onnx_floats(s->pb, &t->shape, reals);
    QY_TRY(s->pb->status);
    tensor->name = dq->output[0];
    QY_PB_APPEND(s->pb, &s->kept, initializer, tensor);
    t->is_parameter = true;
    return s->pb->status;
}

// A tensor has one encoding, so one that is rounded twice, or also read as it is, needs a copy.
static qy_status strip_activation(stripper *s, const pb_node *dq, qy_encoded_tensor *t) {
    const pb_node *q = qy_map_get(&s->producers, dq->input[0]);
    if (!q || !qy_pb_is(q, "QuantizeLinear"))
        return qy_fail(s->pb->err, QY_UNSUPPORTED,
                       "'%s' is integers, which a float model cannot take; write a .onnx file",
                       dq->input[0]);
    char *raw = q->input[0];
    const pb_node *producer = qy_map_get(&s->producers, raw);
    const bool is_output = qy_map_get(&s->outputs, t->name);
    const bool is_rounded = producer && qy_pb_is(producer, "DequantizeLinear");
    if (is_rounded || qy_map_get(&s->shared, raw) || qy_map_get(&s->outputs, raw) ||
        (is_output && !producer)) {
        pb_node *copy = QY_PB_NODE(s->pb, "Identity", raw);
        QY_PB_APPEND(s->pb, copy, output, t->name);
        QY_PB_APPEND(s->pb, &s->kept, node, copy);
        if (copy) copy->name = dq->name;
    } else if (is_output) {
        qy_pb_put(s->pb, &s->renamed, raw, t->name);
    } else {
        qy_pb_put(s->pb, &s->renamed, t->name, raw);
        t->name = raw;
    }
    return s->pb->status;
}

static qy_status strip_node(stripper *s, pb_node *node) {
    if (qy_pb_is(node, "QuantizeLinear")) return QY_OK;
    if (!qy_pb_is(node, "DequantizeLinear")) {
        QY_PB_APPEND(s->pb, &s->kept, node, node);
        return s->pb->status;
    }
    qy_encoded_tensor t = {node->output[0]};
    QY_TRY(read_grid(s, node, &t));
    QY_TRY(qy_map_get(&s->stored, node->input[0]) ? strip_parameter(s, node, &t)
                                                  : strip_activation(s, node, &t));
    QY_PUSH(*s->encoded, s->pb->arena, s->pb->err, t);
    return QY_OK;
}

static void rename_all(const stripper *s, char **names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char *other = qy_map_get(&s->renamed, names[i]);
        if (other) names[i] = other;
    }
}

static qy_status refuse_codes(const stripper *s, const char *name) {
    const pb_node *producer = qy_map_get(&s->producers, name);
    if (!producer || !qy_pb_is(producer, "QuantizeLinear")) return QY_OK;
    return qy_fail(s->pb->err, QY_UNSUPPORTED,
                   "'%s' is integers, which a float model cannot give; write a .onnx file", name);
}

qy_status qy_strip_qdq(qy_pb *pb, pb_graph *graph, qy_encoded_tensors *out) {
    stripper s = {pb, out, .brief = qy_arena_make(pb->arena->allocator)};
    index_graph(&s, graph);
    QY_TRY(pb->status);
    for (size_t i = 0; i < graph->n_node; i++) {
        const qy_status status = strip_node(&s, graph->node[i]);
        qy_arena_destroy(&s.brief);
        QY_TRY(status);
    }
    for (size_t i = 0; i < graph->n_output; i++) QY_TRY(refuse_codes(&s, graph->output[i]->name));

    qy_map needed = {0};
    for (size_t i = 0; i < s.kept.n_node; i++) {
        pb_node *node = s.kept.node[i];
        rename_all(&s, node->input, node->n_input);
        rename_all(&s, node->output, node->n_output);
        const pb_names reads = qy_pb_reads(pb, node);
        for (int k = 0; k < reads.count; k++) {
            QY_TRY(refuse_codes(&s, reads.at[k]));
            qy_pb_put(pb, &needed, reads.at[k], node);
        }
    }
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = graph->initializer[i]->name;
        if (qy_map_get(&needed, name) || qy_map_get(&s.outputs, name))
            QY_PB_APPEND(pb, &s.kept, initializer, graph->initializer[i]);
    }
    graph->node = s.kept.node;
    graph->n_node = s.kept.n_node;
    graph->initializer = s.kept.initializer;
    graph->n_initializer = s.kept.n_initializer;
    return pb->status;
}

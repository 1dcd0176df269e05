// Finds the lowest opset that a written graph needs, since vendors' converters lag years behind the
// newest, and puts its nodes into that opset's form. The rows' writers use the newest form.
#include <string.h>

#include "formats/onnx/rewrite.h"
#include "formats/onnx/tensors.h"

// What came with an opset: an operator, an attribute of it, or one value of that attribute.
typedef struct {
    const char *op_type;
    int since;
    const char *attribute;
    const char *value;  // NULL for any but the default, which is 0 or `before`
    const char *before; // what older opsets did, for an attribute that is a word
} novelty;

static const novelty novelties[] = {
    {"AveragePool", 19, "dilations"},
    {"Gelu", 20},
    {"GridSample", 20},
    {"GroupNormalization", 21},
    {"HardSwish", 14},
    {"LayerNormalization", 17},
    {"Mish", 18},
    {"Pad", 19, "mode", "wrap"},
    {"Reshape", 14, "allowzero"},
    {"Resize", 18, "antialias"},
    {"Resize", 18, "axes"},
    {"Resize", 18, "keep_aspect_ratio_policy", .before = "stretch"},
    {"Resize", 19, "coordinate_transformation_mode", "half_pixel_symmetric"},
    {"ScatterElements", 16, "reduction", .before = "none"},
    {"ScatterElements", 18, "reduction", "max"},
    {"ScatterElements", 18, "reduction", "min"},
    {"ScatterND", 16, "reduction", .before = "none"},
    {"ScatterND", 18, "reduction", "max"},
    {"ScatterND", 18, "reduction", "min"},
    {"Shape", 15, "start"},
    {"Split", 18, "num_outputs"},

    // Carried nodes, which upgrade.c has changed, or whose subgraphs may hold one that it has.
    {"DFT", 20},
    {"If", 20},
    {"Loop", 20},
    {"Scan", 20},
    {"SequenceMap", 20},
};

enum { AXES_AS_INPUT = 18 }; // for the reductions but ReduceSum, which has had it longer

static bool takes_axes_lately(const pb_node *node) {
    return strncmp(node->op_type, "Reduce", strlen("Reduce")) == 0 && !qy_pb_is(node, "ReduceSum");
}

static bool uses(const pb_node *node, const novelty *n) {
    if (!n->attribute) return true;
    const pb_attribute *a = qy_pb_find(node, n->attribute);
    if (!a) return false;
    if (n->value) return qy_pb_says(a->s, n->value);
    return n->before ? !qy_pb_says(a->s, n->before) : a->i != 0 || a->n_ints > 0;
}

int64_t qy_onnx_lowest_opset(const pb_node *node) {
    int64_t opset = QY_ONNX_LOWEST_OPSET;
    if (takes_axes_lately(node) && node->n_input < 2) opset = AXES_AS_INPUT; // over no axis
    for (size_t i = 0; i < QY_COUNT(novelties); i++)
        if (qy_pb_is(node, novelties[i].op_type) && uses(node, &novelties[i]))
            opset = QY_MAX(opset, novelties[i].since);
    return opset;
}

// Each reduction has an initializer of its own for its axes, which loses its name here.
static void axes_to_attribute(qy_pb *pb, pb_node *node, const qy_map *initializers) {
    pb_tensor *axes = qy_map_get(initializers, node->input[--node->n_input]);
    const qy_onnx_type *type = NULL;
    qy_shape shape;
    int64_t items[QY_MAX_RANK];
    if (!qy_pb_note(pb, qy_onnx_describe(axes, &type, &shape, pb->err))) return;
    qy_onnx_decode(axes, type, qy_shape_count(&shape), items);
    qy_pb_set_ints(pb, node, "axes", items, (int)qy_shape_count(&shape));
    axes->name = NULL;
}

static void downgrade_reductions(qy_pb *pb, pb_graph *graph) {
    qy_map initializers = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        qy_pb_put(pb, &initializers, graph->initializer[i]->name, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_node && pb->status == QY_OK; i++)
        if (takes_axes_lately(graph->node[i])) axes_to_attribute(pb, graph->node[i], &initializers);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (graph->initializer[i]->name) graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
}

void qy_onnx_downgrade(qy_pb *pb, pb_graph *graph, int64_t opset) {
    if (opset < AXES_AS_INPUT) downgrade_reductions(pb, graph);
    for (size_t i = 0; i < graph->n_node; i++)
        for (const novelty *n = novelties; n < novelties + QY_COUNT(novelties); n++)
            if (n->since > opset && n->attribute && !n->value &&
                qy_pb_is(graph->node[i], n->op_type))
                qy_pb_unset(graph->node[i], n->attribute);
}

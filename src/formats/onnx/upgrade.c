// Brings a node from an older opset to QY_ONNX_OPSET, so that the readers know one form of each
// operator, and so that a carried node is valid in the file that we write.
#include <string.h>

#include "formats/onnx/rewrite.h"
#include "formats/onnx/tensors.h"

typedef struct {
    qy_pb *pb;
    pb_node *node; // a copy, which goes into the graph last
    pb_graph *into;
    int rank;
} upgrade;

typedef struct change {
    const char *op_type; // a trailing * matches anything
    int since;
    void (*apply)(upgrade *u, const struct change *change);
    const char *attribute;
    size_t input;
} change;

// Puts a node before the one being upgraded, and returns its output.
static char *prepend(upgrade *u, pb_node *node, const char *suffix) {
    char *name = qy_pb_claim(u->pb, &u->pb->tensors, u->node->name, suffix);
    if (name) node->name = name;
    QY_PB_APPEND(u->pb, node, output, name);
    QY_PB_APPEND(u->pb, u->into, node, node);
    return name;
}

static void set_input(upgrade *u, size_t input, char *name) {
    while (u->pb->status == QY_OK && u->node->n_input <= input)
        QY_PB_APPEND(u->pb, u->node, input, "");
    if (u->pb->status == QY_OK) u->node->input[input] = name;
}

static char *prepend_constant(upgrade *u, pb_tensor *tensor) {
    pb_node *constant = qy_pb_node(u->pb, "Constant", NULL, 0);
    qy_pb_set_tensor(u->pb, constant, "value", tensor);
    return prepend(u, constant, "/constant");
}

static char *prepend_ints(upgrade *u, qy_shape shape, const int64_t *items) {
    return prepend_constant(u, qy_onnx_integers(u->pb, ONNX_INT64, &shape, items, sizeof *items));
}

// The attribute becomes an input: a list, or a number in the first input's type.
static void to_input(upgrade *u, const change *c) {
    const pb_attribute *a = qy_pb_find(u->node, c->attribute);
    if (!a || u->node->n_input == 0) return;
    char *name = NULL;
    if (a->n_floats > 0) {
        const qy_shape shape = QY_SHAPE((int64_t)a->n_floats);
        name = prepend_constant(u, qy_onnx_floats(u->pb, &shape, a->floats));
    } else if (a->n_ints > 0) {
        name = prepend_ints(u, QY_SHAPE((int64_t)a->n_ints), a->ints);
    } else if (a->has_i) {
        name = prepend_ints(u, QY_SHAPE(1), &a->i);
    } else if (a->has_f) {
        name = prepend_constant(u, qy_onnx_floats(u->pb, &(qy_shape){0}, &a->f));
        name = prepend(u, QY_PB_NODE(u->pb, "CastLike", name, u->node->input[0]), "/cast");
    }
    if (name) set_input(u, c->input, name);
    qy_pb_unset(u->node, c->attribute);
}

static void drop(upgrade *u, const change *c) { qy_pb_unset(u->node, c->attribute); }

static void rename_mode(upgrade *u, const change *c) {
    const pb_attribute *mode = qy_pb_find(u->node, c->attribute);
    if (mode && qy_pb_says(mode->s, "bilinear")) qy_pb_set_text(u->pb, u->node, "mode", "linear");
    if (mode && qy_pb_says(mode->s, "bicubic")) qy_pb_set_text(u->pb, u->node, "mode", "cubic");
}

// Upsample and the first Resize take (x, scales), and map coordinates in one way only.
static void to_resize(upgrade *u, const change *c) {
    rename_mode(u, c);
    u->node->op_type = "Resize";
    if (u->node->n_input == 2) set_input(u, 2, u->node->input[1]);
    set_input(u, 1, "");
    qy_pb_set_text(u->pb, u->node, "coordinate_transformation_mode", "asymmetric");
    qy_pb_set_text(u->pb, u->node, "nearest_mode", "floor");
}

static void to_scatter_elements(upgrade *u, const change *c) {
    (void)c;
    u->node->op_type = "ScatterElements";
}

static void count_outputs(upgrade *u, const change *c) {
    if (u->node->n_input < 2 || !*u->node->input[1])
        qy_pb_set_int(u->pb, u->node, c->attribute, (int64_t)u->node->n_output);
}

static void keep_corner_mode(upgrade *u, const change *c) {
    qy_pb_set_text(u->pb, u->node, c->attribute, "output_half_pixel");
}

static void axis_to_input(upgrade *u, const change *c) {
    const int64_t axis = qy_pb_int(u->node, c->attribute, 1);
    set_input(u, c->input, prepend_ints(u, (qy_shape){0}, &axis));
    drop(u, c);
}

// The old Softmax and its kin work on all axes from `axis` on, as one.
static void flatten_around(upgrade *u, const change *c) {
    qy_pb *pb = u->pb;
    const int64_t axis = qy_pb_int(u->node, c->attribute, 1);
    qy_pb_set_int(pb, u->node, c->attribute, -1);
    const bool is_last = axis == -1 || (u->rank > 0 && axis == u->rank - 1);
    if (is_last || u->node->n_input != 1 || u->node->n_output != 1) return;

    const char *x = u->node->input[0];
    const char *sizes = prepend(u, QY_PB_NODE(pb, "Shape", x), "/shape");
    pb_node *flatten = QY_PB_NODE(pb, "Flatten", x);
    qy_pb_set_int(pb, flatten, "axis", axis);
    set_input(u, 0, prepend(u, flatten, "/flatten"));
    char *rows = qy_pb_claim(pb, &pb->tensors, u->node->name, "/rows");
    pb_node *reshape = QY_PB_NODE(pb, "Reshape", rows, sizes);
    QY_PB_APPEND(pb, reshape, output, u->node->output[0]);
    QY_PB_APPEND(pb, u->into, node, u->node);
    char *name = qy_pb_claim(pb, &pb->tensors, u->node->name, "/reshape");
    if (!name) return;
    reshape->name = name;
    u->node->output[0] = rows;
    u->node = reshape;
}

// In the order in which they apply to one operator.
static const change changes[] = {
    {"BatchNormalization", 9, drop, "spatial"},
    {"Clip", 11, to_input, "min", 1},
    {"Clip", 11, to_input, "max", 2},
    {"DFT", 20, axis_to_input, "axis", 2},
    {"Dropout", 12, drop, "ratio"},
    {"GridSample", 20, rename_mode, "mode"},
    {"Hardmax", 13, flatten_around, "axis"},
    {"LogSoftmax", 13, flatten_around, "axis"},
    {"Pad", 11, to_input, "pads", 1},
    {"Pad", 11, to_input, "value", 2},
    {"Reduce*", 18, to_input, "axes", 1},
    {"Resize", 11, to_resize, "mode"},
    {"RoiAlign", 16, keep_corner_mode, "coordinate_transformation_mode"},
    {"Scatter", INT32_MAX, to_scatter_elements},
    {"Slice", 10, to_input, "starts", 1},
    {"Slice", 10, to_input, "ends", 2},
    {"Slice", 10, to_input, "axes", 3},
    {"Softmax", 13, flatten_around, "axis"},
    {"Split", 13, to_input, "split", 1},
    {"Split", 18, count_outputs, "num_outputs"},
    {"Squeeze", 13, to_input, "axes", 1},
    {"TopK", 10, to_input, "k", 1},
    {"Unsqueeze", 13, to_input, "axes", 1},
    {"Upsample", 9, to_input, "scales", 1},
    {"Upsample", INT32_MAX, to_resize, "mode"},
};

static bool applies(const change *c, const pb_node *node, int64_t opset) {
    const size_t stem = strcspn(c->op_type, "*");
    return opset < c->since && strncmp(node->op_type, c->op_type, stem) == 0 &&
           (c->op_type[stem] || !node->op_type[stem]) && qy_pb_is_standard(node->domain);
}

void qy_onnx_upgrade(qy_pb *pb, const pb_node *node, int64_t opset, int rank, pb_graph *into) {
    upgrade u = {pb, (pb_node *)node, into, rank};
    for (size_t i = 0; i < QY_COUNT(changes); i++) {
        if (!applies(&changes[i], node, opset)) continue;
        if (u.node == node) u.node = qy_pb_copy_node(pb, node);
        if (pb->status != QY_OK) return;
        changes[i].apply(&u, &changes[i]);
    }
    QY_PB_APPEND(pb, into, node, u.node);
}

// Finds which tensors are pictures, [N, C, H, W]. Tensors are joined into sets ("kin") across every
// operator that keeps the meaning of their axes. If a window slides over one, all are pictures.
#include "passes/arranger.h"

// An element of a union-find over the values, by id.
typedef struct {
    int parent;
    bool picture; // at a root
    bool open;    // at a root: some node gives their axes another meaning
} kinship;

bool qy_is_picture_op(const qy_node *node) {
    const qy_op *op = node->op;
    if (op == &qy_op_resize) return node->in[0]->shape.rank == 4;
    return op->traits & (QY_SLIDES | QY_IN_BLOCKS);
}

bool qy_turns_along(const qy_node *node, int operand) {
    const qy_role role = qy_operand_role(node, operand);
    if (!node->in[operand]) return false;
    return role == QY_ACTIVATION || ((node->op->traits & QY_ELEMENTWISE) && role != QY_EXTENT);
}

static kinship *kin_of(kinship *kin, const qy_value *value) {
    int at = value->id;
    for (; kin[at].parent != at; at = kin[at].parent) kin[at].parent = kin[kin[at].parent].parent;
    return &kin[at];
}

static bool keeps_axes(const qy_node *node) {
    return qy_has_trait(node, QY_ELEMENTWISE | QY_SLIDES) ||
           !qy_has_trait(node, QY_REORDERS | QY_PRODUCT);
}

static bool suggests_picture(const qy_node *node) {
    enum { HEIGHT_AND_WIDTH = 1 << 2 | 1 << 3 };
    return qy_is_picture_op(node) ||
           (node->op == &qy_op_reduce_mean && node->in[0]->shape.rank == 4 &&
            ((const qy_reduce_attrs *)node->attrs)->axes == HEIGHT_AND_WIDTH);
}

static bool ends_in_softmax(const qy_node *node) {
    return qy_has_trait(node, QY_SOFTMAX) &&
           ((const qy_axis_attrs *)node->attrs)->axis == node->in[0]->shape.rank - 1;
}

// Marks `line` if it is [N, C, L] to a picture's [N, C, 1, L], as around a 1-D convolution.
static void mark_line(kinship *kin, const qy_value *line, const qy_value *picture) {
    const int64_t *dim = line->shape.dim;
    if (line->shape.rank == 3 && kin_of(kin, picture)->picture &&
        qy_shape_equal(&picture->shape, &QY_SHAPE(dim[0], dim[1], 1, dim[2])))
        kin_of(kin, line)->picture = true;
}

static void join(kinship *kin, const qy_value *value, const qy_value *with) {
    if (value->shape.rank == with->shape.rank)
        kin_of(kin, value)->parent = kin_of(kin, with)->parent;
}

static void join_kin(const qy_graph *graph, kinship *kin) {
    for (int i = 0; i < graph->values.count; i++) kin[i].parent = i;
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (!keeps_axes(node)) continue;
        for (int i = 0; i < node->n_in; i++)
            if (qy_turns_along(node, i) && !qy_is_constant(node->in[i]))
                join(kin, node->in[i], node->out[0]);
        for (int i = 1; i < node->n_out; i++) join(kin, node->out[i], node->out[0]);
    }
}

static void mark_pictures(const qy_arranger *a, kinship *kin) {
    const qy_graph *graph = a->graph;
    for (const qy_node *node = graph->first; node; node = node->next) {
        if (suggests_picture(node)) kin_of(kin, node->in[0])->picture = true;
        if (!keeps_axes(node) || ends_in_softmax(node))
            kin_of(kin, node->in[0])->open = kin_of(kin, node->out[0])->open = true;
    }
    for (int i = 0; a->turn_ports && i < graph->inputs.count; i++) {
        const qy_value *x = graph->inputs.at[i].value;
        // Where nothing tells, rank 4 is a picture.
        if (x->shape.rank == 4 && !kin_of(kin, x)->open) kin_of(kin, x)->picture = true;
    }
    for (const qy_node *node = graph->first; node && !graph->bit_exact; node = node->next) {
        if (node->op != &qy_op_reshape) continue;
        mark_line(kin, node->in[0], node->out[0]);
        mark_line(kin, node->out[0], node->in[0]);
    }
}

qy_status qy_find_pictures(qy_arranger *a) {
    const qy_graph *graph = a->graph;
    kinship *kin;
    QY_NEW(kin, a->scratch, graph->values.count, a->b.err);
    QY_NEW(a->pictures, a->scratch, graph->values.count, a->b.err);
    join_kin(graph, kin);
    mark_pictures(a, kin);
    for (int i = 0; i < graph->values.count; i++)
        a->pictures[i] = kin_of(kin, graph->values.at[i])->picture;
    return QY_OK;
}

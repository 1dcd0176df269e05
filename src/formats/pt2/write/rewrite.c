// Spells out, in our own operators, each node that has no single ATen counterpart. A rule returns
// the node's new result, or NULL to leave it in place, and adds only nodes that need no rule.
#include <math.h>

#include "formats/pt2/write/writer.h"

qy_value *pt2_extent(pt2_writer *w, qy_value *x, int axis) {
    return pt2_varies(w, x, axis) ? qy_axis_size(w->b, x, axis)
                                  : qy_int_scalar(w->b, x->shape.dim[axis]);
}

// x times a positive factor, with the same codes.
static qy_value *restated(qy_builder *b, qy_value *x, float factor) {
    qy_qparams step = {factor, 0};
    const qy_grid grid = {x->grid->format, -1, .count = 1, .qparams = &step};
    qy_value *y = QY_NODE(b, mul, x, qy_coded_constant(b, (qy_shape){0}, &grid, &(int32_t){1}));
    step = (qy_qparams){x->grid->qparams->scale * factor, x->grid->qparams->zero};
    return qy_on_grid(b, y, &grid);
}

// ATen has one slope. Among integer nodes a float one is spelt out too, since ExecuTorch's own
// decomposition converts its constants at run time, outside the delegate.
static qy_value *hard_sigmoid(pt2_writer *w, qy_node *node) {
    const qy_unary_attrs *a = node->attrs;
    const bool is_island = !node->in[0]->grid && w->frozen;
    if (fabsf(a->alpha - 1.0F / 6) < 1e-6F && a->beta == 0.5F && !is_island) return NULL;
    if (node->in[0]->grid && node->out[0]->grid && a->alpha > 0 && a->beta == 0.5F) {
        qy_value *x = restated(w->b, node->in[0], 6 * a->alpha);
        return QY_APPLY(w->b, node->op, (&(qy_unary_attrs){1.0F / 6, 0.5F}), x);
    }
    qy_value *sloped = qy_times(w->b, node->in[0], a->alpha);
    return qy_clamp(w->b, QY_APPLY(w->b, &qy_op_add, NULL, sloped, qy_scalar(w->b, a->beta)), 0, 1);
}

static qy_value *softsign(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    qy_value *magnitude = QY_APPLY(b, &qy_op_abs, NULL, node->in[0]);
    return QY_APPLY(b, &qy_op_div, NULL, node->in[0],
                    QY_APPLY(b, &qy_op_add, NULL, magnitude, qy_scalar(b, 1)));
}

// ATen has one slope, or one for each channel.
static qy_value *prelu(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    qy_value *x = node->in[0], *slope = node->in[1];
    const int channels = slope->shape.rank - x->shape.rank + 1;
    const int64_t count = (int64_t)qy_value_count(slope);
    if (qy_is_constant(slope) && channels <= 1 &&
        (count == 1 || (channels >= 0 && x->shape.rank > 1 && slope->shape.dim[channels] == count)))
        return NULL;
    qy_value *negative = QY_APPLY(b, &qy_op_mul, NULL, qy_clamp(b, x, -INFINITY, 0), slope);
    return QY_APPLY(b, &qy_op_add, NULL, QY_APPLY(b, &qy_op_relu, NULL, x), negative);
}

// ATen's gamma and beta have exactly the normalised shape.
static qy_value *layer_norm(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    const qy_shape *x = &node->in[0]->shape;
    const int first = ((const qy_norm_attrs *)node->attrs)->axis;
    qy_shape wanted = {x->rank - first};
    for (int i = 0; i < wanted.rank; i++) wanted.dim[i] = x->dim[first + i];
    bool fits = true;
    for (int i = 1; i < node->n_in; i++)
        fits &= !node->in[i] || qy_shape_equal(&node->in[i]->shape, &wanted);
    if (fits) return NULL;
    qy_value *y = QY_APPLY(b, node->op, node->attrs, node->in[0]);
    for (int i = 1; i < node->n_in; i++)
        if (node->in[i]) y = QY_APPLY(b, i == 1 ? &qy_op_mul : &qy_op_add, NULL, y, node->in[i]);
    return y;
}

enum { HEIGHT = 1 << 2, WIDTH = 1 << 3 };

// The sum has the mean's own codes, and the product only changes what they stand for.
static qy_value *mean_as_sum(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    const qy_reduce_attrs *a = node->attrs;
    const qy_value *y = node->out[0];
    const size_t terms = qy_value_count(node->in[0]) / QY_MAX(qy_value_count(y), 1);
    const qy_qparams step = {y->grid->qparams->scale * (float)terms, y->grid->qparams->zero};
    const qy_grid grid = {y->grid->format, -1, .count = 1, .qparams = &step};
    qy_value *sum = qy_reduce(b, &qy_op_reduce_sum, node->in[0], a->axes, a->keep_dims);
    qy_set_grid(b, sum, &grid);
    return sum ? restated(b, sum, 1 / (float)terms) : NULL;
}

static qy_value *global_pool(pt2_writer *w, qy_value *x, bool as_pool) {
    if (!x || !as_pool) return qy_reduce(w->b, &qy_op_reduce_mean, x, HEIGHT | WIDTH, true);
    qy_window_attrs window = qy_window_make(2);
    window.kernel[0] = x->shape.dim[2];
    window.kernel[1] = x->shape.dim[3];
    return QY_APPLY(w->b, &qy_op_avg_pool, &window, x);
}

// Delegates take an integer mean over the last two of four axes, which it keeps, or as their
// dialect says.
static qy_value *mean(pt2_writer *w, qy_node *node) {
    const qy_reduce_attrs *a = node->attrs;
    qy_value *x = node->in[0];
    if (!x->grid || !node->out[0]->grid) return NULL;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (a->axes >> axis & 1 && pt2_varies(w, x, axis)) return NULL;
    if (w->options->dialect & QY_PT2_MEAN_AS_SUM) return mean_as_sum(w, node);
    const bool as_pool = w->options->dialect & QY_PT2_MEAN_AS_POOL;
    const bool is_line = x->shape.rank == 3 && a->axes == HEIGHT;
    const bool is_picture = x->shape.rank == 4 && a->axes == (HEIGHT | WIDTH);
    if (!is_line && (!is_picture || (a->keep_dims && !as_pool))) return NULL;
    if (pt2_count_varying(w, x) > 1) return NULL;
    x = global_pool(w, is_line ? qy_unsqueeze(w->b, x, HEIGHT) : x, as_pool);
    return qy_squeeze(w->b, x, !a->keep_dims ? HEIGHT | WIDTH : is_line ? HEIGHT : 0);
}

// Three axes, of which the first holds all matrices. A backend would split any other product into
// steps with no grids between them.
static qy_value *as_batch(pt2_writer *w, qy_node *node) {
    qy_value *in[] = {node->in[0], node->in[1]};
    const qy_value *y = node->out[0];
    const int rank = y->shape.rank;
    if (!(w->options->dialect & QY_PT2_BMM) || !y->grid || rank < 2 || rank == 3) return NULL;
    for (int i = 0; i < 2; i++) {
        const qy_shape *x = &in[i]->shape;
        if (!in[i]->grid || qy_is_constant(in[i]) || x->rank != rank) return NULL;
        for (int axis = 0; axis < rank; axis++) {
            const bool varies = pt2_varies(w, in[i], axis), leads = axis < rank - 2;
            if (varies != (axis == 0 && leads && pt2_varies(w, y, 0))) return NULL;
            if (leads && x->dim[axis] != y->shape.dim[axis]) return NULL;
        }
    }
    for (int i = 0; i < 2; i++) {
        const int64_t *matrix = in[i]->shape.dim + rank - 2;
        in[i] = qy_reshape(w->b, in[i], QY_INTS(w->b, -1, matrix[0], matrix[1]));
    }
    qy_shape sizes = y->shape;
    sizes.dim[0] = -1;
    return qy_reshape(w->b, qy_apply(w->b, node->op, NULL, in, 2), qy_ints(w->b, sizes.dim, rank));
}

static qy_value *product(pt2_writer *w, qy_node *node) {
    const qy_reduce_attrs *a = node->attrs;
    if (__builtin_popcount(a->axes) <= 1) return NULL;
    qy_value *y = node->in[0];
    for (int axis = QY_MAX_RANK - 1; axis >= 0; axis--)
        if (a->axes >> axis & 1) y = qy_reduce(w->b, node->op, y, 1U << axis, a->keep_dims);
    return y;
}

// ATen finds the first of several equals.
static qy_value *last_extreme(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    const qy_reduce_attrs *a = node->attrs;
    if (!a->last_index) return NULL;
    const int axis = __builtin_ctz(a->axes);
    qy_value *last =
        QY_APPLY(b, &qy_op_sub, NULL, pt2_extent(w, node->in[0], axis), qy_int_scalar(b, 1));
    qy_value *from_end =
        qy_reduce(b, node->op, qy_reverse(b, node->in[0], axis), a->axes, a->keep_dims);
    return QY_APPLY(b, &qy_op_sub, NULL, last, from_end);
}

// With several symbolic sizes, a view needs them listed.
static qy_value *view(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    qy_value *x = node->in[0], *sizes[QY_MAX_RANK];
    const qy_value *y = node->out[0];
    if (pt2_count_varying(w, y) <= 1) return NULL;
    if (node->op == &qy_op_flatten) {
        sizes[0] = qy_int_scalar(b, 1);
        for (int axis = 0; axis < ((const qy_axis_attrs *)node->attrs)->axis; axis++)
            sizes[0] = QY_APPLY(b, &qy_op_mul, NULL, sizes[0], pt2_extent(w, x, axis));
        sizes[1] = qy_int_scalar(b, -1);
        return qy_reshape(b, x, qy_size_list(b, sizes, 2));
    }
    for (int axis = 0, source = 0; axis < y->shape.rank; axis++) {
        const bool varies = pt2_varies(w, y, axis);
        while (varies && !pt2_varies(w, x, source)) source++;
        sizes[axis] = varies ? qy_axis_size(b, x, source++) : qy_int_scalar(b, y->shape.dim[axis]);
    }
    return qy_reshape(b, x, qy_size_list(b, sizes, y->shape.rank));
}

static qy_value *slice_backwards(pt2_writer *w, const qy_node *node, qy_value *x, int axis,
                                 qy_value *start, qy_value *end) {
    qy_builder *b = w->b;
    const qy_slice_attrs *a = node->attrs;
    const int64_t size = node->out[0]->shape.dim[axis];
    if (!qy_is_constant(start) || !qy_is_constant(end))
        return pt2_refuse(b, "slices backwards between computed places");
    if (a->step[axis] == -1 && size == node->in[0]->shape.dim[axis] && qy_is_int(start, -1) &&
        *(const int64_t *)end->data < -QY_MAX_ELEMENTS)
        return qy_reverse(b, x, axis);
    if (pt2_varies(w, node->in[0], axis))
        return pt2_refuse(b, "slices part of a symbolic size backwards");
    qy_value *taken = qy_constant(b, QY_I64, QY_SHAPE(size), NULL);
    for (int64_t i = 0; taken && i < size; i++)
        ((int64_t *)taken->data)[i] = a->start[axis] + i * a->step[axis];
    return qy_gather(b, x, axis, taken);
}

// ATen slices one axis at a time, and forwards.
static qy_value *slice(pt2_writer *w, qy_node *node) {
    enum { STARTS = 1, ENDS, AXES, STEPS };
    qy_builder *b = w->b;
    const qy_slice_attrs *a = node->attrs;
    qy_value *y = node->in[0];
    const int rank = y->shape.rank, count = (int)qy_value_count(node->in[STARTS]);
    if (node->in[STEPS] && !qy_is_constant(node->in[STEPS]))
        return pt2_refuse(b, "its step is computed");
    for (int i = 0; i < count; i++) {
        const int64_t named = node->in[AXES] ? ((const int64_t *)node->in[AXES]->data)[i] : i;
        const int axis = (int)(named < 0 ? named + rank : named);
        qy_value *start = qy_gather(b, node->in[STARTS], 0, QY_INTS(b, i));
        qy_value *end = qy_gather(b, node->in[ENDS], 0, QY_INTS(b, i));
        const bool is_whole =
            qy_is_int(start, 0) && qy_is_constant(end) && a->step[axis] == 1 &&
            *(const int64_t *)end->data >=
                (pt2_varies(w, node->in[0], axis) ? INT32_MAX : node->in[0]->shape.dim[axis]);
        if (a->step[axis] < 0)
            y = slice_backwards(w, node, y, axis, start, end);
        else if (!is_whole)
            y = QY_APPLY(b, &qy_op_slice, NULL, y, start, end, QY_INTS(b, axis),
                         QY_INTS(b, a->step[axis]));
    }
    return y == node->in[0] ? QY_APPLY(b, &qy_op_identity, NULL, y) : y;
}

// PyTorch has a pixel's channels next to each other.
static qy_value *shuffle(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    qy_block_attrs attrs = *(const qy_block_attrs *)node->attrs;
    if (attrs.channel_major) return NULL;
    attrs.channel_major = true;
    const bool spreads = node->op == &qy_op_depth_to_space;
    const int64_t depth = (spreads ? node->in[0] : node->out[0])->shape.dim[1];
    const int64_t area = attrs.block * attrs.block, rows = spreads ? area : depth / area;
    qy_value *order = qy_reshape(b, qy_iota(b, qy_int_scalar(b, depth)), QY_INTS(b, rows, -1));
    order = qy_reshape(b, qy_swap_axes(b, order, 0, 1), QY_INTS(b, -1));
    if (spreads) return QY_APPLY(b, node->op, &attrs, qy_gather(b, node->in[0], 1, order));
    return qy_gather(b, QY_APPLY(b, node->op, &attrs, node->in[0]), 1, order);
}

// ATen's gather and scatter take int64, and no index that counts from the end.
static qy_value *index_from_front(pt2_writer *w, qy_node *node) {
    qy_builder *b = w->b;
    const int axis = node->op == &qy_op_gather_elements
                         ? ((const qy_axis_attrs *)node->attrs)->axis
                         : ((const qy_scatter_attrs *)node->attrs)->axis;
    qy_value *indices = qy_cast(b, node->in[1], QY_I64);
    if (!w->kept)
        indices = QY_APPLY(b, &qy_op_mod, NULL, indices, pt2_extent(w, node->in[0], axis));
    if (indices) qy_set_operand(node, 1, indices);
    return NULL;
}

static const struct {
    const qy_op *op;
    qy_value *(*rewrite)(pt2_writer *w, qy_node *node);
} rules[] = {
    {&qy_op_hard_sigmoid, hard_sigmoid},
    {&qy_op_softsign, softsign},
    {&qy_op_prelu, prelu},
    {&qy_op_conv, pt2_rewrite_conv},
    {&qy_op_conv_transpose, pt2_rewrite_conv_transpose},
    {&qy_op_matmul, as_batch},
    {&qy_op_max_pool, pt2_rewrite_pool},
    {&qy_op_avg_pool, pt2_rewrite_pool},
    {&qy_op_resize, pt2_rewrite_resize},
    {&qy_op_layer_norm, layer_norm},
    {&qy_op_rms_norm, layer_norm},
    {&qy_op_reduce_mean, mean},
    {&qy_op_reduce_prod, product},
    {&qy_op_arg_max, last_extreme},
    {&qy_op_arg_min, last_extreme},
    {&qy_op_flatten, view},
    {&qy_op_squeeze, view},
    {&qy_op_unsqueeze, view},
    {&qy_op_slice, slice},
    {&qy_op_depth_to_space, shuffle},
    {&qy_op_space_to_depth, shuffle},
    {&qy_op_gather_elements, index_from_front},
    {&qy_op_scatter_elements, index_from_front},
};

// Delegates take slices, where few take a split.
static void split(pt2_writer *w, const qy_node *node, qy_value **parts) {
    qy_builder *b = w->b;
    qy_value *x = node->in[0], *start = qy_int_scalar(b, 0);
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    qy_value *size =
        QY_APPLY(b, &qy_op_add, NULL, pt2_extent(w, x, axis), qy_int_scalar(b, node->n_out - 1));
    size = QY_APPLY(b, &qy_op_div, NULL, size, qy_int_scalar(b, node->n_out));
    for (int i = 0; i < node->n_out; i++) {
        if (node->in[1]) size = qy_gather(b, node->in[1], 0, qy_int_scalar(b, i));
        qy_value *end = QY_APPLY(b, &qy_op_add, NULL, start, size);
        parts[node->out[i]->id] = qy_slice_between(b, x, axis, start, end);
        start = end;
    }
}

static bool only_copies(const qy_node *node) {
    return node->op->traits & (QY_SELECTS | QY_VIEW) || node->op == &qy_op_pad;
}

// The new result has the old one's grid. New nodes that only copy stay on the grid of what they
// read, or else of what they lead to, so that the cluster falls apart into integer clusters.
static void spread_grids(qy_node *first, const qy_node *old) {
    for (qy_node *node = first; node != old; node = node->next)
        if (only_copies(node) && !node->out[0]->grid && node->out[0]->uses)
            node->out[0]->grid = node->in[0]->grid;
    for (const qy_node *node = old; node != first;) {
        node = node->previous;
        qy_value *x = node->in[0];
        if (only_copies(node) && x->id < 0 && x->producer && !x->grid) x->grid = node->out[0]->grid;
    }
}

static qy_status rewrite_node(pt2_writer *w, qy_node *node, qy_value **replacements) {
    const qy_node *previous = node->previous;
    *w->b = qy_builder_at(w->b->graph, node, w->b->err);
    if (node->op == &qy_op_split) split(w, node, replacements);
    for (size_t i = 0; i < QY_COUNT(rules); i++)
        if (rules[i].op == node->op) replacements[node->out[0]->id] = rules[i].rewrite(w, node);
    QY_TRY(w->b->status);

    for (int i = 0; i < node->n_out; i++) {
        const qy_value *old = node->out[i];
        qy_value *with = replacements[old->id];
        if (!with) return QY_OK;
        if (!qy_shape_equal(&with->shape, &old->shape))
            return qy_fail(w->b->err, QY_UNSUPPORTED,
                           "ATen cannot express this combination of options");
        with->grid = old->grid;
    }
    spread_grids(previous ? previous->next : w->b->graph->first, node);
    return QY_OK;
}

// The one case that every backend fuses: after a layer, where the grid's ends do the clipping.
static bool is_implied(const qy_node *clip, const qy_grid *grid) {
    const qy_unary_attrs relu = {0, INFINITY}, *a = clip->op == &qy_op_clip ? clip->attrs : &relu;
    return qy_operand_role(clip->in[0]->producer, 1) == QY_WEIGHT && a->alpha == 0 &&
           grid->qparams->zero == grid->format.lo &&
           qy_quantize(a->beta, *grid->qparams, &grid->format) == grid->format.hi;
}

// Rounding to the output's grid commutes with clipping, so it may come first as well.
static void unfuse(const qy_graph *graph) {
    for (const qy_node *node = graph->first; node; node = node->next) {
        qy_value *x = node->in[0];
        const qy_grid *grid = node->out[0]->grid;
        const bool clips = node->op == &qy_op_relu || node->op == &qy_op_clip;
        if (clips && grid && !x->grid && x->producer && qy_sole_use(x) && !is_implied(node, grid))
            x->grid = grid;
    }
}

// Values are replaced last, so that every rule sees operands whose sizes were surveyed.
qy_status pt2_rewrite(pt2_writer *w) {
    qy_graph *graph = w->b->graph;
    qy_error *err = w->b->err;
    if (w->options->dialect & QY_PT2_UNFUSED) unfuse(graph);
    qy_value **replacements;
    QY_NEW(replacements, w->scratch, graph->values.count, err);
    for (int i = 0; i < graph->nodes.count; i++) {
        qy_node *node = graph->nodes.at[i];
        QY_TRY(qy_error_at_node(err, rewrite_node(w, node, replacements), node));
    }
    for (int id = 0; id < graph->values.count; id++)
        if (replacements[id]) qy_replace_value(graph, graph->values.at[id], replacements[id]);
    *w->b = qy_builder_make(graph, err);
    return qy_graph_tidy(graph, err);
}

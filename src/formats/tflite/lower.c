// The lowerings of activations and arithmetic, and the walk that applies all lowerings.
#include "formats/tflite/lower.h"

#include <math.h>

static qy_value *on(qy_builder *b, const qy_grid *grid, const qy_op *op, qy_value *x, qy_value *y) {
    return qy_on_grid(b, qy_apply(b, op, NULL, (qy_value *[]){x, y}, op->min_in), grid);
}

// A scalar that is held exactly, with as many bits as `beside` has.
static qy_value *exact_scalar(qy_builder *b, float x, const qy_grid *beside) {
    if (!beside) return qy_scalar(b, x);
    const qy_qparams step = {x == 0 ? 1 : fabsf(x) / (float)beside->format.hi};
    const qy_grid grid = qy_tfl_grid(beside->format.bits, &step);
    return qy_on_grid(b, qy_scalar(b, x), &grid);
}

static qy_range bounds_of(const qy_node *node) {
    const qy_unary_attrs *a = node->attrs;
    return node->op == &qy_op_relu ? qy_tfl_clamps[QY_TFL_RELU] : (qy_range){a->alpha, a->beta};
}

static bool same_bound(float x, float y, const qy_grid *grid) {
    if (!grid) return x == y;
    return qy_quantize(x, grid->qparams[0], &grid->format) ==
           qy_quantize(y, grid->qparams[0], &grid->format);
}

// Bounds that a grid cannot tell apart count as the same, if no clamp has the very ones.
static int find_clamp(qy_range bounds, const qy_grid *grid) {
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < QY_TFL_CLAMPS; i++)
            if (same_bound(bounds.lo, qy_tfl_clamps[i].lo, pass ? grid : NULL) &&
                same_bound(bounds.hi, qy_tfl_clamps[i].hi, pass ? grid : NULL))
                return i;
    return QY_TFL_CLAMPS;
}

int qy_tfl_clamp_of(const qy_node *node) {
    if (node->op != &qy_op_relu && node->op != &qy_op_clip) return QY_TFL_NONE;
    return find_clamp(bounds_of(node), NULL) % QY_TFL_CLAMPS;
}

static qy_value *clamp(qy_builder *b, qy_value *x, qy_range bounds, const qy_grid *grid) {
    if (!x) return NULL;
    const int known = find_clamp(bounds, grid);
    const bool wide = grid && grid->format.bits > 8;
    if (known == QY_TFL_RELU) return on(b, grid, &qy_op_relu, x, NULL);
    if (known == QY_TFL_RELU6 || (known == QY_TFL_RELU_N1_TO_1 && !wide)) {
        const qy_unary_attrs attrs = {qy_tfl_clamps[known].lo, qy_tfl_clamps[known].hi};
        return qy_on_grid(b, QY_APPLY(b, &qy_op_clip, &attrs, x), grid);
    }
    x = qy_requantized(b, x, grid);
    if (!same_bound(bounds.lo, -INFINITY, grid))
        x = bounds.lo == 0
                ? on(b, grid, &qy_op_relu, x, NULL)
                : on(b, grid, &qy_op_maximum, x, qy_on_grid(b, qy_scalar(b, bounds.lo), grid));
    if (!same_bound(bounds.hi, INFINITY, grid))
        x = on(b, grid, &qy_op_minimum, x, qy_on_grid(b, qy_scalar(b, bounds.hi), grid));
    return x;
}

static qy_value *lower_clamp(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    const qy_grid *grid = node->out[0]->grid;
    const qy_range bounds = bounds_of(node);
    if (x->dtype != QY_F32 || !x->grid != !grid) return NULL;
    const bool idle = qy_grid_equal(x->grid, grid) && same_bound(bounds.lo, -INFINITY, grid) &&
                      same_bound(bounds.hi, INFINITY, grid);
    // Where it cannot be fused, it would cost an operator.
    if (idle && qy_producer_if(x, &qy_op_slice)) return x;
    return clamp(b, x, bounds, grid);
}

// clip(x + beta / alpha, 0, 1 / alpha) is rounded once, to the result's own codes, and the product
// with alpha then only gives those their scale.
static qy_value *hard_sigmoid(qy_builder *b, qy_value *x, qy_unary_attrs line,
                              const qy_grid *grid) {
    const qy_qparams step = {grid ? grid->qparams[0].scale / line.alpha : 1,
                             grid ? grid->qparams[0].zero : 0};
    const qy_grid stretched = qy_tfl_grid(grid ? grid->format.bits : 8, &step);
    const qy_grid *between = grid ? &stretched : NULL;
    x = on(b, between, &qy_op_add, x, exact_scalar(b, line.beta / line.alpha, grid));
    x = clamp(b, x, (qy_range){0, 1 / line.alpha}, between);
    return on(b, grid, &qy_op_mul, x, exact_scalar(b, line.alpha, grid));
}

static qy_value *lower_hard_sigmoid(qy_builder *b, const qy_node *node) {
    const qy_unary_attrs *line = node->attrs;
    return line->alpha > 0 ? hard_sigmoid(b, node->in[0], *line, node->out[0]->grid) : NULL;
}

// x times a gate between 0 and 1, which lies on the grid that a LOGISTIC has.
static qy_value *lower_gated(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    const qy_grid *grid = node->out[0]->grid;
    if (!grid || qy_tfl_version(qy_tfl_kind_for(node->op), grid)) return NULL;
    const qy_qparams step =
        grid->format.bits == 8 ? (qy_qparams){0x1p-8f, -128} : (qy_qparams){0x1p-15f};
    const qy_grid unit = qy_tfl_grid(grid->format.bits, &step);
    qy_value *gate = node->op == &qy_op_silu
                         ? on(b, &unit, &qy_op_sigmoid, x, NULL)
                         : hard_sigmoid(b, x, (qy_unary_attrs){1.0f / 6, 0.5f}, &unit);
    return on(b, grid, &qy_op_mul, x, gate);
}

// TFLite's NEG negates codes, whatever their zero point.
static qy_value *lower_neg(qy_builder *b, const qy_node *node) {
    const qy_grid *grid = node->out[0]->grid;
    return grid ? on(b, grid, &qy_op_mul, node->in[0], exact_scalar(b, -1, grid)) : NULL;
}

// LiteRT's integer DIV gives wrong results for the smallest quotients.
static qy_value *lower_div(qy_builder *b, const qy_node *node) {
    const qy_grid *grid = node->out[0]->grid;
    const qy_value *divisor = node->in[1];
    if (!grid) return NULL;
    if (!qy_is_constant(divisor) || qy_value_count(divisor) != 1)
        return qy_builder_fail(
            b, QY_UNSUPPORTED,
            "TFLite's integer DIV is unsound; quantize the float model again, with "
            "a .tflite among the outputs");
    qy_value *y =
        on(b, grid, &qy_op_mul, node->in[0], exact_scalar(b, 1 / *(float *)divisor->data, grid));
    return qy_reshaped(b, y, node->out[0]->shape);
}

// At 16 bits RSQRT is a straight line between every 128th code, which is far off near 0, where the
// variances of a norm's quiet rows lie. If the result's grid reaches there, then, for a knee k,
// rsqrt(x) = rsqrt(min(x, k)) * rsqrt(max(x / k, 1)), and the first factor has finer codes.
static qy_value *lower_rsqrt(qy_builder *b, const qy_node *node) {
    enum { PIECE = 128, KNEE = 1024 }; // in codes of x
    qy_value *x = node->in[0];
    const qy_grid *grid = node->out[0]->grid;
    if (!grid || !x->grid || grid->format.bits != 16) return NULL;
    const float scale = x->grid->qparams[0].scale, highest = grid->qparams[0].scale * INT16_MAX;
    if (highest * sqrtf(PIECE * scale) <= 1) return NULL;

    const qy_qparams steps[] = {{scale * KNEE / 32768}, {1.0f / KNEE}, {1.0f / 32000}};
    const qy_grid fine = qy_tfl_grid(16, &steps[0]), in_knees = qy_tfl_grid(16, &steps[1]);
    const qy_grid up_to_one = qy_tfl_grid(16, &steps[2]);
    qy_value *near = on(b, grid, &qy_op_rsqrt, qy_requantized(b, x, &fine), NULL);
    qy_value *far = on(b, &in_knees, &qy_op_mul, x, exact_scalar(b, 1 / (KNEE * scale), grid));
    far = on(b, &up_to_one, &qy_op_rsqrt, clamp(b, far, (qy_range){1, INFINITY}, &in_knees), NULL);
    return on(b, grid, &qy_op_mul, near, far);
}

// Codes on two grids do not compare. Their difference does, with 0, on a grid so fine that little
// else rounds to 0.
static qy_value *lower_comparison(qy_builder *b, const qy_node *node) {
    const qy_grid *left = node->in[0]->grid, *right = node->in[1]->grid;
    if (!left || !right) return NULL;
    const qy_qparams step = {fmaxf(left->qparams[0].scale, right->qparams[0].scale) / 4096};
    const qy_grid fine = qy_tfl_grid(left->format.bits, &step);
    qy_value *difference = on(b, &fine, &qy_op_sub, node->in[0], node->in[1]);
    return QY_APPLY(b, node->op, NULL, difference, qy_on_grid(b, qy_scalar(b, 0), &fine));
}

static qy_value *lower_is_nan(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    return x->grid ? NULL : QY_NODE(b, logical_not, QY_NODE(b, equal, x, x));
}

static qy_value *lower_copy(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    const qy_value *y = node->out[0];
    if (x->dtype != y->dtype) return NULL;
    return qy_requantized(b, x, y->grid);
}

static qy_value *lower_cast(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0];
    const qy_value *y = node->out[0];
    if (x->dtype == QY_BOOL && y->grid) {
        qy_value *one = qy_on_grid(b, qy_scalar(b, 1), y->grid);
        qy_value *zero = qy_on_grid(b, qy_scalar(b, 0), y->grid);
        return qy_on_grid(b, QY_APPLY(b, &qy_op_where, NULL, x, one, zero), y->grid);
    }
    if (x->dtype == QY_U8 && y->grid && y->grid->format.bits > 8) {
        const qy_grid bytes = qy_tfl_grid(8, &(qy_qparams){1, -128}); // QUANTIZE has no such pair
        x = qy_on_grid(b, QY_APPLY(b, &qy_op_cast, node->attrs, x), &bytes);
        return qy_requantized(b, x, y->grid);
    }
    return lower_copy(b, node);
}

static qy_value *lower_position(qy_builder *b, const qy_node *node) {
    const qy_reduce_attrs *attrs = node->attrs;
    if (attrs->last_index)
        return qy_builder_fail(b, QY_UNSUPPORTED, "of equal elements, TFLite takes the first");
    qy_value *y = QY_APPLY(b, node->op, &(qy_reduce_attrs){attrs->axes}, node->in[0]);
    return qy_reshaped(b, y, node->out[0]->shape);
}

static qy_value *lower_top_k(qy_builder *b, const qy_node *node) {
    const qy_top_k_attrs *attrs = node->attrs;
    const int last = node->in[0]->shape.rank - 1;
    if (attrs->smallest)
        return qy_builder_fail(b, QY_UNSUPPORTED,
                               "TFLite takes only the largest elements; negate them in the model");
    const qy_perm swap = qy_perm_swapping(last + 1, attrs->axis, last);
    qy_value *x = qy_transposed(b, node->in[0], swap);
    return qy_transposed(b, qy_apply(b, node->op, &(qy_top_k_attrs){last, attrs->k}, &x, 1), swap);
}

static qy_value *lower_matmul(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0], *y = node->in[1];
    if (x->shape.rank == 1) x = qy_reshaped(b, x, QY_SHAPE(1, x->shape.dim[0]));
    if (y->shape.rank == 1) y = qy_reshaped(b, y, QY_SHAPE(y->shape.dim[0], 1));
    return qy_reshaped(b, on(b, node->out[0]->grid, &qy_op_matmul, x, y), node->out[0]->shape);
}

// A weight that is computed has a zero point, which only BATCH_MATMUL takes.
static qy_value *lower_linear(qy_builder *b, const qy_node *node) {
    qy_value *x = node->in[0], *weight = node->in[1];
    if (qy_is_constant(weight) || node->in[2] || x->shape.rank < 2) return NULL;
    return on(b, node->out[0]->grid, &qy_op_matmul, x,
              qy_transposed(b, weight, (qy_perm){2, {1, 0}}));
}

static const struct {
    const qy_op *op;
    qy_tfl_lowering *lower;
} lowerings[] = {
    {&qy_op_conv, qy_tfl_lower_window},
    {&qy_op_conv_transpose, qy_tfl_lower_window},
    {&qy_op_max_pool, qy_tfl_lower_window},
    {&qy_op_avg_pool, qy_tfl_lower_window},
    {&qy_op_depth_to_space, qy_tfl_lower_block},
    {&qy_op_space_to_depth, qy_tfl_lower_block},
    {&qy_op_resize, qy_tfl_lower_resize},
    {&qy_op_linear, lower_linear},
    {&qy_op_matmul, lower_matmul},
    {&qy_op_relu, lower_clamp},
    {&qy_op_clip, lower_clamp},
    {&qy_op_hard_sigmoid, lower_hard_sigmoid},
    {&qy_op_hard_swish, lower_gated},
    {&qy_op_silu, lower_gated},
    {&qy_op_neg, lower_neg},
    {&qy_op_div, lower_div},
    {&qy_op_rsqrt, lower_rsqrt},
    {&qy_op_equal, lower_comparison},
    {&qy_op_less, lower_comparison},
    {&qy_op_less_equal, lower_comparison},
    {&qy_op_greater, lower_comparison},
    {&qy_op_greater_equal, lower_comparison},
    {&qy_op_is_nan, lower_is_nan},
    {&qy_op_identity, lower_copy},
    {&qy_op_requantize, lower_copy},
    {&qy_op_cast, lower_cast},
    {&qy_op_arg_max, lower_position},
    {&qy_op_arg_min, lower_position},
    {&qy_op_top_k, lower_top_k},
    {&qy_op_concat, qy_tfl_lower_concat},
    {&qy_op_gather, qy_tfl_lower_gather},
    {&qy_op_gather_elements, qy_tfl_lower_gather_elements},
    {&qy_op_gather_nd, qy_tfl_lower_by_numbers},
    {&qy_op_scatter_elements, qy_tfl_lower_by_numbers},
    {&qy_op_scatter_nd, qy_tfl_lower_by_numbers},
    {&qy_op_split, qy_tfl_lower_split},
    {&qy_op_tile, qy_tfl_lower_repeat},
    {&qy_op_expand, qy_tfl_lower_repeat},
    {&qy_op_pad, qy_tfl_lower_pad},
};

qy_value *qy_tfl_lower_operator(qy_builder *b, const qy_node *node) {
    for (size_t i = 0; i < QY_COUNT(lowerings); i++)
        if (lowerings[i].op == node->op) return lowerings[i].lower(b, node);
    return NULL;
}

static qy_status lower_node(qy_graph *graph, qy_node *node, qy_tfl_lowering *lower, qy_error *err) {
    qy_builder b = qy_builder_at(graph, node, err);
    const qy_value *old = node->out[0];
    qy_value *y = qy_requantized(&b, lower(&b, node), old->grid);
    if (!y || b.status != QY_OK) return b.status;
    if (y != node->in[0]) y->name = old->name;
    qy_replace_value(graph, node->out[0], y);
    qy_remove_node(graph, node);
    return QY_OK;
}

qy_status qy_tfl_lower(qy_graph *graph, qy_tfl_lowering *lowering, qy_error *err) {
    for (qy_node *node = graph->first; node; node = node->next)
        QY_TRY(qy_error_at_node(err, lower_node(graph, node, lowering, err), node));
    return qy_graph_tidy(graph, err);
}

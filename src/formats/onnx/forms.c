// Each form is a test and a rewrite in place. The node keeps its name, and its result's name goes
// to whatever comes to stand for that.
#include "formats/onnx/forms.h"

#include <math.h>

#include "formats/onnx/qdq.h"
#include "passes/moves.h"
#include "target/dialect.h"

typedef struct {
    qy_builder b; // before the node at hand
    bool has_free_sizes;
    const qy_graph *doubled; // the graph as it came, at a batch of two; NULL if that tells nothing
} rewriter;

// The next nodes go before `node`, and are called after `origin`.
static void add_before(rewriter *r, qy_node *node, const qy_node *origin, const char *suffix) {
    r->b.before = node;
    r->b.name = qy_sprintf(&r->b.graph->arena, "%s/%s", origin->name, suffix);
    if (!r->b.name) qy_builder_note(&r->b, qy_no_memory(r->b.err));
}

static void stand_for(rewriter *r, qy_value *old, qy_value *with) {
    if (r->b.status != QY_OK) return;
    const char *name = with->name;
    with->name = old->name;
    with->grid = old->grid;
    old->name = name;
    qy_replace_value(r->b.graph, old, with);
}

static bool is_quantized(const qy_node *node) { return node->in[0]->grid && node->out[0]->grid; }

// A linear layer on tokens. MatMul and Add are two operators to a runtime, with a float between.

// The value that has the layer's grid: its own result, or that of its activation. NULL for neither.
static qy_value *rounded_result(const qy_node *layer) {
    const qy_use *use = layer->out[0]->grid ? NULL : qy_sole_use(layer->out[0]);
    qy_value *result = use && qy_is_unary(use->node) ? use->node->out[0] : layer->out[0];
    return result->grid ? result : NULL;
}

static bool is_linear_on_tokens(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_linear || node->in[0]->shape.rank == 2) return false;
    const qy_grid *weights = node->in[1]->grid;
    if (!node->in[0]->grid || !weights || !qy_is_constant(node->in[1])) return false;
    const unsigned wanted = weights->block > 0 ? QY_ONNX_BLOCKED_GEMM : QY_ONNX_GEMM;
    return dialect & wanted && qy_value_count(node->in[1]) > 0 && rounded_result(node);
}

// The sizes of `y`, which has all axes but the last of `x`: constants if at most one can change.
static qy_value *sizes_of(rewriter *r, const qy_value *y, qy_value *x) {
    qy_builder *b = &r->b;
    qy_shape shape = y->shape;
    int changing = y->symbolic && !r->doubled ? 2 : 0;
    for (int a = 0; y->symbolic && r->doubled && a < shape.rank; a++) {
        if (r->doubled->values.at[y->id]->shape.dim[a] == shape.dim[a]) continue;
        shape.dim[a] = -1;
        changing++;
    }
    if (changing < 2) return qy_ints(b, shape.dim, shape.rank);
    qy_value *leading = QY_APPLY(b, &qy_op_shape, NULL, x);
    leading = QY_APPLY(b, &qy_op_slice, NULL, leading, QY_INTS(b, 0), QY_INTS(b, -1));
    return QY_APPLY(b, &qy_op_concat, NULL, leading, QY_INTS(b, y->shape.dim[shape.rank - 1]));
}

static void linear_on_rows(rewriter *r, qy_node *layer) {
    qy_builder *b = &r->b;
    qy_value *x = layer->in[0], *y = rounded_result(layer);
    const qy_shape weight = layer->in[1]->shape;
    add_before(r, layer, layer, "rows");
    qy_value *sizes = sizes_of(r, y, x);
    qy_value *rows = QY_APPLY(b, &qy_op_reshape, NULL, x, QY_INTS(b, -1, weight.dim[1]));
    if (b->status != QY_OK) return;
    rows->grid = x->grid;
    qy_set_operand(layer, 0, rows);
    layer->out[0]->shape = y->shape = QY_SHAPE(rows->shape.dim[0], weight.dim[0]);
    add_before(r, y->producer->next, layer, "tokens");
    stand_for(r, y, QY_APPLY(b, &qy_op_reshape, NULL, y, sizes));
}

// A mean of all pixels. Runtimes have an integer kernel for it only as a pool, which keeps the
// axes.

static bool is_flat_global_mean(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_reduce_mean || !(dialect & QY_ONNX_MEAN_AS_POOL)) return false;
    const qy_reduce_attrs *a = node->attrs;
    const int rank = node->in[0]->shape.rank;
    return is_quantized(node) && !a->keep_dims && rank > 2 && a->axes == (1U << rank) - (1U << 2);
}

static void pool_and_squeeze(rewriter *r, qy_node *mean) {
    qy_reduce_attrs *a = mean->attrs;
    qy_value *y = mean->out[0];
    a->keep_dims = true;
    while (y->shape.rank < mean->in[0]->shape.rank) y->shape.dim[y->shape.rank++] = 1;
    add_before(r, mean->next, mean, "squeeze");
    stand_for(r, y, QY_APPLY(&r->b, &qy_op_squeeze, &(qy_axes_attrs){a->axes}, y));
}

// An average pool with `ceil_mode`. Integer kernels count the overhang of its last window, or lose
// that window. Padding that does not count says the same, and they get that right.

static bool is_overhanging_pool(const qy_node *node, unsigned dialect) {
    (void)dialect;
    const qy_window_attrs *a = node->attrs;
    return node->op == &qy_op_avg_pool && a->ceil_mode && a->auto_pad == QY_PAD_AS_GIVEN &&
           is_quantized(node);
}

static int64_t span_of(const qy_window_attrs *a, int axis) {
    return (a->kernel[axis] - 1) * a->dilation[axis] + 1;
}

static void pad_for_overhang(rewriter *r, qy_node *pool) {
    qy_window_attrs *a = pool->attrs;
    const bool may_resize = pool->in[0]->symbolic && r->has_free_sizes;
    // A window that starts in the padding is dropped, and would not be once that is in the tensor.
    for (int i = 0; may_resize && i < a->rank; i++)
        if (a->stride[i] + a->pad_end[i] > span_of(a, i)) return;

    qy_pad_attrs zeros = {0};
    for (int i = 0; a->count_padding && i < a->rank; i++) {
        zeros.begin[2 + i] = a->pad_begin[i];
        zeros.end[2 + i] = a->pad_end[i];
        a->pad_begin[i] = a->pad_end[i] = 0;
    }
    add_before(r, pool, pool, "pad");
    qy_value *x = qy_padded(&r->b, pool->in[0], &zeros);
    if (!x) return;
    qy_set_operand(pool, 0, x);
    a->count_padding = a->ceil_mode = false;
    for (int i = 0; i < a->rank; i++) {
        const int64_t reach = (pool->out[0]->shape.dim[2 + i] - 1) * a->stride[i] + span_of(a, i);
        a->pad_end[i] = may_resize ? a->pad_end[i] + a->stride[i] - 1
                                   : QY_MAX(reach - a->pad_begin[i] - x->shape.dim[2 + i], 0);
    }
}

// A clip whose grid does the same. Runtimes drop it only if the grid lies wholly within its bounds,
// and a grid that has a code for 0 may pass one of them by up to half a step.

static qy_unary_attrs loosened(const qy_node *clip) {
    qy_unary_attrs bounds = *(const qy_unary_attrs *)clip->attrs;
    const qy_grid *grid = clip->out[0]->grid;
    const qy_format *format = &grid->format;
    if (qy_quantize(bounds.alpha, grid->qparams[0], format) == format->lo)
        bounds.alpha = fminf(bounds.alpha, qy_onnx_grid_end(grid, format->lo));
    if (qy_quantize(bounds.beta, grid->qparams[0], format) == format->hi)
        bounds.beta = fmaxf(bounds.beta, qy_onnx_grid_end(grid, format->hi));
    return bounds;
}

static bool is_tight_clip(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_clip || !node->out[0]->grid || !(dialect & QY_ONNX_LOOSE_CLIPS))
        return false;
    const qy_unary_attrs *bounds = node->attrs, loose = loosened(node);
    return loose.alpha != bounds->alpha || loose.beta != bounds->beta;
}

static void loosen(rewriter *r, qy_node *clip) {
    (void)r;
    *(qy_unary_attrs *)clip->attrs = loosened(clip);
}

// GELU, as exporters spelt it before opset 20. Converters know these formulas, and join them again.

static bool is_new_gelu(const qy_node *node, unsigned dialect) {
    return dialect & QY_ONNX_OPSET_19 && (node->op == &qy_op_gelu || node->op == &qy_op_gelu_tanh);
}

static void spell_gelu(rewriter *r, qy_node *gelu) {
    qy_builder *b = &r->b;
    qy_value *x = gelu->in[0], *y = NULL;
    if (gelu->op == &qy_op_gelu) {
        y = QY_APPLY(b, &qy_op_div, NULL, x, qy_scalar(b, (float)M_SQRT2));
        y = QY_APPLY(b, &qy_op_erf, NULL, y);
    } else {
        y = QY_APPLY(b, &qy_op_pow, NULL, x, qy_scalar(b, 3));
        y = QY_APPLY(b, &qy_op_mul, NULL, y, qy_scalar(b, 0.044715F));
        y = QY_APPLY(b, &qy_op_add, NULL, x, y);
        y = QY_APPLY(b, &qy_op_mul, NULL, y, qy_scalar(b, (float)sqrt(M_2_PI)));
        y = QY_APPLY(b, &qy_op_tanh, NULL, y);
    }
    y = QY_APPLY(b, &qy_op_add, NULL, y, qy_scalar(b, 1));
    y = QY_APPLY(b, &qy_op_mul, NULL, x, y);
    stand_for(r, gelu->out[0], QY_APPLY(b, &qy_op_mul, NULL, y, qy_scalar(b, 0.5F)));
}

// The driver.

typedef struct {
    bool (*applies)(const qy_node *node, unsigned dialect);
    void (*rewrite)(rewriter *r, qy_node *node);
} form;

static const form forms[] = {
    {is_linear_on_tokens, linear_on_rows},
    {is_flat_global_mean, pool_and_squeeze},
    {is_overhanging_pool, pad_for_overhang},
    {is_tight_clip, loosen},
    {is_new_gelu, spell_gelu},
};

static const form *form_for(const qy_node *node, unsigned dialect) {
    for (size_t i = 0; i < QY_COUNT(forms); i++)
        if (forms[i].applies(node, dialect)) return &forms[i];
    return NULL;
}

// Tells on which axis of each tensor the batch lies. A model may declare one and not take another.
static qy_status double_batch(rewriter *r, const qy_graph *graph, qy_arena *arena, qy_error *err) {
    if (r->has_free_sizes) return QY_OK;
    qy_graph *doubled;
    QY_TRY(qy_graph_copy_into(graph, arena, &doubled, err));
    for (int i = 0; i < doubled->inputs.count; i++) {
        const qy_port *port = &doubled->inputs.at[i];
        if (port->value->symbolic) port->value->shape.dim[0] *= 2;
    }
    const qy_status status = qy_graph_bind(doubled, err);
    if (status == QY_OK && doubled->values.count == graph->values.count) r->doubled = doubled;
    return status == QY_OUT_OF_MEMORY ? status : QY_OK;
}

qy_status qy_onnx_choose_forms(const qy_graph *graph, unsigned dialect, qy_arena *arena,
                               const qy_graph **out, qy_error *err) {
    *out = graph;
    bool any = false, any_symbolic = false;
    for (const qy_node *node = graph->first; node; node = node->next) {
        any |= form_for(node, dialect) != NULL;
        any_symbolic |= is_linear_on_tokens(node, dialect) && node->in[0]->symbolic;
    }
    if (!any) return QY_OK;

    qy_graph *copy;
    QY_TRY(qy_graph_copy_into(graph, arena, &copy, err));
    rewriter r = {.has_free_sizes = qy_onnx_has_free_sizes(graph)};
    if (any_symbolic) QY_TRY(double_batch(&r, graph, arena, err));
    for (int i = 0; i < graph->nodes.count; i++) {
        qy_node *node = copy->nodes.at[i];
        const form *chosen = form_for(node, dialect);
        if (!chosen) continue;
        r.b = qy_builder_at(copy, node, err);
        chosen->rewrite(&r, node);
        QY_TRY(qy_error_at_node(err, r.b.status, node));
    }
    *out = copy;
    return qy_graph_tidy(copy, err);
}

bool qy_onnx_has_free_sizes(const qy_graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        for (int a = 1; a < graph->inputs.at[i].shape.rank; a++)
            if (graph->inputs.at[i].shape.dim[a] < 0) return true;
    return false;
}

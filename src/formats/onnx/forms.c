// Each form is a test and a rewrite in place. The node keeps its name, and its result's name goes
// to whatever comes to stand for that.
#include "formats/onnx/forms.h"

#include <float.h>
#include <math.h>

#include "ops/facts.h"
#include "passes/compose.h"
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

static bool reduces_pixels(const qy_node *node) {
    const int rank = node->in[0]->shape.rank;
    return rank > 2 && ((const qy_reduce_attrs *)node->attrs)->axes == (1U << rank) - (1U << 2);
}

static bool is_flat_global_mean(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_reduce_mean || !(dialect & QY_ONNX_MEAN_AS_POOL)) return false;
    const qy_reduce_attrs *a = node->attrs;
    return is_quantized(node) && !a->keep_dims && reduces_pixels(node);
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

// A maximum of all pixels has an integer kernel as a reduction but not as a pool, and the indices
// that keep their axis are lost where a runtime moves the channels last.

static bool is_kept_extreme(const qy_node *node, unsigned dialect) {
    if (!(dialect & QY_ONNX_FLAT_EXTREMES) || !(node->op->traits & QY_REDUCES)) return false;
    const qy_reduce_attrs *a = node->attrs;
    if (!a->keep_dims || !node->in[0]->grid) return false;
    return node->op == &qy_op_reduce_max ? is_quantized(node) && reduces_pixels(node)
                                         : !qy_is_float(node->out[0]->dtype);
}

static void reduce_and_unsqueeze(rewriter *r, qy_node *extreme) {
    qy_reduce_attrs *a = extreme->attrs;
    qy_value *y = extreme->out[0];
    qy_shape flat = {0};
    for (int i = 0; i < y->shape.rank; i++)
        if (!(a->axes >> i & 1)) flat.dim[flat.rank++] = y->shape.dim[i];
    a->keep_dims = false;
    y->shape = flat;
    add_before(r, extreme->next, extreme, "unsqueeze");
    stand_for(r, y, QY_APPLY(&r->b, &qy_op_unsqueeze, &(qy_axes_attrs){a->axes}, y));
}

// A fused ReLU or clip that its grid does not make needless, as where a concat shares that grid.
// A runtime that cannot drop it computes the whole layer in float. Rounding first changes nothing.

static bool is_acting_clip(const qy_node *node, unsigned dialect) {
    if (!(dialect & QY_ONNX_UNFUSED_CLIPS) || !qy_clips(node) || !node->out[0]->grid) return false;
    const qy_value *x = node->in[0];
    return !x->grid && x->producer && qy_sole_use(x) && !qy_is_needless_clip(node);
}

static void round_before(rewriter *r, qy_node *clip) {
    (void)r;
    clip->in[0]->grid = clip->out[0]->grid;
}

// A group norm, as exporters spell it: an instance norm of the groups, and then gain and offset.

static bool is_group_norm(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_group_norm || !(dialect & QY_ONNX_INSTANCE_NORMS)) return false;
    const qy_shape *shape = &node->in[0]->shape;
    return shape->rank > 2 && ((const qy_norm_attrs *)node->attrs)->groups != shape->dim[1];
}

static void norm_each_group(rewriter *r, qy_node *norm) {
    qy_builder *b = &r->b;
    qy_value *x = norm->in[0];
    const int64_t groups = ((const qy_norm_attrs *)norm->attrs)->groups;
    qy_value *y = QY_APPLY(b, &qy_op_reshape, NULL, x, QY_INTS(b, 0, groups, -1));
    y = QY_APPLY(b, &qy_op_group_norm, norm->attrs, qy_on_grid(b, y, x->grid));
    y = QY_APPLY(b, &qy_op_reshape, NULL, y, QY_APPLY(b, &qy_op_shape, NULL, x));
    qy_shape column = qy_shape_lifted(&(qy_shape){0}, x->shape.rank - 1);
    column.dim[0] = x->shape.dim[1];
    if (norm->in[1]) y = QY_APPLY(b, &qy_op_mul, NULL, y, qy_reshaped(b, norm->in[1], column));
    if (norm->in[2]) y = QY_APPLY(b, &qy_op_add, NULL, y, qy_reshaped(b, norm->in[2], column));
    stand_for(r, norm->out[0], y);
}

// A convolution with 16-bit weights that is dilated or spans over 8 strides, which the HTP computes
// no better than with 8 bits. The taps along an axis can be channels instead: only codes move.

enum { WIDEST_SPAN = 8 };

// How many of the leading spatial axes must give up their taps.
static int axes_to_unfold(const qy_window_attrs *a) {
    int count = a->rank;
    for (int i = count - 1; i >= 0; count = i--) {
        const bool dilated = a->kernel[i] > 1 && a->dilation[i] > 1;
        if (dilated || a->kernel[i] > WIDEST_SPAN * a->stride[i]) break;
    }
    return count;
}

static bool is_spread_wide_conv(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_conv || !(dialect & QY_ONNX_UNFOLDED) || !node->in[0]->grid)
        return false;
    const qy_value *weight = node->in[1];
    return weight->codes && weight->grid->format.bits > 8 && weight->grid->axis <= 0 &&
           axes_to_unfold(node->attrs) > 0;
}

// [N, C, ...] to [N, C * kernel, ...], with the window's positions along its `axis`.
static qy_value *taps_as_channels(qy_builder *b, qy_value *x, const qy_window_attrs *a, int axis) {
    const int taps = (int)a->kernel[axis];
    qy_value **slices = qy_builder_alloc(b, (size_t)taps, sizeof(qy_value *));
    if (!slices) return NULL;
    qy_shape shape = x->shape;
    shape.dim[2 + axis] = (shape.dim[2 + axis] - span_of(a, axis)) / a->stride[axis] + 1;
    qy_slice_attrs from = {0};
    for (int i = 0; i < shape.rank; i++) from.step[i] = i == 2 + axis ? a->stride[axis] : 1;
    for (int tap = 0; tap < taps; tap++) {
        from.start[2 + axis] = tap * a->dilation[axis];
        slices[tap] = qy_sliced(b, x, &from, shape);
    }
    shape.dim[0] = -1;
    shape.dim[1] *= taps;
    qy_value *joined = qy_joined(b, slices, taps, 2);
    return qy_on_grid(b, qy_reshape(b, joined, qy_ints(b, shape.dim, shape.rank)), x->grid);
}

static void unfold(rewriter *r, qy_node *conv) {
    if (conv->in[0]->symbolic && r->has_free_sizes) return;
    qy_window_attrs *a = conv->attrs;
    const int count = axes_to_unfold(a);
    qy_pad_attrs zeros = {0};
    for (int i = 0; i < count; i++) {
        zeros.begin[2 + i] = a->pad_begin[i];
        zeros.end[2 + i] = a->pad_end[i];
        a->pad_begin[i] = a->pad_end[i] = 0;
    }
    a->auto_pad = QY_PAD_AS_GIVEN;
    add_before(r, conv, conv, "taps");
    qy_value *x = qy_padded(&r->b, conv->in[0], &zeros);
    qy_shape weight = conv->in[1]->shape;
    for (int i = 0; i < count; i++) {
        if (a->kernel[i] == 1) continue;
        x = taps_as_channels(&r->b, x, a, i);
        weight.dim[1] *= a->kernel[i];
        weight.dim[2 + i] = a->kernel[i] = a->stride[i] = a->dilation[i] = 1;
    }
    qy_value *flat = qy_reshaped(&r->b, conv->in[1], weight);
    if (r->b.status != QY_OK) return;
    qy_set_operand(conv, 0, x);
    qy_set_operand(conv, 1, flat);
}

// A weight of under 8 bits with one scale, which QNN takes only as bytes.

static bool has_narrow_weight(const qy_node *node, unsigned dialect) {
    if (!(dialect & QY_ONNX_BYTE_WEIGHTS) || !qy_is_layer(node) || !node->in[1]->codes)
        return false;
    return node->in[1]->grid->count == 1 && node->in[1]->grid->format.bits < 8;
}

static void store_as_bytes(rewriter *r, qy_node *layer) {
    qy_grid bytes = *layer->in[1]->grid;
    bytes.format = qy_format_make(8, bytes.format.lo < 0, bytes.format.symmetric, false);
    qy_value *weight = qy_constant_view(&r->b, layer->in[1], layer->in[1]->shape, &bytes);
    if (weight) qy_set_operand(layer, 1, weight);
}

// A float logarithm of a 16-bit tensor. If a grid follows too, a runtime takes it for an integer
// one, which the HTP gets wrong. An Abs stands between, and changes only what was NaN.

static bool is_log_of_wide_codes(const qy_node *node, unsigned dialect) {
    if (node->op != &qy_op_log || !(dialect & QY_ONNX_FLOAT_LOG)) return false;
    const qy_node *conversion = qy_producer_if(node->in[0], &qy_op_requantize);
    const qy_grid *grid = conversion && !node->in[0]->grid ? conversion->in[0]->grid : NULL;
    return grid && grid->format.bits > 8;
}

static void take_magnitude_first(rewriter *r, qy_node *log) {
    add_before(r, log, log, "abs");
    qy_value *magnitude = QY_APPLY(&r->b, &qy_op_abs, NULL, log->in[0]);
    if (magnitude) qy_set_operand(log, 0, magnitude);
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

// ONNX quantizes dynamically only by the tensor, so by the row it is spelt in float arithmetic.

static bool is_dynamic(const qy_node *node, unsigned dialect) {
    (void)dialect;
    return node->op == &qy_op_dynamic_quantize;
}

static void spell_dynamic(rewriter *r, qy_node *node) {
    qy_builder *b = &r->b;
    qy_value *x = node->in[0];
    const unsigned last = 1U << (x->shape.rank - 1);
    qy_value *lo = qy_clamp(b, qy_reduce(b, &qy_op_reduce_min, x, last, true), -INFINITY, 0);
    qy_value *hi = qy_clamp(b, qy_reduce(b, &qy_op_reduce_max, x, last, true), 0, INFINITY);
    qy_value *scale = QY_NODE(b, sub, hi, lo);
    scale = qy_clamp(b, QY_NODE(b, div, scale, qy_scalar(b, UINT8_MAX)), FLT_EPSILON, INFINITY);
    qy_value *least = QY_NODE(b, round, QY_NODE(b, div, lo, scale));
    qy_value *codes = QY_NODE(b, round, QY_NODE(b, div, x, scale));
    codes = qy_clamp(b, QY_NODE(b, sub, codes, least), 0, UINT8_MAX);
    stand_for(r, node->out[0], QY_NODE(b, mul, QY_NODE(b, add, codes, least), scale));
}

// Unsigned bytes for signed ones, each 128 higher. On x86, ONNX Runtime has kernels for unsigned
// activations only, and relabels no tensor that has two readers.

static bool has_signed_bytes(const qy_value *value) {
    const qy_grid *grid = value->grid;
    if (!grid || grid->count > 1 || grid->format.bits != 8 || grid->format.lo >= 0) return false;
    for (const qy_use *use = value->uses; use && qy_is_constant(value); use = use->next)
        if (qy_operand_role(use->node, use->operand) != QY_ACTIVATION) return false;
    return true;
}

// A port that carries codes keeps its type, and kernels want one type for all their tensors.
static bool wants_unsigned_bytes(const qy_graph *graph, unsigned dialect) {
    if (!(dialect & QY_ONNX_UNSIGNED)) return false;
    for (int i = 0; i < graph->inputs.count; i++)
        if (qy_onnx_carries_codes(&graph->inputs.at[i])) return false;
    for (int i = 0; i < graph->outputs.count; i++)
        if (qy_onnx_carries_codes(&graph->outputs.at[i])) return false;
    for (int i = 0; i < graph->values.count; i++)
        if (has_signed_bytes(graph->values.at[i])) return true;
    return false;
}

static void make_unsigned(qy_builder *b, qy_value *value) {
    qy_grid grid = *value->grid;
    qy_qparams *steps = qy_builder_alloc(b, grid.count, sizeof *steps);
    if (!steps) return;
    for (size_t i = 0; i < grid.count; i++)
        steps[i] = (qy_qparams){grid.qparams[i].scale, grid.qparams[i].zero - INT8_MIN};
    grid.format = (qy_format){8, grid.format.lo - INT8_MIN, grid.format.hi - INT8_MIN};
    grid.qparams = steps;
    qy_value *coded = value->codes ? qy_rounded_constant(b, value, &grid, NULL) : NULL;
    if (coded)
        qy_replace_value(b->graph, value, coded);
    else
        qy_set_grid(b, value, &grid);
}

// A weight that is tied to a table goes along with it, so that their bytes stay the same.
static qy_status make_bytes_unsigned(qy_graph *graph, qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    for (const qy_node *node = graph->first; node && b.status == QY_OK; node = node->next) {
        const qy_value *table = qy_is_layer(node) ? qy_table_with_codes(graph, node->in[1]) : NULL;
        if (table && has_signed_bytes(table)) make_unsigned(&b, node->in[1]);
    }
    for (int i = 0; i < graph->values.count && b.status == QY_OK; i++)
        if (has_signed_bytes(graph->values.at[i])) make_unsigned(&b, graph->values.at[i]);
    QY_TRY(b.status);
    return qy_graph_tidy(graph, err);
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
    {is_kept_extreme, reduce_and_unsqueeze},
    {is_acting_clip, round_before},
    {is_group_norm, norm_each_group},
    {is_spread_wide_conv, unfold},
    {has_narrow_weight, store_as_bytes},
    {is_log_of_wide_codes, take_magnitude_first},
    {is_new_gelu, spell_gelu},
    {is_dynamic, spell_dynamic},
};

// A MatMul would need a tied table transposed, and a Gemm takes it as it is.
static unsigned dialect_for(const qy_graph *graph, const qy_node *node, unsigned dialect) {
    const bool is_tied = node->op == &qy_op_linear && qy_table_with_codes(graph, node->in[1]);
    return is_tied ? dialect | QY_ONNX_GEMM | QY_ONNX_BLOCKED_GEMM : dialect;
}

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
    const bool relabels = wants_unsigned_bytes(graph, dialect);
    bool any = relabels, any_symbolic = false;
    for (const qy_node *node = graph->first; node; node = node->next) {
        const unsigned own = dialect_for(graph, node, dialect);
        any |= form_for(node, own) != NULL;
        any_symbolic |= is_linear_on_tokens(node, own) && node->in[0]->symbolic;
    }
    if (!any) return QY_OK;

    qy_graph *copy;
    QY_TRY(qy_graph_copy_into(graph, arena, &copy, err));
    rewriter r = {.has_free_sizes = qy_onnx_has_free_sizes(graph)};
    if (any_symbolic) QY_TRY(double_batch(&r, graph, arena, err));
    for (int i = 0; i < graph->nodes.count; i++) {
        qy_node *node = copy->nodes.at[i];
        const form *chosen = form_for(node, dialect_for(copy, node, dialect));
        if (!chosen) continue;
        r.b = qy_builder_at(copy, node, err);
        chosen->rewrite(&r, node);
        QY_TRY(qy_error_at_node(err, r.b.status, node));
    }
    *out = copy;
    QY_TRY(qy_graph_tidy(copy, err));
    return relabels ? make_bytes_unsigned(copy, err) : QY_OK;
}

bool qy_onnx_carries_codes(const qy_port *port) {
    return port->value->grid && !qy_is_float(port->dtype);
}

bool qy_onnx_has_free_sizes(const qy_graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        for (int a = 1; a < graph->inputs.at[i].shape.rank; a++)
            if (graph->inputs.at[i].shape.dim[a] < 0) return true;
    return false;
}

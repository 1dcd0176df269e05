// Respells integer windows for backends that have only 2-D ones, or none in groups. The new
// nodes stand outside the cluster, so that a fused activation stays next to its convolution.
#include "formats/pt2/write/writer.h"

enum { HEIGHT = 1 << 2 };

static qy_window_attrs with_height(const qy_window_attrs *line) {
    qy_window_attrs plane = qy_window_make(2);
    plane.kernel[0] = 1;
    plane.kernel[1] = line->kernel[0];
    plane.ceil_mode = line->ceil_mode;
    plane.count_padding = line->count_padding;
    plane.stride[1] = line->stride[0];
    plane.dilation[1] = line->dilation[0];
    plane.pad_begin[1] = line->pad_begin[0];
    plane.pad_end[1] = line->pad_end[0];
    plane.output_padding[1] = line->output_padding[0];
    plane.groups = line->groups;
    plane.auto_pad = line->auto_pad;
    return plane;
}

// A convolution or a pool, the activation that it fuses or NULL, and the grid that they end on.
typedef struct {
    const qy_node *layer, *activation;
    const qy_grid *grid;
} cluster;

// Each returns what stands for the cluster's result, or NULL to decline.
typedef qy_value *respelling(qy_builder *b, const cluster *c);

static qy_value *on(qy_value *value, const qy_grid *grid) {
    if (value) value->grid = grid;
    return value;
}

static qy_value *slide(qy_builder *b, const cluster *c, const qy_window_attrs *window,
                       qy_value *const *in) {
    qy_value *y = qy_apply(b, c->layer->op, window, in, c->layer->n_in);
    if (!c->activation) return on(y, c->grid);
    qy_builder after = *b;
    after.name = c->activation->name;
    after.scope = c->activation->scope;
    y = QY_APPLY(&after, c->activation->op, c->activation->attrs, y);
    b->status = after.status;
    return on(y, c->grid);
}

static qy_value *raised(qy_builder *b, const cluster *c) {
    qy_value *const *old = c->layer->in;
    if (old[0]->shape.rank != 3) return NULL;
    const qy_window_attrs window = with_height(c->layer->attrs);
    qy_value *in[] = {on(qy_unsqueeze(b, old[0], HEIGHT), old[0]->grid), NULL, NULL};
    if (qy_has_weight(c->layer)) {
        const int64_t *taps = old[1]->shape.dim;
        in[1] = qy_constant_view(b, old[1], QY_SHAPE(taps[0], taps[1], 1, taps[2]), old[1]->grid);
        in[2] = old[2];
    }
    return qy_squeeze(b, slide(b, c, &window, in), HEIGHT);
}

// One of `groups` equal parts of a weight's or a bias's rows, each with its step.
static qy_value *rows_of(qy_builder *b, const qy_value *whole, int64_t group, int64_t groups) {
    if (!whole) return NULL;
    qy_shape shape = whole->shape;
    shape.dim[0] /= groups;
    const size_t count = qy_shape_count(&shape), first = (size_t)group * count;
    if (!whole->codes) return qy_constant(b, QY_F32, shape, (const float *)whole->data + first);
    qy_grid grid = *whole->grid;
    if (grid.count > 1) {
        grid.count /= (size_t)groups;
        grid.qparams += (size_t)group * grid.count;
    }
    if (grid.count == 1) grid.axis = -1;
    int32_t *codes = qy_builder_alloc(b, count, sizeof *codes);
    for (size_t i = 0; codes && i < count; i++) codes[i] = qy_code(whole, first + i);
    return qy_coded_constant(b, shape, &grid, codes);
}

// A convolution for each group, between slices and a concat. A depthwise one stays.
static qy_value *ungrouped(qy_builder *b, const cluster *c) {
    qy_value *const *old = c->layer->in;
    if (c->layer->op != &qy_op_conv) return NULL;
    qy_window_attrs window = *(const qy_window_attrs *)c->layer->attrs;
    const int64_t groups = window.groups, *taps = old[1]->shape.dim;
    const bool depthwise = taps[0] == groups && taps[1] == 1;
    const bool by_rows = old[1]->grid->axis <= 0 && (!old[2] || qy_is_constant(old[2]));
    if (groups == 1 || depthwise || !by_rows) return NULL;
    window.groups = 1;
    qy_value **parts = qy_builder_alloc(b, (size_t)groups, sizeof(qy_value *));
    for (int64_t g = 0; b->status == QY_OK && g < groups; g++) {
        qy_value *in[] = {
            on(qy_slice(b, old[0], 1, g * taps[1], (g + 1) * taps[1], 1), old[0]->grid),
            rows_of(b, old[1], g, groups), rows_of(b, old[2], g, groups)};
        parts[g] = slide(b, c, &window, in);
    }
    return b->status == QY_OK ? qy_concat(b, parts, (int)groups, 1) : NULL;
}

static qy_status respell_layer(qy_graph *graph, qy_node *layer, respelling *respell,
                               qy_error *err) {
    const qy_use *use = layer->out[0]->grid ? NULL : qy_sole_use(layer->out[0]);
    const qy_node *activation = use && use->node->n_in == 1 ? use->node : NULL;
    qy_value *result = (activation ? activation : layer)->out[0];
    if (!result->grid || (activation && !(activation->op->traits & QY_ELEMENTWISE))) return QY_OK;
    qy_builder b = qy_builder_at(graph, layer, err);
    qy_value *y = respell(&b, &(cluster){layer, activation, result->grid});
    if (y) qy_replace_value(graph, result, on(y, result->grid));
    return b.status;
}

static qy_status respell_all(qy_graph *graph, respelling *respell, qy_error *err) {
    for (int i = 0; i < graph->nodes.count; i++) {
        qy_node *node = graph->nodes.at[i];
        if (!qy_has_trait(node, QY_SLIDES) || !node->in[0]->grid) continue;
        if (!qy_has_weight(node) || node->in[1]->codes)
            QY_TRY(qy_error_at_node(err, respell_layer(graph, node, respell, err), node));
    }
    return qy_graph_tidy(graph, err);
}

qy_status pt2_respell_windows(qy_graph *graph, unsigned dialect, qy_error *err) {
    if (dialect & QY_PT2_PLANAR) QY_TRY(respell_all(graph, raised, err));
    return dialect & QY_PT2_UNGROUPED ? respell_all(graph, ungrouped, err) : QY_OK;
}

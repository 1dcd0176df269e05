// BatchNorm into the layer before it, or into one that is put there for the purpose.
#include "graph/weight_scales.h"
#include "passes/aliases.h"
#include "passes/channels.h"
#include "passes/passes.h"

enum { X, GAMMA, BETA, MEAN, VARIANCE };

static bool has_plain_state(const qy_node *norm) {
    for (int i = GAMMA; i <= VARIANCE; i++)
        if (!qy_is_plain_constant(norm->in[i])) return false;
    return true;
}

qy_node *qy_fold_target(const qy_node *norm) {
    if (norm->op != &qy_op_batch_norm || !has_plain_state(norm)) return NULL;
    for (const qy_value *at = norm->in[X]; at->producer; at = at->producer->in[0]) {
        qy_node *node = at->producer;
        if (at->grid || !qy_sole_use(at)) return NULL;
        if (qy_layer_channel_axis(node) == 1) return node;
        if (!qy_has_trait(node, QY_CROPS) || qy_source_axis(node, 1) != 1) return NULL;
    }
    return NULL;
}

static const float *floats_of(const qy_value *value) { return value ? value->data : NULL; }

static qy_value *fold(qy_builder *b, const qy_node *norm) {
    qy_node *layer = qy_fold_target(norm);
    if (!layer || norm->out[0]->grid) return NULL;
    qy_value *gain = qy_constant(b, QY_F32, norm->in[GAMMA]->shape, NULL);
    qy_value *bias = qy_constant(b, QY_F32, norm->in[GAMMA]->shape, NULL);
    if (!gain || !bias) return NULL;
    const qy_fold_operands operands = {floats_of(layer->in[2]), norm->in[GAMMA]->data,
                                       norm->in[BETA]->data, norm->in[MEAN]->data,
                                       norm->in[VARIANCE]->data};
    const float epsilon = ((const qy_norm_attrs *)norm->attrs)->epsilon;
    for (int64_t c = 0; c < layer->in[1]->shape.dim[0]; c++)
        qy_fold_channel(&operands, epsilon, c, (float *)gain->data + c, (float *)bias->data + c);
    bias->name = norm->in[BETA]->name;
    qy_set_layer(b, layer, gain->data, bias);
    return norm->in[X];
}

qy_status qy_fold_batch_norms(qy_graph *graph, qy_error *err) {
    static const qy_rewrite rules[] = {{"fold-batch-norm", &qy_op_batch_norm, fold}, {0}};
    return qy_rewrite_graph(graph, (const qy_rewrite *[]){rules, NULL}, err);
}

// `x` has one or two axes after its channels.
static qy_value *hosted(qy_builder *b, const qy_node *norm, qy_value *x) {
    if (!x) return NULL;
    const int64_t channels = x->shape.dim[1];
    qy_value *ones = qy_filled(b, (qy_shape){x->shape.rank, {channels, 1, 1, 1}}, 1);
    qy_window_attrs window = qy_window_make(x->shape.rank - 2);
    window.groups = channels;
    qy_value *copy = QY_APPLY(b, &qy_op_conv, &window, x, ones);
    qy_set_name(b, copy, ""); // the float model has no such tensor
    return qy_apply_again(b, norm, NULL, copy);
}

// Ends: the new BatchNorm has a target.
static qy_value *host(qy_builder *b, const qy_node *norm) {
    qy_value *x = norm->in[X];
    if (qy_fold_target(norm) || !has_plain_state(norm) || x->grid || norm->out[0]->grid ||
        x->source != QY_SAMPLED || qy_value_count(x) == 0)
        return NULL;
    if (x->shape.rank == 2) {
        const unsigned plane = 1U << 2 | 1U << 3;
        return qy_squeeze(b, hosted(b, norm, qy_unsqueeze(b, x, plane)), plane);
    }
    if (x->shape.rank <= 2 + QY_MAX_SPATIAL) return hosted(b, norm, x);
    qy_value *y = hosted(b, norm, QY_NODE(b, reshape, x, QY_INTS(b, 0, 0, 0, -1)));
    return QY_NODE(b, reshape, y, QY_NODE(b, shape, x));
}

qy_status qy_host_batch_norms(qy_graph *graph, qy_error *err) {
    static const qy_rewrite rules[] = {{"host-batch-norm", &qy_op_batch_norm, host}, {0}};
    QY_TRY(qy_rewrite_graph(graph, (const qy_rewrite *[]){rules, qy_hoisting_rewrites, NULL}, err));
    // A BatchNorm's name selects its layer, whether it is folded before the plan or after.
    for (const qy_node *norm = graph->first; norm; norm = norm->next) {
        qy_node *layer = qy_fold_target(norm);
        if (layer) QY_TRY(qy_add_alias(graph, &layer->aliases, norm->name, err));
    }
    return QY_OK;
}

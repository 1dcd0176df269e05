// Where a layer's channels go, and how they are rescaled.
#include "passes/channels.h"

int qy_layer_channel_axis(const qy_node *node) {
    if (!node || !qy_has_weight(node)) return -1;
    if (!qy_is_plain_constant(node->in[1]) || (node->in[2] && !qy_is_plain_constant(node->in[2])))
        return -1;
    const qy_window_attrs *window = node->op->traits & QY_SLIDES ? node->attrs : NULL;
    const bool is_last = !window || window->channels_last;
    return is_last ? node->out[0]->shape.rank - 1 : 1;
}

// The size of a channel axis is the same at every binding, so constant bounds that take all of it
// now always will. Other axes may have any bounds.
static bool slice_spares(const qy_node *slice, int axis) {
    const qy_slice_attrs *attrs = slice->attrs;
    if (slice->in[3] && !qy_is_constant(slice->in[3])) return false;
    if (!(attrs->axes >> axis & 1)) return true;
    for (int i = 1; i < slice->n_in; i++)
        if (slice->in[i] && !qy_is_constant(slice->in[i])) return false;
    return attrs->step[axis] == 1 &&
           slice->out[0]->shape.dim[axis] == slice->in[0]->shape.dim[axis];
}

static int axis_before_squeeze(const qy_node *node, int axis) {
    const unsigned axes = ((const qy_axes_attrs *)node->attrs)->axes;
    if (node->op == &qy_op_unsqueeze)
        return axes >> axis & 1 ? -1 : axis - __builtin_popcount(axes & ((1U << axis) - 1));
    for (int before = 0; before <= axis; before++) axis += (int)(axes >> before & 1);
    return axes ? axis : -1;
}

// Of symbolic shapes, only a last axis that keeps its size is trusted to stay what it is.
static int axis_before_reshape(const qy_node *node, int axis) {
    const qy_shape *x = &node->in[0]->shape, *y = &node->out[0]->shape;
    const size_t inner = qy_shape_span(y, axis + 1, y->rank);
    for (int before = x->rank - 1; before >= 0; before--) {
        if (node->out[0]->symbolic && (before != x->rank - 1 || axis != y->rank - 1)) return -1;
        if (x->dim[before] == y->dim[axis] && qy_shape_span(x, before + 1, x->rank) == inner)
            return before;
    }
    return -1;
}

int qy_axis_before(const qy_node *node, int axis) {
    const qy_op *op = node->op;
    if (op == &qy_op_identity) return axis;
    if (op == &qy_op_slice) return slice_spares(node, axis) ? axis : -1;
    if (op == &qy_op_transpose) return ((const qy_perm *)node->attrs)->axis[axis];
    if (op == &qy_op_squeeze || op == &qy_op_unsqueeze) return axis_before_squeeze(node, axis);
    return op->traits & QY_VIEW ? axis_before_reshape(node, axis) : -1;
}

// The old constants stay as they are, since another layer may share them.
void qy_set_layer(qy_builder *b, qy_node *layer, const float *gain, qy_value *bias) {
    qy_value *weight = layer->in[1];
    const int64_t channels = weight->shape.dim[0];
    const size_t run = qy_shape_span(&weight->shape, 1, weight->shape.rank);
    bool scaled = false;
    for (int64_t c = 0; c < channels; c++) scaled |= gain[c] != 1;
    if (scaled) weight = qy_constant(b, QY_F32, weight->shape, weight->data);
    if (b->status != QY_OK) return;
    float *w = weight->data;
    for (int64_t c = 0; scaled && c < channels; c++)
        for (size_t i = 0; i < run; i++) w[c * run + i] *= gain[c];
    weight->name = layer->in[1]->name;
    if (layer->in[2]) bias->name = layer->in[2]->name;
    qy_set_operand(layer, 1, weight);
    qy_set_operand(layer, 2, bias);
}

// Gives integer 1-D convolutions a height of 1, for backends that have only 2-D ones. The reshapes
// stand outside the cluster, so that a fused activation stays next to its convolution.
#include "formats/pt2/write/writer.h"

enum { HEIGHT = 1 << 2 };

static qy_window_attrs with_height(const qy_window_attrs *line) {
    qy_window_attrs plane = qy_window_make(2);
    plane.stride[1] = line->stride[0];
    plane.dilation[1] = line->dilation[0];
    plane.pad_begin[1] = line->pad_begin[0];
    plane.pad_end[1] = line->pad_end[0];
    plane.output_padding[1] = line->output_padding[0];
    plane.groups = line->groups;
    plane.auto_pad = line->auto_pad;
    return plane;
}

static qy_status raise_layer(qy_graph *graph, qy_node *layer, qy_error *err) {
    const qy_use *use = layer->out[0]->grid ? NULL : qy_sole_use(layer->out[0]);
    const qy_node *activation = use && use->node->n_in == 1 ? use->node : NULL;
    qy_value *result = (activation ? activation : layer)->out[0];
    if (!result->grid || (activation && !(activation->op->traits & QY_ELEMENTWISE))) return QY_OK;

    qy_builder b = qy_builder_at(graph, layer, err);
    const qy_value *taps = layer->in[1];
    const qy_shape shape = QY_SHAPE(taps->shape.dim[0], taps->shape.dim[1], 1, taps->shape.dim[2]);
    const qy_window_attrs window = with_height(layer->attrs);
    qy_value *weight = qy_constant_view(&b, taps, shape, taps->grid);
    qy_value *x = qy_unsqueeze(&b, layer->in[0], HEIGHT);
    qy_value *y = QY_APPLY(&b, layer->op, &window, x, weight, layer->in[2]);
    if (activation) {
        b.name = activation->name;
        b.scope = activation->scope;
        y = QY_APPLY(&b, activation->op, activation->attrs, y);
    }
    qy_value *line = qy_squeeze(&b, y, HEIGHT);
    QY_TRY(b.status);
    x->grid = layer->in[0]->grid;
    y->grid = line->grid = result->grid;
    qy_replace_value(graph, result, line);
    return QY_OK;
}

qy_status pt2_make_planar(qy_graph *graph, qy_error *err) {
    for (int i = 0; i < graph->nodes.count; i++) {
        qy_node *node = graph->nodes.at[i];
        const bool convolves = node->op == &qy_op_conv || node->op == &qy_op_conv_transpose;
        if (convolves && node->in[1]->codes && node->in[1]->shape.rank == 3)
            QY_TRY(qy_error_at_node(err, raise_layer(graph, node, err), node));
    }
    return qy_graph_tidy(graph, err);
}

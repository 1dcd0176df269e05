// The layer runs on code * scale / gain, so it knows nothing of the BatchNorm that will be folded
// into it, and that BatchNorm stays an ordinary one. The gain is not differentiated.
#include "run/weight.h"

// Weights beyond this many bytes are packed before each use, as in training, so that a run of a
// large model does not hold a second copy of it.
#define MOST_PACKED_BYTES ((size_t)96 << 20)

static qy_slot operand_slot(qy_program *program, const qy_node *node, int operand) {
    return qy_constant_slot(program, node ? node->in[operand] : NULL, QY_READ);
}

void qy_emit_on_encoding(qy_program *program, qy_kernel_id kernel, const qy_plan *plan,
                         const qy_encoding *e) {
    const qy_weight_layout layout = qy_encoding_layout(e);
    const qy_slot groups = qy_groups_slot(program, plan, QY_READ);
    const qy_slot slots[] = {
        operand_slot(program, e->layer, 1),
        operand_slot(program, e->layer, 2),
        operand_slot(program, e->norm, 1),
        operand_slot(program, e->norm, 2),
        operand_slot(program, e->norm, 3),
        operand_slot(program, e->norm, 4),
        qy_slot_part(program, groups, e->input_group * sizeof(qy_group), sizeof(qy_group)),
        QY_MIRROR(program, e->amax, e->n_scales, QY_READ),
        QY_MIRROR(program, e->gain, e->channels, QY_WRITTEN),
        QY_MIRROR(program, e->bias, e->channels, QY_WRITTEN),
        QY_MIRROR(program, e->scale, e->n_scales, QY_WRITTEN),
    };
    qy_emit(program, kernel, &layout, sizeof layout, slots, QY_COUNT(slots));
}

static int encoding_of(const qy_lowering *l, const qy_node *layer) {
    return l->config->plan ? l->config->plan->encoding_of[layer->id] : -1;
}

static qy_slot switch_of(qy_lowering *l, const qy_node *layer) {
    return qy_switch_slot(l, l->config->plan->groups.count + encoding_of(l, layer));
}

// Under a BatchNorm, or where other layers read it too, the operand stands for itself.
static qy_slot original_of(qy_lowering *l, const qy_node *layer, int operand) {
    const int index = encoding_of(l, layer);
    if (!l->config->original || index < 0 || l->config->plan->encodings.at[index].norm ||
        !qy_sole_use(layer->in[operand]))
        return QY_NO_SLOT;
    return operand_slot(l->program, l->config->original->nodes.at[layer->id], operand);
}

qy_slot qy_fetch_bias(qy_lowering *l, const qy_node *layer) {
    const qy_slot bias = operand_slot(l->program, layer, 2), original = original_of(l, layer, 2);
    if (!original) return bias;
    const size_t size = qy_value_count(layer->in[2]) * sizeof(float);
    const qy_slot chosen = qy_slot_new(l->program, size);
    QY_EMIT(l->program, CHOOSE, &size, chosen, bias, original, switch_of(l, layer));
    return chosen;
}

qy_weight qy_lower_weight(qy_lowering *l, const qy_node *layer) {
    qy_program *program = l->program;
    qy_weight w = {.value = layer->in[1],
                   .descriptor.shape = layer->in[1]->shape,
                   .data = operand_slot(program, layer, 1),
                   .float_data = original_of(l, layer, 1),
                   .grad = qy_parameter_grad(l, layer->in[1], QY_WEIGHT)};
    if (layer->op == &qy_op_conv_transpose)
        w.descriptor.swap_groups = ((const qy_window_attrs *)layer->attrs)->groups;
    const int index = encoding_of(l, layer);
    if (index < 0) return w;

    const qy_encoding *e = w.encoding = &l->config->plan->encodings.at[index];
    program->on_refresh = true;
    qy_emit_on_encoding(program, QY_KERNEL_WEIGHT_SCALES, l->config->plan, e);
    program->on_refresh = false;
    w.descriptor.layout = qy_encoding_layout(e);
    w.gain = QY_MIRROR(program, e->gain, e->channels, QY_WRITTEN);
    w.scale = QY_MIRROR(program, e->scale, e->n_scales, QY_WRITTEN);
    w.quantized = switch_of(l, layer);
    if (l->config->train) {
        w.scale_grads = qy_slot_new(program, e->n_scales * sizeof(float));
        l->run->scale_grads[index] = qy_slot_expose(program, w.scale_grads, QY_WRITTEN);
    }
    return w;
}

int qy_largest_code(const qy_weight *weight) {
    const qy_encoding *e = weight->encoding;
    if (!e || e->blocks > 1 || e->format.hi > INT8_MAX) return 0;
    return QY_MAX(-e->format.lo, e->format.hi);
}

qy_slot qy_pack_weight(qy_lowering *l, qy_weight *w, const qy_convolution *conv) {
    qy_program *program = l->program;
    if (conv->numbers != QY_CONV_FLOAT && !w->code_sizes)
        w->code_sizes = qy_slot_lasting(program, w->encoding->channels * sizeof(float));
    const bool stays =
        !l->config->train && l->packed_bytes + conv->packed_size <= MOST_PACKED_BYTES;
    if (stays) l->packed_bytes += conv->packed_size;
    const qy_slot packed = (stays ? qy_slot_lasting : qy_slot_new)(program, conv->packed_size);
    w->descriptor.conv = conv;
    program->on_refresh = stays;
    QY_EMIT(program, PACK_WEIGHT, &w->descriptor, packed, w->data, w->gain, w->scale, w->quantized,
            w->float_data, w->code_sizes);
    program->on_refresh = false;
    return packed;
}

void qy_unpack_weight_grad(qy_lowering *l, qy_weight *w, const qy_convolution *conv, qy_slot packed,
                           qy_slot factors) {
    qy_value_slots *held = qy_held(l, w->value);
    w->descriptor.conv = conv;
    w->descriptor.adds = held->grad_begun;
    held->grad_begun = true;
    QY_EMIT(l->program, UNPACK_WEIGHT_GRAD, &w->descriptor, packed, w->data, w->gain, w->scale,
            w->quantized, factors, w->grad, w->scale_grads);
}

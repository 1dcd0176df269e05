// The layer runs on code * scale / gain, so it knows nothing of the BatchNorm that will be folded
// into it, and that BatchNorm stays an ordinary one. The gain is not differentiated.
#include "run/weight.h"

#define MOST_PACKED_BYTES ((size_t)96 << 20)
// A linear layer without a packed weight reads this many elements between two pagings out.
#define SLAB ((size_t)4 << 20)

#define OPERANDS(w) (w)->data, (w)->gain, (w)->scale, (w)->quantized, (w)->codes, (w)->qparams

static qy_slot operand_slot(qy_program *program, const qy_node *node, int operand) {
    return qy_constant_slot(program, node && operand < node->n_in ? node->in[operand] : NULL,
                            QY_READ);
}

void qy_emit_on_encoding(qy_program *program, qy_kernel_id kernel, const qy_plan *plan,
                         const qy_encoding *e) {
    const qy_weight_layout layout = qy_encoding_layout(e);
    const qy_slot groups = qy_groups_slot(program, plan, QY_READ);
    const qy_slot slots[] = {
        qy_constant_slot(program, qy_encoded_weight(e), QY_READ),
        operand_slot(program, e->layer, 2),
        operand_slot(program, e->norm, 1),
        operand_slot(program, e->norm, 2),
        operand_slot(program, e->norm, 3),
        operand_slot(program, e->norm, 4),
        e->input_group < 0
            ? QY_NO_SLOT
            : qy_slot_part(program, groups, e->input_group * sizeof(qy_group), sizeof(qy_group)),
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
static const qy_value *original_of(qy_lowering *l, const qy_node *layer, int operand) {
    const int index = encoding_of(l, layer);
    if (!l->config->original || index < 0 || l->config->plan->encodings.at[index].norm ||
        !qy_sole_use(layer->in[operand]))
        return NULL;
    return l->config->original->nodes.at[layer->id]->in[operand];
}

qy_slot qy_fetch_bias(qy_lowering *l, const qy_node *layer) {
    const qy_slot bias = operand_slot(l->program, layer, 2);
    const qy_slot original = qy_constant_slot(l->program, original_of(l, layer, 2), QY_READ);
    if (!original) return bias;
    const size_t size = qy_value_count(layer->in[2]) * sizeof(float);
    const qy_slot chosen = qy_slot_new(l->program, size);
    QY_EMIT(l->program, CHOOSE, &size, chosen, bias, original, switch_of(l, layer));
    return chosen;
}

static void attach_elements(qy_program *program, qy_weight *w) {
    const qy_value *value = w->value;
    w->float_data = qy_constant_slot(program, w->original, QY_READ);
    if (value->data) {
        w->data = qy_constant_slot(program, value, QY_READ);
        return;
    }
    w->descriptor.grid = *value->grid;
    w->descriptor.code_type = value->code_type;
    const size_t size = qy_value_count(value) * qy_stored_size(value->code_type);
    w->codes = qy_slot_mirror(program, value->codes, size, QY_READ);
    w->qparams = QY_MIRROR(program, value->grid->qparams, value->grid->count, QY_READ);
}

qy_weight qy_lower_weight(qy_lowering *l, const qy_node *layer) {
    qy_program *program = l->program;
    qy_weight w = {.value = layer->in[1],
                   .original = original_of(l, layer, 1),
                   .descriptor.shape = layer->in[1]->shape,
                   .grad = qy_parameter_grad(l, layer->in[1], QY_WEIGHT)};
    attach_elements(program, &w);
    if (layer->op == &qy_op_conv_transpose)
        w.descriptor.swap_groups = ((const qy_window_attrs *)layer->attrs)->groups;
    const int index = encoding_of(l, layer);
    if (index < 0) return w;

    const qy_encoding *e = w.encoding = &l->config->plan->encodings.at[index];
    program->on_refresh = true;
    qy_emit_on_encoding(program, QY_KERNEL_WEIGHT_SCALES, l->config->plan, e);
    qy_emit_page_out(l, w.value);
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

static void page_out(qy_lowering *l, const qy_weight *w) {
    qy_emit_page_out(l, w->value);
    qy_emit_page_out(l, w->original);
}

bool qy_may_stay_packed(const qy_lowering *l, size_t size) {
    const qy_device *device = l->program->device;
    const bool is_hosts =
        device->backend == &qy_cpu_backend || device->backend == &qy_deferred_backend;
    const size_t usual = is_hosts ? MOST_PACKED_BYTES : SIZE_MAX;
    const size_t most = l->config->most_packed ? l->config->most_packed : usual;
    return !l->config->train && l->packed_bytes + size <= most;
}

void qy_emit_unpacked_linear(qy_lowering *l, const qy_weight *w, size_t rows, qy_slot y,
                             qy_slot x) {
    const size_t channels = w->value->shape.dim[0];
    const size_t slabs = (qy_value_count(w->value) + SLAB - 1) / SLAB;
    for (size_t slab = 0; slab < slabs; slab++) {
        const size_t first = channels * slab / slabs, end = channels * (slab + 1) / slabs;
        const qy_linear_descriptor d = {w->descriptor, rows, first, end - first};
        QY_EMIT(l->program, LINEAR, &d, y, x, OPERANDS(w), w->float_data);
        page_out(l, w);
    }
}

qy_slot qy_pack_weight(qy_lowering *l, qy_weight *w, const qy_convolution *conv) {
    qy_program *program = l->program;
    if (conv->numbers != QY_CONV_FLOAT && !w->code_sizes)
        w->code_sizes = qy_slot_lasting(program, w->encoding->channels * sizeof(float));
    const bool stays = qy_may_stay_packed(l, conv->packed_size);
    if (stays) l->packed_bytes += conv->packed_size;
    const qy_slot packed = (stays ? qy_slot_lasting : qy_slot_new)(program, conv->packed_size);
    w->descriptor.conv = conv;
    program->on_refresh = stays;
    QY_EMIT(program, PACK_WEIGHT, &w->descriptor, packed, OPERANDS(w), w->float_data,
            w->code_sizes);
    page_out(l, w);
    program->on_refresh = false;
    return packed;
}

void qy_unpack_weight_grad(qy_lowering *l, qy_weight *w, const qy_convolution *conv, qy_slot packed,
                           qy_slot factors) {
    qy_value_slots *held = qy_held(l, w->value);
    w->descriptor.conv = conv;
    w->descriptor.adds = held->grad_begun;
    held->grad_begun = true;
    QY_EMIT(l->program, UNPACK_WEIGHT_GRAD, &w->descriptor, packed, OPERANDS(w), factors, w->grad,
            w->scale_grads);
}

// Lowers any node to its operator's own `eval` and `grad`. It stays channels last where the
// operator allows.
#include "run/bytes.h"

// Tensors and slots are numbered as in the descriptor.
typedef struct {
    const qy_node *node;
    qy_memory_format layout;
    qy_reference_descriptor descriptor; // for that layout
    qy_slot *slots;
    int n_tensors;
} reference;

static const qy_value *value_at(const qy_node *node, int tensor) {
    return tensor < node->n_in ? node->in[tensor] : node->out[tensor - node->n_in];
}

static bool is_read(const qy_node *node, int tensor) {
    if (tensor >= node->n_in) return true;
    const qy_role role = qy_operand_role(node, tensor);
    return node->in[tensor] && role != QY_EXTENT && role != QY_SHAPE_ONLY;
}

// Whether the tensor takes the node's layout.
static bool is_laid_out(const qy_node *node, int tensor) {
    if (!is_read(node, tensor)) return false;
    return tensor >= node->n_in || (node->op->traits & QY_ELEMENTWISE) ||
           qy_operand_role(node, tensor) == QY_ACTIVATION;
}

// With leading axes of 1, as broadcasting sees it.
static qy_shape widened(const qy_shape *shape, int rank) {
    qy_shape wide = {.rank = rank};
    const int added = rank - shape->rank;
    for (int i = 0; i < rank; i++) wide.dim[i] = i < added ? 1 : shape->dim[i - added];
    return wide;
}

// It pays if an operand is channels last already, and works if every tensor can be had that way.
static bool suits_channels_last(const qy_lowering *l, const qy_node *node) {
    const int rank = node->out[0]->shape.rank;
    bool pays = false;
    for (int i = 0; i < node->n_in + node->n_out; i++) {
        if (!is_laid_out(node, i)) continue;
        const qy_value *value = value_at(node, i);
        const bool same_rank = value->shape.rank == rank;
        if (!same_rank && !(node->op->traits & QY_ELEMENTWISE)) return false;
        const qy_shape shape = widened(&value->shape, rank);
        if (!qy_layouts_differ(&shape)) continue;
        if (!same_rank || !qy_is_float(value->dtype)) return false;
        pays |= qy_held(l, value)->home == QY_CHANNELS_LAST;
    }
    return pays;
}

static void choose_layout(qy_lowering *l, reference *r) {
    const qy_op *op = r->node->op;
    if (!op->permute && !(op->traits & QY_ELEMENTWISE)) return;
    if (!suits_channels_last(l, r->node)) return;
    if (op->permute) {
        void *attrs = qy_program_keep(l->program, r->descriptor.attrs, op->attrs_size);
        const qy_perm perm = qy_perm_channels_last(r->node->out[0]->shape.rank);
        if (!attrs || !op->permute(r->node, &perm, attrs)) return;
        r->descriptor.attrs = attrs;
    }
    r->layout = QY_CHANNELS_LAST;
}

// An operand of lower rank is broadcast, and reads the same in both layouts.
static qy_memory_format layout_of(const reference *r, int tensor) {
    const qy_node *node = r->node;
    if (!is_laid_out(node, tensor)) return QY_ROW_MAJOR;
    return value_at(node, tensor)->shape.rank == node->out[0]->shape.rank ? r->layout
                                                                          : QY_ROW_MAJOR;
}

static qy_tensor describe(const reference *r, int tensor) {
    const qy_value *value = value_at(r->node, tensor);
    if (!value) return (qy_tensor){0};
    qy_tensor t = {value->dtype, value->shape, qy_value_count(value), value->data};
    if (r->layout == QY_CHANNELS_LAST && is_laid_out(r->node, tensor)) {
        const qy_perm perm = qy_perm_channels_last(r->node->out[0]->shape.rank);
        const qy_shape wide = widened(&value->shape, perm.rank);
        t.shape = qy_shape_permute(&wide, &perm);
    }
    return t;
}

// A table has its gradient from its lookups and its output layer alone.
static bool trains(const qy_lowering *l, const qy_node *node, int operand) {
    const qy_value *value = node->in[operand];
    return qy_trains(l, value) && qy_sole_use(value);
}

// A constant's grid follows its values, so its rounding passes every gradient.
static void add_to_parameter(qy_lowering *l, qy_value *value, qy_slot by_sample) {
    const qy_planes rows = {1, l->config->samples, qy_value_count(value)};
    QY_EMIT(l->program, ADD_ROWS, &rows, qy_parameter_grad(l, value, QY_STATE), by_sample);
}

static bool wants_grad(const qy_lowering *l, const qy_node *node, int operand) {
    if (!node->op->grad || !is_read(node, operand)) return false;
    return qy_held(l, node->in[operand])->needs_grad || trains(l, node, operand);
}

static void lower_grad(qy_lowering *l, void *state) {
    reference *r = state;
    const qy_node *node = r->node;
    qy_slot *grads = r->slots + r->n_tensors, *out_grads = grads + node->n_in;
    bool reached = false;
    for (int i = 0; i < node->n_out; i++) {
        if (qy_held(l, node->out[i])->given) continue;
        out_grads[i] = qy_take_grad(l, node->out[i], r->layout);
        reached |= out_grads[i] != QY_NO_SLOT;
    }
    if (!reached) return;
    for (int i = 0; i < node->n_out; i++) {
        if (out_grads[i] || !qy_is_float(node->out[i]->dtype)) continue;
        out_grads[i] = qy_slot_for(l, node->out[i]);
        qy_emit_clear(l, out_grads[i], qy_held_count(l, node->out[i]) * sizeof(float));
    }
    for (int i = 0; i < node->n_in; i++) {
        if (is_read(node, i)) r->slots[i] = qy_recall(l, node->in[i], layout_of(r, i));
        if (wants_grad(l, node, i))
            grads[i] = qy_slot_new(l->program, l->config->samples * qy_value_count(node->in[i]) *
                                                   sizeof(float));
    }
    qy_emit(l->program, QY_KERNEL_REFERENCE_GRAD, &r->descriptor, sizeof r->descriptor, r->slots,
            2 * r->n_tensors);
    for (int i = 0; i < node->n_in; i++)
        if (grads[i] && trains(l, node, i))
            add_to_parameter(l, node->in[i], grads[i]);
        else if (grads[i])
            qy_add_grad(l, node->in[i], layout_of(r, i), grads[i]);
}

bool qy_lower_reference(qy_lowering *l, qy_node *node) {
    const qy_op *op = node->op;
    const int count = node->n_in + node->n_out;
    qy_tensor *tensors = qy_program_alloc(l->program, count, sizeof *tensors);
    bool *sampled = qy_program_alloc(l->program, count, sizeof *sampled);
    qy_slot *slots = qy_program_alloc(l->program, 2 * count, sizeof *slots);
    reference *r = qy_program_alloc(l->program, 1, sizeof *r);
    if (!r) return true;
    *r = (reference){node, .slots = slots, .n_tensors = count,
                     .descriptor = {op, node->attrs, tensors, sampled, node->n_in, node->n_out,
                                    l->config->samples, op->macs ? op->macs(node) : 0,
                                    op->scratch ? op->scratch(node) : 0}};
    choose_layout(l, r);
    bool needs_grad = false;
    for (int i = 0; i < count; i++) {
        tensors[i] = describe(r, i);
        if (!is_read(node, i)) continue;
        sampled[i] = value_at(node, i)->source == QY_SAMPLED;
        r->descriptor.cost += tensors[i].count;
        slots[i] = i < node->n_in ? qy_fetch(l, node->in[i], layout_of(r, i))
                                  : qy_slot_for(l, value_at(node, i));
        needs_grad |= i < node->n_in && wants_grad(l, node, i);
        if (i < node->n_in && trains(l, node, i)) qy_parameter_grad(l, node->in[i], QY_STATE);
    }
    qy_emit(l->program, QY_KERNEL_REFERENCE, &r->descriptor, sizeof r->descriptor, slots, count);
    if (needs_grad) qy_tape(l, lower_grad, r);
    for (int i = 0; i < node->n_out; i++) {
        if (qy_held(l, node->out[i])->given) continue;
        qy_define(l, node->out[i], r->layout, r->slots[node->n_in + i], needs_grad);
        qy_held(l, node->out[i])->stays = needs_grad;
        qy_finish(l, node->out[i]);
    }
    return true;
}

// Runs any node through its operator's descriptor, one sample at a call, with the samples spread
// over the threads. It stays channels last where the operator allows.
#include <stdatomic.h>
#include <string.h>

#include "run/bytes.h"

// Tensors are the operands and then the outputs. A task's slots are their data, and then, for the
// gradient, their gradients.
typedef struct {
    const qy_node *node;
    qy_memory_format layout;
    const void *attrs;  // for that layout
    qy_tensor *tensors; // likewise, without data
    qy_slot *slots;
    int n_tensors;
    size_t samples, cost;
    size_t tensors_size, part_size; // of a thread's scratch: its tensors, and all of it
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

typedef struct {
    const reference *r;
    void *const *data;
    bool grads;
    uint8_t *scratch;
    atomic_bool *fault;
} reference_job;

static void point_at_sample(const reference_job *job, size_t sample, qy_tensor *tensors) {
    const reference *r = job->r;
    for (int i = 0; i < r->n_tensors; i++) {
        if (!job->data[i]) continue;
        const size_t at =
            value_at(r->node, i)->source == QY_SAMPLED ? sample * tensors[i].count : 0;
        tensors[i].data = (uint8_t *)job->data[i] + at * qy_element_size(tensors[i].dtype);
        if (!job->grads || !job->data[r->n_tensors + i]) continue;
        tensors[i].grad = (float *)job->data[r->n_tensors + i] + at;
        if (i < r->node->n_in) memset(tensors[i].grad, 0, tensors[i].count * sizeof(float));
    }
}

static void run_part(const void *context, qy_part part) {
    const reference_job *job = context;
    const reference *r = job->r;
    const qy_node *node = r->node;
    uint8_t *scratch = job->scratch + part.index * r->part_size;
    qy_tensor *tensors = memcpy(scratch, r->tensors, r->n_tensors * sizeof *tensors);
    bool fault = false;
    const qy_call call = {r->attrs,   tensors,     tensors + node->n_in,
                          node->n_in, node->n_out, scratch + r->tensors_size,
                          &fault};
    for (size_t sample = part.begin; sample < part.end; sample++) {
        point_at_sample(job, sample, tensors);
        (job->grads ? node->op->grad : node->op->eval)(&call);
    }
    if (fault) *job->fault = true;
}

static qy_status run(const reference *r, void *const *data, bool grads, const qy_context *context) {
    atomic_bool fault = false;
    const reference_job job = {r, data, grads, context->team.scratch, &fault};
    qy_parallel(context->team.threads, r->samples, r->cost, run_part, &job);
    if (!fault) return QY_OK;
    return qy_fail(context->err, QY_INVALID_DATA,
                   "a sample leads to an index that is out of range, or to an integer division by "
                   "zero; check the data's values");
}

static qy_status run_eval(void *state, void *const *data, const qy_context *context) {
    return run(state, data, false, context);
}

static qy_status run_grad(void *state, void *const *data, const qy_context *context) {
    return run(state, data, true, context);
}

static const qy_task_kind eval_task = {"reference", run_eval};
static const qy_task_kind grad_task = {"reference, gradient", run_grad};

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
        void *attrs = qy_program_keep(l->program, r->attrs, op->attrs_size);
        const qy_perm perm = qy_perm_channels_last(r->node->out[0]->shape.rank);
        if (!attrs || !op->permute(r->node, &perm, attrs)) return;
        r->attrs = attrs;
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

static bool wants_grad(const qy_lowering *l, const qy_node *node, int operand) {
    return node->op->grad && is_read(node, operand) && qy_held(l, node->in[operand])->needs_grad;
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
        if (wants_grad(l, node, i)) grads[i] = qy_slot_for(l, node->in[i]);
    }
    qy_emit(l->program, &grad_task, r, r->slots, 2 * r->n_tensors);
    for (int i = 0; i < node->n_in; i++)
        if (grads[i]) qy_add_grad(l, node->in[i], layout_of(r, i), grads[i]);
}

static reference *create(qy_lowering *l, const qy_node *node) {
    reference r = {.node = node,
                   .attrs = node->attrs,
                   .n_tensors = node->n_in + node->n_out,
                   .samples = l->config->samples,
                   .cost = node->op->macs ? node->op->macs(node) : 0};
    r.tensors = qy_program_alloc(l->program, r.n_tensors, sizeof *r.tensors);
    r.slots = qy_program_alloc(l->program, 2 * r.n_tensors, sizeof *r.slots);
    r.tensors_size = qy_whole_lines(r.n_tensors * sizeof *r.tensors);
    r.part_size = r.tensors_size + qy_whole_lines(node->op->scratch ? node->op->scratch(node) : 0);
    qy_need_scratch(l->program, r.part_size * QY_MIN(l->config->threads, l->config->samples));
    choose_layout(l, &r);
    return qy_program_keep(l->program, &r, sizeof r);
}

bool qy_lower_reference(qy_lowering *l, qy_node *node) {
    reference *r = create(l, node);
    if (!r) return true;
    bool needs_grad = false;
    for (int i = 0; i < r->n_tensors; i++) {
        r->tensors[i] = describe(r, i);
        if (!is_read(node, i)) continue;
        r->cost += r->tensors[i].count;
        r->slots[i] = i < node->n_in ? qy_fetch(l, node->in[i], layout_of(r, i))
                                     : qy_slot_for(l, value_at(node, i));
        needs_grad |= i < node->n_in && wants_grad(l, node, i);
    }
    qy_emit(l->program, &eval_task, r, r->slots, r->n_tensors);
    if (needs_grad) qy_tape(l, lower_grad, r);
    for (int i = 0; i < node->n_out; i++) {
        if (qy_held(l, node->out[i])->given) continue;
        qy_define(l, node->out[i], r->layout, r->slots[node->n_in + i], needs_grad);
        qy_finish(l, node->out[i]);
    }
    return true;
}

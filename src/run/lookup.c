// Lowers the lookup of an embedding table. Only the rows that it reads are rounded, so a pass costs
// the same whatever the size of the table.
#include "run/lowering.h"

typedef struct {
    const qy_node *node;
    qy_lookup_descriptor descriptor;
    qy_slot indices, grad;
} lookup;

// The gradient passes straight through the rounding. A tied output layer has added its own.
static void lower_grad(qy_lowering *l, void *state) {
    const lookup *s = state;
    const qy_value *table = s->node->in[0];
    if (!qy_held(l, table)->grad_begun)
        qy_emit_clear(l, s->grad, qy_value_count(table) * sizeof(float));
    qy_held(l, table)->grad_begun = true;
    const qy_slot dy = qy_take_grad(l, s->node->out[0], QY_ROW_MAJOR);
    if (dy) QY_EMIT(l->program, LOOKUP_GRAD, &s->descriptor, s->grad, dy, s->indices);
}

bool qy_lower_lookup(qy_lowering *l, qy_node *node) {
    const qy_plan *plan = l->config->plan;
    const qy_embedding *table = plan ? qy_table_of(plan, node) : NULL;
    const bool trains =
        node->op == &qy_op_gather && qy_trains(l, node->in[0]) && qy_is_lookup(node);
    if (!table && !trains) return false;
    qy_program *program = l->program;
    const qy_value *weight = node->in[0];
    const qy_encoding *e = table ? table->encoding : NULL;
    qy_lookup_descriptor d = {{.channels = weight->shape.dim[0], .row = weight->shape.dim[1]},
                              qy_held_count(l, node->in[1])};
    qy_slot scale = QY_NO_SLOT, quantized = QY_NO_SLOT;
    if (e) {
        program->on_refresh = true;
        qy_emit_on_encoding(program, QY_KERNEL_WEIGHT_SCALES, plan, e);
        program->on_refresh = false;
        const int tied = plan->encoding_of[e->layer->id];
        d.layout = qy_encoding_layout(e);
        scale = QY_MIRROR(program, e->scale, e->n_scales, QY_WRITTEN);
        quantized =
            qy_switch_slot(l, plan->groups.count + (tied < 0 ? plan->encodings.count : tied));
    }
    const qy_slot rows = qy_slot_for(l, node->out[0]);
    lookup s = {node, d, qy_fetch(l, node->in[1], QY_ROW_MAJOR)};
    QY_EMIT(program, LOOKUP, &d, rows, qy_constant_slot(program, weight, QY_READ), s.indices, scale,
            quantized);
    qy_define(l, node->out[0], QY_ROW_MAJOR, rows, trains);
    if (trains) {
        s.grad = qy_parameter_grad(l, node->in[0], QY_WEIGHT);
        qy_tape(l, lower_grad, qy_program_keep(program, &s, sizeof s));
    }
    qy_finish(l, node->out[0]);
    return true;
}

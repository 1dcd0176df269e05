// Lowers the lookup of an embedding table. Only the rows that it reads are rounded, so a pass costs
// the same whatever the size of the table.
#include "run/lowering.h"

bool qy_lower_lookup(qy_lowering *l, qy_node *node) {
    const qy_plan *plan = l->config->plan;
    const qy_embedding *table = plan ? qy_table_of(plan, node) : NULL;
    if (!table) return false;
    qy_program *program = l->program;
    const qy_value *weight = node->in[0];
    const qy_encoding *e = table->encoding;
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
    QY_EMIT(program, LOOKUP, &d, rows, qy_constant_slot(program, weight, QY_READ),
            qy_fetch(l, node->in[1], QY_ROW_MAJOR), scale, quantized);
    qy_define(l, node->out[0], QY_ROW_MAJOR, rows, false);
    qy_finish(l, node->out[0]);
    return true;
}

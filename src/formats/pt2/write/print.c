// Prints each node as the ATen operator that rewrite.c has left it fit for.
#include "formats/pt2/write/writer.h"

const char *pt2_result(pt2_writer *w, const char *signature, json_t *const *args, int count) {
    const qy_node *node = w->node;
    const pt2_type type = pt2_type_of(w, node->out[0]);
    const char *name = w->slots[node->out[0]->id].output;
    if (!name && *node->name) name = pt2_claim(w, node->name);
    return pt2_call(w, signature, name, &type, args, count);
}

json_t *pt2_in(pt2_writer *w, int index) { return pt2_operand(w, w->node->in[index]); }

const char *pt2_pass_on(pt2_writer *w, const qy_node *node, const char *signature) {
    (void)signature;
    return pt2_tensor_for(w, node->in[0], NULL);
}

const char *pt2_plain(pt2_writer *w, const qy_node *node, const char *signature) {
    json_t *args[3];
    for (int i = 0; i < node->n_in; i++) args[i] = pt2_in(w, i);
    return pt2_result(w, signature, args, node->n_in);
}

json_t *pt2_elements(pt2_writer *w, const qy_value *vector, int first) {
    pt2_scalar *scalars[QY_MAX_RANK];
    const int count = (int)qy_value_count(vector) - first;
    for (int i = 0; i < count; i++) scalars[i] = pt2_element(w, vector, (size_t)first + i);
    return pt2_scalars_arg(w, scalars, count);
}

void pt2_print_node(pt2_writer *w, const qy_node *node) {
    static const pt2_printer *const tables[] = {pt2_elementwise_printers, pt2_layer_printers,
                                                pt2_move_printers};
    for (size_t i = 0; i < QY_COUNT(tables); i++) {
        for (const pt2_printer *row = tables[i]; row->op; row++) {
            if (row->op != node->op) continue;
            const char *tensor = row->print(w, node, row->signature);
            if (w->b->status == QY_OK) pt2_set_tensor(w, node->out[0], tensor);
            return;
        }
    }
    (void)pt2_refuse(w->b, "ATen has no such operator; stop before it with --outputs");
}

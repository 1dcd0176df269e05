// Lowers a max pool whose input is held as bytes. That input is often a network's largest tensor,
// and is then never written as floats, nor kept for the backward pass.
#include "ops/ops.h"
#include "run/bytes.h"

typedef struct {
    const qy_value *x, *y;
    qy_conv_shape shape;
    qy_slot winners;
} pooling;

static void lower_grad(qy_lowering *l, void *state) {
    const pooling *p = state;
    const qy_slot dy = qy_take_grad(l, p->y, QY_CHANNELS_LAST);
    if (!dy) return;
    const qy_slot dx = qy_slot_for(l, p->x);
    QY_EMIT(l->program, MAX_POOL_GRAD, &p->shape, dx, dy, p->winners);
    qy_add_grad(l, p->x, QY_CHANNELS_LAST, dx);
}

static bool has_plain_windows(const qy_conv_shape *s) {
    for (int i = 0; i < 2; i++) {
        const bool meet_image =
            s->pad[i] < s->kernel[i] && (s->out[i] - 1) * s->stride[i] - s->pad[i] < s->in[i];
        if (s->dilation[i] > 1 || !meet_image) return false;
    }
    return qy_conv_taps(s) <= QY_MOST_POOL_TAPS;
}

bool qy_lower_pool(qy_lowering *l, qy_node *node) {
    if (node->op != &qy_op_max_pool) return false;
    const qy_window_attrs *attrs = node->attrs;
    pooling p = {node->in[0], node->out[0]};
    const qy_value_slots *input = qy_held(l, p.x);
    if (attrs->channels_last || !input->bytes[QY_CHANNELS_LAST]) return false;
    if (qy_value_count(p.x) == 0 || qy_value_count(p.y) == 0) return false;
    p.shape = qy_window_shape(attrs, &p.x->shape, &p.y->shape, l->config->samples);
    if (!has_plain_windows(&p.shape)) return false;

    p.winners = qy_slot_new(l->program, qy_held_count(l, p.y));
    const qy_slot y = qy_slot_for(l, p.y), x = qy_fetch_bytes(l, p.x, QY_CHANNELS_LAST);
    QY_EMIT(l->program, MAX_POOL, &p.shape, y, x, p.winners, qy_group_slot(l, qy_group_of(l, p.x)));
    qy_define(l, p.y, QY_CHANNELS_LAST, y, input->needs_grad);
    if (input->needs_grad) qy_tape(l, lower_grad, qy_program_keep(l->program, &p, sizeof p));
    qy_finish(l, p.y);
    return true;
}

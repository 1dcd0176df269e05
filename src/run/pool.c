// Lowers a max pool whose input is held as bytes. That input is often a network's largest tensor,
// and is then never written as floats, nor kept for the backward pass.
#include "ops/ops.h"
#include "run/bytes.h"

typedef struct {
    const qy_value *x, *y;
    const qy_group *group; // of x
    qy_conv_shape shape;
    qy_slot winners;
} pooling;

// The slots are y, x and the winners.
static qy_status run_forward(void *state, void *const *data, const qy_context *context) {
    const pooling *p = state;
    context->kernels->max_pool(&(qy_pool){p->shape, data[2]}, data[1], qy_group_rounding(p->group),
                               data[0], context->team);
    return QY_OK;
}

// The slots are dx, dy and the winners.
static qy_status run_backward(void *state, void *const *data, const qy_context *context) {
    const pooling *p = state;
    context->kernels->max_pool_grad(&(qy_pool){p->shape, data[2]}, data[1], data[0], context->team);
    return QY_OK;
}

static const qy_task_kind forward_task = {"max pool", run_forward};
static const qy_task_kind backward_task = {"max pool, gradient", run_backward};

static void lower_grad(qy_lowering *l, void *state) {
    pooling *p = state;
    const qy_slot dy = qy_take_grad(l, p->y, QY_CHANNELS_LAST);
    if (!dy) return;
    const qy_slot dx = qy_slot_for(l, p->x);
    QY_EMIT(l->program, &backward_task, p, dx, dy, p->winners);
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
    pooling p = {node->in[0], node->out[0], qy_byte_group(l, node->in[0])};
    const qy_value_slots *input = qy_held(l, p.x);
    if (attrs->channels_last || !input->bytes[QY_CHANNELS_LAST]) return false;
    if (qy_value_count(p.x) == 0 || qy_value_count(p.y) == 0) return false;
    p.shape = qy_window_shape(attrs, &p.x->shape, &p.y->shape, l->config->samples);
    if (!has_plain_windows(&p.shape)) return false;

    p.winners = qy_slot_new(l->program, qy_held_count(l, p.y));
    const qy_slot y = qy_slot_for(l, p.y), x = qy_fetch_bytes(l, p.x, QY_CHANNELS_LAST);
    pooling *kept = qy_program_keep(l->program, &p, sizeof p);
    QY_EMIT(l->program, &forward_task, kept, y, x, p.winners);
    qy_define(l, p.y, QY_CHANNELS_LAST, y, input->needs_grad);
    if (input->needs_grad) qy_tape(l, lower_grad, kept);
    qy_finish(l, p.y);
    return true;
}

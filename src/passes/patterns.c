// What the rules that find decomposed operators share.
#include "passes/patterns.h"

#include <math.h>

enum { MAX_STEPS = 8 }; // keeps a graph that is one long chain linear

bool qy_read_scalar(const qy_value *value, const qy_value *beside, double *out) {
    if (!qy_is_plain_constant(value) || qy_value_count(value) != 1) return false;
    *out = *(const float *)value->data;
    return value->shape.rank <= beside->shape.rank && !isnan(*out);
}

bool qy_is_about(double x, double want) { return fabs(x - want) <= 2e-5 * fabs(want); }

qy_value *qy_other_operand(const qy_node *node, const qy_value *one) {
    return node->in[0] == one ? node->in[1] : node->in[1] == one ? node->in[0] : NULL;
}

// The line of one node, which has no `x` if the node is none.
static qy_line read_step(const qy_node *node) {
    const qy_line none = {0};
    if (!node || node->out[0]->dtype != QY_F32) return none;
    if (node->op == &qy_op_neg) return (qy_line){node->in[0], -1, 0};
    if (node->n_in != 2 || !(node->op->traits & QY_ELEMENTWISE)) return none;
    const bool leads = qy_is_constant(node->in[0]);
    qy_value *x = node->in[leads];
    double k;
    if (!qy_read_scalar(node->in[!leads], x, &k) || !isfinite(k)) return none;
    if (node->op == &qy_op_add) return (qy_line){x, 1, k};
    if (node->op == &qy_op_sub) return leads ? (qy_line){x, -1, k} : (qy_line){x, 1, -k};
    if (node->op == &qy_op_mul) return (qy_line){x, k, 0};
    return node->op == &qy_op_div && !leads && k != 0 ? (qy_line){x, 1 / k, 0} : none;
}

static qy_line extend(qy_line line) {
    for (int i = 0; i < MAX_STEPS && qy_sole_use(line.x); i++) {
        const qy_line step = read_step(line.x->producer);
        if (!step.x) break;
        line = (qy_line){step.x, line.gain * step.gain, line.gain * step.bias + line.bias};
    }
    return line;
}

qy_line qy_line_of(qy_value *value) { return extend((qy_line){value, 1, 0}); }

qy_line qy_line_of_result(const qy_node *node) {
    const qy_line step = read_step(node);
    return step.x ? extend(step) : (qy_line){node->out[0], 1, 0};
}

qy_value *qy_scaled(qy_builder *b, qy_value *x, double factor) {
    return qy_is_about(factor, 1) ? x : QY_NODE(b, mul, x, qy_scalar(b, (float)factor));
}

qy_value *qy_per_channel(qy_builder *b, qy_value *constant, const qy_shape *shape) {
    qy_value *all = QY_NODE(b, expand, constant, qy_ints(b, shape->dim, shape->rank));
    return QY_NODE(b, reshape, all, QY_INTS(b, -1));
}

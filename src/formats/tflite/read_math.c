// Reads arithmetic, activations and reductions.
#include <math.h>
#include <string.h>

#include "formats/tflite/reader.h"

static qy_value *of_two(qy_tfl_reader *r, const qy_op *op) {
    qy_value *x = qy_tfl_operand(r, 0), *y = qy_tfl_operand(r, 1);
    return QY_APPLY(&r->b, op, NULL, x, y);
}

static void give_unary(qy_tfl_reader *r, const qy_op *op, const void *attrs) {
    qy_tfl_give(r, 0, QY_APPLY(&r->b, op, attrs, qy_tfl_operand(r, 0)));
}

static const qy_tfl_tensor *result_of(const qy_tfl_reader *r) {
    return &r->model->tensors.at[r->op->out.at[0]];
}

static bool is_power_of_two(const qy_tfl_tensor *tensor) {
    if (!tensor || tensor->dtype != QY_I16 || !tensor->n_steps) return false;
    const float exponent = log2f(tensor->steps[0].scale);
    return fabsf(exponent - roundf(exponent)) < 1e-3f;
}

void qy_tfl_read_plain(qy_tfl_reader *r) {
    if (r->op->option[QY_TFL_POWER_OF_TWO] && is_power_of_two(result_of(r)) &&
        is_power_of_two(qy_tfl_tensor_in(r, 0)) && is_power_of_two(qy_tfl_tensor_in(r, 1)))
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "it asks for the old kernel that adds by shifting");
    const qy_op *op = r->op->kind->op;
    qy_value *in[QY_MAX_ROLES];
    for (int i = 0; i < op->min_in; i++) in[i] = qy_tfl_operand(r, i);
    qy_tfl_give(r, 0, qy_apply(&r->b, op, NULL, in, op->min_in));
}

void qy_tfl_read_floor_div(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0), *y = qy_tfl_operand(r, 1);
    qy_tfl_give(r, 0, qy_floor_div(&r->b, x, y));
}

// A difference that is squared has no grid, which tells it from a SUB and a MUL.
void qy_tfl_read_square(qy_tfl_reader *r) {
    qy_value *x = r->op->in.count > 1 ? of_two(r, &qy_op_sub) : qy_tfl_operand(r, 0);
    qy_tfl_give(r, 0, QY_NODE(&r->b, mul, x, x));
}

void qy_tfl_read_add_n(qy_tfl_reader *r) {
    qy_value *sum = qy_tfl_operand(r, 0);
    for (int i = 1; i < r->op->in.count; i++) sum = QY_NODE(&r->b, add, sum, qy_tfl_operand(r, i));
    qy_tfl_give(r, 0, sum);
}

void qy_tfl_read_not_equal(qy_tfl_reader *r) {
    qy_tfl_give(r, 0, QY_NODE(&r->b, logical_not, of_two(r, &qy_op_equal)));
}

// A condition of rank 1 chooses along the first axis.
void qy_tfl_read_select(qy_tfl_reader *r) {
    qy_value *condition = qy_tfl_operand(r, 0), *x = qy_tfl_operand(r, 1);
    qy_value *y = qy_tfl_operand(r, 2);
    if (!y) return;
    qy_shape column = condition->shape;
    while (column.rank < x->shape.rank) column.dim[column.rank++] = 1;
    condition = qy_reshaped(&r->b, condition, column);
    qy_tfl_give(r, 0, QY_NODE(&r->b, where, condition, x, y));
}

void qy_tfl_read_dequantize(qy_tfl_reader *r) { give_unary(r, &qy_op_requantize, NULL); }

// CAST knows nothing of scales: of a quantized tensor it takes the codes.
void qy_tfl_read_cast(qy_tfl_reader *r) {
    qy_builder *b = &r->b;
    qy_value *x = qy_tfl_operand(r, 0);
    if (x && x->grid) {
        const qy_qparams step = x->grid->qparams[0];
        x = QY_NODE(b, requantize, x);
        x = QY_NODE(b, div, x, qy_scalar(b, step.scale));
        x = QY_NODE(b, add, x, qy_scalar(b, (float)step.zero));
        x = QY_NODE(b, round, x);
    }
    const qy_dtype to = qy_is_float(result_of(r)->dtype) ? QY_F32 : result_of(r)->dtype;
    qy_tfl_give(r, 0, QY_APPLY(b, &qy_op_cast, &(qy_cast_attrs){to}, x));
}

void qy_tfl_read_clamp(qy_tfl_reader *r) {
    const char *name = r->op->kind->name;
    const qy_unary_attrs bounds = {strcmp(name, "RELU_N1_TO_1") == 0 ? -1 : 0,
                                   strcmp(name, "RELU6") == 0 ? 6 : 1};
    give_unary(r, &qy_op_clip, &bounds);
}

void qy_tfl_read_leaky(qy_tfl_reader *r) {
    give_unary(r, &qy_op_leaky_relu, &(qy_unary_attrs){qy_tfl_factor(r)});
}

void qy_tfl_read_elu(qy_tfl_reader *r) { give_unary(r, &qy_op_elu, &(qy_unary_attrs){1, 1}); }

void qy_tfl_read_gelu(qy_tfl_reader *r) {
    give_unary(r, r->op->option[QY_TFL_APPROXIMATE] ? &qy_op_gelu_tanh : &qy_op_gelu, NULL);
}

void qy_tfl_read_softmax(qy_tfl_reader *r) {
    const qy_op *op = r->op->kind->op;
    const float beta = op == &qy_op_softmax ? qy_tfl_factor(r) : 1;
    qy_value *x = qy_tfl_operand(r, 0);
    qy_axis_attrs last;
    if (!x || !qy_tfl_axis(r, -1, x->shape.rank, &last.axis)) return;
    if (beta != 1 && x->grid)
        qy_builder_fail(&r->b, QY_UNSUPPORTED, "beta is %g; on integers Quantry reads only 1",
                        beta);
    if (beta != 1) x = QY_NODE(&r->b, mul, x, qy_scalar(&r->b, beta));
    qy_tfl_give(r, 0, QY_APPLY(&r->b, op, &last, x));
}

void qy_tfl_read_l2_norm(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    int last;
    if (x && qy_tfl_axis(r, -1, x->shape.rank, &last))
        qy_tfl_give(r, 0, qy_normalize(&r->b, x, 2, last, 1e-6f));
}

void qy_tfl_read_reduce(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    qy_shape axes;
    if (!qy_tfl_list(r, 1, &axes)) return;
    qy_reduce_attrs attrs = {.keep_dims = r->op->option[QY_TFL_KEEP_DIMS]};
    for (int i = 0, axis; i < axes.rank; i++)
        if (qy_tfl_axis(r, axes.dim[i], x->shape.rank, &axis)) attrs.axes |= 1u << axis;
    qy_tfl_give(r, 0, QY_APPLY(&r->b, r->op->kind->op, &attrs, x));
}

void qy_tfl_read_top_k(qy_tfl_reader *r) {
    qy_value *x = qy_tfl_operand(r, 0);
    const int64_t *k = qy_tfl_ints(r, 1, 1);
    if (!x || !k) return;
    const qy_top_k_attrs attrs = {x->shape.rank - 1, *k};
    qy_value *positions = QY_APPLY(&r->b, &qy_op_top_k, &attrs, x);
    qy_tfl_give(r, 1, positions);
    qy_tfl_give(r, 0, qy_gather_elements(&r->b, x, attrs.axis, positions));
}

void qy_tfl_read_shape(qy_tfl_reader *r) {
    const qy_value *x = qy_tfl_operand(r, 0);
    if (x) qy_tfl_give(r, 0, qy_ints(&r->b, x->shape.dim, x->shape.rank));
}

void qy_tfl_read_fill(qy_tfl_reader *r) {
    qy_value *sizes = qy_tfl_operand(r, 0), *x = qy_tfl_operand(r, 1);
    qy_tfl_give(r, 0, QY_NODE(&r->b, expand, x, sizes));
}

void qy_tfl_read_zeros_like(qy_tfl_reader *r) {
    const qy_value *x = qy_tfl_operand(r, 0);
    if (x) qy_tfl_give(r, 0, qy_constant(&r->b, x->dtype, x->shape, NULL));
}

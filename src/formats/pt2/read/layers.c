// Convolutions and matrix products.
#include "formats/pt2/read/reader.h"

enum { PLAIN, TRANSPOSED, AS_ARGUED };

static void read_padding(pt2_reader *r, const qy_value *weight, qy_window_attrs *window) {
    const bool same = pt2_is(r, "padding", "same");
    if (!same && !pt2_is(r, "padding", "valid"))
        pt2_ints(r, "padding", window->pad_begin, window->rank);
    for (int i = 0; i < window->rank; i++) {
        const int64_t span = window->dilation[i] * (weight->shape.dim[2 + i] - 1);
        if (same) window->pad_begin[i] = span / 2;
        window->pad_end[i] = same ? span - span / 2 : window->pad_begin[i];
    }
}

static qy_value *convolution(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *weight = pt2_required(r, "weight"), *bias = pt2_optional(r, "bias");
    if (!weight) return NULL;
    const int rank = weight->shape.rank - 2;
    if (rank < 1 || rank > QY_MAX_SPATIAL)
        return pt2_refuse(b, "convolves in %d dimensions, and Quantry in 1 or 2", rank);
    const bool transposed = r->row->variant == AS_ARGUED ? pt2_int(r, "transposed", false) != 0
                                                         : r->row->variant == TRANSPOSED;
    qy_window_attrs window = qy_window_make(rank);
    window.groups = pt2_int(r, "groups", 1);
    pt2_ints(r, "stride", window.stride, rank);
    pt2_ints(r, "dilation", window.dilation, rank);
    read_padding(r, weight, &window);
    if (transposed) {
        pt2_ints(r, "output_padding", window.output_padding, rank);
        weight = pt2_swap_weight(b, weight, window.groups, PT2_TO_OURS);
    }
    const unsigned unbatched = x->shape.rank == rank + 1;
    const qy_op *op = transposed ? &qy_op_conv_transpose : &qy_op_conv;
    x = qy_unsqueeze(b, x, unbatched);
    return qy_squeeze(b, QY_APPLY(b, op, &window, x, weight, bias), unbatched);
}

static qy_value *linear(pt2_reader *r, qy_value *x) {
    qy_value *weight = pt2_required(r, "weight"), *bias = pt2_optional(r, "bias");
    return QY_NODE(r->b, linear, x, weight, bias);
}

// A decomposed linear layer multiplies by its weight's transpose. Going back to the weight itself
// keeps its name, its codes, and its identity where two layers share it.
static qy_value *untransposed(pt2_reader *r, pt2_tensor *matrix) {
    if (!matrix || matrix->step.op != &qy_op_transpose) return NULL;
    qy_value *weight = pt2_value(r, matrix->base);
    return qy_is_constant(weight) && weight->shape.rank == 2 ? weight : NULL;
}

static qy_value *multiply(pt2_reader *r, qy_value *x, pt2_tensor *matrix) {
    qy_value *weight = untransposed(r, matrix);
    if (weight) return QY_NODE(r->b, linear, x, weight);
    return QY_NODE(r->b, matmul, x, pt2_value(r, matrix));
}

static qy_value *matmul(pt2_reader *r, qy_value *x) {
    return multiply(r, x, pt2_tensor_of(r, pt2_arg_at(r, 1)));
}

// beta * addend + alpha * (x @ matrix)
static qy_value *addmm(pt2_reader *r, qy_value *addend) {
    qy_builder *b = r->b;
    const float alpha = pt2_real(r, "alpha", 1), beta = pt2_real(r, "beta", 1);
    qy_value *x = pt2_value_of(r, pt2_arg_at(r, 1));
    pt2_tensor *matrix = pt2_tensor_of(r, pt2_arg_at(r, 2));
    qy_value *weight = untransposed(r, matrix);
    if (weight && alpha == 1 && beta == 1 && qy_is_constant(addend) &&
        qy_shape_equal(&addend->shape, &QY_SHAPE(weight->shape.dim[0])))
        return QY_NODE(b, linear, x, weight, addend);
    qy_value *product = qy_times(b, multiply(r, x, matrix), alpha);
    return beta == 0 ? product : QY_NODE(b, add, product, qy_times(b, addend, beta));
}

static qy_value *outer(pt2_reader *r, qy_value *x) {
    qy_value *row = pt2_value_of(r, pt2_arg_at(r, 1));
    return QY_NODE(r->b, mul, qy_unsqueeze(r->b, x, 1U << 1), row);
}

static qy_value *einsum(pt2_reader *r) {
    const json_t *list = pt2_arg(r, "tensors");
    const int count = pt2_length(list);
    qy_value *in[QY_MAX_ROLES];
    if (count > QY_MAX_ROLES) return pt2_refuse(r->b, "the limit is %d operands", QY_MAX_ROLES);
    for (int i = 0; i < count; i++) in[i] = pt2_value_of(r, pt2_item(list, i));
    const char *equation = pt2_text(pt2_arg(r, "equation"), "as_string");
    return qy_einsum(r->b, equation, in, count, QY_EINSUM_FLATTENED);
}

const pt2_row pt2_layer_rows[] = {
    {"conv1d", convolution, NULL, PLAIN},
    {"conv2d", convolution, NULL, PLAIN},
    {"conv3d", convolution, NULL, PLAIN},
    {"conv_transpose1d", convolution, NULL, TRANSPOSED},
    {"conv_transpose2d", convolution, NULL, TRANSPOSED},
    {"convolution", convolution, NULL, AS_ARGUED},
    {"_convolution", convolution, NULL, AS_ARGUED},
    {"linear", linear},
    {"matmul", matmul},
    {"mm", matmul},
    {"bmm", matmul},
    {"mv", matmul},
    {"dot", matmul},
    {"addmm", addmm},
    {"baddbmm", addmm},
    {"outer", outer},
    {"einsum", .make = einsum},
    {0},
};

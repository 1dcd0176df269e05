// Normalisations and reductions.
#include <float.h>
#include <math.h>

#include "formats/pt2/read/reader.h"

static qy_value *norm_in_groups(pt2_reader *r, qy_value *x, int64_t groups, qy_value *gamma,
                                qy_value *beta) {
    const qy_norm_attrs attrs = {.epsilon = pt2_real(r, "eps", 1e-5F), .groups = groups};
    return QY_APPLY(r->b, &qy_op_group_norm, &attrs, x, gamma, beta);
}

static qy_value *group_norm(pt2_reader *r, qy_value *x) {
    qy_value *gamma = pt2_optional(r, "weight"), *beta = pt2_optional(r, "bias");
    return norm_in_groups(r, x, pt2_int(r, "num_groups", pt2_int(r, "group", 1)), gamma, beta);
}

static qy_value *unrepeated(qy_value *vector) {
    const qy_node *repeat = qy_producer_if(vector, &qy_op_tile);
    return repeat ? repeat->in[0] : vector;
}

// Decomposed, an instance norm is a BatchNorm of the view [1, batch * channels, ...], with its
// parameters repeated. Where the batch is symbolic, that is undone.
static qy_value *norm_without_statistics(pt2_reader *r, qy_value *x, bool per_instance) {
    qy_value *gamma = pt2_optional(r, "weight"), *beta = pt2_optional(r, "bias");
    if (!per_instance && pt2_declared_size(r->self->declared, 0) != 1)
        return pt2_refuse(r->b, "has no running statistics, so a sample's result depends on its "
                                "batch; build it with track_running_stats=True");
    if (pt2_declared_size(r->self->declared, 1) >= 0)
        return norm_in_groups(r, x, x->shape.dim[1], gamma, beta);
    pt2_tensor *batched = r->self->base;
    const int64_t channels = batched ? pt2_declared_size(batched->declared, 1) : -1;
    if (channels < 0) return pt2_refuse(r->b, "the number of channels is dynamic");
    x = norm_in_groups(r, pt2_value(r, batched), channels, unrepeated(gamma), unrepeated(beta));
    return qy_reshape(r->b, x, pt2_sizes_of(r, r->self));
}

// `variant` is where the functional forms return the new running mean, with the variance after it.
static qy_value *batch_norm(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *mean = pt2_optional(r, "running_mean"), *variance = pt2_optional(r, "running_var");
    if (!mean || !variance)
        return norm_without_statistics(r, x, pt2_arg(r, "use_input_stats") != NULL);
    if (r->row->variant) {
        pt2_give(r, r->row->variant, pt2_fresh(r, mean));
        pt2_give(r, r->row->variant + 1, pt2_fresh(r, variance));
    }
    qy_value *gamma = pt2_optional(r, "weight"), *beta = pt2_optional(r, "bias");
    const qy_norm_attrs attrs = {
        .epsilon = pt2_real(r, "eps", pt2_real(r, "epsilon", 1e-5F)),
        .momentum = pt2_real(r, "momentum", pt2_real(r, "exponential_average_factor", 0.1F)),
        .plain = !gamma && !beta,
    };
    if (!gamma) gamma = qy_filled(b, mean->shape, 1);
    if (!beta) beta = qy_filled(b, mean->shape, 0);
    return QY_APPLY(b, &qy_op_batch_norm, &attrs, x, gamma, beta, mean, variance);
}

static qy_value *layer_norm(pt2_reader *r, qy_value *x) {
    const bool centred = r->row->op == &qy_op_layer_norm;
    const int axes = pt2_length(pt2_arg(r, "normalized_shape"));
    const qy_norm_attrs attrs = {
        .epsilon = pt2_real(r, "eps", centred ? 1e-5F : FLT_EPSILON),
        .axis = pt2_axis_of(r, -axes, x->shape.rank),
    };
    qy_value *operands[] = {x, pt2_optional(r, "weight"), pt2_optional(r, "bias")};
    return qy_apply(r->b, r->row->op, &attrs, operands, centred ? 3 : 2);
}

static qy_value *weight_norm(pt2_reader *r, qy_value *direction) {
    qy_builder *b = r->b;
    const int64_t kept = pt2_int(r, "dim", 0);
    const int rank = direction->shape.rank;
    const unsigned spared = kept == -1 ? 0 : 1U << pt2_axis_of(r, kept, rank);
    qy_value *length =
        qy_reduce(b, &qy_op_reduce_l2, direction, ((1U << rank) - 1) & ~spared, true);
    qy_value *gain = QY_NODE(b, div, pt2_required(r, "g"), length);
    return QY_NODE(b, mul, direction, gain);
}

static qy_value *along_axis(pt2_reader *r, qy_value *x) {
    const qy_axis_attrs attrs = {pt2_axis(r, "dim", -1, x->shape.rank)};
    return QY_APPLY(r->b, r->row->op, &attrs, qy_cast(r->b, x, r->dtype));
}

static qy_value *reduce_with(pt2_reader *r, const qy_op *op, qy_value *x) {
    if (!x || x->shape.rank == 0) return x;
    const unsigned axes = pt2_axes(r, "dim", x->shape.rank);
    return qy_reduce(r->b, op, x, axes, pt2_int(r, "keepdim", false));
}

static qy_value *reduce(pt2_reader *r, qy_value *x) {
    return reduce_with(r, r->row->op, qy_cast(r->b, x, r->dtype));
}

// any and all.
static qy_value *reduce_truth(pt2_reader *r, qy_value *x) {
    return reduce_with(r, r->row->op, qy_cast(r->b, qy_cast(r->b, x, QY_BOOL), QY_I32));
}

static qy_value *find_extreme(pt2_reader *r, qy_value *x) {
    if (!pt2_arg(r, "dim")) x = qy_reshape(r->b, x, QY_INTS(r->b, -1));
    return reduce_with(r, r->row->op, x);
}

// max and min: of two tensors, of all elements, or along an axis and then with their positions.
static qy_value *extreme(pt2_reader *r, qy_value *x) {
    const bool largest = r->row->op == &qy_op_reduce_max;
    qy_value *other = qy_cast(r->b, pt2_optional(r, "other"), r->dtype);
    if (other)
        return QY_APPLY(r->b, largest ? &qy_op_maximum : &qy_op_minimum, NULL,
                        qy_cast(r->b, x, r->dtype), other);
    if (pt2_count_results(r) > 1)
        pt2_give(r, 1, pt2_fresh(r, reduce_with(r, largest ? &qy_op_arg_max : &qy_op_arg_min, x)));
    return reduce(r, x);
}

static qy_value *top_k(pt2_reader *r, qy_value *x) {
    const qy_top_k_attrs attrs = {pt2_axis(r, "dim", -1, x->shape.rank), pt2_int(r, "k", 0),
                                  !pt2_int(r, "largest", true)};
    qy_value *positions = QY_APPLY(r->b, &qy_op_top_k, &attrs, x);
    pt2_give(r, 1, pt2_fresh(r, positions));
    return qy_gather_elements(r->b, x, attrs.axis, positions);
}

static qy_value *vector_norm(pt2_reader *r, qy_value *x) {
    const float order = pt2_real(r, "ord", pt2_real(r, "p", 2));
    if (order == 0) return pt2_refuse(r->b, "counts the elements that are not zero");
    return qy_p_norm(r->b, x, order, pt2_axes(r, "dim", x->shape.rank),
                     pt2_int(r, "keepdim", false));
}

// With an order, this is a norm of matrices where it spans two axes.
static qy_value *linalg_norm(pt2_reader *r, qy_value *x) {
    if (pt2_arg(r, "ord") && __builtin_popcount(pt2_axes(r, "dim", x->shape.rank)) > 1)
        return pt2_refuse(r->b, "is a matrix norm");
    return vector_norm(r, x);
}

static qy_value *cosine_similarity(pt2_reader *r, qy_value *x) {
    const pt2_tensor *other = pt2_tensor_of(r, pt2_arg_at(r, 1));
    qy_value *y = pt2_required(r, "x2");
    if (!other || !y) return NULL;
    const int axis = pt2_axis(r, "dim", 1, x->shape.rank);
    if (y->shape.rank != x->shape.rank ||
        !pt2_same_size(r->self->declared, axis, other->declared, axis))
        return pt2_refuse(r->b, "its operands differ in rank or along dim; expand() them first");
    x = qy_normalize(r->b, x, 2, axis, pt2_real(r, "eps", 1e-8F));
    y = qy_normalize(r->b, y, 2, axis, pt2_real(r, "eps", 1e-8F));
    qy_value *products = QY_NODE(r->b, mul, x, y);
    return qy_reduce(r->b, &qy_op_reduce_sum, products, 1U << axis, false);
}

static qy_value *log_sum_exp(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    qy_value *peak = qy_reduce(b, &qy_op_reduce_max, x, pt2_axes(r, "dim", x->shape.rank), true);
    qy_value *terms = QY_NODE(b, exp, QY_NODE(b, sub, x, peak));
    qy_value *rest = QY_NODE(b, log, reduce_with(r, &qy_op_reduce_sum, terms));
    return QY_NODE(b, add, rest, reduce_with(r, &qy_op_reduce_max, x));
}

// n / (n - correction), for the n elements that are reduced together.
static qy_value *bessel_factor(pt2_reader *r, unsigned axes, float correction) {
    qy_builder *b = r->b;
    qy_value *count = qy_int_scalar(b, 1);
    for (int axis = 0; axis < QY_MAX_RANK; axis++)
        if (axes >> axis & 1) count = QY_NODE(b, mul, count, pt2_size_of(r, r->self, axis));
    count = qy_cast(b, count, QY_F32);
    qy_value *freedom = QY_NODE(b, sub, count, qy_scalar(b, correction));
    return QY_NODE(b, div, count, freedom);
}

// The variance, or its root where the row has that operator. The mean may be a second result.
static qy_value *spread(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const unsigned axes = pt2_axes(r, "dim", x->shape.rank);
    const float correction = pt2_real(r, "correction", pt2_real(r, "unbiased", 1));
    qy_value *mean = qy_reduce(b, &qy_op_reduce_mean, x, axes, true);
    qy_value *off = QY_NODE(b, sub, x, mean);
    qy_value *result = reduce_with(r, &qy_op_reduce_mean, QY_NODE(b, mul, off, off));
    if (correction != 0) result = QY_NODE(b, mul, result, bessel_factor(r, axes, correction));
    pt2_give(r, 1, pt2_fresh(r, qy_squeeze(b, mean, pt2_int(r, "keepdim", false) ? 0 : axes)));
    return r->row->op ? QY_APPLY(b, r->row->op, NULL, result) : result;
}

const pt2_row pt2_norm_rows[] = {
    {"batch_norm", batch_norm},
    {"native_batch_norm", batch_norm},
    {"cudnn_batch_norm", batch_norm},
    {"miopen_batch_norm", batch_norm},
    {"_native_batch_norm_legit", batch_norm},
    {"_native_batch_norm_legit_no_training", batch_norm},
    {"_native_batch_norm_legit_functional", batch_norm, NULL, 3},
    {"_batch_norm_no_update", batch_norm},
    {"_batch_norm_with_update", batch_norm},
    {"_batch_norm_with_update_functional", batch_norm, NULL, 4},
    {"instance_norm", batch_norm},
    {"group_norm", group_norm},
    {"native_group_norm", group_norm},
    {"layer_norm", layer_norm, &qy_op_layer_norm},
    {"native_layer_norm", layer_norm, &qy_op_layer_norm},
    {"rms_norm", layer_norm, &qy_op_rms_norm},
    {"_fused_rms_norm", layer_norm, &qy_op_rms_norm},
    {"_weight_norm", weight_norm},
    {"_weight_norm_interface", weight_norm},
    {"softmax", along_axis, &qy_op_softmax},
    {"_softmax", along_axis, &qy_op_softmax},
    {"_safe_softmax", along_axis, &qy_op_softmax},
    {"log_softmax", along_axis, &qy_op_log_softmax},
    {"_log_softmax", along_axis, &qy_op_log_softmax},
    {"cumsum", along_axis, &qy_op_cumsum},
    {"mean", reduce, &qy_op_reduce_mean},
    {"sum", reduce, &qy_op_reduce_sum},
    {"prod", reduce, &qy_op_reduce_prod},
    {"amax", reduce, &qy_op_reduce_max},
    {"amin", reduce, &qy_op_reduce_min},
    {"max", extreme, &qy_op_reduce_max},
    {"min", extreme, &qy_op_reduce_min},
    {"argmax", find_extreme, &qy_op_arg_max},
    {"argmin", find_extreme, &qy_op_arg_min},
    {"topk", top_k, &qy_op_top_k},
    {"any", reduce_truth, &qy_op_reduce_max},
    {"all", reduce_truth, &qy_op_reduce_min},
    {"norm", vector_norm},
    {"linalg_vector_norm", vector_norm},
    {"linalg_norm", linalg_norm},
    {"cosine_similarity", cosine_similarity},
    {"logsumexp", log_sum_exp},
    {"var", spread},
    {"var_mean", spread},
    {"std", spread, &qy_op_sqrt},
    {"std_mean", spread, &qy_op_sqrt},
    {0},
};

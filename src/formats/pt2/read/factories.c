// Operators that make a new tensor: copies, fills and ranges.
#include "formats/pt2/read/reader.h"

// Also every dropout. The caller converts to the result's type.
static qy_value *clone(pt2_reader *r, qy_value *x) {
    (void)r;
    return x;
}

static qy_value *spread(pt2_reader *r, qy_value *x, qy_value *sizes) {
    x = qy_cast(r->b, x, r->dtype);
    return sizes && qy_value_count(sizes) == 0 ? x : QY_NODE(r->b, expand, x, sizes);
}

// The row's own number, unless an argument gives one.
static qy_value *filling(pt2_reader *r) {
    static const char *const names[] = {"fill_value", "value", "s"};
    for (size_t i = 0; i < QY_COUNT(names); i++)
        if (pt2_arg(r, names[i])) return pt2_required(r, names[i]);
    return qy_int_scalar(r->b, r->row->variant);
}

static qy_value *full(pt2_reader *r) {
    qy_value *sizes = pt2_sizes(r, "size");
    return spread(r, filling(r), sizes);
}

static qy_value *full_like(pt2_reader *r, qy_value *x) {
    (void)x;
    qy_value *sizes = pt2_sizes_of(r, r->self);
    return spread(r, filling(r), sizes);
}

// A mask of dropout or of stochastic depth counts as its mean.
static qy_value *bernoulli(pt2_reader *r, qy_value *x) {
    (void)x;
    qy_value *sizes = pt2_sizes_of(r, r->self);
    if (!pt2_arg(r, "p")) return pt2_refuse(r->b, "draws at random; export in eval mode");
    return spread(r, pt2_required(r, "p"), sizes);
}

static qy_value *random_numbers(pt2_reader *r) {
    return pt2_refuse(r->b, "draws at random; export in eval mode, or make the noise an input");
}

static qy_value *copy(pt2_reader *r, qy_value *x) {
    (void)x;
    pt2_tensor *source = pt2_tensor_of(r, pt2_arg_at(r, 1));
    qy_value *value = pt2_value(r, source);
    if (!value || pt2_same_sizes(source->declared, r->declared)) return value;
    const int extra = QY_MAX(value->shape.rank - pt2_declared_rank(r->declared), 0);
    return spread(r, qy_squeeze(r->b, value, (1U << extra) - 1), pt2_sizes_of(r, r->self));
}

static qy_value *arange(pt2_reader *r) {
    qy_builder *b = r->b;
    qy_value *start = pt2_optional(r, "start"), *end = pt2_required(r, "end");
    qy_value *step = pt2_optional(r, "step");
    qy_value *bounds[] = {start ? start : qy_int_scalar(b, 0), end,
                          step ? step : qy_int_scalar(b, 1)};
    bool real = false;
    for (int i = 0; i < 3; i++) real |= bounds[i] && qy_is_float(bounds[i]->dtype);
    for (int i = 0; i < 3; i++) bounds[i] = qy_cast(b, bounds[i], real ? QY_F32 : QY_I64);
    return qy_apply(b, &qy_op_range, NULL, bounds, 3);
}

static qy_value *linspace(pt2_reader *r) {
    qy_builder *b = r->b;
    const float start = pt2_real(r, "start", 0), end = pt2_real(r, "end", 1);
    const int64_t steps = pt2_int(r, "steps", 1);
    qy_value *counts = qy_cast(b, qy_iota(b, qy_int_scalar(b, steps)), QY_F32);
    counts = qy_times(b, counts, (end - start) / (float)QY_MAX(steps - 1, 1));
    return QY_NODE(b, add, counts, qy_scalar(b, start));
}

// With "xy" indexing, the first two vectors exchange axes.
static qy_value *meshgrid(pt2_reader *r) {
    const json_t *list = pt2_arg(r, "tensors");
    const int count = pt2_length(list);
    if (count > QY_MAX_RANK) return pt2_refuse(r->b, "the limit is %d axes", QY_MAX_RANK);
    const qy_perm axes = qy_perm_swapping(count, 0, count > 1 && pt2_is(r, "indexing", "xy"));
    qy_value *sizes[QY_MAX_RANK], *grid = NULL;
    for (int i = 0; i < count; i++)
        sizes[axes.axis[i]] = pt2_size_of(r, pt2_tensor_of(r, pt2_item(list, i)), 0);
    for (int i = count - 1; i >= 0; i--) {
        grid = qy_along(r->b, pt2_value_of(r, pt2_item(list, i)), axes.axis[i], count);
        grid = spread(r, grid, qy_size_list(r->b, sizes, count));
        if (i > 0) pt2_give(r, i, pt2_fresh(r, grid));
    }
    return grid;
}

static qy_value *eye(pt2_reader *r) {
    qy_value *rows = pt2_required(r, "n"), *columns = pt2_optional(r, "m");
    qy_value *offsets = qy_diagonals(r->b, rows, columns ? columns : rows);
    return QY_NODE(r->b, equal, offsets, qy_int_scalar(r->b, 0));
}

static qy_value *triangle(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const int last = x->shape.rank - 1;
    if (last < 1) return pt2_reject(b, "the input is no matrix");
    qy_value *rows = pt2_size_of(r, r->self, last - 1), *columns = pt2_size_of(r, r->self, last);
    qy_value *edge = qy_int_scalar(b, pt2_int(r, "diagonal", 0));
    qy_value *kept = QY_APPLY(b, r->row->op, NULL, qy_diagonals(b, rows, columns), edge);
    return QY_NODE(b, where, kept, x, qy_cast(b, qy_int_scalar(b, 0), x->dtype));
}

const pt2_row pt2_factory_rows[] = {
    {"clone", clone},
    {"_to_copy", clone},
    {"prims.convert_element_type", clone},
    {"dropout", clone},
    {"native_dropout", clone},
    {"feature_dropout", clone},
    {"alpha_dropout", clone},
    {"feature_alpha_dropout", clone},
    {"copy", copy},
    {"empty", .make = full},
    {"empty_strided", .make = full},
    {"empty_permuted", .make = full},
    {"zeros", .make = full},
    {"ones", .make = full, .variant = 1},
    {"full", .make = full},
    {"scalar_tensor", .make = full},
    {"new_empty", .make = full},
    {"new_zeros", .make = full},
    {"new_ones", .make = full, .variant = 1},
    {"new_full", .make = full},
    {"empty_like", full_like},
    {"zeros_like", full_like},
    {"ones_like", full_like, NULL, 1},
    {"full_like", full_like},
    {"zero", full_like},
    {"fill", full_like},
    {"bernoulli", bernoulli},
    {"rand", .make = random_numbers},
    {"randn", .make = random_numbers},
    {"rand_like", .make = random_numbers},
    {"randn_like", .make = random_numbers},
    {"arange", .make = arange},
    {"linspace", .make = linspace},
    {"meshgrid", .make = meshgrid},
    {"eye", .make = eye},
    {"tril", triangle, &qy_op_less_equal},
    {"triu", triangle, &qy_op_greater_equal},
    {0},
};

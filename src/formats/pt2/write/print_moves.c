// Operators that copy elements to other places.
#include "formats/pt2/write/writer.h"

// A 0 among our sizes stands for the input's, which ATen needs spelt out.
static pt2_scalar *listed_size(pt2_writer *w, const qy_node *view, int axis) {
    pt2_scalar *size = pt2_element(w, view->in[1], axis);
    return pt2_scalar_is(size, 0) ? pt2_size_scalar(w, view->in[0], axis) : size;
}

// Any view. A lone symbolic size is left as -1, which is the only form that delegates take.
static const char *reshape(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_value *y = node->out[0];
    const bool inferred = pt2_count_varying(w, y) <= 1;
    pt2_scalar *sizes[QY_MAX_RANK];
    for (int axis = 0; axis < y->shape.rank; axis++) {
        if (!pt2_varies(w, y, axis))
            sizes[axis] = pt2_literal(w, y->shape.dim[axis]);
        else
            sizes[axis] = inferred ? pt2_literal(w, -1) : listed_size(w, node, axis);
    }
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), pt2_scalars_arg(w, sizes, y->shape.rank)));
}

static const char *transpose(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_perm *perm = node->attrs;
    int64_t axes[QY_MAX_RANK];
    for (int i = 0; i < perm->rank; i++) axes[i] = perm->axis[i];
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_ints_arg(axes, perm->rank)));
}

static const char *concat(pt2_writer *w, const qy_node *node, const char *signature) {
    json_t *parts = json_array();
    for (int i = 0; i < node->n_in; i++)
        pt2_append(w, parts, json_pack("{s:s}", "name", pt2_tensor_for(w, node->in[i], NULL)));
    const qy_axis_attrs *a = node->attrs;
    return pt2_result(w, signature,
                      PT2_ARGS(json_pack("{s:o}", "as_tensors", parts), pt2_int_arg(a->axis)));
}

static json_t *element(pt2_writer *w, int index) {
    return pt2_scalar_arg(w, pt2_element(w, w->node->in[index], 0));
}

// Along one axis: forwards, or the whole of it backwards.
static const char *slice(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_slice_attrs *a = node->attrs;
    const int64_t axis = __builtin_ctz(a->axes), step = a->step[axis];
    if (step < 0)
        return pt2_result(w, "aten.flip.default(self, dims)",
                          PT2_ARGS(pt2_in(w, 0), pt2_ints_arg(&axis, 1)));
    if (pt2_varies(w, node->in[0], (int)axis) || !pt2_is_known(w, node->in[1]) ||
        !pt2_is_known(w, node->in[2]))
        return pt2_result(w, signature,
                          PT2_ARGS(pt2_in(w, 0), pt2_int_arg(axis), element(w, 1), element(w, 2),
                                   pt2_int_arg(step)));
    const int64_t start = a->start[axis], size = node->out[0]->shape.dim[axis];
    const int64_t end = size == 0 ? start : start + (size - 1) * step + 1;
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), pt2_int_arg(axis), pt2_int_arg(start),
                               pt2_int_arg(end), pt2_int_arg(step)));
}

static const char *pad(pt2_writer *w, const qy_node *node, const char *signature) {
    static const char *const modes[] = {"constant", "reflect", "replicate", "circular"};
    const qy_pad_attrs *a = node->attrs;
    const int rank = node->in[0]->shape.rank;
    pt2_scalar *amounts[2 * QY_MAX_RANK];
    int axes = a->mode == QY_PAD_CONSTANT ? 1 : QY_MAX(rank - 2, 1);
    for (int i = 0; i < 2 * rank; i++) {
        const int at = rank - 1 - i / 2 + i % 2 * rank;
        amounts[i] = pt2_element(w, node->in[1], (size_t)at);
        if (!pt2_scalar_is(amounts[i], 0)) axes = QY_MAX(axes, i / 2 + 1);
    }
    if (rank == 0) return pt2_pass_on(w, node, signature);
    if (a->mode != QY_PAD_CONSTANT && (axes > 3 || axes == rank))
        return pt2_refuse(
            w->b,
            "PyTorch mirrors or repeats edges on the last three axes only, and never on the first");
    json_t *x = pt2_in(w, 0), *list = pt2_scalars_arg(w, amounts, 2 * axes);
    if (a->mode == QY_PAD_CONSTANT)
        return pt2_result(w, signature, PT2_ARGS(x, list, pt2_float_arg(a->value)));
    return pt2_result(w, "aten.pad.default(self, pad, mode)",
                      PT2_ARGS(x, list, pt2_string_arg(modes[a->mode])));
}

static const char *tile(pt2_writer *w, const qy_node *node, const char *signature) {
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_elements(w, node->in[1], 0)));
}

// Our sizes broadcast against the input's, where PyTorch wants a -1 for each that stays.
static const char *expand(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_value *x = node->in[0], *y = node->out[0];
    const int rank = y->shape.rank, unlisted = rank - (int)qy_value_count(node->in[1]);
    pt2_scalar *sizes[QY_MAX_RANK];
    for (int axis = 0, own = x->shape.rank - rank; axis < rank; axis++, own++) {
        if (!pt2_varies(w, y, axis))
            sizes[axis] = pt2_literal(w, y->shape.dim[axis]);
        else if (axis < unlisted || (own >= 0 && pt2_varies(w, x, own)))
            sizes[axis] = pt2_literal(w, -1);
        else
            sizes[axis] = pt2_element(w, node->in[1], (size_t)(axis - unlisted));
    }
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_scalars_arg(w, sizes, rank)));
}

static const char *shuffle(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_block_attrs *a = node->attrs;
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_int_arg(a->block)));
}

static json_t *subscripts(pt2_writer *w, int skipped, json_t *tensors) {
    for (int i = 0; i < skipped; i++)
        if (json_array_insert_new(tensors, 0, pt2_tensor_arg(NULL)) != 0) pt2_got(w->b, NULL);
    return json_pack("{s:o}", "as_optional_tensors", tensors);
}

static bool counts_from_the_front(const pt2_writer *w, const qy_value *indices) {
    if (!pt2_is_known(w, indices)) return false;
    for (size_t i = 0; i < qy_value_count(indices); i++)
        if (((const int64_t *)indices->data)[i] < 0) return false;
    return true;
}

static const char *gather(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_value *x = node->in[0], *indices = node->in[1];
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    if (indices->shape.rank == 0 && pt2_has_scalars(w, indices))
        return pt2_result(w, "aten.select.int(self, dim, index)",
                          PT2_ARGS(pt2_in(w, 0), pt2_int_arg(axis), element(w, 1)));
    if (indices->shape.rank == 1 && !(x->codes && qy_is_lookup(node)) &&
        counts_from_the_front(w, indices))
        return pt2_result(w, "aten.index_select.default(self, dim, index)",
                          PT2_ARGS(pt2_in(w, 0), pt2_int_arg(axis), pt2_in(w, 1)));
    const bool embeds =
        qy_is_constant(x) && x->shape.rank == 2 && axis == 0 && indices->source == QY_SAMPLED;
    if (embeds && w->options->dialect & QY_PT2_CODES_FIRST && x->codes && x->grid->count > 1 &&
        x->grid->axis == 0 && !x->grid->block)
        return pt2_look_up_codes(w, node);
    if (embeds)
        return pt2_result(w, "aten.embedding.default(weight, indices)",
                          PT2_ARGS(pt2_in(w, 0), pt2_in(w, 1)));
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), subscripts(w, axis, json_pack("[o]", pt2_in(w, 1)))));
}

static const char *gather_elements(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_axis_attrs *a = node->attrs;
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), pt2_int_arg(a->axis), pt2_in(w, 1)));
}

static const char *scatter_elements(pt2_writer *w, const qy_node *node, const char *signature) {
    static const char *const reductions[] = {NULL, "sum", "prod", "amax", "amin"};
    const qy_scatter_attrs *a = node->attrs;
    json_t *args[5] = {pt2_in(w, 0), pt2_int_arg(a->axis), pt2_in(w, 1), pt2_in(w, 2)};
    if (a->mode == QY_SCATTER_REPLACE) return pt2_result(w, signature, args, 4);
    args[4] = pt2_string_arg(reductions[a->mode]);
    return pt2_result(w, "aten.scatter_reduce.two(self, dim, index, src, reduce)", args, 5);
}

// The last axis of the _nd operators' indices, as a tensor for each indexed axis.
static json_t *coordinates(pt2_writer *w, const qy_value *indices) {
    pt2_type type = pt2_type_of(w, indices);
    const int64_t count = type.dim[--type.rank].size;
    json_t *columns = json_array();
    for (int64_t i = 0; i < count; i++) {
        json_t *args[] = {pt2_operand(w, indices), pt2_int_arg(type.rank), pt2_int_arg(i)};
        pt2_append(
            w, columns,
            pt2_tensor_arg(pt2_call(w, "aten.select.int(self, dim, index)", NULL, &type, args, 3)));
    }
    return subscripts(w, 0, columns);
}

static const char *gather_nd(pt2_writer *w, const qy_node *node, const char *signature) {
    if (((const qy_axis_attrs *)node->attrs)->axis != 0)
        return pt2_refuse(w->b, "ATen has no such gather with batch axes");
    return pt2_result(w, signature, PT2_ARGS(pt2_in(w, 0), coordinates(w, node->in[1])));
}

static const char *scatter_nd(pt2_writer *w, const qy_node *node, const char *signature) {
    const qy_scatter_mode mode = ((const qy_scatter_attrs *)node->attrs)->mode;
    if (mode > QY_SCATTER_ADD) return pt2_refuse(w->b, "ATen's index_put only replaces or adds");
    return pt2_result(w, signature,
                      PT2_ARGS(pt2_in(w, 0), coordinates(w, node->in[1]), pt2_in(w, 2),
                               pt2_bool_arg(mode == QY_SCATTER_ADD)));
}

static const char *range(pt2_writer *w, const qy_node *node, const char *signature) {
    return pt2_result(
        w, signature,
        PT2_ARGS(element(w, 0), element(w, 1), element(w, 2), pt2_dtype_arg(node->out[0]->dtype)));
}

const pt2_printer pt2_move_printers[] = {
    {&qy_op_reshape, reshape, "aten.reshape.default(self, shape)"},
    {&qy_op_flatten, reshape, "aten.reshape.default(self, shape)"},
    {&qy_op_squeeze, reshape, "aten.reshape.default(self, shape)"},
    {&qy_op_unsqueeze, reshape, "aten.reshape.default(self, shape)"},
    {&qy_op_transpose, transpose, "aten.permute.default(self, dims)"},
    {&qy_op_concat, concat, "aten.cat.default(tensors, dim)"},
    {&qy_op_slice, slice, "aten.slice.Tensor(self, dim, start, end, step)"},
    {&qy_op_pad, pad, "aten.constant_pad_nd.default(self, pad, value)"},
    {&qy_op_tile, tile, "aten.repeat.default(self, repeats)"},
    {&qy_op_expand, expand, "aten.expand.default(self, size)"},
    {&qy_op_depth_to_space, shuffle, "aten.pixel_shuffle.default(self, upscale_factor)"},
    {&qy_op_space_to_depth, shuffle, "aten.pixel_unshuffle.default(self, downscale_factor)"},
    {&qy_op_gather, gather, "aten.index.Tensor(self, indices)"},
    {&qy_op_gather_elements, gather_elements, "aten.gather.default(self, dim, index)"},
    {&qy_op_gather_nd, gather_nd, "aten.index.Tensor(self, indices)"},
    {&qy_op_scatter_elements, scatter_elements, "aten.scatter.src(self, dim, index, src)"},
    {&qy_op_scatter_nd, scatter_nd, "aten.index_put.default(self, indices, values, accumulate)"},
    {&qy_op_range, range, "aten.arange.start_step(start, end, step, *, dtype)"},
    {0},
};

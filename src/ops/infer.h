// The checks that operators' `infer` functions share. `what` names an operand in a message, as in
// "the weight".
#pragma once

#include "ops/ops.h"

qy_status qy_need_float(const qy_value *value, const char *what, qy_error *err);
qy_status qy_need_integer(const qy_value *value, const char *what, qy_error *err);
qy_status qy_need_rank(const qy_value *value, const char *what, int lo, int hi, qy_error *err);
// A float operand of exactly this shape. An absent one passes.
qy_status qy_need_floats(const qy_value *value, const char *what, qy_shape shape, qy_error *err);
qy_status qy_need_axes(unsigned axes, int rank, qy_error *err);

// An operand that sizes are computed from must have its data.
qy_status qy_need_known(const qy_value *value, const char *what, qy_error *err);

// A number for each axis, or two.
typedef struct {
    int count;
    int64_t at[2 * QY_MAX_RANK];
} qy_extent;

// Reads a known integer operand of `count` entries or, if `count` is negative, one for each of up
// to QY_MAX_RANK axes.
qy_status qy_read_extent(const qy_value *value, const char *what, int count, qy_extent *out,
                         qy_error *err);

// Both must be float, or both integer; `out` gets the wider type.
qy_status qy_common_dtype(qy_dtype a, qy_dtype b, qy_dtype *out, qy_error *err);
// By numpy's rules. `out` may be `a`.
qy_status qy_broadcast(const qy_shape *a, const qy_shape *b, qy_shape *out, qy_error *err);
// Whether `shape` broadcasts to `whole` and leaves it as it is.
bool qy_broadcasts_to(const qy_shape *shape, const qy_shape *whole);
// Adds the axes [from, to) of `source` at the end of `shape`.
qy_status qy_append_axes(qy_shape *shape, const qy_shape *source, int from, int to, qy_error *err);

// Sets the first output, and checks its size.
qy_status qy_set_result(qy_node *node, qy_dtype dtype, qy_shape shape, qy_error *err);

qy_status qy_infer_like_input(qy_node *node, qy_error *err);
qy_status qy_infer_like_float_input(qy_node *node, qy_error *err);

// `permute` for an operator with qy_axis_attrs.
bool qy_permute_axis(const qy_node *node, const qy_perm *perm, void *attrs);
// Where a set of axes stands after `perm`.
unsigned qy_permute_axes(unsigned axes, const qy_perm *perm);
bool qy_is_channels_last(const qy_perm *perm);

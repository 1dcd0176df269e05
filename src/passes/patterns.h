// Rewrites that find operators which exporters write as arithmetic. Left so, each step would
// be rounded to a grid of its own. Exporters order the steps as they please, so the rules compare
// what a chain computes, not how it is written.
#pragma once

#include "passes/rule.h"

extern const qy_rewrite qy_activation_patterns[], qy_norm_patterns[], qy_affine_patterns[],
    qy_move_patterns[], qy_attention_patterns[];
// For what is left after constants have joined their layers.
extern const qy_rewrite qy_leftover_patterns[], qy_late_attention_patterns[];

// Whether `value` is one float constant that leaves the shape of `beside` as it is.
bool qy_read_scalar(const qy_value *value, const qy_value *beside, double *out);

// Exporters keep constants to five digits or so.
bool qy_is_about(double x, double want);

// The operand of a node with two that is not `one`, or NULL if neither is.
qy_value *qy_other_operand(const qy_node *node, const qy_value *one);

// The softmax p in where(is_nan(p), number, p), as attention guards a row that is masked
// throughout. NULL for any other choice.
const qy_node *qy_guarded_softmax(const qy_node *where);

// gain * x + bias
typedef struct {
    qy_value *x;
    double gain, bias;
} qy_line;

// Follows `value` up through arithmetic with single numbers, as far as nothing else reads it.
qy_line qy_line_of(qy_value *value);
// The same for a node's result, whoever reads that.
qy_line qy_line_of_result(const qy_node *node);

// factor * x, or just x.
qy_value *qy_scaled(qy_builder *b, qy_value *x, double factor);

// A vector with a number for each channel, from a constant that broadcasts to `shape`, which is 1
// on every other axis.
qy_value *qy_per_channel(qy_builder *b, qy_value *constant, const qy_shape *shape);

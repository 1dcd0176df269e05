// A rewrite is an identity, its guards and a replacement. The driver does the rest.
#pragma once

#include "passes/compose.h"

typedef struct {
    const char *name;
    const qy_op *root; // NULL for any operator
    // Returns what is to stand for the root's one output, or NULL to decline. The builder adds
    // nodes before the root, under its name, and they are offered to the rules in their turn. Say
    // in a comment why a rule that may meet its own result ends.
    qy_value *(*rewrite)(qy_builder *b, const qy_node *root);
} qy_rewrite;

// Tables end in {0}.
extern const qy_rewrite qy_copy_rewrites[], qy_transpose_rewrites[], qy_layer_rewrites[],
    qy_joining_rewrites[], qy_hoisting_rewrites[];

// Applies the rules of `tables`, which ends in NULL, until none applies; the first that accepts a
// node has it. A replaced value passes its name on, and nodes that lose their last reader go at
// once, so qy_sole_use tells the truth.
qy_status qy_rewrite_graph(qy_graph *graph, const qy_rewrite *const *tables, qy_error *err);

// A float constant without a grid. False for NULL.
bool qy_is_plain_constant(const qy_value *value);

// Added to scores before a softmax, a number this low is a mask, and no bias.
#define QY_MASK_LEVEL (-1e3f)

// False if a reader rounds or compares the value, so that an error in its last bit could show.
bool qy_is_read_smoothly(const qy_value *value);

// Adds `node` again, under its own name, with other attributes (NULL: the same) and operand 0.
qy_value *qy_apply_again(qy_builder *b, const qy_node *node, const void *attrs, qy_value *x);

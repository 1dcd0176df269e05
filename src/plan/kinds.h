// The questions about operators and operands that planning, placing and conforming all ask.
#pragma once

#include "graph/graph.h"

// A conv, transposed conv or linear layer whose weight is a constant.
bool qy_is_layer(const qy_node *node);

// An elementwise function of one float tensor, which a unit may absorb.
bool qy_is_activation(const qy_node *node);

// Each output element is an element of an operand, or a padding value, and which one does not
// change when all of them are clamped alike.
bool qy_picks(const qy_node *node);

// No output element lies beyond all the operands' elements, 0 and the padding value.
bool qy_stays_within(const qy_node *node);

bool qy_takes_maximum(const qy_node *node); // over a window or an axis

float qy_padding_value(const qy_node *node); // 0 unless it pads with a constant

// Whether an integer node takes this operand on an activation's grid.
bool qy_takes_activation(const qy_node *node, int operand);

bool qy_reads_elements(const qy_use *use);

// Whether the node does float work on samples or parameters, as opposed to work on integers or
// shapes.
bool qy_computes_floats(const qy_node *node);

// The lowest and highest element of a value that has data.
void qy_data_range(const qy_value *value, float *lo, float *hi);

bool qy_clips(const qy_node *node); // a relu or a clip
qy_range qy_clip_bounds(const qy_node *node);

// How much further down x * sigmoid(x) vanishes than the sigmoid alone.
#define QY_GATED_TAIL 4.0F

// The inputs beyond which an activation's output, on a grid of `bits`, no longer changes. `fixed`
// says that this grid spans all that the activation can give.
qy_range qy_saturation(const qy_node *node, int bits, bool fixed);

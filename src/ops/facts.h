// Questions about a node that its operator's descriptor answers. None of them names an operator.
#pragma once

#include "graph/graph.h"

// Whether the node has any of these traits, counting those that depend on its attributes.
bool qy_has_trait(const qy_node *node, unsigned traits);

// Layers and their operands.

// A conv, transposed conv or linear layer whose weight is a constant.
bool qy_is_layer(const qy_node *node);
// The axis of operand 0 and of the output that holds the channels, or -1 if there is none.
int qy_channel_axis(const qy_node *node);
int64_t qy_layer_groups(const qy_node *layer);
// Whether the operand is a constant that training may change: a weight, a bias, a norm's gain.
bool qy_is_parameter(const qy_node *node, int operand);
// Whether an integer node takes this operand on an activation's grid.
bool qy_takes_activation(const qy_node *node, int operand);
// False for a use that reads only the shape.
bool qy_reads_elements(const qy_use *use);

// Whether the node reads rows of an embedding table: a learned float matrix with at least 8
// columns, at indices that depend on the sample. Masks and sinusoids are no such tables.
bool qy_is_lookup(const qy_node *node);
// Whether a layer gives the result a score for each row of the model's largest embedding table, as
// in a language model. Some models then scale or cap those scores.
bool qy_scores_vocabulary(const qy_graph *model, const qy_value *result);
// The constant of some lookup in the graph that has the very codes of this one, or NULL.
const qy_value *qy_table_with_codes(const qy_graph *graph, const qy_value *constant);
// What the float constants take, packed at their widths, with their scales. Tied ones count once.
int64_t qy_graph_weight_bytes(const qy_graph *graph);

// By node id: the node, if it sorts (QY_SORTS), or else the latest such node that it depends on, or
// NULL. Returns NULL if memory runs out.
const qy_node **qy_find_sorts(const qy_graph *graph, qy_arena *arena);

// Axes and scales.

// The axis of operand 0 that a view, transpose or slice turns into `axis` of its output, whole and
// in order; -1 if there is none, or for any other operator.
int qy_source_axis(const qy_node *node, int axis);
// The node's output is scaled by s > 0 when its first n operands are. Returns n, or 0.
int qy_scaled_operands(const qy_node *node);

// Ranges.

// An elementwise function of one float tensor, which a unit may absorb.
bool qy_is_activation(const qy_node *node);
bool qy_picks(const qy_node *node);           // see QY_PICKS
bool qy_stays_within(const qy_node *node);    // see QY_STAYS_WITHIN
float qy_padding_value(const qy_node *node);  // 0 unless it pads with a constant
bool qy_clips(const qy_node *node);           // see QY_CLIPS
qy_range qy_clip_bounds(const qy_node *node); // infinite unless it clips
// Whether it clips, and the grid of its output already keeps its bounds.
bool qy_is_needless_clip(const qy_node *node);

// How much further down x * sigmoid(x) vanishes than the sigmoid alone, beside a step of x.
#define QY_GATED_TAIL 1.0F

// The inputs beyond which an activation's output, on a grid of `bits`, no longer changes. `fixed`
// says that this grid spans all that the activation can give.
qy_range qy_saturation(const qy_node *node, int bits, bool fixed);

// The lowest and highest element of a float value that has data.
qy_range qy_data_range(const qy_value *value);

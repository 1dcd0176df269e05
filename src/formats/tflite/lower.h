// Rewrites a private copy of a graph until each node is one TFLite operator, short of its layout.
// No tensor that had a grid gets another: new ones take grids that follow from their neighbours'.
#pragma once

#include "base/warnings.h"
#include "formats/tflite/model.h"
#include "passes/moves.h"

#define QY_TFL_MOST_AXES 5 // of arithmetic, matrix products, slices and pads

// lower_grids.c: puts every activation of a frozen graph on int8 or int16, those inside units too,
// and every weight on a symmetric int8 grid. Warns of each weight that it must round again.
qy_status qy_tfl_lower_grids(qy_graph *graph, qy_warnings *warnings, qy_error *err);

// Each of these returns what stands for the node's result, or NULL to leave the node as it is.
typedef qy_value *qy_tfl_lowering(qy_builder *b, const qy_node *node);

// lower.c: applies a lowering to every node.
qy_status qy_tfl_lower(qy_graph *graph, qy_tfl_lowering *lowering, qy_error *err);
// The lowering of the node's own operator.
qy_tfl_lowering qy_tfl_lower_operator;
// lower_limits.c: for any node, after the layout.
qy_tfl_lowering qy_tfl_lower_limits;
// lower_moves.c
qy_tfl_lowering qy_tfl_lower_concat, qy_tfl_lower_gather, qy_tfl_lower_by_numbers,
    qy_tfl_lower_gather_elements, qy_tfl_lower_split, qy_tfl_lower_repeat, qy_tfl_lower_pad;
// lower_ranks.c: for any node, after the others.
qy_tfl_lowering qy_tfl_lower_rank;
// lower_windows.c
qy_tfl_lowering qy_tfl_lower_window, qy_tfl_lower_block, qy_tfl_lower_resize;

// Signed, of 8 or 16 bits, with one step, which must outlast the result.
qy_grid qy_tfl_grid(int bits, const qy_qparams *step);

// Which of qy_tfl_clamps a relu or clip node is, or QY_TFL_NONE.
int qy_tfl_clamp_of(const qy_node *node);

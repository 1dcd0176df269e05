// The plan: a table beside a float graph that says which grid each tensor has. Planning fixes who
// shares what; fitting then moves only the fields marked "fitted" and the graph's parameters.
#pragma once

#include "base/warnings.h"
#include "graph/weight_scales.h"
#include "target/rules.h"

// How one conv, transposed conv or linear layer holds its constant weight and bias, or a lookup its
// embedding table. See qy_weight_layout for the sizes.
typedef struct {
    qy_node *layer;
    qy_node *norm; // the BatchNorm that folds into it at freezing, or NULL
    qy_format format;
    int bias_bits, accumulator_bits;
    int input_group; // -1 for a table, or a layer with dynamic activations
    int64_t channels, row, run, blocks;
    int64_t period;   // 1 per tensor, `channels` per channel
    int block_levels; // if > 0, a block's scale is 1..block_levels times its channel's
    int scale_levels; // if > 0, every scale is 1..scale_levels times one unit
    size_t n_scales;

    float *amax; // fitted, per scale: the largest folded magnitude to cover; 0 follows the weights

    // Derived by qy_encoding_update.
    float *gain, *bias; // per channel, with `norm` folded in
    float *scale;
} qy_encoding;

// An embedding table that is quantized, by its lookup; see tables.c.
typedef struct {
    qy_node *lookup;
    qy_encoding *encoding; // perhaps a layer's or another table's; NULL on the result's grid
    bool scales_rows, shares_grid; // what the target says of the lookup
} qy_embedding;

// What the device runs as one: a main node and what it absorbs, in order. Nothing inside is
// quantized.
typedef struct {
    qy_node **nodes;
    int n_nodes;
    qy_widths widths;   // zeros if it stays float, or computes only on integers or shapes
    const char *reason; // why it stays float, or NULL
    bool smooths;       // planning added it, to hold the scales of a layer's channels
} qy_unit;

typedef struct {
    qy_graph *graph;
    QY_LIST(qy_unit) units;
    QY_LIST(qy_group) groups;
    // Vectors that a node multiplies by or adds, each with a grid of its own. Fitting may change
    // them.
    QY_LIST(qy_value *) factors;
    QY_LIST(qy_encoding) encodings; // of layers
    QY_LIST(qy_embedding) tables;
    int *group_of;    // by value id; -1 for float, and inside a unit
    int *unit_of;     // by node id
    int *encoding_of; // by node id; -1 for none
} qy_plan;

// Inputs often lie on a lattice already, pixels for one. With 8 bits or more, moving their range
// from the extremes would only disturb it.
bool qy_holds_fine_input(const qy_plan *plan, const qy_group *group);

// A streaming model's state: after each sample, an output becomes an input. Indices of ports.
typedef struct {
    int output, input;
} qy_feedback;

static inline bool qy_feeds_back(const qy_feedback *feedback, int count, int output) {
    for (int i = 0; i < count; i++)
        if (feedback[i].output == output) return true;
    return false;
}

typedef struct {
    const qy_rules *rules;
    const qy_choice *choices;
    int n_choices;
    const qy_feedback *feedback; // the two ends share a group
    int n_feedback;
    bool trains; // so an LSTM stays unrolled, and trains with the rounding of each step
    qy_warnings *warnings;
    int cache_bits;      // of attention's keys and values; 0 for the usual
    bool borrows_recipe; // so a rule may match nothing
} qy_plan_request;

// Plans a simplified graph in which every BatchNorm has a fold target. It first applies the
// rewrites that the target asks for, and puts a `requantize` node wherever two grids meet, so each
// value has one grid. The plan lives in the graph's arena. The same request gives the same ids.
qy_status qy_plan_make(qy_graph *graph, const qy_plan_request *request, qy_plan **out,
                       qy_error *err);

// After factors have changed, makes each one's grid cover it again.
void qy_plan_follow_factors(const qy_plan *plan);

const qy_embedding *qy_table_of(const qy_plan *plan, const qy_node *lookup); // or NULL
qy_value *qy_encoded_weight(const qy_encoding *encoding);

// An encoding as kernels see it, and qy_weight_scales_update on those.
qy_weight_layout qy_encoding_layout(const qy_encoding *encoding);
qy_weight_arrays qy_encoding_arrays(const qy_plan *plan, const qy_encoding *encoding);
void qy_encoding_update(const qy_plan *plan, qy_encoding *encoding);
// Sets every `amax`, so that the scales stop following the weight.
void qy_pin_scales(const qy_plan *plan, qy_encoding *encoding);

// The integer model that the plan now describes, as a new graph, with BatchNorm folded.
qy_status qy_freeze(qy_plan *plan, qy_graph **out, qy_error *err);

// Warns, by node name, of each concat in which one input's range drowns another's. The
// extremes are what was observed, by value id.
qy_status qy_check_concat_ranges(const qy_plan *plan, const qy_range *extremes,
                                 qy_warnings *warnings, qy_error *err);

// Makes a frozen model obey further rules, in place, keeping every grid. Adds a requantize, and a
// warning, wherever the rules want another one.
qy_status qy_conform(qy_graph *frozen, const qy_rules *rules, qy_warnings *warnings, qy_error *err);

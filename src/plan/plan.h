// The plan: a table beside a float graph that says which grid each tensor has. Planning fixes who
// shares what; fitting then moves only the fields marked "fitted" and the graph's parameters.
#pragma once

#include "base/warnings.h"
#include "target/rules.h"

// How the range of a softmax's masked input, or of the mask, follows that of the scores, [lo, hi]:
// it is [lo - below, hi + above], or, for the mask, [lo - hi - below, above]. However large the
// scores are, masked ones then lie far enough under all others to vanish.
typedef struct {
    float below, above;
    bool is_mask;
} qy_lead;

// Tensors that have one grid and one observer. A constant that is used as an activation is a member
// too: planning gives each such use a value of its own.
typedef struct qy_group {
    qy_format format;
    bool fixed; // nothing observes it: a rule, its constants or another group sets the step
    qy_calibrator calibrator;
    qy_value **members;
    int n_members;
    // Values beyond these cannot change any output (a ReLU or a softmax follows, say) or cannot
    // occur, so the range need never pass them. Infinite where nothing is known.
    float floor, ceiling;
    // The range must reach these, for a padding value, say. 0 where nothing is needed.
    float must_reach_lo, must_reach_hi;
    struct qy_group *followers, *next_follower; // the groups whose ranges follow this one's
    qy_lead lead;                               // of a follower

    float lo, hi;       // fitted
    qy_qparams qparams; // fitted: follows from the range
    bool off;           // simulate this group in float
} qy_group;

// Clamps the range to what the group allows, and derives its step and those of its followers. A
// fixed group ignores this.
void qy_group_set_range(qy_group *group, float lo, float hi);

// How one conv, transposed conv or linear layer holds its constant weight and bias. The weight is
// `channels` rows of `row` elements; a row is `blocks` runs of `run` elements, the last perhaps
// shorter. Run b of row c has scale number (c % period) * blocks + b, and its codes are
//     clamp(round(weight * gain[c] / scale), format.lo, format.hi)
// with float arithmetic in that order, and ties to even.
typedef struct {
    qy_node *layer;
    qy_node *norm; // the BatchNorm that folds into it at freezing, or NULL
    qy_format format;
    int bias_bits, accumulator_bits;
    int input_group;
    int64_t channels, row, run, blocks;
    int64_t period;   // 1 per tensor, `channels` per channel
    int block_levels; // if > 0, a block's scale is 1..block_levels times its channel's
    size_t n_scales;

    float *amax; // fitted, per scale: the largest folded magnitude to cover; 0 follows the weights
    bool off;    // simulate this weight in float

    // Derived by qy_encoding_update.
    float *gain, *bias; // per channel, with `norm` folded in
    float *scale;
} qy_encoding;

// What the device runs as one: a main node and what it absorbs, in order. Nothing inside is
// quantized.
typedef struct {
    qy_node **nodes;
    int n_nodes;
    qy_widths widths;   // zeros if it stays float, or computes only on integers or shapes
    const char *reason; // why it stays float, or NULL
} qy_unit;

typedef struct {
    qy_graph *graph;
    QY_LIST(qy_unit) units;
    QY_LIST(qy_group) groups;
    QY_LIST(qy_encoding) encodings;
    int *group_of;    // by value id; -1 for float, and inside a unit
    int *unit_of;     // by node id
    int *encoding_of; // by node id; -1 for none
} qy_plan;

// A streaming model's state: after each sample, an output becomes an input. Indices of ports.
typedef struct {
    int output, input;
} qy_feedback;

typedef struct {
    const qy_rules *rules;
    const qy_choice *choices;
    int n_choices;
    const qy_feedback *feedback; // the two ends share a group
    int n_feedback;
    qy_warnings *warnings;
} qy_plan_request;

// Plans a simplified graph in which every BatchNorm has a fold target. It first applies the
// rewrites that the target asks for, and puts a `requantize` node wherever two grids meet, so each
// value has one grid. The plan lives in the graph's arena. The same request gives the same ids.
qy_status qy_plan_make(qy_graph *graph, const qy_plan_request *request, qy_plan **out,
                       qy_error *err);

// Derives gain, bias and scales from the parameters, the running statistics, `amax` and the input
// group's step. Scales grow where the bias or the accumulator would overflow otherwise. Training
// and freezing both come through here; it allocates nothing.
void qy_encoding_update(const qy_plan *plan, qy_encoding *encoding);

// The integer model that the plan now describes, as a new graph, with BatchNorm folded.
qy_status qy_freeze(qy_plan *plan, qy_graph **out, qy_error *err);

// Warns, by node name, of each concat in which one input's range drowns another's. `lo` and `hi`
// are what was observed, by value id.
qy_status qy_check_concat_ranges(const qy_plan *plan, const float *lo, const float *hi,
                                 qy_warnings *warnings, qy_error *err);

// Makes a frozen model obey further rules, in place, keeping every grid. Adds a requantize, and a
// warning, wherever the rules want another one.
qy_status qy_conform(qy_graph *frozen, const qy_rules *rules, qy_warnings *warnings, qy_error *err);

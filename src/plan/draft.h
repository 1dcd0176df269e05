// A plan in the making, and the stages that qy_plan_make takes it through. Private to this folder.
#pragma once

#include "base/map.h"
#include "plan/plan.h"
#include "target/settings.h"

// An add or a where that masks the scores of a softmax.
typedef struct {
    int scores, mask; // operands
    qy_range kept;    // the mask's range where it lets scores through
    float margin;     // a score this far under the others vanishes; 0 if the node masks nothing
} qy_masking;

typedef struct {
    qy_settings settings;
    bool integer, smooths;
    const char *reason;   // why it stays float; NULL if it has no float work to do
    qy_node *head, *next; // the main node of its unit, and the node that the unit absorbs after it
    qy_masking masking;
    int outer_bits;    // if it was widened as a part of a norm: the width that the norm has outside
    bool among_floats; // it stays float only because its neighbours do
    bool is_cache;     // it moves attention's keys or values, at the cache's width
    bool is_dynamic;   // it is not `integer`, yet has an encoding
    bool is_table;     // it reads a quantized embedding table
} qy_node_draft;

// How a set of values comes by its range.
typedef enum { QY_OBSERVED, QY_OF_CONSTANTS, QY_FIXED, QY_FOLLOWING } qy_range_kind;

// A value that has a grid, as an element of the union-find. The fields after `value` describe the
// whole set, and are kept at its root.
typedef struct qy_member {
    struct qy_member *parent;
    struct qy_member *next_variant; // the same elements on another grid
    qy_value *value;

    qy_range_kind kind;
    qy_format format;
    qy_calibrator calibrator;
    qy_qparams step;          // if fixed
    struct qy_member *leader; // if following
    qy_lead lead;
    bool is_mask; // nothing is lost by cutting it off far below zero
    int readers;  // uses outside the set, or more if some of its elements are dropped on the way
    int group;    // its index in the plan, once there is one
} qy_member;

typedef struct {
    qy_graph *graph;
    const qy_plan_request *request;
    qy_arena *scratch;
    qy_error *err;
    qy_node_draft *nodes; // by the ids that nodes have before any requantize is added
    bool *cache_outputs;  // by output port
    QY_LIST(qy_member *) members;
    QY_LIST(qy_node *) smoothers; // the multiplications that qy_add_smoothers added
    qy_map choices[2];            // by name: those for any operator, and those for one
} qy_draft_plan;

const qy_choice *qy_choice_for(const qy_draft_plan *draft, const qy_node *node); // or NULL

// The stages, in order. The graph is tidy throughout, except after qy_join_groups.
qy_status qy_expose_masks(qy_graph *graph, qy_error *err);
qy_status qy_rewrite_for_target(qy_graph *graph, const qy_plan_request *request, qy_error *err);
qy_status qy_add_smoothers(qy_draft_plan *draft);
qy_status qy_form_units(qy_draft_plan *draft);
qy_status qy_keep_float(qy_draft_plan *draft);   // a step of qy_form_units
qy_status qy_narrow_cache(qy_draft_plan *draft); // likewise
void qy_find_tables(const qy_draft_plan *draft);
qy_status qy_find_masks(qy_draft_plan *draft);
qy_status qy_join_groups(qy_draft_plan *draft);
// Sets each group's floor, ceiling and reach, once the plan's tables are filled.
qy_status qy_bound_groups(qy_plan *plan, qy_arena *scratch, qy_error *err);
qy_status qy_review_recipe(const qy_draft_plan *draft, const qy_plan *plan);

qy_status qy_list_factors(const qy_draft_plan *draft, qy_plan *plan);

// The two ways to apply a mask: scores + mask, and where(keep, scores, mask). In both, the scores
// and the mask are the last two operands, in either order.
bool qy_can_mask(const qy_node *node);

// Members.
qy_member *qy_member_root(qy_member *member);

// Encodings.
qy_status qy_encoding_make(qy_node *layer, qy_node *norm, const qy_settings *settings,
                           qy_arena *arena, qy_encoding *out, qy_error *err);
// The scale that a channel's bias has, over that of the input.
float qy_channel_scale(const qy_encoding *encoding, int64_t channel);

// Tables. `coded` is the table's constant in `frozen`, whose ids must still be the plan's.
qy_status qy_add_table(qy_plan *plan, qy_node *lookup, const qy_settings *settings, qy_error *err);
qy_status qy_freeze_table(qy_graph *frozen, const qy_embedding *table, qy_value *coded,
                          qy_error *err);

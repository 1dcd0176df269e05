// Warns of each setting in a recipe that the finished plan follows nowhere.
#pragma once

#include "base/warnings.h"
#include "target/rules.h"

// What the plan made of one node or port.
typedef struct {
    const qy_node *node;
    const qy_port *port; // if there is no node
    bool is_input;

    const qy_node *folds_into; // a BatchNorm's layer
    bool computes_floats;
    qy_widths widths;   // zeros in float
    const char *reason; // why it stays float, or NULL
    bool has_weights;   // that have widths and scales of their own
    bool has_blocks;
    bool has_grid, is_observed; // its result
    qy_calibrator calibrator;
} qy_outcome;

bool qy_rules_have_recipe(const qy_rules *rules);

qy_status qy_recipe_review(const qy_rules *rules, const qy_graph *graph, const qy_outcome *outcomes,
                           int count, qy_arena *scratch, qy_warnings *warnings, qy_error *err);

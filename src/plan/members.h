// What the files behind qy_join_groups share.
#pragma once

#include "plan/draft.h"

// What stands for a value of the graph as it came.
typedef struct {
    qy_member *own;      // NULL if it is float
    qy_member *variants; // requantized copies that any reader may take
    qy_value *floats;    // its dequantized copy
    int readers;
} qy_source_grids;

typedef struct {
    qy_draft_plan *draft;
    qy_error *err;
    qy_source_grids *sources; // by value id
    qy_member **operands;     // of the unit at hand
} qy_joiner;

// Each starts a set of its own. The requantize goes before `before`, or last.
qy_status qy_member_add(qy_joiner *j, qy_value *value, qy_format format, qy_member **out);
qy_status qy_member_requantized(qy_joiner *j, qy_value *value, qy_node *before, qy_format format,
                                qy_member **out);

// Whether its set's range can still grow.
bool qy_member_is_free(qy_member *member);
bool qy_same_fixed_grid(qy_member *a, qy_member *b);
// The joined set has the range that `into` has or, if both are free, an observed one.
void qy_member_join(qy_member *member, qy_member *into);
// Whether a reader that wants this format can take the member. A free set turns symmetric for it if
// need be, which costs less than a requantize.
bool qy_member_serve(qy_member *member, const qy_format *wanted);
// Gives the set the calibrator, range or step that the settings have.
qy_status qy_member_fix(qy_joiner *j, qy_member *member, const qy_settings *settings);

// The value as `reader` wants it: itself where it can be, or else a copy that others may reuse.
qy_status qy_as_floats(qy_joiner *j, qy_value *value, qy_node *reader, qy_value **out);
qy_status qy_as_integers(qy_joiner *j, qy_value *value, qy_node *reader, qy_format format,
                         qy_member **out);

// Before and after the units.
qy_status qy_grid_inputs(qy_joiner *j);
qy_status qy_grid_outputs(qy_joiner *j);

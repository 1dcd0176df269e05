// What a job must obey: a target's file, the rules of each output format and a recipe, as layers in
// one vocabulary. No C code names a vendor.
#pragma once

#include "base/buffer.h"
#include "graph/graph.h"
#include "graph/group.h"

#define QY_RULES_VERSION 1 // of target files and recipes
#define QY_MAX_BITS 16
#define QY_MAX_BLOCK 65536

typedef struct {
    int weights, activations;
} qy_widths;

// Reads "w4a8".
qy_status qy_widths_parse(const char *text, qy_widths *out, qy_error *err);

typedef struct {
    const char *target;         // a built-in name or a path; NULL for the default
    qy_widths widths;           // zeros for the target's default
    int64_t block_size;         // 0 for none
    const char *recipe;         // a path, or NULL
    const char *const *formats; // names of the output formats; those without rules are passed over
    int n_formats;
} qy_rules_request;

typedef struct qy_rules qy_rules;

// The rules live in `arena`. Messages name the file and the line.
qy_status qy_rules_load(const qy_rules_request *request, qy_arena *arena, const qy_rules **out,
                        qy_error *err);

const char *qy_rules_target(const qy_rules *rules);
// What the target runs its fast operators on: "NPU", or, say, "integer kernels".
const char *qy_rules_device(const qy_rules *rules);
// Without one, the other operators fall back to kernels on the same CPU, and nothing is copied.
bool qy_rules_have_npu(const qy_rules *rules);
qy_widths qy_rules_widths(const qy_rules *rules);
bool qy_rules_offer(const qy_rules *rules, qy_widths widths);

// The bits of dialect.h.
unsigned qy_rules_dialect(const qy_rules *rules);

typedef enum { QY_NEITHER_SIDE, QY_INPUT_SIDE, QY_OUTPUT_SIDE, QY_BOTH_SIDES } qy_sides; // bits

// Widths that a search chose for the nodes of one name. It acts as a recipe's last rule would.
typedef struct {
    const char *node;
    qy_widths widths; // zeros for float
    qy_sides smooth;  // of a layer
    const qy_op *op;  // optional: it is only for this operator, and overrides a choice for all
} qy_choice;

// A recipe that gives what `rules` and the choices give together.
qy_status qy_recipe_write(const qy_rules *rules, const qy_choice *choices, int n_choices,
                          bool rotates, qy_buffer *out, qy_error *err);

// The built-in targets, by index until NULL is returned.
const char *qy_target_name(int index);
// The text of a target's file and its one-line summary, in `arena`.
qy_status qy_target_describe(const char *target, qy_arena *arena, const char **text,
                             const char **summary, qy_error *err);

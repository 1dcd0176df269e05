// What the rules say about one node or port. Each field is a key of docs/targets.md, and takes its
// value from the last rule that matches and gives that key.
#pragma once

#include "target/rules.h"

typedef enum {
    QY_INTEGER_ALWAYS,
    QY_INTEGER_PREFERRED, // unless there is float on both sides
    QY_INTEGER_OPTIONAL,  // unless only float follows
    QY_INTEGER_NEVER,
} qy_integer_support;

typedef enum { QY_SHARE_NEVER, QY_SHARE_LOSSLESS, QY_SHARE_ALWAYS } qy_sharing;
typedef enum { QY_ANY_SIGN, QY_SIGNED, QY_UNSIGNED, QY_SYMMETRIC } qy_signedness;
typedef enum { QY_NARROW_WEIGHTS, QY_FULL_WEIGHTS } qy_weight_kind;
typedef enum { QY_ANY_GRAIN, QY_PER_TENSOR, QY_PER_CHANNEL, QY_PER_BLOCK } qy_granularity;

// Bit i stands for qy_ops[i].
typedef struct {
    uint64_t words[4];
} qy_op_set;

bool qy_op_set_has(const qy_op_set *set, const qy_op *op);

typedef struct {
    // What the user wants.
    qy_widths widths;
    bool widths_chosen;  // the activations' width is a rule's or a choice's, not the whole job's
    bool weights_chosen; // likewise the weights'
    bool keep_float;
    qy_granularity granularity;
    int block_size;
    qy_calibrator calibrator;
    qy_range range; // of the output; lo == hi for none
    qy_sides smooth;

    // How the device computes.
    qy_integer_support integer;
    bool decompose, whole;
    bool dynamic; // a linear layer rounds its float input by rows, and gives floats
    qy_signedness activations;
    qy_weight_kind weights;
    int largest_weight; // as a code; 0 for what the width holds
    float min_scale;
    unsigned symmetric_operands; // bit i for operand i
    qy_granularity finest;
    int block_levels, bias_bits, accumulator_bits;
    qy_op_set fuses;
    bool fusable, moves_activations;
    bool scales_rows; // a lookup takes a table with several scales
    qy_sharing share;
    qy_qparams step; // of the output; a scale of 0 for none

    // Where it runs.
    bool npu, npu_floats, alone, fixed_shapes;
    const char *note; // why it is float or on the CPU, or a caveat; may be NULL
} qy_settings;

// For a node at the widths that the job and the recipe give it.
qy_settings qy_settings_for(const qy_rules *rules, const qy_node *node);
// For a node whose widths are known. Without a node, what holds for every operator.
qy_settings qy_settings_at(const qy_rules *rules, const qy_node *node, qy_widths widths);
// For a graph's input or output. Only the first part of the settings is meaningful.
qy_settings qy_settings_for_port(const qy_rules *rules, const qy_port *port, bool is_input);

// Why the settings keep a node in float, or NULL.
const char *qy_why_float(const qy_settings *settings);

// The formats that settings ask for. `operand` is -1 for the output.
qy_format qy_activation_format(const qy_settings *settings, int operand);
qy_format qy_weight_format(const qy_settings *settings);

// Whether a reader that asks for `wanted` can take a tensor in `format` as it is.
bool qy_format_serves(const qy_format *format, const qy_format *wanted);

// If the node breaks a limit, says which and returns true.
bool qy_breaks_limit(const qy_rules *rules, const qy_node *node, qy_widths widths, qy_buffer *why);

// Refuses a recipe with a rule that matches nothing in the graph, or that asks for what the target
// lacks.
qy_status qy_recipe_check(const qy_rules *rules, const qy_graph *graph, qy_error *err);

// Refuses widths that the target lacks, with the list of those that it has. An operator that is
// not `weighted`, like a port, needs only its activations' width.
qy_status qy_rules_require(const qy_rules *rules, qy_widths widths, bool weighted, qy_error *err);

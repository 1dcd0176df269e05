// Rules as they were read: private to this folder.
#pragma once

#include "target/condition.h"
#include "target/settings.h"
#include "target/source.h"
#include "target/yaml.h"

typedef enum { QY_TARGET_LAYER, QY_FORMAT_LAYER, QY_RECIPE_LAYER } qy_layer_kind;

// The selectors that take patterns.
typedef enum { QY_NAMES, QY_MODULES, QY_TYPES, QY_INPUTS, QY_OUTPUTS, QY_N_SELECTORS } qy_selector;

// A rule matches what all of its selectors match; absent selectors are NULL.
typedef struct {
    qy_layer_kind layer;
    const qy_yaml *yaml;
    const qy_yaml *op_names;
    qy_op_set ops;
    const qy_yaml *patterns[QY_N_SELECTORS];
    const qy_condition *when;
    const qy_yaml *formats; // the rule counts only for a job that writes one of these

    uint64_t given; // bit i for qy_keys[i]
    qy_settings values;
    QY_LIST(const qy_condition *) needs;
    bool forgets_limits;
    qy_op_set missing_kernels;
    const char *fails;
} qy_layer_rule;

// Every pair of widths from `least` to `most`.
typedef struct {
    qy_widths least, most;
} qy_width_span;

// One file.
typedef struct {
    qy_layer_kind kind;
    const char *path;
    qy_bytes bytes;
    const char *name, *summary, *device;
    const qy_yaml *extends;
    unsigned dialect;
    QY_LIST(qy_width_span) offers;
    qy_widths widths; // a recipe's, like its block size, stand in for absent options
    int block_size;
    bool fixes_rotation, rotates;
    QY_LIST(qy_layer_rule) rules;
} qy_layer;

struct qy_rules {
    const char *target, *device;
    unsigned dialect;
    const qy_rules_request *request; // while they are being loaded
    bool narrowed;                   // a format has a say in the widths
    qy_widths widths;
    int block_size;
    bool offered[QY_MAX_BITS + 1][QY_MAX_BITS + 1]; // by weights, then activations
    QY_LIST(const qy_layer_rule *) rules;
    const qy_layer *recipe; // or NULL
    qy_rules_source source;
};

// A key of a rule that sets a field of the settings.
typedef struct qy_key {
    const char *name;
    size_t offset, size;
    qy_status (*read)(const struct qy_key *key, const qy_yaml *value, void *field, qy_error *err);
    const char *const *words; // for an enum, in its order; NULL where a value has no word
    int least, most;          // for an integer; for an enum, `most` is its last value
} qy_key;

extern const qy_key qy_keys[]; // ends in a NULL name
extern const char *const qy_side_names[];

// Fills in a layer that has its kind, path and bytes. Messages start with the line.
qy_status qy_layer_read(qy_layer *layer, qy_arena *arena, qy_error *err);

// Readers of values that both files' and rules' keys have.
qy_status qy_read_text(const qy_yaml *yaml, const char **out, qy_error *err);
qy_status qy_read_flag(const qy_yaml *yaml, bool *out, qy_error *err);
qy_status qy_read_integer(const qy_yaml *yaml, int least, int most, int *out, qy_error *err);
qy_status qy_read_ops(const qy_yaml *yaml, qy_op_set *out, qy_error *err);

// Compares names as people vary them: ignoring letter case, and _ against - or nothing.
bool qy_same_word(const char *a, const char *b);

bool qy_rule_is_for_ports(const qy_layer_rule *rule);
bool qy_pattern_matches(const char *pattern, const char *name);
bool qy_matches_alias(const char *pattern, const qy_alias *aliases);
// Whether the pattern of a names, modules or types selector matches the node.
bool qy_pattern_selects(qy_selector selector, const char *pattern, const qy_node *node);
bool qy_rule_matches(const qy_layer_rule *rule, const qy_subject *subject);
bool qy_rule_names(const qy_layer_rule *rule, const qy_node *node); // in its `names`
bool qy_rule_matches_port(const qy_layer_rule *rule, const qy_port *port, bool is_input);

// The text of a built-in file, such as "litert" or "formats/tflite". No data if there is none.
qy_bytes qy_builtin_file(const char *name);

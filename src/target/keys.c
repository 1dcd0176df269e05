// The keys that set a field of the settings, and how each one's value is read.
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/nearest.h"
#include "ops/ops.h"
#include "target/layers.h"

bool qy_same_word(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "_-");
        b += strspn(b, "_-");
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
        if (!*a) return true;
    }
}

qy_status qy_read_text(const qy_yaml *yaml, const char **out, qy_error *err) {
    if (yaml->kind != QY_YAML_TEXT)
        return qy_yaml_fail(err, yaml, "expected a single value, not a list or a mapping");
    *out = yaml->text;
    return QY_OK;
}

qy_status qy_read_flag(const qy_yaml *yaml, bool *out, qy_error *err) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < QY_COUNT(words); i++) {
        if (!qy_same_word(yaml->text, words[i])) continue;
        *out = i % 2;
        return QY_OK;
    }
    return qy_yaml_fail(err, yaml, "expected true or false, not '%s'", yaml->text);
}

// A finite number, or a fraction such as 1/256.
static qy_status read_number(const qy_yaml *yaml, double *out, qy_error *err) {
    char *end;
    *out = strtod(yaml->text, &end);
    if (end != yaml->text && *end == '/') *out /= strtod(end + 1, &end);
    if (end != yaml->text && !*end && fabs(*out) <= FLT_MAX) return QY_OK;
    return qy_yaml_fail(err, yaml, "expected a number such as 0.5 or 1/256, not '%s'", yaml->text);
}

qy_status qy_read_integer(const qy_yaml *yaml, int least, int most, int *out, qy_error *err) {
    double x;
    if (read_number(yaml, &x, err) != QY_OK || x != floor(x) || x < least || x > most)
        return qy_yaml_fail(err, yaml, "expected a whole number from %d to %d, not '%s'", least,
                            most, yaml->text);
    *out = (int)x;
    return QY_OK;
}

// Sets of operators.

static const struct {
    const char *name;
    const qy_op *op;
} op_aliases[] = {
    {"gemm", &qy_op_linear},
    {"conv1d", &qy_op_conv},
    {"conv2d", &qy_op_conv},
    {"cat", &qy_op_concat},
    {"average_pool", &qy_op_avg_pool},
    {"global_average_pool", &qy_op_reduce_mean},
    {"batch_normalization", &qy_op_batch_norm},
    {"layer_normalization", &qy_op_layer_norm},
    {"instance_normalization", &qy_op_group_norm},
};

static bool is_called(const qy_op *op, const char *name) {
    if (qy_same_word(name, "selecting")) return op->traits & QY_SELECTS;
    if (qy_same_word(name, "views")) return op->traits & QY_VIEW;
    for (size_t i = 0; i < QY_COUNT(op_aliases); i++)
        if (op_aliases[i].op == op && qy_same_word(name, op_aliases[i].name)) return true;
    return qy_same_word(name, op->name);
}

static qy_status add_ops(const qy_yaml *name, qy_op_set *set, qy_error *err) {
    bool found = false;
    for (int i = 0; qy_ops[i]; i++) {
        if (!is_called(qy_ops[i], name->text)) continue;
        set->words[i / 64] |= UINT64_C(1) << i % 64;
        found = true;
    }
    if (found) return QY_OK;
    qy_nearest nearest = {.typed = name->text};
    for (int i = 0; qy_ops[i]; i++) qy_nearest_offer(&nearest, qy_ops[i]->name);
    return qy_yaml_fail(err, name, "there is no operator '%s'; did you mean '%s'?", name->text,
                        nearest.best);
}

qy_status qy_read_ops(const qy_yaml *yaml, qy_op_set *out, qy_error *err) {
    for (int i = 0; i < qy_yaml_count(yaml); i++) QY_TRY(add_ops(qy_yaml_item(yaml, i), out, err));
    return QY_OK;
}

bool qy_op_set_has(const qy_op_set *set, const qy_op *op) {
    for (int word = 0; word < (int)QY_COUNT(set->words); word++)
        for (uint64_t left = set->words[word]; left; left &= left - 1)
            if (qy_ops[word * 64 + __builtin_ctzll(left)] == op) return true;
    return false;
}

// The kinds of field.

static qy_status as_flag(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    (void)key;
    return qy_read_flag(value, field, err);
}

static qy_status as_text(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    (void)key;
    return qy_read_text(value, field, err);
}

static qy_status as_ops(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    (void)key;
    return qy_read_ops(value, field, err);
}

static qy_status as_integer(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    return qy_read_integer(value, key->least, key->most, field, err);
}

static qy_status as_word(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    qy_nearest nearest = {.typed = value->text};
    for (int i = 0; i <= key->most; i++) {
        if (!key->words[i]) continue;
        qy_nearest_offer(&nearest, key->words[i]);
        if (!qy_same_word(value->text, key->words[i])) continue;
        *(unsigned *)field = (unsigned)i;
        return QY_OK;
    }
    return qy_yaml_fail(err, value, "%s cannot be '%s'; did you mean '%s'?", key->name, value->text,
                        nearest.best);
}

static qy_status as_scale(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    double x;
    QY_TRY(read_number(value, &x, err));
    if (x != 0 && (x < 1e-20 || x > 1e20))
        return qy_yaml_fail(err, value, "%s is between 1e-20 and 1e20, or 0 for none", key->name);
    *(float *)field = (float)x;
    return QY_OK;
}

static qy_status as_range(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    double ends[2] = {0};
    if (value->kind == QY_YAML_LIST && value->items.count == 2)
        for (int i = 0; i < 2; i++) QY_TRY(read_number(value->items.at[i], &ends[i], err));
    const qy_range range = {(float)ends[0], (float)ends[1]};
    if (range.lo >= range.hi)
        return qy_yaml_fail(err, value, "%s takes [lowest, highest], such as [0, 6]", key->name);
    *(qy_range *)field = range;
    return QY_OK;
}

static qy_status as_operands(const qy_key *key, const qy_yaml *value, void *field, qy_error *err) {
    (void)key;
    for (int i = 0; i < qy_yaml_count(value); i++) {
        int operand;
        QY_TRY(qy_read_integer(qy_yaml_item(value, i), 0, QY_MAX_ROLES - 1, &operand, err));
        *(unsigned *)field |= 1U << operand;
    }
    return QY_OK;
}

static const char *const granularities[] = {NULL, "tensor", "channel", "block"};
static const char *const calibrators[] = {NULL, "minmax", "percentile", "mse", "entropy"};
const char *const qy_side_names[] = {"neither", "input", "output", "both"};
static const char *const supports[] = {"always", "preferred", "optional", "never"};
static const char *const activation_kinds[] = {NULL, "signed", "unsigned", "symmetric"};
static const char *const weight_kinds[] = {"narrow", "full"};
static const char *const sharings[] = {"never", "lossless", "always"};

#define FIELD(member) offsetof(qy_settings, member), sizeof(((qy_settings *)0)->member)
#define WORDS(list) as_word, list, .most = QY_COUNT(list) - 1

const qy_key qy_keys[] = {
    {"float", FIELD(keep_float), as_flag},
    {"granularity", FIELD(granularity), WORDS(granularities)},
    {"block_size", FIELD(block_size), as_integer, .most = QY_MAX_BLOCK},
    {"calibrator", FIELD(calibrator), WORDS(calibrators)},
    {"range", FIELD(range), as_range},
    {"smooth", FIELD(smooth), WORDS(qy_side_names)},
    {"integer", FIELD(integer), WORDS(supports)},
    {"decompose", FIELD(decompose), as_flag},
    {"dynamic", FIELD(dynamic), as_flag},
    {"whole_lstm", FIELD(whole), as_flag},
    {"activations", FIELD(activations), WORDS(activation_kinds)},
    {"weights", FIELD(weights), WORDS(weight_kinds)},
    {"largest_weight", FIELD(largest_weight), as_integer, .most = INT16_MAX},
    {"min_scale", FIELD(min_scale), as_scale},
    {"symmetric_operands", FIELD(symmetric_operands), as_operands},
    {"finest", FIELD(finest), WORDS(granularities)},
    {"block_levels", FIELD(block_levels), as_integer, .most = 256},
    {"bias_bits", FIELD(bias_bits), as_integer, .least = 32, .most = 64},
    {"accumulator_bits", FIELD(accumulator_bits), as_integer, .least = 32, .most = 64},
    {"fuses", FIELD(fuses), as_ops},
    {"fusable", FIELD(fusable), as_flag},
    {"scales_rows", FIELD(scales_rows), as_flag},
    {"moves_activations", FIELD(moves_activations), as_flag},
    {"share", FIELD(share), WORDS(sharings)},
    {"scale", FIELD(step.scale), as_scale},
    {"zero", FIELD(step.zero), as_integer, .least = INT16_MIN, .most = UINT16_MAX},
    {"npu", FIELD(npu), as_flag},
    {"npu_floats", FIELD(npu_floats), as_flag},
    {"alone", FIELD(alone), as_flag},
    {"fixed_shapes", FIELD(fixed_shapes), as_flag},
    {"note", FIELD(note), as_text},
    {0},
};

// Reads one file: a target, the rules of a format, or a recipe.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/nearest.h"
#include "target/dialect.h"
#include "target/layers.h"

// Widths.

// Reads "w4" or "w2..16" where `letter` is 'w'; leaves zeros where the text starts otherwise.
static bool scan_bits(const char **text, char letter, int *least, int *most) {
    if (tolower((unsigned char)**text) != letter) return true;
    char *end;
    const long from = strtol(*text + 1, &end, 10);
    const long to = strncmp(end, "..", 2) == 0 ? strtol(end + 2, &end, 10) : from;
    if (from < 2 || from > to || to > QY_MAX_BITS) return false;
    *text = end;
    *least = (int)from;
    *most = (int)to;
    return true;
}

static bool scan_span(const char *text, qy_width_span *span) {
    *span = (qy_width_span){0};
    return *text && scan_bits(&text, 'w', &span->least.weights, &span->most.weights) &&
           scan_bits(&text, 'a', &span->least.activations, &span->most.activations) && !*text;
}

// One of the two may be left out.
static bool scan_widths(const char *text, qy_widths *out) {
    qy_width_span span;
    if (strchr(text, '.') || !scan_span(text, &span)) return false;
    *out = span.least;
    return true;
}

qy_status qy_widths_parse(const char *text, qy_widths *out, qy_error *err) {
    if (scan_widths(text, out) && out->weights && out->activations) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "'%s' does not give widths; write the bits of weights and of activations, "
                   "each from 2 to %d, as in w4a8",
                   text, QY_MAX_BITS);
}

// Keys.

// Finds which of `count` names the key of entry `at` of a map is.
static qy_status find_key(const qy_yaml *map, int at, const char *const *names, int count, int *out,
                          qy_error *err) {
    const qy_yaml *key = map->items.at[at];
    for (int earlier = 0; earlier < at; earlier += 2)
        if (qy_same_word(map->items.at[earlier]->text, key->text))
            return qy_yaml_fail(err, key, "'%s' is given twice; start each rule with a dash",
                                key->text);
    for (*out = 0; *out < count; ++*out)
        if (qy_same_word(key->text, names[*out])) return QY_OK;
    qy_nearest nearest = {.typed = key->text};
    for (int i = 0; i < count; i++) qy_nearest_offer(&nearest, names[i]);
    return qy_yaml_fail(err, key, "there is no key '%s' here; did you mean '%s'?", key->text,
                        nearest.best);
}

// Rules.

enum {
    OPS = QY_N_SELECTORS,
    WHEN,
    FORMATS,
    BITS,
    NEEDS,
    FORGET_LIMITS,
    MISSING_KERNELS,
    FAILS,
    SOURCE,
    CONFIRMED,
    N_RULE_KEYS
};

static const char *const rule_keys[N_RULE_KEYS] = {
    "names", "modules", "types",     "inputs", "outputs",       "ops",
    "when",  "formats", "bits",      "needs",  "forget_limits", "missing_kernels",
    "fails", "source",  "confirmed",
};

static qy_status read_condition(const qy_yaml *yaml, qy_arena *arena, const qy_condition **out,
                                qy_error *err) {
    const char *text;
    QY_TRY(qy_read_text(yaml, &text, err));
    return qy_error_at(err, qy_condition_parse(text, arena, out, err), "line %d", yaml->line);
}

static qy_status read_needs(qy_layer_rule *rule, const qy_yaml *list, qy_arena *arena,
                            qy_error *err) {
    for (int i = 0; i < qy_yaml_count(list); i++) {
        const qy_condition *need;
        QY_TRY(read_condition(qy_yaml_item(list, i), arena, &need, err));
        QY_PUSH(rule->needs, arena, err, need);
    }
    return QY_OK;
}

static qy_status check_selector(const qy_yaml *list, const char *key, qy_error *err) {
    if (qy_yaml_count(list) == 0) return qy_yaml_fail(err, list, "'%s' is empty", key);
    for (int i = 0; i < qy_yaml_count(list); i++) {
        const char *text;
        QY_TRY(qy_read_text(qy_yaml_item(list, i), &text, err));
    }
    return QY_OK;
}

static qy_status check_formats(const qy_yaml *list, qy_error *err) {
    QY_TRY(check_selector(list, "formats", err));
    for (int i = 0; i < qy_yaml_count(list); i++) {
        const qy_yaml *item = qy_yaml_item(list, i);
        const char *name = item->text;
        if (!qy_same_word(name, "onnx") && !qy_same_word(name, "pt2") &&
            !qy_same_word(name, "tflite"))
            return qy_yaml_fail(err, item, "formats are onnx, pt2 and tflite, not '%s'", name);
    }
    return QY_OK;
}

static qy_status read_rule_key(qy_layer_rule *rule, int key, const qy_yaml *value, qy_arena *arena,
                               qy_error *err) {
    if (key >= N_RULE_KEYS) {
        const qy_key *setting = &qy_keys[key - N_RULE_KEYS];
        rule->given |= UINT64_C(1) << (key - N_RULE_KEYS);
        return setting->read(setting, value, (char *)&rule->values + setting->offset, err);
    }
    if (key <= OPS) QY_TRY(check_selector(value, rule_keys[key], err));
    switch (key) {
    case OPS: rule->op_names = value; return qy_read_ops(value, &rule->ops, err);
    case WHEN: return read_condition(value, arena, &rule->when, err);
    case FORMATS: rule->formats = value; return check_formats(value, err);
    case BITS:
        if (scan_widths(value->text, &rule->values.widths)) return QY_OK;
        return qy_yaml_fail(err, value,
                            "bits cannot be '%s'; write w4a8, w4 or a16, or else 'float: true'",
                            value->text);
    case NEEDS: return read_needs(rule, value, arena, err);
    case FORGET_LIMITS: return qy_read_flag(value, &rule->forgets_limits, err);
    case MISSING_KERNELS: return qy_read_ops(value, &rule->missing_kernels, err);
    case FAILS: return qy_read_text(value, &rule->fails, err);
    case SOURCE:
    case CONFIRMED: return QY_OK; // for people
    default: rule->patterns[key] = value; return QY_OK;
    }
}

static qy_status check_rule(const qy_layer_rule *rule, qy_error *err) {
    const qy_widths widths = rule->values.widths;
    const bool lacks = memcmp(&rule->missing_kernels, &(qy_op_set){0}, sizeof(qy_op_set)) != 0;
    const bool acts = lacks || rule->fails || rule->given || widths.weights || widths.activations ||
                      rule->needs.count || rule->forgets_limits;
    if (!acts)
        return qy_yaml_fail(err, rule->yaml,
                            "this rule sets nothing; give it bits, float or another setting");
    const bool for_nodes = rule->op_names || rule->when || rule->patterns[QY_NAMES] ||
                           rule->patterns[QY_MODULES] || rule->patterns[QY_TYPES];
    if (for_nodes && qy_rule_is_for_ports(rule))
        return qy_yaml_fail(err, rule->yaml,
                            "a rule is for nodes or for inputs and outputs; split this one");
    return QY_OK;
}

static qy_status read_rule(qy_layer_rule *rule, qy_arena *arena, qy_error *err) {
    const qy_yaml *map = rule->yaml;
    if (map->kind != QY_YAML_MAP)
        return qy_yaml_fail(err, map, "a rule has keys and values, as in {ops: conv, bits: w4a8}");
    const char *names[N_RULE_KEYS + 64];
    int count = N_RULE_KEYS;
    memcpy(names, rule_keys, sizeof rule_keys);
    for (const qy_key *key = qy_keys; key->name; key++) names[count++] = key->name;
    for (int at = 0; at < map->items.count; at += 2) {
        int key;
        QY_TRY(find_key(map, at, names, count, &key, err));
        QY_TRY(read_rule_key(rule, key, map->items.at[at + 1], arena, err));
    }
    return check_rule(rule, err);
}

// Files.

// A recipe may have the keys up to SOURCES, and other files those from VERSION.
enum {
    JOB_BITS,
    JOB_BLOCK_SIZE,
    JOB_ROTATION,
    VERSION,
    RULES,
    SUMMARY,
    SOURCES,
    NAME,
    DEVICE,
    EXTENDS,
    DIALECT,
    ONNX_DIALECT,
    WIDTHS
};

static const char *const file_keys[] = {
    "bits", "block_size", "rotation", "version", "rules", "summary", "sources",
    "name", "device",     "extends",  "pt2",     "onnx",  "widths",
};

static qy_status read_rules(qy_layer *layer, const qy_yaml *list, qy_arena *arena, qy_error *err) {
    for (int i = 0; i < qy_yaml_count(list); i++) {
        qy_layer_rule rule = {.layer = layer->kind, .yaml = qy_yaml_item(list, i)};
        QY_TRY(read_rule(&rule, arena, err));
        QY_PUSH(layer->rules, arena, err, rule);
    }
    return QY_OK;
}

static qy_status read_offers(qy_layer *layer, const qy_yaml *list, qy_arena *arena, qy_error *err) {
    for (int i = 0; i < qy_yaml_count(list); i++) {
        const qy_yaml *item = qy_yaml_item(list, i);
        qy_width_span span;
        if (!scan_span(item->text, &span) || !span.least.weights || !span.least.activations)
            return qy_yaml_fail(err, item, "widths look like w8a8 or w2..8a8, not '%s'",
                                item->text);
        QY_PUSH(layer->offers, arena, err, span);
    }
    return QY_OK;
}

// In the order of their bits.
static const char *const pt2_words[] = {
    "float_bias",    "planar",      "mean_as_sum", "mean_as_pool",
    "channels_last", "marked",      "unfused",     "bmm",
    "ungrouped",     "codes_first", NULL};
static const char *const onnx_words[] = {
    "gemm",     "blocked_gemm", "mean_as_pool", "flat_extremes", "unfused_clips", "instance_norms",
    "opset_19", "unsigned",     "unfolded",     "float_log",     "byte_weights",  NULL};

static qy_status read_dialect(qy_layer *layer, const qy_yaml *list, const char *format,
                              const char *const *words, unsigned first_bit, qy_error *err) {
    for (int i = 0; i < qy_yaml_count(list); i++) {
        const qy_yaml *item = qy_yaml_item(list, i);
        qy_nearest nearest = {0};
        QY_TRY(qy_read_text(item, &nearest.typed, err));
        size_t bit = 0;
        for (; words[bit] && !qy_same_word(item->text, words[bit]); bit++)
            qy_nearest_offer(&nearest, words[bit]);
        if (!words[bit])
            return qy_yaml_fail(err, item, "%s cannot be '%s'; did you mean '%s'?", format,
                                item->text, nearest.best);
        layer->dialect |= first_bit << bit;
    }
    return QY_OK;
}

static qy_status read_file_key(qy_layer *layer, int key, const qy_yaml *value, qy_arena *arena,
                               qy_error *err) {
    switch (key) {
    case JOB_BITS:
        return qy_error_at(err, qy_widths_parse(value->text, &layer->widths, err), "line %d",
                           value->line);
    case JOB_BLOCK_SIZE: return qy_read_integer(value, 0, QY_MAX_BLOCK, &layer->block_size, err);
    case JOB_ROTATION:
        layer->fixes_rotation = true;
        return qy_read_flag(value, &layer->rotates, err);
    case RULES: return read_rules(layer, value, arena, err);
    case SUMMARY: return qy_read_text(value, &layer->summary, err);
    case NAME: return qy_read_text(value, &layer->name, err);
    case DEVICE: return qy_read_text(value, &layer->device, err);
    case EXTENDS: layer->extends = value; return check_selector(value, "extends", err);
    case DIALECT: return read_dialect(layer, value, "pt2", pt2_words, QY_PT2_FLOAT_BIAS, err);
    case ONNX_DIALECT: return read_dialect(layer, value, "onnx", onnx_words, QY_ONNX_GEMM, err);
    case WIDTHS: return read_offers(layer, value, arena, err);
    default: return QY_OK; // the version comes first, and sources are for people
    }
}

// A newer file may have keys that we do not know, and its version is the better thing to report.
static qy_status check_version(const qy_yaml *map, qy_error *err) {
    for (int at = 0; at < map->items.count; at += 2) {
        if (!qy_same_word(map->items.at[at]->text, "version")) continue;
        int version;
        QY_TRY(qy_read_integer(map->items.at[at + 1], 1, INT32_MAX, &version, err));
        if (version > QY_RULES_VERSION)
            return qy_yaml_fail(err, map->items.at[at],
                                "version %d needs a newer Quantry; this one reads version %d",
                                version, QY_RULES_VERSION);
    }
    return QY_OK;
}

qy_status qy_layer_read(qy_layer *layer, qy_arena *arena, qy_error *err) {
    const qy_yaml *map;
    QY_TRY(qy_yaml_parse(layer->bytes, arena, &map, err));
    if (map->kind != QY_YAML_MAP || map->items.count == 0)
        return qy_yaml_fail(err, map, "expected 'version: %d', and 'rules:' with a list below it",
                            QY_RULES_VERSION);
    QY_TRY(check_version(map, err));
    const bool recipe = layer->kind == QY_RECIPE_LAYER;
    const int first = recipe ? JOB_BITS : VERSION, last = recipe ? SOURCES : WIDTHS;
    for (int at = 0; at < map->items.count; at += 2) {
        int key;
        QY_TRY(find_key(map, at, file_keys + first, last - first + 1, &key, err));
        QY_TRY(read_file_key(layer, first + key, map->items.at[at + 1], arena, err));
    }
    return QY_OK;
}

// Finds a job's files and stacks their rules: what the target extends, the target, the formats, the
// recipe.
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/nearest.h"
#include "target/layers.h"

static const char default_target[] = "onnxruntime";

enum { MAX_FILE_SIZE = 16 << 20 };

// Files.

static qy_status read_bytes(qy_layer *layer, qy_arena *arena, qy_error *err) {
    if (!layer->bytes.data) {
        qy_bytes mapped;
        QY_TRY(qy_file_map(layer->path, arena, &mapped, err));
        if (mapped.size > MAX_FILE_SIZE)
            return qy_fail(err, QY_OVER_LIMIT, "a file of rules has at most %d MB",
                           MAX_FILE_SIZE >> 20);
        layer->bytes = mapped;
    }
    return qy_layer_read(layer, arena, err);
}

// `builtin` has no data for a file on disk.
static qy_status open_layer(qy_layer_kind kind, const char *path, qy_bytes builtin, qy_arena *arena,
                            qy_layer **out, qy_error *err) {
    QY_NEW(*out, arena, 1, err);
    **out = (qy_layer){.kind = kind, .path = qy_strdup(arena, path), .bytes = builtin};
    if (!(*out)->path) return qy_no_memory(err);
    return qy_error_at(err, read_bytes(*out, arena, err), "%s", path);
}

static bool mentions(const char *text, const char *word) {
    for (; *text; text++)
        if (strncasecmp(text, word, strlen(word)) == 0) return true;
    return false;
}

// A name may be mistyped, or be that of a vendor or a tool, which a target's summary would have.
static qy_status guess_target(const char *name, qy_arena *arena, const char **meant,
                              qy_error *err) {
    qy_nearest nearest = {.typed = name};
    *meant = NULL;
    for (int i = 0; qy_target_name(i); i++) {
        const char *known = qy_target_name(i);
        qy_layer *layer;
        QY_TRY(open_layer(QY_TARGET_LAYER, known, qy_builtin_file(known), arena, &layer, err));
        if (!*meant && mentions(layer->summary, name)) *meant = known;
        qy_nearest_offer(&nearest, known);
    }
    if (!*meant && 2 * (size_t)nearest.distance <= strlen(name)) *meant = nearest.best;
    return QY_OK;
}

// A name that is not built in is a path, from the folder of the file `beside` if that is given.
static qy_status open_target(const char *name, const char *beside, qy_arena *arena, qy_layer **out,
                             qy_error *err) {
    const qy_bytes builtin = qy_builtin_file(name);
    if (builtin.data) return open_layer(QY_TARGET_LAYER, name, builtin, arena, out, err);

    const char *slash = beside && *name != '/' ? strrchr(beside, '/') : NULL;
    const char *path =
        slash ? qy_sprintf(arena, "%.*s/%s", (int)(slash - beside), beside, name) : name;
    if (!path) return qy_no_memory(err);
    if (strpbrk(name, "./") || access(path, F_OK) == 0)
        return open_layer(QY_TARGET_LAYER, path, builtin, arena, out, err);

    const char *meant;
    QY_TRY(guess_target(name, arena, &meant, err));
    if (!meant)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "there is no target '%s'; `quantry targets` lists them", name);
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "there is no target '%s'; did you mean '%s'? `quantry targets` lists them", name,
                   meant);
}

// Widths.

static bool layer_offers(const qy_layer *layer, int weights, int activations) {
    for (int i = 0; i < layer->offers.count; i++) {
        const qy_width_span *span = &layer->offers.at[i];
        if (weights >= span->least.weights && weights <= span->most.weights &&
            activations >= span->least.activations && activations <= span->most.activations)
            return true;
    }
    return false;
}

// A target's widths replace those of the file that it extends; a format's only narrow them.
static void take_offers(qy_rules *rules, const qy_layer *layer) {
    if (layer->offers.count == 0) return;
    const bool replace = layer->kind == QY_TARGET_LAYER;
    for (int w = 0; w <= QY_MAX_BITS; w++)
        for (int a = 0; a <= QY_MAX_BITS; a++)
            rules->offered[w][a] = (replace || rules->offered[w][a]) && layer_offers(layer, w, a);
    if (replace) rules->widths = layer->offers.at[0].least;
}

bool qy_rules_offer(const qy_rules *rules, qy_widths widths) {
    return widths.weights >= 0 && widths.weights <= QY_MAX_BITS && widths.activations >= 0 &&
           widths.activations <= QY_MAX_BITS && rules->offered[widths.weights][widths.activations];
}

qy_status qy_rules_require(const qy_rules *rules, qy_widths widths, bool weighted, qy_error *err) {
    for (int w = 2; !weighted && w <= QY_MAX_BITS; w++)
        if (qy_rules_offer(rules, (qy_widths){w, widths.activations})) return QY_OK;
    if (qy_rules_offer(rules, widths)) return QY_OK;
    char list[400] = "";
    size_t used = 0;
    for (int a = 0; a <= QY_MAX_BITS; a++)
        for (int w = 0; w <= QY_MAX_BITS; w++)
            if (rules->offered[w][a] && used < sizeof list)
                used += (size_t)snprintf(list + used, sizeof list - used, "%sw%da%d",
                                         used ? ", " : "", w, a);
    return qy_fail(err, QY_INVALID_ARGUMENT, "%s%s has no w%da%d; it has %s", rules->target,
                   rules->narrowed ? ", in this output format," : "", widths.weights,
                   widths.activations, used ? list : "no widths at all");
}

// Stacking.

static qy_status note_source(qy_rules_source *source, const qy_layer *layer, qy_arena *arena,
                             qy_error *err) {
    const bool is_recipe = layer->kind == QY_RECIPE_LAYER;
    if (!is_recipe && qy_builtin_file(layer->path).data) return QY_OK;
    qy_buffer text = qy_buffer_make(arena->allocator);
    if (layer->extends) qy_yaml_print(layer->extends, &text);
    for (int i = 0; i < layer->rules.count; i++) qy_yaml_print(layer->rules.at[i].yaml, &text);
    uint64_t *hash = is_recipe ? &source->recipe : &source->target;
    *hash = qy_hash(*hash + QY_HASH_SEED, text.data, text.size);
    source->fixes_ranges = is_recipe && strstr(qy_buffer_text(&text), "range");
    const qy_status status = qy_buffer_status(&text, err);
    qy_buffer_destroy(&text);
    return status;
}

static bool is_for_these_formats(const qy_layer_rule *rule, const qy_rules_request *request) {
    for (int i = 0; rule->formats && i < qy_yaml_count(rule->formats); i++) {
        const char *name = qy_yaml_item(rule->formats, i)->text;
        if (request->n_formats == 0 && qy_same_word(name, "onnx")) return true;
        for (int k = 0; k < request->n_formats; k++)
            if (qy_same_word(name, request->formats[k])) return true;
    }
    return !rule->formats;
}

static qy_status stack(qy_rules *rules, const qy_layer *layer, qy_arena *arena, qy_error *err) {
    QY_TRY(note_source(&rules->source, layer, arena, err));
    if (layer->device) rules->device = layer->device;
    rules->dialect |= layer->dialect;
    rules->narrowed |= layer->kind == QY_FORMAT_LAYER && layer->offers.count;
    take_offers(rules, layer);
    for (int i = 0; i < layer->rules.count; i++)
        if (is_for_these_formats(&layer->rules.at[i], rules->request))
            QY_PUSH(rules->rules, arena, err, &layer->rules.at[i]);
    return QY_OK;
}

// Stacks what `layer` extends, and then itself. `n_files` counts all that a target takes, which
// ends a circle too.
static qy_status stack_extended(qy_rules *rules, const qy_layer *layer, int *n_files,
                                qy_arena *arena, qy_error *err) {
    for (int i = 0; layer->extends && i < qy_yaml_count(layer->extends); i++) {
        const qy_yaml *name = qy_yaml_item(layer->extends, i);
        if (++*n_files > QY_MAX_NESTING)
            return qy_fail(err, QY_OVER_LIMIT,
                           "%s: line %d: more than %d files extend each other; is it a circle?",
                           layer->path, name->line, QY_MAX_NESTING);
        qy_layer *base;
        QY_TRY_AT(open_target(name->text, layer->path, arena, &base, err), err, "%s: line %d",
                  layer->path, name->line);
        base->kind = layer->kind;
        for (int r = 0; r < base->rules.count; r++) base->rules.at[r].layer = layer->kind;
        QY_TRY(stack_extended(rules, base, n_files, arena, err));
    }
    return stack(rules, layer, arena, err);
}

static qy_status stack_target(qy_rules *rules, const char *name, qy_arena *arena, qy_error *err) {
    qy_layer *target;
    int n_files = 1;
    QY_TRY(open_target(name, NULL, arena, &target, err));
    QY_TRY(stack_extended(rules, target, &n_files, arena, err));
    rules->target = target->name ? target->name : target->path;
    if (rules->widths.weights) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "%s: a target lists its widths, as in 'widths: [w8a8]', or extends another",
                   target->path);
}

static qy_status stack_format(qy_rules *rules, const char *format, qy_arena *arena, qy_error *err) {
    char name[64];
    snprintf(name, sizeof name, "formats/%s", format);
    const qy_bytes builtin = qy_builtin_file(name);
    if (!builtin.data) return QY_OK;
    qy_layer *layer;
    int n_files = 1;
    QY_TRY(open_layer(QY_FORMAT_LAYER, name, builtin, arena, &layer, err));
    return stack_extended(rules, layer, &n_files, arena, err);
}

static qy_status stack_recipe(qy_rules *rules, const char *path, qy_arena *arena, qy_error *err) {
    qy_layer *recipe;
    QY_TRY(open_layer(QY_RECIPE_LAYER, path, (qy_bytes){0}, arena, &recipe, err));
    rules->recipe = recipe;
    rules->block_size = recipe->block_size;
    rules->source.fixes_rotation = recipe->fixes_rotation;
    rules->source.rotates = recipe->rotates;
    if (recipe->widths.weights) rules->widths = recipe->widths;
    return stack(rules, recipe, arena, err);
}

// Whether some layer could have blocks, as far as the widths tell.
static bool offers_blocks(const qy_rules *rules) {
    const qy_subject subject = {.widths = rules->widths, .block_size = rules->block_size};
    bool offered = false;
    for (int i = 0; i < rules->rules.count; i++) {
        const qy_layer_rule *rule = rules->rules.at[i];
        if (rule->values.finest != QY_PER_BLOCK || rule->layer == QY_FORMAT_LAYER) continue;
        offered |=
            rules->recipe || !rule->when || qy_condition_test(rule->when, &subject) != QY_FAILS;
    }
    return offered;
}

static qy_status take_options(qy_rules *rules, const qy_rules_request *request, qy_error *err) {
    if (request->widths.weights) rules->widths = request->widths;
    QY_TRY(qy_rules_require(rules, rules->widths, true, err));
    if (request->block_size < 0 || request->block_size > QY_MAX_BLOCK)
        return qy_fail(err, QY_INVALID_ARGUMENT, "a block size is from 1 to %d", QY_MAX_BLOCK);
    if (request->block_size) rules->block_size = (int)request->block_size;
    rules->source.block_size = rules->block_size;
    if (rules->block_size && !offers_blocks(rules))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "%s has no per-block weights at w%da%d; leave out the block size",
                       rules->target, rules->widths.weights, rules->widths.activations);
    return QY_OK;
}

qy_status qy_rules_load(const qy_rules_request *request, qy_arena *arena, const qy_rules **out,
                        qy_error *err) {
    qy_rules *rules;
    QY_NEW(rules, arena, 1, err);
    rules->device = "NPU";
    rules->request = request;
    QY_TRY(stack_target(rules, request->target ? request->target : default_target, arena, err));
    for (int i = 0; i < request->n_formats; i++)
        QY_TRY(stack_format(rules, request->formats[i], arena, err));
    if (request->recipe) QY_TRY(stack_recipe(rules, request->recipe, arena, err));
    QY_TRY(take_options(rules, request, err));
    rules->request = NULL;
    *out = rules;
    return QY_OK;
}

const char *qy_rules_target(const qy_rules *rules) { return rules->target; }
const char *qy_rules_device(const qy_rules *rules) { return rules->device; }
bool qy_rules_have_npu(const qy_rules *rules) { return strcmp(rules->device, "NPU") == 0; }
qy_widths qy_rules_widths(const qy_rules *rules) { return rules->widths; }
qy_rules_source qy_rules_source_of(const qy_rules *rules) { return rules->source; }
unsigned qy_rules_dialect(const qy_rules *rules) { return rules->dialect; }

qy_status qy_target_describe(const char *target, qy_arena *arena, const char **text,
                             const char **summary, qy_error *err) {
    qy_layer *layer;
    QY_TRY(open_target(target, NULL, arena, &layer, err));
    *summary = layer->summary ? layer->summary : "";
    *text = qy_strndup(arena, (const char *)layer->bytes.data, layer->bytes.size);
    return *text ? QY_OK : qy_no_memory(err);
}

// The JSON of names, arguments, tensor records and nodes.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "formats/pt2/write/writer.h"

// Python's keywords, and the names that the code generated from a program has in view.
static const char reserved[] =
    " False None True and as assert async await break class continue def del elif else except"
    " finally for from global if import in is lambda nonlocal not or pass raise return try while"
    " with yield self torch math operator device inf nan pytree fx_pytree output ";

const char *pt2_claim(pt2_writer *w, const char *wanted) {
    wanted += strspn(wanted, "/.");
    const bool needs_lead = !isalpha((unsigned char)*wanted) && *wanted != '_';
    char *name = pt2_got(w->b, qy_sprintf(w->scratch, " %s%s ", needs_lead ? "x" : "", wanted));
    if (!name) return "";
    const size_t last = strlen(name) - 1;
    for (size_t i = 1; i < last; i++)
        if (!isascii(name[i]) || !isalnum((unsigned char)name[i])) name[i] = '_';
    if (strncmp(name, " __", 3) == 0) name[1] = 'x'; // which Python would mangle
    name[last] = strstr(reserved, name) ? '_' : 0;
    const char *claimed = "";
    if (w->b->status == QY_OK)
        w->b->status = qy_map_claim(&w->names, w->scratch, name + 1, &claimed, w->b->err);
    return w->b->status == QY_OK ? claimed : "";
}

void pt2_append(pt2_writer *w, json_t *array, json_t *item) {
    if (json_array_append_new(array, item) != 0) pt2_got(w->b, NULL);
}

void pt2_put(pt2_writer *w, json_t *object, const char *key, json_t *item) {
    if (json_object_set_new(object, key, item) != 0) pt2_got(w->b, NULL);
}

json_t *pt2_tensor_arg(const char *name) {
    return name ? json_pack("{s:{s:s}}", "as_tensor", "name", name)
                : json_pack("{s:b}", "as_none", true);
}

json_t *pt2_int_arg(int64_t number) { return json_pack("{s:I}", "as_int", (json_int_t)number); }

json_t *pt2_ints_arg(const int64_t *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        if (json_array_append_new(list, json_integer(numbers[i])) == 0) continue;
        json_decref(list);
        return NULL;
    }
    return json_pack("{s:o}", "as_ints", list);
}

json_t *pt2_float_arg(double number) {
    if (isfinite(number)) return json_pack("{s:f}", "as_float", number);
    return json_pack("{s:s}", "as_float",
                     isnan(number) ? "NaN"
                     : number > 0  ? "Infinity"
                                   : "-Infinity");
}

json_t *pt2_bool_arg(bool truth) { return json_pack("{s:b}", "as_bool", truth); }
json_t *pt2_string_arg(const char *text) { return json_pack("{s:s}", "as_string", text); }

json_t *pt2_dtype_arg(qy_dtype dtype) {
    return json_pack("{s:i}", "as_scalar_type", pt2_dtype_code(dtype));
}

// Results are recorded as contiguous. PyTorch derives their true strides when it next traces.
static json_t *new_type_record(pt2_writer *w, const pt2_type *type) {
    enum { STRIDED = 7 };
    const qy_perm order = type->channels_last ? qy_perm_channels_last(type->rank)
                                              : qy_perm_swapping(type->rank, 0, 0);
    pt2_dim strides[QY_MAX_RANK], stride = {1};
    for (int i = type->rank - 1; i >= 0; i--) {
        strides[order.axis[i]] = stride;
        stride = pt2_times(w, stride, type->dim[order.axis[i]]);
    }
    json_t *record =
        json_pack("{s:i, s:[], s:b, s:{s:s, s:n}, s:[], s:{s:i}, s:i}", "dtype",
                  pt2_dtype_code(type->dtype), "sizes", "requires_grad", false, "device", "type",
                  "cpu", "index", "strides", "storage_offset", "as_int", 0, "layout", STRIDED);
    for (int axis = 0; axis < type->rank; axis++) {
        pt2_append(w, pt2_at(record, "sizes"), pt2_dim_record(type->dim[axis]));
        pt2_append(w, pt2_at(record, "strides"), pt2_dim_record(strides[axis]));
    }
    return record;
}

// Most tensors have the type of another, and share its record.
json_t *pt2_type_record(pt2_writer *w, const pt2_type *type) {
    const char *key = qy_sprintf(w->scratch, "%d %d", type->dtype, type->channels_last);
    for (int axis = 0; key && axis < type->rank; axis++) {
        const pt2_dim dim = type->dim[axis];
        key = qy_sprintf(w->scratch, "%s %" PRId64 "%s", key, dim.size,
                         dim.expression ? dim.expression : "");
    }
    json_t *record = key ? qy_map_get(&w->records, key) : NULL;
    if (!key || record || w->b->status != QY_OK) return json_incref(record);
    record = new_type_record(w, type);
    if (!qy_builder_note(w->b, pt2_own(record, w->scratch, w->b->err))) return NULL;
    w->b->status = qy_map_put(&w->records, w->scratch, key, record, w->b->err);
    return json_incref(record);
}

json_t *pt2_declare(pt2_writer *w, const char *name, const pt2_type *type) {
    pt2_put(w, pt2_at(w->graph, "tensor_values"), name, pt2_type_record(w, type));
    return pt2_tensor_arg(name);
}

json_t *pt2_quoted(pt2_writer *w, json_t *json) {
    qy_bytes text = {0};
    if (pt2_got(w->b, json) && w->b->status == QY_OK)
        w->b->status = pt2_print(json, w->scratch, &text, w->b->err);
    json_decref(json);
    return json_string((const char *)text.data);
}

// Backends pick nodes by module, so the path from the model down is kept.
static json_t *module_stack(pt2_writer *w, const qy_scope *scope) {
    const char *stack = "";
    for (int depth = 0; scope && stack && depth < QY_MAX_NESTING; depth++, scope = scope->parent)
        stack = qy_sprintf(w->scratch, ";L__self__%s,%s,%s%s", scope->path, scope->path,
                           scope->type, stack);
    return stack ? json_sprintf("L__self__,,torch.nn.modules.module.Module%s", stack) : NULL;
}

// Whether it leads to a grid, perhaps through the rest of its cluster, or from a grid to integers.
static bool is_in_cluster(const qy_node *node) {
    enum { LONGEST_CLUSTER = 8 };
    const qy_value *x = node->in[0], *y = node->out[0];
    for (int i = 0; i < LONGEST_CLUSTER && y && !y->grid; i++) {
        const qy_use *use = qy_sole_use(y);
        y = use && use->node->op != &qy_op_requantize ? use->node->out[0] : NULL;
    }
    return (y && y->grid) || (x->grid && !qy_is_float(node->out[0]->dtype));
}

// Some backends take only the nodes that their own quantizer has marked.
static json_t *metadata_of(pt2_writer *w, const char *signature, const char *name) {
    const qy_node *node = w->node;
    json_t *metadata =
        json_pack("{s:o}", "nn_module_stack", module_stack(w, node ? node->scope : NULL));
    if (!node || strncmp(signature, "aten.", 5) != 0) return metadata;
    json_t *original = strcmp(node->name, name) != 0 ? json_string(node->name) : NULL;
    const bool marked = w->options->dialect & QY_PT2_MARKED && is_in_cluster(node);
    json_t *mark = marked ? pt2_got(w->b, json_pack("{s:b}", "quantized", true)) : NULL;
    json_t *custom =
        json_pack("{s:o*, s:o*}", PT2_CUSTOM_KEY, original, "_arm_annotation_info", mark);
    pt2_put(w, metadata, "custom", pt2_quoted(w, custom));
    return metadata;
}

static json_t *named_arguments(pt2_writer *w, const char *parameters, json_t *const *args,
                               int count) {
    enum { POSITIONAL = 1, KEYWORD = 2 };
    json_t *list = json_array();
    int kind = POSITIONAL;
    for (int i = 0; i < count; i++) {
        const size_t gap = strspn(parameters, "(, *");
        if (memchr(parameters, '*', gap)) kind = KEYWORD;
        parameters += gap;
        const size_t length = strcspn(parameters, ",)");
        pt2_append(w, list,
                   json_pack("{s:s%, s:o, s:i}", "name", parameters, length, "arg", args[i], "kind",
                             kind));
        parameters += length;
    }
    return list;
}

static const char *first_name(const json_t *results) {
    const json_t *first = json_array_get(results, 0);
    return pt2_text(json_object_iter_value(json_object_iter((json_t *)first)),
                    pt2_at(first, "as_tensor") ? "name" : "as_name");
}

void pt2_add_call(pt2_writer *w, const char *signature, json_t *results, json_t *const *args,
                  int count) {
    // An ATen operator has a namespace, a name and an overload; Python's own have two parts.
    const size_t length = strcspn(signature, "(");
    const char *dot = strchr(signature, '.');
    const bool is_python = !memchr(dot + 1, '.', length - (size_t)(dot + 1 - signature));
    const char *name =
        json_array_size(results) == 1 ? first_name(results) : pt2_claim(w, "results");
    json_t *target = json_sprintf("%s%.*s", is_python ? "" : "torch.ops.", (int)length, signature);
    json_t *inputs = named_arguments(w, signature + length, args, count);
    json_t *metadata = metadata_of(w, signature, name);
    pt2_append(w, pt2_at(w->graph, "nodes"),
               json_pack("{s:s, s:o, s:o, s:o, s:o}", "name", name, "target", target, "inputs",
                         inputs, "outputs", results, "metadata", metadata));
}

const char *pt2_call(pt2_writer *w, const char *signature, const char *name, const pt2_type *type,
                     json_t *const *args, int count) {
    if (!name) {
        const char *word = strchr(signature, '.') + 1;
        const char *wanted = pt2_got(w->b, qy_strndup(w->scratch, word, strcspn(word, ".(")));
        name = wanted ? pt2_claim(w, wanted) : "";
    }
    pt2_add_call(w, signature, json_pack("[o]", pt2_declare(w, name, type)), args, count);
    return name;
}

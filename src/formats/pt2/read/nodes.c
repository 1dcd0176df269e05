// Walks a graph's nodes: finds each one's row, runs it, and names and checks its results.
#include <string.h>

#include "formats/pt2/pt2.h"
#include "formats/pt2/read/reader.h"

static const pt2_row *const tables[] = {
    pt2_elementwise_rows, pt2_layer_rows,   pt2_picture_rows,  pt2_norm_rows,      pt2_view_rows,
    pt2_indexing_rows,    pt2_factory_rows, pt2_sequence_rows, pt2_quantized_rows,
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *without_prefix(const char *text, const char *prefix) {
    return starts_with(text, prefix) ? text + strlen(prefix) : text;
}

static bool cut_suffix(char *text, const char *suffix) {
    const size_t length = strlen(text), cut = strlen(suffix);
    if (length <= cut || strcmp(text + length - cut, suffix) != 0) return false;
    text[length - cut] = 0;
    return true;
}

// Results are listed one by one, or as a single list.
static const json_t *results(const pt2_reader *r) {
    const json_t *outputs = pt2_at(r->node, "outputs");
    const json_t *list = pt2_at(json_array_get(outputs, 0), "as_tensors");
    return list ? list : outputs;
}

int pt2_count_results(const pt2_reader *r) { return pt2_length(results(r)); }

static const char *result_name(const pt2_reader *r, int index) {
    return pt2_name_of(pt2_item(results(r), index));
}

static const json_t *declared_as(const pt2_reader *r, const char *name) {
    return name ? json_object_get(pt2_at(r->frame->graph, "tensor_values"), name) : NULL;
}

const json_t *pt2_declared_result(const pt2_reader *r, int index) {
    return declared_as(r, result_name(r, index));
}

void pt2_define(pt2_reader *r, const char *name, pt2_tensor *tensor) {
    if (!name || !tensor || r->b->status != QY_OK) return;
    if (!tensor->declared) tensor->declared = declared_as(r, name);
    r->b->status = qy_map_put(&r->frame->tensors, r->scratch, name, tensor, r->b->err);
}

// The file says what PyTorch computed, so a lowering that means something else is caught here.
static void check_shape(pt2_reader *r, const json_t *declared, const qy_value *value) {
    qy_shape want = {.rank = pt2_declared_rank(declared)}, got = value->shape;
    for (int axis = 0; axis < want.rank; axis++) {
        want.dim[axis] = pt2_declared_size(declared, axis);
        if (want.dim[axis] < 0) got.dim[axis] = -1;
    }
    if (declared && !qy_shape_equal(&want, &got))
        (void)pt2_reject(r->b, "gives shape %s where the file declares %s",
                         qy_shape_text(&value->shape).text, qy_shape_text(&want).text);
}

void pt2_give(pt2_reader *r, int index, pt2_tensor *result) {
    const char *name = result_name(r, index);
    if (!name || !result) return;
    qy_value *value = result->value;
    if (value) check_shape(r, declared_as(r, name), value);
    const bool is_new = value && value->producer && strcmp(value->name, r->b->name) == 0;
    if (is_new && pt2_count_results(r) > 1) qy_set_name(r->b, value, name);
    pt2_define(r, name, result);
}

static qy_dtype result_dtype(pt2_reader *r) {
    const json_t *result = pt2_item(results(r), 0);
    qy_dtype dtype = pt2_at(result, "as_sym_int")    ? QY_I64
                     : pt2_at(result, "as_sym_bool") ? QY_BOOL
                                                     : QY_F32;
    if (r->declared && !pt2_dtype_of(pt2_at(r->declared, "dtype"), &dtype))
        (void)pt2_refuse(r->b, "the result is complex, or of an 8-bit float type");
    if (json_array_size(pt2_at(r->declared, "sizes")) > QY_MAX_RANK)
        (void)pt2_refuse(r->b, "the result is over the limit of %d axes", QY_MAX_RANK);
    return qy_is_float(dtype) ? QY_F32 : dtype;
}

// Commas also occur inside brackets, as in "blocks.slice(None, 2, None).0".
static size_t field_length(const char *text) {
    size_t length = 0;
    for (int depth = 0; text[length] && (depth > 0 || text[length] != ','); length++) {
        depth += text[length] == '(' || text[length] == '[';
        depth -= text[length] == ')' || text[length] == ']';
    }
    return length;
}

// An entry is "key,path,type". The model itself, whose path is empty, gets no scope.
static const qy_scope *enter_scope(pt2_reader *r, const qy_scope *parent, const char *entry) {
    qy_scope *scope = qy_map_get(&r->scopes, entry);
    if (scope) return scope;
    const char *path = entry + field_length(entry);
    const size_t length = *path ? field_length(++path) : 0;
    if (length == 0 || !path[length]) return parent;

    qy_arena *arena = &r->b->graph->arena;
    scope = qy_builder_alloc(r->b, 1, sizeof *scope);
    if (!scope) return NULL;
    scope->path = pt2_got(r->b, qy_strndup(arena, path, length));
    scope->type = pt2_got(r->b, qy_strdup(arena, path + length + 1));
    scope->parent = parent;
    if (r->b->status == QY_OK)
        r->b->status = qy_map_put(&r->scopes, r->scratch, entry, scope, r->b->err);
    return r->b->status == QY_OK ? scope : NULL;
}

static const qy_scope *read_scope(pt2_reader *r) {
    char *stack =
        pt2_got(r->b, qy_strdup(r->scratch, pt2_text(r->node, "metadata.nn_module_stack")));
    const qy_scope *scope = NULL;
    char *rest = NULL;
    for (char *entry = stack ? strtok_r(stack, ";", &rest) : NULL; entry;
         entry = strtok_r(NULL, ";", &rest))
        scope = enter_scope(r, scope, entry);
    return scope;
}

json_t *pt2_custom(pt2_reader *r, const json_t *metadata) {
    json_t *custom = json_loads(pt2_text(metadata, "custom"), 0, NULL);
    if (!custom || !qy_builder_note(r->b, pt2_own(custom, r->scratch, r->b->err))) return NULL;
    return pt2_at(custom, PT2_CUSTOM_KEY);
}

// Before torch 2.10 a node is known only by its result.
static const char *node_name(pt2_reader *r) {
    const char *original = json_string_value(pt2_custom(r, pt2_at(r->node, "metadata")));
    if (original) return original;
    const char *name = pt2_text(r->node, "name");
    return *name || !result_name(r, 0) ? name : result_name(r, 0);
}

// "torch.ops.aten.relu_.default" is "relu_" to the tables, and "torch.ops.x.y.default" is "x.y".
// Arithmetic on sizes, such as "_operator.add", is listed in full.
static char *row_name(pt2_reader *r, const char *target) {
    const char *qualified = without_prefix(target, "torch.ops.");
    const char *name = without_prefix(qualified, "aten."), *overload = strrchr(name, '.');
    if (qualified == target || !overload) overload = name + strlen(name);
    return pt2_got(r->b, qy_strndup(r->scratch, name, (size_t)(overload - name)));
}

const char *pt2_operator_at(size_t index, const qy_op **op) {
    *op = NULL;
    for (size_t i = 0; i < QY_COUNT(tables); i++)
        for (const pt2_row *row = tables[i]; row->name; row++)
            if (index-- == 0) return row->name;
    return NULL;
}

static void index_rows(pt2_reader *r) {
    for (size_t i = 0; i < QY_COUNT(tables); i++)
        for (const pt2_row *row = tables[i]; row->name && r->b->status == QY_OK; row++)
            r->b->status = qy_map_put(&r->rows, r->scratch, row->name, (void *)row, r->b->err);
}

// `copies` is set for such as "view_copy": a view's values, in storage of their own.
static const pt2_row *find_row(pt2_reader *r, char *name, bool *in_place, bool *copies) {
    const pt2_row *row = qy_map_get(&r->rows, name);
    *in_place = !row && cut_suffix(name, "_");
    *copies = !row && !*in_place && cut_suffix(name, "_copy");
    if (!row) row = qy_map_get(&r->rows, name);
    return row && *copies && !row->view ? NULL : row;
}

static void run_view(pt2_reader *r, bool copies) {
    pt2_tensor *source = copies ? pt2_fresh(r, pt2_value(r, r->self)) : r->self;
    if (!source) return;
    source->declared = r->self->declared;
    pt2_give(r, 0, r->row->view(r, source));
}

static void run_row(pt2_reader *r, pt2_tensor *written) {
    qy_value *x = r->row->map ? pt2_value(r, r->self) : NULL;
    if (r->b->status != QY_OK) return;
    qy_value *result = qy_cast(r->b, r->row->map ? r->row->map(r, x) : r->row->make(r), r->dtype);
    if (!result) return;
    if (written) pt2_assign(r, written, result);
    pt2_give(r, 0, written ? written : pt2_fresh(r, result));
}

// torch.no_grad() and torch.autocast() blocks are nested graphs, whose operands follow them.
static void run_block(pt2_reader *r) {
    const json_t *node = r->node;
    const int n_args = (int)json_array_size(pt2_at(node, "inputs"));
    int at = 0;
    while (at < n_args && !pt2_at(pt2_arg_at(r, at), "as_graph")) at++;
    pt2_frame *outer = r->frame;
    pt2_frame inner = {pt2_at(pt2_arg_at(r, at), "as_graph.graph"), .depth = outer->depth + 1};
    if (inner.depth > QY_MAX_NESTING)
        (void)qy_builder_fail(r->b, QY_OVER_LIMIT, "blocks nest over the limit of %d",
                              QY_MAX_NESTING);

    const json_t *inputs = pt2_at(inner.graph, "inputs"), *outputs = pt2_at(inner.graph, "outputs");
    for (int i = 0; i < pt2_length(inputs); i++) {
        pt2_tensor *operand = pt2_tensor_of(r, pt2_arg_at(r, at + 1 + i));
        r->frame = &inner;
        pt2_define(r, pt2_name_of(pt2_item(inputs, i)), operand);
        r->frame = outer;
    }
    r->frame = &inner;
    pt2_lower_nodes(r);
    r->node = node;
    for (int i = 0; i < pt2_count_results(r); i++) {
        r->frame = &inner;
        pt2_tensor *result = result_name(r, i) ? pt2_tensor_of(r, pt2_item(outputs, i)) : NULL;
        r->frame = outer;
        pt2_define(r, result_name(r, i), result);
    }
    r->frame = outer;
}

static bool is_block(const char *target) {
    return strcmp(target, "torch.ops.higher_order.wrap_with_set_grad_enabled") == 0 ||
           strcmp(target, "torch.ops.higher_order.wrap_with_autocast") == 0;
}

// A node without results is there for what it checks, unless it is a stranger that gets tensors.
static bool only_checks(const pt2_reader *r, const char *target) {
    return !result_name(r, 0) && (starts_with(target, "torch.ops.aten._assert") ||
                                  starts_with(target, "torch.ops.aten.sym_constrain") ||
                                  starts_with(target, "torch.ops.profiler.") || !pt2_arg_at(r, 0));
}

static void locate_error(pt2_reader *r, const char *target) {
    const qy_builder *b = r->b;
    target = without_prefix(target, "torch.ops.");
    if (b->scope)
        qy_error_prepend(b->err, "node '%s' (%s in module '%s')", b->name, target, b->scope->path);
    else
        qy_error_prepend(b->err, "node '%s' (%s in the model's own forward)", b->name, target);
}

// Turns the builder's refusal into a fault on what the node writes, and on the results it lacks.
static void defer_refusal(pt2_reader *r, const char *target, pt2_tensor *written) {
    qy_builder *b = r->b;
    if (!r->inherited) locate_error(r, target);
    if (b->status != QY_UNSUPPORTED || !result_name(r, 0)) return;
    b->status = QY_OK;
    const char *fault = r->inherited;
    if (!fault) fault = pt2_got(b, qy_strdup(r->scratch, b->err->message));
    pt2_tensor *faulty = pt2_fresh(r, NULL);
    if (!faulty) return;
    faulty->fault = fault;
    if (written) written->root->fault = fault;
    for (int i = 0; i < pt2_count_results(r); i++)
        if (result_name(r, i) && !qy_map_get(&r->frame->tensors, result_name(r, i)))
            pt2_define(r, result_name(r, i), faulty);
}

static bool lacks_results(const pt2_reader *r) {
    for (int i = 0; i < pt2_count_results(r); i++)
        if (result_name(r, i) && !qy_map_get(&r->frame->tensors, result_name(r, i))) return true;
    return false;
}

static void lower_node(pt2_reader *r, const char *target) {
    qy_builder *b = r->b;
    b->name = node_name(r);
    b->scope = read_scope(r);
    char *name = row_name(r, target);
    if (b->status != QY_OK) return;
    bool in_place, copies;
    r->row = find_row(r, name, &in_place, &copies);
    r->inherited = NULL;
    r->declared = pt2_declared_result(r, 0);
    const bool needs_self = r->row ? !r->row->make : in_place;
    r->self = needs_self ? pt2_tensor_of(r, pt2_arg_at(r, 0)) : NULL;
    pt2_tensor *written = in_place && !(r->row && r->row->view) ? r->self : NULL;
    if (pt2_arg(r, "out")) written = pt2_tensor_of(r, pt2_arg(r, "out"));
    r->dtype = result_dtype(r);

    if (!r->row)
        (void)pt2_refuse(b, "Quantry lacks this operator; replace it in the model, try "
                            "run_decompositions(), or stop before it with --outputs");
    else if (b->status == QY_OK && r->row->view)
        run_view(r, copies);
    else if (b->status == QY_OK)
        run_row(r, written);
    if (lacks_results(r)) (void)pt2_refuse(b, "only the first of its results can be used");
    if (b->status != QY_OK) defer_refusal(r, target, written);
}

void pt2_lower_nodes(pt2_reader *r) {
    if (r->rows.count == 0) index_rows(r);
    const json_t *nodes = pt2_at(r->frame->graph, "nodes");
    for (size_t i = 0; i < json_array_size(nodes) && r->b->status == QY_OK; i++) {
        r->node = json_array_get(nodes, i);
        const char *target = pt2_text(r->node, "target");
        if (is_block(target))
            run_block(r);
        else if (!only_checks(r, target))
            lower_node(r, target);
    }
}

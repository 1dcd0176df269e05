// Which sizes are symbolic. The graph knows only which values may change with its inputs' sizes, so
// it is bound again with each symbol moved in turn, and every size is followed through. One that is
// a multiple of the inputs' symbols is recorded as that product; any other gets a symbol of its
// own, which is all that loading needs: PyTorch derives the exact sizes when it next traces.
#include <string.h>

#include "formats/pt2/write/writer.h"

enum { MAX_SYMBOLS = 16, MOVES = 3, MAX_BINDINGS = MOVES * MAX_SYMBOLS + 2 };
enum { FIRST_NEW_SYMBOL = 1000 }; // PyTorch's own are below 100

typedef struct {
    const char *name; // the ports'; made up where they have none
    const char *expression;
    bool is_batch;
    int64_t size;
    int64_t at[MAX_BINDINGS];
} symbol;

struct pt2_survey {
    symbol symbols[MAX_SYMBOLS];
    int n_symbols, n_bindings, room; // binding 0 is the example
    int (*symbol_of)[QY_MAX_RANK];   // by input and axis, where that is symbolic
    int64_t **sizes;                 // by value id: [axis][room], or NULL if it is not symbolic
    int n_values;
    qy_map expressions; // by the text of the sizes in all bindings
    int n_made_up;
};

static const char *made_up_symbol(pt2_writer *w) {
    const int number = FIRST_NEW_SYMBOL + w->survey->n_made_up++;
    return pt2_got(w->b,
                   qy_sprintf(w->scratch, "Symbol('s%d', positive=True, integer=True)", number));
}

// An example of 1 would make PyTorch take the size for static.
static qy_status find_symbol(pt2_writer *w, const qy_port *port, int axis, int *out) {
    pt2_survey *s = w->survey;
    const int64_t size = port->value->shape.dim[axis];
    const char *name = port->symbols[axis];
    if (!name || !*name) name = qy_sprintf(w->scratch, "axis %d at %" PRId64, axis, size);
    if (!name) return qy_no_memory(w->b->err);
    for (*out = 0; *out < s->n_symbols; ++*out)
        if (strcmp(s->symbols[*out].name, name) == 0) return QY_OK;
    if (s->n_symbols == MAX_SYMBOLS)
        return qy_fail(w->b->err, QY_OVER_LIMIT,
                       "the inputs have more than %d symbolic sizes; export with fewer",
                       MAX_SYMBOLS);
    const json_t *kept = pt2_at(json_object_get(pt2_at(w->kept, "sizes"), name), "as_expr");
    const int64_t example = json_integer_value(pt2_at(kept, "hint.as_int"));
    s->symbols[s->n_symbols++] = (symbol){
        .name = name,
        .expression = kept ? pt2_text(kept, "expr_str") : made_up_symbol(w),
        .is_batch = axis == 0,
        .size = example > 1 && example <= QY_MAX_ELEMENTS ? example : QY_MAX(size, 2),
        .at = {size},
    };
    return w->b->status;
}

static qy_status bind(pt2_writer *w, const int64_t *sizes) {
    qy_graph *graph = w->b->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->shape.dim[axis] < 0)
                port->value->shape.dim[axis] = sizes[w->survey->symbol_of[i][axis]];
    }
    return qy_graph_bind(graph, w->b->err);
}

// Records the binding if the model works at it.
static qy_status try_binding(pt2_writer *w, const int64_t *sizes) {
    pt2_survey *s = w->survey;
    const qy_status status = bind(w, sizes);
    if (status != QY_OK) return status == QY_OUT_OF_MEMORY ? status : QY_OK;
    for (int i = 0; i < s->n_symbols; i++) s->symbols[i].at[s->n_bindings] = sizes[i];
    for (int id = 0; id < s->n_values; id++) {
        const qy_shape *shape = &w->b->graph->values.at[id]->shape;
        for (int axis = 0; s->sizes[id] && axis < shape->rank; axis++)
            s->sizes[id][axis * s->room + s->n_bindings] = shape->dim[axis];
    }
    s->n_bindings++;
    return QY_OK;
}

static void example_sizes(const pt2_survey *s, int64_t *sizes) {
    for (int i = 0; i < s->n_symbols; i++) sizes[i] = s->symbols[i].at[0];
}

// A step of 1 shows remainders, and one of 384 shows what strides round away while it keeps the
// remainders that a U-Net depends on. Symbols that are tied to each other only move together.
static qy_status try_bindings(pt2_writer *w) {
    pt2_survey *s = w->survey;
    int64_t sizes[MAX_SYMBOLS] = {0};
    for (int i = 0; i < s->n_symbols; i++) sizes[i] = s->symbols[i].size;
    QY_TRY(try_binding(w, sizes));
    example_sizes(s, sizes);
    if (s->n_bindings == 0) QY_TRY(try_binding(w, sizes));

    for (int i = 0; i < s->n_symbols; i++) {
        const int64_t size = sizes[i], moves[MOVES] = {size + 1, 2 * size, size + 384};
        const int n_moves = size <= 1 ? 0 : s->symbols[i].is_batch ? MOVES - 1 : MOVES;
        for (int k = 0; k < n_moves; k++) {
            sizes[i] = moves[k];
            QY_TRY(try_binding(w, sizes));
        }
        sizes[i] = size;
    }
    for (int i = 0; i < s->n_symbols; i++) sizes[i] *= sizes[i] > 1 ? 2 : 1;
    if (s->n_symbols > 1) QY_TRY(try_binding(w, sizes));
    example_sizes(s, sizes);
    return bind(w, sizes);
}

qy_status pt2_survey_sizes(pt2_writer *w) {
    qy_graph *graph = w->b->graph;
    qy_error *err = w->b->err;
    QY_TRY(qy_graph_bind(graph, err));
    QY_NEW(w->survey, w->scratch, 1, err);
    pt2_survey *s = w->survey;
    QY_NEW(s->symbol_of, w->scratch, graph->inputs.count, err);
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_port *port = &graph->inputs.at[i];
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->shape.dim[axis] < 0)
                QY_TRY(find_symbol(w, port, axis, &s->symbol_of[i][axis]));
    }
    if (s->n_symbols == 0) return QY_OK;

    s->room = MOVES * s->n_symbols + 2;
    s->n_values = graph->values.count;
    QY_NEW(s->sizes, w->scratch, s->n_values, err);
    for (int id = 0; id < s->n_values; id++)
        if (graph->values.at[id]->symbolic)
            QY_NEW(s->sizes[id], w->scratch, QY_MAX_RANK * s->room, err);
    return try_bindings(w);
}

static bool is_steady(const int64_t *sizes, int count) {
    for (int i = 1; i < count; i++)
        if (sizes[i] != sizes[0]) return false;
    return true;
}

// NULL for a static size.
static const int64_t *sizes_of(const pt2_survey *s, const qy_value *value, int axis) {
    if (value->id < 0 || value->id >= s->n_values || !s->sizes[value->id]) return NULL;
    const int64_t *sizes = s->sizes[value->id] + axis * s->room;
    return is_steady(sizes, s->n_bindings) ? NULL : sizes;
}

bool pt2_varies(const pt2_writer *w, const qy_value *value, int axis) {
    return sizes_of(w->survey, value, axis) != NULL;
}

int pt2_count_varying(const pt2_writer *w, const qy_value *value) {
    int count = 0;
    for (int axis = 0; axis < value->shape.rank; axis++) count += pt2_varies(w, value, axis);
    return count;
}

pt2_dim pt2_times(pt2_writer *w, pt2_dim a, pt2_dim b) {
    if (!a.expression && b.expression) return pt2_times(w, b, a);
    pt2_dim product = {a.size * b.size, a.expression};
    if (b.expression)
        product.expression =
            pt2_got(w->b, qy_sprintf(w->scratch, "Mul(%s, %s)", a.expression, b.expression));
    else if (a.expression && b.size != 1)
        product.expression = pt2_got(
            w->b, qy_sprintf(w->scratch, "Mul(Integer(%" PRId64 "), %s)", b.size, a.expression));
    return product;
}

static bool divide_out(int64_t *sizes, const symbol *by, int count) {
    if (is_steady(by->at, count)) return false;
    for (int i = 0; i < count; i++)
        if (sizes[i] == 0 || sizes[i] % by->at[i] != 0) return false;
    for (int i = 0; i < count; i++) sizes[i] /= by->at[i];
    return true;
}

static const char *derive_expression(pt2_writer *w, const int64_t *sizes) {
    const pt2_survey *s = w->survey;
    const size_t bytes = (size_t)s->n_bindings * sizeof *sizes;
    for (int i = 0; i < s->n_symbols; i++)
        if (memcmp(s->symbols[i].at, sizes, bytes) == 0) return s->symbols[i].expression;

    int64_t rest[MAX_BINDINGS];
    memcpy(rest, sizes, bytes);
    pt2_dim product = {1};
    for (int i = 0; i < s->n_symbols; i++)
        while (divide_out(rest, &s->symbols[i], s->n_bindings))
            product = pt2_times(w, product, (pt2_dim){1, s->symbols[i].expression});
    if (!is_steady(rest, s->n_bindings)) return made_up_symbol(w);
    return pt2_times(w, product, (pt2_dim){rest[0]}).expression;
}

static const char *expression_of(pt2_writer *w, const int64_t *sizes) {
    pt2_survey *s = w->survey;
    const char *key = "";
    for (int i = 0; key && i < s->n_bindings; i++)
        key = pt2_got(w->b, qy_sprintf(w->scratch, "%s %" PRId64, key, sizes[i]));
    const char *expression = key ? qy_map_get(&s->expressions, key) : NULL;
    if (expression || !key) return expression;
    expression = derive_expression(w, sizes);
    if (w->b->status == QY_OK)
        w->b->status = qy_map_put(&s->expressions, w->scratch, key, (void *)expression, w->b->err);
    return expression;
}

pt2_type pt2_type_of(pt2_writer *w, const qy_value *value) {
    pt2_type type = {value->dtype, value->shape.rank};
    for (int axis = 0; axis < type.rank; axis++) {
        const int64_t *sizes = sizes_of(w->survey, value, axis);
        type.dim[axis] = (pt2_dim){value->shape.dim[axis], sizes ? expression_of(w, sizes) : NULL};
    }
    return type;
}

json_t *pt2_dim_record(pt2_dim dim) {
    if (!dim.expression) return pt2_int_arg(dim.size);
    return json_pack("{s:{s:s, s:o}}", "as_expr", "expr_str", dim.expression, "hint",
                     pt2_int_arg(dim.size));
}

// Those of derived sizes, such as "4*s0", say nothing new, and PyTorch cannot trace a loaded
// program that has them.
static void keep_ranges(pt2_writer *w, json_t *ranges) {
    const char *name;
    json_t *range;
    json_object_foreach(pt2_at(w->kept, "ranges"), name, range) {
        if (!strpbrk(name, "*+-")) pt2_put(w, ranges, name, json_incref(range));
    }
}

// As the original had them. A new symbol has the limits of torch.export.Dim.DYNAMIC.
json_t *pt2_range_constraints(pt2_writer *w) {
    const pt2_survey *s = w->survey;
    json_t *ranges = json_object();
    for (int i = 0; i < s->n_symbols; i++) {
        const symbol *sym = &s->symbols[i];
        const char *used = is_steady(sym->at, s->n_bindings) ? NULL : expression_of(w, sym->at);
        if (!used || used != sym->expression) continue;
        if (json_object_get(pt2_at(w->kept, "sizes"), sym->name)) {
            keep_ranges(w, ranges);
            continue;
        }
        const char *name = used + strcspn(used, "'") + 1;
        name = pt2_got(w->b, qy_strndup(w->scratch, name, strcspn(name, "'")));
        pt2_put(w, ranges, name, json_pack("{s:i, s:n}", "min_val", 2, "max_val"));
    }
    return ranges;
}

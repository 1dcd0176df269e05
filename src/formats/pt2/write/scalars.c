// Arithmetic on sizes. The graph has it as small tensors, and an exported program as Python
// numbers: sym_size, and operators on its results. Each element of such a tensor is followed on its
// own, so that static sizes become literals, and a node is printed only once an operator needs the
// number.
#include <string.h>

#include "formats/pt2/write/writer.h"

enum { MOST_ELEMENTS = 64, LONGEST_EXPRESSION = 4096 };

struct pt2_scalar {
    bool is_real; // a Python float
    double real;  // in the example
    int64_t whole;
    const char *expression; // NULL for a literal

    const qy_value *sized; // either a size of this value...
    int axis;
    const char *signature; // ...or the result of an operator
    pt2_scalar *operands[2];
    const char *name; // once it is printed
};

static pt2_scalar *new_scalar(pt2_writer *w, pt2_scalar scalar) {
    return pt2_got(w->b, qy_duplicate(w->scratch, &scalar, sizeof scalar));
}

pt2_scalar *pt2_literal(pt2_writer *w, int64_t number) {
    return new_scalar(w, (pt2_scalar){.real = (double)number, .whole = number});
}

static pt2_scalar *example_element(pt2_writer *w, const qy_value *value, size_t index) {
    if (!qy_is_float(value->dtype)) return pt2_literal(w, ((const int64_t *)value->data)[index]);
    float real;
    qy_read_reals(value, index, 1, &real);
    return new_scalar(w, (pt2_scalar){true, real});
}

bool pt2_scalar_is(const pt2_scalar *scalar, int64_t number) {
    return scalar && !scalar->expression && !scalar->is_real && scalar->whole == number;
}

bool pt2_is_known(const pt2_writer *w, const qy_value *value) {
    return qy_is_constant(value) || w->slots[value->id].known;
}

bool pt2_has_scalars(const pt2_writer *w, const qy_value *value) {
    return pt2_is_known(w, value) || w->slots[value->id].scalars;
}

pt2_scalar *pt2_element(pt2_writer *w, const qy_value *value, size_t index) {
    if (pt2_is_known(w, value)) return example_element(w, value, index);
    if (w->slots[value->id].scalars) return w->slots[value->id].scalars[index];
    return pt2_refuse(w->b, "needs sizes that are computed in a way that .pt2 cannot hold; "
                            "export the model with static sizes");
}

pt2_scalar *pt2_size_scalar(pt2_writer *w, const qy_value *value, int axis) {
    const pt2_dim dim = pt2_type_of(w, value).dim[axis];
    return new_scalar(w,
                      (pt2_scalar){false, (double)dim.size, dim.size, dim.expression, value, axis});
}

// An input's size is read off the input, which leaves the clusters of the graph as they are.
static void print_size(pt2_writer *w, const pt2_scalar *scalar, json_t *result) {
    const qy_graph *graph = w->b->graph;
    const char *tensor = NULL;
    int axis = scalar->axis;
    for (int i = 0; i < graph->inputs.count && !tensor; i++) {
        const pt2_type type = pt2_type_of(w, graph->inputs.at[i].value);
        for (int k = 0; k < type.rank && !tensor; k++) {
            if (type.dim[k].expression != scalar->expression) continue;
            tensor = w->placeholders[i];
            axis = k;
        }
    }
    if (!tensor) tensor = pt2_tensor_for(w, scalar->sized, NULL);
    pt2_add_call(w, "aten.sym_size.int(self, dim)", result,
                 PT2_ARGS(pt2_tensor_arg(tensor), pt2_int_arg(axis)));
}

static json_t *reference(const pt2_scalar *scalar) {
    return json_pack("{s:{s:s}}", scalar->is_real ? "as_sym_float" : "as_sym_int", "as_name",
                     scalar->name);
}

// The limit on expressions bounds the recursion.
static void print_scalar(pt2_writer *w, pt2_scalar *scalar) {
    if (scalar->name) return;
    scalar->name = pt2_claim(w, "size");
    json_t *hint = scalar->is_real ? pt2_float_arg(scalar->real) : pt2_int_arg(scalar->whole);
    pt2_put(w, pt2_at(w->graph, scalar->is_real ? "sym_float_values" : "sym_int_values"),
            scalar->name,
            json_pack("{s:{s:s, s:o}}", "as_expr", "expr_str", scalar->expression, "hint", hint));
    json_t *result = json_pack("[o]", reference(scalar));
    if (scalar->sized) {
        print_size(w, scalar, result);
        return;
    }
    json_t *args[2] = {pt2_scalar_arg(w, scalar->operands[0])};
    if (scalar->operands[1]) args[1] = pt2_scalar_arg(w, scalar->operands[1]);
    pt2_add_call(w, scalar->signature, result, args, scalar->operands[1] ? 2 : 1);
}

json_t *pt2_scalar_arg(pt2_writer *w, pt2_scalar *scalar) {
    if (!scalar) return NULL;
    if (!scalar->expression)
        return scalar->is_real ? pt2_float_arg(scalar->real) : pt2_int_arg(scalar->whole);
    print_scalar(w, scalar);
    return reference(scalar);
}

json_t *pt2_scalars_arg(pt2_writer *w, pt2_scalar *const *scalars, int count) {
    if (w->b->status != QY_OK) return NULL;
    bool symbolic = false;
    for (int i = 0; i < count; i++) symbolic |= scalars[i]->expression != NULL;
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        pt2_scalar *scalar = scalars[i];
        if (scalar->expression) print_scalar(w, scalar);
        pt2_append(w, list,
                   scalar->expression ? json_pack("{s:s}", "as_name", scalar->name)
                   : symbolic         ? pt2_int_arg(scalar->whole)
                                      : json_integer(scalar->whole));
    }
    return json_pack("{s:o}", symbolic ? "as_sym_ints" : "as_ints", list);
}

const char *pt2_tensor_of_scalars(pt2_writer *w, const qy_value *value) {
    const pt2_type type = pt2_type_of(w, value), one = {value->dtype, 1, {{1}}};
    const size_t count = qy_value_count(value);
    json_t *parts = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *number = pt2_scalar_arg(w, pt2_element(w, value, i));
        const char *part =
            pt2_call(w, "aten.full.default(size, fill_value, *, dtype)", NULL, &one,
                     PT2_ARGS(pt2_ints_arg(&(int64_t){1}, 1), number, pt2_dtype_arg(value->dtype)));
        pt2_append(w, parts, json_pack("{s:s}", "name", part));
    }
    const pt2_type flat = {value->dtype, 1, {{(int64_t)count}}};
    const char *all = pt2_call(w, "aten.cat.default(tensors)", NULL, &flat,
                               PT2_ARGS(json_pack("{s:o}", "as_tensors", parts)));
    return pt2_call(w, "aten.reshape.default(self, shape)", NULL, &type,
                    PT2_ARGS(pt2_tensor_arg(all), pt2_ints_arg(value->shape.dim, type.rank)));
}

static const char *spell(pt2_writer *w, const pt2_scalar *scalar) {
    if (scalar->expression) return scalar->expression;
    if (!scalar->is_real) return qy_sprintf(w->scratch, "Integer(%" PRId64 ")", scalar->whole);
    json_t *number = json_real(scalar->real);
    char text[32] = "";
    const size_t length = json_dumpb(number, text, sizeof text - 1, JSON_ENCODE_ANY);
    json_decref(number);
    return qy_sprintf(w->scratch, "Float('%s', precision=53)", length ? text : "0");
}

typedef enum { AS_OPERANDS, WHOLE, REAL } result_kind;

typedef struct {
    const qy_op *op;
    const char *signature;
    const char *before, *between, *after; // the operands, in the expression
    result_kind kind;
} arithmetic;

static const arithmetic operators[] = {
    {&qy_op_add, "_operator.add(a, b)", "Add(", ", ", ")"},
    {&qy_op_sub, "_operator.sub(a, b)", "Add(", ", Mul(Integer(-1), ", "))"},
    {&qy_op_mul, "_operator.mul(a, b)", "Mul(", ", ", ")"},
    {&qy_op_div, "_operator.truediv(a, b)", "FloatTrueDiv(", ", ", ")", REAL},
    {&qy_op_mod, "_operator.mod(a, b)", "PythonMod(", ", ", ")"},
    {&qy_op_minimum, "torch.sym_min(a, b)", "Min(", ", ", ")"},
    {&qy_op_maximum, "torch.sym_max(a, b)", "Max(", ", ", ")"},
    {&qy_op_neg, "_operator.neg(a)", "Mul(Integer(-1), ", "", ")"},
    {&qy_op_floor, "math.floor(x)", "FloorToInt(", "", ")", WHOLE},
    {&qy_op_ceil, "math.ceil(x)", "CeilToInt(", "", ")", WHOLE},
    {&qy_op_cast, "math.trunc(x)", "TruncToInt(", "", ")", WHOLE},
};
static const arithmetic floor_division = {&qy_op_div, "_operator.floordiv(a, b)", "FloorDiv(", ", ",
                                          ")"};

// `result` comes as a literal with the example's value. NULL if the expression grows too long.
static pt2_scalar *combine(pt2_writer *w, const arithmetic *how, pt2_scalar *a, pt2_scalar *b,
                           pt2_scalar *result) {
    if (w->b->status != QY_OK) return NULL;
    if (!a->expression && (!b || !b->expression)) return result;
    if (how->kind == WHOLE && !a->is_real) return a;
    const char *first = pt2_got(w->b, (void *)spell(w, a));
    const char *second = b ? pt2_got(w->b, (void *)spell(w, b)) : "";
    if (!first || !second || strlen(first) + strlen(second) > LONGEST_EXPRESSION) return NULL;
    if (result->is_real) result->whole = (int64_t)QY_CLAMP(result->real, -0x1p62, 0x1p62);
    result->is_real =
        how->kind == AS_OPERANDS ? a->is_real || (b && b->is_real) : how->kind == REAL;
    result->expression = pt2_got(w->b, qy_sprintf(w->scratch, "%s%s%s%s%s", how->before, first,
                                                  how->between, second, how->after));
    result->signature = how->signature;
    result->operands[0] = a;
    result->operands[1] = b;
    return result;
}

// Python's division floors and ours truncates. They agree on sizes, and where nothing remains.
static bool divides_as_python(const qy_node *node, const pt2_scalar *a, const pt2_scalar *b) {
    const qy_node *difference = qy_producer_if(node->in[0], &qy_op_sub);
    return (a->whole >= 0 && b->whole > 0) ||
           (difference && qy_producer_if(difference->in[1], &qy_op_mod));
}

static pt2_scalar *elementwise(pt2_writer *w, const qy_node *node, size_t index) {
    const qy_value *out = node->out[0];
    pt2_scalar *in[3] = {NULL}, *result = example_element(w, out, index);
    bool literal = true;
    for (int k = 0; k < node->n_in && k < 3; k++) {
        const size_t count = qy_value_count(node->in[k]);
        if (count != 1 && count != qy_value_count(out)) return NULL;
        in[k] = pt2_element(w, node->in[k], index % count);
        literal &= in[k] && !in[k]->expression;
    }
    if (w->b->status != QY_OK || !in[0]) return NULL;
    if (literal) return result;
    // Exporters replace a -1 among sizes with where(sizes == -1, 1, sizes).
    if (node->op == &qy_op_equal) return in[0]->sized && pt2_scalar_is(in[1], -1) ? result : NULL;
    if (node->op == &qy_op_where) return in[0]->expression ? NULL : in[in[0]->whole ? 1 : 2];
    if (node->op == &qy_op_cast && out->dtype == QY_BOOL) return NULL;
    if (node->op == &qy_op_cast && qy_is_float(out->dtype)) return in[0];
    if (node->op == &qy_op_div && in[1] && !qy_is_float(out->dtype))
        return divides_as_python(node, in[0], in[1])
                   ? combine(w, &floor_division, in[0], in[1], result)
                   : NULL;
    for (size_t i = 0; i < QY_COUNT(operators); i++)
        if (operators[i].op == node->op) return combine(w, &operators[i], in[0], in[1], result);
    return NULL;
}

static pt2_scalar *product_of(pt2_writer *w, const qy_value *sizes) {
    const arithmetic *times = operators;
    while (times->op != &qy_op_mul) times++;
    pt2_scalar *product = pt2_element(w, sizes, 0);
    for (size_t i = 1; product && i < qy_value_count(sizes); i++) {
        pt2_scalar *factor = pt2_element(w, sizes, i);
        int64_t example;
        if (!factor || factor->is_real || !qy_checked_mul(product->whole, factor->whole, &example))
            return NULL;
        product = combine(w, times, product, factor, pt2_literal(w, example));
    }
    return product;
}

static bool only_moves(const qy_op *op) {
    return op->traits & QY_VIEW || op == &qy_op_gather || op == &qy_op_slice ||
           op == &qy_op_concat || op == &qy_op_transpose || op == &qy_op_expand ||
           op == &qy_op_tile;
}

// The operator itself runs, on the places of its operands' elements in a table.
static bool move(pt2_writer *w, const qy_node *node, pt2_scalar **out) {
    pt2_scalar *table[MOST_ELEMENTS];
    int64_t places[MOST_ELEMENTS], moved[MOST_ELEMENTS];
    qy_tensor in[MOST_ELEMENTS] = {0};
    size_t used = 0;
    if (node->n_in > MOST_ELEMENTS || node->op->scratch) return false;
    for (int k = 0; k < node->n_in; k++) {
        const qy_value *x = node->in[k];
        if (!x) continue;
        in[k] = (qy_tensor){x->dtype, x->shape, qy_value_count(x), x->data};
        if (qy_operand_role(node, k) != QY_ACTIVATION) {
            if (pt2_is_known(w, x)) continue;
            return false;
        }
        if (in[k].count > MOST_ELEMENTS - used) return false;
        in[k].dtype = QY_I64;
        in[k].data = places + used;
        for (size_t i = 0; i < in[k].count; i++, used++) {
            places[used] = (int64_t)used;
            table[used] = pt2_element(w, x, i);
        }
    }
    const qy_tensor result = {QY_I64, node->out[0]->shape, qy_value_count(node->out[0]), moved};
    bool fault = false;
    node->op->eval(&(qy_call){node->attrs, in, &result, node->n_in, 1, NULL, &fault});
    for (size_t i = 0; i < result.count; i++) out[i] = table[moved[i]];
    return true;
}

static pt2_scalar **follow(pt2_writer *w, const qy_node *node) {
    const size_t count = qy_value_count(node->out[0]);
    if (count > MOST_ELEMENTS || pt2_count_varying(w, node->out[0]) > 0) return NULL;
    pt2_scalar **out = pt2_got(w->b, qy_alloc(w->scratch, count, sizeof *out));
    if (!out || (only_moves(node->op) && !move(w, node, out))) return NULL;
    for (size_t i = 0; i < count; i++) {
        if (node->op == &qy_op_shape) out[i] = pt2_size_scalar(w, node->in[0], (int)i);
        if (node->op == &qy_op_reduce_prod && count == 1 && qy_value_count(node->in[0]) > 0)
            out[i] = product_of(w, node->in[0]);
        if (!out[i] && node->op->traits & QY_ELEMENTWISE) out[i] = elementwise(w, node, i);
        if (!out[i]) return NULL;
    }
    return out;
}

bool pt2_compute_on_sizes(pt2_writer *w, const qy_node *node) {
    if (node->out[0]->source != QY_BOUND) return false;
    bool known = node->op != &qy_op_shape, followed = !node->out[0]->grid;
    for (int k = 0; k < node->n_in && node->op != &qy_op_shape; k++) {
        known &= !node->in[k] || pt2_is_known(w, node->in[k]);
        followed &= !node->in[k] || pt2_has_scalars(w, node->in[k]);
    }
    for (int k = 0; k < node->n_out; k++) w->slots[node->out[k]->id].known = known;
    if (known || !followed || node->n_out > 1) return known;

    pt2_slot *slot = &w->slots[node->out[0]->id];
    slot->scalars = follow(w, node);
    slot->known = slot->scalars != NULL;
    for (size_t i = 0; slot->scalars && i < qy_value_count(node->out[0]); i++)
        slot->known &= !slot->scalars[i]->expression;
    return slot->scalars != NULL;
}

// A step is h = sigmoid(o) * tanh(c), with c = sigmoid(f) * (the last c) + sigmoid(i) * tanh(g).
// Frameworks differ in how they join and split the four sums, so each is traced back, element by
// element, to the rows of weights and the inputs that it is made of.
#include "passes/roll.h"

#include <math.h>
#include <string.h>

#include "ops/facts.h"
#include "passes/moves.h"

enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES }; // as the operator has them
enum { MOST_TERMS = 4 };

// Consecutive elements of a tensor.
typedef struct {
    qy_value *of;
    int64_t at, count;
} stretch;

typedef struct {
    const float *rows; // [hidden, input.count], or NULL
    stretch input;
} product;

typedef struct {
    product driven, recurrent;
    float *bias;
} gate;

typedef struct step {
    qy_value *h, *c;
    float clip;
    gate gates[GATES]; // the first step may lack the forget gate
    struct step *previous;
    int count; // of the steps up to here
    bool has_next;
} step;

typedef struct {
    qy_graph *graph;
    bool (*wanted)(const void *context, const qy_node *node);
    const void *context;
    qy_arena *scratch;
    bool out_of_memory;
    step **by_cell; // by the value id of c
} roller;

// Tracing.

// The index in the operand of element `at` of a transpose's or a slice's result.
static int64_t strided_index(const qy_node *node, int64_t at) {
    const qy_shape *x = &node->in[0]->shape, *y = &node->out[0]->shape;
    const qy_slice_attrs *slice = node->op == &qy_op_slice ? node->attrs : NULL;
    int64_t index = 0;
    for (int axis = y->rank - 1; axis >= 0; at /= y->dim[axis--]) {
        const int from = slice ? axis : ((const qy_perm *)node->attrs)->axis[axis];
        const int64_t i = at % y->dim[axis];
        index += (slice ? slice->start[axis] + i * slice->step[axis] : i) *
                 (int64_t)qy_shape_span(x, from + 1, x->rank);
    }
    return index;
}

// The same for a concat, a split, or a gather of one constant index.
static stretch along_axis(const qy_value *y, int64_t at) {
    const qy_node *node = y->producer;
    const int axis = ((const qy_axis_attrs *)node->attrs)->axis;
    qy_value *x = node->in[0];
    const int64_t inner = (int64_t)qy_shape_span(&x->shape, axis + 1, x->shape.rank);
    const int64_t size = node->op == &qy_op_gather ? 1 : y->shape.dim[axis];
    int64_t i = at / inner % size;
    if (node->op == &qy_op_gather) {
        i = *(const int64_t *)node->in[1]->data;
        if (i < 0) i += x->shape.dim[axis];
        if (i < 0 || i >= x->shape.dim[axis]) return (stretch){0};
    }
    for (int k = 0; node->op == &qy_op_split && node->out[k] != y; k++)
        i += node->out[k]->shape.dim[axis];
    for (int k = 1; node->op == &qy_op_concat && i >= x->shape.dim[axis]; x = node->in[k++])
        i -= x->shape.dim[axis];
    return (stretch){x, (at / inner / size * x->shape.dim[axis] + i) * inner + at % inner, 1};
}

// What an element is a copy of, or nothing if its producer computes it.
static stretch source_of(const qy_value *y, int64_t at) {
    const qy_node *node = y->producer;
    if (!node) return (stretch){0};
    const qy_op *op = node->op;
    if (qy_has_trait(node, QY_VIEW)) return (stretch){node->in[0], at, 1};
    if (op == &qy_op_transpose || op == &qy_op_slice)
        return (stretch){node->in[0], strided_index(node, at), 1};
    const bool picks_one =
        op == &qy_op_gather && qy_is_constant(node->in[1]) && qy_value_count(node->in[1]) == 1;
    return picks_one || op == &qy_op_concat || op == &qy_op_split ? along_axis(y, at)
                                                                  : (stretch){0};
}

// Follows copies back for as long as the elements stay together.
static stretch locate(stretch s) {
    while (s.count > 0) {
        const stretch first = source_of(s.of, s.at);
        if (!first.of) break;
        for (int64_t i = 1; i < s.count; i++) {
            const stretch next = source_of(s.of, s.at + i);
            if (next.of != first.of || next.at != first.at + i) return s;
        }
        s = (stretch){first.of, first.at, s.count};
    }
    return s;
}

static stretch all_of(qy_value *x) { return locate((stretch){x, 0, (int64_t)qy_value_count(x)}); }

static bool same(stretch a, stretch b) {
    return a.of == b.of && a.at == b.at && a.count == b.count;
}

// Matching.

static bool add_bias(gate *g, const qy_value *constant, int64_t at, int64_t count) {
    if (!qy_is_constant(constant) || at + count > (int64_t)qy_value_count(constant)) return false;
    for (int64_t i = 0; i < count; i++) g->bias[i] += ((const float *)constant->data)[at + i];
    return true;
}

static bool add_product(const roller *r, const step *s, gate *g, stretch sum) {
    const qy_node *layer = sum.of->producer;
    const qy_value *weight = layer->in[1];
    if (!qy_is_constant(weight) || !r->wanted(r->context, layer)) return false;
    const int64_t rows = weight->shape.dim[0], width = weight->shape.dim[1], row = sum.at % rows;
    const stretch input = locate((stretch){layer->in[0], sum.at / rows * width, width});
    product *p = s->previous && same(input, all_of(s->previous->h)) ? &g->recurrent : &g->driven;
    if (p->rows || width == 0 || row + sum.count > rows) return false;
    *p = (product){(const float *)weight->data + row * width, input};
    return !layer->in[2] || add_bias(g, layer->in[2], row, sum.count);
}

static bool add_terms(const roller *r, const step *s, gate *g, stretch sum, int depth) {
    sum = locate(sum);
    const qy_node *node = sum.of->producer;
    if (!node) return add_bias(g, sum.of, sum.at, sum.count);
    if (node->op == &qy_op_linear) return add_product(r, s, g, sum);
    if (node->op != &qy_op_add || depth == MOST_TERMS) return false;
    for (int i = 0; i < 2; i++) {
        qy_value *term = node->in[i];
        const int64_t count = (int64_t)qy_value_count(term);
        const bool is_row = term->shape.rank > 0 && term->shape.dim[term->shape.rank - 1] == count;
        const bool added = qy_value_count(term) == qy_value_count(sum.of)
                               ? add_terms(r, s, g, (stretch){term, sum.at, sum.count}, depth + 1)
                               : is_row && add_bias(g, term, sum.at % count, sum.count);
        if (!added) return false;
    }
    return true;
}

// If `y` is op(x) * other, in either order and without broadcasting, returns x.
static qy_value *factor_through(const qy_value *y, const qy_op *op, qy_value **other) {
    const qy_node *mul = qy_producer_if(y, &qy_op_mul);
    if (!mul || qy_value_count(mul->in[0]) != qy_value_count(y) ||
        qy_value_count(mul->in[1]) != qy_value_count(y))
        return NULL;
    for (int i = 0; i < 2; i++) {
        const qy_node *function = qy_producer_if(mul->in[i], op);
        *other = mul->in[!i];
        if (function) return function->in[0];
    }
    return NULL;
}

// If `y` is sigmoid(a) * tanh(b), sets those two.
static bool is_gated_tanh(const qy_value *y, qy_value **a, qy_value **b) {
    qy_value *other;
    *a = factor_through(y, &qy_op_sigmoid, &other);
    *b = factor_through(y, &qy_op_tanh, &other);
    return *a && *b;
}

static bool is_zeros(const qy_value *x) {
    bool zeros = qy_is_constant(x);
    for (size_t i = 0; zeros && i < qy_value_count(x); i++)
        zeros = ((const float *)x->data)[i] == 0;
    return zeros;
}

// Sets the sums of the gates, and the step's `c`, `clip` and `previous`.
static bool match_cell(const roller *r, step *s, qy_value **sums) {
    if (!is_gated_tanh(s->h, &sums[OUTPUT], &s->c)) return false;
    const qy_value *c = s->c;
    const qy_node *clip = qy_producer_if(c, &qy_op_clip);
    if (clip) {
        const qy_range bounds = qy_clip_bounds(clip);
        if (bounds.lo != -bounds.hi || !(bounds.hi > 0)) return false;
        s->clip = bounds.hi;
        c = clip->in[0];
    }
    const qy_node *add = qy_producer_if(c, &qy_op_add);
    if (!add) return is_gated_tanh(c, &sums[INPUT], &sums[CANDIDATE]);
    for (int i = 0; i < 2; i++) {
        qy_value *before = NULL;
        sums[FORGET] = factor_through(add->in[!i], &qy_op_sigmoid, &before);
        if (!sums[FORGET] || !is_gated_tanh(add->in[i], &sums[INPUT], &sums[CANDIDATE])) continue;
        s->previous = r->by_cell[before->id];
        return s->previous ? !s->previous->has_next : is_zeros(before);
    }
    return false;
}

static bool same_rows(const product *a, const product *b, int64_t hidden) {
    if (!a->rows || !b->rows || a->input.count != b->input.count) return false;
    return a->rows == b->rows ||
           memcmp(a->rows, b->rows, (size_t)(hidden * a->input.count) * sizeof *a->rows) == 0;
}

// Rewrites may have added up a bias in another order at each step.
static bool goes_on_from(const gate *g, const gate *last, int64_t hidden) {
    if (!g->recurrent.rows) return false;
    if (!last->bias) return true;
    for (int64_t i = 0; i < hidden; i++)
        if (!(fabsf(g->bias[i] - last->bias[i]) <= 1e-6F * (1 + fabsf(g->bias[i])))) return false;
    return same_rows(&g->driven, &last->driven, hidden) &&
           (!last->recurrent.rows || same_rows(&g->recurrent, &last->recurrent, hidden));
}

static bool match_step(roller *r, step *s) {
    qy_value *sums[GATES] = {0};
    const int64_t hidden = (int64_t)qy_value_count(s->h);
    if (hidden == 0 || !match_cell(r, s, sums) || !r->wanted(r->context, s->h->producer))
        return false;
    if (s->previous &&
        (s->previous->clip != s->clip || qy_value_count(s->previous->h) != qy_value_count(s->h)))
        return false;
    for (int k = 0; k < GATES; k++) {
        gate *g = &s->gates[k];
        if (!sums[k]) continue;
        g->bias = qy_alloc(r->scratch, (size_t)hidden, sizeof *g->bias);
        r->out_of_memory |= !g->bias;
        if (!g->bias || (int64_t)qy_value_count(sums[k]) != hidden ||
            !add_terms(r, s, g, (stretch){sums[k], 0, hidden}, 0) || !g->driven.rows ||
            !same(g->driven.input, s->gates[INPUT].driven.input) ||
            (s->previous && !goes_on_from(g, &s->previous->gates[k], hidden)))
            return false;
    }
    return true;
}

static int count_uses(const qy_value *x) {
    int count = x->n_ports;
    for (const qy_use *use = x->uses; use; use = use->next) count++;
    return count;
}

// The new node goes before the first step's result, so every step's input must be there by then.
static bool can_roll(const step *last) {
    const step *first = last;
    while (first->previous) first = first->previous;
    for (const step *s = last; s; s = s->previous) {
        const qy_value *x = s->gates[INPUT].driven.input.of;
        if (count_uses(s->c) != 1 + s->has_next || x->source != QY_SAMPLED ||
            (x->producer && x->producer->id > first->h->producer->id))
            return false;
    }
    return last->count > 1;
}

// Building.

static qy_value *elements(qy_builder *b, stretch s, int64_t rows) {
    qy_value *x = s.of;
    if ((int64_t)qy_value_count(x) != s.count)
        x = qy_narrowed(b, qy_reshaped(b, x, QY_SHAPE((int64_t)qy_value_count(x))), 0, s.at,
                        s.count);
    return qy_reshaped(b, x, QY_SHAPE(rows, 1, s.count / rows));
}

// [count, 1, size] if the parts lie in a row in one tensor, forward or backward; otherwise NULL.
static qy_value *in_one_piece(qy_builder *b, const stretch *parts, int count) {
    const int64_t size = parts[0].count, stride = parts[1].at < parts[0].at ? -size : size;
    for (int i = 1; i < count; i++)
        if (!same(parts[i], (stretch){parts[0].of, parts[0].at + i * stride, size})) return NULL;
    const stretch all = {parts[0].of, parts[stride < 0 ? count - 1 : 0].at, count * size};
    return stride < 0 ? qy_reverse(b, elements(b, all, count), 0) : elements(b, all, count);
}

static qy_value *sequence_of(qy_builder *b, const step *last) {
    stretch *inputs = qy_builder_alloc(b, (size_t)last->count, sizeof *inputs);
    qy_value **parts = qy_builder_alloc(b, (size_t)last->count, sizeof *parts);
    if (!parts) return NULL;
    for (const step *s = last; s; s = s->previous)
        inputs[s->count - 1] = s->gates[INPUT].driven.input;
    qy_value *whole = in_one_piece(b, inputs, last->count);
    for (int i = 0; !whole && i < last->count; i++) parts[i] = elements(b, inputs[i], 1);
    return whole ? whole : qy_joined(b, parts, last->count, 0);
}

static qy_value *add_lstm(qy_builder *b, const step *last) {
    const int64_t hidden = (int64_t)qy_value_count(last->h);
    const int64_t width = last->gates[INPUT].driven.input.count;
    qy_value *in[] = {sequence_of(b, last),
                      qy_constant(b, QY_F32, QY_SHAPE(1, GATES * hidden, width), NULL),
                      qy_constant(b, QY_F32, QY_SHAPE(1, GATES * hidden, hidden), NULL),
                      qy_constant(b, QY_F32, QY_SHAPE(1, 2 * GATES * hidden), NULL)};
    for (int k = 0; k < GATES && b->status == QY_OK; k++) {
        const gate *g = &last->gates[k];
        const float *from[] = {g->driven.rows, g->recurrent.rows, g->bias};
        const int64_t counts[] = {hidden * width, hidden * hidden, hidden};
        for (int i = 0; i < 3; i++)
            memcpy((float *)in[1 + i]->data + k * counts[i], from[i],
                   (size_t)counts[i] * sizeof(float));
    }
    qy_value *out[3] = {0};
    qy_add_node(b, &qy_op_lstm, &(qy_recurrent_attrs){.cell_clip = last->clip}, in, 4, out, 3);
    return out[0];
}

// Where the steps' results are joined again, they need not be cut apart.
static qy_status rejoin(qy_graph *graph, qy_node *concat, const qy_value *results, qy_error *err) {
    qy_value *y = concat->out[0];
    const int axis = ((const qy_axis_attrs *)concat->attrs)->axis;
    if (concat->n_in < 2 || qy_shape_span(&y->shape, 0, axis) != 1 ||
        all_of(concat->in[0]).of != results)
        return QY_OK;
    qy_builder b = qy_builder_at(graph, concat, err);
    stretch *parts = qy_builder_alloc(&b, (size_t)concat->n_in, sizeof *parts);
    for (int i = 0; parts && i < concat->n_in; i++) parts[i] = all_of(concat->in[i]);
    qy_value *whole = parts ? in_one_piece(&b, parts, concat->n_in) : NULL;
    whole = whole ? qy_reshaped(&b, whole, y->shape) : NULL;
    if (!whole) return b.status;
    whole->name = y->name;
    qy_replace_value(graph, y, whole);
    return QY_OK;
}

static qy_status roll(qy_graph *graph, const step *last, qy_error *err) {
    qy_builder b = qy_builder_at(graph, last->h->producer, err);
    for (const step *s = last; s; s = s->previous) b.before = s->h->producer;
    qy_value *results = add_lstm(&b, last);
    QY_TRY(b.status);
    results->producer->aliases = last->h->producer->aliases;
    const int64_t hidden = (int64_t)qy_value_count(last->h);
    qy_value *rows = qy_reshaped(&b, results, QY_SHAPE(last->count, hidden));
    for (const step *s = last; s; s = s->previous) {
        qy_value *h = qy_reshaped(&b, qy_narrowed(&b, rows, 0, s->count - 1, 1), s->h->shape);
        QY_TRY(b.status);
        h->name = s->h->name;
        qy_replace_value(graph, s->h, h);
    }
    for (qy_node *node = results->producer; node; node = node->next)
        if (node->op == &qy_op_concat) QY_TRY(rejoin(graph, node, results, err));
    return qy_graph_tidy(graph, err);
}

// Sets `out` to the last step of the first LSTM that can be rolled, or NULL.
static qy_status find_lstm(roller *r, const step **out, qy_error *err) {
    QY_NEW(r->by_cell, r->scratch, r->graph->values.count, err);
    for (const qy_node *node = r->graph->first; node; node = node->next) {
        step s = {node->out[0]};
        if (!match_step(r, &s) || r->by_cell[s.c->id]) continue;
        s.count = s.previous ? s.previous->count + 1 : 1;
        if (s.previous) s.previous->has_next = true;
        r->by_cell[s.c->id] = qy_duplicate(r->scratch, &s, sizeof s);
        r->out_of_memory |= !r->by_cell[s.c->id];
    }
    *out = NULL;
    for (int i = 0; i < r->graph->values.count && !*out; i++) {
        const step *s = r->by_cell[i];
        if (s && !s->has_next && can_roll(s)) *out = s;
    }
    return r->out_of_memory ? qy_no_memory(err) : QY_OK;
}

// Ends: each round replaces steps by a node that is none.
qy_status qy_roll_lstms(qy_graph *graph, bool (*wanted)(const void *context, const qy_node *node),
                        const void *context, qy_error *err) {
    for (;;) {
        qy_arena scratch = qy_arena_make(graph->arena.allocator);
        const step *last = NULL;
        qy_status status = find_lstm(&(roller){graph, wanted, context, &scratch}, &last, err);
        const bool symbolic = last && last->h->symbolic;
        if (status == QY_OK && last)
            status = symbolic ? qy_graph_fix_shapes(graph, err) : roll(graph, last, err);
        const bool done = !last;
        qy_arena_destroy(&scratch);
        if (status != QY_OK || done) return status;
    }
}

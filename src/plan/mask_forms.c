// Brings masks to the form that masks.c finds and NPUs run: a constant, or a choice between two,
// that is applied just before its softmax.
//
// Unlike the rewrites of src/passes, these hold only for what an integer model can tell apart. It
// has no NaN, so a row that is masked throughout comes out uniform. And an integer that arithmetic
// turns into a mask is taken as true or false.
#include <math.h>
#include <string.h>

#include "passes/patterns.h"
#include "plan/draft.h"

// Stands for minus infinity. It swallows any score, and a sum of several is still finite.
#define LOWEST_MASK (-1e35F)

enum { LONGEST_FORMULA = 8 };

static bool reaches_mask_level(const qy_value *value, float sign) {
    if (value->dtype != QY_F32 || !value->data) return false;
    const qy_range range = qy_data_range(value);
    return fminf(sign * range.lo, sign * range.hi) <= QY_MASK_LEVEL;
}

bool qy_can_mask(const qy_node *node) {
    return node && (node->op == &qy_op_add || node->op == &qy_op_where);
}

static bool feeds_softmax(const qy_node *node) {
    const qy_use *use = qy_sole_use(node->out[0]);
    return use && use->node->op == &qy_op_softmax;
}

// s - m = s + -m
static qy_value *add_subtracted_mask(qy_builder *b, const qy_node *sub) {
    if (!feeds_softmax(sub) || !reaches_mask_level(sub->in[1], -1)) return NULL;
    return QY_APPLY(b, &qy_op_add, NULL, sub->in[0], QY_APPLY(b, &qy_op_neg, NULL, sub->in[1]));
}

// (s + m) * c = s * c + m * c, and likewise through a where. Ends: the softmax then reads no mul.
static qy_value *scale_before_masking(qy_builder *b, const qy_node *mul) {
    const int at = qy_is_constant(mul->in[1]);
    qy_value *factor = mul->in[at];
    const qy_node *masker = mul->in[!at]->producer;
    if (!feeds_softmax(mul) || !qy_is_constant(factor) || qy_value_count(factor) != 1) return NULL;
    if (!qy_can_mask(masker)) return NULL;
    const int last = masker->n_in - 1;
    if (!reaches_mask_level(masker->in[last], 1) && !reaches_mask_level(masker->in[last - 1], 1))
        return NULL;
    if (!(*(const float *)factor->data > 0)) return NULL;
    qy_value *in[3] = {masker->in[0]};
    for (int i = last - 1; i <= last; i++)
        in[i] = QY_APPLY(b, &qy_op_mul, NULL, masker->in[i], factor);
    b->name = masker->name;
    return qy_apply(b, masker->op, NULL, in, masker->n_in);
}

// where(is_nan(p), 0, p) = p
static qy_value *drop_guard(qy_builder *b, const qy_node *where) {
    (void)b;
    return qy_guarded_softmax(where) ? where->in[2] : NULL;
}

static qy_value *bounded(qy_builder *b, qy_value *mask) {
    return qy_clamp(b, mask, LOWEST_MASK, INFINITY);
}

// Without its guard, a row of infinities would give NaN while the model is fitted.
static qy_value *make_finite(qy_builder *b, const qy_node *node) {
    if (!qy_can_mask(node) || node->out[0]->dtype != QY_F32 || !feeds_softmax(node)) return NULL;
    qy_value *in[3];
    bool changes = false;
    for (int i = 0; i < node->n_in; i++) {
        const bool infinite =
            qy_is_plain_constant(node->in[i]) && qy_data_range(node->in[i]).lo == -INFINITY;
        in[i] = infinite ? bounded(b, node->in[i]) : node->in[i];
        changes |= infinite;
    }
    return changes ? qy_apply(b, node->op, NULL, in, node->n_in) : NULL;
}

// Masks that are computed. Exporters get from a tensor of flags to the mask by casts, logic and
// arithmetic, such as (1 - flags) * -1e38. The formula has two results for each element, which are
// found by folding it.

static bool is_step(const qy_node *node) {
    return node && (node->op->traits & QY_ELEMENTWISE || node->op == &qy_op_expand);
}

static int count_terms(const qy_node *step) { return step->op == &qy_op_expand ? 1 : step->n_in; }

// The one tensor of booleans, or of integers that are cast to floats, from which `value` follows
// element by element. NULL if there is none.
static qy_value *flags_of(qy_value *value, int depth) {
    const qy_node *node = value->producer;
    qy_value *itself = value->dtype == QY_BOOL ? value : NULL, *flags = NULL;
    if (value->source != QY_SAMPLED || !is_step(node) || depth == LONGEST_FORMULA) return itself;
    for (int i = 0; i < count_terms(node); i++) {
        qy_value *term = node->in[i];
        if (!term || qy_is_constant(term)) continue;
        if (term->dtype != QY_F32 && term->dtype != QY_BOOL) {
            if (node->op != &qy_op_cast || value->dtype != QY_F32) return itself;
            return qy_producer_if(term, &qy_op_expand) ? term->producer->in[0] : term;
        }
        qy_value *found = flags_of(term, depth + 1);
        if (!found || (flags && found != flags)) return itself;
        flags = found;
    }
    return flags;
}

typedef struct {
    qy_builder *b;
    const qy_value *flags;
    bool compares; // some step is a comparison of numbers
} formula;

// The constant that `value` is where every flag is `flag`, but for its expansions.
static qy_value *fold(formula *f, qy_value *value, int flag) {
    if (value == f->flags) return qy_typed_scalar(f->b, value->dtype, flag);
    if (!value || qy_is_constant(value)) return value;
    const qy_node *node = value->producer;
    if (node->op == &qy_op_expand) return fold(f, node->in[0], flag);
    f->compares |= value->dtype == QY_BOOL && node->n_in == 2 && node->in[0]->dtype == QY_F32;
    qy_value *in[QY_MAX_ROLES];
    for (int i = 0; i < node->n_in; i++) in[i] = fold(f, node->in[i], flag);
    return qy_apply(f->b, node->op, node->attrs, in, node->n_in);
}

static bool same_numbers(const qy_value *x, const qy_value *y) {
    return memcmp(x->data, y->data, qy_value_count(x) * sizeof(float)) == 0;
}

// Without the axes along which a constant only repeats itself.
static qy_value *compact(qy_builder *b, qy_value *x) {
    for (int axis = 0; x && axis < x->shape.rank; axis++) {
        qy_value *first = qy_slice(b, x, axis, 0, 1, 1), *all = qy_expand_like(b, first, x);
        if (all && same_numbers(x, all)) x = first;
    }
    return x;
}

// Whether integers are flags, and not lengths, positions or classes: there is one for each key, 0
// or 1 hides that key from every query, and no comparison tells 1 from 2.
static bool are_flags(formula *f, qy_value *mask, const qy_value *off, const qy_value *on) {
    const qy_shape *flags = &f->flags->shape, *keys = &mask->shape;
    if (f->flags->dtype == QY_BOOL) return true;
    if (flags->rank == 0 || flags->dim[flags->rank - 1] != keys->dim[keys->rank - 1]) return false;
    if ((qy_data_range(off).hi <= QY_MASK_LEVEL) == (qy_data_range(on).hi <= QY_MASK_LEVEL))
        return false;
    const qy_value *two = f->compares ? bounded(f->b, fold(f, mask, 2)) : on;
    return two && same_numbers(on, two);
}

// The cast stands right after the flags, where every layer finds it.
static qy_value *as_booleans(qy_builder *b, qy_value *flags) {
    qy_builder early = *b;
    early.before = flags->producer ? flags->producer->next : b->graph->first;
    const qy_node *next = early.before;
    if (next->op == &qy_op_cast && next->in[0] == flags && next->out[0]->dtype == QY_BOOL)
        return next->out[0];
    qy_value *booleans = qy_cast(&early, flags, QY_BOOL);
    qy_builder_note(b, early.status);
    return booleans;
}

static bool is_own_choice(const qy_value *mask, const qy_value *flags) {
    const qy_node *where = qy_producer_if(mask, &qy_op_where);
    if (!where || where->in[0] != flags || !qy_sole_use(mask)) return false;
    for (int i = 1; i <= 2; i++)
        if (!qy_is_constant(where->in[i]) || qy_data_range(where->in[i]).lo < LOWEST_MASK)
            return false;
    return true;
}

// scores + f(flags) = scores + where(flags, f(1), f(0)). Each sum gets a choice of its own, since
// its depth will follow the range of the scores. Ends: that form is declined.
static qy_value *choose_mask(qy_builder *b, const qy_node *sum) {
    for (int side = 0; side < 2 && sum->out[0]->dtype == QY_F32; side++) {
        qy_value *mask = sum->in[side], *scores = sum->in[!side], *flags = flags_of(mask, 0);
        if (!flags || is_own_choice(mask, flags) || flags_of(scores, 0)) continue;
        if (!qy_shape_equal(&scores->shape, &sum->out[0]->shape) || !qy_value_count(scores) ||
            scores->symbolic != sum->out[0]->symbolic)
            continue;
        formula f = {b, flags};
        qy_value *off = bounded(b, fold(&f, mask, 0)), *on = bounded(b, fold(&f, mask, 1));
        if (!off || !on || !(reaches_mask_level(off, 1) || reaches_mask_level(on, 1))) continue;
        if (!are_flags(&f, mask, off, on)) continue;
        b->name = mask->producer->name;
        mask = QY_NODE(b, where, as_booleans(b, flags), compact(b, on), compact(b, off));
        b->name = sum->name;
        return QY_NODE(b, add, scores, mask);
    }
    return NULL;
}

qy_status qy_expose_masks(qy_graph *graph, qy_error *err) {
    static const qy_rewrite rewrites[] = {
        {"add-subtracted-mask", &qy_op_sub, add_subtracted_mask},
        {"scale-before-masking", &qy_op_mul, scale_before_masking},
        {"drop-guard", &qy_op_where, drop_guard},
        {"make-finite", NULL, make_finite},
        {"choose-mask", &qy_op_add, choose_mask},
        {0},
    };
    return qy_rewrite_graph(graph, (const qy_rewrite *const[]){rewrites, NULL}, err);
}

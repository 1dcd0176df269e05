// The union-find of values that have a grid, and the copies of a value on other grids.
#include "plan/members.h"

#include "plan/requantize.h"

// Sets.

qy_member *qy_member_root(qy_member *member) {
    while (member->parent != member) {
        member->parent = member->parent->parent;
        member = member->parent;
    }
    return member;
}

qy_status qy_member_add(qy_joiner *j, qy_value *value, qy_format format, qy_member **out) {
    qy_member *member;
    QY_NEW(member, j->draft->scratch, 1, j->err);
    *member = (qy_member){.parent = member, .value = value, .format = format};
    member->kind = value->data ? QY_OF_CONSTANTS : QY_OBSERVED;
    member->readers = value->id < 0 ? 1 : j->sources[value->id].readers;
    QY_PUSH(j->draft->members, j->draft->scratch, j->err, member);
    *out = member;
    return QY_OK;
}

bool qy_member_is_free(qy_member *member) {
    return qy_member_root(member)->kind <= QY_OF_CONSTANTS;
}

void qy_member_join(qy_member *member, qy_member *into) {
    qy_member *from = qy_member_root(member), *root = qy_member_root(into);
    if (from == root) return;
    if (root->kind == QY_OF_CONSTANTS) root->kind = from->kind;
    if (from->format.symmetric && qy_member_is_free(root)) root->format = from->format;
    root->format.min_scale = QY_MAX(root->format.min_scale, from->format.min_scale);
    if (!root->calibrator) root->calibrator = from->calibrator;
    root->readers += from->readers;
    from->parent = root;
}

bool qy_same_fixed_grid(qy_member *a, qy_member *b) {
    a = qy_member_root(a);
    b = qy_member_root(b);
    return a == b ||
           (a->kind == QY_FIXED && b->kind == QY_FIXED && qy_format_equal(&a->format, &b->format) &&
            a->step.scale == b->step.scale && a->step.zero == b->step.zero);
}

bool qy_member_serve(qy_member *member, const qy_format *wanted) {
    qy_member *root = qy_member_root(member);
    if (qy_format_serves(&root->format, wanted)) return true;
    if (!qy_format_serves(wanted, &root->format) || !qy_member_is_free(root)) return false;
    root->format = *wanted;
    return true;
}

// Requantizing.

qy_status qy_member_requantized(qy_joiner *j, qy_value *value, qy_node *before, qy_format format,
                                qy_member **out) {
    qy_value *copy;
    QY_TRY(qy_add_requantize(j->draft->graph, value, before, &copy, j->err));
    return qy_member_add(j, copy, format, out);
}

qy_status qy_as_floats(qy_joiner *j, qy_value *value, qy_node *reader, qy_value **out) {
    qy_source_grids *s = &j->sources[value->id];
    if (s->own && !s->floats)
        QY_TRY(qy_add_requantize(j->draft->graph, value, reader, &s->floats, j->err));
    *out = s->own ? s->floats : value;
    return QY_OK;
}

static qy_status own_copy_of_constant(qy_joiner *j, const qy_value *constant, qy_format format,
                                      qy_member **out) {
    qy_builder b = qy_builder_make(j->draft->graph, j->err);
    qy_value *copy = qy_sole_use(constant) ? qy_constant_view(&b, constant, constant->shape, NULL)
                                           : qy_float_copy(&b, constant);
    QY_TRY(b.status);
    copy->name = constant->name;
    return qy_member_add(j, copy, format, out);
}

qy_status qy_as_integers(qy_joiner *j, qy_value *value, qy_node *reader, qy_format format,
                         qy_member **out) {
    if (qy_is_constant(value)) return own_copy_of_constant(j, value, format, out);
    qy_source_grids *s = &j->sources[value->id];
    *out = s->own;
    if (s->own && qy_member_serve(s->own, &format)) return QY_OK;
    for (*out = s->variants; *out; *out = (*out)->next_variant)
        if (qy_member_serve(*out, &format)) return QY_OK;
    QY_TRY(qy_member_requantized(j, value, reader, format, out));
    (*out)->readers = s->readers;
    (*out)->next_variant = s->variants;
    s->variants = *out;
    return QY_OK;
}

// Ranges that rules give.

qy_status qy_member_fix(qy_joiner *j, qy_member *member, const qy_settings *settings) {
    qy_member *root = qy_member_root(member);
    if (settings->calibrator) root->calibrator = settings->calibrator;
    const qy_range range = settings->range;
    if (range.lo < range.hi && root->kind != QY_FIXED) {
        root->kind = QY_FIXED;
        root->step = qy_choose_qparams(&root->format, range.lo, range.hi);
    }
    if (settings->step.scale == 0) return QY_OK;
    if (settings->step.zero < root->format.lo || settings->step.zero > root->format.hi)
        return qy_fail(j->err, QY_INVALID_ARGUMENT,
                       "a rule fixes the zero point at %d, outside the codes %d..%d",
                       settings->step.zero, root->format.lo, root->format.hi);
    root->kind = QY_FIXED;
    root->step = settings->step;
    if (range.lo == range.hi) return QY_OK;
    return qy_warn(j->draft->request->warnings, j->err,
                   "the target fixes the grid of '%s', so the recipe's range is not used there",
                   member->value->name);
}

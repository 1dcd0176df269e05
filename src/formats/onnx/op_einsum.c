// Einsum, as transposes, sums and matrix products. A label may not repeat within one term.
#include <ctype.h>
#include <string.h>

#include "formats/onnx/lowering.h"

// A tensor with a label for each axis. The axes of an ellipsis are digits, counted from its end.
typedef struct {
    qy_value *value;
    char labels[QY_MAX_RANK + 1];
} term;

static bool has(const char *labels, char label) { return strchr(labels, label) != NULL; }

static bool append(char *labels, char label) {
    const size_t length = strlen(labels);
    if (length == QY_MAX_RANK || has(labels, label)) return false;
    labels[length] = label;
    labels[length + 1] = '\0';
    return true;
}

static int count_letters(const char *text) {
    int count = 0;
    for (; *text && *text != ',' && *text != '-'; text++) count += isalpha((uint8_t)*text) != 0;
    return count;
}

// Reads up to the next comma or arrow, and moves `text` there.
static bool parse_term(const char **text, int n_hidden, char *labels) {
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        if (strncmp(*text, "...", 3) == 0) {
            for (int i = n_hidden - 1; i >= 0; i--)
                if (!append(labels, (char)('0' + i))) return false;
            *text += 2;
        } else if (**text != ' ' && (!isalpha((uint8_t)(**text)) || !append(labels, **text))) {
            return false;
        }
    }
    return true;
}

// Without an arrow: the ellipsis, then the labels that occur once, in alphabetical order.
static bool imply_result(const term *terms, int count, char *labels) {
    for (int label = 'A'; label <= 'z'; label++) {
        int occurrences = 0;
        for (int i = 0; i < count; i++) occurrences += has(terms[i].labels, label);
        if (occurrences == 1 && !append(labels, label)) return false;
    }
    return true;
}

static bool parse(const char *text, term *terms, int count, char *result) {
    int most_hidden = 0;
    for (int i = 0; i < count; i++) {
        const int rank = terms[i].value->shape.rank, n_hidden = rank - count_letters(text);
        if (!parse_term(&text, n_hidden, terms[i].labels)) return false;
        if ((int)strlen(terms[i].labels) != rank || (i + 1 < count && *text++ != ',')) return false;
        most_hidden = QY_MAX(most_hidden, n_hidden);
    }
    const bool implicit = !*text;
    if (!implicit && strncmp(text, "->", 2) != 0) return false;
    text = implicit ? "..." : text + 2;
    return parse_term(&text, most_hidden, result) && !*text &&
           (!implicit || imply_result(terms, count, result));
}

static void sum_all_but(qy_onnx_call *c, term *t, const char *kept) {
    qy_reduce_attrs sum = {0};
    term result = {t->value};
    for (int i = 0; t->labels[i]; i++) {
        if (has(kept, t->labels[i]))
            append(result.labels, t->labels[i]);
        else
            sum.axes |= 1u << i;
    }
    if (sum.axes) result.value = QY_APPLY(c->b, &qy_op_reduce_sum, &sum, t->value);
    *t = result;
}

// The term's axes in the order of `labels`, with one of size 1 for each label that it lacks.
static qy_value *arrange(qy_onnx_call *c, const term *t, const char *labels) {
    qy_perm perm = {0};
    unsigned lacking = 0;
    for (int i = 0; labels[i]; i++) {
        if (has(t->labels, labels[i]))
            perm.axis[perm.rank++] = (int)(strchr(t->labels, labels[i]) - t->labels);
        else
            lacking |= 1u << i;
    }
    return qy_unsqueeze(c->b, qy_onnx_transpose(c, t->value, perm), lacking);
}

static char last_label(const char *labels, const char *other, bool shared) {
    char found = '\0';
    for (; *labels; labels++)
        if (has(other, *labels) == shared) found = *labels;
    return found;
}

// A matrix product sums over one label, takes its rows from `x` and its columns from `y`, and
// broadcasts over all the others. Labels '<' and '>' stand in where there are no rows or columns.
static term multiply(qy_onnx_call *c, const term *x, const term *y, const char *kept) {
    const char inner = last_label(x->labels, kept, false);
    char row = last_label(x->labels, y->labels, false);
    char column = last_label(y->labels, x->labels, false);
    if (inner && !row) row = '<';
    if (inner && !column) column = '>';

    term product = {0};
    bool fits = true;
    const char *both[] = {x->labels, y->labels};
    for (size_t i = 0; i < QY_COUNT(both); i++)
        for (const char *at = both[i]; *at; at++)
            if (!has(product.labels, *at) &&
                (!inner || (*at != inner && *at != row && *at != column)))
                fits &= append(product.labels, *at);
    term left = product, right = product;
    if (inner)
        fits &= append(left.labels, row) && append(left.labels, inner) &&
                append(right.labels, inner) && append(right.labels, column) &&
                append(product.labels, row) && append(product.labels, column);
    if (!fits)
        return (term){qy_builder_fail(c->b, QY_UNSUPPORTED, "the equation has too many labels")};

    left.value = arrange(c, x, left.labels);
    right.value = arrange(c, y, right.labels);
    product.value =
        QY_APPLY(c->b, inner ? &qy_op_matmul : &qy_op_mul, NULL, left.value, right.value);
    return product;
}

// The labels that the result, or a term from `first` on, has.
static void list_needed(const term *terms, int first, int count, const char *result, char *labels) {
    size_t length = 0;
    for (int label = '0'; label <= 'z'; label++) {
        bool needed = has(result, label);
        for (int i = first; i < count; i++) needed |= has(terms[i].labels, label);
        if (needed) labels[length++] = label;
    }
    labels[length] = '\0';
}

qy_value *qy_onnx_read_einsum(qy_onnx_call *c) {
    const pb_attribute *equation = qy_pb_find(c->node, "equation");
    term terms[QY_MAX_ROLES] = {0};
    char text[256] = {0}, result[QY_MAX_RANK + 1] = {0}, needed['z' + 1];
    bool understood = equation && equation->s.len > 0 && equation->s.len < sizeof text &&
                      c->n_in <= (int)QY_COUNT(terms);
    if (understood) memcpy(text, equation->s.data, equation->s.len);
    for (int i = 0; understood && i < c->n_in; i++)
        understood = (terms[i].value = c->in[i]) != NULL;
    if (!understood || !parse(text, terms, c->n_in, result))
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "equation '%s' is not implemented", text);

    for (int i = 1; i < c->n_in; i++) {
        list_needed(terms, i, c->n_in, result, needed);
        sum_all_but(c, &terms[i - 1], needed);
        list_needed(terms, i + 1, c->n_in, result, needed);
        terms[i] = multiply(c, &terms[i - 1], &terms[i], needed);
    }
    sum_all_but(c, &terms[c->n_in - 1], result);
    return arrange(c, &terms[c->n_in - 1], result);
}

// Einsum, as transposes, sums and matrix products. A label may not repeat within one term.
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "passes/moves.h"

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

static void sum_all_but(qy_builder *b, term *t, const char *kept) {
    unsigned axes = 0;
    term result = {t->value};
    for (int i = 0; t->labels[i]; i++) {
        if (has(kept, t->labels[i]))
            append(result.labels, t->labels[i]);
        else
            axes |= 1u << i;
    }
    if (axes) result.value = qy_reduce(b, &qy_op_reduce_sum, t->value, axes, false);
    *t = result;
}

// The term's axes in the order of `labels`, with one of size 1 for each label that it lacks.
static qy_value *arrange(qy_builder *b, const term *t, const char *labels) {
    qy_perm perm = {0};
    unsigned lacking = 0;
    for (int i = 0; labels[i]; i++) {
        if (has(t->labels, labels[i]))
            perm.axis[perm.rank++] = (int)(strchr(t->labels, labels[i]) - t->labels);
        else
            lacking |= 1u << i;
    }
    qy_value *x = t->value;
    const bool keeps_codes = x && x->codes && x->grid->block == 0;
    qy_value *y = keeps_codes ? qy_transposed(b, x, perm) : qy_transpose(b, x, perm);
    if (x && qy_is_constant(y)) y->name = x->name;
    return qy_unsqueeze(b, y, lacking);
}

static term too_many_labels(qy_builder *b) {
    return (term){qy_builder_fail(b, QY_UNSUPPORTED, "the equation has too many labels")};
}

static char last_label(const char *labels, const char *other, bool shared) {
    char found = '\0';
    for (; *labels; labels++)
        if (has(other, *labels) == shared) found = *labels;
    return found;
}

// A matrix product sums over one label, takes its rows from `x` and its columns from `y`, and
// broadcasts over all the others. Labels '<' and '>' stand in where there are no rows or columns.
static term multiply_broadcasting(qy_builder *b, const term *x, const term *y, const char *kept) {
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
    if (!fits) return too_many_labels(b);

    left.value = arrange(b, x, left.labels);
    right.value = arrange(b, y, right.labels);
    product.value = QY_APPLY(b, inner ? &qy_op_matmul : &qy_op_mul, NULL, left.value, right.value);
    return product;
}

// Appends those of `labels` that are in `a` or not, and in `b` or not, as wanted.
static void pick(char *out, const char *labels, const char *a, bool in_a, const char *b,
                 bool in_b) {
    for (; *labels; labels++)
        if (has(a, *labels) == in_a && has(b, *labels) == in_b) append(out, *labels);
}

static qy_value *size_under(qy_builder *b, const term *t, char label) {
    return qy_axis_size(b, t->value, (int)(strchr(t->labels, label) - t->labels));
}

// To [batch..., product of the sizes under `rows`, product of those under `columns`].
static qy_value *as_matrices(qy_builder *b, term t, const char *batch, const char *rows,
                             const char *columns) {
    char order[3 * QY_MAX_RANK + 1];
    const int leading = (int)strlen(batch);
    (void)snprintf(order, sizeof order, "%s%s%s", batch, rows, columns);
    sum_all_but(b, &t, order);
    qy_value *x = arrange(b, &t, order), *sizes[QY_MAX_RANK + 2];
    if (strlen(rows) == 1 && strlen(columns) == 1) return x;
    for (int i = 0; i < leading; i++) sizes[i] = qy_int_scalar(b, 0);
    sizes[leading] = qy_int_scalar(b, 1);
    for (; *rows; rows++)
        sizes[leading] = QY_NODE(b, mul, sizes[leading], size_under(b, &t, *rows));
    sizes[leading + 1] = qy_int_scalar(b, -1);
    return qy_reshape(b, x, qy_size_list(b, sizes, leading + 2));
}

// One matrix product sums over all the labels at once, between reshapes.
static term multiply_flattened(qy_builder *b, const term *x, const term *y, const char *kept) {
    char batch[QY_MAX_RANK + 1] = "", rows[QY_MAX_RANK + 1] = "";
    char inner[QY_MAX_RANK + 1] = "", columns[QY_MAX_RANK + 1] = "";
    pick(batch, x->labels, y->labels, true, kept, true);
    pick(rows, x->labels, y->labels, false, kept, true);
    pick(inner, x->labels, y->labels, true, kept, false);
    pick(columns, y->labels, x->labels, false, kept, true);
    term product = {0};
    const int rank =
        snprintf(product.labels, sizeof product.labels, "%s%s%s", batch, rows, columns);
    if (rank > QY_MAX_RANK) return too_many_labels(b);
    qy_value *left = as_matrices(b, *x, batch, rows, inner);
    product.value = QY_NODE(b, matmul, left, as_matrices(b, *y, batch, inner, columns));
    if (strlen(rows) == 1 && strlen(columns) == 1) return product;

    qy_value *sizes[QY_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        const char label = product.labels[i];
        sizes[i] = has(batch, label) ? qy_int_scalar(b, 0)
                                     : size_under(b, has(rows, label) ? x : y, label);
    }
    product.value = qy_reshape(b, product.value, qy_size_list(b, sizes, rank));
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

qy_value *qy_einsum(qy_builder *b, const char *equation, qy_value *const *in, int count,
                    qy_einsum_form form) {
    term terms[QY_MAX_ROLES] = {0};
    char result[QY_MAX_RANK + 1] = {0}, needed['z' + 1];
    bool understood = *equation && count > 0 && count <= (int)QY_COUNT(terms);
    for (int i = 0; understood && i < count; i++) understood = (terms[i].value = in[i]) != NULL;
    if (!understood || !parse(equation, terms, count, result))
        return qy_builder_fail(b, QY_UNSUPPORTED, "equation '%.80s' is not implemented", equation);

    for (int i = 1; i < count; i++) {
        list_needed(terms, i, count, result, needed);
        sum_all_but(b, &terms[i - 1], needed);
        list_needed(terms, i + 1, count, result, needed);
        terms[i] = form == QY_EINSUM_FLATTENED
                       ? multiply_flattened(b, &terms[i - 1], &terms[i], needed)
                       : multiply_broadcasting(b, &terms[i - 1], &terms[i], needed);
    }
    sum_all_but(b, &terms[count - 1], result);
    return arrange(b, &terms[count - 1], result);
}

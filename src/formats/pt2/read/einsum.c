// Einsum of one or two operands, as transposes around one matrix product.
#include <string.h>

#include "formats/pt2/read/reader.h"

// An operand of an einsum, with a letter for each axis.
typedef struct {
    qy_value *value;
    char letters[2 * QY_MAX_RANK + 1];
} term;

// Reads up to a comma or an arrow. The axes under an ellipsis get digits, counted from the last.
static const char *read_letters(const char *text, int rank, char *letters) {
    const size_t length = strcspn(text, ",-");
    int unnamed = rank, count = 0;
    for (size_t i = 0; i < length; i++) unnamed -= text[i] != '.' && text[i] != ' ';
    for (size_t i = 0; i < length && count < rank; i++) {
        for (; text[i] == '.' && unnamed > 0; unnamed--) letters[count++] = (char)('0' + unnamed);
        if (text[i] != '.' && text[i] != ' ') letters[count++] = text[i];
    }
    letters[count] = 0;
    return text + length + strspn(text + length, ",->");
}

// Appends those of `letters` that are in `a` or not, and in `b` or not, as wanted.
static void pick(char *out, const char *letters, const char *a, bool in_a, const char *b,
                 bool in_b) {
    out += strlen(out);
    for (; *letters; letters++)
        if (!strchr(a, *letters) != in_a && !strchr(b, *letters) != in_b) *out++ = *letters;
    *out = 0;
}

// Sums over the letters that `order` lacks, and arranges the others as it says.
static qy_value *arrange(qy_builder *b, const term *t, const char *order) {
    qy_perm perm = {.rank = (int)strlen(order)};
    unsigned summed = 0;
    int kept = 0;
    for (int axis = 0; t->letters[axis]; axis++) {
        const char *place = strchr(order, t->letters[axis]);
        if (strchr(t->letters + axis + 1, t->letters[axis]) || perm.rank > QY_MAX_RANK)
            return pt2_refuse(b, "takes a diagonal");
        if (place) perm.axis[place - order] = kept++;
        summed |= place ? 0 : 1U << axis;
    }
    if (kept != perm.rank) return pt2_reject(b, "the equation does not fit the operands");
    qy_value *x = summed ? qy_reduce(b, &qy_op_reduce_sum, t->value, summed, false) : t->value;
    return qy_perm_is_identity(&perm) ? x : QY_APPLY(b, &qy_op_transpose, &perm, x);
}

static qy_value *size_under(qy_builder *b, const term *t, char letter) {
    return qy_axis_size(b, t->value, (int)(strchr(t->letters, letter) - t->letters));
}

// To [batch..., product of the sizes under `rows`, product of those under `columns`].
static qy_value *as_matrices(qy_builder *b, const term *t, const char *batch, const char *rows,
                             const char *columns) {
    char order[sizeof t->letters];
    const int leading = (int)strlen(batch);
    (void)snprintf(order, sizeof order, "%s%s%s", batch, rows, columns);
    qy_value *x = arrange(b, t, order), *sizes[QY_MAX_RANK + 2];
    if (strlen(rows) == 1 && strlen(columns) == 1) return x;
    for (int i = 0; i < leading; i++) sizes[i] = qy_int_scalar(b, 0);
    sizes[leading] = qy_int_scalar(b, 1);
    for (; *rows; rows++) sizes[leading] = QY_NODE(b, mul, sizes[leading], size_under(b, t, *rows));
    sizes[leading + 1] = qy_int_scalar(b, -1);
    return qy_reshape(b, x, qy_size_list(b, sizes, leading + 2));
}

static term contract(qy_builder *b, const term *left, const term *right, const char *result) {
    char batch[QY_MAX_RANK + 1] = "", rows[QY_MAX_RANK + 1] = "";
    char inner[QY_MAX_RANK + 1] = "", columns[QY_MAX_RANK + 1] = "";
    pick(batch, left->letters, right->letters, true, result, true);
    pick(rows, left->letters, right->letters, false, result, true);
    pick(inner, left->letters, right->letters, true, result, false);
    pick(columns, right->letters, left->letters, false, result, true);
    qy_value *first = as_matrices(b, left, batch, rows, inner);
    qy_value *second = as_matrices(b, right, batch, inner, columns);
    term product = {QY_NODE(b, matmul, first, second)};
    (void)snprintf(product.letters, sizeof product.letters, "%s%s%s", batch, rows, columns);
    if (strlen(rows) == 1 && strlen(columns) == 1) return product;

    qy_value *sizes[2 * QY_MAX_RANK];
    int rank = 0;
    for (const char *letter = product.letters; *letter; letter++, rank++) {
        const term *owner = strchr(columns, *letter) ? right : left;
        sizes[rank] = strchr(batch, *letter) ? qy_int_scalar(b, 0) : size_under(b, owner, *letter);
    }
    product.value = qy_reshape(b, product.value, qy_size_list(b, sizes, rank));
    return product;
}

qy_value *pt2_einsum(pt2_reader *r) {
    const char *equation = pt2_text(pt2_arg(r, "equation"), "as_string");
    const json_t *operands = pt2_arg(r, "tensors");
    const int count = pt2_length(operands);
    if (count < 1 || count > 2 || !strstr(equation, "->"))
        return pt2_refuse(r->b, "needs one or two operands, and its result's letters after '->'");
    term terms[2], result;
    for (int i = 0; i < count; i++) {
        terms[i].value = pt2_value_of(r, pt2_item(operands, i));
        if (!terms[i].value) return NULL;
        equation = read_letters(equation, terms[i].value->shape.rank, terms[i].letters);
    }
    read_letters(equation, pt2_declared_rank(r->declared), result.letters);
    if (count == 2) terms[0] = contract(r->b, &terms[0], &terms[1], result.letters);
    return arrange(r->b, &terms[0], result.letters);
}

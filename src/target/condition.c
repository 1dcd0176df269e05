// Parses a condition by precedence climbing, and evaluates its tree. The text's length is limited,
// and with it the depth of every recursion here.
#include "target/condition.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/nearest.h"

enum { MAX_LENGTH = 1000, MAX_WORD = 40 };
enum { OR = 1, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN };

typedef qy_numbers (*operation)(qy_numbers a, qy_numbers b);

// An operation on one or two terms, a fact, or constant numbers.
typedef struct term {
    operation apply;
    const struct term *left, *right;
    const qy_fact *fact;
    qy_numbers constant;
} term;

struct qy_condition {
    const char *text;
    const term *root;
    QY_LIST(const qy_fact *) facts; // each once
};

// Operations.

static bool all_true(qy_numbers a) {
    for (int i = 0; i < a.count; i++)
        if (a.at[i] == 0) return false;
    return true;
}

// A single number pairs with every axis. Other lists that differ in length are false together.
#define AXIS_BY_AXIS(name, expression)                                                             \
    static qy_numbers name(qy_numbers a, qy_numbers b) {                                           \
        if (a.count == 0 || b.count == 0) return (qy_numbers){0};                                  \
        if (a.count != b.count && a.count > 1 && b.count > 1) return qy_number(0);                 \
        qy_numbers result = {QY_MAX(a.count, b.count)};                                            \
        for (int i = 0; i < result.count; i++) {                                                   \
            const double x = a.at[i % a.count], y = b.at[i % b.count];                             \
            result.at[i] = (expression);                                                           \
        }                                                                                          \
        return result;                                                                             \
    }
AXIS_BY_AXIS(plus, (x + y))
AXIS_BY_AXIS(minus, (x - y))
AXIS_BY_AXIS(times, (x * y))
AXIS_BY_AXIS(over, (x / y))
AXIS_BY_AXIS(modulo, fmod(x, y))
AXIS_BY_AXIS(round_up, ceil(x / y) * y)
AXIS_BY_AXIS(equal, x == y)
AXIS_BY_AXIS(unequal, x != y)
AXIS_BY_AXIS(below, x < y)
AXIS_BY_AXIS(at_most, x <= y)
AXIS_BY_AXIS(above, x > y)
AXIS_BY_AXIS(at_least, x >= y)
AXIS_BY_AXIS(both_axes, x != 0 && y != 0)
AXIS_BY_AXIS(either_axis, x != 0 || y != 0)

static qy_numbers connect(operation join, qy_numbers a, qy_numbers b) {
    if (a.count == 0 || b.count == 0) return a.count ? a : b;
    if (a.count == b.count) return join(a, b);
    return join(qy_number(all_true(a)), qy_number(all_true(b)));
}

static qy_numbers both(qy_numbers a, qy_numbers b) { return connect(both_axes, a, b); }
static qy_numbers either(qy_numbers a, qy_numbers b) { return connect(either_axis, a, b); }

static qy_numbers among(qy_numbers a, qy_numbers set) {
    for (int i = 0; i < a.count; i++) {
        bool found = false;
        for (int j = 0; j < set.count; j++) found |= a.at[i] == set.at[j];
        a.at[i] = found;
    }
    return a;
}

static qy_numbers entry(qy_numbers a, qy_numbers index) {
    if (index.count != 1) return (qy_numbers){0};
    const double i = index.at[0] < 0 ? index.at[0] + a.count : index.at[0];
    return i >= 0 && i < a.count ? qy_number(a.at[(int)i]) : (qy_numbers){0};
}

#define OVER_AXES(name, start, expression)                                                         \
    static qy_numbers name(qy_numbers a, qy_numbers unused) {                                      \
        (void)unused;                                                                              \
        double result = (start);                                                                   \
        for (int i = 0; i < a.count; i++) result = (expression);                                   \
        return a.count ? qy_number(result) : a;                                                    \
    }
OVER_AXES(product, 1, (result * a.at[i]))
OVER_AXES(smallest, INFINITY, fmin(result, a.at[i]))
OVER_AXES(largest, -INFINITY, fmax(result, a.at[i]))
OVER_AXES(all, 1, result != 0 && a.at[i] != 0)
OVER_AXES(any, 0, result != 0 || a.at[i] != 0)
OVER_AXES(not_all, 0, result != 0 || a.at[i] == 0)
OVER_AXES(length, 0, result + 1)

// Of two signs that start alike, the longer comes first.
static const struct {
    const char *sign;
    int precedence;
    operation apply;
} infixes[] = {
    {"or", OR, either},
    {"and", AND, both},
    {"in", COMPARISON, among},
    {"==", COMPARISON, equal},
    {"!=", COMPARISON, unequal},
    {"<=", COMPARISON, at_most},
    {">=", COMPARISON, at_least},
    {"<", COMPARISON, below},
    {">", COMPARISON, above},
    {"+", SUM, plus},
    {"-", SUM, minus},
    {"*", PRODUCT, times},
    {"/", PRODUCT, over},
    {"%", PRODUCT, modulo},
};

static const struct {
    const char *name;
    operation apply;
    bool takes_two;
} functions[] = {
    {"product", product}, {"min", smallest},           {"max", largest}, {"all", all}, {"any", any},
    {"count", length},    {"roundup", round_up, true},
};

// Parsing. Like a builder, the parser keeps its first error, and yields NULL from then on.

typedef struct {
    const char *at;
    qy_condition *condition;
    qy_arena *arena;
    qy_error *err;
    qy_status status;
} parser;

static const term *parse_term(parser *p, int precedence);

static bool is_word_letter(char c) { return isalnum((unsigned char)c) || c == '_'; }

static bool accept(parser *p, const char *token) {
    while (isspace((unsigned char)*p->at)) p->at++;
    const size_t size = strlen(token);
    if (p->status != QY_OK || strncmp(p->at, token, size) != 0) return false;
    if (is_word_letter(*token) && is_word_letter(p->at[size])) return false;
    p->at += size;
    return true;
}

static void expected(parser *p, const char *what) {
    if (p->status != QY_OK) return;
    p->status = *p->at ? qy_fail(p->err, QY_INVALID_ARGUMENT, "expected %s at '%.20s'", what, p->at)
                       : qy_fail(p->err, QY_INVALID_ARGUMENT, "expected %s at the end", what);
}

static void expect(parser *p, const char *token) {
    if (!accept(p, token)) expected(p, token);
}

static const term *make(parser *p, term t) {
    if (p->status != QY_OK) return NULL;
    const term *made = qy_duplicate(p->arena, &t, sizeof t);
    if (!made) p->status = qy_no_memory(p->err);
    return made;
}

static double parse_number(parser *p) {
    char *end;
    const double x = strtod(p->at, &end);
    if (end == p->at) expected(p, "a number or a fact");
    p->at = end;
    return x;
}

static const term *parse_list(parser *p) {
    term list = {0};
    do {
        list.constant.at[list.constant.count++] = parse_number(p);
    } while (list.constant.count < QY_MAX_RANK && accept(p, ","));
    expect(p, "]");
    return make(p, list);
}

static const term *parse_call(parser *p, operation apply, bool takes_two) {
    term call = {.apply = apply};
    expect(p, "(");
    call.left = parse_term(p, OR);
    if (takes_two) {
        expect(p, ",");
        call.right = parse_term(p, OR);
    }
    expect(p, ")");
    return make(p, call);
}

static qy_status mention(parser *p, const qy_fact *fact) {
    for (int i = 0; i < p->condition->facts.count; i++)
        if (p->condition->facts.at[i] == fact) return QY_OK;
    QY_PUSH(p->condition->facts, p->arena, p->err, fact);
    return QY_OK;
}

static const term *parse_name(parser *p) {
    char word[MAX_WORD + 1] = "";
    for (int i = 0; i < MAX_WORD && is_word_letter(p->at[i]); i++) word[i] = p->at[i];
    qy_nearest nearest = {.typed = word};
    for (size_t i = 0; i < QY_COUNT(functions); i++) {
        if (accept(p, functions[i].name))
            return parse_call(p, functions[i].apply, functions[i].takes_two);
    }
    for (const qy_fact *fact = qy_facts; fact->name; fact++) {
        if (!accept(p, fact->name)) continue;
        p->status = mention(p, fact);
        return make(p, (term){.fact = fact});
    }
    for (size_t i = 0; i < QY_COUNT(functions); i++) qy_nearest_offer(&nearest, functions[i].name);
    for (const qy_fact *fact = qy_facts; fact->name; fact++) qy_nearest_offer(&nearest, fact->name);
    p->status = qy_fail(p->err, QY_INVALID_ARGUMENT, "there is no fact '%s'; did you mean '%s'?",
                        word, nearest.best);
    return NULL;
}

static const term *parse_operand(parser *p) {
    if (accept(p, "not")) return make(p, (term){not_all, parse_term(p, NOT)});
    if (accept(p, "-")) {
        const term *zero = make(p, (term){.constant = qy_number(0)});
        return make(p, (term){minus, zero, parse_term(p, SIGN)});
    }
    if (accept(p, "(")) {
        const term *inner = parse_term(p, OR);
        expect(p, ")");
        return inner;
    }
    if (accept(p, "[")) return parse_list(p);
    if (accept(p, "inf")) return make(p, (term){.constant = qy_number(INFINITY)});
    if (p->status != QY_OK) return NULL;
    if (isalpha((unsigned char)*p->at)) return parse_name(p);
    return make(p, (term){.constant = qy_number(parse_number(p))});
}

static int accept_infix(parser *p, int precedence) {
    for (int i = 0; i < (int)QY_COUNT(infixes); i++)
        if (infixes[i].precedence >= precedence && accept(p, infixes[i].sign)) return i;
    return -1;
}

static const term *parse_term(parser *p, int precedence) {
    const term *left = parse_operand(p);
    if (accept(p, "[")) {
        left = make(p, (term){entry, left, parse_term(p, OR)});
        expect(p, "]");
    }
    for (int i = accept_infix(p, precedence); i >= 0; i = accept_infix(p, precedence)) {
        const term *right = parse_term(p, infixes[i].precedence + 1);
        left = make(p, (term){infixes[i].apply, left, right});
    }
    return left;
}

qy_status qy_condition_parse(const char *text, qy_arena *arena, const qy_condition **out,
                             qy_error *err) {
    if (strlen(text) > MAX_LENGTH)
        return qy_fail(err, QY_OVER_LIMIT, "a condition has at most %d characters", MAX_LENGTH);
    parser p = {.at = text, .arena = arena, .err = err};
    QY_NEW(p.condition, arena, 1, err);
    p.condition->text = text;
    p.condition->root = parse_term(&p, OR);
    if (*p.at) expected(&p, "an operator such as ==, <=, in, and, or");
    *out = p.condition;
    return p.status;
}

// Evaluation.

static qy_numbers measure(const qy_fact *fact, const qy_subject *subject) {
    return subject->node || fact->of_widths ? fact->measure(subject) : (qy_numbers){0};
}

static qy_numbers evaluate(const term *t, const qy_subject *subject) {
    if (!t) return (qy_numbers){0};
    if (t->fact) return measure(t->fact, subject);
    if (!t->apply) return t->constant;
    return t->apply(evaluate(t->left, subject), evaluate(t->right, subject));
}

qy_verdict qy_condition_test(const qy_condition *condition, const qy_subject *subject) {
    const qy_numbers result = evaluate(condition->root, subject);
    if (result.count == 0) return QY_DOES_NOT_APPLY;
    return all_true(result) ? QY_HOLDS : QY_FAILS;
}

void qy_condition_explain(const qy_condition *condition, const qy_subject *subject,
                          qy_buffer *out) {
    qy_buffer_printf(out, "needs %s", condition->text);
    const char *lead = ", but has ";
    for (int i = 0; i < condition->facts.count; i++) {
        const qy_fact *fact = condition->facts.at[i];
        const qy_numbers numbers = measure(fact, subject);
        if (numbers.count == 0) continue;
        qy_buffer_printf(out, "%s%s %s", lead, fact->name, numbers.count > 1 ? "[" : "");
        for (int j = 0; j < numbers.count; j++)
            qy_buffer_printf(out, "%s%.9g", j ? ", " : "", numbers.at[j]);
        if (numbers.count > 1) qy_buffer_printf(out, "]");
        lead = ", ";
    }
}

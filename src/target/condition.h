// Conditions on a node's facts, such as "stride <= 2 and product(kernel) <= 4096".
//
// Operators work axis by axis, and a condition holds if it holds on every axis. A part that uses a
// fact which does not apply drops out of an `and` or an `or`.
#pragma once

#include "target/facts.h"

typedef struct qy_condition qy_condition;

typedef enum { QY_FAILS, QY_HOLDS, QY_DOES_NOT_APPLY } qy_verdict;

// Borrows `text`.
qy_status qy_condition_parse(const char *text, qy_arena *arena, const qy_condition **out,
                             qy_error *err);

qy_verdict qy_condition_test(const qy_condition *condition, const qy_subject *subject);

// Appends "needs stride <= 2, but has stride [4, 4]".
void qy_condition_explain(const qy_condition *condition, const qy_subject *subject, qy_buffer *out);

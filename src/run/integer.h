// The integer executor: runs a `bit_exact` graph with the device's own arithmetic.
#pragma once

#include "graph/graph.h"

typedef struct qy_integer_run qy_integer_run;

// Borrows the graph. `threads` is 0 for all.
qy_status qy_integer_create(const qy_graph *graph, int samples, int threads, qy_integer_run **out,
                            qy_error *err);
void qy_integer_destroy(qy_integer_run *run);

// Real numbers in and out, laid out as for qy_run_input and qy_run_output.
void *qy_integer_input(qy_integer_run *run, int index);
const void *qy_integer_output(const qy_integer_run *run, int index);

// A copy of the graph that runs, with the same ids. Its named values are the file's tensors, with
// their channels last.
qy_status qy_integer_program(const qy_graph *graph, qy_graph **out, qy_error *err);

// Sees every sampled value of that graph that has a grid, as [samples][the value's elements],
// row-major.
typedef struct {
    void (*see)(void *context, const qy_value *value, const int32_t *codes);
    void *context;
} qy_code_observer;

// `observer` may be NULL.
qy_status qy_integer_forward(qy_integer_run *run, const qy_code_observer *observer, qy_error *err);

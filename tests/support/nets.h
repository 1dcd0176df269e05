// Small graphs with random parameters that between them take every way through the executor, and a
// plain interpreter to hold it against.
#pragma once

#include "graph/builder.h"
#include "run/run.h"
#include "support/tables.h"

typedef struct {
    qy_builder b;
    qy_random random;
} net_maker;

typedef struct {
    const char *why;
    qy_shape input;
    qy_value *(*build)(net_maker *m, qy_value *x);
    bool has_kinks; // so many that finite differences are of no use
} net;

extern const net nets[]; // ends in zeros

const net *net_named(const char *why);
// With one input and one output.
qy_graph *net_graph(const net *n, qy_allocator allocator);

// Creates a run that the graph's arena destroys, and fills its first input at random.
qy_run *net_run(qy_graph *graph, qy_run_config config);

// The graph's output for all samples, node by node through the reference operators, with every
// value rounded to its grid.
float *interpret(qy_graph *graph, const float *input, int samples);

// Plans for the `generic` target, and sets each range to what a float pass over some samples meets.
qy_plan *net_plan(qy_graph *graph, qy_widths widths);

// Finds the columns of an output that its one scale leaves with too few steps, as when a model
// predicts a price and a probability together. The output's SQNR does not show them.
#pragma once

#include "base/warnings.h"
#include "graph/graph.h"

typedef struct {
    int64_t count, inner; // consecutive runs of `inner` elements belong to the columns in turn
    int64_t rows;         // values seen in each column
    float *first;         // by column; the sums are of the differences from it
    double *sums, *squares;
} qy_columns;

qy_status qy_columns_open(const qy_value *output, qy_arena *arena, qy_columns *out, qy_error *err);
// Adds `count` elements, which are whole samples of the float model's output.
void qy_columns_add(qy_columns *columns, const float *x, size_t count);
double qy_column_power(const qy_columns *columns, int64_t column); // the mean square
// `output` is the quantized model's.
qy_status qy_columns_warn(const qy_columns *columns, const qy_port *output, qy_warnings *warnings,
                          qy_error *err);

// Labels as the user gave them, whether or not they fit an output: for a metric of the user's own.
#pragma once

#include "data/data.h"

// Gathers these rows of each array, as floats or int64_t. Class names become the numbers that they
// have in `understood`, which is the same data tied to the model, or NULL.
qy_status qy_gather_labels(const qy_data *data, const qy_feed *feed, const qy_labels *understood,
                           const int64_t *rows, int64_t n_rows, qy_arena *arena, qy_array **out,
                           int *n_out, qy_error *err);

// Which array is meant for a tensor, and how its rows fill it.
#pragma once

#include "data/series.h"

typedef struct {
    const qy_series *series;
    qy_shape shape;     // the tensor's, with no size left open
    int64_t per_sample; // rows
    bool whole;         // a row is the whole tensor, rather than one entry of its first axis
    qy_dtype dtype;     // of the rows, settled too where the files do not tell
    qy_shape row;       // likewise
    qy_perm order;      // in which the tensor takes the axes of `row`
} qy_match;

// `wanted` has -1 for sizes that may be anything. Raw files may hold elements of type `native`.
bool qy_match_series(const qy_series *series, const qy_shape *wanted, qy_dtype native,
                     qy_match *out);

int64_t qy_match_samples(const qy_match *match);

// The series that carries a port's name, or NULL.
const qy_series *qy_series_named(const qy_data *data, const char *name);
// True where the names say nothing: there are none, or only those that np.savez makes up.
bool qy_series_are_unnamed(const qy_data *data);

// "array 'x' of shape [100, 3, 32, 32]", for messages. Use as qy_series_text(series).text.
typedef struct {
    char text[512];
} qy_series_string;
qy_series_string qy_series_text(const qy_series *series);

// Fills a match for each input; one that is optional and has no array gets no series. With `open`,
// symbolic sizes follow the data, and otherwise they are as the graph is bound.
qy_status qy_match_inputs(const qy_data *data, const qy_graph *graph, const bool *optional,
                          bool open, qy_warnings *warnings, qy_match *matches, qy_error *err);

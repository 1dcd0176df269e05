// Samples and labels, from files or memory, matched with a graph and read in any order.
//
// A *row* is one entry along the first axis of an array. A *sample* is what the graph takes at
// once: one row, or B rows if the file fixes a batch of B, when the last sample repeats rows to
// fill up. Messages name the file.
#pragma once

#include "base/warnings.h"
#include "graph/graph.h"

#define QY_MAX_CHANNEL_STATS 16
#define QY_MAX_ARRAYS 1024      // in an .npz file, or on a line of a list
#define QY_MAX_PIXELS (1 << 28) // of a picture
#define QY_MAX_LINE (1 << 26)   // bytes, in a table or a list

// (x * scale - mean) / std on float inputs, with one mean and std or one per channel.
typedef struct {
    double scale; // 0 stands for 1
    double mean[QY_MAX_CHANNEL_STATS], std[QY_MAX_CHANNEL_STATS];
    int n_mean, n_std;
    int resize[2];   // pictures: height and width; or the shorter side and 0; or zeros
    int crop[2];     // pictures: height and width, about the centre; or zeros
    bool letterbox;  // pictures: keep their aspect within that size, or the input's, and pad them
    bool keep_depth; // 16-bit pictures are not scaled to 8 bits
    bool bgr;
    int sample_rate; // sound: the rate that every file must have; 0 for that of the first
    int length;      // sound: cut or pad to this many frames; or 0
    bool mono;       // sound: the mean of the channels
    bool codes;      // the arrays hold the integers of the inputs' grids
} qy_preprocess;

// An array in the caller's memory, dense and row-major.
typedef struct {
    const char *name; // NULL to match by position
    qy_dtype dtype;
    int rank;
    int64_t dim[QY_MAX_RANK + 1];
    const void *data;
} qy_array;

// Named arrays, not yet tied to a model. Serves for samples and for labels.
typedef struct qy_data qy_data;

// `preprocess` may be NULL.
qy_status qy_data_open(const char *path, const qy_preprocess *preprocess, qy_allocator allocator,
                       qy_data **out, qy_error *err);
// Borrows the arrays' elements. `name` stands for them in messages.
qy_status qy_data_wrap(const char *name, const qy_array *arrays, int count,
                       const qy_preprocess *preprocess, qy_allocator allocator, qy_data **out,
                       qy_error *err);
void qy_data_destroy(qy_data *data);

// True for a folder with a subfolder per class, or a table with a column headed "label": such data
// can serve as its own labels.
bool qy_data_has_classes(const qy_data *data);

bool qy_data_has_array(const qy_data *data, const char *name);

// Sets the symbolic sizes of the inputs' values to those of the data, and a symbolic batch to 1.
// It does not bind the graph, so a reader can call it before there are nodes.
qy_status qy_data_shape_inputs(const qy_data *data, qy_graph *graph, qy_error *err);

// Data tied to the inputs of a graph, or of any graph with the same inputs. One thread at a time.
typedef struct qy_feed qy_feed;

// `optional` (by input, or NULL) marks inputs that read as zeros if the data has nothing for them.
// Borrows the data, but keeps nothing of the graph. Labels made for the feed add to `warnings` too.
qy_status qy_feed_create(const qy_data *data, const qy_graph *graph, const bool *optional,
                         qy_warnings *warnings, qy_feed **out, qy_error *err);
void qy_feed_destroy(qy_feed *feed);

int64_t qy_feed_samples(const qy_feed *feed);
int64_t qy_feed_rows(const qy_feed *feed);
int64_t qy_feed_rows_per_sample(const qy_feed *feed);

// Fills inputs[i] with [count][the elements of input i]: preprocessed floats, or int64_t.
// Refuses NaN and infinity, with the sample's index.
qy_status qy_feed_read(qy_feed *feed, const int64_t *samples, int count, void *const *inputs,
                       qy_error *err);
// Shares each read among so many threads; 0 for all. A feed starts with one.
qy_status qy_feed_use_threads(qy_feed *feed, int threads, qy_error *err);
// Says what the next read will ask for, so that it can be fetched and decoded meanwhile.
void qy_feed_expect(qy_feed *feed, const int64_t *samples, int count);
// Where an input's samples lie in memory just as a read would give them, or NULL. This looks at no
// element, and nor does qy_feed_create.
const void *qy_feed_verbatim(const qy_feed *feed, int input);

// From now on the feed takes notes on the rows that are read, at 4 bytes for each row of the data.
// `graph` is the one that it was created for.
qy_status qy_feed_start_audit(qy_feed *feed, const qy_graph *graph, qy_error *err);
// Warns if the rows read since then are all the same, or if a few hold wild values.
qy_status qy_feed_finish_audit(qy_feed *feed, qy_arena *scratch, qy_warnings *warnings,
                               qy_error *err);

// Labels tied to the outputs of a graph: classes for its first output, or values for its outputs.
typedef struct qy_labels qy_labels;

// One sample of the first output is [outer][classes][inner], and has outer * inner labels.
typedef struct {
    int64_t outer, classes, inner;
} qy_class_layout;

// `as_values` asks for regression targets even where classes could be meant.
qy_status qy_labels_create(const qy_data *data, const qy_graph *graph, const qy_feed *feed,
                           bool as_values, qy_labels **out, qy_error *err);
void qy_labels_destroy(qy_labels *labels);

// NULL if the labels are values.
const qy_class_layout *qy_labels_classes(const qy_labels *labels);
// Fills [count][outer][inner], with -1 for rows that only fill up a sample.
qy_status qy_labels_read_classes(qy_labels *labels, const int64_t *samples, int count,
                                 int32_t *classes, qy_error *err);
bool qy_labels_cover(const qy_labels *labels, int output);
// Fills [count][the output's elements], for an output that the labels cover.
qy_status qy_labels_read_values(qy_labels *labels, int output, const int64_t *samples, int count,
                                float *values, qy_error *err);

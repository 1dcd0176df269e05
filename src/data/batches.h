// The one loop over batches:
//
//     while (qy_next_batch(&batches, err)) QY_TRY(qy_run_forward(run, ...));
//     return batches.status;
#pragma once

#include "base/progress.h"
#include "data/data.h"

// One input of all samples, in memory: [samples][size bytes].
typedef struct {
    const uint8_t *data;
    size_t size;
} qy_cached_input;

// Where samples come from. An input that is cached takes the place of the feed's.
typedef struct {
    qy_feed *feed;                 // optional
    const qy_cached_input *cached; // by input; optional
    int n_inputs;
} qy_sample_source;

// Fills inputs[i] with [count][the elements of input i].
qy_status qy_source_read(const qy_sample_source *source, const int64_t *samples, int count,
                         void *const *inputs, qy_error *err);

typedef struct {
    qy_sample_source source;
    const int64_t *samples; // NULL for the first `count`
    int64_t count;
    int size;            // of a batch; the last sample repeats to fill one
    void *const *inputs; // which each batch is read into
    const qy_progress *progress;
    const char *phase; // if set, progress is reported under this name
    int rank, ranks;   // processes take the batches in turn; zeros for one process

    // The current batch.
    int64_t *current; // its samples
    int64_t done;     // how many stand before it
    int valid;        // how many of it count; 0 outside the loop
    qy_status status;
} qy_batches;

// Completes batches whose first fields are set.
qy_status qy_batches_open(qy_batches *batches, qy_arena *arena, qy_error *err);
// Reads the next batch. Returns false on a failure and at the end, after which it starts over.
bool qy_next_batch(qy_batches *batches, qy_error *err);

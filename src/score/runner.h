// Takes a model through a trial's samples, batch by batch, on whichever executor suits it.
#pragma once

#include "score/score.h"

// An executor that the arena destroys.
qy_status qy_run_open(const qy_run_config *config, qy_arena *arena, qy_run **out, qy_error *err);

// The bytes of one sample of a value in an executor's buffer.
size_t qy_sample_size(const qy_value *value);

typedef struct {
    const qy_graph *model;
    qy_trial trial;
    int batch;
    qy_run *simulated; // one of these two
    qy_integer_run *exact;
    qy_observer observer;
    qy_code_observer code_observer;

    void **inputs;
    const void **outputs;
    void **states;    // by feedback: what the last sample left
    int64_t *samples; // of the current batch, whose last repeats to fill it
    int count;        // how many of them count
    int64_t done;
} qy_runner;

// A `batch` of 0 chooses one.
qy_status qy_runner_open(const qy_graph *model, const qy_trial *trial, int batch, qy_arena *arena,
                         qy_runner *out, qy_error *err);
bool qy_runner_has_more(const qy_runner *runner);
// Runs the next batch. `count` is set before any observer is called.
qy_status qy_runner_advance(qy_runner *runner, qy_error *err);

// Takes a model through a trial's samples, batch by batch, on whichever executor suits it.
#pragma once

#include "data/batches.h"
#include "score/score.h"

// An executor that the arena destroys.
qy_status qy_run_open(const qy_run_config *config, qy_arena *arena, qy_run **out, qy_error *err);

// The bytes of one sample of a value in an executor's buffer.
size_t qy_sample_size(const qy_value *value);

typedef struct {
    const qy_graph *model;
    const qy_trial *trial;
    // Optional: values that are shown after the model's outputs. A bit-exact model is then
    // simulated.
    qy_value *const *watched;
    int n_watched;
    qy_code_observer code_observer;
    qy_batches batches; // its size and its phase may be set beforehand

    qy_run *simulated; // one of these two
    qy_integer_run *exact;
    const void **outputs;
    void **states; // by feedback: what the last sample left
} qy_runner;

// Completes a runner whose first fields are set.
qy_status qy_runner_open(qy_runner *runner, qy_arena *arena, qy_error *err);
// As qy_next_batch, but also runs the batch.
bool qy_runner_next(qy_runner *runner, qy_error *err);

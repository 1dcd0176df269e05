// Trains a streaming model on its own state: truncated backpropagation through time.
//
// A batch is a few windows of consecutive samples. Each starts from the float model's state. A
// second executor, with one sample of each window, first steps through them to find the states
// that the quantized model itself reaches. It later steps back, to find what each state does to the
// losses after it. With those gradients added, one backward pass over the whole batch is exact.
#pragma once

#include "train/loss.h"

typedef struct {
    const qy_fit *fit;
    int batch, length; // in samples; the last window may be shorter
    int64_t *samples;  // window after window

    const qy_judged *results;
    qy_run *stepper;
    int *result_of; // by feedback; -1 for a state without a gradient, which stays the float model's
    float **grads;  // by result: those of the batch's executor
} qy_windows;

// Leaves `length` at 0 if the model has no state to train through.
qy_status qy_windows_open(const qy_loss *loss, qy_arena *arena, qy_windows *out, qy_error *err);
// From the `loss` hook of the batch's executor.
void qy_windows_attach(const qy_windows *w, qy_program *program, const qy_slot *grads);

// Each window begins at the sample that was drawn for its first place, or earlier if it would pass
// sample `end`. So samples that are drawn in order stay as they are.
const int64_t *qy_windows_choose(const qy_windows *w, const int64_t *drawn, int64_t end);
// Before the batch's forward pass: replaces the states in its inputs.
qy_status qy_windows_stream(const qy_windows *w, qy_run *run, qy_error *err);
// Between its two passes.
qy_status qy_windows_backpropagate(const qy_windows *w, qy_run *run, qy_error *err);

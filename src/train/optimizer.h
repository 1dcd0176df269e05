// SGD with momentum and AdamW, over a fit's weights and biases, its norms' gains and offsets, and
// its embedding tables.
//
// A rate that the user gives is absolute, as in PyTorch. AdamW's default rate is in steps of each
// weight's own grid, which is why it needs no tuning.
#pragma once

#include "ptq/fit.h"

typedef struct {
    const qy_encoding *encoding; // of a quantized weight's first use
    float *mean, *square;        // the moments; SGD's velocity is `mean`
    float *step;                 // one number: what stands in for a grid's step where there is none
} qy_moments;

typedef struct {
    const qy_fit *fit;
    qy_moments *slots; // by value id
    bool *trains;      // likewise, as qy_run_config has it
    double rate;       // before the schedule
    bool in_steps;
} qy_optimizer;

// Adds the moments to `state`.
qy_status qy_optimizer_create(qy_fit *fit, qy_arena *arena, qy_store *state, qy_optimizer *out,
                              qy_error *err);

// Launches one parameter's update. `update` is a qy_update.
void qy_emit_optimizer(const qy_optimizer *optimizer, qy_program *program,
                       const qy_parameter *parameter, qy_slot update);

// One step of training, whoever supplies the samples and the loss.
#pragma once

#include "train/exchange.h"
#include "train/optimizer.h"

typedef struct qy_trainer {
    qy_store state; // `step` and every moment
    int64_t step;
    int64_t total; // steps of the schedule, or 0 for a constant rate
    qy_optimizer optimizer;
    float *range_moments;  // four for each group
    float **scale_moments; // by encoding
    float *gains;          // room for qy_follow_gains

    qy_arena lowered; // holds what follows, which depends on the batch
    qy_run *run;
    int batch;
    qy_findings findings;
    bool has_forward, has_gradients;
} qy_trainer;

// Sets `fit->trainer`, for a fit that is calibrated or is about to be loaded.
qy_status qy_trainer_create(qy_fit *fit, qy_error *err);

// Makes `run` for this batch and these results; NULL stands for the graph's outputs.
qy_status qy_trainer_lower(qy_fit *fit, int batch, const qy_judged *results, qy_error *err);

qy_status qy_trainer_forward(qy_fit *fit, qy_error *err);
// After a backward pass: moves the parameters and the ranges.
void qy_trainer_update(qy_fit *fit);
// After BatchNorm's parameters or statistics have changed in any other way.
void qy_trainer_refresh(qy_fit *fit);

// The learning rate of the next step: a linear warm-up over 5% of the steps, then a cosine decay.
double qy_trainer_rate(const qy_trainer *trainer);

// What training minimises: a term for each result of the model, averaged.
//
// A result with classes has cross-entropy, against the labels or, by default, against an even mix
// of the labels and the float model's probabilities. Logits over a vocabulary that follow the float
// model have the KL divergence, averaged over tokens. Any other result has squared error, against
// its labels or the float model. Among several, and against the float model, each is taken relative
// to the result's own power, so that boxes in pixels do not drown scores.
#pragma once

#include "train/teacher.h"

typedef enum {
    QY_TERM_NONE,
    QY_TERM_CLASSES,
    QY_TERM_VALUES,
    QY_TERM_TEACHER,
    QY_TERM_TOKENS
} qy_term;

typedef struct {
    qy_fit *fit;
    int batch;
    qy_judged results, teacher_results;
    qy_term *terms; // by result
    int n_terms;
    double *power;       // by result
    bool independent;    // the classes have a sigmoid each, not one softmax
    float teacher_share; // of the classes' target
    bool has_teacher;
    qy_teacher teacher;

    // What the kernels read and write. All but the first are by result.
    int32_t *classes;
    float **values;
    qy_loss_batch *batches;
    qy_loss_sums *sums;
} qy_loss;

// Chooses the terms, and `results`, which the trainer's run must then be lowered to.
qy_status qy_loss_create(qy_fit *fit, int batch, qy_arena *arena, qy_loss *out, qy_error *err);
// Measures the results' power, on the calibration samples.
qy_status qy_loss_calibrate(qy_loss *loss, qy_run *run, qy_arena *arena, qy_error *err);
// As the `loss` hook of that run.
void qy_emit_loss(const qy_loss *loss, qy_program *program, const qy_slot *outputs,
                  const qy_slot *grads);

typedef struct {
    const int64_t *samples; // that stand in the run's inputs
    int count;
    bool augmented;
    double grad_weight; // the factor on the gradients
} qy_batch;

// Before a forward pass: fetches the labels and the teacher's results.
qy_status qy_loss_load(qy_loss *loss, qy_run *run, const qy_batch *batch, qy_error *err);
// After it: the sum of the samples' losses.
double qy_loss_sum(const qy_loss *loss);

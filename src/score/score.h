// Runs a float or frozen model over samples, and measures it.
#pragma once

#include "base/progress.h"
#include "data/data.h"
#include "run/integer.h"
#include "run/run.h"
#include "score/metric.h"

// Which samples to run, and how.
typedef struct {
    qy_feed *feed;
    qy_labels *labels;      // optional
    const int64_t *samples; // NULL for the first `count`
    int64_t count;
    const qy_feedback *feedback; // samples then run one by one, each on the state left by the last
    int n_feedback;
    int threads;
    const qy_backend *backend; // optional; bit-exact models run on the CPU
    qy_progress progress;
    qy_warnings *warnings;   // optional: for outputs with columns that have too few steps
    const qy_metric *metric; // optional
} qy_trial;

// Takes [count][the elements of output i] in outputs[i], batch after batch.
typedef struct {
    qy_status (*take)(void *context, const void *const *outputs, int count, qy_error *err);
    void *context;
    qy_code_observer codes; // optional, for a `bit_exact` model; samples then run one by one
} qy_sink;

qy_status qy_predict(const qy_graph *model, const qy_trial *trial, const qy_sink *sink,
                     qy_error *err);

// NAN wherever a figure does not apply.
typedef struct {
    double accuracy, reference_accuracy; // top-1, from 0 to 1
    double agreement; // how often the two choose the same class, where the first output has classes
    double sqnr_db;   // of the worst output
    double *output_sqnr_db; // by output
    qy_metric_score metric; // if the trial has one
    double drop;            // the metric's; without one, points of accuracy, or else of agreement
} qy_score;

// `reference` is the float model, or NULL. It may lay out inputs and outputs channels first where
// `model` has them last; `reference_feed` is then its own feed of the same data, and else NULL.
qy_status qy_score_model(const qy_graph *model, const qy_graph *reference, qy_feed *reference_feed,
                         const qy_trial *trial, qy_arena *arena, qy_score *out, qy_error *err);

// Refuses what the trial's metric would refuse, without running anything.
qy_status qy_check_metric(const qy_graph *model, const qy_trial *trial, qy_error *err);

// Whether a softmax or a sigmoid made these scores; otherwise they are taken as logits.
bool qy_is_probability(const qy_value *value);

#define QY_PROFILE_BINS 64

// One tensor of a frozen model beside the tensor of the same name in the float model.
typedef struct {
    const qy_value *value; // in the frozen model
    double sqnr_db;        // with all the error that has built up before it
    float lo, hi;          // of the float tensor, and of the histogram
    double counts[QY_PROFILE_BINS];
} qy_layer_profile;

typedef QY_LIST(qy_layer_profile) qy_layer_profiles;

// In running order, for the tensors that have a grid and a namesake.
qy_status qy_profile_layers(const qy_graph *model, const qy_graph *reference, const qy_trial *trial,
                            qy_arena *arena, qy_layer_profiles *out, qy_error *err);

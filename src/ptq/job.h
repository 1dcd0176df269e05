// A job is one execution of a task: the model, rules and data that it opened, and where its
// warnings and progress go. A fit (fit.h) is made from a job.
#pragma once

#include "backend/ranks.h"
#include "ptq/rotation.h"
#include "score/score.h"

// In each of these, and in the options, zero leaves the choice to Quantry.
typedef enum { QY_EFFORT_DEFAULT, QY_EFFORT_FAST, QY_EFFORT_NORMAL, QY_EFFORT_BEST } qy_effort;
typedef enum { QY_LOSS_DEFAULT, QY_LOSS_DISTILL, QY_LOSS_CE, QY_LOSS_MSE } qy_loss_kind;
typedef enum { QY_OPTIMIZER_DEFAULT, QY_OPTIMIZER_SGD, QY_OPTIMIZER_ADAMW } qy_optimizer_kind;
typedef enum { QY_NORM_DEFAULT, QY_NORM_TRAIN, QY_NORM_FREEZE, QY_NORM_FOLD } qy_norm_mode;
typedef enum { QY_RANGES_DEFAULT, QY_RANGES_EMA, QY_RANGES_LEARN, QY_RANGES_FIXED } qy_range_mode;
typedef enum { QY_KEEP_BEST, QY_KEEP_LAST } qy_keep;

// Methods that --without can leave out, to measure each one. Checkpoints hold these numbers.
typedef enum {
    QY_EQUALIZATION = 1 << 0,
    QY_WEIGHT_CLIPPING = 1 << 1,
    QY_BIAS_CORRECTION = 1 << 2,
    QY_CLIPPING = 1 << 3,
    QY_ADAROUND = 1 << 4,
    QY_LSQ = 1 << 5,          // learned step sizes, during AdaRound
    QY_DROPPING = 1 << 6,     // does nothing, but scripts and checkpoints may name it
    QY_DAMPING = 1 << 7,      // of weights that oscillate in training
    QY_REESTIMATION = 1 << 8, // of BatchNorm's statistics, after training them
    QY_GPTQ = 1 << 9,         // later weights make up for each rounding error
    QY_GAIN_CORRECTION = 1 << 10,
    QY_SCALE_SEARCH = 1 << 11, // for each channel of a weight
    QY_ROTATION = 1 << 12,
    QY_FLOAT_ENDS = 1 << 13,
} qy_method;

// Reads a list of methods such as "equalization,clipping".
qy_status qy_methods_parse(const char *text, unsigned *out, qy_error *err);

#define QY_USUAL_SAMPLES 512 // to calibrate on

typedef struct {
    bool train; // the fit will be trained, not only calibrated
    int64_t samples;
    qy_calibrator calibrator;
    qy_effort effort;
    unsigned without; // qy_method bits
    bool sketch;      // calibration stops once it has the ranges, which is enough to compare plans
    int cache_bits;   // 0 for the activations' width
    bool has_further_graphs; // other exports will take the fit over; see transfer.h
    uint64_t seed;
    int threads;
    const qy_backend *backend; // NULL for the CPU
    bool only_f32;

    double epochs;
    int64_t steps;
    int batch; // in rows
    bool has_rate;
    double rate;
    qy_optimizer_kind optimizer;
    qy_loss_kind loss;
    qy_norm_mode norm;
    qy_range_mode ranges;
    qy_keep keep;
    bool no_shuffle;
    bool flip; // pictures: mirror half of them
    int shift; // pictures: pad by this many pixels, and crop at random

    const char *checkpoint; // a folder, or NULL
    int64_t checkpoint_every;
    bool resume;
} qy_fit_options;

// The key of a model's metadata that holds a hash of its files, where a checkpoint needs one.
#define QY_SOURCE_HASH "source/hash"

// Owns nothing: what it points to must outlive it and its fits. A copy is therefore a job too.
typedef struct qy_job {
    const struct qy_task *task; // what the caller asked for; only src/api looks inside
    qy_fit_options options;
    qy_arena *arena; // for what the result does not keep
    qy_warnings *warnings;
    qy_progress progress;
    qy_ranks ranks; // only rank 0 writes checkpoints

    const qy_graph *model; // for a fit: float, simplified, and bound to the data's shapes
    // Reads it again, as it was before it was simplified; `home` keeps it.
    qy_status (*reread)(const struct qy_job *job, qy_arena *home, qy_graph **out, qy_error *err);
    bool is_further_graph; // the recipe was written for another export of the model
    const qy_rules *rules;
    const qy_choice *choices; // the widths that a search chose
    int n_choices;
    const char *goal; // what that search was asked for; NULL if there was none
    bool rotates;     // the model, before it is planned; a search chose that too
    qy_head_choice heads;
    bool goal_met;           // by those choices
    qy_feed *feed;           // the samples to fit on
    qy_labels *labels;       // optional
    const qy_metric *metric; // optional; tied to the same samples
    const qy_feedback *feedback;
    int n_feedback;
    const struct qy_dataset *scored; // what the result is scored on: --eval, or else --data
} qy_job;

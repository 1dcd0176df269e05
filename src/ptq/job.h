// What a fit is asked to do: the model, the rules, the samples and the options.
#pragma once

#include "ptq/ranks.h"
#include "score/score.h"

// In each of these, and in the options, zero leaves the choice to Quantry.
typedef enum { QY_EFFORT_DEFAULT, QY_EFFORT_FAST, QY_EFFORT_NORMAL, QY_EFFORT_BEST } qy_effort;
typedef enum { QY_LOSS_DEFAULT, QY_LOSS_DISTILL, QY_LOSS_CE, QY_LOSS_MSE } qy_loss_kind;
typedef enum { QY_OPTIMIZER_DEFAULT, QY_OPTIMIZER_SGD, QY_OPTIMIZER_ADAMW } qy_optimizer_kind;
typedef enum { QY_NORM_DEFAULT, QY_NORM_TRAIN, QY_NORM_FREEZE, QY_NORM_FOLD } qy_norm_mode;
typedef enum { QY_RANGES_DEFAULT, QY_RANGES_EMA, QY_RANGES_LEARN, QY_RANGES_FIXED } qy_range_mode;
typedef enum { QY_KEEP_BEST, QY_KEEP_LAST } qy_keep;

// Methods that can be left out, to see what each one contributes. Checkpoints hold these numbers.
typedef enum {
    QY_EQUALIZATION = 1 << 0,
    QY_WEIGHT_CLIPPING = 1 << 1,
    QY_BIAS_CORRECTION = 1 << 2,
    QY_CLIPPING = 1 << 3,
    QY_ADAROUND = 1 << 4,
    QY_LSQ = 1 << 5,          // during learned rounding
    QY_DROPPING = 1 << 6,     // does nothing, but scripts and checkpoints may name it
    QY_DAMPING = 1 << 7,      // of weights that oscillate in training
    QY_REESTIMATION = 1 << 8, // of live BatchNorm's statistics after training
    QY_GPTQ = 1 << 9,         // of one weight's rounding by the next
    QY_GAIN_CORRECTION = 1 << 10,
    QY_SCALE_SEARCH = 1 << 11, // for each channel of a weight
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
    uint64_t seed;
    int threads;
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

// All borrowed, for as long as the fit lives.
typedef struct {
    const qy_graph *model; // float, simplified, and bound to the data's shapes
    const qy_rules *rules;
    const qy_choice *choices;
    int n_choices;
    qy_feed *feed;
    qy_labels *labels; // optional
    const qy_feedback *feedback;
    int n_feedback;
    qy_fit_options options;
    qy_ranks ranks; // only rank 0 writes checkpoints
    qy_progress progress;
    qy_warnings *warnings;
} qy_job;

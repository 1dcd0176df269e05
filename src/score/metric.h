// The measure that a user judges a model by. It sees one sample at a time, of the model and of the
// float model together. Without labels, the float model's outputs stand in for them.
#pragma once

#include "data/boxes.h"
#include "plan/plan.h"

// NAN wherever a figure does not apply.
typedef struct {
    double value, float_value;
    double drop;          // what the model lost against float, in the metric's `points`
    double kl_divergence; // of perplexity: from the float model's next-token distribution, in nats
    bool against_float;   // there were no labels
    const char *head;     // of mAP: how the outputs were read
} qy_metric_score;

// One sample. The float model's outputs have the model's layout.
typedef struct {
    int64_t index;
    int64_t rows; // of the data; fewer than the feed has for each sample only in the last
    const void *const *inputs;
    const float *const *outputs[2]; // by qy_side, and then by output
} qy_sample;

typedef enum { QY_OURS, QY_FLOAT } qy_side;

typedef struct qy_metric qy_metric;

// A metric at work.
typedef struct {
    const qy_metric *metric;
    const qy_graph *model;
    int n_sides; // 2 if there is a float model
    const qy_feed *feed;
    qy_labels *labels; // optional
    int64_t count;     // of the samples to come
    const qy_feedback *feedback;
    int n_feedback;
    qy_arena *arena;
    void *state;
} qy_tally;

typedef struct {
    const char *name, *title;
    const char *unit;   // "%" for a share from 0 to 1, which is shown as a percentage
    const char *points; // the unit of a drop
    bool lower_is_better;
    qy_status (*open)(qy_tally *tally, qy_error *err); // refuses a model that it cannot score
    qy_status (*add)(qy_tally *tally, const qy_sample *sample, qy_error *err);
    // Sets the two values, and whatever else it has. Sets the drop if that is not their difference.
    qy_status (*finish)(qy_tally *tally, qy_metric_score *out, qy_error *err);
} qy_metric_kind;

// The layouts of a detector's outputs; see detections.h.
typedef enum { QY_ANY_HEAD, QY_YOLOV5, QY_YOLOV8, QY_YOLOV10, QY_YOLOX } qy_head_family;

// What the user chose, and, once it is tied to a dataset, the labels that only a metric can read.
struct qy_metric {
    const qy_metric_kind *kind; // NULL for none
    const char *name;
    const void *callback; // for the kind that src/api defines
    qy_head_family head;
    const qy_data *label_data;
    qy_boxes *boxes;
};

extern const qy_metric_kind qy_top1, qy_mean_iou, qy_cosine, qy_si_sdr, qy_perplexity,
    qy_map_of_boxes;

// These name the metric in their messages.
qy_status qy_tally_open(qy_tally *tally, qy_error *err);
qy_status qy_tally_finish(qy_tally *tally, qy_metric_score *out, qy_error *err);

// For metrics.
int qy_tally_main_output(const qy_tally *tally); // the first that is no state
// A value's elements for each row of the data, or all of them if its first axis is no batch.
size_t qy_tally_row_size(const qy_tally *tally, const qy_value *value);
int64_t qy_tally_rows(const qy_tally *tally, const qy_value *value, const qy_sample *sample);
qy_status qy_tally_needs_truth(qy_error *err); // the refusal for neither labels nor a float model

// A single score is compared with `threshold`.
int32_t qy_chosen_class(const qy_class_layout *layout, float threshold, const float *scores,
                        int64_t position);

// A language model's inputs; -1 for one that it lacks. In the mask, 0 marks padding.
typedef struct {
    int ids, mask;
} qy_token_inputs;

qy_token_inputs qy_find_tokens(const qy_graph *model, size_t n_tokens);

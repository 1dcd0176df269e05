// Scores a model on a dataset, into a report.
#pragma once

#include "api/inputs.h"

typedef struct {
    const qy_graph *model;
    const qy_graph *reference; // the float model, or NULL
    qy_feed *reference_feed;   // as for qy_score_model
    const qy_dataset *set;
    int64_t most_samples;   // 0 for all
    const int64_t *samples; // which those are; NULL to spread them over the dataset
    bool follows_float;     // it was fitted to give what the reference gives
} qy_measurement;

// A trial of at most `most` samples (0 for all), spread over the whole dataset: its first ones may
// be all of one class. A streaming model gets the first ones, since it needs them in a row.
qy_status qy_plan_trial(const qy_job *job, const qy_dataset *set, int64_t most, qy_trial *out,
                        qy_error *err);

// The report must have its ports.
qy_status qy_measure_scores(const qy_job *job, const qy_measurement *m, qy_report *report,
                            qy_error *err);

// Does nothing unless a report or --layers asks for it. The model must outlive the report.
qy_status qy_measure_layers(const qy_job *job, const qy_measurement *m, qy_report *report,
                            qy_error *err);

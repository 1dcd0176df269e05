// Opens what a command reads: models, rules, samples and labels. Messages name the file.
#pragma once

#include "api/task.h"

// Makes the arena own the graph. On failure, the graph is destroyed at once.
qy_status qy_keep_graph(qy_arena *arena, qy_graph *graph, qy_error *err);

// Reads a model into `home`, with the sizes of `data` (which may be NULL) and of --shape, and cuts
// it at --outputs.
qy_status qy_open_model(const qy_job *job, const qy_origin *origin, const qy_data *data,
                        qy_arena *home, qy_graph **out, qy_error *err);

bool qy_same_input_shapes(const qy_graph *a, const qy_graph *b);

// The model with the sizes that it leaves open set to those of `data`: a copy in `home`, if they
// differ from its present ones.
qy_status qy_resize_model(const qy_graph *model, const qy_data *data, qy_arena *home,
                          const qy_graph **out, qy_error *err);

// Loads the rules of the request's target and recipe, and those of `formats`.
qy_status qy_open_rules(qy_rules_request request, const qy_file_formats *formats, qy_arena *arena,
                        const qy_rules **out, qy_error *err);

// The rules for placing the job's `model`. Unless a format is named, a quantized file has its own.
qy_status qy_open_placement_rules(const qy_job *job, const qy_graph *model, const qy_rules **out,
                                  qy_error *err);

// The rules for converting a quantized model: those of the formats, and of `target` if not NULL.
qy_status qy_open_format_rules(const char *target, const qy_file_formats *formats, qy_arena *arena,
                               const qy_rules **out, qy_error *err);

// A pair of ports for each --state, and for each of the model's variables.
qy_status qy_find_feedback(const qy_job *job, const qy_graph *model, const qy_feedback **out,
                           int *count, qy_error *err);

// Samples and their labels. Opening needs no model, so that the model can take their sizes.
typedef struct qy_dataset {
    const qy_origin *origin;
    const char *boxes; // the path of the labels of --metric map
    qy_data *samples, *label_data;
    const qy_graph *model; // what the feed and the labels are tied to
    qy_feed *feed;
    qy_labels *labels;       // NULL if there are none
    const qy_metric *metric; // likewise
    const qy_feedback *feedback;
    int n_feedback;
} qy_dataset;

qy_status qy_dataset_open(const qy_job *job, const qy_origin *samples, const qy_origin *labels,
                          qy_dataset *out, qy_error *err);
// Matches the samples to a model's inputs, and ignores the labels.
qy_status qy_dataset_feed(const qy_job *job, qy_dataset *set, const qy_graph *model, qy_error *err);
// Matches samples and labels to a model. With `label_values`, labels are regression targets even if
// they look like classes.
qy_status qy_dataset_tie(const qy_job *job, qy_dataset *set, const qy_graph *model,
                         bool label_values, qy_error *err);

// Room for `count` samples of each of the model's inputs.
qy_status qy_make_batch(const qy_graph *model, int count, qy_arena *arena, void ***out,
                        qy_error *err);

// A value's results for `rows` rows of the feed, joined: along its first axis if that is the batch,
// and otherwise along a new one. Only the type and the shape are set.
qy_array qy_joined_array(const qy_value *value, const qy_feed *feed, int64_t rows);

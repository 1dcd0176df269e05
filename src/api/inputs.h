// Opens what a command reads: models, rules, samples and labels. Messages name the file.
#pragma once

#include "api/task.h"

// Has the arena destroy the graph; at once, on failure.
qy_status qy_keep_graph(qy_arena *arena, qy_graph *graph, qy_error *err);

// Reads a model into `home`, with the sizes of `data` (which may be NULL) and of --shape, and cuts
// it at --outputs.
qy_status qy_open_model(const qy_work *work, const qy_origin *origin, const qy_data *data,
                        qy_arena *home, qy_graph **out, qy_error *err);

bool qy_same_input_shapes(const qy_graph *a, const qy_graph *b);

// The model with the sizes that it leaves open set to those of `data`: a copy in `home`, if they
// differ from its present ones.
qy_status qy_resize_model(const qy_graph *model, const qy_data *data, qy_arena *home,
                          const qy_graph **out, qy_error *err);

// The request's own formats are replaced with `formats`.
qy_status qy_open_rules(qy_rules_request request, const qy_file_formats *formats, qy_arena *arena,
                        const qy_rules **out, qy_error *err);

// What a quantized model must obey on its way into the formats, and onto `target` unless it is
// NULL.
qy_status qy_open_format_rules(const char *target, const qy_file_formats *formats, qy_arena *arena,
                               const qy_rules **out, qy_error *err);

// The ports that --state names, one pair for each of the settings' states.
qy_status qy_find_feedback(const qy_work *work, const qy_graph *model, const qy_feedback **out,
                           qy_error *err);

// Samples and their labels. Opening needs no model, so that the model can take their sizes.
typedef struct {
    const qy_origin *origin;
    qy_data *samples, *label_data;
    qy_feed *feed;
    qy_labels *labels; // NULL if there are none
    const qy_feedback *feedback;
} qy_dataset;

qy_status qy_dataset_open(const qy_work *work, const qy_origin *samples, const qy_origin *labels,
                          qy_dataset *out, qy_error *err);
// Ties the samples to a model, and leaves the labels aside.
qy_status qy_dataset_feed(const qy_work *work, qy_dataset *set, const qy_graph *model,
                          qy_error *err);
// Ties both. `label_values` takes labels for regression targets even where classes could be meant.
qy_status qy_dataset_tie(const qy_work *work, qy_dataset *set, const qy_graph *model,
                         bool label_values, qy_error *err);

// Room for `count` samples of each of the model's inputs.
qy_status qy_make_batch(const qy_graph *model, int count, qy_arena *arena, void ***out,
                        qy_error *err);

// A value's results for `rows` rows of the feed, joined: along its first axis if that is the batch,
// and otherwise along a new one. Only the type and the shape are set.
qy_array qy_joined_array(const qy_value *value, const qy_feed *feed, int64_t rows);

// What a command found, as plain data, and the three ways to show it. Names are kept as the user's
// files spell them; each rendering makes them harmless in its own medium.
#pragma once

#include "base/buffer.h"
#include "quantry/quantry.h"
#include "search/diagnose.h"
#include "train/train.h"

// Each is NAN where it does not apply.
typedef enum {
    QY_FLOAT_ACCURACY,
    QY_ACCURACY,
    QY_AGREEMENT,
    QY_SQNR_DB,
    QY_SAMPLES,
    QY_FLOAT_WEIGHT_BYTES,
    QY_WEIGHT_BYTES,
    QY_MACS,
    QY_NPU_MACS,
    QY_STEPS,
    QY_KEPT_STEP,
    QY_STEP_MS,
    QY_RANKS,
    QY_N_FIGURES,
} qy_figure;

extern const char *const qy_figure_keys[QY_N_FIGURES];

typedef struct {
    qy_node_info info;
    const char *module; // or NULL
    const char *shape;  // of its first result; this and the next two may be ""
    const char *type;   // "int8", "float"; "" inside a unit
    const char *weights;
    int weight_bits, result_bits; // 0 without a grid
    int unit, group;              // -1 for none
    bool in_float;     // it computes on real numbers, and the target would rather it did not
    bool folded;       // a BatchNorm that became part of the row before it
    bool on_shapes;    // it computes on sizes, and costs nothing
    bool carried;      // Quantry does not implement it
    QY_LIST(int) from; // the rows whose results it reads
} qy_node_row;

// Tensors on one grid.
typedef struct {
    const char *type;
    bool has_step; // false before fitting, unless the range is fixed
    qy_qparams step;
    QY_LIST(const char *) members;
} qy_group_row;

typedef struct {
    int n_nodes;
    int64_t macs;
} qy_partition_row;

typedef struct {
    const char *name, *shape;
    const char *type; // of its integers, once they are fitted; else NULL
    qy_qparams step;
    double sqnr_db;
    bool variable;
} qy_port_row;

typedef struct {
    const char *name, *value; // "" for a switch
} qy_option_row;

typedef struct {
    const char *path;
    size_t size;
} qy_file_row;

typedef struct {
    const char *name, *summary;
    const char *text; // its file, where one target was asked for
} qy_target_row;

typedef struct {
    const char *name; // NULL if there is none
    const char *title, *unit, *points;
    bool lower_is_better;
    qy_metric_score score;
} qy_metric_row;

typedef struct {
    qy_arena *arena; // holds all that the report points to
    const char *command;
    const char *model, *target, *bits; // each may be NULL, like the next two
    const char *title, *scored_on;
    const char *device, *host; // with a target: what it calls its fast side, and the other
    bool scored_on_fitted;     // the scores come from the data that the fit saw
    bool cross_validated;      // they are those of a second fit, made without the scored samples
    bool quantized, target_by_default;
    bool has_goal, goal_met, widened; // of a search for widths
    bool lists_nodes, lists_layers;   // the text has those tables too
    double figures[QY_N_FIGURES];
    qy_metric_row metric;
    QY_LIST(qy_option_row) call;
    QY_LIST(qy_port_row) inputs, outputs;
    QY_LIST(qy_node_row) nodes;
    QY_LIST(qy_group_row) groups;
    QY_LIST(qy_partition_row) partitions;
    qy_layer_profiles layers;
    qy_diagnosis diagnosis;
    QY_LIST(qy_curve_point) curve;
    QY_LIST(qy_file_row) files;
    QY_LIST(qy_target_row) targets;
    qy_warnings warnings;
} qy_report;

qy_report qy_report_make(const char *command, qy_arena *arena);

// These copy what they keep. The ports get their grids only if the report is `quantized`.
qy_status qy_report_ports(qy_report *report, const qy_graph *model, qy_error *err);
qy_status qy_report_metric(qy_report *report, const qy_metric *metric, const qy_metric_score *score,
                           qy_error *err);
qy_status qy_report_history(qy_report *report, const qy_history *history, qy_error *err);
qy_status qy_report_diagnosis(qy_report *report, const qy_diagnosis *diagnosis, qy_error *err);

typedef struct {
    const qy_graph *frozen;
    const qy_rules *rules;
    const qy_graph *source; // optional: the float model that it was made from
    // Set if it was frozen from this plan before any fitting, so that its steps mean nothing.
    const qy_plan *unfitted;
} qy_report_source;

// Places a frozen model, lists its nodes, groups and partitions, and advises on them.
qy_status qy_report_graph(qy_report *report, const qy_report_source *subject, qy_error *err);
qy_status qy_advise_on_placement(qy_report *report, qy_arena *scratch, qy_error *err);

// Once a fit's result is placed and scored: warns if it has collapsed, or if nothing was quantized.
// Unless it `follows_float`, it was trained towards something else, and its SQNR says nothing.
qy_status qy_report_verdict(qy_report *report, const qy_job *job, bool follows_float,
                            qy_error *err);

// "int8", "uint4".
typedef struct {
    char text[16];
} qy_type_string;
qy_type_string qy_type_text(const qy_format *format);

qy_status qy_render_text(const qy_report *report, qy_buffer *out, qy_error *err);
// `for_page` adds what only a chart can use, and makes the text safe inside an HTML script element.
qy_status qy_render_json(const qy_report *report, bool for_page, qy_buffer *out, qy_error *err);
qy_status qy_render_html(const qy_report *report, qy_buffer *out, qy_error *err);

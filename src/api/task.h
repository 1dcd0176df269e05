// The structs behind the public handles. A task is what the caller asked for. Running it makes a
// job (ptq/job.h), which the task's command turns into a result.
#pragma once

#include "api/border.h"
#include "api/options.h"
#include "formats/formats.h"
#include "report/report.h"

typedef struct {
    qy_command_info info;
    unsigned bit;
    qy_status (*run)(qy_job *job, qy_result *result, qy_error *err);
} qy_command;

struct qy_task {
    qy_arena arena;
    const qy_command *command;

    // The options. Their defaults are zeros, except for the goal's NANs.
    qy_origin model, against, data, labels, eval, eval_labels;
    qy_strings files, formats, outputs;
    qy_state_options states;
    qy_shape_options shapes;
    qy_further_options further;
    const char *report, *title, *dump, *save_recipe;
    qy_port_type io;
    bool no_labels, layers, variables, split_outputs, no_diagnosis;
    qy_rules_request rules;
    qy_preprocess preprocess;
    qy_fit_options fit;
    qy_device_kind device;
    qy_goal goal;
    qy_metric metric;
    qy_head_family head;

    bool given[QY_MAX_OPTIONS];
    QY_LIST(qy_option_row) call; // the options as they were given
    qy_progress_callback *on_progress;
    void *progress_context;
    qy_metric_callback *on_metric;
    void *metric_context;
    qy_ranks ranks; // its functions call `reduce`
    qy_reduce_callback *reduce;
    void *reduce_context;
};

typedef QY_LIST(const qy_file_format *) qy_file_formats;

struct qy_result {
    qy_arena arena;
    qy_report report;
    qy_graph *model;             // what can be exported, or NULL
    QY_LIST(qy_graph *) further; // one for each --also; they last only as long as the job
    qy_file_formats formats;     // those whose rules the model obeys
    qy_write_options writing;    // without a path or warnings
    qy_buffer rendered;          // the text or file last returned to the caller
};

qy_status qy_do_quantize(qy_job *job, qy_result *result, qy_error *err);
qy_status qy_do_eval(qy_job *job, qy_result *result, qy_error *err);
qy_status qy_do_run(qy_job *job, qy_result *result, qy_error *err);
qy_status qy_do_convert(qy_job *job, qy_result *result, qy_error *err);
qy_status qy_do_inspect(qy_job *job, qy_result *result, qy_error *err);
qy_status qy_do_targets(qy_job *job, qy_result *result, qy_error *err);

qy_status qy_command_named(const char *name, const qy_command **out, qy_error *err);
qy_status qy_option_named(const qy_command *command, const char *name, const qy_option **out,
                          qy_error *err);

bool qy_task_has(const qy_task *task, const char *name); // whether that option was set
// Refuses a task whose options are incomplete or at odds.
qy_status qy_task_check(const qy_task *task, qy_error *err);

// A job that has opened nothing yet.
qy_status qy_job_make(const qy_task *task, qy_arena *arena, qy_warnings *warnings, qy_job *out,
                      qy_error *err);

qy_status qy_result_create(const qy_task *task, qy_result **out, qy_error *err);
// Hands the result to the caller, or destroys it if `status` is a failure.
qy_status qy_result_hand_over(qy_result *result, qy_status status, qy_result **out);

// Converts the caller's arrays to qy_array. Names and shapes are copied, elements are borrowed.
qy_status qy_arrays_from(const qy_ndarray *arrays, int count, qy_arena *arena, const qy_array **out,
                         qy_error *err);

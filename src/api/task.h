// What lies behind the public handles, and how a command is called.
#pragma once

#include "api/border.h"
#include "api/options.h"
#include "formats/formats.h"
#include "report/report.h"

// What every step of a command needs.
typedef struct {
    const qy_task_options *settings;
    qy_arena *arena; // for what the result does not keep
    qy_progress progress;
    qy_ranks ranks;
    qy_warnings *warnings;
} qy_work;

typedef struct {
    qy_command_info info;
    unsigned bit;
    qy_status (*run)(const qy_work *work, qy_result *result, qy_error *err);
} qy_command;

struct qy_task {
    qy_arena arena;
    const qy_command *command;
    qy_task_options settings;
    bool given[QY_MAX_OPTIONS];
    QY_LIST(qy_option_row) call; // the options as they were given
    qy_progress_callback *on_progress;
    void *progress_context;
    qy_ranks ranks; // whose functions lead to these two
    qy_reduce_callback *reduce;
    void *reduce_context;
};

typedef QY_LIST(const qy_file_format *) qy_file_formats;

struct qy_result {
    qy_arena arena;
    qy_report report;
    qy_graph *model;          // what can be exported, or NULL
    qy_file_formats formats;  // those whose rules it obeys
    qy_write_options writing; // without a path or warnings
    qy_buffer rendered;       // what the caller last asked for
};

qy_status qy_do_ptq(const qy_work *work, qy_result *result, qy_error *err);
qy_status qy_do_qat(const qy_work *work, qy_result *result, qy_error *err);
qy_status qy_do_eval(const qy_work *work, qy_result *result, qy_error *err);
qy_status qy_do_run(const qy_work *work, qy_result *result, qy_error *err);
qy_status qy_do_convert(const qy_work *work, qy_result *result, qy_error *err);
qy_status qy_do_inspect(const qy_work *work, qy_result *result, qy_error *err);
qy_status qy_do_targets(const qy_work *work, qy_result *result, qy_error *err);

qy_status qy_command_named(const char *name, const qy_command **out, qy_error *err);
qy_status qy_option_named(const qy_command *command, const char *name, const qy_option **out,
                          qy_error *err);

bool qy_task_has(const qy_task *task, const char *name); // whether that option was set
// Refuses a task whose options are incomplete or at odds.
qy_status qy_task_check(const qy_task *task, qy_error *err);
qy_progress qy_task_progress(const qy_task *task);

qy_status qy_result_create(const qy_task *task, qy_result **out, qy_error *err);
// Hands the result to the caller, or destroys it if `status` is a failure.
qy_status qy_result_hand_over(qy_result *result, qy_status status, qy_result **out);

// The caller's arrays as the data folder takes them. Copies all but their elements.
qy_status qy_arrays_from(const qy_ndarray *arrays, int count, qy_arena *arena, const qy_array **out,
                         qy_error *err);

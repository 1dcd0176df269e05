// The files that a command writes: checked before the work, and committed together after it.
#pragma once

#include "api/task.h"

// Refuses a path that cannot be written, or that the command also reads.
qy_status qy_check_destinations(const qy_job *job, qy_error *err);

// The format of each --output, in order, then of each --also, and then each --format.
qy_status qy_list_formats(const qy_task *task, qy_arena *arena, qy_file_formats *out,
                          qy_error *err);

// A .h file counts as .tflite, since it holds the same bytes.
bool qy_includes_format(const qy_file_formats *formats, const qy_file_format *format);

// Encodes the result's model, or a copy of it, into `out`. Nothing is written to `path` yet.
// `beside` is as in qy_write_options.
qy_status qy_write_as(const qy_file_format *format, const qy_graph *model, qy_result *result,
                      const char *path, qy_buffer *out, qy_buffer *beside, qy_error *err);

// Writes the model to memory in each of the task's formats, to refuse early what one cannot
// express.
qy_status qy_rehearse_writing(const qy_job *job, const qy_graph *model, qy_error *err);

// The model to score: as the file holds it, in `home`, if one of the task's formats defines its own
// arithmetic; otherwise `model` itself.
qy_status qy_as_written(const qy_job *job, const qy_graph *model, qy_arena *home,
                        const qy_graph **out, qy_error *err);

// Writes each --output (if the result has a model), --save-recipe and --report: all or none.
qy_status qy_deliver(const qy_job *job, qy_result *result, qy_error *err);

qy_status qy_note_file(qy_report *report, const char *path, size_t size, qy_error *err);

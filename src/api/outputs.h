// The files that a command writes: checked before the work, and committed together after it.
#pragma once

#include "api/task.h"

// Refuses a path that cannot be written, or that the command also reads.
qy_status qy_check_destinations(const qy_work *work, qy_error *err);

// The format of each --output, in order, and then each --format.
qy_status qy_list_formats(const qy_task_options *settings, qy_arena *arena, qy_file_formats *out,
                          qy_error *err);

// Counts a format that holds the same bytes in another wrapping.
bool qy_includes_format(const qy_file_formats *formats, const qy_file_format *format);

// Writes the result's model, or a copy of it, as the file at `path` is to hold it.
qy_status qy_write_as(const qy_file_format *format, const qy_graph *model, qy_result *result,
                      const char *path, qy_buffer *out, qy_error *err);

// Refuses a model that one of the formats cannot express.
qy_status qy_rehearse_writing(const qy_work *work, const qy_graph *model,
                              const qy_file_formats *formats, qy_write_options options,
                              qy_error *err);

// Writes the result's model, if it has one, to each --output; `job`'s widths, if there is one, to
// --save-recipe; and the --report: all or none.
qy_status qy_deliver(const qy_work *work, qy_result *result, const qy_job *job, qy_error *err);

qy_status qy_note_file(qy_report *report, const char *path, size_t size, qy_error *err);

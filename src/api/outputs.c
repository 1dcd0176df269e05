// Writes models and reports as drafts, and commits them once all are safely on the disk.
#include "api/outputs.h"

#include <string.h>
#include <sys/stat.h>

#include "api/inputs.h"
#include "base/file.h"
#include "ops/ops.h"

static bool same_file(const char *a, const char *b) {
    struct stat one, other;
    return a && b && stat(a, &one) == 0 && stat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static qy_status check_destination(const qy_job *job, const char *path, qy_error *err) {
    const qy_task *task = job->task;
    const char *const read[] = {task->model.path,   task->against.path, task->data.path,
                                task->labels.path,  task->eval.path,    task->eval_labels.path,
                                task->rules.recipe, task->rules.target};
    for (size_t i = 0; i < QY_COUNT(read); i++)
        if (same_file(path, read[i]))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "is one of this command's inputs; write to another file");
    for (int i = 0; i < task->further.count; i++)
        if (same_file(path, task->further.at[i].model))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "is an input of --also; write to another file");
    qy_arena trial = qy_arena_make(job->arena->allocator);
    qy_draft *draft;
    const qy_status status = qy_draft_open(path, &trial, &draft, err);
    qy_arena_destroy(&trial);
    return status;
}

// Each --output, then the file of each --also, and then NULL.
static const char *path_at(const qy_task *task, int index) {
    const int further = index - task->files.count;
    if (further < 0) return task->files.at[index];
    return further < task->further.count ? task->further.at[further].output : NULL;
}

qy_status qy_check_destinations(const qy_job *job, qy_error *err) {
    const qy_task *task = job->task;
    qy_strings paths = {0};
    for (int i = 0; path_at(task, i); i++) {
        const char *path = path_at(task, i), *companion = NULL;
        qy_error of_other_kind; // the output of `run`
        if (qy_companion_path(path, job->arena, &companion, &of_other_kind) == QY_OUT_OF_MEMORY)
            return qy_no_memory(err);
        QY_PUSH(paths, job->arena, err, path);
        if (companion) QY_PUSH(paths, job->arena, err, companion);
    }
    if (task->report) QY_PUSH(paths, job->arena, err, task->report);
    if (task->save_recipe) QY_PUSH(paths, job->arena, err, task->save_recipe);
    if (task->dump) QY_PUSH(paths, job->arena, err, task->dump);
    for (int i = 0; i < paths.count; i++) {
        const char *path = paths.at[i];
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(paths.at[earlier], path) == 0)
                return qy_fail(err, QY_INVALID_ARGUMENT, "%s would be written twice", path);
        QY_TRY_AT(check_destination(job, path, err), err, "%s", path);
    }
    return QY_OK;
}

bool qy_includes_format(const qy_file_formats *formats, const qy_file_format *format) {
    for (int i = 0; i < formats->count; i++)
        if (strcmp(formats->at[i]->name, format->name) == 0) return true;
    return false;
}

qy_status qy_list_formats(const qy_task *task, qy_arena *arena, qy_file_formats *out,
                          qy_error *err) {
    *out = (qy_file_formats){0};
    const qy_file_format *format;
    for (int i = 0; path_at(task, i); i++) {
        const char *path = path_at(task, i);
        QY_TRY_AT(qy_format_for_output(path, &format, err), err, "%s", path);
        QY_PUSH(*out, arena, err, format);
    }
    for (int i = 0; i < task->formats.count; i++) {
        char name[32];
        snprintf(name, sizeof name, "model.%s", task->formats.at[i]);
        QY_TRY(qy_format_for_output(name, &format, err));
        QY_PUSH(*out, arena, err, format);
    }
    if (task->variables && out->count && !qy_includes_format(out, &qy_tflite_format))
        return qy_fail(err, QY_INVALID_ARGUMENT, "--variables needs a .tflite or .h output");
    const bool wants_codes = qy_task_has(task, "io") && task->io != QY_PORTS_FLOAT;
    if (!wants_codes || out->count == 0 || qy_includes_format(out, &qy_tflite_format)) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "--io %s needs a .tflite or .h output; other formats keep the model's own "
                   "inputs and outputs",
                   task->io == QY_PORTS_CODES ? "int" : "uint8");
}

static qy_status warn_of_variables(const qy_file_format *format, const qy_graph *model,
                                   qy_warnings *warnings, qy_error *err) {
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_port *port = &model->outputs.at[i];
        if (port->variable && strcmp(format->name, qy_tflite_format.name) != 0)
            return qy_warn(warnings, err,
                           "a %s file has no variables, so each is an input and an output there; "
                           "feed them back, as in --state %s=%s",
                           format->extension, port->name,
                           model->inputs.at[qy_variable_input(model, port)].name);
    }
    return QY_OK;
}

static qy_status check_lstms(const qy_file_format *format, const qy_graph *model, qy_error *err) {
    if (strcmp(format->name, qy_tflite_format.name) == 0) return QY_OK;
    for (const qy_node *node = model->first; node; node = node->next) {
        const qy_recurrent_attrs *a = node->op == &qy_op_lstm ? node->attrs : NULL;
        if (a && (a->cell_exponent || a->cell_clip > 0))
            return qy_fail(err, QY_UNSUPPORTED,
                           "node '%s' is TFLite's integer LSTM, which a %s file cannot hold; "
                           "quantize the float model with that file among the outputs",
                           node->name, format->extension);
    }
    return QY_OK;
}

qy_status qy_write_as(const qy_file_format *format, const qy_graph *model, qy_result *result,
                      const char *path, qy_buffer *out, qy_buffer *beside, qy_error *err) {
    qy_report *report = &result->report;
    if (format == &qy_pt2_format && report->quantized && report->target_by_default)
        QY_TRY(qy_warn(&report->warnings, err,
                       "without a --target, the program runs in PyTorch but ExecuTorch's backends "
                       "take little of it; name yours, such as xnnpack"));
    QY_TRY(check_lstms(format, model, err));
    QY_TRY(warn_of_variables(format, model, &report->warnings, err));
    qy_write_options options = result->writing;
    options.path = path;
    options.warnings = &report->warnings;
    options.beside = beside;
    return format->write(model, &options, out, err);
}

// `index` is the format's place in the list of qy_list_formats.
static qy_write_options options_for(const qy_job *job, const qy_file_format *format, int index) {
    const qy_strings *files = &job->task->files;
    return (qy_write_options){.path = index < files->count ? files->at[index] : format->name,
                              .ports = job->task->io,
                              .missing = qy_rules_missing_kernels(job->rules),
                              .dialect = qy_rules_dialect(job->rules)};
}

qy_status qy_rehearse_writing(const qy_job *job, const qy_graph *model, qy_error *err) {
    qy_file_formats formats;
    QY_TRY(qy_list_formats(job->task, job->arena, &formats, err));
    for (int i = 0; i < formats.count; i++) {
        qy_write_options options = options_for(job, formats.at[i], i);
        qy_buffer bytes = qy_buffer_make(job->arena->allocator), beside = bytes;
        options.beside = &beside;
        const qy_status status = formats.at[i]->write(model, &options, &bytes, err);
        qy_buffer_destroy(&bytes);
        qy_buffer_destroy(&beside);
        QY_TRY_AT(status, err, "%s", options.path);
    }
    return QY_OK;
}

qy_status qy_as_written(const qy_job *job, const qy_graph *model, qy_arena *home,
                        const qy_graph **out, qy_error *err) {
    *out = model;
    qy_file_formats formats;
    QY_TRY(qy_list_formats(job->task, job->arena, &formats, err));
    for (int i = 0; i < formats.count; i++) {
        if (!formats.at[i]->as_written) continue;
        const qy_write_options options = options_for(job, formats.at[i], i);
        qy_graph *written;
        QY_TRY_AT(formats.at[i]->as_written(model, &options, &written, err), err, "%s",
                  options.path);
        *out = written;
        return qy_keep_graph(home, written, err);
    }
    return QY_OK;
}

qy_status qy_note_file(qy_report *report, const char *path, size_t size, qy_error *err) {
    const qy_file_row row = {.path = qy_strdup(report->arena, path), .size = size};
    if (!row.path) return qy_no_memory(err);
    QY_PUSH(report->files, report->arena, err, row);
    return QY_OK;
}

typedef struct {
    qy_arena *arena;
    qy_report *report;
    qy_buffer bytes, beside; // of the next file
    QY_LIST(qy_draft *) drafts;
} delivery;

static qy_status add_draft(delivery *d, const char *path, qy_error *err) {
    qy_draft *draft;
    QY_TRY(qy_draft_open(path, d->arena, &draft, err));
    (void)fwrite(d->bytes.data, 1, d->bytes.size, draft->stream); // finishing reports a failure
    QY_TRY(qy_draft_finish(draft, err));
    QY_TRY(qy_draft_attach(draft, path, qy_buffer_bytes(&d->beside), d->arena, err));
    QY_PUSH(d->drafts, d->arena, err, draft);
    QY_TRY(qy_note_file(d->report, path, d->bytes.size, err));
    return draft->attached ? qy_note_file(d->report, draft->attached->path, d->beside.size, err)
                           : QY_OK;
}

// `made` is the status of the call that filled the delivery's bytes.
static qy_status draft(delivery *d, const char *path, qy_status made, qy_error *err) {
    const qy_status status = made == QY_OK ? add_draft(d, path, err) : made;
    qy_buffer_destroy(&d->bytes);
    qy_buffer_destroy(&d->beside);
    return qy_error_at(err, status, "%s", path);
}

qy_status qy_deliver(const qy_job *job, qy_result *result, qy_error *err) {
    const qy_task *task = job->task;
    delivery d = {.arena = job->arena,
                  .report = &result->report,
                  .bytes = qy_buffer_make(job->arena->allocator),
                  .beside = qy_buffer_make(job->arena->allocator)};
    for (int i = 0; result->model && i < task->files.count + result->further.count; i++) {
        const char *path = path_at(task, i);
        const int further = i - task->files.count;
        const qy_graph *model = further < 0 ? result->model : result->further.at[further];
        for (const qy_file_format *format = result->formats.at[i]; format;
             format = format->companion) {
            const qy_status made =
                qy_write_as(format, model, result, path, &d.bytes, &d.beside, err);
            QY_TRY(draft(&d, path, made, err));
            if (format->companion) QY_TRY(qy_companion_path(path, job->arena, &path, err));
        }
    }
    if (task->save_recipe) {
        const qy_status made =
            qy_recipe_write(job->rules, job->choices, job->n_choices, job->rotates, &d.bytes, err);
        QY_TRY(draft(&d, task->save_recipe, made, err));
    }
    if (task->report) QY_TRY(draft(&d, task->report, qy_render_html(d.report, &d.bytes, err), err));
    QY_TRY(qy_progress_report(&job->progress, "writing", 1, 1, err)); // the last chance to stop
    for (int i = 0; i < d.drafts.count; i++)
        QY_TRY_AT(qy_draft_commit(d.drafts.at[i], err), err, "%s", d.drafts.at[i]->path);
    return QY_OK;
}

// Writes models and reports as drafts, and commits them once all are safely on the disk.
#include "api/outputs.h"

#include <string.h>
#include <sys/stat.h>

#include "api/inputs.h"
#include "base/file.h"

typedef QY_LIST(qy_draft *) draft_list;

static bool same_file(const char *a, const char *b) {
    struct stat one, other;
    return a && b && stat(a, &one) == 0 && stat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static qy_status check_destination(const qy_work *work, const char *path, qy_error *err) {
    const qy_settings *s = work->settings;
    const char *const read[] = {s->model.path,   s->against.path, s->data.path,
                                s->labels.path,  s->eval.path,    s->eval_labels.path,
                                s->rules.recipe, s->rules.target};
    for (size_t i = 0; i < QY_COUNT(read); i++)
        if (same_file(path, read[i]))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "is one of this command's inputs; write to another file");
    qy_arena trial = qy_arena_make(work->arena->allocator);
    qy_draft *draft;
    const qy_status status = qy_draft_open(path, &trial, &draft, err);
    qy_arena_destroy(&trial);
    return status;
}

qy_status qy_check_destinations(const qy_work *work, qy_error *err) {
    const qy_settings *s = work->settings;
    qy_strings paths = {0};
    for (int i = 0; i < s->files.count; i++) QY_PUSH(paths, work->arena, err, s->files.at[i]);
    if (s->report) QY_PUSH(paths, work->arena, err, s->report);
    if (s->dump) QY_PUSH(paths, work->arena, err, s->dump);
    for (int i = 0; i < paths.count; i++) {
        const char *path = paths.at[i];
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(paths.at[earlier], path) == 0)
                return qy_fail(err, QY_INVALID_ARGUMENT, "%s would be written twice", path);
        QY_TRY_AT(check_destination(work, path, err), err, "%s", path);
    }
    return QY_OK;
}

qy_status qy_list_formats(const qy_settings *settings, qy_arena *arena, qy_file_formats *out,
                          qy_error *err) {
    *out = (qy_file_formats){0};
    const qy_file_format *format;
    for (int i = 0; i < settings->files.count; i++) {
        const char *path = settings->files.at[i];
        QY_TRY_AT(qy_format_for_output(path, &format, err), err, "%s", path);
        QY_PUSH(*out, arena, err, format);
    }
    for (int i = 0; i < settings->formats.count; i++) {
        char name[32];
        snprintf(name, sizeof name, "model.%s", settings->formats.at[i]);
        QY_TRY(qy_format_for_output(name, &format, err));
        QY_PUSH(*out, arena, err, format);
    }
    return QY_OK;
}

qy_status qy_conform_to(qy_graph *frozen, const char *target, const qy_file_formats *formats,
                        qy_arena *scratch, qy_warnings *warnings, qy_error *err) {
    const qy_rules_request request = {.target = target ? target : "generic"};
    const qy_rules *rules;
    QY_TRY(qy_open_rules(request, formats, scratch, &rules, err));
    return qy_conform(frozen, rules, warnings, err);
}

qy_status qy_rehearse_writing(const qy_work *work, const qy_graph *model,
                              const qy_file_formats *formats, qy_error *err) {
    const qy_strings *files = &work->settings->files;
    for (int i = 0; i < formats->count; i++) {
        const char *name = i < files->count ? files->at[i] : formats->at[i]->name;
        const qy_write_options options = {.path = name, .float_io = work->settings->float_io};
        qy_buffer bytes = qy_buffer_make(work->arena->allocator);
        const qy_status status = formats->at[i]->write(model, &options, &bytes, err);
        qy_buffer_destroy(&bytes);
        QY_TRY_AT(status, err, "%s", name);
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
    const qy_work *work;
    qy_result *result;
    draft_list drafts;
} delivery;

static qy_status add_draft(delivery *d, const char *path, qy_bytes bytes, qy_error *err) {
    qy_draft *draft;
    QY_TRY(qy_draft_open(path, d->work->arena, &draft, err));
    (void)fwrite(bytes.data, 1, bytes.size, draft->stream); // finishing reports a failure
    QY_TRY(qy_draft_finish(draft, err));
    QY_PUSH(d->drafts, d->work->arena, err, draft);
    return qy_note_file(&d->result->report, path, bytes.size, err);
}

// Without a format, it is the report.
static qy_status draft_file(delivery *d, const char *path, const qy_file_format *format,
                            qy_error *err) {
    const qy_write_options options = {path, d->result->float_io, d->work->warnings};
    qy_buffer bytes = qy_buffer_make(d->work->arena->allocator);
    qy_status status = format ? format->write(d->result->model, &options, &bytes, err)
                              : qy_render_html(&d->result->report, &bytes, err);
    if (status == QY_OK) status = add_draft(d, path, qy_buffer_bytes(&bytes), err);
    qy_buffer_destroy(&bytes);
    return qy_error_at(err, status, "%s", path);
}

qy_status qy_deliver(const qy_work *work, qy_result *result, qy_error *err) {
    const qy_settings *settings = work->settings;
    delivery d = {.work = work, .result = result};
    for (int i = 0; result->model && i < settings->files.count; i++)
        QY_TRY(draft_file(&d, settings->files.at[i], result->formats.at[i], err));
    if (settings->report) QY_TRY(draft_file(&d, settings->report, NULL, err));
    for (int i = 0; i < d.drafts.count; i++)
        QY_TRY_AT(qy_draft_commit(d.drafts.at[i], err), err, "%s", d.drafts.at[i]->path);
    return QY_OK;
}

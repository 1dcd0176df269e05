// The run command: streams a model's outputs, and perhaps all its integers, into .npz files.
#include <sys/stat.h>

#include "api/measure.h"
#include "api/outputs.h"
#include "base/file.h"
#include "base/map.h"
#include "data/npz_writer.h"

typedef struct {
    const qy_job *job;
    const qy_graph *model;
    const qy_feed *feed;
    int64_t rows;
    qy_npz_writer *outputs, *dump;
    int *dumped_as;        // by value id in the integer program: its array, or -1
    int64_t *widened;      // room for the largest tensor's codes
    qy_status dump_status; // an observer cannot return a failure, so take_outputs returns it
    qy_error dump_error;
} recorder;

static qy_status check_npz_name(const char *path, qy_error *err) {
    if (!path || qy_has_extension(path, ".npz")) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT, "%s: run writes arrays, so the name must end in .npz",
                   path);
}

static qy_status check_runnable(const qy_job *job, const qy_graph *model, qy_error *err) {
    if (job->task->dump && !model->bit_exact)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "--dump needs an integer .tflite model, whose arithmetic is the device's; "
                       "`quantry convert` makes one");
    for (int i = 0; model->carried.count > 0 && i < model->outputs.count; i++)
        if (model->outputs.at[i].joins_tail)
            return qy_fail(err, QY_UNSUPPORTED,
                           "node '%s' (%s) can be carried through but not run; --outputs cuts the "
                           "graph before it, at '%s' for one",
                           model->carried.at[0].name, model->carried.at[0].op,
                           model->outputs.at[i].name);
    if (model->carried.count == 0) return QY_OK;
    return qy_fail(err, QY_UNSUPPORTED, "node '%s' (%s) can be carried through but not run",
                   model->carried.at[0].name, model->carried.at[0].op);
}

static qy_status begin_outputs(recorder *r, const char *path, qy_error *err) {
    qy_arena *arena = r->job->arena;
    QY_LIST(qy_array) arrays = {0};
    qy_map names = {0};
    for (int i = 0; i < r->model->outputs.count; i++) {
        const qy_port *port = &r->model->outputs.at[i];
        if (port->variable) continue;
        qy_array array = qy_joined_array(port->value, r->feed, r->rows);
        if (!qy_is_float(port->value->dtype)) array.dtype = port->dtype;
        QY_TRY(qy_map_claim(&names, arena, port->name, &array.name, err));
        QY_PUSH(arrays, arena, err, array);
    }
    return qy_npz_begin(path, arrays.at, arrays.count, arena, &r->outputs, err);
}

static qy_dtype type_of_codes(const qy_format *format) {
    if (format->bits > 16) return QY_I32;
    if (format->bits > 8) return format->lo < 0 ? QY_I16 : QY_U16;
    return format->lo < 0 ? QY_I8 : QY_U8;
}

static qy_status begin_dump(recorder *r, const char *path, qy_error *err) {
    qy_arena *arena = r->job->arena;
    qy_graph *program;
    QY_TRY(qy_integer_program(r->model, &program, err));
    QY_TRY(qy_keep_graph(arena, program, err));
    QY_NEW(r->dumped_as, arena, program->values.count, err);
    QY_LIST(qy_array) arrays = {0};
    qy_map names = {0};
    size_t largest = 0;
    for (int i = 0; i < program->values.count; i++) {
        const qy_value *value = program->values.at[i];
        r->dumped_as[i] = -1;
        if (!value->grid || value->source != QY_SAMPLED || !value->name[0]) continue;
        qy_array array = qy_joined_array(value, r->feed, r->rows);
        array.dtype = type_of_codes(&value->grid->format);
        QY_TRY(qy_map_claim(&names, arena, value->name, &array.name, err));
        r->dumped_as[i] = arrays.count;
        QY_PUSH(arrays, arena, err, array);
        largest = QY_MAX(largest, qy_value_count(value));
    }
    QY_NEW(r->widened, arena, largest, err);
    return qy_npz_begin(path, arrays.at, arrays.count, arena, &r->dump, err);
}

static void take_codes(void *context, const qy_value *value, const int32_t *codes) {
    recorder *r = context;
    if (r->dump_status != QY_OK || r->dumped_as[value->id] < 0) return;
    const size_t count = qy_value_count(value);
    for (size_t i = 0; i < count; i++) r->widened[i] = codes[i];
    r->dump_status =
        qy_npz_append(r->dump, r->dumped_as[value->id], r->widened, count, &r->dump_error);
}

static qy_status take_outputs(void *context, const void *const *outputs, int count, qy_error *err) {
    const recorder *r = context;
    if (r->dump_status != QY_OK) return qy_fail(err, r->dump_status, "%s", r->dump_error.message);
    for (int i = 0, array = 0; i < r->model->outputs.count; i++) {
        if (r->model->outputs.at[i].variable) continue;
        const size_t elements = (size_t)count * qy_value_count(r->model->outputs.at[i].value);
        QY_TRY(qy_npz_append(r->outputs, array++, outputs[i], elements, err));
    }
    return QY_OK;
}

static qy_status commit(qy_npz_writer *writer, const char *path, qy_report *report, qy_error *err) {
    QY_TRY(qy_note_file(report, path, 0, err));
    QY_TRY(qy_npz_commit(writer, err));
    struct stat file;
    if (stat(path, &file) == 0)
        report->files.at[report->files.count - 1].size = (size_t)file.st_size;
    return QY_OK;
}

static qy_status record(const qy_job *job, const qy_graph *model, const qy_dataset *set,
                        qy_report *report, qy_error *err) {
    const char *path = job->task->files.at[0], *dump = job->task->dump;
    const int64_t available = qy_feed_rows(set->feed), wanted = job->task->fit.samples;
    recorder r = {.job = job, .model = model, .feed = set->feed};
    r.rows = wanted > 0 ? QY_MIN(wanted, available) : available;
    report->figures[QY_SAMPLES] = (double)r.rows;
    qy_trial trial;
    QY_TRY(qy_plan_trial(job, set, 0, &trial, err));
    trial.count = qy_ceil_div(r.rows, qy_feed_rows_per_sample(set->feed));

    qy_sink sink = {.take = take_outputs, .context = &r};
    QY_TRY(begin_outputs(&r, path, err));
    if (dump) {
        QY_TRY(begin_dump(&r, dump, err));
        sink.codes = (qy_code_observer){.see = take_codes, .context = &r};
    }
    QY_TRY(qy_predict(model, &trial, &sink, err));
    if (dump) QY_TRY(commit(r.dump, dump, report, err));
    return commit(r.outputs, path, report, err);
}

qy_status qy_do_run(qy_job *job, qy_result *result, qy_error *err) {
    const qy_task *task = job->task;
    QY_TRY(check_npz_name(task->files.at[0], err));
    QY_TRY(check_npz_name(task->dump, err));
    QY_TRY(qy_check_destinations(job, err));
    qy_dataset set;
    QY_TRY(qy_dataset_open(job, &task->data, NULL, &set, err));
    qy_graph *model;
    QY_TRY(qy_open_model(job, &task->model, set.samples, job->arena, &model, err));
    QY_TRY_AT(check_runnable(job, model, err), err, "%s", result->report.model);
    QY_TRY(qy_dataset_feed(job, &set, model, err));
    result->report.quantized = qy_graph_is_frozen(model);
    QY_TRY(qy_report_ports(&result->report, model, err));
    return record(job, model, &set, &result->report, err);
}

// The task handle: collects options, checks them against each other, and calls its command.
#include "api/task.h"

#include <math.h>
#include <string.h>

#include "api/inputs.h"

qy_status qy_task_create(const char *command, qy_allocator allocator, qy_task **out,
                         qy_error *err) {
    *out = NULL;
    const qy_command *found;
    QY_TRY(qy_leave(qy_command_named(command, &found, err), err));
    *out = qy_owner_create(allocator, sizeof **out);
    if (!*out) return qy_no_memory(err);
    (*out)->command = found;
    (*out)->goal = (qy_goal){.min_sqnr_db = NAN, .max_drop = NAN};
    return QY_OK;
}

void qy_task_destroy(qy_task *task) { qy_owner_destroy(task); }

static void *field_of(qy_task *task, const qy_option *option) {
    return (char *)task + option->offset;
}

static qy_status note_given(qy_task *task, const qy_option *option, const char *value,
                            qy_error *err) {
    task->given[option - qy_options] = true;
    const qy_option_row row = {.name = option->info.name, .value = value};
    for (int i = 0; !option->info.repeats && i < task->call.count; i++) {
        if (task->call.at[i].name != row.name) continue;
        task->call.at[i] = row;
        return QY_OK;
    }
    QY_PUSH(task->call, &task->arena, err, row);
    return QY_OK;
}

static qy_status parse(qy_task *task, const qy_option *option, const char *value, qy_error *err) {
    const char *wanted = option->info.value;
    if (wanted && (!value || !value[0]))
        return qy_fail(err, QY_INVALID_ARGUMENT, "needs a value: %s", wanted);
    if (!wanted && value) return qy_fail(err, QY_INVALID_ARGUMENT, "takes no value");
    const qy_parse p = {.option = option,
                        .text = qy_strdup(&task->arena, value ? value : ""),
                        .task = task,
                        .field = field_of(task, option),
                        .err = err};
    if (!p.text) return qy_no_memory(err);
    QY_TRY(option->parse(&p));
    return note_given(task, option, p.text, err);
}

static qy_status set(qy_task *task, const char *name, const char *value, qy_error *err) {
    const qy_option *option;
    QY_TRY(qy_option_named(task->command, name, &option, err));
    qy_error why;
    const qy_status status = parse(task, option, value, &why);
    if (status == QY_OUT_OF_MEMORY) return qy_no_memory(err);
    return status == QY_OK ? QY_OK : qy_fail(err, status, "--%s %s", name, why.message);
}

qy_status qy_task_set(qy_task *task, const char *option, const char *value, qy_error *err) {
    const locale_t callers = qy_enter();
    return qy_leave_as(callers, set(task, option, value, err), err);
}

static const char *name_in_memory(const char *option) {
    static const char *const names[][2] = {
        {"against", "the float model"},     {"data", "the given data"},
        {"labels", "the given labels"},     {"eval", "the eval data"},
        {"eval-labels", "the eval labels"},
    };
    for (size_t i = 0; i < QY_COUNT(names); i++)
        if (strcmp(names[i][0], option) == 0) return names[i][1];
    return "the model";
}

static qy_status set_origin(qy_task *task, const char *name, qy_origin origin, qy_error *err) {
    const qy_option *option;
    QY_TRY(qy_option_named(task->command, name, &option, err));
    if (option->parse != (origin.arrays ? qy_parse_data : qy_parse_model))
        return qy_fail(err, QY_INVALID_ARGUMENT, "'%s' cannot be given as %s", name,
                       origin.arrays ? "arrays" : "bytes");
    origin.name = name_in_memory(name);
    *(qy_origin *)field_of(task, option) = origin;
    return note_given(task, option, origin.arrays ? "<arrays>" : "<bytes>", err);
}

qy_status qy_task_set_bytes(qy_task *task, const char *option, const void *bytes, size_t size,
                            qy_error *err) {
    if (!bytes || size == 0) return qy_fail(err, QY_INVALID_MODEL, "the model has no bytes");
    return qy_leave(set_origin(task, option, (qy_origin){.bytes = {bytes, size}}, err), err);
}

_Static_assert((int)QY_FLOAT32 == QY_F32 && (int)QY_INT64 == QY_I64 && (int)QY_BOOLEAN == QY_BOOL,
               "public element types are numbered like the graph's");

static qy_status array_from(const qy_ndarray *given, qy_arena *arena, qy_array *out,
                            qy_error *err) {
    if ((unsigned)given->type > QY_BOOLEAN)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%d is no element type", (int)given->type);
    if (given->rank < 1 || given->rank > (int)QY_COUNT(out->dim))
        return qy_fail(err, QY_INVALID_DATA, "has %d axes; samples come with 1 to %d", given->rank,
                       (int)QY_COUNT(out->dim));
    if (!given->shape || !given->data)
        return qy_fail(err, QY_INVALID_ARGUMENT, "has no shape or no elements");
    *out = (qy_array){.dtype = (qy_dtype)given->type, .rank = given->rank, .data = given->data};
    memcpy(out->dim, given->shape, (size_t)given->rank * sizeof *out->dim);
    if (given->name) out->name = qy_strdup(arena, given->name);
    return given->name && !out->name ? qy_no_memory(err) : QY_OK;
}

qy_status qy_arrays_from(const qy_ndarray *arrays, int count, qy_arena *arena, const qy_array **out,
                         qy_error *err) {
    if (count < 1) return qy_fail(err, QY_INVALID_DATA, "there are no arrays");
    qy_array *copies;
    QY_NEW(copies, arena, count, err);
    for (int i = 0; i < count; i++)
        QY_TRY_AT(array_from(&arrays[i], arena, &copies[i], err), err, "array %d", i);
    *out = copies;
    return QY_OK;
}

qy_status qy_task_set_arrays(qy_task *task, const char *option, const qy_ndarray *arrays, int count,
                             qy_error *err) {
    qy_origin origin = {.n_arrays = count};
    qy_status status = qy_arrays_from(arrays, count, &task->arena, &origin.arrays, err);
    status = qy_error_at(err, status, "%s", option);
    if (status == QY_OK) status = set_origin(task, option, origin, err);
    return qy_leave(status, err);
}

void qy_task_on_progress(qy_task *task, qy_progress_callback *callback, void *context) {
    task->on_progress = callback;
    task->progress_context = context;
}

static bool tell_caller(void *context, const qy_tick *tick) {
    const qy_task *task = context;
    const qy_progress_info info = {.phase = tick->phase,
                                   .done = tick->done,
                                   .total = tick->total,
                                   .loss = tick->loss,
                                   .learning_rate = tick->rate};
    return !task->on_progress || task->on_progress(task->progress_context, &info);
}

static qy_status reread_model(const qy_job *job, qy_arena *home, qy_graph **out, qy_error *err) {
    qy_dataset data;
    QY_TRY(qy_dataset_open(job, &job->task->data, NULL, &data, err));
    return qy_open_model(job, &job->task->model, data.samples, home, out, err);
}

qy_status qy_job_make(const qy_task *task, qy_arena *arena, qy_warnings *warnings, qy_job *out,
                      qy_error *err) {
    *out = (qy_job){.task = task,
                    .reread = reread_model,
                    .arena = arena,
                    .warnings = warnings,
                    .progress = {.tick = tell_caller, .context = (void *)task},
                    .ranks = task->ranks,
                    .options = task->fit};
    out->options.train = task->command->bit == QY_FOR_QAT;
    return qy_backend_load(task->device, &out->options.backend, err);
}

static void sum_floats(void *context, float *values, size_t count) {
    const qy_task *task = context;
    task->reduce(task->reduce_context, QY_SUM_FLOATS, values, count);
}

static void sum_doubles(void *context, double *values, size_t count) {
    const qy_task *task = context;
    task->reduce(task->reduce_context, QY_SUM_DOUBLES, values, count);
}

static void max_floats(void *context, float *values, size_t count) {
    const qy_task *task = context;
    task->reduce(task->reduce_context, QY_MAX_FLOATS, values, count);
}

qy_status qy_task_set_ranks(qy_task *task, int rank, int count, qy_reduce_callback *reduce,
                            void *context, qy_error *err) {
    if (task->command->bit != QY_FOR_QAT)
        return qy_fail(err, QY_INVALID_ARGUMENT, "only qat runs on several ranks");
    if (rank < 0 || rank >= count || !reduce)
        return qy_fail(err, QY_INVALID_ARGUMENT, "ranks count from 0, and need a way to reduce");
    task->ranks = (qy_ranks){rank, count, sum_floats, sum_doubles, max_floats, task};
    task->reduce = reduce;
    task->reduce_context = context;
    return QY_OK;
}

bool qy_task_has(const qy_task *task, const char *name) {
    for (int i = 0; qy_options[i].info.name; i++)
        if (task->given[i] && strcmp(qy_options[i].info.name, name) == 0) return true;
    return false;
}

qy_status qy_task_check(const qy_task *task, qy_error *err) {
    const qy_command_info *command = &task->command->info;
    for (int i = 0; qy_options[i].info.name; i++) {
        const qy_option *option = &qy_options[i];
        const char *name = option->info.name;
        if (!task->given[i] && option->required_by & task->command->bit)
            return qy_fail(err, QY_INVALID_ARGUMENT, "%s needs %s%s: quantry %s %s", command->name,
                           strcmp(name, command->operand) ? "--" : "a ", name, command->name,
                           command->usage);
        if (!task->given[i]) continue;
        if (option->needs && !qy_task_has(task, option->needs))
            return qy_fail(err, QY_INVALID_ARGUMENT, "--%s needs --%s", name, option->needs);
        if (option->excludes && qy_task_has(task, option->excludes))
            return qy_fail(err, QY_INVALID_ARGUMENT, "--%s and --%s cannot go together", name,
                           option->excludes);
    }
    return QY_OK;
}

qy_status qy_task_run(const qy_task *task, qy_result **out, qy_error *err) {
    *out = NULL;
    QY_TRY(qy_task_check(task, err));
    qy_result *result;
    QY_TRY(qy_result_create(task, &result, err));
    qy_arena scratch = qy_arena_make(task->arena.allocator);
    qy_job job;
    const locale_t callers = qy_enter();
    qy_status status = qy_job_make(task, &scratch, &result->report.warnings, &job, err);
    if (status == QY_OK) status = task->command->run(&job, result, err);
    qy_arena_destroy(&scratch);
    return qy_leave_as(callers, qy_result_hand_over(result, status, out), err);
}

// A metric of the caller's own. Scores such as F1 or a word error rate are no means over batches,
// so the outputs of all samples are kept, and the callback gets them at once.
#include <math.h>
#include <string.h>

#include "api/inputs.h"
#include "data/raw_labels.h"

#define MOST_KEPT_GIB 4

typedef struct {
    int *ports; // the outputs that are no states
    int n_ports;
    float **kept[2]; // by side, and then as `ports`
    size_t *filled;
    int64_t *rows;
    int64_t n_rows, n_samples;
} kept_outputs;

static qy_status gather_labels(const qy_tally *t, qy_array **out, int *count, qy_error *err) {
    const kept_outputs *k = t->state;
    return qy_gather_labels(t->metric->label_data, t->feed, t->labels, k->rows, k->n_rows, t->arena,
                            out, count, err);
}

static qy_status open_callback(qy_tally *t, qy_error *err) {
    if (!t->metric->label_data && t->n_sides == 1) return qy_tally_needs_truth(err);
    kept_outputs *k;
    QY_NEW(k, t->arena, 1, err);
    t->state = k;
    QY_NEW(k->ports, t->arena, t->model->outputs.count, err);
    double bytes = 0;
    for (int i = 0; i < t->model->outputs.count; i++) {
        if (qy_feeds_back(t->feedback, t->n_feedback, i) && i != qy_tally_main_output(t)) continue;
        k->ports[k->n_ports++] = i;
        bytes += (double)(qy_value_count(t->model->outputs.at[i].value) * sizeof(float));
    }
    if (bytes * (double)t->count * t->n_sides > MOST_KEPT_GIB * 0x1p30)
        return qy_fail(err, QY_OVER_LIMIT,
                       "the outputs of %" PRId64 " samples take over %d GiB; score on fewer",
                       t->count, MOST_KEPT_GIB);
    QY_NEW(k->filled, t->arena, k->n_ports, err);
    QY_NEW(k->rows, t->arena, t->count * qy_feed_rows_per_sample(t->feed), err);
    for (int side = 0; side < t->n_sides; side++) {
        QY_NEW(k->kept[side], t->arena, k->n_ports, err);
        for (int i = 0; i < k->n_ports; i++)
            QY_NEW(k->kept[side][i], t->arena,
                   (size_t)t->count * qy_value_count(t->model->outputs.at[k->ports[i]].value), err);
    }
    qy_array *labels; // of no rows, which finds the faults that would stop the real gathering
    int n_labels;
    return t->metric->label_data ? gather_labels(t, &labels, &n_labels, err) : QY_OK;
}

static qy_status keep_outputs(qy_tally *t, const qy_sample *sample, qy_error *err) {
    (void)err;
    kept_outputs *k = t->state;
    for (int i = 0; i < k->n_ports; i++) {
        const qy_value *value = t->model->outputs.at[k->ports[i]].value;
        const size_t count = (size_t)qy_tally_rows(t, value, sample) * qy_tally_row_size(t, value);
        for (int side = 0; side < t->n_sides; side++)
            memcpy(k->kept[side][i] + k->filled[i], sample->outputs[side][k->ports[i]],
                   count * sizeof(float));
        k->filled[i] += count;
    }
    for (int64_t row = 0; row < sample->rows; row++)
        k->rows[k->n_rows++] = sample->index * qy_feed_rows_per_sample(t->feed) + row;
    k->n_samples++;
    return QY_OK;
}

static qy_status describe(const qy_tally *t, const qy_array *arrays, int count,
                          const qy_ndarray **out, qy_error *err) {
    qy_ndarray *described;
    QY_NEW(described, t->arena, count, err);
    for (int i = 0; i < count; i++)
        described[i] = (qy_ndarray){arrays[i].name, (qy_element_type)arrays[i].dtype,
                                    arrays[i].rank, arrays[i].dim, arrays[i].data};
    *out = described;
    return QY_OK;
}

static qy_status describe_outputs(const qy_tally *t, int side, const qy_ndarray **out,
                                  qy_error *err) {
    const kept_outputs *k = t->state;
    qy_array *arrays;
    QY_NEW(arrays, t->arena, k->n_ports, err);
    for (int i = 0; i < k->n_ports; i++) {
        const qy_port *port = &t->model->outputs.at[k->ports[i]];
        arrays[i] = qy_joined_array(port->value, t->feed, k->n_rows);
        arrays[i].name = port->name;
        arrays[i].dtype = QY_F32;
        arrays[i].data = k->kept[side][i];
    }
    return describe(t, arrays, k->n_ports, out, err);
}

static qy_status call_back(qy_tally *t, qy_metric_score *out, qy_error *err) {
    const kept_outputs *k = t->state;
    const qy_task *task = t->metric->callback;
    qy_metric_data data = {.n_outputs = k->n_ports, .n_labels = k->n_ports};
    out->against_float = !t->metric->label_data;
    if (out->against_float) {
        QY_TRY(describe_outputs(t, QY_FLOAT, &data.labels, err));
    } else {
        qy_array *labels;
        QY_TRY(gather_labels(t, &labels, &data.n_labels, err));
        QY_TRY(describe(t, labels, data.n_labels, &data.labels, err));
    }
    for (int side = 0; side < t->n_sides; side++) {
        double *score = side == QY_OURS ? &out->value : &out->float_value;
        QY_TRY(describe_outputs(t, side, &data.outputs, err));
        if (!task->on_metric(task->metric_context, &data, score))
            return qy_fail(err, QY_INTERRUPTED, "the callback ended the task");
        if (isnan(*score)) return qy_fail(err, QY_INVALID_ARGUMENT, "the callback gave NaN");
    }
    return QY_OK;
}

static const qy_metric_kind callback_kind = {
    NULL, NULL, "", "", false, open_callback, keep_outputs, call_back,
};

qy_status qy_task_set_metric(qy_task *task, const char *name, qy_metric_callback *callback,
                             void *context, qy_error *err) {
    const qy_option *option;
    QY_TRY(qy_leave(qy_option_named(task->command, "metric", &option, err), err));
    if (!name || !*name || !callback)
        return qy_fail(err, QY_INVALID_ARGUMENT, "a metric needs a name and a callback");
    name = qy_strdup(&task->arena, name);
    if (!name) return qy_no_memory(err);
    task->metric = (qy_metric){&callback_kind, name, task};
    task->on_metric = callback;
    task->metric_context = context;
    return QY_OK;
}

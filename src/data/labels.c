// Labels for a graph's outputs. Shapes tell what they are: an array shaped like the first output
// without one axis holds class indices; one shaped like an output holds one-hot rows or values.
#include "data/feed.h"
#include "data/names.h"
#include "data/tap.h"

enum {
    ONE_HOT_EVIDENCE = 1 << 20, // elements that are looked at to tell one-hot rows from values
    VOID_PIXEL = 255,           // what segmentation masks hold where no class applies
};

struct qy_labels {
    qy_arena arena;
    const qy_data *data;
    qy_match samples; // the feed's
    qy_tap *taps;     // by output; without a series where the labels say nothing
    int n_outputs;
    bool as_values;
    enum { VALUES, INDICES, ONE_HOT } form;
    qy_class_layout layout;
    int64_t *indices;       // of one row
    float *scores;          // of one sample
    int64_t *class_of_name; // where the series has names
    int64_t *row_of_file;   // where rows are found by the samples' file names
    qy_series upright;      // labels that were all on one line, one to a row
};

static int64_t row_at(const qy_labels *labels, const qy_tap *tap, int64_t sample, int64_t slot) {
    if (!labels->row_of_file) return qy_tap_row(tap, sample, slot);
    const qy_match *samples = &labels->samples;
    return labels->row_of_file[(sample * samples->per_sample + slot) % samples->series->rows];
}

// Whether the series fills `shape` once for each of the feed's samples.
static bool fits(const qy_labels *labels, const qy_series *series, const qy_shape *shape,
                 qy_match *out) {
    const qy_match *samples = &labels->samples;
    if (!qy_match_series(series, shape, QY_F32, out)) return false;
    if (out->per_sample == samples->per_sample)
        return labels->row_of_file || series->rows == samples->series->rows;
    return !labels->row_of_file && series->rows % out->per_sample == 0 &&
           qy_match_samples(out) == qy_match_samples(samples);
}

// The axes that may hold the classes, likeliest first: [batch, time, classes], but otherwise
// [batch, classes, ...]. Returns how many there are.
static int class_axes(const qy_shape *shape, int *axes) {
    int count = 0;
    for (int i = shape->rank > 1; i < shape->rank; i++) {
        const int axis = shape->rank == 3 ? 3 - i : i;
        if (shape->dim[axis] > 1) axes[count++] = axis;
    }
    return count;
}

static qy_class_layout layout_around(const qy_shape *shape, int axis) {
    return (qy_class_layout){(int64_t)qy_shape_span(shape, 0, axis), shape->dim[axis],
                             (int64_t)qy_shape_span(shape, axis + 1, shape->rank)};
}

static qy_shape without_axis(qy_shape shape, int axis) {
    shape.rank--;
    for (int i = axis; i < shape.rank; i++) shape.dim[i] = shape.dim[i + 1];
    return shape;
}

// Returns the axis of the output that the series holds indices for, or -1.
static int fit_indices(const qy_labels *labels, const qy_series *series, const qy_shape *output,
                       qy_match *out) {
    int axes[QY_MAX_RANK];
    const int count = class_axes(output, axes);
    for (int i = 0; i < count; i++) {
        const qy_shape shape = without_axis(*output, axes[i]);
        if (fits(labels, series, &shape, out)) return axes[i];
    }
    return -1;
}

static qy_status read_indices(qy_labels *labels, int64_t row, int32_t *classes, qy_error *err) {
    qy_tap *tap = &labels->taps[0];
    const int64_t count = labels->layout.classes;
    QY_TRY(qy_tap_integers(tap, row, labels->indices, err));
    for (size_t i = 0; i < tap->count; i++) {
        int64_t index = labels->indices[i];
        if (labels->class_of_name) index = labels->class_of_name[index];
        const bool valid = index >= 0 && index < count;
        const bool ignored = tap->count > 1 && (index < 0 || index == VOID_PIXEL);
        if (!valid && !ignored)
            return qy_fail(err, QY_INVALID_DATA,
                           "has label %" PRId64 ", but the model's classes run from 0 to %" PRId64,
                           index, count - 1);
        classes[i] = valid ? (int32_t)index : -1;
    }
    return QY_OK;
}

static qy_status read_values(qy_labels *labels, qy_tap *tap, int64_t sample, float *values,
                             qy_error *err) {
    for (int64_t slot = 0; slot < tap->match.per_sample; slot++, values += tap->count) {
        const int64_t row = row_at(labels, tap, sample, slot);
        qy_status status = qy_tap_floats(tap, row, values, err);
        if (status == QY_OK) status = qy_check_finite(values, tap->count, err);
        QY_TRY(qy_error_at_row(err, status, tap->match.series, row));
    }
    return QY_OK;
}

// The place of the only 1 among zeros, or -1.
static int32_t hot_class(const float *scores, const qy_class_layout *layout, int64_t label) {
    const int64_t inner = layout->inner;
    scores += label / inner * layout->classes * inner + label % inner;
    int32_t hot = -1;
    for (int32_t c = 0; c < layout->classes; c++) {
        if (scores[c * inner] == 0) continue;
        if (scores[c * inner] != 1 || hot >= 0) return -1;
        hot = c;
    }
    return hot;
}

static qy_status read_one_hot(qy_labels *labels, int64_t sample, int32_t *classes, qy_error *err) {
    QY_TRY(read_values(labels, &labels->taps[0], sample, labels->scores, err));
    for (int64_t i = 0; i < labels->layout.outer * labels->layout.inner; i++) {
        classes[i] = hot_class(labels->scores, &labels->layout, i);
        if (classes[i] < 0)
            return qy_fail(err, QY_INVALID_DATA,
                           "sample %" PRId64 " is not one-hot like the first; for targets that are "
                           "not classes, give --loss mse",
                           sample);
    }
    return QY_OK;
}

static qy_status is_one_hot(qy_labels *labels, const qy_class_layout *layout, bool *out,
                            qy_error *err) {
    const int64_t n_labels = layout->outer * layout->inner;
    const int64_t enough = qy_ceil_div(ONE_HOT_EVIDENCE, n_labels * layout->classes);
    const int64_t count = QY_MIN(enough, qy_match_samples(&labels->samples));
    *out = true;
    for (int64_t sample = 0; *out && sample < count; sample++) {
        QY_TRY(read_values(labels, &labels->taps[0], sample, labels->scores, err));
        for (int64_t i = 0; *out && i < n_labels; i++)
            *out = hot_class(labels->scores, layout, i) >= 0;
    }
    return QY_OK;
}

static qy_status look_for_one_hot(qy_labels *labels, const qy_shape *output, qy_error *err) {
    QY_NEW(labels->scores, &labels->arena, qy_shape_count(output), err);
    int axes[QY_MAX_RANK];
    const int count = class_axes(output, axes);
    for (int i = 0; i < count && labels->form == VALUES; i++) {
        bool one_hot;
        labels->layout = layout_around(output, axes[i]);
        QY_TRY(is_one_hot(labels, &labels->layout, &one_hot, err));
        if (one_hot) labels->form = ONE_HOT;
    }
    return QY_OK;
}

static qy_status open_indices(qy_labels *labels, const qy_match *match, qy_warnings *warnings,
                              qy_error *err) {
    const qy_series *series = match->series;
    labels->form = INDICES;
    QY_TRY(qy_tap_open(labels->data, match, NULL, &labels->arena, &labels->taps[0], err));
    QY_NEW(labels->indices, &labels->arena, labels->taps[0].count, err);
    if (series->names)
        QY_TRY(qy_number_classes(labels->data, labels->layout.classes, warnings, &labels->arena,
                                 &labels->class_of_name, err));
    // A wrong label should not wait to be found until training reaches it.
    int32_t ignored;
    for (int64_t row = 0; labels->taps[0].count == 1 && row < series->rows; row++)
        QY_TRY(qy_error_at_row(err, read_indices(labels, row, &ignored, err), series, row));
    return QY_OK;
}

static bool fits_output(const qy_labels *labels, const qy_series *series, const qy_shape *output) {
    qy_match ignored;
    return fits(labels, series, output, &ignored) ||
           fit_indices(labels, series, output, &ignored) >= 0;
}

static qy_status refuse_misfit(const qy_labels *labels, const qy_series *series,
                               const qy_port *output, qy_error *err) {
    const int64_t rows = labels->samples.series->rows;
    if (series->rows != rows && qy_shape_count(&series->row) == 1)
        return qy_fail(err, QY_INVALID_DATA, "has %" PRId64 " labels for %" PRId64 " samples%s",
                       series->rows, rows, series->remark ? series->remark : "");
    return qy_fail(err, QY_INVALID_DATA,
                   "%" PRId64 " samples of output '%s' %s cannot be labelled by %s; give a class "
                   "for each, one-hot rows, or values shaped like the output",
                   rows, output->name, qy_shape_text(&output->value->shape).text,
                   qy_series_text(series).text);
}

// The series for an output, or NULL.
static const qy_series *choose_series(const qy_labels *labels, const qy_graph *graph, int output) {
    const qy_data *data = labels->data;
    const qy_port *port = &graph->outputs.at[output];
    const qy_series *found = qy_series_named(data, port->name);
    if (found) return found;
    if (data->labels) return output == 0 ? data->labels : NULL;
    if (qy_series_are_unnamed(data) && data->series.count == graph->outputs.count)
        return &data->series.at[output];
    for (int i = 0; i < graph->outputs.count; i++)
        if (qy_series_named(data, graph->outputs.at[i].name)) return NULL;
    if (output > 0) return NULL;
    if (data->series.count == 1) return data->series.at;
    for (int i = 0; i < data->series.count; i++) {
        const qy_series *series = &data->series.at[i];
        if (!fits_output(labels, series, &port->value->shape)) continue;
        if (found) return NULL;
        found = series;
    }
    return found;
}

static const qy_series *stand_upright(qy_labels *labels, const qy_series *series) {
    const int64_t rows = labels->samples.series->rows;
    const bool on_one_line = series->rows == 1 && series->row.rank == 1 && !series->paths;
    if (!on_one_line || rows == 1 || series->row.dim[0] != rows || labels->row_of_file)
        return series;
    labels->upright = *series;
    labels->upright.rows = rows;
    labels->upright.n_marks = 0;
    labels->upright.row.dim[0] = 1;
    return &labels->upright;
}

static qy_status open_output(qy_labels *labels, const qy_graph *graph, int output,
                             qy_warnings *warnings, qy_error *err) {
    const qy_port *port = &graph->outputs.at[output];
    const qy_shape *shape = &port->value->shape;
    const qy_series *series = choose_series(labels, graph, output);
    if (!series) return QY_OK;
    series = stand_upright(labels, series);
    qy_match match;
    // A grey mask would fit an output of three classes as a colour picture too.
    const bool is_mask = series->kind == QY_PICTURE_FILES && !labels->as_values;
    if (!series->names && !is_mask && fits(labels, series, shape, &match))
        return qy_tap_open(labels->data, &match, NULL, &labels->arena, &labels->taps[output], err);
    const int axis = output == 0 ? fit_indices(labels, series, shape, &match) : -1;
    if (axis < 0) return refuse_misfit(labels, series, port, err);
    labels->layout = layout_around(shape, axis);
    return open_indices(labels, &match, warnings, err);
}

static qy_status set_up(qy_labels *labels, const qy_graph *graph, qy_warnings *warnings,
                        qy_error *err) {
    labels->n_outputs = graph->outputs.count;
    QY_NEW(labels->taps, &labels->arena, labels->n_outputs, err);
    QY_TRY(qy_find_rows_by_file(labels->data, labels->samples.series, &labels->arena,
                                &labels->row_of_file, err));
    bool any = false;
    for (int i = 0; i < labels->n_outputs; i++) {
        QY_TRY(open_output(labels, graph, i, warnings, err));
        any |= labels->taps[i].match.series != NULL;
    }
    if (!any)
        return qy_fail(err, QY_INVALID_DATA,
                       "does not show which array holds the labels; name it after output '%s'",
                       graph->outputs.at[0].name);
    if (!labels->as_values && qy_labels_cover(labels, 0))
        QY_TRY(look_for_one_hot(labels, &graph->outputs.at[0].value->shape, err));
    return qy_repeat_notes(labels->data, warnings, err);
}

qy_status qy_labels_create(const qy_data *data, const qy_graph *graph, const qy_feed *feed,
                           bool as_values, qy_labels **out, qy_error *err) {
    *out = NULL;
    qy_labels *labels = qy_owner_create(data->arena.allocator, sizeof *labels);
    if (!labels) return qy_no_memory(err);
    labels->data = data;
    labels->as_values = as_values;
    labels->samples = *qy_feed_leader(feed);
    const qy_status status = set_up(labels, graph, qy_feed_warnings(feed), err);
    if (status == QY_OK)
        *out = labels;
    else
        qy_labels_destroy(labels);
    return qy_error_at(err, status, "%s", data->name);
}

void qy_labels_destroy(qy_labels *labels) { qy_owner_destroy(labels); }

const qy_class_layout *qy_labels_classes(const qy_labels *labels) {
    return labels->form == VALUES ? NULL : &labels->layout;
}

static qy_status read_classes(qy_labels *labels, int64_t sample, int32_t *classes, qy_error *err) {
    const qy_tap *tap = &labels->taps[0];
    if (labels->form == ONE_HOT) return read_one_hot(labels, sample, classes, err);
    for (int64_t slot = 0; slot < tap->match.per_sample; slot++, classes += tap->count) {
        const int64_t row = row_at(labels, tap, sample, slot);
        QY_TRY(
            qy_error_at_row(err, read_indices(labels, row, classes, err), tap->match.series, row));
    }
    return QY_OK;
}

qy_status qy_labels_read_classes(qy_labels *labels, const int64_t *samples, int count,
                                 int32_t *classes, qy_error *err) {
    const int64_t n_labels = labels->layout.outer * labels->layout.inner;
    const int64_t per_sample = labels->samples.per_sample;
    for (int n = 0; n < count; n++, classes += n_labels) {
        QY_TRY_AT(read_classes(labels, samples[n], classes, err), err, "%s", labels->data->name);
        const int64_t rows_left = labels->samples.series->rows - samples[n] * per_sample;
        for (int64_t i = QY_MIN(rows_left, per_sample) * n_labels / per_sample; i < n_labels; i++)
            classes[i] = -1;
    }
    return QY_OK;
}

bool qy_labels_cover(const qy_labels *labels, int output) {
    return labels->taps[output].match.series && (output > 0 || labels->form != INDICES);
}

qy_status qy_labels_read_values(qy_labels *labels, int output, const int64_t *samples, int count,
                                float *values, qy_error *err) {
    qy_tap *tap = &labels->taps[output];
    for (int n = 0; n < count; n++, values += tap->match.per_sample * tap->count)
        QY_TRY_AT(read_values(labels, tap, samples[n], values, err), err, "%s", labels->data->name);
    return QY_OK;
}

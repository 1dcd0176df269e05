#include "data/raw_labels.h"

#include "data/feed.h"
#include "data/names.h"
#include "data/tap.h"

typedef struct {
    const qy_data *data;
    const qy_class_layout *classes; // or NULL
    const int64_t *rows, *row_of_file;
    int64_t n_rows;
    qy_arena *arena;
} gathering;

static qy_status open_tap(const gathering *g, const qy_series *series, qy_tap *tap, qy_error *err) {
    qy_match match = {series, series->row, 1, true, series->dtype, series->row};
    if (series->kind == QY_PICTURE_FILES)
        match.row = QY_SHAPE(series->row.dim[0], series->row.dim[1], 1);
    match.order = qy_perm_in_order(match.row.rank);
    return qy_tap_open(g->data, &match, NULL, g->arena, tap, err);
}

static qy_status gather(const gathering *g, const qy_series *series, qy_array *out, qy_error *err) {
    qy_tap tap;
    QY_TRY(open_tap(g, series, &tap, err));
    const bool is_column = series->shapeless && tap.count == 1;
    const bool whole = !qy_is_float(series->dtype) || series->names || (is_column && g->classes);
    *out = (qy_array){series->name, whole ? QY_I64 : QY_F32, 1, {g->n_rows}};
    for (int i = 0; i < series->row.rank && !is_column; i++)
        out->dim[out->rank++] = series->row.dim[i];
    void *elements = qy_alloc(g->arena, (size_t)g->n_rows, tap.count * qy_element_size(out->dtype));
    if (!elements) return qy_no_memory(err);
    out->data = elements;
    int64_t *class_of_name = NULL;
    if (series->names)
        QY_TRY(qy_number_classes(g->data, g->classes ? g->classes->classes : series->n_names, NULL,
                                 g->arena, &class_of_name, err));
    for (int64_t i = 0; i < g->n_rows; i++) {
        const int64_t row = g->row_of_file ? g->row_of_file[g->rows[i]] : g->rows[i];
        const size_t at = (size_t)i * tap.count;
        int64_t *integers = elements;
        const qy_status status = whole ? qy_tap_integers(&tap, row, integers + at, err)
                                       : qy_tap_floats(&tap, row, (float *)elements + at, err);
        QY_TRY(qy_error_at_row(err, status, series, row));
        if (class_of_name) integers[at] = class_of_name[integers[at]];
    }
    return QY_OK;
}

static qy_status gather_all(gathering *g, const qy_series *samples, qy_array **out, int *n_out,
                            qy_error *err) {
    int64_t *row_of_file;
    QY_TRY(qy_find_rows_by_file(g->data, samples, g->arena, &row_of_file, err));
    g->row_of_file = row_of_file;
    const qy_series *all = g->data->labels ? g->data->labels : g->data->series.at;
    *n_out = g->data->labels ? 1 : g->data->series.count;
    QY_NEW(*out, g->arena, *n_out, err);
    for (int i = 0; i < *n_out; i++) {
        if (!row_of_file && all[i].rows != samples->rows)
            return qy_fail(err, QY_INVALID_DATA, "has %" PRId64 " labels for %" PRId64 " samples",
                           all[i].rows, samples->rows);
        QY_TRY(gather(g, &all[i], &(*out)[i], err));
    }
    return QY_OK;
}

qy_status qy_gather_labels(const qy_data *data, const qy_feed *feed, const qy_labels *understood,
                           const int64_t *rows, int64_t n_rows, qy_arena *arena, qy_array **out,
                           int *n_out, qy_error *err) {
    gathering g = {data, understood ? qy_labels_classes(understood) : NULL, rows, NULL, n_rows,
                   arena};
    return qy_error_at(err, gather_all(&g, qy_feed_leader(feed)->series, out, n_out, err), "%s",
                       data->name);
}

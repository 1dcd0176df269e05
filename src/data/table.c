// Reads a table with a sample or a label to a row, in three passes over its start and one over the
// rest: count the rows, see what each column holds, then skip the title and read the heading.
#include <string.h>
#include <strings.h>

#include "base/map.h"
#include "data/cells.h"
#include "data/numbers.h"
#include "data/series.h"

typedef enum { EMPTY, NUMBER, FILE_NAME, TEXT, N_KINDS } cell_kind;
typedef enum { UNHEADED, HEADED, HEADED_INDEX, HEADED_LABEL } heading_kind;

typedef struct {
    uint8_t seen[N_KINDS];
    cell_kind kind;
    heading_kind heading;
    bool is_value;
} column;

typedef struct {
    qy_data *data;
    qy_arena scratch;
    qy_cells *cells;
    qy_row row;
    qy_notation notation;
    QY_LIST(column) columns;
    int label, file; // columns, or -1
    int n_values;
    int64_t rows;
    double *values; // of one row
    qy_spool *value_spool, *label_spool;
    qy_map class_ids; // to their place in `classes`
    QY_LIST(const char *) classes;
    QY_LIST(qy_name_use) class_uses;
    QY_LIST(qy_line_mark) marks;
} table;

static cell_kind kind_of(const char *cell) {
    double ignored;
    if (*cell == '\0') return EMPTY;
    if (qy_parse_number(cell, &ignored)) return NUMBER;
    return qy_kind_of_file(cell) == QY_STORED ? TEXT : FILE_NAME;
}

static heading_kind heading_of(const char *cell) {
    static const char *const indices[] = {"",   "#",   "id",  "idx",    "index",
                                          "no", "no.", "row", "sample", "unnamed: 0"};
    static const char *const labels[] = {"label",    "labels",     "class",  "classes", "category",
                                         "class_id", "class_name", "target", "targets"};
    for (size_t i = 0; i < QY_COUNT(indices); i++)
        if (strcasecmp(cell, indices[i]) == 0) return HEADED_INDEX;
    for (size_t i = 0; i < QY_COUNT(labels); i++)
        if (strcasecmp(cell, labels[i]) == 0) return HEADED_LABEL;
    return HEADED;
}

static qy_status next_row(table *t, qy_error *err) { return qy_cells_next(t->cells, &t->row, err); }

static qy_status tally_row(table *t, qy_error *err) {
    while (t->columns.count < t->row.count) QY_PUSH(t->columns, &t->scratch, err, (column){0});
    for (int i = 0; i < t->row.count; i++) {
        const char *cell = qy_cells_at(t->cells, i);
        const cell_kind kind = kind_of(cell);
        t->columns.at[i].seen[kind]++;
        if (kind == NUMBER) qy_notation_learn(&t->notation, cell);
    }
    return QY_OK;
}

// Judges by the later half of the first rows, which lies below any title and heading.
static qy_status find_kinds(table *t, qy_error *err) {
    int count = 0;
    do {
        QY_TRY(next_row(t, err));
    } while (t->row.count > 0 && ++count < QY_TELLING_ROWS);
    qy_cells_rewind(t->cells);
    for (int i = 0; i < count; i++) {
        QY_TRY(next_row(t, err));
        if (i >= count / 2) QY_TRY(tally_row(t, err));
    }
    qy_cells_rewind(t->cells);
    for (column *c = t->columns.at; count > 0 && c < t->columns.at + t->columns.count; c++)
        for (cell_kind kind = NUMBER; kind < N_KINDS; kind++)
            if (c->seen[kind] > (c->kind == EMPTY ? 0 : c->seen[c->kind])) c->kind = kind;
    return QY_OK;
}

// Whether the cells count 0, 1, 2..., as pandas heads columns that have no names.
static bool counts_columns(const table *t) {
    const int first = *qy_cells_at(t->cells, 0) == '\0';
    if (t->row.count != t->columns.count || (!first && t->row.count < 3)) return false;
    if (first && t->columns.at[0].kind == EMPTY) return false;
    for (int i = first; i < t->row.count; i++) {
        const char *cell = qy_cells_at(t->cells, i);
        double x;
        if (strpbrk(cell, ".,") || !qy_parse_number(cell, &x) || x != i - first) return false;
    }
    return true;
}

// A row of data with a flaw must count as data, so that it is refused rather than skipped.
static bool is_data(const table *t, bool labels_headed) {
    int alike = 0, unlike = 0;
    bool only_text = true;
    for (int i = 0; i < t->columns.count; i++) {
        const char *cell = qy_cells_at(t->cells, i);
        const cell_kind wanted = t->columns.at[i].kind, kind = kind_of(cell);
        if (!labels_headed && heading_of(cell) == HEADED_LABEL) return false;
        if (wanted == TEXT || wanted == EMPTY) continue;
        only_text = false;
        alike += kind == wanted;
        unlike += kind != wanted && kind != EMPTY;
    }
    const bool is_title = t->row.count == 2 && t->columns.count > 2 && unlike == 1;
    return only_text ? qy_cells_at(t->cells, 0)[0] != '#'
                     : alike > 0 && alike >= unlike && !is_title;
}

// The column that this row heads as labels, or -1.
static int label_heading(const table *t) {
    for (int i = 0; i < t->row.count; i++)
        if (heading_of(qy_cells_at(t->cells, i)) == HEADED_LABEL) return i;
    return -1;
}

// Stops at the first row of data.
static qy_status skip_to_data(table *t, qy_error *err) {
    for (bool headed = false, labels_headed = false;;) {
        QY_TRY(next_row(t, err));
        if (t->row.count == 0) return qy_fail(err, QY_INVALID_DATA, "holds no rows of data");
        const bool numbered = !headed && counts_columns(t);
        if (!numbered && is_data(t, labels_headed)) return QY_OK;
        if (numbered)
            QY_TRY(qy_warn(&t->data->notes, err,
                           "line %" PRId64 " counts the columns, and is taken as their heading",
                           t->row.line));
        const int label = label_heading(t);
        if (label < 0 && (labels_headed || t->row.count != t->columns.count)) continue;
        if (label >= t->columns.count)
            return qy_fail(err, QY_INVALID_DATA, "column %d is headed '%s' but is empty", label + 1,
                           qy_cells_at(t->cells, label));
        headed = true;
        labels_headed = label >= 0;
        for (int i = 0; i < t->columns.count; i++)
            t->columns.at[i].heading = heading_of(qy_cells_at(t->cells, i));
    }
}

static void assign_columns(table *t) {
    int text = -1, n_texts = 0, n_filled = 0, place = 0;
    for (int i = 0; i < t->columns.count; i++) n_filled += t->columns.at[i].kind != EMPTY;
    t->label = t->file = -1;
    for (int i = 0; i < t->columns.count; i++) {
        column *c = &t->columns.at[i];
        if (c->kind == EMPTY) continue;
        const bool is_index = place++ == 0 && n_filled > 1 && c->heading == HEADED_INDEX;
        if (c->kind == FILE_NAME) {
            t->file = i;
        } else if (c->heading == HEADED_LABEL && t->label < 0) {
            t->label = i;
        } else if (c->kind == TEXT && !is_index) {
            text = i;
            n_texts++;
        } else {
            c->is_value = !is_index && c->heading != HEADED_LABEL;
            t->n_values += c->is_value;
        }
    }
    t->data->has_classes = t->label >= 0 && t->n_values > 0;
    // Beside a single number, text is more likely the sample's name than its class.
    if (t->label < 0 && n_texts == 1 && t->n_values != 1) t->label = text;
}

static qy_status read_number(table *t, int index, double *out, qy_error *err) {
    const char *cell = qy_cells_at(t->cells, index);
    if (*cell == '\0')
        return qy_fail(err, QY_INVALID_DATA, "column %d is empty; fill it in or drop the row",
                       index + 1);
    if (!qy_notation_read(&t->notation, cell, t->row.line, out))
        return qy_fail(
            err, QY_INVALID_DATA,
            "column %d holds '%.60s' where other rows have a number; mend or drop the row",
            index + 1, cell);
    return QY_OK;
}

static qy_status read_class_name(table *t, double *out, qy_error *err) {
    const char *cell = qy_cells_at(t->cells, t->label);
    if (*cell == '\0') return qy_fail(err, QY_INVALID_DATA, "column %d is empty", t->label + 1);
    int *id = qy_map_get(&t->class_ids, cell);
    if (!id) {
        const char *name = qy_strdup(&t->data->arena, cell);
        if (!name) return qy_no_memory(err);
        QY_NEW(id, &t->scratch, 1, err);
        *id = t->classes.count;
        QY_PUSH(t->classes, &t->data->arena, err, name);
        QY_PUSH(t->class_uses, &t->data->arena, err, (qy_name_use){t->row.line});
        QY_TRY(qy_map_put(&t->class_ids, &t->scratch, name, id, err));
    }
    t->class_uses.at[*id].count++;
    *out = *id;
    return QY_OK;
}

static qy_status mark_line(table *t, qy_error *err) {
    const qy_line_mark *last = t->marks.count ? &t->marks.at[t->marks.count - 1] : NULL;
    if (!last || last->line - last->row != t->row.line - t->rows)
        QY_PUSH(t->marks, &t->data->arena, err, (qy_line_mark){t->rows, t->row.line});
    return QY_OK;
}

static qy_status read_row(table *t, qy_error *err) {
    QY_TRY(mark_line(t, err));
    double *value = t->values;
    for (int i = 0; i < QY_MAX(t->row.count, t->columns.count); i++) {
        const column *c = i < t->columns.count ? &t->columns.at[i] : &(column){0};
        if (c->is_value) QY_TRY(read_number(t, i, value++, err));
        if (c->kind == EMPTY && *qy_cells_at(t->cells, i))
            return qy_fail(err, QY_INVALID_DATA,
                           "column %d holds '%.60s' where other rows have nothing", i + 1,
                           qy_cells_at(t->cells, i));
    }
    QY_TRY(qy_spool_append(t->value_spool, t->values, t->n_values * sizeof *t->values, err));
    if (t->file >= 0) {
        const char *file = qy_strdup(&t->data->arena, qy_cells_at(t->cells, t->file));
        if (!file) return qy_no_memory(err);
        QY_PUSH(t->data->row_files, &t->data->arena, err, file);
    }
    if (t->label < 0) return QY_OK;
    double label;
    const bool is_name = t->columns.at[t->label].kind == TEXT;
    QY_TRY(is_name ? read_class_name(t, &label, err) : read_number(t, t->label, &label, err));
    return qy_spool_append(t->label_spool, &label, sizeof label, err);
}

static qy_series series_of(const table *t, const qy_spool *spool, int width) {
    return (qy_series){.rows = t->rows,
                       .row = QY_SHAPE(width),
                       .dtype = QY_F64,
                       .shapeless = true,
                       .marks = t->marks.at,
                       .n_marks = t->marks.count,
                       .store = qy_spool_storage(spool)};
}

static qy_status add_values(table *t, qy_error *err) {
    qy_series values = series_of(t, t->value_spool, t->n_values);
    for (int i = 0; i < t->columns.count && !values.remark; i++) {
        const column *c = &t->columns.at[i];
        if (c->is_value || c->kind == EMPTY) continue;
        values.remark = qy_sprintf(&t->data->arena, " (without column %d, taken as %s)", i + 1,
                                   c->kind != NUMBER ? "text"
                                   : i == t->label   ? "labels"
                                                     : "an index");
        if (!values.remark) return qy_no_memory(err);
    }
    QY_PUSH(t->data->series, &t->data->arena, err, values);
    return QY_OK;
}

static qy_status add_labels(table *t, qy_error *err) {
    qy_series *labels;
    QY_NEW(labels, &t->data->arena, 1, err);
    *labels = series_of(t, t->label_spool, 1);
    labels->names = t->classes.at;
    labels->n_names = t->classes.count;
    labels->name_uses = t->class_uses.at;
    if (labels->names && t->columns.at[t->label].heading == UNHEADED)
        labels->remark = " (above class names, only 'label' or 'class' is taken as a heading)";
    t->data->labels = labels;
    return QY_OK;
}

static qy_status read_table(table *t, const qy_storage *store, qy_error *err) {
    QY_TRY(qy_cells_open(store, &t->scratch, &t->cells, err));
    QY_TRY(find_kinds(t, err));
    QY_TRY(skip_to_data(t, err));
    assign_columns(t);
    if (t->n_values == 0 && t->label < 0)
        return qy_fail(err, QY_INVALID_DATA, "line %" PRId64 " holds no numbers: '%.60s'",
                       t->row.line, qy_cells_at(t->cells, t->row.count - 1));
    QY_NEW(t->values, &t->scratch, t->n_values, err);
    QY_TRY(qy_spool_create(&t->data->arena, &t->value_spool, err));
    QY_TRY(qy_spool_create(&t->data->arena, &t->label_spool, err));
    for (; t->row.count > 0; t->rows++) {
        QY_TRY_AT(read_row(t, err), err, "line %" PRId64, t->row.line);
        QY_TRY(next_row(t, err));
    }
    QY_TRY(qy_notation_check(&t->notation, qy_cells_separator(t->cells), err));
    if (t->n_values > 0) QY_TRY(add_values(t, err));
    return t->label >= 0 ? add_labels(t, err) : QY_OK;
}

qy_status qy_read_table(const qy_storage *store, qy_data *data, qy_error *err) {
    table t = {.data = data, .scratch = qy_arena_make(data->arena.allocator)};
    const qy_status status = read_table(&t, store, err);
    qy_arena_destroy(&t.scratch);
    return status;
}

// Fits rows to a tensor. The readings are tried from the plainest on: the tensor's own shape; the
// same but for axes of size 1; channels at the other end; a flat row of the right length.
#include "data/match.h"

#include <stdio.h>
#include <string.h>

// Some axes of a shape.
typedef struct {
    int64_t *dim;
    int rank;
} span;

static span axes_from(qy_shape *shape, int first) {
    return (span){shape->dim + first, shape->rank - first};
}

static bool settle(int64_t size, int64_t *wanted) {
    if (*wanted < 0) *wanted = size;
    return *wanted == size;
}

// Each of these readings settles the open sizes of `wanted`, and may spoil them if it declines.
typedef bool reading(span row, span wanted, qy_match *match);

static bool exactly(span row, span wanted, qy_match *match) {
    (void)match;
    if (row.rank != wanted.rank) return false;
    for (int i = 0; i < row.rank; i++)
        if (!settle(row.dim[i], &wanted.dim[i])) return false;
    return true;
}

static bool but_for_ones(span row, span wanted, qy_match *match) {
    (void)match;
    for (int i = 0, j = 0;; i++, j++) {
        while (i < row.rank && row.dim[i] == 1) i++;
        while (j < wanted.rank && wanted.dim[j] == 1) j++;
        if (i == row.rank || j == wanted.rank) return i == row.rank && j == wanted.rank;
        if (!settle(row.dim[i], &wanted.dim[j])) return false;
    }
}

// Leaves out the batch axis where the row has one as well.
static void skip_batch(span *row, span *wanted, const qy_match *match) {
    const bool batched = match->whole && row->rank == wanted->rank && row->rank >= 3;
    if (!batched || row->dim[0] != wanted->dim[0] || (row->rank == 3 && row->dim[0] > 1)) return;
    *row = (span){row->dim + 1, row->rank - 1};
    *wanted = (span){wanted->dim + 1, wanted->rank - 1};
}

static bool with_channels_moved(span row, span wanted, bool to_front, qy_match *match) {
    skip_batch(&row, &wanted, match);
    if (row.rank < 2 || wanted.rank < 2) return false;
    if (row.dim[to_front ? row.rank - 1 : 0] != wanted.dim[to_front ? 0 : wanted.rank - 1])
        return false;
    const int first = match->row.rank - row.rank, shift = to_front ? row.rank - 1 : 1;
    for (int i = 0; i < row.rank; i++)
        match->order.axis[first + i] = first + (i + shift) % row.rank;
    const span row_rest = {row.dim + !to_front, row.rank - 1};
    const span wanted_rest = {wanted.dim + to_front, wanted.rank - 1};
    return (row.rank == wanted.rank ? exactly : but_for_ones)(row_rest, wanted_rest, match);
}

static bool channels_to_front(span row, span wanted, qy_match *match) {
    return with_channels_moved(row, wanted, true, match);
}

static bool channels_to_back(span row, span wanted, qy_match *match) {
    return with_channels_moved(row, wanted, false, match);
}

// [C, 1, W] for [1, W, C]. Where C equals W, dropping the axis of size 1 would fit too.
static bool line_to_back(span row, span wanted, qy_match *match) {
    return row.rank == 3 && wanted.rank == 3 && row.dim[1] == 1 && wanted.dim[0] == 1 &&
           channels_to_back(row, wanted, match);
}

// A flat row for a tensor of any shape, or a picture for a flat tensor.
static bool flattened(span row, span wanted, qy_match *match) {
    const bool is_picture = match->series->kind == QY_PICTURE_FILES;
    if (is_picture ? wanted.rank != 1 || row.dim[2] != 1 : row.rank != 1) return false;
    int64_t left = (int64_t)qy_shape_count(&match->row), *open = NULL;
    for (int i = 0; i < wanted.rank; i++) {
        const int64_t size = wanted.dim[i];
        if (size < 0 && !open && match->series->shapeless)
            open = &wanted.dim[i];
        else if (size > 0 && left % size == 0)
            left /= size;
        else
            return false;
    }
    if (open) *open = left;
    return open || left == 1;
}

static bool try_reading(reading *read, bool whole, const qy_shape *wanted, qy_match *match) {
    if (!whole && (wanted->rank == 0 || wanted->dim[0] == 0)) return false;
    match->whole = whole;
    match->shape = *wanted;
    match->order = qy_perm_in_order(match->row.rank);
    // An open first axis is the batch, unless the row spells out the whole shape.
    const bool spelt_out = whole && read == exactly && match->series->kind != QY_PICTURE_FILES;
    if (wanted->rank > 0 && wanted->dim[0] < 0 && !spelt_out) match->shape.dim[0] = 1;
    match->per_sample = whole ? 1 : match->shape.dim[0];
    return read(axes_from(&match->row, 0), axes_from(&match->shape, !whole), match);
}

static bool try_readings(reading *const *readings, const qy_shape *wanted, qy_match *match) {
    for (; *readings; readings++)
        if (try_reading(*readings, false, wanted, match) ||
            try_reading(*readings, true, wanted, match))
            return true;
    return false;
}

static bool match_array(const qy_shape *wanted, qy_match *match) {
    reading *const readings[] = {exactly,          line_to_back, but_for_ones, channels_to_front,
                                 channels_to_back, flattened,    NULL};
    return try_readings(readings, wanted, match);
}

// False if the input leaves its height or its width open.
static bool size_of_input(const qy_shape *input, qy_shape *out) {
    if (input->rank < 2) return false;
    const int64_t *last = input->dim + input->rank - 1;
    const int colours_last = input->rank > 2 && *last > 0 && *last <= 4;
    *out = QY_SHAPE(last[-1 - colours_last], last[-colours_last]);
    return out->dim[0] > 0 && out->dim[1] > 0;
}

static bool match_pictures(const qy_shape *wanted, qy_match *match) {
    static const int64_t channels[] = {3, 1, 4};
    reading *const readings[] = {channels_to_front, exactly, but_for_ones, flattened, NULL};
    qy_shape size = match->row;
    if (match->series->takes_any_size && !size_of_input(wanted, &size)) return false;
    for (size_t i = 0; i < QY_COUNT(channels); i++) {
        match->row = QY_SHAPE(size.dim[0], size.dim[1], channels[i]);
        if (try_readings(readings, wanted, match)) return true;
    }
    return false;
}

static bool match_raw(const qy_shape *wanted, qy_dtype native, qy_match *match) {
    const qy_dtype dtypes[] = {QY_F32, native, QY_U8};
    const int64_t bytes = match->row.dim[0];
    for (size_t i = 0; i < QY_COUNT(dtypes); i++) {
        const int64_t size = (int64_t)qy_stored_size(dtypes[i]);
        match->dtype = dtypes[i];
        match->row = QY_SHAPE(bytes / size);
        if (bytes % size == 0 && match_array(wanted, match)) return true;
    }
    return false;
}

bool qy_match_series(const qy_series *series, const qy_shape *wanted, qy_dtype native,
                     qy_match *out) {
    *out = (qy_match){.series = series, .dtype = series->dtype, .row = series->row};
    if (series->kind == QY_PICTURE_FILES) return match_pictures(wanted, out);
    if (series->kind == QY_RAW_FILES) return match_raw(wanted, native, out);
    return match_array(wanted, out);
}

int64_t qy_match_samples(const qy_match *match) {
    return qy_ceil_div(match->series->rows, match->per_sample);
}

const qy_series *qy_series_named(const qy_data *data, const char *name) {
    for (int i = 0; i < data->series.count; i++) {
        const qy_series *series = &data->series.at[i];
        if (series->name && strcmp(series->name, name) == 0) return series;
    }
    return NULL;
}

bool qy_data_has_array(const qy_data *data, const char *name) {
    return qy_series_named(data, name) != NULL;
}

bool qy_series_are_unnamed(const qy_data *data) {
    for (int i = 0; i < data->series.count; i++) {
        const char *name = data->series.at[i].name;
        if (name && strncmp(name, "arr_", 4) != 0) return false;
    }
    return true;
}

qy_series_string qy_series_text(const qy_series *series) {
    qy_series_string out;
    const int64_t *dim = series->row.dim;
    const qy_shape_string row = qy_shape_text(&series->row);
    char name[128] = "an array";
    if (series->name) snprintf(name, sizeof name, "array '%.100s'", series->name);
    if (series->kind == QY_PICTURE_FILES)
        snprintf(out.text, sizeof out.text, "pictures of %" PRId64 "x%" PRId64, dim[0], dim[1]);
    else if (series->kind == QY_SOUND_FILES)
        snprintf(out.text, sizeof out.text,
                 "sound of %" PRId64 " samples at %d Hz in %" PRId64 " channel%s", dim[0],
                 series->sample_rate, series->row.rank > 1 ? dim[1] : 1,
                 series->row.rank > 1 ? "s" : "");
    else if (series->kind == QY_RAW_FILES)
        snprintf(out.text, sizeof out.text, "raw files of %" PRId64 " bytes", dim[0]);
    else if (series->shapeless)
        snprintf(out.text, sizeof out.text, "%" PRId64 " rows of %" PRId64 " numbers%.200s",
                 series->rows, dim[0], series->remark ? series->remark : "");
    else
        snprintf(out.text, sizeof out.text, "%s of shape [%" PRId64 "%s%s", name, series->rows,
                 series->row.rank > 0 ? ", " : "", row.text + 1);
    return out;
}

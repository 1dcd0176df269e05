// From a row's bytes to a tensor's elements: fetch, mend the byte order, widen, reorder.
#include "data/tap.h"

#include <math.h>
#include <string.h>

#include "data/picture.h"
#include "data/sound.h"

static void list_order(const qy_match *match, uint32_t *order, size_t count) {
    const qy_shape *row = &match->row, shape = qy_shape_permute(row, &match->order);
    int64_t stride[QY_MAX_RANK] = {0}, index[QY_MAX_RANK] = {0}, at = 0;
    for (int i = 0; i < shape.rank; i++) {
        const int axis = match->order.axis[i];
        stride[i] =
            (int64_t)(match->series->column_major ? qy_shape_span(row, 0, axis)
                                                  : qy_shape_span(row, axis + 1, row->rank));
    }
    for (size_t n = 0; n < count; n++) {
        order[n] = (uint32_t)at;
        for (int i = shape.rank - 1; i >= 0; i--) {
            at += stride[i];
            if (++index[i] < shape.dim[i]) break;
            at -= stride[i] * shape.dim[i];
            index[i] = 0;
        }
    }
}

static void reverse_channels(const qy_channels *channels, uint32_t *order, size_t count) {
    const int64_t inner = channels->inner, last = channels->count - 1;
    for (uint32_t *group = order; group < order + count; group += channels->count * inner) {
        for (int64_t i = 0; i < channels->count / 2 * inner; i++) {
            uint32_t *mirror = &group[(last - i / inner) * inner + i % inner];
            const uint32_t kept = group[i];
            group[i] = *mirror;
            *mirror = kept;
        }
    }
}

qy_status qy_tap_open(const qy_data *data, const qy_match *match, const qy_channels *reversed,
                      qy_arena *arena, qy_tap *out, qy_error *err) {
    QY_TRY(qy_shape_check(&match->row, err));
    const size_t count = qy_shape_count(&match->row);
    *out = (qy_tap){.match = *match, .preprocess = &data->preprocess, .count = count};
    QY_NEW(out->stored, arena, count * qy_stored_size(match->dtype), err);
    if (!reversed && !match->series->column_major && qy_perm_is_identity(&match->order))
        return QY_OK;
    QY_NEW(out->order, arena, count, err);
    out->staging = qy_alloc(arena, count, sizeof(int64_t));
    if (!out->staging) return qy_no_memory(err);
    list_order(match, out->order, count);
    if (reversed) reverse_channels(reversed, out->order, count);
    return QY_OK;
}

qy_status qy_tap_copy(const qy_tap *tap, qy_arena *arena, qy_tap *out, qy_error *err) {
    *out = *tap;
    QY_NEW(out->stored, arena, tap->count * qy_stored_size(tap->match.dtype), err);
    if (!tap->order) return QY_OK;
    out->staging = qy_alloc(arena, tap->count, sizeof(int64_t));
    return out->staging ? QY_OK : qy_no_memory(err);
}

static qy_status fetch_picture(qy_tap *tap, const char *path, qy_arena *scratch, qy_error *err) {
    const int64_t *dim = tap->match.row.dim;
    qy_picture picture;
    QY_TRY(qy_picture_load(path, (int)dim[2], tap->preprocess->keep_depth, scratch, &picture, err));
    QY_TRY(qy_picture_reframe(&picture, tap->preprocess, dim, scratch, err));
    if ((size_t)picture.depth != qy_stored_size(tap->match.dtype))
        return qy_fail(
            err, QY_INVALID_DATA,
            "has %d bits, unlike the first picture; convert it, or leave out --keep-depth",
            8 * picture.depth);
    if (picture.height != dim[0] || picture.width != dim[1])
        return qy_fail(err, QY_INVALID_DATA,
                       "is %dx%d where the first picture is %" PRId64 "x%" PRId64
                       "; give --letterbox, or --resize or --crop as height x width",
                       picture.height, picture.width, dim[0], dim[1]);
    memcpy(tap->stored, picture.pixels, tap->count * picture.depth);
    return QY_OK;
}

// This may run on the feed's own thread, where a caller's allocator does not expect to be called.
static qy_status fetch_file(qy_tap *tap, const char *path, qy_error *err) {
    const qy_series *series = tap->match.series;
    qy_arena scratch = qy_arena_make((qy_allocator){0});
    qy_status status;
    if (series->kind == QY_PICTURE_FILES)
        status = fetch_picture(tap, path, &scratch, err);
    else if (series->kind == QY_SOUND_FILES)
        status = qy_sound_read(series, path, tap->preprocess, &scratch, (float *)tap->stored, err);
    else
        status = qy_read_row_file(series, path, &scratch, tap->stored, err);
    qy_arena_destroy(&scratch);
    return status;
}

static void swap_bytes(uint8_t *elements, size_t count, size_t size) {
    for (uint8_t *at = elements; at < elements + count * size; at += size) {
        for (size_t i = 0; i < size / 2; i++) {
            const uint8_t kept = at[i];
            at[i] = at[size - 1 - i];
            at[size - 1 - i] = kept;
        }
    }
}

static qy_status fetch(qy_tap *tap, int64_t row, qy_error *err) {
    const qy_series *series = tap->match.series;
    const size_t size = qy_stored_size(tap->match.dtype), bytes = tap->count * size;
    QY_TRY(series->paths ? fetch_file(tap, series->paths[row], err)
                         : qy_storage_read(&series->store, row * bytes, bytes, tap->stored, err));
    if (series->big_endian && size > 1) swap_bytes(tap->stored, tap->count, size);
    return QY_OK;
}

qy_status qy_tap_floats(qy_tap *tap, int64_t row, float *out, qy_error *err) {
    QY_TRY(fetch(tap, row, err));
    float *wide = tap->order ? tap->staging : out;
    qy_load_floats(tap->match.dtype, tap->stored, tap->count, wide);
    if (tap->order)
        for (size_t i = 0; i < tap->count; i++) out[i] = wide[tap->order[i]];
    return QY_OK;
}

static double stored_real(const qy_tap *tap, size_t element) {
    const uint8_t *at = tap->stored + element * qy_stored_size(tap->match.dtype);
    if (tap->match.dtype == QY_F64) {
        double exact;
        memcpy(&exact, at, sizeof exact);
        return exact;
    }
    float x;
    qy_load_floats(tap->match.dtype, at, 1, &x);
    return x;
}

static qy_status load_whole_numbers(const qy_tap *tap, int64_t *out, qy_error *err) {
    for (size_t i = 0; i < tap->count; i++) {
        double x = stored_real(tap, i);
        if (tap->match.series->kind == QY_SOUND_FILES) // an integer input takes 16-bit PCM
            x = QY_CLAMP(rint(x * -INT16_MIN), INT16_MIN, INT16_MAX);
        if (x != floor(x) || fabs(x) >= 0x1p63)
            return qy_fail(err, QY_INVALID_DATA, "holds %g where a whole number is needed", x);
        out[i] = (int64_t)x;
    }
    return QY_OK;
}

qy_status qy_tap_integers(qy_tap *tap, int64_t row, int64_t *out, qy_error *err) {
    QY_TRY(fetch(tap, row, err));
    int64_t *wide = tap->order ? tap->staging : out;
    if (qy_is_float(tap->match.dtype))
        QY_TRY(load_whole_numbers(tap, wide, err));
    else
        qy_load_ints(tap->match.dtype, tap->stored, tap->count, wide);
    if (tap->order)
        for (size_t i = 0; i < tap->count; i++) out[i] = wide[tap->order[i]];
    return QY_OK;
}

qy_status qy_check_finite(const float *x, size_t count, qy_error *err) {
    int found = 0; // without an early exit, the loop is vectorised
    for (size_t i = 0; i < count; i++) found |= !isfinite(x[i]);
    if (!found) return QY_OK;
    size_t at = 0;
    while (isfinite(x[at])) at++;
    return qy_fail(err, QY_INVALID_DATA, "holds %s at element %zu; mend or drop the sample",
                   isnan(x[at]) ? "NaN" : "infinity", at);
}

qy_status qy_error_at_row(qy_error *err, qy_status status, const qy_series *series, int64_t row) {
    if (series->paths)
        return qy_error_at(err, status, "sample %" PRId64 " (%s)", row, series->paths[row]);
    for (int i = series->n_marks - 1; status != QY_OK && i >= 0; i--)
        if (series->marks[i].row <= row)
            return qy_error_at(err, status, "line %" PRId64 ", sample %" PRId64,
                               series->marks[i].line + row - series->marks[i].row, row);
    if (series->name)
        return qy_error_at(err, status, "sample %" PRId64 " of '%s'", row, series->name);
    return qy_error_at(err, status, "sample %" PRId64, row);
}

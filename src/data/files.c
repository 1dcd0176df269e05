// Series with a file for each row, as folders and lists give them. The first file sets the shape.
#include <string.h>

#include "base/file.h"
#include "data/picture.h"
#include "data/series.h"
#include "data/sound.h"

qy_series_kind qy_kind_of_file(const char *path) {
    static const struct {
        const char *extension;
        qy_series_kind kind;
    } kinds[] = {
        {".png", QY_PICTURE_FILES},  {".jpg", QY_PICTURE_FILES}, {".jpeg", QY_PICTURE_FILES},
        {".jfif", QY_PICTURE_FILES}, {".npy", QY_NPY_FILES},     {".raw", QY_RAW_FILES},
        {".bin", QY_RAW_FILES},      {".wav", QY_SOUND_FILES},   {".wave", QY_SOUND_FILES},
        {".flac", QY_SOUND_FILES},
    };
    for (size_t i = 0; i < QY_COUNT(kinds); i++)
        if (qy_has_extension(path, kinds[i].extension)) return kinds[i].kind;
    return QY_STORED;
}

// Describes the row in an .npy or raw file, and points the series' store at its bytes.
static qy_status open_row(const char *path, qy_arena *scratch, qy_series *series, qy_error *err) {
    QY_TRY(qy_storage_open(path, scratch, &series->store, err));
    qy_array_header header = {.array = {.dtype = QY_U8, .rank = 1, .dim = {series->store.size}},
                              .size = series->store.size};
    if (series->kind == QY_NPY_FILES) QY_TRY(qy_read_array_header(&series->store, &header, err));
    if (header.size == 0) return qy_fail(err, QY_INVALID_DATA, "is empty");
    if (header.array.rank > QY_MAX_RANK)
        return qy_fail(err, QY_OVER_LIMIT, "has more than %d axes", QY_MAX_RANK);
    series->dtype = header.array.dtype;
    series->big_endian = header.big_endian;
    series->column_major = header.column_major;
    series->row.rank = header.array.rank;
    memcpy(series->row.dim, header.array.dim, sizeof series->row.dim);
    series->store = qy_storage_part(&series->store, header.start, header.size);
    return qy_shape_check(&series->row, err);
}

qy_status qy_read_row_file(const qy_series *series, const char *path, qy_arena *scratch, void *into,
                           qy_error *err) {
    qy_series own = {.kind = series->kind};
    QY_TRY(open_row(path, scratch, &own, err));
    if (own.dtype != series->dtype || !qy_shape_equal(&own.row, &series->row) ||
        own.big_endian != series->big_endian || own.column_major != series->column_major)
        return qy_fail(err, QY_INVALID_DATA, "differs in size, type or layout from %s",
                       series->paths[0]);
    return qy_storage_read(&own.store, 0, (size_t)own.store.size, into, err);
}

static qy_status describe_picture(qy_data *data, qy_arena *scratch, qy_series *series,
                                  qy_error *err) {
    const qy_preprocess *p = &data->preprocess;
    qy_picture picture;
    QY_TRY(qy_picture_load(series->paths[0], 1, p->keep_depth, scratch, &picture, err));
    series->takes_any_size = p->letterbox && p->resize[0] <= 0;
    const int64_t size[2] = {p->resize[0], p->resize[p->resize[1] > 0]};
    if (!series->takes_any_size) QY_TRY(qy_picture_reframe(&picture, p, size, scratch, err));
    series->dtype = picture.depth == 2 ? QY_U16 : QY_U8;
    series->row = QY_SHAPE(picture.height, picture.width);
    if (picture.depth == picture.file_depth) return QY_OK;
    return qy_warn(&data->notes, err,
                   "16-bit pictures are scaled to 8 bits; --keep-depth keeps their values");
}

static qy_status describe_first(qy_data *data, qy_arena *scratch, qy_series *series,
                                qy_error *err) {
    if (series->kind == QY_PICTURE_FILES) return describe_picture(data, scratch, series, err);
    if (series->kind == QY_SOUND_FILES)
        return qy_sound_describe(&data->preprocess, scratch, series, err);
    return open_row(series->paths[0], scratch, series, err);
}

qy_status qy_add_files(qy_data *data, const char *name, const char **paths, int count,
                       qy_error *err) {
    qy_series series = {.name = name, qy_kind_of_file(paths[0]), count, .paths = paths};
    if (series.kind == QY_STORED) series.kind = QY_RAW_FILES;
    series.shapeless = series.kind == QY_RAW_FILES;
    qy_arena scratch = qy_arena_make(data->arena.allocator);
    const qy_status status = describe_first(data, &scratch, &series, err);
    qy_arena_destroy(&scratch);
    QY_TRY(paths[0] == data->name ? status : qy_error_at(err, status, "%s", paths[0]));
    series.store = (qy_storage){0};
    QY_PUSH(data->series, &data->arena, err, series);
    return QY_OK;
}

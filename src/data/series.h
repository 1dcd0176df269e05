// What every reader makes of its files, and the readers. Nothing here knows a model.
#pragma once

#include "data/data.h"
#include "data/storage.h"

typedef enum {
    QY_STORED,       // rows lie one after another in `store`
    QY_NPY_FILES,    // a row to a file, here and below
    QY_RAW_FILES,    // `row` counts bytes: the model tells the type and the shape
    QY_SOUND_FILES,  // `row` is [frames], or [frames, channels] for several
    QY_PICTURE_FILES // `row` is [height, width]: the model tells the channels
} qy_series_kind;

// From this row of a table on, rows follow each other line by line.
typedef struct {
    int64_t row, line;
} qy_line_mark;

typedef struct {
    int64_t first_line, count;
} qy_name_use;

// One array, as rows of like shape.
typedef struct {
    const char *name; // NULL if it has none
    qy_series_kind kind;
    int64_t rows;
    qy_shape row;
    qy_dtype dtype;
    bool big_endian;
    bool column_major; // within each row
    bool shapeless;    // the format cannot give a row any shape but flat
    qy_storage store;
    const char **paths; // by row, or NULL
    const char **names; // if not NULL, each element is an index into these class names
    int n_names;
    const qy_name_use *name_uses; // by name, in a table
    const qy_line_mark *marks;    // of a table's rows
    int n_marks;
    int sample_rate;     // of sound
    bool takes_any_size; // of pictures: they are letterboxed to the input's
    const char *remark;  // for a user who is told that the shape does not fit, or NULL
} qy_series;

struct qy_data {
    qy_arena arena;
    const char *name; // the path, for messages
    qy_preprocess preprocess;
    QY_LIST(qy_series) series;
    qy_series *labels;               // that come with the samples, or NULL
    bool has_classes;                // those labels are surely meant as such
    QY_LIST(const char *) row_files; // the file that each row of a table speaks of, if it says
    qy_warnings notes;
};

// The header of an .npy or idx file.
typedef struct {
    qy_array array; // without a name or data
    bool big_endian, column_major;
    int64_t start, size; // of the elements, in bytes
} qy_array_header;

// A header lies within this many bytes.
#define QY_MAX_ARRAY_HEADER 4096

bool qy_is_array_file(const qy_storage *store);
// QY_UNSUPPORTED for a valid array that holds no numbers.
qy_status qy_read_array_header(const qy_storage *store, qy_array_header *out, qy_error *err);
// Puts `store`'s rows in a series, which has no name yet.
qy_status qy_read_array(const qy_storage *store, qy_arena *arena, qy_series *out, qy_error *err);
// Checks the shape, and sets the series' type, rows and row.
qy_status qy_series_describe(const qy_array *array, qy_series *series, qy_error *err);
// Appends the header of an .npy file.
void qy_write_npy_header(const qy_array *array, qy_buffer *out);

qy_status qy_read_npz(const qy_storage *store, qy_data *data, qy_error *err);
qy_status qy_read_table(const qy_storage *store, qy_data *data, qy_error *err);
qy_status qy_read_folder(qy_data *data, qy_error *err);
// The .txt files under a folder, in the order in which pictures would be read, without classes.txt.
qy_status qy_list_box_files(const char *folder, qy_arena *arena, const char ***paths, int *count,
                            qy_error *err);
// Adds nothing to `data` if the text is no list of files.
qy_status qy_read_list(const qy_storage *store, qy_data *data, qy_error *err);

// What a file with this name holds; QY_STORED for an unknown extension.
qy_series_kind qy_kind_of_file(const char *path);
// Adds a series with a row in each file, shaped like the first. Borrows `paths`.
qy_status qy_add_files(qy_data *data, const char *name, const char **paths, int count,
                       qy_error *err);
// Reads the row in a file of an .npy or raw series, which must be like the first.
qy_status qy_read_row_file(const qy_series *series, const char *path, qy_arena *scratch, void *into,
                           qy_error *err);

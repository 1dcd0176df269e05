// Reads a folder with a text file for each picture. A line is a class, and then a box's centre,
// width and height as shares of the picture's, or the points of an outline.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/box_files.h"
#include "data/lines.h"

#define FURTHEST_SHARE 2 // a box may stick out of its picture, but numbers beyond this are pixels

static qy_status read_line(const qy_boxes *boxes, char *line, qy_box *out, qy_error *err) {
    double numbers[5], low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
    int count = 0;
    char *rest, *end;
    for (char *word = strtok_r(line, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest)) {
        char *comma = strchr(word, ',');
        if (comma && comma[1]) *comma = '.'; // as some tools write it in some countries
        const double x = strtod(word, &end);
        if (*end || !isfinite(x))
            return qy_fail(err, QY_INVALID_DATA, "'%.40s' is not a number", word);
        if (count > 0 && fabs(x) > FURTHEST_SHARE)
            return qy_fail(err, QY_INVALID_DATA,
                           "%g is no share of the picture's size; YOLO's numbers run from 0 to 1",
                           x);
        if (count < 5) numbers[count] = x;
        if (count++ == 0) continue;
        low[count % 2] = fmin(low[count % 2], x);
        high[count % 2] = fmax(high[count % 2], x);
    }
    const bool is_box = count == 5 || count == 6; // the sixth is a confidence
    if (is_box ? numbers[3] < 0 || numbers[4] < 0 : count < 7 || count % 2 == 0)
        return qy_fail(err, QY_INVALID_DATA, "is not a class, a centre, a width and a height");
    const int64_t classes = boxes->n_classes ? boxes->n_classes : QY_MAX_BOX_CLASS;
    if (numbers[0] != floor(numbers[0]) || numbers[0] < 0 || numbers[0] >= (double)classes)
        return qy_fail(err, QY_INVALID_DATA,
                       "has class %g, but the model's classes run from 0 to %" PRId64, numbers[0],
                       classes - 1);
    for (int axis = 0; is_box && axis < 2; axis++) {
        low[axis] = numbers[1 + axis] - numbers[3 + axis] / 2;
        high[axis] = numbers[1 + axis] + numbers[3 + axis] / 2;
    }
    *out =
        (qy_box){(float)low[0], (float)low[1], (float)high[0], (float)high[1], (int32_t)numbers[0]};
    return QY_OK;
}

static qy_status read_lines(qy_boxes *boxes, const char *path, qy_box_list *out, qy_arena *scratch,
                            qy_error *err) {
    qy_storage storage;
    qy_line_reader *lines;
    QY_TRY(qy_storage_open(path, scratch, &storage, err));
    QY_TRY(qy_lines_open(&storage, scratch, &lines, err));
    for (;;) {
        char *line;
        QY_TRY(qy_lines_next(lines, &line, err));
        if (!line) return QY_OK;
        line = qy_trim(line);
        if (*line == '\0' || *line == '#') continue;
        qy_box box;
        QY_TRY_AT(read_line(boxes, line, &box, err), err, "line %" PRId64, lines->number);
        QY_PUSH(*out, boxes->arena, err, box);
    }
}

static qy_status read_file(qy_boxes *boxes, const char *path, int64_t row, qy_error *err) {
    qy_arena scratch = qy_arena_make(boxes->arena->allocator);
    const qy_status status = read_lines(boxes, path, &boxes->rows[row].list, &scratch, err);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s",
                       path + strlen(boxes->path) + (path[strlen(boxes->path)] == '/'));
}

// For a/b/c.jpg: a/b/c.txt in the folder, or else b/c.txt, or c.txt. NULL if none is there.
static qy_status find_file(const qy_boxes *boxes, const char *picture, qy_arena *scratch,
                           const char **out, qy_error *err) {
    const char *dot = strrchr(picture, '.');
    if (!dot || strchr(dot, '/')) dot = picture + strlen(picture);
    for (const char *from = picture; from; from = strchr(from, '/')) {
        from += strspn(from, "/");
        *out = qy_sprintf(scratch, "%s/%.*s.txt", boxes->path, (int)(dot - from), from);
        if (!*out) return qy_no_memory(err);
        if (access(*out, F_OK) == 0) return QY_OK;
    }
    *out = NULL;
    return QY_OK;
}

static qy_status read_by_name(qy_boxes *boxes, qy_arena *scratch, qy_error *err) {
    const qy_series *samples = boxes->samples;
    int64_t n_bare = 0;
    const char *bare = NULL;
    for (int64_t row = 0; row < samples->rows; row++) {
        const char *path;
        QY_TRY(find_file(boxes, samples->paths[row], scratch, &path, err));
        if (path) QY_TRY(read_file(boxes, path, row, err));
        if (!path && n_bare++ == 0) bare = samples->paths[row];
    }
    if (n_bare == 0) return QY_OK;
    if (n_bare == samples->rows)
        return qy_fail(err, QY_INVALID_DATA, "holds no .txt file named after a picture, such as %s",
                       bare);
    return qy_warn(boxes->warnings, err,
                   "%s has no file for %" PRId64 " of the pictures, such as %s; they are taken to "
                   "show no objects",
                   boxes->path, n_bare, bare);
}

qy_status qy_read_yolo(qy_boxes *boxes, qy_arena *scratch, qy_error *err) {
    if (boxes->samples->paths) return read_by_name(boxes, scratch, err);
    const char **paths;
    int count;
    QY_TRY(qy_list_box_files(boxes->path, scratch, &paths, &count, err));
    if (count != boxes->samples->rows)
        return qy_fail(err, QY_INVALID_DATA,
                       "holds %d .txt files for %" PRId64 " samples; arrays need one for each, "
                       "which is empty if there are no objects",
                       count, boxes->samples->rows);
    for (int row = 0; row < count; row++) QY_TRY(read_file(boxes, paths[row], row, err));
    return QY_OK;
}

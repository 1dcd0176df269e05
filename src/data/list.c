// Reads a list of files as Qualcomm's tools take it: a line for each sample, with a path or
// name:=path for each input, and perhaps lines of output names that start with # or %.
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "data/lines.h"
#include "data/series.h"

typedef struct {
    const char *name;
    QY_LIST(const char *) paths;
} column;

typedef struct {
    qy_data *data;
    QY_LIST(column) columns;
    int rows;
    char path[PATH_MAX]; // the latest that was found
} list_reader;

static bool is_file(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

// Looks beside the list, and then from the working folder, as Qualcomm's tools do.
static bool find_file(list_reader *r, const char *written) {
    const char *list = r->data->name, *slash = strrchr(list, '/');
    const int folders[] = {slash && written[0] != '/' ? (int)(slash + 1 - list) : 0, 0};
    for (size_t i = 0; i < QY_COUNT(folders); i++) {
        if (snprintf(r->path, sizeof r->path, "%.*s%s", folders[i], list, written) >= PATH_MAX)
            return false;
        if (is_file(r->path)) return true;
        for (char *at = r->path + folders[i]; (at = strchr(at, '\\'));) *at = '/';
        if (is_file(r->path)) return true;
    }
    return false;
}

static char *after_name(char *item) {
    char *mark = strstr(item, ":=");
    return mark ? mark + 2 : item;
}

// Cuts the first item off a line. Spaces part items, unless quotes or the disk say otherwise.
static char *next_item(list_reader *r, char **rest) {
    char *item = *rest, *end = item;
    if (find_file(r, after_name(item))) end += strlen(item);
    char *kept = end;
    for (bool quoted = false; *end && (quoted || !strchr(" \t", *end)); end++) {
        if (*end == '"')
            quoted = !quoted;
        else
            *kept++ = *end;
    }
    *rest = end + strspn(end, " \t");
    *kept = '\0';
    return item;
}

static qy_status find_column(list_reader *r, const char *name, int position, column **out,
                             qy_error *err) {
    if (r->rows == 0) {
        if (position >= QY_MAX_ARRAYS)
            return qy_fail(err, QY_OVER_LIMIT, "names more than %d inputs", QY_MAX_ARRAYS);
        const char *copy = name ? qy_strdup(&r->data->arena, name) : NULL;
        if (name && !copy) return qy_no_memory(err);
        QY_PUSH(r->columns, &r->data->arena, err, (column){copy});
    }
    for (int i = 0; i < r->columns.count; i++) {
        *out = &r->columns.at[i];
        const bool meant = name ? (*out)->name && strcmp((*out)->name, name) == 0 : i == position;
        if (meant && (*out)->paths.count == r->rows) return QY_OK;
    }
    return qy_fail(err, QY_INVALID_DATA, "names other inputs than the first line");
}

static qy_status add_line(list_reader *r, char *line, qy_error *err) {
    int position = 0;
    for (; *line; position++) {
        char *item = next_item(r, &line), *written = after_name(item);
        if (written != item) written[-2] = '\0';
        if (!find_file(r, written))
            return qy_fail(err, QY_INVALID_DATA,
                           "cannot find '%s', beside the list or from the working folder", written);
        column *to;
        QY_TRY(find_column(r, written != item ? item : NULL, position, &to, err));
        const char *path = qy_strdup(&r->data->arena, r->path);
        if (!path) return qy_no_memory(err);
        QY_PUSH(to->paths, &r->data->arena, err, path);
    }
    if (position < r->columns.count)
        return qy_fail(err, QY_INVALID_DATA, "names fewer files than the first line");
    r->rows++;
    return QY_OK;
}

// A table may name files too, but beside other cells.
static bool starts_a_list(list_reader *r, const char *line) {
    if (strstr(line, ":=") || (strpbrk(line, "./") && find_file(r, line))) return true;
    char last[16] = {0};
    const size_t length = strlen(line) - (line[strlen(line) - 1] == '"');
    const size_t size = QY_MIN(length, sizeof last - 1);
    memcpy(last, line + length - size, size);
    return qy_kind_of_file(last) != QY_STORED && !strpbrk(line, ",;");
}

static qy_status read_lines(list_reader *r, qy_line_reader *lines, qy_error *err) {
    for (;;) {
        char *line;
        QY_TRY(qy_lines_next(lines, &line, err));
        if (!line) return QY_OK;
        line = qy_trim(line);
        if (*line == '\0' || *line == '#' || *line == '%') continue;
        if (r->rows == 0 && !starts_a_list(r, line)) return QY_OK;
        QY_TRY_AT(add_line(r, line, err), err, "line %" PRId64, lines->number);
    }
}

qy_status qy_read_list(const qy_storage *store, qy_data *data, qy_error *err) {
    list_reader r = {.data = data};
    qy_arena scratch = qy_arena_make(data->arena.allocator);
    qy_line_reader *lines;
    qy_status status = qy_lines_open(store, &scratch, &lines, err);
    if (status == QY_OK) status = read_lines(&r, lines, err);
    qy_arena_destroy(&scratch);
    QY_TRY(status);
    for (int i = 0; i < r.columns.count; i++)
        QY_TRY(qy_add_files(data, r.columns.at[i].name, r.columns.at[i].paths.at, r.rows, err));
    return QY_OK;
}

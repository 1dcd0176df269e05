// Turns names into numbers. Classes are numbered in the order of their names, as torchvision and
// Keras number them, unless the names are numbers already.
#include "data/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/map.h"
#include "base/nearest.h"

typedef struct {
    const char *name;
    int64_t *number;
} named_class;

typedef int comparison(const void *a, const void *b);

static int by_bytes(const void *a, const void *b) {
    return strcmp(((const named_class *)a)->name, ((const named_class *)b)->name);
}

static int by_letters(const void *a, const void *b) {
    return strcasecmp(((const named_class *)a)->name, ((const named_class *)b)->name);
}

// Returns how many different names there are.
static int64_t number_in_order(named_class *all, int count, comparison *compare) {
    qsort(all, count, sizeof *all, compare);
    int64_t distinct = 0;
    for (int i = 0; i < count; i++) {
        distinct += i == 0 || compare(&all[i - 1], &all[i]) != 0;
        *all[i].number = distinct - 1;
    }
    return distinct;
}

static bool are_numbers(const named_class *all, int count, int64_t classes) {
    for (int i = 0; i < count; i++) {
        const char *name = all[i].name;
        if (name[strspn(name, "0123456789")] || strtoll(name, NULL, 10) >= classes) return false;
    }
    return true;
}

// A rare name that is spelt nearly like a commoner one.
typedef struct {
    const char *name, *meant; // NULL if there is none
    qy_name_use use;
    int distance;
} slip;

static slip likeliest_slip(const qy_series *labels) {
    enum { MOST_COMPARED = 2000 }; // names, each with all others
    slip best = {0};
    for (int i = 0; labels->name_uses && labels->n_names <= MOST_COMPARED && i < labels->n_names;
         i++) {
        const qy_name_use use = labels->name_uses[i];
        if (best.name && use.count > best.use.count) continue;
        qy_nearest nearest = {.typed = labels->names[i]};
        for (int k = 0; k < labels->n_names; k++)
            if (labels->name_uses[k].count > use.count)
                qy_nearest_offer(&nearest, labels->names[k]);
        if (!nearest.best || nearest.distance > 2) continue;
        if (!best.name || use.count < best.use.count || nearest.distance < best.distance)
            best = (slip){labels->names[i], nearest.best, use, nearest.distance};
    }
    return best;
}

static qy_status refuse_count(const qy_series *labels, const named_class *all, int64_t classes,
                              qy_error *err) {
    const int count = labels->n_names;
    const slip found = count > classes ? likeliest_slip(labels) : (slip){0};
    char hint[200] = "";
    if (found.name)
        snprintf(hint, sizeof hint, "; line %" PRId64 " has '%.50s', perhaps for '%.50s'",
                 found.use.first_line, found.name, found.meant);
    char list[400] = "";
    size_t used = 0;
    int shown = 0;
    for (; shown < count && used < sizeof list - 64; shown++)
        used += snprintf(list + used, 64, "%s'%.50s'", shown ? ", " : "", all[shown].name);
    return qy_fail(err, QY_INVALID_DATA,
                   "names %d classes (%s%s), but the model has %" PRId64
                   "%s; name each of its classes in one way, or give their numbers",
                   count, list, shown < count ? "..." : "", classes, hint);
}

// A slip can also take the place of a class that the labels lack, and then shifts the others.
static qy_status warn_of_slip(const qy_data *data, qy_warnings *warnings, qy_error *err) {
    enum { ROWS_PER_CLASS = 10 }; // among fewer, a class with one sample is nothing odd
    if (data->labels->rows < ROWS_PER_CLASS * (int64_t)data->labels->n_names) return QY_OK;
    const slip found = likeliest_slip(data->labels);
    if (!found.name || found.use.count > 1) return QY_OK;
    return qy_warn(warnings, err,
                   "%s: line %" PRId64 " alone has '%.50s', which is taken as a class of its own; "
                   "did you mean '%.50s'?",
                   data->name, found.use.first_line, found.name, found.meant);
}

qy_status qy_number_classes(const qy_data *data, int64_t classes, qy_warnings *warnings,
                            qy_arena *arena, int64_t **out, qy_error *err) {
    const int count = data->labels->n_names;
    named_class *all;
    QY_NEW(all, arena, count, err);
    QY_NEW(*out, arena, count, err);
    for (int i = 0; i < count; i++) all[i] = (named_class){data->labels->names[i], *out + i};
    const bool complete = number_in_order(all, count, by_bytes) == classes;
    if (!are_numbers(all, count, classes)) {
        if (complete) return warn_of_slip(data, warnings, err);
        if (number_in_order(all, count, by_letters) == classes) return QY_OK;
        return refuse_count(data->labels, all, classes, err);
    }
    int misplaced = -1;
    for (int i = count - 1; i >= 0; i--) {
        *all[i].number = strtoll(all[i].name, NULL, 10);
        if (complete && *all[i].number != i) misplaced = i;
    }
    if (misplaced < 0) return QY_OK;
    return qy_warn(warnings, err,
                   "%s: '%s' is taken as the number of its class, though a loader that sorts the "
                   "names makes it class %d",
                   data->name, all[misplaced].name, misplaced);
}

// The last `count` parts of a path.
static const char *path_end(const char *path, int count) {
    const char *at = path + strlen(path);
    while (at > path && (!strchr("/\\", at[-1]) || --count > 0)) at--;
    return at;
}

// Maps each file's name, alone and with its folder, to its entry, or to `twice` if there are two.
static qy_status index_files(const qy_data *data, qy_arena *arena, qy_map *map, void *twice,
                             qy_error *err) {
    for (int row = 0; row < data->row_files.count; row++) {
        const char **file = &data->row_files.at[row];
        for (int parts = 1; parts <= 2; parts++) {
            const char *key = path_end(*file, parts);
            const void *before = qy_map_get(map, key);
            QY_TRY(qy_map_put(map, arena, key, before && before != file ? twice : file, err));
        }
    }
    return QY_OK;
}

qy_status qy_find_rows_by_file(const qy_data *data, const qy_series *samples, qy_arena *arena,
                               int64_t **out, qy_error *err) {
    *out = NULL;
    if (!samples->paths || data->row_files.count == 0) return QY_OK;
    qy_map map = {0};
    char twice;
    QY_TRY(index_files(data, arena, &map, &twice, err));
    QY_NEW(*out, arena, samples->rows, err);
    for (int64_t row = 0; row < samples->rows; row++) {
        const char *path = samples->paths[row];
        void *found = qy_map_get(&map, path_end(path, 2));
        if (!found) found = qy_map_get(&map, path_end(path, 1));
        if (!found || found == &twice)
            return qy_fail(err, QY_INVALID_DATA, "has %s line for %s",
                           found ? "more than one" : "no", path);
        (*out)[row] = (const char **)found - data->row_files.at;
    }
    return QY_OK;
}

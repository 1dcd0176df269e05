// Reads a folder of pictures (or else of .npy, raw or sound files), at any depth. If they all lie
// in its subfolders, those are their classes.
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/map.h"
#include "data/series.h"

typedef struct {
    const char *path;
    int32_t class_id; // the subfolder that it lies under, or -1
} entry;

typedef QY_LIST(entry) entries;

typedef struct {
    qy_data *data;
    qy_arena scratch;
    entries folders;                     // met so far, the root first
    entries files[QY_PICTURE_FILES + 1]; // by kind
    entries texts;
    QY_LIST(const char *) classes;
    qy_map visited; // by device and inode, since links can form loops
} walk;

static bool is_unread(const char *path) {
    static const char *const extensions[] = {".bmp", ".gif",  ".heic", ".pgm", ".ppm",
                                             ".tif", ".tiff", ".webp", ".aif", ".aiff",
                                             ".m4a", ".mp3",  ".ogg",  ".opus"};
    for (size_t i = 0; i < QY_COUNT(extensions); i++)
        if (qy_has_extension(path, extensions[i])) return true;
    return false;
}

static qy_status add_folder(walk *w, entry folder, const struct stat *about, qy_error *err) {
    char *key =
        qy_sprintf(&w->scratch, "%ju:%ju", (uintmax_t)about->st_dev, (uintmax_t)about->st_ino);
    if (!key) return qy_no_memory(err);
    if (qy_map_get(&w->visited, key)) return QY_OK;
    QY_TRY(qy_map_put(&w->visited, &w->scratch, key, key, err));
    if (w->folders.count > 0 && folder.class_id < 0) {
        folder.class_id = w->classes.count;
        QY_PUSH(w->classes, &w->data->arena, err, strrchr(folder.path, '/') + 1);
    }
    QY_PUSH(w->folders, &w->scratch, err, folder);
    return QY_OK;
}

static qy_status add_entry(walk *w, entry found, qy_error *err) {
    struct stat about;
    if (stat(found.path, &about) == 0 && S_ISDIR(about.st_mode))
        return add_folder(w, found, &about, err);
    const qy_series_kind kind = qy_kind_of_file(found.path);
    if (kind != QY_STORED || is_unread(found.path))
        QY_PUSH(w->files[kind], &w->scratch, err, found);
    if (qy_has_extension(found.path, ".txt") && !qy_has_extension(found.path, "/classes.txt"))
        QY_PUSH(w->texts, &w->scratch, err, found);
    return QY_OK;
}

static qy_status add_entries(walk *w, entry folder, DIR *listing, qy_error *err) {
    const char *slash = folder.path[strlen(folder.path) - 1] == '/' ? "" : "/";
    for (const struct dirent *item; (item = readdir(listing));) {
        if (item->d_name[0] == '.' || strcmp(item->d_name, "__MACOSX") == 0) continue;
        const char *path = qy_sprintf(&w->data->arena, "%s%s%s", folder.path, slash, item->d_name);
        if (!path) return qy_no_memory(err);
        QY_TRY(add_entry(w, (entry){path, folder.class_id}, err));
    }
    return QY_OK;
}

static qy_status list_folder(walk *w, entry folder, qy_error *err) {
    DIR *listing = opendir(folder.path);
    if (!listing)
        return qy_fail(err, QY_INVALID_DATA, "cannot list %s: %s", folder.path, strerror(errno));
    const qy_status status = add_entries(w, folder, listing, err);
    closedir(listing);
    return status;
}

// Compares the numbers that both texts start with, and moves past them.
static int compare_numbers(const char **a, const char **b) {
    const char *x = *a + strspn(*a, "0"), *y = *b + strspn(*b, "0");
    const size_t x_digits = strspn(x, "0123456789"), y_digits = strspn(y, "0123456789");
    *a = x + x_digits;
    *b = y + y_digits;
    return x_digits == y_digits ? strncmp(x, y, x_digits) : x_digits < y_digits ? -1 : 1;
}

// Folder by folder, with 2.png before 10.png.
static int compare_entries(const void *left, const void *right) {
    const char *const a_path = ((const entry *)left)->path, *b_path = ((const entry *)right)->path;
    for (const char *a = a_path, *b = b_path; *a || *b;) {
        const unsigned char x = *a == '/' ? 1 : *a, y = *b == '/' ? 1 : *b;
        const bool numbers = isdigit(x) && isdigit(y);
        const int order = numbers ? compare_numbers(&a, &b) : x - y;
        if (order != 0) return order;
        a += !numbers;
        b += !numbers;
    }
    return strcmp(a_path, b_path);
}

static qy_status add_classes(walk *w, const entries *files, qy_error *err) {
    qy_data *data = w->data;
    if (w->classes.count < 2) return QY_OK;
    int32_t *ids;
    QY_NEW(ids, &data->arena, files->count, err);
    for (int i = 0; i < files->count; i++) {
        ids[i] = files->at[i].class_id;
        if (ids[i] < 0)
            return qy_warn(&data->notes, err,
                           "its subfolders are not taken as classes, since %s lies outside them",
                           files->at[i].path);
    }
    QY_NEW(data->labels, &data->arena, 1, err);
    *data->labels = (qy_series){
        .rows = files->count,
        .dtype = QY_I32,
        .store = {.memory = (const uint8_t *)ids, .size = files->count * (int64_t)sizeof *ids},
        .names = w->classes.at,
        .n_names = w->classes.count,
    };
    data->has_classes = true;
    return QY_OK;
}

static qy_status walk_all(walk *w, qy_error *err) {
    QY_TRY(add_entry(w, (entry){w->data->name, -1}, err));
    for (int i = 0; i < w->folders.count; i++) QY_TRY(list_folder(w, w->folders.at[i], err));
    return QY_OK;
}

static qy_status sorted_paths(const entries *files, qy_arena *arena, const char ***out,
                              qy_error *err) {
    if (files->count) qsort(files->at, files->count, sizeof *files->at, compare_entries);
    QY_NEW(*out, arena, files->count, err);
    for (int i = 0; i < files->count; i++) (*out)[i] = files->at[i].path;
    return QY_OK;
}

static qy_status read_folder(walk *w, qy_error *err) {
    qy_data *data = w->data;
    QY_TRY(walk_all(w, err));

    const entries *unread = &w->files[QY_STORED], *files = &w->files[QY_PICTURE_FILES];
    if (files->count == 0) files = &w->files[QY_NPY_FILES];
    if (files->count == 0) files = &w->files[QY_RAW_FILES];
    if (files->count == 0) files = &w->files[QY_SOUND_FILES];
    if (files->count == 0)
        return qy_fail(err, QY_INVALID_DATA, "holds no JPEG, PNG, WAV, FLAC, .npy or .raw files%s",
                       w->texts.count ? "; YOLO's boxes need --metric map" : "");
    if (unread->count > 0)
        QY_TRY(qy_warn(&data->notes, err, "%d %s are left out, such as %s", unread->count,
                       files == &w->files[QY_SOUND_FILES]
                           ? "files that are neither WAV nor FLAC"
                           : "pictures that are neither JPEG nor PNG",
                       unread->at[0].path));
    const char **paths;
    QY_TRY(sorted_paths(files, &data->arena, &paths, err));
    QY_TRY(qy_add_files(data, NULL, paths, files->count, err));
    return add_classes(w, files, err);
}

qy_status qy_read_folder(qy_data *data, qy_error *err) {
    walk w = {.data = data, .scratch = qy_arena_make(data->arena.allocator)};
    const qy_status status = read_folder(&w, err);
    qy_arena_destroy(&w.scratch);
    return status;
}

qy_status qy_list_box_files(const char *folder, qy_arena *arena, const char ***paths, int *count,
                            qy_error *err) {
    qy_data *holder = qy_owner_create(arena->allocator, sizeof *holder); // of the paths
    if (!holder) return qy_no_memory(err);
    QY_TRY(qy_arena_defer(arena, qy_owner_destroy, holder, err));
    holder->name = folder;
    walk w = {.data = holder, .scratch = qy_arena_make(arena->allocator)};
    qy_status status = walk_all(&w, err);
    if (status == QY_OK) status = sorted_paths(&w.texts, arena, paths, err);
    *count = w.texts.count;
    qy_arena_destroy(&w.scratch);
    return status;
}

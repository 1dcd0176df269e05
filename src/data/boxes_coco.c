// Reads the boxes of a COCO annotation file: its "images", "categories" and "annotations".
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "data/box_files.h"
#include "data/names.h"

typedef struct {
    const json_t *json;
    qy_row_boxes boxes;
} image;

typedef struct {
    qy_boxes *out;
    qy_arena *scratch;
    image *images;
    size_t n_images;
    qy_map image_of_id;
    json_int_t *categories; // sorted
    size_t n_categories;
    bool ids_are_classes;
} coco;

static void release(void *json) { json_decref(json); }

// Ids are numbers, but some tools write strings.
static const char *id_text(const json_t *id, char room[static 24]) {
    if (json_is_string(id)) return json_string_value(id);
    snprintf(room, 24, "%.0f", json_number_value(id));
    return json_is_number(id) ? room : "";
}

static qy_status read_images(coco *c, const json_t *list, qy_error *err) {
    c->n_images = json_array_size(list);
    QY_NEW(c->images, c->scratch, c->n_images, err);
    for (size_t i = 0; i < c->n_images; i++) {
        c->images[i].json = json_array_get(list, i);
        char room[24];
        const char *id =
            qy_strdup(c->scratch, id_text(json_object_get(c->images[i].json, "id"), room));
        if (!id) return qy_no_memory(err);
        if (!*id || qy_map_get(&c->image_of_id, id))
            return qy_fail(err, QY_INVALID_DATA, "image %zu has no id of its own", i);
        QY_TRY(qy_map_put(&c->image_of_id, c->scratch, id, &c->images[i], err));
    }
    return QY_OK;
}

static int by_value(const void *a, const void *b) {
    const json_int_t x = *(const json_int_t *)a, y = *(const json_int_t *)b;
    return (x > y) - (x < y);
}

// COCO's own 80 ids run from 1 to 90, and a model has a class for each in turn. Some have a class
// for every id instead.
static qy_status read_categories(coco *c, const json_t *list, qy_error *err) {
    c->n_categories = json_array_size(list);
    QY_NEW(c->categories, c->scratch, c->n_categories, err);
    for (size_t i = 0; i < c->n_categories; i++)
        c->categories[i] = (json_int_t)QY_CLAMP(
            json_number_value(json_object_get(json_array_get(list, i), "id")), -1, 1e15);
    qsort(c->categories, c->n_categories, sizeof *c->categories, by_value);
    const int64_t classes = c->out->n_classes;
    if (classes == 0 || (size_t)classes == c->n_categories) return QY_OK;
    // Roboflow puts a category 0 first that stands for all the others, and has no boxes.
    const json_t *parent = json_object_get(json_array_get(list, 0), "supercategory");
    if ((size_t)classes + 1 == c->n_categories && c->categories[0] == 0 && json_is_string(parent) &&
        strcmp(json_string_value(parent), "none") == 0) {
        c->categories++;
        c->n_categories--;
        return QY_OK;
    }
    if (c->categories[0] < 0 || c->categories[c->n_categories - 1] >= classes)
        return qy_fail(err, QY_INVALID_DATA,
                       "lists %zu categories, but the model has %" PRId64
                       " classes; list one for each class, in the order of their ids",
                       c->n_categories, classes);
    c->ids_are_classes = true;
    return qy_warn(c->out->warnings, err,
                   "%s lists %zu categories for %" PRId64
                   " classes, so each id is taken as the number of its class, from 0",
                   c->out->path, c->n_categories, classes);
}

static qy_status read_annotation(coco *c, const json_t *json, qy_error *err) {
    char room[24];
    image *in = qy_map_get(&c->image_of_id, id_text(json_object_get(json, "image_id"), room));
    if (!in) return qy_fail(err, QY_INVALID_DATA, "its image_id is not among the images");
    const json_int_t id =
        (json_int_t)QY_CLAMP(json_number_value(json_object_get(json, "category_id")), -1, 1e15);
    const json_int_t *category = bsearch(&id, c->categories, c->n_categories, sizeof id, by_value);
    if (!category) return qy_fail(err, QY_INVALID_DATA, "its category_id is not among the classes");
    const json_t *bbox = json_object_get(json, "bbox"), *crowd = json_object_get(json, "iscrowd");
    double at[4];
    for (size_t i = 0; i < 4; i++) {
        const json_t *number = json_array_get(bbox, i);
        at[i] = json_number_value(number);
        if (!json_is_number(number) || at[i] > 1e9 || at[i] < (i < 2 ? -1e9 : 0))
            return qy_fail(err, QY_INVALID_DATA, "its bbox is not [left, top, width, height]");
    }
    double width = json_number_value(json_object_get(in->json, "width"));
    double height = json_number_value(json_object_get(in->json, "height"));
    in->boxes.in_pixels = width < 1 || height < 1;
    if (in->boxes.in_pixels) width = height = 1;
    const qy_box box = {(float)(at[0] / width),
                        (float)(at[1] / height),
                        (float)((at[0] + at[2]) / width),
                        (float)((at[1] + at[3]) / height),
                        (int32_t)(c->ids_are_classes ? id : category - c->categories),
                        json_is_true(crowd) || json_number_value(crowd) != 0};
    QY_PUSH(in->boxes.list, c->out->arena, err, box);
    return QY_OK;
}

static qy_status match_rows(coco *c, qy_error *err) {
    const qy_series *samples = c->out->samples;
    qy_data names = {0};
    for (size_t i = 0; samples->kind == QY_PICTURE_FILES && i < c->n_images; i++) {
        const char *name = json_string_value(json_object_get(c->images[i].json, "file_name"));
        if (!name) return qy_fail(err, QY_INVALID_DATA, "image %zu has no file_name", i);
        QY_PUSH(names.row_files, c->scratch, err, name);
    }
    int64_t *image_of_row;
    QY_TRY(qy_find_rows_by_file(&names, samples, c->scratch, &image_of_row, err));
    if (!image_of_row && c->n_images != (size_t)samples->rows)
        return qy_fail(err, QY_INVALID_DATA, "lists %zu images for %" PRId64 " samples",
                       c->n_images, samples->rows);
    for (int64_t row = 0; row < samples->rows; row++) {
        // A list of files may name a picture twice, and each row's boxes are moved in place.
        qy_row_boxes *own = &c->out->rows[row];
        *own = c->images[image_of_row ? image_of_row[row] : row].boxes;
        if (own->list.count == 0) continue;
        own->list.at =
            qy_duplicate(c->out->arena, own->list.at, (size_t)own->list.count * sizeof(qy_box));
        if (!own->list.at) return qy_no_memory(err);
    }
    return QY_OK;
}

qy_status qy_read_coco(qy_boxes *boxes, qy_arena *scratch, qy_error *err) {
    qy_bytes bytes;
    QY_TRY(qy_file_map(boxes->path, scratch, &bytes, err));
    const size_t mark = bytes.size >= 3 && memcmp(bytes.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t why;
    json_t *json =
        json_loadb(bytes.size ? (const char *)bytes.data + mark : "", bytes.size - mark, 0, &why);
    if (!json)
        return qy_fail(err, QY_INVALID_DATA,
                       "is neither COCO JSON nor a folder of YOLO text files (line %d: %s)",
                       why.line, why.text);
    QY_TRY(qy_arena_defer(scratch, release, json, err));
    static const char *const keys[] = {"images", "categories", "annotations"};
    const json_t *lists[QY_COUNT(keys)];
    for (size_t i = 0; i < QY_COUNT(keys); i++) {
        lists[i] = json_object_get(json, keys[i]);
        if (json_array_size(lists[i]) == 0)
            return qy_fail(err, QY_INVALID_DATA, "lists no \"%s\", as COCO's annotations do",
                           keys[i]);
    }
    coco c = {boxes, scratch};
    QY_TRY(read_images(&c, lists[0], err));
    QY_TRY(read_categories(&c, lists[1], err));
    for (size_t i = 0; i < json_array_size(lists[2]); i++)
        QY_TRY_AT(read_annotation(&c, json_array_get(lists[2], i), err), err, "annotation %zu", i);
    return match_rows(&c, err);
}

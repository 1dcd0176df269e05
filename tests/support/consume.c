#include "support/consume.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "data/boxes.h"
#include "graph/builder.h"

enum { MOST_ELEMENTS = 1 << 16, SAMPLES = 2 };

static char folder[] = "/tmp/quantry-fuzz-XXXXXX";
static char paths[3][64];

static void clean_up(void) {
    for (size_t i = 0; i < QY_COUNT(paths); i++) unlink(paths[i]);
    rmdir(folder);
}

static void save(char *path, const char *name, const void *bytes, size_t size) {
    snprintf(path, sizeof *paths, "%s/%s", folder, name);
    unlink(path); // overwriting makes some file systems write to the disk at once
    FILE *file = fopen(path, "wb");
    if (!file || (size > 0 && fwrite(bytes, size, 1, file) != 1) || fclose(file) != 0) abort();
}

static void make_folder(void) {
    static const float row[6] = {1, 2, 3, 4, 5, 6};
    if (!mkdtemp(folder) || atexit(clean_up) != 0) abort();
    save(paths[1], "a.raw", row, sizeof row);
    save(paths[2], "b.raw", row, sizeof row / 2);
}

static bool went_well(qy_status status) {
    if (status == QY_INTERNAL_ERROR) abort();
    return status == QY_OK;
}

static void read_labels(const qy_data *data, const qy_graph *graph, const qy_feed *feed,
                        const int64_t *samples, void *room) {
    qy_error err;
    qy_labels *labels;
    if (!went_well(qy_labels_create(data, graph, feed, false, &labels, &err))) return;
    if (qy_labels_classes(labels))
        went_well(qy_labels_read_classes(labels, samples, SAMPLES, room, &err));
    if (qy_labels_cover(labels, 0))
        went_well(qy_labels_read_values(labels, 0, samples, SAMPLES, room, &err));
    qy_labels_destroy(labels);
}

static void read_samples(const qy_data *data, const qy_data *labels, qy_graph *graph) {
    const qy_value *x = graph->inputs.at[0].value;
    qy_error err;
    qy_feed *feed;
    if (!went_well(qy_data_shape_inputs(data, graph, &err)) || qy_value_count(x) > MOST_ELEMENTS ||
        !went_well(qy_feed_create(data, graph, NULL, NULL, &feed, &err)))
        return;
    void *room = malloc(SAMPLES * qy_value_count(x) * qy_element_size(x->dtype));
    const int64_t samples[SAMPLES] = {0, qy_feed_samples(feed) - 1};
    went_well(qy_feed_read(feed, samples, SAMPLES, &room, &err));
    read_labels(labels, graph, feed, samples, room);
    free(room);
    qy_feed_destroy(feed);
}

// The model's input is its output too.
static void read_for(const qy_data *data, const qy_data *labels, qy_port port) {
    qy_error err;
    qy_graph *graph;
    if (qy_graph_create((qy_allocator){0}, &graph, &err) != QY_OK) abort();
    qy_builder b = qy_builder_make(graph, &err);
    port.name = "x";
    port.value = qy_add_input(&b, &port);
    qy_add_output(&b, &port);
    if (b.status != QY_OK) abort();
    read_samples(data, labels, graph);
    qy_graph_destroy(graph);
}

static void read_as_labels(const qy_data *labels) {
    static const float scores[4][3] = {{0}};
    const qy_array array = {.dtype = QY_F32, .rank = 2, .dim = {4, 3}, .data = scores};
    qy_error err;
    qy_data *data;
    if (qy_data_wrap("the arrays", &array, 1, NULL, (qy_allocator){0}, &data, &err) != QY_OK)
        abort();
    read_for(data, labels, (qy_port){.shape = QY_SHAPE(1, 3)});
    read_for(data, labels, (qy_port){.shape = QY_SHAPE(3, 3)});
    qy_data_destroy(data);
}

void consume_data(const char *name, const uint8_t *bytes, size_t size) {
    if (!*paths[1]) make_folder();
    save(paths[0], name, bytes, size);
    const qy_preprocess preprocess = {.resize = {size % 2 ? 5 : 0},
                                      .crop = {size % 3 ? 0 : 3},
                                      .letterbox = size % 6 == 1,
                                      .keep_depth = size % 5 < 2,
                                      .length = size % 3 ? 0 : 6,
                                      .mono = size % 2};
    qy_error err;
    qy_data *data;
    if (!went_well(qy_data_open(paths[0], &preprocess, (qy_allocator){0}, &data, &err))) return;
    read_for(data, data, (qy_port){.shape = QY_SHAPE(-1, -1)});
    read_for(data, data, (qy_port){.shape = QY_SHAPE(-1, 3, -1, -1)});
    read_for(data, data, (qy_port){.dtype = QY_I32, .shape = QY_SHAPE(2, 2, 3)});
    read_as_labels(data);
    qy_data_destroy(data);
}

static void read_boxes(const char *path, const qy_feed *feed) {
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_error err;
    qy_boxes *boxes;
    qy_box_list list;
    if (went_well(qy_boxes_open(path, feed, 3, &arena, &boxes, &err)))
        went_well(qy_boxes_of_row(boxes, 0, (int64_t[]){4, 4}, &list, &err));
    qy_arena_destroy(&arena);
}

// As a file, and as the only text in a folder.
void consume_boxes(const uint8_t *bytes, size_t size) {
    if (!*paths[1]) make_folder();
    save(paths[0], "boxes.txt", bytes, size);
    const qy_array array = {.dtype = QY_F32, .rank = 2, .dim = {1, 1}, .data = &(float){0}};
    qy_error err;
    qy_data *data;
    qy_graph *graph;
    qy_feed *feed;
    if (qy_data_wrap("the array", &array, 1, NULL, (qy_allocator){0}, &data, &err) != QY_OK ||
        qy_graph_create((qy_allocator){0}, &graph, &err) != QY_OK)
        abort();
    qy_builder b = qy_builder_make(graph, &err);
    qy_add_input(&b, &(qy_port){.name = "x", .shape = QY_SHAPE(1, 1)});
    if (b.status != QY_OK || qy_feed_create(data, graph, NULL, NULL, &feed, &err) != QY_OK) abort();
    read_boxes(paths[0], feed);
    read_boxes(folder, feed);
    qy_feed_destroy(feed);
    qy_graph_destroy(graph);
    qy_data_destroy(data);
}

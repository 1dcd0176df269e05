// What the readers of boxes fill in. Private to this folder.
#pragma once

#include "data/boxes.h"
#include "data/series.h"

typedef struct {
    qy_box_list list;
    bool in_pixels; // of the picture's file; otherwise they are shares of its width and height
    bool is_framed; // they have been moved as the picture is
} qy_row_boxes;

struct qy_boxes {
    const char *path;
    const qy_data *data;
    const qy_series *samples;
    int64_t n_classes;
    qy_warnings *warnings;
    qy_arena *arena;
    qy_row_boxes *rows;
};

qy_status qy_read_coco(qy_boxes *boxes, qy_arena *scratch, qy_error *err);
qy_status qy_read_yolo(qy_boxes *boxes, qy_arena *scratch, qy_error *err);

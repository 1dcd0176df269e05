// The true boxes of a detector's pictures: a COCO JSON file, or a folder of YOLO text files.
#pragma once

#include "data/data.h"

#define QY_MAX_BOX_CLASS 1000000

typedef struct {
    float left, top, right, bottom;
    int32_t class_id;
    bool is_crowd; // it stands for many objects, and need not be found
    float score;   // of a detection
} qy_box;

typedef QY_LIST(qy_box) qy_box_list;

typedef struct qy_boxes qy_boxes;

// Reads all labels, and matches them with the feed's rows: by name if those are files, and
// otherwise in order. `n_classes` is the model's, or 0 if it is not known. The arena owns the
// result.
qy_status qy_boxes_open(const char *path, const qy_feed *feed, int64_t n_classes, qy_arena *arena,
                        qy_boxes **out, qy_error *err);

// A row's boxes, in the pixels of the picture as the model gets it, which has this height and
// width.
qy_status qy_boxes_of_row(qy_boxes *boxes, int64_t row, const int64_t size[2], qy_box_list *out,
                          qy_error *err);

// From a YOLO's outputs to its detections.
//
// The outputs that have a row for each candidate are read side by side as one table. Its columns
// are four of a box; then an objectness, in some families; and a score for each class, or else one
// score and the number of its class.
#pragma once

#include "data/boxes.h"
#include "score/metric.h"

#define QY_MOST_DETECTIONS 300 // in a picture

typedef struct {
    int output;
    size_t start, stride;
} qy_head_column;

typedef struct {
    qy_head_family family;
    int64_t size[2]; // the input's height and width
    int64_t n_rows;
    QY_LIST(qy_head_column) columns;
    int64_t n_classes; // 0 if a column holds them
    bool may_be_yolox; // the family is a guess, and the rows are as many as YOLOX's

    // What only the values tell.
    bool is_settled, has_corners, in_shares, has_logits;
    qy_box *candidates;
} qy_head;

qy_status qy_head_open(const qy_graph *model, qy_head_family family, qy_arena *arena, qy_head *h,
                       qy_error *err);

// `outputs` point at one picture's elements. The first call should have the float model's, since it
// settles how the values are read. Stores the detections by falling score, and returns their
// number.
int qy_head_detect(qy_head *head, const float *const *outputs, qy_box *out);

const char *qy_head_name(const qy_head *head); // as --head has it

// For a crowd, the share of `box` that lies in it.
double qy_box_iou(const qy_box *box, const qy_box *other);

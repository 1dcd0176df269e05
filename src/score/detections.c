#include "score/detections.h"

#include <math.h>
#include <stdlib.h>

// Those of YOLOX's and YOLOv6's own validation, but for YOLOv5's lower score.
#define LEAST_SCORE 0.001f
#define MOST_OVERLAP 0.65
#define MOST_SHARE 8 // of the input's size, for a box; beyond this the numbers are pixels

enum { BOX = 4, COCO_CLASSES = 80, FINEST_STRIDE = 8, COARSEST_STRIDE = 32, MOST_PICKED = 1000 };

// Shapes.

static int64_t count_cells(const qy_head *h, int coarsest) {
    int64_t cells = 0;
    for (int stride = FINEST_STRIDE; stride <= coarsest; stride *= 2)
        cells += qy_ceil_div(h->size[0], stride) * qy_ceil_div(h->size[1], stride);
    return cells;
}

static bool has_cells(const qy_head *h, int64_t rows, int anchors) {
    return rows == anchors * count_cells(h, COARSEST_STRIDE) ||
           rows == anchors * count_cells(h, 2 * COARSEST_STRIDE);
}

static qy_status find_picture(const qy_graph *model, qy_head *h, qy_error *err) {
    for (int i = 0; i < model->inputs.count; i++) {
        const qy_shape *shape = &model->inputs.at[i].value->shape;
        if (shape->rank < 3) continue;
        const int64_t *last = shape->dim + shape->rank - 1;
        const int colours_last = *last < last[-2];
        h->size[0] = last[-1 - colours_last];
        h->size[1] = last[-colours_last];
        return QY_OK;
    }
    return qy_fail(err, QY_INVALID_ARGUMENT, "needs a model that takes pictures");
}

// One picture's part of an output, as a matrix. Zeros if it has more axes than that.
static void matrix_of(const qy_value *value, int64_t sides[2]) {
    int count = 0;
    sides[0] = sides[1] = 1;
    for (int axis = value->shape.rank > 2 || value->shape.dim[0] == 1; axis < value->shape.rank;
         axis++) {
        if (value->shape.dim[axis] == 1) continue;
        if (count == 2) {
            sides[0] = sides[1] = 0;
            return;
        }
        sides[count++] = value->shape.dim[axis];
    }
}

static qy_status add_columns(const qy_graph *model, int output, qy_head *h, qy_arena *arena,
                             qy_error *err) {
    int64_t sides[2];
    matrix_of(model->outputs.at[output].value, sides);
    const bool rows_first = sides[0] == h->n_rows;
    for (int64_t c = 0; sides[!rows_first] == h->n_rows && c < sides[rows_first]; c++) {
        const qy_head_column column = {output, (size_t)(rows_first ? c : c * h->n_rows),
                                       rows_first ? (size_t)sides[1] : 1};
        QY_PUSH(h->columns, arena, err, column);
    }
    return QY_OK;
}

static int axis_of_rows(const qy_head *h, const int64_t sides[2]) {
    return has_cells(h, sides[0], 1) ? 0 : has_cells(h, sides[1], 1) ? 1 : sides[1] > sides[0];
}

// The output that the boxes begin in, or -1. A split head has them in several that lead the rest.
static int find_boxes(const qy_graph *model, qy_head *h) {
    int first = -1;
    int64_t sides[2], leading = 0;
    for (int i = 0; i < model->outputs.count && leading < BOX; i++) {
        matrix_of(model->outputs.at[i].value, sides);
        const int rows = axis_of_rows(h, sides);
        if (first < 0 && sides[rows] > 1) {
            first = i;
            h->n_rows = sides[rows];
        }
        if (first >= 0 && sides[rows] == h->n_rows) leading += sides[!rows];
    }
    if (leading == BOX) return first;
    first = -1;
    for (int i = model->outputs.count - 1, boxes_alone = 0; i >= 0; i--) {
        matrix_of(model->outputs.at[i].value, sides);
        const int rows = axis_of_rows(h, sides);
        if (sides[!rows] < BOX || (boxes_alone && sides[!rows] != BOX)) continue;
        first = i;
        boxes_alone = sides[!rows] == BOX;
        h->n_rows = sides[rows];
    }
    return first;
}

// The boxes come first, wherever the model has them.
static qy_status list_columns(const qy_graph *model, qy_head *h, qy_arena *arena, qy_error *err) {
    const int first = find_boxes(model, h);
    if (first >= 0) QY_TRY(add_columns(model, first, h, arena, err));
    for (int i = 0; first >= 0 && i < model->outputs.count; i++)
        if (i != first) QY_TRY(add_columns(model, i, h, arena, err));
    if (h->columns.count > BOX) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "needs an output with a row of box and scores for each candidate, such as "
                   "[1, 84, 8400] or [1, 25200, 85], but '%s' is %s; export the model with its "
                   "boxes decoded",
                   model->outputs.at[0].name,
                   qy_shape_text(&model->outputs.at[0].value->shape).text);
}

// Only the older families have three anchors to a cell, and a row's numbers side by side.
static qy_head_family guess_family(const qy_head *h) {
    const int n_scores = h->columns.count - BOX;
    const qy_head_column *box = h->columns.at, *score = box + BOX;
    const bool is_grid = has_cells(h, h->n_rows, 1), has_anchors = has_cells(h, h->n_rows, 3);
    if (n_scores == 2 && !is_grid && !has_anchors && h->n_rows <= MOST_PICKED) return QY_YOLOV10;
    if (n_scores == 1 || n_scores == COCO_CLASSES) return QY_YOLOV8;
    if (n_scores == COCO_CLASSES + 1 || has_anchors) return QY_YOLOV5;
    const bool are_two = box[0].output == box[BOX - 1].output && box->output != score->output &&
                         score[0].output == score[1].output;
    return box->stride > 1 && !are_two ? QY_YOLOV5 : QY_YOLOV8;
}

static int first_class_column(const qy_head *h) { return h->family == QY_YOLOV8 ? BOX : BOX + 1; }

qy_status qy_head_open(const qy_graph *model, qy_head_family family, qy_arena *arena, qy_head *h,
                       qy_error *err) {
    *h = (qy_head){0};
    QY_TRY(find_picture(model, h, err));
    QY_TRY(list_columns(model, h, arena, err));
    h->family = family ? family : guess_family(h);
    h->may_be_yolox = !family && h->family == QY_YOLOV5 && has_cells(h, h->n_rows, 1);
    h->n_classes = h->columns.count - first_class_column(h);
    if (h->n_classes < 1 || (h->family == QY_YOLOX && !has_cells(h, h->n_rows, 1)))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "%" PRId64 " rows of %d numbers are not what --head %s gives", h->n_rows,
                       h->columns.count, qy_head_name(h));
    if (h->family == QY_YOLOV10) h->n_classes = 0;
    QY_NEW(h->candidates, arena, h->n_rows, err);
    return QY_OK;
}

const char *qy_head_name(const qy_head *head) {
    static const char *const names[] = {"", "yolov5", "yolov8", "yolov10", "yolox"};
    return names[head->family];
}

// Values.

static float cell(const qy_head *h, const float *const *outputs, int64_t row, int column) {
    const qy_head_column *c = &h->columns.at[column];
    return outputs[c->output][c->start + (size_t)row * c->stride];
}

// Where a row's cell lies, in cells of the stride that is returned.
static int locate(const qy_head *h, int64_t row, int64_t *x, int64_t *y) {
    for (int stride = FINEST_STRIDE;; stride *= 2) {
        const int64_t across = qy_ceil_div(h->size[1], stride);
        *x = row % across;
        *y = row / across;
        if (*y < qy_ceil_div(h->size[0], stride)) return stride;
        row -= across * qy_ceil_div(h->size[0], stride);
    }
}

// Decoded centres lie near their cells. YOLOX's offsets are small, and the same all over the
// picture.
static void settle(qy_head *h, const float *const *outputs) {
    double extent = 0, largest = 0, astray = 0, ordered = 0;
    const double rows = (double)h->n_rows;
    for (int64_t row = 0; row < h->n_rows; row++) {
        float box[BOX];
        for (int i = 0; i < BOX; i++) box[i] = cell(h, outputs, row, i);
        extent += (fabsf(box[0]) + fabsf(box[1])) / 2 / rows;
        largest = fmax(largest, fmaxf(box[2], box[3]));
        ordered += box[2] >= box[0] && box[3] >= box[1];
        h->has_logits |= cell(h, outputs, row, BOX) < -0.5f;
        if (!h->may_be_yolox) continue;
        int64_t x, y;
        const int stride = locate(h, row, &x, &y);
        astray += fabs(box[0] - ((double)x + 0.5) * stride / (double)h->size[1]) / rows;
    }
    if (h->may_be_yolox && extent < 2 && astray > 0.15) h->family = QY_YOLOX;
    h->in_shares = h->family != QY_YOLOX && largest < MOST_SHARE;
    h->has_corners = h->family == QY_YOLOV10 || (h->family != QY_YOLOX && ordered > 0.98 * rows);
    h->is_settled = largest > 0; // a suppression may have left nothing
}

static qy_box box_of(const qy_head *h, const float *const *outputs, int64_t row) {
    float at[BOX];
    for (int i = 0; i < BOX; i++)
        at[i] = cell(h, outputs, row, i) * (h->in_shares ? (float)h->size[1 - i % 2] : 1);
    if (h->has_corners) return (qy_box){at[0], at[1], at[2], at[3]};
    if (h->family == QY_YOLOX) {
        int64_t x, y;
        const float stride = (float)locate(h, row, &x, &y);
        at[0] = (at[0] + (float)x) * stride;
        at[1] = (at[1] + (float)y) * stride;
        for (int i = 2; i < BOX; i++) at[i] = expf(at[i]) * stride;
    }
    return (qy_box){at[0] - at[2] / 2, at[1] - at[3] / 2, at[0] + at[2] / 2, at[1] + at[3] / 2};
}

static float probability(const qy_head *h, float x) {
    return h->has_logits ? 1 / (1 + expf(-x)) : x;
}

// A row counts for its best class alone.
static float score_of(const qy_head *h, const float *const *outputs, int64_t row,
                      int32_t *class_id) {
    const int first = first_class_column(h);
    float best = cell(h, outputs, row, first);
    const float objectness = first > BOX ? probability(h, cell(h, outputs, row, BOX)) : 1;
    *class_id = 0;
    if (h->family == QY_YOLOV10) {
        if (!(best > -0.5f && best < QY_MAX_BOX_CLASS - 1)) return 0;
        *class_id = (int32_t)lroundf(best);
        return objectness;
    }
    for (int c = 1; objectness > LEAST_SCORE && c < h->n_classes; c++) {
        const float score = cell(h, outputs, row, first + c);
        if (!(score > best)) continue;
        best = score;
        *class_id = c;
    }
    return objectness * probability(h, best);
}

double qy_box_iou(const qy_box *box, const qy_box *other) {
    const double width = (double)QY_MIN(box->right, other->right) - QY_MAX(box->left, other->left);
    const double height = (double)QY_MIN(box->bottom, other->bottom) - QY_MAX(box->top, other->top);
    if (!(width > 0 && height > 0)) return 0;
    const double own = ((double)box->right - box->left) * ((double)box->bottom - box->top);
    const double theirs =
        ((double)other->right - other->left) * ((double)other->bottom - other->top);
    return width * height / (other->is_crowd ? own : own + theirs - width * height);
}

// Quantized scores often tie, and the order must not be left to qsort.
static int by_falling_score(const void *left, const void *right) {
    const qy_box *a = left, *b = right;
    const float keys[][2] = {{b->score, a->score},
                             {a->top, b->top},
                             {a->left, b->left},
                             {a->right, b->right},
                             {a->bottom, b->bottom}};
    for (size_t i = 0; i < QY_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1]) return keys[i][0] < keys[i][1] ? -1 : 1;
    return (a->class_id > b->class_id) - (a->class_id < b->class_id);
}

static bool is_suppressed(const qy_box *box, const qy_box *kept, int count) {
    for (int i = 0; i < count; i++)
        if (kept[i].class_id == box->class_id && qy_box_iou(box, &kept[i]) > MOST_OVERLAP)
            return true;
    return false;
}

int qy_head_detect(qy_head *h, const float *const *outputs, qy_box *out) {
    if (!h->is_settled) settle(h, outputs);
    size_t n_candidates = 0;
    for (int64_t row = 0; row < h->n_rows; row++) {
        int32_t class_id;
        const float score = score_of(h, outputs, row, &class_id);
        if (!(score > LEAST_SCORE)) continue;
        qy_box box = box_of(h, outputs, row);
        box.class_id = class_id;
        box.score = score;
        if (isfinite(box.left + box.top + box.right + box.bottom))
            h->candidates[n_candidates++] = box;
    }
    qsort(h->candidates, n_candidates, sizeof *h->candidates, by_falling_score);
    int count = 0;
    for (size_t i = 0; i < n_candidates && count < QY_MOST_DETECTIONS; i++)
        if (h->family == QY_YOLOV10 || !is_suppressed(&h->candidates[i], out, count))
            out[count++] = h->candidates[i];
    return count;
}

// COCO's mean average precision for boxes: over the classes that occur, the IoU thresholds from 0.5
// to 0.95, and 101 levels of recall, with up to 100 detections of a class in each picture.
#include <math.h>
#include <stdlib.h>

#include "score/detections.h"

enum { THRESHOLDS = 10, RECALLS = 101, MOST_OF_A_CLASS = 100 };
// Without labels, the float model's detections from this score up are the truth. It is the score
// from which YOLOv5 and v8 show one.
#define SURE_SCORE 0.25f

// Bit i of each mask is for threshold i.
typedef struct {
    int32_t class_id, rank; // among the picture's detections
    int64_t row;
    float score;
    uint16_t hits, ignored;
} verdict;

typedef QY_LIST(verdict) verdicts;

typedef struct {
    qy_head head;
    verdicts sides[2];
    QY_LIST(int64_t) objects; // by class
    QY_LIST(uint16_t) taken;  // by true box of one picture
    const float **outputs;
    qy_box found[2][QY_MOST_DETECTIONS];
} box_tally;

static qy_status open_boxes(qy_tally *t, qy_error *err) {
    if (!t->metric->boxes && t->n_sides == 1) return qy_tally_needs_truth(err);
    box_tally *b;
    QY_NEW(b, t->arena, 1, err);
    t->state = b;
    QY_NEW(b->outputs, t->arena, t->model->outputs.count, err);
    return qy_head_open(t->model, t->metric->head, t->arena, &b->head, err);
}

// The free box of its class that a detection overlaps most; failing that a crowd, or else -1.
static int best_match(const box_tally *b, const qy_box *box, const qy_box_list *truth, int level) {
    for (int crowds = 0; crowds < 2; crowds++) {
        double most = 0.5 + 0.05 * level;
        int best = -1;
        for (int i = 0; i < truth->count; i++) {
            const qy_box *other = &truth->at[i];
            if (other->class_id != box->class_id || other->is_crowd != crowds) continue;
            const double iou = !crowds && b->taken.at[i] >> level & 1 ? 0 : qy_box_iou(box, other);
            if (iou < most) continue;
            most = iou;
            best = i;
        }
        if (best >= 0) return best;
    }
    return -1;
}

static qy_status judge(const qy_tally *t, int side, int count, const qy_box_list *truth,
                       int64_t row, qy_error *err) {
    box_tally *b = t->state;
    const qy_box *found = b->found[side];
    b->taken.count = 0;
    for (int i = 0; i < truth->count; i++) QY_PUSH(b->taken, t->arena, err, 0);
    for (int i = 0; i < count; i++) {
        int better = 0;
        for (int k = 0; k < i; k++) better += found[k].class_id == found[i].class_id;
        if (better >= MOST_OF_A_CLASS) continue;
        verdict v = {found[i].class_id, i, row, found[i].score};
        for (int level = 0; level < THRESHOLDS; level++) {
            const int match = best_match(b, &found[i], truth, level);
            if (match < 0) continue;
            *(truth->at[match].is_crowd ? &v.ignored : &v.hits) |= 1 << level;
            b->taken.at[match] |= 1 << level;
        }
        QY_PUSH(b->sides[side], t->arena, err, v);
    }
    return QY_OK;
}

static qy_status add_picture(qy_tally *t, const qy_sample *sample, int64_t slot, qy_error *err) {
    box_tally *b = t->state;
    int counts[2] = {0};
    for (int side = t->n_sides - 1; side >= 0; side--) {
        for (int i = 0; i < t->model->outputs.count; i++) {
            const qy_value *value = t->model->outputs.at[i].value;
            const size_t size = qy_tally_row_size(t, value);
            b->outputs[i] =
                sample->outputs[side][i] + (size < qy_value_count(value) ? (size_t)slot * size : 0);
        }
        counts[side] = qy_head_detect(&b->head, b->outputs, b->found[side]);
    }
    const int64_t row = sample->index * qy_feed_rows_per_sample(t->feed) + slot;
    qy_box_list truth = {b->found[QY_FLOAT]};
    while (truth.count < counts[QY_FLOAT] && truth.at[truth.count].score >= SURE_SCORE)
        truth.count++;
    if (t->metric->boxes) QY_TRY(qy_boxes_of_row(t->metric->boxes, row, b->head.size, &truth, err));
    for (int i = 0; i < truth.count; i++) {
        while (b->objects.count <= truth.at[i].class_id) QY_PUSH(b->objects, t->arena, err, 0);
        b->objects.at[truth.at[i].class_id] += !truth.at[i].is_crowd;
    }
    for (int side = 0; side < t->n_sides; side++)
        QY_TRY(judge(t, side, counts[side], &truth, row, err));
    return QY_OK;
}

static qy_status add_boxes(qy_tally *t, const qy_sample *sample, qy_error *err) {
    for (int64_t slot = 0; slot < sample->rows; slot++) QY_TRY(add_picture(t, sample, slot, err));
    return QY_OK;
}

static int by_class_and_score(const void *left, const void *right) {
    const verdict *a = left, *b = right;
    if (a->class_id != b->class_id) return a->class_id < b->class_id ? -1 : 1;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->row != b->row) return a->row < b->row ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

// At each level of recall, the best precision at which it is reached.
static double average_precision(const verdict *v, int count, int64_t objects, int level) {
    double best[RECALLS] = {0}, hits = 0, counted = 0, sum = 0;
    for (int i = 0, reached = 0; i < count; i++) {
        counted += !(v[i].ignored >> level & 1);
        if (!(v[i].hits >> level & 1)) continue;
        hits++;
        // The levels are multiples of 0.01 as it is rounded, which pycocotools' are too.
        while (reached + 1 < RECALLS && (reached + 1) * 0.01 <= hits / (double)objects) reached++;
        best[reached] = fmax(best[reached], hits / counted);
    }
    for (int i = RECALLS - 1; i >= 0; i--) {
        if (i > 0) best[i - 1] = fmax(best[i - 1], best[i]);
        sum += best[i];
    }
    return sum / RECALLS;
}

static double mean_over_classes(const box_tally *b, const verdicts *all) {
    if (all->count) qsort(all->at, (size_t)all->count, sizeof *all->at, by_class_and_score);
    double sum = 0, classes = 0;
    for (int class_id = 0, end = 0; class_id < b->objects.count; class_id++) {
        const int start = end;
        while (end < all->count && all->at[end].class_id == class_id) end++;
        if (b->objects.at[class_id] == 0) continue;
        classes++;
        for (int level = 0; end > start && level < THRESHOLDS; level++)
            sum += average_precision(all->at + start, end - start, b->objects.at[class_id], level);
    }
    return classes > 0 ? sum / classes / THRESHOLDS : NAN;
}

static qy_status finish_boxes(qy_tally *t, qy_metric_score *out, qy_error *err) {
    (void)err;
    const box_tally *b = t->state;
    out->value = mean_over_classes(b, &b->sides[QY_OURS]);
    out->float_value = mean_over_classes(b, &b->sides[QY_FLOAT]);
    out->against_float = !t->metric->boxes;
    out->head = qy_head_name(&b->head);
    return QY_OK;
}

const qy_metric_kind qy_map_of_boxes = {
    "map", "mAP", "%", "points", false, open_boxes, add_boxes, finish_boxes,
};

// Metrics of the classes that a model chooses: top-1 accuracy, and the mean over classes of the
// intersection over union, with the pixels of all samples pooled as in PASCAL VOC and Cityscapes.
#include <math.h>

#include "score/score.h"

enum { MOST_CLASSES = 1 << 20, VOID_PIXEL = 255 };

typedef struct {
    int64_t chosen, true_ones, both;
} class_counts;

typedef struct {
    int output;
    qy_class_layout layout;
    bool holds_classes; // the output is an argmax, not scores
    float threshold;
    int64_t n_classes;
    int32_t *label_classes;
    float *label_values; // a mask in the output's own shape
    class_counts *counts[2];
} class_tally;

int32_t qy_chosen_class(const qy_class_layout *layout, float threshold, const float *scores,
                        int64_t position) {
    const int64_t inner = layout->inner, classes = layout->classes;
    const float *at = scores + position / inner * classes * inner + position % inner;
    if (classes == 1) return *at > threshold;
    int32_t best = 0;
    for (int32_t c = 1; c < classes; c++)
        if (at[c * inner] > at[best * inner]) best = c;
    return best;
}

// Where no labels tell: a picture's classes lie where the input has its colours, and others last.
static qy_class_layout usual_layout(const qy_graph *model, const qy_shape *shape) {
    const qy_shape *input = model->inputs.count ? &model->inputs.at[0].value->shape : shape;
    const bool colours_last = input->rank >= 4 && input->dim[input->rank - 1] < input->dim[1];
    const int axis = shape->rank >= 4 && !colours_last ? 1 : shape->rank - 1;
    if (axis < 0) return (qy_class_layout){1, 1, 1};
    return (qy_class_layout){(int64_t)qy_shape_span(shape, 0, axis), shape->dim[axis],
                             (int64_t)qy_shape_span(shape, axis + 1, shape->rank)};
}

static qy_status open_classes(qy_tally *t, qy_error *err) {
    class_tally *c;
    QY_NEW(c, t->arena, 1, err);
    t->state = c;
    const qy_class_layout *labelled = t->labels ? qy_labels_classes(t->labels) : NULL;
    c->output = labelled ? 0 : qy_tally_main_output(t);
    const qy_port *port = &t->model->outputs.at[c->output];
    const qy_value *value = port->value;
    c->holds_classes = !labelled && !qy_is_float(value->dtype);
    c->threshold = qy_is_probability(value) ? 0.5f : 0;
    c->layout = labelled ? *labelled : usual_layout(t->model, &value->shape);
    if (c->holds_classes) c->layout = (qy_class_layout){(int64_t)qy_value_count(value), 1, 1};
    c->n_classes = c->holds_classes ? MOST_CLASSES : QY_MAX(c->layout.classes, 2);
    const int64_t positions = c->layout.outer * c->layout.inner;
    if (labelled) {
        QY_NEW(c->label_classes, t->arena, positions, err);
    } else if (t->labels && qy_labels_cover(t->labels, c->output)) {
        if (c->layout.classes > 1)
            return qy_fail(err, QY_INVALID_DATA,
                           "the labels are values for output '%s'; give a class for each instead",
                           port->name);
        QY_NEW(c->label_values, t->arena, positions, err);
    } else if (t->n_sides == 1) {
        return qy_tally_needs_truth(err);
    }
    for (int side = 0; side < t->n_sides; side++)
        QY_NEW(c->counts[side], t->arena, c->n_classes, err);
    return QY_OK;
}

// Negative where there is none.
static int32_t as_class(float x) { return x >= 0 && x < MOST_CLASSES ? (int32_t)x : -1; }

static int32_t class_at(const class_tally *c, const qy_sample *sample, int side, int64_t position) {
    const float *output = sample->outputs[side][c->output];
    return c->holds_classes ? as_class(output[position])
                            : qy_chosen_class(&c->layout, c->threshold, output, position);
}

static int32_t true_class(const class_tally *c, const qy_sample *sample, int64_t position) {
    if (c->label_classes) return c->label_classes[position];
    if (!c->label_values) return class_at(c, sample, QY_FLOAT, position);
    const float label = c->label_values[position];
    if (!c->holds_classes) return label < 0 ? -1 : label >= 0.5f;
    return label == VOID_PIXEL && c->layout.outer > sample->rows ? -1 : as_class(label);
}

static qy_status add_classes(qy_tally *t, const qy_sample *sample, qy_error *err) {
    class_tally *c = t->state;
    const qy_value *value = t->model->outputs.at[c->output].value;
    if (c->label_classes)
        QY_TRY(qy_labels_read_classes(t->labels, &sample->index, 1, c->label_classes, err));
    if (c->label_values)
        QY_TRY(
            qy_labels_read_values(t->labels, c->output, &sample->index, 1, c->label_values, err));
    const int64_t elements = qy_tally_rows(t, value, sample) * (int64_t)qy_tally_row_size(t, value);
    for (int64_t p = 0; p < elements / QY_MAX(c->layout.classes, 1); p++) {
        const int32_t truth = true_class(c, sample, p);
        for (int side = 0; truth >= 0 && side < t->n_sides; side++) {
            const int32_t chosen = class_at(c, sample, side, p);
            c->counts[side][truth].true_ones++;
            c->counts[side][truth].both += chosen == truth;
            if (chosen >= 0) c->counts[side][chosen].chosen++;
        }
    }
    return QY_OK;
}

static double accuracy(const class_counts *counts, int64_t n_classes) {
    double right = 0, all = 0;
    for (int64_t i = 0; i < n_classes; i++) {
        right += (double)counts[i].both;
        all += (double)counts[i].true_ones;
    }
    return all > 0 ? right / all : NAN;
}

// A class that is neither there nor chosen does not count.
static double mean_iou(const class_counts *counts, int64_t n_classes) {
    double sum = 0, present = 0;
    for (int64_t i = 0; i < n_classes; i++) {
        const int64_t either = counts[i].chosen + counts[i].true_ones - counts[i].both;
        if (either == 0) continue;
        sum += (double)counts[i].both / (double)either;
        present++;
    }
    return present > 0 ? sum / present : NAN;
}

static qy_status finish_classes(qy_tally *t, qy_metric_score *out, qy_error *err) {
    (void)err;
    const class_tally *c = t->state;
    double (*measure)(const class_counts *, int64_t) =
        t->metric->kind == &qy_top1 ? accuracy : mean_iou;
    out->value = measure(c->counts[QY_OURS], c->n_classes);
    if (t->n_sides == 2) out->float_value = measure(c->counts[QY_FLOAT], c->n_classes);
    out->against_float = !c->label_classes && !c->label_values;
    return QY_OK;
}

const qy_metric_kind qy_top1 = {
    "top1", "top-1", "%", "points", false, open_classes, add_classes, finish_classes,
};
const qy_metric_kind qy_mean_iou = {
    "miou", "mean IoU", "%", "points", false, open_classes, add_classes, finish_classes,
};

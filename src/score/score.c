// Accuracy against labels, and SQNR against the float model, in one pass over the samples.
#include "score/score.h"

#include <math.h>

#include "ops/ops.h"
#include "score/columns.h"
#include "score/noise.h"
#include "score/runner.h"

typedef struct {
    qy_runner model, reference;
    qy_trial theirs; // the reference's
    bool compares;
    qy_noise *noise;     // by output
    qy_columns *columns; // by output, of the reference; NULL unless they are checked
    float *got, *want;   // one sample of an output, as floats and in the model's layout

    qy_class_layout classes; // of the model's first output; no classes if it has none
    float threshold;         // between the two classes of a single score
    int32_t *labels;
    int64_t labelled, right, reference_right, compared, agreed;
} scorer;

// True if `last` is `first` with axis 1 moved to the end, ignoring axes of size 1.
static bool is_moved(const qy_shape *first, const qy_shape *last, bool inputs_moved) {
    if (first->rank < 3 || last->rank < 3 || first->dim[1] != last->dim[last->rank - 1])
        return false;
    return !qy_shape_equal(first, last) || (inputs_moved && first->rank == 4);
}

static bool inputs_are_moved(const qy_graph *model, const qy_graph *reference) {
    for (int i = 0; i < QY_MIN(model->inputs.count, reference->inputs.count); i++)
        if (is_moved(&reference->inputs.at[i].value->shape, &model->inputs.at[i].value->shape,
                     false))
            return true;
    return false;
}

// One sample of an output as floats, in `room` if it had to be converted.
static const float *reals(const qy_runner *r, int output, int sample, bool move, float *room) {
    const qy_value *value = r->model->outputs.at[output].value;
    const size_t count = qy_value_count(value);
    const void *data = (const uint8_t *)r->outputs[output] + (size_t)sample * qy_sample_size(value);
    if (!qy_is_float(value->dtype)) {
        qy_load_floats(QY_I64, data, count, room);
        return room;
    }
    if (!move) return data;
    const size_t channels = (size_t)value->shape.dim[1];
    const size_t inner = qy_shape_span(&value->shape, 2, value->shape.rank);
    for (size_t i = 0; i < count; i++) {
        const size_t outer = i / inner / channels, channel = i / inner % channels;
        room[(outer * inner + i % inner) * channels + channel] = ((const float *)data)[i];
    }
    return room;
}

static int32_t chosen_class(const scorer *s, const float *scores, int64_t position) {
    const int64_t inner = s->classes.inner, classes = s->classes.classes;
    const float *at = scores + position / inner * classes * inner + position % inner;
    if (classes == 1) return *at > s->threshold;
    int32_t best = 0;
    for (int32_t c = 1; c < classes; c++)
        if (at[c * inner] > at[best * inner]) best = c;
    return best;
}

static void count_classes(scorer *s, int sample, const float *got, const float *want) {
    const int64_t positions = s->classes.outer * s->classes.inner;
    for (int64_t p = 0; p < positions; p++) {
        const int32_t ours = chosen_class(s, got, p), theirs = want ? chosen_class(s, want, p) : -1;
        const int32_t label = s->labels ? s->labels[sample * positions + p] : 0;
        if (label < 0) continue;
        s->compared += want != NULL;
        s->agreed += ours == theirs;
        s->labelled += s->labels != NULL;
        s->right += ours == label;
        s->reference_right += theirs == label;
    }
}

static void tally(scorer *s) {
    const qy_graph *model = s->model.model, *reference = s->reference.model;
    const bool inputs_moved = s->compares && inputs_are_moved(model, reference);
    for (int output = 0; output < model->outputs.count; output++) {
        const qy_value *value = model->outputs.at[output].value;
        const bool move = s->compares && is_moved(&reference->outputs.at[output].value->shape,
                                                  &value->shape, inputs_moved);
        for (int i = 0; i < s->model.batches.valid; i++) {
            const float *got = reals(&s->model, output, i, false, s->got);
            const float *want = s->compares ? reals(&s->reference, output, i, move, s->want) : NULL;
            if (want) qy_noise_add(&s->noise[output], want, got, qy_value_count(value));
            if (output == 0 && s->classes.classes) count_classes(s, i, got, want);
        }
        if (s->columns && qy_is_float(reference->outputs.at[output].value->dtype))
            qy_columns_add(&s->columns[output], s->reference.outputs[output],
                           (size_t)s->model.batches.valid * qy_value_count(value));
    }
}

static qy_status check_comparable(const qy_graph *model, const qy_graph *reference, qy_error *err) {
    if (model->outputs.count != reference->outputs.count)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "the model has %d outputs and the float model %d; compare a model with the "
                       "one that it was made from",
                       model->outputs.count, reference->outputs.count);
    for (int i = 0; i < model->outputs.count; i++) {
        const qy_value *ours = model->outputs.at[i].value, *theirs = reference->outputs.at[i].value;
        if (qy_value_count(ours) != qy_value_count(theirs))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "output '%s' is %s, and %s in the float model; compare a model with the "
                           "one that it was made from",
                           model->outputs.at[i].name, qy_shape_text(&ours->shape).text,
                           qy_shape_text(&theirs->shape).text);
    }
    return QY_OK;
}

static qy_status find_classes(scorer *s, const qy_trial *trial, qy_arena *scratch, qy_error *err) {
    const qy_value *first = s->model.model->outputs.at[0].value;
    const qy_class_layout *layout = trial->labels ? qy_labels_classes(trial->labels) : NULL;
    s->threshold = qy_is_probability(first) ? 0.5f : 0;
    if (layout) {
        s->classes = *layout;
        QY_NEW(s->labels, scratch, s->model.batches.size * layout->outer * layout->inner, err);
    } else if (first->shape.rank == 2 && first->shape.dim[1] > 1) {
        s->classes = (qy_class_layout){first->shape.dim[0], first->shape.dim[1], 1};
    }
    return QY_OK;
}

static qy_status open_scorer(scorer *s, const qy_graph *model, const qy_graph *reference,
                             qy_feed *reference_feed, const qy_trial *trial, qy_arena *scratch,
                             qy_error *err) {
    size_t largest = 0;
    for (int i = 0; i < model->outputs.count; i++)
        largest = QY_MAX(largest, qy_value_count(model->outputs.at[i].value));
    QY_NEW(s->got, scratch, largest, err);
    QY_NEW(s->want, scratch, largest, err);
    QY_NEW(s->noise, scratch, model->outputs.count, err);
    s->model = (qy_runner){model, trial, .batches.phase = "scoring"};
    QY_TRY(qy_runner_open(&s->model, scratch, err));
    s->compares = reference != NULL;
    if (reference) {
        s->theirs = *trial;
        if (reference_feed) s->theirs.feed = reference_feed;
        QY_TRY(check_comparable(model, reference, err));
        s->reference = (qy_runner){reference, &s->theirs, .batches.size = s->model.batches.size};
        QY_TRY(qy_runner_open(&s->reference, scratch, err));
    }
    if (reference && trial->warnings) {
        QY_NEW(s->columns, scratch, model->outputs.count, err);
        for (int i = 0; i < model->outputs.count; i++)
            QY_TRY(qy_columns_open(reference->outputs.at[i].value, scratch, &s->columns[i], err));
    }
    return find_classes(s, trial, scratch, err);
}

static qy_status run_through(scorer *s, const qy_trial *trial, qy_error *err) {
    while (qy_runner_next(&s->model, err)) {
        if (s->compares && !qy_runner_next(&s->reference, err)) return s->reference.batches.status;
        if (s->labels)
            QY_TRY(qy_labels_read_classes(trial->labels, s->model.batches.current,
                                          s->model.batches.valid, s->labels, err));
        tally(s);
    }
    return s->model.batches.status;
}

static double share(int64_t part, int64_t whole) {
    return whole ? (double)part / (double)whole : NAN;
}

static qy_status sum_up(const scorer *s, qy_arena *arena, qy_score *out, qy_error *err) {
    *out = (qy_score){
        .accuracy = share(s->right, s->labelled),
        .reference_accuracy = s->compares ? share(s->reference_right, s->labelled) : NAN,
        .agreement = share(s->agreed, s->compared),
        .sqnr_db = NAN,
    };
    const int outputs = s->model.model->outputs.count;
    QY_NEW(out->output_sqnr_db, arena, outputs, err);
    for (int i = 0; i < outputs; i++) {
        out->output_sqnr_db[i] = s->compares ? qy_decibels(qy_noise_ratio(&s->noise[i])) : NAN;
        out->sqnr_db = fmin(out->sqnr_db, out->output_sqnr_db[i]);
    }
    return QY_OK;
}

// The elements of a state are not results that anyone reads.
static qy_status check_columns(const scorer *s, const qy_trial *trial, qy_error *err) {
    const qy_graph *model = s->model.model;
    for (int i = 0; s->columns && i < model->outputs.count; i++) {
        bool is_state = false;
        for (int k = 0; k < trial->n_feedback; k++) is_state |= trial->feedback[k].output == i;
        if (!is_state)
            QY_TRY(qy_columns_warn(&s->columns[i], &model->outputs.at[i], trial->warnings, err));
    }
    return QY_OK;
}

qy_status qy_score_model(const qy_graph *model, const qy_graph *reference, qy_feed *reference_feed,
                         const qy_trial *trial, qy_arena *arena, qy_score *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(arena->allocator);
    scorer s = {0};
    qy_status status = open_scorer(&s, model, reference, reference_feed, trial, &scratch, err);
    if (status == QY_OK) status = run_through(&s, trial, err);
    if (status == QY_OK) status = check_columns(&s, trial, err);
    if (status == QY_OK) status = sum_up(&s, arena, out, err);
    qy_arena_destroy(&scratch);
    return status;
}

bool qy_is_probability(const qy_value *value) {
    const qy_node *node = value->producer;
    while (node && (node->op->traits & QY_VIEW || node->op == &qy_op_requantize ||
                    node->op == &qy_op_transpose))
        node = node->in[0]->producer;
    return node && (node->op == &qy_op_softmax || node->op == &qy_op_sigmoid);
}

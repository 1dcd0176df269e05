// Accuracy, SQNR against the float model and the user's metric, in one pass over the samples.
#include "score/score.h"

#include <math.h>

#include "ops/ops.h"
#include "score/columns.h"
#include "score/noise.h"
#include "score/ranking.h"
#include "score/runner.h"

typedef struct {
    qy_runner model, reference;
    qy_trial theirs; // the reference's
    bool compares;
    qy_noise *noise;     // by output
    float (*peaks)[2];   // by feedback and side
    qy_columns *columns; // by output, of the reference; NULL unless they are checked
    // One sample: by side and output, as floats in the model's layout, and room to convert them.
    const float **outputs[2];
    float **rooms[2];
    const void **inputs;
    qy_lines *rankings; // by output
    qy_tally tally;     // without a metric if the trial has none

    qy_class_layout classes; // of the model's first output; no classes if it has none
    float threshold;         // between the two classes of a single score
    int32_t *labels;
    const int64_t *mask; // optional: the batch's, where the classes are tokens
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

static void count_classes(scorer *s, int sample, const float *got, const float *want) {
    const int64_t positions = s->classes.outer * s->classes.inner;
    for (int64_t p = 0; p < positions; p++) {
        const int32_t ours = qy_chosen_class(&s->classes, s->threshold, got, p);
        const int32_t theirs = want ? qy_chosen_class(&s->classes, s->threshold, want, p) : -1;
        const int32_t label = s->labels ? s->labels[sample * positions + p] : 0;
        if (label < 0 || (s->mask && !s->mask[sample * positions + p])) continue;
        s->compared += want != NULL;
        s->agreed += ours == theirs;
        s->labelled += s->labels != NULL;
        s->right += ours == label;
        s->reference_right += theirs == label;
    }
}

// Whether the reference's output must be laid out anew.
static bool needs_moving(const scorer *s, int output) {
    const qy_graph *model = s->model.model, *reference = s->reference.model;
    return s->compares &&
           is_moved(&reference->outputs.at[output].value->shape,
                    &model->outputs.at[output].value->shape, inputs_are_moved(model, reference));
}

static qy_status show_to_metric(scorer *s, int position, qy_error *err) {
    const qy_graph *model = s->model.model;
    const qy_batches *batch = &s->model.batches;
    for (int i = 0; i < model->inputs.count; i++)
        s->inputs[i] = (const uint8_t *)batch->inputs[i] +
                       (size_t)position * qy_sample_size(model->inputs.at[i].value);
    const int64_t index = batch->current[position], each = qy_feed_rows_per_sample(s->tally.feed);
    const qy_sample sample = {index,
                              QY_MIN(each, qy_feed_rows(s->tally.feed) - index * each),
                              s->inputs,
                              {s->outputs[QY_OURS], s->outputs[QY_FLOAT]}};
    return qy_error_at(err, s->tally.metric->kind->add(&s->tally, &sample, err), "--metric %s",
                       s->tally.metric->name);
}

static qy_status tally_sample(scorer *s, int position, qy_error *err) {
    const qy_graph *model = s->model.model;
    const float **got = s->outputs[QY_OURS], **want = s->outputs[QY_FLOAT];
    for (int i = 0; i < model->outputs.count; i++) {
        got[i] = reals(&s->model, i, position, false, s->rooms[QY_OURS][i]);
        if (!s->compares) continue;
        want[i] = reals(&s->reference, i, position, needs_moving(s, i), s->rooms[QY_FLOAT][i]);
        if (s->rankings[i].size)
            qy_noise_add_ranked(&s->noise[i], s->rankings[i], want[i], got[i]);
        else
            qy_noise_add(&s->noise[i], want[i], got[i], qy_value_count(model->outputs.at[i].value));
    }
    for (int i = 0; s->compares && i < s->model.trial->n_feedback; i++) {
        const int output = s->model.trial->feedback[i].output;
        for (int side = QY_OURS; side <= QY_FLOAT; side++)
            for (size_t k = qy_value_count(model->outputs.at[output].value); k-- > 0;)
                s->peaks[i][side] = fmaxf(s->peaks[i][side], fabsf(s->outputs[side][output][k]));
    }
    if (s->classes.classes) count_classes(s, position, got[0], want[0]);
    return s->tally.metric ? show_to_metric(s, position, err) : QY_OK;
}

static qy_status tally_batch(scorer *s, qy_error *err) {
    const int valid = s->model.batches.valid;
    for (int i = 0; i < valid; i++) QY_TRY(tally_sample(s, i, err));
    for (int i = 0; s->columns && i < s->model.model->outputs.count; i++) {
        const qy_value *value = s->reference.model->outputs.at[i].value;
        if (qy_is_float(value->dtype))
            qy_columns_add(&s->columns[i], s->reference.outputs[i],
                           (size_t)valid * qy_value_count(value));
    }
    return QY_OK;
}

static qy_status check_comparable(const qy_graph *model, const qy_graph *reference, qy_error *err) {
    if (model->outputs.count != reference->outputs.count)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "the model has %d outputs and the float model %d; compare a model with the "
                       "one that it was made from, with the same --outputs and --split-outputs",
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
    const qy_graph *reference = s->reference.model;
    const qy_class_layout *layout = trial->labels ? qy_labels_classes(trial->labels) : NULL;
    s->threshold = qy_is_probability(first) ? 0.5f : 0;
    if (layout) {
        s->classes = *layout;
        QY_NEW(s->labels, scratch, s->model.batches.size * layout->outer * layout->inner, err);
    } else if (first->shape.rank == 2 && first->shape.dim[1] > 1 && !s->rankings[0].size) {
        s->classes = (qy_class_layout){first->shape.dim[0], first->shape.dim[1], 1};
    } else if (reference && qy_scores_vocabulary(reference, reference->outputs.at[0].value)) {
        const qy_shape *logits = &reference->outputs.at[0].value->shape;
        s->classes = (qy_class_layout){(int64_t)qy_shape_span(logits, 0, logits->rank - 1),
                                       logits->dim[logits->rank - 1], 1};
        const int mask = qy_find_tokens(s->model.model, (size_t)s->classes.outer).mask;
        if (mask >= 0) s->mask = s->model.batches.inputs[mask];
    }
    return QY_OK;
}

static qy_status make_rooms(scorer *s, qy_arena *scratch, qy_error *err) {
    const qy_graph *model = s->model.model;
    QY_NEW(s->inputs, scratch, model->inputs.count, err);
    for (int side = QY_OURS; side <= QY_FLOAT; side++) {
        const qy_graph *graph = side == QY_OURS ? model : s->reference.model;
        QY_NEW(s->outputs[side], scratch, model->outputs.count, err);
        QY_NEW(s->rooms[side], scratch, model->outputs.count, err);
        for (int i = 0; graph && i < model->outputs.count; i++) {
            const qy_value *value = graph->outputs.at[i].value;
            if (!qy_is_float(value->dtype) || needs_moving(s, i))
                QY_NEW(s->rooms[side][i], scratch, qy_value_count(value), err);
        }
    }
    return QY_OK;
}

static qy_status open_tally(const qy_graph *model, bool compares, const qy_trial *trial,
                            qy_arena *arena, qy_tally *out, qy_error *err) {
    *out = (qy_tally){trial->metric, model,           compares ? 2 : 1,  trial->feed, trial->labels,
                      trial->count,  trial->feedback, trial->n_feedback, arena};
    return trial->metric ? qy_tally_open(out, err) : QY_OK;
}

qy_status qy_check_metric(const qy_graph *model, const qy_trial *trial, qy_error *err) {
    qy_arena scratch = qy_arena_make(model->arena.allocator);
    qy_tally tally;
    const qy_status status = open_tally(model, true, trial, &scratch, &tally, err);
    qy_arena_destroy(&scratch);
    return status;
}

static qy_status open_scorer(scorer *s, const qy_graph *model, const qy_graph *reference,
                             qy_feed *reference_feed, const qy_trial *trial, qy_arena *scratch,
                             qy_error *err) {
    QY_TRY(open_tally(model, reference != NULL, trial, scratch, &s->tally, err));
    QY_NEW(s->noise, scratch, model->outputs.count, err);
    QY_NEW(s->peaks, scratch, trial->n_feedback, err);
    QY_TRY(qy_find_rankings(model, scratch, &s->rankings, err));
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
    QY_TRY(make_rooms(s, scratch, err));
    return find_classes(s, trial, scratch, err);
}

static qy_status run_through(scorer *s, const qy_trial *trial, qy_error *err) {
    while (qy_runner_next(&s->model, err)) {
        if (s->compares && !qy_runner_next(&s->reference, err)) return s->reference.batches.status;
        if (s->labels)
            QY_TRY(qy_labels_read_classes(trial->labels, s->model.batches.current,
                                          s->model.batches.valid, s->labels, err));
        QY_TRY(tally_batch(s, err));
    }
    return s->model.batches.status;
}

static double share(int64_t part, int64_t whole) {
    return whole ? (double)part / (double)whole : NAN;
}

// A state whose range is cut differs from the float model's by design. Any harm that this does
// shows in the outputs that are no states.
static bool is_cut_state(const scorer *s, int output) {
    const qy_trial *trial = s->model.trial;
    if (trial->n_feedback >= s->model.model->outputs.count) return false;
    for (int i = 0; i < trial->n_feedback; i++)
        if (trial->feedback[i].output == output)
            return s->peaks[i][QY_FLOAT] > 2 * s->peaks[i][QY_OURS];
    return false;
}

static qy_status sum_up(scorer *s, qy_arena *arena, qy_score *out, qy_error *err) {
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
        if (s->model.model->outputs.at[i].variable || is_cut_state(s, i)) continue;
        out->sqnr_db = fmin(out->sqnr_db, out->output_sqnr_db[i]);
    }
    out->drop = 100 * (s->labelled ? out->reference_accuracy - out->accuracy : 1 - out->agreement);
    if (!s->tally.metric) return QY_OK;
    QY_TRY(qy_tally_finish(&s->tally, &out->metric, err));
    out->drop = out->metric.drop;
    return QY_OK;
}

// The elements of a state are not results that anyone reads.
static qy_status check_columns(const scorer *s, const qy_trial *trial, qy_error *err) {
    const qy_graph *model = s->model.model;
    for (int i = 0; s->columns && i < model->outputs.count; i++) {
        if (!qy_feeds_back(trial->feedback, trial->n_feedback, i))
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

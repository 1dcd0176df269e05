// Metrics of the angle between an output and its target: the cosine, and the scale-invariant
// signal-to-distortion ratio (Le Roux et al., 2019), which is cos^2 / sin^2 in decibels. Each is a
// mean over the rows of the data, except that SI-SDR takes a stream as one recording.
#include <math.h>

#include "score/noise.h"
#include "score/score.h"

typedef struct {
    double ours, target, product; // sums of squares, and of products
    double total;                 // of the rows that have ended
    int64_t rows;
} angles;

typedef struct {
    int output;
    float *labels; // or NULL
    bool is_stream;
    angles sides[2];
} angle_tally;

static qy_status open_angles(qy_tally *t, qy_error *err) {
    angle_tally *a;
    QY_NEW(a, t->arena, 1, err);
    t->state = a;
    a->output = qy_tally_main_output(t);
    a->is_stream = t->n_feedback > 0 && t->metric->kind == &qy_si_sdr;
    const bool has_classes = t->labels && qy_labels_classes(t->labels);
    if (t->labels && !has_classes && qy_labels_cover(t->labels, a->output))
        QY_NEW(a->labels, t->arena, qy_value_count(t->model->outputs.at[a->output].value), err);
    if (a->labels || t->n_sides == 2) return QY_OK;
    return qy_fail(err, QY_INVALID_ARGUMENT,
                   "needs --labels that are shaped like output '%s', or a float model to compare "
                   "with, as --against",
                   t->model->outputs.at[a->output].name);
}

// A target of zeros has no direction, and is passed over.
static void end_row(const qy_tally *t, angles *s) {
    if (s->target > 0) {
        const double cosine = s->ours > 0 ? s->product / sqrt(s->ours * s->target) : 0;
        const double along = s->product / s->target * s->product;
        const qy_noise distortion = {along, s->ours > 0 ? fmax(s->ours - along, 0) : 1};
        s->total +=
            t->metric->kind == &qy_cosine ? cosine : qy_decibels(qy_noise_ratio(&distortion));
        s->rows++;
    }
    s->ours = s->target = s->product = 0;
}

static void add_products(angles *s, const float *ours, const float *target, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(target[i])) continue;
        s->ours += (double)ours[i] * ours[i];
        s->target += (double)target[i] * target[i];
        s->product += (double)ours[i] * target[i];
    }
}

static qy_status add_angles(qy_tally *t, const qy_sample *sample, qy_error *err) {
    angle_tally *a = t->state;
    const qy_value *value = t->model->outputs.at[a->output].value;
    if (a->labels)
        QY_TRY(qy_labels_read_values(t->labels, a->output, &sample->index, 1, a->labels, err));
    const float *target = a->labels ? a->labels : sample->outputs[QY_FLOAT][a->output];
    const size_t size = qy_tally_row_size(t, value);
    for (int side = 0; side < t->n_sides; side++) {
        for (int64_t row = 0; row < qy_tally_rows(t, value, sample); row++) {
            const size_t at = (size_t)row * size;
            add_products(&a->sides[side], sample->outputs[side][a->output] + at, target + at, size);
            if (!a->is_stream) end_row(t, &a->sides[side]);
        }
    }
    return QY_OK;
}

static double mean_of(const qy_tally *t, angles *s) {
    end_row(t, s);
    return s->rows ? s->total / (double)s->rows : NAN;
}

static qy_status finish_angles(qy_tally *t, qy_metric_score *out, qy_error *err) {
    (void)err;
    angle_tally *a = t->state;
    out->value = mean_of(t, &a->sides[QY_OURS]);
    out->against_float = !a->labels;
    // Beside itself the float model has no distortion, so its SI-SDR is infinite.
    if (a->labels || t->metric->kind == &qy_cosine)
        out->float_value = mean_of(t, &a->sides[QY_FLOAT]);
    return QY_OK;
}

const qy_metric_kind qy_cosine = {
    "cosine", "cosine", "", "points", false, open_angles, add_angles, finish_angles,
};
const qy_metric_kind qy_si_sdr = {
    "si-sdr", "SI-SDR", "dB", "dB", false, open_angles, add_angles, finish_angles,
};

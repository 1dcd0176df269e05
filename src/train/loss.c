#include "train/loss.h"

#include <math.h>
#include <string.h>

#include "score/noise.h"

// Cross-entropy is taken on logits: probabilities on an 8-bit grid are too coarse for a logarithm.
static qy_value *logits_behind(qy_value *scores, bool *independent) {
    qy_value *each = qy_input_behind(scores, &qy_op_sigmoid);
    *independent |= each != scores;
    return each != scores ? each : qy_input_behind(scores, &qy_op_softmax);
}

static qy_term term_for(const qy_job *job, int port) {
    const qy_loss_kind kind = job->options.loss;
    if (!job->labels || kind == QY_LOSS_DISTILL) return QY_TERM_TEACHER;
    if (port == 0 && qy_labels_classes(job->labels) && kind != QY_LOSS_MSE &&
        job->model->outputs.at[0].value->dtype == QY_F32)
        return QY_TERM_CLASSES;
    if (qy_labels_cover(job->labels, port) && kind != QY_LOSS_CE) return QY_TERM_VALUES;
    return kind == QY_LOSS_DEFAULT ? QY_TERM_TEACHER : QY_TERM_NONE;
}

static qy_status choose_terms(qy_loss *loss, qy_error *err) {
    const qy_job *job = &loss->fit->job;
    const qy_loss_kind kind = job->options.loss;
    if (!job->labels && (kind == QY_LOSS_CE || kind == QY_LOSS_MSE))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "this loss needs labels; give --labels, or use --loss distill");
    if (loss->results.values.count == 0)
        return qy_fail(
            err, QY_UNSUPPORTED,
            "the model has no float output to train on; name earlier tensors with --outputs");
    for (int i = 0; i < loss->results.values.count; i++) {
        loss->terms[i] = term_for(job, loss->results.ports.at[i]);
        loss->n_terms += loss->terms[i] != QY_TERM_NONE;
        loss->has_teacher |= loss->terms[i] == QY_TERM_TEACHER;
    }
    if (loss->n_terms == 0)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%s",
                       kind == QY_LOSS_CE
                           ? "--loss ce needs class labels, and these are values; use --loss mse"
                           : "--loss mse needs labels of an output's shape, and these are classes; "
                             "use --loss ce");
    loss->teacher_share = loss->terms[0] == QY_TERM_CLASSES && kind == QY_LOSS_DEFAULT ? 0.5f : 0;
    loss->has_teacher |= loss->teacher_share > 0 || loss->n_terms > 1;
    return QY_OK;
}

static qy_status prepare_classes(qy_loss *loss, qy_arena *arena, qy_error *err) {
    const qy_class_layout *layout = qy_labels_classes(loss->fit->job.labels);
    qy_value **ours = loss->results.values.at, **theirs = loss->teacher_results.values.at;
    loss->independent = layout->classes == 1;
    *ours = logits_behind(*ours, &loss->independent);
    *theirs = logits_behind(*theirs, &loss->independent);
    QY_NEW(loss->classes, arena, loss->batch * layout->outer * layout->inner, err);
    QY_NEW(loss->target, arena, 2 * layout->classes, err);
    return QY_OK;
}

// A softmax is flat for all samples but the few in doubt, so its logits teach more, and judge
// better.
static void distil_logits(qy_value **ours, qy_value **theirs) {
    qy_value *our_logits = qy_input_behind(*ours, &qy_op_softmax);
    qy_value *their_logits = qy_input_behind(*theirs, &qy_op_softmax);
    if (our_logits == *ours || their_logits == *theirs) return;
    *ours = our_logits;
    *theirs = their_logits;
}

qy_status qy_loss_create(qy_fit *fit, int batch, qy_arena *arena, qy_loss *out, qy_error *err) {
    *out = (qy_loss){.fit = fit, .batch = batch};
    QY_TRY(qy_find_judged(fit->graph, arena, &out->results, err));
    QY_TRY(qy_find_judged(fit->job.model, arena, &out->teacher_results, err));
    const int count = out->results.values.count;
    QY_NEW(out->terms, arena, count, err);
    QY_NEW(out->power, arena, count, err);
    QY_TRY(choose_terms(out, err));
    if (out->terms[0] == QY_TERM_CLASSES) QY_TRY(prepare_classes(out, arena, err));
    for (int i = 0; i < count; i++)
        if (out->terms[i] == QY_TERM_TEACHER)
            distil_logits(&out->results.values.at[i], &out->teacher_results.values.at[i]);
    size_t largest = 0;
    for (int i = 0; i < count; i++)
        if (out->terms[i] == QY_TERM_VALUES)
            largest = QY_MAX(largest, qy_value_count(out->results.values.at[i]));
    QY_NEW(out->values, arena, (size_t)batch * largest, err);
    return out->has_teacher
               ? qy_teacher_open(fit, &out->teacher_results, batch, arena, &out->teacher, err)
               : QY_OK;
}

qy_status qy_loss_calibrate(qy_loss *loss, qy_run *run, qy_error *err) {
    qy_samples *samples = &loss->fit->samples;
    const bool relative = loss->n_terms > 1 || loss->terms[0] == QY_TERM_TEACHER;
    const int64_t total = relative ? QY_MIN(samples->n_calibration, 64) : 0;
    for (int64_t done = 0; done < total; done += loss->batch) {
        const int count = (int)QY_MIN(loss->batch, total - done);
        QY_TRY(qy_samples_load(samples, samples->order + done, count, loss->batch, run, err));
        QY_TRY(qy_teacher_run(&loss->teacher, run, samples->order + done, count, err));
        for (int i = 0; i < loss->results.values.count; i++) {
            const size_t elements = qy_value_count(loss->results.values.at[i]);
            qy_noise noise = {0};
            qy_noise_add(&noise, loss->teacher.outputs[i], loss->teacher.outputs[i],
                         (size_t)count * elements);
            loss->power[i] += noise.signal / (double)total / (double)QY_MAX(elements, 1);
        }
    }
    for (int i = 0; i < loss->results.values.count; i++)
        if (loss->power[i] < 1e-20) loss->power[i] = 1;
    return QY_OK;
}

// The scores of one position lie `stride` apart. Returns the logarithm of the softmax's divisor.
static float to_probabilities(const float *logits, int64_t stride, int64_t classes,
                              bool independent, float *p) {
    if (independent) {
        for (int64_t c = 0; c < classes; c++) p[c] = 1 / (1 + expf(-logits[c * stride]));
        return 0;
    }
    float top = logits[0], sum = 0;
    for (int64_t c = 1; c < classes; c++) top = fmaxf(top, logits[c * stride]);
    for (int64_t c = 0; c < classes; c++) sum += p[c] = expf(logits[c * stride] - top);
    for (int64_t c = 0; c < classes; c++) p[c] /= sum;
    return top + logf(sum);
}

// Of one position, whose first score is element `at`.
static double cross_entropy(const qy_loss *loss, const qy_class_layout *layout, const float *logits,
                            size_t at, int32_t label, float *grad, float weight) {
    const int64_t classes = layout->classes, stride = layout->inner;
    float *target = loss->target, *p = target + classes;
    if (loss->teacher_share > 0)
        to_probabilities(loss->teacher.outputs[0] + at, stride, classes, loss->independent, target);
    const float divisor = to_probabilities(logits + at, stride, classes, loss->independent, p);
    double sum = 0;
    for (int64_t c = 0; c < classes; c++) {
        const float hard = (float)(classes == 1 ? label : label == c),
                    x = logits[at + (size_t)(c * stride)];
        const float t = (1 - loss->teacher_share) * hard + loss->teacher_share * target[c];
        sum +=
            loss->independent ? fmaxf(x, 0) + log1pf(expf(-fabsf(x))) - t * x : t * (divisor - x);
        if (grad) grad[at + (size_t)(c * stride)] = weight * (p[c] - t);
    }
    return sum;
}

static double class_term(const qy_loss *loss, const float *logits, int count, float *grad,
                         double weight) {
    const qy_class_layout *layout = qy_labels_classes(loss->fit->job.labels);
    const int64_t positions = layout->outer * layout->inner;
    double sum = 0;
    for (int64_t i = 0; i < count * positions; i++) {
        if (loss->classes[i] < 0) continue;
        const int64_t at = i / layout->inner * layout->classes * layout->inner + i % layout->inner;
        sum += cross_entropy(loss, layout, logits, (size_t)at, loss->classes[i], grad,
                             (float)(weight / (double)positions));
    }
    return sum / (double)positions;
}

static double squared_term(const float *got, const float *want, size_t count, double factor,
                           float *grad, double weight) {
    if (grad) qy_noise_gradient(want, got, count, (float)(factor * weight), grad);
    qy_noise noise = {0};
    qy_noise_add(&noise, want, got, count);
    return factor * noise.error;
}

static qy_status add_term(qy_loss *loss, qy_run *run, const qy_batch *batch, int i, double *sum,
                          qy_error *err) {
    qy_labels *labels = loss->fit->job.labels;
    const size_t elements = qy_value_count(loss->results.values.at[i]);
    const float *got = qy_run_output(run, i), *want = loss->values;
    const double weight = batch->grad_weight / loss->n_terms;
    float *grad = weight > 0 ? qy_run_output_grad(run, i) : NULL;
    if (grad) memset(grad, 0, (size_t)loss->batch * elements * sizeof *grad);
    switch (loss->terms[i]) {
    case QY_TERM_NONE: return QY_OK;
    case QY_TERM_CLASSES:
        QY_TRY(qy_labels_read_classes(labels, batch->samples, batch->count, loss->classes, err));
        *sum += class_term(loss, got, batch->count, grad, weight) / loss->n_terms;
        return QY_OK;
    case QY_TERM_VALUES:
        QY_TRY(qy_labels_read_values(labels, loss->results.ports.at[i], batch->samples,
                                     batch->count, loss->values, err));
        break;
    case QY_TERM_TEACHER: want = loss->teacher.outputs[i]; break;
    }
    const double factor = 1 / (loss->power[i] * (double)QY_MAX(elements, 1));
    *sum += squared_term(got, want, (size_t)batch->count * elements, factor, grad, weight) /
            loss->n_terms;
    return QY_OK;
}

qy_status qy_loss_evaluate(qy_loss *loss, qy_run *run, const qy_batch *batch, double *sum,
                           qy_error *err) {
    if (loss->has_teacher)
        QY_TRY(qy_teacher_run(&loss->teacher, run, batch->augmented ? NULL : batch->samples,
                              batch->count, err));
    *sum = 0;
    for (int i = 0; i < loss->results.values.count; i++)
        QY_TRY(add_term(loss, run, batch, i, sum, err));
    return QY_OK;
}

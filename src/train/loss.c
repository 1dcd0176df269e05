#include "train/loss.h"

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
    if (port < 0) return kind == QY_LOSS_DEFAULT ? QY_TERM_TEACHER : QY_TERM_NONE;
    if (port == 0 && qy_labels_classes(job->labels) && kind != QY_LOSS_MSE &&
        job->model->outputs.at[0].value->dtype == QY_F32)
        return QY_TERM_CLASSES;
    if (qy_labels_cover(job->labels, port) && kind != QY_LOSS_CE) return QY_TERM_VALUES;
    return kind == QY_LOSS_DEFAULT ? QY_TERM_TEACHER : QY_TERM_NONE;
}

static int64_t last_size(const qy_value *value) {
    return value->shape.rank ? value->shape.dim[value->shape.rank - 1] : 1;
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
    for (int i = 0; i < count; i++) {
        if (out->terms[i] != QY_TERM_TEACHER) continue;
        qy_value **theirs = &out->teacher_results.values.at[i];
        distil_logits(&out->results.values.at[i], theirs);
        if (qy_scores_vocabulary(fit->job.model, *theirs)) out->terms[i] = QY_TERM_TOKENS;
    }
    QY_NEW(out->values, arena, count, err);
    QY_NEW(out->batches, arena, count, err);
    QY_NEW(out->sums, arena, count, err);
    for (int i = 0; i < count; i++)
        if (out->terms[i] == QY_TERM_VALUES)
            QY_NEW(out->values[i], arena, batch * qy_value_count(out->results.values.at[i]), err);
    return out->has_teacher
               ? qy_teacher_open(fit, &out->teacher_results, batch, arena, &out->teacher, err)
               : QY_OK;
}

qy_status qy_loss_calibrate(qy_loss *loss, qy_run *run, qy_arena *arena, qy_error *err) {
    const qy_samples *samples = &loss->fit->samples;
    const bool relative = loss->n_terms > 1 || loss->terms[0] == QY_TERM_TEACHER;
    const int64_t total = relative ? QY_MIN(samples->n_calibration, 64) : 0;
    qy_batches b = qy_samples_batches(samples, 0, total, loss->batch, run);
    QY_TRY(qy_batches_open(&b, arena, err));
    while (qy_next_batch(&b, err)) {
        QY_TRY(qy_teacher_run(&loss->teacher, run, b.current, b.valid, err));
        for (int i = 0; i < loss->results.values.count; i++) {
            const size_t elements = qy_value_count(loss->results.values.at[i]);
            qy_noise noise = {0};
            qy_noise_add(&noise, loss->teacher.outputs[i], loss->teacher.outputs[i],
                         (size_t)b.valid * elements);
            loss->power[i] += noise.signal / (double)total / (double)QY_MAX(elements, 1);
        }
    }
    for (int i = 0; i < loss->results.values.count; i++)
        if (loss->power[i] < 1e-20) loss->power[i] = 1;
    return b.status;
}

static void emit_term(const qy_loss *loss, qy_program *program, int i, qy_slot got, qy_slot grad) {
    const size_t elements = qy_value_count(loss->results.values.at[i]),
                 all = loss->batch * elements;
    const bool taught = loss->terms[i] == QY_TERM_TEACHER || loss->terms[i] == QY_TERM_TOKENS ||
                        (loss->terms[i] == QY_TERM_CLASSES && loss->teacher_share > 0);
    const float *target = taught ? loss->teacher.outputs[i] : loss->values[i];
    qy_slot slots[] = {got,        QY_MIRROR(program, target, all, QY_FED),
                       QY_NO_SLOT, QY_MIRROR(program, &loss->batches[i], 1, QY_FED),
                       grad,       QY_MIRROR(program, &loss->sums[i], 1, QY_RETURNED)};
    qy_loss_descriptor d = {loss->batch, (int64_t)elements, 1, 1};
    qy_kernel_id kernel = QY_KERNEL_SQUARED_ERROR;
    if (loss->terms[i] == QY_TERM_CLASSES) {
        const qy_class_layout *layout = qy_labels_classes(loss->fit->job.labels);
        kernel = QY_KERNEL_CROSS_ENTROPY;
        d = (qy_loss_descriptor){loss->batch,   layout->outer,     layout->classes,
                                 layout->inner, loss->independent, loss->teacher_share};
        slots[2] = QY_MIRROR(program, loss->classes, d.samples * d.outer * d.inner, QY_FED);
    } else if (loss->terms[i] == QY_TERM_TOKENS) {
        const int64_t words = last_size(loss->results.values.at[i]);
        kernel = QY_KERNEL_CROSS_ENTROPY;
        d = (qy_loss_descriptor){loss->batch, (int64_t)elements / words, words, 1,
                                 .teacher_share = 1};
    }
    qy_emit(program, kernel, &d, sizeof d, slots, QY_COUNT(slots));
}

void qy_emit_loss(const qy_loss *loss, qy_program *program, const qy_slot *outputs,
                  const qy_slot *grads) {
    for (int i = 0; i < loss->results.values.count; i++) {
        const size_t size = loss->batch * qy_sample_size(loss->results.values.at[i]);
        if (loss->terms[i] != QY_TERM_NONE)
            emit_term(loss, program, i, outputs[i], grads[i]);
        else if (grads[i])
            QY_EMIT(program, CLEAR, &size, grads[i]);
    }
}

// What a term's sum over a sample is divided by.
static double divisor_of(const qy_loss *loss, int i) {
    const qy_value *result = loss->results.values.at[i];
    const double elements = (double)QY_MAX(qy_value_count(result), 1);
    if (loss->terms[i] == QY_TERM_TOKENS) return elements / (double)last_size(result);
    if (loss->terms[i] != QY_TERM_CLASSES) return loss->power[i] * elements;
    const qy_class_layout *layout = qy_labels_classes(loss->fit->job.labels);
    return (double)(layout->outer * layout->inner);
}

qy_status qy_loss_load(qy_loss *loss, qy_run *run, const qy_batch *batch, qy_error *err) {
    qy_labels *labels = loss->fit->job.labels;
    if (loss->has_teacher)
        QY_TRY(qy_teacher_run(&loss->teacher, run, batch->augmented ? NULL : batch->samples,
                              batch->count, err));
    for (int i = 0; i < loss->results.values.count; i++) {
        const double weight = batch->grad_weight / loss->n_terms / divisor_of(loss, i);
        loss->batches[i] = (qy_loss_batch){batch->count, (float)weight};
        if (loss->terms[i] == QY_TERM_CLASSES)
            QY_TRY(
                qy_labels_read_classes(labels, batch->samples, batch->count, loss->classes, err));
        if (loss->terms[i] == QY_TERM_VALUES)
            QY_TRY(qy_labels_read_values(labels, loss->results.ports.at[i], batch->samples,
                                         batch->count, loss->values[i], err));
    }
    return QY_OK;
}

double qy_loss_sum(const qy_loss *loss) {
    double sum = 0;
    for (int i = 0; i < loss->results.values.count; i++)
        sum += loss->sums[i].loss / divisor_of(loss, i) / loss->n_terms;
    return sum;
}

// Chooses the samples to score on, and moves the scores into a report.
#include "api/measure.h"

#define PROFILE_SAMPLES 64

qy_status qy_plan_trial(const qy_job *job, const qy_dataset *set, int64_t most, qy_trial *out,
                        qy_error *err) {
    const int64_t available = qy_feed_samples(set->feed);
    *out = (qy_trial){.feed = set->feed,
                      .labels = set->labels,
                      .count = most > 0 ? QY_MIN(most, available) : available,
                      .feedback = set->feedback,
                      .n_feedback = set->n_feedback,
                      .threads = job->options.threads,
                      .backend = job->options.backend,
                      .progress = job->progress,
                      .metric = set->metric};
    if (out->count == available || out->n_feedback > 0) return QY_OK;
    int64_t *samples;
    QY_NEW(samples, job->arena, out->count, err);
    const double stride = (double)available / (double)out->count;
    for (int64_t i = 0; i < out->count; i++) samples[i] = (int64_t)(((double)i + 0.5) * stride);
    out->samples = samples;
    return QY_OK;
}

// A model with a fixed batch takes several rows as one sample, and the last sample may be short.
static int64_t rows_of(const qy_trial *trial) {
    const int64_t each = qy_feed_rows_per_sample(trial->feed), all = qy_feed_rows(trial->feed);
    int64_t rows = 0;
    for (int64_t i = 0; i < trial->count; i++)
        rows += QY_MIN(each, all - each * (trial->samples ? trial->samples[i] : i));
    return rows;
}

qy_status qy_measure_scores(const qy_job *job, const qy_measurement *m, qy_report *report,
                            qy_error *err) {
    qy_trial trial;
    QY_TRY(qy_plan_trial(job, m->set, m->most_samples, &trial, err));
    if (m->samples) trial.samples = m->samples;
    if (m->follows_float) trial.warnings = job->warnings;
    qy_score score;
    QY_TRY(
        qy_score_model(m->model, m->reference, m->reference_feed, &trial, job->arena, &score, err));
    double *figures = report->figures;
    figures[QY_ACCURACY] = score.accuracy;
    figures[QY_FLOAT_ACCURACY] = score.reference_accuracy;
    figures[QY_AGREEMENT] = score.agreement;
    figures[QY_SQNR_DB] = score.sqnr_db;
    figures[QY_SAMPLES] = (double)rows_of(&trial);
    for (int i = 0; m->reference && i < report->outputs.count; i++)
        report->outputs.at[i].sqnr_db = score.output_sqnr_db[i];
    if (trial.metric) QY_TRY(qy_report_metric(report, trial.metric, &score.metric, err));
    const double of_float = m->reference ? score.metric.float_value : score.metric.value;
    if (trial.metric && score.metric.head && of_float == 0)
        QY_TRY(qy_warn(job->warnings, err,
                       "the %s finds none of the labelled boxes, so the mAP says nothing; check "
                       "the preprocessing, the labels and --head",
                       m->reference ? "float model" : "model"));
    report->scored_on = qy_strdup(report->arena, m->set->origin->name);
    return report->scored_on ? QY_OK : qy_no_memory(err);
}

qy_status qy_measure_layers(const qy_job *job, const qy_measurement *m, qy_report *report,
                            qy_error *err) {
    if (!job->task->report && !job->task->layers) return QY_OK;
    report->lists_layers = job->task->layers;
    qy_trial trial;
    const int64_t most =
        m->most_samples > 0 ? QY_MIN(m->most_samples, PROFILE_SAMPLES) : PROFILE_SAMPLES;
    QY_TRY(qy_plan_trial(job, m->set, most, &trial, err));
    if (m->samples) trial.samples = m->samples;
    trial.labels = NULL;
    if (!m->reference_feed)
        QY_TRY(
            qy_profile_layers(m->model, m->reference, &trial, report->arena, &report->layers, err));
    if (report->layers.count > 0) return QY_OK;
    return qy_warn(job->warnings, err,
                   "there is no error by layer: no quantized tensor has the name and the layout of "
                   "one in the float model");
}

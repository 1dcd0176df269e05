#include "api/holdout.h"

#include "api/quantize.h"

// An SQNR needs fewer samples than an accuracy does.
enum { FEWEST_SCORED = 8, SCORED_FOR_SQNR = 128, SCORED_FOR_ACCURACY = 512 };
// Samples are plenty from half the usual number on. Below that, two fits take no longer than a
// usual one, and holding an eighth back cost an autoencoder (32 samples) and PP-OCR's classifier
// (66) over 2 dB.
enum { PLENTY = QY_USUAL_SAMPLES / 2, FEWEST_HELD = 4, MOST_HELD = 64 };
// Rounding a larger model's weights takes too long to do twice, however few the samples.
#define MOST_REFITTED_BYTES (INT64_C(64) << 20)

static bool has_eval(const qy_job *job) { return job->scored->feed != job->feed; }

// Training holds out samples of its own, a goal is promised on all of --data, a stream is scored
// whole, and --samples is the user's decision.
static bool may_split(const qy_job *job) {
    return !has_eval(job) && !job->options.train && !qy_job_has_goal(job) && !job->n_feedback &&
           !job->task->fit.samples;
}

static int64_t samples_to_hold_back(const qy_job *job) {
    const int64_t count = qy_feed_samples(job->feed);
    if (!may_split(job) || count < PLENTY) return 0;
    return QY_MIN(count / 8, qy_job_is_quick(job) ? MOST_HELD / 2 : MOST_HELD);
}

static int64_t samples_to_cross_validate(const qy_job *job) {
    const int64_t count = qy_feed_samples(job->feed);
    const bool is_cheap = job->options.effort != QY_EFFORT_BEST &&
                          4 * count <= qy_affordable(job->model) &&
                          qy_graph_weight_bytes(job->model) <= MOST_REFITTED_BYTES;
    return may_split(job) && is_cheap && count < PLENTY && count / 4 >= FEWEST_HELD ? count / 4 : 0;
}

void qy_hold_samples_back(qy_job *job) {
    const int64_t held = samples_to_hold_back(job);
    if (held) job->options.samples = QY_MIN(qy_feed_samples(job->feed) - held, QY_USUAL_SAMPLES);
}

// So few that scoring costs less than calibrating did.
static int64_t samples_to_score(const qy_job *job) {
    const int64_t asked = job->task->fit.samples ? job->task->fit.samples : QY_USUAL_SAMPLES;
    const int64_t calibrated = QY_MIN(asked, qy_feed_samples(job->feed));
    if (qy_job_is_quick(job)) return QY_CLAMP(calibrated / 16, FEWEST_SCORED, SCORED_FOR_SQNR);
    if (job->labels || (job->metric && job->metric->boxes) || qy_job_has_goal(job))
        return QY_CLAMP(asked, 32, SCORED_FOR_ACCURACY);
    return QY_MIN(QY_CLAMP(calibrated / 4, 32, SCORED_FOR_SQNR),
                  QY_MAX(qy_affordable(job->model), FEWEST_SCORED));
}

qy_status qy_choose_scored(const qy_job *job, const qy_fit *fit, qy_measurement *m,
                           qy_report *report, qy_error *err) {
    *m = (qy_measurement){.set = job->scored, .reference = job->scored->model};
    m->follows_float =
        fit && (!job->options.train || !job->labels || job->options.loss == QY_LOSS_DISTILL);
    report->scored_on_fitted = !has_eval(job);
    // A stream's error builds up in its state, so its first samples alone would flatter it.
    if (has_eval(job) || job->n_feedback) return QY_OK;
    m->most_samples = samples_to_score(job);
    if (!fit) return QY_OK;

    // Calibration takes from the front of the fit's order, and training leaves out its back.
    const qy_samples *all = &fit->samples;
    const int64_t uncalibrated = all->count - all->n_calibration;
    const int64_t spare = job->options.train ? all->n_held : uncalibrated;
    const int64_t refitted = samples_to_cross_validate(job);
    if (!refitted && spare < FEWEST_HELD) return QY_OK;
    m->most_samples = QY_MAX(m->most_samples, samples_to_hold_back(job));
    m->most_samples = refitted ? refitted : QY_MIN(m->most_samples, spare);
    report->cross_validated = refitted > 0;
    report->scored_on_fitted = !refitted && m->most_samples > uncalibrated;
    m->samples = qy_duplicate(job->arena, all->order + all->count - m->most_samples,
                              (size_t)m->most_samples * sizeof *all->order);
    return m->samples ? QY_OK : qy_no_memory(err);
}

// The same seed gives the same order, so this fit stops short of the scored samples.
qy_status qy_fit_without_scored(const qy_job *job, qy_measurement *m, qy_error *err) {
    qy_job second = *job;
    second.options.samples = qy_feed_samples(job->feed) - m->most_samples;
    second.warnings = NULL;
    qy_fit *fit;
    qy_graph *frozen = NULL;
    qy_status status = qy_fit_create(&second, &fit, err);
    if (status == QY_OK) status = qy_fit_calibrate(fit, err);
    if (status == QY_OK) status = qy_fit_freeze(fit, &frozen, err);
    qy_fit_destroy(fit);
    m->model = frozen;
    return status == QY_OK ? qy_keep_graph(job->arena, frozen, err) : status;
}

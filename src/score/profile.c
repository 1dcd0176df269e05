// Per-layer error: runs a frozen model beside its float model, and compares tensors of one name.
#include <math.h>

#include "base/map.h"
#include "score/noise.h"
#include "score/runner.h"

enum { MOST_SAMPLES = 64 };

typedef struct {
    qy_layer_profiles *profiles;
    QY_LIST(qy_value *) ours, theirs;
    qy_noise *noise;
    qy_run *model, *reference;
    void **inputs;
} profiler;

static qy_status pair_up(profiler *p, const qy_graph *model, const qy_graph *reference,
                         qy_arena *arena, qy_arena *scratch, qy_error *err) {
    qy_map by_name = {0};
    for (int i = 0; i < reference->values.count; i++) {
        qy_value *value = reference->values.at[i];
        if (value->source == QY_SAMPLED && value->dtype == QY_F32 && *value->name)
            QY_TRY(qy_map_put(&by_name, scratch, value->name, value, err));
    }
    for (int i = 0; i < model->values.count; i++) {
        qy_value *value = model->values.at[i], *namesake = qy_map_get(&by_name, value->name);
        if (!value->grid || value->source != QY_SAMPLED || !namesake ||
            !qy_shape_equal(&value->shape, &namesake->shape))
            continue;
        QY_TRY(qy_map_put(&by_name, scratch, namesake->name, NULL, err));
        QY_PUSH(p->ours, scratch, err, value);
        QY_PUSH(p->theirs, scratch, err, namesake);
        QY_PUSH(*p->profiles, arena, err, (qy_layer_profile){.value = value});
    }
    return QY_OK;
}

static void widen(qy_layer_profile *profile, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(x[i])) continue;
        profile->lo = QY_MIN(profile->lo, x[i]);
        profile->hi = QY_MAX(profile->hi, x[i]);
    }
}

static void count_into_bins(qy_layer_profile *profile, const float *x, size_t count) {
    const double width = fmax((double)profile->hi - profile->lo, 1e-30) / QY_PROFILE_BINS;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(x[i])) continue;
        const double bin = ((double)x[i] - profile->lo) / width;
        profile->counts[(int)QY_CLAMP(bin, 0, QY_PROFILE_BINS - 1)]++;
    }
}

static qy_status run_sample(const profiler *p, qy_run *run, int n_inputs, const qy_trial *trial,
                            int64_t at, qy_error *err) {
    const int64_t sample = trial->samples ? trial->samples[at] : at;
    for (int i = 0; i < n_inputs; i++) p->inputs[i] = qy_run_input(run, i);
    QY_TRY(qy_feed_read(trial->feed, &sample, 1, p->inputs, err));
    return qy_run_forward(run, &(qy_forward_options){0}, err);
}

// The float model runs twice: a histogram's bins need its range first.
static qy_status measure(profiler *p, int n_inputs, const qy_trial *trial, qy_error *err) {
    const int64_t count = QY_MIN(trial->count, MOST_SAMPLES);
    for (int64_t at = 0; at < count; at++) {
        QY_TRY(run_sample(p, p->reference, n_inputs, trial, at, err));
        for (int i = 0; i < p->ours.count; i++)
            widen(&p->profiles->at[i], qy_run_output(p->reference, i),
                  qy_value_count(p->ours.at[i]));
    }
    for (int64_t at = 0; at < count; at++) {
        QY_TRY(run_sample(p, p->reference, n_inputs, trial, at, err));
        QY_TRY(run_sample(p, p->model, n_inputs, trial, at, err));
        for (int i = 0; i < p->ours.count; i++) {
            const float *want = qy_run_output(p->reference, i);
            const size_t elements = qy_value_count(p->ours.at[i]);
            count_into_bins(&p->profiles->at[i], want, elements);
            qy_noise_add(&p->noise[i], want, qy_run_output(p->model, i), elements);
        }
        QY_TRY(qy_progress_report(&trial->progress, "profiling", at + 1, count, err));
    }
    for (int i = 0; i < p->ours.count; i++)
        p->profiles->at[i].sqnr_db = qy_decibels(qy_noise_ratio(&p->noise[i]));
    return QY_OK;
}

static qy_status profile(const qy_graph *model, const qy_graph *reference, const qy_trial *trial,
                         qy_arena *arena, qy_arena *scratch, qy_layer_profiles *out,
                         qy_error *err) {
    profiler p = {.profiles = out};
    if (model->inputs.count != reference->inputs.count) return QY_OK;
    for (int i = 0; i < model->inputs.count; i++) // one feed must serve both
        if (!qy_shape_equal(&model->inputs.at[i].value->shape,
                            &reference->inputs.at[i].value->shape))
            return QY_OK;
    QY_TRY(pair_up(&p, model, reference, arena, scratch, err));
    if (p.ours.count == 0) return QY_OK;

    QY_NEW(p.noise, scratch, p.ours.count, err);
    QY_NEW(p.inputs, scratch, model->inputs.count, err);
    qy_run_config config = {model, .samples = 1, .threads = trial->threads, .to = p.ours.at,
                            .n_to = p.ours.count};
    QY_TRY(qy_run_open(&config, scratch, &p.model, err));
    config.graph = reference;
    config.to = p.theirs.at;
    QY_TRY(qy_run_open(&config, scratch, &p.reference, err));
    return measure(&p, model->inputs.count, trial, err);
}

qy_status qy_profile_layers(const qy_graph *model, const qy_graph *reference, const qy_trial *trial,
                            qy_arena *arena, qy_layer_profiles *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(arena->allocator);
    *out = (qy_layer_profiles){0};
    const qy_status status = profile(model, reference, trial, arena, &scratch, out, err);
    qy_arena_destroy(&scratch);
    return status;
}

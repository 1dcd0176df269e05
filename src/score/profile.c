// Per-layer error: runs a frozen model beside its float model, and compares tensors of one name.
// One feed serves both, so their inputs must be alike.
//
// Equalization multiplies each channel of a tensor by a gain that no file records, and marks its
// name. The gains are recovered here by least squares, and the float tensor is scaled to match.
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "plan/kinds.h"
#include "score/noise.h"
#include "score/runner.h"

static const char equalized[] = ".equalized";

typedef struct {
    double product, power; // sums of ours * theirs, and of theirs squared
} channel;

typedef struct {
    qy_layer_profile *profile;
    size_t count;
    channel *channels; // along axis 1; NULL unless it was equalized
    qy_range telling;  // its readers cannot tell values beyond these apart
    qy_noise noise;
} pair;

// One of the two models.
typedef struct {
    const qy_graph *graph;
    QY_LIST(qy_value *) watched;
    qy_runner runner;
} side;

typedef struct {
    const qy_trial *trial;
    side ours, theirs;
    pair *pairs;
    int n_pairs;
    float *scaled; // room for the largest tensor
} profiler;

static qy_status pair_up(profiler *p, qy_arena *scratch, qy_error *err) {
    qy_map by_name = {0};
    for (int i = 0; i < p->theirs.graph->values.count; i++) {
        qy_value *value = p->theirs.graph->values.at[i];
        if (value->source == QY_SAMPLED && value->dtype == QY_F32 && *value->name)
            QY_TRY(qy_map_put(&by_name, scratch, value->name, value, err));
    }
    for (int i = 0; i < p->ours.graph->values.count; i++) {
        qy_value *value = p->ours.graph->values.at[i];
        if (!value->grid || value->source != QY_SAMPLED) continue;
        const size_t mark = qy_has_extension(value->name, equalized) ? strlen(equalized) : 0;
        const char *name = qy_strndup(scratch, value->name, strlen(value->name) - mark);
        if (!name) return qy_no_memory(err);
        qy_value *namesake = qy_map_get(&by_name, name);
        if (!namesake || !qy_shape_equal(&value->shape, &namesake->shape)) continue;
        QY_TRY(qy_map_put(&by_name, scratch, namesake->name, NULL, err));
        QY_PUSH(p->ours.watched, scratch, err, value);
        QY_PUSH(p->theirs.watched, scratch, err, namesake);
    }
    p->n_pairs = p->ours.watched.count;
    return QY_OK;
}

// A range rightly stops at 0 before a ReLU, say, so what it cuts off there is no error.
static qy_range find_telling(const qy_graph *graph, const qy_value *value, int bits) {
    qy_range hull = {INFINITY, -INFINITY};
    for (const qy_use *use = value->uses; use; use = use->next) {
        const qy_range seen = qy_saturation(use->node, bits, true);
        hull = (qy_range){fminf(hull.lo, seen.lo), fmaxf(hull.hi, seen.hi)};
    }
    bool is_result = !value->uses;
    for (int i = 0; i < graph->outputs.count; i++) is_result |= graph->outputs.at[i].value == value;
    return is_result ? (qy_range){-INFINITY, INFINITY} : hull;
}

static qy_status open_pairs(profiler *p, qy_layer_profiles *out, qy_arena *arena, qy_arena *scratch,
                            qy_error *err) {
    QY_NEW(out->at, arena, p->n_pairs, err);
    out->count = out->capacity = p->n_pairs;
    QY_NEW(p->pairs, scratch, p->n_pairs, err);
    size_t largest = 0;
    for (int i = 0; i < p->n_pairs; i++) {
        const qy_value *value = p->ours.watched.at[i];
        out->at[i].value = value;
        p->pairs[i] = (pair){.profile = &out->at[i], .count = qy_value_count(value)};
        p->pairs[i].telling =
            find_telling(p->theirs.graph, p->theirs.watched.at[i], value->grid->format.bits);
        largest = QY_MAX(largest, p->pairs[i].count);
        if (qy_has_extension(value->name, equalized) && value->shape.rank >= 2)
            QY_NEW(p->pairs[i].channels, scratch, value->shape.dim[1], err);
    }
    QY_NEW(p->scaled, scratch, largest, err);
    return QY_OK;
}

static qy_status open_side(side *s, const qy_trial *trial, qy_arena *scratch, qy_error *err) {
    s->runner = (qy_runner){s->graph, trial, s->watched.at, s->watched.count, .batches.size = 1};
    return qy_runner_open(&s->runner, scratch, err);
}

static const float *tensor_of(const side *s, int index) {
    return s->runner.outputs[s->graph->outputs.count + index];
}

static channel *channel_of(const pair *t, size_t row) {
    return &t->channels[row % (size_t)t->profile->value->shape.dim[1]];
}

static size_t row_length(const pair *t) {
    const qy_shape *shape = &t->profile->value->shape;
    return qy_shape_span(shape, 2, shape->rank);
}

static void fit_gains(pair *t, const float *want, const float *got) {
    const size_t length = t->channels ? row_length(t) : 0;
    for (size_t row = 0; length > 0 && row * length < t->count; row++) {
        channel *c = channel_of(t, row);
        for (size_t i = row * length; i < (row + 1) * length; i++) {
            c->product += (double)got[i] * want[i];
            c->power += (double)want[i] * want[i];
        }
    }
}

static const float *apply_gains(const pair *t, const float *want, float *scaled) {
    if (!t->channels) return want;
    const size_t length = row_length(t);
    for (size_t row = 0; row * length < t->count; row++) {
        const channel *c = channel_of(t, row);
        const float gain = c->power > 0 ? (float)(c->product / c->power) : 1;
        for (size_t i = row * length; i < (row + 1) * length; i++) scaled[i] = gain * want[i];
    }
    return scaled;
}

static void widen(const pair *t, const float *want) {
    for (size_t i = 0; i < t->count; i++) {
        if (!isfinite(want[i])) continue;
        t->profile->lo = QY_MIN(t->profile->lo, want[i]);
        t->profile->hi = QY_MAX(t->profile->hi, want[i]);
    }
}

// `room` may be `want` itself.
static void tally(pair *t, const float *want, const float *got, float *room) {
    qy_layer_profile *profile = t->profile;
    const double width = fmax((double)profile->hi - profile->lo, 1e-30) / QY_PROFILE_BINS;
    for (size_t i = 0; i < t->count; i++) {
        if (!isfinite(want[i])) continue;
        const double bin = ((double)want[i] - profile->lo) / width;
        profile->counts[(int)QY_CLAMP(bin, 0, QY_PROFILE_BINS - 1)]++;
    }
    for (size_t i = 0; i < t->count; i++) {
        if (want[i] < t->telling.lo)
            room[i] = fminf(got[i], t->telling.lo);
        else
            room[i] = want[i] > t->telling.hi ? fmaxf(got[i], t->telling.hi) : want[i];
    }
    qy_noise_add(&t->noise, room, got, t->count);
    profile->sqnr_db = qy_decibels(qy_noise_ratio(&t->noise));
}

// Each needs the one before it.
typedef enum { GAINS, RANGES, ERRORS, N_PASSES } pass;

static qy_status run_pass(profiler *p, pass kind, qy_error *err) {
    const int64_t count = p->trial->count;
    qy_runner *ours = &p->ours.runner, *theirs = &p->theirs.runner;
    ours->batches.valid = 0; // it stopped on its last sample
    for (int64_t at = 0;
         qy_runner_next(theirs, err) && (kind == RANGES || qy_runner_next(ours, err)); at++) {
        for (int i = 0; i < p->n_pairs; i++) {
            pair *t = &p->pairs[i];
            const float *want = tensor_of(&p->theirs, i), *got = tensor_of(&p->ours, i);
            if (kind == GAINS)
                fit_gains(t, want, got);
            else if (kind == RANGES)
                widen(t, apply_gains(t, want, p->scaled));
            else
                tally(t, apply_gains(t, want, p->scaled), got, p->scaled);
        }
        QY_TRY(qy_progress_report(&p->trial->progress, "profiling", kind * count + at + 1,
                                  N_PASSES * count, err));
    }
    QY_TRY(theirs->batches.status);
    return ours->batches.status;
}

static qy_status profile(profiler *p, qy_arena *arena, qy_arena *scratch, qy_layer_profiles *out,
                         qy_error *err) {
    QY_TRY(pair_up(p, scratch, err));
    if (p->n_pairs == 0) return QY_OK;
    QY_TRY(open_pairs(p, out, arena, scratch, err));
    QY_TRY(open_side(&p->ours, p->trial, scratch, err));
    QY_TRY(open_side(&p->theirs, p->trial, scratch, err));
    for (pass kind = GAINS; kind < N_PASSES; kind++) QY_TRY(run_pass(p, kind, err));
    return QY_OK;
}

qy_status qy_profile_layers(const qy_graph *model, const qy_graph *reference, const qy_trial *trial,
                            qy_arena *arena, qy_layer_profiles *out, qy_error *err) {
    qy_arena scratch = qy_arena_make(arena->allocator);
    *out = (qy_layer_profiles){0};
    profiler p = {.trial = trial, .ours = {model}, .theirs = {reference}};
    const qy_status status = profile(&p, arena, &scratch, out, err);
    qy_arena_destroy(&scratch);
    return status;
}

#include "ptq/gptq.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cpu/gemm.h"
#include "backend/cpu/parallel.h"
#include "ptq/block_cache.h"
#include "ptq/cholesky.h"
#include "ptq/shrinkage.h"
#include "ptq/weight_clipping.h"

// Rounding a row is serial, so this many are rounded side by side: channels, or one at many scales.
enum { LANES = 32, PANEL = 32 };
// From one scale that is tried to the next, the outermost code moves by this share of a step.
#define TRIAL_SPACING 0.066f
enum { FINER_TRIALS = 13 };      // the rest are coarser than the channel's own scale
enum { LONGEST_SEARCHED = 640 }; // row, unless the search is thorough
enum { MOST_SAMPLES = 512, SWEEPS = 2 };

typedef float lanes[LANES];

typedef struct {
    float power;
    int element;
} ranked;

// One thread's rows, by element in the rounder's order.
typedef struct {
    lanes *weights, *steps, *errors;
    lanes *debts; // U * errors + debts is to be 0; rounding leaves that whole sum here
    lanes cost;   // the power of the error at the layer's output
} workspace;

// Works on one block of the input's moment, and the `n` elements of each row that meet it.
typedef struct {
    qy_encoding *encoding;
    const qy_hessian *input;
    qy_weight_layout layout;
    bool descends;
    int64_t group, first, n, width;
    ranked *order; // from the least important element to the most
    float *u;      // [n][width]: the block in that order, after qy_cholesky
    float *panels; // [n][PANEL]: the squares of U' U along its diagonal, for `descend`
    float *scratch;
    workspace *spaces; // by thread
    lanes *costs;      // by channel, at each of the scales that are tried
} rounder;

static qy_status open_rounder(rounder *b, qy_arena *scratch, qy_error *err) {
    const qy_hessian *m = b->input;
    QY_NEW(b->order, scratch, m->chunk, err);
    QY_NEW(b->u, scratch, m->chunk * m->width, err);
    QY_NEW(b->panels, scratch, m->chunk * PANEL, err);
    QY_NEW(b->scratch, scratch, m->width * 2 * QY_CHOLESKY_PANEL, err);
    QY_NEW(b->spaces, scratch, m->threads, err);
    for (workspace *s = b->spaces; s < b->spaces + m->threads; s++) {
        QY_NEW(s->weights, scratch, m->chunk, err);
        QY_NEW(s->steps, scratch, m->chunk, err);
        QY_NEW(s->errors, scratch, m->chunk, err);
        QY_NEW(s->debts, scratch, m->chunk, err);
    }
    return QY_OK;
}

static int by_power(const void *a, const void *b) {
    const ranked *x = a, *y = b;
    return x->power != y->power ? (x->power > y->power) - (x->power < y->power)
                                : x->element - y->element;
}

static bool factor(rounder *b, int64_t group, int64_t chunk) {
    const qy_hessian *m = b->input;
    const float *h = qy_hessian_block(m, group, chunk);
    const int64_t n = qy_hessian_extent(m, chunk), channels = m->width - m->chunk;
    b->group = group, b->first = chunk * m->chunk, b->n = n, b->width = n + channels;
    for (int i = 0; i < n; i++) b->order[i] = (ranked){h[i * (m->width + 1)], i};
    qsort(b->order, (size_t)n, sizeof *b->order, by_power);
    for (int64_t i = 0; i < n; i++) {
        const int64_t from = b->order[i].element;
        float *row = b->u + i * b->width;
        for (int64_t j = i; j < n; j++) {
            const int64_t to = b->order[j].element;
            row[j] = h[QY_MIN(from, to) * m->width + QY_MAX(from, to)];
        }
        memcpy(row + n, h + from * m->width + m->chunk, (size_t)channels * sizeof *row);
    }
    if (!qy_cholesky(b->u, n, b->width, b->width, b->scratch)) return false;
    for (int64_t start = 0; b->descends && start < n; start += PANEL) {
        const int64_t size = QY_MIN(PANEL, n - start);
        for (int64_t i = 1; i < size; i++) // below the diagonal lies what factoring left
            memset(b->u + (start + i) * b->width + start, 0, (size_t)i * sizeof *b->u);
        qy_gemm_store(b->panels + start * PANEL, PANEL, qy_by_columns(b->u + start, b->width),
                      qy_by_rows(b->u + start, b->width), size, size, start + size);
    }
    return true;
}

// Brings U * errors + debts near to 0, from the last element to the first, since row i of U
// involves only those from i on.
static void round_lanes(const rounder *b, workspace *s) {
    const qy_format format = b->layout.format;
    memset(s->cost, 0, sizeof s->cost);
    for (int64_t end = b->n, start; end > 0; end = start) {
        start = QY_MAX(end - PANEL, 0);
        qy_gemm(s->debts[start], LANES, qy_by_rows(b->u + start * b->width + end, b->width),
                qy_by_rows((const float *)(s->errors + end), LANES), end - start, LANES,
                b->n - end);
        for (int64_t i = end - 1; i >= start; i--) {
            const float *row = b->u + i * b->width;
            lanes debt;
            memcpy(debt, s->debts[i], sizeof debt);
            for (int64_t j = i + 1; j < end; j++)
                for (int k = 0; k < LANES; k++) debt[k] += row[j] * s->errors[j][k];
#pragma omp simd
            for (int k = 0; k < LANES; k++) {
                const float moved = s->weights[i][k] - debt[k] / row[i];
                const float rounded = qy_nearest_weight(moved, s->steps[i][k], &format);
                s->errors[i][k] = rounded - s->weights[i][k];
                s->weights[i][k] = moved;
                s->debts[i][k] = row[i] * (rounded - moved);
                s->cost[k] += s->debts[i][k] * s->debts[i][k];
            }
        }
    }
}

// The first elements that were rounded did not know what the last would do, or which would clip.
// This gives each in turn its best code under all the others (CDQuant: Nair and Suggala, 2024).
static void descend(const rounder *b, workspace *s) {
    const qy_format format = b->layout.format;
    lanes slopes[PANEL], moves[PANEL];
    for (int64_t start = 0; start < b->n; start += PANEL) {
        const int64_t size = QY_MIN(PANEL, b->n - start), end = start + size;
        qy_gemm_store(*slopes, LANES, qy_by_columns(b->u + start, b->width),
                      qy_by_rows(*s->debts, LANES), size, LANES, end);
        for (int64_t i = 0; i < size; i++) {
            const float *h = b->panels + (start + i) * PANEL, *steps = s->steps[start + i];
            float *weights = s->weights[start + i];
#pragma omp simd
            for (int k = 0; k < LANES; k++) {
                const float now = qy_nearest_weight(weights[k], steps[k], &format);
                const float best = now - slopes[i][k] / h[i];
                moves[i][k] = qy_nearest_weight(best, steps[k], &format) - now;
                weights[k] = moves[i][k] != 0 ? best : weights[k];
            }
            for (int64_t j = i + 1; j < size; j++)
                for (int k = 0; k < LANES; k++) slopes[j][k] += h[j] * moves[i][k];
        }
        qy_gemm(*s->debts, LANES, qy_by_rows(b->u + start, b->width), qy_by_rows(*moves, LANES),
                end, LANES, size);
    }
}

static float *row_of(const rounder *b, int64_t channel) {
    return (float *)b->encoding->layer->in[1]->data + channel * b->layout.row + b->first;
}

// Loads the block's part of a row. A silenced channel is loaded as zeros, and gives false.
static bool load_lane(const rounder *b, workspace *s, int lane, int64_t channel) {
    const qy_encoding *e = b->encoding;
    const float *w = row_of(b, channel), *scales = e->scale + channel % e->period * e->blocks;
    const float *targets = b->u + b->n + channel % (e->channels / b->input->groups);
    const bool heard = fabsf(e->gain[channel]) > QY_SILENT_GAIN;
    for (int64_t i = 0; i < b->n; i++) {
        const int element = b->order[i].element;
        const unsigned block =
            e->blocks > 1 ? (unsigned)(b->first + element) / (unsigned)e->run : 0;
        s->weights[i][lane] = heard ? w[element] : 0;
        s->steps[i][lane] = heard ? scales[block] / e->gain[channel] : 1;
        s->debts[i][lane] = b->width > b->n ? -targets[i * b->width] : 0;
    }
    return heard;
}

static float trial_share(const rounder *b, int trial) {
    return expf((float)(trial - FINER_TRIALS) * TRIAL_SPACING / (float)b->layout.format.hi);
}

// A short row lies much nearer to some grids than to others. This tries scales near each channel's
// own, and adds up the error that each leaves once the row is compensated.
static void search_scales(const void *job, qy_part part) {
    const rounder *b = job;
    workspace *s = &b->spaces[part.index];
    lanes shares;
    for (int k = 0; k < LANES; k++) shares[k] = trial_share(b, k);
    for (size_t c = part.begin; c < part.end; c++) {
        const int64_t channel = b->group * (b->layout.channels / b->input->groups) + (int64_t)c;
        if (!load_lane(b, s, 0, channel)) continue;
        for (int64_t i = 0; i < b->n; i++) {
            for (int k = LANES - 1; k >= 0; k--) {
                s->weights[i][k] = s->weights[i][0];
                s->debts[i][k] = s->debts[i][0];
                s->steps[i][k] = s->steps[i][0] * shares[k];
            }
        }
        round_lanes(b, s);
        for (int k = 0; k < LANES; k++) b->costs[channel][k] += s->cost[k];
    }
}

static void choose_scales(const rounder *b) {
    for (int64_t channel = 0; channel < b->layout.channels; channel++) {
        int best = FINER_TRIALS;
        for (int k = 0; k < LANES; k++)
            if (b->costs[channel][k] < b->costs[channel][best]) best = k;
        for (int64_t block = 0; block < b->layout.blocks; block++)
            b->encoding->amax[channel * b->layout.blocks + block] *= trial_share(b, best);
    }
}

// Parts count in sets of LANES channels.
static void compensate(const void *job, qy_part part) {
    const rounder *b = job;
    workspace *s = &b->spaces[part.index];
    const int64_t per_group = b->layout.channels / b->input->groups;
    for (int64_t c = (int64_t)part.begin * LANES; c < (int64_t)part.end * LANES; c += LANES) {
        const int64_t channel = b->group * per_group + c, count = QY_MIN(LANES, per_group - c);
        bool heard[LANES];
        for (int k = 0; k < LANES; k++)
            heard[k] = load_lane(b, s, k, channel + QY_MIN(k, count - 1));
        round_lanes(b, s);
        for (int sweep = 0; b->descends && sweep < SWEEPS; sweep++) descend(b, s);
        for (int k = 0; k < count; k++) {
            float *w = row_of(b, channel + k);
            for (int64_t i = 0; heard[k] && i < b->n; i++)
                w[b->order[i].element] = s->weights[i][k];
        }
    }
}

static void visit_blocks(rounder *b, void (*work)(const void *, qy_part),
                         int64_t channels_at_once) {
    const qy_hessian *m = b->input;
    const size_t count = (size_t)qy_ceil_div(b->layout.channels / m->groups, channels_at_once);
    for (int64_t block = 0; block < m->groups * m->chunks; block++)
        if (factor(b, block / m->chunks, block % m->chunks))
            qy_parallel(m->threads, count, (size_t)(b->n * b->n), work, b);
}

static bool searches_scales(const qy_fit *fit, const qy_encoding *e, bool thorough) {
    // At 8 bits the gain would drown in the noise of 8-bit activations.
    const bool matters = e->format.bits < 8 || e->input_group < 0 ||
                         fit->plan->groups.at[e->input_group].format.bits > 8;
    const bool is_cheap = e->row <= LONGEST_SEARCHED && e->blocks == 1;
    return qy_uses(fit, QY_SCALE_SEARCH) && matters && e->period == e->channels &&
           (is_cheap || (thorough && e->format.bits < 8));
}

bool qy_could_round_further(const qy_fit *fit) {
    for (const qy_encoding *e = fit->plan->encodings.at; e != QY_END(fit->plan->encodings); e++)
        if (searches_scales(fit, e, true) && !searches_scales(fit, e, false)) return true;
    return false;
}

static qy_status round_weight(const qy_fit *fit, qy_encoding *e, const qy_hessian *input,
                              bool thorough, qy_arena *scratch, qy_error *err) {
    const qy_plan *plan = fit->plan;
    if (input->seen == 0 || e->row == 0) return QY_OK;
    if (qy_uses(fit, QY_WEIGHT_CLIPPING)) QY_TRY(qy_clip_weights(plan, e, input, scratch, err));
    if (!qy_uses(fit, QY_GPTQ) || !qy_is_private(e->layer->in[1]) || e->format.bits >= QY_WIDE_BITS)
        return QY_OK;
    QY_TRY(qy_shrink_hessian(input, scratch, err));
    rounder b = {e, input, qy_encoding_layout(e), .descends = e->format.bits < 8};
    QY_TRY(open_rounder(&b, scratch, err));
    qy_pin_scales(plan, e);
    if (searches_scales(fit, e, thorough) && (thorough || input->chunks == 1)) {
        QY_NEW(b.costs, scratch, e->channels, err);
        visit_blocks(&b, search_scales, 1);
        choose_scales(&b);
        qy_encoding_update(plan, e);
    }
    visit_blocks(&b, compensate, LANES);
    return QY_OK;
}

qy_status qy_round_weight(const qy_fit *fit, qy_encoding *e, const qy_hessian *input,
                          qy_error *err) {
    qy_arena scratch = qy_arena_make(fit->arena.allocator);
    const qy_status status = round_weight(fit, e, input, false, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

// In turn.

static qy_status round_on_cached(const qy_block_cache *cache, qy_encoding *e, bool thorough,
                                 qy_arena *scratch, qy_error *err) {
    const qy_fit *fit = cache->fit;
    const qy_cached_value *x = &cache->of[e->layer->in[0]->id];
    if (!x->exact.data) return QY_OK; // it reads a constant
    const qy_layer_inputs inputs = {(const float *)x->noisy.data, (const float *)x->exact.data,
                                    cache->count,
                                    qy_random_make(fit->job.options.seed, (uint64_t)e->layer->id)};
    qy_hessian input;
    QY_TRY(qy_whole_hessian(e, inputs, fit->job.options.backend, qy_fit_threads(fit), scratch,
                            &input, err));
    return round_weight(fit, e, &input, thorough, scratch, err);
}

// Activations stay in float, since their ranges are chosen afterwards.
qy_status qy_round_weights_in_turn(qy_fit *fit, bool thorough, qy_arena *scratch, qy_error *err) {
    qy_block_cache *cache;
    QY_NEW(cache, scratch, 1, err);
    *cache =
        (qy_block_cache){fit, .by_layer = true,
                         .wanted = (int)QY_MIN(qy_samples_fittable(&fit->samples), MOST_SAMPLES)};
    QY_TRY(qy_block_cache_open(cache, scratch, err));
    const int count = cache->cut.blocks.count;
    for (int i = 0; i < count; i++) {
        const qy_block *block = &cache->cut.blocks.at[i];
        const int index = fit->plan->encoding_of[block->first];
        QY_TRY(qy_block_cache_grow(cache, i, err));
        qy_arena own = qy_arena_make(scratch->allocator);
        const qy_status status = index < 0 ? QY_OK
                                           : round_on_cached(cache, &fit->plan->encodings.at[index],
                                                             thorough, &own, err);
        qy_arena_destroy(&own);
        QY_TRY(status);
        QY_TRY(qy_progress_report(&fit->job.progress, "rounding", i + 1, count, err));
        if (i + 1 == count) break;
        QY_TRY(qy_block_cache_advance(cache, block, true, err));
        QY_TRY(qy_block_cache_advance(cache, block, false, err));
        qy_block_cache_release(cache, block);
    }
    return QY_OK;
}

void qy_centre_weights(const qy_fit *fit) {
    for (qy_encoding *e = fit->plan->encodings.at; e != QY_END(fit->plan->encodings); e++) {
        if (!qy_is_private(e->layer->in[1]) || e->format.bits >= QY_WIDE_BITS) continue;
        const qy_weight_layout layout = qy_encoding_layout(e);
        float *w = e->layer->in[1]->data;
        qy_encoding_update(fit->plan, e);
        for (int64_t index = 0; index < qy_weight_runs(&layout); index++) {
            const qy_weight_run run = qy_weight_run_at(&layout, index);
            const float step = qy_weight_step(e->gain, e->scale, run);
            if (step == 0 || e->amax[run.scale] == 0) continue;
            for (size_t i = run.start; i < run.start + run.count; i++)
                w[i] = qy_nearest_weight(w[i], step, &layout.format);
        }
    }
}

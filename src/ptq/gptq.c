#include "ptq/gptq.h"

#include "ptq/fit.h"

// The diagonal grows by this share, and by more where patches are few beside a block's size, so
// that no correlation is trusted further than it was seen.
#define DAMPING 0.01
#define SCARCITY 0.5

// Rounding a row is serial, so this many are rounded side by side: channels, or one at many scales.
enum { LANES = 32 };
// From one scale that is tried to the next, the outermost code moves by this share of a step.
#define TRIAL_SPACING 0.066f
enum { FINER_TRIALS = 13 }; // the rest are coarser than the channel's own scale

typedef float lanes[LANES];

// Works on one block of the input's moment, and the `n` elements of each row that meet it.
typedef struct {
    qy_weight_layout layout;
    int64_t n;
    double *r; // [n][n]: the block as R' D R, with D on the diagonal in place of R's ones
    lanes *weights, *steps, *errors; // by element
    lanes cost;                      // the power of the error at the layer's output
} rounder;

static qy_status open_rounder(const qy_hessian *m, qy_arena *scratch, rounder *out, qy_error *err) {
    *out = (rounder){qy_encoding_layout(m->encoding)};
    QY_NEW(out->r, scratch, m->chunk * m->chunk, err);
    QY_NEW(out->weights, scratch, m->chunk, err);
    QY_NEW(out->steps, scratch, m->chunk, err);
    QY_NEW(out->errors, scratch, m->chunk, err);
    return QY_OK;
}

static void factor(rounder *b, const qy_hessian *m, int64_t group, int64_t chunk) {
    const float *h = qy_hessian_block(m, group, chunk);
    const int64_t n = b->n = qy_hessian_extent(m, chunk);
    const double damping = DAMPING + SCARCITY * (double)n / (double)QY_MAX(m->seen, 1);
    double *r = b->r, mean = 1e-30;
    for (int64_t i = 0; i < n; i++) mean += h[i * m->chunk + i] / (double)n;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = i; j < n; j++) r[i * n + j] = h[i * m->chunk + j];
        r[i * n + i] += damping * (r[i * n + i] + 0.1 * mean);
    }
    for (int64_t i = 0; i < n; i++) {
        const double pivot = r[i * n + i];
        for (int64_t k = i + 1; k < n; k++) {
            const double share = r[i * n + k] / pivot;
            for (int64_t j = k; j < n; j++) r[k * n + j] -= share * r[i * n + j];
        }
        for (int64_t j = i + 1; j < n; j++) r[i * n + j] /= pivot;
    }
}

// Moves the weights, from the last to the first, since row i of R involves only those after i.
static void round_lanes(rounder *b) {
    const qy_format format = b->layout.format;
    for (int k = 0; k < LANES; k++) b->cost[k] = 0;
    for (int64_t i = b->n - 1; i >= 0; i--) {
        const double *row = b->r + i * b->n;
        lanes debt = {0};
        for (int64_t j = i + 1; j < b->n; j++)
            for (int k = 0; k < LANES; k++) debt[k] += (float)row[j] * b->errors[j][k];
#pragma omp simd
        for (int k = 0; k < LANES; k++) {
            const float moved = b->weights[i][k] - debt[k];
            const float rounded = qy_nearest_weight(moved, b->steps[i][k], &format);
            b->errors[i][k] = rounded - b->weights[i][k];
            b->weights[i][k] = moved;
            b->cost[k] += (float)row[i] * (rounded - moved) * (rounded - moved);
        }
    }
}

// Loads the block's part of a row, which starts at element `first`. A silenced channel is loaded as
// zeros, and gives false.
static bool load_lane(rounder *b, int lane, const qy_encoding *e, int64_t channel, int64_t first) {
    const float *w = (const float *)e->layer->in[1]->data + channel * e->row + first;
    float step = 0;
    for (int64_t i = 0, end_of_run = 0; i < b->n; i++) {
        if (i == end_of_run) {
            const int64_t block = (first + i) / e->run;
            step = qy_weight_step(e->gain, e->scale,
                                  qy_weight_run_at(&b->layout, channel * e->blocks + block));
            end_of_run = (block + 1) * e->run - first;
        }
        b->weights[i][lane] = step != 0 ? w[i] : 0;
        b->steps[i][lane] = step != 0 ? step : 1;
    }
    return step != 0;
}

static float trial_share(const qy_format *format, int lane) {
    return expf((float)(lane - FINER_TRIALS) * TRIAL_SPACING / (float)format->hi);
}

static void search_channel(rounder *b, qy_encoding *e, int64_t channel, const lanes shares) {
    if (!load_lane(b, 0, e, channel, 0)) return;
    for (int64_t i = 0; i < b->n; i++) {
        const float weight = b->weights[i][0], step = b->steps[i][0];
        for (int k = 0; k < LANES; k++) {
            b->weights[i][k] = weight;
            b->steps[i][k] = step * shares[k];
        }
    }
    round_lanes(b);
    int best = FINER_TRIALS;
    for (int k = 0; k < LANES; k++)
        if (b->cost[k] < b->cost[best]) best = k;
    e->amax[channel] *= shares[best];
}

static bool can_move(const qy_encoding *e) {
    return qy_is_private(e->layer->in[1]) && e->format.bits < QY_WIDE_BITS;
}

qy_status qy_gptq_search_scales(const qy_plan *plan, qy_encoding *e, const qy_hessian *input,
                                qy_arena *scratch, qy_error *err) {
    // At 8 bits the gain would drown in the noise of 8-bit activations.
    const bool matters = e->format.bits < 8 || plan->groups.at[e->input_group].format.bits > 8;
    if (!can_move(e) || !matters || input->chunks > 1 || e->period != e->channels || e->blocks > 1)
        return QY_OK;
    rounder b;
    lanes shares;
    QY_TRY(open_rounder(input, scratch, &b, err));
    for (int k = 0; k < LANES; k++) shares[k] = trial_share(&e->format, k);
    qy_pin_scales(plan, e);
    const int64_t per_group = e->channels / input->groups;
    for (int64_t c = 0; c < e->channels; c++) {
        if (c % per_group == 0) factor(&b, input, c / per_group, 0);
        search_channel(&b, e, c, shares);
    }
    return QY_OK;
}

static void compensate_channels(rounder *b, const qy_encoding *e, int64_t channel, int count,
                                int64_t first) {
    bool heard[LANES];
    for (int k = 0; k < LANES; k++)
        heard[k] = load_lane(b, k, e, channel + QY_MIN(k, count - 1), first);
    round_lanes(b);
    float *w = (float *)e->layer->in[1]->data + channel * e->row + first;
    for (int k = 0; k < count; k++, w += e->row)
        for (int64_t i = 0; heard[k] && i < b->n; i++) w[i] = b->weights[i][k];
}

qy_status qy_gptq(const qy_plan *plan, qy_encoding *e, const qy_hessian *input, qy_arena *scratch,
                  qy_error *err) {
    if (!can_move(e)) return QY_OK;
    rounder b;
    QY_TRY(open_rounder(input, scratch, &b, err));
    qy_pin_scales(plan, e);
    const int64_t per_group = e->channels / input->groups;
    for (int64_t group = 0; group < input->groups; group++) {
        for (int64_t chunk = 0; chunk < input->chunks; chunk++) {
            factor(&b, input, group, chunk);
            for (int64_t c = 0; c < per_group; c += LANES)
                compensate_channels(&b, e, group * per_group + c, (int)QY_MIN(LANES, per_group - c),
                                    chunk * input->chunk);
        }
    }
    return QY_OK;
}

#include "ptq/bias_correction.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

// A row is the channels at one position. These many are compared, but fewer of a wide layer.
#define MOST_ROWS 1024
#define FEWEST_ROWS 256
#define MOST_ELEMENTS 262144
// So many rows, and so many samples' worth more, are taken to have shown no shift. That keeps
// channels that are seldom active, and a handful of samples, from being fitted to chance.
#define PRIOR_ROWS 4.0
#define PRIOR_SAMPLES 2.0
// A slope takes more rows to tell: those of a classifier's last layer are as few as the samples.
#define PRIOR_ROWS_FOR_GAIN 64.0
#define FARTHEST_FACTOR 1.4f

// Of a channel's results z and their errors r, for least squares.
typedef struct {
    double count, z, zz; // over all batches
    double r, rz;        // of the current one, since the earlier ones' are already corrected
} sums;

typedef struct qy_corrected_layer {
    qy_encoding *encoding; // NULL if it cannot be corrected
    qy_range bounds;       // of the ReLU that follows: errors beyond them do not count
    bool scalable;
    int64_t rows, stride; // in a batch; one of each `stride` is compared
    float *wanted;        // [batches][rows / stride][channels]: the float results, clamped
    sums *sums;
    float *factor, *offset; // on the product with the weight
    float *best_factor, *best_offset;
} corrected_layer;

// Under a BatchNorm the offset goes into the running mean, which then is right again.
static qy_value *offset_holder(const qy_encoding *e) {
    return e->norm ? e->norm->in[3] : e->layer->in[2];
}

static qy_range bounds_after(const qy_encoding *e) {
    const qy_use *next = qy_sole_use((e->norm ? e->norm : e->layer)->out[0]);
    return next && qy_clips(next->node) ? qy_clip_bounds(next->node)
                                        : (qy_range){-INFINITY, INFINITY};
}

static void start_over(corrected_layer *l) {
    for (int64_t c = 0; l->encoding && c < l->encoding->channels; c++) {
        l->sums[c] = (sums){0};
        l->factor[c] = 1;
        l->offset[c] = 0;
    }
}

static qy_status enrol(const qy_bias_correction *d, qy_encoding *e, qy_arena *arena,
                       corrected_layer *l, qy_error *err) {
    const int64_t elements = (int64_t)qy_value_count(e->layer->out[0]);
    if (!qy_is_private(offset_holder(e)) || elements == 0) return QY_OK;
    const int64_t batches = d->error.batches.count / d->error.batches.size;
    const int64_t compared = QY_CLAMP(MOST_ELEMENTS / e->channels, FEWEST_ROWS, MOST_ROWS);
    *l = (corrected_layer){e, bounds_after(e),
                           .rows = d->error.batches.size * elements / e->channels};
    l->stride = QY_CLAMP(batches * l->rows / compared, 1, l->rows);
    l->scalable = e->period == e->channels && qy_is_private(e->layer->in[1]) && d->gains;
    qy_encoding_update(d->plan, e);
    QY_NEW(l->wanted, arena, batches * (l->rows / l->stride) * e->channels, err);
    QY_NEW(l->sums, arena, e->channels, err);
    QY_NEW(l->factor, arena, e->channels, err);
    QY_NEW(l->offset, arena, e->channels, err);
    QY_NEW(l->best_factor, arena, e->channels, err);
    QY_NEW(l->best_offset, arena, e->channels, err);
    start_over(l);
    return QY_OK;
}

typedef void row_visitor(corrected_layer *l, const float *product, float *wanted);

// Both passes draw the same rows. Returns NULL for a layer that is left alone.
static corrected_layer *visit_rows(const qy_bias_correction *d, const qy_node *layer,
                                   const float *product, row_visitor *visit) {
    const int index = d->plan->encoding_of[layer->id];
    if (index < 0 || !d->layers[index].encoding) return NULL;
    corrected_layer *l = &d->layers[index];
    const int64_t channels = l->encoding->channels, count = l->rows / l->stride;
    float *wanted = l->wanted + d->error.batches.done / d->error.batches.size * count * channels;
    qy_random random = qy_random_make((uint64_t)d->error.batches.done, (uint64_t)index);
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = i * l->stride + qy_random_below(&random, l->stride);
        visit(l, product + row * channels, wanted + i * channels);
    }
    return l;
}

static float result(const corrected_layer *l, const float *product, int64_t c) {
    const float corrected = product[c] * l->factor[c] + l->offset[c];
    const float z = corrected * l->encoding->gain[c] + l->encoding->bias[c];
    return QY_CLAMP(z, l->bounds.lo, l->bounds.hi);
}

static void record_row(corrected_layer *l, const float *product, float *wanted) {
    for (int64_t c = 0; c < l->encoding->channels; c++) wanted[c] = result(l, product, c);
}

// A result that only one of the two models clamps answers to a correction half as much.
static void compare_row(corrected_layer *l, const float *product, float *wanted) {
    const float lo = l->bounds.lo, hi = l->bounds.hi;
    for (int64_t c = 0; c < l->encoding->channels; c++) {
        const double z = result(l, product, c), r = wanted[c] - z;
        const double share = 0.5 * (((z > lo) & (z < hi)) + ((wanted[c] > lo) & (wanted[c] < hi)));
        sums *s = &l->sums[c];
        s->count += share;
        s->z += share * z;
        s->zz += share * z * z;
        s->r += r;
        s->rz += r * z;
    }
}

// A step of recursive least squares, for r = shift + slope * (z - mean).
static void refine(corrected_layer *l, int64_t c, bool shifts, int samples) {
    const sums s = l->sums[c];
    const float gain = l->encoding->gain[c], factor = l->factor[c];
    l->sums[c].r = l->sums[c].rz = 0;
    if (!(s.count > 0 && isfinite(s.zz + s.rz) && fabsf(gain) > QY_SILENT_GAIN)) return;
    const double prior = PRIOR_ROWS + PRIOR_SAMPLES * s.count / samples;
    const double mean = s.z / s.count;
    const double shift = shifts ? s.r / (s.count + prior) : 0;
    // The prior's rows lie as far from the mean as the results do from 0, so that a channel which
    // hardly varied is not extrapolated from.
    const double leverage =
        (s.zz - s.z * mean) * (1 + PRIOR_ROWS_FOR_GAIN / s.count) + prior * s.zz / s.count;
    if (l->scalable && leverage > 0) {
        const double slope = (s.rz - mean * s.r) / leverage;
        l->factor[c] = QY_CLAMP(factor * (float)(1 + slope), 1 / FARTHEST_FACTOR, FARTHEST_FACTOR);
    }
    const double slope = (double)l->factor[c] / factor - 1;
    l->offset[c] +=
        (float)(slope * l->offset[c] + (shift + slope * (l->encoding->bias[c] - mean)) / gain);
}

static void visit_layer(void *context, const qy_node *layer, void *const *arguments) {
    const qy_bias_correction *d = context;
    float *product = arguments[0];
    if (d->stage == QY_RECORDING) visit_rows(d, layer, product, record_row);
    corrected_layer *l =
        d->stage == QY_CORRECTING ? visit_rows(d, layer, product, compare_row) : NULL;
    if (!l) return;
    const int64_t channels = l->encoding->channels;
    for (int64_t c = 0; c < channels; c++)
        refine(l, c, d->biases, (int)d->error.batches.done + d->error.batches.size);
    for (int64_t row = 0; row < l->rows; row++, product += channels)
        for (int64_t c = 0; c < channels; c++)
            product[c] = product[c] * l->factor[c] + l->offset[c];
}

static void hook_layer(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                       qy_slot product) {
    (void)layer, (void)input;
    QY_EMIT(program, HOST_CALL, (&(qy_host_call){visit_layer, context}), product);
}

qy_status qy_bias_correction_open(qy_bias_correction *c, const qy_fit *fit, int64_t samples,
                                  qy_arena *arena, qy_error *err) {
    c->error = (qy_output_error){
        .on_logits = true, .hooks = {.layer = hook_layer, .context = c}, .stays_quantized = true};
    QY_TRY(qy_output_error_prepare(&c->error, fit, 0, samples, arena, err));
    QY_NEW(c->layers, arena, c->plan->encodings.count, err);
    for (int i = 0; i < c->plan->encodings.count; i++)
        QY_TRY(enrol(c, &c->plan->encodings.at[i], arena, &c->layers[i], err));
    QY_TRY(qy_output_error_start(&c->error, fit, arena, err));
    c->stage = QY_WAITING;
    return QY_OK;
}

qy_status qy_bias_correction_fit(qy_bias_correction *c, double *error, qy_error *err) {
    const qy_plan *plan = c->plan;
    qy_error_ratios corrected;
    for (int i = 0; i < plan->encodings.count; i++) {
        qy_encoding_update(plan, &plan->encodings.at[i]);
        qy_page_out(plan->encodings.at[i].layer->in[1]);
        start_over(&c->layers[i]);
    }
    qy_run_refresh(c->error.run);
    c->stage = (c->biases || c->gains) && !c->paused ? QY_CORRECTING : QY_WAITING;
    QY_TRY(qy_output_error_measure(&c->error, &corrected, err));
    c->stage = QY_WAITING;
    *error = corrected.mean;
    return QY_OK;
}

void qy_bias_correction_keep(const qy_bias_correction *c) {
    for (corrected_layer *l = c->layers; l < c->layers + c->plan->encodings.count; l++) {
        if (!l->encoding) continue;
        memcpy(l->best_factor, l->factor, (size_t)l->encoding->channels * sizeof(float));
        memcpy(l->best_offset, l->offset, (size_t)l->encoding->channels * sizeof(float));
    }
}

// A channel's weights and scales grow alike, so its codes stay.
static void commit(const qy_plan *plan, const corrected_layer *l) {
    qy_encoding *e = l->encoding;
    float *weights = e->layer->in[1]->data, *offsets = offset_holder(e)->data;
    for (int64_t c = 0; c < e->channels; c++)
        offsets[c] += e->norm ? -l->best_offset[c] : l->best_offset[c];
    if (!l->scalable) return;
    qy_pin_scales(plan, e);
    const qy_weight_layout layout = qy_encoding_layout(e);
    for (int64_t index = 0; index < qy_weight_runs(&layout); index++) {
        const qy_weight_run run = qy_weight_run_at(&layout, index);
        e->amax[run.scale] *= l->best_factor[run.channel];
        for (size_t i = 0; i < run.count; i++)
            weights[run.start + i] *= l->best_factor[run.channel];
    }
}

void qy_bias_correction_apply(const qy_bias_correction *c) {
    for (int i = 0; i < c->plan->encodings.count; i++)
        if (c->layers[i].encoding) commit(c->plan, &c->layers[i]);
}

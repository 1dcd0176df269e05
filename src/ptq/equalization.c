// Dividing a region's channel c by s[c] refines that channel's steps in the activations, and in
// weights with one scale, and coarsens the other columns of the weights that read it. A model of
// the three kinds of rounding noise, as they reach the readers' outputs, picks among candidate
// scales, so a region is changed only where that helps.
#include "ptq/equalization.h"

#include <math.h>
#include <stdlib.h>

#include "observe/channel_stats.h"
#include "ops/rows.h"

// On other samples other channels are loud. So each keeps room for so many times what was seen,
// from the first figure after FEW_ROWS values or fewer, down to the second. It also counts as at
// least a fortieth of the loudest for each such time, and as more where the samples are few. The
// small CNNs of the tests need the first figure, and YOLOX-nano and EfficientNet-Lite0 the second.
#define MOST_HEADROOM 4.0
#define LEAST_HEADROOM 1.25
#define FEW_ROWS 2048.0
#define QUIETEST 0.025
#define FEW_SAMPLES 1.5
// A few channels of a transformer are far louder than the rest on every sample. This share of all
// channels is brought down to the loudest of the others; fewer where samples are scarce, and a
// channel may be loud by chance. It serves DistilBERT and ViT-B, and costs small CNNs nothing.
#define OUTLIERS 0.05
#define SAMPLES_FOR_OUTLIERS 32.0
// The model is rough; a smaller gain is not worth a change. Under 8 bits the weights' noise is most
// of the error, and the model is good at that: small gains add up on ResNet-18 and
// EfficientNet-Lite0, and cost five small classifiers nothing.
#define WORTHWHILE 0.7
#define WORTHWHILE_UNDER_8_BITS 0.95

typedef struct {
    const qy_plan *plan;
    const qy_region *region;
    qy_channel_stats *stats;
    double headroom, quietest, outliers, worthwhile;
    // By channel:
    double *loudness; // the largest magnitude in the region's tensors
    double usual;     // the loudness below which no channel is an outlier
    double *rows;     // the largest folded weight of the writers with one scale
    double *columns;  // the largest folded weight of the readers, relative to its scale
    double *leverage; // the sum of the squares of the readers' folded weights
    float **peaks;    // by reader: [output channels][inputs per group], largest over the taps
} model;

static double square(double x) { return x * x; }
static double levels(const qy_format *format) { return (double)format->hi - format->lo; }

static const qy_channel_stats *stats_of(const model *m, const qy_value *value) {
    return m->stats[value->id].channels ? &m->stats[value->id] : NULL;
}

static double loudest(const double *x, int64_t count) {
    double most = 0;
    for (int64_t i = 0; i < count; i++) most = fmax(most, x[i]);
    return most;
}

static double activation_noise(const model *m, const qy_value *value, const float *s) {
    const qy_channel_stats *stats = stats_of(m, value);
    const int group = m->plan->group_of[value->id];
    if (!stats || group < 0) return 0;
    double lo = 0, hi = 0, effect = 0;
    for (int64_t c = 0; c < stats->channels; c++) {
        lo = QY_MIN(lo, stats->lo[c] / s[c]);
        hi = QY_MAX(hi, stats->hi[c] / s[c]);
        effect += square(s[c]) * m->leverage[c];
    }
    return square((hi - lo) / levels(&m->plan->groups.at[group].format)) * effect;
}

static double mean_power(const model *m, const qy_encoding *e) {
    const qy_channel_stats *input = &m->stats[e->layer->in[0]->id];
    double sum = 0;
    for (int64_t c = 0; c < input->channels; c++) sum += input->power[c];
    return sum / (double)QY_MAX(input->channels, 1);
}

static double writer_noise(const model *m, const qy_encoding *e, const float *s) {
    double reach = 0, effect = 0;
    for (int64_t c = 0; c < e->channels; c++) {
        reach = QY_MAX(reach, m->rows[c] / s[c]);
        effect += square(s[c]) * m->leverage[c];
    }
    return square(2 * reach / levels(&e->format)) * (double)e->row * mean_power(m, e) * effect;
}

static double reader_noise(const model *m, int reader, const float *s) {
    const qy_encoding *e = m->region->readers.at[reader];
    const qy_channel_stats *input = stats_of(m, e->layer->in[0]);
    if (!input) return 0;
    const int64_t inputs = e->layer->in[1]->shape.dim[1];
    const int64_t per_group = e->channels / qy_layer_groups(e->layer);
    double by_row = 0, widest = 0, all_power = 0, power = 0;
    for (int64_t c = 0; c < e->channels; c++) {
        const int64_t first = c / per_group * inputs;
        if (c % per_group == 0) {
            power = 0;
            for (int64_t i = first; i < first + inputs; i++)
                power += input->power[i] / square(s[i]);
        }
        const float *peaks = m->peaks[reader] + c * inputs;
        float reach = 0;
#pragma omp simd reduction(max : reach)
        for (int64_t i = 0; i < inputs; i++) reach = QY_MAX(reach, peaks[i] * s[first + i]);
        by_row += square(reach) * power;
        widest = fmax(widest, reach);
        all_power += power;
    }
    const double noise = e->period == 1 ? square(widest) * all_power : by_row;
    return square(2 / levels(&e->format)) * noise * (double)e->row / (double)inputs;
}

static double predicted_noise(const model *m, const float *s) {
    const qy_region *region = m->region;
    double noise = 0;
    for (int i = 0; i < region->tensors.count; i++)
        noise += activation_noise(m, region->tensors.at[i].value, s);
    for (int i = 0; i < region->writers.count; i++)
        if (region->writers.at[i]->period == 1) noise += writer_noise(m, region->writers.at[i], s);
    for (int i = 0; i < region->readers.count; i++) noise += reader_noise(m, i, s);
    return noise;
}

static void describe_writer(model *m, qy_encoding *e) {
    if (e->period != 1) return;
    const float *w = e->layer->in[1]->data;
    qy_encoding_update(m->plan, e);
    for (int64_t c = 0; c < e->channels; c++)
        for (int64_t i = 0; i < e->row; i++)
            m->rows[c] = QY_MAX(m->rows[c], fabsf(w[c * e->row + i] * e->gain[c]));
}

static qy_status describe_reader(model *m, int reader, qy_arena *scratch, qy_error *err) {
    qy_encoding *e = m->region->readers.at[reader];
    const float *w = e->layer->in[1]->data;
    const int64_t inputs = e->layer->in[1]->shape.dim[1], taps = e->row / inputs;
    const int64_t per_group = e->channels / qy_layer_groups(e->layer);
    QY_NEW(m->peaks[reader], scratch, e->channels * inputs, err);
    qy_encoding_update(m->plan, e);
    for (int64_t c = 0; c < e->channels; c++) {
        const double scale = e->scale[c % e->period * e->blocks];
        for (int64_t i = 0; i < inputs; i++) {
            const int64_t channel = c / per_group * inputs + i;
            float peak = 0, squares = 0;
            for (int64_t tap = 0; tap < taps; tap++) {
                const float folded = fabsf(*w++ * e->gain[c]);
                peak = QY_MAX(peak, folded);
                squares += folded * folded;
            }
            m->peaks[reader][c * inputs + i] = peak;
            m->leverage[channel] += squares;
            m->columns[channel] = QY_MAX(m->columns[channel], peak / scale);
        }
    }
    return QY_OK;
}

// Adds the squares of a layer's columns, as they meet channels that have these gains.
static void add_leverage(const model *m, qy_encoding *e, const float *gains) {
    const float *w = e->layer->in[1]->data;
    const int64_t inputs = e->layer->in[1]->shape.dim[1], taps = e->row / inputs;
    const int64_t per_group = e->channels / qy_layer_groups(e->layer);
    qy_encoding_update(m->plan, e);
    for (int64_t c = 0; c < e->channels; c++, w += e->row)
        for (int64_t i = 0, channel = c / per_group * inputs; i < inputs; i++, channel++)
            m->leverage[channel] +=
                qy_dot(w + i * taps, w + i * taps, taps) * square(e->gain[c] * gains[channel]);
}

typedef struct {
    const qy_value *value;
    const float *gains; // by channel
} reached;

static qy_status pass_gains(const model *m, const qy_node *node, qy_arena *scratch, reached *at,
                            qy_error *err) {
    const int64_t channels = m->region->channels;
    at->value = node->out[0];
    for (int i = 0; qy_has_trait(node, QY_SCALES) && qy_has_trait(node, QY_COMMUTES) && i < 2;
         i++) {
        if (!node->in[i]->data || (int64_t)qy_value_count(node->in[i]) != channels) continue;
        float *gains;
        QY_NEW(gains, scratch, channels, err);
        for (int64_t c = 0; c < channels; c++)
            gains[c] = ((const float *)node->in[i]->data)[c] * at->gains[c];
        at->gains = gains;
    }
    return QY_OK;
}

// A region that ends in a factor has no reader to tell which channels matter. But the layers beyond
// the activation do: a depthwise one may amplify just the quiet channels.
static qy_status describe_beyond(model *m, const qy_value *factor, qy_arena *scratch,
                                 qy_error *err) {
    enum { MOST_REACHED = 16 };
    float *ones;
    QY_NEW(ones, scratch, m->region->channels, err);
    for (int64_t c = 0; c < m->region->channels; c++) ones[c] = 1;
    reached all[MOST_REACHED] = {{.gains = ones}};
    int count = 1, layers = 0;
    QY_TRY(pass_gains(m, factor->uses->node, scratch, all, err));
    for (int i = 0; i < count; i++) {
        for (const qy_use *use = all[i].value->uses; use; use = use->next) {
            const qy_node *node = use->node;
            const int index = m->plan->encoding_of[node->id];
            if (index >= 0 &&
                node->in[0]->shape.dim[qy_channel_axis(node)] == m->region->channels) {
                add_leverage(m, &m->plan->encodings.at[index], all[i].gains);
                layers++;
            }
            bool is_new = count < MOST_REACHED && qy_has_trait(node, QY_ELEMENTWISE);
            for (int k = 0; k < count; k++) is_new &= all[k].value != node->out[0];
            if (!is_new) continue;
            all[count] = all[i];
            QY_TRY(pass_gains(m, node, scratch, &all[count++], err));
        }
    }
    for (int64_t c = 0; layers == 0 && c < m->region->channels; c++)
        m->leverage[c] += square(all->gains[c]);
    return QY_OK;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static qy_status describe(model *m, qy_arena *scratch, qy_error *err) {
    const qy_region *region = m->region;
    const size_t channels = (size_t)region->channels;
    QY_NEW(m->loudness, scratch, channels, err);
    QY_NEW(m->rows, scratch, channels, err);
    QY_NEW(m->columns, scratch, channels, err);
    QY_NEW(m->leverage, scratch, channels, err);
    QY_NEW(m->peaks, scratch, region->readers.count, err);
    for (int i = 0; i < region->tensors.count; i++) {
        const qy_channel_stats *stats = stats_of(m, region->tensors.at[i].value);
        for (size_t c = 0; stats && c < channels; c++)
            m->loudness[c] = fmax(m->loudness[c], fmaxf(-stats->lo[c], stats->hi[c]));
    }
    double *sorted = qy_duplicate(scratch, m->loudness, channels * sizeof *sorted);
    if (!sorted) return qy_no_memory(err);
    qsort(sorted, channels, sizeof *sorted, ascending);
    m->usual = fmax(sorted[channels - 1 - (size_t)(m->outliers * (double)channels)],
                    sorted[channels - 1] / 256);
    for (size_t c = 0; c < channels; c++)
        m->loudness[c] = fmax(m->loudness[c], fmin(m->headroom * m->loudness[c], m->usual));
    for (int i = 0; i < region->multiplied.count; i++)
        QY_TRY(describe_beyond(m, region->multiplied.at[i], scratch, err));
    for (int i = 0; i < region->writers.count; i++) describe_writer(m, region->writers.at[i]);
    for (int i = 0; i < region->readers.count; i++) QY_TRY(describe_reader(m, i, scratch, err));
    return QY_OK;
}

// How far to even out the activations, the writers' rows and the readers' columns, from 0 to 1.
typedef struct {
    double activations, rows, columns;
} blend;

static void blend_in(float *s, const double *sizes, int64_t count, double usual, double quietest,
                     double power) {
    for (int64_t c = 0; usual > 0 && power != 0 && c < count; c++)
        s[c] *= (float)pow(quietest + (1 - quietest) * sizes[c] / usual, power);
}

static void make_scales(const model *m, blend b, float *s) {
    const int64_t channels = m->region->channels;
    for (int64_t c = 0; c < channels; c++) s[c] = 1;
    blend_in(s, m->loudness, channels, m->usual, m->quietest, b.activations);
    blend_in(s, m->rows, channels, loudest(m->rows, channels), 1e-3, b.rows);
    blend_in(s, m->columns, channels, loudest(m->columns, channels), 1e-2, -b.columns);
}

// Moves the statistics as the tensors were moved, to (x - shift) / scale. Either may be NULL.
static void note_change(const model *m, const float *shifts, const float *scales, bool *rescaled) {
    for (int i = 0; i < m->region->tensors.count; i++) {
        const int id = m->region->tensors.at[i].value->id;
        const qy_channel_stats *stats = &m->stats[id];
        rescaled[id] = true;
        for (int64_t c = 0; c < stats->channels; c++) {
            const float shift = shifts ? shifts[c] : 0, s = scales ? scales[c] : 1;
            const float power = stats->power[c] - shift * (2 * stats->mean[c] - shift);
            stats->power[c] = fmaxf(power, 0) / (s * s);
            stats->mean[c] = (stats->mean[c] - shift) / s;
            stats->lo[c] = (stats->lo[c] - shift) / s;
            stats->hi[c] = (stats->hi[c] - shift) / s;
        }
    }
}

// Takes each channel's mean out, where that is free.
static qy_status centre(const model *m, bool *rescaled, qy_arena *scratch, qy_error *err) {
    if (!m->region->offset) return QY_OK;
    const qy_channel_stats *stats = stats_of(m, m->region->readers.at[0]->layer->in[0]);
    if (!stats) return QY_OK;
    const float *means = qy_duplicate(scratch, stats->mean, stats->channels * sizeof *means);
    if (!means) return qy_no_memory(err);
    qy_region_shift(m->region, means);
    note_change(m, means, NULL, rescaled);
    return QY_OK;
}

static double worthwhile(const qy_region *region) {
    for (int i = 0; i < region->readers.count; i++)
        if (region->readers.at[i]->format.bits < 8) return WORTHWHILE_UNDER_8_BITS;
    return WORTHWHILE;
}

static qy_status equalize_region(model *m, bool *rescaled, qy_arena *scratch, qy_error *err) {
    static const blend blends[] = {
        {0.25, 0, 0},  {0.5, 0, 0},     {0.75, 0, 0},      {1, 0, 0},   {0, 0, 0.5},
        {0.5, 0, 0.5}, {0.25, 0, 0.75}, {0.75, 0, 0.25},   {0, 0.5, 0}, {0, 1, 0},
        {0, 0.5, 0.5}, {0.5, 0.5, 0},   {0.25, 0.25, 0.5}, {0, 0, 1},   {0.25, 0, 1},
    };
    float *s;
    QY_NEW(s, scratch, m->region->channels, err);
    QY_TRY(centre(m, rescaled, scratch, err));
    QY_TRY(describe(m, scratch, err));
    make_scales(m, (blend){0}, s);
    double least = m->worthwhile * predicted_noise(m, s);
    const blend *best = NULL;
    for (size_t i = 0; i < QY_COUNT(blends); i++) {
        make_scales(m, blends[i], s);
        const double noise = predicted_noise(m, s);
        if (!(noise < least)) continue;
        least = noise;
        best = &blends[i];
    }
    if (!best) return QY_OK;
    make_scales(m, *best, s);
    qy_region_scale(m->region, s);
    note_change(m, NULL, s, rescaled);
    return QY_OK;
}

static qy_status enlist(const qy_region *region, qy_channel_stats *stats, qy_arena *scratch,
                        qy_error *err) {
    for (int i = 0; i < region->tensors.count; i++)
        QY_TRY(qy_channel_stats_enlist(&stats[region->tensors.at[i].value->id],
                                       region->tensors.at[i].value, region->tensors.at[i].axis,
                                       scratch, err));
    return QY_OK;
}

qy_status qy_equalize(qy_fit *fit, qy_regions regions, bool is_trusted, qy_sweep *sweep,
                      qy_arena *scratch, qy_error *err) {
    const qy_plan *plan = fit->plan;
    qy_channel_stats *stats;
    QY_NEW(stats, scratch, plan->graph->values.count, err);
    for (int i = 0; i < regions.count; i++) QY_TRY(enlist(&regions.at[i], stats, scratch, err));
    for (const qy_encoding *e = plan->encodings.at; e != QY_END(plan->encodings); e++)
        if (e->period == 1)
            QY_TRY(qy_channel_stats_enlist(&stats[e->layer->in[0]->id], e->layer->in[0],
                                           qy_channel_axis(e->layer), scratch, err));
    QY_TRY(qy_gather_channel_stats(sweep, stats, scratch, err));

    const double samples = (double)fit->samples.n_calibration;
    const double outliers = OUTLIERS * square(fmin(samples / SAMPLES_FOR_OUTLIERS, 1));
    for (int i = 0; i < regions.count; i++) {
        qy_arena own = qy_arena_make(scratch->allocator);
        const qy_region *region = &regions.at[i];
        const double rows = (double)sweep->batches.count *
                            (double)qy_value_count(region->tensors.at->value) /
                            (double)region->channels;
        const double headroom =
            fmax(MOST_HEADROOM * sqrt(fmin(FEW_ROWS / rows, 1)), LEAST_HEADROOM);
        const double quietest = fmin(QUIETEST * headroom + FEW_SAMPLES / samples, 1);
        model m = {plan,
                   region,
                   stats,
                   headroom,
                   quietest,
                   outliers,
                   is_trusted ? worthwhile(region) : WORTHWHILE};
        const qy_status status = equalize_region(&m, fit->rescaled, &own, err);
        qy_arena_destroy(&own);
        QY_TRY(status);
        QY_TRY(qy_progress_report(&fit->job.progress, "equalizing", i + 1, regions.count, err));
    }
    qy_plan_follow_factors(plan);
    return QY_OK;
}

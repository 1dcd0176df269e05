// Samples for a graph's inputs: a tap for each, preprocessing, and reading ahead.
//
// While the thread that reads ahead runs, it alone uses the taps: every other use joins it first.
#include "data/feed.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <string.h>

#include "data/audit.h"

// A file this large may not be in the page cache, so reading it can mean waiting.
#define LARGE_FILE (INT64_C(256) << 20)

typedef struct {
    qy_tap tap;   // without a series for an input of zeros
    qy_tap *more; // for the threads after the first
    bool is_float;
    size_t sample_size; // bytes
    int64_t lo, hi;     // what an integer input can hold
    // y = (x + shift) * gain, which is exact on the integers of a grid
    bool plain; // y = x
    qy_channels channels;
    float shift[QY_MAX_CHANNEL_STATS], gain[QY_MAX_CHANNEL_STATS];
    qy_audit audit;
} inlet;

typedef struct {
    pthread_t thread;
    bool running;
    int64_t *samples;
    int count, capacity;
    void **inputs;
    qy_status status;
    qy_error err;
} lookahead;

struct qy_feed {
    qy_arena arena;
    const qy_data *data;
    qy_warnings *warnings;
    inlet *inlets;
    int n_inlets, threads;
    const qy_match *leader;
    bool slow; // worth reading ahead
    lookahead ahead;
};

// Looks where channels usually are: on axis 1, last, or first in an input without a batch axis.
static bool find_channels(const qy_match *match, int64_t count, qy_channels *out) {
    const qy_shape *shape = &match->shape;
    const int last = shape->rank - 1;
    const bool surely_last =
        match->series->kind == QY_PICTURE_FILES && qy_perm_is_identity(&match->order);
    const int axes[] = {surely_last ? last : 1, last, match->whole ? 0 : 1};
    for (size_t i = 0; i < QY_COUNT(axes); i++) {
        const int axis = axes[i];
        if (axis < !match->whole || axis > last || shape->dim[axis] != count) continue;
        *out = (qy_channels){count, (int64_t)qy_shape_span(shape, axis + 1, shape->rank)};
        return true;
    }
    return false;
}

static qy_status set_normalisation(const qy_preprocess *p, inlet *in, qy_error *err) {
    const int count = QY_MAX(1, QY_MAX(p->n_mean, p->n_std));
    if (count > QY_MAX_CHANNEL_STATS || (p->n_mean > 1 && p->n_std > 1 && p->n_mean != p->n_std))
        return qy_fail(err, QY_INVALID_ARGUMENT, "--mean has %d numbers and --std has %d",
                       p->n_mean, p->n_std);
    if (count > 1 && !find_channels(&in->tap.match, count, &in->channels))
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "--mean and --std are for %d channels, which shape %s does not have", count,
                       qy_shape_text(&in->tap.match.shape).text);
    const double scale = p->scale != 0 ? p->scale : 1;
    for (int c = 0; c < count; c++) {
        const double mean = p->n_mean > 0 ? p->mean[p->n_mean > 1 ? c : 0] : 0;
        const double std = p->n_std > 0 ? p->std[p->n_std > 1 ? c : 0] : 1;
        in->shift[c] = (float)(-mean / scale);
        in->gain[c] = (float)(scale / std);
        if (!isfinite(in->shift[c]) || !isfinite(in->gain[c]))
            return qy_fail(err, QY_INVALID_ARGUMENT,
                           "--scale, --mean and --std must be finite, and --std not 0");
    }
    in->plain = count == 1 && in->shift[0] == 0 && in->gain[0] == 1;
    return QY_OK;
}

static bool normalises(const qy_preprocess *p) {
    return (p->scale != 0 && p->scale != 1) || p->n_mean > 0 || p->n_std > 0;
}

static qy_status set_decoding(const qy_preprocess *p, const qy_grid *grid, inlet *in,
                              qy_error *err) {
    if (!grid) return qy_fail(err, QY_INVALID_ARGUMENT, "is float, so --codes does not apply");
    if (normalises(p))
        return qy_fail(err, QY_INVALID_ARGUMENT, "--codes takes no --scale, --mean or --std");
    in->shift[0] = (float)-grid->qparams[0].zero;
    in->gain[0] = grid->qparams[0].scale;
    return QY_OK;
}

static void set_integer_range(qy_dtype dtype, inlet *in) {
    const int bits = dtype == QY_BOOL ? 1 : 8 * (int)qy_stored_size(dtype);
    const bool is_signed = dtype <= QY_I8;
    in->hi = INT64_MAX >> (63 - QY_MIN(bits - is_signed, 63));
    in->lo = is_signed ? -in->hi - 1 : 0;
}

static qy_status open_inlet(qy_feed *feed, const qy_port *port, const qy_match *match, inlet *in,
                            qy_error *err) {
    const qy_preprocess *p = &feed->data->preprocess;
    const qy_value *value = port->value;
    in->is_float = qy_is_float(value->dtype);
    in->sample_size = qy_value_count(value) * qy_element_size(value->dtype);
    if (!match->series) return QY_OK;

    qy_channels colours;
    if (p->bgr && !find_channels(match, 3, &colours))
        return qy_fail(err, QY_INVALID_ARGUMENT, "--bgr needs 3 channels, but the shape is %s",
                       qy_shape_text(&match->shape).text);
    QY_TRY(qy_tap_open(feed->data, match, p->bgr ? &colours : NULL, &feed->arena, &in->tap, err));
    in->channels = (qy_channels){1, (int64_t)in->tap.count};
    if (!in->is_float) {
        set_integer_range(port->dtype, in);
        return QY_OK;
    }
    return p->codes ? set_decoding(p, value->grid, in, err) : set_normalisation(p, in, err);
}

static int long_axes(const qy_match *match) {
    int count = 0;
    for (int axis = !match->whole; axis < match->shape.rank; axis++)
        count += match->shape.dim[axis] > 1;
    return count;
}

// Says where a reading is a guess, or an option has no effect.
static qy_status warn_of_doubts(qy_feed *feed, const qy_port *port, const inlet *in,
                                qy_error *err) {
    const qy_preprocess *p = &feed->data->preprocess;
    const qy_match *match = &in->tap.match;
    const bool pictures = match->series->kind == QY_PICTURE_FILES;
    const char *name = feed->data->name;
    if (match->row.rank == 1 && long_axes(match) >= 3)
        QY_TRY(qy_warn(feed->warnings, err,
                       "%s: flat rows do not tell where the channels are, and are read in the "
                       "order of input '%s' %s",
                       name, port->name, qy_shape_text(&match->shape).text));
    const bool pixels = pictures || (match->dtype == QY_U8 && long_axes(match) >= 2);
    if (pixels && in->is_float && in->plain)
        QY_TRY(qy_warn(feed->warnings, err,
                       "%s: pixels run from 0 to %d; if the model expects otherwise, give "
                       "--scale, --mean and --std",
                       name, match->dtype == QY_U16 ? UINT16_MAX : UINT8_MAX));
    if (!in->is_float && normalises(p) && feed->n_inlets == 1)
        QY_TRY(qy_warn(feed->warnings, err,
                       "input '%s' takes integers, so --scale, --mean and --std are not applied",
                       port->name));
    if (!pictures && (p->resize[0] > 0 || p->crop[0] > 0) && feed->n_inlets == 1)
        QY_TRY(qy_warn(feed->warnings, err,
                       "%s holds no pictures, so --resize and --crop are not applied", name));
    if (!pictures && p->letterbox && feed->n_inlets == 1)
        QY_TRY(qy_warn(feed->warnings, err, "%s holds no pictures, so --letterbox is not applied",
                       name));
    const bool sound = match->series->kind == QY_SOUND_FILES;
    if (!sound && (p->sample_rate || p->length || p->mono) && feed->n_inlets == 1)
        QY_TRY(qy_warn(
            feed->warnings, err,
            "%s holds no sound files, so --sample-rate, --length and --mono are not applied",
            name));
    return QY_OK;
}

static qy_status count_samples(qy_feed *feed, const qy_graph *graph, qy_error *err) {
    const char *leader_name = NULL;
    for (int i = 0; i < feed->n_inlets; i++) {
        const qy_match *match = &feed->inlets[i].tap.match, *leader = feed->leader;
        if (!match->series) continue;
        const bool alike = leader && match->per_sample == leader->per_sample;
        if (alike ? match->series->rows != leader->series->rows
                  : leader && qy_match_samples(match) != qy_match_samples(leader))
            return qy_fail(err, QY_INVALID_DATA,
                           "the numbers of samples differ: input '%s' has %s, and '%s' has %s",
                           leader_name, qy_series_text(leader->series).text,
                           graph->inputs.at[i].name, qy_series_text(match->series).text);
        if (!leader) {
            feed->leader = match;
            leader_name = graph->inputs.at[i].name;
        }
        const qy_storage *store = &match->series->store;
        feed->slow |= match->series->paths || (!store->memory && store->size > LARGE_FILE);
    }
    if (feed->leader) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA, "has nothing for any input of the model");
}

qy_status qy_repeat_notes(const qy_data *data, qy_warnings *warnings, qy_error *err) {
    for (int i = 0; i < data->notes.lines.count; i++)
        QY_TRY(qy_warn(warnings, err, "%s: %s", data->name, data->notes.lines.at[i]));
    return QY_OK;
}

static qy_status set_up(qy_feed *feed, const qy_graph *graph, const bool *optional, qy_error *err) {
    qy_match *matches;
    feed->n_inlets = graph->inputs.count;
    QY_NEW(matches, &feed->arena, feed->n_inlets, err);
    QY_NEW(feed->inlets, &feed->arena, feed->n_inlets, err);
    QY_NEW(feed->ahead.inputs, &feed->arena, feed->n_inlets, err);
    QY_TRY(qy_match_inputs(feed->data, graph, optional, false, feed->warnings, matches, err));
    for (int i = 0; i < feed->n_inlets; i++) {
        const qy_port *port = &graph->inputs.at[i];
        inlet *in = &feed->inlets[i];
        QY_TRY_AT(open_inlet(feed, port, &matches[i], in, err), err, "input '%s'", port->name);
        if (matches[i].series) QY_TRY(warn_of_doubts(feed, port, in, err));
    }
    QY_TRY(count_samples(feed, graph, err));
    return qy_repeat_notes(feed->data, feed->warnings, err);
}

qy_status qy_feed_create(const qy_data *data, const qy_graph *graph, const bool *optional,
                         qy_warnings *warnings, qy_feed **out, qy_error *err) {
    *out = NULL;
    qy_feed *feed = qy_owner_create(data->arena.allocator, sizeof *feed);
    if (!feed) return qy_no_memory(err);
    feed->data = data;
    feed->warnings = warnings;
    feed->threads = 1;
    const qy_status status = set_up(feed, graph, optional, err);
    if (status == QY_OK)
        *out = feed;
    else
        qy_feed_destroy(feed);
    return qy_error_at(err, status, "%s", data->name);
}

// Returns whether there was a thread to wait for.
static bool join(lookahead *ahead) {
    if (!ahead->running) return false;
    pthread_join(ahead->thread, NULL);
    ahead->running = false;
    return true;
}

void qy_feed_destroy(qy_feed *feed) {
    if (feed) join(&feed->ahead);
    qy_owner_destroy(feed);
}

qy_status qy_feed_use_threads(qy_feed *feed, int threads, qy_error *err) {
    join(&feed->ahead);
    if (threads <= 0) threads = omp_get_max_threads();
    for (inlet *in = feed->inlets; in < feed->inlets + feed->n_inlets; in++) {
        QY_NEW(in->more, &feed->arena, threads - 1, err);
        for (int i = 0; in->tap.match.series && i < threads - 1; i++)
            QY_TRY(qy_tap_copy(&in->tap, &feed->arena, &in->more[i], err));
    }
    feed->threads = threads;
    return QY_OK;
}

int64_t qy_feed_samples(const qy_feed *feed) { return qy_match_samples(feed->leader); }
int64_t qy_feed_rows(const qy_feed *feed) { return feed->leader->series->rows; }
int64_t qy_feed_rows_per_sample(const qy_feed *feed) { return feed->leader->per_sample; }
const qy_match *qy_feed_leader(const qy_feed *feed) { return feed->leader; }
const qy_data *qy_feed_data(const qy_feed *feed) { return feed->data; }
qy_warnings *qy_feed_warnings(const qy_feed *feed) { return feed->warnings; }

const void *qy_feed_verbatim(const qy_feed *feed, int input) {
    const inlet *in = &feed->inlets[input];
    const qy_match *match = &in->tap.match;
    if (!match->series || match->series->big_endian || in->tap.order) return NULL;
    const bool is_ready = in->is_float ? match->dtype == QY_F32 && in->plain
                                       : match->dtype == QY_I64 && in->lo == INT64_MIN;
    return is_ready && match->series->rows % match->per_sample == 0 ? match->series->store.memory
                                                                    : NULL;
}

static void normalise(const inlet *in, float *x) {
    const int64_t inner = in->channels.inner;
    for (const float *end = x + in->tap.count; x < end;) {
        for (int64_t c = 0; c < in->channels.count; c++, x += inner) {
            const float shift = in->shift[c], gain = in->gain[c];
            for (int64_t i = 0; i < inner; i++) x[i] = (x[i] + shift) * gain;
        }
    }
}

static qy_status read_floats(const inlet *in, qy_tap *tap, int64_t row, float *out, qy_error *err) {
    QY_TRY(qy_tap_floats(tap, row, out, err));
    if (!in->plain) normalise(in, out);
    return qy_is_float(in->tap.match.dtype) ? qy_check_finite(out, in->tap.count, err) : QY_OK;
}

static qy_status read_integers(const inlet *in, qy_tap *tap, int64_t row, int64_t *out,
                               qy_error *err) {
    QY_TRY(qy_tap_integers(tap, row, out, err));
    for (size_t i = 0; i < in->tap.count; i++)
        if (out[i] < in->lo || out[i] > in->hi)
            return qy_fail(err, QY_INVALID_DATA,
                           "holds %" PRId64 ", but the input takes %" PRId64 " to %" PRId64, out[i],
                           in->lo, in->hi);
    return QY_OK;
}

static qy_status read_sample(const inlet *in, qy_tap *tap, int64_t sample, void *out,
                             qy_error *err) {
    if (!in->tap.match.series) {
        memset(out, 0, in->sample_size);
        return QY_OK;
    }
    for (int64_t slot = 0; slot < in->tap.match.per_sample; slot++) {
        const int64_t row = qy_tap_row(&in->tap, sample, slot);
        const size_t at = (size_t)slot * in->tap.count;
        const qy_status status = in->is_float
                                     ? read_floats(in, tap, row, (float *)out + at, err)
                                     : read_integers(in, tap, row, (int64_t *)out + at, err);
        if (status != QY_OK) return qy_error_at_row(err, status, in->tap.match.series, row);
    }
    return QY_OK;
}

static bool read_on_threads(inlet *in, int threads, const int64_t *samples, int count, char *out) {
    bool well = true;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(&& : well)
    for (int n = 0; n < count; n++) {
        const int thread = omp_get_thread_num();
        qy_tap *tap = thread ? &in->more[thread - 1] : &in->tap;
        qy_error ignored;
        well &= read_sample(in, tap, samples[n], out + n * in->sample_size, &ignored) == QY_OK;
    }
    return well;
}

// What fails on several threads is read again on one. That finds the first bad sample, and
// libsndfile keeps one cause for the whole process.
static qy_status read_input(inlet *in, int threads, const int64_t *samples, int count, char *out,
                            qy_error *err) {
    if (threads > 1 && read_on_threads(in, threads, samples, count, out)) return QY_OK;
    for (int n = 0; n < count; n++)
        QY_TRY(read_sample(in, &in->tap, samples[n], out + n * in->sample_size, err));
    return QY_OK;
}

static void audit_sample(inlet *in, int64_t sample, const char *elements) {
    for (int64_t slot = 0; slot < in->tap.match.per_sample; slot++)
        qy_audit_row(&in->audit, qy_tap_row(&in->tap, sample, slot),
                     elements + (size_t)slot * in->audit.row_size);
}

static qy_status read_now(qy_feed *feed, const int64_t *samples, int count, void *const *inputs,
                          qy_error *err) {
    for (int i = 0; i < feed->n_inlets; i++) {
        inlet *in = &feed->inlets[i];
        QY_TRY_AT(read_input(in, feed->threads, samples, count, inputs[i], err), err, "%s",
                  feed->data->name);
        for (int n = 0; in->audit.tap && n < count; n++)
            audit_sample(in, samples[n], (char *)inputs[i] + n * in->sample_size);
    }
    return QY_OK;
}

qy_status qy_feed_read(qy_feed *feed, const int64_t *samples, int count, void *const *inputs,
                       qy_error *err) {
    lookahead *ahead = &feed->ahead;
    const bool ready = join(ahead) && ahead->status == QY_OK && ahead->count == count &&
                       memcmp(ahead->samples, samples, count * sizeof *samples) == 0;
    if (!ready) return read_now(feed, samples, count, inputs, err);
    for (int i = 0; i < feed->n_inlets; i++)
        memcpy(inputs[i], ahead->inputs[i], count * feed->inlets[i].sample_size);
    return QY_OK;
}

static void *read_ahead(void *context) {
    qy_feed *feed = context;
    lookahead *ahead = &feed->ahead;
    ahead->status = read_now(feed, ahead->samples, ahead->count, ahead->inputs, &ahead->err);
    return NULL;
}

static bool make_room_ahead(qy_feed *feed, int count) {
    lookahead *ahead = &feed->ahead;
    if (count <= ahead->capacity) return true;
    ahead->capacity = 0;
    ahead->samples = qy_alloc(&feed->arena, count, sizeof *ahead->samples);
    if (!ahead->samples) return false;
    for (int i = 0; i < feed->n_inlets; i++) {
        ahead->inputs[i] = qy_alloc(&feed->arena, count, feed->inlets[i].sample_size);
        if (!ahead->inputs[i]) return false;
    }
    ahead->capacity = count;
    return true;
}

// Whatever fails here or on the thread, the read itself does again, and reports.
void qy_feed_expect(qy_feed *feed, const int64_t *samples, int count) {
    lookahead *ahead = &feed->ahead;
    join(ahead);
    if (!feed->slow || count < 1 || !make_room_ahead(feed, count)) return;
    memcpy(ahead->samples, samples, count * sizeof *samples);
    ahead->count = count;
    ahead->running = pthread_create(&ahead->thread, NULL, read_ahead, feed) == 0;
}

qy_status qy_feed_start_audit(qy_feed *feed, const qy_graph *graph, qy_error *err) {
    join(&feed->ahead);
    for (int i = 0; i < feed->n_inlets; i++) {
        inlet *in = &feed->inlets[i];
        if (in->tap.match.series)
            QY_TRY(qy_audit_open(&in->tap, &graph->inputs.at[i], &feed->arena, &in->audit, err));
    }
    return QY_OK;
}

qy_status qy_feed_finish_audit(qy_feed *feed, qy_arena *scratch, qy_warnings *warnings,
                               qy_error *err) {
    join(&feed->ahead);
    const char *name = feed->data->name;
    int64_t n_read = 0;
    bool varies = false;
    for (const inlet *in = feed->inlets; in < feed->inlets + feed->n_inlets; in++) {
        n_read = QY_MAX(n_read, in->audit.n_read);
        varies |= in->audit.varies;
    }
    if (n_read > 1 && !varies)
        return qy_warn(warnings, err,
                       "%s: all %" PRId64 " samples that were read are the same, so the ranges and "
                       "the scores hold for no other; calibrate on real data",
                       name, n_read);
    for (const inlet *in = feed->inlets; in < feed->inlets + feed->n_inlets; in++)
        QY_TRY(qy_audit_warn(&in->audit, name, scratch, warnings, err));
    return QY_OK;
}

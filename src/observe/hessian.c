#include "observe/hessian.h"

#include <math.h>
#include <string.h>

#include "backend/cpu/gemm.h"
#include "backend/cpu/parallel.h"
#include "ops/ops.h"

enum { SMALL_CHUNK = 144, LARGE_CHUNK = 2304, PATCHES_PER_ELEMENT = 8, PANEL = 192 };
enum { HELD_ONE_IN = 10 }; // samples

static int64_t taps_of(const qy_encoding *e) {
    return QY_MAX(e->row / QY_MAX(e->layer->in[1]->shape.dim[1], 1), 1);
}

// The taps of one channel are the most alike, so a block holds whole channels where it can.
static void choose_chunks(qy_hessian *m, int64_t most) {
    const qy_encoding *e = m->encoding;
    m->taps = taps_of(e) <= most ? taps_of(e) : 1;
    const int64_t channels = QY_MAX(e->row / m->taps, 1);
    m->chunk = qy_ceil_div(channels, qy_ceil_div(channels, most / m->taps)) * m->taps;
    m->chunks = qy_ceil_div(e->row, m->chunk);
}

static qy_status open_patches(const qy_hessian *m, int64_t room, qy_arena *arena, qy_patches *out,
                              qy_error *err) {
    const int64_t size = m->groups * m->encoding->row;
    out->room = room;
    QY_NEW(out->inputs, arena, room * size, err);
    if (m->width > m->chunk) QY_NEW(out->errors, arena, room * size, err);
    return QY_OK;
}

qy_status qy_hessian_create(const qy_encoding *e, bool whole, int threads, qy_arena *arena,
                            qy_hessian *out, qy_error *err) {
    qy_hessian m = {e, threads, qy_layer_groups(e->layer)};
    choose_chunks(&m, whole ? LARGE_CHUNK : SMALL_CHUNK);
    m.width = m.chunk + (whole ? e->channels / m.groups : 0);
    m.wanted = QY_MAX(PATCHES_PER_ELEMENT * m.chunk, whole ? 8192 : 512);
    QY_NEW(m.second, arena, m.groups * m.chunks * m.chunk * m.width, err);
    QY_NEW(m.mean, arena, m.groups * e->row, err);
    QY_TRY(open_patches(&m, whole ? 256 : 32, arena, &m.waiting, err));
    QY_TRY(open_patches(&m, m.waiting.room, arena, &m.held, err));
    if (whole) QY_NEW(m.effects, arena, m.waiting.room * e->channels, err);
    *out = m;
    return QY_OK;
}

// Which element of an input channel a tap meets at an output position; -1 for padding or a gap.
static int64_t source_of(const qy_node *layer, int64_t position, int64_t tap) {
    const qy_window_attrs *w = layer->attrs;
    int64_t offset = 0, span = 1;
    for (int axis = w->rank - 1; axis >= 0; axis--) {
        const int64_t in = layer->in[0]->shape.dim[2 + axis],
                      out = layer->out[0]->shape.dim[2 + axis];
        const int64_t reach = tap % w->kernel[axis] * w->dilation[axis] - w->pad_begin[axis];
        int64_t at = position % out * w->stride[axis] + reach;
        if (layer->op == &qy_op_conv_transpose) {
            at = position % out - reach;
            at = at % w->stride[axis] == 0 ? at / w->stride[axis] : -1;
        }
        if (at < 0 || at >= in) return -1;
        offset += at * span;
        span *= in;
        position /= out;
        tap /= w->kernel[axis];
    }
    return offset;
}

// Positions count through all the axes of the output but the channels.
static void gather(const qy_hessian *m, const float *input, int64_t position, float *patch) {
    const qy_node *layer = m->encoding->layer;
    const qy_shape *in = &layer->in[0]->shape, *out = &layer->out[0]->shape;
    const bool flat = !qy_has_trait(layer, QY_SLIDES);
    const int64_t taps = taps_of(m->encoding), channels = m->groups * layer->in[1]->shape.dim[1];
    const int64_t plane = flat ? 1 : (int64_t)qy_shape_span(in, 2, in->rank);
    const int64_t places = flat ? 1 : (int64_t)qy_shape_span(out, 2, out->rank);
    const int64_t by_place = m->effects ? 1 : channels, by_channel = m->effects ? plane : 1;
    input += position / places * channels * plane;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t source = flat ? 0 : source_of(layer, position % places, tap);
        for (int64_t c = 0; c < channels; c++) {
            const float x = source < 0 ? 0 : input[source * by_place + c * by_channel];
            patch[c * taps + tap] = fabsf(x) < 1e15f && fabsf(x) > 1e-15f ? x : 0;
        }
    }
}

void qy_hessian_effects(const qy_hessian *m, int64_t group, int64_t chunk, const float *errors,
                        int64_t count, float *effects) {
    const qy_encoding *e = m->encoding;
    const int64_t channels = e->channels / m->groups;
    const float *w = (const float *)e->layer->in[1]->data + group * channels * e->row;
    qy_gemm_store(effects, channels,
                  qy_by_rows(errors + qy_hessian_start(m, group, chunk), m->groups * e->row),
                  qy_by_columns(w + chunk * m->chunk, e->row), count, channels,
                  qy_hessian_extent(m, chunk));
}

// The patches that wait, on their way into one block.
typedef struct {
    const qy_hessian *m;
    int64_t group, chunk;
} addition;

static void add_effects(const void *job, qy_part part) {
    const addition *a = job;
    const qy_hessian *m = a->m;
    const int64_t first = (int64_t)part.begin;
    qy_hessian_effects(m, a->group, a->chunk,
                       m->waiting.errors + first * m->groups * m->encoding->row,
                       (int64_t)part.end - first, m->effects + first * (m->width - m->chunk));
}

// The panels of a triangle differ in length, so long and short ones take turns.
static void add_panels(const void *job, qy_part part) {
    const addition *a = job;
    const qy_hessian *m = a->m;
    const int64_t n = qy_hessian_extent(m, a->chunk), size = m->groups * m->encoding->row;
    const int64_t channels = m->width - m->chunk, last = qy_ceil_div(n, PANEL) - 1;
    for (int64_t turn = (int64_t)part.begin; turn < (int64_t)part.end; turn++) {
        const int64_t i = (turn % 2 ? last - turn / 2 : turn / 2) * PANEL,
                      rows = QY_MIN(PANEL, n - i);
        const float *x = m->waiting.inputs + qy_hessian_start(m, a->group, a->chunk) + i;
        float *h = qy_hessian_block(m, a->group, a->chunk) + i * m->width;
        qy_gemm(h + i, m->width, qy_by_columns(x, size), qy_by_rows(x, size), rows, n - i,
                m->waiting.count);
        if (m->effects)
            qy_gemm(h + m->chunk, m->width, qy_by_columns(x, size),
                    qy_by_rows(m->effects, channels), rows, channels, m->waiting.count);
    }
}

static void add_waiting(qy_hessian *m) {
    const int64_t count = m->waiting.count, size = m->groups * m->encoding->row;
    for (int64_t block = 0; count > 0 && block < m->groups * m->chunks; block++) {
        const addition a = {m, block / m->chunks, block % m->chunks};
        const size_t n = (size_t)qy_hessian_extent(m, a.chunk), width = (size_t)m->width;
        if (m->effects) qy_parallel(m->threads, (size_t)count, n * (width - n), add_effects, &a);
        qy_parallel(m->threads, (n + PANEL - 1) / PANEL, PANEL * width, add_panels, &a);
    }
    for (int64_t patch = 0; patch < count; patch++)
        for (int64_t i = 0; i < size; i++) m->mean[i] += m->waiting.inputs[patch * size + i];
    m->seen += count;
    m->waiting.count = 0;
}

static void take_patch(const qy_hessian *m, const float *input, const float *exact,
                       int64_t position, qy_patches *to) {
    const int64_t size = m->groups * m->encoding->row, at = to->count++ * size;
    gather(m, input, position, to->inputs + at);
    if (!to->errors) return;
    gather(m, exact, position, to->errors + at);
    for (int64_t i = at; i < at + size; i++) to->errors[i] -= to->inputs[i];
}

// Patches of one sample are alike, so it is whole samples that are held back: the last ones.
void qy_hessian_add(qy_hessian *m, const float *input, const float *exact, int64_t samples,
                    qy_random *random) {
    const qy_encoding *e = m->encoding;
    const int64_t positions = (int64_t)qy_value_count(e->layer->out[0]) / QY_MAX(e->channels, 1);
    const int64_t n_held = QY_MIN(qy_ceil_div(samples - 1, HELD_ONE_IN), m->held.room);
    const bool is_held = m->samples++ >= samples - n_held;
    const int64_t share = is_held ? m->held.room / n_held : qy_ceil_div(m->wanted, samples);
    for (int64_t i = 0; i < QY_MIN(share, positions); i++) {
        const int64_t position = share < positions ? qy_random_below(random, positions) : i;
        take_patch(m, input, exact, position, is_held ? &m->held : &m->waiting);
        if (m->waiting.count == m->waiting.room) add_waiting(m);
    }
}

void qy_hessian_finish(qy_hessian *m) {
    add_waiting(m);
    const float share = 1 / (float)QY_MAX(m->seen, 1);
    for (int64_t i = 0; i < m->groups * m->chunks * m->chunk * m->width; i++) m->second[i] *= share;
    for (int64_t i = 0; i < m->groups * m->encoding->row; i++) m->mean[i] *= share;
}

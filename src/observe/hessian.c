#include "observe/hessian.h"

#include <math.h>
#include <string.h>

#include "ops/ops.h"

enum { LARGEST_CHUNK = 144, FEWEST_PATCHES = 512, PATCHES_PER_ELEMENT = 8, AT_ONCE = 8 };

static int64_t taps_of(const qy_encoding *e) {
    return e->row / QY_MAX(e->layer->in[1]->shape.dim[1], 1);
}

qy_status qy_hessian_create(const qy_encoding *e, qy_arena *arena, qy_hessian *out, qy_error *err) {
    // The taps of one channel are the most alike, so a block holds whole channels where it can.
    const int64_t taps = QY_MAX(taps_of(e), 1), whole = LARGEST_CHUNK / taps * taps;
    *out = (qy_hessian){e, qy_layer_groups(e->layer),
                        QY_CLAMP(e->row, 1, whole ? whole : LARGEST_CHUNK)};
    out->chunks = qy_ceil_div(e->row, out->chunk);
    out->wanted = QY_MAX(PATCHES_PER_ELEMENT * out->chunk, FEWEST_PATCHES);
    QY_NEW(out->patches, arena, AT_ONCE * out->groups * e->row, err);
    QY_NEW(out->second, arena, out->groups * out->chunks * out->chunk * out->chunk, err);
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
    const bool flat = layer->op == &qy_op_linear;
    const int64_t taps = taps_of(m->encoding), channels = m->groups * layer->in[1]->shape.dim[1];
    const int64_t plane = flat ? 1 : (int64_t)qy_shape_span(in, 2, in->rank);
    const int64_t places = flat ? 1 : (int64_t)qy_shape_span(out, 2, out->rank);
    input += position / places * channels * plane;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t source = flat ? 0 : source_of(layer, position % places, tap);
        for (int64_t c = 0; c < channels; c++) {
            const float x = source < 0 ? 0 : input[source * channels + c];
            patch[c * taps + tap] = fabsf(x) < 1e15f && fabsf(x) > 1e-15f ? x : 0;
        }
    }
}

// One trip over a block for all the patches that wait, which lie `stride` apart.
static void add_to_block(float *restrict h, int64_t chunk, int64_t n, const float *restrict x,
                         int64_t stride) {
    for (int64_t i = 0; i < n; i++, h += chunk) {
        for (int64_t j = i / 4 * 4; j < n; j++) {
            float sum = h[j];
            for (int k = 0; k < AT_ONCE; k++) sum += x[k * stride + i] * x[k * stride + j];
            h[j] = sum;
        }
    }
}

static void add_waiting(qy_hessian *m) {
    const int64_t row = m->encoding->row, size = m->groups * row;
    for (int64_t group = 0; group < m->groups; group++)
        for (int64_t chunk = 0; chunk < m->chunks; chunk++)
            add_to_block(qy_hessian_block(m, group, chunk), m->chunk, qy_hessian_extent(m, chunk),
                         m->patches + group * row + chunk * m->chunk, size);
    memset(m->patches, 0, (size_t)(AT_ONCE * size) * sizeof *m->patches);
}

void qy_hessian_add(qy_hessian *m, const float *input, int64_t samples, qy_random *random) {
    const qy_encoding *e = m->encoding;
    const int64_t positions = (int64_t)qy_value_count(e->layer->out[0]) / QY_MAX(e->channels, 1);
    const int64_t share = qy_ceil_div(m->wanted, samples);
    for (int64_t i = 0; i < QY_MIN(share, positions); i++) {
        gather(m, input, share < positions ? qy_random_below(random, positions) : i,
               m->patches + m->seen % AT_ONCE * m->groups * e->row);
        if (++m->seen % AT_ONCE == 0) add_waiting(m);
    }
}

void qy_hessian_finish(qy_hessian *m) {
    if (m->seen % AT_ONCE != 0) add_waiting(m);
    const float share = 1 / (float)QY_MAX(m->seen, 1);
    for (int64_t i = 0; i < m->groups * m->chunks * m->chunk * m->chunk; i++) m->second[i] *= share;
}

void qy_hessian_rescale(qy_hessian *m, const float *scales) {
    const int64_t row = m->encoding->row, taps = taps_of(m->encoding);
    for (int64_t i = 0; i < m->groups * row; i++) m->patches[i] = 1 / scales[i / taps];
    for (int64_t block = 0; block < m->groups * m->chunks; block++) {
        const int64_t group = block / m->chunks, chunk = block % m->chunks,
                      n = qy_hessian_extent(m, chunk);
        const float *factor = m->patches + group * row + chunk * m->chunk;
        float *h = qy_hessian_block(m, group, chunk);
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = i; j < n; j++) h[i * m->chunk + j] *= factor[i] * factor[j];
    }
}

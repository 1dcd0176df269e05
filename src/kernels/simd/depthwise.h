// Convolutions with a group for each channel. They do little arithmetic, so what counts is to go
// through memory in order: pixel by pixel, across all channels. The weight is [taps][channels].
#pragma once

#include "kernels/simd/method.h"

enum { MOST_TAPS = 128, CHUNK = 4 }; // CHUNK vectors of channels are in flight together

// A pixel of x and a pixel of y that a tap joins, as offsets. One of the two is the caller's.
typedef struct {
    int64_t other, tap;
} link;

// Lists the links along one axis that end at `at` in the goal's tensor: in x for x, otherwise in y.
INLINE int links_along(const qy_conv *conv, int axis, int64_t at, link *links) {
    const qy_conv_shape *s = &conv->shape;
    const int64_t stride = s->stride[axis];
    const int64_t *size = conv->goal == QY_CONV_X ? s->out : s->in;
    int count = 0;
    for (int64_t k = 0; k < s->kernel[axis]; k++) {
        const int64_t shift = k * s->dilation[axis] - s->pad[axis];
        if (conv->goal == QY_CONV_X && (at - shift) % stride) continue;
        const int64_t other = conv->goal == QY_CONV_X ? (at - shift) / stride : at * stride + shift;
        if (other < 0 || other >= size[axis]) continue;
        links[count++] =
            axis ? (link){other * s->in_channels, k * s->in_channels}
                 : (link){other * size[1] * s->in_channels, k * s->kernel[1] * s->in_channels};
    }
    return count;
}

// All that one pixel is linked to.
typedef struct {
    float *own;
    const float *others; // the image on the other side
    float *w;
    const link *rows, *columns;
    int n_rows, n_columns;
} pixel_links;

// For `vectors` vectors of channels from `c`, each `n` wide.
INLINE void link_channels(const pixel_links *p, bool for_w, size_t c, int vectors, size_t n) {
    vec own[CHUNK];
    UNROLL
    for (int v = 0; v < vectors; v++) own[v] = for_w ? load(p->own + c + v * LANES, n) : splat(0);
    for (const link *row = p->rows; row < p->rows + p->n_rows; row++) {
        for (const link *column = p->columns; column < p->columns + p->n_columns; column++) {
            const float *other = p->others + row->other + c + column->other;
            float *w = p->w + row->tap + c + column->tap;
            UNROLL
            for (int v = 0; v < vectors; v++) {
                const vec a = load(other + v * LANES, n), b = load(w + v * LANES, n);
                if (for_w)
                    store(w + v * LANES, vec_fma(a, own[v], b), n);
                else
                    own[v] = vec_fma(a, b, own[v]);
            }
        }
    }
    if (for_w) return;
    UNROLL
    for (int v = 0; v < vectors; v++) store(p->own + c + v * LANES, own[v], n);
}

INLINE void link_pixel(const pixel_links *p, bool for_w, size_t channels) {
    size_t c = 0;
    for (; c + CHUNK * LANES <= channels; c += CHUNK * LANES)
        link_channels(p, for_w, c, CHUNK, LANES);
    for (; c + 2 * LANES <= channels; c += 2 * LANES) link_channels(p, for_w, c, 2, LANES);
    EACH_VECTOR(i, n, channels - c, link_channels(p, for_w, c + i, 1, n));
}

// The links along a row are the same for every row, and listed once.
typedef struct {
    link *links; // [columns][kernel]
    int *counts;
} column_links;

static void depthwise_part(const void *context, qy_part part) {
    const conv_job *job = context;
    const qy_conv *conv = job->conv;
    const qy_conv_shape s = conv->shape;
    const column_links *columns = conv->state;
    const bool for_x = conv->goal == QY_CONV_X, for_w = conv->goal == QY_CONV_W;
    const int64_t *own_size = for_x ? s.in : s.out, *other_size = for_x ? s.out : s.in;
    float *own = for_x ? job->data->x : job->data->y, *others = for_x ? job->data->y : job->data->x;
    link rows[MOST_TAPS];
    pixel_links p = {.w = for_w ? cleared_share(job, part.index) : job->data->w, .rows = rows};
    for (size_t row = part.begin; row < part.end; row++) {
        p.n_rows = links_along(conv, 0, row % own_size[0], rows);
        p.others = others + row / own_size[0] * other_size[0] * other_size[1] * s.in_channels;
        for (int64_t column = 0; column < own_size[1]; column++) {
            p.own = own + (row * own_size[1] + column) * s.in_channels;
            p.columns = columns->links + column * s.kernel[1];
            p.n_columns = columns->counts[column];
            if (for_w)
                link_pixel(&p, true, s.in_channels);
            else
                link_pixel(&p, false, s.in_channels);
        }
    }
}

static qy_status depthwise_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    (void)err;
    const qy_conv_shape *s = &conv->shape;
    const int64_t rows = conv->goal == QY_CONV_X ? s->in[0] : s->out[0];
    return run_items(conv, data, s->images * rows, depthwise_part);
}

static qy_status depthwise_repack(const qy_conv *conv, const void *from, void *to, qy_error *err) {
    (void)err;
    const repack_job job = {conv, from, to};
    const size_t channels = conv->shape.in_channels, taps = qy_conv_taps(&conv->shape);
    for (size_t c = 0; c < channels; c++)
        for (size_t tap = 0; tap < taps; tap++)
            repack_one(&job, c * taps + tap, tap * channels + c);
    return QY_OK;
}

static qy_status depthwise_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    const qy_conv_shape *s = &conv->shape;
    if (!qy_conv_is_depthwise(s) || s->kernel[0] > MOST_TAPS) return qy_conv_decline(conv);
    const int64_t width = conv->goal == QY_CONV_X ? s->in[1] : s->out[1];
    column_links *columns;
    QY_NEW(columns, arena, 1, err);
    QY_NEW(columns->links, arena, width * s->kernel[1], err);
    QY_NEW(columns->counts, arena, width, err);
    for (int64_t i = 0; i < width; i++)
        columns->counts[i] = links_along(conv, 1, i, columns->links + i * s->kernel[1]);
    conv->state = columns;
    set_sizes(conv, qy_conv_weights(s), 0, true);
    return QY_OK;
}

static const qy_conv_method by_depthwise = {
    .name = "depthwise", .plan = depthwise_plan, .repack = depthwise_repack, .run = depthwise_run};

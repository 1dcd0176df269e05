// Convolutions with a group for each channel. They do little arithmetic, so what counts is to go
// through memory once and in order. A thread walks the rows of its "own" tensor, which is x where x
// is the goal and y otherwise. It keeps the rows of the other one that are within reach in a ring,
// as floats between margins of zeros, so x may come as bytes. The weight is [taps][channels].
#pragma once

#include "backend/cpu/simd/method.h"
#include "backend/cpu/simd/widen.h"

enum { RUN = 7 }; // pixels that are in flight together; it divides the usual widths

typedef struct {
    const int64_t *own, *other;   // the two sizes
    int64_t own_step, other_step; // in pixels: own ones this far apart have the same taps
    int64_t margin;               // in pixels, before a row of the ring
    size_t ring_rows, row_length; // the length is in floats
} strips;

static strips strips_of(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    const int64_t stride = s->stride[1], pad = s->pad[1];
    const int64_t reach = (s->kernel[1] - 1) * s->dilation[1];
    const bool for_x = conv->goal == QY_CONV_X;
    strips t = for_x ? (strips){s->in, s->out, stride, 1} : (strips){s->out, s->in, 1, stride};
    const int64_t first = for_x ? (pad - reach) / stride : -pad;
    const int64_t last =
        for_x ? (s->in[1] - 1 + pad) / stride : (s->out[1] - 1) * stride + reach - pad;
    t.margin = QY_MAX(-first, 0);
    t.ring_rows = QY_MIN((s->kernel[0] - 1) * s->dilation[0] + 1, t.other[0]);
    t.row_length = spread_out((t.margin + QY_MAX(t.other[1], last + 1)) * s->in_channels);
    return t;
}

// Along one axis, finds where tap `k` leads from the own pixel `at`, unless the stride skips it.
INLINE bool follow(const qy_conv *conv, int axis, int64_t at, int64_t k, int64_t *other) {
    const qy_conv_shape *s = &conv->shape;
    const int64_t stride = s->stride[axis], shift = k * s->dilation[axis] - s->pad[axis];
    if (conv->goal != QY_CONV_X) {
        *other = at * stride + shift;
        return true;
    }
    *other = (at - shift) / stride;
    return *other * stride == at - shift;
}

// One tap of an own pixel: the pixel of the ring that it leads to, and its weights.
typedef struct {
    const float *other;
    float *w;
} link;

// One thread's state. Its scratch holds the ring, the tags and the links.
typedef struct {
    const conv_job *job;
    strips strips;
    float *ring, *w;
    int64_t *tags; // by row of the ring: which row it holds, counted over all images
    link *links;
} walker;

// Returns the row's first pixel, after bringing it into the ring.
static const float *fetch_row(const walker *k, int64_t image, int64_t row) {
    const qy_conv *conv = k->job->conv;
    const qy_conv_data *data = k->job->data;
    const strips *t = &k->strips;
    const size_t channels = conv->shape.in_channels, count = t->other[1] * channels;
    const int64_t tag = image * t->other[0] + row, place = row % t->ring_rows;
    float *to = k->ring + place * t->row_length + t->margin * channels;
    if (k->tags[place] == tag) return to;
    k->tags[place] = tag;
    const void *from = conv->goal == QY_CONV_X ? data->y : data->x;
    if (conv->reads_bytes)
        widen_run((const uint8_t *)from + tag * count, count, -data->zero, data->scale, to);
    else
        memcpy(to, (const float *)from + tag * count, count * sizeof(float));
    return to;
}

// Lists the links of an own pixel, and returns their number.
static int list_links(const walker *k, int64_t image, int64_t row, int64_t column) {
    const qy_conv *conv = k->job->conv;
    const qy_conv_shape *s = &conv->shape;
    int count = 0;
    for (int64_t ky = 0, y, x; ky < s->kernel[0]; ky++) {
        if (!follow(conv, 0, row, ky, &y) || y < 0 || y >= k->strips.other[0]) continue;
        const float *others = fetch_row(k, image, y);
        for (int64_t kx = 0; kx < s->kernel[1]; kx++)
            if (follow(conv, 1, column, kx, &x))
                k->links[count++] = (link){others + x * s->in_channels,
                                           k->w + (ky * s->kernel[1] + kx) * s->in_channels};
    }
    return count;
}

// Own pixels of one row that have the same taps. The steps are in floats.
typedef struct {
    float *own;
    const link *links, *end;
    size_t own_step, other_step, channels;
} pixel_run;

// For `pixels` pixels from `first`, and the n channels from `c`.
INLINE void link_vector(const pixel_run *r, bool for_w, size_t first, int pixels, size_t c,
                        size_t n) {
    float *own = r->own + first * r->own_step + c;
    const size_t start = first * r->other_step + c;
    vec held[RUN];
    UNROLL
    for (int p = 0; p < pixels; p++) {
        // The CPU does not foresee these short streams.
        __builtin_prefetch(own + (p + 2 * pixels) * r->own_step);
        held[p] = for_w ? load(own + p * r->own_step, n) : splat(0);
    }
    for (const link *l = r->links; l < r->end; l++) {
        const float *other = l->other + start;
        vec w = load(l->w + c, n);
        UNROLL
        for (int p = 0; p < pixels; p++) {
            const vec a = load(other + p * r->other_step, n);
            if (for_w)
                w = vec_fma(a, held[p], w);
            else
                held[p] = vec_fma(a, w, held[p]);
        }
        if (for_w) store(l->w + c, w, n);
    }
    if (for_w) return;
    UNROLL
    for (int p = 0; p < pixels; p++) store(own + p * r->own_step, held[p], n);
}

INLINE void link_pixels(pixel_run r, bool for_w, size_t count) {
    size_t at = 0;
    for (; at + RUN <= count; at += RUN)
        EACH_VECTOR(c, n, r.channels, link_vector(&r, for_w, at, RUN, c, n));
    for (; at + 4 <= count; at += 4)
        EACH_VECTOR(c, n, r.channels, link_vector(&r, for_w, at, 4, c, n));
    for (; at < count; at++) EACH_VECTOR(c, n, r.channels, link_vector(&r, for_w, at, 1, c, n));
}

static void walk_row(const walker *k, size_t index) {
    const qy_conv *conv = k->job->conv;
    const strips *t = &k->strips;
    const size_t channels = conv->shape.in_channels;
    float *own = conv->goal == QY_CONV_X ? k->job->data->x : k->job->data->y;
    for (int64_t column = 0; column < QY_MIN(t->own_step, t->own[1]); column++) {
        const int n_links = list_links(k, index / t->own[0], index % t->own[0], column);
        const pixel_run run = {.own = own + (index * t->own[1] + column) * channels,
                               .links = k->links,
                               .end = k->links + n_links,
                               .own_step = t->own_step * channels,
                               .other_step = t->other_step * channels,
                               .channels = channels};
        const size_t count = qy_ceil_div(t->own[1] - column, t->own_step);
        if (conv->goal == QY_CONV_W)
            link_pixels(run, true, count);
        else
            link_pixels(run, false, count);
    }
}

static void depthwise_part(const void *context, qy_part part) {
    const conv_job *job = context;
    walker k = {job, strips_of(job->conv), scratch_of(job, part.index)};
    const size_t ring_count = k.strips.ring_rows * k.strips.row_length;
    k.w = job->conv->goal == QY_CONV_W ? cleared_share(job, part.index) : job->data->w;
    k.tags = (int64_t *)(k.ring + ring_count);
    k.links = (link *)(k.tags + k.strips.ring_rows);
    memset(k.ring, 0, ring_count * sizeof(float));
    for (size_t i = 0; i < k.strips.ring_rows; i++) k.tags[i] = -1;
    for (size_t row = part.begin; row < part.end; row++) walk_row(&k, row);
}

static qy_status depthwise_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    (void)err;
    return run_items(conv, data, conv->shape.images * strips_of(conv).own[0], depthwise_part);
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
    (void)arena, (void)err;
    const qy_conv_shape *s = &conv->shape;
    if (!qy_conv_is_depthwise(s)) return qy_conv_decline(conv);
    const strips t = strips_of(conv);
    const size_t lists = t.ring_rows * sizeof(int64_t) + qy_conv_taps(s) * sizeof(link);
    set_sizes(conv, qy_conv_weights(s), t.ring_rows * t.row_length + lists / sizeof(float), true);
    conv->reads_bytes = conv->has_bytes && conv->goal != QY_CONV_X;
    return QY_OK;
}

static const qy_conv_method by_depthwise = {
    .name = "depthwise", .plan = depthwise_plan, .repack = depthwise_repack, .run = depthwise_run};

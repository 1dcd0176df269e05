// 3x3 convolutions of stride 1 in a quarter of the multiplications, by Winograd's F(4x4, 3x3)
// (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"). A 4x4 tile of y is
//
//     A' [(G w G') . (B' d B)] A
//
// where d is the 6x6 tile of x under it. Summed over channels, each of the 36 places in the
// brackets is one matrix product. The loss by x is the same with the weight turned round, and the
// loss by w is G' [(A dy A') . (B' d B)] G, summed over tiles. Rounding errors are a few times a
// direct sum's.
#pragma once

#include "kernels/simd/method.h"
#include "kernels/simd/product.h"

enum { OUT = 4, IN = 6, PLACES = IN * IN };

// The points of interpolation are 0, +-P, +-Q and infinity. These lose fewer bits than 1 and 2.
#define P 0.625f
#define Q 1.5f

INLINE vec plus(vec a, float factor, vec b) { return vec_fma(splat(factor), b, a); }

// The transforms along one axis, from `in` to `out`.

INLINE void by_b(const vec *in, vec *out) {
    const vec even_p = plus(in[4], -Q * Q, in[2]), odd_p = plus(in[3], -Q * Q, in[1]);
    const vec even_q = plus(in[4], -P * P, in[2]), odd_q = plus(in[3], -P * P, in[1]);
    out[0] = plus(plus(in[4], -P * P - Q * Q, in[2]), P * P * Q * Q, in[0]);
    out[1] = plus(even_p, P, odd_p);
    out[2] = plus(even_p, -P, odd_p);
    out[3] = plus(even_q, Q, odd_q);
    out[4] = plus(even_q, -Q, odd_q);
    out[5] = plus(plus(in[5], -P * P - Q * Q, in[3]), P * P * Q * Q, in[1]);
}

// A polynomial of 3 or 4 terms at the six points.
INLINE void evaluate(const vec *in, vec *out, int terms) {
    const vec even_p = plus(in[0], P * P, in[2]), even_q = plus(in[0], Q * Q, in[2]);
    const vec odd_p = terms == 4 ? plus(in[1], P * P, in[3]) : in[1];
    const vec odd_q = terms == 4 ? plus(in[1], Q * Q, in[3]) : in[1];
    out[0] = in[0];
    out[1] = plus(even_p, P, odd_p);
    out[2] = plus(even_p, -P, odd_p);
    out[3] = plus(even_q, Q, odd_q);
    out[4] = plus(even_q, -Q, odd_q);
    out[5] = in[terms - 1];
}

// The transpose of that.
INLINE void collect(const vec *in, vec *out, int terms) {
    const vec even_p = in[1] + in[2], odd_p = (in[1] - in[2]) * P;
    const vec even_q = in[3] + in[4], odd_q = (in[3] - in[4]) * Q;
    out[0] = in[0] + even_p + even_q;
    out[1] = odd_p + odd_q;
    out[2] = plus(even_p * (P * P), Q * Q, even_q);
    if (terms == 4) out[3] = plus(odd_p * (P * P), Q * Q, odd_q);
    out[terms - 1] += in[5];
}

// G is `evaluate` and then a division by these.
INLINE float divisor_at(int place) {
    const float at_p = 2 * P * P * (P * P - Q * Q), at_q = 2 * Q * Q * (Q * Q - P * P);
    const float along[IN] = {P * P * Q * Q, at_p, at_p, at_q, at_q, 1};
    return along[place / IN] * along[place % IN];
}

#undef P
#undef Q

// A square of vectors in memory, for one vector of channels. Those outside the image read as zeros,
// and are not written.
typedef struct {
    float *data;
    ptrdiff_t corner, step[2];
    uint64_t outside; // bit 8 * row + column
} square;

INLINE bool square_has(const square *s, int row, int column) {
    return !(s->outside >> (8 * row + column) & 1);
}

INLINE float *square_at(const square *s, int row, int column) {
    return s->data + (s->corner + row * s->step[0] + column * s->step[1]);
}

INLINE square whole_square(float *data, ptrdiff_t step, int size) {
    return (square){data, 0, {size * step, step}};
}

// The sizes say which transform it is.
INLINE void transform_line(const vec *in, vec *out, int from, int to) {
    if (from == to)
        by_b(in, out);
    else if (from < to)
        evaluate(in, out, from);
    else
        collect(in, out, to);
}

INLINE void transform(const square *source, int from, size_t n_from, const square *result, int to,
                      size_t n_to) {
    vec half[IN][IN], in[IN], out[IN];
    UNROLL
    for (int row = 0; row < from; row++) {
        UNROLL
        for (int i = 0; i < from; i++)
            in[i] = square_has(source, row, i) ? load(square_at(source, row, i), n_from) : splat(0);
        transform_line(in, out, from, to);
        UNROLL
        for (int i = 0; i < to; i++) half[i][row] = out[i];
    }
    UNROLL
    for (int column = 0; column < to; column++) {
        transform_line(half[column], out, from, to);
        UNROLL
        for (int i = 0; i < to; i++)
            if (square_has(result, i, column)) store(square_at(result, i, column), out[i], n_to);
    }
}

// One side of the convolution, as seen from the goal: for x, the loss by y is the input.
typedef struct {
    float *data;
    int64_t size[2], pad[2];
    size_t channels, row; // `row` is from one tile to the next, once transformed
} side;

typedef struct {
    side in, out;
    size_t tiles[2], block;              // across an image, and at a time
    size_t in_place, out_place, w_place; // from one of the 36 places to the next
} tiling;

static tiling tiling_of(const qy_conv *conv, const qy_conv_data *data) {
    const qy_conv_shape *s = &conv->shape;
    const side x = {data->x, {s->in[0], s->in[1]}, {0}, s->in_channels, spread_out(s->in_channels)};
    const side y = {
        data->y, {s->out[0], s->out[1]}, {0}, s->out_channels, spread_out(s->out_channels)};
    const bool for_x = conv->goal == QY_CONV_X, for_w = conv->goal == QY_CONV_W;
    tiling t = {for_x ? y : x, for_x ? x : y};
    for (int i = 0; i < 2; i++) {
        t.in.pad[i] = for_x ? 2 - s->pad[i] : s->pad[i];
        t.tiles[i] = qy_ceil_div(t.out.size[i], OUT);
    }
    // Each block goes through the whole transformed weight, so a large weight calls for large
    // blocks.
    t.block = QY_CLAMP(QY_MIN(x.channels, y.channels) / 12, for_w ? 8 : 4, 22) * TILE_ROWS;
    t.in_place = spread_out(t.block * t.in.row);
    t.out_place = spread_out(for_w ? panels_count(t.block, t.out.channels) : t.block * t.out.row);
    t.w_place =
        spread_out(for_w ? t.in.channels * t.out.row : panels_count(t.in.channels, t.out.channels));
    return t;
}

INLINE square tile_of(const tiling *t, const side *s, size_t tile, int size) {
    const int64_t image = tile / (t->tiles[0] * t->tiles[1]);
    const int64_t at[2] = {tile / t->tiles[1] % t->tiles[0] * OUT - s->pad[0],
                           tile % t->tiles[1] * OUT - s->pad[1]};
    square q = {s->data,
                ((image * s->size[0] + at[0]) * s->size[1] + at[1]) * (int64_t)s->channels,
                {s->size[1] * s->channels, s->channels}};
    for (int i = 0; i < size; i++) {
        if (at[0] + i < 0 || at[0] + i >= s->size[0]) q.outside |= UINT64_C(0xff) << 8 * i;
        if (at[1] + i < 0 || at[1] + i >= s->size[1]) q.outside |= UINT64_C(0x010101010101) << i;
    }
    return q;
}

INLINE square shifted(square s, size_t channel) {
    s.corner += channel;
    return s;
}

static void transform_inputs(const tiling *t, size_t first, size_t count, float *inputs) {
    for (size_t k = 0; k < count; k++) {
        const square tile = tile_of(t, &t->in, first + k, IN);
        EACH_VECTOR(i, n, t->in.channels, {
            const square from = shifted(tile, i);
            const square to = whole_square(inputs + k * t->in.row + i, t->in_place, IN);
            transform(&from, IN, n, &to, IN, LANES);
        });
    }
}

static void winograd_forward(const void *context, qy_part part) {
    const conv_job *job = context;
    const tiling t = tiling_of(job->conv, job->data);
    const float *w = job->data->w;
    float *inputs = scratch_of(job, part.index), *outputs = inputs + PLACES * t.in_place;
    for (size_t first = part.begin; first < part.end; first += t.block) {
        const size_t count = QY_MIN(t.block, part.end - first);
        transform_inputs(&t, first, count, inputs);
        for (size_t place = 0; place < PLACES; place++)
            multiply(&(product){count, t.out.channels, t.in.channels, inputs + place * t.in_place,
                                t.in.row, 1, w + place * t.w_place, outputs + place * t.out_place,
                                t.out.row});
        for (size_t k = 0; k < count; k++) {
            const square tile = tile_of(&t, &t.out, first + k, OUT);
            EACH_VECTOR(i, n, t.out.channels, {
                const square from = whole_square(outputs + k * t.out.row + i, t.out_place, IN);
                const square to = shifted(tile, i);
                transform(&from, IN, LANES, &to, OUT, n);
            });
        }
    }
}

static void winograd_w(const void *context, qy_part part) {
    const conv_job *job = context;
    const tiling t = tiling_of(job->conv, job->data);
    float *inputs = scratch_of(job, part.index), *dy = inputs + PLACES * t.in_place;
    float *dw = cleared_share(job, part.index);
    for (size_t first = part.begin; first < part.end; first += t.block) {
        const size_t count = QY_MIN(t.block, part.end - first);
        transform_inputs(&t, first, count, inputs);
        for (size_t k = 0; k < count; k++) {
            const square tile = tile_of(&t, &t.out, first + k, OUT);
            EACH_VECTOR(i, n, t.out.channels, {
                const square from = shifted(tile, i);
                const square to = whole_square(dy + panels_index(count, k, i), t.out_place, IN);
                transform(&from, OUT, n, &to, IN, LANES);
            });
        }
        for (size_t place = 0; place < PLACES; place++)
            multiply(&(product){t.in.channels, t.out.channels, count, inputs + place * t.in_place,
                                1, t.in.row, dy + place * t.out_place, dw + place * t.w_place,
                                t.out.row, .adds = true});
    }
}

static qy_status winograd_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    (void)err;
    const tiling t = tiling_of(conv, data);
    return run_items(conv, data, conv->shape.images * t.tiles[0] * t.tiles[1],
                     conv->goal == QY_CONV_W ? winograd_w : winograd_forward);
}

// The n kernels from input channel `from` to the output channels from `to`, as the goal sees them.
INLINE void repack_kernels(const repack_job *job, const tiling *t, size_t from, size_t to,
                           size_t n) {
    const bool for_x = job->conv->goal == QY_CONV_X;
    const size_t inputs = job->conv->shape.in_channels;
    const size_t plain = 9 * (for_x ? from * inputs + to : to * inputs + from);
    const size_t lane_step = for_x ? 9 : 9 * inputs;
    float taps[9][LANES] = {0}, places[PLACES][LANES];
    const square small = whole_square(taps[0], LANES, 3),
                 large = whole_square(places[0], LANES, IN);
    if (job->conv->goal == QY_CONV_W) {
        const float *packed = job->from + from * t->out.row + to;
        for (int i = 0; i < PLACES; i++)
            store(places[i], load(packed + i * t->w_place, LANES) * (1 / divisor_at(i)), LANES);
        transform(&large, IN, LANES, &small, 3, LANES);
        for (size_t lane = 0; lane < n; lane++)
            for (int i = 0; i < 9; i++) job->to[plain + lane * lane_step + i] = taps[i][lane];
        return;
    }
    for (size_t lane = 0; lane < n; lane++)
        for (int i = 0; i < 9; i++)
            taps[for_x ? 8 - i : i][lane] = job->from[plain + lane * lane_step + i];
    transform(&small, 3, LANES, &large, IN, LANES);
    float *packed = job->to + panels_index(t->in.channels, from, to);
    for (int i = 0; i < PLACES; i++)
        store(packed + i * t->w_place, load(places[i], LANES) * (1 / divisor_at(i)), LANES);
}

static void winograd_repack_part(const void *context, qy_part part) {
    const repack_job *job = context;
    const tiling t = tiling_of(job->conv, &(qy_conv_data){0});
    for (size_t panel = part.begin; panel < part.end; panel++) {
        const size_t end = QY_MIN((panel + 1) * PANEL, t.out.channels);
        for (size_t from = 0; from < t.in.channels; from++)
            for (size_t to = panel * PANEL; to < end; to += LANES)
                repack_kernels(job, &t, from, to, QY_MIN(LANES, end - to));
    }
}

static qy_status winograd_repack(const qy_conv *conv, const void *from, void *to, qy_error *err) {
    (void)err;
    const tiling t = tiling_of(conv, &(qy_conv_data){0});
    qy_parallel(conv->threads, qy_ceil_div(t.out.channels, PANEL), t.in.channels * PANEL * PLACES,
                winograd_repack_part, &(repack_job){conv, from, to});
    return QY_OK;
}

// Transforming the weight must be repaid by the tiles, and each thread's sums must not be huge.
static bool winograd_suits(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    const int64_t tiles = s->images * qy_ceil_div(s->out[0], OUT) * qy_ceil_div(s->out[1], OUT);
    const bool fills_tiles = 2 * s->images * s->out[0] * s->out[1] > tiles * OUT * OUT;
    const int64_t pairs = s->in_channels * s->out_channels;
    const int copies = conv->goal == QY_CONV_W ? conv->threads : 1;
    return conv->loose && fills_tiles && tiles >= 24 * conv->threads &&
           QY_MIN(s->in_channels, s->out_channels) >= 12 && pairs * copies <= 1 << 18;
}

static qy_status winograd_plan(qy_conv *conv, qy_arena *arena, qy_error *err);

static const qy_conv_method by_winograd = {.name = "Winograd",
                                           .suits = winograd_suits,
                                           .plan = winograd_plan,
                                           .repack = winograd_repack,
                                           .run = winograd_run};

static qy_status winograd_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    (void)arena, (void)err;
    const qy_conv_shape *s = &conv->shape;
    for (int i = 0; i < 2; i++)
        if (s->kernel[i] != 3 || s->stride[i] != 1 || s->dilation[i] != 1 || s->groups != 1)
            return QY_OK;
    const tiling t = tiling_of(conv, &(qy_conv_data){0});
    accept(conv, &by_winograd, PLACES * t.w_place, PLACES * (t.in_place + t.out_place));
    return QY_OK;
}

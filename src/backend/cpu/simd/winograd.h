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

#include "backend/cpu/simd/method.h"
#include "backend/cpu/simd/product.h"
#include "backend/cpu/simd/tiles.h"

// One side of the convolution, as seen from the goal: for x, dL/dy is the input.
typedef struct {
    float *data;
    int64_t size[2], pad[2];
    size_t channels, row; // `row` is from one tile to the next, once transformed
} side;

typedef struct {
    side in, out;
    size_t tiles[2], all_tiles, block;   // across an image, over all images, and at a time
    size_t in_place, out_place, w_place; // from one of the 36 places to the next
    // The threads divide the tiles or, where the weight is the larger, its panels.
    bool by_panels;
} tiling;

static side side_of(float *data, const int64_t *size, size_t channels) {
    return (side){data, {size[0], size[1]}, {0}, channels, spread_out(channels)};
}

static tiling tiling_of(const qy_conv *conv, const qy_conv_data *data) {
    const qy_conv_shape *s = &conv->shape;
    const side x = side_of(data->x, s->in, s->in_channels),
               y = side_of(data->y, s->out, s->out_channels);
    const bool for_x = conv->goal == QY_CONV_X, for_w = conv->goal == QY_CONV_W;
    tiling t = {for_x ? y : x, for_x ? x : y};
    for (int i = 0; i < 2; i++) {
        t.in.pad[i] = for_x ? 2 - s->pad[i] : s->pad[i];
        t.tiles[i] = qy_ceil_div(t.out.size[i], OUT);
    }
    t.all_tiles = s->images * t.tiles[0] * t.tiles[1];
    const bool panels_suffice = t.out.channels >= (size_t)conv->threads * PANEL;
    t.by_panels = t.out.channels * (panels_suffice ? conv->threads : 1) >= 2 * t.all_tiles;
    // Each block goes through the whole transformed weight, so a large weight calls for large
    // blocks.
    t.block = QY_CLAMP(QY_MIN(x.channels, y.channels) / 12, for_w ? 8 : 4, 22) * TILE_ROWS;
    t.block = QY_MIN(t.block, t.all_tiles);
    t.in_place = spread_out(t.block * t.in.row);
    t.out_place = spread_out(for_w ? panels_count(t.block, t.out.channels) : t.block * t.out.row);
    t.w_place =
        spread_out(for_w ? t.in.channels * t.out.row : panels_count(t.in.channels, t.out.channels));
    return t;
}

// A part's tiles, and its output channels.
typedef struct {
    size_t begin, end, first_channel, channels;
} stretch;

static stretch stretch_of(const tiling *t, qy_part part) {
    if (!t->by_panels) return (stretch){part.begin, part.end, 0, t->out.channels};
    const size_t first = part.begin * PANEL;
    return (stretch){0, t->all_tiles, first, QY_MIN(part.end * PANEL, t->out.channels) - first};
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

// Asks for the pixels that the tile below this one will be the first to touch.
INLINE void prefetch_below(const square *tile, int size, size_t channels) {
    enum { LINE = 16 };
    for (int row = size; row < size + OUT; row++)
        for (size_t i = 0; i < OUT * channels; i += LINE)
            __builtin_prefetch(square_at(tile, row, 0) + i, 0, 2);
}

static void transform_inputs(const tiling *t, size_t first, size_t count, float *inputs) {
    for (size_t k = 0; k < count; k++) {
        const square tile = tile_of(t, &t->in, first + k, IN);
        prefetch_below(&tile, IN, t->in.channels);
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
    const stretch own = stretch_of(&t, part);
    const float *w =
        (const float *)job->data->w + panels_index(t.in.channels, 0, own.first_channel);
    float *inputs = scratch_of(job, part.index), *outputs = inputs + PLACES * t.in_place;
    for (size_t first = own.begin; first < own.end; first += t.block) {
        const size_t count = QY_MIN(t.block, own.end - first);
        transform_inputs(&t, first, count, inputs);
        for (size_t place = 0; place < PLACES; place++)
            multiply(&(product){count, own.channels, t.in.channels, inputs + place * t.in_place,
                                t.in.row, 1, w + place * t.w_place, outputs + place * t.out_place,
                                t.out.row});
        for (size_t k = 0; k < count; k++) {
            const square tile = tile_of(&t, &t.out, first + k, OUT);
            if (!t.by_panels) prefetch_below(&tile, OUT, own.channels);
            EACH_VECTOR(i, n, own.channels, {
                const square from = whole_square(outputs + k * t.out.row + i, t.out_place, IN);
                const square to = shifted(tile, own.first_channel + i);
                transform(&from, IN, LANES, &to, OUT, n);
            });
        }
    }
}

static void winograd_w(const void *context, qy_part part) {
    const conv_job *job = context;
    const tiling t = tiling_of(job->conv, job->data);
    const stretch own = stretch_of(&t, part);
    float *inputs = scratch_of(job, part.index), *dy = inputs + PLACES * t.in_place;
    float *dw =
        t.by_panels ? (float *)job->data->w + own.first_channel : cleared_share(job, part.index);
    for (size_t first = own.begin; first < own.end; first += t.block) {
        const size_t count = QY_MIN(t.block, own.end - first);
        transform_inputs(&t, first, count, inputs);
        for (size_t k = 0; k < count; k++) {
            const square tile = tile_of(&t, &t.out, first + k, OUT);
            if (!t.by_panels) prefetch_below(&tile, OUT, own.channels);
            EACH_VECTOR(i, n, own.channels, {
                const square from = shifted(tile, own.first_channel + i);
                const square to = whole_square(dy + panels_index(count, k, i), t.out_place, IN);
                transform(&from, OUT, n, &to, IN, LANES);
            });
        }
        for (size_t place = 0; place < PLACES; place++)
            multiply(&(product){t.in.channels, own.channels, count, inputs + place * t.in_place, 1,
                                t.in.row, dy + place * t.out_place, dw + place * t.w_place,
                                t.out.row, .adds = first > own.begin});
    }
}

static qy_status winograd_run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    (void)err;
    const tiling t = tiling_of(conv, data);
    const size_t panels = qy_ceil_div(t.out.channels, PANEL);
    return run_items(conv, data, t.by_panels ? panels : t.all_tiles,
                     conv->goal == QY_CONV_W ? winograd_w : winograd_forward);
}

// The n kernels from input channel `from` to the output channels from `to`, as the goal sees them.
INLINE void repack_kernels(const repack_job *job, const tiling *t, size_t from, size_t to,
                           size_t n) {
    enum { ROWS_AHEAD = 2 }; // the CPU cannot follow a stream for each of the places
    const bool for_x = job->conv->goal == QY_CONV_X;
    const size_t inputs = job->conv->shape.in_channels;
    const size_t plain = 9 * (for_x ? from * inputs + to : to * inputs + from);
    const size_t lane_step = for_x ? 9 : 9 * inputs;
    float taps[9][LANES] = {0}, places[PLACES][LANES];
    const square small = whole_square(taps[0], LANES, 3),
                 large = whole_square(places[0], LANES, IN);
    if (job->conv->goal == QY_CONV_W) {
        const float *packed = job->from + from * t->out.row + to;
        for (int i = 0; i < PLACES; i++) {
            __builtin_prefetch(packed + i * t->w_place + ROWS_AHEAD * t->out.row);
            store(places[i], load(packed + i * t->w_place, LANES) * (1 / divisor_at(i)), LANES);
        }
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
    for (int i = 0; i < PLACES; i++) {
        __builtin_prefetch(packed + i * t->w_place + ROWS_AHEAD * PANEL, 1);
        store(packed + i * t->w_place, load(places[i], LANES) * (1 / divisor_at(i)), LANES);
    }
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

// The tiles must be mostly full, and many enough to repay the transform of the weight.
static bool winograd_suits(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    const int64_t tiles = s->images * qy_ceil_div(s->out[0], OUT) * qy_ceil_div(s->out[1], OUT);
    const bool fills_tiles = 2 * s->images * s->out[0] * s->out[1] > tiles * OUT * OUT;
    return conv->loose && fills_tiles && tiles >= 32 &&
           QY_MIN(s->in_channels, s->out_channels) >= 12 &&
           s->in_channels * s->out_channels <= 512 * 512;
}

static qy_status winograd_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    (void)arena, (void)err;
    const qy_conv_shape *s = &conv->shape;
    for (int i = 0; i < 2; i++)
        if (s->kernel[i] != 3 || s->stride[i] != 1 || s->dilation[i] != 1 || s->groups != 1)
            return qy_conv_decline(conv);
    const tiling t = tiling_of(conv, &(qy_conv_data){0});
    set_sizes(conv, PLACES * t.w_place, PLACES * (t.in_place + t.out_place), !t.by_panels);
    return QY_OK;
}

static const qy_conv_method by_winograd = {.name = "Winograd",
                                           .suits = winograd_suits,
                                           .plan = winograd_plan,
                                           .repack = winograd_repack,
                                           .run = winograd_run};

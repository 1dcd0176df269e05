// Convolutions and products, max pooling, and lookups in a table.
//
// A layer between grids of 8 bits runs on its codes, which bf16 and TF32 both hold exactly. One
// with a kernel of one is a product, and takes bf16. Other convolutions take TF32, since cuDNN
// would round a bf16 one's result too. Gradients are rounded to the same precision.
#pragma once

#include "backend/cuda/moves.cuh"

struct conv_plan {
    precision numbers;
    bool is_product;
    qy_conv_shape shape; // that cuDNN gets: with a padded copy of x where the two ends differ
    bool pads;
    gpu_conv dnn;
};

static bool is_product(const qy_conv_shape &s) {
    bool plain = s.groups == 1;
    for (int i = 0; i < 2; i++)
        plain &= s.kernel[i] == 1 && s.stride[i] == 1 && s.pad[i] == 0 && s.in[i] == s.out[i];
    return plain;
}

static void plan_padding(const qy_conv_shape &s, conv_plan *p) {
    int64_t span[2];
    p->shape = s;
    for (int i = 0; i < 2; i++) {
        span[i] = (s.out[i] - 1) * s.stride[i] + (s.kernel[i] - 1) * s.dilation[i] + 1;
        const int64_t spare = s.in[i] + 2 * s.pad[i] - span[i];
        p->pads |= s.pad[i] < 0 || spare < 0 || spare >= s.stride[i];
    }
    for (int i = 0; p->pads && i < 2; i++) {
        p->shape.in[i] = span[i];
        p->shape.pad[i] = 0;
    }
}

static qy_status plan_conv(qy_device *device, qy_convolution *conv, qy_error *err) {
    gpu *g = &static_cast<device_state *>(device->state)->g;
    const qy_conv_shape &s = conv->shape;
    conv_plan *p;
    QY_TRY(make(&p, device->arena, 1, err));
    p->is_product = is_product(s);
    const bool on_codes = conv->largest_code > 0 && !qy_conv_is_depthwise(&s);
    const bool in_bf16 =
        on_codes && p->is_product && s.in_channels % 8 == 0 && s.out_channels % 8 == 0;
    const bool in_tf32 = conv->goal == QY_CONV_Y ? on_codes : conv->has_bytes;
    p->numbers = in_bf16 ? precision::bf16 : in_tf32 ? precision::tf32 : precision::f32;
    conv->plan = p;
    conv->reads_bytes = on_codes && conv->goal == QY_CONV_Y;
    conv->numbers = conv->reads_bytes ? QY_CONV_INT8 : in_bf16 ? QY_CONV_BF16 : QY_CONV_FLOAT;
    conv->packed_size = qy_conv_weights(&s) *
                        (in_bf16 && conv->goal != QY_CONV_W ? sizeof(qy_bf16) : sizeof(float));
    if (p->is_product) return gpu_plan_product(g, device->arena, err);
    plan_padding(s, p);
    return gpu_plan_conv(g, p->shape, conv->goal, p->numbers, device->arena, &p->dnn, err);
}

// For matrices with no gaps in or between them.
static void multiply(call &c, const qy_matmul_descriptor &d, precision p, void *y, const void *a,
                     const void *b) {
    c.multiply({d.count,
                d.m,
                d.n,
                d.k,
                {y, d.n, d.m * d.n, false},
                {a, d.a_transposed ? d.m : d.k, d.m * d.k, d.a_transposed},
                {b, d.b_transposed ? d.k : d.n, d.k * d.n, d.b_transposed},
                p,
                false});
}

static void matmul(call &c) {
    const qy_matmul_descriptor &d = c.descriptor<qy_matmul_descriptor>();
    multiply(c, d, d.coarse ? precision::tf32 : precision::f32, c.argument<void>(0),
             c.argument<void>(1), c.argument<void>(2));
}

static void run_as_product(call &c, const qy_convolution &conv, precision p,
                           const qy_conv_arguments a) {
    const qy_conv_shape &s = conv.shape;
    const size_t pixels = s.images * s.in[0] * s.in[1], in = s.in_channels, out = s.out_channels;
    if (conv.goal == QY_CONV_Y)
        return multiply(c, {1, pixels, out, in, false, true}, p, a.y, a.x, a.w);
    if (conv.goal == QY_CONV_X)
        return multiply(c, {1, pixels, in, out, false, false}, p, a.x, a.y, a.w);
    multiply(c, {1, out, in, pixels, true, false}, p, a.w, a.y, a.x);
    c.each(p == precision::bf16 ? out : 0,
           [=] DEVICE(size_t i) { a.factors[i] = a.input->qparams.scale / a.code_sizes[i]; });
}

// Fills the pictures of `to` from those of `from`, whose corner lies at (top, left) in them, and
// with zeros around.
static void copy_pictures(const call &c, float *to, const qy_conv_shape t, const float *from,
                          const qy_conv_shape f, int64_t top, int64_t left) {
    c.each(t.images * t.in[0] * t.in[1] * t.in_channels, [=] DEVICE(size_t i) {
        const int64_t pixel = i / t.in_channels, line = pixel / t.in[1], image = line / t.in[0];
        const int64_t y = line % t.in[0] - top, x = pixel % t.in[1] - left;
        const bool inside = y >= 0 && y < f.in[0] && x >= 0 && x < f.in[1];
        to[i] =
            inside ? from[((image * f.in[0] + y) * f.in[1] + x) * f.in_channels + i % f.in_channels]
                   : 0;
    });
}

static void run_layer(call &c, const qy_convolution &conv, const qy_conv_arguments a) {
    const conv_plan &p = *static_cast<const conv_plan *>(conv.plan);
    if (p.is_product) return run_as_product(c, conv, p.numbers, a);
    const qy_conv_shape &s = conv.shape, &padded = p.shape;
    float *own = static_cast<float *>(a.x), *x = own;
    if (p.pads) x = c.scratch<float>(s.images * padded.in[0] * padded.in[1] * s.in_channels);
    void *room = c.scratch<uint8_t>(p.dnn.workspace);
    if (p.pads && conv.goal != QY_CONV_X) copy_pictures(c, x, padded, own, s, s.pad[0], s.pad[1]);
    if (!c.dry)
        c.note(gpu_convolve(&c.state()->g, p.dnn, x, static_cast<float *>(a.w),
                            static_cast<float *>(a.y), room, c.err));
    if (p.pads && conv.goal == QY_CONV_X) copy_pictures(c, own, s, x, padded, -s.pad[0], -s.pad[1]);
}

static bool is_bf16(const qy_convolution &conv) {
    return static_cast<const conv_plan *>(conv.plan)->numbers == precision::bf16;
}

static void convolve(call &c) {
    const qy_convolution &conv = c.descriptor<qy_convolution>();
    qy_conv_arguments a = c.arguments<qy_conv_arguments>();
    if (!conv.reads_bytes) return run_layer(c, conv, a);
    const qy_conv_shape &shape = conv.shape;
    const size_t count = shape.images * shape.in[0] * shape.in[1] * shape.in_channels;
    const uint8_t *bytes = static_cast<uint8_t *>(a.x);
    const bool halves = is_bf16(conv);
    a.x = c.scratch<uint8_t>(count * (halves ? sizeof(qy_bf16) : sizeof(float)));
    for_elements(c, count, bytes, [=] DEVICE(size_t i, uint8_t byte) {
        store_code(a.x, i, code_in(byte, a.input), halves);
    });
    run_layer(c, conv, a);
    const strands s(shape.images * shape.out[0] * shape.out[1] * shape.out_channels,
                    shape.out_channels);
    c.each(s.width, [=] DEVICE(size_t strand) {
        const float factor = a.input->qparams.scale * a.code_sizes[strand % s.channels];
        float *y = static_cast<float *>(a.y);
        s.read_ahead(
            strand, [&](size_t i) { return y[i]; },
            [&](size_t i, float sum) { y[i] = sum * factor; });
    });
}

// Max pooling. The first of equal maxima wins.

static void max_pool(call &c) {
    const qy_conv_shape s = c.descriptor<qy_conv_shape>();
    float *out = c.argument<float>(0);
    const uint8_t *in = c.argument<uint8_t>(1);
    uint8_t *winners = c.argument<uint8_t>(2);
    const qy_group *group = c.argument<qy_group>(3);
    c.each(s.images * s.out[0] * s.out[1] * s.in_channels, [=] DEVICE(size_t i) {
        const int64_t pixel = i / s.in_channels, line = pixel / s.out[1];
        const int top = line % s.out[0] * s.stride[0] - s.pad[0];
        const int left = pixel % s.out[1] * s.stride[1] - s.pad[1];
        const uint8_t *image =
            in + line / s.out[0] * s.in[0] * s.in[1] * s.in_channels + i % s.in_channels;
        int best = -1, winner = 0;
        for (int y = QY_MAX(top, 0); y < QY_MIN(top + s.kernel[0], s.in[0]); y++) {
            for (int x = QY_MAX(left, 0); x < QY_MIN(left + s.kernel[1], s.in[1]); x++) {
                const int byte = image[(y * s.in[1] + x) * s.in_channels];
                if (byte > best) winner = (y - top) * s.kernel[1] + x - left;
                best = QY_MAX(best, byte);
            }
        }
        out[i] = code_in(best, group) * group->qparams.scale;
        winners[i] = winner;
    });
}

// Each input asks the windows that hold it.
static void max_pool_grad(call &c) {
    const qy_conv_shape s = c.descriptor<qy_conv_shape>();
    float *dx = c.argument<float>(0);
    const float *dy = c.argument<float>(1);
    const uint8_t *winners = c.argument<uint8_t>(2);
    c.each(s.images * s.in[0] * s.in[1] * s.in_channels, [=] DEVICE(size_t i) {
        const int64_t pixel = i / s.in_channels, line = pixel / s.in[1];
        const int y = line % s.in[0] + s.pad[0], x = pixel % s.in[1] + s.pad[1];
        const size_t first =
            line / s.in[0] * s.out[0] * s.out[1] * s.in_channels + i % s.in_channels;
        const int down = s.stride[0], across = s.stride[1];
        float sum = 0;
        for (int row = QY_MIN(y / down, s.out[0] - 1); row >= 0 && y - row * down < s.kernel[0];
             row--) {
            for (int column = QY_MIN(x / across, s.out[1] - 1);
                 column >= 0 && x - column * across < s.kernel[1]; column--) {
                const size_t at = first + (row * s.out[1] + column) * s.in_channels;
                if (winners[at] == (y - row * down) * s.kernel[1] + x - column * across)
                    sum += dy[at];
            }
        }
        dx[i] = sum;
    });
}

// Lookups. An index may count from the end.

static DEVICE int64_t row_at(const qy_weight_layout &w, int64_t index) {
    return index < 0 ? index + w.channels : index;
}

static void lookup(call &c) {
    const qy_lookup_descriptor d = c.descriptor<qy_lookup_descriptor>();
    const qy_lookup_arguments a = c.arguments<qy_lookup_arguments>();
    const qy_launch *launch = c.launch, **fault = c.state()->fault;
    c.each(d.count * d.layout.row, [=] DEVICE(size_t i) {
        const qy_weight_layout &w = d.layout;
        const int64_t row = row_at(w, a.indices[i / w.row]), column = i % w.row;
        if (row < 0 || row >= w.channels) {
            *fault = launch;
            return;
        }
        a.rows[i] = a.table[row * w.row + column];
        if (!a.scale || !*a.quantized) return;
        const float scale = a.scale[row % w.period * w.blocks + column / w.run];
        a.rows[i] = qy_nearest_weight(a.rows[i], scale, &w.format);
    });
}

// The first lookup of a row adds for all of them, since atomic sums would come in any order.
static void lookup_grad(call &c) {
    const qy_lookup_descriptor d = c.descriptor<qy_lookup_descriptor>();
    float *grad = c.argument<float>(0);
    const float *dy = c.argument<float>(1);
    const int64_t *indices = c.argument<int64_t>(2);
    c.teams(d.count, 4 * d.layout.row, [=] DEVICE(size_t first, team t) {
        const qy_weight_layout &w = d.layout;
        const int64_t row = row_at(w, indices[first]);
        const hull uses = sum_over<hull>(t, d.count, [&](size_t i) {
            return row_at(w, indices[i]) == row ? hull{float(i), float(i)} : hull::nothing();
        });
        if (uses.lo != float(first) || row < 0 || row >= w.channels) return;
        for (size_t i = first; float(i) <= uses.hi; i++)
            for (int64_t k = t.lane; row_at(w, indices[i]) == row && k < w.row; k += t.size)
                grad[row * w.row + k] += dy[i * w.row + k];
    });
}

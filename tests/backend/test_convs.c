// Every convolution method of every table, for each goal, against the reference operator.
#include <omp.h>
#include <stdio.h>
#include <string.h>

#include "ops/ops.h"
#include "support/check.h"
#include "support/tables.h"

typedef struct {
    const char *why;
    int64_t images, groups, in_channels, out_channels;
    int64_t in[2], kernel[2], stride[2], dilation[2], pad_begin[2], pad_end[2];
} row;

static const row rows[] = {
    {"one of everything", 1, 1, 1, 1, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"pointwise, below a vector", 2, 1, 3, 5, {4, 5}, {1, 1}, {1, 1}, {1, 1}},
    {"pointwise, whole panels", 3, 1, 64, 64, {7, 9}, {1, 1}, {1, 1}, {1, 1}},
    {"pointwise, to an odd count", 2, 1, 64, 69, {12, 10}, {1, 1}, {1, 1}, {1, 1}},
    {"linear, deeper than a slice", 5, 1, 1100, 67, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"pointwise, wide and of many pixels", 3, 1, 331, 202, {13, 15}, {1, 1}, {1, 1}, {1, 1}},
    {"pointwise with a stride", 2, 1, 16, 24, {8, 7}, {1, 1}, {2, 2}, {1, 1}},
    {"pointwise, padded at the end", 2, 1, 8, 8, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {1, 2}},
    {"pointwise in groups", 2, 3, 9, 21, {5, 4}, {1, 1}, {1, 1}, {1, 1}},
    {"first layer", 3, 1, 3, 16, {17, 19}, {7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}},
    {"3x3, whole tiles", 2, 1, 16, 32, {8, 8}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"3x3, several blocks", 5, 1, 17, 35, {18, 21}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"3x3, more channels than tiles",
     8,
     1,
     14,
     150,
     {7, 15},
     {3, 3},
     {1, 1},
     {1, 1},
     {1, 1},
     {1, 1}},
    {"3x3, less than a tile", 3, 1, 70, 9, {2, 1}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"3x3, uneven padding", 2, 1, 8, 8, {7, 6}, {3, 3}, {1, 1}, {1, 1}, {0, 4}, {5, 0}},
    {"stride leaves rows unread", 2, 1, 8, 12, {9, 10}, {2, 3}, {3, 4}, {1, 1}},
    {"1-D, dilated", 3, 1, 12, 20, {1, 28}, {1, 3}, {1, 1}, {1, 4}, {0, 8}, {0, 0}},
    {"groups", 2, 4, 12, 8, {6, 7}, {3, 2}, {1, 2}, {2, 1}, {2, 0}, {1, 1}},
    {"two outputs to a channel", 2, 8, 8, 16, {6, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"depthwise, below a vector", 2, 3, 3, 3, {5, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
    {"depthwise, every run of pixels",
     3,
     123,
     123,
     123,
     {9, 13},
     {3, 3},
     {1, 1},
     {1, 1},
     {1, 1},
     {1, 1}},
    {"depthwise, stride", 2, 32, 32, 32, {12, 21}, {3, 3}, {2, 2}, {1, 1}, {0, 1}, {1, 1}},
    {"depthwise, dilated", 2, 24, 24, 24, {9, 17}, {5, 3}, {1, 3}, {2, 2}, {4, 7}, {3, 0}},
    {"depthwise, stride past the kernel", 2, 9, 9, 9, {11, 40}, {2, 2}, {3, 3}, {1, 1}},
    {"depthwise, narrower than its stride",
     2,
     5,
     5,
     5,
     {2, 1},
     {3, 3},
     {2, 2},
     {1, 1},
     {1, 1},
     {1, 1}},
    {"depthwise, padded past its reach",
     2,
     8,
     8,
     8,
     {3, 4},
     {3, 3},
     {1, 2},
     {1, 1},
     {4, 5},
     {3, 6}},
    {"depthwise 1x1", 2, 20, 20, 20, {1, 9}, {1, 1}, {1, 1}, {1, 1}},
};

// The three tensors, and what each goal should give from the other two.
typedef struct {
    qy_conv_shape shape;
    size_t count[3];
    float *given[3], *want[3]; // by goal
} problem;

static float *channels_last(qy_arena *arena, const float *x, const qy_shape *shape) {
    const size_t channels = shape->dim[1], places = qy_shape_span(shape, 2, 4);
    float *out = zeroed(arena, qy_shape_count(shape), sizeof(float));
    for (size_t i = 0; i < qy_shape_count(shape); i++)
        out[(i / places / channels * places + i % places) * channels + i / places % channels] =
            x[i];
    return out;
}

static qy_tensor random_tensor(qy_arena *arena, qy_random *random, qy_shape shape) {
    const size_t count = qy_shape_count(&shape);
    return (qy_tensor){QY_F32, shape, count, normal_floats(arena, random, count),
                       zeroed(arena, count, sizeof(float))};
}

// For int8 and bf16: x is a byte less ZERO, and w and dL/dy are whole numbers. The first of
// each sit at their extremes, where a sum in 16 bits would saturate; with more, the reference
// would pass 2^24, and round.
enum { ZERO = 3 };

static void make_codes(float *x, size_t count, qy_random *random, int lo, int hi, int extreme) {
    for (size_t i = 0; i < count; i++)
        x[i] = i < QY_MIN(count / 4, 128) ? extreme : lo + qy_random_below(random, hi - lo + 1);
}

static qy_node *conv_node(const row *r, qy_graph *graph) {
    qy_window_attrs attrs = qy_window_make(2);
    attrs.groups = r->groups;
    for (int i = 0; i < 2; i++) {
        attrs.stride[i] = r->stride[i];
        attrs.dilation[i] = r->dilation[i];
        attrs.pad_begin[i] = r->pad_begin[i];
        attrs.pad_end[i] = r->pad_end[i];
    }
    qy_error err;
    qy_builder b = qy_builder_make(graph, &err);
    const qy_shape x = QY_SHAPE(r->images, r->in_channels, r->in[0], r->in[1]);
    const qy_shape w =
        QY_SHAPE(r->out_channels, r->in_channels / r->groups, r->kernel[0], r->kernel[1]);
    qy_value *y = QY_APPLY(&b, &qy_op_conv, &attrs, qy_add_input(&b, &(qy_port){"x", .shape = x}),
                           qy_constant(&b, QY_F32, w, NULL));
    assert_ok(b.status, &err);
    return y->producer;
}

static problem pose(const row *r, int largest_code, qy_graph *graph) {
    qy_arena *arena = &graph->arena;
    qy_random random = qy_random_make(1, 0);
    const qy_node *node = conv_node(r, graph);
    const qy_tensor in[3] = {random_tensor(arena, &random, node->in[0]->shape),
                             random_tensor(arena, &random, node->in[1]->shape)};
    qy_tensor y = random_tensor(arena, &random, node->out[0]->shape);
    y.grad = normal_floats(arena, &random, y.count);
    if (largest_code) {
        make_codes(in[0].data, in[0].count, &random, -ZERO, 255 - ZERO, 255 - ZERO);
        make_codes(in[1].data, in[1].count, &random, -largest_code, largest_code - 1,
                   -largest_code);
        make_codes(y.grad, y.count, &random, -9, 9, 9);
    }
    bool fault = false;
    void *scratch = zeroed(arena, qy_op_conv.scratch ? qy_op_conv.scratch(node) : 0, 1);
    const qy_call call = {node->attrs, in, &y, 3, 1, scratch, &fault};
    qy_op_conv.eval(&call);
    qy_op_conv.grad(&call);

    problem p = {
        .shape = {r->images, r->groups, r->in_channels, r->out_channels},
        .count = {y.count, in[0].count, in[1].count},
        .given = {channels_last(arena, y.grad, &y.shape),
                  channels_last(arena, in[0].data, &in[0].shape), in[1].data},
        .want = {channels_last(arena, y.data, &y.shape),
                 channels_last(arena, in[0].grad, &in[0].shape), in[1].grad},
    };
    for (int i = 0; i < 2; i++) {
        p.shape.in[i] = r->in[i];
        p.shape.out[i] = y.shape.dim[2 + i];
        p.shape.kernel[i] = r->kernel[i];
        p.shape.stride[i] = r->stride[i];
        p.shape.dilation[i] = r->dilation[i];
        p.shape.pad[i] = r->pad_begin[i];
    }
    return p;
}

static void give_codes(const problem *p, const qy_conv *conv, qy_conv_data *data, qy_arena *arena) {
    uint8_t *bytes = zeroed(arena, p->count[QY_CONV_X], 1);
    for (size_t i = 0; i < p->count[QY_CONV_X]; i++) bytes[i] = p->given[QY_CONV_X][i] + ZERO;
    float *factors = zeroed(arena, p->shape.out_channels, sizeof(float));
    for (int64_t c = 0; c < p->shape.out_channels; c++) factors[c] = ldexpf(1, -c % 5);
    *data = (qy_conv_data){bytes, data->w, data->y, data->scratch, ZERO, 1, factors};
    if (conv->method->numbers != QY_CONV_INT8) data->factors = NULL;
}

static qy_bf16 *as_bf16(const float *whole, size_t count, qy_arena *arena) {
    qy_bf16 *halves = zeroed(arena, count, sizeof *halves);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, whole + i, sizeof bits);
        halves[i] = bits >> 16;
    }
    return halves;
}

static float *solve(const problem *p, const qy_conv *conv, qy_arena *arena) {
    qy_error err;
    float *result = poisoned(arena, p->count[conv->goal] * sizeof(float));
    qy_conv_data data = {
        .x = conv->goal == QY_CONV_X ? result : p->given[QY_CONV_X],
        .w = poisoned(arena, conv->packed_size),
        .y = conv->goal == QY_CONV_Y ? result : p->given[QY_CONV_Y],
        .scratch = poisoned(arena, conv->scratch_size),
    };
    if (conv->reads_bytes) give_codes(p, conv, &data, arena);
    if (conv->method->numbers == QY_CONV_BF16) {
        data.y = as_bf16(data.y, p->count[QY_CONV_Y], arena);
        if (conv->goal == QY_CONV_W && !conv->reads_bytes)
            data.x = as_bf16(data.x, p->count[QY_CONV_X], arena);
    }
    if (conv->goal != QY_CONV_W)
        assert_ok(conv->method->repack(conv, p->given[QY_CONV_W], data.w, &err), &err);
    assert_ok(conv->method->run(conv, &data, &err), &err);
    for (size_t i = 0; data.factors && i < p->count[QY_CONV_Y]; i++)
        result[i] /= data.factors[i % p->shape.out_channels];
    if (conv->goal == QY_CONV_W) assert_ok(conv->method->repack(conv, data.w, result, &err), &err);
    return result;
}

static void check_table(const char *why, const problem *p, const qy_kernels *table,
                        qy_conv wanted) {
    int accepted = 0;
    for (const qy_conv_method *const *method = table->convs; *method; method++) {
        qy_error err;
        qy_arena arena = qy_arena_make((qy_allocator){0});
        qy_conv conv = wanted;
        conv.method = *method;
        assert_ok((*method)->plan(&conv, &arena, &err), &err);
        if (conv.method) {
            char what[200];
            snprintf(what, sizeof what, "%s: %s by %s, goal %d, %d threads", why, table->name,
                     conv.method->name, conv.goal, conv.threads);
            // A sum of up to 2,000 products is off by about sqrt(2000) roundings of 6e-8 each.
            assert_close(what, solve(p, &conv, &arena), p->want[conv.goal], p->count[conv.goal],
                         conv.method->numbers == QY_CONV_FLOAT ? 1e-5 : 0);
            accepted++;
        }
        qy_arena_destroy(&arena);
    }
    assert_true(accepted > 0);
}

static void methods_agree_with_the_reference(void **state) {
    (void)state;
    for (const row *r = rows; r < rows + QY_COUNT(rows); r++) {
        qy_error err;
        qy_graph *graph;
        assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
        const problem p = pose(r, 0, graph);
        for (int threads = 1; threads <= 3; threads += 2) {
            omp_set_num_threads(threads);
            for (int t = 0; table_at(t); t++)
                for (qy_conv_goal goal = QY_CONV_Y; goal <= QY_CONV_W; goal++)
                    check_table(r->why, &p, table_at(t), (qy_conv){p.shape, goal, threads});
        }
        qy_graph_destroy(graph);
    }
}

// oneDNN's int8 takes 128 only with VNNI, and its bf16 needs AVX-512; elsewhere they must decline.
static void whole_numbers_are_exact(void **state) {
    (void)state;
    omp_set_num_threads(2);
    for (const row *r = rows; r < rows + QY_COUNT(rows); r++) {
        for (int largest = 64; largest <= 128; largest *= 2) {
            qy_error err;
            qy_graph *graph;
            assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
            const problem p = pose(r, largest, graph);
            for (qy_conv_goal goal = QY_CONV_Y; goal <= QY_CONV_W; goal++)
                for (int t = 0; table_at(t); t++)
                    check_table(
                        r->why, &p, table_at(t),
                        (qy_conv){p.shape, goal, 2, .has_bytes = true, .largest_code = largest});
            qy_graph_destroy(graph);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(methods_agree_with_the_reference),
                                       cmocka_unit_test(whole_numbers_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// Convolutions by oneDNN, 2.x or 3.x. Activations stay channels last; the weight takes whatever
// layout the library likes best.
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "backend/cpu/conv.h"

enum { X, W, Y, PLAIN_W, FACTORS, ZERO, SCRATCH, N_TENSORS };

// What each goal calls x, w and y.
static const int argument_of[][3] = {
    [QY_CONV_Y] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
    [QY_CONV_X] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST},
    [QY_CONV_W] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST},
};

// The types of x, w and y, but for the goal's own, which is float.
static const dnnl_data_type_t type_of[][3] = {
    [QY_CONV_FLOAT] = {dnnl_f32, dnnl_f32, dnnl_f32},
    [QY_CONV_INT8] = {dnnl_u8, dnnl_s8, dnnl_f32},
    [QY_CONV_BF16] = {dnnl_bf16, dnnl_bf16, dnnl_bf16},
};

static const int result_of[] = {[QY_CONV_Y] = Y, [QY_CONV_X] = X, [QY_CONV_W] = W};

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_t conv, repack;
    dnnl_memory_t memory[N_TENSORS];
} primitives;

// What planning acquires and then lets go.
typedef struct {
    qy_conv_numbers numbers;
    dnnl_memory_desc_t tensor[SCRATCH]; // a struct in 2.x, a handle in 3.x
    dnnl_dims_t stride, gap, pad_begin, pad_end;
    dnnl_post_ops_t after;
    dnnl_primitive_attr_t attr;
    dnnl_primitive_desc_t hint, conv, repack;
} draft;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const dnnl_status_t result_ = (call);                                                      \
        if (result_ != dnnl_success) return result_;                                               \
    } while (0)

#define FORWARD(d) ((d)->numbers == QY_CONV_INT8 ? dnnl_forward_inference : dnnl_forward_training)
#define WINDOW(d) (d)->stride, (d)->gap, (d)->pad_begin, (d)->pad_end

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout;
#define describe dnnl_memory_desc_create_with_tag

static layout layout_of(const draft *d, int tensor) { return d->tensor[tensor]; }
static void forget_layout(draft *d, int tensor) { dnnl_memory_desc_destroy(d->tensor[tensor]); }

static dnnl_status_t expect_zero_point(const draft *d) {
    return dnnl_primitive_attr_set_zero_points_mask(d->attr, DNNL_ARG_SRC, 0);
}

static dnnl_status_t find(const draft *d, qy_conv_goal goal, dnnl_engine_t engine,
                          dnnl_primitive_desc_t *out) {
    const layout x = d->tensor[X], w = d->tensor[W], y = d->tensor[Y];
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    if (goal == QY_CONV_Y)
        return dnnl_convolution_forward_primitive_desc_create(out, engine, FORWARD(d), direct, x, w,
                                                              NULL, y, WINDOW(d), d->attr);
    if (goal == QY_CONV_X)
        return dnnl_convolution_backward_data_primitive_desc_create(out, engine, direct, x, w, y,
                                                                    WINDOW(d), d->hint, d->attr);
    return dnnl_convolution_backward_weights_primitive_desc_create(out, engine, direct, x, w, NULL,
                                                                   y, WINDOW(d), d->hint, d->attr);
}
#else
typedef const dnnl_memory_desc_t *layout;
#define describe dnnl_memory_desc_init_by_tag

static layout layout_of(const draft *d, int tensor) { return &d->tensor[tensor]; }
static void forget_layout(draft *d, int tensor) { (void)d, (void)tensor; }

static dnnl_status_t expect_zero_point(const draft *d) {
    const int32_t later = DNNL_RUNTIME_S32_VAL;
    return dnnl_primitive_attr_set_zero_points(d->attr, DNNL_ARG_SRC, 1, 0, &later);
}

static dnnl_status_t find(const draft *d, qy_conv_goal goal, dnnl_engine_t engine,
                          dnnl_primitive_desc_t *out) {
    layout x = &d->tensor[X], w = &d->tensor[W], y = &d->tensor[Y];
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_convolution_desc_t op;
    if (goal == QY_CONV_Y)
        TRY(dnnl_dilated_convolution_forward_desc_init(&op, FORWARD(d), direct, x, w, NULL, y,
                                                       WINDOW(d)));
    else if (goal == QY_CONV_X)
        TRY(dnnl_dilated_convolution_backward_data_desc_init(&op, direct, x, w, y, WINDOW(d)));
    else
        TRY(dnnl_dilated_convolution_backward_weights_desc_init(&op, direct, x, w, NULL, y,
                                                                WINDOW(d)));
    return dnnl_primitive_desc_create(out, &op, d->attr, engine, d->hint);
}
#endif

static qy_status checked(dnnl_status_t result, qy_error *err) {
    if (result == dnnl_success) return QY_OK;
    if (result == dnnl_out_of_memory) return qy_no_memory(err);
    return qy_fail(err, QY_INTERNAL_ERROR, "oneDNN failed with %s", dnnl_status2str(result));
}

static dnnl_status_t describe_window(const qy_conv_shape *s, draft *d) {
    for (int i = 0; i < 2; i++) {
        const int64_t reach = (s->out[i] - 1) * s->stride[i] + (s->kernel[i] - 1) * s->dilation[i];
        d->stride[i] = s->stride[i];
        d->gap[i] = s->dilation[i] - 1;
        d->pad_begin[i] = s->pad[i];
        d->pad_end[i] = QY_MAX(reach + 1 - s->in[i] - s->pad[i], 0);
        // Its kernels are not written for windows that miss the image.
        if (s->pad[i] < 0 || QY_MAX(s->pad[i], d->pad_end[i]) > (s->kernel[i] - 1) * s->dilation[i])
            return dnnl_unimplemented;
    }
    return dnnl_success;
}

static void forget_layouts(draft *d) {
    for (int i = 0; i < SCRATCH; i++) {
        forget_layout(d, i);
        d->tensor[i] = (dnnl_memory_desc_t){0};
    }
}

static dnnl_status_t describe_tensors(const qy_conv_shape *s, qy_conv_goal goal, draft *d) {
    dnnl_data_type_t type[3];
    for (int i = X; i <= Y; i++) type[i] = i == result_of[goal] ? dnnl_f32 : type_of[d->numbers][i];
    const dnnl_dims_t x = {s->images, s->in_channels, s->in[0], s->in[1]};
    const dnnl_dims_t y = {s->images, s->out_channels, s->out[0], s->out[1]};
    const dnnl_dims_t w = {s->groups, s->out_channels / s->groups, s->in_channels / s->groups,
                           s->kernel[0], s->kernel[1]};
    const dnnl_dims_t ungrouped = {w[1], w[2], w[3], w[4]};
    const bool grouped = s->groups > 1;
    TRY(describe(&d->tensor[X], 4, x, type[X], dnnl_nhwc));
    TRY(describe(&d->tensor[Y], 4, y, type[Y], dnnl_nhwc));
    TRY(describe(&d->tensor[W], 4 + grouped, grouped ? w : ungrouped, type[W],
                 dnnl_format_tag_any));
    TRY(describe(&d->tensor[PLAIN_W], 4 + grouped, grouped ? w : ungrouped, dnnl_f32,
                 grouped ? dnnl_goihw : dnnl_oihw));
    TRY(describe(&d->tensor[FACTORS], 4, (dnnl_dims_t){1, s->out_channels, 1, 1}, dnnl_f32,
                 dnnl_nchw));
    TRY(describe(&d->tensor[ZERO], 1, (dnnl_dims_t){1}, dnnl_s32, dnnl_a));
    return dnnl_success;
}

// The factors are a multiplication afterwards, since 2.x fixes output scales when it plans.
static dnnl_status_t describe_extras(draft *d) {
    TRY(dnnl_primitive_attr_create(&d->attr));
    if (d->numbers == QY_CONV_INT8) {
        TRY(expect_zero_point(d));
        TRY(dnnl_post_ops_create(&d->after));
        TRY(dnnl_post_ops_append_binary(d->after, dnnl_binary_mul, layout_of(d, FACTORS)));
        TRY(dnnl_primitive_attr_set_post_ops(d->attr, d->after));
    }
    return dnnl_primitive_attr_set_scratchpad_mode(d->attr, dnnl_scratchpad_mode_user);
}

// Without VNNI, pairs of int8 products are summed in 16 bits, which hold 2 * 255 * 64 and no more.
// Even on a CPU that has it the library may choose an older kernel, so the kernel's name decides.
static bool can_saturate(const qy_conv *conv, const char *implementation) {
    static const char *const with_vnni[] = {"vnni", "bf16", "amx", "avx10"};
    for (size_t i = 0; i < QY_COUNT(with_vnni); i++)
        if (strstr(implementation, with_vnni[i])) return false;
    return conv->largest_code > 64;
}

// Our own methods are faster than what the library falls back on: its reference code and, for
// narrow numbers, its plain "gemm", which is not "brgemm".
static bool is_acceptable(const qy_conv *conv, const char *implementation) {
    if (strstr(implementation, "ref")) return false;
    if (conv->method->numbers == QY_CONV_FLOAT) return true;
    if (strstr(implementation, "gemm") && !strstr(implementation, "brgemm")) return false;
    return conv->method->numbers != QY_CONV_INT8 || !can_saturate(conv, implementation);
}

// A gradient's kernel is chosen with a hint, which is the forward convolution.
static dnnl_status_t choose(const qy_conv *conv, draft *d, dnnl_engine_t engine) {
    TRY(describe_window(&conv->shape, d));
    TRY(describe_tensors(&conv->shape, QY_CONV_Y, d));
    TRY(describe_extras(d));
    if (conv->goal != QY_CONV_Y) {
        TRY(find(d, QY_CONV_Y, engine, &d->hint));
        forget_layouts(d);
        TRY(describe_tensors(&conv->shape, conv->goal, d));
    }
    TRY(find(d, conv->goal, engine, &d->conv));
    const char *implementation;
    TRY(dnnl_primitive_desc_query(d->conv, dnnl_query_impl_info_str, 0, &implementation));
    return is_acceptable(conv, implementation) ? dnnl_success : dnnl_unimplemented;
}

static dnnl_status_t build(qy_conv *conv, draft *d, primitives *p) {
    TRY(dnnl_engine_create(&p->engine, dnnl_cpu, 0));
    TRY(choose(conv, d, p->engine));

    const int w = argument_of[conv->goal][W];
    const layout layouts[N_TENSORS] = {
        [X] = layout_of(d, X),
        [W] = dnnl_primitive_desc_query_md(d->conv, dnnl_query_exec_arg_md, w),
        [Y] = layout_of(d, Y),
        [PLAIN_W] = layout_of(d, PLAIN_W),
        [FACTORS] = layout_of(d, FACTORS),
        [ZERO] = layout_of(d, ZERO),
        [SCRATCH] = dnnl_primitive_desc_query_md(d->conv, dnnl_query_scratchpad_md, 0),
    };
    for (int i = 0; i < N_TENSORS; i++)
        TRY(dnnl_memory_create(&p->memory[i], layouts[i], p->engine, DNNL_MEMORY_NONE));
    conv->packed_size = dnnl_memory_desc_get_size(layouts[W]);
    conv->scratch_size = dnnl_memory_desc_get_size(layouts[SCRATCH]);

    const bool unpacks = conv->goal == QY_CONV_W;
    TRY(dnnl_reorder_primitive_desc_create(&d->repack, layouts[unpacks ? W : PLAIN_W], p->engine,
                                           layouts[unpacks ? PLAIN_W : W], p->engine, NULL));
    TRY(dnnl_primitive_create(&p->repack, d->repack));
    TRY(dnnl_primitive_create(&p->conv, d->conv));
    return dnnl_stream_create(&p->stream, p->engine, dnnl_stream_default_flags);
}

static void destroy_draft(draft *d) {
    dnnl_primitive_desc_destroy(d->repack);
    dnnl_primitive_desc_destroy(d->conv);
    dnnl_primitive_desc_destroy(d->hint);
    dnnl_primitive_attr_destroy(d->attr);
    dnnl_post_ops_destroy(d->after);
    forget_layouts(d);
}

static void destroy_primitives(void *state) {
    primitives *p = state;
    for (int i = 0; i < N_TENSORS; i++) dnnl_memory_destroy(p->memory[i]);
    dnnl_primitive_destroy(p->repack);
    dnnl_primitive_destroy(p->conv);
    dnnl_stream_destroy(p->stream);
    dnnl_engine_destroy(p->engine);
}

static qy_status plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    primitives *p;
    QY_NEW(p, arena, 1, err);
    QY_TRY(qy_arena_defer(arena, destroy_primitives, p, err));
    draft d = {.numbers = conv->method->numbers};
    const dnnl_status_t result = build(conv, &d, p);
    destroy_draft(&d);
    if (result == dnnl_unimplemented || result == dnnl_invalid_arguments)
        return qy_conv_decline(conv);
    conv->state = p;
    conv->reads_bytes = d.numbers == QY_CONV_INT8;
    return checked(result, err);
}

typedef struct {
    int argument, tensor;
    const void *data;
} binding;

static dnnl_status_t execute(const primitives *p, dnnl_primitive_t primitive,
                             const binding *bindings, int count) {
    dnnl_exec_arg_t arguments[N_TENSORS];
    for (int i = 0; i < count; i++) {
        arguments[i] = (dnnl_exec_arg_t){bindings[i].argument, p->memory[bindings[i].tensor]};
        TRY(dnnl_memory_set_data_handle(arguments[i].memory, (void *)bindings[i].data));
    }
    TRY(dnnl_primitive_execute(primitive, p->stream, count, arguments));
    return dnnl_stream_wait(p->stream);
}

static qy_status repack(const qy_conv *conv, const void *from, void *to, qy_error *err) {
    const primitives *p = conv->state;
    const bool unpacks = conv->goal == QY_CONV_W;
    const binding bindings[] = {{DNNL_ARG_FROM, unpacks ? W : PLAIN_W, from},
                                {DNNL_ARG_TO, unpacks ? PLAIN_W : W, to}};
    return checked(execute(p, p->repack, bindings, QY_COUNT(bindings)), err);
}

static qy_status run(const qy_conv *conv, const qy_conv_data *data, qy_error *err) {
    const primitives *p = conv->state;
    const int *argument = argument_of[conv->goal];
    const binding bindings[] = {
        {argument[X], X, data->x},
        {argument[W], W, data->w},
        {argument[Y], Y, data->y},
        {DNNL_ARG_SCRATCHPAD, SCRATCH, data->scratch},
        {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, ZERO, &data->zero},
        {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, FACTORS, data->factors},
    };
    const int count = conv->method->numbers == QY_CONV_INT8 ? 6 : 4;
    return checked(execute(p, p->conv, bindings, count), err);
}

// The rules below rest on bench/convs.c: on its timings for AVX2, and on instruction counts for
// AVX-512.

static bool cpu_has(dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }

// A call costs some microseconds, and setting one up a millisecond.
static bool is_worth_a_call(const qy_conv_shape *s) { return qy_conv_products(s) >= 1 << 18; }

// Its depthwise kernels go through memory in strides, which is quick only inside the cache.
static bool depthwise_suits(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    return conv->goal != QY_CONV_X && s->images * s->in[0] * s->in[1] * s->in_channels < 1 << 20;
}

// Its weak spots are gradients by a picture's few channels and, without AVX-512, large weights.
// Ours sum a weight's gradient in a copy for each thread, so they have their limit too.
static bool float_suits(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    const size_t weights = qy_conv_weights(s);
    if (!is_worth_a_call(s)) return false;
    if (s->groups > 1) return !qy_conv_is_depthwise(s) || depthwise_suits(conv);
    if (conv->goal == QY_CONV_X && s->in_channels <= 4) return false;
    if (cpu_has(dnnl_cpu_isa_avx512_core)) return true;
    if (conv->goal == QY_CONV_W) return weights < 1 << 13 || weights * conv->threads > 1 << 23;
    const bool is_large = qy_conv_taps(s) > 1 && weights >= 1 << 16 && s->images >= conv->threads;
    return !is_large || !cpu_has(dnnl_cpu_isa_avx2);
}

const qy_conv_method qy_conv_by_onednn = {
    .name = "oneDNN", .suits = float_suits, .plan = plan, .repack = repack, .run = run};

// A shallow sum is mostly the cost of scaling it. VNNI does four products at a time, and not two.
static bool int8_suits(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    const size_t shallowest = cpu_has(dnnl_cpu_isa_avx512_core_vnni) ? 16 : 24;
    return is_worth_a_call(s) && s->in_channels * qy_conv_taps(s) >= shallowest;
}

// With groups it is no faster than float, and 2.6 drops the factors of the last few channels.
static qy_status int8_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    if (conv->goal != QY_CONV_Y || conv->largest_code == 0 || conv->shape.groups > 1)
        return qy_conv_decline(conv);
    return plan(conv, arena, err);
}

const qy_conv_method qy_conv_by_onednn_int8 = {.name = "int8",
                                               .numbers = QY_CONV_INT8,
                                               .suits = int8_suits,
                                               .plan = int8_plan,
                                               .repack = repack,
                                               .run = run};

// Without the instruction, the library emulates it. Few channels leave the input gradient's vectors
// empty, and the weight gradient too shallow to repay transposing its operands.
static bool bf16_suits(const qy_conv *conv) {
    const qy_conv_shape *s = &conv->shape;
    if (!cpu_has(dnnl_cpu_isa_avx512_core_bf16) || !is_worth_a_call(s)) return false;
    if (s->in_channels >= 16) return true;
    return conv->goal == QY_CONV_W && s->in_channels * qy_conv_taps(s) >= 64;
}

// The input gradient sums output channels in pairs. Some odd counts came out wrong under Bochs, by
// the fault of the library or of the emulator, so those stay float.
static qy_status bf16_plan(qy_conv *conv, qy_arena *arena, qy_error *err) {
    if (conv->goal == QY_CONV_Y || conv->largest_code == 0 || conv->shape.groups > 1)
        return qy_conv_decline(conv);
    if (conv->goal == QY_CONV_X && conv->shape.out_channels % 2) return qy_conv_decline(conv);
    return plan(conv, arena, err);
}

const qy_conv_method qy_conv_by_onednn_bf16 = {.name = "bf16",
                                               .numbers = QY_CONV_BF16,
                                               .suits = bf16_suits,
                                               .plan = bf16_plan,
                                               .repack = repack,
                                               .run = run};

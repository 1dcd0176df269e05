// Times every convolution method on layers of well-known networks. Each method's `suits` rule rests
// on this table. Usage: bench_convs [THREADS [WORD]], where WORD picks the layers that contain it.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernels.h"
#include "clock.h"

typedef struct {
    const char *name;
    int images, size, in_channels, out_channels, kernel, stride, groups;
} layer;

static const layer layers[] = {
    {"resnet8 stem", 64, 28, 1, 16, 3, 1, 1},
    {"resnet8 3x3", 64, 28, 16, 16, 3, 1, 1},
    {"resnet8 3x3/2", 64, 28, 16, 32, 3, 2, 1},
    {"resnet8 1x1/2", 64, 28, 16, 32, 1, 2, 1},
    {"resnet8 3x3", 64, 14, 32, 32, 3, 1, 1},
    {"resnet8 3x3", 64, 7, 64, 64, 3, 1, 1},
    {"resnet8 head", 64, 1, 64, 10, 1, 1, 1},
    {"mobilenet 1x1", 64, 14, 16, 64, 1, 1, 1},
    {"mobilenet 1x1", 64, 7, 96, 24, 1, 1, 1},
    {"mobilenet 1x1", 64, 4, 48, 192, 1, 1, 1},
    {"mobilenet depthwise", 64, 14, 16, 16, 3, 1, 16},
    {"mobilenet depthwise/2", 64, 14, 64, 64, 3, 2, 64},
    {"mobilenet depthwise", 64, 7, 96, 96, 3, 1, 96},
    {"mobilenet depthwise", 64, 4, 192, 192, 3, 1, 192},
    {"resnet18 stem", 4, 224, 3, 64, 7, 2, 1},
    {"resnet18 3x3", 4, 56, 64, 64, 3, 1, 1},
    {"resnet18 3x3/2", 4, 56, 64, 128, 3, 2, 1},
    {"resnet18 3x3", 4, 14, 256, 256, 3, 1, 1},
    {"resnet18 3x3", 8, 7, 512, 512, 3, 1, 1},
    {"resnet18 head", 16, 1, 512, 1000, 1, 1, 1},
    {"mobilenet_v2 stem", 8, 224, 3, 32, 3, 2, 1},
    {"mobilenet_v2 1x1", 8, 112, 16, 96, 1, 1, 1},
    {"mobilenet_v2 1x1", 8, 56, 144, 24, 1, 1, 1},
    {"mobilenet_v2 1x1", 16, 14, 96, 576, 1, 1, 1},
    {"mobilenet_v2 1x1", 16, 7, 960, 320, 1, 1, 1},
    {"mobilenet_v2 depthwise/2", 8, 112, 96, 96, 3, 2, 96},
    {"mobilenet_v2 depthwise", 8, 56, 144, 144, 3, 1, 144},
    {"mobilenet_v2 depthwise", 16, 14, 576, 576, 3, 1, 576},
    {"efficientnet depthwise 5x5", 16, 28, 240, 240, 5, 1, 240},
    {"shufflenet depthwise", 16, 28, 58, 58, 3, 1, 58},
    {"transformer in", 4, 16, 768, 3072, 1, 1, 1},
    {"transformer out", 4, 16, 3072, 768, 1, 1, 1},
    {"resnext grouped", 4, 28, 128, 128, 3, 1, 32},
};

static qy_conv_shape shape_of(const layer *l) {
    const int out = (l->size - 1) / l->stride + 1;
    return (qy_conv_shape){.images = l->images,
                           .groups = l->groups,
                           .in_channels = l->in_channels,
                           .out_channels = l->out_channels,
                           .in = {l->size, l->size},
                           .out = {out, out},
                           .kernel = {l->kernel, l->kernel},
                           .stride = {l->stride, l->stride},
                           .dilation = {1, 1},
                           .pad = {l->kernel / 2, l->kernel / 2}};
}

// Written to, since untouched pages would all be the one page of zeros.
static void *filled(qy_arena *arena, size_t size) {
    void *memory = qy_alloc(arena, size, 1);
    if (!memory) abort();
    return memset(memory, 0x3c, size);
}

// The best of a few runs, repacking included. Infinite if the method declines.
static qy_status time_method(qy_conv conv, const qy_conv_method *method, qy_arena *arena,
                             double *seconds, qy_error *err) {
    const qy_conv_shape *s = &conv.shape;
    *seconds = INFINITY;
    conv.method = method;
    QY_TRY(method->plan(&conv, arena, err));
    if (!conv.method) return QY_OK;
    float *plain = filled(arena, qy_conv_weights(s) * sizeof(float));
    const qy_conv_data data = {
        .x = filled(arena, s->images * s->in[0] * s->in[1] * s->in_channels * sizeof(float)),
        .w = filled(arena, conv.packed_size),
        .y = filled(arena, s->images * s->out[0] * s->out[1] * s->out_channels * sizeof(float)),
        .scratch = filled(arena, conv.scratch_size),
        .scale = 1,
        .factors = filled(arena, s->out_channels * sizeof(float)),
    };
    const double first = seconds_now(conv.threads);
    for (int run = 0; run < 3 || (run < 30 && seconds_now(conv.threads) - first < 0.04); run++) {
        const double start = seconds_now(conv.threads);
        if (conv.goal != QY_CONV_W) QY_TRY(method->repack(&conv, plain, data.w, err));
        QY_TRY(method->run(&conv, &data, err));
        if (conv.goal == QY_CONV_W) QY_TRY(method->repack(&conv, data.w, plain, err));
        *seconds = fmin(*seconds, seconds_now(conv.threads) - start);
    }
    return QY_OK;
}

static qy_status print_goal(const qy_conv *conv, qy_error *err) {
    const double operations = 2.0 * (double)qy_conv_products(&conv->shape);
    printf(" |");
    for (const qy_conv_method *const *method = qy_kernels_best()->convs; *method; method++) {
        qy_arena arena = qy_arena_make((qy_allocator){0});
        double seconds;
        const qy_status status = time_method(*conv, *method, &arena, &seconds, err);
        qy_arena_destroy(&arena);
        QY_TRY(status);
        printf(" %4.0f", operations / seconds / 1e9);
    }
    return QY_OK;
}

int main(int argc, char **argv) {
    const int threads = argc > 1 ? QY_MAX(atoi(argv[1]), 1) : 1;
    omp_set_num_threads(threads);
    printf("GFLOP/s for output | input gradient | weight gradient, each by:");
    for (const qy_conv_method *const *method = qy_kernels_best()->convs; *method; method++)
        printf(" %s", (*method)->name);
    for (const layer *l = layers; l < layers + QY_COUNT(layers); l++) {
        if (argc > 2 && !strstr(l->name, argv[2])) continue;
        printf("\n%-27s %3d px %3d to %4d", l->name, l->size, l->in_channels, l->out_channels);
        for (qy_conv_goal goal = QY_CONV_Y; goal <= QY_CONV_W; goal++) {
            qy_error err;
            const qy_conv conv = {shape_of(l), goal, threads, .has_bytes = true, .largest_code = 8};
            if (print_goal(&conv, &err) == QY_OK) continue;
            fprintf(stderr, "\n%s\n", err.message);
            return 1;
        }
    }
    printf("\n");
    return 0;
}

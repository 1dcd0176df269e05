// Chooses a table by CPU, and a convolution's method by shape.
#include "backend/cpu/kernels.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

static const struct {
    const qy_kernels *kernels;
    bool (*usable)(void); // NULL if every CPU of the architecture has it
} tables[] = {
#if defined(__x86_64__)
    {&qy_kernels_avx512, has_avx512},
    {&qy_kernels_avx2, has_avx2},
#elif defined(__aarch64__)
    {&qy_kernels_neon, NULL},
#endif
    {&qy_kernels_portable, NULL},
};

const qy_kernels *qy_kernels_at(int index) {
    for (size_t i = 0; i < QY_COUNT(tables); i++) {
        if (tables[i].usable && !tables[i].usable()) continue;
        if (index-- == 0) return tables[i].kernels;
    }
    return NULL;
}

const qy_kernels *qy_kernels_best(void) {
    const char *wanted = getenv("QUANTRY_ISA");
    for (int i = 0; wanted && qy_kernels_at(i); i++)
        if (strcmp(qy_kernels_at(i)->name, wanted) == 0) return qy_kernels_at(i);
    return qy_kernels_at(0);
}

qy_status qy_conv_plan(const qy_kernels *kernels, qy_conv *conv, qy_arena *arena, qy_error *err) {
    conv->method = NULL;
    for (const qy_conv_method *const *method = kernels->convs; !conv->method; method++) {
        if ((*method)->suits && !(*method)->suits(conv)) continue;
        conv->method = *method;
        QY_TRY((*method)->plan(conv, arena, err));
    }
    return QY_OK;
}

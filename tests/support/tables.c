#include "support/tables.h"

#include <stdlib.h>
#include <string.h>

#include "support/check.h"

extern const qy_kernels wide_kernels;

const qy_kernels *table_at(int index) {
    if (getenv("QUANTRY_ISA")) return index == 0 ? qy_kernels_best() : NULL;
    if (qy_kernels_at(index)) return qy_kernels_at(index);
    return qy_kernels_at(index - 1) ? &wide_kernels : NULL;
}

void *zeroed(qy_arena *arena, size_t count, size_t size) {
    void *memory = qy_alloc(arena, count, size);
    assert_non_null(memory);
    return memory;
}

float *normal_floats(qy_arena *arena, qy_random *random, size_t count) {
    float *floats = zeroed(arena, count, sizeof(float));
    for (size_t i = 0; i < count; i++) floats[i] = qy_random_normal(random);
    return floats;
}

void *poisoned(qy_arena *arena, size_t size) { return memset(zeroed(arena, size, 1), 0xff, size); }

void assert_close(const char *what, const float *got, const float *want, size_t count,
                  double tolerance) {
    double largest = 0;
    for (size_t i = 0; i < count; i++) largest = QY_MAX(largest, fabsf(want[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - want[i]) <= tolerance * largest))
            fail_msg("%s: element %zu of %zu is %.9g, not %.9g", what, i, count, got[i], want[i]);
}

// What the module takes from the library. The arithmetic of ranges and scales is compiled again
// here, for both sides, so that the GPU's is the CPU's. Its C++ names keep the two copies apart.
#pragma once

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef __clang__ // only Clang's <stdatomic.h> serves C++ too
#include <atomic>
using std::atomic_int;
#endif

extern "C" {
#include "base/arena.h"
#include "graph/tensor.h"
}

// NOLINTBEGIN(bugprone-suspicious-include)
#include "graph/grid.c"
#undef FINEST_SCALE
#include "graph/group.c"
#include "graph/weight_scales.c"
// NOLINTEND(bugprone-suspicious-include)

extern "C" {
#include "backend/backend.h"
#include "backend/batch_norm.h"
#include "backend/histogram_bins.h"
#include "backend/updates.h"
#include "ops/ops.h"
}

// As QY_NEW, which C++ cannot take.
template <class T> qy_status make(T **out, qy_arena *arena, size_t count, qy_error *err) {
    *out = static_cast<T *>(qy_alloc(arena, count, sizeof(T)));
    return *out ? QY_OK : qy_no_memory(err);
}

// The operands of a product. TF32 keeps 11 significant bits of each. Sums and results are float.
enum class precision { f32, tf32, bf16 };

// Matrices that start `apart` elements from each other. Each is stored row after row, or column
// after column, and those lie `stride` apart.
struct matrices {
    const void *at;
    size_t stride, apart;
    bool by_columns;
};

// y [m][n] = a [m][k] * b [k][n], `count` times. y is stored by rows.
struct product {
    size_t count, m, n, k;
    matrices y, a, b;
    precision numbers;
    bool adds; // to y
};

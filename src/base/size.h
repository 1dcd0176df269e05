// Small arithmetic on sizes, and the limits that input is held to (docs/limits.md).
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define QY_MAX_RANK 8
#define QY_MAX_NODES 1000000
#define QY_MAX_ELEMENTS (INT64_C(1) << 30) // in one tensor of one sample
#define QY_MAX_NESTING 32                  // of subgraphs, JSON trees and files that extend files
#define QY_MAX_UNPACKED (INT64_C(1) << 33) // bytes of one compressed stream or archive member

// Marks arithmetic that the CUDA backend compiles for the GPU too. It must be valid C++.
#ifdef __CUDACC__
#define QY_PORTABLE __host__ __device__
#else
#define QY_PORTABLE
#endif

#define QY_COUNT(array) (sizeof(array) / sizeof *(array))
#define QY_MIN(a, b) ((a) < (b) ? (a) : (b))
#define QY_MAX(a, b) ((a) > (b) ? (a) : (b))
#define QY_CLAMP(x, lo, hi) QY_MIN(QY_MAX(x, lo), hi)

// False on overflow.
static inline bool qy_checked_mul(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

// For a >= 0 and b > 0.
QY_PORTABLE static inline int64_t qy_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

// Borrowed bytes.
typedef struct {
    const uint8_t *data;
    size_t size;
} qy_bytes;

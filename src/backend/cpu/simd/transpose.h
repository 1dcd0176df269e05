// Moves a tensor between row-major and channels last.
#pragma once

#include "backend/cpu/parallel.h"
#include "backend/cpu/simd/vector.h"

// A band of this many columns of x is one cache line wide.
enum { BAND = 16 };

typedef struct {
    const float *x;
    float *y;
    size_t rows, columns, bands;
} transpose_job;

static void transpose_part(const void *context, qy_part part) {
    const transpose_job job = *(const transpose_job *)context;
    for (size_t item = part.begin; item < part.end; item++) {
        const size_t plane = item / job.bands * job.rows * job.columns;
        const size_t first = item % job.bands * BAND, last = QY_MIN(first + BAND, job.columns);
        for (size_t top = 0; top < job.rows; top += BAND)
            for (size_t c = first; c < last; c++)
                for (size_t r = top; r < QY_MIN(top + BAND, job.rows); r++)
                    job.y[plane + c * job.rows + r] = job.x[plane + r * job.columns + c];
    }
}

static void transpose(const float *x, float *y, size_t planes, size_t rows, size_t columns,
                      qy_team team) {
    const transpose_job job = {x, y, rows, columns, (columns + BAND - 1) / BAND};
    qy_parallel(team.threads, planes * job.bands, rows * BAND, transpose_part, &job);
}

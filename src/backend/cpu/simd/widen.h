// From the bytes that a pass wrote back to numbers. These loops are left to the compiler.
#pragma once

#include "backend/cpu/simd/vector.h"

typedef struct {
    const uint8_t *bytes;
    qy_rounding rounding;
    void *out;
} widen_job;

static void widen_run(const uint8_t *restrict bytes, size_t count, float lo, float scale,
                      float *restrict y) {
    for (size_t i = 0; i < count; i++) y[i] = ((float)bytes[i] + lo) * scale;
}

static void widen_part(const void *context, qy_part part) {
    const widen_job *job = context;
    widen_run(job->bytes + part.begin, part.end - part.begin, job->rounding.lo, job->rounding.scale,
              (float *)job->out + part.begin);
}

static void widen(const uint8_t *bytes, size_t count, qy_rounding rounding, float *y,
                  qy_team team) {
    qy_parallel(team.threads, count, 1, widen_part, &(widen_job){bytes, rounding, y});
}

static void widen_to_bf16_part(const void *context, qy_part part) {
    const widen_job job = *(const widen_job *)context;
    qy_bf16 *codes = job.out;
    for (size_t i = part.begin; i < part.end; i++) {
        const float code = (float)job.bytes[i] + job.rounding.lo;
        uint32_t bits;
        memcpy(&bits, &code, sizeof bits);
        codes[i] = bits >> 16;
    }
}

static void widen_to_bf16(const uint8_t *bytes, size_t count, qy_rounding rounding, qy_bf16 *codes,
                          qy_team team) {
    qy_parallel(team.threads, count, 1, widen_to_bf16_part, &(widen_job){bytes, rounding, codes});
}

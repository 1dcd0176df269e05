// Max pooling on bytes, and its gradient.
#pragma once

#include "backend/cpu/pool.h"
#include "backend/cpu/simd/vector.h"

typedef struct {
    const qy_pool *pool;
    const uint8_t *x;
    qy_rounding rounding;
    float *y, *dx;
    const float *dy;
} pool_job;

// The taps of one window that lie inside the image.
typedef struct {
    int count;
    float tap[QY_MOST_POOL_TAPS];
    size_t start[QY_MOST_POOL_TAPS]; // of its pixel in x
} pool_window;

// Rows are numbered through all images.
INLINE void find_window(const qy_conv_shape *s, int64_t row, int64_t column, pool_window *w) {
    const int64_t image = row / s->out[0];
    const int64_t top = row % s->out[0] * s->stride[0] - s->pad[0];
    const int64_t left = column * s->stride[1] - s->pad[1];
    w->count = 0;
    for (int64_t y = QY_MAX(top, 0); y < QY_MIN(top + s->kernel[0], s->in[0]); y++) {
        for (int64_t x = QY_MAX(left, 0); x < QY_MIN(left + s->kernel[1], s->in[1]); x++) {
            w->tap[w->count] = (float)((y - top) * s->kernel[1] + x - left);
            w->start[w->count++] = ((image * s->in[0] + y) * s->in[1] + x) * s->in_channels;
        }
    }
}

// The largest 256 * byte - tap gives both the maximum and its first tap.
INLINE void pool_vector(const pool_job *job, const pool_window *w, size_t at, size_t c, size_t n) {
    vec key = splat(-INFINITY);
    for (int i = 0; i < w->count; i++)
        key = vec_max(key, load_bytes(job->x + w->start[i] + c, n) * 256 - w->tap[i]);
    const vec byte = vec_round((key + 127.5f) / 256);
    store(job->y + at + c, (byte + job->rounding.lo) * job->rounding.scale, n);
    store_bytes(job->pool->winners + at + c, byte * 256 - key, n);
}

static void pool_part(const void *context, qy_part part) {
    const pool_job *job = context;
    const qy_conv_shape s = job->pool->shape;
    pool_window w;
    for (size_t row = part.begin; row < part.end; row++) {
        for (int64_t column = 0; column < s.out[1]; column++) {
            const size_t at = (row * s.out[1] + column) * s.in_channels;
            find_window(&s, row, column, &w);
            EACH_VECTOR(c, n, s.in_channels, pool_vector(job, &w, at, c, n));
        }
    }
}

static void max_pool(const qy_pool *pool, const uint8_t *x, qy_rounding rounding, float *y,
                     qy_team team) {
    const qy_conv_shape *s = &pool->shape;
    qy_parallel(team.threads, s->images * s->out[0], s->in[1] * s->in_channels, pool_part,
                &(pool_job){pool, x, rounding, y});
}

INLINE void route(const pool_window *w, const uint8_t *winners, const float *dy, size_t channels,
                  float *dx) {
    for (int i = 0; i < w->count; i++) {
        float *pixel = dx + w->start[i];
        const vec tap = splat(w->tap[i]);
        EACH_VECTOR(
            c, n, channels,
            accumulate(pixel + c, keep(load_bytes(winners + c, n) == tap, load(dy + c, n)), n));
    }
}

// Windows overlap, so a part has whole images. It clears each row of dx just before it is needed.
static void pool_grad_part(const void *context, qy_part part) {
    const pool_job *job = context;
    const qy_conv_shape s = job->pool->shape;
    const size_t length = s.in[1] * s.in_channels;
    size_t cleared = part.begin * s.in[0];
    pool_window w;
    for (size_t row = part.begin * s.out[0]; row < part.end * s.out[0]; row++) {
        const int64_t image = row / s.out[0], down = row % s.out[0];
        const int64_t bottom = down * s.stride[0] - s.pad[0] + s.kernel[0];
        const size_t reached =
            image * s.in[0] + (down + 1 < s.out[0] ? QY_MIN(bottom, s.in[0]) : s.in[0]);
        memset(job->dx + cleared * length, 0, (reached - cleared) * length * sizeof(float));
        cleared = reached;
        for (int64_t column = 0; column < s.out[1]; column++) {
            const size_t at = (row * s.out[1] + column) * s.in_channels;
            find_window(&s, row, column, &w);
            route(&w, job->pool->winners + at, job->dy + at, s.in_channels, job->dx);
        }
    }
}

static void max_pool_grad(const qy_pool *pool, const float *dy, float *dx, qy_team team) {
    const qy_conv_shape *s = &pool->shape;
    qy_parallel(team.threads, s->images, s->in[0] * s->in[1] * s->in_channels, pool_grad_part,
                &(pool_job){pool, .dx = dx, .dy = dy});
}

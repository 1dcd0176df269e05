// What our own convolution methods share: each splits its items over the threads, and gives each
// part a stretch of the scratch.
#pragma once

#include "backend/cpu/conv.h"
#include "backend/cpu/simd/vector.h"

typedef struct {
    const qy_conv *conv;
    const qy_conv_data *data;
    int parts;
} conv_job;

// Where w is the goal and the parts divide the pixels, each has a share of the sum: the first in
// the result, and the others in copies at the end of the scratch.
static void set_sizes(qy_conv *conv, size_t packed_count, size_t part_count, bool divides_pixels) {
    conv->packed_size = qy_whole_lines(packed_count * sizeof(float));
    conv->part_size = qy_whole_lines(part_count * sizeof(float));
    conv->has_shares = conv->goal == QY_CONV_W && divides_pixels;
    conv->scratch_size = conv->threads * conv->part_size;
    if (conv->has_shares) conv->scratch_size += (conv->threads - 1) * conv->packed_size;
}

// A row length that holds whole vectors, and does not send a column to only a few cache sets.
static size_t spread_out(size_t length) {
    const size_t whole = (length + LANES - 1) / LANES * LANES;
    return whole % 64 ? whole : whole + 16;
}

static float *scratch_of(const conv_job *job, int part) {
    return (float *)((uint8_t *)job->data->scratch + part * job->conv->part_size);
}

static float *share_of(const conv_job *job, int part) {
    if (part == 0) return job->data->w;
    return scratch_of(job, job->conv->threads) +
           (part - 1) * (job->conv->packed_size / sizeof(float));
}

static float *cleared_share(const conv_job *job, int part) {
    return memset(share_of(job, part), 0, job->conv->packed_size);
}

static void add_shares(const void *context, qy_part range) {
    const conv_job *job = context;
    float *total = job->data->w;
    for (int part = 1; part < job->parts; part++) {
        const float *share = share_of(job, part);
        for (size_t i = range.begin; i < range.end; i++) total[i] += share[i];
    }
}

static qy_status run_items(const qy_conv *conv, const qy_conv_data *data, size_t items,
                           void (*work)(const void *job, qy_part part)) {
    const size_t products = qy_conv_products(&conv->shape);
    conv_job job = {conv, data};
    job.parts = qy_parallel(conv->threads, items, products / items / LANES, work, &job);
    if (conv->has_shares)
        qy_parallel(conv->threads, conv->packed_size / sizeof(float), job.parts - 1, add_shares,
                    &job);
    return QY_OK;
}

typedef struct {
    const qy_conv *conv;
    const float *from;
    float *to;
} repack_job;

// Copies one weight into the method's layout or, where w is the goal, out of it.
INLINE void repack_one(const repack_job *job, size_t plain, size_t packed) {
    if (job->conv->goal == QY_CONV_W)
        job->to[plain] = job->from[packed];
    else
        job->to[packed] = job->from[plain];
}

// The quantized tensors of a plan, and what each costs at the outputs with all others in float.
#pragma once

#include "ptq/output_error.h"

typedef struct {
    qy_group *group; // or
    qy_encoding *encoding;
    double alone; // the worst output's ratio of error to signal
} qy_suspect;

typedef QY_LIST(qy_suspect) qy_suspects;

// Until qy_inquiry_close, which must follow even a failure, the fit serves for nothing else.
typedef struct {
    qy_gauge gauge;
    qy_suspects all; // groups and then weights, each in running order
    bool *quantized; // by encoding: room for a measurement
} qy_inquiry;

qy_status qy_inquiry_open(qy_fit *fit, int64_t samples, qy_arena *arena, qy_inquiry *out,
                          qy_error *err);
void qy_inquiry_close(qy_fit *fit);

// Quantizes `count` suspects and nothing else.
qy_status qy_inquiry_measure(qy_inquiry *inquiry, const qy_suspect *first, int count, double *ratio,
                             qy_error *err);

// Costliest first.
void qy_suspects_sort(qy_suspects *suspects);

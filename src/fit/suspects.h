// The quantized tensors of a plan, and what each costs at the outputs with all others in float.
#pragma once

#include "fit/gauge.h"

typedef struct {
    qy_group *group; // or
    qy_encoding *encoding;
    double alone; // the worst output's ratio of error to signal
} qy_suspect;

typedef QY_LIST(qy_suspect) qy_suspects;

// Groups and then weights, each in running order.
qy_status qy_suspects_list(qy_plan *plan, qy_arena *arena, qy_suspects *out, qy_error *err);

// Opens a gauge for the measurements. Until qy_suspects_close, which must follow even a failure,
// the fit serves for nothing else.
qy_status qy_suspects_open(qy_fit *fit, int64_t samples, qy_arena *arena, qy_gauge *gauge,
                           qy_error *err);
void qy_suspects_close(qy_fit *fit);

// Quantizes `count` suspects and nothing else.
qy_status qy_suspects_measure(qy_gauge *gauge, const qy_suspect *first, int count, double *ratio,
                              qy_error *err);

// Costliest first.
void qy_suspects_sort(qy_suspects *suspects);

// The quantized tensors of a plan, and what each costs at the outputs with all others in float.
#pragma once

#include "ptq/output_error.h"

typedef struct {
    qy_group *group; // or
    qy_encoding *encoding;
    double alone; // the outputs' ratio of error to signal
} qy_quantizer;

typedef QY_LIST(qy_quantizer) qy_quantizers;

typedef struct {
    const qy_fit *fit;
    qy_output_error error;
    bool *quantized; // by encoding: room for a measurement
} qy_sensitivity;

// Lists the groups and then the weights, each in running order, with estimates of their costs.
qy_status qy_quantizers_list(const qy_fit *fit, int64_t samples, qy_arena *arena,
                             qy_quantizers *out, qy_error *err);

qy_status qy_sensitivity_open(const qy_fit *fit, int64_t samples, qy_arena *arena,
                              qy_sensitivity *out, qy_error *err);

// Quantizes `count` tensors and nothing else, and gives the worst output's ratio.
qy_status qy_sensitivity_measure(qy_sensitivity *s, const qy_quantizer *first, int count,
                                 double *ratio, qy_error *err);

// Costliest first.
void qy_quantizers_sort(qy_quantizers *quantizers);

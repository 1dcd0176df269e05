// Names the tensors that cost a fit most, and says what to try.
#pragma once

#include "ptq/fit.h"

// What quantizing one tensor costs: the worst output's SQNR with it alone on its grid, and with it
// and all the costlier ones.
typedef struct {
    const char *name, *node;
    bool is_weight;
    int bits;
    double alone_db, cumulative_db;
} qy_costly_tensor;

typedef struct {
    QY_LIST(qy_costly_tensor) costliest; // the few costliest, in order
    QY_LIST(const char *) advice;        // what to try next
} qy_diagnosis;

// Whether it takes little enough memory to be done unasked.
bool qy_diagnosis_is_small(const qy_graph *graph);
qy_status qy_fit_diagnose(qy_fit *fit, qy_arena *arena, qy_diagnosis *out, qy_error *err);

// Keeps notes on one input's rows as they are read, to warn of data that would ruin a calibration.
#pragma once

#include "data/tap.h"

typedef struct {
    const qy_tap *tap; // NULL while nothing is noted
    const char *input;
    bool is_float;
    size_t row_size; // in bytes
    float *peaks;    // by row: its element of the largest magnitude; NAN until it is read
    int64_t n_read;
    void *first; // the first row that was read
    bool varies; // a later row differed from it
} qy_audit;

qy_status qy_audit_open(const qy_tap *tap, const qy_port *input, qy_arena *arena, qy_audit *out,
                        qy_error *err);
// `elements` are the row's preprocessed floats, or int64_t.
void qy_audit_row(qy_audit *audit, int64_t row, const void *elements);

// Warns if the input is always zero, or if a few rows hold values far beyond all the others.
qy_status qy_audit_warn(const qy_audit *audit, const char *file, qy_arena *scratch,
                        qy_warnings *warnings, qy_error *err);

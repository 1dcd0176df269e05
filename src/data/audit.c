#include "data/audit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Rows are wild if a gap of this ratio parts their peaks from those of all other rows, and they are
// at most this share of the rows. A gap, because loudness that merely varies widely is usual: the
// frames of speech that Silero VAD and GTCRN take, for example, do not have one.
#define WILD_RATIO 20
#define MOST_WILD 0.25
#define FEWEST_ROWS 8 // to tell what is usual

qy_status qy_audit_open(const qy_tap *tap, const qy_port *input, qy_arena *arena, qy_audit *out,
                        qy_error *err) {
    const qy_dtype dtype = input->value->dtype;
    *out = (qy_audit){.input = qy_strdup(arena, input->name),
                      .is_float = qy_is_float(dtype),
                      .row_size = tap->count * qy_element_size(dtype)};
    out->first = qy_alloc(arena, out->row_size, 1);
    if (!out->input || !out->first) return qy_no_memory(err);
    QY_NEW(out->peaks, arena, tap->match.series->rows, err);
    for (int64_t row = 0; row < tap->match.series->rows; row++) out->peaks[row] = NAN;
    out->tap = tap;
    return QY_OK;
}

static float peak_of(const float *x, size_t count) {
    float lo = 0, hi = 0;
#pragma omp simd reduction(min : lo) reduction(max : hi)
    for (size_t i = 0; i < count; i++) {
        lo = x[i] < lo ? x[i] : lo;
        hi = x[i] > hi ? x[i] : hi;
    }
    return -lo > hi ? lo : hi;
}

void qy_audit_row(qy_audit *audit, int64_t row, const void *elements) {
    if (!audit->tap || !isnan(audit->peaks[row])) return;
    audit->peaks[row] = audit->is_float ? peak_of(elements, audit->tap->count) : 0;
    if (audit->n_read++ == 0) memcpy(audit->first, elements, audit->row_size);
    if (!audit->varies) audit->varies = memcmp(audit->first, elements, audit->row_size) != 0;
}

static int larger_first(const void *a, const void *b) {
    const float x = fabsf(**(const float *const *)a), y = fabsf(**(const float *const *)b);
    return (x < y) - (x > y);
}

qy_status qy_audit_warn(const qy_audit *audit, const char *file, qy_arena *scratch,
                        qy_warnings *warnings, qy_error *err) {
    if (!audit->is_float || audit->n_read == 0 || audit->row_size == 0) return QY_OK;
    const qy_series *series = audit->tap->match.series;
    const float **peaks;
    int64_t count = 0;
    QY_NEW(peaks, scratch, audit->n_read, err);
    for (int64_t row = 0; row < series->rows; row++)
        if (fabsf(audit->peaks[row]) > 0) peaks[count++] = &audit->peaks[row];
    if (count == 0)
        return qy_warn(warnings, err,
                       "%s: input '%s' is zero in every sample, so no other value will fit its "
                       "range; calibrate on real data, or use --state if it is a state",
                       file, audit->input);
    qsort(peaks, (size_t)count, sizeof *peaks, larger_first);
    int64_t wild = count >= FEWEST_ROWS ? (int64_t)(MOST_WILD * (double)count) : 0;
    while (wild > 0 && fabsf(*peaks[wild - 1]) < WILD_RATIO * fabsf(*peaks[wild])) wild--;
    if (wild == 0) return QY_OK;

    qy_error finding;
    qy_error_set(&finding, "input '%s' holds %g", audit->input, (double)*peaks[0]);
    (void)qy_error_at_row(&finding, QY_INVALID_DATA, series, peaks[0] - audit->peaks);
    return qy_warn(warnings, err,
                   "%s: %s, while %" PRId64 " of the %" PRId64 " samples read stay within %g of "
                   "zero; such a value stretches the ranges, so remove or repair it",
                   file, finding.message, audit->n_read - wild, audit->n_read,
                   (double)fabsf(*peaks[wild]));
}

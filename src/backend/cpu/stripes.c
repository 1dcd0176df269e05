// The scratch of a pass holds its patterns, and then a tally for each part.
#include "backend/cpu/stripes.h"

#include <string.h>

enum { WIDEST_VECTOR = 16, NARROWEST_STRIPE = 256 };

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

qy_stripes qy_stripes_make(size_t count, size_t channels, void *scratch) {
    size_t period = channels;
    while (period % WIDEST_VECTOR) period *= 2;
    const size_t whole = round_up(QY_MAX(count, 1), WIDEST_VECTOR);
    const size_t width = QY_MIN(round_up(NARROWEST_STRIPE, period), whole);
    return (qy_stripes){count, channels, width, round_up(count, width) / width, scratch};
}

static size_t patterns_size(const qy_stripes *stripes) {
    return QY_PATTERNS * stripes->width * sizeof(float);
}

static size_t n_totals(const qy_stripes *stripes) { return 2 * stripes->channels + 2; }

static size_t sums_size(const qy_stripes *stripes) {
    return qy_whole_lines(2 * stripes->width * sizeof(float) + n_totals(stripes) * sizeof(double) +
                          sizeof(qy_extremes));
}

static size_t tally_size(const qy_stripes *stripes) {
    return sums_size(stripes) + 2 * stripes->width * sizeof(float);
}

size_t qy_fake_quant_scratch(size_t count, size_t channels, int threads) {
    const qy_stripes stripes = qy_stripes_make(count, channels, NULL);
    return patterns_size(&stripes) + threads * tally_size(&stripes);
}

const float *qy_stripes_repeat(const qy_stripes *stripes, int pattern, const float *numbers,
                               float fallback) {
    float *out = (float *)stripes->scratch + pattern * stripes->width;
    size_t done = numbers ? QY_MIN(stripes->channels, stripes->width) : 1;
    memcpy(out, numbers ? numbers : &fallback, done * sizeof(float));
    for (; done < stripes->width; done *= 2)
        memcpy(out + done, out, QY_MIN(done, stripes->width - done) * sizeof(float));
    return out;
}

qy_stripe_sums qy_stripe_sums_of(const qy_stripes *stripes, int part) {
    qy_stripe_sums tally;
    tally.first = (float *)(stripes->scratch + patterns_size(stripes) + part * tally_size(stripes));
    tally.second = tally.first + stripes->width;
    tally.totals = (double *)(tally.second + stripes->width);
    tally.extremes = (qy_extremes *)(tally.totals + n_totals(stripes));
    tally.u = tally.first + sums_size(stripes) / sizeof(float);
    tally.gains = tally.u + stripes->width;
    return tally;
}

void qy_stripe_sums_clear(const qy_stripes *stripes, qy_stripe_sums tally) {
    memset(tally.first, 0, sums_size(stripes));
}

void qy_stripe_sums_fold(const qy_stripes *stripes, qy_stripe_sums tally) {
    const size_t channels = stripes->channels;
    for (size_t at = 0; at < stripes->width; at += channels) {
        for (size_t c = 0; c < QY_MIN(channels, stripes->width - at); c++) {
            tally.totals[c] += tally.first[at + c];
            tally.totals[channels + c] += tally.second[at + c];
        }
    }
    memset(tally.first, 0, 2 * stripes->width * sizeof(float));
}

const double *qy_stripes_total(const qy_stripes *stripes, int parts) {
    double *totals = qy_stripe_sums_of(stripes, 0).totals;
    for (int part = 1; part < parts; part++) {
        const double *more = qy_stripe_sums_of(stripes, part).totals;
        for (size_t i = 0; i < n_totals(stripes); i++) totals[i] += more[i];
    }
    return totals;
}

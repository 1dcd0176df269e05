// The kernels that gather statistics for calibration. See kernel.h for how to read this.
//
// Each also takes `valid`: how many samples of the batch count. The rest only fill it up.
#pragma once

#include "graph/group.h"

#define QY_SPARE_BINS 8 // `counts` has room for these after its bins

// Any number of values in fixed memory. The bins span [-amax, amax]. `amax` is a power of two that
// doubles as larger values come, so bins merge exactly and the order of the samples does not
// matter.
typedef struct {
    float lo, hi; // the extremes, with 0 between them
    float amax;
    int n_bins;     // even; 0 keeps the extremes alone
    double *counts; // of values other than 0, which every grid holds exactly; the host's pointer
    double zeros;
} qy_histogram;

// HISTOGRAM adds a tensor's finite values. Those beyond the bounds are left out, since no error of
// theirs can matter.
typedef struct {
    size_t count, samples; // elements in a sample; samples in x
    size_t stride;         // one value in so many is binned, so many times
    qy_range bounds;
} qy_histogram_descriptor;

typedef struct {
    const float *x;
    const qy_range *extremes; // as FAKE_QUANT found them
    const int *valid;
    qy_range *seen;          // is widened to those
    qy_histogram *histogram; // optional
    double *counts;
} qy_histogram_arguments;

// CHANNEL_STATS adds to each channel's sum and sum of squares, and widens its extremes.
typedef struct {
    size_t count;           // elements in a sample
    size_t channels, inner; // a sample is [...][channels][inner]
} qy_channel_stats_descriptor;

typedef struct {
    const float *x;
    const int *valid;
    float *sum, *power, *lo, *hi;
} qy_channel_stats_arguments;

// SENSITIVITY adds up how much a tensor's rounding errors e would move the loss: (e * dL/dy)^2,
// over its elements. The descriptor is a size_t: those of all samples.
typedef struct {
    double own;    // on its group's grid
    double narrow; // on a grid of 8 bits over the same values
} qy_rounding_cost;

typedef struct {
    const float *y;            // unrounded
    const float *dy, *more_dy; // dL/dy is their sum; the second is optional
    const qy_group *group;
    const qy_qparams *narrow; // for codes from 0 to 255
    qy_rounding_cost *cost;
} qy_sensitivity_arguments;

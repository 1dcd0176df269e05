// The executor: lowers a graph once into a flat list of kernel calls, and runs that list on a fixed
// number of samples. It simulates integers in float, from a plan or from a frozen model's grids.
// It allocates nothing after qy_run_create, and the same thread count gives the same bits.
#pragma once

#include "plan/plan.h"

// A tensor on its way through the executor, before it is rounded to its grid.
typedef struct {
    const qy_value *value;
    const float *data;  // [samples][the value's elements], in a layout of the executor's choosing
    int samples;        // 1 for a value that is not sampled
    bool channels_last; // axis 1 of the value's shape is innermost; otherwise it is row-major
    float lo, hi;       // its extremes, NaN aside; lo > hi if there are none
} qy_observation;

typedef struct {
    void (*see)(void *context, const qy_observation *sight);
    void *context;
} qy_observer;

// A layer's input and its product with the weight, for all samples, with the channels innermost.
// `see` may change the product, to which the bias is then added.
typedef struct {
    void (*see)(void *context, const qy_node *layer, const float *input, float *product);
    void *context;
} qy_layer_hook;

// The other processes of a data-parallel job. `sum` adds up `values` over all of them, in place.
typedef struct {
    void (*sum)(void *context, double *values, size_t count);
    void *context;
} qy_peers;

// Called around each kernel call, to time it. `kind` is a literal such as "conv, weight gradient";
// `node` may be NULL.
typedef struct {
    void (*start)(void *context);
    void (*finish)(void *context, const char *kind, const qy_node *node);
    void *context;
} qy_profiler;

typedef struct {
    const qy_graph *graph; // borrowed, like the plan
    qy_plan *plan;         // NULL for a float or a frozen model
    int samples;
    int threads;       // 0 for all
    bool train;        // lower the backward pass too
    bool fixed_scales; // training needs no gradients by scales and zero points, which saves work
    // No int8 or bf16 kernels, and no tensors kept as bytes. Without this, a training run takes
    // each `off` as it is at creation, and a pass fails if one has been switched on since.
    bool only_f32;
    qy_peers peers;       // optional
    qy_profiler profiler; // optional
    // The part to run, from these values to those; by default the inputs and the outputs. A value
    // that is given is rounded to its grid on the way in.
    qy_value *const *from, *const *to;
    int n_from, n_to;
    const struct qy_kernels *kernels; // NULL for the best that this CPU runs
} qy_run_config;

typedef struct qy_run qy_run;

qy_status qy_run_create(const qy_run_config *config, qy_run **out, qy_error *err);
void qy_run_destroy(qy_run *run);

// [samples][the value's elements], row-major: floats, or int64_t for an integer value. Inputs keep
// what was written to them, and outputs last until the next forward pass.
void *qy_run_input(qy_run *run, int index);
const void *qy_run_output(const qy_run *run, int index);
// To be filled before each backward pass, which may overwrite it. NULL if no gradient flows there.
float *qy_run_output_grad(qy_run *run, int index);

// Call after changing parameters, ranges, `amax` or an encoding's `off`: the next pass encodes and
// packs the weights again. Groups' steps and `off` are read on every pass anyway.
void qy_run_refresh(qy_run *run);
// The same where only one encoding's weight, bias or `off` has changed.
void qy_run_refresh_encoding(qy_run *run, qy_encoding *encoding);

typedef struct {
    bool live_norm; // BatchNorm uses the batch's statistics, and updates its running ones
    // Optional. Sees each value that is rounded to a grid, or would be if its group were not off;
    // not constants, nor those that only copy from the same grid. Called on the calling thread.
    qy_observer observer;
    qy_layer_hook tap; // optional, with a plan and outside training; called on the calling thread
} qy_forward_options;

// Fails, naming the node, when an index in the data is out of range.
qy_status qy_run_forward(qy_run *run, const qy_forward_options *options, qy_error *err);
// At most once after each forward pass.
qy_status qy_run_backward(qy_run *run, qy_error *err);

// What a training run's last pass found for a group.
typedef struct {
    float lo, hi; // forward: over all members, before rounding; lo > hi if none was met
    // Backward: the loss by the scale, and by the zero point as a real number.
    double scale_grad, zero_grad;
} qy_group_trace;

const qy_group_trace *qy_run_groups(const qy_run *run); // by group

// The loss by each of an encoding's scales, or NULL if the layer is outside the run.
const float *qy_run_scale_grads(const qy_run *run, int encoding);

// A constant that trains: a layer's weight or bias, or a BatchNorm's gamma or beta.
typedef struct {
    qy_value *value;
    qy_role role;
    // As the value is laid out. Each backward pass sets it to the sum over uses and over this
    // process's samples.
    float *grad;
} qy_parameter;

const qy_parameter *qy_run_parameters(const qy_run *run, int *count);

// How many samples at a time suit a forward pass of this graph, at most `available`.
int qy_run_good_batch(const qy_graph *graph, int64_t available);

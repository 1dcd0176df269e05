// The executor: lowers a graph once into a flat list of launches, and runs that list on a fixed
// number of samples. It simulates integers in float, from a plan or from a frozen model's grids.
// It allocates nothing after qy_run_create, and the same thread count gives the same bits.
//
// The device works on mirrors of the host's parameters and ranges. The host's changes reach it by
// qy_run_refresh, and its own come back by qy_run_sync.
#pragma once

#include "base/warnings.h"
#include "plan/plan.h"
#include "run/program.h"

typedef struct qy_run qy_run;

// A tensor that has a group, as a pass leaves it: unrounded only if that group is in float.
typedef struct {
    const qy_value *value;
    qy_slot data;       // [samples][the value's elements]
    qy_slot extremes;   // a qy_range, before rounding and NaN aside; lo > hi if there are none
    int samples;        // 1 for a value that is not sampled
    bool channels_last; // axis 1 of the value's shape is innermost; otherwise it is row-major
} qy_observation;

// Called while the graph is lowered, for the caller to add launches of its own. Each is optional.
typedef struct {
    // Not for constants, nor for values that only copy from the same grid.
    void (*tensor)(void *context, qy_program *program, const qy_observation *tensor);
    // A layer's input and its product with the weight, with the channels innermost. A launch may
    // change the product, to which the bias is then added.
    void (*layer)(void *context, qy_program *program, const qy_node *layer, qy_slot input,
                  qy_slot product);
    // In the backward pass: such a tensor, with the one or two terms of its gradient.
    void (*gradient)(void *context, qy_program *program, const qy_value *value, qy_slot data,
                     const qy_slot terms[2]);
    // Likewise, the gradient of a layer's product, with the channels innermost.
    void (*layer_gradient)(void *context, qy_program *program, const qy_node *layer, qy_slot grad);
    // In training, between the two passes. Its launches write the outputs' gradients, so neither
    // those nor the outputs travel to the host.
    void (*loss)(void *context, qy_program *program, const qy_slot *outputs, const qy_slot *grads);
    // In training, after the backward pass. Its launches move parameters and ranges.
    void (*update)(void *context, qy_program *program, const qy_run *run);
    void *context;
} qy_run_hooks;

typedef struct {
    const qy_graph *graph; // borrowed, like the plan
    qy_plan *plan;         // NULL for a float or a frozen model
    int samples;
    int threads;       // 0 for all
    bool train;        // lower the backward pass too
    bool fixed_scales; // training needs no gradients by scales and zero points, which saves work
    bool fixed_parameters; // nor does it need any by weights or biases
    bool input_grads;      // it needs those by its float inputs
    bool callers_outputs;  // they and their gradients cross only when the caller copies them
    // Optional, by value id: constants that train besides those of layers and BatchNorms.
    const bool *trains;
    // No int8 or bf16 kernels, and no tensors kept as bytes. Without this, a training run must
    // leave everything quantized, as must any other that promises to.
    bool only_f32, stays_quantized;
    qy_warnings *warnings; // optional: hears of operators that `backend` leaves to the CPU
    bool loose;            // a float model's sums may carry a few times the usual rounding error
    // The bytes of weights that may stay packed from pass to pass; 0 for the default. The others
    // are packed before each use, or not at all, so that a run holds no second copy of a large
    // model.
    size_t most_packed;
    // Optional: a copy of the graph whose weights and biases stand in for layers that are in float.
    const qy_graph *original;
    // The part to run, from these values to those; by default the inputs and the outputs. A value
    // that is given is rounded to its grid on the way in.
    qy_value *const *from, *const *to;
    int n_from, n_to;
    qy_run_hooks hooks;
    qy_ranks ranks; // over which a live BatchNorm takes its statistics

    // As in qy_device.
    const qy_backend *backend;
    const struct qy_kernels *kernels;
    qy_profiler profiler;
} qy_run_config;

qy_status qy_run_create(const qy_run_config *config, qy_run **out, qy_error *err);
void qy_run_destroy(qy_run *run);

// [samples][the value's elements], row-major: floats, or int64_t for an integer value. Inputs keep
// what was written to them, and outputs last until the next forward pass.
void *qy_run_input(qy_run *run, int index);
void *const *qy_run_inputs(qy_run *run);
const void *qy_run_output(const qy_run *run, int index);
// To be filled before each backward pass. NULL if no gradient flows there.
float *qy_run_output_grad(qy_run *run, int index);
// After a backward pass, with `input_grads`. NULL if no gradient arrives there.
const float *qy_run_input_grad(const qy_run *run, int index);

// The same by copies that pass those arrays by, so on a GPU the caller's may be in its memory. They
// must then stay until the next pass ends. The last two copy the first `size` bytes, and the rest
// of a gradient is zeros.
qy_status qy_run_write_inputs(qy_run *run, const void *const *inputs, qy_error *err);
qy_status qy_run_read_output(qy_run *run, int index, void *to, size_t size, qy_error *err);
qy_status qy_run_write_output_grad(qy_run *run, int index, const float *from, size_t size,
                                   qy_error *err);

// A run starts with all of its plan quantized. These put parts of it in float, or back.
void qy_run_quantize_all(qy_run *run, bool quantized);
void qy_run_quantize_group(qy_run *run, int group, bool quantized);
void qy_run_quantize_weight(qy_run *run, int encoding, bool quantized);

// Call after changing parameters, ranges or `amax`: the next pass takes them over, and encodes and
// packs the weights again. Outside training, ranges are taken over on every pass anyway.
void qy_run_refresh(qy_run *run);
// Brings back all that passes have written: parameters, ranges, gradients and statistics.
qy_status qy_run_sync(qy_run *run, qy_error *err);

// Fails, naming the node, when an index in the data is out of range. With `live_norm`, for a
// training run, BatchNorm uses the batch's statistics and updates its running ones.
qy_status qy_run_forward(qy_run *run, bool live_norm, qy_error *err);
// Each at most once after the one before. The forward pass includes the `loss` hook's launches.
qy_status qy_run_backward(qy_run *run, qy_error *err);
qy_status qy_run_update(qy_run *run, qy_error *err);
// All three, as one submission, which a device may still be at when this returns. Meanwhile the
// inputs may be filled and sent for the next pass, and must then stay as they are until that.
qy_status qy_run_start_step(qy_run *run, bool live_norm, qy_error *err);
qy_status qy_run_send_inputs(qy_run *run, qy_error *err);
qy_status qy_run_finish(qy_run *run, qy_error *err);

// The arrays below are written on the device. A hook finds their slots with qy_slot_mirror.

qy_group_trace *qy_run_groups(const qy_run *run); // by group

// dL/dscale for each of an encoding's scales, or NULL if the layer is outside the run.
float *qy_run_scale_grads(const qy_run *run, int encoding);

// A constant that trains: a layer's weight or bias, a norm's gain or offset, or a table.
typedef struct {
    qy_value *value;
    qy_role role;
    // As the value is laid out. Each backward pass sets it to the sum over uses and over this
    // process's samples.
    float *grad;
} qy_parameter;

const qy_parameter *qy_run_parameters(const qy_run *run, int *count);

// The slots of a constant's elements, and of the plan's groups.
qy_slot qy_constant_slot(qy_program *program, const qy_value *value, qy_transfer transfer);
qy_slot qy_groups_slot(qy_program *program, const qy_plan *plan, qy_transfer transfer);
// Launches a kernel that takes a qy_weight_layout and qy_weight_arrays.
void qy_emit_on_encoding(qy_program *program, qy_kernel_id kernel, const qy_plan *plan,
                         const qy_encoding *e);

// How many samples at a time suit a forward pass of this graph, at most `available`.
int qy_run_good_batch(const qy_graph *graph, int64_t available);

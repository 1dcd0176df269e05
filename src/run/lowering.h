// What the files that lower a graph share. Nodes are lowered in order; each emits its forward
// launches and leaves an entry on a tape, and the tape is then played backwards to emit the
// gradient's.
//
// A slot is written by one launch (or by a few in a row, before any other sees it) and never
// changed afterwards. So views and gradients share slots freely, and only placing decides what is
// in place.
#pragma once

#include "ops/ops.h"
#include "run/run.h"

// They differ only for float values of rank 3 and up.
typedef enum { QY_ROW_MAJOR, QY_CHANNELS_LAST } qy_memory_format;

typedef struct {
    const qy_value *value;
    qy_memory_format layout;
} qy_viewed;

// How the program holds one value.
typedef struct {
    qy_slot data[2];       // by layout; the other one is made on demand
    qy_slot bytes[2];      // likewise, if it has any: see bytes.h
    bool bytes_in_use;     // some launch reads them
    qy_memory_format home; // the layout that it was made in, and that its gradient has
    qy_viewed viewed;      // optional: another value that has the slot of this one's home
    bool stays;            // that slot lasts until the backward pass, whoever reads it
    bool given;            // one of the run's inputs
    bool wanted;           // one of its outputs
    bool needs_grad;
    qy_slot grad[2];        // the terms of its gradient so far; the second is optional
    qy_slot parameter_grad; // if it trains
    bool grad_begun;        // of a weight: an earlier launch of the backward pass has written that
} qy_value_slots;

struct qy_run {
    qy_arena arena;
    qy_run_config config;
    qy_device device;
    qy_program program;
    int forward_end, backward_end; // in the program's drafts; the update follows

    // The host's ends of mirrors.
    void **inputs, **outputs;
    float **input_grads, **output_grads;
    QY_LIST(qy_parameter) parameters;
    qy_group_trace *traces; // by group
    float **scale_grads;    // by encoding
    bool *quantized;        // by group, then by encoding, and last for all tables
    bool live_norm;

    bool inputs_sent;   // for the next forward pass
    bool stale_mirrors; // the host has changed what the device reads
    bool stale_weights; // all must be encoded again
    bool *stale_layers; // by node id: these at least
};

typedef struct qy_lowering qy_lowering;

typedef struct {
    void (*lower)(qy_lowering *l, void *state);
    void *state;
    const qy_node *node;
} qy_tape_entry;

struct qy_lowering {
    qy_run *run;
    const qy_run_config *config; // these two are the run's
    qy_program *program;
    size_t packed_bytes; // of the weights that stay packed

    qy_arena *scratch;
    qy_value_slots *slots_of; // by value id
    bool *pending;            // by node id: needed, and not yet lowered
    QY_LIST(qy_tape_entry) tape;
};

qy_status qy_lower(qy_run *run, qy_error *err);

// Has `lower(l, state)` called when the backward pass is lowered.
void qy_tape(qy_lowering *l, void (*lower)(qy_lowering *, void *), void *state);

// value_slots.c

static inline qy_value_slots *qy_held(const qy_lowering *l, const qy_value *value) {
    return &l->slots_of[value->id];
}

static inline bool qy_trains(const qy_lowering *l, const qy_value *value) {
    return l->config->train && l->config->trains && l->config->trains[value->id];
}

static inline bool qy_runs_on_codes(const qy_run_config *config) {
    return (config->train || config->stays_quantized) && !config->only_f32;
}

// The plan's group for the value, or -1.
static inline int qy_group_of(const qy_lowering *l, const qy_value *value) {
    return l->config->plan ? l->config->plan->group_of[value->id] : -1;
}

// The slots of a group, of its trace, and of a switch in `run->quantized`.
qy_slot qy_group_slot(qy_lowering *l, int group);
qy_slot qy_trace_slot(qy_lowering *l, int group);
qy_slot qy_switch_slot(qy_lowering *l, int index);

size_t qy_held_count(const qy_lowering *l, const qy_value *value); // over all samples
qy_slot qy_slot_for(qy_lowering *l, const qy_value *value);
bool qy_layouts_differ(const qy_shape *shape);

void qy_define(qy_lowering *l, const qy_value *value, qy_memory_format layout, qy_slot slot,
               bool needs_grad);
// The value's elements, rounded if it has a grid.
qy_slot qy_fetch(qy_lowering *l, const qy_value *value, qy_memory_format layout);
// The same for every sample, even if the value is not sampled.
qy_slot qy_fetch_samples(qy_lowering *l, const qy_value *value);

// Adds a term to the value's gradient, if it needs one.
void qy_add_grad(qy_lowering *l, const qy_value *value, qy_memory_format layout, qy_slot term);
// Removes the value's gradient, and returns it as one slot, or none if nothing reached it.
qy_slot qy_take_grad(qy_lowering *l, const qy_value *value, qy_memory_format layout);
// Where the gradient of a constant that trains is added up; none outside training.
qy_slot qy_parameter_grad(qy_lowering *l, qy_value *value, qy_role role);
void qy_emit_clear(qy_lowering *l, qy_slot slot, size_t size);
// After a launch that has read a constant, gives back its memory if it is mapped. Accepts NULL.
void qy_emit_page_out(qy_lowering *l, const qy_value *constant);

// The ways to lower a node, in order of preference. Each returns false to decline.

bool qy_lower_layer(qy_lowering *l, qy_node *node);     // layer.c
bool qy_lower_fused(qy_lowering *l, qy_node *node);     // fuse.c
bool qy_lower_matmul(qy_lowering *l, qy_node *node);    // matmul.c
bool qy_lower_pool(qy_lowering *l, qy_node *node);      // pool.c
bool qy_lower_lookup(qy_lowering *l, qy_node *node);    // lookup.c
bool qy_lower_view(qy_lowering *l, qy_node *node);      // view.c
bool qy_lower_reference(qy_lowering *l, qy_node *node); // reference.c; never declines

// layer.c: a window in one or two dimensions that leads from x to y, as the kernels see it.
qy_conv_shape qy_window_shape(const qy_window_attrs *a, const qy_shape *x, const qy_shape *y,
                              int64_t samples);

// fuse.c: finishes a value that was just defined. One pass absorbs the BatchNorm and the activation
// that follow, and rounds the result to its grid.
void qy_finish(qy_lowering *l, const qy_value *value);
// The same for a layer's output, to which the pass first adds the bias. With `bf16_factors`, one
// for each channel, the output's gradient comes multiplied by those, and in bf16.
void qy_finish_layer(qy_lowering *l, const qy_node *layer, qy_slot bf16_factors);

// Prepares a step for each operator, and runs the list on each sample in memory of that sample's
// own, so that threads share nothing and every tensor is there to be watched afterwards.
#include <math.h>
#include <omp.h>
#include <string.h>

#include "passes/layout.h"
#include "run/integer.h"
#include "run/integer/step.h"

#define ALIGNMENT 64

// Where a tensor lies.
typedef struct {
    const void *constant;
    size_t offset; // in a sample's memory
} place;

struct qy_integer_run {
    qy_arena arena;
    qy_graph *graph;
    int samples, threads;
    QY_LIST(qy_int_step) steps;
    place *places; // by value id
    uint8_t *memory;
    size_t stride, operands, scratch; // a sample's bytes, and where its two spare areas begin
    void **inputs, **outputs;
    int32_t *watched;
    const qy_node **faults; // by sample
};

static const struct {
    const qy_op *op;
    qy_int_preparing *prepare;
} kernels[] = {
    {&qy_op_conv, qy_int_prepare_conv},      {&qy_op_conv_transpose, qy_int_prepare_conv},
    {&qy_op_linear, qy_int_prepare_linear},  {&qy_op_matmul, qy_int_prepare_matmul},
    {&qy_op_max_pool, qy_int_prepare_pool},  {&qy_op_avg_pool, qy_int_prepare_pool},
    {&qy_op_resize, qy_int_prepare_resize},  {&qy_op_reduce_mean, qy_int_prepare_sum},
    {&qy_op_reduce_sum, qy_int_prepare_sum}, {&qy_op_softmax, qy_int_prepare_softmax},
    {&qy_op_lstm, qy_int_prepare_lstm},      {&qy_op_log_softmax, qy_int_prepare_softmax},
    {&qy_op_prelu, qy_int_prepare_binary},
};

static bool only_moves(const qy_node *node) {
    for (int i = 0; i < node->n_in; i++)
        if (qy_operand_role(node, i) == QY_INDEX && !qy_is_constant(node->in[i])) return false;
    return (qy_has_trait(node, QY_SELECTS) || node->op->padding) &&
           !qy_has_trait(node, QY_TAKES_MAX | QY_TAKES_MIN);
}

static bool is_all_integer(const qy_int_step *step) {
    const qy_node *node = step->node;
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        if (x && qy_operand_role(node, i) <= QY_BIAS && !x->grid) return false;
    }
    return step->result->grid != NULL;
}

// Whatever has no kernel here either is float, or picks among its operands, which floats do
// exactly.
static qy_int_preparing *kernel_for(const qy_int_step *step) {
    const qy_op *op = step->node->op;
    if (!is_all_integer(step)) return qy_int_prepare_real;
    for (size_t i = 0; i < QY_COUNT(kernels); i++)
        if (kernels[i].op == op) return kernels[i].prepare;
    if (qy_int_is_unary(op)) return qy_int_prepare_unary;
    if (op->traits & (QY_SUMS | QY_SCALES)) return qy_int_prepare_binary;
    return only_moves(step->node) ? qy_int_prepare_move : qy_int_prepare_real;
}

// The node that belongs to the same operator: a fused activation, or the square of a difference.
static const qy_node *companion_of(const qy_node *node) {
    const qy_value *y = node->out[0];
    if (y->grid || !y->uses || !node->in[0]->grid || node->op == &qy_op_requantize) return NULL;
    return y->dtype == QY_F32 && y->uses->node->out[0]->grid ? y->uses->node : NULL;
}

static void set_clamp(qy_int_step *step) {
    const qy_grid *grid = step->result->grid;
    if (!grid) return;
    const qy_range bounds = qy_clip_bounds(step->result->producer);
    const qy_qparams s = grid->qparams[0];
    step->lo = (int32_t)fmaxf(roundf(bounds.lo / s.scale), (float)(grid->format.lo - s.zero));
    step->hi = (int32_t)fminf(roundf(bounds.hi / s.scale), (float)(grid->format.hi - s.zero));
}

static qy_status add_steps(qy_integer_run *run, qy_error *err) {
    for (const qy_node *node = run->graph->first; node; node = node->next) {
        if (node->in[0]->producer && companion_of(node->in[0]->producer) == node) continue;
        const qy_node *last = companion_of(node) ? companion_of(node) : node;
        qy_int_step step = {node, last->out[0]};
        set_clamp(&step);
        const qy_status status =
            node->n_out == 1 || node->op == &qy_op_lstm // only the first is read
                ? kernel_for(&step)(&step, &run->arena, err)
                : qy_fail(err, QY_UNSUPPORTED, "it has several results");
        QY_TRY(qy_error_at_node(err, status, node));
        QY_PUSH(run->steps, &run->arena, err, step);
    }
    return QY_OK;
}

static size_t bytes_of(const qy_value *value) {
    return qy_value_count(value) * (value->grid ? sizeof(int16_t) : qy_element_size(value->dtype));
}

static size_t reserve(qy_integer_run *run, size_t bytes) {
    const size_t offset = run->stride;
    run->stride += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return offset;
}

static qy_status place_value(qy_integer_run *run, const qy_value *value, qy_error *err) {
    const qy_grid *grid = value->grid;
    place *at = &run->places[value->id];
    for (size_t i = 0; grid && grid->format.bits == 16 && i < grid->count; i++)
        if (grid->qparams[i].zero || grid->format.lo == 0)
            return qy_fail(err, QY_INVALID_MODEL, "16-bit tensor '%s' is not symmetric",
                           value->name);
    if (!qy_is_constant(value)) {
        at->offset = reserve(run, bytes_of(value));
    } else if (!grid || grid->format.bits > 16) {
        at->constant = qy_elements(value, &run->arena);
        if (!at->constant) return qy_no_memory(err);
    } else {
        int16_t *codes;
        const size_t count = qy_value_count(value);
        QY_NEW(codes, &run->arena, count, err);
        for (size_t i = 0; i < count; i++)
            codes[i] = (int16_t)(qy_code(value, i) - qy_grid_qparams(grid, &value->shape, i).zero);
        at->constant = codes;
        qy_page_out(value);
    }
    return QY_OK;
}

static qy_status make_ports(qy_integer_run *run, const qy_port *ports, int count, void ***out,
                            qy_error *err) {
    QY_NEW(*out, &run->arena, count, err);
    for (int i = 0; i < count; i++) {
        const qy_value *value = ports[i].value;
        (*out)[i] = qy_alloc(&run->arena, (size_t)run->samples * qy_value_count(value),
                             qy_element_size(value->dtype));
        if (!(*out)[i]) return qy_no_memory(err);
    }
    return QY_OK;
}

// An integer layer lays its weight out for itself.
static qy_status find_read_values(qy_integer_run *run, bool **out, qy_error *err) {
    QY_NEW(*out, &run->arena, run->graph->values.count, err);
    for (const qy_int_step *step = run->steps.at; step != QY_END(run->steps); step++) {
        qy_int_preparing *kernel = kernel_for(step);
        const bool has_rows = kernel == qy_int_prepare_conv || kernel == qy_int_prepare_linear;
        for (int i = 0; i < step->node->n_in; i++)
            if (step->node->in[i] && !(has_rows && i == 1)) (*out)[step->node->in[i]->id] = true;
    }
    return QY_OK;
}

static qy_status make_memory(qy_integer_run *run, qy_error *err) {
    const qy_graph *graph = run->graph;
    size_t largest = 0, operands = 0, scratch = 0;
    QY_NEW(run->places, &run->arena, graph->values.count, err);
    bool *is_read;
    QY_TRY(find_read_values(run, &is_read, err));
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        if (qy_is_constant(value) && !is_read[i] && !value->n_ports) continue;
        QY_TRY(place_value(run, value, err));
        if (!qy_is_constant(value)) largest = QY_MAX(largest, qy_value_count(value));
    }
    for (int i = 0; i < run->steps.count; i++) {
        operands = QY_MAX(operands, (size_t)run->steps.at[i].node->n_in);
        scratch = QY_MAX(scratch, run->steps.at[i].scratch);
    }
    run->operands = reserve(run, operands * sizeof(void *));
    run->scratch = reserve(run, scratch);
    run->memory = qy_alloc(&run->arena, (size_t)run->samples, run->stride);
    if (!run->memory) return qy_no_memory(err);
    QY_NEW(run->watched, &run->arena, (size_t)run->samples * largest, err);
    QY_NEW(run->faults, &run->arena, run->samples, err);
    QY_TRY(make_ports(run, graph->inputs.at, graph->inputs.count, &run->inputs, err));
    return make_ports(run, graph->outputs.at, graph->outputs.count, &run->outputs, err);
}

qy_status qy_integer_program(const qy_graph *graph, qy_graph **out, qy_error *err) {
    QY_TRY(qy_graph_copy(graph, out, err));
    const qy_status status = qy_arrange(*out, QY_CHANNELS_LAST, err);
    if (status == QY_OK) return QY_OK;
    qy_graph_destroy(*out);
    *out = NULL;
    return status;
}

qy_status qy_integer_create(const qy_graph *graph, int samples, int threads, qy_integer_run **out,
                            qy_error *err) {
    qy_integer_run *run = qy_owner_create(graph->arena.allocator, sizeof *run);
    *out = NULL;
    if (!run) return qy_no_memory(err);
    run->samples = samples;
    run->threads = threads > 0 ? threads : omp_get_max_threads();
    qy_status status = qy_integer_program(graph, &run->graph, err);
    if (status == QY_OK) status = add_steps(run, err);
    if (status == QY_OK) status = make_memory(run, err);
    if (status == QY_OK)
        *out = run;
    else
        qy_integer_destroy(run);
    return status;
}

void qy_integer_destroy(qy_integer_run *run) {
    if (run) qy_graph_destroy(run->graph);
    qy_owner_destroy(run);
}

void *qy_integer_input(qy_integer_run *run, int index) { return run->inputs[index]; }

const void *qy_integer_output(const qy_integer_run *run, int index) { return run->outputs[index]; }

static uint8_t *memory_of(const qy_integer_run *run, int sample) {
    return run->memory + (size_t)sample * run->stride;
}

static void *room_for(const qy_integer_run *run, int sample, const qy_value *value) {
    return memory_of(run, sample) + run->places[value->id].offset;
}

static const void *data_of(const qy_integer_run *run, int sample, const qy_value *value) {
    if (!value) return NULL;
    return qy_is_constant(value) ? run->places[value->id].constant : room_for(run, sample, value);
}

static void take_input(const qy_integer_run *run, int sample, int index) {
    const qy_value *x = run->graph->inputs.at[index].value;
    const size_t count = qy_value_count(x), size = count * qy_element_size(x->dtype);
    const void *given = (const uint8_t *)run->inputs[index] + (size_t)sample * size;
    int16_t *codes = room_for(run, sample, x);
    if (!x->grid) memcpy(codes, given, size);
    for (size_t i = 0; x->grid && i < count; i++) {
        const qy_qparams step = qy_int_step_of(x);
        const int32_t code = qy_quantize(((const float *)given)[i], step, &x->grid->format);
        codes[i] = (int16_t)(code - step.zero);
    }
}

static void give_output(const qy_integer_run *run, int sample, int index) {
    const qy_value *y = run->graph->outputs.at[index].value;
    const size_t count = qy_value_count(y), size = count * qy_element_size(y->dtype);
    void *wanted = (uint8_t *)run->outputs[index] + (size_t)sample * size;
    const int16_t *codes = data_of(run, sample, y);
    if (!y->grid) memcpy(wanted, codes, size);
    for (size_t i = 0; y->grid && i < count; i++)
        ((float *)wanted)[i] = (float)codes[i] * qy_int_step_of(y).scale;
}

// Returns the node that met a fault, or NULL.
static const qy_node *run_sample(const qy_integer_run *run, int sample) {
    uint8_t *memory = memory_of(run, sample);
    const void **in = (const void **)(void *)(memory + run->operands);
    for (int i = 0; i < run->graph->inputs.count; i++) take_input(run, sample, i);
    for (int at = 0; at < run->steps.count; at++) {
        const qy_int_step *step = &run->steps.at[at];
        const qy_node *node = step->node;
        bool fault = false;
        for (int i = 0; i < node->n_in; i++) in[i] = data_of(run, sample, node->in[i]);
        void *out = room_for(run, sample, step->result);
        step->run(step, &(qy_int_call){node, in, out, memory + run->scratch, &fault});
        if (fault) return node;
    }
    for (int i = 0; i < run->graph->outputs.count; i++) give_output(run, sample, i);
    return NULL;
}

static void show(const qy_integer_run *run, const qy_value *value,
                 const qy_code_observer *observer) {
    const size_t count = qy_value_count(value);
    int32_t *codes = run->watched;
    for (int sample = 0; sample < run->samples; sample++) {
        const int16_t *held = data_of(run, sample, value);
        for (size_t i = 0; i < count; i++) *codes++ = held[i] + qy_int_step_of(value).zero;
    }
    observer->see(observer->context, value, run->watched);
}

qy_status qy_integer_forward(qy_integer_run *run, const qy_code_observer *observer, qy_error *err) {
#pragma omp parallel for num_threads(run->threads) schedule(dynamic)
    for (int sample = 0; sample < run->samples; sample++)
        run->faults[sample] = run_sample(run, sample);

    for (int sample = 0; sample < run->samples; sample++) {
        if (!run->faults[sample]) continue;
        qy_error_set(err, "an index is out of range, or an integer divisor is 0");
        return qy_error_at_node(err, QY_INVALID_DATA, run->faults[sample]);
    }
    for (int i = 0; observer && i < run->graph->values.count; i++) {
        const qy_value *value = run->graph->values.at[i];
        if (value->grid && !qy_is_constant(value)) show(run, value, observer);
    }
    return QY_OK;
}

// Writes a plain LSTM as one integer operator. Its gates and its cell have 16 bits and no fitted
// range, and each gate's weights have one scale.
#include <math.h>
#include <string.h>

#include "formats/tflite/lstm.h"
#include "formats/tflite/writer.h"
#include "ops/facts.h"

// One gate's rows of a weight or a bias.
static qy_value *rows_of(qy_builder *b, const qy_value *whole, int first, qy_shape shape) {
    qy_value *rows = qy_constant(b, QY_F32, shape, NULL);
    if (!rows) return NULL;
    qy_read_reals(whole, (size_t)first * qy_value_count(rows), qy_value_count(rows), rows->data);
    rows->name = b->name;
    return rows;
}

// A weight that was read as integers keeps its scale. Another's grows until the bias fits.
static qy_value *weight_of(qy_builder *b, const qy_value *whole, int place, float least_scale) {
    const int64_t hidden = whole->shape.dim[1] / GATES;
    qy_value *rows = rows_of(b, whole, place, QY_SHAPE(hidden, whole->shape.dim[2]));
    if (!rows) return NULL;
    const qy_format format = qy_format_make(8, true, true, !whole->grid);
    const qy_range range = qy_data_range(rows);
    qy_qparams step = qy_choose_qparams(&format, range.lo, range.hi);
    step.scale = fmaxf(step.scale, least_scale);
    if (whole->grid) step = whole->grid->qparams[place * hidden];
    return qy_rounded_constant(b, rows, &(qy_grid){format, -1, 0, 1, &step}, NULL);
}

static void put_bias(qy_tfl_writer *w, const qy_value *whole, int place, const qy_value *weight) {
    const size_t hidden = (size_t)weight->shape.dim[0], first = (size_t)place * hidden;
    int32_t *codes = qy_builder_alloc(&w->b, hidden, sizeof *codes);
    qy_qparams *step = qy_builder_alloc(&w->b, 1, sizeof *step);
    if (!step) return;
    step->scale = w->node->in[0]->grid->qparams[0].scale * weight->grid->qparams[0].scale;
    for (size_t i = 0; i < hidden; i++) {
        const double code = whole->codes
                                ? qy_code(whole, first + i)
                                : ((const float *)whole->data)[first + i] / (double)step->scale;
        codes[i] = (int32_t)fmin(fmax(rint(code), INT32_MIN), INT32_MAX);
    }
    qy_tfl_put_tensor(w, (qy_tfl_tensor){w->node->name, QY_I32, .shape = QY_SHAPE((int64_t)hidden),
                                         .data = {(const uint8_t *)codes, hidden * sizeof *codes},
                                         step, 1});
}

// The operator leaves its state in two tensors, for the next call to go on from. Writing zeros
// there first makes every call start afresh. Runtimes fold simpler ways to copy a constant.
static int cleared_state(qy_tfl_writer *w, const qy_grid *grid) {
    const qy_shape shape = QY_SHAPE(w->node->out[0]->shape.dim[2], w->node->out[0]->shape.dim[3]);
    const qy_value *zeros = qy_on_grid(&w->b, qy_constant(&w->b, QY_F32, shape, NULL), grid);
    if (!zeros) return 0;
    qy_tfl_begin(w, "MAXIMUM", grid);
    for (int i = 0; i < 2; i++) qy_tfl_put(w, zeros);
    return qy_tfl_end_in(w, (qy_tfl_tensor){w->node->name, grid->format.bits > 8 ? QY_I16 : QY_I8,
                                            .shape = shape, .steps = zeros->grid->qparams,
                                            .n_steps = 1, .is_state = true});
}

// The cell grows by at most 1 at each step. LiteRT's kernel takes it up to 64.
static int cell_exponent(const qy_node *node) {
    const qy_recurrent_attrs *a = node->attrs;
    if (a->cell_exponent) return a->cell_exponent;
    const float steps = (float)node->in[0]->shape.dim[0];
    const int bits = (int)ceilf(log2f(a->cell_clip > 0 ? fminf(a->cell_clip, steps) : steps));
    return QY_CLAMP(bits, 3, 6) - 15;
}

bool qy_tfl_is_plain_lstm(const qy_node *node) {
    const qy_recurrent_attrs *a = node->attrs;
    bool plain = node->op == &qy_op_lstm && node->in[0]->grid && node->out[0]->grid &&
                 node->in[0]->grid->format.bits == 8 && a->direction == QY_FORWARD &&
                 a->clip == 0 && !a->input_forget;
    for (int i = 1; plain && i < node->n_in; i++)
        plain = i <= 3 ? qy_is_constant(node->in[i]) : !node->in[i];
    for (int i = 1; plain && i < node->n_out; i++)
        plain = !node->out[i]->uses && !node->out[i]->n_ports;
    for (int i = 1; plain && i <= 3; i++) { // as this format's reader leaves them, or float
        const qy_grid *grid = node->in[i]->grid;
        plain = a->cell_exponent ? grid != NULL : grid == NULL;
    }
    const size_t biases = plain ? qy_value_count(node->in[3]) : 0;
    for (size_t i = biases / 2; plain && i < biases; i++)
        plain = ((const float *)node->in[3]->data)[i] == 0;
    return plain;
}

static void put_parameters(qy_tfl_writer *w) {
    qy_value *const *in = w->node->in;
    const qy_range biases = qy_data_range(in[3]);
    const float least = fmaxf(-biases.lo, biases.hi) / 0x1p30F / in[0]->grid->qparams[0].scale;
    const qy_value *weights[GATES];
    for (int gate = 0; gate < GATES; gate++) {
        weights[gate] = weight_of(&w->b, in[1], qy_tfl_gate_place(gate), least);
        qy_tfl_put(w, weights[gate]);
    }
    for (int gate = 0; gate < GATES; gate++)
        qy_tfl_put(w, weight_of(&w->b, in[2], qy_tfl_gate_place(gate), 0));
    for (int i = PEEPHOLES; i < BIASES; i++) qy_tfl_put_written(w, -1);
    for (int gate = 0; gate < GATES && w->b.status == QY_OK; gate++)
        put_bias(w, in[3], qy_tfl_gate_place(gate), weights[gate]);
}

void qy_tfl_write_lstm(qy_tfl_writer *w) {
    const qy_node *node = w->node;
    const qy_value *y = node->out[0];
    w->b.name = node->name;
    const qy_qparams cell_step = {ldexpf(1, cell_exponent(node))};
    const qy_grid cell = qy_tfl_grid(16, &cell_step);
    const int h = cleared_state(w, y->grid), c = cleared_state(w, &cell);
    qy_tfl_begin(w, "UNIDIRECTIONAL_SEQUENCE_LSTM", y->grid);
    qy_tfl_put(w, node->in[0]);
    put_parameters(w);
    w->b.name = NULL;
    for (int i = PROJECTION; i < OPERANDS; i++)
        qy_tfl_put_written(w, i == STATES ? h : i == STATES + 1 ? c : -1);
    w->op.option[QY_TFL_CELL_ACTIVATION] = TANH;
    w->op.option[QY_TFL_TIME_MAJOR] = true;
    memcpy(&w->op.option[QY_TFL_FACTOR], &((const qy_recurrent_attrs *)node->attrs)->cell_clip, 4);
    // Of these five, an LSTM without norms reads only the last one's scale.
    qy_tfl_tensor result = {node->name, QY_I8, .shape = QY_SHAPE(0), .steps = y->grid->qparams,
                            .n_steps = 1};
    for (int i = 0; i <= GATES; i++) qy_tfl_put_intermediate(w, result);
    result.shape = QY_SHAPE(y->shape.dim[0], y->shape.dim[2], y->shape.dim[3]);
    const int sequence = qy_tfl_end_in(w, result);
    qy_tfl_begin(w, "RESHAPE", y->grid);
    qy_tfl_put_written(w, sequence);
    w->op.list = y->shape;
    qy_tfl_put_ints(w, QY_SHAPE(y->shape.rank), y->shape.dim);
}

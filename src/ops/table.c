// Tells embedding tables from other constants that a model gathers from, and finds their ties.
#include <string.h>

#include "ops/facts.h"
#include "ops/ops.h"

enum { FEWEST_COLUMNS = 8, FIRST_ROWS = 4 };

static float element(const qy_value *matrix, int64_t row, int64_t column) {
    float x;
    qy_read_reals(matrix, (size_t)(row * matrix->shape.dim[1] + column), 1, &x);
    return x;
}

// As in masks and one-hot rows.
static bool has_whole_numbers(const qy_value *matrix) {
    const int64_t rows = matrix->shape.dim[0], samples[] = {0, rows / 2, rows - 1};
    for (size_t i = 0; i < QY_COUNT(samples); i++)
        for (int64_t column = 0; column < matrix->shape.dim[1]; column++) {
            const float x = element(matrix, samples[i], column);
            if (x != floorf(x)) return false;
        }
    return true;
}

// As in rotary and sinusoidal positions. Down each column, x[n - 1] + x[n + 1] = 2 cos(w) x[n].
static bool has_sinusoids(const qy_value *matrix) {
    if (matrix->shape.dim[0] < FIRST_ROWS) return false;
    float largest = 0;
    for (int64_t column = 0; column < matrix->shape.dim[1]; column++) {
        float x[FIRST_ROWS];
        for (int n = 0; n < FIRST_ROWS; n++) x[n] = element(matrix, n, column);
        const float misfit = (x[0] + x[2]) * x[2] - (x[1] + x[3]) * x[1];
        if (fabsf(misfit) > 0.03F) return false; // rounding to bfloat16 leaves less
        largest = fmaxf(largest, fmaxf(fabsf(x[0]), fabsf(x[1])));
    }
    return largest > 0.8F; // cos(0), or sin(1)
}

static bool gathers_rows(const qy_node *node) {
    if (node->op != &qy_op_gather || ((const qy_axis_attrs *)node->attrs)->axis != 0) return false;
    const qy_value *x = node->in[0];
    return qy_is_constant(x) && x->dtype == QY_F32 && x->shape.rank == 2 && x->shape.dim[0] > 0 &&
           x->shape.dim[1] >= FEWEST_COLUMNS && node->in[1]->source == QY_SAMPLED;
}

bool qy_is_lookup(const qy_node *node) {
    return gathers_rows(node) && !has_whole_numbers(node->in[0]) && !has_sinusoids(node->in[0]);
}

static bool ends_in(const qy_value *value, int64_t size) {
    return value->shape.rank > 0 && value->shape.dim[value->shape.rank - 1] == size;
}

bool qy_scores_vocabulary(const qy_graph *model, const qy_value *result) {
    enum { SMALLEST = 16 }; // a table of token types may be as long as a classifier's output
    int64_t rows = 0;
    for (const qy_node *node = model->first; node; node = node->next)
        if (qy_is_lookup(node)) rows = QY_MAX(rows, node->in[0]->shape.dim[0]);
    const qy_node *node = result->producer;
    while (node && (qy_picks(node) || qy_has_trait(node, QY_SCALES | QY_COPIES) ||
                    node->op == &qy_op_tanh || node->op == &qy_op_log_softmax))
        node = node->in[0]->producer;
    // As it was read, a layer may still be a product and the sum with its bias.
    if (node && node->op == &qy_op_add) node = node->in[qy_is_constant(node->in[0])]->producer;
    return rows >= SMALLEST && ends_in(result, rows) && node &&
           (node->op == &qy_op_linear || node->op == &qy_op_matmul) && ends_in(node->out[0], rows);
}

const qy_value *qy_table_with_codes(const qy_graph *graph, const qy_value *constant) {
    if (!constant->codes || constant->shape.rank != 2) return NULL;
    const size_t size = qy_value_count(constant) * qy_stored_size(constant->code_type);
    for (const qy_node *node = graph->first; node; node = node->next) {
        const qy_value *table = gathers_rows(node) ? node->in[0] : NULL;
        if (table && table->codes && table->code_type == constant->code_type &&
            qy_shape_equal(&table->shape, &constant->shape) &&
            (table->codes == constant->codes || memcmp(table->codes, constant->codes, size) == 0))
            return table;
    }
    return NULL;
}

// The weights of an LSTM between grids are rounded only when it is written.
static int unrounded_bits(const qy_value *constant) {
    const qy_use *use = constant->uses;
    return use && use->node->op == &qy_op_lstm && use->node->in[0]->grid && use->operand <= 2 ? 8
                                                                                              : 32;
}

int64_t qy_graph_weight_bytes(const qy_graph *graph) {
    int64_t bytes = 0;
    for (int i = 0; i < graph->values.count; i++) {
        const qy_value *value = graph->values.at[i];
        if (!qy_is_constant(value) || !qy_is_float(value->dtype)) continue;
        const int bits = value->grid ? value->grid->format.bits : unrounded_bits(value);
        const qy_value *table = qy_table_with_codes(graph, value);
        if (!table || table == value)
            bytes += qy_ceil_div((int64_t)qy_value_count(value) * bits, 8);
        // A bias's scales follow from those of the weight and the input.
        if (value->grid && bits <= 16) bytes += (int64_t)(value->grid->count * sizeof(float));
    }
    return bytes;
}

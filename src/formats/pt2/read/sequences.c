// Attention and recurrent layers.
#include <math.h>

#include "formats/pt2/read/reader.h"

static qy_value *attention(pt2_reader *r, qy_value *query) {
    const int last = QY_MAX(query->shape.rank - 1, 0);
    qy_attention a = {query, .grouped = pt2_int(r, "enable_gqa", false)};
    a.key = pt2_required(r, "key");
    a.value = pt2_required(r, "value");
    a.scale = pt2_real(r, "scale", 1 / sqrtf((float)query->shape.dim[last]));
    if (pt2_int(r, "is_causal", false)) {
        a.queries = pt2_size_of(r, r->self, last - 1);
        a.keys = pt2_size_of(r, pt2_tensor_of(r, pt2_arg(r, "key")), last - 1);
    } else {
        a.mask = pt2_optional(r, "attn_mask");
    }
    return qy_attend(r->b, &a);
}

// One layer's parameters, with a row for each direction, in PyTorch's order.
enum { INPUT_WEIGHT, HIDDEN_WEIGHT, INPUT_BIAS, HIDDEN_BIAS, KINDS };

typedef struct {
    const json_t *parameters[2][KINDS];
    int directions;
    qy_value *states[2]; // h and, for an LSTM, c: [directions, batch, hidden], before and after
} layer;

static qy_value *stack_directions(pt2_reader *r, const layer *l, int kind) {
    static const int lstm_gates[] = {0, 3, 1, 2}, gru_gates[] = {1, 0, 2};
    const bool is_lstm = r->row->op == &qy_op_lstm;
    qy_value *parts[2] = {NULL};
    for (int i = 0; i < l->directions; i++) {
        qy_value *part = pt2_value_of(r, l->parameters[i][kind]);
        part = qy_reorder_blocks(r->b, part, is_lstm ? lstm_gates : gru_gates, is_lstm ? 4 : 3);
        parts[i] = qy_unsqueeze(r->b, part, 1);
    }
    return qy_concat(r->b, parts, l->directions, 0);
}

// From [time, batch, features] to [time, batch, directions * hidden].
static qy_value *run_layer(pt2_reader *r, layer *l, qy_value *x) {
    qy_builder *b = r->b;
    const int n_states = r->row->variant;
    qy_value *in[] = {x,
                      stack_directions(r, l, INPUT_WEIGHT),
                      stack_directions(r, l, HIDDEN_WEIGHT),
                      NULL,
                      NULL,
                      l->states[0],
                      l->states[1]};
    if (l->parameters[0][INPUT_BIAS]) {
        qy_value *biases[] = {stack_directions(r, l, INPUT_BIAS),
                              stack_directions(r, l, HIDDEN_BIAS)};
        in[3] = qy_concat(b, biases, 2, 1);
    }
    const qy_recurrent_attrs attrs = {
        .direction = l->directions == 2 ? QY_BIDIRECTIONAL : QY_FORWARD,
        .linear_before_reset = r->row->op == &qy_op_gru,
    };
    qy_value *out[3] = {NULL};
    qy_add_node(b, r->row->op, &attrs, in, 5 + n_states, out, 1 + n_states);
    l->states[0] = out[1];
    l->states[1] = out[2];
    if (l->directions == 1) return qy_squeeze(b, out[0], 1U << 1);
    return qy_reshape(b, qy_swap_axes(b, out[0], 1, 2), QY_INTS(b, 0, 0, -1));
}

static qy_value *initial_state(pt2_reader *r, int index) {
    const json_t *states = pt2_arg(r, "hx");
    return pt2_value_of(r, r->row->op == &qy_op_lstm ? pt2_item(states, index) : states);
}

// `variant` is the number of states.
static qy_value *recurrent(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    const json_t *parameters = pt2_arg(r, "params");
    const int kinds = pt2_int(r, "has_biases", true) ? KINDS : INPUT_BIAS;
    const int directions = pt2_int(r, "bidirectional", false) ? 2 : 1;
    const int64_t layers = pt2_int(r, "num_layers", 1);
    if (pt2_arg(r, "batch_sizes")) return pt2_refuse(b, "has packed sequences; pad them instead");
    if (pt2_length(parameters) != layers * directions * kinds)
        return pt2_refuse(b, "has projections (proj_size); write its steps out with linear layers");
    const int time_axis = pt2_int(r, "batch_first", false) != 0;
    qy_value *finals[2] = {NULL};
    x = qy_swap_axes(b, x, 0, time_axis);
    for (int64_t at = 0; at < layers && b->status == QY_OK; at++) {
        layer l = {.directions = directions};
        for (int i = 0; i < directions * kinds; i++)
            l.parameters[i / kinds][i % kinds] =
                pt2_item(parameters, (int)at * directions * kinds + i);
        for (int i = 0; i < r->row->variant; i++) {
            l.states[i] = initial_state(r, i);
            if (layers == 1) continue;
            l.states[i] = qy_slice_between(b, l.states[i], 0, qy_int_scalar(b, at * directions),
                                           qy_int_scalar(b, (at + 1) * directions));
        }
        x = run_layer(r, &l, x);
        for (int i = 0; i < r->row->variant; i++)
            finals[i] =
                at ? qy_concat(b, (qy_value *[]){finals[i], l.states[i]}, 2, 0) : l.states[i];
    }
    for (int i = 0; i < r->row->variant && finals[i]; i++)
        pt2_give(r, 1 + i, pt2_fresh(r, finals[i]));
    return qy_swap_axes(b, x, 0, time_axis);
}

static qy_value *recurrent_cell(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    layer l = {
        .parameters = {{pt2_arg(r, "w_ih"), pt2_arg(r, "w_hh"), pt2_arg(r, "b_ih"),
                        pt2_arg(r, "b_hh")}},
        .directions = 1,
    };
    for (int i = 0; i < r->row->variant; i++) l.states[i] = qy_unsqueeze(b, initial_state(r, i), 1);
    run_layer(r, &l, qy_unsqueeze(b, x, 1));
    if (l.states[1]) pt2_give(r, 1, pt2_fresh(r, qy_squeeze(b, l.states[1], 1)));
    return qy_squeeze(b, l.states[0], 1);
}

const pt2_row pt2_sequence_rows[] = {
    {"scaled_dot_product_attention", attention},
    {"_scaled_dot_product_flash_attention_for_cpu", attention},
    {"lstm", recurrent, &qy_op_lstm, 2},
    {"gru", recurrent, &qy_op_gru, 1},
    {"lstm_cell", recurrent_cell, &qy_op_lstm, 2},
    {"gru_cell", recurrent_cell, &qy_op_gru, 1},
    {0},
};

// Attention and recurrent layers.
#include <math.h>

#include "formats/pt2/read/reader.h"

static qy_value *causal_mask(pt2_reader *r, int sequence_axis) {
    qy_builder *b = r->b;
    qy_value *queries = pt2_count_to(b, pt2_size_of(r, r->self, sequence_axis));
    qy_value *keys =
        pt2_count_to(b, pt2_size_of(r, pt2_tensor_of(r, pt2_arg(r, "key")), sequence_axis));
    return QY_APPLY(b, &qy_op_less_equal, NULL, keys, pt2_along(b, queries, 0, 2));
}

// With grouped queries, each head of keys or values serves several.
static qy_value *for_every_head(pt2_reader *r, const qy_value *query, qy_value *x) {
    qy_builder *b = r->b;
    const int axis = query->shape.rank - 3;
    if (!x || axis < 0 || !pt2_int(r, "enable_gqa", false) || x->shape.dim[axis] == 0) return x;
    const int64_t heads = query->shape.dim[axis], sharing = heads / x->shape.dim[axis];
    if (sharing == 1) return x;
    qy_value *all = pt2_count_to(b, pt2_whole(b, heads));
    return pt2_gather(b, x, axis, QY_APPLY(b, &qy_op_div, NULL, all, pt2_whole(b, sharing)));
}

static qy_value *attention(pt2_reader *r, qy_value *query) {
    qy_builder *b = r->b;
    const int last = query->shape.rank - 1;
    if (last < 1) return pt2_reject(b, "the query has too few axes");
    qy_value *key = for_every_head(r, query, pt2_required(r, "key"));
    qy_value *value = for_every_head(r, query, pt2_required(r, "value"));
    qy_value *mask =
        pt2_int(r, "is_causal", false) ? causal_mask(r, last - 1) : pt2_optional(r, "attn_mask");
    if (mask && mask->dtype == QY_BOOL)
        mask = QY_APPLY(b, &qy_op_where, NULL, mask, qy_scalar(b, 0), qy_scalar(b, -INFINITY));

    query = pt2_scale(b, query, pt2_real(r, "scale", 1 / sqrtf((float)query->shape.dim[last])));
    qy_value *scores = QY_APPLY(b, &qy_op_matmul, NULL, query, pt2_swap(b, key, last - 1, last));
    if (mask) scores = QY_APPLY(b, &qy_op_add, NULL, scores, mask);
    qy_value *weights = QY_APPLY(b, &qy_op_softmax, &(qy_axis_attrs){last}, scores);
    return QY_APPLY(b, &qy_op_matmul, NULL, weights, value);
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
        part = pt2_reorder_blocks(r->b, part, is_lstm ? lstm_gates : gru_gates, is_lstm ? 4 : 3);
        parts[i] = pt2_unsqueeze(r->b, part, 1);
    }
    return pt2_concat(r->b, parts, l->directions, 0);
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
        in[3] = pt2_concat(b, biases, 2, 1);
    }
    const qy_recurrent_attrs attrs = {
        .direction = l->directions == 2 ? QY_BIDIRECTIONAL : QY_FORWARD,
        .linear_before_reset = r->row->op == &qy_op_gru,
    };
    qy_value *out[3] = {NULL};
    qy_add_node(b, r->row->op, &attrs, in, 5 + n_states, out, 1 + n_states);
    l->states[0] = out[1];
    l->states[1] = out[2];
    if (l->directions == 1) return pt2_squeeze(b, out[0], 1U << 1);
    return pt2_reshape(b, pt2_swap(b, out[0], 1, 2), QY_INTS(b, 0, 0, -1));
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
    if (pt2_arg(r, "batch_sizes") || pt2_length(parameters) != layers * directions * kinds)
        return pt2_refuse(b, "has packed sequences or projections");
    const int time_axis = pt2_int(r, "batch_first", false) != 0;
    qy_value *finals[2] = {NULL};
    x = pt2_swap(b, x, 0, time_axis);
    for (int64_t at = 0; at < layers && b->status == QY_OK; at++) {
        layer l = {.directions = directions};
        for (int i = 0; i < directions * kinds; i++)
            l.parameters[i / kinds][i % kinds] =
                pt2_item(parameters, (int)at * directions * kinds + i);
        for (int i = 0; i < r->row->variant; i++) {
            l.states[i] = initial_state(r, i);
            if (layers == 1) continue;
            l.states[i] = pt2_slice(b, l.states[i], 0, pt2_whole(b, at * directions),
                                    pt2_whole(b, (at + 1) * directions));
        }
        x = run_layer(r, &l, x);
        for (int i = 0; i < r->row->variant; i++)
            finals[i] =
                at ? pt2_concat(b, (qy_value *[]){finals[i], l.states[i]}, 2, 0) : l.states[i];
    }
    for (int i = 0; i < r->row->variant && finals[i]; i++)
        pt2_give(r, 1 + i, pt2_fresh(r, finals[i]));
    return pt2_swap(b, x, 0, time_axis);
}

static qy_value *recurrent_cell(pt2_reader *r, qy_value *x) {
    qy_builder *b = r->b;
    layer l = {
        .parameters = {{pt2_arg(r, "w_ih"), pt2_arg(r, "w_hh"), pt2_arg(r, "b_ih"),
                        pt2_arg(r, "b_hh")}},
        .directions = 1,
    };
    for (int i = 0; i < r->row->variant; i++)
        l.states[i] = pt2_unsqueeze(b, initial_state(r, i), 1);
    run_layer(r, &l, pt2_unsqueeze(b, x, 1));
    if (l.states[1]) pt2_give(r, 1, pt2_fresh(r, pt2_squeeze(b, l.states[1], 1)));
    return pt2_squeeze(b, l.states[0], 1);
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

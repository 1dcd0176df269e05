// LSTM and GRU. PyTorch orders the gates otherwise, has a tensor for each direction's parameters,
// and joins the directions along the last axis of its result.
#include "formats/pt2/write/writer.h"

enum { X, INPUT_WEIGHT, HIDDEN_WEIGHT, BIASES, LENGTHS, STATES, PEEPHOLES = STATES + 2 };

static bool is_plain(const qy_node *node) {
    const qy_recurrent_attrs *a = node->attrs;
    const bool is_lstm = node->op == &qy_op_lstm;
    for (int i = INPUT_WEIGHT; i <= BIASES; i++)
        if (node->in[i] && !qy_is_constant(node->in[i])) return false;
    return a->direction != QY_REVERSE && a->clip == 0 && !node->in[LENGTHS] &&
           (is_lstm ? !a->input_forget && !node->in[PEEPHOLES] : a->linear_before_reset);
}

static void list_tensor(pt2_writer *w, json_t *list, const char *name) {
    pt2_append(w, list, json_pack("{s:s}", "name", name));
}

static void list_parameter(pt2_writer *w, json_t *list, qy_value *rows) {
    static const int lstm_gates[] = {0, 2, 3, 1}, gru_gates[] = {1, 0, 2};
    const bool is_lstm = w->node->op == &qy_op_lstm;
    rows = qy_reorder_blocks(w->b, rows, is_lstm ? lstm_gates : gru_gates, is_lstm ? 4 : 3);
    if (rows) list_tensor(w, list, pt2_tensor_for(w, rows, NULL));
}

static json_t *parameters(pt2_writer *w, const qy_node *node) {
    qy_builder *b = w->b;
    const qy_shape *shape = &node->in[INPUT_WEIGHT]->shape;
    json_t *list = json_array();
    for (int64_t direction = 0; direction < shape->dim[0]; direction++) {
        qy_value *index = qy_int_scalar(b, direction);
        list_parameter(w, list, qy_gather(b, node->in[INPUT_WEIGHT], 0, index));
        list_parameter(w, list, qy_gather(b, node->in[HIDDEN_WEIGHT], 0, index));
        if (!node->in[BIASES]) continue;
        qy_value *both = qy_gather(b, node->in[BIASES], 0, index),
                 *half = qy_int_scalar(b, shape->dim[1]);
        list_parameter(w, list, qy_slice_between(b, both, 0, qy_int_scalar(b, 0), half));
        list_parameter(w, list, qy_slice_between(b, both, 0, half, qy_int_scalar(b, INT64_MAX)));
    }
    return json_pack("{s:o}", "as_tensors", list);
}

static const char *initial_state(pt2_writer *w, const qy_node *node, int index) {
    if (node->in[STATES + index]) return pt2_tensor_for(w, node->in[STATES + index], NULL);
    const pt2_type type = pt2_type_of(w, node->out[1]);
    pt2_scalar *sizes[] = {pt2_literal(w, type.dim[0].size), pt2_size_scalar(w, node->in[X], 1),
                           pt2_literal(w, type.dim[2].size)};
    return pt2_call(w, "aten.zeros.default(size)", NULL, &type,
                    PT2_ARGS(pt2_scalars_arg(w, sizes, 3)));
}

static json_t *initial_states(pt2_writer *w, const qy_node *node) {
    if (node->op == &qy_op_gru) return pt2_tensor_arg(initial_state(w, node, 0));
    json_t *list = json_array();
    for (int i = 0; i < 2; i++) list_tensor(w, list, initial_state(w, node, i));
    return json_pack("{s:o}", "as_tensors", list);
}

const char *pt2_print_recurrent(pt2_writer *w, const qy_node *node, const char *signature) {
    if (!is_plain(node))
        return pt2_refuse(
            w->b,
            "PyTorch's recurrent layers lack one of its options, or its weights are not constant");
    const pt2_type y = pt2_type_of(w, node->out[0]), state = pt2_type_of(w, node->out[1]);
    const pt2_dim time = y.dim[0], directions = y.dim[1], batch = y.dim[2], hidden = y.dim[3];
    const pt2_type joined = {QY_F32, 3, {time, batch, pt2_times(w, directions, hidden)}};
    const pt2_type apart = {QY_F32, 4, {time, batch, directions, hidden}};

    const char *names[3] = {""};
    json_t *results = json_array();
    for (int i = 0; i < node->n_out; i++) {
        names[i] = pt2_claim(w, node->name);
        pt2_append(w, results, pt2_declare(w, names[i], i == 0 ? &joined : &state));
    }
    pt2_add_call(w, signature, results,
                 PT2_ARGS(pt2_operand(w, node->in[X]), initial_states(w, node), parameters(w, node),
                          pt2_bool_arg(node->in[BIASES] != NULL), pt2_int_arg(1), pt2_float_arg(0),
                          pt2_bool_arg(false), pt2_bool_arg(directions.size == 2),
                          pt2_bool_arg(false)));
    for (int i = 1; i < node->n_out; i++) pt2_set_tensor(w, node->out[i], names[i]);

    const int64_t sizes[] = {directions.size, hidden.size}, order[] = {0, 2, 1, 3};
    const char *split =
        pt2_call(w, "aten.unflatten.int(self, dim, sizes)", NULL, &apart,
                 PT2_ARGS(pt2_tensor_arg(names[0]), pt2_int_arg(2), pt2_ints_arg(sizes, 2)));
    return pt2_call(w, "aten.permute.default(self, dims)", NULL, &y,
                    PT2_ARGS(pt2_tensor_arg(split), pt2_ints_arg(order, 4)));
}

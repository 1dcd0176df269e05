// Buffers that a program writes to, such as a static cache, as pairs of ports. A stream starts from
// zeros, so the ports hold a buffer less its initial value.
#include <string.h>

#include "formats/pt2/read/reader.h"

// BatchNorm's statistics are left as they were, and its counter does not matter.
qy_status pt2_note_change(pt2_reader *r, pt2_state *state, const char *name, qy_value *after) {
    const char *dot = strrchr(name, '.');
    QY_TRY(r->b->status);
    if (strcmp(dot ? dot + 1 : name, "num_batches_tracked") == 0) return QY_OK;
    pt2_buffer *buffer = qy_map_get(&state->by_name, name);
    if (buffer) buffer->after = after;
    if (buffer || state->is_known) return QY_OK;
    qy_arena *arena = &r->b->graph->arena;
    QY_NEW(buffer, arena, 1, r->b->err);
    buffer->name = qy_strdup(arena, name);
    if (!buffer->name) return qy_no_memory(r->b->err);
    QY_PUSH(state->buffers, arena, r->b->err, buffer);
    return qy_map_put(&state->by_name, arena, buffer->name, buffer, r->b->err);
}

static bool is_zeros(const qy_value *constant) {
    const uint8_t *bytes = constant->data;
    const size_t size =
        qy_value_count(constant) * (qy_is_float(constant->dtype) ? sizeof(float) : sizeof(int64_t));
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

void pt2_add_state_inputs(pt2_reader *r, const pt2_state *state, const json_t *input_specs) {
    qy_builder *b = r->b;
    for (size_t i = 0; i < json_array_size(input_specs); i++) {
        const char *name = pt2_text(json_array_get(input_specs, i), "buffer.arg.name");
        pt2_tensor *tensor = qy_map_get(&r->frame->tensors, name);
        pt2_buffer *buffer =
            tensor && tensor->stored ? qy_map_get(&state->by_name, tensor->stored) : NULL;
        qy_value *start = buffer ? pt2_value(r, tensor) : NULL;
        if (!start) continue;
        buffer->start = is_zeros(start) ? NULL : start;
        if (buffer->start && start->dtype == QY_BOOL)
            (void)pt2_refuse(b, "buffer '%s' changes, and must then start as false", buffer->name);
        const qy_port port = {buffer->name, .dtype = start->dtype, .shape = start->shape,
                              .variable = b->graph->inputs.count + 1};
        tensor->value = buffer->input = qy_add_input(b, &port);
        if (buffer->start) tensor->value = QY_NODE(b, add, buffer->input, start);
    }
}

static void remove_port(qy_port *ports, int *count, int index) {
    memmove(&ports[index], &ports[index + 1], (size_t)(--*count - index) * sizeof *ports);
}

// A buffer that each call overwrites before it reads it is no state.
static qy_status drop_unread(qy_graph *graph, qy_error *err) {
    QY_TRY(qy_graph_tidy(graph, err));
    for (int i = graph->outputs.count - 1; i >= 0 && graph->outputs.at[i].variable; i--) {
        const int input = qy_variable_input(graph, &graph->outputs.at[i]);
        const qy_value *before = graph->inputs.at[input].value;
        if (before->uses || before->n_ports) continue;
        graph->outputs.at[i].value->n_ports--;
        remove_port(graph->outputs.at, &graph->outputs.count, i);
        remove_port(graph->inputs.at, &graph->inputs.count, input);
    }
    return qy_graph_tidy(graph, err);
}

qy_status pt2_add_state_outputs(pt2_reader *r, const pt2_state *state) {
    qy_builder *b = r->b;
    if (!state->is_known) return QY_OK;
    for (int i = 0; i < b->graph->inputs.count && b->status == QY_OK; i++) {
        qy_port port = b->graph->inputs.at[i];
        if (!port.variable) continue;
        const pt2_buffer *buffer = qy_map_get(&state->by_name, port.name);
        port.name = pt2_got(b, qy_sprintf(r->scratch, "%s_next", buffer->name));
        port.value = buffer->start ? QY_NODE(b, sub, buffer->after, buffer->start) : buffer->after;
        qy_add_output(b, &port);
    }
    QY_TRY(b->status);
    return drop_unread(b->graph, b->err);
}

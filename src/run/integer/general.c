// Steps that lean on an operator's own `eval`. A move runs once, beforehand, on the numbers of its
// operands' elements, which tells what to copy where. Anything else runs on real numbers.
#include <math.h>
#include <string.h>

#include "run/integer/step.h"

qy_status qy_int_broadcast(const qy_shape *part, const qy_shape *whole, qy_arena *arena,
                           const int32_t **out, qy_error *err) {
    int32_t *indices;
    QY_NEW(indices, arena, qy_shape_count(whole), err);
    *out = indices;
    if (qy_shape_count(whole) == 0) return QY_OK;
    size_t done = 1; // from the last axis to the first, each repeats what is there
    for (int back = 1, stride = 1; back <= whole->rank; back++) {
        const size_t size = (size_t)whole->dim[whole->rank - back];
        const int own = back <= part->rank ? (int)part->dim[part->rank - back] : 1;
        for (size_t i = done; i < done * size; i++)
            indices[i] = indices[i - done] + (own > 1 ? stride : 0);
        done *= size;
        stride *= own;
    }
    return QY_OK;
}

// Elements that follow each other in the result and in an operand.
typedef struct {
    int32_t operand; // -1 for padding
    int32_t first, count;
} stretch;

typedef struct {
    QY_LIST(stretch) stretches;
    int16_t padding;
} move;

static void run_move(const qy_int_step *step, const qy_int_call *call) {
    const move *m = step->data;
    int16_t *y = call->out;
    for (const stretch *s = m->stretches.at; s != QY_END(m->stretches); s++) {
        const int16_t *x = s->operand < 0 ? NULL : (const int16_t *)call->in[s->operand] + s->first;
        for (int32_t i = 0; i < s->count; i++) *y++ = x ? x[i] : m->padding;
    }
}

// An element's number has its operand, plus 1, above bit 32. Padding is 0.
static qy_status trace(const qy_node *node, qy_arena *scratch, int64_t **numbers, qy_error *err) {
    qy_tensor *in;
    uint8_t *room;
    QY_NEW(in, scratch, node->n_in, err);
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        in[i] = qy_tensor_of(x, x ? x->data : NULL);
        if (!x || qy_operand_role(node, i) != QY_ACTIVATION) continue;
        QY_NEW(*numbers, scratch, in[i].count, err);
        for (size_t k = 0; k < in[i].count; k++)
            (*numbers)[k] = ((int64_t)(i + 1) << 32) + (int64_t)k;
        in[i].dtype = QY_I64;
        in[i].data = *numbers;
    }
    QY_NEW(*numbers, scratch, qy_value_count(node->out[0]), err);
    QY_NEW(room, scratch, node->op->scratch ? node->op->scratch(node) : 0, err);
    qy_tensor out = qy_tensor_of(node->out[0], *numbers);
    out.dtype = QY_I64;
    void *attrs = qy_duplicate(scratch, node->attrs, node->op->attrs_size);
    if (!attrs) return qy_no_memory(err);
    if (node->op == &qy_op_pad) ((qy_pad_attrs *)attrs)->value = 0;
    bool fault = false;
    node->op->eval(&(qy_call){attrs, in, &out, node->n_in, 1, room, &fault});
    return fault ? qy_fail(err, QY_INVALID_MODEL, "an index is out of range") : QY_OK;
}

static qy_status find_stretches(const qy_node *node, move *m, qy_arena *arena, qy_arena *scratch,
                                qy_error *err) {
    int64_t *numbers;
    QY_TRY(trace(node, scratch, &numbers, err));
    for (size_t i = 0, count = qy_value_count(node->out[0]); i < count; i++) {
        if (i > 0 && numbers[i] == (numbers[i - 1] ? numbers[i - 1] + 1 : 0))
            m->stretches.at[m->stretches.count - 1].count++;
        else
            QY_PUSH(m->stretches, arena, err,
                    (stretch){(int32_t)(numbers[i] >> 32) - 1, (int32_t)numbers[i], 1});
    }
    return QY_OK;
}

qy_status qy_int_prepare_move(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_node *node = step->node;
    if (step->result != node->out[0])
        return qy_fail(err, QY_INVALID_MODEL, "it cannot have a fused activation");
    move *m;
    QY_NEW(m, arena, 1, err);
    const qy_qparams s = qy_int_step_of(step->result);
    m->padding =
        (int16_t)(qy_quantize(qy_padding_value(node), s, &step->result->grid->format) - s.zero);
    step->data = m;
    step->run = run_move;
    qy_arena scratch = qy_arena_make(arena->allocator);
    const qy_status status = find_stretches(node, m, arena, &scratch, err);
    qy_arena_destroy(&scratch);
    return status;
}

// Bytes of scratch for a value's real numbers.
static size_t room_for_reals(const qy_value *value) {
    const bool needed = value && value->grid && !qy_is_constant(value);
    return needed ? (qy_value_count(value) + 15) / 16 * 16 * sizeof(float) : 0;
}

static size_t room_for_tensors(const qy_node *node) {
    return ((size_t)node->n_in * sizeof(qy_tensor) + 63) / 64 * 64;
}

// As in LiteRT's QUANTIZE, ties go away from zero.
static void run_real(const qy_int_step *step, const qy_int_call *call) {
    const qy_node *node = call->node;
    const void *const *constants = step->data;
    qy_tensor *in = call->scratch;
    uint8_t *room = (uint8_t *)call->scratch + room_for_tensors(node);
    for (int i = 0; i < node->n_in; i++) {
        const qy_value *x = node->in[i];
        in[i] = qy_tensor_of(x, constants[i]        ? constants[i]
                                : room_for_reals(x) ? room
                                                    : call->in[i]);
        for (size_t k = 0; room_for_reals(x) && k < in[i].count; k++)
            ((float *)in[i].data)[k] =
                (float)((const int16_t *)call->in[i])[k] * qy_int_step_of(x).scale;
        room += room_for_reals(x);
    }
    const qy_value *y = step->result;
    const qy_tensor out = qy_tensor_of(y, y->grid ? room : call->out);
    node->op->eval(
        &(qy_call){node->attrs, in, &out, node->n_in, 1, room + room_for_reals(y), call->fault});
    for (size_t k = 0; y->grid && k < out.count; k++) {
        const float code = roundf(((const float *)out.data)[k] / qy_int_step_of(y).scale);
        ((int16_t *)call->out)[k] = (int16_t)fminf(fmaxf(code, (float)step->lo), (float)step->hi);
    }
}

qy_status qy_int_prepare_real(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_node *node = step->node;
    if (node->in[0]->grid && qy_has_weight(node) && qy_has_trait(node, QY_SLIDES))
        return qy_fail(err, QY_INVALID_MODEL, "its input is quantized, and its result is not");
    step->scratch = room_for_tensors(node) + room_for_reals(step->result) +
                    (node->op->scratch ? node->op->scratch(node) : 0);
    const void **constants;
    QY_NEW(constants, arena, node->n_in, err);
    for (int i = 0; i < node->n_in; i++) {
        step->scratch += room_for_reals(node->in[i]);
        if (!qy_is_constant(node->in[i])) continue;
        constants[i] = qy_elements(node->in[i], arena);
        if (!constants[i]) return qy_no_memory(err);
    }
    step->data = constants;
    step->run = run_real;
    return QY_OK;
}

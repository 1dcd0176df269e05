// Operators on sequences that are read as several of ours: attention, rotary embedding, the
// short-time Fourier transform, and reversal.
#include <math.h>

#include "formats/onnx/lowering.h"

static const qy_perm swap_middle = {4, {0, 2, 1, 3}};

// [batch, length, heads * size] as [batch, heads, length, size]. Four axes are that already.
static qy_value *split_heads(qy_onnx_call *c, qy_value *x, const char *attribute) {
    if (x->shape.rank == 4) return x;
    qy_value *shape = QY_INTS(c->b, 0, 0, qy_pb_int(c->node, attribute, 1), -1);
    return qy_onnx_transpose(c, BINARY(reshape, x, shape), swap_middle);
}

static qy_value *join_heads_like(qy_onnx_call *c, qy_value *y, const qy_value *like) {
    if (like->shape.rank == 4) return y;
    return BINARY(reshape, qy_onnx_transpose(c, y, swap_middle), QY_INTS(c->b, 0, 0, -1));
}

qy_value *qy_onnx_read_attention(qy_onnx_call *c) {
    if (c->n_in > 4 || qy_pb_int(c->node, "left_window_size", -1) >= 0 ||
        qy_pb_int(c->node, "right_window_size", -1) >= 0)
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "caches and windows are not implemented");
    qy_attention a = {.mask = c->in[3], .scales_scores = true, .grouped = true};
    a.query = split_heads(c, c->in[0], "q_num_heads");
    a.key = split_heads(c, c->in[1], "kv_num_heads");
    a.value = split_heads(c, c->in[2], "kv_num_heads");
    if (!qy_onnx_ok(c)) return NULL;
    a.scale = qy_pb_float(c->node, "scale", 1 / sqrtf((float)a.query->shape.dim[3]));
    a.softcap = qy_pb_float(c->node, "softcap", 0);
    if (qy_pb_int(c->node, "is_causal", 0)) {
        a.queries = qy_axis_size(c->b, a.query, 2);
        a.keys = qy_axis_size(c->b, a.key, 2);
    }
    return join_heads_like(c, qy_attend(c->b, &a), c->in[0]);
}

// The table's rows for each position, as [batch, 1, length, size / 2].
static qy_value *angles(qy_onnx_call *c, qy_value *table) {
    if (c->in[3]) table = BINARY(gather, table, c->in[3]);
    return qy_unsqueeze(c->b, table, 1u << 1);
}

qy_value *qy_onnx_read_rotary_embedding(qy_onnx_call *c) {
    qy_builder *b = c->b;
    qy_value *x = split_heads(c, c->in[0], "num_heads");
    if (!qy_onnx_ok(c)) return NULL;
    const int64_t size = x->shape.dim[3], asked = qy_pb_int(c->node, "rotary_embedding_dim", 0);
    const int64_t turned = asked > 0 ? asked : size, half = turned / 2;
    const bool paired = qy_pb_int(c->node, "interleaved", 0); // neighbours, rather than halves
    qy_value *re = qy_slice(b, x, 3, 0, paired ? turned : half, 1 + paired);
    qy_value *im = qy_slice(b, x, 3, paired ? 1 : half, turned, 1 + paired);
    qy_value *cos = angles(c, c->in[1]), *sin = angles(c, c->in[2]);
    qy_value *first = BINARY(mul, re, cos);
    first = BINARY(sub, first, BINARY(mul, im, sin));
    qy_value *second = BINARY(mul, re, sin);
    second = BINARY(add, second, BINARY(mul, im, cos));

    const qy_axis_attrs last = {3}, pairs = {4};
    first = qy_unsqueeze(b, first, paired ? 1u << 4 : 0);
    second = qy_unsqueeze(b, second, paired ? 1u << 4 : 0);
    qy_value *y = QY_APPLY(b, &qy_op_concat, paired ? &pairs : &last, first, second);
    if (paired) y = BINARY(reshape, y, QY_INTS(b, 0, 0, 0, -1));
    if (turned < size) y = QY_APPLY(b, &qy_op_concat, &last, y, qy_slice(b, x, 3, turned, size, 1));
    return join_heads_like(c, y, c->in[0]);
}

// [bins * 2, 1, length]: for each bin, its real part and then its imaginary part.
static qy_value *fourier_basis(qy_builder *b, int64_t bins, int64_t length) {
    qy_value *basis = qy_constant(b, QY_F32, QY_SHAPE(2 * bins, 1, length), NULL);
    for (int64_t k = 0; basis && k < bins; k++) {
        float *row = (float *)basis->data + 2 * k * length;
        for (int64_t n = 0; n < length; n++) {
            const double angle = -2 * M_PI * (double)(k * n % length) / (double)length;
            row[n] = (float)cos(angle);
            row[length + n] = (float)sin(angle);
        }
    }
    return basis;
}

// A convolution by the windowed basis, which is how an NPU would run it.
qy_value *qy_onnx_read_stft(qy_onnx_call *c) {
    qy_builder *b = c->b;
    qy_value *signal = c->in[0], *window = c->in[2];
    const double step = qy_onnx_known(c, 1, "the step", 0);
    const double length = qy_onnx_known(c, 3, "the length", window ? window->shape.dim[0] : 0);
    if (signal->shape.rank == 3 && signal->shape.dim[2] != 1)
        return qy_builder_fail(c->b, QY_UNSUPPORTED, "a complex signal is not implemented");
    if (!(step >= 1 && step <= QY_MAX_ELEMENTS && length >= 1 && length <= signal->shape.dim[1]))
        return qy_builder_fail(c->b, QY_INVALID_MODEL, "the frames do not fit the signal");

    const int64_t n = (int64_t)length, bins = qy_pb_int(c->node, "onesided", 1) ? n / 2 + 1 : n;
    qy_value *basis = fourier_basis(b, bins, n);
    if (window) basis = BINARY(mul, basis, window);
    qy_window_attrs frames = qy_window_make(1);
    frames.stride[0] = (int64_t)step;
    qy_value *y =
        QY_APPLY(b, &qy_op_conv, &frames, BINARY(reshape, signal, QY_INTS(b, 0, 1, -1)), basis);
    y = qy_onnx_transpose(c, y, (qy_perm){3, {0, 2, 1}});
    return BINARY(reshape, y, QY_INTS(b, 0, 0, bins, 2));
}

qy_value *qy_onnx_read_reverse_sequence(qy_onnx_call *c) {
    qy_builder *b = c->b;
    qy_value *x = c->in[0];
    const int time = qy_onnx_axis(c, qy_pb_int(c->node, "time_axis", 0), x->shape.rank);
    const int batch = qy_onnx_axis(c, qy_pb_int(c->node, "batch_axis", 1), x->shape.rank);
    const unsigned all = (1u << x->shape.rank) - 1;
    qy_value *steps = qy_unsqueeze(b, qy_iota(b, qy_axis_size(b, x, time)), all ^ 1u << time);
    qy_value *last = qy_unsqueeze(b, BINARY(sub, c->in[1], QY_INTS(b, 1)), all ^ 1u << batch);
    qy_value *within = BINARY(less_equal, steps, last);
    qy_value *source = WHERE(within, BINARY(sub, last, steps), steps);
    source = qy_expand_like(b, source, x);
    return QY_APPLY(b, &qy_op_gather_elements, &(qy_axis_attrs){time}, x, source);
}

// Operators that only move elements: concat, slice, pad, a nearest resize and the like. The host
// runs the operator's own code once, on elements that hold their own numbers, and so learns where
// each goes. The GPU follows that map, and its reverse for the gradient.
#pragma once

#include "backend/cuda/call.cuh"

// A place is a tensor's number, and below it an element's. A float holds every number up to here.
enum { ELEMENT_BITS = 24, MOST_TRACED = 1 << ELEMENT_BITS, MOST_TENSORS = 127, NOWHERE = -1 };

static bool is_moved(const qy_reference_descriptor &d, int tensor) {
    const bool has_role = tensor < d.n_in && tensor < QY_MAX_ROLES;
    return d.tensors[tensor].shape.rank + d.tensors[tensor].count > 0 &&
           (!has_role || d.op->roles[tensor] == QY_ACTIVATION);
}

static bool can_trace(const qy_reference_descriptor &d) {
    const bool is_nearest =
        strcmp(d.op->name, "resize") == 0 &&
        static_cast<const qy_resize_attrs *>(d.attrs)->mode == QY_RESIZE_NEAREST;
    const bool picks = d.op->traits & (QY_SELECTS | QY_PICKS);
    if (!(picks || is_nearest) || d.op->traits & (QY_TAKES_MAX | QY_TAKES_MIN)) return false;
    size_t elements = 0;
    for (int i = 0; i < d.n_in + d.n_out; i++) {
        const qy_tensor &t = d.tensors[i];
        if (is_moved(d, i) ? !qy_is_float(t.dtype) : t.count > 0 && !t.data) return false;
        if (i >= d.n_in && !d.sampled[i]) return false;
        elements += is_moved(d, i) ? t.count : 0;
    }
    return elements < MOST_TRACED && d.n_in + d.n_out <= MOST_TENSORS;
}

struct traced_tensor {
    float *data, *grad;
    size_t count, stride; // the second from sample to sample
};

// The arrays are the GPU's. The elements of all tensors are numbered through, the operands' first.
struct trace {
    traced_tensor *tensors;
    int32_t *sources;  // by output element: its place, or NOWHERE
    float *background; // by output element: what it holds if it comes from nowhere
    int32_t *starts;   // by operand element: where its part of `targets` begins
    int32_t *targets;  // places in the outputs
};

struct tracer {
    call &c;
    const qy_reference_descriptor &d;
    qy_arena *scratch;
    size_t first[MOST_TENSORS + 1]; // by tensor: its first element's number
    float *numbers;

    size_t inputs() const { return first[d.n_in]; }
    size_t outputs() const { return first[d.n_in + d.n_out] - inputs(); }

    int32_t place(size_t number) const {
        int tensor = 0;
        while (first[tensor + 1] <= number) tensor++;
        return tensor << ELEMENT_BITS | (number - first[tensor]);
    }

    template <class T> qy_status upload(T **out, const T *host, size_t count) const {
        QY_TRY(allocate(c.device, count * sizeof(T), reinterpret_cast<qy_memory **>(out), c.err));
        return gpu_copy(&c.state()->g, *out, host, count * sizeof(T), c.err);
    }

    // Runs the operator on `numbers`.
    qy_status evaluate() const {
        qy_tensor tensors[MOST_TENSORS];
        uint8_t *room;
        bool fault = false;
        QY_TRY(make(&room, scratch, d.scratch_size + 256, c.err));
        for (int i = 0; i < d.n_in + d.n_out; i++) {
            tensors[i] = d.tensors[i];
            if (is_moved(d, i)) tensors[i].data = numbers + first[i];
        }
        const qy_call once = {d.attrs, tensors, tensors + d.n_in, d.n_in, d.n_out, room, &fault};
        d.op->eval(&once);
        return fault ? qy_fail(c.err, QY_INVALID_MODEL, "an index is out of range") : QY_OK;
    }

    // By output element: the number of its source, or NOWHERE.
    qy_status find_sources(trace *t, int32_t **out) {
        float *background;
        QY_TRY(make(&numbers, scratch, inputs() + outputs(), c.err));
        QY_TRY(make(&background, scratch, outputs(), c.err));
        QY_TRY(make(out, scratch, outputs(), c.err));
        QY_TRY(evaluate());
        memcpy(background, numbers + inputs(), outputs() * sizeof(float));
        for (size_t i = 0; i < inputs(); i++) numbers[i] = i + 1;
        QY_TRY(evaluate());
        for (size_t i = 0; i < outputs(); i++)
            (*out)[i] = background[i] == 0 ? int32_t(numbers[inputs() + i]) - 1 : NOWHERE;
        return upload(&t->background, background, outputs());
    }

    qy_status reverse(trace *t, const int32_t *sources) const {
        int32_t *starts, *targets;
        QY_TRY(make(&starts, scratch, inputs() + 2, c.err));
        QY_TRY(make(&targets, scratch, outputs(), c.err));
        for (size_t i = 0; i < outputs(); i++)
            if (sources[i] != NOWHERE) starts[sources[i] + 2]++;
        for (size_t i = 0; i < inputs(); i++) starts[i + 2] += starts[i + 1];
        for (size_t i = 0; i < outputs(); i++)
            if (sources[i] != NOWHERE) targets[starts[sources[i] + 1]++] = place(inputs() + i);
        QY_TRY(upload(&t->starts, starts, inputs() + 1));
        return upload(&t->targets, targets, outputs());
    }

    qy_status fill(trace *t, bool grads) {
        const int count = d.n_in + d.n_out;
        traced_tensor tensors[MOST_TENSORS];
        for (int i = 0; i < count; i++) {
            const size_t size = is_moved(d, i) ? d.tensors[i].count : 0;
            first[i + 1] = first[i] + size;
            tensors[i] = {c.argument<float>(i), grads ? c.argument<float>(count + i) : nullptr,
                          size, d.sampled[i] ? size : 0};
        }
        int32_t *sources;
        QY_TRY(upload(&t->tensors, tensors, count));
        QY_TRY(find_sources(t, &sources));
        if (grads) return reverse(t, sources);
        for (size_t i = 0; i < outputs(); i++)
            if (sources[i] != NOWHERE) sources[i] = place(sources[i]);
        return upload(&t->sources, sources, outputs());
    }
};

static trace trace_of(call &c, bool grads) {
    if (!c.dry) return *static_cast<trace *>(*c.plan);
    qy_arena scratch = qy_arena_make(c.device->arena->allocator);
    trace *t;
    c.note(make(&t, c.device->arena, 1, c.err));
    tracer maker = {c, c.descriptor<qy_reference_descriptor>(), &scratch, {0}, nullptr};
    if (t) c.note(maker.fill(t, grads));
    qy_arena_destroy(&scratch);
    *c.plan = t;
    return {};
}

static void move_traced(call &c) {
    const qy_reference_descriptor &d = c.descriptor<qy_reference_descriptor>();
    const trace t = trace_of(c, false);
    size_t first = 0;
    for (int output = d.n_in; output < d.n_in + d.n_out; first += d.tensors[output++].count) {
        const size_t count = d.tensors[output].count;
        float *y = c.argument<float>(output);
        c.each(y ? d.samples * count : 0, [=] DEVICE(size_t i) {
            const int32_t place = t.sources[first + i % count];
            if (place == NOWHERE) {
                y[i] = t.background[first + i % count];
                return;
            }
            const traced_tensor &x = t.tensors[place >> ELEMENT_BITS];
            y[i] = x.data[i / count * x.stride + place % MOST_TRACED];
        });
    }
}

static void move_traced_grad(call &c) {
    const qy_reference_descriptor &d = c.descriptor<qy_reference_descriptor>();
    const trace t = trace_of(c, true);
    size_t first = 0;
    for (int operand = 0; operand < d.n_in; operand++) {
        const size_t count = is_moved(d, operand) ? d.tensors[operand].count : 0;
        float *dx = c.argument<float>(d.n_in + d.n_out + operand);
        c.each(dx ? d.samples * count : 0, [=] DEVICE(size_t i) {
            const int32_t *range = t.starts + first + i % count;
            float sum = 0;
            for (const int32_t *place = t.targets + range[0]; place < t.targets + range[1];
                 place++) {
                const traced_tensor &y = t.tensors[*place >> ELEMENT_BITS];
                sum += y.grad[i / count * y.count + *place % MOST_TRACED];
            }
            dx[i] = sum;
        });
        first += count;
    }
}

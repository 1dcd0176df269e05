// The operators without a tuned kernel that run on the GPU: those of traced.cuh, sums and means,
// and arithmetic with broadcasting. The executor takes all others to the CPU.
#pragma once

#include "backend/cuda/traced.cuh"

enum class formula { none, add, sub, mul, div, neg, where, sum, mean };

static formula formula_of(const qy_reference_descriptor &d) {
    static const char *const names[] = {"",    "add",   "sub",        "mul",        "div",
                                        "neg", "where", "reduce_sum", "reduce_mean"};
    if (!d.sampled[d.n_in] || !qy_is_float(d.tensors[d.n_in].dtype)) return formula::none;
    for (size_t i = 1; i < QY_COUNT(names); i++)
        if (strcmp(d.op->name, names[i]) == 0) return formula(i);
    return formula::none;
}

static bool reduces(formula f) { return f == formula::sum || f == formula::mean; }

// Some axes of the largest tensor, with each tensor's strides along them. The output's come last.
enum { OUTPUT = 3, TENSORS };
struct offsets {
    size_t of[TENSORS];
};

struct axes {
    int rank;
    size_t count;
    unsigned size[QY_MAX_RANK + 1];
    offsets stride[QY_MAX_RANK + 1];

    DEVICE offsets at(size_t i, offsets sum = {}) const {
        for (int axis = 0; axis < rank; i /= size[axis++])
            for (int k = 0; k < TENSORS; k++) sum.of[k] += i % size[axis] * stride[axis].of[k];
        return sum;
    }

    void add(size_t length, offsets along) {
        size[rank] = length;
        stride[rank++] = along;
        count *= length;
    }
};

// The axes that tensor `result` has, innermost first and with the samples', and those that it
// lacks.
struct contraction {
    axes kept, summed;
};

static contraction contract_to(const qy_reference_descriptor &d, formula f, int result) {
    const qy_shape whole = d.tensors[reduces(f) ? 0 : d.n_in].shape;
    qy_shape shapes[TENSORS];
    for (int k = 0; k < TENSORS; k++)
        shapes[k] = k < d.n_in ? qy_shape_lifted(&d.tensors[k].shape, whole.rank) : whole;
    for (int axis = 0; reduces(f) && axis < whole.rank; axis++)
        if (static_cast<const qy_reduce_attrs *>(d.attrs)->axes >> axis & 1)
            shapes[OUTPUT].dim[axis] = 1;
    contraction out = {{0, 1, {}, {}}, {0, 1, {}, {}}};
    offsets along;
    for (int axis = whole.rank - 1; axis >= 0; axis--) {
        if (whole.dim[axis] == 1) continue;
        for (int k = 0; k < TENSORS; k++)
            along.of[k] =
                shapes[k].dim[axis] == 1 ? 0 : qy_shape_span(&shapes[k], axis + 1, whole.rank);
        (shapes[result].dim[axis] == 1 ? out.summed : out.kept).add(whole.dim[axis], along);
    }
    for (int k = 0; k < TENSORS; k++)
        along.of[k] = k >= d.n_in || d.sampled[k] ? qy_shape_count(&shapes[k]) : 0;
    out.kept.add(d.samples, along);
    return out;
}

struct operands {
    formula f;
    const float *x[OUTPUT];
    float share; // of each term in a mean

    DEVICE float at(int k, offsets o) const { return x[k][o.of[k]]; }
    DEVICE bool holds(offsets o) const { return reinterpret_cast<const int64_t *>(x[0])[o.of[0]]; }

    DEVICE float value(offsets o) const {
        switch (f) {
        case formula::add: return at(0, o) + at(1, o);
        case formula::sub: return at(0, o) - at(1, o);
        case formula::mul: return at(0, o) * at(1, o);
        case formula::div: return at(0, o) / at(1, o);
        case formula::neg: return -at(0, o);
        case formula::where: return at(holds(o) ? 1 : 2, o);
        default: return at(0, o);
        }
    }

    // By operand k. The slopes of a division by 0 are 0, as in the reference.
    DEVICE float slope(int k, offsets o) const {
        switch (f) {
        case formula::sub: return k == 0 ? 1 : -1;
        case formula::mul: return at(1 - k, o);
        case formula::div: return at(1, o) == 0 ? 0 : (k == 0 ? 1 : -value(o)) / at(1, o);
        case formula::neg: return -1;
        case formula::where: return holds(o) == (k == 1);
        default: return 1;
        }
    }
};

static operands operands_of(const call &c) {
    const qy_reference_descriptor &d = c.descriptor<qy_reference_descriptor>();
    operands in = {formula_of(d), {}, 1};
    for (int k = 0; k < d.n_in; k++) in.x[k] = c.argument<float>(k);
    if (in.f == formula::mean) in.share = float(d.tensors[1].count) / float(d.tensors[0].count);
    return in;
}

static bool supports_operator(const qy_reference_descriptor &d) {
    return formula_of(d) != formula::none || can_trace(d);
}

static void reference(call &c) {
    const qy_reference_descriptor &d = c.descriptor<qy_reference_descriptor>();
    if (formula_of(d) == formula::none) return move_traced(c);
    const operands in = operands_of(c);
    const contraction walk = contract_to(d, in.f, OUTPUT);
    float *y = c.argument<float>(d.n_in);
    c.each(walk.kept.count, [=] DEVICE(size_t i) {
        const offsets first = walk.kept.at(i);
        double sum = 0;
        for (size_t k = 0; k < walk.summed.count; k++) sum += in.value(walk.summed.at(k, first));
        y[i] = sum * in.share;
    });
}

static void reference_grad(call &c) {
    const qy_reference_descriptor &d = c.descriptor<qy_reference_descriptor>();
    if (formula_of(d) == formula::none) return move_traced_grad(c);
    const operands in = operands_of(c);
    const float *dy = c.argument<float>(2 * d.n_in + 1);
    for (int operand = 0; operand < d.n_in; operand++) {
        const contraction walk = contract_to(d, in.f, operand);
        float *dx = c.argument<float>(d.n_in + 1 + operand);
        c.each(dx ? walk.kept.count : 0, [=] DEVICE(size_t i) {
            const offsets first = walk.kept.at(i);
            double sum = 0;
            for (size_t k = 0; k < walk.summed.count; k++) {
                const offsets o = walk.summed.at(k, first);
                sum += dy[o.of[OUTPUT]] * in.slope(operand, o);
            }
            dx[i] = sum * in.share;
        });
    }
}

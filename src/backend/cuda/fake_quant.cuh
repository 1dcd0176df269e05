// The fused pass and its gradient. A norm or a softmax first finds two numbers for each row, and
// is then elementwise like the rest.
#pragma once

#include "backend/cuda/curves.cuh"
#include "backend/cuda/moves.cuh"

// u = (x - centre) * gain for a norm, and exp(x - centre) * gain for a softmax.
struct row_terms {
    float centre, gain;
};

// What a pass reads at one index; 0 for what it lacks.
struct element {
    float x, addend, dy, more_dy;
    uint8_t x_byte, addend_byte, remainder;
};

struct pass {
    qy_fake_quant_descriptor d;
    qy_fake_quant_operands in;
    const row_terms *rows;

    DEVICE qy_rounding rounding() const {
        return qy_is_set(in.quantized) ? rounding_of(in.group) : d.rounding;
    }

    DEVICE float other(size_t i) const {
        const qy_prologue &p = d.prologue;
        return in.other[i / (p.repeats * p.run) % p.runs * p.run + i % p.run];
    }

    DEVICE element load(size_t i) const {
        element e = {};
        if (in.x) e.x = in.x[i];
        if (in.x && in.addend) e.addend = in.addend[i];
        if (in.x_bytes) e.x_byte = in.x_bytes[i], e.addend_byte = in.addend_bytes[i];
        return e;
    }

    DEVICE float u(const element &e, size_t i, size_t row) const {
        if (!in.x)
            return code_in(e.x_byte, in.x_group) * in.x_group->qparams.scale +
                   code_in(e.addend_byte, in.addend_group) * in.addend_group->qparams.scale;
        switch (d.prologue.kind) {
        case QY_NO_PROLOGUE: break;
        case QY_PROLOGUE_LAYER_NORM:
        case QY_PROLOGUE_RMS_NORM: return (e.x - rows[row].centre) * rows[row].gain;
        case QY_PROLOGUE_SOFTMAX: return expf(e.x - rows[row].centre) * rows[row].gain;
        case QY_PROLOGUE_ADD: return e.x + other(i);
        case QY_PROLOGUE_SUB: return e.x - other(i);
        case QY_PROLOGUE_MUL: return e.x * other(i);
        case QY_PROLOGUE_DIV: return e.x / other(i);
        }
        return e.x;
    }

    DEVICE float gain(size_t channel) const { return in.gain ? in.gain[channel] : 1; }
    DEVICE float offset(size_t channel) const { return in.offset ? in.offset[channel] : 0; }
};

static DEVICE row_terms terms_of(team t, const qy_prologue &p, const float *x, size_t length) {
    if (p.kind == QY_PROLOGUE_SOFTMAX) {
        const float top = sum_over<hull>(t, length, [&](size_t i) { return hull{x[i], x[i]}; }).hi;
        const pair all = sum_over<pair>(t, length, [&](size_t i) {
            return pair{expf(x[i] - top), 0};
        });
        return {top, float(1 / all.first)};
    }
    float mean = 0;
    if (p.kind == QY_PROLOGUE_LAYER_NORM)
        mean = sum_over<pair>(t, length, [&](size_t i) { return pair{x[i], 0}; }).first / length;
    const pair squares = sum_over<pair>(t, length, [&](size_t i) {
        return pair{(x[i] - mean) * (x[i] - mean), 0};
    });
    const float gain = 1 / sqrtf(float(squares.first / length) + p.epsilon);
    return {mean, gain <= FLT_MAX ? gain : 0};
}

static size_t rows_of(const qy_fake_quant_descriptor &d) {
    const bool has_rows = d.prologue.kind != QY_NO_PROLOGUE && d.prologue.kind < QY_PROLOGUE_ADD;
    return has_rows && d.count ? d.count / d.channels : 0;
}

static pass begin_pass(call &c, const qy_fake_quant_operands &in) {
    const qy_fake_quant_descriptor d = c.descriptor<qy_fake_quant_descriptor>();
    const float *x = in.x;
    row_terms *rows = c.scratch<row_terms>(rows_of(d));
    c.teams(rows_of(d), d.channels, [=] DEVICE(size_t row, team t) {
        const row_terms terms = terms_of(t, d.prologue, x + row * d.channels, d.channels);
        if (t.lane == 0) rows[row] = terms;
    });
    return {d, in, rows};
}

static DEVICE uint8_t remainder_of(float exact, float code, float slope) {
    const float clamped = exact > code ? QY_CLAMPED : -QY_CLAMPED;
    const float steps = code == rintf(exact) ? rintf((exact - code) * QY_FULL_STEP) : clamped;
    return QY_ON_GRID + int(steps) + (slope > 0 ? 0 : QY_FLAT);
}

static void fake_quant(call &c) {
    const qy_fake_quant_arguments a = c.arguments<qy_fake_quant_arguments>();
    const pass p = begin_pass(c, a.in);
    const strands s(p.d.count, p.d.channels);
    const size_t rows_apart = s.width / s.channels;
    const auto walk = [=] DEVICE(size_t strand) {
        const qy_rounding r = p.rounding();
        const float gain = p.gain(strand % s.channels), offset = p.offset(strand % s.channels);
        size_t row = strand / s.channels;
        hull seen = hull::nothing();
        const auto load = [&](size_t i) { return p.load(i); };
        s.read_ahead(strand, load, [&](size_t i, const element &e) {
            const curve_point at =
                curve_at(p.d.activation, fmaf(p.u(e, i, row), gain, offset) + e.addend);
            float y = at.value;
            seen = seen + hull{y, y};
            if (r.scale > 0) {
                const float code = code_of(y, r);
                if (a.in.remainders) a.in.remainders[i] = remainder_of(y / r.scale, code, at.slope);
                if (a.y_bytes) a.y_bytes[i] = code - r.lo;
                y = code * r.scale;
            }
            if (a.y) a.y[i] = y;
            row += rows_apart;
        });
        return seen;
    };
    if (!a.extremes && !a.trace) return c.each(s.width, walk);
    sum_strands<hull>(c, s, walk, [=] DEVICE(hull seen) {
        if (a.extremes) *a.extremes = {seen.lo, seen.hi};
        if (!a.trace) return;
        a.trace->lo = fminf(a.trace->lo, seen.lo);
        a.trace->hi = fmaxf(a.trace->hi, seen.hi);
    });
}

// Stores element i of dL/du, and takes it back through a prologue that is elementwise.
static DEVICE void store_grad(const pass &p, const qy_fake_quant_grad_arguments &a, size_t i,
                              float du, bool is_final) {
    if (a.other_grad) a.other_grad[i] = du * p.in.x[i];
    if (p.d.prologue.kind == QY_PROLOGUE_MUL) du *= p.other(i);
    if (p.d.prologue.kind == QY_PROLOGUE_DIV) du = p.other(i) != 0 ? du / p.other(i) : 0;
    if (is_final && a.dx_bf16)
        a.dx_bf16[i] = to_bf16(du);
    else if (a.dx)
        a.dx[i] = du;
}

// In place, from du to dx:
//     a norm:   dx = (du - mean(du) - u * mean(du * u)) / std, without mean(du) for RMS
//     softmax:  dx = (du - sum(du * u)) * u
static void finish_rows(const call &c, const pass p, float *dx) {
    const size_t length = p.d.channels;
    c.teams(rows_of(p.d), length, [=] DEVICE(size_t row, team t) {
        float *d = dx + row * length;
        const auto u_at = [&](size_t i) { return p.u(p.load(row * length + i), i, row); };
        const pair sums = sum_over<pair>(t, length, [&](size_t i) {
            return pair{d[i], d[i] * u_at(i)};
        });
        const float mean = p.d.prologue.kind == QY_PROLOGUE_LAYER_NORM ? sums.first / length : 0;
        const float along_u = sums.second, slope = along_u / length;
        for (size_t i = t.lane; i < length; i += t.size) {
            const float u = u_at(i);
            d[i] = p.d.prologue.kind == QY_PROLOGUE_SOFTMAX
                       ? (d[i] - along_u) * u
                       : (d[i] - mean - u * slope) * p.rows[row].gain;
        }
    });
}

// How an element's y depends on z and on the scale. The gradient goes straight through the rounding
// where the code needed no clamping.
struct slopes {
    float by_z, by_scale;
    bool inside;
};

static DEVICE slopes slopes_at(curve_point at, qy_rounding r) {
    if (!(r.scale > 0)) return {at.slope, 0, true};
    const float exact = at.value / r.scale, code = fminf(fmaxf(rintf(exact), r.lo), r.hi);
    const bool inside = code == rintf(exact);
    return {at.slope, inside ? code - exact : code, inside};
}

static DEVICE slopes slopes_in(uint8_t remainder, qy_rounding r) {
    const int steps = remainder % QY_FLAT - QY_ON_GRID;
    const bool inside = steps > -QY_CLAMPED && steps < QY_CLAMPED;
    const float end = steps > 0 ? r.hi : r.lo;
    return {remainder < QY_FLAT ? 1.f : 0.f, inside ? steps * (-1 / QY_FULL_STEP) : end, inside};
}

static void fake_quant_grad(call &c) {
    const qy_fake_quant_grad_arguments a = c.arguments<qy_fake_quant_grad_arguments>();
    const pass p = begin_pass(c, a.in);
    const strands s(p.d.count, p.d.channels);
    const size_t rows_apart = s.width / s.channels;
    pair *parts = c.scratch<pair>(a.sums ? s.width : 0);
    const auto walk = [=] DEVICE(size_t strand) {
        const qy_rounding r = p.rounding();
        const size_t channel = strand % s.channels;
        const bool is_final = !qy_is_set(a.live);
        const float factor = is_final && a.factors ? a.factors[channel] : 1;
        const float gain = p.gain(channel), offset = p.offset(channel);
        const float centre = a.centre ? a.centre[channel] : 0;
        float plain = 0, centred = 0, by_scale = 0, stopped = 0;
        size_t row = strand / s.channels;
        const auto load = [&](size_t i) {
            element e = p.load(i);
            if (a.in.remainders) e.remainder = a.in.remainders[i];
            e.dy = a.dy[i];
            if (a.more_dy) e.more_dy = a.more_dy[i];
            return e;
        };
        s.read_ahead(strand, load, [&](size_t i, const element &e) {
            const float u = a.in.remainders ? 0 : p.u(e, i, row), dy = e.dy + e.more_dy;
            const slopes y =
                a.in.remainders
                    ? slopes_in(e.remainder, r)
                    : slopes_at(curve_at(p.d.activation, fmaf(u, gain, offset) + e.addend), r);
            const float dz = (y.inside ? dy : 0) * y.by_z;
            by_scale += dy * y.by_scale;
            stopped += y.inside ? 0 : dy;
            plain += dz;
            centred += dz * (u - centre);
            store_grad(p, a, i, dz * factor, is_final);
            row += rows_apart;
        });
        if (a.sums) parts[strand] = {plain, centred};
        return pair{by_scale, -r.scale * stopped};
    };
    if (a.trace)
        sum_strands<pair>(c, s, walk, [=] DEVICE(pair sum) {
            a.trace->scale_grad += sum.first;
            a.trace->zero_grad += sum.second;
        });
    else
        c.each(s.width, walk);
    if (a.sums)
        sum_by_channel(c, s, parts, [=] DEVICE(size_t channel, pair sum) {
            a.sums[channel] = sum.first;
            a.sums[s.channels + channel] = sum.second;
            if (a.bias_grad) a.bias_grad[channel] += sum.first;
            if (a.gain_grad) a.gain_grad[channel] += sum.second;
        });
    if (a.dx) finish_rows(c, p, a.dx);
}

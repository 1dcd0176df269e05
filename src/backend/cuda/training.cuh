// The kernels of training_kernels.h.
#pragma once

#include "backend/cuda/curves.cuh"

// Losses.

static void squared_error(call &c) {
    const qy_loss_descriptor d = c.descriptor<qy_loss_descriptor>();
    const qy_loss_arguments a = c.arguments<qy_loss_arguments>();
    const size_t each = d.outer * d.classes * d.inner;
    const strands s(d.samples * each, 1);
    const auto walk = [=] DEVICE(size_t strand) {
        pair sums = pair::nothing();
        for (size_t i = strand; i < s.count; i += s.width) {
            const bool counts = i < a.batch->valid * each && isfinite(a.target[i]);
            const double target = counts ? a.target[i] : 0, error = counts ? a.got[i] - target : 0;
            sums = sums + pair{error * error, target * target};
            if (a.grad) a.grad[i] = 2 * a.batch->weight * float(error);
        }
        return sums;
    };
    sum_strands<pair>(c, s, walk, [=] DEVICE(pair sums) { *a.sums = {sums.first, sums.second}; });
}

// The logarithm of a softmax's divisor.
static DEVICE float log_sum(team t, const qy_loss_descriptor &d, const float *x) {
    if (d.independent) return 0;
    const float top = sum_over<hull>(t, d.classes, [&](size_t i) {
                          return hull{0, x[i * d.inner]};
                      }).hi;
    const pair all = sum_over<pair>(t, d.classes, [&](size_t i) {
        return pair{expf(x[i * d.inner] - top), 0};
    });
    return top + logf(all.first);
}

// Of one position, whose first score is element `first`.
static DEVICE pair position_loss(team t, const qy_loss_descriptor &d, const qy_loss_arguments &a,
                                 size_t first, int32_t label) {
    const float divisor = log_sum(t, d, a.got + first);
    const float soft_divisor = d.teacher_share > 0 ? log_sum(t, d, a.target + first) : 0;
    return sum_over<pair>(t, d.classes, [&](size_t index) {
        const size_t at = first + index * d.inner;
        const float x = a.got[at], taught = d.teacher_share > 0 ? a.target[at] : 0;
        const float p = d.independent ? sigmoid(x) : expf(x - divisor);
        const float soft = d.independent ? sigmoid(taught) : expf(taught - soft_divisor);
        const float hard = d.classes == 1 ? label : size_t(label) == index;
        const float wanted = (1 - d.teacher_share) * hard + d.teacher_share * soft;
        if (a.grad) a.grad[at] = a.batch->weight * (p - wanted);
        const float loss = d.independent ? fmaxf(x, 0) + log1pf(expf(-fabsf(x))) - wanted * x
                                         : wanted * (divisor - x);
        return pair{loss + (!a.labels && wanted > 0 ? wanted * (taught - soft_divisor) : 0), 0};
    });
}

static void cross_entropy(call &c) {
    const qy_loss_descriptor d = c.descriptor<qy_loss_descriptor>();
    const qy_loss_arguments a = c.arguments<qy_loss_arguments>();
    const strands s(d.samples * d.outer * d.inner, 1);
    double *losses = c.scratch<double>(s.count);
    c.teams(s.count, d.classes, [=] DEVICE(size_t i, team t) {
        const size_t first = i / d.inner * d.classes * d.inner + i % d.inner;
        const bool is_valid = int64_t(i) < a.batch->valid * d.outer * d.inner;
        const int32_t label = !is_valid ? -1 : a.labels ? a.labels[i] : 0;
        const double loss = label < 0 ? 0 : position_loss(t, d, a, first, label).first;
        for (int64_t k = t.lane; label < 0 && a.grad && k < d.classes; k += t.size)
            a.grad[first + k * d.inner] = 0;
        if (t.lane == 0) losses[i] = loss;
    });
    const auto walk = [=] DEVICE(size_t strand) {
        pair sum = pair::nothing();
        for (size_t i = strand; i < s.count; i += s.width) sum.first += losses[i];
        return sum;
    };
    sum_strands<pair>(c, s, walk, [=] DEVICE(pair sum) { *a.sums = {sum.first, 0}; });
}

// Updates.

// Of the grid of a weight's element.
static DEVICE float step_at(const qy_weight_layout &w, const float *gain, const float *scale,
                            size_t i) {
    return qy_weight_step(gain, scale,
                          qy_weight_run_at(&w, i / w.row * w.blocks + i % w.row / w.run));
}

static void optimizer(call &c) {
    const qy_optimizer_descriptor d = c.descriptor<qy_optimizer_descriptor>();
    const qy_optimizer_arguments a = c.arguments<qy_optimizer_arguments>();
    c.each(d.count, [=] DEVICE(size_t i) {
        const qy_update &u = *a.update;
        const float step = a.scale ? step_at(d.layout, a.gain, a.scale, i) : 1;
        if (u.rate == 0 || step == 0) return;
        const float rate =
            a.scale ? qy_rate_on_grid(&d, &a, step) : u.rate * (d.in_steps ? *a.step : 1);
        const float up = a.square ? qy_adam_direction(u.adam, a.grad[i], a.mean + i, a.square + i)
                                  : qy_sgd_direction(a.grad[i], a.mean + i);
        float x = (a.square && d.decays ? 1 - rate * QY_WEIGHT_DECAY : 1) * a.x[i] - rate * up;
        if (a.scale && u.damping > 0)
            x += u.rate * u.damping * (qy_nearest_weight(x, step, &d.layout.format) - x);
        a.x[i] = x;
    });
}

static void adaround(call &c) {
    const qy_weight_layout w = c.descriptor<qy_weight_layout>();
    const qy_adaround_arguments a = c.arguments<qy_adaround_arguments>();
    c.each(w.channels * w.row, [=] DEVICE(size_t i) {
        const float unit = step_at(w, a.gain, a.scale, i);
        if (unit != 0) qy_adaround(&a, a.update, i, unit);
    });
}

static void learn_ranges(call &c) {
    const qy_ranges_arguments a = c.arguments<qy_ranges_arguments>();
    c.each(c.descriptor<size_t>(), [=] DEVICE(size_t i) { qy_learn_range(&a, i); });
}

static void average_ranges(call &c) {
    const qy_ranges_arguments a = c.arguments<qy_ranges_arguments>();
    c.each(c.descriptor<size_t>(), [=] DEVICE(size_t i) { qy_average_range(&a, i); });
}

static void learn_scales(call &c) {
    const qy_scales_descriptor d = c.descriptor<qy_scales_descriptor>();
    const qy_scales_arguments a = c.arguments<qy_scales_arguments>();
    c.each(d.count, [=] DEVICE(size_t i) { qy_learn_scale(&d, &a, i); });
}

static void follow_factor(call &c) {
    const size_t count = c.descriptor<size_t>();
    qy_group *group = c.argument<qy_group>(0);
    const float *x = c.argument<float>(1);
    c.teams(1, count, [=] DEVICE(size_t, team t) {
        const hull range = sum_over<hull>(t, count, [&](size_t i) { return hull{x[i], x[i]}; });
        if (t.lane == 0) qy_group_cover(group, {range.lo, range.hi});
    });
}

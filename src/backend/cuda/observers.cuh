// The kernels of observer_kernels.h.
#pragma once

#include "backend/cuda/call.cuh"

// The counts are whole numbers, so the order of their atomic sums does not matter.
static void histogram(call &c) {
    const qy_histogram_descriptor d = c.descriptor<qy_histogram_descriptor>();
    const qy_histogram_arguments a = c.arguments<qy_histogram_arguments>();
    c.teams(1, d.count, [=] DEVICE(size_t, team t) {
        const qy_range found = *a.extremes;
        const bool is_usable = !a.histogram || (isfinite(found.lo) && isfinite(found.hi));
        const size_t count = is_usable ? 0 : QY_MIN(d.samples, size_t(*a.valid)) * d.count;
        const hull finite = hull{0, 0} + sum_over<hull>(t, count, [&](size_t i) {
                                return isfinite(a.x[i]) ? hull{a.x[i], a.x[i]} : hull::nothing();
                            });
        if (t.lane != 0) return;
        *a.seen = {fminf(a.seen->lo, found.lo), fmaxf(a.seen->hi, found.hi)};
        if (!a.histogram) return;
        qy_histogram h = *a.histogram;
        h.counts = a.counts;
        qy_histogram_cover(&h, is_usable ? found : qy_range{finite.lo, finite.hi}, d.bounds);
        h.counts = a.histogram->counts;
        *a.histogram = h;
    });
    if (!a.histogram || !a.counts) return;
    const strands s(d.samples * d.count / d.stride, 1);
    const auto walk = [=] DEVICE(size_t strand) {
        const qy_histogram h = *a.histogram;
        const size_t count = h.n_bins ? QY_MIN(d.samples, size_t(*a.valid)) * d.count : 0;
        const float half = float(h.n_bins) / 2;
        pair zeros = pair::nothing();
        for (size_t i = strand * d.stride; i < count; i += s.width * d.stride) {
            const float x = a.x[i], bin = clamp(x * (half / h.amax) + half, 0, h.n_bins - 1);
            if (x == 0) zeros.first += d.stride;
            if (x != 0 && x >= h.lo && x <= h.hi)
                add_atomically(a.counts + int(bin), double(d.stride));
        }
        return zeros;
    };
    sum_strands<pair>(c, s, walk, [=] DEVICE(pair zeros) { a.histogram->zeros += zeros.first; });
}

struct moments {
    pair sums;
    hull range;
    static DEVICE moments nothing() { return {pair::nothing(), hull::nothing()}; }
    DEVICE moments operator+(moments other) const {
        return {sums + other.sums, range + other.range};
    }
};

// Each place in a channel's plane first counts as a channel of its own.
static void channel_stats(call &c) {
    const qy_channel_stats_descriptor d = c.descriptor<qy_channel_stats_descriptor>();
    const qy_channel_stats_arguments a = c.arguments<qy_channel_stats_arguments>();
    const strands s(c.launch->arguments[0].size / sizeof(float), d.channels * d.inner);
    moments *parts = c.scratch<moments>(s.width);
    c.each(s.width, [=] DEVICE(size_t strand) {
        moments all = moments::nothing();
        for (size_t i = strand; i < *a.valid * d.count; i += s.width) {
            const float x = fabsf(a.x[i]) < 1e12f ? a.x[i] : 0;
            all = all + moments{{x, x * x}, {x, x}};
        }
        parts[strand] = all;
    });
    const size_t count = s.width / d.channels;
    c.teams(d.channels, count, [=] DEVICE(size_t channel, team t) {
        const moments all = sum_over<moments>(t, count, [&](size_t i) {
            return parts[i / d.inner * s.channels + channel * d.inner + i % d.inner];
        });
        if (t.lane != 0) return;
        a.sum[channel] += all.sums.first;
        a.power[channel] += all.sums.second;
        a.lo[channel] = fminf(a.lo[channel], all.range.lo);
        a.hi[channel] = fmaxf(a.hi[channel], all.range.hi);
    });
}

static DEVICE float cost_on(qy_rounding grid, float y, float dy) {
    const float effect = (code_of(y, grid) * grid.scale - y) * dy;
    return fabsf(effect) < 1e17f ? effect * effect : 0;
}

// A value beyond the group's bounds changes no output, whatever the gradient there may be.
static void sensitivity(call &c) {
    const qy_sensitivity_arguments a = c.arguments<qy_sensitivity_arguments>();
    const strands s(c.descriptor<size_t>(), 1);
    const auto walk = [=] DEVICE(size_t strand) {
        const float lo = fmaxf(a.group->floor, -1e30f), hi = fminf(a.group->ceiling, 1e30f);
        const qy_format bytes = {8, 0, 255, false, 0};
        pair cost = pair::nothing();
        for (size_t i = strand; i < s.count; i += s.width) {
            const float y = clamp(a.y[i], lo, hi), dy = a.dy[i] + (a.more_dy ? a.more_dy[i] : 0);
            cost.first += cost_on(rounding_of(a.group), y, dy);
            if (a.narrow) cost.second += cost_on(qy_rounding_to(*a.narrow, &bytes), y, dy);
        }
        return cost;
    };
    sum_strands<pair>(c, s, walk, [=] DEVICE(pair cost) {
        a.cost->own += cost.first;
        a.cost->narrow += cost.second;
    });
}

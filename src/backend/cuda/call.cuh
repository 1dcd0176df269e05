// What a kernel's function gets, and the few shapes of parallel work that they all share.
//
// Each function runs once "dry" when its launch is prepared. It then starts nothing, but its
// requests for scratch are added up, and it may leave a plan for later runs.
#pragma once

#include "backend/cuda/nccl.cuh"

struct device_state {
    gpu g;
    nccl peers;
    uint8_t *spare; // of the latest block of memory
    size_t n_spare;
    const qy_launch **fault; // set by a launch that met an index out of range
};

static size_t whole_lines(size_t size) { return (size + 255) / 256 * 256; }

// Small arrays share blocks, since each allocation takes the driver long.
static qy_status allocate(qy_device *device, size_t size, qy_memory **out, qy_error *err) {
    const size_t block = size_t{16} << 20;
    device_state *s = static_cast<device_state *>(device->state);
    size = whole_lines(size + 1);
    if (size > block / 4)
        return gpu_allocate(&s->g, size, device->arena, reinterpret_cast<void **>(out), err);
    if (s->n_spare < size) {
        QY_TRY(
            gpu_allocate(&s->g, block, device->arena, reinterpret_cast<void **>(&s->spare), err));
        s->n_spare = block;
    }
    *out = reinterpret_cast<qy_memory *>(s->spare);
    s->spare += size;
    s->n_spare -= size;
    return QY_OK;
}

struct call {
    qy_device *device;
    const qy_launch *launch;
    void **plan;
    bool dry;
    uint8_t *room;
    qy_error *err;
    size_t used;      // of `room`
    qy_status status; // the first failure

    device_state *state() const { return static_cast<device_state *>(device->state); }
    void note(qy_status latest) { status = status == QY_OK ? latest : status; }

    template <class T> const T &descriptor() const {
        return *static_cast<const T *>(launch->descriptor);
    }

    template <class T> T *argument(int index) const {
        const qy_device_buffer &b = launch->arguments[index];
        return b.memory ? reinterpret_cast<T *>(reinterpret_cast<uint8_t *>(b.memory) + b.offset)
                        : nullptr;
    }

    // As a struct of pointers.
    template <class T> T arguments() const {
        void *pointers[sizeof(T) / sizeof(void *)];
        for (size_t i = 0; i < QY_COUNT(pointers); i++) pointers[i] = argument<void>(i);
        T all;
        memcpy(&all, pointers, sizeof all);
        return all;
    }

    template <class T> T *scratch(size_t count) {
        const size_t at = used;
        used += whole_lines(count * sizeof(T));
        return dry ? nullptr : reinterpret_cast<T *>(room + at);
    }

    // f(index)
    template <class F> void each(size_t count, F f) const {
        if (!dry && count) gpu_each(&state()->g, count, f);
    }

    // f(index, team), for items that have `length` elements.
    template <class F> void teams(size_t count, size_t length, F f) const {
        if (!dry && count) gpu_teams(&state()->g, count, length / 4, f);
    }

    void multiply(const product &p) {
        note(dry ? gpu_plan_product(&state()->g, device->arena, err)
                 : gpu_multiply(&state()->g, p, err));
    }
};

// Sums. A team can add up any type that has + and `nothing`.

struct pair {
    double first, second;
    static DEVICE pair nothing() { return {0, 0}; }
    DEVICE pair operator+(pair other) const { return {first + other.first, second + other.second}; }
};

// The sum of two ranges is the least that covers both. It passes over a NaN.
struct hull {
    float lo, hi;
    static DEVICE hull nothing() { return {INFINITY, -INFINITY}; }
    DEVICE hull operator+(hull other) const { return {fminf(lo, other.lo), fmaxf(hi, other.hi)}; }
};

template <class T, class F> DEVICE T sum_over(team t, size_t count, F term) {
    T sum = T::nothing();
    for (size_t i = t.lane; i < count; i += t.size) sum = sum + term(i);
    return t.sum(sum);
}

// A tensor, dealt out to threads: strand s has elements s, s + width, s + 2 * width and so on.
// Neighbouring threads so read neighbouring elements, and each stays in one channel.
struct strands {
    size_t count, channels, width;

    strands(size_t n, size_t n_channels) : count(n), channels(QY_MAX(n_channels, size_t{1})) {
        const size_t most = size_t{1} << 17, wanted = QY_MIN(n / 4, most);
        width = QY_MAX(wanted / channels, size_t{1}) * channels;
    }

    // Calls `use(i, load(i))` for each element of a strand, in order. A GPU reaches its bandwidth
    // only with megabytes on their way, and the compiler moves no load past a store. So this loads
    // four elements before it uses the first.
    template <class Load, class Use>
    DEVICE void read_ahead(size_t strand, Load load, Use use) const {
        size_t i = strand;
        for (; i + 3 * width < count; i += 4 * width) {
            const auto a = load(i), b = load(i + width), c = load(i + 2 * width),
                       d = load(i + 3 * width);
            use(i, a);
            use(i + width, b);
            use(i + 2 * width, c);
            use(i + 3 * width, d);
        }
        for (; i < count; i += width) use(i, load(i));
    }
};

// Calls `use(i, from[i])` for all of an array, by `read_ahead`.
template <class T, class Use>
void for_elements(const call &c, size_t count, const T *from, Use use) {
    const strands s(count, 1);
    c.each(s.width, [=] DEVICE(size_t strand) {
        s.read_ahead(
            strand, [&](size_t i) { return from[i]; }, use);
    });
}

// Adds up what `walk(strand)` gives for each strand, and calls `finish(sum)` on one thread.
template <class T, class Walk, class Finish>
void sum_strands(call &c, strands s, Walk walk, Finish finish) {
    const size_t each = 256, count = (s.width - 1) / each + 1;
    T *parts = c.scratch<T>(count);
    c.teams(count, 4 * each, [=] DEVICE(size_t part, team t) {
        T sum = T::nothing();
        for (size_t i = part * each + t.lane; i < QY_MIN(part * each + each, s.width); i += t.size)
            sum = sum + walk(i);
        sum = t.sum(sum);
        if (t.lane == 0) parts[part] = sum;
    });
    c.teams(1, 4 * count, [=] DEVICE(size_t, team t) {
        const T sum = sum_over<T>(t, count, [&](size_t i) { return parts[i]; });
        if (t.lane == 0) finish(sum);
    });
}

// Adds up what each strand has left in `parts`, and calls `finish(channel, sum)`.
template <class T, class Finish>
void sum_by_channel(const call &c, strands s, const T *parts, Finish finish) {
    const size_t count = s.width / s.channels;
    c.teams(s.channels, count, [=] DEVICE(size_t channel, team t) {
        const T sum =
            sum_over<T>(t, count, [&](size_t i) { return parts[i * s.channels + channel]; });
        if (t.lane == 0) finish(channel, sum);
    });
}

// Numbers.

static DEVICE float clamp(float x, float lo, float hi) { return x < lo ? lo : x > hi ? hi : x; }

static DEVICE qy_rounding rounding_of(const qy_group *group) {
    return qy_rounding_to(group->qparams, &group->format);
}

// Keep the division: a * (1 / scale) can fall on the other side of a tie.
static DEVICE float code_of(float a, qy_rounding r) {
    return isnan(a) ? 0 : clamp(rintf(a / r.scale), r.lo, r.hi);
}

// To the nearest, with ties to even. A NaN stays one.
static DEVICE qy_bf16 to_bf16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

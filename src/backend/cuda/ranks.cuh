// The kernels of ranks.h. They join the stream as any other, and so are part of a step's graph.
#pragma once

#include "backend/cuda/call.cuh"

// The ranks meet when the first such launch is prepared.
static void join(call &c, const qy_ranks &ranks) {
    nccl *peers = &c.state()->peers;
    if (!peers->communicator) c.note(nccl_join(peers, ranks, c.err));
}

static void reduce(call &c, void *values, size_t count, nccl_type type, nccl_operation operation) {
    const nccl &n = c.state()->peers;
    void *stream = c.state()->g.stream;
    if (count == 0) return;
    c.note(n.check(n.AllReduce(values, values, count, type, operation, n.communicator, stream),
                   c.err));
}

static void sum_over_ranks(call &c) {
    const qy_rank_sum_descriptor &d = c.descriptor<qy_rank_sum_descriptor>();
    if (c.dry) return join(c, d.ranks);
    reduce(c, c.argument<double>(0), d.count, nccl_type::f64, nccl_operation::sum);
}

// NCCL starts a group of reductions as one.
static void all_reduce(call &c) {
    const qy_all_reduce_descriptor &d = c.descriptor<qy_all_reduce_descriptor>();
    const size_t groups = d.counts[0];
    qy_group_trace *traces = c.argument<qy_group_trace>(0);
    float *grads = c.scratch<float>(2 * groups), *extremes = c.scratch<float>(2 * groups);
    if (c.dry) return join(c, d.ranks);
    c.each(groups, [=] DEVICE(size_t i) {
        grads[2 * i] = traces[i].scale_grad;
        grads[2 * i + 1] = traces[i].zero_grad;
        extremes[2 * i] = -traces[i].lo;
        extremes[2 * i + 1] = traces[i].hi;
    });
    const nccl &n = c.state()->peers;
    c.note(n.check(n.GroupStart(), c.err));
    for (int i = 1; i < d.n_arguments; i++)
        reduce(c, c.argument<float>(i), d.counts[i], nccl_type::f32, nccl_operation::sum);
    reduce(c, grads, 2 * groups, nccl_type::f32, nccl_operation::sum);
    if (d.extremes) reduce(c, extremes, 2 * groups, nccl_type::f32, nccl_operation::max);
    c.note(n.check(n.GroupEnd(), c.err));
    c.each(groups, [=] DEVICE(size_t i) {
        traces[i] = {-extremes[2 * i], extremes[2 * i + 1], grads[2 * i], grads[2 * i + 1]};
    });
}

"""Small graphs that trip quantizers up. Each function adds one to a Sketch and returns its outputs.

Its docstring says what goes wrong when the trap is not seen.
"""

import numpy as np
from onnx import TensorProto

TRAPS = {}


def trap(build):
    TRAPS[build.__name__] = build
    return build


def project(s, x, width=6):
    return s.MatMul(x, s.weights(width, s.values(x).shape[-1]).T)


# Constants with several uses


@trap
def shared_bias(s):
    """A bias's scale follows its layer's input, so one encoding overflows or rounds it away."""
    weight, bias = s.constant(s.weights(5, 12)), s.constant(s.weights(5, fan_in=9))
    loud, quiet = s.input(12, lo=-200, hi=200), s.input(12, lo=-0.02, hi=0.02)
    return [s.Gemm(x, weight, bias, transB=1) for x in (loud, quiet)]


@trap
def weight_shared_across_axes(s):
    """Its output channels are rows for one layer and columns for the other."""
    weight = s.constant(s.weights(6, 6, 1) * np.geomspace(0.3, 3, 6)[:, None, None])
    x = s.input(6, 9)
    return s.Conv(x, weight), s.ConvTranspose(x, weight)


@trap
def tied_embedding(s):
    """One table is looked up and multiplied by."""
    table = s.constant(s.weights(20, 8))
    words = s.Gather(table, s.input(5, lo=0, hi=20, dtype=np.int32))
    return [s.MatMul(s.Tanh(words), s.Transpose(table))]


@trap
def constant_as_bias_and_as_operand(s):
    """An int32 bias cannot also be the int8 operand of a product."""
    both, x = s.constant(s.random.uniform(0.5, 1, 6)), s.input(6)
    return s.Gemm(x, s.weights(6, 6), both), s.Mul(x, both)


# Degenerate ranges


@trap
def bias_far_above_the_products(s):
    """At the weights' own scale the bias does not fit into 32 bits."""
    weight = s.weights(3, 10) * [[1e-10], [1e-6], [1]]
    return [s.Gemm(s.input(10, lo=0, hi=3), weight, [7.0, -3.0, 0.5], transB=1)]


@trap
def pruned_and_subnormal_filters(s):
    """A range of 0 gives a scale of 0, and a subnormal scale an infinite reciprocal."""
    weight = s.weights(4, 3, 3, 3) * np.array([1, 0, 3e-41, 1])[:, None, None, None]
    return [s.Conv(s.input(3, 5, 5), weight, [0.1, 1.25, -0.75, 0.0])]


@trap
def dead_branch(s):
    """A ReLU that never fires has the range [0, 0], and the next bias must survive it."""
    x = s.input(3, 4, 4)
    dead = s.Relu(s.Conv(x, s.weights(4, 3, 1, 1), [-50.0] * 4))
    return [s.Add(s.conv(dead, 3, 1), x)]


@trap
def input_that_is_always_zero(s):
    """A recurrent state, say, that the samples leave at its start."""
    joined = s.Concat(s.input(8), s.input(4, lo=0, hi=0), axis=1)
    return [s.linear(joined, 5)]


@trap
def very_small_and_very_large_units(s):
    """A fixed floor or ceiling on scales flattens these."""
    inputs = s.input(8, lo=-1e-7, hi=1e-7), s.input(8, lo=-1e9, hi=1e9)
    return [project(s, x) for x in inputs]


@trap
def norm_with_dead_channels(s):
    """Folding divides by neither gamma nor a variance that may be 0."""
    weight = s.weights(4, 3, 3, 3) * np.array([1, 1, 0, 1])[:, None, None, None]
    return [s.Relu(s.norm(s.Conv(s.input(3, 6, 6), weight), gamma=[1, 0, 1, -1]))]


# Layers whose axes and factors are not the usual ones


@trap
def norm_after_grouped_deconvolution(s):
    """The weight's output channels are its second axis, group by group."""
    line, plane = s.input(6, 7), s.input(6, 3, 3)
    return [
        s.norm(s.conv(x, channels, group=groups, transposed=True, strides=[2] * rank), gamma=gamma)
        for x, rank in ((line, 1), (plane, 2))
        for channels, groups in ((6, 3), (12, 6))
        for gamma in [np.linspace(-2, 2, channels)]
    ]


@trap
def gemm_with_factors(s):
    """alpha and beta scale the weight and the bias, whatever shape that has."""
    x = s.input(7)
    addends = s.weights(5, fan_in=1), s.weights(1, 5), np.array([2.0])
    return [s.Gemm(x, s.weights(7, 5), c, alpha=-1.5, beta=3.0) for c in addends]


@trap
def norm_across_tokens(s):
    """The norm's channels are not the linear layer's, though there are as many."""
    return [s.norm(project(s, s.input(5, 8), 5), gamma=[2, -1, 0.5, 1, 1.5])]


@trap
def constant_added_across_tokens(s):
    """It is no bias, though it has a bias's size."""
    return [s.Add(project(s, s.input(6, 6)), np.arange(6.0)[:, None] / 4)]


@trap
def weight_on_the_left(s):
    """The constant of a matrix product need not be its second operand."""
    return [s.MatMul(s.weights(3, 6), s.input(6, 5))]


@trap
def weight_computed_from_the_input(s):
    """A kernel that is no constant is an activation."""
    s.batch = 1
    kernel = s.Reshape(s.linear(s.input(5), 18), [3, 2, 3])
    return [s.Conv(s.input(2, 10), kernel)]


@trap
def lopsided_same_padding(s):
    """An even kernel, or a stride, pads one end more than the other."""
    x = s.input(3, 7, 6)
    return [
        layer
        for side in ("SAME_LOWER", "SAME_UPPER")
        for layer in (
            s.conv(x, 4, (2, 4), auto_pad=side),
            s.AveragePool(x, kernel_shape=[2, 3], strides=[2, 2], auto_pad=side),
        )
    ]


# Activations that a grid cannot stand in for


@trap
def clips_away_from_zero(s):
    """A grid always holds 0, so it cannot enforce these bounds by saturating."""
    x = s.input(4, 9, lo=-5, hi=5)
    return [s.Clip(s.conv(x, 4), lo, hi) for lo, hi in ((0.5, 4.0), (-4.0, -1.5), (-0.3, 0.9))]


@trap
def output_from_inside_a_unit(s):
    """Fusing the ReLU would lose the negative half, which is wanted too."""
    y = s.conv(s.input(3, 6, 6), 4)
    return y, s.Relu(s.norm(y))


# Constants far outside the data


@trap
def padding_for_a_max_pool(s):
    """The lowest float, or minus infinity, must not stretch the range."""
    x = s.input(3, 5, 5, lo=-3, hi=-1)
    padded = (s.Pad(x, [0, 0, 0, 1, 0, 0, 1, 0], fill) for fill in (-np.inf, -3e38))
    return [s.MaxPool(p, kernel_shape=[2, 2], strides=[2, 2]) for p in padded]


@trap
def padding_beyond_the_data(s):
    """A border of 3 around data below 1 does not fit the input's grid."""
    return [s.conv(s.Pad(s.input(2, 6), [0, 0, 2, 0, 0, 1], fill), 4) for fill in (3.0, -2.5)]


def attention(s, x, mask):
    scores = s.MatMul(project(s, x, 4), s.Transpose(project(s, x, 4), perm=[0, 2, 1]))
    return s.MatMul(s.Softmax(mask(scores)), x)


@trap
def causal_mask_added(s):
    """Its range would leave the scores one code."""
    x, future = s.input(6, 8), ~np.tri(6, dtype=bool)
    masks = (np.where(future, fill, 0) for fill in (-np.inf, np.finfo(np.float32).min, -1e9, -1e4))
    return [attention(s, x, lambda scores, mask=mask: s.Add(mask, scores)) for mask in masks]


@trap
def causal_mask_filled(s):
    """PyTorch's masked_fill, which exports as Where."""
    x, past = s.input(6, 8), np.tri(6, dtype=bool)
    return [
        attention(s, x, lambda y, fill=fill: s.Where(past, y, fill)) for fill in (-np.inf, -1e9)
    ]


@trap
def mask_from_an_input(s):
    """BERT's (1 - mask) * -10000, which no constant shows."""
    x, present = s.input(6, 8), s.input(6, lo=0, hi=2, dtype=np.int64)
    s.data[present][:, 0] = 1
    mask = s.Mul(s.Sub(1.0, s.Cast(s.Unsqueeze(present, [1]), to=TensorProto.FLOAT)), -1e4)
    return [attention(s, x, lambda scores: s.Add(scores, mask))]


@trap
def mask_some_steps_before_the_softmax(s):
    """Reshapes, a scale, a bias or a second mask may stand between the two."""
    x, mask = s.input(6, 8), np.where(np.tri(6, dtype=bool), 0, -1e9)
    ways = (
        lambda y: s.Reshape(s.Add(s.Reshape(y, [0, 2, 3, 6]), mask.reshape(2, 3, 6)), [0, 6, 6]),
        lambda y: s.Div(s.Add(y, mask), 2.0),
        lambda y: s.Add(s.Add(y, mask), s.weights(6, 6)),
        lambda y: s.Add(s.Add(y, mask), np.where(np.arange(6) < 5, 0, -1e4)),
        lambda y: s.Max(s.Add(y, mask), np.finfo(np.float32).min),
    )
    return [attention(s, x, way) for way in ways]


@trap
def maximum_over_valid_tokens(s):
    """Masks serve pooling as well as attention."""
    tokens, valid = project(s, s.input(6, 8)), np.arange(6)[:, None] < 4
    masked = s.Where(valid, tokens, -1e9), s.Add(tokens, np.where(valid, 0, -1e9))
    return [s.ReduceMax(y, axes=[1]) for y in masked]


# Ranges of which little matters


@trap
def saturated_gates(s):
    """Only a narrow band of the input decides the output, and needs all the codes."""
    x, bias = s.input(8), np.array([-400.0, 0, 0, 0, 0, 0, 0, 300])
    gates = s.Sigmoid, s.Tanh, s.HardSigmoid, s.Erf, lambda y: s.Clip(y, -1.0, 1.0)
    return [gate(s.Gemm(x, 2 * s.weights(8, 8), bias)) for gate in gates]


@trap
def activations_of_mostly_negative_sums(s):
    """What they map to 0 should take no codes."""
    x = s.input(8)
    bias = np.array([-400.0, 0, 0, 0.5])
    activations = s.Relu, s.HardSwish, s.Elu, s.Softplus, lambda y: s.Mul(y, s.Sigmoid(y))
    return [f(s.Gemm(x, s.weights(8, 4), bias)) for f in activations]


@trap
def mean_of_many(s):
    """It is far smaller than its terms, and needs a grid of its own."""
    y = s.conv(s.input(2, 24, 24), 4, 1, bias=False)
    return [s.GlobalAveragePool(y)]


# Numbers that must stay exact


@trap
def hashed_ids(s):
    """Integer arithmetic has no grid: one off is another row."""
    ids = s.input(3, lo=0, hi=100_000, dtype=np.int64)
    rows = s.Mod(s.Add(s.Mul(ids, 31), 7), 500)
    return [project(s, s.Gather(s.weights(500, 8, fan_in=1), rows))]


@trap
def ids_that_arrive_as_floats(s):
    """Keras feeds an embedding floats. Eight bits cannot tell 600 of them apart."""
    ids = s.input(4, lo=0, hi=599)
    s.data[ids] = s.data[ids].round()
    rows = s.Cast(s.Add(ids, 1.0), to=TensorProto.INT32)
    return [project(s, s.Gather(s.weights(601, 8, fan_in=1), rows))]


@trap
def sizes_computed_in_float(s):
    """Arithmetic on a shape is no activation, whatever its type."""
    x = s.conv(s.input(2, 9, 9), 3)
    sizes = s.Mul(s.Cast(s.Shape(x), to=TensorProto.FLOAT), [1.0, 1.0, 1.5, 2.0])
    resized = s.Resize(x, None, None, s.Cast(s.Floor(sizes), to=TensorProto.INT64), mode="linear")
    return [s.conv(resized, 2, 1)]


@trap
def bytes_as_input(s):
    """The input is an integer already, and keeps its type."""
    pixels = s.Cast(s.input(3, 6, 6, lo=0, hi=256, dtype=np.uint8), to=TensorProto.FLOAT)
    return [s.conv(s.Div(s.Sub(pixels, 127.5), 127.5), 4)]


# Odd wiring


@trap
def operand_given_twice(s):
    """Rewiring one use of a tensor must not lose or double the other."""
    y = s.linear(s.input(10), 6)
    rows = s.Unsqueeze(y, [1])
    square = s.Reshape(s.Concat(rows, rows, axis=1), [0, 3, 4])
    return s.Mul(y, y), s.Sum(y, y, y), s.MatMul(square, s.Transpose(square, perm=[0, 2, 1]))


@trap
def outputs_that_are_copies(s):
    """Each keeps its name, though they are an input and one another. One input is never read."""
    x = s.input(7)
    s.input(2)
    y = s.linear(x, 3)
    return s.Identity(x), y, s.Identity(y), s.Dropout(y)


@trap
def empty_part_of_a_concat(s):
    """A tensor without elements has no range."""
    y = s.conv(s.input(3, 8), 4)
    return [s.conv(s.Concat(s.Slice(y, [4], [4], [1]), y, axis=1), 2)]


@trap
def batch_folded_into_reshapes(s):
    """A batch of one that is dropped and moved inward cannot simply be made larger."""
    s.batch = 1
    tokens = s.Transpose(s.Reshape(s.conv(s.input(3, 5, 5), 4), [4, 9]))
    mixed = s.Gemm(tokens, s.weights(4, 4), s.weights(4, fan_in=9))
    return [s.linear(s.Reshape(s.Relu(mixed), [1, 36]), 5)]


@trap
def statistics_shared_by_two_norms(s):
    """A siamese network: folding or training one branch must not spoil the other."""
    weight = s.constant(s.weights(4, 3, 3))
    left, right = (s.Conv(s.input(3, 8), weight) for _ in range(2))
    first = s.norm(left)
    return first, s.BatchNormalization(right, *s.graph.node[-1].input[1:])


@trap
def results_that_ignore_the_input(s):
    """Anchors and sizes come out beside the predictions."""
    y = s.linear(s.input(6), 4)
    anchors = s.Expand(s.random.uniform(0, 300, 4), s.Shape(y))
    return y, anchors


@trap
def names_that_a_writer_might_choose(s):
    """Nodes have no names, and tensors have those of each other's scales and codes."""
    x = s.input(6, name="x")
    others = [
        s.input(6, name=f"x{join}{word}") for join in "._" for word in ("scale", "q", "zero_point")
    ]
    y = s.linear(s.Concat(x, *others, axis=1), 5)
    for node in s.graph.node:
        node.name = ""
    return [y]

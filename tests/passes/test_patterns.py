"""Operators that exporters write as arithmetic are found, and near misses are left alone.

Each model is converted, which simplifies it, and ONNX Runtime runs it before and after.
"""

import numpy as np
import onnx
import pytest

from support.builder import Sketch, reference
from support.command import quantry

ROOT_HALF = 0.5**0.5
TANH_GAIN = (2 / np.pi) ** 0.5


def relu6(s, x):
    return s.Clip(x, 0.0, 6.0)


def scale(s, *shape):
    return s.random.uniform(0.5, 2, shape)


def mean(s, x, axes):
    return s.ReduceMean(x, axes=axes)


def standardised(s, x, axes=(-1,), variance_axes=None):
    deviation = s.Sub(x, mean(s, x, axes))
    variance = mean(s, s.Pow(deviation, 2.0), variance_axes or axes)
    return s.Div(deviation, s.Sqrt(s.Add(variance, 1e-5)))


def inverse_root(s, x):
    return s.Reciprocal(s.Sqrt(s.Add(x, 1e-3)))


def tensorflow_norm(s, x):
    centre = mean(s, x, [3])
    deviation = s.Sub(x, centre)
    gain = s.Mul(inverse_root(s, mean(s, s.Mul(deviation, deviation), [3])), scale(s, 6))
    return s.Add(s.Mul(x, gain), s.Sub(scale(s, 6), s.Mul(centre, gain)))


def flax_norm(s, x):
    centre = mean(s, x, [3])
    variance = s.Max(0.0, s.Sub(mean(s, s.Mul(x, x), [3]), s.Mul(centre, centre)))
    return s.Mul(s.Sub(x, centre), s.Mul(inverse_root(s, variance), scale(s, 1, 1, 1, 6)))


def tanh_gelu(s, x, cube, cubic=0.044715):
    inner = s.Mul(TANH_GAIN, s.Add(x, s.Mul(cubic, cube)))
    return s.Mul(s.Mul(x, 0.5), s.Add(1.0, s.Tanh(inner)))


def nested_gelu(s, x):
    inner = s.Mul(s.Mul(x, TANH_GAIN), s.Add(1.0, s.Mul(s.Mul(x, 0.044715), x)))
    return s.Mul(x, s.Mul(s.Add(s.Tanh(inner), 1.0), 0.5))


def softmax(s, x, peak_axis):
    power = s.Exp(s.Sub(x, s.ReduceMax(x, axes=[peak_axis])))
    return s.Div(power, s.ReduceSum(power, [1]))


def group_norm(s, x, groups):
    grouped = s.Reshape(x, [0, groups, -1])
    unit = s.InstanceNormalization(grouped, scale(s, groups), scale(s, groups))
    return s.Add(s.Mul(s.Reshape(unit, s.Shape(x)), scale(s, 4, 1, 1)), scale(s, 4, 1, 1))


def batch_norm(s, x, *shape):
    unit = s.Div(s.Sub(x, scale(s, *shape)), scale(s, *shape))
    return s.Add(s.Mul(unit, scale(s, *shape)), scale(s, *shape))


def clip_with_a_second_reader(s, x):
    positive = s.Relu(x)
    return s.Add(positive, s.Min(positive, 1.0))


def assigned(s, x, *ranges, **attributes):
    """x[ranges] = abs(x[ranges]), on a batch of 4, as PyTorch exports it."""
    s.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    indices = np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1)
    return s.ScatterND(x, indices, s.Abs(s.GatherND(x, indices)), **attributes)


def shifted(s, x, *shape):
    return s.Add(s.Mul(s.Tanh(x), scale(s, *shape)), scale(s, *shape))


def two_projections(s, x):
    y = shifted(s, x, 6)
    return s.Mul(s.MatMul(y, s.weights(6, 3)), s.MatMul(y, s.weights(6, 3)))


# How it is written, on an input [batch, 4, 5, 6], and the operators that must be left.
PATTERNS = {
    "relu6 as relu and min": (lambda s, x: s.Min(s.Relu(x), 6.0), "clip"),
    "clip as max and min": (lambda s, x: s.Max(-1.0, s.Min(x, 2.0)), "clip"),
    "relu as max": (lambda s, x: s.Max(x, 0.0), "relu"),
    "clips that do not overlap": (lambda s, x: s.Clip(s.Clip(x, 1.0, 2.0), 3.0, 4.0), "clip"),
    "a clip with a second reader": (clip_with_a_second_reader, "relu clip add"),
    "max with a row of numbers": (lambda s, x: s.Max(x, scale(s, 6)), "maximum"),
    "leaky relu as max": (lambda s, x: s.Max(s.Mul(x, 0.1), x), "leaky_relu"),
    "max with a steeper line": (lambda s, x: s.Max(s.Mul(x, 2.0), x), "mul maximum"),
    "Keras's prelu": (
        lambda s, x: s.Add(s.Relu(x), s.Mul(-scale(s, 4, 1, 1), s.Relu(s.Neg(x)))),
        "prelu",
    ),
    "hard sigmoid by relu6": (lambda s, x: s.Div(relu6(s, s.Add(x, 3.0)), 6.0), "hard_sigmoid"),
    "Keras's hard sigmoid": (
        lambda s, x: s.Clip(s.Add(s.Mul(x, 0.2), 0.5), 0.0, 1.0),
        "hard_sigmoid",
    ),
    "Paddle's hard swish": (
        lambda s, x: s.Div(s.Mul(x, relu6(s, s.Add(x, [3.0]))), [6.0]),
        "hard_swish",
    ),
    "hard swish, scaled first": (
        lambda s, x: s.Mul(relu6(s, s.Add(3.0, x)), s.Mul(x, 1 / 6)),
        "hard_swish",
    ),
    "hard swish by its sigmoid": (
        lambda s, x: s.Mul(s.HardSigmoid(x, alpha=1 / 6), x),
        "hard_swish",
    ),
    "hard swish, not scaled": (lambda s, x: s.Mul(x, relu6(s, s.Add(x, 3.0))), "hard_swish mul"),
    "a gate of another slope": (lambda s, x: s.Mul(x, s.HardSigmoid(x)), "hard_sigmoid mul"),
    "a gate of another offset": (lambda s, x: s.Mul(x, relu6(s, s.Add(x, 2.0))), "add clip mul"),
    "silu": (lambda s, x: s.Mul(s.Sigmoid(x), x), "silu"),
    "a gate of another tensor": (lambda s, x: s.Mul(x, s.Sigmoid(s.Abs(x))), "abs sigmoid mul"),
    "mish": (lambda s, x: s.Mul(x, s.Tanh(s.Softplus(x))), "mish"),
    "PyTorch's softplus": (lambda s, x: s.Where(s.Greater(x, 20.0), x, s.Softplus(x)), "softplus"),
    "softplus with a low threshold": (
        lambda s, x: s.Where(s.Greater(x, 1.0), x, s.Softplus(x)),
        "greater softplus where",
    ),
    "PyTorch's gelu": (
        lambda s, x: s.Mul(s.Mul(x, s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0)), 0.5),
        "gelu",
    ),
    "gelu by erfc": (
        lambda s, x: s.Mul(s.Mul(0.5, x), s.Sub(1.0, s.Erf(s.Mul(s.Neg(x), ROOT_HALF)))),
        "gelu",
    ),
    "erf without its root": (lambda s, x: s.Mul(x, s.Add(s.Erf(x), 1.0)), "erf add mul"),
    "tanh gelu by pow": (lambda s, x: tanh_gelu(s, x, s.Pow(x, 3.0)), "gelu_tanh"),
    "tanh gelu by products": (lambda s, x: tanh_gelu(s, x, s.Mul(x, s.Mul(x, x))), "gelu_tanh"),
    "tanh gelu, nested": (nested_gelu, "gelu_tanh"),
    "tanh of another cubic": (
        lambda s, x: tanh_gelu(s, x, s.Pow(x, 3.0), cubic=0.05),
        "pow mul add mul mul tanh add mul",
    ),
    "softmax": (lambda s, x: softmax(s, x, 1), "softmax"),
    "softmax of another shift": (lambda s, x: softmax(s, x, 2), "reduce_max sub softmax"),
    "PyTorch's layer norm": (
        lambda s, x: s.Add(s.Mul(standardised(s, x, [-2, -1]), scale(s, 5, 6)), scale(s, 5, 6)),
        "layer_norm",
    ),
    "a scale along another axis": (
        lambda s, x: s.Mul(standardised(s, x), scale(s, 5, 1)),
        "layer_norm mul",
    ),
    "layer norm over the channels": (
        lambda s, x: s.Mul(scale(s, 4, 1, 1), standardised(s, x, [1])),
        "transpose layer_norm transpose",
    ),
    "a variance over other axes": (
        lambda s, x: standardised(s, x, [3], [2]),
        "reduce_mean sub transpose rms_norm transpose",
    ),
    "TensorFlow's layer norm": (tensorflow_norm, "layer_norm"),
    "Flax's layer norm": (flax_norm, "layer_norm"),
    "rms norm": (
        lambda s, x: s.Mul(scale(s, 6), s.Mul(x, inverse_root(s, mean(s, s.Pow(x, 2.0), [3])))),
        "rms_norm",
    ),
    "PyTorch's group norm": (lambda s, x: group_norm(s, x, 2), "group_norm"),
    "groups that split a channel": (
        lambda s, x: group_norm(s, x, 3),
        "reshape group_norm shape reshape conv",
    ),
    "batch norm on the last axis": (lambda s, x: batch_norm(s, x, 6), "mul add"),
    "batch norm on the channels": (lambda s, x: batch_norm(s, x, 4, 1, 1), "conv"),
    "batch norm after a layer": (lambda s, x: batch_norm(s, s.conv(x, 3), 3, 1, 1), "conv"),
    "a scale and shift before linear layers": (two_projections, "tanh linear linear mul"),
    "a scale and shift before a convolution": (
        lambda s, x: s.conv(shifted(s, x), 6, group=2, bias=False),
        "tanh conv",
    ),
    "a scale per channel before groups": (
        lambda s, x: s.conv(s.Mul(s.Relu(x), scale(s, 4, 1, 1)), 6, group=2),
        "relu conv",
    ),
    "a shift before padding": (
        lambda s, x: s.conv(shifted(s, x), 4, pads=[0, 1, 0, 0]),
        "tanh add conv",
    ),
    "a scale along the rows": (lambda s, x: s.conv(shifted(s, x, 5, 1), 4), "tanh mul add conv"),
    "a chain that negates": (lambda s, x: s.Add(s.Sub(1.0, s.Mul(x, 3.0)), scale(s, 6)), "mul add"),
    "constants that would grow": (
        lambda s, x: s.Add(s.Add(x, scale(s, 5, 1)), scale(s, 6)),
        "add add",
    ),
    "a bias and a mask": (
        lambda s, x: s.Softmax(s.Add(s.Add(x, scale(s, 6)), [0, 0, 0, 0, 0, -1e4])),
        "add add softmax",
    ),
    "a mask and then a bias": (
        lambda s, x: s.Softmax(s.Add(s.Abs(x), s.Add(x, [0, 0, 0, 0, 0, -1e4]))),
        "abs add add softmax",
    ),
    "assignment to a box": (
        lambda s, x: assigned(s, x, range(4), [1, 2], [3, 4]),
        "gather_nd abs slice concat slice slice concat",
    ),
    "assignment with a step": (
        lambda s, x: assigned(s, x, range(4), [0, 2]),
        "gather_nd abs scatter_nd",
    ),
    "a box that is added to": (
        lambda s, x: assigned(s, x, [1], reduction="add"),
        "gather_nd abs scatter_nd",
    ),
    "arithmetic before a step": (lambda s, x: s.Floor(s.Mul(s.Mul(x, 0.7), 10.0)), "mul mul floor"),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_becomes_its_operator_and_keeps_the_function(tmp_path, name):
    build, operators = PATTERNS[name]
    s = Sketch(rows=4)
    s.output(build(s, s.input(4, 5, 6, lo=-7, hi=7)))
    model = s.write(tmp_path)[0]
    found = [node["op"] for node in quantry("inspect", model)["nodes"]]
    assert [op for op in found if op != "requantize"] == operators.split()

    quantry("convert", model, "-o", tmp_path / "simple.onnx")
    onnx.checker.check_model(tmp_path / "simple.onnx", full_check=True)
    (want,), (got,) = (reference(m, s.data).values() for m in (model, tmp_path / "simple.onnx"))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5)


def test_a_norm_over_dynamic_axes_holds_at_other_sizes(tmp_path):
    s = Sketch(rows=2)
    x = s.input(3, 4, 4)
    for axis, name in ((2, "height"), (3, "width")):
        s.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    model = s.output(standardised(s, x, [2, 3])).write(tmp_path)[0]
    quantry("convert", model, "--shape", "1x3x4x4", "-o", tmp_path / "simple.onnx")
    larger = {x: s.random.normal(size=(2, 3, 7, 5)).astype(np.float32)}
    (want,), (got,) = (reference(m, larger).values() for m in (model, tmp_path / "simple.onnx"))
    np.testing.assert_allclose(got, want, atol=1e-5)

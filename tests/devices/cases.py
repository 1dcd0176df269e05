"""What the sweep takes through each route: every operator in its usual forms, and a few networks.

A case stands between layers, as it would in a network: each input comes from a convolution or a
linear layer, and each result goes into one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from support.builder import Sketch

PICTURE, TOKENS, ROW = (8, 6, 6), (6, 8), (16,)
SAMPLES = 8


class Case(NamedTuple):
    name: str
    body: Callable  # takes a Sketch and a tensor for each shape, and returns one tensor or several
    shapes: tuple = (PICTURE,)  # of one sample
    positive: bool = False  # its inputs are
    bare: bool = False  # no layers are put around it

    def __str__(self):
        return self.name

    def sketch(self, samples=SAMPLES):
        s = Sketch(rows=samples, batch=1, opset=20)
        inputs = [s.input(*shape, lo=0.2 if self.positive else -1) for shape in self.shapes]
        if not self.bare:
            inputs = [layer(s, x, self.positive) for x in inputs]
        results = self.body(s, *inputs)
        results = results if isinstance(results, list) else [results]
        return s.output(*(results if self.bare else (layer(s, y) for y in results)))


def layer(s, x, positive=False):
    """Mixes the channels of a picture, or the last axis of rows. Other tensors pass as they are."""
    shape = s.values(x).shape
    if len(shape) not in (2, 3, 4):
        return x
    width = shape[1 if len(shape) == 4 else -1]
    weight, bias = s.weights(width, width), s.random.normal(0, 0.2, width)
    if positive:
        weight, bias = abs(weight), abs(bias)
    if len(shape) == 4:
        return s.Conv(x, weight[..., None, None], bias)
    return (
        s.Gemm(x, weight, bias, transB=1) if len(shape) == 2 else s.Add(s.MatMul(x, weight), bias)
    )


def op(kind, form="", *constants, on=(PICTURE,), positive=False, bare=False, **attributes):
    """One ONNX node, which reads tensors of the shapes `on` and then the constants."""

    def body(s, *inputs):
        return getattr(s, kind)(*inputs, *constants, **attributes)

    return Case(f"{kind} {form}".strip(), body, on, positive, bare)


def conv(form, channels=8, kernel=3, on=PICTURE, bare=False, **attributes):
    def body(s, x):
        return s.conv(x, channels, kernel, **attributes)

    kind = "ConvTranspose" if attributes.get("transposed") else "Conv"
    return Case(f"{kind} {form}", body, (on,), bare=bare)


def resize(sizes, mode, coordinates, on=(8, 4, 4), bare=False):
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    how = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding, "mode": mode}
    form = f"{mode} {coordinates} {on[1]}x{on[2]} to {sizes[0]}x{sizes[1]}"
    return op("Resize", form, None, None, [1, on[0], *sizes], on=(on,), bare=bare, **how)


def layers():
    """The operators that have weights."""
    yield conv("3x3", pads=[1] * 4)
    yield conv("1x1 wide", on=(32, 4, 4), kernel=1, channels=32)
    yield conv("3x3 wide", on=(32, 6, 6))
    yield conv("without bias", bias=False)
    yield conv("stride 2", strides=[2, 2], pads=[1] * 4)
    yield conv("patches", on=(3, 8, 8), kernel=4, strides=[4, 4])
    yield conv("uneven padding", pads=[2, 0, 0, 1])
    yield conv("dilated", dilations=[2, 2], pads=[2] * 4)
    yield conv("depthwise", group=8, pads=[1] * 4)
    yield conv("depthwise with a multiplier", 16, group=8)
    yield conv("2 groups", 16, on=(16, 6, 6), group=2)
    yield conv("4 groups of 2", group=4, kernel=1)
    yield conv("1-D", on=(8, 12), pads=[1, 1])
    yield conv("1-D long", kernel=9, on=(8, 24))
    yield conv("1-D causal dilated", on=(8, 12), dilations=[2], pads=[4, 0])
    up = {"transposed": True, "strides": [2, 2], "on": (8, 4, 4)}
    yield conv("2x2", kernel=2, **up)
    yield conv("3x3 padded", pads=[1] * 4, output_padding=[1, 1], **up)
    yield conv("depthwise", kernel=2, group=8, **up)
    yield conv("2 groups", kernel=2, group=2, **up)
    yield conv("1-D", kernel=4, transposed=True, strides=[2], pads=[1, 1], on=(8, 6))
    yield Case("Gemm", lambda s, x: s.linear(s.Relu(x), 10), ((32,),))
    yield Case("MatMul tokens", lambda s, x: layer(s, s.Relu(x)), ((6, 32),))
    yield Case("MatMul without bias", lambda s, x: s.MatMul(s.Relu(x), s.weights(8, 16)), (TOKENS,))
    yield Case("MatMul on a picture", lambda s, x: s.MatMul(x, s.weights(6, 8)))
    yield Case("BatchNorm alone", lambda s, x: s.norm(s.Abs(x)))


def pools():
    for kind in "MaxPool", "AveragePool":
        yield op(kind, "2x2", kernel_shape=[2, 2], strides=[2, 2])
        yield op(kind, "3x3 padded", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield op(kind, "ceil", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        yield op(kind, "1-D", on=((8, 12),), kernel_shape=[2], strides=[2])
        yield op(f"Global{kind}")
    yield op(
        "AveragePool", "counted padding", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
    )
    for mode, coordinates in (
        ("nearest", "asymmetric"),
        ("linear", "half_pixel"),
        ("linear", "align_corners"),
    ):
        for size in 8, 6:
            yield resize((size, size), mode, coordinates)


def functions():
    for kind in (
        *("Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Sigmoid", "Tanh", "HardSigmoid", "Gelu"),
        *("HardSwish", "Mish", "Softplus", "Softsign", "Erf", "Exp", "Neg", "Abs", "Sign", "Floor"),
        *("Ceil", "Round", "Sin", "Cos", "Atan"),
    ):
        yield op(kind)
    for kind in "Log", "Sqrt", "Reciprocal":
        yield op(kind, positive=True)
    yield op("Gelu", "tanh", approximate="tanh")
    yield op("Pow", "2", 2.0)
    yield op("Pow", "1.5", 1.5, positive=True)
    yield op("PRelu", "", np.linspace(0.1, 0.4, 8).reshape(8, 1, 1))
    yield Case("Tan", lambda s, x: s.Tan(s.Mul(x, 0.3)))
    yield Case("Rsqrt", lambda s, x: s.Reciprocal(s.Sqrt(x)), positive=True)
    yield Case("Silu", lambda s, x: s.Mul(x, s.Sigmoid(x)))
    yield Case("Relu unfused", lambda s, x: [s.Relu(x), x])
    for lo, hi in (0.0, 6.0), (-1.0, 1.0), (-0.2, 0.7):
        yield op("Clip", f"{lo:g} to {hi:g}", lo, hi)
    yield Case("Clip -1 to 1 unfused", lambda s, x: [s.Clip(x, -1.0, 1.0), x])


def arithmetic():
    for kind in "Add", "Sub", "Mul", "Div", "Min", "Max":
        yield op(kind, on=(PICTURE, PICTURE), positive=kind == "Div")
    gains = np.linspace(0.5, 1.5, 36).reshape(6, 6)
    for kind in "Add", "Mul":
        yield op(kind, "by channel", on=(PICTURE, (8, 1, 1)))
        yield op(kind, "both broadcast", on=((8, 6, 1), (8, 1, 6)))
        yield op(kind, "constant", gains)
    yield op("Mul", "tokens", on=(TOKENS, TOKENS))
    yield Case("Mul scalar", lambda s, x: [s.Mul(x, 0.3), x])
    yield Case("Sub from a scalar", lambda s, x: [s.Sub(1.0, x), x])
    yield Case("Div by a scalar", lambda s, x: [s.Div(x, 3.0), x])
    yield Case("Add Relu", lambda s, a, b: s.Relu(s.Add(a, b)), (PICTURE, PICTURE))
    yield Case("Where", lambda s, a, b: s.Where(s.Greater(a, b), a, s.Neg(b)), (PICTURE, PICTURE))
    yield Case("Where masked", lambda s, x: s.Where(np.tri(6, dtype=bool), x, 0.0))
    yield Case("Cast of a comparison", lambda s, x: s.Mul(x, s.Cast(s.Less(x, 0.3), to=1)))
    yield op("MatMul", "3-D", on=(TOKENS, (8, 8)))
    yield op("MatMul", "4-D", on=((2, 6, 8), (2, 8, 8)))
    yield Case("MatMul 2-D", lambda s, a, b: s.MatMul(a, s.Reshape(b, [8, 8])), ((8,), (64,)))


def reductions():
    for kind in "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin":
        yield op(kind, "of channels", [1])
        yield op(kind, "of the last axis", [2], on=(TOKENS,))
    yield op("ReduceMean", "of pixels", [2, 3], keepdims=0)
    yield op("ReduceMean", "of tokens", [1], on=(TOKENS,), keepdims=0)
    yield op("ReduceSum", "of pixels", [2, 3])
    yield op("ReduceL2", "", [2], on=(TOKENS,))
    yield op("ReduceProd", "", [2], on=((6, 3),), positive=True)
    yield op("CumSum", "", 1, on=(TOKENS,))
    yield Case("ReduceMean to rank 0", lambda s, x: s.Sub(x, s.ReduceMean(x, keepdims=0)))
    for kind in "ArgMax", "ArgMin":
        yield Case(kind, lambda s, x, kind=kind: getattr(s, kind)(layer(s, x), axis=1), bare=True)
    yield Case("TopK", lambda s, x: s.TopK(layer(s, x), [3], outputs=2)[0], bare=True)
    yield op("Softmax", "row", on=(ROW,))
    yield op("Softmax", "over 64", on=((4, 64),))
    yield op("Softmax", "of channels", axis=1)
    yield op("Softmax", "of tokens", on=(TOKENS,), axis=1)
    yield op("Softmax", "of heads", on=((2, 6, 8),))
    yield op("LogSoftmax", on=(ROW,))
    gain, offset = np.linspace(0.5, 1.5, 8), np.linspace(-0.2, 0.2, 8)
    yield op("LayerNormalization", "", gain, offset, on=(TOKENS,))
    yield op("InstanceNormalization", "", gain, offset)
    yield op("LpNormalization", on=(ROW,))
    yield Case("GroupNorm", group_norm)
    yield Case("RmsNorm", rms_norm, (TOKENS,))


def group_norm(s, x):
    groups = s.InstanceNormalization(s.Reshape(x, [1, 2, -1]), np.ones(2), np.zeros(2))
    return s.Mul(s.Reshape(groups, [1, *PICTURE]), np.linspace(0.5, 1.5, 8).reshape(8, 1, 1))


def rms_norm(s, x):
    size = s.Sqrt(s.Add(s.ReduceMean(s.Pow(x, 2.0), [-1]), 1e-5))
    return s.Mul(s.Div(x, size), np.linspace(0.5, 1.5, 8))


def moves():
    def shuffled(split, perm, shape):
        return lambda s, x: s.Reshape(s.Transpose(s.Reshape(x, split), perm=perm), shape)

    def slices(s, x):
        return s.Concat(*(s.Slice(x, [i], [i + 1], [1]) for i in range(11, -1, -1)), axis=1)

    yield op("Flatten", on=((8, 2, 2),))
    yield op("Reshape", "", [1, 8, 4, 9])
    yield op("Squeeze", "", [2], on=((8, 1, 8),))
    yield op("Unsqueeze", "", [2], on=(TOKENS,))
    yield op("Transpose", "tokens", on=(TOKENS,), perm=[0, 2, 1])
    yield op("Transpose", "heads", perm=[0, 2, 1, 3])
    yield op("Transpose", "channels last", perm=[0, 2, 3, 1])
    yield Case("Transpose 5 axes", shuffled([1, 2, 4, 6, 6], [0, 2, 1, 3, 4], [1, 8, 6, 6]))
    yield Case("Transpose 6 axes", shuffled([1, 8, 2, 3, 2, 3], [0, 2, 4, 1, 3, 5], [1, 32, 3, 3]))
    yield Case(
        "Transpose 7 axes", shuffled([1, 2, 4, 2, 3, 2, 3], [0, 6, 4, 2, 5, 3, 1], [1, 8, 6, 6])
    )
    for mode in "CRD", "DCR":
        yield op("DepthToSpace", mode, on=((16, 4, 4),), blocksize=2, mode=mode)
    yield op("SpaceToDepth", blocksize=2)
    for axis in 1, 3:
        yield op("Concat", f"axis {axis}", on=(PICTURE, PICTURE), axis=axis)
    yield Case("Concat of 12", slices, ((12, 8),))
    yield Case(
        "Concat with an empty slice", lambda s, x: s.Concat(s.Slice(x, [0], [0], [3]), x, axis=3)
    )
    yield op("Split", "", [8, 8], on=((16, 4, 4),), axis=1, outputs=2)
    yield op("Slice", "of rows", [1], [5], [2])
    yield op("Slice", "of channels", [2], [6], [1])
    yield op("Slice", "with a step", [0, 1], [6, 6], [2, 3], [2, 2])
    yield op("Slice", "backwards", [-1], [-99], [3], [-1])
    for mode in "constant", "reflect", "edge":
        yield Case(
            f"Pad {mode}", lambda s, x, mode=mode: s.Abs(s.Pad(x, [0, 0, 1, 2] * 2, mode=mode))
        )
    yield op("Pad", "with a value", [0, 0, 1, 1] * 2, 0.5)
    yield op("Pad", "of channels", [0, 4, 0, 0] * 2)
    yield op("Tile", "", [1, 1, 2, 3])
    yield op("Expand", "", [1, 8, 12, 12], on=((8, 1, 1),))
    yield op("Gather", "one token", 0, on=(TOKENS,), axis=1)
    yield op("Gather", "several", [4, 0, 1, 5, 5], on=(TOKENS,), axis=1)
    yield op("Gather", "many", np.arange(200) ** 2 % 97, on=((97, 2),), axis=1)
    yield op("GatherElements", "", np.arange(16).reshape(1, 2, 8) % 5, on=(TOKENS,), axis=1)
    yield op("GatherND", "", [[[0, 3], [0, 1]]], on=(TOKENS,))
    yield Case("ScatterND", lambda s, x, y: s.ScatterND(x, [[0, 2]], y), (TOKENS, (8,)))
    yield Case("Gather of embeddings", embedding, (), bare=True)


def embedding(s):
    tokens = s.input(6, lo=0, hi=40, dtype=np.int64)
    return layer(s, s.Gather(s.weights(40, 8), tokens))


def recurrent(kind, gates, steps):
    def body(s, x):
        weights = s.weights(1, gates * 8, 8), s.weights(1, gates * 8, 8)
        more = {"linear_before_reset": 1} if kind == "GRU" else {}
        y = getattr(s, kind)(s.Transpose(x, perm=[1, 0, 2]), *weights, hidden_size=8, **more)
        return s.Reshape(y, [1, steps, 8])

    return Case(f"{kind} of {steps} steps", body, ((steps, 8),))


def attention(s, x):
    def heads(perm):
        return s.Transpose(s.Reshape(layer(s, x), [1, 6, 2, 4]), perm=perm)

    scores = s.Mul(s.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 0.5)
    mixed = s.MatMul(s.Softmax(scores), heads([0, 2, 1, 3]))
    return s.Add(x, layer(s, s.Reshape(s.Transpose(mixed, perm=[0, 2, 1, 3]), [1, *TOKENS])))


def classifier(s, x):
    x = s.Relu(s.norm(s.conv(x, 8, strides=[2, 2], pads=[1] * 4)))
    x = s.Add(x, layer(s, s.Clip(s.conv(x, 8, group=8, pads=[1] * 4), 0.0, 6.0)))
    x = s.Mul(x, s.Sigmoid(layer(s, s.GlobalAveragePool(x))))
    return s.linear(s.Flatten(s.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])), 10)


def networks():
    yield recurrent("LSTM", 4, 2)
    yield recurrent("GRU", 3, 2)
    yield Case("attention", attention, (TOKENS,))
    yield Case("classifier", classifier, ((3, 8, 8),), bare=True)


LAYERS = list(layers())
CASES = LAYERS + [
    case
    for group in (pools, functions, arithmetic, reductions, moves, networks)
    for case in group()
]

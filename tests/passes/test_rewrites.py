"""`convert` simplifies and folds. ONNX Runtime judges that the function is kept."""

import numpy as np
import onnx
import pytest

from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
END = 2**63 - 1


def converted(s, folder, *options):
    """The operators that are left, after checking the outputs."""
    quantry("convert", s.write(folder)[0], "-o", folder / "out.onnx", *options)
    assert sqnr_db(reference(s.model(), s.data), reference(folder / "out.onnx", s.data)) > 90
    return " ".join(node.op_type for node in onnx.load(folder / "out.onnx").graph.node)


def spread(s, *shape):
    return s.random.uniform(0.5, 2, shape)


def line(s, **attributes):
    return s.conv(s.input(4, 12), 6, **attributes)


def plane(s):
    return s.conv(s.input(3, 6, 6), 4)


def wrapped(s, x, channels, **attributes):
    return s.Transpose(s.conv(s.Transpose(x, perm=TO_FIRST), channels, **attributes), perm=TO_LAST)


def cut(s, x, axis, start, end, step=1):
    return s.Slice(x, [start], [end], [axis], [step])


def padded(s, pads, *value, **attributes):
    return s.conv(s.Pad(s.input(2, 6, 6), pads, *value, **attributes), 4)


def shared_weight(s):
    x, w = s.input(3, 5, 5), s.constant(s.weights(4, 3, 3, 3))
    return s.norm(s.Conv(x, w)), s.Mul(s.Conv(x, w), spread(s, 4, 1, 1)), s.Conv(x, w)


def second_reader(s):
    y = line(s)
    return s.norm(y), s.Add(y, spread(s, 6, 1))


def slice_of_an_output(s):
    y = cut(s, line(s), 2, 0, -2)
    return y, s.norm(y)


def channels_last_block(s):
    x = s.Relu(s.Add(wrapped(s, s.input(6, 6, 3), 4), spread(s, 4)))
    y = wrapped(s, s.Pad(x, [0, 1, 1, 0, 0, 1, 1, 0]), 4)
    y = s.Concat(s.Relu(s.Add(s.Mul(y, spread(s, 4)), x)), cut(s, x, 3, 0, 2), axis=-1)
    return s.ReduceMean(wrapped(s, y, 5), axes=[1, 2], keepdims=0)


def one_axis_as_two(s):
    y = s.Squeeze(s.conv(s.Unsqueeze(s.input(3, 9), [2]), 4, (1, 3)), [2])
    return s.Relu(s.norm(s.Add(y, spread(s, 4, 1))))


def pixel_shuffle(s):
    blocks = s.Reshape(s.input(8, 3, 5), [-1, 2, 2, 2, 3, 5])
    return s.Reshape(s.Transpose(blocks, perm=[0, 1, 4, 2, 5, 3]), [-1, 2, 6, 10])


def masked(s, level):
    return s.Softmax(s.Add(s.linear(s.input(5), 3), np.array([0, level, 0])))


NORM = "BatchNormalization"
CASES = {
    "norm after conv": (lambda s: s.norm(plane(s)), "Conv"),
    "norm without bias": (lambda s: s.norm(line(s, bias=False), epsilon=0.1), "Conv"),
    "norm with a zero gamma": (lambda s: s.norm(plane(s), [1, 0, -2, 1e-12]), "Conv"),
    "norm after grouped transposed conv": (
        lambda s: s.norm(line(s, transposed=True, group=2, strides=[2])),
        "ConvTranspose",
    ),
    "norm after linear": (lambda s: s.norm(s.linear(s.input(5), 3)), "Gemm"),
    "two norms": (lambda s: s.norm(s.norm(plane(s))), "Conv"),
    "norm through slices and copies": (
        lambda s: s.norm(cut(s, s.Identity(cut(s, line(s), -1, 1, -1)), 2, END, 0, -2)),
        "Conv Slice Slice",
    ),
    "norm through a slice of all channels": (
        lambda s: s.norm(s.Slice(line(s), [0, 0], [6, -2], [1, 2])),
        "Conv Slice",
    ),
    "some channels": (lambda s: s.norm(cut(s, line(s), 1, 1, 5)), f"Conv Slice {NORM}"),
    "reversed channels": (lambda s: s.norm(cut(s, line(s), 1, -1, -9, -1)), f"Conv Slice {NORM}"),
    "padding before the norm": (
        lambda s: s.norm(s.Pad(line(s), [0, 0, 1, 0, 0, 1])),
        f"Conv Pad {NORM}",
    ),
    "norm across a linear's rows": (
        lambda s: s.norm(s.MatMul(s.input(4, 3), s.weights(3, 4))),
        f"MatMul {NORM}",
    ),
    "second reader": (second_reader, f"Conv {NORM} Add"),
    "an output on the way": (slice_of_an_output, f"Conv Slice {NORM}"),
    "shared weight": (shared_weight, "Conv Conv Conv"),
    "bias as an add": (
        lambda s: s.Add(spread(s, 4), s.MatMul(s.input(3), s.weights(3, 4))),
        "Gemm",
    ),
    "all four operations": (
        lambda s: s.Sub(2.0, s.Div(s.Sub(s.Mul(plane(s), 3.0), 1.0), spread(s, 1, 4, 1, 1))),
        "Conv",
    ),
    "a constant along the width": (lambda s: s.Add(plane(s), spread(s, 4)), "Conv Add"),
    "a constant that adds an axis": (
        lambda s: s.Add(s.linear(s.input(5), 3), spread(s, 1, 1, 3)),
        "Gemm Add",
    ),
    "a constant divided": (lambda s: s.Div(0.5, s.Add(plane(s), 9.0)), "Conv Div"),
    "scale after a lone norm": (
        lambda s: s.Add(s.Mul(s.norm(s.input(3, 4)), spread(s, 3, 1)), 1.0),
        NORM,
    ),
    "infinite mask": (lambda s: masked(s, -np.inf), "Gemm Add Softmax"),
    "finite mask": (lambda s: masked(s, -1e4), "Gemm Add Softmax"),
    "quotient": (lambda s: s.Div(s.input(4), 3.0), "Mul"),
    "quotient before a step": (lambda s: s.Floor(s.Div(s.input(4), 0.3)), "Div Floor"),
    "zero padding": (lambda s: padded(s, [0, 0, 0, 1, 0, 0, 2, 1]), "Conv"),
    "padding that an average counts": (
        lambda s: s.AveragePool(s.Pad(s.input(2, 6, 6), [0, 0, 1, 1] * 2), kernel_shape=[3, 3]),
        "AveragePool",
    ),
    "other padding": (lambda s: padded(s, [0, 0, 1, 1] * 2, 2.0), "Pad Conv"),
    "mirror padding": (lambda s: padded(s, [0, 0, 1, 1] * 2, mode="reflect"), "Pad Conv"),
    "channel padding": (lambda s: padded(s, [0, 1, 1, 1] * 2), "Pad Conv"),
    "cropping": (lambda s: padded(s, [0, 0, -1, 1] * 2), "Pad Conv"),
    "channels last": (
        channels_last_block,
        "Transpose Conv Relu Conv Add Relu Slice Concat Conv ReduceMean",
    ),
    "one axis as two": (one_axis_as_two, "Unsqueeze Conv Relu Squeeze"),
    "pixel shuffle": (pixel_shuffle, "DepthToSpace"),
    "reshapes": (lambda s: s.Reshape(s.Flatten(s.input(2, 6)), [-1, 3, 4]), "Reshape"),
    "idle nodes": (
        lambda s: s.Relu(s.Mul(cut(s, s.Cast(s.input(4), to=1), 1, 0, END), 1.0)),
        "Relu",
    ),
    "nothing but a copy": (lambda s: s.Identity(s.Identity(s.input(4))), "Identity"),
}


@pytest.mark.parametrize("batch", ["batch", 1])
@pytest.mark.parametrize("case", CASES)
def test_what_is_left(tmp_path, case, batch):
    build, want = CASES[case]
    s = Sketch(rows=8, batch=batch)
    ends = build(s)
    assert converted(s.output(*np.atleast_1d(ends)), tmp_path) == want


@pytest.mark.parametrize(
    "order,left", [([0, 1, 2, 3], "Reshape"), ([0, 2, 1, 3], "Reshape Gather")]
)
def test_a_gather_that_counts_through_is_a_reshape(tmp_path, order, left):
    s = Sketch(rows=8, batch=1)
    y = s.Gather(s.Reshape(s.GlobalAveragePool(plane(s)), [4]), np.array([order]))
    assert converted(s.output(y), tmp_path) == f"Conv GlobalAveragePool {left}"


def test_a_slice_with_computed_bounds_lets_a_norm_fold(tmp_path):
    s = Sketch(rows=8)
    y = line(s)
    length = s.Sub(s.Slice(s.Shape(y), [2], [3]), [2])
    assert NORM not in converted(s.output(s.norm(s.Slice(y, [0], length, [2]))), tmp_path)


def test_a_layer_keeps_its_name_and_takes_its_last_tensors(tmp_path):
    s = Sketch(rows=8)
    y = s.norm(s.Add(s.conv(s.input(3, 4, 4), 4, name="stem"), 1.0), name="norm")
    converted(s.output(s.Relu(y)), tmp_path)
    conv = onnx.load(tmp_path / "out.onnx").graph.node[0]
    assert (conv.name, conv.output[0]) == ("stem", y)


def random_step(s, pool):
    x = pool[-1] if s.random.random() < 0.8 else s.random.choice(pool)
    shape = s.values(x).shape
    axis = int(s.random.integers(1, 4))
    along = [size if i == axis else 1 for i, size in enumerate(shape)][
        s.random.integers(axis + 1) :
    ]
    twin = s.random.choice([y for y in pool if s.values(y).shape == shape])
    steps = [
        lambda: s.conv(x, 3, 1, bias=s.random.random() < 0.5),
        lambda: s.conv(s.Pad(x, [0, 0, 1, 0, 0, 0, 1, 2]), 3),
        lambda: wrapped(s, x, 3, kernel=1),
        lambda: s.MatMul(x, s.weights(shape[3], 3)),
        lambda: s.norm(x, epsilon=0.1),
        lambda: s.Transpose(x, perm=[0, *map(int, 1 + s.random.permutation(3))]),
        lambda: getattr(s, s.random.choice(["Add", "Sub", "Mul", "Div"]))(x, spread(s, *along)),
        lambda: s.Sub(spread(s, *along), x),
        lambda: s.Add(x, twin),
        lambda: s.Mul(x, s.ReduceMean(x, axes=[2, 3])),
        lambda: s.Concat(x, twin, axis=axis),
        lambda: cut(s, x, axis, -2, END),
        lambda: s.Reshape(s.Reshape(x, [0, -1]), [-1, shape[2], shape[1], shape[3]]),
        lambda: s.Unsqueeze(
            s.ReduceMax(x, axes=[axis], keepdims=0), [int(s.random.integers(1, 4))]
        ),
        lambda: s.Tanh(x),
    ]
    return s.random.choice(steps)()


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_keep_their_function(tmp_path, seed):
    s = Sketch(rows=4, batch=["batch", 1, 2][seed % 3], seed=seed)
    pool = [s.input(3, 3, 3)]
    for _ in range(10):
        pool.append(random_step(s, pool))
    converted(s.output(*dict.fromkeys([pool[-1], s.random.choice(pool[1:])])), tmp_path)


@pytest.mark.parametrize("name", ["stem", "stem:0"])
def test_the_graph_is_cut_at_a_node_or_a_tensor(tmp_path, name):
    s = Sketch(rows=4)
    y = s.conv(s.input(3, 4, 4), 4, name="stem")
    model = s.output(s.Relu(s.norm(y))).write(tmp_path)[0]
    quantry("convert", model, "-o", tmp_path / "out.onnx", "--outputs", name)
    assert sqnr_db({y: s.values(y)}, reference(tmp_path / "out.onnx", s.data)) > 120
    message = refusal("convert", model, "-o", tmp_path / "out.onnx", "--outputs", "steam")
    assert "nearest is 'stem'" in message

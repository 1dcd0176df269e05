"""Each trap comes out in integers, with its signature, and close to float in ONNX Runtime."""

import numpy as np
import onnx
import pytest

from hard_graphs.traps import TRAPS
from support.builder import Sketch, reference
from support.command import predict, quantry, sqnr_db

# Eight bits give a full-range signal 48 dB, and a few layers in a row some 30. A trap that is not
# seen leaves under 15.
LEAST_DB = 25

FLOWS = {
    "calibrated": ["ptq"],
    "trained": ["qat", "--steps", 8, "--batch", 32, "--keep", "last"],
    "npu": ["ptq", "--target", "ethos-u85"],
}


def ports(model):
    def described(port):
        tensor = port.type.tensor_type
        return port.name, tensor.elem_type, [size.dim_value for size in tensor.shape.dim]

    return [list(map(described, side)) for side in (model.graph.input, model.graph.output)]


def float_layers(model):
    """The layers with an operand that does not come from integers."""
    dequantized = {
        node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"
    }
    return [
        node.name
        for node in model.graph.node
        if node.op_type in {"Conv", "ConvTranspose", "Gemm", "MatMul"}
        and not dequantized.issuperset(node.input)
    ]


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_is_seen(tmp_path, name, flow):
    s = Sketch(rows=96)
    s.output(*TRAPS[name](s))
    for port in s.graph.input if s.batch == 1 else ():
        port.type.tensor_type.shape.dim[0].dim_value = 1
    result = tmp_path / "q.onnx"
    quantry(*FLOWS[flow], *s.write(tmp_path), "-o", result, "--threads", 1)

    model = onnx.load(result)
    assert ports(model) == ports(s.model())
    assert float_layers(model) == []
    shipped = reference(result, s.data, optimize=True)
    assert sqnr_db(reference(s.model(), s.data), shipped) > LEAST_DB
    assert sqnr_db(shipped, predict(result, s.data, "--threads", 1)) > 35


def detector(s, box_scale):
    features = s.conv(s.input(3, 12), 8)
    boxes = s.Mul(s.Sigmoid(s.conv(features, 4, 1)), box_scale)
    scores = s.Sigmoid(s.conv(features, 3, 1))
    return s.output(s.Concat(boxes, scores, axis=1, name="head/join"))


@pytest.mark.parametrize("target", ["onnxruntime", "neutron-c", "ethos-u55"])
def test_scores_that_boxes_drown_are_named(tmp_path, target):
    s = detector(Sketch(), 416.0)
    options = ["--target", target, "--without", "float-ends"]
    result = quantry("ptq", *s.write(tmp_path), "-o", tmp_path / "q.onnx", *options)
    (want,), (got,) = (reference(m, s.data).values() for m in (s.model(), tmp_path / "q.onnx"))
    warned = [text for text in result["warnings"] if "head/join" in text]
    assert bool(warned) == (sqnr_db(want[:, 4:], got[:, 4:]) < LEAST_DB)
    assert all("--outputs" in text for text in warned)


def test_parts_of_like_range_raise_no_warning(tmp_path):
    arguments = detector(Sketch(), 2.0).write(tmp_path)
    result = quantry("ptq", *arguments, "-o", tmp_path / "q.onnx", "--target", "neutron-c")
    assert not any("head/join" in text for text in result["warnings"])


def test_masked_positions_get_no_attention(tmp_path):
    s = Sketch()
    future = ~np.tri(5, dtype=bool)
    s.output(s.Softmax(s.Add(s.input(5, 5, lo=-2, hi=2), np.where(future, -np.inf, 0))))
    quantry("ptq", *s.write(tmp_path), "-o", tmp_path / "q.onnx", "--target", "ethos-u85")
    (weights,) = reference(tmp_path / "q.onnx", s.data).values()
    assert not weights[:, future].any()


GUARDED = {
    "unit length": lambda s, y: s.Div(y, s.Clip(s.ReduceL2(y, axes=[1]), 1e-12)),
    "shares": lambda s, y: s.Div(y, s.Add(s.ReduceSum(s.Abs(y), [1]), 1e-6)),
    "log power": lambda s, y: s.Log(s.Add(s.Mul(y, y), 1e-6)),
    "inverse root": lambda s, y: s.Mul(y, s.Pow(s.Add(s.ReduceSumSquare(y, axes=[1]), 1e-6), -0.5)),
}


@pytest.mark.parametrize("target", ["onnxruntime", "neutron-c", "ethos-u85"])
@pytest.mark.parametrize("name", GUARDED)
def test_a_guard_against_zero_is_not_rounded_away(tmp_path, name, target):
    s = Sketch()
    x = s.input(8)
    s.data[x][::8] = 0
    s.output(GUARDED[name](s, s.MatMul(x, s.weights(8, 6))))
    quantry("ptq", *s.write(tmp_path), "-o", tmp_path / "q.onnx", "--target", target)
    (shipped,) = reference(tmp_path / "q.onnx", s.data).values()
    assert np.isfinite(shipped).all()

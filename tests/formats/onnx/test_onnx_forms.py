"""The forms and the opset of a written model, judged by ONNX's checker and ONNX Runtime."""

import numpy as np
import onnx
import pytest

from plan.written import quantize
from support.builder import Sketch, reference
from support.command import quantry, sqnr_db

FAST = "ptq", "--effort", "fast"


def optimized_db(s, folder):
    got = reference(folder / "integer.onnx", s.data, optimize=True)
    return sqnr_db(reference(s.model(), s.data), got)


# From the changelog of ONNX's operators.
OPSETS = {
    "Relu": (13, lambda s, x: s.Relu(x)),
    "ReduceMean": (13, lambda s, x: s.ReduceMean(x, [1, 3])),
    "Split": (13, lambda s, x: s.Split(x, axis=2, num_outputs=4, outputs=4)[3]),
    "Resize": (13, lambda s, x: s.Resize(x, None, [1.0, 1.0, 2.0, 2.0])),
    "ScatterND": (13, lambda s, x: s.ScatterND(x, [[0, 1]], np.ones((1, 7, 7)))),
    "HardSwish": (14, lambda s, x: s.HardSwish(x)),
    "LayerNormalization": (17, lambda s, x: s.LayerNormalization(s.ReduceMax(x, [1]), np.ones(7))),
    "Mish": (18, lambda s, x: s.Mish(s.ReduceMax(x, [1]))),
    "Det, carried": (18, lambda s, x: s.Det(x)),
    "Pad": (19, lambda s, x: s.Pad(x, [0, 0, 1, 1] * 2, mode="wrap")),
    "Gelu": (20, lambda s, x: s.Gelu(x)),
}


@pytest.mark.parametrize("case", OPSETS)
def test_the_lowest_opset_is_written(tmp_path, case):
    opset, build = OPSETS[case]
    s = Sketch(rows=2, batch=1, opset=max(opset, 18))
    model, *_ = s.output(build(s, s.conv(s.input(3, 7, 7), 4, 1))).write(tmp_path)
    quantry("convert", model, "-o", tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == opset
    assert sqnr_db(reference(model, s.data), reference(tmp_path / "out.onnx", s.data)) > 100


@pytest.mark.parametrize("sizes", ["fixed", "batch", "batch second", "free length"])
def test_a_linear_layer_on_tokens_is_a_gemm_at_any_size(tmp_path, sizes):
    s = Sketch(rows=6, batch=1 if sizes == "fixed" else "batch")
    x = s.input(5, 8)
    y = s.Transpose(x, perm=[1, 0, 2]) if sizes == "batch second" else x
    y = s.Relu(s.Add(s.MatMul(y, s.weights(8, 4)), s.weights(4)))
    s.output(s.Transpose(y, perm=[1, 0, 2]) if sizes == "batch second" else y)
    if sizes == "free length":
        s.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    q = quantize(s, tmp_path, *FAST, "--bits", "w8a16")
    assert "Gemm" in q.ops and "MatMul" not in q.ops
    assert ("Shape" in q.ops) == (sizes == "free length")
    if sizes == "free length":
        s.data[x] = s.data[x][:, :3]
    assert optimized_db(s, tmp_path) > 40


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("kernel,pad,counted", [(3, 0, 1), (3, 1, 1), (3, 1, 0), (2, 0, 1)])
def test_an_average_pool_that_rounds_up_is_right_when_fused(tmp_path, kernel, pad, counted, free):
    s = Sketch(rows=8, opset=19)
    window = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [pad] * 4, "ceil_mode": 1}
    x = s.input(4, 6, 7)
    s.output(s.AveragePool(s.conv(x, 8, 1), **window, count_include_pad=counted))
    if free:
        s.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    quantize(s, tmp_path, *FAST)
    if free:
        s.data[x] = s.data[x][:, :, :5]
    assert optimized_db(s, tmp_path) > 25


def test_a_mean_that_is_always_zero_runs(tmp_path):
    s = Sketch(rows=16)
    x = s.conv(s.input(4, 8), 4, 1)
    centred = s.Sub(x, s.GlobalAveragePool(x))
    s.output(s.conv(s.Add(centred, s.GlobalAveragePool(centred)), 4, 1))
    quantize(s, tmp_path, *FAST)
    assert optimized_db(s, tmp_path) > 25


def test_a_converted_weight_with_two_readers_loads(tmp_path):
    def rounded(x):
        return s.DequantizeLinear(s.QuantizeLinear(x, 0.02, np.int8(0)), 0.02, np.int8(0))

    s = Sketch(rows=4)
    codes = s.random.integers(-127, 128, (8, 8), np.int8)
    weight, y = s.DequantizeLinear(codes, 0.004, np.int8(0)), rounded(s.input(8))
    for _ in range(2):
        y = rounded(s.Gemm(y, weight, transB=1))
    model, *_ = s.output(y).write(tmp_path)
    quantry("convert", model, "-o", tmp_path / "integer.onnx")
    assert optimized_db(s, tmp_path) > 30

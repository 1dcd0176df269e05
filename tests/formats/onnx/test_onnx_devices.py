"""A sample of the sweep in tests/devices, on ONNX Runtime with its default optimizations."""

import onnx
import onnxruntime
import pytest

from devices.sweep import judge, sample
from plan.written import quantize
from support.builder import Sketch

NAMES = (
    *("classifier", "attention", "GlobalMaxPool", "ArgMax", "Relu unfused", "Clip -0.2 to 0.7"),
    *("ReduceMean of pixels", "ReduceMean of tokens", "Add constant", "Max", "Pad of channels"),
)


@pytest.mark.parametrize(("route", "case"), sample("onnxruntime:onnx:w8a8", *NAMES), ids=str)
def test_the_runtime_does_as_quantry_says(route, case):
    assert judge(route, case) == ("agrees", "")


def test_a_tensor_with_two_readers_keeps_no_layer_from_its_integer_kernel(tmp_path):
    s = Sketch(rows=8)
    x = s.Relu(s.conv(s.input(4, 6, 6), 4, 1))
    s.output(s.conv(s.Add(x, s.conv(x, 4, 1)), 4, 1))
    quantize(s, tmp_path, "ptq", "--effort", "fast")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "integer.onnx", options)
    ops = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert [op for op in ops if "Conv" in op] == ["QLinearConv"] * 3


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3,), {"dilations": [2], "pads": [4, 0]}),
        ((3, 2), {"dilations": [2, 3], "strides": [2, 1]}),
        ((2, 9), {"group": 2, "auto_pad": "SAME_UPPER"}),
    ],
)
def test_an_unfolded_kernel_computes_the_same(tmp_path, kernel, attributes):
    s = Sketch(rows=8)
    s.output(s.conv(s.input(4, *(11, 12)[: len(kernel)]), 4, kernel, **attributes))
    file = quantize(s, tmp_path, "ptq", "--target", "qnn-htp", "--bits", "w16a16")
    codes, _ = file.constant("Conv_0", 1)
    assert set(codes.shape[2:]) == {1} and abs(codes).max() <= 0x7F7F
    assert file.db > 70


@pytest.mark.parametrize("op", ["Gelu", "GroupNormalization"])
def test_a_file_for_rockchip_needs_no_opset_above_19(tmp_path, op):
    s = Sketch(rows=8, batch=1, opset=21)
    x = s.conv(s.input(4, 6, 6), 4, 1)
    y = (
        s.Gelu(x)
        if op == "Gelu"
        else s.GroupNormalization(x, [1.0, 2, 1, 1], [0.5] * 4, num_groups=2)
    )
    file = quantize(s.output(y), tmp_path, "ptq", "--target", "rockchip-rknn")
    assert onnx.load(tmp_path / "integer.onnx").opset_import[0].version <= 19
    assert file.db > 25

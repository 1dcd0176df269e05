"""QDQ files: those that we write, and those of ONNX Runtime's quantizer."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization as peer

from support.builder import Sketch, reference
from support.command import predict, quantry, refusal, sqnr_db


def network(groups=2):
    s = Sketch(rows=16, opset=21)
    x = s.Relu(s.conv(s.input(4, 8, 8), 16, pads=[1, 1, 1, 1]))
    pooled = s.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = s.conv(pooled, 16, 2, group=groups, transposed=True, strides=[2, 2])
    y = s.Concat(s.Add(x, s.Clip(y, 0.0, 6.0)), s.Mul(s.Sigmoid(y), 0.5), axis=1)
    tokens = s.Transpose(s.Reshape(y, [0, 32, -1]), perm=[0, 2, 1])
    tokens = s.Add(s.MatMul(tokens, s.weights(32, 6, fan_in=32)), s.weights(6))
    return s.output(tokens, s.linear(s.Flatten(s.GlobalAveragePool(y)), 5))


def numbers(path):
    """The codes, scales and zero points of every DQ, whatever their names and order."""
    graph = onnx.load(path).graph
    stored = {t.name: (t.data_type, numpy_helper.to_array(t).tobytes()) for t in graph.initializer}
    nodes = (node for node in graph.node if node.op_type == "DequantizeLinear")
    return sorted([stored.get(name, (0, b"")) for name in node.input] for node in nodes)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def converted(path):
    copy = path.with_suffix(".again.onnx")
    quantry("convert", path, "-o", copy)
    onnx.checker.check_model(copy, full_check=True)
    return copy


def same_but_for_ties(want, got):
    """Two runtimes may round a tie apart, which moves a few later elements by a step."""
    return all(
        np.isclose(y, got[name].reshape(y.shape), 1e-4, 1e-5).mean() > 0.9
        for name, y in want.items()
    )


@pytest.mark.parametrize(
    "options",
    [
        "--bits w8a8",
        "--target qnn-htp --bits w4a16",
        "--target ethos-u85 --bits w8a16",  # a 64-bit bias
        "--target neutron-c",
        "--target generic --bits w3a6",  # narrower than their types
        "--target generic --bits w11a3",
        "--target generic --bits w4a4",
        "--target generic --bits w4a8 --block-size 16",
    ],
)
def test_what_we_write_runs_and_reads_back(tmp_path, options):
    s, path = network(), tmp_path / "q.onnx"
    quantry("ptq", *s.write(tmp_path), "--effort", "fast", *options.split(), "-o", path)
    onnx.checker.check_model(path, full_check=True)
    ours = predict(path, s.data)
    assert same_but_for_ties(reference(path, s.data), ours)
    if "a4" not in options:  # ONNX Runtime's own fusions reject 4-bit activations
        assert sqnr_db(ours, reference(path, s.data, optimize=True)) > 35
    again = converted(path)
    assert numbers(again) == numbers(path)
    assert operators(again) == operators(path)
    assert converted(again).read_bytes() == again.read_bytes()


def test_onnx_runtime_loads_four_bit_layers_of_a_fixed_shape(tmp_path):
    s, path = Sketch(rows=4, batch=1), tmp_path / "q.onnx"
    s.output(s.Add(s.MatMul(s.input(3, 8), s.weights(8, 4)), s.weights(4)))
    quantry("ptq", *s.write(tmp_path), "--bits", "w4a8", "-o", path)
    assert sqnr_db(predict(path, s.data), reference(path, s.data, optimize=True)) > 35


def test_a_float_node_stays_float(tmp_path):
    s, path = Sketch(rows=8), tmp_path / "q.onnx"
    s.output(s.conv(s.conv(s.conv(s.input(2, 9, 9), 4), 4, name="middle"), 4))
    (tmp_path / "recipe.yaml").write_text(
        "version: 1\nrules:\n  - names: [middle]\n    float: true\n"
    )
    quantry("ptq", *s.write(tmp_path), "--recipe", tmp_path / "recipe.yaml", "-o", path)
    places = {node["name"]: node["placement"] for node in quantry("inspect", path)["nodes"]}
    assert [places[node.name] for node in s.graph.node] == ["npu", "cpu", "npu"]
    assert numbers(converted(path)) == numbers(path)


class Samples(peer.CalibrationDataReader):
    def __init__(self, data):
        self.batches = iter([data])

    def get_next(self):
        return next(self.batches, None)


def quantized_by_peer(s, folder, **options):
    s.write(folder)
    peer.quantize_static(folder / "float.onnx", folder / "peer.onnx", Samples(s.data), **options)
    return folder / "peer.onnx"


PEER_SETTINGS = {
    "per tensor": {},
    "per channel": {"per_channel": True, "activation_type": peer.QuantType.QUInt8},
    "4-bit weights": {"per_channel": True, "weight_type": peer.QuantType.QInt4},
    "its own domain": {
        "activation_type": peer.QuantType.QUInt16,
        "extra_options": {"UseQDQContribOps": True},
    },
    "float weights": {"per_channel": True, "extra_options": {"AddQDQPairToWeight": True}},
    "a pair per reader": {"extra_options": {"DedicatedQDQPair": True}},
    "float bias": {"extra_options": {"QuantizeBias": False}},
    "only layers": {"op_types_to_quantize": ["Conv", "MatMul"]},
}


@pytest.mark.parametrize("kind", PEER_SETTINGS)
def test_onnx_runtimes_files_keep_their_function(tmp_path, kind):
    s = network(groups=1)  # its quantizer fails on a grouped transposed convolution
    path = quantized_by_peer(s, tmp_path, **PEER_SETTINGS[kind])
    want = reference(path, s.data)
    assert sqnr_db(want, predict(path, s.data)) > 50
    assert sqnr_db(want, reference(converted(path), s.data)) > 50


def test_operator_form_is_refused(tmp_path):
    s = Sketch(rows=4)
    s.output(s.conv(s.input(2, 5, 5), 3))
    path = quantized_by_peer(
        s, tmp_path, quant_format=peer.QuantFormat.QOperator, activation_type=peer.QuantType.QUInt8
    )
    message = refusal("inspect", path)
    assert "QLinearConv" in message and "QDQ" in message


def pair(s, x, scale, zero):
    return s.DequantizeLinear(s.QuantizeLinear(x, scale, zero), scale, zero)


def codes(s, *shape):
    return s.random.integers(-100, 100, shape).astype(np.int8)


def test_clusters_take_in_their_reshapes_and_bias(tmp_path):
    s = Sketch(rows=8)
    x = s.Reshape(pair(s, s.input(3, 4), 0.01, np.int8(0)), [0, 2, 6])
    weight = s.Transpose(s.DequantizeLinear(codes(s, 5, 6), np.linspace(0.01, 0.02, 5), axis=0))
    bias = s.DequantizeLinear(
        codes(s, 5).astype(np.int32), np.linspace(0.01, 0.02, 5) * 0.01, axis=0
    )
    y = s.Flatten(s.Relu(s.Add(bias, s.MatMul(x, weight, name="layer"))))
    s.output(pair(s, pair(s, y, 0.0171, np.int8(-128)), 0.0313, np.uint8(0)))
    path, *_ = s.write(tmp_path)
    again = converted(path)
    assert same_but_for_ties(reference(path, s.data), reference(again, s.data))
    steps = (
        " ".join(operators(again)).replace("DequantizeLinear", "DQ").replace("QuantizeLinear", "Q")
    )
    assert steps == "Q DQ Reshape Q DQ DQ MatMul DQ Add Relu Q DQ Flatten Q DQ Q DQ"


def test_integer_inputs_and_outputs(tmp_path):
    s = Sketch(rows=8)
    x = s.DequantizeLinear(s.input(6, lo=0, hi=255, dtype=np.uint8), 0.02, np.uint8(128))
    y = s.QuantizeLinear(s.Gemm(x, s.DequantizeLinear(codes(s, 6, 3), 0.0103)), 0.05, np.int8(3))
    moved = s.DequantizeLinear(s.Reshape(y, [0, 3, 1]), 0.05, np.int8(3))
    path, *_ = s.output(y, moved, s.DequantizeLinear(y, 0.1, np.int8(0))).write(tmp_path)
    written = onnx.load(converted(path))
    assert (written.graph.input, written.graph.output) == (
        s.model().graph.input,
        s.model().graph.output,
    )
    assert same_but_for_ties(reference(path, s.data), reference(written, s.data))


def test_blocks_and_scales_along_any_axis(tmp_path):
    s = Sketch(rows=4, opset=21)
    s.graph.initializer.append(
        helper.make_tensor("w", TensorProto.INT4, [7, 3], s.random.integers(-8, 8, 21))
    )
    blocked = s.DequantizeLinear("w", s.random.uniform(0.1, 1, (2, 3)), axis=0, block_size=4)
    by_input = s.DequantizeLinear(codes(s, 4, 3, 2), s.random.uniform(0.01, 0.1, 4), axis=0)
    x = s.input(4, 7)
    path, *_ = s.output(s.MatMul(x, blocked), s.ConvTranspose(x, by_input, group=2)).write(tmp_path)
    want = reference(path, s.data)
    assert sqnr_db(want, predict(path, s.data)) > 100
    assert sqnr_db(want, reference(converted(path), s.data)) > 100

"""What exporters leave around attention goes, and masks and norms keep their precision."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from support.builder import Sketch, reference
from support.command import predict, quantry, sqnr_db

KEYS, WIDTH, LOWEST = 6, 8, float(np.finfo(np.float32).min)
CAUSAL = np.tri(KEYS, dtype=bool)[None, None]
BOOL, FLOAT = TensorProto.BOOL, TensorProto.FLOAT
QUICK = ("--effort", "fast", "--threads", 1)


def heads(s, x):
    y = s.Reshape(s.MatMul(x, 2 * s.weights(WIDTH, WIDTH)), [1, KEYS, 2, -1])
    return s.Transpose(y, perm=[0, 2, 1, 3])


def attention(s, x, mask):
    """As torch's exporter writes scaled_dot_product_attention."""
    stack = s.Transpose(s.Reshape(heads(s, x), [2, KEYS, -1]), perm=[0, 2, 1])
    keys = s.Mul(s.Reshape(stack, [1, 2, -1, KEYS]), 0.9)
    weights = s.Softmax(s.Add(s.MatMul(s.Mul(heads(s, x), 0.9), keys), mask))
    y = s.MatMul(s.Where(s.IsNaN(weights), 0.0, weights), heads(s, x))
    return s.Add(x, s.Reshape(s.Transpose(y, perm=[0, 2, 1, 3]), [1, KEYS, WIDTH]))


def indexed(s, flags):
    positions = np.stack([np.zeros(KEYS, int), np.arange(KEYS)], -1)[None, None, None]
    return s.GatherND(s.Cast(flags, to=BOOL), positions)


def spread(s, flags):
    return s.Cast(s.Expand(s.Unsqueeze(flags, [1, 2]), [1, 1, KEYS, KEYS]), to=FLOAT)


def filled(s, flags):
    inverted = s.Sub(1.0, spread(s, flags))
    return s.Where(s.Cast(inverted, to=BOOL), LOWEST, inverted)


def summed(s, flags):
    causal = np.where(CAUSAL, 0, LOWEST)
    return s.Where(s.Equal(s.Add(causal, spread(s, flags)), 0.0), LOWEST, causal)


MASKS = {
    "chosen": lambda s, m: s.Where(s.And(np.ones((KEYS, 1), bool), indexed(s, m)), 0.0, LOWEST),
    "causal": lambda s, m: s.Where(s.And(CAUSAL, indexed(s, m)), 0.0, -np.inf),
    "multiplied": lambda s, m: s.Mul(s.Sub(1.0, spread(s, m)), LOWEST),
    "filled": filled,
    "summed": summed,
}


def encoder(mask):
    s = Sketch(batch=1, rows=32)
    x, flags = s.input(KEYS, WIDTH), s.input(KEYS, lo=0, hi=2, dtype=np.int64)
    s.data[flags][:, 0] = 1
    shared = mask(s, flags)
    return s.output(attention(s, attention(s, x, shared), shared))


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_guard_stays_in_float_only_where_a_row_can_be_all_infinite(tmp_path):
    for mask, guards in ("chosen", 0), ("causal", 2):
        s = encoder(MASKS[mask])
        s.data["in1"][::2, 0] = 0
        model, *_ = s.write(tmp_path)
        quantry("convert", model, "-o", tmp_path / "f.onnx", "-o", tmp_path / "f.tflite")
        left = operators(tmp_path / "f.onnx")
        assert (left.count("IsNaN"), left.count("GatherND"), left.count("Transpose")) == (
            guards,
            0,
            8,
        )
        want = reference(model, s.data)
        assert sqnr_db(want, reference(tmp_path / "f.onnx", s.data)) > 100
        assert sqnr_db(want, predict(tmp_path / "f.tflite", s.data)) > 100


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_becomes_a_choice_that_is_no_deeper_than_it_must_be(tmp_path, mask):
    s = encoder(MASKS[mask])
    model, *data = s.write(tmp_path)
    files = "-o", tmp_path / "q.onnx", "-o", tmp_path / "q.tflite"
    quantry("ptq", model, *data, *QUICK, "--target", "ethos-u85", "--bits", "w8a16", *files)
    left = operators(tmp_path / "q.onnx")
    assert (left.count("Where"), left.count("Cast")) == (2, 1)
    assert not {"IsNaN", "And", "Equal", "Expand", "Sub"} & set(left)
    graph = onnx.load(tmp_path / "q.onnx").graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    scales = [constants[n.input[1]] for n in graph.node if n.op_type == "QuantizeLinear"]
    assert max(scales) * 2**15 < 500  # the scores reach 50
    want = reference(model, s.data)
    assert sqnr_db(want, reference(tmp_path / "q.onnx", s.data)) > 30
    assert sqnr_db(want, predict(tmp_path / "q.tflite", s.data)) > 30


def test_a_length_is_not_taken_for_a_flag(tmp_path):
    s = Sketch(batch=1, rows=32)
    x, length = s.input(KEYS, WIDTH), s.input(1, lo=1, hi=KEYS + 1, dtype=np.int64)
    mask = s.Where(s.Less(np.arange(KEYS) + 0.5, s.Cast(length, to=FLOAT)), 0.0, LOWEST)
    model, *data = s.output(attention(s, x, mask)).write(tmp_path)
    quantry("ptq", model, *data, *QUICK, "--bits", "w8a16", "-o", tmp_path / "q.onnx")
    assert sqnr_db(reference(model, s.data), reference(tmp_path / "q.onnx", s.data)) > 30


def test_a_row_that_is_masked_throughout_does_not_spoil_the_others(tmp_path):
    s = encoder(MASKS["causal"])
    s.data["in1"][:] = np.arange(KEYS) >= 2  # padded on the left
    model, *data = s.write(tmp_path)
    quantry("ptq", model, *data, *QUICK, "--bits", "w8a16", "-o", tmp_path / "q.onnx")
    (want,), (got,) = (reference(path, s.data).values() for path in (model, tmp_path / "q.onnx"))
    assert sqnr_db(want[:, 2:], got[:, 2:]) > 30


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization"])
def test_a_decomposed_norm_keeps_quiet_rows_beside_an_outlier(tmp_path, norm):
    """The rows that are scored are 300 times quieter than the outlier. On a 16-bit grid with room
    to spare, that leaves them a step of 1/50 of their spread, or 45 dB."""
    s = Sketch(batch=1, rows=16, opset=23)
    x = s.input(8, 64, lo=-1.7, hi=1.7)
    s.data[x][:, 0, 5] = 300
    model, *data = s.output(getattr(s, norm)(x, s.random.uniform(0.5, 2, 64))).write(tmp_path)
    output = tmp_path / "q.tflite"
    quantry("ptq", model, *data, *QUICK, "--target", "litert", "--bits", "w8a16", "-o", output)
    (want,), (got,) = reference(model, s.data).values(), predict(output, s.data).values()
    assert sqnr_db(want[:, 1:], got[:, 1:]) > 38


def test_a_decomposed_norm_is_wide_only_inside(tmp_path):
    s = Sketch(batch=1, rows=16)
    x = s.input(8, 64)
    model, *data = s.output(s.LayerNormalization(x, s.random.uniform(0.5, 2, 64))).write(tmp_path)
    result = quantry("ptq", model, *data, *QUICK, "--target", "litert", "-o", tmp_path / "q.onnx")
    graph = onnx.load(tmp_path / "q.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    first, *inside, last = (types[n.input[2]] for n in graph.node if n.op_type == "QuantizeLinear")
    assert (first, set(inside), last) == (TensorProto.INT8, {TensorProto.INT16}, TensorProto.INT8)
    assert result["sqnr_db"] > 38

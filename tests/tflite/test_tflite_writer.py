"""What Quantry writes, run by LiteRT: beside the QDQ file of the same run, and the float model."""

import subprocess
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from support.builder import Sketch, reference
from support.command import attempt, predict, quantry, refusal, sqnr_db
from support.litert import LiteRT, operators, unpack
from support.program import VALID, Program, options

QUICK = "--effort", "fast", "--threads", 1
GRAPHS = []


def graph(*expected, floats=True):
    """Registers a model, perhaps with the operators of its int8 file, reshapes aside."""
    return lambda build: GRAPHS.append(pytest.param(build, expected, floats, id=build.__name__))


def channels_last(s, x):
    return s.Transpose(x, perm=[0, 2, 3, 1])


@graph("CONV_2D", "PAD", "DEPTHWISE_CONV_2D", "CONV_2D", "MEAN", "FULLY_CONNECTED")
def classifier(s):
    x = s.Relu(s.norm(s.conv(s.input(3, 8, 8), 8, pads=[1] * 4)))
    x = s.Clip(s.conv(x, 16, group=8, pads=[1] * 4, strides=[2, 2]), 0.0, 6.0)
    return s.linear(s.Flatten(s.GlobalAveragePool(s.conv(x, 6, 1, group=2))), 5)


@graph("CONV_2D", "FULLY_CONNECTED")
def flatten_before_linear(s):
    return s.linear(s.Flatten(s.conv(s.input(3, 6, 5), 4)), 7)


@graph("CONV_2D", "ADD", "SOFTMAX")
def already_channels_last(s):
    x = s.input(6, 5, 4)
    y = s.conv(s.Transpose(x, perm=[0, 3, 1, 2]), 4, pads=[1] * 4)
    return s.Softmax(s.Add(channels_last(s, y), x))


@graph("CONV_2D", "CONV_2D", "CONCATENATION")
def detector_heads(s):
    x = s.input(3, 6, 5)
    heads = (channels_last(s, s.conv(x, 8, kernel)) for kernel in (1, 3))
    return s.Concat(*(s.Reshape(head, [0, -1, 4]) for head in heads), axis=1)


@graph("PAD", "CONV_2D", "SLICE", "CONV_2D", "ADD")
def causal_in_one_dimension(s):
    x = s.conv(s.input(4, 12), 6, pads=[4, 4], dilations=[2])
    x = s.Relu(s.norm(s.Slice(x, [0], [-4], [2])))
    return s.Add(x, s.conv(x, 6, 1))


@graph()
def pools(s):
    x = s.conv(s.input(2, 10, 9), 3, 1)
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    yield s.MaxPool(x, pads=[1] * 4, **window)
    yield s.MaxPool(x, ceil_mode=1, **window)
    yield s.AveragePool(x, pads=[1] * 4, **window)
    yield s.AveragePool(x, pads=[1] * 4, count_include_pad=1, **window)
    yield s.AveragePool(x, auto_pad="SAME_UPPER", **window)
    yield s.AveragePool(x, pads=[1] * 4, count_include_pad=1, ceil_mode=1, **window)
    yield s.AveragePool(x, pads=[1] * 4, kernel_shape=[2, 2])
    yield s.MaxPool(s.input(2, 9), kernel_shape=[2], strides=[2])


@graph()
def transposed_convs(s):
    x = s.input(4, 4, 5)
    up = {"transposed": True, "strides": [2, 2]}
    yield s.Relu(s.conv(x, 3, 2, **up))
    yield s.conv(x, 3, 4, pads=[1] * 4, **up)
    yield s.Relu(s.conv(x, 3, 3, pads=[1] * 4, output_padding=[1, 1], **up))
    yield s.conv(x, 6, 3, group=2, dilations=[2, 1], **up)
    yield s.conv(x, 2, 1, output_padding=[1, 0], **up)
    yield s.conv(s.input(3, 6), 2, 3, transposed=True, strides=[3], pads=[1, 0])


@graph()
def resizes(s):
    x = s.conv(s.input(2, 4, 5), 3, 1)
    for mode, coordinates, rounding in (
        ("nearest", "asymmetric", "floor"),
        ("nearest", "half_pixel", "round_prefer_floor"),
        ("linear", "pytorch_half_pixel", "floor"),
        ("linear", "align_corners", "floor"),
    ):
        how = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        yield s.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode=mode, **how)


@graph()
def moves(s):
    x = s.conv(s.input(2, 4, 6), 8, 1)
    yield from (s.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield s.SpaceToDepth(x, blocksize=2)
    for mode in "constant", "reflect", "edge":
        yield s.Pad(x, [0, 0, 2, 0, 0, 0, 1, 3], mode=mode)
    yield s.Pad(x, [0, 1, -1, 0, 0, 0, 0, 1], 0.5)
    yield s.Slice(x, [-1, 1], [-99, 99], [3, 1], [-1, 3])
    yield from s.Split(x, [3, 5], axis=1, outputs=2)
    yield s.Gather(x, [5, 0, 1, 2, -1], axis=3)
    yield s.Tile(x, [1, 1, 2, 1])
    yield s.Expand(s.GlobalMaxPool(x), [1, 1, 70, 2])
    shuffled = s.Transpose(s.Reshape(x, [0, 2, 4, 4, 6]), perm=[0, 2, 1, 3, 4])
    yield s.conv(s.Reshape(shuffled, [0, 8, 4, 6]), 2, 1)


@graph("CONV_2D", "DEPTH_TO_SPACE")
def pixel_shuffle(s):
    return s.DepthToSpace(s.Relu(s.conv(s.input(2, 6, 7), 12)), blocksize=2, mode="CRD")


@graph()
def long_strides(s):
    return s.conv(s.input(3, 16, 20), 2, 7, strides=[4, 4], pads=[3] * 4)


@graph()
def constant_indices(s):
    x = s.input(4, 6)
    yield s.ScatterND(x, [[0, 2], [0, 0]], s.Squeeze(s.input(2, 6), [0]))
    yield s.GatherElements(x, s.random.integers(-6, 6, (1, 4, 90)), axis=2)


@graph()
def activations(s):
    x = s.conv(s.input(2, 6, 6, lo=-3, hi=3), 4, 1)
    yield from (s.Sigmoid(x), s.Tanh(x), s.HardSwish(x), s.HardSigmoid(x), s.LeakyRelu(x))
    yield from (s.Elu(x), s.Abs(x), s.Neg(x), s.Exp(s.Tanh(x)), s.Mul(x, s.Sigmoid(x)))
    yield from (s.Clip(x, -1.0, 1.0), s.Clip(x, 0.0, 1.5), s.Clip(x, -0.5, 2.0))
    yield s.PRelu(x, s.random.uniform(0, 0.5, (4, 1, 1)))
    yield from (s.Softmax(x, axis=1), s.LogSoftmax(x, axis=2))


@graph(floats=False)
def functions_without_a_kernel(s):
    x = s.conv(s.input(2, 6, 6), 4, 1)
    yield from (s.Erf(x), s.Softplus(x), s.Selu(x), s.Sin(x))
    yield s.Div(x, s.Add(s.Abs(x), 1.0))


@graph()
def arithmetic(s):
    x, y = s.conv(s.input(2, 5, 6), 4, 1), s.input(4, 1, 1)
    yield s.Relu(s.Sub(s.Mul(x, y), s.random.normal(size=(5, 6))))
    yield from (s.Max(x, y), s.Min(x, 0.25), s.Pow(x, 2.0), s.Sqrt(s.Add(s.Abs(x), 1.0)))
    yield from (
        s.ReduceSum(x, [2], keepdims=0),
        s.ReduceMax(x, axes=[1]),
        s.ReduceMean(x, axes=[3]),
    )


@graph()
def attention(s):
    x = s.LayerNormalization(s.input(6, 8), s.random.uniform(0.5, 1, 8), s.random.normal(size=8))
    query, key = (s.MatMul(x, s.weights(8, 8)) for _ in range(2))
    scores = s.Div(s.MatMul(query, s.Transpose(key, perm=[0, 2, 1])), 3.0)
    return s.MatMul(s.Softmax(scores), x)


@graph()
def instance_norm(s):
    x = s.conv(s.input(2, 6, 6), 4, 1)
    return s.InstanceNormalization(x, s.random.uniform(0.5, 1, 4), s.random.normal(size=4))


@graph()
def recurrent(s):
    x = s.Transpose(s.input(3, 5), perm=[1, 0, 2])
    for layer, gates, more in (
        (s.LSTM, 4, {}),
        (s.GRU, 3, {}),
        (s.GRU, 3, {"linear_before_reset": 1}),
    ):
        weights = s.weights(2, gates * 4, 5, fan_in=5), s.weights(2, gates * 4, 4, fan_in=4)
        bias = s.weights(2, gates * 8, fan_in=9)
        y, h = layer(x, *weights, bias, hidden_size=4, direction="bidirectional", outputs=2, **more)
        yield from (s.Transpose(y, perm=[2, 0, 1, 3]), s.Transpose(h, perm=[1, 0, 2]))


@graph()
def whole_sequences_with_lengths(s):
    x = s.Transpose(s.input(3, 5), perm=[1, 0, 2])
    weights = s.weights(1, 12, 5, fan_in=5), s.weights(1, 12, 4, fan_in=4)
    y = s.GRU(x, *weights, None, np.array([3], np.int32), hidden_size=4)
    return s.Transpose(y, perm=[2, 0, 1, 3])


@graph()
def windows_of_six_axes(s):
    x = s.input(4, 4, 3)
    tiles = s.Transpose(s.Reshape(x, [0, 2, 2, 2, 2, 3]), perm=[0, 1, 3, 2, 4, 5])
    yield s.Add(x, s.Reshape(s.Tanh(tiles), [0, 4, 4, 3]))
    yield s.Mul(tiles, s.random.uniform(0.5, 1, (2, 1, 1, 2, 3)))
    yield s.MatMul(tiles, s.Transpose(tiles, perm=[0, 1, 2, 3, 5, 4]))
    yield s.Slice(tiles, [1, -1], [2, -9], [1, 5], [1, -2])
    yield s.Pad(tiles, [0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2], 0.5)


@graph()
def comparisons(s):
    x, y = s.input(4, 6), s.input(1, 6, lo=-3, hi=3)
    yield s.Where(s.Greater(x, 0.0), x, s.Mul(x, 0.1))
    yield s.Where(s.Less(x, y), x, y)
    yield s.Where(s.GreaterOrEqual(0.25, x), x, 0.25)
    yield s.Where(s.Equal(x, x), x, y)


@graph()
def volumes(s):
    x = s.conv(s.input(2, 5, 4, 4), 4, (3, 2, 3), strides=[2, 1, 1], pads=[1, 0, 1, 2, 1, 1])
    return s.conv(s.Relu(s.norm(x)), 2, 2, group=2, dilations=[2, 1, 1])


@graph("QUANTIZE", "MUL", "CONV_2D")
def bytes_in(s):
    x = s.Cast(s.input(7, 6, 3, lo=0, hi=256, dtype=np.uint8), to=onnx.TensorProto.FLOAT)
    return s.conv(s.Transpose(s.Mul(x, 1 / 255), perm=[0, 3, 1, 2]), 4)


@graph("GATHER", "FULLY_CONNECTED")
def embedding(s):
    x = s.Gather(s.weights(20, 6), s.input(5, lo=0, hi=20, dtype=np.int64))
    return s.MatMul(x, s.weights(6, 3, fan_in=6))


def sketch(build):
    s = Sketch(rows=16, batch=1)
    results = build(s)
    return s.output(*([results] if isinstance(results, str) else results))


def channels_first(outputs, like):
    def turn(array, shape):
        return array if array.shape == shape else np.moveaxis(array, -1, 1)

    return {name: turn(outputs[name], like[name].shape) for name in like}


def in_litert(path, s):
    litert = LiteRT(path)
    return channels_first(litert.predict(litert.encode(s.data)), reference(s.model(), s.data))


@pytest.mark.parametrize("bits", ["w8a8", "w8a16"])
@pytest.mark.parametrize(("build", "expected", "floats"), GRAPHS)
def test_an_integer_file_is_the_model_that_was_fitted(tmp_path, build, expected, floats, bits):
    s, out, qdq = sketch(build), tmp_path / "q.tflite", tmp_path / "q.onnx"
    quantry(
        "ptq",
        *s.write(tmp_path),
        *QUICK,
        "--target",
        "litert",
        "--bits",
        bits,
        "-o",
        out,
        "-o",
        qdq,
    )
    litert = LiteRT(out)
    assert not [t["name"] for t in litert.tensors if t["dtype"] == np.float32]
    if expected and bits == "w8a8":
        assert sorted(name for name in operators(out) if name != "RESHAPE") == sorted(expected)

    real, fitted, got = reference(s.model(), s.data), reference(qdq, s.data), in_litert(out, s)
    for name in real:
        assert sqnr_db(real[name], got[name]) > min(sqnr_db(real[name], fitted[name]) - 3, 40), name
        assert sqnr_db(real[name], got[name]) > 20, name

    codes = litert.encode(s.data)
    plain = build.__name__ == "embedding"
    ours = predict(out, codes, "--threads", 1, *([] if plain else ["--codes"]))
    np.testing.assert_equal(ours, litert.predict(codes))


@pytest.mark.parametrize(("build", "expected", "floats"), [g for g in GRAPHS if g.values[2]])
def test_a_float_model_goes_there_and_back(tmp_path, build, expected, floats):
    s, out, back = sketch(build), tmp_path / "f.tflite", tmp_path / "back.onnx"
    quantry("convert", s.write(tmp_path)[0], "-o", out)
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 100
    quantry("convert", out, "-o", back)
    litert = LiteRT(out)
    data = litert.encode(s.data)
    assert sqnr_db(litert.predict(data), reference(back, data)) > 100


def test_a_norm_at_16_bits_serves_quiet_rows_beside_loud_ones(tmp_path):
    s, out = Sketch(rows=16, batch=1), tmp_path / "q.tflite"
    s.output(s.LayerNormalization(s.input(6, 32), np.ones(32)))
    s.data["in0"] *= np.geomspace(1, 20, 6, dtype=np.float32)[:, None]
    quantry("ptq", *s.write(tmp_path), *QUICK, "--target", "litert", "--bits", "w8a16", "-o", out)
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 40


@pytest.fixture
def small(tmp_path):
    s = sketch(GRAPHS[0].values[0])
    return s, ("ptq", *s.write(tmp_path), *QUICK)


def activation_scales(path):
    model = onnx.load(path)
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    return {float(constants[n.input[1]]) for n in model.graph.node if n.op_type == "QuantizeLinear"}


@pytest.mark.parametrize(
    ("target", "bits"), [("litert", "w4a8"), ("qnn-htp", "w8a8"), ("neutron-c", "w8a8")]
)
def test_every_scale_is_kept_and_convert_gives_the_same_outputs(tmp_path, small, target, bits):
    (s, ptq), out, qdq = small, tmp_path / "q.tflite", tmp_path / "q.onnx"
    quantry(*ptq, "--target", target, "--bits", bits, "-o", out, "-o", qdq)
    assert activation_scales(qdq) <= {t["quantization"][0] for t in LiteRT(out).tensors}
    assert quantry("convert", qdq, "-o", tmp_path / "c.tflite")["warnings"] == []
    np.testing.assert_equal(in_litert(tmp_path / "c.tflite", s), in_litert(out, s))


def test_convert_says_where_it_requantizes(tmp_path):
    s = Sketch(rows=16)
    x = s.conv(s.input(8, 5, 6), 4)
    s.output(s.Sigmoid(s.conv(x, 3, 1), name="gate"))
    qdq, out = tmp_path / "q.onnx", tmp_path / "q.tflite"
    quantry("ptq", *s.write(tmp_path), *QUICK, "--target", "neutron-c", "-o", qdq)
    warnings = quantry("convert", qdq, "-o", out)["warnings"]
    assert any("'gate'" in line for line in warnings), warnings
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 35


@pytest.mark.parametrize("kind", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_another_tools_file_converts(tmp_path, kind):
    s, qdq, out = Sketch(rows=16, batch=1), tmp_path / "q.onnx", tmp_path / "q.tflite"
    x = s.Relu(s.conv(s.input(3, 6, 7), 4, name="stem"))
    x = s.Concat(x, s.Sigmoid(s.conv(x, 2, 1)), axis=1, name="join")
    s.output(s.Softmax(s.linear(s.Flatten(x), 5)))
    samples = ({"in0": sample[None]} for sample in s.data["in0"])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    types = {"activation_type": kind, "weight_type": kind}
    quantization.quantize_static(s.write(tmp_path)[0], qdq, reader, **types)
    warnings = " ".join(quantry("convert", qdq, "-o", out)["warnings"])
    assert "'join'" in warnings
    assert ("'stem'" in warnings) == (kind == quantization.QuantType.QUInt8)
    assert sqnr_db(reference(qdq, s.data), in_litert(out, s)) > 30


def quantized_linear(s, between=lambda codes: codes):
    def pair(x, scale):
        step = np.float32(scale), np.uint8(128)
        return s.DequantizeLinear(between(s.QuantizeLinear(x, *step)), *step)

    codes = s.random.integers(-127, 128, (4, 8), np.int8)
    weight = s.DequantizeLinear(codes, np.float32(0.004), np.int8(0))
    return pair(s.Gemm(pair(s.input(8), 1 / 128), weight, transB=1), 0.02)


def test_a_cast_of_codes_to_their_own_type_is_nothing(tmp_path):
    s, out = Sketch(rows=16, batch=1), tmp_path / "q.tflite"
    s.output(quantized_linear(s, lambda codes: s.Cast(codes, to=onnx.TensorProto.UINT8)))
    quantry("convert", s.write(tmp_path)[0], "-o", out)
    assert operators(out) == ["FULLY_CONNECTED"]
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 35


@pytest.mark.parametrize("last", ["Softmax", "Sigmoid", "Tanh", "LogSoftmax"])
def test_a_last_function_in_float_gets_its_fixed_grid(tmp_path, last):
    s, out = Sketch(rows=16, batch=1), tmp_path / "q.tflite"
    s.output(s.Flatten(getattr(s, last)(quantized_linear(s), name="last")))
    (warning,) = quantry("convert", s.write(tmp_path)[0], "-o", out)["warnings"]
    assert "'last'" in warning
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 30


def test_our_own_norm_converts_from_onnx_which_has_no_rsqrt(tmp_path):
    s, qdq, out = Sketch(rows=16, batch=1), tmp_path / "q.onnx", tmp_path / "q.tflite"
    s.output(s.LayerNormalization(s.input(6, 32), np.ones(32)))
    quantry("ptq", *s.write(tmp_path), *QUICK, "--target", "litert", "-o", qdq)
    quantry("convert", qdq, "-o", out)
    assert "RSQRT" in operators(out)
    assert sqnr_db(reference(qdq, s.data), in_litert(out, s)) > 30


@pytest.mark.parametrize("seed", range(6))
def test_any_deep_transpose_is_written_in_steps_of_five_axes(tmp_path, seed):
    s, out = Sketch(rows=2, batch=1, seed=seed), tmp_path / "f.tflite"
    x = s.input(*s.random.choice([1, 2, 2, 2, 3, 3], 7).tolist())
    s.output(s.Transpose(x, perm=[0, *(1 + s.random.permutation(7))]))
    quantry("convert", s.write(tmp_path)[0], "-o", out)
    main = unpack(out).subgraphs[0]
    for name, op in zip(operators(out), main.operators, strict=True):
        assert name == "RESHAPE" or len(main.tensors[op.inputs[0]].shape) <= 5
    np.testing.assert_equal(in_litert(out, s), reference(s.model(), s.data))


@pytest.mark.parametrize("rectified", [0, 1])
def test_each_part_of_a_split_keeps_a_grid_of_its_own(tmp_path, rectified):
    """Here that grid is all that is left of a ReLU."""

    def pair(x, scale, zero):
        step = np.float32(scale), np.int8(zero)
        return s.DequantizeLinear(s.QuantizeLinear(x, *step), *step)

    s, out = Sketch(rows=16, batch=1), tmp_path / "q.tflite"
    parts = s.Split(pair(s.input(8), 1 / 128, 0), [4, 4], axis=1, outputs=2)
    total = s.Add(pair(parts[1 - rectified], 1 / 128, 0), pair(parts[rectified], 1 / 256, -128))
    s.output(pair(total, 1 / 64, 0))
    quantry("convert", s.write(tmp_path)[0], "-o", out)
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 30


def test_float_ends_convert_to_integer_ones(tmp_path, small):
    ends, out, direct = (tmp_path / f"{name}.tflite" for name in ("ends", "out", "direct"))
    quantry(*small[1], "--io", "float", "-o", ends)
    quantry(*small[1], "-o", direct)
    quantry("convert", ends, "-o", out)
    assert operators(out) == operators(direct)
    np.testing.assert_equal(in_litert(out, small[0]), in_litert(direct, small[0]))


def test_a_model_exported_with_a_batch_gets_a_batch_of_one(tmp_path):
    s, out = Sketch(rows=16, batch=4), tmp_path / "q.tflite"
    s.output(s.linear(s.Flatten(s.conv(s.input(3, 6, 7), 4)), 5))
    quantry("ptq", *s.write(tmp_path), *QUICK, "-o", out)
    assert list(LiteRT(out).inputs[0]["shape"]) == [1, 6, 7, 3]
    assert sqnr_db(reference(s.model(), s.data), in_litert(out, s)) > 30


def test_reported_scores_are_the_files_own(tmp_path, small):
    (s, ptq), out = small, tmp_path / "q.tflite"
    result = quantry(*ptq, "--target", "litert", "--eval", tmp_path / "data.npz", "-o", out)
    measured = sqnr_db(reference(s.model(), s.data), in_litert(out, s))
    assert result["sqnr_db"] == pytest.approx(measured, abs=0.01)
    again = quantry(
        "eval", out, "--data", tmp_path / "data.npz", "--against", tmp_path / "float.onnx"
    )
    assert again["sqnr_db"] == pytest.approx(measured, abs=0.01)


def test_float_ends_and_the_signature(tmp_path, small):
    (s, ptq), out = small, tmp_path / "q.tflite"
    quantry(*ptq, "--target", "litert", "--io", "float", "-o", out)
    assert operators(out)[0] == "QUANTIZE" and operators(out)[-1] == "DEQUANTIZE"
    litert = LiteRT(out)
    pictures = litert.encode(s.data)
    answer = litert.interpreter.get_signature_runner("serving_default")(in0=pictures["in0"][:1])
    ours = predict(out, pictures)
    np.testing.assert_equal(answer, {name: array[:1] for name, array in ours.items()})
    assert list(answer) == [s.graph.output[0].name]


@pytest.mark.parametrize(
    ("bits", "versions"),
    [
        ("w8a8", {"CONV_2D": 6, "DEPTHWISE_CONV_2D": 3, "PAD": 2, "MEAN": 2, "FULLY_CONNECTED": 4}),
        (
            "w8a16",
            {"CONV_2D": 6, "DEPTHWISE_CONV_2D": 5, "PAD": 3, "MEAN": 3, "FULLY_CONNECTED": 7},
        ),
    ],
)
def test_operator_versions_follow_litert(tmp_path, small, bits, versions):
    out = tmp_path / "q.tflite"
    quantry(*small[1], "--target", "litert", "--bits", bits, "-o", out)
    model = unpack(out)
    written = [model.operatorCodes[op.opcodeIndex].version for op in model.subgraphs[0].operators]
    assert dict(zip(operators(out), written, strict=True)) == {**versions, "RESHAPE": 1}


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c"), ("c++", "c++")])
def test_a_header_holds_the_same_bytes_aligned(tmp_path, small, compiler, language):
    out, program = tmp_path / "q.tflite", tmp_path / "print"
    quantry(*small[1], "--target", "cortex-m", "-o", out, "-o", tmp_path / "2 nets-v1.h")
    source = """
        #include <stdio.h>
        #include "2 nets-v1.h"
        int main(void) {
            fwrite(model_2_nets_v1_tflite, 1, model_2_nets_v1_tflite_len, stdout);
            return (size_t)model_2_nets_v1_tflite % 16;
        }"""
    flags = "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{tmp_path}", "-x", language
    subprocess.run([compiler, *flags, "-", "-o", program], input=source.encode(), check=True)
    assert subprocess.run([program], capture_output=True, check=True).stdout == out.read_bytes()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda s, x: s.CumSum(x, 2, name="odd"), "no TFLite operator"),
        (lambda s, x: s.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2], name="odd"), "dilation"),
        (lambda s, x: s.Resize(x, None, [1.0, 1, 2, 2], mode="cubic", name="odd"), "bilinearly"),
    ],
)
def test_what_cannot_be_expressed_is_refused_before_training(tmp_path, build, cause):
    s, out = Sketch(), tmp_path / "q.tflite"
    s.output(build(s, s.conv(s.input(2, 6, 6), 3)))
    process = attempt("qat", *s.write(tmp_path), "--steps", 10**9, "-o", out, timeout=60)
    assert process.returncode == 2 and "'odd'" in process.stderr and cause in process.stderr
    assert not out.exists()


def test_a_node_left_in_float_is_refused(tmp_path):
    s, recipe = Sketch(), tmp_path / "recipe.yaml"
    s.output(s.conv(s.conv(s.input(2, 6, 6), 3, name="precise"), 2))
    recipe.write_text("version: 1\nrules:\n  - names: precise\n    float: true\n")
    message = refusal("ptq", *s.write(tmp_path), "--recipe", recipe, "-o", tmp_path / "q.tflite")
    assert "'precise'" in message and "float" in message


def keras_like(dtype):
    p = Program(dtype, rows=32)
    x = p.conv(p.input(8, 8, 3), 6, stride=2, fusedActivationFunction=1)
    x = p.ADD(x, p.conv(x, 6), table=options("Add"), reach=8)
    x = p.RESHAPE(x, [-1, 96], like=x)
    return p.output(p.FULLY_CONNECTED(x, *p.parameters(x, 5, 96), table=options("FullyConnected")))


def test_a_float_file_trains_and_goes_to_any_format(tmp_path):
    p, out, qdq = keras_like(np.float32), tmp_path / "q.tflite", tmp_path / "q.onnx"
    model = p.write(tmp_path / "keras.tflite")
    np.savez(tmp_path / "data.npz", **p.data)
    quantry(
        "qat", model, "--data", tmp_path / "data.npz", *QUICK, "--steps", 5, "-o", out, "-o", qdq
    )
    assert operators(out) == operators(model)
    assert [n.op_type for n in onnx.load(qdq).graph.node].count("Transpose") == 1
    want, litert = LiteRT(model).predict(p.data), LiteRT(out)
    assert sqnr_db(want, litert.predict(litert.encode(p.data))) > 25
    assert sqnr_db(want, reference(qdq, p.data)) > 25


@pytest.mark.parametrize("line", ["wide", "tall", None])
def test_dilation_by_batches_is_read_as_one_convolution(tmp_path, line):
    """TensorFlow spells a dilated Conv1D so, and a Conv2D that its converter fails to fuse."""
    p, out = Program(np.float32), tmp_path / "out.tflite"
    how = {"padding": VALID, "fusedActivationFunction": 1}
    if line:
        x = p.SPACE_TO_BATCH_ND(p.input(15, 6), [2], [[4, 1]])
        x = p.RESHAPE(x, [2, 1, 10, 6] if line == "wide" else [2, 10, 1, 6])
        weights = p.parameters(x, 8, *((1, 3) if line == "wide" else (3, 1)), 6)
        x = p.CONV_2D(x, *weights, table=options("Conv2D", strideH=1, strideW=1, **how))
        y = p.BATCH_TO_SPACE_ND(p.RESHAPE(x, [2, 8, 8]), [2], [[0, 1]])
    else:
        x = p.SPACE_TO_BATCH_ND(p.input(7, 8, 3), [2, 3], [[2, 3], [3, 4]])
        y = p.BATCH_TO_SPACE_ND(p.conv(x, 4, width=3, **how), [2, 3], [[0, 1], [0, 1]])
    model = p.output(y).write(tmp_path / "keras.tflite")
    quantry("convert", model, "-o", out)
    assert set(operators(out)) <= {"PAD", "RESHAPE", "CONV_2D"}
    assert sqnr_db(LiteRT(model).predict(p.data), LiteRT(out).predict(p.data)) > 100


def test_an_integer_file_goes_to_onnx_and_to_itself(tmp_path):
    p, out, qdq = keras_like(np.int8), tmp_path / "q.tflite", tmp_path / "q.onnx"
    model = p.write(tmp_path / "keras.tflite")
    quantry("convert", model, "-o", out, "-o", qdq)
    want = LiteRT(model).predict(p.data)
    np.testing.assert_equal(LiteRT(out).predict(p.data), want)
    assert sqnr_db(LiteRT(model).run(p.data), reference(qdq, p.data)) > 30


@pytest.mark.parametrize("name", ["classifier", "moves", "attention", "causal_in_one_dimension"])
def test_a_dump_has_every_tensor_as_the_device_holds_it(tmp_path, name):
    s, out = sketch(next(g for g in GRAPHS if g.id == name).values[0]), tmp_path / "q.tflite"
    quantry("ptq", *s.write(tmp_path), *QUICK, "--target", "litert", "-o", out)
    litert, main = LiteRT(out, keep_tensors=True), unpack(out).subgraphs[0]
    computed = {*main.inputs, *(index for op in main.operators for index in op.outputs)}
    codes = litert.encode(s.data)
    want = litert.run(codes, [t for t in litert.tensors if t["index"] in computed])
    predict(out, codes, "--codes", "--dump", tmp_path / "dump.npz")
    with np.load(tmp_path / "dump.npz") as dump:
        assert set(dump) == set(want)
        for tensor, array in want.items():
            np.testing.assert_array_equal(dump[tensor].reshape(array.shape), array, strict=True)
            assert dump[tensor].shape[-1] == array.shape[-1]

"""A model's own scaler, spectrogram and box decoding: in float, or taken apart."""

import numpy as np
import onnx
import pytest

from support.builder import Sketch, reference
from support.command import predict, quantry, refusal, sqnr_db
from support.litert import LiteRT


def scaler():
    s = Sketch(batch=1, rows=128)
    x, mean, std = s.input(6), [0, 20, 100, 1000, 0, 50.0], [0.01, 1, 30, 300, 0.2, 5]
    s.data[x] = (s.data[x] * std + mean).astype(np.float32)
    return s.output(s.linear(s.Relu(s.linear(s.Div(s.Sub(x, mean), std), 16)), 2))


def spectrogram():
    s = Sketch(batch=1, rows=128)
    x = s.input(4, 32)
    s.data[x] *= np.geomspace(1e-3, 1, 128, dtype=np.float32)[:, None, None]
    angles = 2 * np.pi * np.outer(np.arange(32), np.arange(1, 13)) / 32
    real, imaginary = (s.MatMul(x, wave(angles)) for wave in (np.cos, np.sin))
    power = s.Add(s.Mul(real, real), s.Mul(imaginary, imaginary))
    bands = s.Log(s.Add(s.MatMul(power, s.random.uniform(0, 1, (12, 8))), 1e-9))
    return s.output(s.MatMul(s.Relu(s.MatMul(bands, s.weights(8, 16))), s.weights(16, 4)))


def detector():
    """Two levels, each with boxes in pixels beside scores, as YOLOv5 has."""
    s = Sketch(batch=1, rows=64)
    x, levels = s.conv(s.input(3, 8, 8), 8), []
    for stride in 1, 2:
        boxes, scores = (
            s.Sigmoid(s.Transpose(s.conv(x, n, 1, strides=[stride] * 2), perm=[0, 2, 3, 1]))
            for n in (4, 3)
        )
        levels.append(s.Reshape(s.Concat(s.Mul(boxes, 640.0), scores, axis=3), [1, -1, 7]))
    return s.output(s.Concat(*levels, axis=1))


def worst_column(s, got):
    (want,), (got,) = reference(s.model(), s.data).values(), got.values()
    return min(sqnr_db(want[..., i], got[..., i]) for i in range(want.shape[-1]))


@pytest.mark.parametrize("build", [scaler, spectrogram, detector])
def test_an_end_that_no_grid_suits_stays_float(tmp_path, build):
    s, path = build(), tmp_path / "q.onnx"
    job = "ptq", *s.write(tmp_path)
    quantry(*job, "-o", path, "--without", "float-ends")
    assert worst_column(s, reference(path, s.data)) < 15

    result = quantry(*job, "-o", path, "--save-recipe", tmp_path / "recipe.yaml")
    assert sum("stays float" in line for line in result["warnings"]) == 1
    assert worst_column(s, reference(path, s.data)) > 22
    quantry(*job, "-o", path, "--effort", "fast", "--recipe", tmp_path / "recipe.yaml")
    assert worst_column(s, reference(path, s.data)) > 22

    lite = [*job, "--target", "litert", "-o", tmp_path / "q.tflite"]
    assert any("--io float" in line for line in quantry(*lite)["warnings"])
    quantry(*lite, "--io", "float")
    board = LiteRT(tmp_path / "q.tflite")
    assert worst_column(s, board.predict(board.encode(s.data))) > 22


def test_a_ruinous_end_stays_float_though_the_rest_is_noisier(tmp_path):
    s = Sketch(batch=1, rows=128)
    x, spreads = s.input(6), np.array([1, 1, 1, 1, 1, 120], np.float32)
    s.data[x] *= spreads
    y = s.linear(s.Abs(s.Div(x, spreads)), 16)
    loud = np.array([1] * 15 + [900], np.float32)
    s.output(s.linear(s.Div(s.Abs(s.Mul(y, loud)), loud), 2))
    job = "ptq", *s.write(tmp_path), "--without", "equalization", "-o", tmp_path / "q.onnx"
    assert any("before the first layer" in line for line in quantry(*job)["warnings"])


def test_an_end_that_costs_little_is_quantized(tmp_path):
    s = Sketch(batch=1)
    s.output(s.linear(s.Tanh(s.Mul(s.input(6), [1, 1.2, 0.9, 1, 1.1, 0.8])), 4))
    assert not quantry("ptq", *s.write(tmp_path), "-o", tmp_path / "q.onnx")["warnings"]


def test_scikit_learns_scaler_is_read(tmp_path):
    s = Sketch()
    model = s.output(s.linear(s.Identity(s.input(3)), 2)).model()
    node = model.graph.node[0]
    how = {"domain": "ai.onnx.ml", "offset": [0.1, 0.2, -0.3], "scale": [2.0, 1.0, 0.5]}
    node.CopyFrom(onnx.helper.make_node("Scaler", node.input, node.output, **how))
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, tmp_path / "net.onnx")
    assert sqnr_db(reference(model, s.data), predict(tmp_path / "net.onnx", s.data)) > 100


def test_split_outputs_give_boxes_and_scores_a_grid_each(tmp_path):
    s, path = detector(), tmp_path / "q.tflite"
    quantry("ptq", *s.write(tmp_path), "--target", "ethos-u55", "--split-outputs", "-o", path)
    board = LiteRT(path)
    parts = list(board.predict(board.encode(s.data)).values())
    assert [part.shape[-1] for part in parts] == [4, 3]
    assert worst_column(s, {"joined": np.concatenate(parts, -1)}) > 30
    assert "no output" in refusal("ptq", *scaler().write(tmp_path), "--split-outputs", "-o", path)


@pytest.mark.parametrize("target", ["litert", "ethos-u55"])
def test_ports_can_be_unsigned_bytes(tmp_path, target):
    s, path = Sketch(batch=1), tmp_path / "q.tflite"
    s.output(s.linear(s.input(6), 4))
    job = "ptq", *s.write(tmp_path), "--target", target, "--io", "uint8", "-o", path
    quantry(*job)
    board = LiteRT(path)
    ports = board.interpreter.get_input_details() + board.interpreter.get_output_details()
    assert [port["dtype"] for port in ports] == [np.uint8] * 2
    got = board.predict(board.encode(s.data))
    assert worst_column(s, got) > 30 and sqnr_db(got, predict(path, s.data)) > 100
    assert "8-bit ports" in refusal(*job, "--bits", "w8a16")

"""A head that picks its best rows, as YOLOv10 and DETR do, in every format."""

import numpy as np
import pytest

from support.builder import Sketch, reference
from support.command import predict, quantry, sqnr_db
from support.litert import LiteRT, operators

ROWS, CLASSES, BEST = 64, 300, 10


def best_boxes():
    """Each result has a box, a score and the number of a class."""
    s = Sketch(rows=32, batch=1)
    x = s.input(ROWS, 16)
    boxes = s.MatMul(x, s.weights(4, 16).T)
    scores = s.Sigmoid(s.Add(s.MatMul(x, s.weights(CLASSES, 16).T), -3.0))
    top, at = s.TopK(s.Reshape(scores, [1, -1]), [BEST], outputs=2)
    row = s.Unsqueeze(s.Div(at, CLASSES), [2])
    kind = s.Cast(s.Unsqueeze(s.Mod(at, CLASSES), [2]), to=1)
    picked = s.GatherElements(boxes, s.Tile(row, [1, 1, 4]), axis=1)
    return s.output(s.Concat(picked, s.Unsqueeze(top, [2]), kind, axis=2))


def nearest_rows(want, got):
    distances = np.square(want[:, :, None] - got[:, None]).sum(-1)
    return np.take_along_axis(got, distances.argmin(2)[..., None], 1)


@pytest.mark.parametrize("suffix", ["onnx", "pt2", "tflite"])
def test_a_float_model_keeps_its_results(tmp_path, suffix):
    s, path = best_boxes(), tmp_path / f"copy.{suffix}"
    quantry("convert", s.write(tmp_path)[0], "-o", path)
    assert sqnr_db(reference(s.model(), s.data), predict(path, s.data)) > 100


def test_rows_that_swap_places_are_no_error_and_classes_stay_whole(tmp_path):
    s = best_boxes()
    job = *s.write(tmp_path), "--eval", tmp_path / "data.npz"
    result = quantry("ptq", *job, "-o", tmp_path / "q.onnx")
    (want,), (got,) = (reference(m, s.data).values() for m in (s.model(), tmp_path / "q.onnx"))
    assert (got[..., 5] == got[..., 5].round()).all() and got[..., 5].max() > 255
    assert result["sqnr_db"] == pytest.approx(sqnr_db(want, nearest_rows(want, got)), abs=3)
    assert result["sqnr_db"] > sqnr_db(want, got) + 6


def test_litert_runs_the_head(tmp_path):
    s, path = best_boxes(), tmp_path / "q.tflite"
    quantry("ptq", *s.write(tmp_path), "--target", "litert", "--io", "float", "-o", path)
    assert "TOPK_V2" in operators(path)
    (want,), (got,) = reference(s.model(), s.data).values(), LiteRT(path).run(s.data).values()
    assert np.median(np.abs(nearest_rows(want, got) - want).max(-1)) < 0.05
    assert sqnr_db(got, *predict(path, s.data).values()) > 60


def test_split_off_the_classes_stay_exact_beside_integer_ports(tmp_path):
    s, path = best_boxes(), tmp_path / "q.tflite"
    quantry("ptq", *s.write(tmp_path), "--target", "litert", "--split-outputs", "-o", path)
    litert = LiteRT(path)
    boxes, _, classes = litert.run(litert.encode(s.data)).values()
    (want,) = reference(s.model(), s.data).values()
    assert boxes.dtype == np.int8 and np.mean(classes[:, 0, 0] == want[:, 0, 5]) > 0.8


def test_classes_that_a_layer_makes_of_the_best_are_compared_in_their_places(tmp_path):
    s = Sketch(rows=64, batch=1)
    top, _ = s.TopK(s.linear(s.input(8), 32), [BEST], outputs=2)
    job = *s.output(s.linear(top, BEST)).write(tmp_path), "--eval", tmp_path / "data.npz"
    options = "--target", "generic", "--bits", "w4a4", "-o", tmp_path / "q.onnx"
    result = quantry("ptq", *job, *options)
    measured = sqnr_db(reference(s.model(), s.data), reference(tmp_path / "q.onnx", s.data))
    assert result["sqnr_db"] == pytest.approx(measured, abs=0.1)

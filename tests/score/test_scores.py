"""Reported scores against the same figures from ONNX Runtime and numpy."""

import numpy as np
import pytest

from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db
from support.fitting import classifier, fit


def test_the_scores_are_those_of_the_written_file(tmp_path):
    s = classifier(101)  # a last batch that is not full
    (floats,) = reference(s.model(), s.data).values()
    labels = np.where(np.arange(101) % 3, floats.argmax(1), 0)
    np.save(tmp_path / "y.npy", labels)
    fit(s, tmp_path, "ptq", "--target", "generic", "--bits", "w3a8", "--effort", "fast")
    (ours,) = reference(tmp_path / "q.onnx", s.data).values()
    data = ["--data", tmp_path / "data.npz", "--labels", tmp_path / "y.npy"]
    result = quantry("eval", tmp_path / "q.onnx", *data, "--against", tmp_path / "float.onnx")
    assert result["float_accuracy"] == pytest.approx((floats.argmax(1) == labels).mean())
    assert result["accuracy"] == pytest.approx((ours.argmax(1) == labels).mean(), abs=0.011)
    assert result["agreement"] == pytest.approx(
        (ours.argmax(1) == floats.argmax(1)).mean(), abs=0.011
    )
    assert result["sqnr_db"] == pytest.approx(sqnr_db(floats, ours), abs=0.05)


def test_a_segmenter_is_scored_by_pixel(tmp_path):
    s = Sketch(rows=5)
    scores = s.conv(s.input(2, 6, 7), 3, 1)
    labels = s.random.integers(0, 3, (5, 6, 7))
    np.save(tmp_path / "y.npy", labels)
    result = quantry("eval", *s.output(scores).write(tmp_path), "--labels", tmp_path / "y.npy")
    assert result["accuracy"] == pytest.approx((s.values(scores).argmax(1) == labels).mean())


def test_an_unrelated_float_model_is_refused(tmp_path):
    (tmp_path / "other").mkdir()
    s = Sketch()
    other, *_ = s.output(s.conv(s.input(3, 8, 8), 2)).write(tmp_path / "other")
    assert "made from" in refusal("eval", *classifier(8).write(tmp_path), "--against", other)


def test_what_a_relu_would_remove_is_no_error_of_the_tensor_before_it(tmp_path):
    """Half the sum lies below its range, which would leave 3 dB."""
    s = Sketch()
    total = s.Add(s.input(64), s.input(64), name="total")
    s.output(s.Add(s.Relu(total), s.Clip(total, 0.0, 1.0)))
    layers = fit(s, tmp_path, "ptq", "--layers")["layers"]
    (layer,) = (layer for layer in layers if layer["name"] == total)
    assert layer["sqnr_db"] > 35

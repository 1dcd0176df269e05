"""Calibration of layers whose channels are the last axis."""

import numpy as np
import pytest

from support.builder import Sketch
from support.fitting import fit, transformer

SPREAD = np.geomspace(0.03, 30, 64)
WIDEST = ["--target", "qnn-htp", "--bits", "w16a16"]


def perceptron(*shape):
    s = Sketch(batch=1)
    hidden = s.Relu(s.MatMul(s.input(*shape), s.weights(32, 64) * SPREAD))
    return s.output(s.MatMul(hidden, s.weights(64, 8) / SPREAD[:, None]))


def test_a_perceptron_fares_alike_on_rows_and_on_tokens(tmp_path):
    on_rows = fit(perceptron(32), tmp_path, "ptq")["db"]
    assert fit(perceptron(1, 32), tmp_path, "ptq")["db"] > on_rows - 1


def after_a_norm(gains, offsets):
    s = Sketch(batch=1)
    y = s.LayerNormalization(s.input(6, 64), gains, offsets)
    weight = s.weights(64, 8) / gains[:, None]
    return s.output(s.Add(s.MatMul(y, weight), -offsets @ weight))


@pytest.mark.parametrize("target", ["qnn-htp", "litert"])
@pytest.mark.parametrize("odd", ["gain", "offset"])
def test_a_norms_loud_channel_is_evened_out(tmp_path, target, odd):
    loud = np.where(np.arange(64) == 5, 60.0, 0.0)
    sketch = after_a_norm(1 + loud * (odd == "gain"), loud * (odd == "offset"))
    plain = fit(sketch, tmp_path, "ptq", "--target", target, "--without", "equalization")["db"]
    assert fit(sketch, tmp_path, "ptq", "--target", target)["db"] > plain + 6


def test_a_scale_passes_through_a_gate(tmp_path):
    s = Sketch(batch=1)
    x = s.input(6, 32)
    gated = s.Mul(
        s.Sigmoid(s.MatMul(x, s.weights(32, 64))), s.MatMul(x, s.weights(32, 64) * SPREAD)
    )
    s.output(s.MatMul(gated, s.weights(64, 8) / SPREAD[:, None]))
    plain = fit(s, tmp_path, "ptq", "--without", "equalization")["db"]
    assert fit(s, tmp_path, "ptq")["db"] > plain + 6


@pytest.mark.parametrize("pre_norm", [True, False])
def test_smoothing_keeps_the_function(tmp_path, pre_norm):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("version: 1\nrules:\n  - {ops: linear, smooth: both}\n")
    assert fit(transformer(pre_norm), tmp_path, "ptq", *WIDEST, "--recipe", recipe)["db"] > 45


def test_later_weights_make_up_for_earlier_ones(tmp_path):
    sketch, options = transformer(True, loud=1.0), ["--target", "qnn-htp", "--bits", "w4a16"]
    plain = fit(sketch, tmp_path, "ptq", *options, "--without", "compensation")["db"]
    assert fit(sketch, tmp_path, "ptq", *options)["db"] > plain + 2

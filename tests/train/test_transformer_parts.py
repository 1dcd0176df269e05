"""Training moves norms and embedding tables, and distils a language model by KL divergence."""

import numpy as np
import pytest

from support.builder import Sketch, reference
from support.command import quantry
from support.fitting import constants, fit

WORDS, WIDTH, TOKENS = 40, 16, 5
ONE_BATCH = ["--effort", "fast", "--keep", "last", "--no-shuffle", "--batch", 8]


def language_model(rows=8, tied=True, **changed):
    s = Sketch(rows=rows)
    parameters = {
        "table": s.random.normal(size=(WORDS, WIDTH)),
        "gain": s.random.uniform(0.5, 1.5, WIDTH),
        "offset": s.random.normal(0, 0.2, WIDTH),
    } | changed
    table = s.constant(parameters["table"])
    x = s.Gather(table, s.input(TOKENS, lo=0, hi=WORDS, dtype=np.int64))
    x = s.LayerNormalization(x, parameters["gain"], parameters["offset"])
    head = s.Transpose(table) if tied else s.weights(WIDTH, WORDS)
    return s.output(s.MatMul(x, head)), parameters


def outputs(model, data):
    return next(iter(reference(model, data).values())).astype(np.float64)


@pytest.mark.parametrize("tied", [False, True])
def test_a_step_moves_norm_and_table_down_their_gradients(tmp_path, tied):
    """In float, against differences of the loss in ONNX Runtime."""
    s, parameters = language_model(tied=tied)
    labels, rate = s.random.normal(size=(8, TOKENS, WORDS)), 0.01
    np.save(tmp_path / "y.npy", labels)
    (tmp_path / "float.yaml").write_text("version: 1\nrules: [{float: true}]\n")
    options = ["--labels", tmp_path / "y.npy", "--recipe", tmp_path / "float.yaml", "--loss", "mse"]
    fit(s, tmp_path, "qat", *ONE_BATCH, *options, "--optimizer", "sgd", "--lr", rate, "--steps", 1)
    written = constants(tmp_path / "q.onnx")

    def loss(name, value):
        moved = language_model(tied=tied, **{name: value})[0]
        return np.mean((outputs(moved.model(), s.data) - labels) ** 2)

    for index, (name, start) in enumerate(parameters.items()):
        grad = (start - written[f"k{index}"]) / rate
        way = 0.02 * grad / np.linalg.norm(grad)
        slope = (loss(name, start + way) - loss(name, start - way)) / 0.04
        assert np.linalg.norm(grad) == pytest.approx(slope, rel=0.02), name


@pytest.mark.parametrize("target", ["qnn-htp", "ethos-u85"])
def test_a_norm_learns_a_gain_and_an_offset_beyond_their_first_grids(tmp_path, target):
    """The second target decomposes the norm."""
    s = Sketch(rows=64)
    x = s.input(TOKENS, WIDTH)
    gain, offset = s.random.uniform(0.9, 1.1, WIDTH), s.random.normal(0, 0.02, WIDTH)
    s.output(s.LayerNormalization(x, gain, offset))
    wanted = outputs(s.model(), s.data) * np.linspace(0.5, 2, WIDTH) + np.linspace(-1, 1, WIDTH)
    np.save(tmp_path / "y.npy", wanted)
    options = [
        "--target",
        target,
        "--bits",
        "w8a16",
        "--labels",
        tmp_path / "y.npy",
        "--loss",
        "mse",
    ]
    fit(s, tmp_path, "qat", *ONE_BATCH, *options, "--ranges", "ema", "--lr", 0.03, "--steps", 400)
    assert np.mean((outputs(tmp_path / "q.onnx", s.data) - wanted) ** 2) < 0.01


def divergence(floats, ours):
    log_p, log_q = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in (floats, ours))
    return (np.exp(log_p) * (log_p - log_q)).sum(-1).mean()


def test_distillation_over_a_vocabulary_lowers_the_kl_divergence(tmp_path):
    s, _ = language_model(rows=256, tied=False)
    (tmp_path / "narrow.yaml").write_text("version: 1\nrules: [{bits: w3}]\n")
    options = ["--target", "generic", "--bits", "w8a16", "--recipe", tmp_path / "narrow.yaml"]
    options += ["--effort", "fast", "--keep", "last", "--batch", 256]
    floats = outputs(s.model(), s.data)
    still = fit(s, tmp_path, "qat", *options, "--steps", 1, "--lr", 0)
    before = divergence(floats, outputs(tmp_path / "q.onnx", s.data))
    assert still["curve"][-1]["loss"] == pytest.approx(before, rel=0.01)
    fit(s, tmp_path, "qat", *options, "--steps", 200)
    assert divergence(floats, outputs(tmp_path / "q.onnx", s.data)) < 0.7 * before


def test_a_checkpoint_holds_the_trained_table_and_norm(tmp_path):
    s, _ = language_model(rows=32)
    job = ["qat", *s.write(tmp_path), *ONE_BATCH, "--target", "ethos-u85", "--bits", "w8a16"]
    job += ["--lr", 0.05, "--checkpoint", tmp_path / "state", "--resume", "--steps", 20]
    quantry(*job, "-o", tmp_path / "first.onnx")
    assert not quantry(*job, "-o", tmp_path / "again.onnx")["warnings"]
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "again.onnx").read_bytes()

"""Losses, optimizers, ranges and the choice of what to keep."""

import numpy as np
import pytest

from support.builder import Sketch, reference
from support.command import FASHION, ROOT, quantry, refusal, sqnr_db
from support.fitting import classifier, constants, fit, output_range

PLAIN = ["--effort", "fast", "--keep", "last", "--no-shuffle"]
ALL_IN_FLOAT = """version: 1
rules:
  - {ops: linear, float: true}
  - {inputs: x, float: true}
  - {outputs: "*", float: true}
"""


def softmax(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def sgd(state, grad, step, rate, decays):
    state["v"] = 0.9 * state.get("v", 0) + grad
    return state["x"] - rate * state["v"]


def adamw(state, grad, step, rate, decays):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * grad
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * grad**2
    move = state["m"] / (1 - 0.9 ** (step + 1)) / np.sqrt(state["v"] / (1 - 0.999 ** (step + 1)))
    return state["x"] * (1 - rate * 0.01 * decays) - rate * move


@pytest.mark.parametrize("loss", ["ce", "mse"])
@pytest.mark.parametrize("optimizer", [sgd, adamw])
def test_training_follows_the_published_formulas(tmp_path, optimizer, loss):
    """A linear layer that a recipe leaves in float, against the same steps in numpy."""
    s, steps, batch, peak = Sketch(rows=32), 40, 8, 0.05
    weight, bias = {"x": s.weights(3, 5)}, {"x": s.random.normal(size=3)}
    s.output(s.Gemm(s.input(5, name="x"), weight["x"], bias["x"], transB=1))
    labels = s.random.integers(0, 3, 32) if loss == "ce" else s.random.normal(size=(32, 3))
    np.save(tmp_path / "y.npy", labels)
    (tmp_path / "float.yaml").write_text(ALL_IN_FLOAT)
    options = ["--labels", tmp_path / "y.npy", "--recipe", tmp_path / "float.yaml", "--loss", loss]
    options += ["--optimizer", optimizer.__name__, "--lr", peak, "--steps", steps, "--batch", batch]
    fit(s, tmp_path, "qat", *PLAIN, *options)

    for step in range(steps):
        rows = slice(step * batch % 32, step * batch % 32 + batch)
        x = s.data["x"][rows]
        y = x @ weight["x"].T + bias["x"]
        grad = softmax(y) - np.eye(3)[labels[rows]] if loss == "ce" else 2 * (y - labels[rows]) / 3
        rate = (
            peak * min((step + 1) / (steps // 20 + 1), 1) * (1 + np.cos(np.pi * step / steps)) / 2
        )
        weight["x"] = optimizer(weight, grad.T @ x / batch, step, rate, True)
        bias["x"] = optimizer(bias, grad.mean(0), step, rate, False)
    (got,) = reference(tmp_path / "q.onnx", s.data).values()
    assert sqnr_db(s.data["x"] @ weight["x"].T + bias["x"], got) > 80


def test_a_group_has_one_moving_average_over_all_its_members(tmp_path):
    s, steps = Sketch(rows=200), 50
    s.output(s.Concat(s.input(4, name="a"), s.input(4, lo=-3, hi=3, name="b"), axis=1))
    s.data["a"][0, 0] = 100
    options = [
        "--target",
        "ethos-u85",
        "--ranges",
        "ema",
        "--lr",
        0,
        "--batch",
        4,
        "--steps",
        steps,
    ]
    fit(s, tmp_path, "qat", *PLAIN, *options)
    both = np.concatenate([s.data["a"], s.data["b"]], 1)
    lo, hi = both.min(), both.max()
    for batch in both.reshape(steps, -1):
        lo, hi = lo + 0.01 * (batch.min() - lo), hi + 0.01 * (batch.max() - hi)
    got_lo, got_hi = output_range(tmp_path / "q.onnx")
    assert got_hi - got_lo == pytest.approx(hi - lo, rel=1e-4)


def test_a_learned_range_lets_go_of_an_outlier(tmp_path):
    def db(ranges):
        s = Sketch(rows=512)
        x = s.input(64)
        s.data[x][0, 0] = 4
        options = ["--target", "generic", "--bits", "w4a4", "--steps", 600, "--ranges", ranges]
        return fit(s.output(s.Abs(x)), tmp_path, "qat", *PLAIN, *options)["db"]

    assert db("learn") > db("fixed") + 3


@pytest.mark.parametrize("norm", ["train", "freeze", "fold"])
def test_distillation_needs_no_labels(tmp_path, norm):
    options = ["--bits", "w4a8", "--effort", "fast"]
    before = fit(classifier(1024), tmp_path, "ptq", *options)["db"]
    assert (
        fit(classifier(1024), tmp_path, "qat", *options, "--steps", 150, "--bn", norm)["db"]
        > before + 3
    )


@pytest.mark.parametrize(
    "method,options", [("damping", []), ("reestimation", ["--bn", "train", "--batch", 8])]
)
def test_a_method_that_settles_training_helps(tmp_path, method, options):
    def db(*without):
        job = ["--bits", "w4a8", "--steps", 300, "--keep", "last", *options, *without]
        return np.mean(
            [fit(classifier(512, seed), tmp_path, "qat", *job)["db"] for seed in range(3)]
        )

    assert db() > db("--without", method)


def test_a_quiet_output_trains_beside_a_loud_one(tmp_path):
    def quiet_db(command, *options):
        s = Sketch(rows=512)
        x = s.input(16)
        hidden = s.Relu(s.linear(x, 32))
        quiet = s.Gemm(hidden, s.weights(4, 32) / 1000, transB=1)
        s.output(s.Gemm(hidden, s.weights(4, 32) * 1000, transB=1), quiet)
        fit(s, tmp_path, command, "--bits", "w4a8", "--effort", "fast", *options)
        return sqnr_db(s.values(quiet), reference(tmp_path / "q.onnx", s.data)[quiet])

    assert quiet_db("qat", "--steps", 400) > quiet_db("ptq") + 1


def test_a_softmax_at_the_end_trains_on_its_logits(tmp_path):
    s = Sketch(rows=256)
    s.output(s.Softmax(s.Gemm(s.input(2, name="x"), s.weights(2, 2), np.zeros(2), transB=1)))
    np.save(tmp_path / "y.npy", s.data["x"].argmax(1))
    options = ["--labels", tmp_path / "y.npy", "--loss", "ce", "--lr", 0.05, "--ranges", "ema"]
    assert fit(s, tmp_path, "qat", *options, "--steps", 300)["accuracy"] > 0.95


def test_no_weight_is_fitted_to_the_held_out_samples(tmp_path):
    """The start would beat every later step on them. They are the last four, and too small to
    move a range."""

    def start(size):
        s = Sketch(rows=36)
        x = s.input(16)
        s.data[x][32:] *= size
        s.output(s.linear(x, 8))
        job = ["--bits", "w4a8", "--no-shuffle", "--calibrator", "minmax", "--steps", 1, "--lr", 0]
        fit(s, tmp_path, "qat", *job)
        return (tmp_path / "q.onnx").read_bytes()

    assert start(0.1) == start(0.2)


def test_harmful_training_is_not_kept(tmp_path):
    start = fit(classifier(), tmp_path, "qat", "--lr", 0, "--steps", 1)["db"]
    result = fit(classifier(), tmp_path, "qat", "--lr", 1, "--steps", 16)
    assert result["kept_step"] == 0 and result["db"] == pytest.approx(start, abs=0.01)


def test_a_diverging_loss_stops_with_advice_and_a_model(tmp_path):
    options = ["--optimizer", "sgd", "--lr", 1e30, "--steps", 40, "--keep", "last"]
    result = fit(classifier(), tmp_path, "qat", *options)
    assert result["steps"] < 40 and result["db"] > 25
    assert any("diverged" in warning and "--lr" in warning for warning in result["warnings"])


def test_the_seed_alone_decides_the_bytes(tmp_path):
    def written(seed):
        options = ["--steps", 10, "--keep", "last", "--flip", "--shift", 1, "--bn", "train"]
        fit(classifier(), tmp_path, "qat", *options, "--seed", seed, "--threads", 2)
        return (tmp_path / "q.onnx").read_bytes()

    assert written(1) == written(1) != written(2)


@pytest.mark.parametrize("option,mean", [(["--flip"], 3.5), (["--shift", 7], None)])
def test_augmentation_moves_the_pictures(tmp_path, option, mean):
    """A live BatchNorm on the left column, which is 0 until other columns get there."""
    s = Sketch(rows=64)
    x = s.input(1, 8, 8)
    s.data[x][:] = np.arange(8)
    column = s.Slice(x, [0], [1], [3])
    s.output(s.BatchNormalization(column, [1.0], [0.0], [0.0], [1.0]))
    options = ["--bn", "train", "--lr", 0, "--ranges", "ema", "--steps", 300, *option]
    fit(s, tmp_path, "qat", *PLAIN, *options)
    (y,) = reference(tmp_path / "q.onnx", s.data).values()
    # Flipped, it is 0 or 7; shifted, it is max(0, d) for d in -7..7.
    seen = np.array([0, 7]) if mean else np.maximum(np.arange(-7, 8), 0)
    assert y.mean() == pytest.approx(-seen.mean() / seen.std(), abs=0.15)


def test_a_tied_weight_stays_one_parameter(tmp_path):
    s = Sketch(rows=128)
    weight = s.constant(s.weights(8, 8))
    s.output(s.Gemm(s.Tanh(s.Gemm(s.input(8), weight, transB=1)), weight, transB=1))
    fit(s, tmp_path, "qat", *PLAIN, "--lr", 0.01, "--ranges", "ema", "--steps", 20)
    codes = [a for a in constants(tmp_path / "q.onnx").values() if a.shape == (8, 8)]
    assert codes and all((each == codes[0]).all() for each in codes)


@pytest.mark.parametrize(
    "options,words",
    [(["--loss", "ce"], "--labels"), (["--loss", "mse", "--labels", "y.npy"], "--loss ce")],
)
def test_a_loss_without_its_labels_is_refused(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", np.arange(8) % 4)
    assert words in refusal("qat", *classifier(8).write(tmp_path), *options, "-o", "q.onnx")


def test_the_main_job_keeps_its_accuracy(tmp_path):
    data = ["--data", FASHION / "train-images-idx3-ubyte.gz", "--scale", "1/255"]
    data += ["--labels", FASHION / "train-labels-idx1-ubyte.gz"]
    data += ["--eval", FASHION / "t10k-images-idx3-ubyte.gz"]
    data += ["--eval-labels", FASHION / "t10k-labels-idx1-ubyte.gz"]
    options = ["--bits", "w4a8", "--steps", 300, "-o", tmp_path / "q.onnx"]
    result = quantry("qat", ROOT / "examples/fashion.onnx", *data, *options)
    assert result["accuracy"] > result["float_accuracy"] - 0.01


def test_a_learned_range_follows_labels_beyond_it(tmp_path):
    s = Sketch(rows=128)
    y = s.linear(s.input(4), 2)
    np.save(tmp_path / "y.npy", 2 * s.values(y))
    options = ["--labels", tmp_path / "y.npy", "--lr", 0.02, "--steps", 800, "--batch", 16]
    fit(s.output(y), tmp_path, "qat", *PLAIN, *options)
    assert sqnr_db(2 * s.values(y), reference(tmp_path / "q.onnx", s.data)[y]) > 25

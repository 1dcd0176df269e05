"""Calibrators, efforts and the methods behind them, judged in ONNX Runtime."""

import numpy as np
import onnx
import pytest

from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db
from support.fitting import classifier, constants, fit, output_range


def with_an_outlier():
    s = Sketch(rows=400)
    x = s.input(1000)
    s.data[x][7, 0] = 20
    return s.output(s.Mul(x, 2.0))


@pytest.mark.parametrize(
    "calibrator,least,most", [("minmax", 39.8, 40.2), ("percentile", 1.9, 2.1), ("mse", 25, 27)]
)
def test_a_calibrator_treats_an_outlier_in_its_way(tmp_path, calibrator, least, most):
    """400,000 * ((r + 2) / 255)^2 / 12 + (40 - r)^2 is least at r = 25.8."""
    fit(with_an_outlier(), tmp_path, "ptq", "--calibrator", calibrator, "--effort", "fast")
    assert least < output_range(tmp_path / "q.onnx")[1] < most


def test_entropy_keeps_the_bulk(tmp_path):
    assert fit(classifier(), tmp_path, "ptq", "--calibrator", "entropy")["db"] > 25


def test_entropy_clips_however_many_ranges_there_are(tmp_path):
    def top(others):
        s = Sketch(rows=16)
        x, y = s.input(8000), s.input(1)
        s.data[x] = s.random.laplace(size=(16, 8000)).astype(np.float32) ** 3
        for _ in range(others):
            y = s.Add(y, y) if _ % 2 else s.Tanh(y)
        s.output(y, s.Abs(x))
        options = ("--calibrator", "entropy", "--effort", "fast", "--samples", 16)
        quantry("ptq", *s.write(tmp_path), *options, "-o", tmp_path / "q.onnx")
        return output_range(tmp_path / "q.onnx")[1] / np.abs(s.data[x]).max()

    assert top(2100) == top(2) < 0.9


def test_entropy_says_that_it_cannot_clip_wide_tensors(tmp_path):
    options = ("--calibrator", "entropy", "--target", "generic", "--bits", "w8a16")
    assert "entropy" in str(fit(classifier(32), tmp_path, "ptq", *options)["warnings"])


def test_sixteen_bits_get_headroom(tmp_path):
    s = Sketch()
    fit(s.output(s.Mul(s.input(100), 2.0)), tmp_path, "ptq", "--target=qnn-htp", "--bits=w8a16")
    assert output_range(tmp_path / "q.onnx")[1] > 3.5


def test_the_fast_effort_changes_no_weight(tmp_path):
    s = Sketch()
    weight = s.weights(4, 16)
    fit(s.output(s.Gemm(s.input(16), weight, transB=1)), tmp_path, "ptq", "--effort", "fast")
    (codes,) = (a for a in constants(tmp_path / "q.onnx").values() if a.shape == weight.shape)
    nearest = weight / np.abs(weight).max(1, keepdims=True) * 127
    assert np.abs(codes - nearest).max() < 0.501


def two_layers(seed, rows=512):
    s = Sketch(rows=rows, seed=seed)
    return s.output(s.linear(s.Relu(s.linear(s.input(24), 96)), 4))


@pytest.mark.parametrize("samples,gain", [(8, -0.3), (512, 3)])
def test_more_effort_is_never_worse(tmp_path, samples, gain):
    options = ["--bits", "w4a8", "--samples", samples, "--effort"]
    for seed in range(6):
        fast, normal, best = (
            fit(two_layers(seed), tmp_path, "ptq", *options, effort)["db"]
            for effort in ("fast", "normal", "best")
        )
        assert normal > fast + gain and best > normal - 0.3


def test_learned_rounding_beats_nearest_rounding(tmp_path):
    options = ["--bits", "w4a8", "--without", "compensation", "--effort"]
    normal, best = (fit(two_layers(0), tmp_path, "ptq", *options, e) for e in ("normal", "best"))
    assert best["db"] > normal["db"] + 1


def test_a_handful_of_samples_is_not_overfitted(tmp_path):
    options = ["--bits", "w4a8", "--samples", 6, "--effort"]
    normal, best = (
        fit(classifier(), tmp_path, "ptq", *options, e)["db"] for e in ("normal", "best")
    )
    assert best > normal - 1


def uneven_channels(activation):
    """One channel is a hundred times as loud as the others, and the next layer undoes that."""
    s = Sketch()
    loud = np.array([100.0, 1, 1, 1])[:, None, None, None]
    y = activation(s, s.Conv(s.input(4, 6, 6), s.weights(4, 4, 1, 1) * loud))
    return s.output(s.Conv(y, s.weights(4, 1, 3, 3) / loud, group=4))


def test_equalization_rescues_quiet_channels(tmp_path):
    def model():
        return uneven_channels(lambda s, y: s.Relu(y))

    without = fit(model(), tmp_path, "ptq", "--without", "equalization")["db"]
    assert fit(model(), tmp_path, "ptq")["db"] > without + 10


@pytest.mark.parametrize(
    "activation",
    [
        lambda s, y: s.Relu(y),
        lambda s, y: s.Clip(y, 0.0, 6.0),
        lambda s, y: s.Tanh(y),
        lambda s, y: s.HardSwish(y),
    ],
    ids=["relu", "relu6", "tanh", "hardswish"],
)
def test_equalization_keeps_the_function(tmp_path, activation):
    options = ["--target", "generic", "--bits", "w16a16"]
    assert fit(uneven_channels(activation), tmp_path, "ptq", *options)["db"] > 38


def test_bias_correction_removes_the_shift_of_the_mean(tmp_path):
    def shift(*without):
        s = Sketch(rows=512)
        s.output(s.linear(s.input(64, lo=3, hi=4), 16))
        fit(s, tmp_path, "ptq", "--bits", "w4a8", "--without", ",".join(["compensation", *without]))
        (want,), (got,) = (reference(m, s.data).values() for m in (s.model(), tmp_path / "q.onnx"))
        return np.abs((got - want).mean(0)).mean()

    assert shift() < shift("bias-correction") / 5


def test_bias_correction_reaches_the_shift_that_earlier_layers_pass_on(tmp_path):
    """The second weight is on its grid already, so a correction of it alone would do nothing."""

    def shift(*without):
        s = Sketch(rows=512)
        tied = s.weights(16, 16)
        x = s.input(16, lo=3, hi=4)
        y = s.Abs(s.Add(s.MatMul(s.Abs(x), tied), s.Gemm(x, tied)))
        s.output(s.Gemm(y, np.eye(16), np.zeros(16)))
        fit(s, tmp_path, "ptq", "--bits", "w4a8", "--without", ",".join(["compensation", *without]))
        (want,), (got,) = (reference(m, s.data).values() for m in (s.model(), tmp_path / "q.onnx"))
        return np.abs((got - want).mean(0)).mean()

    assert shift() < shift("bias-correction") / 5


def test_gain_correction_undoes_the_shrinking_of_a_row(tmp_path):
    """At 4 bits, every weight but the first is rounded from 1.4 steps down to 1."""

    def slope(*without):
        s = Sketch(rows=512)
        weight = np.full((4, 256), 1.4)
        weight[:, 0] = 7
        s.output(s.MatMul(s.input(16, 256), weight.T))
        left_out = ",".join(["compensation", "weight-ranges", *without])
        fit(s, tmp_path, "ptq", "--bits", "w4a8", "--without", left_out)
        (want,), (got,) = (reference(m, s.data).values() for m in (s.model(), tmp_path / "q.onnx"))
        return (got * want).sum() / np.square(want).sum()

    assert slope("gain-correction") < 0.8 and slope() > 0.92


def test_the_scale_search_finds_the_grid_that_a_row_lies_on(tmp_path):
    def db(*options):
        s = Sketch()
        rows = [[6, -5, 1, 3, -2, 0, 4, -1, 2], [6, 2, 2, -5, -3, 1, 0, 4, -4]]
        s.output(s.Gemm(s.input(9), np.array(rows) / 10, transB=1))
        options = ["--target", "generic", "--bits", "w4a16", *options]
        return fit(s, tmp_path, "ptq", *options)["db"]

    assert db("--without", "weight-ranges") > db("--without", "weight-ranges,scale-search") + 15


@pytest.mark.parametrize("transposed", [False, True])
def test_compensation_uses_what_neighbours_share(tmp_path, transposed):
    def db(*options):
        s = Sketch()
        x = s.input(4, 12, 12)
        s.data[x] = np.cumsum(np.cumsum(s.data[x], 2), 3)
        s.output(s.conv(x, 8, 4, strides=[2, 2], pads=[1, 0, 1, 2], transposed=transposed))
        return fit(s, tmp_path, "ptq", "--bits", "w4a8", *options)["db"]

    assert db() > db("--without", "compensation") + 1.5


def test_compensation_does_not_trust_what_few_samples_show(tmp_path):
    """Neighbours are alike, which GPTQ can use. But so are all of a sample's patches, so 40 samples
    show correlations between the channels that are not there."""

    def db(*options):
        s = Sketch(rows=256)
        x = s.input(64, 12, 12)
        s.data[x] = 0.3 * s.data[x] + s.data[x][..., :1, :1]
        s.output(s.GlobalAveragePool(s.conv(x, 32)))
        return fit(s, tmp_path, "ptq", "--bits", "w4a8", "--samples", 40, *options)["db"]

    assert db() > db("--without", "compensation") + 5


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_the_costliest_tensor_is_named(tmp_path, effort):
    s = Sketch()
    y = s.linear(s.input(16), 16, name="first")
    far = s.input(16, lo=50, hi=51)
    y = s.Sub(s.Add(y, far), far)
    options = ["--target", "neutron-c", "--effort", effort]
    result = fit(s.output(s.linear(s.Tanh(y), 64)), tmp_path, "ptq", *options)
    worst = result["costliest"][0]
    assert worst["node"].startswith("Add")
    assert worst["alone_db"] == pytest.approx(result["db"], abs=4)
    assert any(worst["node"] in line for line in result["advice"])
    assert [c["alone_db"] for c in result["costliest"]] == sorted(
        c["alone_db"] for c in result["costliest"]
    )


def test_a_stream_is_calibrated_on_its_own_state(tmp_path):
    s = Sketch(rows=60, batch=1)
    total = s.Add(s.input(4, lo=0.5, hi=1, name="x"), s.input(4, name="before"))
    onnx.save(s.output(total).model(), tmp_path / "sum.onnx")
    np.savez(tmp_path / "x.npz", x=s.data["x"])
    job = [tmp_path / "sum.onnx", "--data", tmp_path / "x.npz", "--state", f"{total}=before"]
    sums = np.cumsum(s.data["x"], 0)
    quantry("run", *job, "-o", tmp_path / "out.npz")
    assert sqnr_db(sums, np.load(tmp_path / "out.npz")[total]) > 100
    quantry("ptq", *job, "--effort", "fast", "-o", tmp_path / "q.onnx")
    assert output_range(tmp_path / "q.onnx")[1] == pytest.approx(sums.max(), rel=0.01)


def test_a_retired_method_can_still_be_left_out(tmp_path):
    assert fit(classifier(8), tmp_path, "ptq", "--without", "dropping")["db"] > 25


def test_a_misspelt_method_gets_its_name(tmp_path):
    job = classifier(8).write(tmp_path)
    assert "equalization" in refusal(
        "ptq", *job, "--without", "equalisation", "-o", tmp_path / "q.onnx"
    )


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_one_sample_does_not_move_the_weights_far(tmp_path, samples):
    """Its Hessian has no variance, so any error could seem to be made up for."""
    options = ["--target", "generic", "--bits", "w4a16", "--samples", samples, "--effort"]
    fast, normal = (
        fit(two_layers(0), tmp_path, "ptq", *options, effort)["db"] for effort in ("fast", "normal")
    )
    assert normal > fast - 0.3

"""Scores that do not flatter, and warnings of data and results that are unfit for use."""

import numpy as np
import pytest

from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db
from support.fitting import classifier, fit


def warnings_of(sketch, folder, *options):
    return " ".join(fit(sketch, folder, "ptq", *options)["warnings"])


def saved(folder, text):
    (folder / "recipe.yaml").write_text(text)
    return "--recipe", folder / "recipe.yaml"


def wide_layer(rows):
    """With fewer samples than inputs, GPTQ can hide some rounding error from those it sees."""
    s = Sketch(rows=rows)
    return s.output(s.linear(s.input(64), 32))


def test_few_samples_are_cross_validated_and_all_calibrate_the_file(tmp_path):
    s = wide_layer(24)
    result = fit(s, tmp_path, "ptq", "--bits", "w4a8")
    written = (tmp_path / "q.onnx").read_bytes()
    fresh = wide_layer(512).data
    unseen = sqnr_db(reference(s.model(), fresh), reference(tmp_path / "q.onnx", fresh))
    assert result["db"] > unseen + 1.5, "the fitted samples must be able to flatter"
    assert result["sqnr_db"] == pytest.approx(unseen, abs=1)
    assert result["cross_validated"] and not result["scored_on_fitted_data"]
    assert fit(s, tmp_path, "ptq", "--bits", "w4a8", "--samples", 24)["scored_on_fitted_data"]
    assert (tmp_path / "q.onnx").read_bytes() == written


@pytest.mark.parametrize(("rows", "options"), [(256, ()), (40, ("--samples", 20))])
def test_scored_samples_do_not_reach_the_written_model(tmp_path, rows, options):
    """The file is the one that the remaining samples alone give."""
    s = Sketch(rows=rows)
    s.output(s.linear(s.input(16), 4))
    result = fit(s, tmp_path, "ptq", *options)
    assert not result["scored_on_fitted_data"] and "cross_validated" not in result
    written = (tmp_path / "q.onnx").read_bytes()
    fit(s, tmp_path, "ptq", "--samples", rows - result["samples"])
    assert (tmp_path / "q.onnx").read_bytes() == written


def test_training_is_scored_on_the_samples_that_it_held_out(tmp_path):
    options = ("--steps", 1, "--samples", 32, "--effort", "fast")
    result = fit(wide_layer(200), tmp_path, "qat", *options)
    assert result["samples"] == 20 and not result["scored_on_fitted_data"]
    assert fit(wide_layer(200), tmp_path, "qat", *options, "--keep", "last")[
        "scored_on_fitted_data"
    ]


def test_a_stream_is_scored_to_its_end(tmp_path):
    s = Sketch(rows=300, batch=1)
    x, state = s.input(8), s.input(8)
    total = s.Add(state, s.Tanh(s.Add(x, 0.3)))
    model, *data = s.output(s.Sin(s.Mul(total, 0.3)), total).write(tmp_path)
    np.savez(data[1], **{x: s.data[x]})
    options = ("--state", f"{total}={state}", "--target", "ethos-u55", "-o", tmp_path / "q.onnx")
    result = quantry("ptq", model, *data, *options)

    def stream(path):
        steps = [[None, np.zeros((1, 8), np.float32)]]
        for frame in s.data[x]:
            steps.append(list(reference(path, {x: frame[None], state: steps[-1][1]}).values()))
        return np.array(steps[1:]).swapaxes(0, 1)

    measured = min(map(sqnr_db, stream(model), stream(tmp_path / "q.onnx")))
    assert result["samples"] == 300 and result["sqnr_db"] == pytest.approx(measured, abs=3)


def with_marker(x):
    x[[7, 30], 0, 0, 0] = -9999, -999
    return x


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (np.zeros_like, "all 64 samples that were read are the same"),
        (lambda x: x[[3] * 64], "all 64 samples that were read are the same"),
        (lambda x: x[:3], "calibrated on only 3 samples"),
        (with_marker, "sample 7 of 'in0': input 'in0' holds -9999, while 62 of the 64"),
    ],
)
def test_data_that_ruins_a_calibration_is_named(tmp_path, spoil, words):
    s = classifier(rows=64)
    s.data["in0"] = spoil(s.data["in0"])
    assert f"data.npz: {words}" in warnings_of(s, tmp_path, "--effort", "fast")


def test_an_input_of_zeros_is_named_but_a_constant_mask_is_not(tmp_path):
    s = Sketch()
    x, mask, state = s.input(8), s.input(8, lo=1, hi=1), s.input(8, lo=0, hi=0, name="state")
    s.output(s.linear(s.Add(s.Mul(x, mask), state), 4))
    (warning,) = fit(s, tmp_path, "ptq")["warnings"]
    assert "input 'state' is zero in every sample" in warning


def test_samples_that_merely_differ_in_loudness_are_not_wild(tmp_path):
    s = wide_layer(64)
    s.data["in0"] *= np.geomspace(1e-4, 1, 64, dtype=np.float32)[:, None]
    assert warnings_of(s, tmp_path) == ""


def faint_signal():
    """A large offset is added and taken away again, and 8 bits have no room for what is between."""
    s = Sketch()
    big = s.Mul(s.input(16), 300.0)
    return s.output(s.linear(s.Sub(s.Add(big, s.input(16), name="sum"), big), 8))


def test_a_collapse_is_warned_of_with_an_option_that_mends_it(tmp_path):
    whole = "--without", "float-ends"
    said = warnings_of(faint_signal(), tmp_path, "--target", "qnn-htp", *whole)
    assert "has collapsed" in said and "--bits w8a16" in said
    mended = fit(faint_signal(), tmp_path, "ptq", "--target", "qnn-htp", "--bits", "w8a16")
    assert mended["db"] > 30 and "collapsed" not in str(mended["warnings"])
    assert "'float: true'" in warnings_of(faint_signal(), tmp_path, "--target", "neutron-c", *whole)


def offset_language_model():
    """It repeats each token. All its logits share an offset that dwarfs them, as GPT-2's do."""
    s = Sketch(rows=32, batch=1)
    table = s.random.normal(size=(50, 16))
    x = s.Gather(table, s.input(12, lo=0, hi=50, dtype=np.int64, name="ids"))
    s.data["ids"][:] = s.data["ids"][:, :1]
    return s.output(s.Add(s.MatMul(x, table.T.copy()), np.full(50, -20000.0)))


@pytest.mark.parametrize(
    "options,symptom", [([], "float model's token"), (["--metric", "perplexity"], "its perplexity")]
)
def test_a_language_model_collapses_whatever_its_sqnr(tmp_path, options, symptom):
    s = offset_language_model()
    result = fit(s, tmp_path, "ptq", "--target", "qnn-htp", *options)
    want, got = (
        next(iter(reference(m, s.data).values())) for m in (s.model(), tmp_path / "q.onnx")
    )
    assert result["db"] > 30 and symptom in str(result["warnings"])
    assert result["agreement"] == pytest.approx((want.argmax(-1) == got.argmax(-1)).mean(), abs=0.1)


def test_a_collapse_on_other_data_blames_the_data(tmp_path):
    s = wide_layer(64)
    np.savez(tmp_path / "loud.npz", in0=50 * s.data["in0"])
    assert "give --data that is more like" in warnings_of(
        s, tmp_path, "--eval", tmp_path / "loud.npz"
    )


@pytest.mark.parametrize("options", [(), ("--format", "tflite", "--io", "float")])
def test_a_column_without_steps_is_named(tmp_path, options):
    s = Sketch(batch=1)
    weight = s.weights(3, 8) * [[200], [0.3], [100]]
    s.output(s.Gemm(s.input(8), weight, [500.0, 0, 0], transB=1, name="head"))
    said = warnings_of(s, tmp_path, "--target", "litert", *options)
    assert "'head:0' has too few steps for 1 of its 3 columns: column 1 " in said


def test_a_run_that_quantized_nothing_says_so(tmp_path):
    result = fit(
        wide_layer(16), tmp_path, "ptq", *saved(tmp_path, "rules: {ops: linear, float: true}")
    )
    assert not result["quantized"]
    assert "nothing was quantized" in result["warnings"][0] and "recipe" in result["warnings"][0]


def test_an_ordinary_model_gets_no_warning(tmp_path):
    assert warnings_of(classifier(), tmp_path) == ""


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_what_a_format_cannot_hold_is_refused_before_any_sample_is_read(tmp_path, effort):
    s = Sketch(batch=1)
    x = s.input(2, 4, 4)
    s.output(s.Resize(s.conv(x, 2), None, [1.0, 1, 2, 2], mode="cubic", name="up"))
    s.data[x][:] = np.nan
    options = ("--effort", effort, "--target", "litert", "-o", tmp_path / "q.tflite")
    assert "node 'up' (resize)" in refusal("ptq", *s.write(tmp_path), *options)

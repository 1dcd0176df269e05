"""--metric, beside the same measure in numpy on ONNX Runtime's outputs."""

import numpy as np
import pytest

from api.staging import import_quantry
from support.builder import Sketch, reference
from support.command import attempt, quantry, refusal
from support.fitting import classifier

FAST = ("--effort", "fast", "--threads", 1)


def scored(s, folder, metric, *options, labels=None):
    """The metric on all samples, and the first output of the float and of the written file."""
    arguments = (*s.write(folder), "--eval", folder / "data.npz", "-o", folder / "q.onnx")
    if labels is not None:
        np.save(folder / "y.npy", labels)
        arguments += ("--eval-labels", folder / "y.npy")
    result = quantry("ptq", *arguments, *FAST, "--metric", metric, *options)
    assert result["metric"]["name"] == metric
    outputs = (reference(folder / name, s.data) for name in ("float.onnx", "q.onnx"))
    return result["metric"], *(next(iter(each.values())).astype(np.float64) for each in outputs)


def language_model(batch="batch", rows=16, masked=False):
    s = Sketch(rows=rows, batch=batch)
    if masked:
        s.input(12, lo=0.7, hi=2, dtype=np.int64, name="attention_mask")
    x = s.Gather(
        s.random.normal(size=(50, 8)), s.input(12, lo=0, hi=50, dtype=np.int64, name="ids")
    )
    return s.output(s.MatMul(s.Tanh(x), s.random.normal(size=(8, 50))))


def test_tokens_agree_where_the_mask_has_them(tmp_path):
    s = language_model(batch=1, masked=True)
    model, *data = s.write(tmp_path)
    quantry("ptq", model, *data, "--target", "generic", "--bits", "w3a8", "-o", tmp_path / "q.onnx")
    want, got = (
        next(iter(reference(path, s.data).values())) for path in (model, tmp_path / "q.onnx")
    )
    same = want.argmax(-1) == got.argmax(-1)
    real = same.mean(where=s.data["attention_mask"] > 0)
    result = quantry("eval", tmp_path / "q.onnx", *data, "--against", model)
    assert result["agreement"] == pytest.approx(real) and real != same.mean()


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def perplexity(logits, ids, counts=True):
    chosen = np.take_along_axis(log_softmax(logits[:, :-1]), ids[:, 1:, None], -1)[..., 0]
    return np.exp(-chosen.mean(where=counts))


@pytest.mark.parametrize("masked", [False, True])
def test_perplexity_and_its_divergence(tmp_path, masked):
    s = language_model(masked=masked)
    said, want, got = scored(s, tmp_path, "perplexity", "--bits", "w4a8")
    mask = s.data.get("attention_mask", np.ones((16, 12))) > 0
    counts = mask[:, 1:] & mask[:, :-1]
    assert said["float_value"] == pytest.approx(perplexity(want, s.data["ids"], counts), rel=1e-5)
    assert said["value"] == pytest.approx(perplexity(got, s.data["ids"], counts), rel=1e-3)
    p, q = log_softmax(want[:, :-1]), log_softmax(got[:, :-1])
    divergence = (np.exp(p) * (p - q)).sum(-1).mean(where=counts)
    assert said["kl_divergence"] == pytest.approx(divergence, rel=0.01)


def test_perplexity_needs_no_labels_and_skips_the_rows_that_fill_a_batch(tmp_path):
    s = language_model(batch=4, rows=6)
    said = quantry("eval", *s.write(tmp_path), "--metric", "perplexity")["metric"]
    (logits,) = reference(language_model(rows=6).model(), s.data).values()
    assert said["value"] == pytest.approx(perplexity(logits, s.data["ids"]), rel=1e-5)
    assert "float_value" not in said


def test_perplexity_follows_a_stream_of_single_tokens(tmp_path):
    s = Sketch(rows=40, batch=1)
    table = s.random.normal(size=(9, 9))
    ids, past = s.input(1, lo=0, hi=9, dtype=np.int64), s.input(1, 9, name="past")
    now = s.Gather(table, ids)
    s.output(now, s.Add(now, past))
    assert "--state" in refusal("eval", *s.write(tmp_path), "--metric", "perplexity")
    del s.data[past]
    options = ("--state", f"{now}=past", "--metric", "perplexity")
    said = quantry("eval", *s.write(tmp_path), *options)["metric"]
    rows = table[s.data[ids][:, 0]]
    logits = rows + np.vstack([np.zeros(9), rows[:-1]])
    assert said["value"] == pytest.approx(perplexity(logits[None], s.data[ids].T), rel=1e-5)


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def si_sdr(estimate, clean):
    target = clean * ((estimate * clean).sum(1) / (clean**2).sum(1))[:, None]
    return (10 * np.log10((target**2).sum(1) / ((estimate - target) ** 2).sum(1))).mean()


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("name", "measure"), [("cosine", lambda *pair: cosines(*pair).mean()), ("si-sdr", si_sdr)]
)
def test_metrics_of_the_angle_to_a_target(tmp_path, name, measure, labelled):
    s = Sketch()
    y = s.linear(s.input(16), 32)
    clean = 3 * s.values(y) + s.random.normal(size=(64, 32)) if labelled else None
    said, want, got = scored(s.output(y), tmp_path, name, "--bits", "w4a8", labels=clean)
    assert said["against_float"] != labelled
    assert said["value"] == pytest.approx(measure(got, clean if labelled else want), rel=1e-3)
    if labelled:
        assert said["float_value"] == pytest.approx(measure(want, clean), rel=1e-4)


def mean_iou(chosen, truth):
    known = truth != 255
    pairs = [(chosen[known] == c, truth[known] == c) for c in np.union1d(chosen, truth[known])]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("classes", [1, 5])
def test_mean_iou(tmp_path, classes, labelled):
    def chosen(scores):
        return scores.argmax(1) if classes > 1 else (scores > 0).astype(int)

    s = Sketch(rows=16)
    y = s.conv(s.input(3, 10, 10), classes)
    masks = chosen(s.values(y) + s.random.normal(0, 0.3, (16, classes, 8, 8)))
    if classes > 1:
        masks[:, 0] = 255
    labels = masks if labelled else None
    said, want, got = scored(s.output(y), tmp_path, "miou", "--bits", "w4a8", labels=labels)
    truth = masks if labelled else chosen(want)
    assert said["value"] == pytest.approx(mean_iou(chosen(got), truth), abs=3e-3)
    assert said["float_value"] == pytest.approx(mean_iou(chosen(want), truth), abs=1e-6)


def test_top1_is_the_accuracy_and_is_in_the_summary(tmp_path):
    labels = np.arange(32) % 4
    said, want, got = scored(classifier(32), tmp_path, "top1", labels=labels)
    assert said["value"] == (got.argmax(1) == labels).mean()
    assert said["float_value"] == (want.argmax(1) == labels).mean()
    files = (tmp_path / "q.onnx", "--data", tmp_path / "data.npz", "--labels", tmp_path / "y.npy")
    assert "top-1" in attempt("eval", *files, "--metric", "top1").stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--metric", "perplexity"), "integer input of tokens"),
        (("--metric", "si-sdr", "--max-drop", 1), "--labels"),
        (("--metric", "cosin"), "did you mean cosine"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(tmp_path, options, words):
    arguments = (*classifier(32).write(tmp_path), "-o", tmp_path / "q.onnx", "--steps", 10**9)
    assert words in refusal("qat", *arguments, *options)


def test_max_drop_is_by_the_metric(tmp_path):
    s = Sketch()
    s.output(s.linear(s.Tanh(s.linear(s.input(16), 16)), 8))
    options = ("--target", "generic", "--bits", "w4a8")
    assert scored(s, tmp_path, "cosine", *options)[0]["value"] < 0.999
    _, want, got = scored(s, tmp_path, "cosine", *options, "--max-drop", 0.1)
    assert cosines(got, want).mean() >= 0.999


def test_a_function_scores_labels_that_fit_no_output():
    s, calls = classifier(32), []
    (x,), (want,) = s.data.values(), reference(s.model(), s.data).values()
    labels = s.random.normal(size=(32, 3, 2)).astype(np.float32)

    def nearness(outputs, given):
        calls.append((outputs, given))
        return -np.abs(outputs[:, :3] - given.sum(2)).mean()

    options = {"eval": x, "eval_labels": labels, "effort": "fast", "progress": False}
    said = import_quantry().ptq(s.model(), x, metric=nearness, **options).metric
    assert said.name == "nearness"
    assert said.float_value == pytest.approx(nearness(want, labels), rel=1e-5)
    assert said.value == pytest.approx(nearness(*calls[0]))
    assert 0 < np.abs(calls[0][0] - want).max() < 0.1
    with pytest.raises(ZeroDivisionError):
        import_quantry().ptq(s.model(), x, metric=lambda *_: 1 / 0, **options)


def test_training_keeps_the_step_that_the_metric_likes_best():
    """Here that is the step furthest from the float model, whatever the loss says."""
    s = classifier(64)
    (x,) = s.data.values()

    def kept(**metric):
        options = {"steps": 16, "batch": 8, "lr": 0.05, "effort": "fast", "progress": False}
        return import_quantry().qat(s.model(), x, **options, **metric).details

    with pytest.warns(UserWarning):
        by_loss, by_metric = kept(), kept(metric=lambda ours, floats: np.abs(ours - floats).mean())
    assert by_metric["curve"] == by_loss["curve"]
    assert by_metric["kept_step"] > by_loss["kept_step"] == 0

"""The forms in which Python callers hold their samples and labels."""

import itertools
import re

import numpy as np
import pytest
from PIL import Image

from api.nets import batches, classifier, float_classes
from api.staging import import_quantry
from support.builder import Sketch

quantry = import_quantry()
FAST = {"progress": False, "threads": 1, "effort": "fast"}
NET = classifier(rows=48)
MODEL, X, Y = NET.model(), NET.data["image"], float_classes(NET)


class Dataset:
    """As torch's: it has a length and gives one sample for an index."""

    def __init__(self, size, sample):
        self.size, self.sample, self.asked = size, sample, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.asked.append(index)
        return self.sample(index)


class Reader:
    """As ONNX Runtime's CalibrationDataReader."""

    def __init__(self):
        self.feeds = ({"image": x, "label": y} for x, y in batches(X, Y))

    def get_next(self):
        return next(self.feeds, None)


LABELLED = {
    "batches": lambda: batches(X, Y),
    "batches with more after the labels": lambda: ((x, y, ["a.png"]) for x, y in batches(X, Y)),
    "nested inputs": lambda: (({"image": x}, y) for x, y in batches(X, Y)),
    "dictionaries": lambda: [{"labels": y, "image": x, "path": "a"} for x, y in batches(X, Y)],
    "dictionaries with other names": lambda: [{"x": x, "target": y} for x, y in batches(X, Y)],
    "one batch of a loader": lambda: [X, Y],
    "single samples": lambda: zip(X, Y.tolist(), strict=True),
    "single samples, channels last": lambda: zip(X.transpose(0, 2, 3, 1), Y, strict=True),
    "batches of one": lambda: batches(X, Y, size=1),
    "a dataset": lambda: Dataset(len(X), lambda i: (X[i], Y[i])),
    "a generator function": lambda: lambda: batches(X, Y),
    "a calibration reader": Reader,
}


@pytest.mark.filterwarnings("ignore:.*is taken for input")
@pytest.mark.parametrize("form", LABELLED)
def test_every_form_gives_the_model_and_the_accuracy_of_plain_arrays(form):
    result = quantry.ptq(MODEL, LABELLED[form](), **FAST)
    assert result.float_accuracy == 1
    assert result.to_bytes() == quantry.ptq(MODEL, X, **FAST).to_bytes()


def test_labels_can_be_replaced_or_left_out():
    assert quantry.ptq(MODEL, X, eval=batches(X, (Y + 1) % 4), **FAST).float_accuracy == 0
    assert quantry.ptq(MODEL, batches(X, Y), labels=(Y + 1) % 4, **FAST).float_accuracy == 0
    assert quantry.ptq(MODEL, batches(X, Y), labels=False, **FAST).accuracy is None


def test_labels_follow_all_the_inputs():
    s = Sketch()
    s.output(s.Sub(s.input(4, name="a"), s.input(4, name="b"), name="difference"))
    a, b = s.data.values()
    for data in (batches(a, b), [a, b], zip(a, b, strict=True)):
        np.testing.assert_array_equal(quantry.run(s.model(), data)["difference:0"], a - b)
    assert quantry.evaluate(s.model(), batches(a, b, (a - b).argmax(1))).accuracy == 1


def test_a_state_is_no_part_of_a_batch_unless_it_is_named():
    s = Sketch(rows=4)
    s.output(s.Add(s.input(2, name="x"), s.input(2, name="total"), name="sum"))
    x, total = s.data.values()
    feeding = {"state": {"sum:0": "total"}}
    for data in (batches(x, np.zeros(4)), x.tolist()):
        got = quantry.run(s.model(), data, **feeding)["sum:0"]
        np.testing.assert_allclose(got, x.cumsum(0), atol=1e-5)
    started = quantry.run(s.model(), [s.data], **feeding)["sum:0"]
    np.testing.assert_allclose(started, total[0] + x.cumsum(0), atol=1e-5)


@pytest.mark.parametrize(
    "targets",
    [
        lambda x: [{"boxes": np.zeros((i, 4))} for i in range(len(x))],  # as torchvision's
        lambda x: np.zeros((len(x) + 3, 6)),  # as YOLO's: a row for each box
        lambda x: [np.zeros((i, 4)) for i in range(len(x))],
    ],
)
def test_a_detectors_targets_are_left_aside_with_a_warning(targets):
    with pytest.warns(quantry.QuantryWarning, match="labels are not used"):
        result = quantry.ptq(MODEL, ((x, targets(x)) for (x,) in batches(X)), **FAST)
    assert result.accuracy is None and result.sqnr_db > 15


def test_a_dictionary_by_itself_has_no_labels():
    assert quantry.ptq(MODEL, {"image": X, "target": Y}, **FAST).accuracy is None
    assert quantry.ptq(MODEL, {"target": X}, **FAST).sqnr_db > 15
    assert quantry.ptq(MODEL, [{"target": X}], **FAST).sqnr_db > 15


def test_a_callback_can_always_divide_by_the_total():
    shares = []
    quantry.ptq(MODEL, list(batches(X)), progress=lambda now: shares.append(now.done / now.total))
    assert max(shares) == 1


def test_files_are_read_in_the_order_given_and_their_folders_can_be_no_classes(tmp_path):
    paths = [tmp_path / f"class {i % 4}" / f"{9 - i}.png" for i in range(8)]
    pixels = (X[:8] * 255).astype(np.uint8)
    for path, picture in zip(paths, pixels, strict=True):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(picture.transpose(1, 2, 0)).save(path)
    (want,) = quantry.run(MODEL, pixels, scale=1 / 255).values()
    for data in (paths, map(str, paths), map(Image.open, paths)):
        np.testing.assert_array_equal(quantry.run(MODEL, data, scale=1 / 255)["head:0"], want)
    assert quantry.ptq(MODEL, tmp_path, scale=1 / 255, **FAST).accuracy is not None
    assert quantry.ptq(MODEL, tmp_path, scale=1 / 255, labels=False, **FAST).accuracy is None


def test_calibration_takes_its_samples_from_all_over_a_dataset_and_run_the_first():
    dataset = Dataset(10_000, lambda i: X[i % len(X)])
    quantry.ptq(MODEL, dataset, samples=40, **FAST)
    assert np.bincount(np.array(dataset.asked) // 1000).tolist() == [4] * 10
    dataset.asked.clear()
    quantry.run(MODEL, dataset, samples=3)
    assert dataset.asked == [0, 1, 2]


def test_an_endless_iterable_is_read_only_as_far_as_needed(monkeypatch):
    endless, seen = itertools.repeat(X[:16]), []
    result = quantry.ptq(MODEL, endless, samples=40, progress=seen.append)
    assert result.details["samples"] <= 48 and seen[0][:3] == ("reading", 16, 40)
    assert quantry.qat(MODEL, endless, steps=3, batch=8, **FAST).steps == 3
    monkeypatch.setattr(quantry._spool, "MOST_BYTES", 1 << 20)
    with pytest.raises(quantry.InputError, match=r"has not ended after .* steps="):
        quantry.qat(MODEL, endless, epochs=1, **FAST)


def test_augmentation_that_would_be_lost_is_pointed_out():
    random = np.random.default_rng(0)
    noisy = Dataset(len(X), lambda i: X[i] + random.random(X[i].shape, np.float32) / 9)
    with pytest.warns(quantry.QuantryWarning, match="keeps one augmentation"):
        quantry.qat(MODEL, noisy, epochs=2, **FAST)
    assert not quantry.qat(MODEL, noisy, epochs=1, **FAST).warnings
    assert not quantry.qat(MODEL, Dataset(len(X), X.__getitem__), epochs=2, **FAST).warnings


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (7, "data is a path, arrays"),
        ([["a.png"]], "array of numbers, not 'a.png'"),
        (["nowhere.png"], "nowhere.png: there is no such file"),
        (iter([]), "no batches"),
        ([X[:1], np.zeros((1, 3, 9, 9), "f")], "after 1 samples of float32[3, 8, 8] come some of"),
        (Dataset(10**14, lambda i: X[0]), "GB free"),
        ([(X, np.zeros((len(X), 9, 5)))], ". labels=False leaves them out"),
    ],
)
def test_data_that_cannot_be_read_is_refused_with_the_mend(data, said):
    with pytest.raises(quantry.InputError, match=re.escape(said)):
        quantry.qat(MODEL, data, **FAST)

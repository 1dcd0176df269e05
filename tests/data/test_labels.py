"""Labels in every form. The model gives back its input, so the samples are their own scores."""

import numpy as np
import pytest
from PIL import Image

from support.command import attempt, quantry, refusal
from support.echo import echo_model

LABELS = np.array([2, 0, 1, 1, 0])
SCORES = np.eye(3, dtype=np.float32)[[2, 0, 1, 1, 2]]  # the last one is wrong


def call(folder, labels, scores=SCORES, batch="n"):
    np.save(folder / "scores.npy", scores)
    with (folder / "labels").open("wb") as file:
        if isinstance(labels, str):
            file.write(labels.encode())
        elif isinstance(labels, dict):
            np.savez(file, **labels)
        else:
            np.save(file, labels)
    model = echo_model(folder, x=[batch, *scores.shape[1:]])
    return "eval", model, "--data", folder / "scores.npy", "--labels", folder / "labels"


FORMS = {
    "indices": LABELS,
    "floats in a column": LABELS[:, None].astype(np.float32),
    "one-hot": np.eye(3)[LABELS],
    "one-hot booleans": np.eye(3, dtype=bool)[LABELS],
    "beside other arrays": {"pictures": np.zeros((5, 8)), "y": LABELS},
    "named after the output": {"x_seen": LABELS, "fold": LABELS * 0},
    "lines": "2\n0\n1\n1\n0\n",
    "one line": "2, 0, 1, 1, 0",
    "savetxt": "2.0e+00\n0.0e+00\n1.0e+00\n1.0e+00\n0.0e+00\n",
    "headed": "\ufeffdigit\r\n2\r\n0\r\n1\r\n1\r\n0\r\n\r\n",
    "with an index": ",0\n0,2\n1,0\n2,1\n3,1\n4,0\n",
    "one-hot text": "0 0 1\n1 0 0\n0 1 0\n0 1 0\n1 0 0\n",
    "names": "T-shirt/top\nAnkle boot\nBag\nBag\nAnkle boot\n",
    "names in any case": "cat\nant\nBEE\nbee\nAnt\n",
    "headed names": "id;Label\n1;c\n2;a\n3;b\n4;b\n5;a\n",
}


@pytest.mark.parametrize("batch", ["n", 2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_accuracy(tmp_path, form, batch):
    assert quantry(*call(tmp_path, FORMS[form], batch=batch))["accuracy"] == pytest.approx(0.8)


@pytest.mark.parametrize("axis", [1, 3])
def test_a_class_for_each_pixel(tmp_path, axis):
    truth = np.random.default_rng(0).integers(0, 3, (2, 4, 5)).astype(np.uint8)
    scores = np.moveaxis(np.eye(3, dtype=np.float32)[truth], 3, axis)
    truth[0, 0] = (truth[0, 0] + 1) % 3
    truth[1, :2] = 255
    assert quantry(*call(tmp_path, truth, scores))["accuracy"] == pytest.approx(25 / 30)

    (tmp_path / "masks").mkdir()
    for i, mask in enumerate(truth):
        Image.fromarray(mask).save(tmp_path / f"masks/{i}.png")
    result = quantry(*call(tmp_path, truth, scores)[:-1], tmp_path / "masks")
    assert result["accuracy"] == pytest.approx(25 / 30)


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (LABELS + 1, "sample 0: has label 3, but the model's classes run from 0 to 2"),
        (LABELS - 1, "has label -1"),
        (LABELS / 2, "0.5 where a whole number"),
        (LABELS[:4], "4 labels for 5 samples"),
        (np.eye(4)[LABELS], "cannot be labelled"),
        ({"train": LABELS, "test": LABELS}, "name it after output 'x_seen'"),
        ("cat\ndog\ncat\ndog\ncat\n", "names 2 classes"),
        ("animal\nc\na\nb\nb\na\n", "6 labels for 5 samples"),
        ("id,label\n0,\n1,\n2,\n0,\n1,\n", "headed 'label' but is empty"),
    ],
    ids=range(9),
)
def test_labels_that_do_not_fit_are_refused(tmp_path, labels, words):
    message = refusal(*call(tmp_path, labels))
    assert "labels:" in message and words in message


def paint(folder, classes):
    """A picture of one pixel has its colours for scores."""
    for name, channel in classes.items():
        path = folder / "pictures" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(3, dtype=np.uint8)[channel].reshape(1, 1, 3)).save(path)
    return "eval", echo_model(folder, x=["n", 3, 1, 1]), "--data", folder / "pictures"


@pytest.mark.parametrize(
    "classes",
    [
        {"Zebra/1.png": 0, "ant/1.png": 1, "bee/1.png": 2, "bee/more/2.png": 0},
        {"0/a.png": 0, "2/a.png": 2, "2/b.png": 2, "2/c.png": 1},
    ],
    ids=["sorted as torchvision sorts them", "numbered, with one missing"],
)
def test_folders_are_classes(tmp_path, classes):
    assert quantry(*paint(tmp_path, classes))["accuracy"] == 0.75


@pytest.mark.parametrize(
    "text",
    [
        "c.png 2\nother.png 0\na.png 0\nb.png 1\n",
        "file,animal\nval/b.png,bee\nval/c.png,cat\nval/a.png,ant\n",
    ],
)
def test_labels_find_their_pictures_by_name(tmp_path, text):
    arguments = *paint(tmp_path, {"a.png": 0, "b.png": 1, "c.png": 2}), "--labels", tmp_path / "l"
    (tmp_path / "l").write_text(text)
    assert quantry(*arguments)["accuracy"] == 1
    (tmp_path / "l").write_text(text.replace("b.png", "d.png"))
    assert "has no line for" in refusal(*arguments)


def test_a_table_brings_its_own_labels(tmp_path):
    (tmp_path / "all.csv").write_text("label,a,b\n0,9,1\n1,2,3\n1,5,4\n0,1,0\n")
    result = quantry("eval", echo_model(tmp_path, x=["n", 2]), "--data", tmp_path / "all.csv")
    assert result["accuracy"] == 0.75


@pytest.mark.parametrize(
    ("classes", "usual", "slip", "words"),
    [
        (2, ("cat", "dog"), "dgo", "line 33 has 'dgo', perhaps for 'dog'"),
        (3, ("cat", "dog"), "dgo", "line 33 alone has 'dgo'"),
        (2, ("0", "1"), "11", "line 33, sample 30: has label 11"),
    ],
)
def test_a_mistyped_label_is_named_with_its_line(tmp_path, classes, usual, slip, words):
    labels = [*usual] * 20
    labels[30] = slip
    (tmp_path / "y.csv").write_text("\n".join(["label", *labels[:9], "", *labels[9:]]))
    np.save(tmp_path / "x.npy", np.ones((40, classes), np.float32))
    files = ("--data", tmp_path / "x.npy", "--labels", tmp_path / "y.csv")
    assert words in attempt("eval", echo_model(tmp_path, x=["n", classes]), *files).stderr

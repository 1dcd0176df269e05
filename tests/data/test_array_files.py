""".npy, .npz and idx files, and how their arrays meet a model's inputs."""

import gzip
import io
import pickle
import struct
import subprocess
import zipfile

import numpy as np
import pytest

from support.command import COMMAND, refusal
from support.echo import assert_fed, echo_model, echoed

X = np.random.default_rng(0).integers(0, 100, (5, 3, 4, 6)).astype(np.float32)
LAST = X.transpose(0, 2, 3, 1).copy()


def npy(array, **options):
    out = io.BytesIO()
    np.lib.format.write_array(out, np.asanyarray(array), **options)
    return out.getvalue()


def npz(*arrays, save=np.savez, **named):
    out = io.BytesIO()
    save(out, *arrays, **named)
    return out.getvalue()


def idx(array, code):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def saved(folder, content):
    (folder / "samples").write_bytes(content)
    return folder / "samples"


def refused(model, data, *options):
    return refusal("run", model, "--data", data, "-o", model.with_name("out.npz"), *options)


TYPES = ["<f2", ">f2", ">f4", "<f8", ">f8", "i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8"]
FILES = {
    **{kind: npy(X.astype(kind)) for kind in TYPES},
    "version 2": npy(X, version=(2, 0)),
    "version 3": npy(X, version=(3, 0)),
    "column major": npy(np.asfortranarray(X)),
    "channels last": npy(LAST),
    "channels last and column major": npy(np.asfortranarray(LAST)),
    "batches of one": npy(X[:, None]),
    "batches of one, channels last": npy(LAST[:, None]),
    "an extra axis at the end": npy(X[..., None]),
    "flat rows": npy(X.reshape(5, -1)),
    "gzipped": gzip.compress(npy(X)),
    "gzipped in two parts": gzip.compress(npy(X)[:200]) + gzip.compress(npy(X)[200:]),
    "idx bytes": gzip.compress(idx(X.astype("u1"), 0x08)),
    "idx floats": idx(X.astype(">f4"), 0x0D),
    "named": npz(other=X + 1, x=X),
    "unnamed": npz(X, save=np.savez_compressed),
    "under another name": npz(images=X),
    "beside labels and names": npz(images=X, y=np.arange(5), classes=["a", "b"], version=3),
}


@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_samples(tmp_path, form):
    assert_fed(X, echo_model(tmp_path, x=["n", 3, 4, 6]), saved(tmp_path, FILES[form]))


@pytest.mark.parametrize(
    ("shape", "stored", "want"),
    [
        (["n", 4, 6, 3], X, LAST),
        (["n", 3, "h", "w"], X, X),
        (["n", 3, "h", "w"], LAST, X),
        (["n", 1, "h", "w"], X[:, 0], X[:, :1]),
        (["n", 4, 6], X[:, :1], X[:, 0]),
        (["n", 6, 4], X[:, 0], X[:, 0].transpose(0, 2, 1)),
        ([2, 3, 4, 6], X, X),  # the last batch is filled up, and its filling dropped
        ([2, 3, 4, 6], LAST, X),
        ([3, 4, 6], X, X),  # no batch axis at all
        ([3, 4, 6], LAST, X),
    ],
    ids=lambda value: str(getattr(value, "shape", value)),
)
def test_rows_fill_the_input(tmp_path, shape, stored, want):
    assert_fed(want, echo_model(tmp_path, x=shape), saved(tmp_path, npy(stored)))


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("inner", [(2, 1, 8), (2, 8)])
def test_a_state_keeps_its_batch_on_an_inner_axis(tmp_path, batch, inner):
    state = np.arange(80, dtype=np.float32).reshape(5, *inner)
    model = echo_model(tmp_path, x=[batch, 3, 4, 6], state=[2, batch, 8])
    for content in npz(state=state, x=X), npz(X, state), npz(memory=state, frames=X):
        seen, _ = echoed(model, saved(tmp_path, content))
        np.testing.assert_array_equal(seen["x"], X)
        np.testing.assert_array_equal(seen["state"].ravel(), state.ravel())


@pytest.mark.parametrize("form", ["stored", "compressed", "gzipped", "column major"])
def test_arrays_too_large_to_keep_in_memory(tmp_path, form):
    x = np.arange(1100 * 1030, dtype=np.float32).reshape(1100, 1030) % 1021
    content = {
        "stored": lambda: npz(first=np.arange(7), x=x),
        "compressed": lambda: npz(x=x, save=np.savez_compressed),
        "gzipped": lambda: gzip.compress(npy(x), 1),
        "column major": lambda: npy(np.asfortranarray(x)),
    }[form]()
    assert_fed(x, echo_model(tmp_path, x=["n", 1030]), saved(tmp_path, content))


@pytest.mark.parametrize("pack", [npy, npz, lambda x: npz(x, save=np.savez_compressed)])
def test_memory_is_flat_in_the_samples(tmp_path, pack):
    model = echo_model(tmp_path, x=["n", 4096])
    rows, peaks = (400, 4000), []
    for count in rows:
        data = saved(tmp_path, pack(np.zeros((count, 4096), np.float32)))
        line = [COMMAND, "run", model, "--data", data, "-o", tmp_path / "out.npz", "--threads", "1"]
        timed = subprocess.run(["/usr/bin/time", "-f", "%M", *line], capture_output=True)
        assert timed.returncode == 0
        peaks.append(int(timed.stderr.split()[-1]) * 1024)
    assert peaks[1] - peaks[0] < (rows[1] - rows[0]) * 4096 * 4 / 4


@pytest.mark.parametrize("last", [False, True])
def test_preprocessing_goes_by_the_models_channels(tmp_path, last):
    model = echo_model(tmp_path, x=["n", 4, 6, 3] if last else ["n", 3, 4, 6])
    options = "--bgr", "--scale", "1/255", "--mean", "0.4,0.5,0.6", "--std", "0.2,0.3,0.1"
    seen, _ = echoed(model, saved(tmp_path, npy(X.astype(np.uint8))), *options)
    want = (LAST[..., ::-1].astype(np.float64) / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.1]
    np.testing.assert_allclose(seen["x"], want if last else want.transpose(0, 3, 1, 2), atol=2e-6)


def test_integer_inputs_keep_every_digit(tmp_path):
    ids = np.array([[2**53 - 1, -7], [2**24 + 1, 0]])
    model = echo_model(tmp_path, np.int64, x=["n", 2])
    assert_fed(ids, model, saved(tmp_path, npy(ids)))
    assert_fed(ids, model, saved(tmp_path, npy(ids.astype(np.float64))))
    assert "0.5 where a whole number" in refused(model, saved(tmp_path, npy([[1, 0.5]])))
    narrow = echo_model(tmp_path, np.uint8, x=["n", 2])
    assert "0 to 255" in refused(narrow, saved(tmp_path, npy([[1, 256]])))


def with_element(value):
    x = X.astype(np.float64)
    x[3, 0, 1, 1] = value
    return npy(x)


def zipped(name, content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(name, content)
    return out.getvalue()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]


BAD = {
    "empty": (b"", "is empty"),
    "cut": (npy(X)[:-1], "cut short"),
    "cut header": (npy(X)[:40], "cut short"),
    "cut gzip": (gzip.compress(npy(X))[:-6], "cut short"),
    "cut zip": (npz(X)[:-30], "cut short"),
    "a flipped bit in a zip": (flipped(npz(X), 700), "damaged"),
    "a flipped bit in a gzip": (flipped(gzip.compress(npy(X), 0), 700), "damaged"),
    "saved twice into one file": (npy(X) * 2, "as one array"),
    "objects": (npz(x=X.astype(object)), "pickled"),
    "complex": (npy(X.astype(np.complex64)), "not plain numbers"),
    "pickle": (pickle.dumps(X), "pickle"),
    "workbook": (zipped("xl/workbook.xml", "<a/>"), "as CSV"),
    "no rows": (npy(X[:0]), "no samples"),
    "nan": (with_element(np.nan), "sample 3: holds NaN"),
    "beyond float32": (with_element(1e300), "sample 3: holds infinity"),
    "too few channels": (npy(X[:, :2]), "[5, 2, 4, 6]"),
    "height and width swapped": (npy(X.transpose(0, 1, 3, 2)), "cannot take"),
    "all axes reversed": (npy(X.transpose(0, 3, 2, 1)), "cannot take"),
    "two that fit": (npz(xx=X, test=X), "nearest is 'xx'"),
    "a vast size promised": (gzip.compress(struct.pack(">HBBII", 0, 8, 2, 2**30, 99)), "GiB"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, fault):
    content, words = BAD[fault]
    message = refused(echo_model(tmp_path, x=["n", 3, 4, 6]), saved(tmp_path, content))
    assert "samples:" in message and words in message


def test_colour_channels_are_never_taken_for_a_batch(tmp_path):
    assert "cannot take" in refused(echo_model(tmp_path, x=["n", 1, 4, 6]), saved(tmp_path, npy(X)))


def test_inputs_must_agree_on_the_number_of_samples(tmp_path):
    model = echo_model(tmp_path, x=["n", 3, 4, 6], y=["n", 2])
    assert "samples differ" in refused(model, saved(tmp_path, npz(x=X, y=np.zeros((4, 2)))))


def test_bytes_for_a_float_picture_are_said_to_be_unscaled(tmp_path):
    model, pixels = echo_model(tmp_path, x=["n", 3, 3]), np.ones((2, 3, 3), np.uint8)
    assert "0 to 255" in echoed(model, saved(tmp_path, npy(pixels)))[1]
    assert not echoed(model, saved(tmp_path, npy(pixels)), "--scale", "1/255")[1]

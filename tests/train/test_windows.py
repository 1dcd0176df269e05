"""A streaming model trains on its own state, and through it."""

import numpy as np
import onnx
import pytest

from support.builder import Sketch
from support.command import predict, quantry, sqnr_db
from support.fitting import constants


def stream(s, folder, output, state):
    onnx.save(s.output(output, state).model(), folder / "float.onnx")
    np.savez(folder / "x.npz", x=s.data["x"])
    return folder / "float.onnx", "--data", folder / "x.npz", "--state", f"{state}=before"


def test_a_weight_that_only_reaches_later_outputs_is_trained(tmp_path):
    """The output is the state that came in, and the labels are the last input times another matrix.
    Only a gradient through time can find that matrix."""
    s = Sketch(rows=2000, batch=1)
    wanted = s.weights(4, 4)
    state = s.Gemm(s.input(4, name="x"), 2 * s.weights(4, 4), transB=1)
    job = stream(s, tmp_path, s.Neg(s.input(4, name="before")), state)
    labels = -np.vstack([np.zeros(4), s.data["x"][:-1] @ wanted.T]).astype(np.float32)
    np.save(tmp_path / "y.npy", labels)
    options = "--labels", tmp_path / "y.npy", "--loss", "mse", "--lr", 0.05, "--steps", 1000
    quantry(
        "qat", *job, *options, "--effort", "fast", "--ranges", "fixed", "-o", tmp_path / "q.onnx"
    )
    got, _ = predict(tmp_path / "q.onnx", {"x": s.data["x"]}, *job[3:]).values()
    assert sqnr_db(labels, got) > 20


def recurrent(folder):
    s = Sketch(rows=1500, batch=1)
    turn = 0.95 * np.linalg.qr(s.random.normal(size=(16, 16)))[0]
    fed = s.Add(
        s.MatMul(s.input(8, name="x"), s.weights(8, 16) / 4),
        s.MatMul(s.input(16, name="before"), turn),
    )
    state = s.Tanh(fed)
    return s, stream(s, folder, s.MatMul(state, s.weights(16, 4)), state)


def test_training_lowers_the_error_that_builds_up_in_the_state(tmp_path):
    s, job = recurrent(tmp_path)

    def run(path):
        return next(iter(predict(path, {"x": s.data["x"]}, *job[3:]).values()))

    for command in "ptq", "qat":
        quantry(
            command, *job, "--bits", "w4a8", "--effort", "fast", "-o", tmp_path / f"{command}.onnx"
        )
    before, after = (sqnr_db(run(job[0]), run(tmp_path / f"{c}.onnx")) for c in ("ptq", "qat"))
    assert after > before + 1.5


@pytest.mark.parametrize("batch", [1, 5, 40])
def test_any_batch_gives_the_same_bytes_on_a_device_that_defers(tmp_path, monkeypatch, batch):
    _, job = recurrent(tmp_path)
    for backend in "cpu", "deferred":
        monkeypatch.setenv("QUANTRY_BACKEND", backend)
        options = "--batch", batch, "--steps", 12, "--keep", "last", "--threads", 1
        quantry("qat", *job, *options, "-o", tmp_path / f"{backend}.onnx")
    np.testing.assert_equal(*(constants(tmp_path / f"{b}.onnx") for b in ("cpu", "deferred")))


def test_unshuffled_training_reads_every_sample(tmp_path):
    _, job = recurrent(tmp_path)
    written = []
    for wrong in 0, 100:
        labels = np.zeros((1500, 4), np.float32)
        labels[50] = wrong  # in the first batch's last window
        np.save(tmp_path / "y.npy", labels)
        options = "--labels", tmp_path / "y.npy", "--no-shuffle", "--steps", 2, "--keep", "last"
        quantry("qat", *job, *options, "--lr", 0.01, "-o", tmp_path / "q.onnx")
        written.append((tmp_path / "q.onnx").read_bytes())
    assert written[0] != written[1]

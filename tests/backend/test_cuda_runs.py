"""Whole runs under --device cuda, beside the CPU's. Without a GPU, the module is its twin."""

import json
import re
import subprocess

import numpy as np
import pytest
from PIL import Image

from support.builder import Sketch, reference
from support.command import COMMAND, attempt, mpirun_line, predict, quantry, refusal, sqnr_db
from support.fitting import classifier, fit, transformer

CUDA = "--device", "cuda"


def moves_and_broadcasts():
    s = Sketch(rows=32, batch=1)
    x = s.Relu(s.conv(s.input(3, 9, 8), 8, strides=[2, 2], pads=[0, 0, 1, 1]))
    x = s.Mul(x, s.Sigmoid(s.conv(s.GlobalAveragePool(x), 8, 1)))
    left, right = s.Split(s.Resize(x, None, [1.0, 1, 2, 2]), axis=1, outputs=2)
    left = s.Pad(s.Slice(left, [1], [7], [3]), [0, 0, 0, 1] * 2, 0.5)
    x = s.DepthToSpace(
        s.Concat(s.Sub(left, s.ReduceMean(right, axes=[1])), s.Neg(right), axis=1), blocksize=2
    )
    x = s.conv(
        s.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), 4, 2, transposed=True, strides=[2, 2]
    )
    return s.output(
        s.Where(np.arange(14) % 3 > 0, x, s.Div(x, s.Add(s.Sigmoid(s.ReduceSum(x, [2])), 1.0)))
    )


def tokens():
    s = Sketch(rows=64, batch=1)
    table = s.random.normal(size=(32, 16))
    x = s.Gather(table, s.input(6, lo=0, hi=32, dtype=np.int64))
    x = s.LayerNormalization(s.MatMul(x, s.weights(16, 16)), np.ones(16), np.zeros(16))
    return s.output(s.MatMul(x, table.T.copy()))


MODELS = {
    "classifier": lambda: classifier(64),
    "transformer": lambda: transformer(True, rows=32, width=32, layers=1, loud=4.0),
    "moves": moves_and_broadcasts,
    "tokens": tokens,
}
QAT = "qat --bits w4a8 --effort fast --steps 40 --batch 8 --keep last"


@pytest.mark.parametrize(
    "model,line",
    [
        *((name, "ptq") for name in MODELS),
        *((name, QAT) for name in MODELS),
        ("classifier", "ptq --calibrator entropy --effort fast"),
        ("classifier", f"{QAT} --bn train --ranges ema --optimizer sgd"),
        ("transformer", "ptq --target qnn-htp --widen auto"),
        ("transformer", "ptq --target qnn-htp --bits w4a16 --block-size 16"),
        ("tokens", "ptq --bits w4a8 --effort best --without compensation"),
        ("tokens", "qat --bits w4a8 --steps 40 --batch 8 --keep last"),
    ],
)
def test_a_fit_is_as_good_as_on_the_cpu(tmp_path, module, model, line):
    want, got = (fit(MODELS[model](), tmp_path, *line.split(), *device) for device in ((), CUDA))
    assert got["db"] == pytest.approx(want["db"], abs=0.7)
    losses = [[point["loss"] for point in r.get("curve", [])[1:]] for r in (got, want)]
    np.testing.assert_allclose(*losses, rtol=0.1)


def test_labels_give_the_same_loss(tmp_path, module):
    s = classifier(64)
    np.save(tmp_path / "y.npy", np.arange(64) % 4)
    line = *QAT.split(), "--labels", tmp_path / "y.npy", "--lr", 0.01
    want, got = (fit(s, tmp_path, *line, *device)["curve"][1:] for device in ((), CUDA))
    np.testing.assert_allclose(*([point["loss"] for point in c] for c in (got, want)), rtol=0.02)


@pytest.mark.parametrize("bits", ["w8a16", "w4a16 --block-size 16"])
def test_a_written_model_runs_as_in_onnx_runtime(tmp_path, module, bits):
    s = MODELS["transformer"]()
    fit(s, tmp_path, "ptq", "--target", "qnn-htp", "--effort", "fast", "--bits", *bits.split())
    path = tmp_path / "q.onnx"
    assert sqnr_db(reference(path, s.data), predict(path, s.data, *CUDA)) > 60


def test_a_checkpoint_moves_between_devices(tmp_path, module):
    job = "qat", *classifier(64).write(tmp_path), "--checkpoint", tmp_path, "--resume"
    first = quantry(*job, "--steps", 10, "-o", tmp_path / "q.onnx", *CUDA)
    second = quantry(*job, "--steps", 20, "-o", tmp_path / "q.onnx")
    assert second["curve"][:10] == first["curve"][:10] and second["steps"] == 20


@pytest.mark.parametrize("options", ["--bn train --ranges ema", "--ranges learn"])
def test_two_ranks_train_the_model_that_one_cpu_does(tmp_path, module, options):
    """Of the 7 samples that are held out, rank 1 gets none, so the ranks fall out of step."""
    s = classifier(70)
    np.save(tmp_path / "y.npy", np.arange(70) % 4)
    job = ["qat", *s.write(tmp_path), "--labels", tmp_path / "y.npy", *options.split()]
    job += ["--target", "generic", "--bits", "w16a16", "--effort", "fast", "--threads", 1]
    job += ["--optimizer", "sgd", "--lr", 0.05, "--batch", 16, "--steps", 12]
    job += ["-o", tmp_path / "q.onnx"]
    rank = [COMMAND, *job, *CUDA, "--json"]
    two = json.loads(subprocess.check_output(mpirun_line(rank, rank), timeout=300))
    got, want = (
        np.array([list(point.values()) for point in result["curve"]], float)
        for result in (two, quantry(*job))
    )
    assert two["ranks"] == 2
    np.testing.assert_allclose(got, want, rtol=2e-3)


def test_what_stays_on_the_cpu_is_named(tmp_path, module):
    s = Sketch()
    result = fit(s.output(s.Softsign(s.linear(s.input(8), 8))), tmp_path, "ptq", *CUDA)
    assert "softsign nodes on the CPU" in str(result["warnings"])


def test_a_batch_that_does_not_fit_is_refused_with_one_that_does(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(COMMAND.parent / "twin"))
    monkeypatch.setenv("TWIN_MIB", "80")
    s = Sketch(rows=256, batch=1)
    s.output(s.GlobalAveragePool(s.Relu(s.conv(s.input(1, 64, 64), 16, 1))))
    np.save(tmp_path / "y.npy", np.arange(256) % 16)
    job = "qat", *s.write(tmp_path), "--labels", tmp_path / "y.npy", "--loss", "ce", *CUDA
    job += (
        "--effort",
        "fast",
        "--steps",
        1,
        "--keep",
        "last",
        "--no-diagnosis",
        "-o",
        tmp_path / "q.onnx",
    )
    advised = int(
        re.search(r"of 256 does not fit.*--batch (\d+)", refusal(*job, "--batch", 256))[1]
    )
    assert quantry(*job, "--batch", advised)["steps"] == 1
    assert "does not fit" in refusal(*job, "--batch", advised * 5 // 4)


def test_pictures_are_read_on_several_threads_as_on_one(tmp_path, module):
    s = Sketch(batch=1)
    model = s.output(s.GlobalAveragePool(s.conv(s.input(3, 8, 8), 4))).write(tmp_path)[0]
    pictures = tmp_path / "pictures"
    pictures.mkdir()
    for i, pixels in enumerate(s.random.integers(256, size=(23, 12, 12, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(pictures / f"{i:02}.png")
    job = ["qat", model, "--data", pictures, "--resize", 8, "--scale", "1/255", *CUDA]
    job += ["--steps", 6, "--batch", 5, "--effort", "fast", "-o", tmp_path / "q.onnx", "--threads"]
    one, three = (quantry(*job, threads) for threads in (1, 3))
    assert one["curve"] == three["curve"] and one["sqnr_db"] == three["sqnr_db"]
    for name in "07.png", "12.png", "20.png":
        (pictures / name).write_bytes((pictures / name).read_bytes()[:60])
    one, three = (refusal(*job, threads, "--quiet") for threads in (1, 3))
    assert one == three and ".png" in one


def test_a_bad_token_names_its_node(tmp_path, module):
    s = tokens()
    s.data["in0"][5, 2] = 99
    done = attempt("run", *s.write(tmp_path), *CUDA, "-o", tmp_path / "y.npz")
    assert done.returncode == 2 and "node 'Gather_0'" in done.stderr


def test_without_a_gpu_the_cause_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = attempt("ptq", *classifier(8).write(tmp_path), *CUDA, "-o", tmp_path / "q.onnx")
    assert done.returncode == 2
    assert "finds no GPU" in done.stderr or "cannot load its module" in done.stderr

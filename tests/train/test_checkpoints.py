"""Runs that are stopped, and the files that they leave."""

import io
import json
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.builder import reference
from support.command import COMMAND, quantry, refusal
from support.fitting import await_saves, classifier

RELEASED = Path(__file__).parent / "checkpoint_v1"


def job_in(folder, *options):
    files = classifier(96).write(folder)
    return ["qat", *files, "--bits", "w4a8", "--batch", 8, "--threads", 1, *options]


def stop_soon(job, checkpoint, how):
    """Starts the job, and stops it once it has saved twice more."""
    process = subprocess.Popen([COMMAND, *map(str, job)], stderr=subprocess.PIPE, text=True)
    await_saves(process, checkpoint)
    process.send_signal(how)
    return process.communicate()[1], process.returncode


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize(
    "options",
    [["--effort", "fast"], ["--bn", "train", "--ranges", "ema", "--flip", "--keep", "last"]],
)
def test_a_stopped_run_ends_in_the_same_bytes(tmp_path, how, options):
    job = job_in(tmp_path, "--steps", 600, *options)
    assert quantry(*job, "-o", tmp_path / "whole.onnx")["kept_step"] > 0
    job += ["--checkpoint", tmp_path / "a/b", "--resume", "-o", tmp_path / "parts.onnx"]
    for _ in range(2):
        message, status = stop_soon(
            [*job, "--checkpoint-every", 7], tmp_path / "a/b/checkpoint", how
        )
        assert status != 0 and (how == signal.SIGKILL or "--resume" in message)
    quantry(*job)
    assert (tmp_path / "parts.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert [path.name for path in (tmp_path / "a/b").iterdir()] == ["checkpoint"]


@pytest.fixture
def saved(tmp_path):
    job = job_in(tmp_path, "--steps", 4, "--checkpoint", tmp_path, "-o", tmp_path / "q.onnx")
    quantry(*job)
    return job


def from_the_future(file):
    newer = io.BytesIO()
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"version": 99}))
    return newer.getvalue()


@pytest.mark.parametrize(
    "spoil,words",
    [
        (lambda file: file[:900] + bytes([file[900] ^ 1]) + file[901:], "damaged"),
        (lambda file: file[:-100], "damaged"),
        (lambda file: b"", "cut"),
        (from_the_future, "version 99"),
    ],
)
def test_a_spoilt_checkpoint_is_refused_by_name(tmp_path, saved, spoil, words):
    path = tmp_path / "checkpoint"
    path.write_bytes(spoil(path.read_bytes()))
    message = refusal(*saved, "--resume")
    assert str(path) in message and words in message


@pytest.mark.parametrize(
    "options,words",
    [
        (["--lr", 0.5], "lr=0.5"),
        (["--bits", "w8a8"], "bits=w8a8"),
        (["--scale", 2], "data="),
        (["--precision", "f32"], "precision=f32"),
    ],
)
def test_other_options_are_refused_by_name(saved, options, words):
    assert words in refusal(*saved, "--resume", *options)


def test_other_labels_are_refused(tmp_path, saved):
    job = [*saved, "--labels", tmp_path / "y.npy"]
    np.save(tmp_path / "y.npy", np.arange(96) % 4)
    quantry(*job)
    np.save(tmp_path / "y.npy", np.arange(96) % 3)
    assert "labels=" in refusal(*job, "--resume")


def test_another_model_is_refused(tmp_path, saved):
    classifier(96, seed=1).write(tmp_path)
    assert "model=" in refusal(*saved, "--resume")


def test_forgetting_resume_loses_nothing(tmp_path, saved):
    old = (tmp_path / "checkpoint").read_bytes()
    assert any("--resume" in warning for warning in quantry(*saved, "--seed", 3)["warnings"])
    assert (tmp_path / "checkpoint.previous").read_bytes() == old


def test_a_checkpoint_of_version_1_gives_the_model_that_it_gave_then(tmp_path):
    """The folder is never written again; a later format gets a folder beside it."""
    shutil.copy(RELEASED / "checkpoint", tmp_path)
    job = ["qat", RELEASED / "float.onnx", "--data", RELEASED / "data.npz", "--bits", "w4a8"]
    job += ["--steps", 30, "--batch", 4, "--keep", "last", "--bn", "train", "--lr", 0.01]
    job += ["--optimizer", "adamw", "--ranges", "learn", "--effort", "normal"]
    result = quantry(*job, "--checkpoint", tmp_path, "--resume", "-o", tmp_path / "q.onnx")
    assert result["steps"] == 30 and result.get("step_ms") is None  # no step was taken again
    data = dict(np.load(RELEASED / "data.npz"))
    (then,), (now,) = (reference(f / "q.onnx", data).values() for f in (RELEASED, tmp_path))
    np.testing.assert_array_equal(then, now)

"""Runs that are stopped, and the files that they leave."""

import io
import json
import re
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.builder import Sketch, reference
from support.command import COMMAND, quantry, refusal, sqnr_db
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
        (["--min-sqnr", 20], "goal=min-sqnr 20"),
        (["--scale", 2], "data="),
        (["--steps", 3], "steps=3"),
        (["--target", "generic"], "target=generic"),
        (["--precision", "f32"], "precision=f32"),
    ],
)
def test_other_options_are_refused_by_name(saved, options, words):
    assert words in refusal(*saved, "--resume", *options)


def test_other_labels_are_refused(tmp_path, saved):
    job = [*saved, "--labels", tmp_path / "y.npy"]
    np.save(tmp_path / "y.npy", np.arange(96) % 4)
    quantry(*job)
    np.save(tmp_path / "y.npy", (np.arange(96) + (np.arange(96) == 80)) % 4)
    assert "labels=" in refusal(*job, "--resume")


def test_one_other_sample_is_refused(tmp_path, saved):
    data = dict(np.load(tmp_path / "data.npz"))
    data["in0"][50] *= -1
    np.savez(tmp_path / "data.npz", **data)
    assert "data=" in refusal(*saved, "--resume")


@pytest.mark.parametrize("external", [False, True])
def test_other_norm_weights_are_refused(tmp_path, external):
    job = job_in(tmp_path, "--steps", 4, "--checkpoint", tmp_path, "-o", tmp_path / "q.onnx")

    def save(gamma):
        model = classifier(96).model()
        model.graph.initializer[1].raw_data = np.full(8, gamma, np.float32).tobytes()
        (tmp_path / "w").unlink(missing_ok=True)
        onnx.save(model, job[1], save_as_external_data=external, location="w", size_threshold=0)

    save(1)
    quantry(*job)
    save(2)
    assert "model=" in refusal(*job, "--resume")


def test_a_recipe_may_be_reworded_but_not_changed(tmp_path, saved):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("version: 1\nrules: [{ops: linear, range: [-8, 8]}]\n")
    quantry(*saved, "--recipe", recipe)
    recipe.write_text("version: 1\nrules: # the head\n  - ops: linear\n    range: [-8, 8]\n")
    quantry(*saved, "--recipe", recipe, "--resume")
    recipe.write_text("version: 1\nrules: [{ops: linear, range: [-2, 2]}]\n")
    assert "recipe=" in refusal(*saved, "--recipe", recipe, "--resume")


def test_a_finished_run_can_be_extended_again_and_again(tmp_path):
    job = job_in(tmp_path, "--checkpoint", tmp_path, "--resume", "-o", tmp_path / "q.onnx")
    curves = [quantry(*job, "--epochs", epochs)["curve"] for epochs in (10, 20, 30)]
    assert [curve[-1]["step"] for curve in curves] == [100, 200, 300]
    assert curves[0][0] == curves[2][0] and curves[2][-2]["step"] > 290


def test_a_folder_serves_one_run_at_a_time(tmp_path):
    job = job_in(tmp_path, "--steps", 10**9, "--checkpoint", tmp_path, "-o", tmp_path / "q.onnx")
    with subprocess.Popen([COMMAND, *map(str, job), "--checkpoint-every", "9"]) as first:
        try:
            await_saves(first, tmp_path / "checkpoint")
            assert "another run" in refusal(*job) and first.poll() is None
        finally:
            first.kill()
    assert not (tmp_path / "checkpoint.previous").exists()


def recurrent():
    s = Sketch(rows=32, batch=1)
    x = s.Transpose(s.MatMul(s.input(3, 4), s.weights(4, 4)), perm=[1, 0, 2])
    y = s.GRU(x, s.weights(1, 12, 4, fan_in=4), s.weights(1, 12, 4, fan_in=4), hidden_size=4)
    return s.output(s.linear(s.Reshape(y, [1, 12]), 3))


@pytest.mark.parametrize("then,now", [("onnx", "tflite"), ("tflite", "onnx")])
def test_the_trained_model_outlives_its_plan(tmp_path, then, now):
    """TFLite's rules unroll the GRU, and so bring parameters and ranges of their own."""
    s = recurrent()
    job = ["qat", *s.write(tmp_path), "--target", "generic", "--batch", 4, "--keep", "last"]
    job += ["--checkpoint", tmp_path, "--resume", "-o", tmp_path / "q.onnx", "--threads", 1]
    quantry(*job, "--steps", 20, "--format", then)
    trained, before = reference(tmp_path / "q.onnx", s.data), arrays_in(tmp_path)
    (notice,) = [
        w for w in quantry(*job, "--steps", 20, "--format", now)["warnings"] if "another plan" in w
    ]
    calibrated, ranges = map(int, re.findall(r"(\d+) of its (\d+)", notice)[0])
    assert calibrated < ranges and sqnr_db(trained, reference(tmp_path / "q.onnx", s.data)) > 25
    quantry(*job, "--steps", 21, "--format", now)
    after = arrays_in(tmp_path)
    assert all(after[key] == before[key] for key in before if key.startswith("best/param/"))


def arrays_in(folder):
    with zipfile.ZipFile(folder / "checkpoint") as archive:
        return {key: archive.read(key) for key in archive.namelist()}


def rewrite(folder, arrays):
    with zipfile.ZipFile(folder / "checkpoint", "w") as archive:
        for key, data in arrays.items():
            archive.writestr(key, data)


def test_arrays_are_found_under_other_names(tmp_path, saved):
    written, arrays = (tmp_path / "q.onnx").read_bytes(), arrays_in(tmp_path)
    assert {"param/k0", "mean/k0", "amax/k0", "range/in0", "best/param/k0"} <= set(arrays)

    def swapped(text):  # two of a BatchNorm's parameters, of one size
        return re.sub(r"/k([12])\b", lambda found: f"/k{3 - int(found[1])}", text)

    arrays["manifest.json"] = swapped(arrays["manifest.json"].decode())
    rewrite(tmp_path, {swapped(key): data for key, data in arrays.items()})
    quantry(*saved, "--resume")
    assert (tmp_path / "q.onnx").read_bytes() == written


def test_a_parameter_without_a_place_is_not_dropped(tmp_path, saved):
    arrays = arrays_in(tmp_path)
    manifest = json.loads(arrays["manifest.json"])
    manifest["arrays"]["param/k0"] = "1"
    rewrite(tmp_path, arrays | {"manifest.json": json.dumps(manifest)})
    assert "param/k0" in refusal(*saved, "--resume")


def test_no_rewrite_that_a_released_checkpoint_names_is_gone(tmp_path, saved):
    today = json.loads(arrays_in(tmp_path)["manifest.json"])["rewrites"].split()
    shutil.copy(RELEASED / "checkpoint", tmp_path)
    quantry(*released_job(tmp_path), "--steps", 31)
    assert set(json.loads(arrays_in(tmp_path)["manifest.json"])["rewrites"].split()) < set(today)


def test_forgetting_resume_loses_nothing(tmp_path, saved):
    old = (tmp_path / "checkpoint").read_bytes()
    assert any("--resume" in warning for warning in quantry(*saved, "--seed", 3)["warnings"])
    assert (tmp_path / "checkpoint.previous").read_bytes() == old


def released_job(folder):
    job = ["qat", RELEASED / "float.onnx", "--data", RELEASED / "data.npz", "--bits", "w4a8"]
    job += ["--steps", 30, "--batch", 4, "--keep", "last", "--bn", "train", "--lr", 0.01]
    job += ["--optimizer", "adamw", "--ranges", "learn", "--effort", "normal"]
    return [*job, "--checkpoint", folder, "--resume", "-o", folder / "q.onnx"]


def test_a_checkpoint_of_version_1_gives_the_model_that_it_gave_then(tmp_path):
    """The folder is never written again; a later format gets a folder beside it."""
    shutil.copy(RELEASED / "checkpoint", tmp_path)
    result = quantry(*released_job(tmp_path))
    assert result["steps"] == 30 and result.get("step_ms") is None  # no step was taken again
    data = dict(np.load(RELEASED / "data.npz"))
    (then,), (now,) = (reference(f / "q.onnx", data).values() for f in (RELEASED, tmp_path))
    np.testing.assert_array_equal(then, now)

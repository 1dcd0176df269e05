"""Checkpoints that release 0.1 wrote, under the plan that they had and under others.

Version 1 does not name its target, so another target stands in for another release's planner.
"""

import shutil
import struct
import subprocess
import time
import zipfile

import numpy as np
import onnx
import pytest

from support.builder import reference
from support.command import COMMAND, quantry, refusal, sqnr_db
from train.released.write import HERE, RUNS, job

PLANS = {
    "its own": {},
    "no rules": {"rules": ""},
    "decomposed": {"rules": "{ops: [layer_norm, lstm, gru], decompose: true}"},
    "htp": {"rules": "", "target": "qnn-htp"},
    "floats": {"rules": "{ops: [tanh, softmax, linear], float: true}"},
}


def resumed(name, folder, **plan):
    shutil.copy(HERE / name / "checkpoint", folder)
    return job(name, folder, **plan)


def outputs(name, model):
    return reference(model, dict(np.load(HERE / name / "data.npz")))


def sections(file):
    identity, *sizes = struct.unpack_from("<I3Q", file, 12)
    ends = 40 + identity + np.cumsum([0, *sizes])
    return [file[ends[i] : ends[i + 1]] for i in range(3)]


def first_save(command, checkpoint):
    """The arrays that a run which is extended saves before its first step."""
    endless = [*command, "--steps", 10**9, "--checkpoint-every", 10**9]
    with subprocess.Popen([COMMAND, *map(str, endless)]) as process:
        while process.poll() is None and not zipfile.is_zipfile(checkpoint):
            time.sleep(0.002)
        process.kill()
    with zipfile.ZipFile(checkpoint) as archive:
        return {key: archive.read(key) for key in archive.namelist()}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("name", RUNS)
def test_the_trained_model_comes_back(tmp_path, name, plan):
    result = quantry(*resumed(name, tmp_path, **PLANS[plan]))
    assert result["steps"] == 40 and result.get("step_ms") is None and len(result["curve"]) > 30
    then = outputs(name, HERE / name / "q.onnx")
    assert sqnr_db(then, outputs(name, HERE / name / "float.onnx")) < 8  # training went far
    now = outputs(name, tmp_path / "q.onnx")  # whose range may no longer clip
    assert sqnr_db(then, {k: now[k].clip(y.min(), y.max()) for k, y in then.items()}) > 18
    assert plan != "floats" or any("another plan" in line for line in result["warnings"])


@pytest.mark.parametrize("codes", ["signed", "unsigned"])
def test_ranges_survive_a_change_of_signedness(tmp_path, codes):
    rules = f"{RUNS['pictures'][1]}, {{activations: {codes}}}"
    warnings = quantry(*resumed("pictures", tmp_path, rules=rules))["warnings"]
    assert not any("another plan" in line for line in warnings)
    then, now = (outputs("pictures", folder / "q.onnx") for folder in (HERE / "pictures", tmp_path))
    assert sqnr_db(then, now) > 70


@pytest.mark.parametrize("plan", ["its own", "htp"])
@pytest.mark.parametrize("name", RUNS)
def test_no_parameter_or_moment_is_lost(tmp_path, name, plan):
    fitted, trainer, record = sections((HERE / name / "checkpoint").read_bytes())
    arrays = first_save(resumed(name, tmp_path, **PLANS[plan]), tmp_path / "checkpoint")
    names = [key.removeprefix("param/") for key in arrays if key.startswith("param/")]
    assert arrays["run/step"] == trainer[:8] and record[40:1000] == arrays["run/curve"][:960]
    at, moments_at = 0, 8
    while found := [n for n in names if fitted.startswith(arrays[f"param/{n}"], at)]:
        key = found[0]
        names.remove(key)
        if "last" in RUNS[name][2]:  # or else the extended run may have a better one already
            assert record.startswith(arrays[f"best/param/{key}"], 4456 + at)
        at += len(arrays[f"param/{key}"])
        if f"mean/{key}" in arrays:
            moments = arrays[f"mean/{key}"] + arrays.get(f"square/{key}", b"")
            assert trainer.startswith(moments, moments_at)
            moments_at += len(moments) + 4
    lo, hi, scale, zero = struct.unpack_from("<3fi", fitted, at)  # the first range follows
    assert lo <= 0 < hi and 0 < scale < 1 and abs(zero) < 2**16


@pytest.mark.parametrize("name", RUNS)
def test_training_goes_on_and_can_be_resumed_again(tmp_path, name):
    command = resumed(name, tmp_path, **PLANS["htp"])
    assert quantry(*command, "--steps", 44)["steps"] == 44
    written = (tmp_path / "q.onnx").read_bytes()
    assert not any("another plan" in w for w in quantry(*command, "--steps", 44)["warnings"])
    assert (tmp_path / "q.onnx").read_bytes() == written


@pytest.mark.parametrize(
    "options,words",
    [(["--seed", 1], "seed=1"), (["--scale", 2], "other data"), (["--steps", 39], "steps=39")],
)
def test_another_run_is_refused(tmp_path, options, words):
    assert words in refusal(*resumed("pictures", tmp_path), *options)


def test_another_model_is_refused(tmp_path):
    command = resumed("pictures", tmp_path)
    model = command[1].read_bytes()
    weight = onnx.load(command[1]).graph.initializer[0].raw_data
    command[1] = tmp_path / "other.onnx"
    command[1].write_bytes(model.replace(weight, weight[4:] + weight[:4]))
    assert "another model" in refusal(*command)

"""`quantry verify` and `Result.verify`, on ONNX Runtime. tests/devices has the other tools."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from api.nets import classifier, float_classes
from api.staging import import_quantry, installed
from support.builder import Sketch, reference
from support.command import sqnr_db

quantry = import_quantry()
QUIET = {"progress": False, "threads": 1}


def command(*words):
    line = [sys.executable, "-m", "quantry", "verify", *map(str, words)]
    env = os.environ | {"PYTHONPATH": str(installed("python"))}
    return subprocess.run(line, capture_output=True, text=True, env=env)


def test_the_command_gives_the_score_that_the_runtime_reaches(tmp_path):
    net = classifier(rows=16)
    model, _, data = net.write(tmp_path)
    np.save(tmp_path / "y.npy", float_classes(net))
    quantry.ptq(model, data, output=tmp_path / "q.onnx", bits="w8a16", **QUIET)
    options = "--data", data, "--against", model, "--labels", tmp_path / "y.npy"
    done = command(tmp_path / "q.onnx", *options, "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    measured = sqnr_db(reference(model, net.data), reference(tmp_path / "q.onnx", net.data, True))
    assert found["device_sqnr_db"] == pytest.approx(measured, abs=0.5)
    assert found["device_accuracy"] == found["accuracy"] == 1
    assert found["samples"] == 16


def test_a_result_is_verified_on_the_data_of_its_call():
    s = Sketch(rows=12, batch=4)
    s.output(s.linear(s.Sin(s.linear(s.input(8), 8), name="wave"), 4))
    result = quantry.ptq(s.model(), s.data["in0"][:10], scale=0.5, **QUIET)
    found = result.verify()
    assert found.samples == 10
    assert found.sqnr_db == pytest.approx(result.sqnr_db, abs=0.5)
    assert ("wave", "Sin") in found.left_on_cpu
    assert "Sin: wave" in str(found)


def test_a_target_of_ones_own_is_judged_as_the_one_that_it_extends(tmp_path):
    (tmp_path / "base.yaml").write_text("version: 1\nextends: [parts/common, generic]\n")
    (tmp_path / "mine.yaml").write_text("version: 1\nextends: base.yaml # ours\n")
    net = classifier(rows=8)
    result = quantry.ptq(net.model(), net.data, target=tmp_path / "mine.yaml", **QUIET)
    assert result.verify().tool == "ONNX Runtime"


def test_a_missing_tool_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    with pytest.raises(quantry.InputError, match=r"onnxruntime-qnn: pip install 'quantry\[qnn\]'"):
        quantry.verify("net.onnx", "x.npy", target="qnn-htp")


def test_a_file_of_another_format_is_refused():
    done = command("net.tflite", "--data", "x.npy")
    assert done.returncode == 2
    assert "take .onnx files" in done.stderr


def test_labels_may_be_one_hot_and_a_cut_model_is_compared_where_it_was_cut(tmp_path):
    s = Sketch(rows=16)
    s.output(s.linear(s.Relu(s.linear(s.input(6), 8), name="cut"), 3))
    path, quiet = tmp_path / "q.onnx", {"progress": False}
    result = quantry.ptq(s.model(), s.data, outputs=["cut"], output=path, **quiet)
    assert result.verify().device_sqnr_db > 30
    (scores,) = quantry.run(path, s.data, **quiet).values()
    assert quantry.verify(path, s.data, labels=np.eye(8)[scores.argmax(1)], **quiet).accuracy == 1
    for wrong in tmp_path / "none.npy", np.zeros(3):
        with pytest.raises(quantry.InputError, match="class"):
            quantry.verify(path, s.data, labels=wrong, **quiet)


def test_a_stream_is_verified_on_the_states_that_it_reaches(tmp_path):
    s = Sketch(rows=40, batch=1)
    state = s.Tanh(s.Add(s.linear(s.input(4, name="x"), 8), s.linear(s.input(8, name="h"), 8)))
    model = s.output(s.linear(state, 3), state).model()
    options = {"state": {state: "h"}, "bits": "w8a16", "output": tmp_path / "q.onnx"}
    result = quantry.ptq(model, {"x": s.data["x"]}, **options, **QUIET)
    assert result.verify(samples=40).device_sqnr_db == pytest.approx(result.sqnr_db, abs=1)
    np.save(tmp_path / "x.npy", s.data["x"])
    done = command(
        tmp_path / "q.onnx", "--data", tmp_path / "x.npy", f"--state={state}=h", "--json"
    )
    assert json.loads(done.stdout)["match_db"] > 60

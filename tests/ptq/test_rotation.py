"""Rotation of the residual stream and of the heads' values."""

import onnx
import pytest

from support.fitting import classifier, fit, transformer

HTP = ["--target", "qnn-htp"]


def rotated_tensors(folder):
    nodes = onnx.load(folder / "q.onnx").graph.node
    return {
        name.split(".rotated")[0] for node in nodes for name in node.output if ".rotated" in name
    }


def forced(folder):
    (folder / "recipe.yaml").write_text("version: 1\nrotation: true\n")
    return "--recipe", folder / "recipe.yaml"


@pytest.mark.parametrize("pre_norm", [True, False])
def test_it_keeps_the_function(tmp_path, pre_norm):
    options = [*HTP, "--bits", "w16a16", "--effort", "fast", *forced(tmp_path)]
    assert fit(transformer(pre_norm), tmp_path, "ptq", *options)["db"] > 42
    assert rotated_tensors(tmp_path)


def test_it_is_kept_where_the_stream_has_loud_channels(tmp_path):
    plain = fit(transformer(True), tmp_path, "ptq", *HTP, "--without", "rotation")["db"]
    assert not rotated_tensors(tmp_path)
    assert fit(transformer(True), tmp_path, "ptq", *HTP)["db"] > plain + 1
    assert rotated_tensors(tmp_path)


def test_a_resumed_run_stays_rotated(tmp_path):
    job = [transformer(True), tmp_path, "qat", *HTP, "--steps", 4, "--checkpoint", tmp_path / "run"]
    first = fit(*job)["db"]
    assert fit(*job, "--resume")["db"] == first and rotated_tensors(tmp_path)


def test_a_recipe_that_asks_in_vain_is_told(tmp_path):
    result = fit(classifier(), tmp_path, "ptq", *forced(tmp_path))
    assert any("rotation" in line for line in result["warnings"])

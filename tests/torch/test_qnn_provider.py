"""ONNX Runtime's QNN provider takes what Quantry writes for it, by the steps of the manual."""

import os
import sys
from pathlib import Path

import onnx

from api.nets import classifier
from api.staging import code_blocks, shell, write_example_data
from support.command import COMMAND

PAGE = "docs/board-htp.md"


def test_the_guide_ends_in_one_context_for_the_htp(tmp_path):
    write_example_data(tmp_path)
    onnx.save(classifier(size=16).model(), tmp_path / "net.onnx")
    env = os.environ | {"PATH": f"{COMMAND.parent}:{Path(sys.executable).parent}:{os.defpath}"}
    for block in code_blocks(PAGE, "sh"):
        shell("bash", "-e", "-c", block, cwd=tmp_path, env=env)
    (script,) = code_blocks(PAGE, "python")
    shell(sys.executable, "-c", script, cwd=tmp_path)
    compiled = onnx.load(tmp_path / "net.htp.onnx")
    assert [node.op_type for node in compiled.graph.node] == ["EPContext"]

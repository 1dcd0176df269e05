"""Rockchip's compiler and simulator, from rknn-toolkit2. Its log tells where each layer runs."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rknn.api import RKNN

from .tool import Feed, Left, Outcome, silenced

PLATFORM = "rk3588"
# A row of the "Network Layer Information Table": its ID, operator, type, target, ..., and name.
LAYER = re.compile(r"\] \d+ +(\w+) +\w+ +(NPU|CPU|GPU) .* (\S+) *$", re.M)
NO_WORK = ("InputOperator", "OutputOperator", "Reshape")


def check(status: int, step: str) -> None:
    if status != 0:
        raise RuntimeError(f"{step} failed")


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    path, home = path.absolute(), Path.cwd()
    with tempfile.TemporaryDirectory() as folder:  # it leaves each stage's model where it runs
        os.chdir(folder)
        try:
            return simulate(path, feeds)
        finally:
            os.chdir(home)


def simulate(path: Path, feeds: Sequence[Feed]) -> Outcome:
    shapes = [list(array.shape) for array in feeds[0].values()]
    with silenced() as log:
        toolkit = RKNN(verbose=True)
        toolkit.config(target_platform=PLATFORM)
        check(toolkit.load_onnx(str(path), list(feeds[0]), shapes), "loading")
        check(toolkit.build(do_quantization=False), "building")
        log.seek(0)
        layers = LAYER.findall(log.read())
    check(toolkit.init_runtime(), "starting the simulator")
    layouts = ["nchw"] * len(shapes)
    outputs = [toolkit.inference(list(feed.values()), layouts) for feed in feeds]
    toolkit.release()
    left = [Left(name, op) for op, unit, name in layers if unit != "NPU" and op not in NO_WORK]
    return Outcome(left, outputs)

"""The commands as functions. Keywords are the command's options, with _ for -."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options as o
    from ._arrays import Array
    from ._result import Result


def ptq(model: o.Model, data: o.Data, **options: Unpack[o.PtqOptions]) -> Result:
    """Calibrates a float model. An iterable is read only as far as `samples` needs."""
    return Task("ptq", options).open(model, data).run()._warn()


def qat(model: o.Model, data: o.Data, **options: Unpack[o.QatOptions]) -> Result:
    """Calibrates and trains a float model; without labels, to follow its float self.

    An iterable is read once, to its end or as far as `steps` needs, and reshuffled for each epoch.
    """
    return Task("qat", options).open(model, data, trains=True).run()._warn()


def evaluate(model: o.Model, data: o.Data, **options: Unpack[o.EvalOptions]) -> Result:
    """Scores a model on `labels`, or `against` its float model."""
    return Task("eval", options).open(model, data).run()._warn()


def run(model: o.Model, data: o.Data, **options: Unpack[o.RunOptions]) -> dict[str, Array]:
    """A model's outputs by name, sample axis first."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outputs.npz")
        task = Task("run", {**options, "output": path})
        task.open(model, data, labelled=False).run()._warn()
        with np.load(path) as arrays:
            return dict(arrays)


def convert(model: o.Model, **options: Unpack[o.ConvertOptions]) -> Result:
    """Reads a float or a quantized model, to be saved in any format."""
    return Task("convert", options).open(model).run()._warn()


def inspect(model: o.Model, **options: Unpack[o.InspectOptions]) -> Result:
    """Places each node of a float or a quantized model on the target's NPU or CPU."""
    return Task("inspect", options).open(model).run()._warn()


def targets() -> dict[str, str]:
    """The built-in targets, each with its summary."""
    listed = Task("targets", {}).run().details["targets"]
    return {target["name"]: target["summary"] for target in listed}

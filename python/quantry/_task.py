"""A task of the library, set up from Python's keywords."""

import ctypes
import functools
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _arrays, _torch
from ._library import Allocator, Handle, InputError, OptionInfo, call, lib
from ._progress import Watch
from ._result import Result

CALIBRATION_SAMPLES = 512  # the library's default
LARGEST_DEFAULT_BATCH = 256


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def spell(value: Any) -> str:
    """As the command line has it."""
    if is_path(value):
        return str(os.fsdecode(value))
    return ",".join(map(str, np.ravel(value).tolist()))


class Task:
    def __init__(self, command: str, options: Mapping[str, Any]) -> None:
        self.command = command.encode()
        self.handle = Handle(lib.qy_task_create, lib.qy_task_destroy, self.command, Allocator())
        self.borrowed: list[object] = []  # what the library points into
        self.options = {key: value for key, value in options.items() if value is not None}
        self.example_inputs = self.options.pop("example_inputs", None)
        self.watch = Watch(self.options.pop("progress", True))
        lib.qy_task_on_progress(self.handle, self.watch.callback, None)
        self.model: Any = None
        self.program: Any = None
        for key, value in self.options.items():
            if key not in ("against", "labels", "eval", "eval_labels"):
                self.set(key.replace("_", "-"), value)

    def set(self, name: str, value: Any) -> None:
        found = ctypes.POINTER(OptionInfo)()
        call(lib.qy_option_find, self.command, name.encode(), found)
        texts: list[str | None]
        if found.contents.value is None:
            texts = [None] if value else []
        elif isinstance(value, Mapping):
            texts = [f"{key}={spell(item)}" for key, item in value.items()]
        elif (
            found.contents.repeats and isinstance(value, list | tuple) and all(map(is_path, value))
        ):
            texts = list(map(spell, value))
        else:
            texts = [spell(value)]
        for text in texts:
            encoded = None if text is None else os.fsencode(text)
            call(lib.qy_task_set, self.handle, name.encode(), encoded)

    def set_model(self, name: str, model: Any) -> Any:
        """Returns it as a path or as bytes."""
        if is_path(model):
            self.set(name, model)
            return model
        if _torch.is_model(model):
            self.program = _torch.export(model, self.example_inputs)
            model = _torch.save(self.program)
        elif hasattr(model, "SerializeToString"):
            model = model.SerializeToString()
        elif not isinstance(model, bytes | bytearray | memoryview):
            raise InputError(
                f"a model is a path, bytes, an ExportedProgram or an nn.Module, not {type(model)}"
            )
        model = bytes(model)
        self.borrowed.append(model)
        call(lib.qy_task_set_bytes, self.handle, name.encode(), model, len(model))
        return model

    def set_arrays(self, name: str, arrays: _arrays.Arrays) -> None:
        self.borrowed.append(arrays)
        described = _arrays.describe(arrays)
        call(lib.qy_task_set_arrays, self.handle, name.encode(), described, len(described))

    @functools.cached_property
    def input_count(self) -> int:
        """How many parts of a batch are the model's, which leaves out those that `state` feeds."""
        options = {key: self.options.get(key) for key in ("outputs", "shape")}
        reading = Task("convert", options)
        reading.set_model("model", self.model)
        result = Result(Handle(lib.qy_task_run, lib.qy_result_destroy, reading.handle))
        return len(result.details["inputs"]) - len(self.options.get("state", ()))

    def set_data(self, name: str, data: Any, labels_name: str, enough: float) -> None:
        """Labels come from their keyword, or else from the batches, unless that is False."""
        labels = self.options.get(labels_name.replace("-", "_"))
        if is_path(data):
            self.set(name, data)
        elif data is not None:
            # Labels of their own stand for all the samples.
            enough = enough if labels is None or labels is False else math.inf
            samples, found = _arrays.collect(data, lambda: self.input_count, labels is None, enough)
            self.set_arrays(name, samples)
            if found:
                self.set_arrays(labels_name, found)
        if is_path(labels):
            self.set(labels_name, labels)
        elif labels is not None and labels is not False:
            self.set_arrays(labels_name, _arrays.gather(labels))

    def samples_needed(self, trains: bool) -> float:
        """How far an iterable has to be read."""
        calibrates = self.command in (b"ptq", b"qat")
        samples = float(
            self.options.get("samples", CALIBRATION_SAMPLES if calibrates else math.inf)
        )
        steps = float(self.options.get("steps", math.inf)) if trains else 0
        return max(samples, steps * float(self.options.get("batch", LARGEST_DEFAULT_BATCH)))

    def open(self, model: Any, data: Any = None, trains: bool = False) -> "Task":
        if "against" in self.options:
            self.set_model("against", self.options["against"])
        self.model = self.set_model("model", model)
        self.set_data("data", data, "labels", self.samples_needed(trains))
        self.set_data("eval", self.options.get("eval"), "eval-labels", math.inf)
        return self

    def run(self) -> Result:
        handle = self.watch.run(lambda: Handle(lib.qy_task_run, lib.qy_result_destroy, self.handle))
        return Result(handle)

"""A task of the library, set up from Python's keywords."""

import ctypes
import difflib
import functools
import math
import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from . import _arrays, _metric, _torch
from ._arrays import is_path
from ._batches import LABEL_KEYS, Inputs, Shape
from ._data import Need, Source
from ._library import Allocator, Handle, InputError, OptionInfo, call, lib
from ._progress import Watch
from ._result import Result

# The library's defaults, which say how far an iterable has to be read.
CALIBRATION_SAMPLES = 512
LARGEST_DEFAULT_BATCH = 64
MOST_HELD_OUT = 1024

OWN_KEYWORDS = ("example_inputs", "progress")
LABELS_IN_MESSAGES = {"labels": "the given labels", "eval_labels": "the eval labels"}
VERIFIED_KEYWORDS = (
    *("target", "threads", "outputs", "split_outputs", "state", "scale", "mean", "std"),
    *("resize", "crop", "letterbox", "keep_depth", "bgr", "sample_rate", "length", "mono"),
)
IN_MEMORY_KEYWORDS = ("against", "labels", "eval", "eval_labels")


def spell(value: Any) -> str:
    """As the command line has it."""
    if is_path(value):
        return str(os.fsdecode(value))
    return ",".join(map(str, np.ravel(value).tolist()))


def spell_each(option: OptionInfo, value: Any) -> list[str | None]:
    """The values for which the command line would give the option."""
    if option.value is None:
        return [None] if value else []
    if isinstance(value, Mapping):
        return [f"{key}={spell(item)}" for key, item in value.items()]
    if option.repeats and isinstance(value, list | tuple) and all(map(is_path, value)):
        return list(map(spell, value))
    return [spell(value)]


def unknown_keyword(keyword: str, message: str) -> InputError:
    """The library's message, which speaks of the command line, and what that means here."""
    if own := difflib.get_close_matches(keyword, OWN_KEYWORDS, 1, 0.7):
        return InputError(f"there is no keyword {keyword}; did you mean {own[0]}?")
    if meant := re.search(r"did you mean --([a-z-]+)", message):
        return InputError(f"{message} In Python, that is {meant[1].replace('-', '_')}=")
    return InputError(message)


def fed_inputs(state: Any) -> list[str]:
    """Of the keyword: a dictionary from outputs to inputs, or the command's OUT=IN."""
    if isinstance(state, Mapping):
        return list(state.values())
    return re.findall("=([^,]*)", spell(state))


def picture_size(options: Mapping[str, Any]) -> tuple[int, int] | None:
    """The height and the width that `crop` or `resize` gives every picture, if they do."""
    crop, resize = (re.findall(r"\d+", spell(options.get(key, ""))) for key in ("crop", "resize"))
    if crop:
        return int(crop[0]), int(crop[-1])
    fixed = len(resize) == 2 or (resize and options.get("letterbox"))
    return (int(resize[0]), int(resize[-1])) if fixed else None


def parse_shape(text: str) -> Shape:
    return tuple(None if size == "?" else int(size) for size in re.findall(r"\d+|\?", text))


class Task:
    def __init__(self, command: str, options: Mapping[str, Any]) -> None:
        self.command = command
        self.handle = Handle(lib.qy_task_create, lib.qy_task_destroy, command.encode(), Allocator())
        self.borrowed: list[object] = []  # what the library points into
        self.options = {key: value for key, value in options.items() if value is not None}
        self.example_inputs = self.options.pop("example_inputs", None)
        self.watch = Watch(self.options.pop("progress", True))
        lib.qy_task_on_progress(self.handle, self.watch.callback, None)
        self.model: Any = None  # as a path or as bytes
        self.program: Any = None  # as torch's, if it came from there
        self.samples: Any = None  # those that are scored, as a path or as arrays
        self.warnings: list[str] = []
        self.labels_taken: list[str] = []  # the keywords that the batches filled, unasked
        for key, value in self.options.items():
            if key == "metric" and callable(value):
                self.set_metric(value)
            elif key not in IN_MEMORY_KEYWORDS:
                self.set(key, value)

    def set_metric(self, metric: Callable[[Any, Any], Any]) -> None:
        callback = _metric.as_callback(metric, self.watch.raised)
        self.borrowed.append(callback)
        name = getattr(metric, "__name__", type(metric).__name__)
        call(lib.qy_task_set_metric, self.handle, name.encode(), callback, None)

    def set(self, keyword: str, value: Any) -> None:
        name, found = keyword.replace("_", "-").encode(), ctypes.POINTER(OptionInfo)()
        try:
            call(lib.qy_option_find, self.command.encode(), name, found)
        except InputError as error:
            raise unknown_keyword(keyword, str(error)) from None
        for text in spell_each(found.contents, value):
            call(lib.qy_task_set, self.handle, name, None if text is None else os.fsencode(text))

    def set_model(self, keyword: str, model: Any) -> Any:
        """Returns it as a path or as bytes."""
        if is_path(model):
            self.set(keyword, model)
            return model
        if _torch.is_program(model):
            model = _torch.save(model)
        elif isinstance(model, Result):
            model = model.to_bytes()
        elif hasattr(model, "SerializeToString"):
            model = model.SerializeToString()
        elif not isinstance(model, bytes | bytearray | memoryview):
            raise InputError(
                f"a model is a path, bytes, an ExportedProgram or an nn.Module, not {type(model)}"
            )
        model = bytes(model)
        self.borrowed.append(model)
        call(lib.qy_task_set_bytes, self.handle, keyword.encode(), model, len(model))
        return model

    def set_data(self, keyword: str, data: Any) -> None:
        if is_path(data):
            self.set(keyword, data)
            return
        self.borrowed.append(data)
        name, described = keyword.replace("_", "-").encode(), _arrays.describe(data)
        call(lib.qy_task_set_arrays, self.handle, name, described, len(described))

    @functools.cached_property
    def inputs(self) -> Inputs:
        reading = Task("convert", {key: self.options.get(key) for key in ("outputs", "shape")})
        reading.set_model("model", self.model)
        try:
            result = Result(Handle(lib.qy_task_run, lib.qy_result_destroy, reading.handle))
        except InputError:  # it may need the data's sizes; if it is at fault, the task will say so
            return Inputs({"": None})
        fed = fed_inputs(self.options.get("state", {}))
        states = [
            port["name"]
            for port in result.details["inputs"]
            if port.get("variable")
            or any(port["name"] == name or fnmatchcase(port["name"], name) for name in fed)
        ]
        ports = [port for port in result.details["inputs"] if port["name"] not in states]
        return Inputs({port["name"]: parse_shape(port["shape"]) for port in ports}, states)

    def export(self, model: Any, source: Source) -> Any:
        """Turns a module into a program, and passes anything else."""
        if not _torch.is_module(model):
            return model
        if self.example_inputs is not None:
            return _torch.export(model, self.example_inputs)
        optional = set(_torch.optional_parameters_of(model)) - set(LABEL_KEYS)
        required = dict.fromkeys(_torch.parameters_of(model))
        example = source.example(lambda: Inputs(required, optional))
        if example is None and (size := picture_size(self.options)):
            example = {0: np.zeros((1, _torch.channels_of(model), *size), np.float32)}
        if example is None:
            raise InputError("an nn.Module needs example_inputs=(x, ...), to be exported with")
        scaled = any(key in self.options for key in ("scale", "mean", "std"))
        return _torch.export_like(model, example, scaled)

    def need(self, trains: bool) -> Need:
        calibrates = self.command in ("ptq", "qat")
        samples = self.number("samples", CALIBRATION_SAMPLES if calibrates else math.inf)
        if trains:
            trained = self.number("steps", math.inf) * self.number("batch", LARGEST_DEFAULT_BATCH)
            samples = max(samples, trained + min(trained, MOST_HELD_OUT))
        in_order = self.command == "run" or any(map(self.options.get, ("state", "no_shuffle")))
        return Need(samples, in_order, epochs=trains and self.number("epochs", math.inf) > 1)

    def number(self, keyword: str, default: float) -> float:
        return float(self.options.get(keyword, default))

    def read(self, keyword: str, source: Source, labels_keyword: str, need: Need) -> None:
        """Labels come from their keyword, or else from the batches, unless that is False."""
        labels = self.options.get(labels_keyword)
        if labels is not None and labels is not False:
            if _torch.shuffles(source.data):
                raise InputError(
                    f"{labels_keyword}= cannot follow a loader that shuffles; have it yield them"
                )
            self.set_data(labels_keyword, labels if is_path(labels) else _arrays.gather(labels))
            need = need._replace(samples=math.inf)  # they stand for all the samples
        if labels is not None:
            need = need._replace(labels=False)
        if source.data is None:
            return
        with self.watch.showing() as tell:
            data = source.read(lambda: self.inputs, need, tell)
        self.borrowed.append(data)
        self.warnings += data.warnings
        self.set_data(keyword, data.samples)
        self.samples = data.samples
        if data.labels:
            self.set_data(labels_keyword, data.labels)
            self.labels_taken.append(labels_keyword)

    def open(
        self, model: Any, data: Any = None, *, trains: bool = False, labelled: bool = True
    ) -> "Task":
        """`labelled` is whether the batches' own labels are of use."""
        source = Source(data)
        if "against" in self.options:
            self.set_model("against", self.export(self.options["against"], source))
        if _torch.is_module(model) and self.command in ("ptq", "qat", "eval", "inspect"):
            self.set("title", self.options.get("title", type(model).__name__))
        model = self.export(model, source)
        self.program = model if _torch.is_program(model) else None
        self.model = self.set_model("model", model)
        if self.options.get("labels") is False and self.command in ("ptq", "qat", "eval"):
            self.set("no_labels", True)
        self.read("data", source, "labels", self.need(trains)._replace(labels=labelled))
        self.read("eval", Source(self.options.get("eval")), "eval_labels", Need(in_order=True))
        return self

    def start(self, create: Callable[..., int], destroy: Callable[..., None]) -> Handle:
        try:
            return self.watch.run(lambda: Handle(create, destroy, self.handle))
        except InputError as error:
            for keyword in self.labels_taken:
                if f"{LABELS_IN_MESSAGES[keyword]}: " in str(error):
                    raise InputError(f"{error}. {keyword}=False leaves them out") from None
            raise

    def to_verify(self) -> dict[str, Any]:
        """What `Result.verify` takes over from this call."""
        kept = {key: self.options[key] for key in VERIFIED_KEYWORDS if key in self.options}
        named = spell(self.options.get("format", "")) + "," + spell(self.options.get("output", ""))
        kept["formats"] = re.findall(r"\b(onnx|pt2|tflite)(?:,|$)", named)
        by_position = isinstance(self.samples, dict) and 0 in self.samples
        kept["data"] = tuple(self.samples.values()) if by_position else self.samples
        if self.command in ("ptq", "qat"):
            kept["against"] = self.model
        return kept

    def run(self) -> Result:
        handle = self.start(lib.qy_task_run, lib.qy_result_destroy)
        return Result(handle, self.warnings, self.to_verify())

"""What a command found, and the model that it made."""

import ctypes
import itertools
import json
import os
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from . import _torch
from ._library import AS_JSON, AS_TEXT, Handle, InputError, call, lib
from ._options import Data, Format, PathLike

if TYPE_CHECKING:
    from ._verify.verification import Verification


class QuantryWarning(UserWarning):
    """Something to know about work that went on regardless."""


class Node(NamedTuple):
    name: str
    op: str
    placement: Literal["npu", "cpu"]
    reason: str


class MetricScore(NamedTuple):
    name: str
    value: float | None
    float_value: float | None
    drop: float | None
    kl_divergence: float | None


class Result:
    """`print` gives the command's summary. A figure that does not apply is None."""

    def __init__(
        self,
        handle: Handle,
        own_warnings: Sequence[str] = (),
        to_verify: Mapping[str, Any] | None = None,
    ) -> None:
        self._handle = handle
        self._to_verify = dict(to_verify or {})  # the call's model, data and options
        self._own_warnings = list(own_warnings)  # the module's, which come before the library's
        self._lock = threading.Lock()  # the library keeps one rendering at a time
        self._warned = 0
        self.details: dict[str, Any] = json.loads(self._render(AS_JSON))
        """All that the command's --json gives."""
        self.accuracy: float | None = self.details.get("accuracy")
        self.float_accuracy: float | None = self.details.get("float_accuracy")
        self.sqnr_db: float | None = self.details.get("sqnr_db")
        metric = self.details.get("metric")
        self.metric = MetricScore(*map(metric.get, MetricScore._fields)) if metric else None
        self.steps: int | None = self.details.get("steps")
        self.step_ms: float | None = self.details.get("step_ms")

    @property
    def nodes(self) -> list[Node]:
        listed = self.details.get("nodes", [])
        return [Node(*(node[field] for field in Node._fields)) for node in listed]

    @property
    def warnings(self) -> list[str]:
        lines = (lib.qy_result_warning(self._handle, index) for index in itertools.count())
        return self._own_warnings + [line.decode() for line in itertools.takewhile(bool, lines)]

    def save(self, path: PathLike) -> None:
        """Writes the model, as the extension says: .onnx, .pt2, .tflite, .h or .encodings."""
        with self._lock:
            call(lib.qy_result_save, self._handle, os.fsencode(path))
        self._warn()

    def to_bytes(self, format: Format = "onnx") -> bytes:
        start, size = ctypes.c_void_p(), ctypes.c_size_t()
        with self._lock:
            call(lib.qy_result_export, self._handle, f"model.{format}".encode(), start, size)
            model = ctypes.string_at(start, size.value)
        self._warn()
        return model

    def exported_program(self) -> Any:
        """The model as a torch.export.ExportedProgram, in the form that convert_pt2e leaves."""
        return _torch.load(self.to_bytes("pt2"))

    def save_report(self, path: PathLike) -> None:
        """Writes the HTML page. Its charts by layer need `layers=True` in the call."""
        with self._lock:
            call(lib.qy_result_save_report, self._handle, os.fsencode(path))

    def verify(
        self, data: Data = None, format: Format | None = None, **options: Any
    ) -> "Verification":
        """Runs the model on its target's own tool; see `quantry.verify`, whose keywords it takes.

        The data, its preprocessing and the float model are the call's, unless others are given.
        """
        from ._verify import routes, verify  # which is built on this class

        options = self._to_verify | options
        own_data, formats = options.pop("data", None), options.pop("formats", [])
        if data is None and own_data is None:
            raise InputError("verify needs data, and this result was made without any")
        judged = routes.formats_of(routes.judged_as(options.get("target", "onnxruntime")))
        suffix: Any = format or next((each for each in formats if each in judged), judged[0])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model.{suffix}")
            path.write_bytes(self.to_bytes(suffix))
            return verify(path, own_data if data is None else data, **options)

    def __deepcopy__(self, memo: dict[int, object]) -> "Result":
        return self  # its model never changes

    def __str__(self) -> str:
        return self._render(AS_TEXT).rstrip("\n")

    def __repr__(self) -> str:
        keys = (
            "title" if "title" in self.details else "model",
            "target",
            "bits",
            "float_accuracy",
            "accuracy",
            "sqnr_db",
        )
        known = (f"{key}={self.details[key]!r}" for key in keys if key in self.details)
        return f"<quantry.Result {' '.join(known)}>"

    def _render(self, rendering: int) -> str:
        text = ctypes.c_char_p()
        with self._lock:
            call(lib.qy_result_render, self._handle, rendering, text)
            return (text.value or b"").decode(errors="replace")

    def _warn(self) -> "Result":
        """Issues the new warnings, at the caller of the public function that calls this."""
        lines = self.warnings
        for line in lines[self._warned :]:
            warnings.warn(line, QuantryWarning, stacklevel=3)
        self._warned = len(lines)
        return self

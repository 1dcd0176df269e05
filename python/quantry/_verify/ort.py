"""ONNX Runtime on this CPU, with its default optimizations. Its profile tells what it ran."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime

from .tool import Feed, Left, Outcome


class Kernel(NamedTuple):
    name: str
    op: str
    provider: str
    takes: str
    """The element type of the first input, and `gives` that of the first output."""
    gives: str
    on_constants: bool


def first_type(tensors: list[dict[str, Any]]) -> str:
    return next(iter(tensors[0])) if tensors else ""


def kernels_in(profile: Path) -> list[Kernel]:
    """Each one once, in running order."""
    kernels = (
        Kernel(
            event["name"].removesuffix("_kernel_time"),
            event["args"]["op_name"],
            event["args"]["provider"],
            first_type(event["args"]["input_type_shape"]),
            first_type(event["args"]["output_type_shape"]),
            int(event["args"]["activation_size"]) == 0,
        )
        for event in json.loads(profile.read_text())
        if event["name"].endswith("_kernel_time")
    )
    return list(dict.fromkeys(kernels))


def execute(
    path: Path, options: Any, feeds: Sequence[Feed], is_left: Callable[[Kernel], bool]
) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = onnxruntime.InferenceSession(str(path), options, enable_fallback=False)
        outputs = [session.run(None, dict(feeds[0]))]
        kernels = kernels_in(Path(session.end_profiling()))
    outputs += [session.run(None, dict(feed)) for feed in feeds[1:]]
    return Outcome([Left(k.name, k.op) for k in kernels if is_left(k)], outputs)


def in_float(kernel: Kernel) -> bool:
    """Weights that are dequantized on every call count; converting an activation does not."""
    if kernel.op == "DequantizeLinear":
        return kernel.on_constants
    return kernel.takes == "float" and not kernel.op.startswith(("Q", "Shape"))


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return execute(path, options, feeds, in_float)

"""Qualcomm's HTP compiler and its x86 emulator, through ONNX Runtime's QNN provider."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import onnxruntime_qnn

from . import ort
from .tool import Feed, Outcome

SM8650 = "57"  # Snapdragon 8 Gen 3, whose HTP is a V75


@functools.cache
def devices() -> list[Any]:
    name = onnxruntime_qnn.get_ep_name()
    if all(device.ep_name != name for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(name, onnxruntime_qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def fix_sizes(path: Path, feed: Feed, options: Any) -> None:
    """The provider leaves every node with a symbolic size to the CPU."""
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for port in onnxruntime.InferenceSession(str(path), plain).get_inputs():
        for symbol, size in zip(port.shape, feed[port.name].shape, strict=True):
            if isinstance(symbol, str):
                options.add_free_dimension_override_by_name(symbol, size)


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    options = onnxruntime.SessionOptions()
    fix_sizes(path, feeds[0], options)
    settings = {
        "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
        "soc_model": SM8650,
        "offload_graph_io_quantization": "0",
    }
    options.add_provider_for_devices(devices(), settings)
    return ort.execute(path, options, feeds, lambda k: k.provider == "CPUExecutionProvider")

"""What the tools for .tflite files share: the codes of ports, and a process to crash in."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np

from .._arrays import Array

T = TypeVar("T")
Port = dict[str, Any]
"""An interpreter's details of an input or an output."""


def grid(port: Port) -> tuple[float, int] | None:
    stored = port["quantization_parameters"]
    return (stored["scales"][0], int(stored["zero_points"][0])) if len(stored["scales"]) else None


def encode(values: Array, port: Port) -> Array:
    if values.dtype.kind == "f" and (found := grid(port)):
        limits = np.iinfo(port["dtype"])
        values = np.clip(np.round(values / found[0]) + found[1], limits.min, limits.max)
    return np.array(values, port["dtype"], order="C").reshape(port["shape"])


def decode(codes: Array, port: Port) -> Array:
    found = grid(port)
    return (codes.astype(np.float32) - found[1]) * found[0] if found else codes


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Calls it in a child process. These tools abort on some files, and print why they refuse."""
    fork = multiprocessing.get_context("fork")
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        ProcessPoolExecutor(1, fork, os.dup2, (log.fileno(), 2)) as child,
    ):
        try:
            return child.submit(function, *arguments).result()
        except Exception as error:
            log.seek(0)
            cause = "it crashed" if isinstance(error, BrokenProcessPool) else str(error)
            printed = [line.strip() for line in log if not line.startswith(("WARNING", "INFO"))]
            raise RuntimeError(" ".join([cause, *printed])) from error

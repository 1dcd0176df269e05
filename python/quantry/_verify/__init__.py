"""Runs a written file on its target's own tool, and compares that with Quantry's account of it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _commands
from .._arrays import Array, is_path, to_numpy
from .._library import InputError
from .._task import parse_shape
from .routes import judged_as, tool_for
from .tool import Feed, Left
from .verification import Verification

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .. import _options as o

DEFAULT_SAMPLES = 32  # an emulator takes up to seconds for each
NO_ERROR_DB = 300.0


def sqnr_db(signals: Sequence[Array], noisy: Sequence[Array]) -> float:
    """Of the worst output. One that is not finite gives the lowest figure."""
    worst = NO_ERROR_DB
    for signal, other in zip(signals, noisy, strict=True):
        signal = signal.astype(np.float64)
        power, noise = np.square(signal).sum(), np.square(signal - other).sum()
        if noise != 0:
            ratio = power / noise
            worst = min(worst, 10 * math.log10(ratio) if ratio > 0 else -NO_ERROR_DB)
    return worst


def split(inputs: Mapping[str, Array], ports: Sequence[Mapping[str, Any]]) -> list[Feed]:
    """From the sample axis first to one feed for each call."""

    def calls(port: Mapping[str, Any]) -> Iterator[Array]:
        array, shape = inputs[port["name"]], parse_shape(port["shape"])
        if array.ndim > len(shape):
            return map(np.asarray, array)
        batch = shape[0] or 1
        filled = np.resize(array, (-(-len(array) // batch) * batch, *array.shape[1:]))
        return iter(np.split(filled, len(filled) // batch))

    names = [port["name"] for port in ports]
    return [dict(zip(names, row, strict=True)) for row in zip(*map(calls, ports), strict=True)]


def join(calls: Sequence[Sequence[Array]], like: Sequence[Array]) -> list[Array]:
    """The reverse of `split`, for outputs."""
    return [
        np.concatenate(list(map(np.ravel, column)))[: ours.size].reshape(ours.shape)
        for column, ours in zip(zip(*calls, strict=True), like, strict=True)
    ]


def in_layout_of(array: Array, like: Array) -> Array:
    """A .tflite file has its channels last. Where the shapes do not tell, the values do."""
    layouts = array, np.moveaxis(array, 1 % array.ndim, -1), np.moveaxis(array, -1, 1 % array.ndim)
    fitting = [layout for layout in layouts if layout.shape == like.shape]
    if not fitting:
        raise InputError(f"the float model gives {array.shape}, where the file gives {like.shape}")
    return max(fitting, key=lambda layout: sqnr_db([layout], [like]))


def read_classes(labels: Any, count: int) -> Array:
    """Of the first samples, from classes or from one-hot rows."""
    name = os.fspath(labels) if is_path(labels) else "the labels"
    try:
        found = np.load(labels) if is_path(labels) else to_numpy(labels)
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot read it as a .npy of classes: {error}") from None
    if not isinstance(found, np.ndarray) or found.ndim == 0 or len(found) < count:
        raise InputError(f"{name}: give one array, with a class for each of the {count} samples")
    rows: Array = found[:count].reshape(count, -1)
    return np.ravel(rows.argmax(1) if rows.shape[1] > 1 else rows)


def accuracy(scores: Array, labels: Array) -> float:
    return float(np.mean(scores.reshape(len(scores), -1).argmax(1) == labels))


def verify(model: o.PathLike, data: o.Data, **options: Unpack[o.VerifyOptions]) -> Verification:
    """Runs the first `samples` through a written file, in Quantry and on the vendor's own tool.

    Raises DeviceError if the tool refuses the file, and InputError if it is not installed.
    """
    reading: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    reading.setdefault("samples", DEFAULT_SAMPLES)
    target = reading.pop("target", "onnxruntime")
    against, labels = reading.pop("against", None), reading.pop("labels", None)
    cuts = {key: reading.pop(key) for key in ("outputs", "split_outputs") if key in reading}
    path, judged = Path(model), judged_as(target)
    tool = tool_for(judged, path.suffix[1:].lower())
    tool.check_installed()

    # Cut at its own inputs, the model gives the samples as it gets them: read and preprocessed.
    ours = list(_commands.run(path, data, **reading).values())
    placed = _commands.inspect(path, target=target, progress=False)
    ports, results = (
        [port for port in placed.details[side] if not port.get("variable")]
        for side in ("inputs", "outputs")
    )
    # A stream needs its outputs too, and then each call gets the state that Quantry had reached.
    shown = [*ports, *results] if "state" in reading else ports
    inputs = _commands.run(path, data, **reading, outputs=[port["name"] for port in shown])
    outcome = tool.run(path, judged, split(inputs, ports))

    figures: dict[str, Any] = {"samples": 0}
    if outcome.outputs is not None:
        device = join(outcome.outputs, ours)
        figures |= {"samples": len(ours[0]), "match_db": sqnr_db(ours, device)}
        if labels is not None:
            classes = read_classes(labels, len(ours[0]))
            figures["accuracy"] = accuracy(ours[0], classes)
            figures["device_accuracy"] = accuracy(device[0], classes)
        if against is not None:
            floats = _commands.run(against, data, **reading, **cuts).values()
            exact = [in_layout_of(*pair) for pair in zip(floats, ours, strict=True)]
            figures |= {"sqnr_db": sqnr_db(exact, ours), "device_sqnr_db": sqnr_db(exact, device)}
            figures["device_output_sqnr_db"] = {
                port["name"]: sqnr_db([signal], [noisy])
                for port, signal, noisy in zip(results, exact, device, strict=True)
            }
    expected = [Left(node.name, node.op) for node in placed.nodes if node.placement == "cpu"]
    return Verification(
        str(path),
        os.fspath(target),
        tool.title,
        left_on_cpu=outcome.left_on_cpu,
        expected_on_cpu=expected,
        **figures,
    )

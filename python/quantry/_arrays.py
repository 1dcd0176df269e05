"""From arrays, tensors and iterables of batches to the arrays that the library takes."""

import ctypes
import tempfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ._library import ELEMENT_TYPES, InputError, NdArray

Array: TypeAlias = npt.NDArray[Any]
Arrays: TypeAlias = dict[str | int, Array]
"""By name, or else by position."""


def to_numpy(value: Any) -> Array:
    if hasattr(value, "detach"):  # a torch.Tensor
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value)
    if array.dtype.name not in ELEMENT_TYPES:
        raise InputError(
            f"expected an array of numbers, not {type(value).__name__} of {array.dtype}"
        )
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def gather(value: Any) -> Arrays:
    if isinstance(value, Mapping):
        return {str(name): to_numpy(array) for name, array in value.items()}
    if isinstance(value, tuple | list) and all(getattr(item, "ndim", 0) for item in value):
        return dict(enumerate(map(to_numpy, value)))
    return {0: to_numpy(value)}


def describe(arrays: Arrays) -> "ctypes.Array[NdArray]":
    """Borrows the elements."""
    return (NdArray * len(arrays))(
        *(
            NdArray(
                key.encode() if isinstance(key, str) else None,
                ELEMENT_TYPES.index(array.dtype.name),
                array.ndim,
                (ctypes.c_int64 * array.ndim)(*array.shape),
                array.ctypes.data,
            )
            for key, array in arrays.items()
        )
    )


def copy_of(described: NdArray) -> Array:
    array = np.empty(described.shape[: described.rank], ELEMENT_TYPES[described.type])
    ctypes.memmove(array.ctypes.data, described.data, array.nbytes)
    return array


class Spool:
    """Joins batches in temporary files, so that data larger than memory can come from a loader."""

    def __init__(self) -> None:
        self.first: Arrays = {}
        self.files: dict[str | int, Any] = {}
        self.rows = 0

    def add(self, batch: Arrays) -> None:
        if not self.first:
            self.first = batch
            self.files = {key: tempfile.TemporaryFile() for key in batch}  # noqa: SIM115
        if form(batch) != form(self.first):
            raise InputError(
                f"the batch after {self.rows} samples holds {form(batch)}, "
                f"but the first held {form(self.first)}"
            )
        for key, array in batch.items():
            array.tofile(self.files[key])
        self.rows += len(next(iter(batch.values())))

    def finish(self) -> Arrays:
        joined: Arrays = {}
        for key, file in self.files.items():
            with file:
                first = self.first[key]
                joined[key] = np.memmap(file, first.dtype, "r").reshape(-1, *first.shape[1:])
        return joined


def form(batch: Arrays) -> dict[str | int, str]:
    return {key: f"{array.dtype}{list(array.shape[1:])}" for key, array in batch.items()}


def split(batch: Any, count_inputs: Callable[[], int]) -> tuple[Any, Any]:
    """A batch's inputs, and its labels or None. Those follow the inputs, as in a DataLoader's."""
    if not isinstance(batch, tuple | list) or not batch:
        return batch, None
    if isinstance(batch[0], tuple | list | Mapping):
        inputs, rest = batch[0], batch[1:]
    else:
        count = count_inputs() if len(batch) > 1 else 1
        inputs, rest = tuple(batch[:count]), batch[count:]
    return inputs, rest[0] if rest else None


def collect(
    data: Any, count_inputs: Callable[[], int], with_labels: bool, enough: float
) -> tuple[Arrays, Arrays]:
    """The samples, and their labels if any. An iterable is read until there are `enough`."""
    if hasattr(data, "shape") or isinstance(data, Mapping | tuple):
        inputs, labels = split(data, count_inputs)
        return gather(inputs), gather(labels) if with_labels and labels is not None else {}
    if not isinstance(data, Iterable):
        raise InputError(f"data is a path, arrays or an iterable of batches, not {type(data)}")
    samples, answers = Spool(), Spool()
    for batch in data:
        inputs, labels = split(batch, count_inputs)
        samples.add(gather(inputs))
        if with_labels and labels is not None:
            answers.add(gather(labels))
        if samples.rows >= enough:
            break
    if not samples.rows:
        raise InputError("the data has no batches; an iterator can be read only once")
    return samples.finish(), answers.finish()

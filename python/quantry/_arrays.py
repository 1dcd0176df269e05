"""From arrays and tensors to the arrays that the library takes, and back."""

import ctypes
import os
import reprlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ._library import ELEMENT_TYPES, InputError, NdArray

Array: TypeAlias = npt.NDArray[Any]
Arrays: TypeAlias = dict[str | int, Array]
"""By name, or else by position."""


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_array(value: Any) -> Array | None:
    """None unless it is a block of numbers."""
    if hasattr(value, "detach"):  # a torch.Tensor
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    try:
        array = np.asarray(value)
    except ValueError:  # its rows differ in length
        return None
    return array if array.dtype.name in ELEMENT_TYPES else None


def to_numpy(value: Any) -> Array:
    array = as_array(value)
    if array is None:
        raise InputError(f"expected an array of numbers, not {reprlib.repr(value)}")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def gather(value: Any) -> Arrays:
    if isinstance(value, Mapping):
        return {str(name): to_numpy(array) for name, array in value.items()}
    if (
        isinstance(value, tuple | list)
        and value
        and all(getattr(item, "ndim", 0) for item in value)
    ):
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

"""From arrays and tensors to the arrays that the library takes, and back."""

import ctypes
import os
import reprlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ._dlpack import Borrowed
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


def split(value: Any) -> dict[str | int, Any]:
    """Into one thing for each input."""
    if isinstance(value, Mapping):
        return {str(name): array for name, array in value.items()}
    if (
        isinstance(value, tuple | list)
        and value
        and all(getattr(item, "ndim", 0) for item in value)
    ):
        return dict(enumerate(value))
    return {0: value}


def gather(value: Any) -> Arrays:
    return {key: to_numpy(array) for key, array in split(value).items()}


def borrow(array: Array) -> Borrowed:
    return Borrowed(array.ctypes.data, array.dtype.name, array.shape, array)


def describe(arrays: Mapping[str | int, Array | Borrowed]) -> "ctypes.Array[NdArray]":
    """Borrows the elements."""
    blocks = {key: a if isinstance(a, Borrowed) else borrow(a) for key, a in arrays.items()}
    return (NdArray * len(blocks))(
        *(
            NdArray(
                key.encode() if isinstance(key, str) else None,
                ELEMENT_TYPES.index(block.dtype),
                len(block.shape),
                (ctypes.c_int64 * len(block.shape))(*block.shape),
                block.address,
            )
            for key, block in blocks.items()
        )
    )


def copy_of(described: NdArray) -> Array:
    array = np.empty(described.shape[: described.rank], ELEMENT_TYPES[described.type])
    ctypes.memmove(array.ctypes.data, described.data, array.nbytes)
    return array

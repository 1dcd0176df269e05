"""Borrows a tensor's elements where they lie, by DLPack."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

DEVICE_TYPES = {"cpu": 1, "cuda": 2}
_ELEMENT_TYPES = {(0, 64): "int64", (2, 32): "float32"}  # by type code and bits


class _Tensor(ctypes.Structure):
    """DLTensor, with which a capsule's DLManagedTensor begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(POINTER(_Tensor), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    owner: object
    """Keeps the elements alive."""


def lies_on(value: Any, device: str) -> bool:
    """NumPy's own arrays need no borrowing, and do not count."""
    speaks = hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray)
    return speaks and value.__dlpack_device__()[0] == DEVICE_TYPES[device]


def _is_row_major(tensor: _Tensor, shape: tuple[int, ...]) -> bool:
    return not tensor.strides or all(
        size == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
        for axis, size in enumerate(shape)
    )


def borrow(value: Any, device: str) -> Borrowed | None:
    """None unless it is a row-major block of finite float32 or of int64, on that device."""
    if not lies_on(value, device):
        return None
    if hasattr(value, "detach"):  # a torch.Tensor
        value = value.detach().contiguous()
    try:
        capsule = value.__dlpack__()
        tensor = _open_capsule(capsule, b"dltensor").contents
        shape = tuple(tensor.shape[: tensor.ndim])
        dtype = _ELEMENT_TYPES.get((tensor.code, tensor.bits))
        # Reading the last answer also waits for the stream that is still writing the elements.
        if dtype and tensor.data and _is_row_major(tensor, shape) and (value * 0 == 0).all():
            return Borrowed(tensor.data + tensor.byte_offset, dtype, shape, capsule)
    except (BufferError, TypeError, AttributeError):
        pass  # it will not export, or has no arithmetic
    return None

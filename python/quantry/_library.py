"""quantry.h in ctypes, which releases the GIL during every call."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NoReturn


class Error(Exception):
    """A failure, with the library's message."""


class InputError(Error, ValueError):
    """One that the caller can mend: an option, a model or data."""


class Message(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char * 1024),)


class Allocator(ctypes.Structure):
    _fields_ = (("allocate", c_void_p), ("release", c_void_p), ("context", c_void_p))


class NdArray(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class ProgressInfo(ctypes.Structure):
    _fields_ = (
        ("phase", c_char_p),
        ("done", c_int64),
        ("total", c_int64),
        ("loss", c_double),
        ("learning_rate", c_double),
    )


class OptionInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("value", c_char_p),
        ("section", c_char_p),
        ("help", c_char_p),
        ("repeats", c_bool),
        ("is_path", c_bool),
    )


class MetricData(ctypes.Structure):
    _fields_ = (
        ("outputs", POINTER(NdArray)),
        ("n_outputs", c_int),
        ("labels", POINTER(NdArray)),
        ("n_labels", c_int),
    )


ProgressCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, POINTER(ProgressInfo))
MetricCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, POINTER(MetricData), POINTER(c_double))

ELEMENT_TYPES = (
    *("float32", "float16", "bfloat16", "float64"),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"),
)
AS_TEXT, AS_JSON = range(2)
_UNSUPPORTED, _LAST_MENDABLE_STATUS = 4, 5

_handle, _out = c_void_p, POINTER(c_void_p)
_forward = [_handle, POINTER(NdArray), c_int, POINTER(POINTER(NdArray)), POINTER(c_int)]
# These return a status, and take a message after the arguments listed.
_FALLIBLE: dict[str, list[Any]] = {
    "task_create": [c_char_p, Allocator, _out],
    "task_set": [_handle, c_char_p, c_char_p],
    "task_set_bytes": [_handle, c_char_p, c_char_p, c_size_t],
    "task_set_arrays": [_handle, c_char_p, POINTER(NdArray), c_int],
    "task_set_metric": [_handle, c_char_p, MetricCallback, c_void_p],
    "task_run": [_handle, _out],
    "result_render": [_handle, c_int, POINTER(c_char_p)],
    "result_export": [_handle, c_char_p, _out, POINTER(c_size_t)],
    "result_save": [_handle, c_char_p],
    "result_save_report": [_handle, c_char_p],
    "training_create": [_handle, _out],
    "training_copy": [_handle, _out],
    "training_forward": _forward,
    "training_forward_on_device": _forward,
    "training_read_output": [_handle, c_int, c_void_p],
    "training_backward": [_handle, POINTER(c_void_p)],
    "training_backward_on_device": [_handle, POINTER(c_void_p)],
    "training_step": [_handle],
    "training_convert": [_handle, _out],
    "option_find": [c_char_p, c_char_p, POINTER(POINTER(OptionInfo))],
}
# What each returns, and then its arguments.
_INFALLIBLE: dict[str, list[Any]] = {
    "version": [c_char_p],
    "task_destroy": [None, _handle],
    "task_on_progress": [None, _handle, ProgressCallback, c_void_p],
    "result_destroy": [None, _handle],
    "result_warning": [c_char_p, _handle, c_int],
    "training_destroy": [None, _handle],
    "training_freeze_ranges": [None, _handle, c_bool],
    "training_freeze_batch_norm": [None, _handle, c_bool],
}


def _load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libquantry.so")))
    with_message = {name: [c_int, *taken, POINTER(Message)] for name, taken in _FALLIBLE.items()}
    for name, (returned, *taken) in (with_message | _INFALLIBLE).items():
        function = getattr(library, f"qy_{name}")
        function.restype, function.argtypes = returned, taken
    return library


lib = _load()


def call(function: Any, *arguments: object, may_decline: bool = False) -> bool:
    """Calls a function that can fail, and raises if it does. Returns False if it declined."""
    message = Message()
    status = function(*arguments, message)
    if status and not (may_decline and status == _UNSUPPORTED):
        kind = InputError if status <= _LAST_MENDABLE_STATUS else Error
        raise kind(message.text.decode(errors="replace"))
    return not status


class Handle:
    """Owns what `create` returns through its last argument. Pass it to the library as it is."""

    parent: object = None
    """What must outlive it."""

    def __init__(self, create: Any, destroy: Any, *arguments: object) -> None:
        self._as_parameter_, self._destroy = c_void_p(), destroy
        call(create, *arguments, self._as_parameter_)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "the library's objects cannot be pickled; `Result.to_bytes` gives the model"
        )

    def __del__(self) -> None:
        self._destroy(self._as_parameter_)


def version() -> str:
    return str(lib.qy_version().decode())

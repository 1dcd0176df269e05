"""Quantization-aware training inside the caller's own loop."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _arrays, _dlpack, _torch
from ._library import ELEMENT_TYPES, Handle, InputError, NdArray, call, lib
from ._result import Result
from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options as o
    from ._arrays import Array
    from ._dlpack import Borrowed

Key = TypeVar("Key")


def prepare(model: o.Model, data: o.Data, **options: Unpack[o.PrepareOptions]) -> Trainer:
    """Calibrates on `data`, and returns a run to train on a loss of your own.

    With `steps`, the learning rate warms up and decays over that many; otherwise it is constant.
    """
    task = Task("qat", options).open(model, data, labelled=False)
    handle = task.start(lib.qy_training_create, lib.qy_training_destroy)
    return Trainer(task, handle, threading.RLock(), (options.get("device") or "cpu").lower())


def _by_input(inputs: Sequence[Any], named: dict[str, Any]) -> dict[str | int, Any]:
    if inputs and named:
        raise InputError("give the inputs either all by position or all by name")
    return _arrays.split(named or (inputs[0] if len(inputs) == 1 else inputs))


def _empty_array(shape: Sequence[int], dtype: str) -> tuple[Array, int]:
    array = np.empty(shape, dtype)
    return array, array.ctypes.data


class Trainer:
    """A model in training: `forward`, `backward` and `step` for each batch, and then `convert`.

    `copy.deepcopy` copies its whole state.
    """

    def __init__(
        self, task: Task, handle: Handle, lock: threading.RLock, device: str = "cpu"
    ) -> None:
        handle.parent = task
        self._task, self._handle, self._device = task, handle, device
        self._lock = lock  # shared with the copies, as the library asks
        self._shapes: list[tuple[int, ...]] = []
        self._passes = 0
        self._norms_frozen = False
        self.training = True
        """False after `eval`."""

    def forward(self, *inputs: Any, **named: Any) -> tuple[Array, ...]:
        """The simulated integer model's outputs, in order, for a batch of each input."""
        return self._forward(_by_input(inputs, named), _empty_array)

    def backward(self, *gradients: Any) -> None:
        """Takes the loss's gradient by each output of the last forward pass, or None for zeros."""
        present = {i: gradient for i, gradient in enumerate(gradients) if gradient is not None}
        function, given = lib.qy_training_backward_on_device, self._borrow(present)
        if given is None or any(block.dtype != "float32" for block in given.values()):
            function = lib.qy_training_backward
            given = {
                i: _arrays.borrow(_arrays.to_numpy(gradient).astype(np.float32, copy=False))
                for i, gradient in present.items()
            }
        blocks = [given.get(i) for i in range(len(gradients))]
        addresses = [block.address if block else None for block in blocks]
        with self._lock:
            self._check_gradients(blocks)
            call(function, self._handle, (ctypes.c_void_p * len(blocks))(*addresses))

    def step(self) -> None:
        """Updates the weights and the ranges."""
        with self._lock:
            call(lib.qy_training_step, self._handle)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """`forward` for torch: returns what the model does, for `loss.backward()` to reach."""
        flat = _torch.flatten_inputs(self._task.program, inputs, named)
        given = _by_input(inputs, named) if flat is None else _by_input(flat, {})
        here = (
            x.device
            for x in given.values()
            if _torch.is_tensor(x) and _dlpack.lies_on(x, self._device)
        )
        outputs = self._forward(given, partial(_torch.empty, next(here, "cpu")))
        this_pass = self._passes

        def backward(*gradients: Any) -> None:
            if self._passes != this_pass:
                raise InputError("only the outputs of the latest forward pass can be trained on")
            self.backward(*gradients)

        return _torch.attach(self._task.program, outputs, backward)

    def freeze_observers(self, frozen: bool = True) -> None:
        """Stops the ranges from moving, or lets them again."""
        with self._lock:
            lib.qy_training_freeze_ranges(self._handle, frozen)

    def freeze_batch_norm(self, frozen: bool = True) -> None:
        """Has BatchNorm use its running statistics and leave them as they are, or no longer."""
        self._norms_frozen = frozen
        self.train(self.training)

    def train(self, mode: bool = True) -> Trainer:
        """As a module's: in eval mode, a forward pass changes nothing, and so can validate."""
        with self._lock:
            self.training = mode
            lib.qy_training_freeze_batch_norm(self._handle, self._norms_frozen or not mode)
        return self

    def eval(self) -> Trainer:
        return self.train(False)

    def convert(self) -> Result:
        """The integer model as it now stands, scored. Training can go on afterwards."""
        convert, destroy = lib.qy_training_convert, lib.qy_result_destroy
        with self._lock:
            handle = self._task.watch.run(lambda: Handle(convert, destroy, self._handle))
        return Result(handle, self._task.warnings, self._task.to_verify())._warn()

    def __deepcopy__(self, memo: dict[int, object]) -> Trainer:
        with self._lock:
            handle = Handle(lib.qy_training_copy, lib.qy_training_destroy, self._handle)
        twin = Trainer(self._task, handle, self._lock, self._device)
        twin.training, twin._norms_frozen = self.training, self._norms_frozen
        return twin

    def _borrow(self, values: dict[Key, Any]) -> dict[Key, Borrowed] | None:
        """All of them where they lie, or else none."""
        blocks = {key: _dlpack.borrow(value, self._device) for key, value in values.items()}
        found = {key: block for key, block in blocks.items() if block}
        return found if len(found) == len(values) else None

    def _run(self, given: dict[str | int, Any]) -> list[NdArray]:
        """A forward pass. What the device cannot take as it is, the host converts."""
        outputs, count = ctypes.POINTER(NdArray)(), ctypes.c_int()

        def run(function: Any, arrays: Any, may_decline: bool = False) -> bool:
            described = _arrays.describe(arrays)
            return call(
                function,
                self._handle,
                described,
                len(arrays),
                outputs,
                count,
                may_decline=may_decline,
            )

        borrowed = self._borrow(given)
        if not (borrowed and run(lib.qy_training_forward_on_device, borrowed, may_decline=True)):
            run(lib.qy_training_forward, {key: _arrays.to_numpy(x) for key, x in given.items()})
        return outputs[: count.value]

    def _forward(
        self, given: dict[str | int, Any], empty: Callable[[Sequence[int], str], tuple[Any, int]]
    ) -> tuple[Any, ...]:
        """The outputs, in what `empty` makes for a shape and a type."""
        with self._lock:
            outputs = self._run(given)
            self._passes += 1
            self._shapes = [tuple(output.shape[: output.rank]) for output in outputs]
            made = [
                empty(shape, ELEMENT_TYPES[output.type])
                for shape, output in zip(self._shapes, outputs, strict=True)
            ]
            for index, (_, address) in enumerate(made):
                call(lib.qy_training_read_output, self._handle, index, address)
        return tuple(result for result, _ in made)

    def _check_gradients(self, given: list[Borrowed | None]) -> None:
        if not self._shapes:
            return  # the library refuses: there was no forward pass
        if len(given) != len(self._shapes):
            raise InputError(f"got {len(given)} gradients for {len(self._shapes)} outputs")
        for index, (gradient, shape) in enumerate(zip(given, self._shapes, strict=True)):
            if gradient is not None and gradient.shape != shape:
                raise InputError(f"output {index} is {shape}, but its gradient is {gradient.shape}")

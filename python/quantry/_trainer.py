"""Quantization-aware training inside the caller's own loop."""

from __future__ import annotations

import ctypes
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _arrays, _torch
from ._library import Handle, InputError, NdArray, call, lib
from ._result import Result
from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options as o
    from ._arrays import Array


def prepare(model: o.Model, data: o.Data, **options: Unpack[o.PrepareOptions]) -> Trainer:
    """Calibrates on `data`, and returns a run to train on a loss of your own.

    With `steps`, the learning rate warms up and decays over that many; otherwise it is constant.
    """
    task = Task("qat", options).open(model, data, labelled=False)
    handle = task.start(lib.qy_training_create, lib.qy_training_destroy)
    return Trainer(task, handle, threading.RLock())


class Trainer:
    """A model in training: `forward`, `backward` and `step` for each batch, and then `convert`.

    `copy.deepcopy` copies its whole state.
    """

    def __init__(self, task: Task, handle: Handle, lock: threading.RLock) -> None:
        handle.parent = task
        self._task, self._handle = task, handle
        self._lock = lock  # shared with the copies, as the library asks
        self._shapes: list[tuple[int, ...]] = []
        self._passes = 0
        self._norms_frozen = False
        self.training = True
        """False after `eval`."""

    def forward(self, *inputs: Any, **named: Any) -> tuple[Array, ...]:
        """The simulated integer model's outputs, in order, for a batch of each input."""
        if inputs and named:
            raise InputError("give the inputs either all by position or all by name")
        arrays = _arrays.gather(named or (inputs[0] if len(inputs) == 1 else inputs))
        outputs, count = ctypes.POINTER(NdArray)(), ctypes.c_int()
        with self._lock:
            self._passes += 1
            described = _arrays.describe(arrays)
            call(lib.qy_training_forward, self._handle, described, len(described), outputs, count)
            results = tuple(_arrays.copy_of(outputs[i]) for i in range(count.value))
            self._shapes = [result.shape for result in results]
        return results

    def backward(self, *gradients: Any) -> None:
        """Takes the loss's gradient by each output of the last forward pass, or None for zeros."""
        given = [
            None if gradient is None else _arrays.to_numpy(gradient).astype(np.float32, copy=False)
            for gradient in gradients
        ]
        with self._lock:
            self._check_gradients(given)
            addresses = [None if array is None else array.ctypes.data for array in given]
            call(lib.qy_training_backward, self._handle, (ctypes.c_void_p * len(given))(*addresses))

    def step(self) -> None:
        """Updates the weights and the ranges."""
        with self._lock:
            call(lib.qy_training_step, self._handle)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """`forward` for torch: returns what the model does, for `loss.backward()` to reach."""
        flat = _torch.flatten_inputs(self._task.program, inputs, named)
        outputs = self.forward(*flat) if flat is not None else self.forward(*inputs, **named)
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
        twin = Trainer(self._task, handle, self._lock)
        twin.training, twin._norms_frozen = self.training, self._norms_frozen
        return twin

    def _check_gradients(self, given: list[Array | None]) -> None:
        if not self._shapes:
            return  # the library refuses: there was no forward pass
        if len(given) != len(self._shapes):
            raise InputError(f"got {len(given)} gradients for {len(self._shapes)} outputs")
        for index, (gradient, shape) in enumerate(zip(given, self._shapes, strict=True)):
            if gradient is not None and gradient.shape != shape:
                raise InputError(f"output {index} is {shape}, but its gradient is {gradient.shape}")

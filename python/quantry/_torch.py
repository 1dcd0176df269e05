"""All that touches torch. It is imported only for callers who bring or ask for its objects."""

import importlib
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._library import InputError


def _module(name: str = "torch") -> Any:
    return importlib.import_module(name)


def is_model(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def export(model: Any, example_inputs: Any) -> Any:
    """In eval mode, and with a dynamic batch unless the examples have a batch of one."""
    torch = _module()
    if isinstance(model, torch.export.ExportedProgram):
        return model
    if example_inputs is None:
        raise InputError("an nn.Module needs example_inputs=(x, ...), to be exported with")
    if not isinstance(example_inputs, tuple | list):
        example_inputs = (example_inputs,)
    shapes = torch.export.ShapesCollection()
    for leaf in _module("torch.utils._pytree").tree_leaves(example_inputs):
        if isinstance(leaf, torch.Tensor) and leaf.ndim > 0 and len(leaf) > 1:
            shapes[leaf] = {0: torch.export.Dim.AUTO}
    modes = [(module, module.training) for module in model.modules()]
    try:
        return torch.export.export(model.eval(), tuple(example_inputs), dynamic_shapes=shapes)
    finally:
        for module, training in modes:
            module.training = training


def save(program: Any) -> bytes:
    file = io.BytesIO()
    _module().export.save(program, file)
    return file.getvalue()


def load(archive: bytes) -> Any:
    _module("torch.ao.quantization.fx._decomposed")  # registers the quantized_decomposed operators
    return _module().export.load(io.BytesIO(archive))


def flatten_inputs(
    program: Any, positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any] | None:
    """A call's tensors in the order of the program's inputs; None if there is no program."""
    if program is None:
        return None
    order = program.call_spec.in_spec.child(1).context
    if set(named) != set(order):
        raise InputError(f"the model was exported with the keywords {order}, not {list(named)}")
    leaves = _module("torch.utils._pytree").tree_leaves((positional, [named[key] for key in order]))
    return [leaf for leaf in leaves if hasattr(leaf, "shape")]


def attach(program: Any, outputs: Sequence[Any], backward: Callable[..., None]) -> Any:
    """The outputs as tensors, nested as the program's are, whose gradients go to `backward`."""
    torch = _module()

    class Simulation(torch.autograd.Function):  # type: ignore[name-defined,misc]
        @staticmethod
        def forward(_context: Any, _anchor: Any) -> tuple[Any, ...]:
            return tuple(map(torch.from_numpy, outputs))

        @staticmethod
        def backward(_context: Any, *gradients: Any) -> None:
            backward(*gradients)

    # Autograd follows only what depends on a tensor that requires a gradient.
    tensors = Simulation.apply(torch.zeros((), requires_grad=True))
    if program is not None and program.call_spec.out_spec.num_leaves == len(tensors):
        return program.call_spec.out_spec.unflatten(list(tensors))
    return tensors[0] if len(tensors) == 1 else tensors

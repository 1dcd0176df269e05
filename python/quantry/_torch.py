"""All that touches torch. It is imported only for callers who bring or ask for its objects."""

import contextlib
import importlib
import inspect
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import Arrays
from ._library import InputError


def _module(name: str = "torch") -> Any:
    return importlib.import_module(name)


def _is_a(value: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def is_tensor(value: object) -> bool:
    return _is_a(value, "torch", "Tensor")


def is_module(model: object) -> bool:
    return _is_a(model, "torch.nn", "Module")


def is_program(model: object) -> bool:
    return _is_a(model, "torch.export", "ExportedProgram")


def is_iterable_dataset(data: object) -> bool:
    return _is_a(data, "torch.utils.data", "IterableDataset")


def shuffles(loader: object) -> bool:
    return _is_a(getattr(loader, "sampler", None), "torch.utils.data", "RandomSampler")


def narrow(loader: Any, indices: Sequence[int]) -> Any:
    """A plain DataLoader that goes in order, turned to those samples; any other as it is."""
    data = sys.modules.get("torch.utils.data")
    if data is None or type(loader) is not data.DataLoader or loader.batch_size is None:
        return loader
    if not isinstance(loader.sampler, data.SequentialSampler):
        return loader
    alike = ("batch_size", "collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
    settings = {name: getattr(loader, name) for name in alike}
    return data.DataLoader(loader.dataset, sampler=indices, **settings)


def parameters_of(model: Any) -> list[str]:
    """Those of `forward` that have no default, or else its first."""
    parameters = list(inspect.signature(model.forward).parameters.values())
    kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p for p in parameters if p.default is p.empty and p.kind not in kinds]
    return [parameter.name for parameter in required or parameters[:1]]


def optional_parameters_of(model: Any) -> list[str]:
    """Those of `forward` that have a default, such as a mask."""
    parameters = inspect.signature(model.forward).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is not parameter.empty]


def channels_of(model: Any) -> int:
    """Of the pictures that it takes, going by its first convolution."""
    convolutions = (layer for layer in model.modules() if hasattr(layer, "in_channels"))
    return int(next((layer.in_channels for layer in convolutions), 3))


@contextlib.contextmanager
def _without_cache(model: Any) -> Iterator[None]:
    """A decoder of transformers returns its cache by default, which is no tensor."""
    caches = _is_a(model, "transformers", "PreTrainedModel") and vars(model.config).get("use_cache")
    if caches:
        model.config.use_cache = False
    try:
        yield
    finally:
        if caches:
            model.config.use_cache = caches


def export(model: Any, positional: Any, named: Mapping[str, Any] | None = None) -> Any:
    """In eval mode, and with a dynamic batch unless the examples have a batch of one."""
    torch, trees = _module(), _module("torch.utils._pytree")
    positional = tuple(positional) if isinstance(positional, tuple | list) else (positional,)
    examples = trees.tree_map_only(np.ndarray, torch.tensor, (positional, named or {}))
    shapes = torch.export.ShapesCollection()
    for leaf in trees.tree_leaves(examples):
        if isinstance(leaf, torch.Tensor) and leaf.ndim > 0 and len(leaf) > 1:
            shapes[leaf] = {0: torch.export.Dim.AUTO}
    modes = [(module, module.training) for module in model.modules()]
    try:
        # The module of an exported program has no modes, and is read as in eval mode anyway.
        with contextlib.suppress(NotImplementedError):
            model.eval()
        with _without_cache(model):
            return torch.export.export(model, *examples, dynamic_shapes=shapes)
    finally:
        for module, training in modes:
            module.training = training


def export_like(model: Any, batch: Arrays, scaled: bool) -> Any:
    """For the first sample of a batch of data: a device takes one at a time."""
    torch = _module()
    real = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    if _is_a(model, "transformers", "PreTrainedModel"):  # one sequence of tokens is no batch
        batch = {key: np.atleast_2d(array) for key, array in batch.items()}
    examples = {key: torch.tensor(array[:1]) for key, array in batch.items()}
    for key, example in examples.items():
        if scaled or example.is_floating_point() or example.dtype == torch.uint8:
            examples[key] = example.to(real)
    try:
        if len(examples) > 1 and all(isinstance(key, str) for key in examples):
            return export(model, (), {str(key): example for key, example in examples.items()})
        return export(model, list(examples.values()))
    except Exception as error:
        shapes = ", ".join(str(list(example.shape)) for example in examples.values())
        raise InputError(
            f"torch.export failed on the data's first sample, of {shapes}; if the model takes "
            f"something else, give example_inputs=(x, ...). It said: {error}"
        ) from error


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


def empty(device: Any, shape: Sequence[int], dtype: str) -> tuple[Any, int]:
    """A tensor, and its address."""
    torch = _module()
    tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    return tensor, tensor.data_ptr()


def attach(program: Any, outputs: Sequence[Any], backward: Callable[..., None]) -> Any:
    """The tensors, nested as the program's outputs are, with their gradients sent to `backward`."""
    torch = _module()

    class Simulation(torch.autograd.Function):  # type: ignore[name-defined,misc]
        @staticmethod
        def forward(_context: Any, _anchor: Any, results: list[Any]) -> tuple[Any, ...]:
            return tuple(results)

        @staticmethod
        def backward(_context: Any, *gradients: Any) -> tuple[None, None]:
            backward(*gradients)
            return None, None

    # Autograd follows only what depends on a tensor that requires a gradient. The outputs are an
    # argument, since a closure would keep them for as long as the class lasts.
    tensors = Simulation.apply(torch.zeros((), requires_grad=True), list(outputs))
    if program is not None and program.call_spec.out_spec.num_leaves == len(tensors):
        return program.call_spec.out_spec.unflatten(list(tensors))
    return tensors[0] if len(tensors) == 1 else tensors

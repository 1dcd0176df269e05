"""What ExecuTorch's backends share: loading a .pt2 file, and examining the lowered program."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # registers quantized_decomposed
import torchao.quantization.quant_primitives  # noqa: F401 (registers dequantize_affine)
from executorch.exir import EdgeCompileConfig
from torch.utils._pytree import tree_leaves, tree_unflatten

from .._arrays import Array
from .tool import Feed, Left

UNCHECKED = EdgeCompileConfig(_check_ir_validity=False)
# Conversions at the borders of delegates, and what only passes tensors around.
PLUMBING = ("executorch_call_delegate", "getitem", "quantize_per_tensor", "alloc")


def load(path: Path) -> Any:
    return torch.export.load(path)


def origin(node: Any) -> str:
    """The name in the file of the node that lowering made this one from."""
    name, sources = node.name, node.meta.get("from_node")
    while sources:
        name, sources = sources[0].name, sources[0].from_node
    return str(name)


def left_on_cpu(edge: Any, counts: Callable[[Any], bool] = bool) -> list[Left]:
    nodes = filter(counts, edge.exported_program().graph.nodes)
    calls = (Left(origin(n), n.target.__name__) for n in nodes if n.op == "call_function")
    return [call for call in calls if not any(word in call.op for word in PLUMBING)]


def call_each(
    program: Any, function: Callable[[list[Any]], Any], feeds: Sequence[Feed]
) -> list[list[Array]]:
    """Gives `function` each feed in the types and memory formats that the program has."""
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    ports = [examples[name] for name in program.graph_signature.user_inputs]

    def like(port: Any, values: Array) -> Any:
        stored = torch.channels_last if port.dim_order() == (0, 2, 3, 1) else torch.preserve_format
        return torch.tensor(values).to(port.dtype, memory_format=stored)

    with torch.no_grad():
        results = (function(list(map(like, ports, feed.values()))) for feed in feeds)
        return [[y.numpy().copy() for y in tree_leaves(each)] for each in results]


def run_in_python(edge: Any, feeds: Sequence[Feed]) -> list[list[Array]]:
    program = edge.exported_program()
    module = program.module()

    def call(inputs: list[Any]) -> Any:
        positional, keywords = tree_unflatten(inputs, program.call_spec.in_spec)
        return module(*positional, **keywords)

    return call_each(program, call, feeds)

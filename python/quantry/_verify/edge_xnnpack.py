"""ExecuTorch's XNNPACK partitioner, and its runtime on this CPU."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from executorch.extension.pybindings import portable_lib  # noqa: F401 (before the kernels load)
from executorch.kernels import quantized  # noqa: F401 (conversions outside the delegate)
from executorch.runtime import Runtime

from .edge import call_each, left_on_cpu, load, origin
from .tool import Feed, Left, Outcome


def float_kernels(graph: Any, names: dict[int, str]) -> Iterator[Left]:
    """The delegate takes float operators too. Its graph tells them from the integer ones."""
    values = [value.xvalue_union for value in graph.xvalues]
    floats = {value.id_out for value in values if not hasattr(value, "quant_params")}
    for node in graph.xnodes:
        kind = type(node.xnode_union).__name__
        # A layer with dynamic activations has a float result.
        tensor = "input1_id" if kind == "XNNFullyConnected" else "output_id"
        # It transposes float ports, too, to have their channels last.
        is_plumbing = kind in ("XNNConvert", "XNNStaticTranspose")
        if not is_plumbing and getattr(node.xnode_union, tensor) in floats:
            yield Left(names.get(node.debug_handle, ""), kind)


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    program, serialize = load(path), xnnpack_preprocess.serialize_xnnpack_binary
    with mock.patch.object(xnnpack_preprocess, serialize.__name__, wraps=serialize) as spy:
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    left = left_on_cpu(edge)
    delegates = get_lowered_backend_modules(edge.exported_program().graph_module)
    nodes = (node for each in delegates for node in each.original_module.graph.nodes)
    names = {
        node.meta["debug_handle"]: origin(node) for node in nodes if "debug_handle" in node.meta
    }
    for call in spy.call_args_list:
        left += float_kernels(call.args[0], names)
    loaded = Runtime.get().load_program(edge.to_executorch().buffer)
    return Outcome(left, call_each(program, loaded.load_method("forward").execute, feeds))

"""Arm's compiler for Ethos-U, and TFLite Micro for the operators that it leaves.

Nothing on PyPI runs Vela's command stream. The NPU follows the arithmetic of TFLite's reference
kernels, so LiteRT's stand in for it.
"""

import copy
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ethosu.vela import vela

from .._arrays import Array
from . import litert, micro
from .routes import ACCELERATORS
from .tflite import isolated
from .tool import Feed, Left, Outcome

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# They keep state, and compute nothing.
VARIABLES = "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"


def unpack(path: Path) -> Any:
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def describe(model: Any, op: Any) -> Left:
    """An operator has the name of its first result, if it has any."""
    code = model.operatorCodes[op.opcodeIndex]
    kind = OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]
    names = [model.subgraphs[0].tensors[index].name.decode() for index in op.outputs]
    return Left(names[0] if names else "", kind)


def left_by_vela(path: Path, target: str) -> list[Left]:
    with tempfile.TemporaryDirectory() as folder:
        options = f"--accelerator-config={ACCELERATORS[target]}", f"--output-dir={folder}"
        if vela.main([*options, str(path)]):
            raise RuntimeError("Vela refuses it")
        (compiled,) = map(unpack, Path(folder).glob("*.tflite"))
    described = (describe(compiled, op) for op in compiled.subgraphs[0].operators or [])
    return [left for left in described if left.op not in ("CUSTOM", *VARIABLES)]


def part_of(model: Any, ops: list[Any]) -> tuple[bytes, list[int], list[int]]:
    """A model of these operators alone, with the tensors that it takes and gives."""
    part, graph = copy.copy(model), copy.copy(model.subgraphs[0])
    gives = [int(index) for op in ops for index in op.outputs]
    reads = {int(index) for op in ops for index in op.inputs if index >= 0}
    takes = [i for i in reads - set(gives) if model.buffers[graph.tensors[i].buffer].data is None]
    graph.operators, graph.inputs, graph.outputs = ops, takes, gives
    part.subgraphs, part.signatureDefs = [graph], None
    builder = flatbuffers.Builder()
    builder.Finish(part.Pack(builder), b"TFL3")
    return bytes(builder.Output()), takes, gives


def execute(path: Path, left: list[Left], feeds: Sequence[Feed]) -> list[list[Array]]:
    model = unpack(path)
    graph = model.subgraphs[0]
    if any(describe(model, op).op in VARIABLES for op in graph.operators):
        return micro.execute(path.read_bytes(), feeds)  # parts cannot share a variable
    tensors = [dict(zip(graph.inputs, feed.values(), strict=True)) for feed in feeds]
    for on_cpu, ops in itertools.groupby(graph.operators, lambda op: describe(model, op) in left):
        part, takes, gives = part_of(model, list(ops))
        call = micro.load(part) if on_cpu else litert.load(part, reference=True)
        for known in tensors:
            known.update(zip(gives, call([known[index] for index in takes]), strict=True))
    return [[known[index] for index in graph.outputs] for known in tensors]


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    left = isolated(left_by_vela, path, target)
    return Outcome(left, isolated(execute, path, left, feeds))

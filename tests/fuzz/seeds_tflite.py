"""Writes seeds for fuzz_tflite: each operator of the kernel tests, in a file of its own."""

import copy
import sys
from pathlib import Path

from support.litert import pack
from tflite.test_tflite_kernels import CASES, build_program

folder = Path(sys.argv[1])

for case in CASES:
    program = build_program(*case.values)
    program.write(folder / "whole").unlink()
    if len(program.model.subgraphs) > 1 or program.graph.operators[-1].intermediates:
        (folder / f"{case.id}.tflite").write_bytes(pack(program.model))
        continue
    for output in program.graph.outputs:
        model = copy.deepcopy(program.model)
        graph = model.subgraphs[0]
        needed, operators = [output], []
        for op in reversed(graph.operators):
            if set(op.outputs) & set(needed):
                operators.insert(0, op)
                needed += [i for i in (*op.inputs, *op.outputs) if i >= 0]
        kept = {old: new for new, old in enumerate(dict.fromkeys(needed))} | {-1: -1}
        graph.tensors = [graph.tensors[old] for old in kept if old >= 0]
        graph.inputs, graph.outputs = [kept[i] for i in graph.inputs if i in kept], [0]
        graph.operators = operators
        model.operatorCodes = [model.operatorCodes[op.opcodeIndex] for op in operators]
        for index, op in enumerate(operators):
            op.opcodeIndex = index
            op.inputs, op.outputs = [kept[i] for i in op.inputs], [kept[i] for i in op.outputs]
        model.buffers = [model.buffers[0], *(model.buffers[t.buffer] for t in graph.tensors)]
        for index, tensor in enumerate(graph.tensors):
            tensor.buffer = index + 1
        if len(data := pack(model)) < 3000:
            (folder / f"{case.id}-{output}.tflite").write_bytes(data)

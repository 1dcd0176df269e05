"""Writes seeds for fuzz_onnx: the small node tests of the `onnx` package, and QDQ files."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from support.builder import Sketch
from support.command import quantry

folder = Path(sys.argv[1])

with warnings.catch_warnings(action="ignore"):
    cases = collect_testcases()
for case in cases:
    # Sizes and axes must be constants for a node to be read at all.
    for info, array in list(zip(case.model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        if isinstance(array, np.ndarray) and array.size <= 16:
            case.model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
    if case.model.ByteSize() < 1500:
        onnx.save(case.model, folder / f"{case.name}.onnx")

for opset in (9, 13):
    s = Sketch(rows=4, opset=opset)
    y = s.conv(s.Relu(s.norm(s.conv(s.input(2, 4, 4), 2, 1))), 2, 1, group=2, transposed=True)
    y = s.Add(s.MatMul(s.Clip(y), s.weights(4, 2)), s.weights(2))
    s.output(s.Squeeze(s.NonZero(y)), s.linear(s.Flatten(y), 2))
    for bits in ("w8a8", "w3a6"):
        options = "--target", "generic", "--bits", bits, "--effort", "fast"
        quantry("ptq", *s.write(folder), *options, "-o", folder / f"{opset}{bits}.onnx")
(folder / "data.npz").unlink()

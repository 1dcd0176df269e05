"""Small jobs for the tests of calibration and training."""

import time

import numpy as np
import onnx
from onnx import numpy_helper

from support.builder import Sketch, reference
from support.command import quantry, sqnr_db


def classifier(rows=256, seed=0, widths=(8, 12)):
    """Conv + BatchNorm layers and a head, on pictures whose neighbouring pixels are alike."""
    s = Sketch(rows=rows, seed=seed)
    x = s.input(3, 8, 8)
    s.data[x] = np.cumsum(np.cumsum(s.data[x], 2), 3) / 4
    for channels in widths:
        x = s.Relu(s.norm(s.conv(x, channels, pads=[1] * 4, bias=False)))
    return s.output(s.linear(s.Flatten(s.GlobalAveragePool(x)), 4))


def fit(sketch, folder, command, *options):
    """The command's result, with `db`: the SQNR of what it wrote, in ONNX Runtime."""
    written = folder / "q.onnx"
    result = quantry(command, *sketch.write(folder), "-o", written, "--threads", 1, *options)
    floats = reference(sketch.model(), sketch.data)
    return result | {"db": sqnr_db(floats, reference(written, sketch.data))}


def await_saves(process, checkpoint):
    """Returns once the process has saved twice more, or has ended."""
    versions = set()
    while len(versions) < 3 and process.poll() is None:
        versions.add(checkpoint.stat().st_mtime_ns if checkpoint.exists() else None)
        time.sleep(0.001)


def constants(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def output_range(path):
    """What the last grid of a QDQ file spans."""
    last = [node for node in onnx.load(path).graph.node if node.op_type == "QuantizeLinear"][-1]
    scale, zero = (constants(path)[name] for name in last.input[1:])
    codes = np.iinfo(zero.dtype)
    return (codes.min - int(zero)) * float(scale), (codes.max - int(zero)) * float(scale)

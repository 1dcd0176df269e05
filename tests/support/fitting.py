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


def transformer(pre_norm, rows=64, seed=0, width=64, layers=2, loud=40.0):
    """An encoder on 12 tokens in which, as in trained ones, a few channels are far the loudest."""
    s = Sketch(rows=rows, seed=seed, batch=1)

    def spread(count):
        return np.where(np.arange(count) % 32 == 5, loud, 1.0)

    def project(x, inputs, outputs):
        weight = s.weights(len(outputs), len(inputs)).T * outputs / inputs[:, None]
        return s.Add(s.MatMul(x, weight), s.random.normal(0, 0.1, len(outputs)))

    def heads(x, *perm):
        return s.Transpose(s.Reshape(x, [1, 12, 4, -1]), perm=perm)

    def attend(x, inputs):
        q, k, v = (project(x, inputs, flat) for _ in range(3))
        scores = s.Mul(s.MatMul(heads(q, 0, 2, 1, 3), heads(k, 0, 2, 3, 1)), 0.25)
        mixed = s.MatMul(s.Softmax(scores), heads(v, 0, 2, 1, 3))
        return project(s.Reshape(s.Transpose(mixed, perm=[0, 2, 1, 3]), [1, 12, -1]), flat, flat)

    def feed_forward(x, inputs):
        sizes = np.ones(2 * width) if pre_norm else spread(2 * width)
        hidden = project(x, inputs, sizes)
        return project(s.Mul(hidden, s.Sigmoid(hidden)), sizes, flat)

    def norm(x, gains):
        return s.LayerNormalization(x, gains, s.random.normal(0, 0.1, width))

    flat = np.ones(width)
    x = project(s.input(12, 16), np.ones(16), flat)
    x = s.Add(x, spread(width) - 1) if pre_norm else x
    for part in [attend, feed_forward] * layers:
        if pre_norm:
            x = s.Add(x, part(norm(x, 8 / spread(width)), flat))
        else:
            x = norm(x, spread(width))
            x = s.Add(s.Mul(x, 1 / spread(width)), part(x, spread(width)))
    return s.output(project(norm(x, 8 / spread(width) if pre_norm else flat), flat, np.ones(8)))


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

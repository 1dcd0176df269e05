"""Prints the peak resident memory of each command over the size of a large random model.

python bench/memory.py build/quantry [--megabytes 256] [--models ...] [--runs ...] [--formats ...]

Each model is built as ONNX, and converted by Quantry to the other formats. A row reads one format
and writes the same one.
"""

import argparse
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

SAMPLES, TOKENS = 8, 8


class Model:
    def __init__(self, samples: NDArray[Any]) -> None:
        self.samples, self.random = samples, np.random.default_rng(0)
        kind = helper.np_dtype_to_tensor_dtype(samples.dtype)
        x = helper.make_tensor_value_info("x", kind, [1, *samples.shape[1:]])
        self.graph = helper.make_graph([], "random", [x], [])
        self.size = 0

    def constant(self, array: NDArray[Any]) -> str:
        name = f"k{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        self.size += array.nbytes
        return name

    def weight(self, *shape: int, fan_in: int) -> str:
        return self.constant((self.random.random(shape, np.float32) - 0.5) * (12 / fan_in) ** 0.5)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def linear(self, x: str, rows: int, columns: int) -> str:
        return self.node("MatMul", x, self.weight(rows, columns, fan_in=rows))


def noise(*shape: int) -> NDArray[Any]:
    return np.random.default_rng(1).standard_normal((SAMPLES, *shape), np.float32)


def transformer(size: int) -> Model:
    """A third of it is the embedding table."""
    width = 512
    words = size // 3 // 4 // width
    m = Model(np.random.default_rng(1).integers(0, words, (SAMPLES, TOKENS), np.int32))
    x = m.node("Gather", m.weight(words, width, fan_in=1), "x")

    def norm(x: str) -> str:
        return m.node("LayerNormalization", x, m.constant(np.ones(width, np.float32)))

    while m.size < size:
        q, k, v = (m.linear(y, width, width) for y in [norm(x)] * 3)
        scores = m.node("MatMul", q, m.node("Transpose", k, perm=[0, 2, 1]))
        scores = m.node("Mul", scores, m.constant(np.array(width**-0.5, np.float32)))
        mixed = m.node("MatMul", m.node("Softmax", scores), v)
        x = m.node("Add", x, m.linear(mixed, width, width))
        hidden = m.node("Relu", m.linear(norm(x), width, 4 * width))
        x = m.node("Add", x, m.linear(hidden, 4 * width, width))
    return m


def cnn(size: int) -> Model:
    """Every convolution has a BatchNorm to fold."""
    width = 512
    m, x = Model(noise(width, 4, 4)), "x"
    while m.size < size:
        x = m.node("Conv", x, m.weight(width, width, 3, 3, fan_in=5 * width), pads=[1] * 4)
        norm = (m.random.uniform(lo, lo + 0.2, width) for lo in (0.9, -0.1, -0.1, 0.9))
        x = m.node("BatchNormalization", x, *(m.constant(k.astype(np.float32)) for k in norm))
        x = m.node("Relu", x)
    return m


def mlp(size: int) -> Model:
    """One layer is nearly all of it."""
    width = int((size / 4) ** 0.5)
    m = Model(noise(width))
    m.linear(m.node("Relu", m.linear("x", width, width)), width, 10)
    return m


MODELS = {"transformer": transformer, "cnn": cnn, "mlp": mlp}


def build(name: str, size: int, folder: Path) -> int:
    m = MODELS[name](size)
    result = helper.make_tensor_value_info(m.graph.node[-1].name, onnx.TensorProto.FLOAT, None)
    m.graph.output.append(result)
    model = helper.make_model(m.graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "float.onnx", save_as_external_data=m.size > 2e9)
    np.save(folder / "x.npy", m.samples)
    return m.size


def peak_bytes(line: list[str], folder: Path) -> int:
    process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    message = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(line)} failed:\n{message}")
    return usage.ru_maxrss * 1024


def measure(options: argparse.Namespace, name: str, folder: Path) -> None:
    # A child's peak starts at its parent's, so the model is built elsewhere.
    with ProcessPoolExecutor(1) as pool:
        size = pool.submit(build, name, options.megabytes * 10**6, folder).result()
    command = str(options.command.resolve())
    for extension in options.formats:
        source = "float.onnx" if extension == "h" else f"float.{extension}"
        if source != "float.onnx":
            peak_bytes([command, "convert", "float.onnx", "-o", source], folder)
        cells = []
        for run in options.runs:
            ptq = ["--effort", run, "--data", "x.npy", "--threads", "1", "-o", f"q.{extension}"]
            line = ["inspect", source] if run == "inspect" else ["ptq", source, *ptq]
            peak = peak_bytes([command, *line], folder)
            cells.append(f"{run} {peak / size:.2f}")
        print(f"{name}, {size / 1e6:.0f} MB, .{extension}:", ", ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--runs", nargs="+", default=["inspect", "fast", "normal"])
    parser.add_argument("--formats", nargs="+", default=["onnx", "pt2", "tflite"])
    options = parser.parse_args()
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(options, name, Path(folder))


if __name__ == "__main__":
    main()

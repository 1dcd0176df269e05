"""Holds `quantry inspect` against Vela, Arm's compiler for Ethos-U, and prints where they differ.

PYTHONPATH=tests python tests/tflite/vela_sweep.py               # single operators at their limits
PYTHONPATH=tests python tests/tflite/vela_sweep.py a.tflite ...  # every operator of these files
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from support.builder import Sketch
from support.command import quantry
from support.litert import operators, unpack

ACCELERATORS = {"ethos-u55": "128", "ethos-u65": "256", "ethos-u85": "256"}
BATCH = 40  # cases in one model


def results(path):
    """The operators of a file, by the name of their first result."""
    main = unpack(path).subgraphs[0]
    names = (main.tensors[op.outputs[0]].name.decode() for op in main.operators or [])
    return dict(zip(names, operators(path), strict=True))


def left_by_vela(path, target):
    """The results of the operators that Vela leaves to the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        accelerator = f"--accelerator-config={target}-{ACCELERATORS[target]}"
        vela = sys.executable, "-m", "ethosu.vela", accelerator, f"--output-dir={folder}"
        process = subprocess.run([*vela, path], capture_output=True, text=True)
        assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
        (compiled,) = Path(folder).glob("*.tflite")
        return {name for name, kind in results(compiled).items() if kind != "CUSTOM"}


def left_by_inspect(path, target, *options):
    """The reasons of the nodes that Quantry expects on the CPU, by name."""
    nodes = quantry("inspect", path, "--target", target, *options)["nodes"]
    return {node["name"]: node["reason"] for node in nodes if node["placement"] == "cpu"}


def compare_file(path, target):
    """Whether the two agree, for each operator of an integer file."""
    vela, ours = left_by_vela(path, target), left_by_inspect(path, target)
    return {
        f"{kind} {name}: {ours.get(name, 'expected on the NPU')}": (name in vela) == (name in ours)
        for name, kind in results(path).items()
    }


def conv(shape, kernel, out=2, group=1, op="Conv", **attributes):
    def build(s, name):
        lead = (out, shape[0] // group) if op == "Conv" else (shape[0], out // group)
        weight = s.weights(*lead, *kernel)
        return getattr(s, op)(s.input(*shape), weight, group=group, name=name, **attributes)

    return build


def node(op, shape, *operands, **attributes):
    """An operand that is a tuple is a further input of that shape."""

    def build(s, name):
        inputs = (s.input(*x, lo=0.1) if isinstance(x, tuple) else x for x in (shape, *operands))
        return getattr(s, op)(*inputs, name=name, **attributes)

    return build


def resize(shape, sizes, mode, coordinates):
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    how = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    return node("Resize", shape, None, None, [1, shape[0], *sizes], mode=mode, **how)


def windows():
    for group in 1, 4:
        for stride in [3, 3], [4, 1], [1, 4], [4, 4], [7, 7]:
            for padding in "VALID", "SAME_UPPER":
                yield conv, (4, 17, 17), (3, 3), 4, group, {"strides": stride, "auto_pad": padding}
            yield conv, (4, 17, 17), (3, 3), 4, group, {"strides": stride, "dilations": [2, 2]}
            yield conv, (4, 16, 16), (5, 5), 4, group, {"strides": stride, "pads": [2] * 4}
        for kernel in (64, 1), (65, 1), (1, 65), (64, 64), (64, 65):
            yield conv, (4, 66, 66), kernel, 4, group, {}
        for dilation in 3, 31, 32:
            yield conv, (4, 66, 66), (3, 3), 4, group, {"dilations": [dilation] * 2}
    yield conv, (4, 8, 8), (3, 3), 8, 4, {}
    yield conv, (4, 8, 8), (3, 3), 8, 2, {}
    for stride in 3, 4:
        yield conv, (4, 20), (3,), 4, 1, {"strides": [stride], "auto_pad": "SAME_UPPER"}
    for shape, kernel in ((2, 5, 5), (3, 3)), ((2, 1, 5), (1, 3)), ((2, 5, 1), (3, 1)):
        for stride in [1, 1], [2, 2], [1, 2], [2, 1], [3, 3], [4, 4]:
            yield conv, shape, kernel, 2, 1, "ConvTranspose", {"strides": stride}
    for more in {"pads": [1] * 4}, {"output_padding": [1, 1]}, {"dilations": [2, 2]}:
        yield conv, (4, 5, 5), (3, 3), 4, 2, "ConvTranspose", {"strides": [2, 2], **more}
    yield conv, (2, 5, 5), (1, 1), 2, 1, "ConvTranspose", {"strides": [2, 2]}
    for op in "MaxPool", "AveragePool":
        for kernel, stride in ([3, 3], 3), ([3, 3], 4), ([8, 8], 1), ([9, 2], 1), ([2, 9], 1):
            for padding in "VALID", "SAME_UPPER":
                how = {"kernel_shape": kernel, "strides": [stride] * 2, "auto_pad": padding}
                yield node, op, (2, 13, 13), how
        for kernel in [256, 2], [257, 2], [2, 257], [256, 256], [256, 257]:
            yield node, op, (1, 258, 258), {"kernel_shape": kernel}
    for counted in 0, 1:
        how = {"kernel_shape": [9, 9], "pads": [4] * 4, "count_include_pad": counted}
        yield node, "AveragePool", (2, 12, 12), how


def resizes():
    for mode in "nearest", "linear":
        for coordinates in "asymmetric", "half_pixel":
            for sizes in (8, 8), (12, 12), (16, 16), (32, 32), (64, 64), (8, 16), (2, 2), (6, 6):
                yield resize, (2, 4, 4), sizes, mode, coordinates, {}
            yield resize, (2, 1, 1), (5, 5), mode, coordinates, {}
            yield resize, (2, 1, 4), (1, 8), mode, coordinates, {}
        for sizes in (7, 7), (8, 8), (13, 13):
            yield resize, (2, 4, 4), sizes, mode, "align_corners", {}


def reductions():
    for shape, axes in (
        ((4, 6, 5), [2, 3]),
        ((4, 6, 5), [1]),
        ((4, 6, 5), [3]),
        ((4, 1, 5), [1]),
        ((6, 5), [2]),
        ((1, 1, 4096), [3]),
        ((1, 1, 4097), [3]),
        ((2, 4097, 2), [2]),
        ((1, 256, 256), [2, 3]),
        ((1, 256, 257), [2, 3]),
    ):
        for op in "ReduceMean", "ReduceMax", "ReduceSum":
            yield node, op, shape, axes, {}
    for shape in (255, 257, 2), (256, 256, 2), (3, 2000):
        yield node, "Softmax", shape, {}
    yield node, "Softmax", (4, 5, 6), {"axis": 1}
    yield node, "LogSoftmax", (10,), {}
    yield node, "LayerNormalization", (6, 8), np.ones(8), {}
    yield node, "InstanceNormalization", (4, 6, 6), np.ones(4), np.ones(4), {}


def elementwise():
    for op in (
        *("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Selu", "Abs"),
        *("Neg", "Exp", "Log", "Sqrt", "Erf", "Softplus", "Reciprocal", "Sin", "Floor", "Gelu"),
        "Mish",
    ):
        yield node, op, (4, 5, 6), {}
    for bounds in (0.0, 6.0), (0.2, 0.7):
        yield node, "Clip", (4, 5, 6), *bounds, {}
    yield node, "Div", (4, 5, 6), (4, 1, 1), {}
    for op in "Add", "Sub", "Mul", "Min", "Max":
        for shapes in ((4, 5, 6), (4, 1, 1)), ((4, 5, 1), (4, 1, 6)), ((2, 3, 4, 5), (2, 1, 4, 5)):
            yield node, op, *shapes, {}
    for length in 65535, 65536, 65537:
        yield node, "Add", (length,), (length,), {}
    yield node, "PRelu", (4, 5, 6), np.linspace(0.1, 0.4, 6), {}
    yield node, "Pow", (4, 5), 2.0, {}
    yield node, "Pow", (4, 5), 1.5, {}
    yield node, "MatMul", (2, 4, 5), (2, 5, 3), {}
    for width in 64, 65536:
        yield node, "MatMul", (width,), np.eye(width, 2), {}
    yield node, "MatMul", (3, 4, 8), np.eye(8, 2), {}


def moves():
    for perm in [0, 2, 1, 3], [0, 1, 3, 2], [0, 3, 2, 1]:
        yield node, "Transpose", (4, 5, 6), {"perm": perm}
    yield node, "Transpose", (2, 3, 4, 5), {"perm": [0, 3, 1, 4, 2]}
    yield node, "Transpose", (2, 300, 300, 2), {"perm": [0, 4, 2, 3, 1]}
    for mode in "constant", "reflect", "edge":
        for axis in 1, 2, 3:
            yield node, "Pad", (4, 5, 6), [int(i == axis) for i in range(4)] * 2, {"mode": mode}
    for axis in 1, 2, 3:
        for step in 1, 2, -1:
            ends = [1, 99] if step > 0 else [3, 0]
            yield node, "Slice", (4, 5, 6), ends[:1], ends[1:], [axis], [step], {}
        yield node, "Concat", (4, 5, 6), (4, 5, 6), {"axis": axis}
    yield node, "Gather", (4, 5, 6), 2, {"axis": 2}
    yield node, "Tile", (4, 5, 6), [1, 1, 2, 3], {}
    yield node, "Reshape", (4, 5, 6), [1, 2, 2, 5, 2, 3], {}
    yield node, "DepthToSpace", (8, 5, 6), {"blocksize": 2}
    yield node, "SpaceToDepth", (2, 4, 6), {"blocksize": 2}


def positions():
    for shape, axis in ((127,), 1), ((128,), 1), ((4, 5, 6), 3), ((4, 5, 6), 2):
        yield node, "ArgMax", shape, {"axis": axis, "keepdims": 0}
    yield node, "ArgMax", (10,), {"axis": 1}
    yield node, "ArgMin", (10,), {"axis": 1}


def cases(bits):
    groups = windows, resizes, reductions, elementwise, moves, *([positions] * (bits == "w8a8"))
    return [case for group in groups for case in group()]


def describe(case):
    words = (getattr(x, "__name__", getattr(x, "shape", x)) for x in case)
    return " ".join(str(word) for word in words if word != {})


def compare_cases(chosen, target, bits, folder):
    """Whether the two agree that all of a case runs on the NPU: inspecting the float model, which
    is what a user does first, and inspecting the file."""
    s, out = Sketch(rows=1, batch=1, opset=20), folder / "q.tflite"
    for index, (make, *arguments, attributes) in enumerate(chosen):
        s.output(make(*arguments, **attributes)(s, f"case{index}#"))
    model, *data = s.write(folder)
    quick = "--effort", "fast", "--threads", 1
    quantry("ptq", model, *data, *quick, "--target", target, "--bits", bits, "-o", out)

    def by_case(names):
        return {int(m[1]): name for name in names if (m := re.match(r"case(\d+)#", name))}

    vela, verdicts = by_case(left_by_vela(out, target)), {}
    for kind, path in ("float", model), ("file", out):
        reasons = left_by_inspect(path, target, "--bits", bits)
        ours = by_case(reasons)
        for index, case in enumerate(chosen):
            reason = reasons[ours[index]] if index in ours else "expected on the NPU"
            verdicts[f"{bits} {kind} {describe(case)}: {reason}"] = (index in vela) == (
                index in ours
            )
    return verdicts


def sweep(target, bits, every=1):
    chosen, verdicts = cases(bits)[::every], {}
    for at in range(0, len(chosen), BATCH):
        with tempfile.TemporaryDirectory() as folder:
            verdicts |= compare_cases(chosen[at : at + BATCH], target, bits, Path(folder))
    return verdicts


def main(paths):
    for target in ACCELERATORS:
        parts = [compare_file(Path(path), target) for path in paths]
        verdicts = [
            v
            for part in parts or [sweep(target, b) for b in ("w8a8", "w8a16")]
            for v in part.items()
        ]
        for line, agrees in verdicts:
            if not agrees:
                print(f"  {line}")
        agreed = sum(agrees for _, agrees in verdicts)
        print(f"{target}: {agreed} of {len(verdicts)} agree ({agreed / len(verdicts):.1%})")


if __name__ == "__main__":
    main(sys.argv[1:])

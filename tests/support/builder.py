"""Sketches small ONNX models with random weights and samples, and runs them in ONNX Runtime.

s = Sketch()
s.output(s.Relu(s.norm(s.conv(s.input(3, 8, 8), 4))))
quantry("ptq", *s.write(tmp_path), "-o", tmp_path / "q.onnx")
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def reference(model, data, optimize=False):
    """ONNX Runtime's outputs by name. A file with a fixed batch is fed that many rows at a time."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, str | Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, settings)
    first = session.get_inputs()[0]
    rows = len(data[first.name])
    batch = first.shape[0] if isinstance(first.shape[0], int) else rows
    parts = [
        session.run(None, {i.name: data[i.name][at : at + batch] for i in session.get_inputs()})
        for at in range(0, rows, batch)
    ]
    names = [output.name for output in session.get_outputs()]
    joined = (np.concatenate(list(map(np.atleast_1d, each))) for each in zip(*parts, strict=True))
    return dict(zip(names, joined, strict=True))


class Sketch:
    """Any ONNX operator is a method: `s.Add(x, 1.5)`, `s.Reshape(x, [0, -1], name="flat")`.

    Operands are tensor names, None for an absent one, or values, which become initializers: Python
    floats and float64 arrays as float32, and everything else as it is. `outputs=n` gives a list.
    """

    def __init__(self, rows=64, batch="batch", opset=17, seed=0):
        self.rows, self.batch, self.opset = rows, batch, opset
        self.random = np.random.default_rng(seed)
        self.data = {}
        self.graph = helper.make_graph([], "sketch", [], [])

    def input(self, *shape, lo=-1.0, hi=1.0, dtype=np.float32, name=None):
        """Its samples are uniform in [lo, hi), and can be replaced in `data`."""
        name = name or f"in{len(self.data)}"
        self.data[name] = self.random.uniform(lo, hi, (self.rows, *shape)).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, kind, [self.batch, *shape]))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"k{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*operands, name=None, outputs=None, **attributes):
            name = name or f"{op}_{len(self.graph.node)}"
            reads = [x or "" if isinstance(x, str | None) else self.constant(x) for x in operands]
            writes = [f"{name}:{i}" for i in range(outputs or 1)]
            self.graph.node.append(helper.make_node(op, reads, writes, name, **attributes))
            return writes if outputs else writes[0]

        return add

    def weights(self, *shape, fan_in=None):
        """Normal, and scaled to keep the variance of what they multiply."""
        return self.random.normal(size=shape) / np.sqrt(fan_in or np.prod(shape[1:]))

    def values(self, tensor):
        """A float tensor on all samples."""
        probe = self.model()
        probe.graph.ClearField("output")
        probe.graph.output.append(helper.make_tensor_value_info(tensor, TensorProto.FLOAT, None))
        return reference(probe, self.data)[tensor]

    def conv(self, x, channels, kernel=3, *, group=1, bias=True, transposed=False, **attributes):
        _, width, *space = self.values(x).shape
        taps = (kernel,) * len(space) if isinstance(kernel, int) else tuple(kernel)
        lead = (width, channels // group) if transposed else (channels, width // group)
        weight = self.weights(*lead, *taps, fan_in=np.prod(taps) * width / group)
        offset = [self.random.normal(0, 0.2, channels)] if bias else []
        layer = self.ConvTranspose if transposed else self.Conv
        return layer(x, weight, *offset, group=group, kernel_shape=taps, **attributes)

    def linear(self, x, width, **attributes):
        weight = self.weights(width, self.values(x).shape[1])
        return self.Gemm(x, weight, self.random.normal(0, 0.2, width), transB=1, **attributes)

    def norm(self, x, gamma=None, **attributes):
        """A BatchNorm that has the statistics of the samples."""
        seen = self.values(x).astype(np.float64)
        others = tuple(axis for axis in range(seen.ndim) if axis != 1)
        width = seen.shape[1]
        gamma = self.random.uniform(0.5, 1.5, width) if gamma is None else np.asarray(gamma, float)
        state = gamma, self.random.normal(0, 0.2, width), seen.mean(others), seen.var(others)
        return self.BatchNormalization(x, *state, **attributes)

    def output(self, *tensors):
        self.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensors)
        return self

    def model(self):
        opsets = [helper.make_opsetid("", self.opset)]
        version = max(helper.find_min_ir_version_for(opsets), 4)
        bare = helper.make_model(self.graph, opset_imports=opsets, ir_version=version)
        return onnx.shape_inference.infer_shapes(bare, data_prop=True)

    def write(self, folder):
        """Saves `float.onnx` and `data.npz`, and returns them as a command's arguments."""
        onnx.save(self.model(), folder / "float.onnx")
        np.savez(folder / "data.npz", **self.data)
        return folder / "float.onnx", "--data", folder / "data.npz"

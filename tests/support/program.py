"""Builds TFLite files operator by operator, as a converter other than ours would write them.

p = Program(np.int8)
p.output(p.RELU(p.conv(p.input(8, 8, 3), 4)))
p.write(path)
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.litert import LiteRT, pack

TYPES = {name.lower(): code for name, code in vars(schema.TensorType).items() if name.isupper()}
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def options(name, **fields):
    table = getattr(schema, f"{name}OptionsT")()
    for field, value in fields.items():
        assert hasattr(table, field), field
        setattr(table, field, value)
    return getattr(schema.BuiltinOptions, f"{name}Options"), table


class Program:
    """Any builtin operator is a method. Operands are tensors, None, or lists of int32 constants.

    Tensors have the program's type. A quantized one gets a random grid that reaches about `reach`,
    unless `grid` gives a (scale, zero point), or `like` a tensor whose grid it shares.
    """

    def __init__(self, dtype, rows=8, seed=0):
        self.dtype, self.rows = np.dtype(dtype), rows
        self.quantized = self.dtype.kind != "f"
        self.random = np.random.default_rng(seed)
        self.data = {}
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])

    def subgraph(self):
        """A program that this one can call by its `number`."""
        called = Program(self.dtype, self.rows, seed=len(self.model.subgraphs))
        called.model, called.number = self.model, len(self.model.subgraphs)
        self.model.subgraphs.append(called.graph)
        return called

    def tensor(self, dtype=None, shape=(), grid=None, axis=0, data=None):
        kind = dtype if dtype == "resource" else np.dtype(dtype or self.dtype).name
        tensor = schema.TensorT(list(shape), TYPES[kind])
        tensor.name = f"t{len(self.graph.tensors)}"
        if grid:
            scales, zeros = np.broadcast_arrays(*map(np.atleast_1d, grid))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.astype(np.float32), zeroPoint=zeros.astype(np.int64)
            )
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return tensor

    def index(self, tensor):
        if isinstance(tensor, list | int):
            tensor = self.constant(np.array(tensor, np.int32))
        return -1 if tensor is None else int(tensor.name[1:])

    def grid(self, reach=4.0, dtype=None, positive=False):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return None
        limits = np.iinfo(dtype)
        scale = reach * self.random.uniform(0.8, 1.25) / (limits.max - limits.min) * 2
        if dtype == np.int16:
            return scale, 0
        return scale, limits.min + (0 if positive else self.random.integers(100, 156))

    @staticmethod
    def grid_of(tensor):
        steps = tensor.quantization
        return steps and (steps.scale[0], steps.zeroPoint[0])

    def codes(self, shape, dtype, lowest=None):
        if np.dtype(dtype).kind == "f":
            return self.random.uniform(0.1 if lowest is not None else -4, 4, shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(
            limits.min if lowest is None else lowest, limits.max + 1, shape, dtype
        )

    def input(self, *shape, reach=4.0, like=None, positive=False, dtype=None):
        dtype = dtype or self.dtype
        grid = self.grid_of(like) if like else self.grid(reach, dtype, positive)
        tensor = self.tensor(dtype, (1, *shape), grid)
        lowest = (grid[1] + 1 if grid else 0) if positive else None
        self.data[tensor.name] = self.codes((self.rows, *shape), dtype, lowest)
        self.graph.inputs.append(self.index(tensor))
        return tensor

    def constant(self, data, grid=None, axis=0):
        return self.tensor(data.dtype, data.shape, grid, axis, data)

    def operand(self, *shape, reach=4.0, like=None, dtype=None):
        """A random constant on a grid such as an activation has."""
        dtype = dtype or self.dtype
        grid = self.grid_of(like) if like else self.grid(reach, dtype)
        return self.constant(self.codes(shape, dtype), grid)

    def parameters(self, x, *shape, axis=0, per_channel=True, bias=None):
        """A layer's weight and bias."""
        channels, reach = shape[axis], np.sqrt(shape[axis] / np.prod(shape))
        if not self.quantized:
            weight = self.codes(shape, self.dtype) * np.float32(reach / 4)
            return self.constant(weight), self.constant(self.codes(channels, self.dtype))
        if self.dtype == np.uint8:
            weight = self.operand(*shape, reach=reach)
        else:
            scales = reach / 127 * self.random.uniform(0.5, 1.5, channels if per_channel else 1)
            weight = self.constant(self.codes(shape, np.int8, -127), (scales, 0), axis)
        scales = weight.quantization.scale * self.grid_of(x)[0]
        codes = self.random.uniform(-1, 1, channels) / scales
        bias = bias or (np.int64 if self.dtype == np.int16 else np.int32)
        return weight, self.constant(codes.astype(bias), (scales, 0))

    def __getattr__(self, name):
        if not name.isupper():
            raise AttributeError(name)
        code = getattr(schema.BuiltinOperator, name)

        def add(*operands, table=(0, None), reach=4.0, grid=None, like=None, dtype=None, outputs=0):
            if np.dtype(dtype or self.dtype) in (np.int8, np.uint8, np.int16):
                grid = grid or (self.grid_of(like) if like else self.grid(reach, dtype))
            else:
                grid = None
            inputs = [self.index(operand) for operand in operands]
            results = [self.tensor(dtype, grid=grid) for _ in range(outputs or 1)]
            self.graph.operators.append(
                schema.OperatorT(
                    len(self.model.operatorCodes), inputs, list(map(self.index, results)), *table
                )
            )
            version = 2 if name == "BROADCAST_TO" else 1
            self.model.operatorCodes.append(
                schema.OperatorCodeT(min(code, 127), None, version, code)
            )
            return results if outputs else results[0]

        return add

    def append(self, name, operands=(), results=(), table=(0, None)):
        """An operator with the results given, which may be none."""
        getattr(self, name)(*operands, table=table)
        self.graph.tensors.pop()
        self.graph.operators[-1].outputs = list(map(self.index, results))
        return results

    def handle(self, name):
        table = options("VarHandle", container="", sharedName=name)
        return self.append("VAR_HANDLE", [], [self.tensor("resource")], table)[0]

    def conv(self, x, channels, kernel=3, *, width=None, padding=SAME, stride=1, **fields):
        weight, bias = self.parameters(x, channels, kernel, kernel, width or x.shape[3])
        table = options("Conv2D", padding=padding, strideH=stride, strideW=stride, **fields)
        y = self.CONV_2D(x, weight, bias, table=table)
        y.shape = [1, 1, 1, channels]  # until `write` has LiteRT's word for it
        return y

    def output(self, *tensors):
        self.graph.outputs.extend(map(self.index, tensors))
        return self

    def write(self, path):
        """Saves the file, with the shapes that LiteRT finds for the tensors."""
        path.write_bytes(pack(self.model))
        litert = LiteRT(path, keep_tensors=True)
        litert.run({name: array[:1] for name, array in self.data.items()})
        for tensor in litert.interpreter.get_tensor_details():
            if tensor["index"] < len(self.graph.tensors):
                self.graph.tensors[tensor["index"]].shape = list(tensor["shape"])
        path.write_bytes(pack(self.model))
        return path

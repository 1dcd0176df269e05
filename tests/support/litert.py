"""Reads, writes and runs TFLite files with LiteRT's own schema and reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def unpack(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def pack(model):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def operators(path):
    """The names of a file's operators, in order."""
    model = unpack(path)
    codes = [max(c.builtinCode, c.deprecatedBuiltinCode) for c in model.operatorCodes]
    return [OPERATORS[codes[op.opcodeIndex]] for op in model.subgraphs[0].operators or []]


class LiteRT:
    """A file on the reference kernels. Arrays have a row per sample, in place of a batch of 1."""

    def __init__(self, path, keep_tensors=False, kernels=OpResolverType.BUILTIN_REF):
        self.interpreter = Interpreter(
            str(path),
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=keep_tensors,
        )
        self.interpreter.allocate_tensors()
        self.inputs = self.interpreter.get_input_details()
        self.outputs = self.interpreter.get_output_details()
        self.tensors = self.interpreter.get_tensor_details()

    def encode(self, data):
        """Real inputs by name, as the integers and in the layout that the file takes."""
        codes = {}
        for port in self.inputs:
            array, (scale, zero) = data[port["name"]], port["quantization"]
            if array.shape[1:] != tuple(port["shape"][1:]):
                array = np.moveaxis(array, 1, -1)
            if scale:
                limits = np.iinfo(port["dtype"])
                array = np.clip(np.round(array / np.float32(scale)) + zero, limits.min, limits.max)
            codes[port["name"]] = array.astype(port["dtype"])
        return codes

    def run(self, codes, tensors=None):
        """The outputs, or other tensors, by name and as they are stored."""
        tensors = tensors or self.outputs
        rows = []
        for sample in zip(*(codes[port["name"]] for port in self.inputs), strict=True):
            for port, array in zip(self.inputs, sample, strict=True):
                self.interpreter.set_tensor(port["index"], array.reshape(port["shape"]))
            self.interpreter.reset_all_variables()
            self.interpreter.invoke()
            rows.append([self.interpreter.get_tensor(tensor["index"]) for tensor in tensors])
        columns = zip(tensors, zip(*rows, strict=True), strict=True)
        return {t["name"]: join(column) for t, column in columns}

    def predict(self, codes):
        """The outputs as real numbers."""
        outputs = self.run(codes)
        for port in self.outputs:
            scale, zero = port["quantization"]
            if scale:
                stored = outputs[port["name"]].astype(np.float32)
                outputs[port["name"]] = (stored - np.float32(zero)) * np.float32(scale)
        return outputs


def join(samples):
    return np.concatenate(samples) if samples[0].shape[:1] == (1,) else np.stack(samples)

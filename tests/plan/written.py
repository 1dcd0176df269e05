"""What a QDQ file says, for the tests of targets and recipes."""

import onnx
from onnx import numpy_helper

from support.builder import reference
from support.command import quantry, sqnr_db


class Written:
    def __init__(self, path):
        self.graph = onnx.load(path).graph
        self.arrays = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in self.graph.initializer
        }
        self.makers = {name: node for node in self.graph.node for name in node.output}
        self.ops = [node.op_type for node in self.graph.node if "uantizeLinear" not in node.op_type]

    def node(self, name):
        (found,) = (node for node in self.graph.node if node.name == name)
        return found

    def reader(self, name):
        made = self.node(name).output[0]
        return next(node for node in self.graph.node if made in node.input)

    def step(self, node):
        scale, zero = (self.arrays[name] for name in node.input[1:3])
        return float(scale), int(zero), zero.dtype.name

    def step_into(self, name, operand=0):
        return self.step(self.makers[self.node(name).input[operand]])

    def step_out_of(self, name):
        assert self.reader(name).op_type == "QuantizeLinear"
        return self.step(self.reader(name))

    def constant(self, name, operand):
        """The integers and the scales of a weight or a bias."""
        codes, scales = self.makers[self.node(name).input[operand]].input[:2]
        return self.arrays[codes], self.arrays[scales]


def quantize(sketch, folder, command, *options):
    """The written file, with `db` against the float model in ONNX Runtime and the JSON `result`."""
    path = folder / "integer.onnx"
    result = quantry(command, *sketch.write(folder), "-o", path, "--threads", 1, *options)
    written = Written(path)
    written.result = result
    written.db = sqnr_db(reference(sketch.model(), sketch.data), reference(path, sketch.data))
    return written


def by_name(result):
    return {node["name"]: node for node in result["nodes"]}

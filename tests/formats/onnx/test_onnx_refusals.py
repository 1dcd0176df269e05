"""Bad ONNX files get exit status 2 and a message that names the file and the fault."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.builder import Sketch
from support.command import refusal


def model():
    s = Sketch(rows=1)
    return s.output(s.Relu(s.conv(s.input(2, 5, 5), 4, name="stem"), name="act")).model()


def with_attribute(**attribute):
    return lambda m: m.graph.node[0].attribute.append(helper.make_attribute(*attribute.popitem()))


def with_input(node, index, name):
    return lambda m: m.graph.node[node].input.__setitem__(index, name)


def endless_function(m):
    call = helper.make_node("Again", ["stem:0"], ["act:0"], domain="mine")
    m.functions.append(
        helper.make_function("mine", "Again", call.input, call.output, [call], m.opset_import)
    )
    m.graph.node[1].CopyFrom(call)


FAULTS = {
    "'stem' (Convolve): ONNX has no operator": lambda m: setattr(
        m.graph.node[0], "op_type", "Convolve"
    ),
    "does not import its domain, 'acme'": lambda m: setattr(m.graph.node[1], "domain", "acme"),
    "'act' (Relu): the graph has a cycle": with_input(0, 0, "act:0"),
    "'act' (Relu): tensor 'nothing' is no input": with_input(1, 0, "nothing"),
    "'stem' (Conv): input 1 is missing": with_input(0, 1, ""),
    "'stem:0' is computed twice": lambda m: m.graph.node.append(m.graph.node[0]),
    "'k0' is defined twice": lambda m: m.graph.initializer.append(m.graph.initializer[0]),
    "'strides' has 3 entries": with_attribute(strides=[1, 1, 1]),
    "the stride is 0": with_attribute(strides=[0, 1]),
    "'k0': its data does not match its shape [4, 2, 3, 3, 2]": lambda m: m.graph.initializer[
        0
    ].dims.append(2),
    "'k0': it has 9 axes": lambda m: m.graph.initializer[0].dims.extend([1] * 5),
    "input 'in0': it has no shape": lambda m: m.graph.input[0].type.tensor_type.ClearField("shape"),
    "input 'in0': ONNX element type 8": lambda m: setattr(
        m.graph.input[0].type.tensor_type, "elem_type", TensorProto.STRING
    ),
    "output 'gone'": lambda m: setattr(m.graph.output[0], "name", "gone"),
    "opset 6 is older than 7": lambda m: setattr(m.opset_import[0], "version", 6),
    "has no graph": lambda m: m.ClearField("graph"),
    "nested more than 32 deep": endless_function,
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named(tmp_path, words):
    spoilt = model()
    FAULTS[words](spoilt)
    (tmp_path / "bad.onnx").write_bytes(spoilt.SerializeToString())
    message = refusal("inspect", tmp_path / "bad.onnx")
    assert "bad.onnx" in message and words in message


def field(number, payload):
    """A length-delimited field, by hand, since Python's protobuf has a nesting limit of its own."""
    size, length = len(payload), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def test_subgraphs_nested_past_the_limit(tmp_path):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    (tmp_path / "deep.onnx").write_bytes(model().SerializeToString() + field(7, graph))
    assert "nested more than 32 deep" in refusal("inspect", tmp_path / "deep.onnx")


def test_a_cut_file(tmp_path):
    whole = model().SerializeToString()
    for length in np.linspace(1, len(whole) - 1, 12, dtype=int):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "cut short" in refusal("inspect", tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    "location,offset,words",
    [
        ("../outside.bin", 0, "outside the model's folder"),
        ("../model2/sibling.bin", 0, "outside the model's folder"),
        ("link.bin", 0, "outside the model's folder"),
        ("{folder}/outside.bin", 0, "outside the model's folder"),
        ("absent.bin", 0, "beside the model"),
        ("inside.bin", 8, "cut short"),
        ("inside.bin", 2**63, "cut short"),
    ],
)
def test_external_weights_come_whole_and_from_the_folder(tmp_path, location, offset, words):
    m, folder = model(), tmp_path / "model"
    weight = m.graph.initializer[0]
    for name in ("outside.bin", "model/inside.bin", "model2/sibling.bin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(weight.raw_data)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    location = location.format(folder=tmp_path)
    onnx.external_data_helper.set_external_data(weight, location, offset, len(weight.raw_data))
    weight.ClearField("raw_data")
    (folder / "net.onnx").write_bytes(m.SerializeToString())
    message = refusal("inspect", folder / "net.onnx")
    assert location in message and words in message

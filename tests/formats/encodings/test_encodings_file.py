"""Qualcomm's encodings. AIMET's own reader judges them in tests/devices, which CI does not run."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from api.nets import classifier
from api.staging import import_quantry
from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db

HTP = "--target", "qnn-htp", "--effort", "fast", "--threads", 1


def rounded_as_specified(folder):
    """The fitted model with real = (code + offset) * scale on each activation that has an entry."""
    model = onnx.load(folder / "net.fitted.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert not any("uantizeLinear" in node.op_type for node in model.graph.node)
    entries = json.loads((folder / "net.encodings").read_text())["activation_encodings"]
    entries = {entry["name"]: entry for entry in entries}
    inputs = {port.name for port in model.graph.input}

    def rounding(source, name):
        entry = entries.pop(name)
        zero = np.array(-entry["offset"][0], f"uint{entry['bw']}")
        grid = [f"{name} scale", f"{name} zero"]
        model.graph.initializer.extend(
            map(numpy_helper.from_array, (np.float32(entry["scale"][0]), zero), grid)
        )
        yield helper.make_node("QuantizeLinear", [source, *grid], [f"{name} codes"])
        real = f"{name} rounded" if name in inputs else name
        yield helper.make_node("DequantizeLinear", [f"{name} codes", *grid], [real])

    encoded_inputs = inputs & set(entries)
    nodes = [node for name in encoded_inputs for node in rounding(name, name)]
    for node in model.graph.node:
        node.input[:] = [f"{x} rounded" if x in encoded_inputs else x for x in node.input]
        names = [name for name in node.output if name in entries]
        node.output[:] = [f"{y} raw" if y in names else y for y in node.output]
        nodes += [node, *(each for name in names for each in rounding(f"{name} raw", name))]
    assert not entries
    graph = model.graph
    graph = helper.make_graph(nodes, "rounded", graph.input, graph.output, graph.initializer)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def weights_lie_on_their_grids(folder):
    """Returns the kinds of the weights' entries. Each weight here has its channels first."""
    stored = onnx.load(folder / "net.fitted.onnx").graph.initializer
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in stored}
    entries = json.loads((folder / "net.encodings").read_text())["param_encodings"]
    weights = [entry for entry in entries if entry["bw"] < 32]
    for entry in weights:
        scale, bits = np.array(entry["scale"]), entry.get("compressed_bw", entry["bw"])
        assert entry["is_sym"] and set(entry["offset"]) == {-(2 ** (entry["bw"] - 1))}
        if entry["enc_type"] == "LPBQ":
            levels = np.reshape(entry["per_block_int_scale"], (len(scale), -1))
            assert levels.min() >= 1 and levels.max() <= 16
            scale = (scale[:, None] * levels).ravel()
        codes = stored[entry["name"]].reshape(len(scale), -1) / scale[:, None]
        assert abs(codes - codes.round()).max() < 1e-3
        assert 2 ** (bits - 2) < abs(codes).max() < 2 ** (bits - 1) + 0.1
    return {entry["enc_type"] for entry in weights}


def branches():
    """Its input has a float reader too, and the concat needs a second grid for the sigmoid."""
    s = Sketch(rows=16, batch=1)
    x = s.input(32, 4, 4)
    y = s.Relu(s.conv(x, 32, 1))
    joined = s.Concat(s.Sigmoid(y), y, s.Tan(x), axis=1)
    return s.output(s.linear(s.Flatten(s.conv(joined, 4, 1)), 8), y)


@pytest.mark.parametrize(
    "options,kind",
    [
        (["--bits", "w8a8"], "PER_CHANNEL"),
        (["--bits", "w8a8", "--target", "litert"], "PER_CHANNEL"),
        (["--bits", "w4a16", "--block-size", 16], "LPBQ"),
        (["--bits", "w4a16", "--block-size", 16, "--target", "generic"], "PER_BLOCK"),
    ],
    ids=str,
)
def test_the_two_files_mean_what_the_qdq_file_does(tmp_path, options, kind):
    s = branches()
    outputs = "-o", tmp_path / "net.encodings", "-o", tmp_path / "q.onnx"
    target = HTP[2:] if "--target" in options else HTP
    result = quantry("ptq", *s.write(tmp_path), *target, *options, *outputs)
    assert str(tmp_path / "net.fitted.onnx") in json.dumps(result)
    assert weights_lie_on_their_grids(tmp_path) == {kind}
    want = reference(tmp_path / "q.onnx", s.data)
    assert sqnr_db(want, reference(rounded_as_specified(tmp_path), s.data)) > 60


def test_a_result_saves_both_files(tmp_path):
    net = classifier(rows=8)
    result = import_quantry().ptq(net.model(), net.data, target="qnn-htp", progress=False)
    result.save(tmp_path / "net.encodings")
    got = reference(rounded_as_specified(tmp_path), net.data)
    assert sqnr_db(reference(net.model(), net.data), got) > 20


def test_what_has_no_encodings_is_refused(tmp_path):
    s = Sketch(rows=8)
    model, *data = s.output(s.conv(s.input(4, 3, 3), 4, group=4, transposed=True)).write(tmp_path)
    output = "-o", tmp_path / "net.encodings"
    assert "float model" in refusal("convert", model, *output)
    assert "granularity: tensor" in refusal("ptq", model, *data, *output)
    model = model.rename(tmp_path / "net.fitted.onnx")
    assert "inputs" in refusal("ptq", model, *data, *HTP, *output)

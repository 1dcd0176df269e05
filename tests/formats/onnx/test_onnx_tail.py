"""Nodes that Quantry does not implement, and all that follow them, are carried into its output."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.builder import Sketch, reference
from support.command import quantry, refusal, sqnr_db


def written(model, folder, command="convert", *options):
    onnx.save(model, folder / "in.onnx")
    result = quantry(command, folder / "in.onnx", *options, "-o", folder / "out.onnx")
    out = onnx.load(folder / "out.onnx")
    onnx.checker.check_model(out, full_check=True)
    return out, " ".join(result["warnings"])


def detector():
    s = Sketch(rows=8, batch=1, opset=11)
    x = s.conv(s.input(3, 6, 6), 6, name="head")
    boxes, scores = s.Split(s.Reshape(x, [1, 6, 16]), axis=1, split=[4, 2], outputs=2, name="parts")
    boxes = s.Transpose(boxes, perm=[0, 2, 1])
    picked = s.NonMaxSuppression(boxes, s.Sigmoid(scores), [2], [1.0], name="nms")
    rows = s.Squeeze(s.Slice(picked, [2], [3], [1]), axes=[1])
    return s.output(s.Gather(boxes, rows, axis=1), x, picked)


def test_a_detector_is_quantized_up_to_its_suppression(tmp_path):
    s = detector()
    out, warnings = written(s.model(), tmp_path, "ptq", *s.write(tmp_path)[1:])
    assert "'nms' (NonMaxSuppression)" in warnings
    assert out.graph.output == s.model().graph.output
    assert "QuantizeLinear" in {node.op_type for node in out.graph.node}
    want, got = reference(s.model(), s.data), reference(out, s.data, optimize=True)
    assert sqnr_db(want["head:0"], got["head:0"]) > 30
    assert [y.shape for y in got.values()] == [y.shape for y in want.values()]

    again, _ = written(out, tmp_path)
    assert sqnr_db(reference(out, s.data), reference(again, s.data)) > 90


def test_outputs_cut_the_tail_off(tmp_path):
    out, warnings = written(detector().model(), tmp_path, "convert", "--outputs", "parts:0,parts:1")
    assert not warnings and [info.name for info in out.graph.output] == ["parts:0", "parts:1"]


def test_an_old_tail_is_upgraded(tmp_path):
    s = Sketch(rows=2, batch=1, opset=9)
    x = s.input(2, 6, 6)
    y = s.Reshape(
        s.MaxRoiPool(s.conv(x, 3), [[0.0, 0, 0, 3, 3]], pooled_shape=[4, 3]), [1, 3, 4, 3]
    )
    s.output(
        s.Softmax(y),
        s.Pad(s.Clip(y, min=0.1, max=0.9), pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0),
        s.Upsample(y, [1.0, 1.0, 2.0, 2.0], mode="linear"),
        s.Add(s.Slice(x, starts=[0, 1], ends=[1, 4], axes=[1, 3]), s.ReduceMean(y, axes=[1, 2])),
        *s.Split(s.Unsqueeze(s.Mul(y, s.Sqrt(2.0)), axes=[4]), axis=2, outputs=2),
        s.Scatter(y, np.zeros((1, 1, 1, 1), np.int64), np.ones((1, 1, 1, 1)), axis=1),
    )
    out, _ = written(s.model(), tmp_path)
    assert sqnr_db(reference(s.model(), s.data), reference(out, s.data)) > 90


def test_a_loop_keeps_what_its_body_reads(tmp_path):
    s = Sketch(rows=2, batch=1, opset=11)
    y = s.linear(s.input(4), 3)
    step = s.Tanh(y)
    info = helper.make_tensor_value_info
    nodes = [
        helper.make_node("ReduceSum", ["sum"], ["total"], axes=[1]),
        helper.make_node("Sum", ["sum", "total", step, s.constant(0.5)], ["next"]),
        helper.make_node("Identity", ["go"], ["go_on"]),
    ]
    state = [info("go", TensorProto.BOOL, []), info("sum", TensorProto.FLOAT, [1, 3])]
    results = [info("go_on", TensorProto.BOOL, []), info("next", TensorProto.FLOAT, [1, 3])]
    body = helper.make_graph(nodes, "body", [info("i", TensorProto.INT64, []), *state], results)
    s.graph.output.append(info(s.Loop(3, True, y, body=body), TensorProto.FLOAT, [1, 3]))
    out, _ = written(s.model(), tmp_path)
    assert sqnr_db(reference(s.model(), s.data), reference(out, s.data)) > 90


def test_another_domain_in_half_precision(tmp_path):
    s = Sketch(rows=2)
    y = s.MatMul(s.input(4, dtype=np.float16), s.weights(4, 3).astype(np.float16))
    y = s.BiasGelu(y, s.Neg(np.ones(3, np.float16)), domain="com.microsoft")
    s.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT16, ["batch", 3]))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(s.graph, opset_imports=opsets, ir_version=8)
    out, _ = written(model, tmp_path)
    assert sqnr_db(reference(model, s.data), reference(out, s.data)) > 50


def test_a_model_that_is_all_tail_is_refused(tmp_path):
    s = Sketch(rows=2)
    s.output(s.Relu(s.Det(s.input(4, 4), name="first")))
    assert "node 'first' (Det)" in refusal("inspect", s.write(tmp_path)[0])


def around_a_determinant():
    s = Sketch(rows=64, batch=1)
    gap = s.Det(s.Reshape(s.linear(s.input(8), 24), [1, 6, 2, 2]), name="gap")
    return s.output(s.linear(s.Relu(s.linear(gap, 16, name="after")), 4)), gap


def test_what_follows_is_quantized_once_the_data_has_the_results(tmp_path):
    s, gap = around_a_determinant()
    _, warnings = written(s.model(), tmp_path, "ptq", *s.write(tmp_path)[1:])
    assert f"array named '{gap}'" in warnings

    np.savez(tmp_path / "both.npz", **s.data, **{gap: s.values(gap)})
    out, warnings = written(s.model(), tmp_path, "ptq", "--data", tmp_path / "both.npz")
    assert "come from the data" in warnings and out.graph.input == s.model().graph.input
    makers = {name: node.op_type for node in out.graph.node for name in node.output}
    layers = [node for node in out.graph.node if node.op_type == "Gemm"]
    assert [makers[x] for node in layers for x in node.input] == ["DequantizeLinear"] * 9
    assert sqnr_db(reference(s.model(), s.data), reference(out, s.data)) > 28

"""--widen auto."""

import numpy as np
import onnx
import pytest

from support.builder import Sketch
from support.command import quantry, refusal
from support.fitting import classifier, constants, fit, transformer

HTP, AUTO = ["--target", "qnn-htp"], ["--widen", "auto"]


def narrow_share(path):
    """Of the multiply-accumulates, those on 8-bit operands."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    types = {value.name: value.type.tensor_type for value in graph.value_info}
    makers = {node.output[0]: node for node in graph.node}
    arrays, macs = constants(path), {True: 0, False: 0}
    for node in graph.node:
        if node.op_type in ("Gemm", "MatMul"):
            x, y = (
                [d.dim_value for d in types[n].shape.dim] for n in (node.input[0], *node.output)
            )
            macs[arrays[makers[node.input[0]].input[2]].itemsize == 1] += x[-1] * np.prod(y)
    return macs[True] / (macs[True] + macs[False])


@pytest.mark.parametrize("pre_norm", [True, False])
def test_a_transformer_gains_with_its_products_narrow(tmp_path, pre_norm):
    sketch, recipe = transformer(pre_norm), tmp_path / "widths.yaml"
    plain = fit(sketch, tmp_path, "ptq", *HTP, "--without", "rotation")["db"]
    found = fit(sketch, tmp_path, "ptq", *HTP, *AUTO, "--save-recipe", recipe)["db"]
    assert found > plain + 6 and narrow_share(tmp_path / "q.onnx") > 0.85
    assert fit(sketch, tmp_path, "ptq", *HTP, "--recipe", recipe)["db"] == pytest.approx(found)


def test_on_a_cpu_wide_nodes_may_leave_the_integer_kernels(tmp_path):
    """ONNX Runtime has none for 16 bits."""
    job = transformer(False), tmp_path, "ptq", "--target", "onnxruntime"
    plain = fit(*job)["db"]
    assert fit(*job, *AUTO)["db"] > plain + 6 and narrow_share(tmp_path / "q.onnx") > 0.8


def test_a_stream_is_smoothed_after_a_norm_that_stays_in_float(tmp_path):
    """The sum reads the norms too, so their gains cannot take the scales."""
    s = Sketch(rows=64, batch=1)
    gains = np.where(np.arange(32) == 5, 100.0, 1.0)
    x = s.input(12, 32)
    for _ in range(3):
        x = s.LayerNormalization(x, gains, np.zeros(32))
        quiet = s.MatMul(x, s.weights(32, 32) / gains[:, None])
        x = s.Add(s.Mul(s.Tanh(x), 0.1), quiet)
    s.output(x)
    on_htp = fit(s, tmp_path, "ptq", *HTP, *AUTO)["db"]
    assert fit(s, tmp_path, "ptq", "--target", "onnxruntime", *AUTO)["db"] > max(on_htp - 3, 25)


def test_a_node_among_floats_gets_no_narrow_grid_for_a_wide_reader(tmp_path):
    job = transformer(False), tmp_path, "ptq", "--target", "onnxruntime"
    assert fit(*job, "--min-sqnr", fit(*job, "--bits", "w8a16")["db"] - 3)["goal_met"]


def test_a_recipe_may_choose_among_the_parts_of_a_node(tmp_path):
    s = Sketch(rows=16, batch=1)
    s.output(
        s.GRU(
            s.Transpose(s.input(4, 8), perm=[1, 0, 2]),
            s.weights(1, 24, 8),
            s.weights(1, 24, 8),
            hidden_size=8,
            name="gru",
        )
    )
    (tmp_path / "r.yaml").write_text("version: 1\nrules: [{ops: linear, names: gru, bits: w8a16}]")
    job = "ptq", *s.write(tmp_path), "--target", "litert", "-o", tmp_path / "q.tflite"
    nodes = quantry(*job, "--recipe", tmp_path / "r.yaml")["nodes"]
    types = {op: {node["type"] for node in nodes if node["op"] == op} for op in ("linear", "tanh")}
    assert types == {"linear": {"int16"}, "tanh": {"int8"}}
    (tmp_path / "r.yaml").write_text("version: 1\nrules: [{ops: conv, names: gru, bits: w8a16}]")
    assert "no part of node 'gru'" in str(
        quantry(*job, "--recipe", tmp_path / "r.yaml")["warnings"]
    )


def test_a_resumed_training_keeps_what_smoothing_moved(tmp_path):
    job = [transformer(False), tmp_path, "qat", *HTP, *AUTO, "--checkpoint", tmp_path / "run"]
    first = fit(*job, "--steps", 4)["db"]
    assert fit(*job, "--steps", 4, "--resume")["db"] == first


def test_scores_survive_beside_pixels(tmp_path):
    s = Sketch(batch=1)
    x = s.input(50, 32)
    for _ in range(3):
        x = s.Relu(s.MatMul(x, s.weights(32, 32)))
    pixels = s.Mul(s.Sigmoid(s.MatMul(x, s.weights(32, 4))), 400.0)
    s.output(s.Concat(pixels, s.Sigmoid(s.MatMul(x, s.weights(32, 12))), axis=2))
    whole = "--without", "float-ends"
    assert not any("steps" in line for line in fit(s, tmp_path, "ptq", *HTP, *AUTO)["warnings"])
    assert any("steps" in line for line in fit(s, tmp_path, "ptq", *HTP, *whole)["warnings"])


def test_a_few_narrow_weights_get_eight_bits(tmp_path):
    sketch, options = classifier(widths=(8, 32, 32)), [*HTP, "--bits", "w4a8"]
    plain, found = (
        fit(sketch, tmp_path, "ptq", *options),
        fit(sketch, tmp_path, "ptq", *options, *AUTO),
    )
    assert found["db"] > plain["db"] + 2
    assert plain["weight_bytes"] < found["weight_bytes"] < 1.14 * plain["weight_bytes"]


def test_a_target_with_nothing_wider_says_so(tmp_path):
    result = fit(classifier(), tmp_path, "ptq", "--target", "xnnpack", *AUTO)
    assert any("--widen auto has no effect" in line for line in result["warnings"])


def test_it_cannot_go_with_a_goal(tmp_path):
    job = [*classifier().write(tmp_path), *HTP, *AUTO, "-o", tmp_path / "q.onnx"]
    assert "--min-sqnr" in refusal("ptq", *job, "--min-sqnr", 30)

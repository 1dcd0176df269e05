"""Mixed precision."""

import onnx

from support.builder import Sketch
from support.fitting import classifier, constants, fit


def with_one_hard_tensor():
    s = Sketch(rows=128)
    y = s.input(16)
    for _ in range(6):
        y = s.Relu(s.linear(y, 16))
    far = s.Add(y, s.input(16, lo=40, hi=41))
    return s.output(s.Sub(far, s.input(16, lo=40, hi=41)))


def wide_share(path):
    nodes = onnx.load(path).graph.node
    types = [constants(path)[n.input[2]].itemsize for n in nodes if n.op_type == "QuantizeLinear"]
    return types.count(2) / len(types)


def test_a_goal_widens_few_tensors_and_its_recipe_repeats_it(tmp_path):
    target, recipe = ["--target", "qnn-htp"], tmp_path / "widths.yaml"
    assert fit(with_one_hard_tensor(), tmp_path, "ptq", *target)["db"] < 25
    found = fit(
        with_one_hard_tensor(), tmp_path, "ptq", *target, "--min-sqnr", 32, "--save-recipe", recipe
    )
    assert found["goal_met"] and found["db"] > 31.5
    share = wide_share(tmp_path / "q.onnx")
    assert 0 < share < 0.6
    trained = fit(
        with_one_hard_tensor(), tmp_path, "qat", *target, "--recipe", recipe, "--steps", 20
    )
    assert trained["db"] > 31 and wide_share(tmp_path / "q.onnx") == share


def test_a_goal_that_is_met_widens_nothing(tmp_path):
    assert fit(classifier(), tmp_path, "ptq", "--target", "qnn-htp", "--min-sqnr", 10)["goal_met"]
    assert wide_share(tmp_path / "q.onnx") == 0


def test_a_goal_out_of_reach_gets_the_best_there_is(tmp_path):
    result = fit(classifier(), tmp_path, "ptq", "--target", "qnn-htp", "--min-sqnr", 200)
    assert not result["goal_met"] and result["db"] > 55
    assert any("out of reach" in warning for warning in result["warnings"])


def test_a_drop_without_labels_is_one_of_agreement(tmp_path):
    options = ["--target", "generic", "--bits", "w3a3"]
    assert fit(classifier(), tmp_path, "ptq", *options)["agreement"] < 0.98
    assert fit(classifier(), tmp_path, "ptq", *options, "--max-drop", 1)["agreement"] >= 0.99


def test_a_budget_is_kept_and_spent(tmp_path):
    narrow, wide = (fit(classifier(), tmp_path, "ptq", "--bits", bits) for bits in ("w4a8", "w8a8"))
    budget = (narrow["weight_bytes"] + wide["weight_bytes"]) // 2
    mixed = fit(classifier(), tmp_path, "ptq", "--max-size", int(budget))
    assert mixed["goal_met"] and narrow["weight_bytes"] < mixed["weight_bytes"] <= budget
    assert mixed["db"] > narrow["db"]
    assert not fit(classifier(), tmp_path, "ptq", "--max-size", 10)["goal_met"]

"""Where nodes run: in a float model before any data, in our files, and in another tool's."""

import numpy as np
import pytest
from onnxruntime import quantization

from plan.written import Written, by_name, quantize
from support.builder import Sketch, reference
from support.command import quantry, sqnr_db


def inspect(sketch, folder, target):
    return quantry("inspect", sketch.write(folder)[0], "--target", target)


def tail(s, x):
    return s.conv(x, 4, 1)


# On each side of a limit: the node, and the words of its reason.
LIMITS = [
    (
        lambda s, x, n: s.conv(x, 4, 4, transposed=True, strides=[n, n], name="it"),
        2,
        3,
        "stride [3, 3]",
    ),
    (lambda s, x, n: s.Resize(x, None, [1.0, 1.0, n, n], name="it"), 4.0, 3.0, "factor [3, 3]"),
    (
        lambda s, x, n: s.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=n, name="it"),
        0,
        1,
        "ceil_mode",
    ),
    (lambda s, x, n: s.Slice(x, [0], [7], [2], [n], name="it"), 1, 2, "slice_step"),
    (
        lambda s, x, n: s.Pad(x, [0, 0, 1, 1] * 2, mode=n, name="it"),
        "reflect",
        "edge",
        "reflect_mode",
    ),
]


@pytest.mark.parametrize(("node", "within", "beyond", "words"), LIMITS)
def test_a_broken_limit_is_named(tmp_path, node, within, beyond, words):
    for setting, placement in ((within, "npu"), (beyond, "cpu")):
        s = Sketch(rows=1, batch=1)
        s.output(node(s, tail(s, s.input(4, 8, 8)), setting))
        it = by_name(inspect(s, tmp_path, "neutron-c"))["it"]
        assert it["placement"] == placement
        assert (words in it["reason"]) == (placement == "cpu")


def test_no_partition_waits_for_itself(tmp_path):
    s = Sketch(rows=1, batch=1)
    first = s.conv(s.input(4, 8, 8), 4, 1, name="first")
    joined = s.Add(first, s.Sin(first, name="detour"), name="joined")
    result = inspect(s.output(s.conv(joined, 12, 1, name="last")), tmp_path, "neutron-c")
    nodes = by_name(result)
    assert nodes["detour"]["placement"] == "cpu"
    assert [nodes[name]["partition"] for name in ("first", "joined", "last")] == [0, 1, 1]
    assert [part["macs"] for part in result["partitions"]] == [64 * 4 * 4, 64 * 4 * 12]


def test_a_reshape_alone_is_no_partition(tmp_path):
    s = Sketch(rows=1, batch=1)
    s.output(s.Sin(s.Flatten(s.Cos(s.input(4, 4)), name="flat")))
    result = inspect(s, tmp_path, "neutron-c")
    assert result["partitions"] == []
    assert "no work" in by_name(result)["flat"]["reason"]


def test_unpublished_limits_are_owned_up_to(tmp_path):
    s = Sketch(rows=1, batch=1)
    (node,) = inspect(s.output(tail(s, s.input(4, 4, 4))), tmp_path, "qnn-htp")["nodes"]
    assert node["placement"] == "npu"
    assert "publishes no" in node["reason"]


def branches():
    s = Sketch(rows=32, batch=1)
    x = s.input(4, 6, 6)
    gate = s.Sigmoid(s.conv(x, 4, name="gated"), name="gate")
    joined = s.Concat(gate, s.Mul(s.conv(x, 4), s.conv(x, 4)), axis=1, name="joined")
    return s.output(s.Gemm(s.Flatten(joined), s.weights(3, 128), transB=1, name="head"))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, data):
        self.left = iter({"in0": row[None]} for row in data["in0"])

    def get_next(self):
        return next(self.left, None)


def foreign_file(s, folder):
    path = folder / "foreign.onnx"
    quantization.quantize_static(s.write(folder)[0], path, Samples(s.data), per_channel=True)
    return path


def test_another_tools_clusters_are_held_against_the_target(tmp_path):
    nodes = by_name(quantry("inspect", foreign_file(branches(), tmp_path), "--target", "neutron-c"))
    assert nodes["gated"]["placement"] == "npu"
    assert "zero point -128" in nodes["gate"]["reason"]
    assert "one scale and zero point" in nodes["joined"]["reason"]
    assert "one scale for all its weights" in nodes["head"]["reason"]


def test_converting_adds_what_the_target_needs_and_keeps_every_grid(tmp_path):
    s = branches()
    foreign, converted = foreign_file(s, tmp_path), tmp_path / "converted.onnx"
    warnings = quantry("convert", foreign, "--target", "litert", "-o", converted)["warnings"]
    assert [name for name in ("gated", "gate", "joined") if f"'{name}'" in str(warnings)] == [
        "gate",
        "joined",
    ]
    before, after = Written(foreign), Written(converted)
    assert after.step_out_of("gate") == (1 / 256, -128, "int8")
    assert (
        after.step_into("joined", 0) == after.step_into("joined", 1) == before.step_out_of("joined")
    )
    np.testing.assert_array_equal(after.constant("head", 1)[0], before.constant("head", 1)[0])
    assert sqnr_db(reference(foreign, s.data), reference(converted, s.data)) > 35


def test_converting_gives_an_activation_that_cannot_fuse_a_grid(tmp_path):
    s = branches()
    assert quantize(s, tmp_path, "ptq", "--target", "neutron-c").reader("gated").name == "gate"
    ours, converted = tmp_path / "integer.onnx", tmp_path / "converted.onnx"
    assert (
        "does not fuse"
        in by_name(quantry("inspect", ours, "--target", "ethos-u55"))["gated"]["reason"]
    )
    quantry("convert", ours, "--target", "ethos-u55", "-o", converted)
    assert (
        by_name(quantry("inspect", converted, "--target", "ethos-u55"))["gated"]["placement"]
        == "npu"
    )
    assert sqnr_db(reference(ours, s.data), reference(converted, s.data)) > 30

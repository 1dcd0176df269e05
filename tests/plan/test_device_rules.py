"""The rules that vendors' quantizers have had wrong, from the float file to the written one."""

import numpy as np
import pytest

from plan.written import quantize
from support.builder import Sketch, reference
from support.command import quantry

# Without a learning rate, only statistics and ranges move.
UNTRAINED = ("--lr", 0, "--keep", "last", "--effort", "fast", "--batch", 32)
COMMANDS = {"ptq": ("ptq",), "qat": ("qat", *UNTRAINED, "--steps", 30, "--bn", "train")}
BOTH = pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)

LAYERS = {
    "conv1d": lambda s: s.conv(s.input(4, 12), 6, bias=False, name="layer"),
    "grouped": lambda s: s.conv(s.input(4, 6, 6), 6, group=2, name="layer"),
    "transposed": lambda s: s.conv(s.input(4, 5, 5), 6, group=2, transposed=True, name="layer"),
    "depthwise_transposed": lambda s: s.conv(
        s.input(6, 9), 6, group=6, transposed=True, name="layer"
    ),
    "linear": lambda s: s.linear(s.input(12), 6, name="layer"),
    "sliced": lambda s: s.Identity(
        s.Slice(s.conv(s.input(4, 12), 6, name="layer"), [0], [-2], [-1])
    ),
}


@BOTH
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_and_its_batch_norm_ship_as_one(tmp_path, command, layer):
    s = Sketch(rows=256)
    s.output(s.norm(LAYERS[layer](s), gamma=[1, 0, -0.8, 1.2, 0.6, 1], epsilon=0.05))
    file = quantize(s, tmp_path, *command, "--target", "neutron-c")
    assert len(file.ops) == 1 + (layer == "sliced")
    assert file.reader("layer").op_type == "QuantizeLinear"
    assert file.constant("layer", 2)[0].dtype == np.int32
    assert file.db > 24


@BOTH
def test_a_batch_norm_that_cannot_fold_becomes_an_integer_conv(tmp_path, command):
    s = Sketch(rows=256)
    read_twice = s.conv(s.input(4, 6, 6), 4)
    file = quantize(
        s.output(s.norm(read_twice), read_twice), tmp_path, *command, "--target", "ethos-u55"
    )
    assert file.ops == ["Conv", "Conv"]
    assert all(node["placement"] == "npu" for node in file.result["nodes"])
    assert file.db > 24


def test_the_shipped_model_has_the_statistics_that_training_saw(tmp_path):
    s = Sketch(rows=256)
    s.output(s.norm(s.conv(s.input(3, 5, 5), 4, 1), gamma=np.ones(4)))
    trained_on = reference(s.model(), s.data)
    s.data["in0"] = 3 * s.data["in0"] + 2
    quantize(s, tmp_path, "qat", *UNTRAINED, "--steps", 500, "--bn", "train", "--ranges", "ema")
    ((name, y),) = reference(tmp_path / "integer.onnx", s.data).items()
    for statistic in (np.mean, np.std):
        want = statistic(trained_on[name], (0, 2, 3))
        np.testing.assert_allclose(statistic(y, (0, 2, 3)), want, atol=0.08)


@BOTH
@pytest.mark.parametrize(
    ("op", "bounds", "joint"),
    [
        ("Relu", (), True),
        ("Clip", (0.0, 6.0), True),
        ("Clip", (-0.5, 0.5), False),
        ("Sigmoid", (), True),
        ("Tanh", (), True),
        ("HardSwish", (), False),
    ],
)
def test_the_target_says_which_activations_are_joint(tmp_path, command, op, bounds, joint):
    s = Sketch(rows=256)
    s.output(getattr(s, op)(s.norm(s.conv(s.input(4, 6, 6), 4, name="layer")), *bounds))
    file = quantize(s, tmp_path, *command, "--target", "neutron-c")
    assert file.ops == ["Conv", op]
    assert file.reader("layer").op_type == (op if joint else "QuantizeLinear")
    assert file.db > 24


@pytest.mark.parametrize("ranges", ["ema", "learn"])
@pytest.mark.parametrize("target", ["neutron-c", "qnn-htp", "ethos-u65"])
def test_concats_that_share_an_input_have_one_grid_that_covers_all(tmp_path, target, ranges):
    s = Sketch()
    small, medium, large = (s.input(2, 8, lo=-size, hi=size) for size in (1, 2, 5))
    s.output(s.Concat(small, medium, axis=1, name="a"), s.Concat(large, small, axis=1, name="b"))
    file = quantize(
        s, tmp_path, "qat", *UNTRAINED, "--steps", 200, "--ranges", ranges, "--target", target
    )
    steps = {file.step_into(name, operand) for name in "ab" for operand in (0, 1)}
    ((scale, _, _),) = steps | {file.step_out_of(name) for name in "ab"}
    assert scale == pytest.approx(10 / 255, rel=0.03)


def test_a_shared_range_forgets_an_early_outlier(tmp_path):
    s = Sketch(rows=32 * 600)
    s.output(s.Concat(s.input(4), s.input(4, lo=-2, hi=2), axis=1, name="both"))
    s.data["in0"][0, 0] = 40
    options = ("--steps", 599, "--no-shuffle", "--ranges", "ema", "--calibrator", "minmax")
    file = quantize(s, tmp_path, "qat", *UNTRAINED, *options, "--target", "qnn-htp")
    assert file.step_out_of("both")[0] == pytest.approx(4 / 255, rel=0.08)


def test_a_layer_on_a_tiled_parameter_is_quantized_and_one_on_positions_is_not(tmp_path):
    s = Sketch()
    x = s.input(4)
    batch = s.Shape(x, end=1)
    query = s.Expand(5 * s.weights(1, 4, fan_in=1), s.Concat(batch, [4], axis=0))
    rows = s.Unsqueeze(s.Cast(s.Range(0, s.Squeeze(batch), 1), to=1), [1])
    angles = s.MatMul(rows, np.array([[3.0, 1, 0.3, 0.1]]), name="angles")
    s.output(s.Add(x, s.Gemm(query, s.weights(4, 4), name="query")), s.Mul(x, s.Cos(angles)))
    file = quantize(s, tmp_path, "ptq")
    assert file.constant("query", 1)[0].dtype == np.int8
    assert file.reader("angles").op_type == "Cos"
    assert file.db > 30


@pytest.mark.parametrize("target", ["onnxruntime", "neutron-c"])
@pytest.mark.parametrize(("gain", "warned"), [(3.0, False), (600.0, True)])
def test_an_input_that_a_concat_drowns_is_named(tmp_path, target, gain, warned):
    s = Sketch()
    x = s.input(4, 8)
    scores, boxes = s.Sigmoid(s.conv(x, 2), name="scores"), s.Mul(s.Sigmoid(s.conv(x, 4)), gain)
    s.output(s.Concat(boxes, scores, axis=1, name="found"))
    warnings = quantize(s, tmp_path, "ptq", "--target", target).result["warnings"]
    assert any("'found'" in line and "'scores:0'" in line for line in warnings) == warned


@BOTH
@pytest.mark.parametrize(
    ("target", "bits", "blocks", "kind", "least_db"),
    [
        ("qnn-htp", "w4a8", 0, "uint8", 13),
        ("qnn-htp", "w4a16", 16, "uint16", 14),
        ("qnn-htp", "w16a16", 0, "uint16", 50),
        ("ethos-u85", "w8a16", 0, "int16", 38),
        ("xnnpack", "w8a8", 0, "int8", 30),
        ("generic", "w3a16", 8, "int16", 8),
    ],
)
def test_each_number_format_is_written(tmp_path, command, target, bits, blocks, kind, least_db):
    s = Sketch()
    s.output(
        s.linear(s.Flatten(s.Relu(s.conv(s.input(32, 4, 4), 8, name="first"))), 8, name="last")
    )
    options = ("--target", target, "--bits", bits, *(("--block-size", blocks) if blocks else ()))
    file = quantize(s, tmp_path, *command, *options)
    assert file.step_into("first")[2] == file.step_out_of("last")[2] == kind
    assert file.constant("last", 1)[1].size == (8 * 32 // blocks if blocks else 8)
    assert file.db > least_db


def test_a_divisor_whose_guard_is_rounded_away_stays_above_zero(tmp_path):
    s = Sketch()
    x = s.input(8, lo=-2)
    s.output(s.Div(s.Sub(s.Relu(x), s.Relu(s.Mul(x, 3.0))), s.Add(s.Relu(s.Mul(x, 2.0)), 1e-6)))
    out = tmp_path / "q.onnx"
    result = quantry("ptq", *s.write(tmp_path), "--target", "qnn-htp", "-o", out)
    (quotients,) = reference(out, s.data).values()
    assert not quotients[s.data[x] < 0].any()
    assert {node["placement"] for node in result["nodes"]} == {"npu"}


@pytest.mark.parametrize(
    ("target", "batch", "warned"),
    [("qnn-htp", "n", True), ("qnn-htp", 1, False), ("onnxruntime", "n", False)],
)
def test_a_symbolic_size_is_named_where_the_device_takes_none(tmp_path, target, batch, warned):
    s = Sketch(batch=batch)
    s.output(s.linear(s.input(8), 2))
    warnings = quantry("inspect", s.write(tmp_path)[0], "--target", target)["warnings"]
    assert any("'in0' is [?, 8]" in line for line in warnings) == warned

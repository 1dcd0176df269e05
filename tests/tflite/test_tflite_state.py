"""Loops and variables: what is refused, and what is written for them."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from api.staging import import_quantry
from support.builder import Sketch
from support.command import predict, quantry, refusal, sqnr_db
from support.litert import LiteRT, operators, pack, unpack
from support.program import Program
from tflite.test_tflite_kernels import build_program, loop, variables


def saved(p, folder):
    np.savez(folder / "data.npz", **p.data)
    return p.write(folder / "in.tflite"), "--data", folder / "data.npz"


def in_litert(path, data):
    litert = LiteRT(path)
    return litert.predict(litert.encode(data))


def test_an_unrolled_loop_stores_its_weight_once_and_joins_its_results_once(tmp_path):
    p, written = build_program(loop, np.float32), tmp_path / "q.tflite"
    quantry("ptq", *saved(p, tmp_path), "--target", "ethos-u55", "-o", written)
    assert sqnr_db(in_litert(tmp_path / "in.tflite", p.data), in_litert(written, p.data)) > 20
    assert operators(written).count("CONCATENATION") == 1
    model = unpack(written)
    constants = [t for t in model.subgraphs[0].tensors if t.buffer]
    assert [list(t.shape) for t in constants].count([3, 3]) == 1


def never_ends(p):
    p.model.subgraphs[1].operators[0].inputs = [1, 1]


def too_long(p):
    steps = p.model.buffers[p.model.subgraphs[1].tensors[4].buffer]
    steps.data = np.int32([5000]).view(np.uint8)
    p.model.subgraphs[2].outputs[1:3] = 1, 2


def calls(**fields):
    return lambda p: vars(p.graph.operators[1].builtinOptions).update(fields)


def calls_itself(p):
    p.model.subgraphs[2].operators.append(p.graph.operators[1])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (never_ends, "depends on the data"),
        (too_long, "over 1024 steps"),
        (calls(bodySubgraphIndex=7), "cannot call subgraph 7"),
        (calls(bodySubgraphIndex=1), "other inputs or outputs"),
        (calls_itself, "nest over 32 deep"),
    ],
)
def test_a_loop_that_cannot_be_unrolled_is_refused(tmp_path, damage, cause):
    p = build_program(loop, np.float32)
    p.write(tmp_path / "bad.tflite")
    damage(p)
    (tmp_path / "bad.tflite").write_bytes(pack(p.model))
    assert cause in refusal("inspect", tmp_path / "bad.tflite")


def streaming(dtype):
    p = Program(dtype, rows=48)
    return p.output(variables(p))


@pytest.mark.parametrize("target", ["cortex-m", "ethos-u55"])
def test_variables_are_calibrated_as_a_stream_and_written_back(tmp_path, target):
    p, written = streaming(np.float32), tmp_path / "q.tflite"
    model, *data = saved(p, tmp_path)
    said = quantry("ptq", model, *data, "--target", target, "-o", written)
    assert len(LiteRT(written).inputs) == len(LiteRT(written).outputs) == 1
    measured = sqnr_db(in_litert(model, p.data), in_litert(written, p.data))
    assert measured > 25 and said["sqnr_db"] == pytest.approx(measured, abs=0.01)
    assert quantry("eval", written, *data, "--against", model)["sqnr_db"] == said["sqnr_db"]
    found = import_quantry().verify(written, p.data, target=target, against=model, progress=False)
    assert found.left_on_cpu == [] and found.device_sqnr_db > measured - 3


def test_an_integer_model_keeps_its_variables_or_says_where_they_went(tmp_path):
    p = streaming(np.int8)
    model = p.write(tmp_path / "in.tflite")
    assert not quantry("convert", model, "-o", tmp_path / "q.tflite")["warnings"]
    np.testing.assert_equal(LiteRT(tmp_path / "q.tflite").run(p.data), LiteRT(model).run(p.data))
    (warning,) = quantry("convert", model, "-o", tmp_path / "q.onnx")["warnings"]
    assert "--state first_next=first" in warning


def test_a_cut_model_keeps_the_variables_that_it_reads(tmp_path):
    p = streaming(np.float32)
    model = p.write(tmp_path / "in.tflite")
    conv = p.graph.operators[operators(model).index("CONV_2D")].outputs[0]
    litert = LiteRT(model, keep_tensors=True)
    want = litert.run(p.data, [t for t in litert.tensors if t["index"] == conv])
    assert sqnr_db(want, predict(model, p.data, "--outputs", f"t{conv}")) > 100


@pytest.mark.parametrize("io", ["int", "float"])
def test_a_state_between_ports_can_be_kept_inside(tmp_path, io):
    s = Sketch(rows=48, batch=1)
    past, x = s.input(4, 2, 3), s.input(4, 1, 3)
    line = s.Concat(past, x, axis=2)
    s.output(s.Slice(line, [1], [3], [2]), s.conv(line, 5))
    onnx.save(s.model(), tmp_path / "float.onnx")
    (before, now), (after, result) = s.data, (port.name for port in s.model().graph.output)
    data, state = {now: s.data[now]}, ("--state", f"{after}={before}")
    np.savez(tmp_path / "data.npz", **data)
    call = "ptq", tmp_path / "float.onnx", "--data", tmp_path / "data.npz", *state, "--variables"
    quantry(*call, "--target", "litert", "--io", io, "-o", tmp_path / "q.tflite")
    got = in_litert(tmp_path / "q.tflite", data)
    assert list(got) == [result]
    assert sqnr_db(predict(tmp_path / "float.onnx", data, *state)[result], got[result]) > 30
    assert "needs a .tflite" in refusal(*call, "-o", tmp_path / "q.onnx")


def test_mediapipes_transposed_convolution_is_read(tmp_path):
    """Only LiteRT's XNNPACK delegate has it."""
    p = Program(np.float32)
    x, y = p.input(4, 6, 3), p.tensor(shape=(1, 8, 12, 5))
    p.append("CUSTOM", [x, *p.parameters(x, 5, 4, 4, 3)], [y])
    p.model.operatorCodes[-1] = schema.OperatorCodeT(32, "Convolution2DTransposeBias", 1, 32)
    p.graph.operators[-1].customOptions = np.int32([1, 2, 2]).view(np.uint8)
    (tmp_path / "in.tflite").write_bytes(pack(p.output(y).model))
    want = LiteRT(tmp_path / "in.tflite", kernels=OpResolverType.AUTO).predict(p.data)
    assert sqnr_db(want, predict(tmp_path / "in.tflite", p.data)) > 100

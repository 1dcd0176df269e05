"""A TFLite file that is cut, inconsistent or beyond Quantry is refused with its cause."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.command import predict, refusal
from support.litert import LiteRT, pack
from support.program import TYPES, Program, options

INPUT, WEIGHT, BIAS, CONV, POOL = range(5)


@pytest.fixture
def program(tmp_path):
    p = Program(np.int8)
    x = p.conv(p.input(6, 6, 3), 4)
    table = options("Pool2D", strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    p.output(p.MAX_POOL_2D(x, table=table, like=x)).write(tmp_path / "good.tflite")
    return p


def test_a_cut_file_is_refused(tmp_path, program):
    data, cut = pack(program.model), tmp_path / "cut.tflite"
    for size in (3, *range(8, len(data) - 16, 37)):
        cut.write_bytes(data[:size])
        message = refusal("inspect", cut)
        assert "cut.tflite" in message and ("cut short" in message or size < 8), size


def tensor(index, **fields):
    return lambda p: vars(p.graph.tensors[index]).update(fields)


def steps(index, **fields):
    return lambda p: vars(p.graph.tensors[index].quantization).update(fields)


def operator(index, **fields):
    return lambda p: vars(p.graph.operators[index]).update(fields)


def custom(p):
    p.model.operatorCodes[1] = schema.OperatorCodeT(32, "TFLite_Detection_PostProcess", 1, 32)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (tensor(WEIGHT, shape=[4, 3, 3, 4]), "takes 144 bytes, and it has 108"),
        (tensor(WEIGHT, buffer=0), "has no data"),
        (tensor(WEIGHT, buffer=99), "damaged"),
        (tensor(WEIGHT, sparsity=schema.SparsityParametersT()), "sparse"),
        (tensor(INPUT, shape=[1, 6, 6, 5]), "node 't3' (CONV_2D)"),
        (tensor(INPUT, shape=[1, -6, 6, 3]), "tensor 't0'"),
        (tensor(INPUT, shape=[1] * 9), "rank 9"),
        (tensor(INPUT, type=TYPES["string"]), "element type"),
        (tensor(CONV, shape=[1, 6, 7, 4]), "the file declares [1, 6, 7, 4]"),
        (tensor(CONV, type=TYPES["float32"]), "turns int8 into float32"),
        (steps(WEIGHT, scale=[1.0, 1.0], zeroPoint=[0, 0]), "2 scales"),
        (steps(CONV, scale=[-1.0]), "not a positive number"),
        (steps(INPUT, zeroPoint=[300]), "zero point 300"),
        (steps(POOL, scale=[5.0]), "differ in scale"),
        (operator(0, inputs=[INPUT, WEIGHT, 9]), "no tensor 9"),
        (operator(0, inputs=[INPUT]), "lacks input 1"),
        (operator(1, inputs=[POOL]), "no earlier operator computes it"),
        (operator(1, opcodeIndex=7), "damaged"),
        (lambda p: setattr(p.model, "version", 4), "version 4"),
        (custom, "(TFLite_Detection_PostProcess)"),
    ],
)
def test_an_inconsistent_file_is_refused(tmp_path, program, damage, cause):
    damage(program)
    (tmp_path / "bad.tflite").write_bytes(pack(program.model))
    message = refusal("inspect", tmp_path / "bad.tflite")
    assert "bad.tflite" in message and cause in message


def test_a_model_can_be_cut_before_an_unknown_operator(tmp_path, program):
    litert = LiteRT(tmp_path / "good.tflite", keep_tensors=True)
    (want,) = litert.run(program.data, [litert.tensors[CONV]]).values()
    scale, zero = litert.tensors[CONV]["quantization"]
    custom(program)
    (tmp_path / "tail.tflite").write_bytes(pack(program.model))
    got = predict(tmp_path / "tail.tflite", program.data, "--codes", "--outputs", "t3")
    np.testing.assert_array_equal(np.round(got["t3"] / scale) + zero, want)


@pytest.mark.parametrize("name", ["UNIQUE", "HASHTABLE_LOOKUP", "STABLEHLO_SORT"])
def test_an_operator_that_quantry_lacks_is_refused_by_name(tmp_path, program, name):
    entry = program.model.operatorCodes[-1]
    entry.builtinCode = getattr(schema.BuiltinOperator, name)
    entry.deprecatedBuiltinCode = min(entry.builtinCode, 127)
    (tmp_path / "odd.tflite").write_bytes(pack(program.model))
    assert name in refusal("inspect", tmp_path / "odd.tflite")

"""Embedding tables are weights, and one that is tied to the output layer is stored once."""

import numpy as np
import onnx
import pytest

from plan.written import quantize
from support.builder import Sketch, reference
from support.command import predict, quantry, sqnr_db
from support.litert import LiteRT

ROWS, COLUMNS = 2048, 64
CELLS = ROWS * COLUMNS


def table(s, spread=30):
    """Rows of unlike loudness, as rare and common tokens have."""
    loudness = np.geomspace(1 / spread, 1, ROWS)[s.random.permutation(ROWS), None]
    return s.random.normal(size=(ROWS, COLUMNS)) * loudness


def tokens(s):
    return s.input(6, lo=0, hi=ROWS, dtype=np.int64)


def normalized(s, x):
    return s.LayerNormalization(x, np.ones(COLUMNS), np.zeros(COLUMNS))


def encoder():
    s = Sketch(batch=1, rows=32)
    rows = s.Gather(table(s), tokens(s), name="lookup")
    return s.output(s.MatMul(normalized(s, rows), s.weights(COLUMNS, 8)))


def decoder(export="transposed"):
    s = Sketch(batch=1, rows=32)
    weight = table(s, 4)
    stored = s.constant(weight)
    hidden = s.Tanh(s.MatMul(s.Gather(stored, tokens(s)), s.weights(COLUMNS, COLUMNS)))
    if export == "transposed":
        return s.output(s.MatMul(hidden, weight.T.copy(), name="head"))
    return s.output(s.MatMul(hidden, s.Transpose(stored if export == "once" else weight)))


def recipe(folder, *rules):
    (folder / "recipe.yaml").write_text(f"version: 1\nrules: [{', '.join(rules)}]\n")
    return "--recipe", folder / "recipe.yaml"


def bits_per_cell(path):
    return path.stat().st_size * 8 / CELLS


@pytest.mark.parametrize("target", ["onnxruntime", "qnn-htp", "ethos-u85"])
def test_a_table_has_a_byte_for_each_cell_and_a_scale_for_each_row(tmp_path, target):
    s = encoder()
    written = quantize(s, tmp_path, "ptq", "--target", target, "--bits", "w8a16")
    path = tmp_path / "integer.onnx"
    assert 8 < bits_per_cell(path) < 9.5  # the rest of the model included
    assert written.db > 36
    assert sqnr_db(reference(path, s.data, optimize=True), predict(path, s.data)) > 40


def test_one_scale_for_the_whole_table_can_be_asked_for(tmp_path):
    one = recipe(tmp_path, "{ops: gather, granularity: tensor}")
    written = quantize(encoder(), tmp_path, "ptq", "--bits", "w8a16", *one)
    assert written.ops.count("Gather") == 1 and 15 < written.db < 30


def test_only_a_recipe_narrows_a_table(tmp_path):
    quantize(encoder(), tmp_path, "ptq", "--bits", "w4a16")
    assert 8 < bits_per_cell(tmp_path / "integer.onnx") < 9
    narrow = "--bits", "w8a16", *recipe(tmp_path, "{ops: gather, bits: w4}")
    in_rows = quantize(encoder(), tmp_path, "ptq", *narrow).db
    assert 4 < bits_per_cell(tmp_path / "integer.onnx") < 5 and in_rows > 17
    assert quantize(encoder(), tmp_path, "ptq", *narrow, "--block-size", 16).db > in_rows + 1


def test_a_recipe_keeps_a_table_in_float(tmp_path):
    quantize(encoder(), tmp_path, "ptq", *recipe(tmp_path, "{ops: gather, float: true}"))
    assert bits_per_cell(tmp_path / "integer.onnx") > 32


@pytest.mark.parametrize("target", ["onnxruntime", "qnn-htp"])
def test_rows_that_calibration_never_read_are_covered(tmp_path, target):
    s = Sketch(batch=1, rows=16)
    weight, ids = table(s), tokens(s)
    weight[0] *= 4 / np.abs(weight[0]).max()
    s.data[ids] = np.maximum(s.data[ids], 1)
    s.output(s.Concat(s.Gather(weight, ids), s.input(6, 4), axis=2))
    quantize(s, tmp_path, "ptq", "--target", target)
    s.data[ids][:] = 0
    floats = reference(s.model(), s.data)
    assert sqnr_db(floats, reference(tmp_path / "integer.onnx", s.data)) > 35


def test_sinusoids_keep_the_width_of_the_activations(tmp_path):
    s = Sketch(batch=1, rows=16)
    angles = np.outer(np.arange(ROWS), 1e4 ** -np.linspace(0, 1, COLUMNS))
    at, x = tokens(s), s.input(6, COLUMNS)
    s.output(*(s.Mul(x, s.Gather(wave(angles), at)) for wave in (np.cos, np.sin)))
    assert quantize(s, tmp_path, "ptq", "--target", "qnn-htp", "--bits", "w8a16").db > 75


@pytest.mark.parametrize(
    ("export", "options"),
    [
        ("once", "--target onnxruntime"),
        ("twice", "--target qnn-htp --bits w8a8"),
        ("transposed", "--target qnn-htp --bits w4a16 --block-size 32"),
        ("transposed", "--target ethos-u85 --bits w8a16"),
    ],
)
def test_a_tied_table_is_stored_once(tmp_path, export, options):
    s = decoder(export)
    written = quantize(s, tmp_path, "ptq", *options.split())
    path = tmp_path / "integer.onnx"
    assert sum(array.size == CELLS for array in written.arrays.values()) == 1
    assert CELLS < written.result["weight_bytes"] < 1.3 * CELLS  # each row has scales and a bias
    assert written.result["float_weight_bytes"] < 4.2 * CELLS
    assert written.db > (18 if "w4" in options else 28)
    assert sqnr_db(reference(path, s.data), reference(path, s.data, optimize=True)) > 30
    quantry("convert", path, "-o", tmp_path / "again.onnx")
    assert bits_per_cell(tmp_path / "again.onnx") < 12


def test_a_tied_pair_has_the_width_that_a_recipe_gives_either(tmp_path):
    for rule in "{ops: gather, bits: w4}", "{names: head, bits: w4}":
        written = quantize(decoder(), tmp_path, "ptq", "--bits", "w8a16", *recipe(tmp_path, rule))
        large = [t for t in written.graph.initializer if np.prod(t.dims) == CELLS]
        assert [t.data_type for t in large] == [onnx.TensorProto.INT4] and written.db > 14


@pytest.mark.parametrize("bits", ["w8a8", "w8a16"])
def test_tflite_has_one_buffer_for_a_tied_table(tmp_path, bits):
    s, path = decoder(), tmp_path / "q.tflite"
    quantry("ptq", *s.write(tmp_path), "--target", "litert", "--bits", bits, "-o", path)
    assert bits_per_cell(path) < 14  # each channel's scale and zero point take 12 bytes
    model = LiteRT(path)
    codes = model.encode(s.data)
    assert sqnr_db(reference(s.model(), s.data), model.predict(codes)) > 28
    assert sqnr_db(model.predict(codes), predict(path, s.data)) > 100

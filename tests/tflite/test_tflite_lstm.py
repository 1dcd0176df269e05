"""An LSTM is written as TFLite's one integer operator, however the source spells it."""

import numpy as np
import pytest

from api.staging import import_quantry
from support.builder import Sketch, reference
from support.command import predict, quantry, refusal, sqnr_db
from support.litert import LiteRT, operators
from tflite.test_tflite_kernels import build_program, lstm

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
STEPS, WIDTH, HIDDEN = 7, 5, 6


def layer(s, x, width=WIDTH, directions=1, *more, **attributes):
    weights = (s.weights(directions, 4 * HIDDEN, n, fan_in=n) for n in (width, HIDDEN))
    bias = s.weights(directions, 8 * HIDDEN, fan_in=9)
    return s.LSTM(x, *weights, bias, *more, hidden_size=HIDDEN, outputs=3, **attributes)


def sequence(s):
    return s.Transpose(s.input(STEPS, WIDTH), perm=[1, 0, 2])


def stacked(s):
    y = s.Reshape(layer(s, sequence(s))[0], [STEPS, 1, HIDDEN])
    return s.Reshape(layer(s, y, HIDDEN)[1], [1, HIDDEN])


def bidirectional(s):
    return s.Reshape(layer(s, sequence(s), WIDTH, 2, direction="bidirectional")[0], [1, -1])


def by_hand(s, drift=0.0):
    """As Keras has it: all gates from one product, and a first step on zeros."""
    x, h = s.input(STEPS, WIDTH), np.zeros((1, HIDDEN))
    w, r, bias = s.weights(WIDTH, 4 * HIDDEN), s.weights(HIDDEN, 4 * HIDDEN), s.weights(4 * HIDDEN)
    c, results = h, []
    for t in range(STEPS):
        sums = s.Add(s.MatMul(s.Gather(x, t, axis=1), w), s.MatMul(h, r))
        i, f, g, o = s.Split(s.Add(sums, bias + t * drift), [HIDDEN] * 4, axis=1, outputs=4)
        c = s.Add(s.Mul(s.Sigmoid(f), c), s.Mul(s.Sigmoid(i), s.Tanh(g)))
        results.append(h := s.Mul(s.Sigmoid(o), s.Tanh(c)))
    return s.Concat(*results, axis=1)


def steps_that_differ(s):
    return by_hand(s, 0.1)


def cell_as_result(s):
    return s.Reshape(layer(s, sequence(s))[2], [1, HIDDEN])


def given_state(s):
    return s.Reshape(layer(s, sequence(s), WIDTH, 1, None, s.weights(1, 1, HIDDEN))[0], [1, -1])


def written(build, folder, *options):
    s = Sketch(rows=24, batch=1)
    s.output(build(s))
    quantry("ptq", *s.write(folder), "--threads", 1, *options, "-o", folder / "q.tflite")
    return s, folder / "q.tflite"


@pytest.mark.parametrize(
    ("build", "fused"),
    [
        (stacked, 2),
        (bidirectional, 2),
        (by_hand, 1),
        (steps_that_differ, 0),
        (cell_as_result, 0),
        (given_state, 0),
    ],
)
def test_the_steps_become_one_operator_if_that_computes_the_same(tmp_path, build, fused):
    s, path = written(build, tmp_path, "--target", "cortex-m")
    assert operators(path).count(FUSED) == fused
    assert ("LOGISTIC" in operators(path)) == (fused == 0)
    litert = LiteRT(path)
    codes = litert.encode(s.data)
    assert sqnr_db(reference(s.model(), s.data), litert.predict(codes)) > (30 if fused else 22)
    np.testing.assert_equal(predict(path, codes, "--codes"), litert.predict(codes))


@pytest.mark.parametrize("target", ["cortex-m", "litert"])
def test_no_call_sees_the_state_that_the_last_one_left(tmp_path, target):
    s, path = written(stacked, tmp_path, "--target", target)
    assert import_quantry().verify(path, s.data, target=target, progress=False).match_db > 30


def test_a_recipe_can_keep_the_steps_apart(tmp_path):
    (tmp_path / "recipe.yaml").write_text("version: 1\nrules: [{whole_lstm: false}]\n")
    _, path = written(by_hand, tmp_path, "--target", "litert", "--recipe", tmp_path / "recipe.yaml")
    assert FUSED not in operators(path)


def test_a_float_lstm_keeps_its_clip_and_an_integer_one_its_codes(tmp_path):
    p, path, again = build_program(lstm, np.float32), tmp_path / "q.tflite", tmp_path / "2.tflite"
    model = p.write(tmp_path / "in.tflite")
    np.savez(tmp_path / "x.npz", **p.data)
    quantry("ptq", model, "--data", tmp_path / "x.npz", "--target", "litert", "-o", path)
    litert = LiteRT(path)
    codes = litert.encode(p.data)
    assert FUSED in operators(path)
    assert sqnr_db(LiteRT(model).predict(p.data), litert.predict(codes)) > 12
    quantry("convert", path, "-o", again)
    np.testing.assert_equal(LiteRT(again).run(codes), litert.run(codes))
    assert "integer LSTM" in refusal("convert", path, "-o", tmp_path / "q.onnx")


def test_the_weights_count_at_their_written_width(tmp_path):
    _, path = written(stacked, tmp_path, "--target", "litert")
    job = tmp_path / "float.onnx", "--data", tmp_path / "data.npz", "--target", "litert"
    assert quantry("ptq", *job, "-o", path)["weight_bytes"] < path.stat().st_size

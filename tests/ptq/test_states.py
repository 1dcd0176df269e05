"""A state whose elements run away is cut, but only where nothing needs their size."""

import numpy as np
import onnx

from support.builder import Sketch
from support.command import predict, quantry, sqnr_db


def counting(folder, read):
    """Fifteen cells forget, and one counts up. `read` makes the output of them."""
    s = Sketch(rows=2000, batch=1)
    keeps, gains = np.float32([[0.8] * 15 + [1], [0] * 15 + [1]])
    fed = s.Add(s.MatMul(s.input(8, name="x"), s.weights(8, 16) * (1 - gains) / 2), gains)
    state = s.Add(s.Mul(s.input(16, name="before"), keeps), fed)
    onnx.save(s.output(read(s, state), state).model(), folder / "float.onnx")
    np.savez(folder / "x.npz", x=s.data["x"])

    def fit(*options):
        stream = "--state", f"{state}=before"
        job = folder / "float.onnx", "--data", folder / "x.npz", *stream, *options
        said = quantry("ptq", *job, "-o", folder / "q.onnx")
        want, got = (
            next(iter(predict(folder / name, {"x": s.data["x"]}, *stream).values()))
            for name in ("float.onnx", "q.onnx")
        )
        return said, sqnr_db(want, got)

    return fit


def test_a_cell_that_saturates_its_reader_is_cut(tmp_path):
    fit = counting(tmp_path, lambda s, state: s.Tanh(state))
    (said, cut), (_, whole) = fit(), fit("--without", "clipping")
    assert cut > 20 > whole + 10
    assert "state 'before'" in said["warnings"][0]
    assert abs(said["sqnr_db"] - cut) < 0.1


def test_a_cell_that_is_read_whole_stays_whole(tmp_path):
    said, _ = counting(tmp_path, lambda s, state: s.Neg(state))("--bits", "w8a16")
    assert not said["warnings"] and said["sqnr_db"] > 30

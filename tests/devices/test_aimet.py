"""Qualcomm's own reader loads our encodings, and its simulation gives what the QDQ file does."""

import onnx
import pytest
from aimet_onnx.quantsim import QuantizationSimModel, load_encodings_to_sim

from devices.cases import CASES
from support.builder import reference
from support.command import quantry, sqnr_db

NAMES = "classifier", "attention", "ConvTranspose 2x2", "Conv 1x1 wide", "MatMul tokens", "Silu"


@pytest.mark.parametrize("bits", ["w8a8", "w8a16", "w4a16 --block-size 16"])
@pytest.mark.parametrize("case", [case for case in CASES if case.name in NAMES], ids=str)
def test_aimet_simulates_the_fitted_model(tmp_path, case, bits):
    s = case.sketch()
    outputs = "-o", tmp_path / "net.encodings", "-o", tmp_path / "q.onnx"
    quantry("ptq", *s.write(tmp_path), "--target", "qnn-htp", "--bits", *bits.split(), *outputs)
    sim = QuantizationSimModel(onnx.load(tmp_path / "net.fitted.onnx"))
    load_encodings_to_sim(sim, str(tmp_path / "net.encodings"), strict=False)
    got = [sim.session.run(None, {"in0": x[None]})[0] for x in s.data["in0"]]
    (want,), (exact,) = (reference(m, s.data).values() for m in (tmp_path / "q.onnx", s.model()))
    # A tie may round the other way, but that must be small beside the quantization's own error.
    assert sqnr_db(want, got) > min(sqnr_db(exact, want) + 10, 70)

"""Linear layers whose inputs are rounded by the token at run time."""

import numpy as np
import pytest

from support.builder import Sketch, reference
from support.command import predict, quantry, sqnr_db


@pytest.mark.parametrize("command", [["ptq"], ["ptq", "--effort", "best"], ["qat", "--steps", 8]])
def test_each_token_has_a_range_of_its_own(tmp_path, command):
    s = Sketch(batch=1, rows=32)
    x = s.input(4, 64)
    s.data[x] *= np.float32([1, 3, 1, 30])[:, None]
    s.output(s.MatMul(s.Relu(s.MatMul(x, s.weights(64, 64))), s.weights(64, 8)))
    options = ["--target", "xnnpack", "--bits", "w4a8", "--block-size", 32]
    files = tmp_path / "q.onnx", tmp_path / "q.pt2"
    result = quantry(*command, *s.write(tmp_path), *options, "-o", files[0], "-o", files[1])
    assert result["npu_macs"] == result["macs"]
    (want,), (got,) = (reference(model, s.data).values() for model in (s.model(), files[0]))
    assert sqnr_db(want[:, 2], got[:, 2]) > 12
    assert sqnr_db(got, *predict(files[1], s.data).values()) > 55

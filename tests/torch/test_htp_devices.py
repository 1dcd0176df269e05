"""A sample of the sweep in tests/devices, on the HTP emulator."""

import pytest

from devices.sweep import judge, sample

CASES = [
    *sample("htp:onnx:w8a8", "classifier", "ConvTranspose 2 groups", "Floor"),
    *sample("htp:onnx:w8a16", "attention", "Log"),
    *sample("htp:onnx:w4a16/16", "Conv 3x3 wide"),
    *sample("htp:onnx:w16a16", "Conv dilated", "Conv 1-D long"),
]


@pytest.mark.parametrize(("route", "case"), CASES, ids=str)
def test_the_emulator_does_as_quantry_says(route, case):
    assert judge(route, case) == ("agrees", "")

"""A sample of the sweep in tests/devices, on LiteRT, TFLite Micro and Vela."""

import pytest

from api.staging import import_quantry
from devices.sweep import judge, sample
from support.command import FASHION, ROOT

quantry = import_quantry()

NETWORKS = "classifier", "attention", "LSTM of 2 steps"


@pytest.mark.parametrize(("route", "case"), sample(":tflite:w8", *NETWORKS), ids=str)
def test_the_device_does_as_quantry_says(route, case):
    assert judge(route, case) == ("agrees", "")


@pytest.mark.parametrize("bits", ["w8a8", "w4a8", "w8a16"])
def test_a_classifier_runs_on_the_npu_alone(bits):
    how = {"target": "ethos-u55", "bits": bits, "format": "tflite", "effort": "fast"}
    data = FASHION / "t10k-images-idx3-ubyte.gz"
    result = quantry.ptq(ROOT / "examples/fashion.onnx", data, scale="1/255", samples=16, **how)
    found = result.verify(samples=4)
    assert found.left_on_cpu == found.expected_on_cpu == []
    assert found.device_sqnr_db == pytest.approx(found.sqnr_db)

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


# Each is written in another form than the plain one, which TFLite Micro or Vela would fail on.
RESPELT = (
    *("Concat of 12", "Expand", "Concat with an empty slice", "Transpose 6 axes"),
    *("Transpose 7 axes", "Clip -1 to 1 unfused", "Gather several"),
)


@pytest.mark.parametrize(
    ("route", "case"), sample("(cortex-m|ethos-u55):tflite:w8a8", *RESPELT), ids=str
)
def test_a_model_is_written_in_a_form_that_the_device_takes(route, case):
    assert judge(route, case) == ("agrees", "")


@pytest.mark.parametrize("bits", ["w8a8", "w4a8", "w8a16"])
def test_a_classifier_runs_on_the_npu_alone(bits):
    how = {"target": "ethos-u55", "bits": bits, "format": "tflite", "effort": "fast"}
    data = FASHION / "t10k-images-idx3-ubyte.gz"
    result = quantry.ptq(ROOT / "examples/fashion.onnx", data, scale="1/255", samples=16, **how)
    found = result.verify(samples=4)
    assert found.left_on_cpu == found.expected_on_cpu == []
    assert found.device_sqnr_db == pytest.approx(found.sqnr_db, abs=1)

"""`quantry inspect` against Vela. vela_sweep.py, beside this file, runs the whole sweep."""

import re

import pytest

from support.command import FASHION, ROOT, quantry
from tflite.vela_sweep import compare_file, left_by_vela, sweep

# The differences that docs/board-arm.md lists.
KNOWN = r"file .*plain integers|float .*\(8, 8\) nearest align_corners|Transpose \(2, 300, 300, 2\)"


@pytest.mark.parametrize(
    ("target", "bits", "every"),
    [("ethos-u55", "w8a8", 3), ("ethos-u65", "w8a16", 7), ("ethos-u85", "w8a8", 5)],
)
def test_single_operators_at_their_limits(target, bits, every):
    verdicts = sweep(target, bits, every)
    differing = [line for line, agrees in verdicts.items() if not agrees]
    assert len(verdicts) > 70
    assert [line for line in differing if not re.search(KNOWN, line)] == []


@pytest.mark.parametrize("bits", ["w8a8", "w4a8", "w8a16"])
def test_a_classifier_runs_on_the_npu_alone(tmp_path, bits):
    data = "--data", FASHION / "t10k-images-idx3-ubyte.gz", "--scale", "1/255", "--samples", 16
    how, out = ("--target", "ethos-u55", "--bits", bits, "--effort", "fast"), tmp_path / "q.tflite"
    quantry("ptq", ROOT / "examples/fashion.onnx", *data, *how, "-o", out)
    assert left_by_vela(out, "ethos-u55") == set()
    assert all(compare_file(out, "ethos-u55").values())

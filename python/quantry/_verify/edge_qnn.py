"""ExecuTorch's QNN partitioner and the HTP compiler, from the libraries in onnxruntime-qnn."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

import onnxruntime_qnn

from .edge import left_on_cpu, load
from .tool import Feed, Outcome


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    os.environ.setdefault("QNN_SDK_ROOT", "")  # or ExecuTorch would download the SDK on import
    for name in "libQnnHtp.so", "libQnnSystem.so":
        ctypes.CDLL(str(Path(onnxruntime_qnn.__file__).with_name(name)))
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    options = utils.generate_htp_compiler_spec(use_fp16=False)
    spec = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, options)
    return Outcome(left_on_cpu(utils.to_edge_transform_and_lower_to_qnn(load(path), None, spec)))

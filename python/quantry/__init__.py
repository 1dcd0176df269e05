"""Quantry turns a trained float model into an integer model for an edge NPU.

result = quantry.ptq("net.onnx", samples, target="ethos-u55", format="tflite")
print(result)
result.save("net.tflite")
"""

from ._commands import convert, evaluate, inspect, ptq, qat, run, targets
from ._library import Error, InputError, version
from ._progress import Progress
from ._result import Node, QuantryWarning, Result
from ._trainer import Trainer, prepare
from ._verify import verify
from ._verify.tool import DeviceError
from ._verify.verification import Verification

__version__ = version()

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "Node",
    "Progress",
    "QuantryWarning",
    "Result",
    "Trainer",
    "Verification",
    "convert",
    "evaluate",
    "inspect",
    "prepare",
    "ptq",
    "qat",
    "run",
    "targets",
    "verify",
]

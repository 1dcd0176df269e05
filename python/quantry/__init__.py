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

__version__ = version()

__all__ = [
    "Error",
    "InputError",
    "Node",
    "Progress",
    "QuantryWarning",
    "Result",
    "Trainer",
    "convert",
    "evaluate",
    "inspect",
    "prepare",
    "ptq",
    "qat",
    "run",
    "targets",
]

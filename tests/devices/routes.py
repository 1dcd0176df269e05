"""The routes of the sweep: a target and a format, which select the vendor's tool, and widths."""

from typing import NamedTuple

from devices.cases import CASES, LAYERS
from devices.limits import VELA_LIMITS


class Route(NamedTuple):
    target: str
    format: str
    bits: str
    cases: list = CASES
    block_size: int = 0
    places: bool = True  # the tool tells where each operator runs

    def __str__(self):
        blocks = f"/{self.block_size}" if self.block_size else ""
        return f"{self.target}:{self.format}:{self.bits}{blocks}"


# Narrow weights change only the operators that have some. ExecuTorch takes seconds to lower a case,
# so its routes have every case at 8 bits, and the layers alone at other widths.
ROUTES = [
    Route("onnxruntime", "onnx", "w8a8"),
    Route("onnxruntime", "onnx", "w8a16"),
    Route("onnxruntime", "onnx", "w7a8", LAYERS),
    Route("onnxruntime", "onnx", "w4a8", LAYERS),
    Route("onnxruntime", "onnx", "w4a16", LAYERS, block_size=16),
    Route("qnn-htp", "onnx", "w8a8"),
    Route("qnn-htp", "onnx", "w8a16"),
    Route("qnn-htp", "onnx", "w4a8", LAYERS),
    Route("qnn-htp", "onnx", "w4a16", LAYERS),
    Route("qnn-htp", "onnx", "w4a16", LAYERS, block_size=16),
    Route("qnn-htp", "onnx", "w16a16", LAYERS),
    Route("rockchip-rknn", "onnx", "w8a8"),
    Route("litert", "tflite", "w8a8"),
    Route("litert", "tflite", "w8a16"),
    Route("litert", "tflite", "w4a8", LAYERS),
    Route("cortex-m", "tflite", "w8a8", places=False),
    Route("ethos-u55", "tflite", "w8a8", CASES + VELA_LIMITS),
    Route("ethos-u55", "tflite", "w8a16", CASES + VELA_LIMITS),
    Route("ethos-u55", "tflite", "w4a8", LAYERS),
    Route("ethos-u65", "tflite", "w8a8", CASES + VELA_LIMITS),
    Route("ethos-u85", "tflite", "w8a8", CASES + VELA_LIMITS),
    Route("ethos-u85", "tflite", "w8a16", CASES + VELA_LIMITS),
    Route("xnnpack", "pt2", "w8a8"),
    Route("xnnpack", "pt2", "w4a8", LAYERS, block_size=32),
    Route("cortex-m", "pt2", "w8a8"),
    Route("neutron-c", "pt2", "w8a8"),
    Route("ethos-u55", "pt2", "w8a8"),
    Route("ethos-u85", "pt2", "w8a8"),
    Route("ethos-u85", "pt2", "w8a16", LAYERS),
    Route("qnn-htp", "pt2", "w8a8"),
    Route("qnn-htp", "pt2", "w4a16", LAYERS),
]

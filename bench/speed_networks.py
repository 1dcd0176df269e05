"""The networks that speed.py times. Their weights are random, which changes no timing."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torchvision import models
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.models.resnet import BasicBlock
from torchvision.ops import Conv2dNormActivation


def classifier(width: int, *layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def resnet8() -> nn.Module:
    """MLPerf Tiny's picture classifier."""
    halving = [BasicBlock(c, 2 * c, 2, nn.Conv2d(c, 2 * c, 1, 2)) for c in (16, 32)]
    return classifier(64, Conv2dNormActivation(1, 16), BasicBlock(16, 16), *halving)


def mobilenet() -> nn.Module:
    """Seven of MobileNetV2's blocks, sized for 28 by 28 pixels."""
    widths = [16, 16, 24, 24, 32, 32, 48, 48]
    strides = [1, 2, 1, 1, 1, 2, 1]
    blocks = [
        InvertedResidual(widths[i], widths[i + 1], stride, 4 if i else 1)
        for i, stride in enumerate(strides)
    ]
    stem = Conv2dNormActivation(1, 16, stride=2, activation_layer=nn.ReLU6)
    top = Conv2dNormActivation(48, 192, 1, activation_layer=nn.ReLU6)
    return classifier(192, stem, *blocks, top)


@dataclass
class Network:
    name: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    batch: int
    steps: int  # enough for a steady median
    goal: float  # times as fast as torchao, on a CPU with VNNI and bf16
    calibration_samples: int = 0

    def example(self) -> Tensor:
        return torch.rand(self.batch, *self.shape)

    def as_onnx(self, folder: Path) -> Path:
        """Exports on the first call. Without constant folding, the BatchNorms stay."""
        path = folder / f"{self.name}.onnx"
        if not path.exists():
            torch.manual_seed(0)
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                torch.onnx.export(
                    self.make().eval(),
                    (self.example()[:1],),
                    path,
                    dynamo=False,
                    do_constant_folding=False,
                    input_names=["x"],
                    dynamic_axes={"x": {0: "batch"}},
                )
        return path


NETWORKS = {
    network.name: network
    for network in [
        Network("resnet8", resnet8, (1, 28, 28), 64, 100, 3.5, calibration_samples=512),
        Network("mobilenet", mobilenet, (1, 28, 28), 64, 100, 4),
        Network("resnet18", models.resnet18, (3, 224, 224), 16, 6, 2.5, calibration_samples=128),
        Network("mobilenet_v2", models.mobilenet_v2, (3, 224, 224), 16, 6, 5),
    ]
}


def chain(count: int) -> onnx.ModelProto:
    """`count` nodes on four channels of 4 by 4: conv, BatchNorm and ReLU in turn."""
    nodes, constants = [], []
    for i in range(count // 3):
        values = {f"w{i}": np.eye(4).reshape(4, 4, 1, 1)}
        values |= {f"{name}{i}": np.ones(4) for name in ("gamma", "beta", "mean", "variance")}
        constants += [numpy_helper.from_array(v.astype(np.float32), k) for k, v in values.items()]
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"]),
            helper.make_node("BatchNormalization", [f"c{i}", *list(values)[1:]], [f"n{i}"]),
            helper.make_node("Relu", [f"n{i}"], [f"x{i + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", 4, 4, 4])
        for i in (0, count // 3)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

"""The networks that speed.py and gpu.py time. Their weights are random, which changes no timing."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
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


class Block(nn.Module):
    """A transformer's layer with heads of 64, and its norms before or after its two halves."""

    def __init__(self, width: int, norms_first: bool) -> None:
        super().__init__()
        self.heads, self.norms_first = width // 64, norms_first
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = (
            layer(x).reshape(-1, x.shape[1], self.heads, 64).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        return cast(Tensor, self.out(mixed.transpose(1, 2).flatten(2)))

    def forward(self, x: Tensor) -> Tensor:
        halves: list[Callable[[Tensor], Tensor]] = [self.attend, self.mlp]
        for norm, half in zip(self.norms, halves, strict=True):
            x = x + half(norm(x)) if self.norms_first else norm(x + half(x))
        return x


class Encoder(nn.Module):
    """A classifier with BERT's layers or, without `words`, with ViT's on patches of 16 pixels."""

    def __init__(self, width: int, depth: int, tokens: int, words: int = 0) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width) if words else nn.Conv2d(3, width, 16, 16)
        self.places = nn.Parameter(torch.randn(1, tokens, width))
        self.blocks = nn.Sequential(*(Block(width, norms_first=not words) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        if x.dim() == 4:
            x = x.flatten(2).transpose(1, 2)
        return cast(Tensor, self.head(self.blocks(x + self.places)[:, 0]))


@dataclass
class Network:
    name: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    batch: int
    steps: int  # enough for a steady median
    calibration_samples: int = 0
    words: int = 0  # if it reads tokens

    def samples(self, count: int) -> NDArray[Any]:
        random, shape = np.random.default_rng(0), (count, *self.shape)
        return (
            random.integers(0, self.words, shape)
            if self.words
            else random.random(shape, np.float32)
        )

    def example(self) -> Tensor:
        return torch.from_numpy(self.samples(self.batch))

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
        Network("resnet8", resnet8, (1, 28, 28), 64, 100, calibration_samples=512),
        Network("mobilenet", mobilenet, (1, 28, 28), 64, 100),
        Network("resnet18", models.resnet18, (3, 224, 224), 16, 6, calibration_samples=128),
        Network("mobilenet_v2", models.mobilenet_v2, (3, 224, 224), 16, 6),
    ]
}

# The first is BERT-Mini's size, and the others are the sizes that they are named for.
TRANSFORMERS = {
    network.name: network
    for network in [
        Network("bert_mini", partial(Encoder, 256, 4, 128, 30522), (128,), 8, 20, words=30522),
        Network("distilbert", partial(Encoder, 768, 6, 128, 30522), (128,), 8, 6, words=30522),
        Network("vit_b", partial(Encoder, 768, 12, 196), (3, 224, 224), 4, 6),
    ]
}

GPU_NETWORKS = {
    network.name: replace(network, batch=32 if network.name == "vit_b" else 64, steps=100)
    for network in [
        *NETWORKS.values(),
        Network("resnet50", models.resnet50, (3, 224, 224), 64, 100),
        TRANSFORMERS["vit_b"],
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

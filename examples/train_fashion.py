"""Trains fashion.onnx, the small float classifier that the demo quantizes.

Needs torch, onnx and Debian's dataset-fashion-mnist (Fashion-MNIST is by Zalando Research, under
the MIT licence). The model takes [batch, 1, 28, 28] pixels from 0 to 1, and gives ten scores.
"""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 4
BATCH = 128


def read_idx(name: str, header: int) -> torch.Tensor:
    content = gzip.decompress((DATA / name).read_bytes())
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())


def read_split(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images / 255, read_idx(f"{split}-labels-idx1-ubyte.gz", 8).long()


def unit(before: int, after: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after), nn.ReLU())


def separable(before: int, after: int, stride: int) -> nn.Module:
    return nn.Sequential(unit(before, before, 3, stride, groups=before), unit(before, after, 1))


def make_model() -> nn.Module:
    return nn.Sequential(
        unit(1, 16, 3, stride=2),
        separable(16, 32, stride=2),
        separable(32, 48, stride=1),
        separable(48, 96, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(96, 10),
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    steps = len(images) // BATCH
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images))[: steps * BATCH].reshape(steps, BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images[rows]), labels[rows]))
            optimizer.step()
            schedule.step()


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    torch.onnx.export(
        model,
        (example,),
        path,
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        do_constant_folding=False,  # keeps the BatchNorms, so that they can train
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    torch.manual_seed(0)
    model = make_model()
    train(model, *read_split("train"))
    model.eval()
    images, labels = read_split("t10k")
    with torch.no_grad():
        right = model(images).argmax(1) == labels
    print(f"test accuracy {right.float().mean():.2%}")
    export(model, images[:1], Path(__file__).with_name("fashion.onnx"))


if __name__ == "__main__":
    main()

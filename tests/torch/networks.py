"""Small networks with what edge models are made of."""

import torch
import torch.nn.functional as F
from torch import nn


def block(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation(inplace=True))


class Classifier(nn.Module):
    """Residual, depthwise and concatenated branches, both pools, and a head with dropout."""

    shape = 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem = block(3, 8, stride=2)
        self.depthwise = block(8, 8, groups=8, activation=nn.ReLU6)
        self.project = nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8, 1e-3, momentum=0.3))
        self.narrow, self.wide = block(8, 8, 1), block(8, 8)
        self.head = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Dropout(0), nn.Linear(16, 5))

    def forward(self, image):
        x = self.stem(image)
        x = F.max_pool2d(F.relu(x + self.project(self.depthwise(x))), 2)
        x = torch.cat([self.narrow(x), self.wide(x)], 1)
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


class UNet(nn.Module):
    shape = 3, 16, 16

    def __init__(self):
        super().__init__()
        self.top, self.middle, self.bottom = block(3, 8), block(8, 8), block(8, 16)
        self.up = nn.ConvTranspose2d(16, 8, 2, 2)
        self.merge, self.out = block(16, 8), nn.Conv2d(16, 2, 1)

    def forward(self, image):
        top = self.top(image)
        middle = self.middle(F.max_pool2d(top, 2))
        x = self.up(self.bottom(F.max_pool2d(middle, 2)))
        x = F.interpolate(self.merge(torch.cat([x, middle], 1)), scale_factor=2, mode="bilinear")
        return self.out(torch.cat([x, top], 1))


class Tcn(nn.Module):
    """Causal: each convolution pads both ends, and the future is cut off before its BatchNorm."""

    shape = 8, 20

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(8, 8, 3, padding=2 * d, dilation=d) for d in (1, 2))
        self.norms = nn.ModuleList([nn.BatchNorm1d(8), nn.BatchNorm1d(8, affine=False)])
        self.head = nn.Linear(8, 5)

    def forward(self, signal):
        x = signal
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + norm(conv(x)[:, :, : -conv.padding[0]].contiguous()).relu_()
        return self.head(x.mean(2))


class Gated(nn.Module):
    """Squeeze and excitation, with the activations of MobileNetV3 and EfficientNet."""

    shape = 3, 12, 12
    gate = staticmethod(torch.sigmoid)

    def __init__(self):
        super().__init__()
        self.stem = block(3, 8, activation=nn.Hardswish)
        self.squeeze, self.excite = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)
        self.last = block(8, 8, stride=2, activation=nn.SiLU)
        self.head = nn.Linear(72, 5)

    def forward(self, image):
        x = self.stem(image)
        x = x * self.gate(self.excite(self.squeeze(x.mean((2, 3), keepdim=True)).relu()))
        return self.head(F.avg_pool2d(self.last(x), 2).flatten(1)).softmax(1)


class HardGated(Gated):
    gate = staticmethod(F.hardsigmoid)


class DsCnn(nn.Module):
    """The keyword spotter of MLPerf Tiny, narrower, on frames of MFCCs."""

    shape = 49, 10

    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(1, 8, (10, 4), 2, (5, 1)), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0)
        separable = block(8, 8, groups=8), block(8, 8, 1)
        self.body = nn.Sequential(*stem, *separable, nn.AvgPool2d((25, 5)))
        self.head = nn.Linear(8, 12)

    def forward(self, frames):
        return self.head(self.body(frames.unsqueeze(1)).view(frames.size(0), -1))


def with_samples(kind, count=32):
    """Samples differ in level and contrast, so that pooled features differ too."""
    trailing = (1,) * (len(kind.shape) - 1)
    offsets, gains = torch.randn(2, count, kind.shape[0], *trailing)
    return kind(), torch.randn(count, *kind.shape) * gains + offsets

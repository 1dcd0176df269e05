"""Whole networks: float outputs, and a few training steps, against PyTorch's."""

import copy
import math

import networks
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from programs import QUICK, assert_close, export, in_quantry, in_torch, named, save, warmed

from support.command import quantry, sqnr_db


def in_form(net, x, form):
    """`form` may say "training", "dynamic" and "decomposed"."""
    source = copy.deepcopy(net).train("training" in form)
    program = export(source, [x[:2]], (0,) if "dynamic" in form else ())
    return program.run_decompositions() if "decomposed" in form else program


def torchvision_net(name, **options):
    x = torch.randn(8, 3, 64, 64) + torch.randn(8, 3, 1, 1)
    return warmed(torchvision.models.get_model(name, num_classes=5, **options), x), x


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("resnet18", "dynamic"),
        ("mobilenet_v2", "training"),
        ("mobilenet_v3_small", "decomposed"),
        ("efficientnet_b0", "training"),  # with stochastic depth
        ("shufflenet_v2_x0_5", "dynamic"),
        ("squeezenet1_1", "training, dynamic, decomposed"),
        ("densenet121", "eval"),
    ],
)
def test_torchvision_outputs_match(name, form, tmp_path):
    net, x = torchvision_net(name)
    program = in_form(net, x, form)
    got = in_quantry(save(program, tmp_path / "net.pt2"), named(program, [x]))
    assert_close(got, in_torch(net, [x]), 1e-3)


def trained_in_torch(net, x, labels, steps, rate):
    net = copy.deepcopy(net).train()
    optimizer = torch.optim.SGD(net.parameters(), rate, momentum=0.9)
    for step, (rows, wanted) in enumerate(zip(x.chunk(steps), labels.chunk(steps), strict=True)):
        optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.zero_grad()
        y = net(rows)
        (F.mse_loss if wanted.is_floating_point() else F.cross_entropy)(y, wanted).backward()
        optimizer.step()
    return net.eval()


def trained_in_quantry(program, x, labels, steps, rate, folder):
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", labels.numpy())
    (folder / "float.yaml").write_text("version: 1\nrules:\n  - float: true\n")
    quantry(
        *("qat", save(program, folder / "net.pt2"), "-o", folder / "trained.pt2", *QUICK),
        *(
            "--data",
            folder / "x.npy",
            "--labels",
            folder / "y.npy",
            "--recipe",
            folder / "float.yaml",
        ),
        *("--loss", "mse" if labels.is_floating_point() else "ce", "--optimizer", "sgd"),
        *("--lr", rate, "--steps", steps, "--batch", len(x) // steps, "--precision", "f32"),
        *("--bn", "train", "--keep", "last", "--no-shuffle"),
    )
    return in_quantry(folder / "trained.pt2", named(program, [x]))[0]


def check_training(net, x, form, steps, rate, folder):
    """What training changed in the outputs is compared, since the rest would hide a mistake."""
    [before] = in_torch(net, [x])
    gives_logits = before.ndim == 2 and before.min() < 0
    labels = torch.arange(len(x)) % 5 if gives_logits else torch.randn(before.shape)
    program = in_form(net, x, form)
    x_later = x * 1.5 + 0.5  # so that the running statistics have somewhere to go
    [before] = in_torch(net, [x_later])
    for each in 0, rate:  # the statistics alone, and then the gradients on top of them
        [want] = in_torch(trained_in_torch(net, x_later, labels, steps, each), [x_later])
        got = trained_in_quantry(program, x_later, labels, steps, each, folder).reshape(want.shape)
        assert sqnr_db(want - before, got - before) > 40, f"at rate {each}"
        before = want


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        (networks.Classifier, "training, dynamic"),
        (networks.Classifier, "training, dynamic, decomposed"),
        (networks.UNet, "dynamic"),
        (networks.Tcn, "training"),
        (networks.Gated, "decomposed"),
    ],
)
def test_training_follows_pytorch(kind, form, tmp_path):
    net, x = networks.with_samples(kind)
    check_training(warmed(net, x), x, form, 4, 0.05, tmp_path)


def test_training_a_torchvision_model_follows_pytorch(tmp_path):
    net, x = torchvision_net("mobilenet_v3_small", dropout=0)
    check_training(net, x, "training", 2, 1e-4, tmp_path)

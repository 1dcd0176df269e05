"""The Python module with torch's objects: modules, programs, loaders and autograd."""

import copy
import weakref

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from api.staging import code_blocks, import_quantry, write_example_data
from support.command import sqnr_db

quantry = import_quantry()
QUIET = {"progress": False, "threads": 1}


def classifier():
    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.boxes, self.scores = nn.Linear(8, 32), nn.Linear(32, 2), nn.Linear(32, 1)

    def forward(self, x, *, offset):
        features = self.body(x + offset).relu()
        return {"boxes": self.boxes(features), "scores": [self.scores(features)]}


def test_a_module_and_a_loader_give_a_quantized_program():
    model, x = classifier(), torch.rand(64, 3, 8, 8)
    model[3].eval()
    modes, state = [m.training for m in model.modules()], copy.deepcopy(model.state_dict())
    want = copy.deepcopy(model).eval()(x).detach()
    loader = DataLoader(TensorDataset(x, want.argmax(1)), batch_size=10)

    result = quantry.ptq(
        model, loader, eval=loader, example_inputs=x[:2], target="xnnpack", **QUIET
    )
    program = result.exported_program()
    assert result.float_accuracy == 1 and "dequantize_per_channel" in str(program.graph)
    measured = sqnr_db(want, program.module()(x).detach().numpy())
    assert measured > 25 and measured == pytest.approx(result.sqnr_db, abs=1)
    assert [m.training for m in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state)


def test_a_module_is_exported_for_one_sample_of_its_data():
    model, pixels = classifier().eval(), torch.randint(256, (32, 3, 8, 8), dtype=torch.uint8)
    want = model(pixels / 255).detach()
    pairs = TensorDataset(pixels, want.argmax(1))
    dictionaries = ({"image": x, "label": y} for x, y in DataLoader(pairs, 8))
    for data in (pairs, DataLoader(pairs, 8), dictionaries):
        result = quantry.ptq(model, data, scale=1 / 255, target="xnnpack", **QUIET)
        assert result.float_accuracy == 1 and result.details["inputs"][0]["shape"] == "[1, 3, 8, 8]"
    assert str(result).startswith("Sequential for xnnpack") and "conv2d in 0" in str(result)


@pytest.mark.parametrize("sizing", [{"resize": 12, "crop": 8}, {"resize": (8, 8)}])
def test_a_module_is_exported_for_the_size_that_its_pictures_get(tmp_path, sizing):
    for index, size in enumerate([(20, 30), (17, 13)]):
        Image.new("RGB", size, (9, 99, 199)).save(tmp_path / f"{index}.png")
    model = classifier().eval()
    (got,) = quantry.run(model, tmp_path, scale=1 / 255, **sizing).values()
    pictures = torch.tensor([9, 99, 199]).view(1, 3, 1, 1).expand(2, 3, 8, 8) / 255
    assert sqnr_db(model(pictures).detach(), got) > 100


def test_the_keys_of_a_batch_are_a_modules_keywords():
    model, batch = Detector(), {"offset": torch.rand(8, 8), "x": torch.rand(8, 8), "id": range(8)}
    boxes, _ = quantry.run(model, [batch]).values()
    assert sqnr_db(model(batch["x"], offset=batch["offset"])["boxes"].detach(), boxes) > 100


def test_a_module_needs_examples_where_its_data_gives_none():
    with pytest.raises(quantry.InputError, match="needs example_inputs"):
        quantry.inspect(classifier())
    with pytest.raises(quantry.InputError, match=r"\[1, 8, 8, 3\].* give example_inputs"):
        quantry.ptq(classifier(), torch.rand(4, 8, 8, 3))


def test_the_module_of_a_program_and_examples_from_numpy_serve_too():
    x = torch.rand(4, 3, 8, 8)
    module = torch.export.export(classifier().eval(), (x,)).module()
    (got,) = quantry.run(module, x, example_inputs=x.numpy()).values()
    assert sqnr_db(module(x).detach(), got) > 100


def test_calibration_sees_every_class_of_a_loader_that_does_not_shuffle():
    x, classes = torch.rand(400, 3, 8, 8), torch.arange(400) // 100
    model = classifier().eval()
    model[-1].bias.data[3] = 100
    for dataset in (TensorDataset(x, classes), list(zip(x, classes, strict=True))):
        loader = DataLoader(dataset, batch_size=10)
        assert quantry.ptq(model, loader, samples=40, **QUIET).float_accuracy == 0.25
    with pytest.raises(quantry.InputError, match="a loader that shuffles"):
        quantry.ptq(model, DataLoader(x, 10, shuffle=True), labels=classes)


def test_autograd_trains_a_program_with_keywords_and_nested_outputs():
    model = Detector()
    x, offset = torch.rand(64, 8), torch.rand(64, 8)
    program = torch.export.export(model, (x[:16],), {"offset": offset[:16]})
    trainer = quantry.prepare(program, (x, offset), optimizer="adamw", lr=3e-3, steps=300, **QUIET)
    boxes = model(x, offset=offset)["boxes"].detach()
    wanted = boxes.flip(1)  # a new task, inside the calibrated range
    assert sqnr_db(wanted, boxes.numpy()) < 5
    for _ in range(300):
        nn.functional.smooth_l1_loss(trainer(x, offset=offset)["boxes"], wanted).backward()
        trainer.step()
    got = trainer.convert().exported_program().module()(x[:16], offset=offset[:16])
    assert sqnr_db(wanted[:16], got["boxes"].detach().numpy()) > 15
    assert got["scores"][0].shape == (16, 1)


def test_the_outputs_of_an_earlier_pass_cannot_be_trained_on():
    x = torch.rand(8, 3, 8, 8)
    trainer = quantry.prepare(classifier(), x, example_inputs=(x,), **QUIET)
    stale = trainer(x)
    trainer(x)
    with pytest.raises(quantry.InputError, match="latest forward pass"):
        stale.sum().backward()


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_with_torch_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    write_example_data(tmp_path)
    quantry.convert(classifier(), example_inputs=torch.rand(2, 3, 16, 16), output="net.onnx")
    blocks = [block for block in code_blocks(page, "python") if "import torch" in block]
    for block in blocks:
        exec(block, {})
    assert blocks or page == "README.md"


def test_a_trainers_outputs_are_freed_with_their_last_reference():
    """On a GPU, waiting for the garbage collector would fill the memory."""
    x = torch.rand(8, 4)
    trainer = quantry.prepare(nn.Linear(4, 2), x, progress=False)
    y = trainer(x)
    y.sum().backward()
    alive = weakref.ref(y)
    del y
    assert alive() is None

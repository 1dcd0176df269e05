"""ExecuTorch's backends take what Quantry writes for them. docs/pytorch.md reports this."""

import re
import subprocess
from functools import cache

import pytest
import torch
from networks import Classifier, DsCnn, Gated, HardGated, Tcn, UNet, with_samples
from programs import export, quantize, warmed

from api.staging import import_quantry
from support.command import COMMAND, ROOT

quantry = import_quantry()

# Integer kernels round otherwise than a simulation in float, by a step here and there.
ALIKE_DB = 30


@cache
def exported(kind):
    net, x = with_samples(kind)
    return export(warmed(net, x), [x[:1]], ()), x


def verified(kind, folder, target, *options):
    program, x = exported(kind)
    path = quantize(program, [x], folder, "--target", target, *options)
    return quantry.verify(path, folder / "data.npz", target=target, samples=8, progress=False)


@pytest.mark.parametrize(
    ("kind", "target", "bits"),
    [
        *((kind, "xnnpack", "w8a8") for kind in (Classifier, UNet, Tcn, HardGated)),
        (Classifier, "ethos-u55", "w8a8"),
        (Tcn, "ethos-u65", "w8a16"),
        (UNet, "ethos-u85", "w4a8"),
    ],
)
def test_a_backend_takes_everything_and_computes_the_same(kind, target, bits, tmp_path):
    found = verified(kind, tmp_path, target, "--bits", bits)
    assert [left for left in found.left_on_cpu if not left.op.startswith("XNN")] == []
    assert found.match_db > ALIKE_DB


@pytest.mark.parametrize(
    ("kind", "target", "bits"),
    [
        (Classifier, "neutron-c", "w8a8"),
        (Tcn, "neutron-c", "w8a8"),
        (Classifier, "qnn-htp", "w8a8"),
        (Gated, "qnn-htp", "w4a16"),
    ],
)
def test_a_backend_compiles_everything(kind, target, bits, tmp_path):
    assert verified(kind, tmp_path, target, "--bits", bits).left_on_cpu == []


@pytest.mark.parametrize("kind", [Classifier, UNet, Gated])
def test_cortex_m_has_a_kernel_for_every_layer_and_computes_the_same(kind, tmp_path):
    found = verified(kind, tmp_path, "cortex-m")
    others = [left.op for left in found.left_on_cpu]
    assert all(re.search("cat|view|clamp|clone|upsample", name) for name in others), others
    assert found.match_db > ALIKE_DB


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = torch.nn.Embedding(2048, 64), torch.nn.Linear(64, 64)

    def forward(self, ids):
        return torch.nn.functional.linear(self.mix(self.table(ids)), self.table.weight)


@pytest.mark.parametrize(("target", "bits"), [("xnnpack", "w8a8"), ("qnn-htp", "w4a16")])
def test_a_tied_table_is_stored_once(target, bits, tmp_path):
    torch.manual_seed(0)
    x = torch.randint(0, 2048, (16, 4))
    program = export(Tied().eval(), [x[:1]], ())
    path = quantize(program, [x], tmp_path, "--target", target, "--bits", bits)
    stored = [t for t in torch.export.load(path).state_dict.values() if t.numel() == 2048 * 64]
    assert {(t.dtype, t.data_ptr()) for t in stored} == {(torch.int8, stored[0].data_ptr())}
    quantry.convert(path, output=tmp_path / "again.pt2")
    assert (tmp_path / "again.pt2").stat().st_size < 2 * 2048 * 64
    found = quantry.verify(path, tmp_path / "data.npz", target=target, samples=4, progress=False)
    if target == "xnnpack":
        assert found.match_db > ALIKE_DB
    else:
        assert found.left_on_cpu == []


def test_a_quantized_program_converts_to_a_file_that_vela_takes_whole(tmp_path):
    program, x = exported(DsCnn)
    path, flat = quantize(program, [x], tmp_path, "--target", "ethos-u55"), tmp_path / "kws.tflite"
    assert not quantry.convert(path, output=flat).warnings
    found = quantry.verify(flat, x[:8], target="ethos-u55", against=path, progress=False)
    assert found.left_on_cpu == []
    assert found.device_sqnr_db > ALIKE_DB


def test_the_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(COMMAND.parent), prepend=":")
    net, x = with_samples(Classifier, 64)
    scope = {"model": warmed(net, x), "images": x, "labels": torch.arange(len(x)) % 5}
    guide = (ROOT / "docs/pytorch.md").read_text()
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", guide, re.DOTALL):
        if language == "sh":
            subprocess.run(["bash", "-e", "-c", block], check=True)
        else:
            exec(block, scope)
    assert "aten" not in scope["lowered"].exported_program().graph_module.code
    assert (tmp_path / "model.pte").stat().st_size > 0

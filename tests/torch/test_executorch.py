"""ExecuTorch's backends take what Quantry writes for them. docs/pytorch.md reports this."""

import re
import subprocess
import sys
from functools import cache

import backends
import pytest
import torch
from networks import Classifier, DsCnn, Gated, HardGated, Tcn, UNet, with_samples
from programs import export, in_quantry, named, quantize, warmed

from support.command import COMMAND, ROOT, quantry, sqnr_db

# Integer kernels round otherwise than a simulation in float, by a step here and there.
ALIKE_DB = 30


@cache
def exported(kind):
    net, x = with_samples(kind)
    return export(warmed(net, x), [x[:1]], ()), x


def quantized(kind, folder, target, *options):
    """The loaded file, a few samples, and what `quantry run` gives for them."""
    program, x = exported(kind)
    path = quantize(program, [x], folder, "--target", target, *options)
    return torch.export.load(path), x[:8], in_quantry(path, named(program, [x[:8]]))[0]


def assert_one_delegate(edge):
    assert backends.left_on_cpu(edge) == []
    assert backends.operators(edge).count("executorch_call_delegate") == 1


@pytest.mark.parametrize("kind", [Classifier, UNet, Tcn, HardGated])
def test_xnnpack_takes_everything_and_computes_the_same(kind, tmp_path):
    program, x, want = quantized(kind, tmp_path, "xnnpack")
    edge = backends.xnnpack(program)
    assert_one_delegate(edge)
    assert sqnr_db(want, backends.run_pte(edge, x)) > ALIKE_DB


@pytest.mark.parametrize(
    ("kind", "chip", "bits"),
    [(Classifier, "u55-128", "w8a8"), (Tcn, "u65-256", "w8a16"), (UNet, "u85-128", "w4a8")],
)
def test_vela_compiles_everything_and_tosa_computes_the_same(kind, chip, bits, tmp_path):
    program, x, want = quantized(kind, tmp_path, f"ethos-{chip[:3]}", "--bits", bits)
    assert_one_delegate(backends.ethos_u(program, f"ethos-{chip}"))
    assert sqnr_db(want, backends.run_tosa(torch.export.load(tmp_path / "q.pt2"), x)) > ALIKE_DB


def test_a_quantized_program_converts_to_a_file_that_vela_takes_whole(tmp_path):
    program, x, want = quantized(DsCnn, tmp_path, "ethos-u55")
    flat = tmp_path / "kws.tflite"
    assert not quantry("convert", tmp_path / "q.pt2", "-o", flat)["warnings"]
    assert sqnr_db(want, in_quantry(flat, named(program, [x]))[0]) > ALIKE_DB
    vela = [sys.executable, "-m", "ethosu.vela", "--accelerator-config=ethos-u55-128", flat]
    assert "CPU operators = 0 " in subprocess.check_output(vela, cwd=tmp_path, text=True)


@pytest.mark.parametrize("kind", [Classifier, UNet, Gated])
def test_cortex_m_has_a_kernel_for_every_layer_and_computes_the_same(kind, tmp_path):
    program, x, want = quantized(kind, tmp_path, "cortex-m")
    edge = backends.cortex_m(program)
    others = [name for name in backends.left_on_cpu(edge) if not name.startswith("cortex_m")]
    assert all(re.search("cat|view|clamp|clone|upsample", name) for name in others), others
    got = backends.run_module(edge, x.to(memory_format=torch.channels_last))
    assert sqnr_db(want, got) > ALIKE_DB


@pytest.mark.parametrize("kind", [Classifier, Tcn])
def test_neutron_recognises_every_cluster(kind, tmp_path):
    assert_one_delegate(backends.neutron(quantized(kind, tmp_path, "neutron-c")[0]))


@pytest.mark.parametrize(("kind", "bits"), [(Classifier, "w8a8"), (Gated, "w4a16")])
def test_qnn_compiles_everything(kind, bits, tmp_path):
    assert_one_delegate(backends.qnn(quantized(kind, tmp_path, "qnn-htp", "--bits", bits)[0]))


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
    assert backends.left_on_cpu(scope["lowered"]) == []
    assert (tmp_path / "model.pte").stat().st_size > 0

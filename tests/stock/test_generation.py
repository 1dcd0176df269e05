"""Prefill and decode graphs generate on each vendor's own tool what they do in Quantry."""

import importlib

import numpy as np
import pytest
import torch

from api.staging import import_quantry
from stock.architectures import TOKENS, VOCABULARY, WithPast, build
from support.command import sqnr_db

quantry = import_quantry()
PROMPT, PAST = 4, TOKENS


def feed(ids, position, cache):
    """The cache has the latest tokens last, and its places that are not yet filled are masked."""
    count = len(ids)
    mask = np.arange(PAST + count) >= PAST - position
    positions = np.arange(position, position + count)
    return [np.array([ids]), mask[None].astype(np.int64), positions[None], *cache]


def generate(run, paths, steps=4):
    ids, position, logits = list(range(1, PROMPT + 1)), 0, []
    cache = [np.zeros((1, 2, PAST, 16), np.float32)] * 4
    for step in range(steps):
        new = ids[position:]
        scores, *cache = run(paths[step > 0], feed(new, position, cache))
        cache = [x[:, :, len(new) :] for x in cache]
        position = len(ids)
        logits.append(scores[0, -1])
        ids.append(int(logits[-1].argmax()))
    return ids, np.array(logits)


@pytest.mark.parametrize(
    ("target", "bits", "suffix", "tool"),
    [
        ("qnn-htp", "w4a16", ".onnx", "htp"),
        pytest.param("xnnpack", "w4a8", ".pt2", "edge_xnnpack", marks=pytest.mark.sweep),
    ],
)
def test_the_device_generates_the_same_tokens(tmp_path, target, bits, suffix, tool):
    net, also = build("llama")[0].net, {}
    for name, count in ("prefill", PROMPT), ("decode", 1):
        example = feed([1] * count, 0, np.zeros((4, 1, 2, PAST, 16), np.float32))
        program = torch.export.export(WithPast(net), tuple(map(torch.tensor, example)))
        torch.export.save(program, tmp_path / f"{name}.pt2")
        also[tmp_path / f"{name}.pt2"] = tmp_path / f"{name}.q{suffix}"
    options = {"target": target, "bits": bits, "block_size": 32, "progress": False}
    (tmp_path / "rotated.yaml").write_text("version: 1\nrotation: true\n")
    ids = torch.randint(VOCABULARY, (32, TOKENS))
    result = quantry.ptq(net, ids, also=also, recipe=tmp_path / "rotated.yaml", **options)
    assert result.sqnr_db > 12
    assert all(node.placement == "npu" for node in result.nodes if node.op == "linear")
    judge = importlib.import_module(f"quantry._verify.{tool}")

    def in_quantry(path, inputs):
        return list(quantry.run(path, tuple(inputs), progress=False).values())

    def on_device(path, inputs):
        names = [port["name"] for port in quantry.inspect(path).details["inputs"]]
        outcome = judge.run(path, target, [dict(zip(names, inputs, strict=True))])
        assert not [node for node in outcome.left_on_cpu if "linear" in node.name]
        return outcome.outputs[0]

    (ours, want), (theirs, got) = (
        generate(run, [*also.values()]) for run in (in_quantry, on_device)
    )
    assert ours == theirs and sqnr_db(want, got) > 30


def test_executorch_dequantizes_only_the_rows_that_it_looks_up(tmp_path):
    net = torch.nn.Sequential(torch.nn.Embedding(50, 32), torch.nn.Linear(32, 8))
    ids, path = torch.randint(50, (32, 6)), tmp_path / "q.pt2"
    result = quantry.ptq(net, ids, target="xnnpack", output=path, progress=False)
    found = result.verify()
    assert found.match_db > 30 and found.sqnr_db == pytest.approx(result.sqnr_db, abs=1)
    results = [node.meta.get("val") for node in torch.export.load(path).graph.nodes]
    assert [y.dtype for y in results if getattr(y, "shape", ()) == (50, 32)] == [torch.int8]

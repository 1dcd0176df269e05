"""The program around the operators: its call, its storages, its modules, and what is refused."""

import json
import zipfile
from collections import namedtuple

import networks
import numpy as np
import pytest
import torch
from programs import (
    DYNAMIC,
    QUICK,
    Lambda,
    assert_close,
    export,
    in_quantry,
    in_torch,
    named,
    quantize,
    save,
    warmed,
)
from torch import nn
from torch.utils import _pytree

from support.command import predict, quantry, refusal, sqnr_db

Boxes = namedtuple("Boxes", ["corners", "scores"])
_pytree._register_namedtuple(Boxes, serialized_type_name="tests.Boxes")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(7, 4), nn.Linear(4, 4)

    def forward(self, pair, gain, unused, *, ids, mode):
        y = self.mix(pair["left"] * gain - pair["right"]) + self.embed(ids)
        return {"boxes": Boxes(y.relu(), [y.sigmoid(), None]), mode: (y, y, 3)}


def test_the_call_signature_survives(tmp_path):
    def call(rows):
        left, right, unused = torch.randn(3, rows, 4)
        pair = {"left": left, "right": right}
        return (pair, 2.5, unused), {"ids": torch.randint(7, (rows,)), "mode": "raw"}

    net, (args, kwargs) = Nested(), call(64)
    rows = {0: torch.export.Dim("rows", max=99)}
    shapes = {"left": rows, "right": rows}, None, rows, rows, None
    program = torch.export.export(net, args, kwargs, dynamic_shapes=shapes)
    arrays = {"pair_left": args[0]["left"], "pair_right": args[0]["right"], "unused": args[2]}
    np.savez(tmp_path / "x.npz", **arrays, ids=kwargs["ids"])
    source, output = save(program, tmp_path / "net.pt2"), tmp_path / "q.pt2"
    quantry("ptq", source, "--data", tmp_path / "x.npz", "-o", output, *QUICK)

    quantized = torch.export.load(output)
    assert quantized.call_spec == program.call_spec
    assert quantized.graph_signature.user_inputs == program.graph_signature.user_inputs
    assert str(quantized.range_constraints) == str(program.range_constraints)
    args, kwargs = _pytree.tree_map_only(torch.Tensor, lambda x: x[:5], (args, kwargs))
    got, want = quantized.module()(*args, **kwargs), net(*args, **kwargs)
    assert got["boxes"].scores[1] is None and got["raw"][2] == 3
    assert sqnr_db(want["boxes"].corners.detach(), got["boxes"].corners.numpy()) > 25


def test_derived_sizes_stay_dynamic(tmp_path):
    net, x = networks.with_samples(networks.UNet, 4)
    sizes = {0: DYNAMIC} | {axis: 4 * torch.export.Dim(f"k{axis}", min=2, max=9) for axis in (2, 3)}
    program = torch.export.export(warmed(net, x), (x,), dynamic_shapes=(sizes,))
    quantized = torch.export.load(quantize(program, [x], tmp_path))
    other = x.repeat(1, 1, 2, 1)[:3, :, :28, :12]
    assert sqnr_db(in_torch(net, [other])[0], in_torch(quantized.module(), [other])[0]) > 20
    quantized.run_decompositions()  # traces it again, from the recorded sizes


def test_strided_shared_and_narrow_storages(tmp_path):
    store = torch.randn(9, 12)
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    members = {
        "first": first,
        "second": second,
        "conv": nn.Conv2d(4, 3, 2).to(memory_format=torch.channels_last),
        "offset": nn.Parameter(store[2:6, 3:11:2]),
        "flipped": nn.Parameter(store.t()[:4, :4]),
        "spread": store[0, :4].expand(4, 4),
        "coarse": torch.randn(4).bfloat16(),
        "halved": torch.randn(4).half(),
        "mask": torch.tensor([True, False, True, True]),
    }

    def forward(m, x):
        y = m.second(m.first(x)) @ m.offset @ m.flipped + m.spread + m.coarse * m.mask + m.halved
        return m.conv(y + m.transient + torch.tensor([1.0, 2, 3, 4])), x.as_strided(
            (1, 5), (1, 7), 3
        )

    net, x = Lambda(forward, **members), torch.randn(1, 4, 4, 4)
    net.register_buffer("transient", torch.randn(4), persistent=False)
    program = export(net, [x], ())
    got = in_quantry(save(program, tmp_path / "net.pt2"), named(program, [x]))
    assert_close(got, in_torch(net, [x]))


def test_a_half_precision_model_keeps_its_types(tmp_path):
    net, x = nn.Linear(4, 3).half(), torch.randn(16, 4).half()
    quantized = torch.export.load(quantize(export(net, [x]), [x], tmp_path))
    [y] = in_torch(quantized.module(), [x])
    assert y.dtype == np.float16 and sqnr_db(in_torch(net, [x])[0], y) > 30


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """The paths of a float program and of its samples."""
    folder = tmp_path_factory.mktemp("classifier")
    net, x = networks.with_samples(networks.Classifier, 8)
    np.save(folder / "x.npy", x)
    return save(export(warmed(net, x), [x]), folder / "net.pt2"), folder / "x.npy"


def test_recipes_select_by_module_and_the_output_keeps_modules(classifier, tmp_path):
    rules = "[{modules: 'head.[0]', float: true}, {types: Sequential, ops: conv, bits: w4}]"
    (tmp_path / "recipe.yaml").write_text(f"version: 1\nrules: {rules}\n")
    job = "--data", classifier[1], "--recipe", tmp_path / "recipe.yaml", *QUICK
    quantry("ptq", classifier[0], *job, "-o", tmp_path / "q.pt2")
    limits = {}
    for node in torch.export.load(tmp_path / "q.pt2").graph.nodes:
        if str(node.target) in ("aten.conv2d.default", "aten.linear.default"):
            path, _ = list(node.meta["nn_module_stack"].values())[-1]
            limits[path] = node.args[1].args[-2] if node.args[1].args else "float"
    convs = "stem.0", "depthwise.0", "project.0", "narrow.0", "wide.0"
    assert limits == dict.fromkeys(convs, 7) | {"head.0": "float", "head.3": 127}


def repacked(source, path, change=lambda program: None, without="nothing"):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(content)
                change(program)
                content = json.dumps(program)
            if not name.endswith(without):
                new.writestr(name, content)
    return path


def test_a_deflated_archive_of_another_minor_schema_is_read(classifier, tmp_path):
    def change(program):
        program["schema_version"]["minor"] += 50
        for node in program["graph_module"]["graph"]["nodes"]:
            del node["name"]
            node["new_field"] = [1]

    data = {"image": np.load(classifier[1])}
    other = repacked(classifier[0], tmp_path / "other.pt2", change)
    np.testing.assert_equal(predict(other, data), predict(classifier[0], data))


def test_damaged_and_newer_archives_are_refused(classifier, tmp_path):
    path = tmp_path / "bad.pt2"
    content = classifier[0].read_bytes()
    for size in 3, 100, len(content) // 2, len(content) - 30:
        path.write_bytes(content[:size])
        assert "bad.pt2: the zip archive is cut" in refusal("inspect", path)
    repacked(classifier[0], path, lambda program: program["schema_version"].update(major=9))
    assert "bad.pt2: has schema version 9" in refusal("inspect", path)
    repacked(classifier[0], path, without="/weight_0")
    assert "tensor 'stem.0.weight': the archive lacks" in refusal("inspect", path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_gets_the_lines_that_export_it(zipped, tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "net.pth", _use_new_zipfile_serialization=zipped)
    message = refusal("inspect", tmp_path / "net.pth")
    advice = "\n".join(line.strip() for line in message.splitlines()[1:])
    advice = advice.replace("model.pt2", str(tmp_path / "model.pt2"))
    exec(advice, {"torch": torch, "model": nn.Linear(2, 2), "example_input": torch.ones(1, 2)})
    assert quantry("inspect", tmp_path / "model.pt2")["nodes"][0]["op"] == "linear"


def test_an_unknown_operator_is_named_with_its_module_and_can_be_cut_off(tmp_path):
    tail = nn.Sequential(nn.ReLU(), Lambda(lambda m, x: x.lgamma() + 1))
    net, x = nn.Sequential(nn.Linear(4, 4), tail), torch.randn(2, 4)
    path = save(export(net, [x]), tmp_path / "net.pt2")
    assert "net.pt2: node 'lgamma' (aten.lgamma.default in module '1.1')" in refusal(
        "inspect", path
    )
    got = predict(path, {"input": x.numpy()}, "--outputs", "relu")
    assert_close([got["relu"]], in_torch(nn.Sequential(net[0], tail[0]), [x]))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda m, x: m.norm(x), "track_running_stats=True"),
        (lambda m, x: x + torch.randn_like(x), "draws at random"),
        (lambda m, x: x[x > 0], "depends on a mask"),
        (lambda m, x: nn.functional.max_pool1d(x, 2, return_indices=True)[1], "first of its"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(function, words, tmp_path):
    net = Lambda(function, norm=nn.BatchNorm1d(4, track_running_stats=False))
    program = export(net, [torch.randn(2, 4)], ())
    assert words in refusal("inspect", save(program, tmp_path / "net.pt2"))


@pytest.mark.parametrize("functional", [False, True])
def test_a_buffer_that_changes_is_state(tmp_path, functional):
    def step(m, x):
        m.scratch.copy_(x[0])
        return m.memory.mul_(0.5).add_(m.scratch) + x

    net, x = Lambda(step, memory=torch.ones(4), scratch=torch.zeros(4)), torch.randn(6, 4)
    program = torch.export.export(net, (x[:1],))
    path = save(program.run_decompositions() if functional else program, tmp_path / "net.pt2")
    ports = quantry("inspect", path)["inputs"]
    assert [port["name"] for port in ports if port.get("variable")] == ["memory"]
    (got,) = predict(path, {ports[0]["name"]: x.numpy()}).values()
    net.memory.fill_(1)
    assert_close([got], [torch.cat([net(row[None]) for row in x]).numpy()])

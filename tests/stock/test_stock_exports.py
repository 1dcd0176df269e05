"""Stock exports are read as PyTorch runs them, and leave nothing in float on either NPU."""

import numpy as np
import pytest
import torch
import transformers

from api.staging import import_quantry
from stock.architectures import DECODERS, ENCODERS, SAMPLES, VOCABULARY, build, export
from support.builder import reference
from support.command import predict, quantry, sqnr_db
from support.litert import LiteRT

SAMPLE = "distilbert", "llama-past", "qwen3-static"
CASES = [*ENCODERS, *(name + cache for name in DECODERS for cache in ("", "-past", "-static"))]
WIDE = ["--bits", "w8a16", "--effort", "fast"]


def first(outputs):
    return next(iter(outputs.values()))


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in SAMPLE else pytest.mark.sweep) for c in CASES]
)
def test_an_export_is_read_and_written(tmp_path, case):
    export(case, tmp_path)
    want = np.load(tmp_path / f"{case}.npy")
    for source in (path.with_suffix("") for path in tmp_path.glob(f"{case}.*.npz")):
        data = dict(np.load(f"{source}.npz"))
        assert sqnr_db(want, first(predict(source, data))) > 100
        job = ["ptq", source, "--data", f"{source}.npz", *WIDE]

        quantry(*job, "--target", "ethos-u85", "-o", tmp_path / "q.tflite")
        board = LiteRT(tmp_path / "q.tflite")
        assert all(t["dtype"] != np.float32 for t in board.interpreter.get_tensor_details())
        assert sqnr_db(want, first(predict(tmp_path / "q.tflite", data))) > 25

        result = quantry(*job, "--target", "qnn-htp", "-o", tmp_path / "q.onnx")
        assert all(node["placement"] == "npu" for node in result["nodes"] if node.get("macs"))
        if not case.endswith("-static"):
            assert sqnr_db(want, first(reference(tmp_path / "q.onnx", data))) > 25


def test_a_graph_without_a_cache_fits_the_one_with_a_static_cache(tmp_path):
    net, data = build("llama-static")
    program = transformers.integrations.executorch.convert_and_export_with_cache(net)
    torch.export.save(program, tmp_path / "step.pt2")
    ids = torch.cat([data["input_ids"].T, torch.randint(VOCABULARY, (15, SAMPLES))])
    options = {"target": "ethos-u85", "bits": "w8a16", "metric": "perplexity", "progress": False}
    also = {tmp_path / "step.pt2": tmp_path / "step.tflite"}
    result = import_quantry().ptq(net, ids.tolist(), eval=ids, also=also, **options)
    assert net.config.use_cache

    with torch.no_grad():
        whole = net(ids, labels=ids, use_cache=False)
    assert result.details["metric"]["float_value"] == pytest.approx(float(whole.loss.exp()), 1e-3)
    stream = {name: x.numpy() for name, x in data.items()}
    assert sqnr_db(whole.logits[0].numpy(), first(predict(tmp_path / "step.tflite", stream))) > 25


def test_a_module_keeps_the_mask_that_its_data_has(tmp_path):
    module, data = build("distilbert")
    result = import_quantry().ptq(module.net, data, bits="w8a16", effort="fast", progress=False)
    result.save(tmp_path / "q.onnx")
    got = first(reference(tmp_path / "q.onnx", {name: x.numpy() for name, x in data.items()}))
    with torch.no_grad():
        assert sqnr_db(module(*data.values()).numpy(), got) > 25


def test_a_decoder_of_single_tokens_is_scored_by_perplexity(tmp_path):
    export("llama-static", tmp_path)
    source = tmp_path / "llama-static.pt2"
    job = ["ptq", source, "--data", f"{source}.npz", *WIDE, "-o", tmp_path / "q.onnx"]
    logits = torch.tensor(np.load(tmp_path / "llama-static.npy"))[:-1, 0]
    ids = torch.tensor(np.load(f"{source}.npz")["input_ids"])[1:, 0]
    want = float(torch.nn.functional.cross_entropy(logits, ids).exp())
    assert quantry(*job, "--metric", "perplexity")["metric"]["float_value"] == pytest.approx(
        want, 1e-3
    )

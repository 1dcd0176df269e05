"""Quantizes pretrained transformers, and scores them on data that no fit has seen.

python bench/real_data.py build/quantry MODEL FIT SCORED [--runs NAME ...]

| MODEL | FIT | SCORED |
| distilbert | SST-2's train.tsv | its dev.tsv |
| vit | a folder of pictures | a list of ImageNet pictures, a "FILE,CLASS" on each line |
| whisper | a folder of WAV files | another |
| smollm2 | WikiText-2's valid.txt | its test.txt |

It needs the environment of `make test-torch`, and takes the models from the Hugging Face hub.
"""

import argparse
import json
import subprocess
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image

Arrays = dict[str, NDArray[Any]]
Samples = tuple[Arrays, list[int] | None]


def spread(items: list[Any], count: int) -> list[Any]:
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def sentences(name: str, path: Path, count: int) -> Samples:
    rows = [line.rsplit("\t", 1) for line in path.read_text().splitlines()]
    rows = spread([row for row in rows if row[-1].isdigit()], count)
    shape = {"padding": "max_length", "truncation": True, "max_length": 48, "return_tensors": "np"}
    tokens = hf.AutoTokenizer.from_pretrained(name)([text for text, _ in rows], **shape)
    return {key: tokens[key] for key in ("input_ids", "attention_mask")}, [int(y) for _, y in rows]


def pictures(name: str, path: Path, count: int) -> Samples:
    labels = None
    if path.is_dir():
        files = spread(sorted(path.glob("*.[jJ][pP]*[gG]")), count)
    else:
        rows = spread([line.split(",") for line in path.read_text().splitlines()], count)
        files, labels = [path.parent / file for file, _ in rows], [int(y) for _, y in rows]
    images = [Image.open(file).convert("RGB") for file in files]
    return dict(hf.AutoImageProcessor.from_pretrained(name)(images, return_tensors="np")), labels


def speech(name: str, path: Path, count: int) -> Samples:
    """Clips of 16-bit mono sound, joined twenty to a sample."""
    clips = []
    for file in spread(sorted(path.glob("*.wav")), 20 * count):
        with wave.open(str(file)) as sound:
            x = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
            times = np.arange(0, len(x), sound.getframerate() / 16000)
        clips.append(np.interp(times, np.arange(len(x)), x))
    joined = [np.concatenate(clips[at : at + 20]) for at in range(0, len(clips), 20)]
    extract = hf.AutoFeatureExtractor.from_pretrained(name)
    return {"input_features": np.array(extract(joined, sampling_rate=16000).input_features)}, None


def text(name: str, path: Path, count: int) -> Samples:
    ids = hf.AutoTokenizer.from_pretrained(name)(path.read_text(), verbose=False).input_ids
    starts = np.linspace(0, len(ids) - 256, count, dtype=int)
    return {"input_ids": np.array([ids[at : at + 256] for at in starts])}, None


class Model(NamedTuple):
    name: str
    load: Callable[[str], Any]
    read: Callable[[str, Path, int], Samples]
    fitted: int
    scored: int
    runs: tuple[str, ...] = ("onnxruntime", "w8a8", "widen", "qat")


MODELS = {
    "distilbert": Model(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        hf.AutoModelForSequenceClassification.from_pretrained,
        sentences,
        128,
        872,
    ),
    "vit": Model(
        "google/vit-base-patch16-224",
        hf.AutoModelForImageClassification.from_pretrained,
        pictures,
        32,
        200,
    ),
    "whisper": Model(
        "openai/whisper-tiny",
        lambda name: hf.WhisperModel.from_pretrained(name).encoder,
        speech,
        8,
        4,
        ("onnxruntime", "w8a8", "widen"),
    ),
    "smollm2": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        lambda name: hf.AutoModelForCausalLM.from_pretrained(
            name, dtype="float32", use_cache=False
        ),
        text,
        32,
        24,
        ("torchao", "w8a16", "w4a16", "w4a16-best"),
    ),
}
RUNS = {
    "w8a8": "ptq --bits w8a8",
    "widen": "ptq --bits w8a8 --widen auto",
    "qat": "qat --bits w8a8 --widen auto --steps 32 --batch 4",
    "w8a16": "ptq --bits w8a16",
    "w4a16": "ptq --bits w4a16 --block-size 32",
    "w4a16-best": "ptq --bits w4a16 --block-size 32 --effort best",
}


class FirstResult(torch.nn.Module):
    def __init__(self, net: Any, names: list[str]) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.net(**dict(zip(self.names, inputs, strict=True)))[0]


def export(net: Any, data: Arrays, path: Path) -> None:
    example = tuple(torch.tensor(x[:1]) for x in data.values())
    module = FirstResult(net, list(data)).eval()
    torch.onnx.export(
        module, example, path, input_names=list(data), external_data=False, verbose=False
    )


def by_onnx_runtime(folder: Path, data: Arrays) -> None:
    """Its min/max calibration, with a scale for each channel."""

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        rows: Iterator[Arrays] = (
            {name: x[None] for name, x in zip(data, row, strict=True)}
            for row in zip(*data.values(), strict=True)
        )

        def get_next(self) -> Arrays | None:
            return next(self.rows, None)

    quantization.quantize_static(
        folder / "float.onnx", folder / "q.onnx", Reader(), per_channel=True
    )


@torch.no_grad()
def by_torchao(net: Any, ids: NDArray[Any]) -> str:
    """Its 4-bit weights in blocks of 32, with float activations and a float table and head."""
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

    def perplexity() -> float:
        losses = [net(row[None], labels=row[None]).loss for row in torch.tensor(ids)]
        return float(torch.stack(losses).mean().exp())

    before = perplexity()
    quantize_(net.model, IntxWeightOnlyConfig(vars(torch)["int4"], PerGroup(32)))
    return f"perplexity {before:.2f} to {perplexity():.2f}"


def run(line: list[str], folder: Path) -> tuple[Any, int]:
    """The JSON result, and the peak memory in MiB."""
    timed = ["/usr/bin/time", "-f", "%M", "-o", "peak", *line, "--json"]
    done = subprocess.run(timed, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout), int((folder / "peak").read_text()) >> 10


def score(command: str, folder: Path, by_perplexity: bool) -> str:
    line = [command, "eval", "q.onnx", "--against", "float.onnx", "--data", "scored.npz"]
    line += ["--labels", "labels.npy"] * (folder / "labels.npy").exists()
    result, _ = run(line + ["--metric", "perplexity"] * by_perplexity, folder)
    if by_perplexity:
        return "perplexity {float_value:.2f} to {value:.2f}".format(**result["metric"])
    if "accuracy" not in result:
        return f"{result['sqnr_db']:.1f} dB"
    form = "{float_accuracy:.1%} to {accuracy:.1%}, agreement {agreement:.1%}, {sqnr_db:.1f} dB"
    return form.format(**result)


def measure(options: argparse.Namespace, folder: Path) -> None:
    model, command = MODELS[options.model], str(options.command.resolve())
    fitted, _ = model.read(model.name, options.fit, model.fitted)
    scored, labels = model.read(model.name, options.scored, model.scored)
    np.savez(folder / "fitted.npz", allow_pickle=False, **fitted)
    np.savez(folder / "scored.npz", allow_pickle=False, **scored)
    if labels:
        np.save(folder / "labels.npy", labels)
    export(model.load(model.name), fitted, folder / "float.onnx")
    for name in options.runs or model.runs:
        if name == "torchao":
            print(
                name, by_torchao(model.load(model.name), scored["input_ids"]), sep=": ", flush=True
            )
            continue
        start, memory = time.perf_counter(), ""
        if name == "onnxruntime":
            by_onnx_runtime(folder, fitted)
        else:
            job = ["float.onnx", "--data", "fitted.npz", "--target", "qnn-htp", "-o", "q.onnx"]
            memory = f", {run([command, *RUNS[name].split(), *job], folder)[1]} MiB"
        cost = f"{time.perf_counter() - start:.0f} s{memory}"
        print(f"{name}: {score(command, folder, model.read is text)}; {cost}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", type=Path)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("fit", type=Path)
    parser.add_argument("scored", type=Path)
    parser.add_argument("--runs", nargs="+", choices=[*RUNS, "onnxruntime", "torchao"])
    with tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()

"""Quantizes the two stages of the DTLN denoiser, and scores whole recordings by SI-SDR.

python bench/denoiser.py DATA WORK [--bits w8a16 w8a8]

DATA and the environment are those of accuracy.py. A recording is eight spoken words in the
background noise of Speech Commands. Each stage runs in LiteRT and keeps its state from block
to block, and the second hears what the first gives.
"""

import argparse
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from workloads import COMMANDS, QUANTRY, clip, spread

BLOCK, SHIFT, WORDS = 512, 128, 8
FITTED, SCORED = 8, 16  # recordings
Port = dict[str, Any]
Signal = NDArray[Any]
Stage = Callable[[Signal], Signal]  # from all blocks of a recording to a result for each


def recordings(data: Path) -> Iterator[tuple[Signal, Signal]]:
    """Clean and noisy, from 0 to 15 dB. No clip serves twice."""
    count, random = FITTED + SCORED, np.random.default_rng(0)
    words, noises = (
        spread(sorted((data / COMMANDS).glob(f"{folders}/*.wav")), count * WORDS)
        for folders in ("[a-z]*", "_silence_")
    )
    for i in range(count):
        clean, noise = (np.concatenate([*map(clip, files[i::count])]) for files in (words, noises))
        yield clean, clean + noise * clean.std() / noise.std() / 10 ** random.uniform(0, 0.75)


def in_litert(path: Path) -> Stage:
    lite = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    lite.allocate_tensors()
    inputs, outputs = lite.get_input_details(), lite.get_output_details()

    def put(port: Port, x: Signal) -> None:
        scale, zero = port["quantization"]
        if scale:
            codes = np.iinfo(port["dtype"])
            x = np.clip(np.rint(x / scale) + zero, codes.min, codes.max)
        lite.set_tensor(port["index"], x.astype(port["dtype"]).reshape(port["shape"]))

    def get(port: Port) -> Signal:
        scale, zero = port["quantization"]
        return np.ravel((lite.get_tensor(port["index"]).astype(float) - zero) * (scale or 1))

    def stream(blocks: Signal) -> Signal:
        results, state = [], np.zeros(inputs[1]["shape"])
        for block in blocks:
            put(inputs[0], block)
            put(inputs[1], state)
            lite.invoke()
            result, state = map(get, outputs)
            results.append(result)
        return np.stack(results)

    return stream


def spectra(noisy: Signal) -> Signal:
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(noisy, BLOCK)[::SHIFT])


def masked(noisy: Signal, first: Stage) -> Signal:
    return np.fft.irfft(spectra(noisy) * first(np.abs(spectra(noisy))))


def denoise(noisy: Signal, first: Stage, second: Stage) -> Signal:
    result = np.zeros_like(noisy)
    for i, block in enumerate(second(masked(noisy, first))):
        result[i * SHIFT :][:BLOCK] += block
    return result


def si_sdr(clean: Signal, heard: Signal) -> float:
    target = clean * (heard @ clean) / (clean @ clean)
    return float(10 * np.log10(np.square(target).sum() / np.square(heard - target).sum()))


def quantize(model: Path, blocks: list[Signal], bits: str, work: Path) -> Stage:
    written, data = work / f"{model.stem}.{bits}.tflite", work / f"{model.stem}.npy"
    np.save(data, np.concatenate(blocks).astype(np.float32))
    state = f"Identity_1={Interpreter(str(model)).get_input_details()[1]['name']}"
    job = ["--data", data, "--state", state, "--target", "ethos-u55", "--bits", bits, "-o", written]
    subprocess.run(list(map(str, [QUANTRY, "ptq", model, *job])), check=True, capture_output=True)
    return in_litert(written)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--bits", nargs="+", default=["w8a16", "w8a8"])
    args = parser.parse_args()
    work = args.work / "dtln"
    work.mkdir(parents=True, exist_ok=True)
    pairs = list(recordings(args.data))
    fitted, scored = [noisy for _, noisy in pairs[:FITTED]], pairs[FITTED:]
    models = [args.data / f"DTLN/pretrained_model/model_{stage}.tflite" for stage in (1, 2)]
    floats = [in_litert(model) for model in models]
    inputs = [np.abs(spectra(x)) for x in fitted], [masked(x, floats[0]) for x in fitted]

    def scores(stages: list[Stage]) -> Signal:
        return np.array([si_sdr(clean, denoise(noisy, *stages)) for clean, noisy in scored])

    unquantized = scores(floats)
    print(f"| noisy | {np.mean([si_sdr(*pair) for pair in scored]):.2f} | |")
    print(f"| float | {unquantized.mean():.2f} | |", flush=True)
    for bits in args.bits:
        got = scores([quantize(*each, bits, work) for each in zip(models, inputs, strict=True)])
        print(f"| `{bits}` | {got.mean():.2f} | {(unquantized - got).max():.2f} |", flush=True)


if __name__ == "__main__":
    main()

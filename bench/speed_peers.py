"""The peers' side of speed.py and gpu.py, each in a process that imports only what it needs.

speed_peers.py torchao|float NETWORK THREADS
speed_peers.py torchao-cuda|floor-cuda NETWORK
speed_peers.py onnxruntime MODEL SAMPLES OUTPUT
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from speed_networks import Network


def median_ms(step: Callable[[], None]) -> float:
    """After two steps to warm up, over at least three steps and two seconds."""
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < 2:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])


def stepper(
    network: "Network", quantized: bool, layout: "torch.memory_format", device: str, bf16: bool
) -> Callable[[], None]:
    """A training step at w8a8 or in float."""
    import torch
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    inputs = network.example().to(device).contiguous(memory_format=layout)
    labels = torch.arange(network.batch, device=device) % 2
    model = network.make().to(device).train()
    if quantized:
        config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_qat=True)
        exported = torch.export.export(model, (inputs,)).module()
        model = prepare_qat_pt2e(exported, xnnpack.XNNPACKQuantizer().set_global(config))
    model.to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        torch.autograd.backward(loss)
        optimizer.step()

    return step


def layouts(name: str) -> list["torch.memory_format"]:
    import torch

    from speed_networks import TRANSFORMERS

    return [torch.contiguous_format, *([] if name in TRANSFORMERS else [torch.channels_last])]


def train(name: str, threads: str, quantized: bool) -> None:
    """Prints the median of a step in the fastest layout."""
    import torch

    from speed_networks import NETWORKS, TRANSFORMERS

    network = (NETWORKS | TRANSFORMERS)[name]
    torch.set_num_threads(int(threads))
    steps = (stepper(network, quantized, layout, "cpu", False) for layout in layouts(name))
    print(json.dumps({"step_ms": min(map(median_ms, steps))}))


def train_on_gpu(name: str, quantized: bool) -> None:
    """The same with and without bf16. A float step is replayed as a CUDA graph."""
    import torch

    from speed_networks import GPU_NETWORKS

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")

    def recorded(step: Callable[[], None]) -> Callable[[], None]:
        with torch.Stream("cuda"):  # what a recording needs is allocated first
            median_ms(step)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return graph.replay

    def time_in(layout: torch.memory_format, bf16: bool) -> float:
        step = stepper(GPU_NETWORKS[name], quantized, layout, "cuda", bf16)
        start = step if quantized else recorded(step)

        def whole() -> None:
            start()
            torch.cuda.synchronize()

        torch.cuda.empty_cache()
        return median_ms(whole)

    times = [time_in(layout, bf16) for layout in layouts(name) for bf16 in (False, True)]
    print(json.dumps({"step_ms": min(times)}))


def onnxruntime(model: str, samples: str, output: str) -> None:
    """Calibrates by min/max in batches of 16, and writes a QDQ file with per-channel weights."""
    import numpy as np
    from onnxruntime import quantization

    pictures = np.load(samples, mmap_mode="r")
    batches = ({"x": np.array(pictures[i : i + 16])} for i in range(0, len(pictures), 16))

    class Reader:
        def get_next(self) -> object:
            return next(batches, None)

    quantization.quant_pre_process(model, output, skip_symbolic_shape=True)
    quantization.quantize_static(output, output, Reader(), per_channel=True)


if __name__ == "__main__":
    peers: dict[str, Callable[..., None]] = {
        "torchao": partial(train, quantized=True),
        "float": partial(train, quantized=False),
        "torchao-cuda": partial(train_on_gpu, quantized=True),
        "floor-cuda": partial(train_on_gpu, quantized=False),
        "onnxruntime": onnxruntime,
    }
    peers[sys.argv[1]](*sys.argv[2:])

"""The peers' side of speed.py, each in a process that imports only what it needs.

speed_peers.py torchao|float NETWORK THREADS
speed_peers.py onnxruntime MODEL SAMPLES OUTPUT
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial


def median_ms(step: Callable[[], None]) -> float:
    """After two steps to warm up, over at least three steps and two seconds."""
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < 2:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])


def train(name: str, threads: str, quantized: bool) -> None:
    """Prints the median of a training step at w8a8 or in float, in the fastest layout."""
    import torch
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    from speed_networks import NETWORKS, TRANSFORMERS

    network = (NETWORKS | TRANSFORMERS)[name]
    torch.set_num_threads(int(threads))

    def time_in(layout: torch.memory_format) -> float:
        inputs = network.example().contiguous(memory_format=layout)
        labels = torch.arange(network.batch) % 2
        model = network.make().train()
        if quantized:
            config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_qat=True)
            exported = torch.export.export(model, (inputs,)).module()
            model = prepare_qat_pt2e(exported, xnnpack.XNNPACKQuantizer().set_global(config))
        model.to(memory_format=layout)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

        def step() -> None:
            optimizer.zero_grad()
            torch.autograd.backward(torch.nn.functional.cross_entropy(model(inputs), labels))
            optimizer.step()

        return median_ms(step)

    layouts = [torch.contiguous_format, *([torch.channels_last] if name in NETWORKS else [])]
    print(json.dumps({"step_ms": min(map(time_in, layouts))}))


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
        "onnxruntime": onnxruntime,
    }
    peers[sys.argv[1]](*sys.argv[2:])

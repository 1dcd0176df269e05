"""Times a QAT step on one GPU: Quantry's, torchao's, and the floor for both.

python bench/gpu.py [NETWORK ...], from the repository's root, with a torch that is built for CUDA.

The floor is PyTorch's bf16 step with no quantization, replayed as a CUDA graph. Memory is what the
whole process takes of the GPU, so nothing else may use it meanwhile.
"""

import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import torch

from speed import PEERS, Bench, Outcome, measure, print_table
from speed_networks import GPU_NETWORKS, Network

THREADS = 8


def watched(job: Callable[[], Outcome]) -> tuple[float, float]:
    """A step's time in ms, and the most MiB that were taken."""
    free = least = torch.cuda.mem_get_info()[0]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(job)
        while wait([running], timeout=0.01).not_done:
            least = min(least, torch.cuda.mem_get_info()[0])
    return running.result().step_ms, (free - least) / 2**20


def row(bench: Bench, net: Network) -> list[str]:
    ours, our_mib = watched(partial(bench.train, net, THREADS, "--device", "cuda"))
    (theirs, their_mib), (floor, _) = (
        watched(partial(measure, sys.executable, PEERS, peer, net.name))
        for peer in ("torchao-cuda", "floor-cuda")
    )
    return [
        f"{net.name}, batch {net.batch}",
        f"{ours:.2f} ms, {our_mib:.0f} MiB",
        f"{theirs:.2f} ms, {their_mib:.0f} MiB",
        f"{floor:.2f} ms",
        f"{theirs / ours:.1f}x",
        f"{our_mib / their_mib:.0%}",
    ]


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path("build"), Path(folder), THREADS, [], [], rounds=1)
        print_table(
            ["One QAT step", "Quantry", "torchao", "Floor", "Speed", "Memory"],
            (row(bench, GPU_NETWORKS[name]) for name in sys.argv[1:] or GPU_NETWORKS),
        )


if __name__ == "__main__":
    main()

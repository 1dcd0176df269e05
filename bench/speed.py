"""Measures Quantry's speed and memory against torchao and ONNX Runtime, in one run.

Run it from the repository's root, on an idle machine, in the environment that `make test-torch`
makes. It prints the tables of docs/performance.md.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from speed_networks import NETWORKS, Network, chain

PEERS = Path(__file__).with_name("speed_peers.py")
# PyTorch is at its fastest when freed memory is kept for its next step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
# What torchao's step does, and no more.
SAME_WORK = shlex.split(
    "--bn train --ranges ema --optimizer sgd --loss ce --effort fast --keep last"
)


@dataclass
class Outcome:
    stdout: str
    seconds: float
    mib: float

    @property
    def step_ms(self) -> float:
        return float(json.loads(self.stdout)["step_ms"])


def measure(*command: object, env: dict[str, str] | None = None) -> Outcome:
    """Runs a whole process. GNU time takes the peak, which would otherwise include our own."""
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    return Outcome(done.stdout, seconds, int(done.stderr.split()[-1]) / 1024)


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


@dataclass
class Bench:
    build: Path
    folder: Path
    threads: int
    networks: list[Network]

    def samples(self, shape: tuple[int, ...], count: int) -> Path:
        path = self.folder / "samples.npy"
        np.save(path, np.random.default_rng(0).random((count, *shape), np.float32))
        return path

    def quantry(self, verb: str, model: Path, data: Path, *options: object) -> Outcome:
        job = [verb, model, "--data", data, "-o", self.folder / "out.onnx", "--json"]
        return measure(self.build / "quantry", *job, *options)

    def train(self, net: Network, threads: int, bits: str = "w8a8") -> Outcome:
        labels = self.folder / "labels.npy"
        np.save(labels, np.arange(2 * net.batch) % 2)
        options = ["--labels", labels, "--batch", net.batch, "--steps", net.steps, "--bits", bits]
        model, data = net.as_onnx(self.folder), self.samples(net.shape, 2 * net.batch)
        return self.quantry("qat", model, data, *options, *SAME_WORK, "--threads", threads)

    def calibrate(self, model: Path, data: Path, count: int, calibrator: str) -> Outcome:
        options = ["--samples", count, "--calibrator", calibrator, "--threads", self.threads]
        return self.quantry("ptq", model, data, "--effort", "fast", *options)

    def step_row(self, net: Network) -> list[str]:
        ours = self.train(net, self.threads)
        job = ["torchao", net.name, self.threads]
        peer = measure(sys.executable, PEERS, *job, env=KEEP_FREED_MEMORY)
        return [
            f"{net.name}, batch {net.batch}",
            f"{ours.step_ms:.1f} ms, {ours.mib:.0f} MiB",
            f"{peer.step_ms:.1f} ms, {peer.mib:.0f} MiB",
            f"{peer.step_ms / ours.step_ms:.1f}x",
            f"{ours.mib / peer.mib:.0%}",
        ]

    def step(self) -> None:
        header = ["One QAT step", "Quantry", "torchao", "Speed", "Memory"]
        print_table(header, map(self.step_row, self.networks))

    def threading_row(self, net: Network) -> list[str]:
        one, many = (self.train(net, threads).step_ms for threads in (1, self.threads))
        narrow = self.train(net, self.threads, "w4a8").step_ms
        return [
            net.name,
            f"{one:.1f} ms",
            f"{many:.1f} ms",
            f"{one / many:.2f}x",
            f"{narrow:.1f} ms",
        ]

    def threading(self) -> None:
        header = ["One QAT step", "1 thread", f"{self.threads} threads", "Speed", "At w4a8"]
        print_table(header, map(self.threading_row, self.networks))

    def profile(self) -> None:
        columns = []
        for net in self.networks:
            job = [net.as_onnx(self.folder), net.batch, self.threads, net.steps // 2]
            lines = measure(self.build / "bench_profile", *job).stdout.splitlines()
            columns.append({kind: float(ms) for ms, kind in (x.split(" ms  ") for x in lines)})
        kinds = {
            kind: sum(c.get(kind, 0) / c["all"] for c in columns) for kind in set().union(*columns)
        }
        print_table(
            ["Task, in ms", *(net.name for net in self.networks)],
            (
                [kind, *(f"{column.get(kind, 0):.1f}" for column in columns)]
                for kind in sorted(kinds, key=kinds.__getitem__, reverse=True)
            ),
        )

    def calibration_rows(self) -> Iterable[list[str]]:
        for net in (net for net in self.networks if net.calibration_samples):
            count = net.calibration_samples
            model, data = net.as_onnx(self.folder), self.samples(net.shape, count)
            peer = measure(
                sys.executable, PEERS, "onnxruntime", model, data, self.folder / "ort.onnx"
            )
            for calibrator in ("minmax", "percentile", "mse", "entropy"):
                ours = self.calibrate(model, data, count, calibrator)
                yield [
                    f"{net.name}, {count} samples, {calibrator}",
                    f"{ours.seconds:.2f} s, {ours.mib:.0f} MiB",
                    f"{peer.seconds:.2f} s, {peer.mib:.0f} MiB",
                    f"{peer.seconds / ours.seconds:.1f}x",
                    f"{ours.mib / peer.mib:.0%}",
                ]

    def calibration(self) -> None:
        header = ["`ptq --effort fast`", "Quantry", "ONNX Runtime, min/max", "Speed", "Memory"]
        print_table(header, self.calibration_rows())

    def with_nodes(self, count: int) -> Outcome:
        model = self.folder / "chain.onnx"
        onnx.save(chain(count), model)
        options = ["--steps", 10, "--batch", 8, "--effort", "fast", "--threads", self.threads]
        return self.quantry("qat", model, self.samples((4, 4, 4), 32), *options)

    def with_samples(self, count: int) -> Outcome:
        net = NETWORKS["resnet8"]
        return self.calibrate(
            net.as_onnx(self.folder), self.samples(net.shape, count), count, "mse"
        )

    def growth(self) -> None:
        def row(what: str, job: Callable[[int], Outcome], size: int) -> list[str]:
            small, large = job(size), job(10 * size)
            cells = [f"{o.seconds:.2f} s, {o.mib:.0f} MiB" for o in (small, large)]
            return [what.format(size), *cells, f"{large.seconds / small.seconds:.1f}x"]

        rows = [
            row("`qat`, a chain of {:,} nodes", self.with_nodes, 3000),
            row("`ptq`, resnet8 on {:,} samples", self.with_samples, 2000),
        ]
        print_table(["Whole process", "As named", "Ten times as many", "Time"], rows)


def main() -> None:
    tables = ["step", "threading", "profile", "calibration", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--build", type=Path, default=Path("build"), help="as `make test` leaves it"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        networks = [NETWORKS[name] for name in args.networks]
        bench = Bench(args.build, Path(folder), args.threads, networks)
        for table in args.tables:
            getattr(bench, table)()


if __name__ == "__main__":
    main()

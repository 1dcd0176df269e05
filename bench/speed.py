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
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import onnx

from speed_networks import NETWORKS, TRANSFORMERS, Network, chain

PEERS = Path(__file__).with_name("speed_peers.py")
# PyTorch is at its fastest when freed memory is kept for its next step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
# What torchao's step does, and no more.
SAME_WORK = shlex.split(
    "--bits w8a8 --ranges ema --optimizer sgd --loss ce --effort fast --keep last"
)
# Our own kernels, oneDNN on both sides, PyTorch's own kernels, and its BLAS.
ONLY_AVX2 = {
    "QUANTRY_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
WIDER_THAN_AVX2 = {"avx512f", "avx512_vnni", "avx512_bf16", "avx_vnni", "amx_tile"}
USUAL_SAMPLES = 512
CALIBRATORS = ("minmax", "percentile", "mse", "entropy")
TWO_RANKS = shlex.split("mpirun -n 2 --allow-run-as-root --oversubscribe --mca btl self,vader")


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


def wide_features() -> list[str]:
    return sorted(WIDER_THAN_AVX2.intersection(Path("/proc/cpuinfo").read_text().split()))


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
    transformers: list[Network]
    rounds: int
    env: dict[str, str] = field(default_factory=dict)
    launcher: list[str] = field(default_factory=list)

    def fastest(self, by: str, *jobs: Callable[[], Outcome]) -> list[Outcome]:
        """Each job's best. They take turns, so that a busy spell of the host falls on all."""
        rounds = [[job() for job in jobs] for _ in range(self.rounds)]
        return [min(outcomes, key=attrgetter(by)) for outcomes in zip(*rounds, strict=True)]

    def samples(self, shape: tuple[int, ...], count: int) -> Path:
        path = self.folder / "samples.npy"
        np.save(path, np.random.default_rng(0).random((count, *shape), np.float32))
        return path

    def quantry(self, verb: str, model: Path, data: Path, *options: object) -> Outcome:
        job = [verb, model, "--data", data, "-o", self.folder / "out.onnx", "--json"]
        return measure(*self.launcher, self.build / "quantry", *job, *options, env=self.env)

    def train(self, net: Network, threads: int, *more: str) -> Outcome:
        labels = self.folder / "labels.npy"
        np.save(labels, np.arange(2 * net.batch) % 2)
        options = ["--labels", labels, "--batch", net.batch, "--steps", net.steps, *more]
        if net.name not in TRANSFORMERS:
            options += ["--bn", "train"]
        model, data = net.as_onnx(self.folder), self.folder / "samples.npy"
        np.save(data, net.samples(2 * net.batch))
        return self.quantry("qat", model, data, *options, *SAME_WORK, "--threads", threads)

    def calibrate(self, model: Path, data: Path, count: int, *options: str) -> Outcome:
        common = ["--samples", count, "--threads", self.threads]
        return self.quantry("ptq", model, data, *common, *options)

    def train_peer(self, peer: str, net: Network) -> Outcome:
        job = [sys.executable, PEERS, peer, net.name, self.threads]
        return measure(*job, env=KEEP_FREED_MEMORY | self.env)

    def step_row(self, net: Network) -> list[str]:
        ours, peer = self.fastest(
            "step_ms",
            partial(self.train, net, self.threads),
            partial(self.train_peer, "torchao", net),
        )
        return [
            f"{net.name}, batch {net.batch}",
            f"{ours.step_ms:.1f} ms, {ours.mib:.0f} MiB",
            f"{peer.step_ms:.1f} ms, {peer.mib:.0f} MiB",
            f"{peer.step_ms / ours.step_ms:.2f}x",
            f"{ours.mib / peer.mib:.0%}",
        ]

    def step(self) -> None:
        header = ["One QAT step", "Quantry", "torchao", "Speed", "Memory"]
        print_table(header, map(self.step_row, self.networks))

    def transformer_row(self, net: Network) -> list[str]:
        ours, *peers = self.fastest(
            "step_ms",
            partial(self.train, net, self.threads),
            *(partial(self.train_peer, peer, net) for peer in ("float", "torchao")),
        )
        cells = [f"{peer.step_ms:.0f} ms, {peer.step_ms / ours.step_ms:.2f}x" for peer in peers]
        return [f"{net.name}, batch {net.batch}", f"{ours.step_ms:.0f} ms", *cells]

    def transformer(self) -> None:
        header = ["One step", "Quantry, QAT", "PyTorch, float", "torchao, QAT"]
        print_table(header, map(self.transformer_row, self.transformers))

    def avx2(self) -> None:
        if not wide_features():
            return  # the first table is this one
        header = ["One QAT step, AVX2 only", "Quantry", "torchao", "Speed", "Memory"]
        print_table(header, map(replace(self, env=ONLY_AVX2).step_row, self.networks))

    def scaling_row(self, net: Network) -> list[str]:
        one, *shared = self.fastest(
            "step_ms",
            partial(self.train, net, 1),
            partial(self.train, net, 2),
            partial(replace(self, launcher=TWO_RANKS).train, net, 1),
        )
        cells = [f"{two.step_ms:.1f} ms, {one.step_ms / two.step_ms:.2f}x" for two in shared]
        return [net.name, f"{one.step_ms:.1f} ms", *cells]

    def scaling(self) -> None:
        header = ["One QAT step", "1 thread", "2 threads", "2 ranks"]
        print_table(header, map(self.scaling_row, self.networks))

    def teacher_row(self, net: Network) -> list[str]:
        """At the default options but for calibration, on samples that do not repeat."""
        model, data, labels = net.as_onnx(self.folder), *(self.folder / f"{x}.npy" for x in "xy")
        np.save(data, net.samples(net.steps * net.batch))
        np.save(labels, np.arange(net.steps * net.batch) % 2)
        options = ["--labels", labels, "--batch", net.batch, "--epochs", 1, "--keep", "last"]
        options += ["--effort", "fast", "--samples", net.batch, "--threads", self.threads]
        train = partial(self.quantry, "qat", model, data, *options)
        alone, taught = self.fastest("step_ms", partial(train, "--loss", "ce"), train)
        added = taught.step_ms / alone.step_ms - 1
        return [net.name, f"{alone.step_ms:.1f} ms", f"{taught.step_ms:.1f} ms", f"{added:.0%}"]

    def teacher(self) -> None:
        header = ["One QAT step", "`--loss ce`", "With the teacher", "Added"]
        print_table(header, map(self.teacher_row, self.networks))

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
            job = [sys.executable, PEERS, "onnxruntime", model, data, self.folder / "ort.onnx"]
            fast = partial(self.calibrate, model, data, count, "--effort", "fast", "--calibrator")
            peer, *each = self.fastest(
                "seconds", partial(measure, *job), *(partial(fast, name) for name in CALIBRATORS)
            )
            for calibrator, ours in zip(CALIBRATORS, each, strict=True):
                yield [
                    f"{net.name}, {count} samples, {calibrator}",
                    f"{ours.seconds:.2f} s, {ours.mib:.0f} MiB",
                    f"{peer.seconds:.2f} s, {peer.mib:.0f} MiB",
                    f"{peer.seconds / ours.seconds:.1f}x",
                    f"{ours.mib / peer.mib:.0%}",
                ]

    def calibration(self) -> None:
        header = ["`ptq --effort fast`", "Quantry", "ONNX Runtime, min/max"]
        print_table([*header, "Speed", "Memory"], self.calibration_rows())

    def effort_row(self, net: Network) -> list[str]:
        model, data = net.as_onnx(self.folder), self.samples(net.shape, USUAL_SAMPLES)
        at = partial(self.calibrate, model, data, USUAL_SAMPLES, "--effort")
        fast, normal = self.fastest("seconds", partial(at, "fast"), partial(at, "normal"))
        cells = [f"{o.seconds:.2f} s, {o.mib:.0f} MiB" for o in (fast, normal)]
        return [net.name, *cells, f"{normal.seconds / fast.seconds:.1f}x"]

    def effort(self) -> None:
        header = [f"`ptq` on {USUAL_SAMPLES} samples", "`fast`", "`normal`", "Time"]
        print_table(header, map(self.effort_row, self.networks))

    def with_nodes(self, count: int) -> Outcome:
        model = self.folder / "chain.onnx"
        onnx.save(chain(count), model)
        options = ["--steps", 10, "--batch", 8, "--effort", "fast", "--threads", self.threads]
        return self.quantry("qat", model, self.samples((4, 4, 4), 32), *options)

    def with_samples(self, count: int) -> Outcome:
        net = NETWORKS["resnet8"]
        model, data = net.as_onnx(self.folder), self.samples(net.shape, count)
        return self.calibrate(model, data, count, "--effort", "fast", "--calibrator", "mse")

    def growth(self) -> None:
        def row(what: str, job: Callable[[int], Outcome], size: int) -> list[str]:
            small, large = self.fastest("seconds", partial(job, size), partial(job, 10 * size))
            cells = [f"{o.seconds:.2f} s, {o.mib:.0f} MiB" for o in (small, large)]
            return [what.format(size), *cells, f"{large.seconds / small.seconds:.1f}x"]

        rows = [
            row("`qat`, a chain of {:,} nodes", self.with_nodes, 3000),
            row("`ptq`, resnet8 on {:,} samples", self.with_samples, 2000),
        ]
        print_table(["Whole process", "As named", "Ten times as many", "Time"], rows)


def main() -> None:
    tables = [
        "step",
        "transformer",
        "avx2",
        "scaling",
        "teacher",
        "profile",
        "calibration",
        "effort",
        "growth",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument(
        "--transformers", nargs="+", choices=TRANSFORMERS, default=list(TRANSFORMERS)
    )
    parser.add_argument("--rounds", type=int, default=2, help="of each timing; the best counts")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--build", type=Path, default=Path("build"), help="as `make test` leaves it"
    )
    args = parser.parse_args()
    print(f"Beyond AVX2, this CPU has: {', '.join(wide_features()) or 'nothing'}")
    with tempfile.TemporaryDirectory() as folder:
        networks = [NETWORKS[name] for name in args.networks]
        transformers = [TRANSFORMERS[name] for name in args.transformers]
        bench = Bench(args.build, Path(folder), args.threads, networks, transformers, args.rounds)
        for table in args.tables:
            getattr(bench, table)()


if __name__ == "__main__":
    main()

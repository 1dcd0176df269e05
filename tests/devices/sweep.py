"""Takes each case through each route, and holds what Quantry says against the vendor's own tool.

    PYTHONPATH=tests python -m devices.sweep                         # all, as `make test-devices`
    PYTHONPATH=tests python -m devices.sweep 'u55:tflite' -k 'Pool'  # routes and cases by pattern

It prints each case that differs, and then the table of agreement.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import re
import signal
import sys
import tempfile
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import onnx

from api.staging import import_quantry
from devices.routes import ROUTES

quantry = import_quantry()

QUIET = {"progress": False, "threads": 1}
NEAR_DB, PLENTY_DB = 3, 55  # a result agrees within the first, or above the second
MOST_CPU_SECONDS = 60  # for a case
GOAL = 0.99
BATCH = 16  # cases in one program for ExecuTorch
BARE = "ethos-u55", "ethos-u85", "qnn-htp", "cortex-m"
WARNS_OF_FAILURE = re.compile("will not run")
PRODUCT = re.compile("conv(?!ert)|fully|gemm|(?<!bi)(?<!ize)linear|matmul|mm|lstm|gru", re.I)


class Verdict(NamedTuple):
    """`kind` is "agrees"; "refused", by Quantry; "warned", of a file that then fails; or a
    fault: "placement", "result", or "fails", without a warning."""

    kind: str
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind not in ("agrees", "refused", "warned")


def quantize(route, model, data, folder):
    """Quantry's result. The files are in the folder."""
    folder.mkdir()
    onnx.save(model, folder / "float.onnx")
    options = {"target": route.target, "bits": route.bits, "effort": "fast", **QUIET}
    if route.block_size:
        options["block_size"] = route.block_size
    output = folder / f"q.{route.format}"
    return quantry.ptq(folder / "float.onnx", data, eval=data, output=output, **options)


def verify(route, data, folder):
    files = {"model": folder / f"q.{route.format}", "against": folder / "float.onnx"}
    return quantry.verify(**files, data=data, target=route.target, **QUIET)


class Written(NamedTuple):
    model: onnx.ModelProto
    data: dict
    folder: Path
    said: quantry.Result
    kept: Path  # for its outcome: what the tool leaves and scores, or why it fails

    @property
    def warning(self):
        return next(filter(WARNS_OF_FAILURE.search, self.said.warnings), None)


def run_alone(route, written):
    try:
        found = verify(route, written.data, written.folder)
        outcome = {"left": found.left_on_cpu, "db": found.device_sqnr_db}
    except quantry.DeviceError as error:
        outcome = {"error": str(error)}
    written.kept.write_text(json.dumps(outcome))


def run_together(route, batch, folder):
    """As the branches of one model, since most of ExecuTorch's time goes on each program rather
    than on its nodes. A batch is halved if it fails, or leaves a node of no known case."""
    if len(batch) == 1:
        return run_alone(route, batch[0])
    parts = {f"case{index}_": written for index, written in enumerate(batch)}
    model, *others = (onnx.compose.add_prefix(w.model, prefix) for prefix, w in parts.items())
    for other in others:
        model.graph.MergeFrom(other.graph)
    data = {prefix + name: x for prefix, w in parts.items() for name, x in w.data.items()}
    quantize(route, model, data, folder)
    with contextlib.suppress(quantry.DeviceError):
        found = verify(route, data, folder)
        left = [node for node in found.left_on_cpu if "dequantize" not in node.op]  # for a layer
        if all(node.name.startswith(tuple(parts)) for node in left):
            for prefix, written in parts.items():
                scores = (found.device_output_sqnr_db or {}).items()
                db = min((db for name, db in scores if name.startswith(prefix)), default=None)
                own = [node for node in left if node.name.startswith(prefix)]
                written.kept.write_text(json.dumps({"left": own, "db": db}))
            return
    run_together(route, batch[: len(batch) // 2], folder / "first")
    run_together(route, batch[len(batch) // 2 :], folder / "second")


def placed_alike(left, nodes):
    """Tools rename and split nodes, so this asks whether anything is left, and whether a product is
    left that Quantry does not expect."""
    expected = [node.op for node in nodes if node.placement == "cpu"]
    if any(map(PRODUCT.search, left)) and not any(map(PRODUCT.search, expected)):
        return False
    return bool(left) == bool(expected)


def compare(route, written):
    device, said, warning = json.loads(written.kept.read_text()), written.said, written.warning
    if "error" in device:
        return Verdict("warned", warning) if warning else Verdict("fails", device["error"])
    is_worse = device["db"] is not None and device["db"] < min(said.sqnr_db - NEAR_DB, PLENTY_DB)
    if warning and is_worse:
        return Verdict("warned", warning)
    if warning:
        return Verdict("placement", f"it runs, though Quantry warns: {warning}")
    left = [op for _, op in device["left"]]
    if route.places and not placed_alike(left, said.nodes):
        ours = {node.op: node.reason for node in said.nodes if node.placement == "cpu"}
        return Verdict("placement", f"the tool leaves {sorted(set(left))}, Quantry {ours}")
    if is_worse:
        return Verdict("result", f"{device['db']:.1f} dB, where Quantry says {said.sqnr_db:.1f}")
    return Verdict("agrees")


def write(route, case, folder, cache):
    """What Quantry writes for a case, or its refusal."""
    sketch = case._replace(
        bare=case.bare or route.target in BARE and route.format == "pt2"
    ).sketch()
    try:
        said = quantize(route, sketch.model(), sketch.data, folder)
    except quantry.InputError as error:
        return Verdict("refused", str(error).replace(f"{folder}/", ""))
    digest = hashlib.sha256((folder / f"q.{route.format}").read_bytes() + route.target.encode())
    kept = Path(cache or folder, f"{digest.hexdigest()}.json")
    return Written(sketch.model(), sketch.data, folder, said, kept)


def judge_all(route, cases, cache=None):
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        each = [write(route, case, Path(scratch, str(i)), cache) for i, case in enumerate(cases)]
        new = [w for w in each if isinstance(w, Written) and not w.kept.exists()]
        if batch := [written for written in new if not written.warning]:
            run_together(route, batch, Path(scratch, "all"))
        for written in (written for written in new if written.warning):
            run_alone(route, written)
        return [compare(route, w) if isinstance(w, Written) else w for w in each]


def judge(route, case):
    return judge_all(route, [case])[0]


def sample(routes, *names):
    """For tests: each route that matches the pattern, with each of these cases that it has."""
    chosen = [route for route in ROUTES if re.search(routes, str(route))]
    pairs = [(route, case) for route in chosen for case in route.cases if case.name in names]
    assert {case.name for _, case in pairs} == set(names)
    return pairs


def judge_by_index(route, cases, cache):
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS * len(cases))  # ends a tool that loops
    return judge_all(ROUTES[route], [ROUTES[route].cases[case] for case in cases], cache)


def sweep(route, cases, cache=None):
    """A verdict for each case. One process takes them all, unless a tool crashes it."""
    size = BATCH if route.format == "pt2" else 1
    waiting = [cases[at : at + size] for at in range(0, len(cases), size)]
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            try:
                while waiting:
                    batch = waiting.pop(0)
                    indices = ROUTES.index(route), list(map(route.cases.index, batch))
                    verdicts = child.submit(judge_by_index, *indices, cache).result()
                    yield from zip(batch, verdicts, strict=True)
            except BrokenProcessPool:
                if len(batch) == 1:
                    yield batch[0], Verdict("fails", "the process crashed or hung")
                else:
                    waiting[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]


def print_table(kinds_by_route):
    columns = "agrees", "warned", "refused", "placement", "result", "fails"
    print("\n| Route | Cases | Agree | Warned of | Refused | Misplaced | Worse | Fail unwarned |")
    print("|---" * 8 + "|")
    for route, kinds in kinds_by_route.items():
        print("|", " | ".join(map(str, (route, len(kinds), *map(kinds.count, columns)))), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("routes", nargs="?", default="", help="a pattern for TARGET:FORMAT:BITS")
    parser.add_argument("-k", default="", metavar="CASES", help="a pattern for their names")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each file's outcome")
    options = parser.parse_args()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)

    table, faults = {}, 0
    for route in (route for route in ROUTES if re.search(options.routes, str(route))):
        cases = [case for case in route.cases if re.search(options.k, case.name)]
        for case, verdict in sweep(route, cases, options.cache):
            table.setdefault(str(route), []).append(verdict.kind)
            faults += verdict.is_fault
            if verdict.kind != "agrees":
                detail = " ".join(verdict.detail.split())[:300]
                print(f"{route} {case.name}: {verdict.kind}: {detail}", flush=True)
    print_table(table)
    kinds = [kind for each in table.values() for kind in each]
    judged = len(kinds) - kinds.count("refused")
    print(f"\n{judged - faults} of {judged} written files are as Quantry says")
    return "fails" in kinds or faults > (1 - GOAL) * judged


if __name__ == "__main__":
    sys.exit(main())

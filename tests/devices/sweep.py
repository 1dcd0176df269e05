"""Takes each case through each route, and holds what Quantry says against the vendor's own tool.

    PYTHONPATH=tests python -m devices.sweep                         # all, as `make test-devices`
    PYTHONPATH=tests python -m devices.sweep 'u55:tflite' -k 'Pool'  # routes and cases by pattern

It prints each case that differs, and then the table of agreement.
"""

import argparse
import hashlib
import json
import multiprocessing
import re
import sys
import tempfile
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from api.staging import import_quantry
from devices.routes import ROUTES

quantry = import_quantry()

QUIET = {"progress": False, "threads": 1}
NEAR_DB, PLENTY_DB = 3, 55  # a result agrees within the first, or above the second
GOAL = 0.99
WARNS_OF_FAILURE = re.compile("will not run")
PRODUCT = re.compile("conv(?!ert)|fully|gemm|(?<!bi)linear|matmul|mm|lstm|gru", re.I)


class Verdict(NamedTuple):
    """`kind` is "agrees"; "refused", by Quantry; "warned", of a file that then fails; or a
    fault: "placement", "result", or "fails", without a warning."""

    kind: str
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind not in ("agrees", "refused", "warned")


def on_device(path, data, route, cache):
    """What the tool leaves and scores, or why it fails."""
    digest = hashlib.sha256(path.read_bytes() + route.target.encode()).hexdigest()
    kept = Path(cache or path.parent, f"{digest}.json")
    if not kept.exists():
        try:
            against = path.with_name("float.onnx")
            found = quantry.verify(path, data, target=route.target, against=against, **QUIET)
            kept.write_text(json.dumps({"left": found.left_on_cpu, "db": found.device_sqnr_db}))
        except quantry.DeviceError as error:
            kept.write_text(json.dumps({"error": str(error)}))
    return json.loads(kept.read_text())


def placed_alike(left, nodes):
    """Tools rename and split nodes, so this asks whether anything is left, and whether a product is
    left that Quantry does not expect."""
    expected = [node.op for node in nodes if node.placement == "cpu"]
    if any(map(PRODUCT.search, left)) and not any(map(PRODUCT.search, expected)):
        return False
    return bool(left) == bool(expected)


def judge(route, case, cache=None):
    sketch = case.sketch()
    options = {"target": route.target, "bits": route.bits, "effort": "fast", **QUIET}
    if route.block_size:
        options["block_size"] = route.block_size
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, _, data = sketch.write(Path(folder))
        path = Path(folder, f"q.{route.format}")
        try:
            said = quantry.ptq(model, data, eval=data, output=path, **options)
        except quantry.InputError as error:
            return Verdict("refused", str(error).replace(f"{folder}/", ""))
        device = on_device(path, data, route, cache)

    warned = [line for line in said.warnings if WARNS_OF_FAILURE.search(line)]
    if "error" in device:
        return Verdict("warned", warned[0]) if warned else Verdict("fails", device["error"])
    if warned:
        return Verdict("placement", f"it runs, though Quantry warns: {warned[0]}")
    left = [op for _, op in device["left"]]
    if route.places and not placed_alike(left, said.nodes):
        ours = {node.op: node.reason for node in said.nodes if node.placement == "cpu"}
        return Verdict("placement", f"the tool leaves {sorted(set(left))}, Quantry {ours}")
    if device["db"] is not None and device["db"] < min(said.sqnr_db - NEAR_DB, PLENTY_DB):
        return Verdict("result", f"{device['db']:.1f} dB, where Quantry says {said.sqnr_db:.1f}")
    return Verdict("agrees")


def sample(routes, *names):
    """For tests: each route that matches the pattern, with each of these cases that it has."""
    chosen = [route for route in ROUTES if re.search(routes, str(route))]
    pairs = [(route, case) for route in chosen for case in route.cases if case.name in names]
    assert {case.name for _, case in pairs} == set(names)
    return pairs


def judge_by_index(route, case, cache):
    return judge(ROUTES[route], ROUTES[route].cases[case], cache)


def sweep(route, cases, cache=None):
    """A verdict for each case. One process takes them all, unless a tool crashes it."""
    waiting = list(cases)
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            try:
                while waiting:
                    case = waiting.pop(0)
                    indices = ROUTES.index(route), route.cases.index(case)
                    yield case, child.submit(judge_by_index, *indices, cache).result()
            except BrokenProcessPool:
                yield case, Verdict("fails", "the process crashed")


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

"""`quantry verify`. It is in Python, as the vendors' tools are."""

import argparse
import json
import sys
import warnings
from collections.abc import Sequence

from .._library import Error, InputError
from . import DEFAULT_SAMPLES, verify

EXIT_BAD_INPUT = 2


def parser() -> argparse.ArgumentParser:
    words = argparse.ArgumentParser(
        prog="quantry verify",
        description="run a written file on its target's own emulator or compiler",
        epilog="For example: quantry verify net.q.onnx --data x.npy --target qnn-htp",
        allow_abbrev=False,
    )
    add = words.add_argument
    add("model", metavar="MODEL")
    add("--data", metavar="PATH", required=True, help="samples, in any form that ptq takes")
    add("--target", metavar="NAME", help="the one that it was written for (default: onnxruntime)")
    add("--against", metavar="FILE", help="the float model to compare with")
    add("--outputs", metavar="NAME,...", help="where the float model was cut")
    add("--split-outputs", action="store_true", help="its outputs were split")
    add("--state", metavar="OUT=IN", action="append", help="as for quantry eval; may repeat")
    add("--labels", metavar="PATH", help="a class for each sample")
    add("--samples", metavar="N", help=f"use only this many (default: {DEFAULT_SAMPLES})")
    for name in ("scale", "mean", "std", "resize", "crop", "sample-rate", "length", "threads"):
        add(f"--{name}", metavar="X", help="as for quantry eval")
    for name in ("letterbox", "keep-depth", "bgr", "mono"):
        add(f"--{name}", action="store_true", help="as for quantry eval")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--quiet", dest="progress", action="store_false", help="show no progress")
    return words


def main(words: Sequence[str]) -> int:
    options = vars(parser().parse_args(words))
    as_json = options.pop("json")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        found = verify(**options)
    except Error as error:
        print(f"quantry: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else 1
    print(json.dumps(found.details) if as_json else found)
    return 0

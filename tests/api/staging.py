"""The build under test as its users get it, and the files that the manual's examples speak of."""

import atexit
import functools
import importlib
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np

from support.command import COMMAND, ROOT

BUILD = COMMAND.parent


def shell(*words, **options):
    """What a program that must succeed prints."""
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@functools.cache
def installed(component):
    """The folder into which the component "system" or "python" was installed."""
    prefix = Path(tempfile.mkdtemp(prefix="quantry-"))
    atexit.register(shutil.rmtree, prefix)
    shell("cmake", "--install", BUILD, "--component", component, "--prefix", prefix)
    return prefix


def import_quantry():
    sys.path.insert(0, str(installed("python")))
    return importlib.import_module("quantry")


def code_blocks(page, language):
    blocks = re.findall(rf"^ *```{language}\n(.*?)^ *```", (ROOT / page).read_text(), re.M | re.S)
    return [textwrap.dedent(block).replace("\\\n", "") for block in blocks]


def write_example_data(folder):
    """Pictures of 3 x 16 x 16, in four classes."""
    random = np.random.default_rng(0)
    for prefix, count in (("", 128), ("test_", 32)):
        np.save(folder / f"{prefix}x.npy", random.random((count, 3, 16, 16), np.float32))
        np.save(folder / f"{prefix}y.npy", random.integers(4, size=count))

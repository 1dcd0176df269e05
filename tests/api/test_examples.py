"""Runs the examples in the README and in the pages about the interfaces."""

import os
import re
import sys

import onnx
import pytest

from api.nets import classifier
from api.staging import code_blocks, installed, shell, write_example_data
from support.command import ROOT

PAGES = ["README.md", "docs/command.md", "docs/python.md", "docs/c-api.md"]


@pytest.fixture
def run(tmp_path):
    """Runs a program in a folder with the files that the examples name, with Quantry installed."""
    write_example_data(tmp_path)
    onnx.save(classifier(size=16).model(), tmp_path / "net.onnx")
    for name in ("examples", "build"):
        (tmp_path / name).symlink_to(ROOT / name)
    (library,) = installed("system").rglob("libquantry.so")
    env = os.environ | {
        "PATH": f"{installed('system') / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(installed("python")),
        "PKG_CONFIG_PATH": str(library.parent / "pkgconfig"),
        "LD_LIBRARY_PATH": str(library.parent),
    }
    return lambda *words, **options: shell(*words, cwd=tmp_path, env=env, **options)


def examples(page):
    """Each as a script for bash. Lines that build or install are left to the tests of those."""
    for block in code_blocks(page, "sh"):
        if lines := re.sub(r"(?m)^(make|pip|git|sudo|cd) .*\n|^make\n", "", block).strip():
            yield lines
    for block in code_blocks(page, "python"):
        if "import torch" not in block:  # tests/torch runs those
            yield f"{sys.executable} <<'END'\n{block}END"
    for block in code_blocks(page, "c"):
        yield f"cc -Werror -xc - $(pkg-config --cflags --libs quantry) <<'END'\n{block}END\n./a.out"


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(run, page):
    printed = [run("bash", "-e", "-c", script) for script in examples(page)]
    assert any(printed)

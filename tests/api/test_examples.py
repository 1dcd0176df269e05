"""Runs the examples in the README and in the docs."""

import os
import re
import sys
from pathlib import Path

import onnx
import pytest

from api.nets import classifier
from api.staging import code_blocks, installed, shell, write_example_data
from support.command import ROOT

WITH_TORCH = {"pytorch.md"}  # tests/torch runs it


@pytest.fixture
def run(tmp_path):
    """Runs a program in a folder with the files that the examples name, with Quantry installed."""
    write_example_data(tmp_path)
    onnx.save(classifier(size=16).model(), tmp_path / "net.onnx")
    for name in ("examples", "build"):
        (tmp_path / name).symlink_to(ROOT / name)
    (library,) = installed("system").rglob("libquantry.so")
    env = os.environ | {
        "PATH": f"{installed('system') / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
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
        if not re.search("import (torch|onnxruntime_qnn)", block):  # tests/torch runs those
            yield f"{sys.executable} <<'END'\n{block}END"
    for block in code_blocks(page, "c"):
        yield f"cc -Werror -xc - $(pkg-config --cflags --libs quantry) <<'END'\n{block}END\n./a.out"


PAGES = [
    str(page.relative_to(ROOT))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page.name not in WITH_TORCH and any(examples(page))
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(run, page):
    printed = [run("bash", "-e", "-c", script) for script in examples(page)]
    assert any(printed)


def test_the_page_on_installing_lists_the_packages_that_make_installs():
    (line,) = re.findall(r"apt-get install (.*)", "".join(code_blocks("docs/install.md", "sh")))
    planned = shell("make", "--dry-run", "--no-print-directory", "packages", cwd=ROOT)
    assert line.split() == planned.split()[1:]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / path if path else page
            assert linked.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, (page.name, path, anchor)

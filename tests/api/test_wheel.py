"""The wheel, built from the sdist and installed in a clean environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from api.staging import BUILD, shell
from support.command import FASHION, ROOT

# What every manylinux system has.
SYSTEM_LIBRARIES = r"lib(c|m|dl|rt|pthread|mvec|z|gcc_s|stdc\+\+)\.so"


def settings_that_share_the_compiler_cache():
    cache = (BUILD / "CMakeCache.txt").read_text()
    shared = r"^(CMAKE_C_COMPILER(?:_LAUNCHER)?|QUANTRY_WERROR):\w+=(.+)"
    return [f"cmake.define.{name}={value}" for name, value in re.findall(shared, cache, re.M)]


def unpacked_sdist(pip, folder):
    shell(pip, "install", "--target", folder / "tools", "build", "scikit-build-core", "auditwheel")
    build = [pip.with_name("python"), "-m", "build", "--sdist", "-nx", "--outdir", folder, ROOT]
    shell(*build, cwd=folder / "tools", env=os.environ | {"PYTHONPATH": str(folder / "tools")})
    (sdist,) = folder.glob("quantry-*.tar.gz")
    shell("tar", "-xf", sdist, cwd=folder)
    return folder / sdist.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    shell(sys.executable, "-m", "venv", folder / "venv")
    pip = folder / "venv/bin/pip"
    source = unpacked_sdist(pip, folder)
    settings = ["build-dir=build", *settings_that_share_the_compiler_cache()]
    options = [f"--config-settings={setting}" for setting in settings]
    env = os.environ | {"CCACHE_BASEDIR": str(source)}
    shell(pip, "wheel", "--no-deps", *options, "--wheel-dir", folder, source, env=env)
    shutil.rmtree(source)
    (wheel,) = folder.glob("quantry-*-py3-none-manylinux*.whl")
    shell(pip, "install", wheel)
    return folder / "venv"


def clean(environment, program, *words, cwd):
    return shell(environment / "bin" / program, *words, cwd=cwd, env={"PATH": "/nonexistent"})


def test_it_brings_its_libraries_and_needs_only_numpy(environment, tmp_path):
    listed = json.loads(clean(environment, "pip", "list", "--format=json", cwd=tmp_path))
    assert {package["name"] for package in listed} - {"pip", "setuptools"} == {"numpy", "quantry"}
    (package,) = environment.glob("lib/*/site-packages/quantry")
    assert (package / "py.typed").exists()
    for program in ("libquantry.so", "quantry"):
        for name, path in re.findall(r"(\S+) => (\S+)", shell("ldd", package / program)):
            assert re.match(SYSTEM_LIBRARIES, name) or Path(path).is_relative_to(environment), name


def test_it_carries_the_licence_of_each_library(environment):
    (site,) = environment.glob("lib/*/site-packages")
    (folder,) = site.glob("quantry-*.dist-info/licenses/bundled")
    index = dict(
        re.findall(r"^(lib\S+), \S+=\S+, (\S+)$", (folder / "README.txt").read_text(), re.M)
    )
    assert set(index) == {library.name for library in (site / "quantry.libs").iterdir()}
    for name in index.values():
        text = (folder / name).read_text()
        assert "copyright" in text.lower(), name
        for common in re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", text):
            assert (folder / common).exists(), f"{name} refers to {common}"
    (csv,) = (name for library, name in index.items() if library.startswith("libcsv"))
    assert "Lesser General Public" in (folder / csv).read_text()
    assert f"licenses/bundled/{csv},sha256=" in (folder.parents[1] / "RECORD").read_text()


def test_a_type_checker_knows_its_keywords_and_results(environment, tmp_path):
    (tmp_path / "use.py").write_text(
        "import quantry\n"
        "db: float | None = quantry.ptq('m.onnx', 'x.npy', effort='fast').sqnr_db\n"
        "quantry.ptq('m.onnx', 'x.npy', efort='fast')\n"
    )
    mypy = [sys.executable, "-m", "mypy", "--python-executable", environment / "bin/python"]
    said = subprocess.run([*mypy, "use.py"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"use.py:(\d): error", said) == ["3"] and '"effort"' in said, said


def test_the_command_and_the_module_do_the_main_job(environment, tmp_path):
    options = {
        "data": FASHION / "t10k-images-idx3-ubyte.gz",
        "labels": FASHION / "t10k-labels-idx1-ubyte.gz",
        **{"scale": "1/255", "bits": "w4a8", "steps": 20, "threads": 1},
    }
    model = ROOT / "examples/fashion.onnx"
    words = [f"--{name}={value}" for name, value in options.items()]
    printed = clean(
        environment, "quantry", "qat", model, *words, "-o", "a.onnx", "--json", cwd=tmp_path
    )
    result = json.loads(printed)
    assert result["accuracy"] > result["float_accuracy"] - 0.05 > 0.75

    keywords = {name: str(value) for name, value in options.items()}
    # As torch does, the script first loads an OpenMP runtime of its own for all to see.
    script = f"""import ctypes; ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
import quantry; quantry.qat({str(model)!r}, **{keywords}).save("b.onnx")"""
    clean(environment, "python", "-c", script, cwd=tmp_path)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()

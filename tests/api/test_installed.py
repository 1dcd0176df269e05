"""The installed tree and the Debian package, as a C programmer meets them."""

import os
import re

import numpy as np
import pytest

from api.nets import regressor
from api.staging import BUILD, code_blocks, installed, shell
from support.builder import reference
from support.command import ROOT, sqnr_db


@pytest.fixture(scope="module")
def library():
    (found,) = installed("system").rglob("libquantry.so.0")
    return found


def test_the_library_exports_its_header_and_nothing_else(library):
    header = (installed("system") / "include/quantry/quantry.h").read_text()
    declared = re.findall(r"^QY_API [^(]*\b(qy_\w+)\(", header, re.M)
    exported = shell("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert sorted(exported) == sorted(declared)
    assert re.search(r"SONAME\s+libquantry\.so\.0\n", shell("objdump", "-p", library))


def test_the_example_trains_when_built_with_pkg_config(tmp_path, library):
    env = os.environ | {
        "PKG_CONFIG_PATH": str(library.parent / "pkgconfig"),
        "LD_LIBRARY_PATH": str(library.parent),
    }
    flags = shell("pkg-config", "--cflags", "--libs", "quantry", env=env).split()
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    shell("cc", *strict, ROOT / "examples/train.c", *flags, "-o", tmp_path / "train")
    s = regressor()
    shell(tmp_path / "train", s.write(tmp_path)[0], tmp_path / "q.onnx", env=env)
    got = reference(tmp_path / "q.onnx", s.data)["y:0"]
    assert sqnr_db(np.mean(s.data["x"], 1), got) > 12


def test_a_cpp_program_builds_with_cmake_as_the_docs_say(tmp_path):
    (tmp_path / "app.cpp").write_text(
        "#include <cstdio>\n#include <quantry/quantry.h>\nint main() { std::puts(qy_version()); }\n"
    )
    (lines,) = code_blocks("docs/install.md", "cmake")
    head = "cmake_minimum_required(VERSION 3.20)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(head + lines)
    shell("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={installed('system')}", cwd=tmp_path)
    shell("cmake", "--build", tmp_path / "out")
    command = installed("system") / "bin/quantry"
    assert shell(command, "--version") == f"quantry {shell(tmp_path / 'out/app')}"


def test_the_debian_package_has_it_all_and_needs_only_runtime_libraries(tmp_path):
    shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("quantry_*.deb")
    shell("dpkg-deb", "--extract", package, tmp_path / "root")
    for pattern in (
        *("lib/**/libquantry.so.0", "lib/**/quantry.pc", "lib/**/quantry-config.cmake"),
        *("include/quantry/quantry.h", "share/man/man1/quantry.1", "share/doc/quantry/copyright"),
        *("share/bash-completion/completions/quantry", "share/zsh/*/_quantry"),
    ):
        assert list((tmp_path / "root/usr").glob(pattern)), pattern
    assert "ethos-u55" in shell(tmp_path / "root/usr/bin/quantry", "targets")
    depends = shell("dpkg-deb", "--field", package, "Depends")
    assert "libdnnl" in depends and "-dev" not in depends

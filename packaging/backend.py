"""Builds the wheel with scikit-build-core, and has auditwheel copy in the libraries that it needs.

auditwheel renames the copies, so they cannot be confused with those of torch or of Python itself.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel
from licenses import add_licenses, linked_libraries
from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        bare = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        repaired = Path(scratch, "repaired")
        repair = [sys.executable, "-m", "auditwheel", "repair"]
        repair += ["--exclude", "libcudnn*", "--exclude", "libcublas*"]
        subprocess.run([*repair, "--wheel-dir", str(repaired), str(bare)], check=True)
        (wheel,) = repaired.iterdir()
        finished = Path(wheel_directory, wheel.name).resolve()
        with InWheel(bare) as unpacked:
            originals = linked_libraries(unpacked)
        with InWheel(wheel, finished) as unpacked:
            unknown = add_licenses(unpacked, originals)
        # Only a wheel that is passed on needs the licences, so `pip install .` works without them.
        if unknown and os.environ.get("QUANTRY_REQUIRE_LICENSES"):
            finished.unlink()
            sys.exit(f"no Debian package gives the licence of {', '.join(unknown)}")
        return wheel.name

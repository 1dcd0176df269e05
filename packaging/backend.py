"""Builds the wheel with scikit-build-core, and has auditwheel copy in the libraries that it needs.

auditwheel renames the copies, so they cannot be confused with those of torch or of Python itself.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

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
        subprocess.run([*repair, "--wheel-dir", str(repaired), str(bare)], check=True)
        (wheel,) = repaired.iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name

"""Adds to a wheel the licence of each library that auditwheel copied into it.

The texts come from the Debian packages that the libraries were copied from, so a new dependency
needs no change here.
"""

import re
import shutil
import subprocess
from pathlib import Path

INDEX_HEADING = """\
The libraries in quantry.libs are not part of Quantry, and each has its own licence. They are
unchanged but for their names, and can be replaced. `apt-get source NAME=VERSION` gets the source.

Library, source package, licence
"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def linked_libraries(folder: Path) -> dict[str, Path]:
    """The files that the programs under `folder` load on this machine, by file name."""
    programs = [path for path in folder.rglob("*") if path.suffix not in (".py", ".typed")]
    found = (Path(path).resolve() for path in re.findall(r"=> (/\S+)", output("ldd", *programs)))
    return {path.name: path for path in found}


def package_of(library: Path) -> str | None:
    # With a merged /usr, dpkg may know /usr/lib/x as /lib/x.
    paths = str(library), str(library).removeprefix("/usr")
    owners = output("dpkg-query", "--search", *paths) if shutil.which("dpkg-query") else ""
    return owners.partition(": ")[0] or None


def copy_license(package: str, folder: Path) -> str:
    """Copies a package's copyright file, and the full texts that it only refers to."""
    name = package.partition(":")[0]
    text = Path("/usr/share/doc", name, "copyright").read_bytes()
    (folder / f"{name}.txt").write_bytes(text)
    for common in Path("/usr/share/common-licenses").iterdir():
        if re.search(re.escape(bytes(common)) + rb"(?![\w-]|\.\d)", text):
            shutil.copy(common, folder)
    return f"{name}.txt"


def add_licenses(wheel: Path, originals: dict[str, Path]) -> list[str]:
    """Adds them to an unpacked wheel. Returns the libraries that no package owns."""
    (info,) = wheel.glob("*.dist-info")
    folder = info / "licenses/bundled"
    folder.mkdir(parents=True)
    lines, unknown = [], []
    for copy in sorted(wheel.glob("*.libs/*")):
        original = originals[re.sub(r"-[0-9a-f]{8}(?=\.)", "", copy.name, count=1)]
        if package := package_of(original):
            source = output(
                "dpkg-query", "-W", "-f", "${source:Package}=${source:Version}", package
            )
            lines.append(f"{copy.name}, {source}, {copy_license(package, folder)}\n")
        else:
            lines.append(f"{copy.name}, unknown, MISSING: add it before distributing this wheel\n")
            unknown.append(str(original))
    (folder / "README.txt").write_text(INDEX_HEADING + "".join(lines))
    return unknown

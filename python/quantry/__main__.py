"""Becomes the quantry command, which the package carries as a program, and adds `verify`."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from ._verify import command


def main() -> NoReturn:
    if sys.argv[1:2] == ["verify"]:
        sys.exit(command.main(sys.argv[2:]))
    os.execv(Path(__file__).with_name("quantry"), ["quantry", *sys.argv[1:]])


if __name__ == "__main__":
    main()

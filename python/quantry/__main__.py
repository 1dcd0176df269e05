"""Becomes the quantry command, which the package carries as a program."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).with_name("quantry"), ["quantry", *sys.argv[1:]])


if __name__ == "__main__":
    main()

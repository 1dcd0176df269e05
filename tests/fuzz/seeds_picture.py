"""Writes seeds for the picture fuzzer into the folder given as the argument."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8))
for mode in "1", "L", "LA", "P", "RGB", "RGBA":
    picture.convert(mode).save(folder / f"{mode}.png")
picture.convert("L").convert("I;16").save(folder / "deep.png")
for mode in "L", "RGB", "CMYK":
    picture.convert(mode).save(folder / f"{mode}.jpg", optimize=True, progressive=mode == "RGB")

"""Seeds for fuzz_rules: the built-in targets, and a recipe that uses every selector."""

import sys
from pathlib import Path

from support.command import ROOT

RECIPE = """\
version: 1
bits: w4a8
block_size: 2
rules:
  - {ops: [conv], modules: "stem.*", types: Conv2d, granularity: block, block_levels: 4}
  - {names: "h?ad", when: "output_rank in [4] and not groups > 1", bits: a16, calibrator: mse}
  - {ops: relu, float: true}
  - {ops: concat, range: [-1, 1/2], share: always}
  - {inputs: x, bits: a4, range: [0, 1]}
  - {outputs: "*", float: yes}
"""

folder = Path(sys.argv[1])
(folder / "recipe.yaml").write_text(RECIPE)
for file in (ROOT / "targets").rglob("*.yaml"):
    (folder / file.name).write_bytes(file.read_bytes())

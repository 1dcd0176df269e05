"""The device's figures beside Quantry's."""

import collections
import dataclasses
from typing import Any

from .tool import Left

MOST_NAMES = 3


@dataclasses.dataclass(frozen=True)
class Verification:
    """`print` gives the command's summary. A figure that does not apply is None."""

    model: str
    target: str
    tool: str
    samples: int
    """How many the tool ran: none if it only compiles."""
    left_on_cpu: list[Left]
    expected_on_cpu: list[Left]
    """What Quantry places there."""
    sqnr_db: float | None = None
    """Of Quantry's worst output against the float model's."""
    device_sqnr_db: float | None = None
    device_output_sqnr_db: dict[str, float] | None = None
    """The same for each output, by name."""
    match_db: float | None = None
    """Of the device's worst output against Quantry's."""
    float_accuracy: float | None = None
    accuracy: float | None = None
    device_accuracy: float | None = None

    @property
    def details(self) -> dict[str, Any]:
        """All that the command's --json gives."""
        known = {key: value for key, value in vars(self).items() if value is not None}
        for key in ("left_on_cpu", "expected_on_cpu"):
            known[key] = [node._asdict() for node in known[key]]
        return known

    def __str__(self) -> str:
        lines = [f"{self.model} for {self.target}, on {self.tool}", "", *self._scores(), ""]
        lines += listing("The tool leaves", self.left_on_cpu)
        lines += listing("Quantry expects", self.expected_on_cpu)
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)

    def _scores(self) -> list[str]:
        if self.match_db is None:
            return ["This tool compiles the file and does not run it, so there is no score."]
        rows = [("", "Quantry", "device")]
        if self.accuracy is not None:
            rows.append(("accuracy", f"{self.accuracy:.2%}", f"{self.device_accuracy:.2%}"))
        if self.sqnr_db is not None:
            rows.append(("SQNR", f"{self.sqnr_db:.1f} dB", f"{self.device_sqnr_db:.1f} dB"))
        lines = [f"  {name:8}  {ours:>8}  {theirs:>8}" for name, ours, theirs in rows]
        lines = [*lines, ""] if len(rows) > 1 else []
        lines.append(
            f"On {self.samples} sample{'s' * (self.samples != 1)}, the device's outputs match "
            f"Quantry's to {self.match_db:.1f} dB."
        )
        if self.sqnr_db is None:
            lines.append("--against FLOAT_MODEL scores both.")
        return lines


def listing(who: str, nodes: list[Left]) -> list[str]:
    if not nodes:
        return [f"{who} nothing on the CPU."]
    by_op = collections.defaultdict(list)
    for node in nodes:
        by_op[node.op].append(node.name)
    lines = [f"{who} on the CPU:"]
    for op, names in by_op.items():
        more = ", ..." if len(names) > MOST_NAMES else ""
        lines.append(f"  {len(names):4} {op}: {', '.join(names[:MOST_NAMES])}{more}")
    return lines

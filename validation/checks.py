"""What a check is, and the one rule that decides all of them.

A statistic whose interval lies within ±tolerance passes. One whose interval lies wholly outside fails.
Anything else is inconclusive.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from hjb.validation.panels import Panel
from hjb.validation.statistics import Estimate

Verdict = Literal["pass", "fail", "inconclusive", "skipped"]

Sample = dict[str, np.ndarray]
"""Arrays by name. Blocks of paths are joined along the first axis."""


@dataclass(frozen=True)
class Check:
    """One claim, held against evidence.

    Attributes:
        id: Begins with `control-`, `equation-12`, `problem-N` or `proposition-N`.
        claim: What should be true.
        measure: What the statistic is.
        statistic: None where the check was skipped, as are `interval` and `tolerance`.
        evidence: Chain or SDE, which reference if any, and how many paths.
        note: What else was seen, or why the check was skipped.
    """

    id: str
    claim: str
    measure: str
    verdict: Verdict
    statistic: float | None = None
    interval: tuple[float, float] | None = None
    tolerance: float | None = None
    evidence: str = ""
    note: str = ""
    panels: tuple[Panel, ...] = field(default=(), repr=False, compare=False)

    @property
    def about_control(self) -> bool:
        """Whether it tests the control, rather than the theory and the code."""
        return self.id.startswith("control-")

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "panels"}

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.id}: {self.verdict}. {self.note}"
        low, high = self.interval
        figures = f"{self.statistic:.3g} in [{low:.3g}, {high:.3g}], tolerance {self.tolerance:.3g}"
        return f"{self.id}: {self.verdict}, {figures}. {self.note}".strip()


def decide(estimate: Estimate, tolerance: float) -> Verdict:
    if -tolerance <= estimate.low and estimate.high <= tolerance:
        return "pass"
    return "fail" if estimate.low > tolerance or estimate.high < -tolerance else "inconclusive"


@dataclass(frozen=True)
class Claim:
    """A check before its evidence."""

    id: str
    claim: str
    measure: str

    def judge(
        self, found: Estimate, tolerance: float, evidence: str, panels: Iterable[Panel] = (), note: str = ""
    ) -> Check:
        figures = found.value, (found.low, found.high), float(tolerance)
        verdict = decide(found, tolerance)
        return Check(self.id, self.claim, self.measure, verdict, *figures, evidence, note, tuple(panels))

    def skip(self, reason: str) -> Check:
        return Check(self.id, self.claim, self.measure, "skipped", note=reason)

    def undecided(self, reason: str) -> Check:
        return Check(self.id, self.claim, self.measure, "inconclusive", note=reason)


def settle(
    draw: Callable[[int], Sample], judge: Callable[[Sample], list[Check]], most: int
) -> tuple[list[Check], Sample]:
    """Draw ever more blocks of paths until one check fails, none is inconclusive, or there are `most`."""
    blocks: list[Sample] = []
    while True:
        blocks += [draw(index) for index in range(len(blocks), min(most, 1 + 3 * len(blocks) // 2))]
        sample = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        checks = judge(sample)
        verdicts = {check.verdict for check in checks}
        if "fail" in verdicts or "inconclusive" not in verdicts or len(blocks) >= most:
            return checks, sample

"""The outcome of a validation."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hjb.errors import InputError
from hjb.plain import plain
from hjb.validation.checks import Check, Verdict
from hjb.validation.files import Folder, check_writable, write_together
from hjb.validation.panels import Panel
from hjb.validation.statistics import Estimate


@dataclass(frozen=True)
class Report:
    """Every check of one control on one problem.

    Attributes:
        problem: The problem as it was understood, as text by field.
        control: What was tested.
        references: For "sde" and "chain": `log_z`, `error` and `method`, or else the `reason` why there is
            none.
        scores: For u = 0, u and u*: the `cost` J on the chain, and with a reference the L² `error`.
        diagnosis: Why the control failed, where a usual reason fits, and any caution.
        provenance: The seed, the steps, the versions, the seconds, and the command that repeats it.
    """

    checks: tuple[Check, ...]
    problem: dict[str, str] = field(repr=False)
    control: str
    references: dict[str, dict[str, Any]] = field(repr=False)
    scores: dict[str, dict[str, Estimate]] = field(repr=False)
    diagnosis: tuple[str, ...]
    provenance: dict[str, Any] = field(repr=False)
    pictures: tuple[Panel, ...] = field(repr=False)

    @property
    def has_reference(self) -> bool:
        return any("log_z" in entry for entry in self.references.values())

    @property
    def verdict(self) -> Verdict:
        """`fail` if any check fails; else `inconclusive` if any is, or there is no reference; else `pass`."""
        if self._ids("fail"):
            return "fail"
        return "inconclusive" if self._ids("inconclusive") or not self.has_reference else "pass"

    @property
    def time_step_bias(self) -> Estimate | None:
        """The chain's log Z less the SDE's."""
        chain, sde = self.references["chain"], self.references["sde"]
        if "log_z" not in chain or "log_z" not in sde:
            return None
        return Estimate.around(chain["log_z"] - sde["log_z"], chain["error"] + sde["error"])

    @property
    def summary(self) -> str:
        """The verdict's reason, in one plain sentence."""
        if broken := [name for name in self._ids("fail") if not self[name].about_control]:
            return (
                f"The theory's checks fail ({', '.join(broken)}), so the reference or the code is at fault, "
                "and this report cannot judge the control."
            )
        if failed := self._ids("fail"):
            return f"The control is not optimal: it fails {_listed(failed)}."
        undecided = self._ids("inconclusive")
        if not self.has_reference:
            rest = f"it leaves {_listed(undecided)} in doubt" if undecided else "no check shows it wrong"
            return f"This problem has no reference, so nothing here can prove the control right; {rest}."
        if undecided:
            return f"Nothing failed, but the evidence does not decide {_listed(undecided)}."
        error, baseline = self["control-error"].statistic, self.scores["u = 0"]["error"].value
        return (
            f"The control agrees with the reference, with an L² error of {error:.2g} where u = 0 "
            f"has {baseline:.3g}, and all {len(self._ids('pass'))} checks that apply pass."
        )

    @property
    def counts(self) -> str:
        return ", ".join(
            f"{count} {verdict}" for verdict, count in Counter(c.verdict for c in self.checks).most_common()
        )

    def _ids(self, verdict: Verdict) -> list[str]:
        return [check.id for check in self.checks if check.verdict == verdict]

    def __getitem__(self, check_id: str) -> Check:
        return {check.id: check for check in self.checks}[check_id]

    def assert_passed(self) -> None:
        """For a test suite: raise AssertionError, with the reasons, unless the verdict is `pass`."""
        if self.verdict != "pass":
            reasons = [str(check) for check in self.checks if check.verdict in ("fail", "inconclusive")]
            raise AssertionError("\n".join([f"{self.verdict}: {self.summary}", *self.diagnosis, *reasons]))

    def to_dict(self) -> dict[str, Any]:
        """What `report.json` holds. A number that is not finite is None."""
        bias = self.time_step_bias
        return plain(
            {
                "verdict": self.verdict,
                "summary": self.summary,
                "diagnosis": self.diagnosis,
                "problem": self.problem,
                "control": self.control,
                "references": self.references,
                "time_step_bias": bias and asdict(bias),
                "scores": {
                    name: {key: asdict(each) for key, each in row.items()}
                    for name, row in self.scores.items()
                },
                "checks": [check.to_dict() for check in self.checks],
            }
            | self.provenance
        )

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        from hjb.validation.page import render

        return render(self)

    def save(self, folder: Folder) -> Path:
        """Write `report.html` and `report.json` to `folder`, and return the page's path."""
        check_replaceable(folder)
        data = json.dumps(self.to_dict(), indent=1, ensure_ascii=False, allow_nan=False)
        return write_together(folder, {"report.html": self.to_html(), "report.json": data})[0]

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles apart from the notebook's."""
        from html import escape

        style = "width: 100%; height: 42rem; border: 0"
        return (
            f'<iframe sandbox title="hjb report" style="{style}" srcdoc="{escape(self.to_html())}"></iframe>'
        )

    def __str__(self) -> str:
        lines = [f"{'check':<32}{'verdict':<14}{'statistic':>10}  {'interval':<22}{'tolerance':>9}"]
        for about_control in (True, False):
            lines += [*(_row(check) for check in self.checks if check.about_control == about_control), ""]
        reasons = [entry["reason"] for entry in self.references.values() if "reason" in entry]
        lines += [reason for reason in reasons[:1] if reason not in self.diagnosis]
        if not self.has_reference:
            lines += [self[name].note for name in self._ids("pass") if self[name].about_control]
        if (bias := self.time_step_bias) is not None:
            sde = Estimate.around(self.references["sde"]["log_z"], self.references["sde"]["error"])
            lines.append(
                f"log Z = {sde}; the chain of {self.provenance['steps']} steps differs by {bias.value:+.3g}."
            )
        return "\n".join([*lines, f"{self.verdict.upper()}: {self.summary}", *self.diagnosis])


def _row(check: Check) -> str:
    figures = check.note.partition(". ")[0]
    if check.interval is not None:
        interval = "[{:.3g}, {:.3g}]".format(*check.interval)
        figures = f"{check.statistic:>10.3g}  {interval:<22}{check.tolerance:>9.3g}"
    return f"{check.id:<32}{check.verdict:<14}{figures}"


def check_replaceable(folder: Folder) -> Path:
    """Refuse a folder that cannot take a report, or where it would replace some other file."""
    folder = check_writable(folder)
    for name, mark in (("report.html", b'name="generator" content="hjb"'), ("report.json", b'"verdict"')):
        if (path := folder / name).exists() and (path.is_dir() or mark not in path.read_bytes()[:1000]):
            raise InputError(f"out: {path} exists, and is not a report of hjb. Choose another folder.")
    return folder


def _listed(names: list[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)

"""`reproduce`: one of the poster's figures, trained anew or redrawn from its table."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hjb.errors import InputError, suggest, whole_number
from hjb.plain import plain
from hjb.validation.experiments import jobs as work
from hjb.validation.experiments.captions import Finding, final_error, judge
from hjb.validation.experiments.curves import Curve, by_label, from_csv, panel, to_csv
from hjb.validation.experiments.paper import DEFAULT, FAST_Y0, FIGURES, FIVE, SLOW_Y0, Setting
from hjb.validation.files import Folder, check_writable, save_beside, table

_log = logging.getLogger("hjb.validation")
_COLOURS = dict(zip((*FIVE, DEFAULT, *SLOW_Y0, FAST_Y0), (0, 1, 2, 3, 4, 5, 8, 7, 4, 6), strict=True))
_QUICK_DEFAULT = 80


@dataclass(frozen=True)
class Reproduction:
    """A figure's runs, and what they say of its caption. `files` are those written."""

    figure: str
    curves: tuple[Curve, ...] = field(repr=False)
    files: tuple[Path, ...] = ()

    @property
    def claims(self) -> list[Finding]:
        return judge(self.figure, self.curves)

    @property
    def full_settings(self) -> bool:
        """Whether every run went as far as the paper's, or diverged before."""
        lengths = {setting.title: setting.iterations for setting in FIGURES[self.figure].settings}
        papers = [curve for curve in self.curves if curve.label != DEFAULT and curve.status != "diverged"]
        return all(curve.points[-1].iteration >= lengths[curve.group] for curve in papers)

    def _groups(self) -> dict[str, list[Curve]]:
        titles = [setting.title for setting in FIGURES[self.figure].settings]
        groups = {title: [curve for curve in self.curves if curve.group == title] for title in titles}
        return {title: curves for title, curves in groups.items() if curves}

    def rows(self) -> list[dict[str, Any]]:
        """For each panel and loss, the final L² error: its median over seeds, the best and the worst."""
        rows = []
        for title, curves in self._groups().items():
            for label, runs in by_label(curves).items():
                errors = [final_error(run) for run in runs]
                rows.append(
                    {"panel": title, "loss": label, "iterations": max(r.points[-1].iteration for r in runs)}
                    | {"median": float(np.median(errors)), "best": min(errors), "worst": max(errors)}
                    | {"runs": len(runs), "diverged": sum(run.status == "diverged" for run in runs)}
                )
        return rows

    def to_dict(self) -> dict[str, Any]:
        head = {
            "figure": self.figure,
            "caption": FIGURES[self.figure].caption,
            "full_settings": self.full_settings,
        }
        return plain(head | {"claims": [asdict(claim) for claim in self.claims], "errors": self.rows()})

    def to_png(self) -> bytes:
        from hjb.validation.drawing import png

        panels = [
            panel(title, runs, "iteration", "L² error", _COLOURS) for title, runs in self._groups().items()
        ]
        lines = [f"{claim.claim[:-1]}: {claim.verdict}" for claim in self.claims]
        return png(panels, "\n".join(lines + ["(shorter runs than the paper's)"] * (not self.full_settings)))

    def __str__(self) -> str:
        lines = [
            f"{self.figure}: {FIGURES[self.figure].caption}",
            "",
            "Final L² error",
            table(self.rows()),
            "",
        ]
        if not self.full_settings:
            lines.append("These runs are shorter than the paper's, so the verdicts speak of them alone.")
        return "\n".join([*lines, *map(str, self.claims)])


def reproduce(
    figure: str,
    *,
    quick: bool = False,
    seed: int = 0,
    seeds: int = 1,
    iterations: int | None = None,
    losses: Sequence[str] | None = None,
    jobs: int = 1,
    tables: Sequence[Folder] = (),
    out: Folder | None = None,
    progress: Callable[[str], None] | None = None,
) -> Reproduction:
    """Train the runs of `fig1`, `fig2` or `fig3` with the paper's settings, and our default beside them.

    Args:
        quick: Far fewer iterations, for a look in about a minute.
        seeds: How many runs of each loss, from `seed` on.
        iterations: In place of the paper's.
        losses: Only the runs of these, where `default` is ours.
        jobs: How many processes share the runs. Above 1, call this under `if __name__ == "__main__"`.
        tables: Train nothing, and take the runs from these CSV files of earlier calls.
        out: A folder for the PNG, CSV and JSON, under a name that is still free. Until then it holds
            checkpoints, from which the same call goes on after a break.
    """
    if figure not in FIGURES:
        raise InputError(f"figure: there is no figure {figure!r}. {suggest(str(figure), FIGURES)}")
    seed, processes = whole_number("seed", seed, 0, 2**62), whole_number("jobs", jobs, 1, 256)
    chosen = range(seed, seed + whole_number("seeds", seeds, 1, 1000))
    iterations = None if iterations is None else whole_number("iterations", iterations, 1, 10**9)
    folder = None if out is None else check_writable(out)
    stem, planned = f"{figure}-quick" if quick else figure, []
    if tables:
        curves = _read(figure, tables)
    else:
        scratch = None if quick or folder is None else folder / f"{figure}-unfinished"
        planned = [
            work.Job(setting, label, each, _length(setting, label, quick, iterations), quick, scratch)
            for setting in FIGURES[figure].settings
            if setting.quick or not quick
            for label in _labels(setting.labels, losses)
            for each in chosen
        ]
        if not planned:
            raise InputError(f"losses is empty. Choose from: {', '.join(FIVE)}, default.")
        curves = _trained(planned, processes, progress or (lambda line: None))
    result = Reproduction(figure, tuple(curves))
    if folder is None:
        return result
    data = json.dumps(result.to_dict(), indent=1, ensure_ascii=False)
    files = save_beside(folder, stem, {".png": result.to_png(), ".csv": to_csv(curves), ".json": data})
    work.discard(planned)
    return Reproduction(figure, result.curves, tuple(files))


def _length(setting: Setting, label: str, quick: bool, iterations: int | None) -> int | None:
    if label == DEFAULT:
        return min(_QUICK_DEFAULT, iterations or _QUICK_DEFAULT) if quick else None
    return iterations or (setting.quick if quick else setting.iterations)


def _labels(labels: Sequence[str], losses: Sequence[str] | None) -> list[str]:
    known = [*FIVE, "default"]
    for loss in losses or ():
        if loss not in known:
            raise InputError(f"losses: the figures have no loss {loss!r}. {suggest(str(loss), known)}")
    return [label for label in labels if losses is None or set(losses) & set(label.split())]


def _trained(planned: list[work.Job], processes: int, show: Callable[[str], None]) -> list[Curve]:
    show("timing a few iterations")
    distinct = {(job.key, job.seed): job for job in planned}
    costs = work.estimate(list(distinct.values()))
    wall = work.duration(max(*costs, sum(costs) / processes))
    _log.info(
        f"{len(distinct)} runs: about {wall} in {processes} {'process' if processes == 1 else 'processes'} "
        f"({sum(costs):,.0f} core-seconds, of which the longest run takes {max(costs):,.0f})."
    )
    done = dict(zip(distinct, work.run_all(list(distinct.values()), costs, processes, show), strict=True))
    return [replace(done[job.key, job.seed], group=job.setting.title) for job in planned]


def _read(name: str, tables: Sequence[Folder]) -> list[Curve]:
    """Where two tables hold the same run, the later one counts."""
    figure = FIGURES[name]
    order = [(setting.title, label) for setting in figure.settings for label in setting.labels]
    curves: dict[tuple[int, int], Curve] = {}
    for path in tables:
        found = from_csv(path)
        if not found or any((curve.group, curve.label) not in order for curve in found):
            raise InputError(f"from: {path} does not hold runs of {name}. Give the CSV of that figure.")
        curves |= {(order.index((curve.group, curve.label)), curve.seed): curve for curve in found}
    return [curves[key] for key in sorted(curves)]

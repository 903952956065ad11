"""Refine a scheme until its error is small, and confirm the box on a larger one. Race several schemes."""

import contextlib
import logging
import math
from dataclasses import replace

import numpy as np

from hjb import threads
from hjb.reference.block import EPSILON
from hjb.reference.convergence import WINDOWS, Estimate, estimate, refinement
from hjb.reference.errors import Unresolved, infinite_z
from hjb.reference.grid import Box, Grid
from hjb.reference.scheme import Scheme
from hjb.reference.table import Table
from hjb.reference.tabulated import Tabulated

WORK = 70.0
"""Nominal seconds that one block may take."""
MOST_NODES = 4_000_000
"""With its working arrays and tables, a grid of this size stays under 2 GB."""
MOST_GROWTHS = 8

log = logging.getLogger("hjb")


class Ladder:
    """One scheme's progress. Each `climb` solves on the next finer grid."""

    def __init__(self, scheme: Scheme, tol: float) -> None:
        self.scheme, self.tol = scheme, tol
        self.spent, self.growths = 0.0, 0
        self.best: Tabulated | None = None
        self.begin(scheme.survey.box)

    def begin(self, box: Box) -> None:
        self.box, self.level = box, 0
        self.rungs: list[tuple[float, Table]] = []
        self.found: Estimate | None = None
        self.walls: tuple[Table, Table] | None = None

    @property
    def error(self) -> float:
        return self.best.error if self.best else math.inf

    def _grid(self, refined: float, box: Box | None = None) -> Grid:
        return Grid(box or self.box, self.scheme.spacing(self.box, refined))

    @property
    def next_size(self) -> int:
        return self._grid(refinement(self.level)).size

    @property
    def next_work(self) -> float:
        refined = refinement(self.level)
        return self.scheme.work(self._grid(refined), refined) if self.next_size <= MOST_NODES else math.inf

    @property
    def nodes_needed(self) -> float:
        """A hopeful forecast of the grid that would reach the tolerance, or inf while there is none."""
        if self.best is None:
            return math.inf
        order = 8 if self.scheme.series else min(self.scheme.order + 1, 20)
        return self.best.tables[-1].grid.size * (self.error / self.tol) ** (self.scheme.block.dim / order)

    def _run(self, refined: float, box: Box | None = None, like: Table | None = None) -> Table:
        grid = self._grid(refined, box)
        self.spent += self.scheme.work(grid, refined)
        table = self.scheme.run(grid, refined, like)
        if not math.isfinite(table.log_z):
            raise Unresolved
        return table

    def climb(self) -> None:
        refined = refinement(self.level)
        self.level += 1
        try:
            self.rungs = [*self.rungs, (refined, self._run(refined))][-(WINDOWS[-1] + 3) :]
        except Unresolved:
            log.debug("%s on %s: unresolved", self.scheme.label, self._grid(refined).shape)
            self.rungs, self.found = [], None
            return
        if len(self.rungs) < 3:
            return
        scheme, tables = self.scheme, [table for _, table in self.rungs]
        answers = [table.log_z for table in tables]
        found = self.found = estimate(
            [r for r, _ in self.rungs], answers, scheme.order if scheme.series else None
        )
        log.debug("%s on %s: %.12g ± %.1e", scheme.label, tables[-1].grid.shape, found.log_z, found.error)
        if found.error > max(0.3, self.tol):
            return
        with contextlib.suppress(Unresolved):
            if self.walls is None and not self._confirm():
                return
            assert self.walls is not None
            error = found.error + 2 * abs(self.walls[0].log_z - self.walls[1].log_z) + self._rounding(found)
            if error < self.error:
                self.best = Tabulated(scheme, tables, found, self.walls, error)

    def _rounding(self, found: Estimate) -> float:
        """What no refinement shows: rounding, in the scheme and in the coefficients, and the integration of g."""
        block = self.scheme.block
        offset = np.max(np.abs(block.problem.start @ block.dual) / block.scale)
        inherited = block.precision * (4 + offset) * (1 + abs(found.log_z))
        return 4000 * EPSILON * np.abs(found.weights).sum() + inherited + 2 * (self.scheme.accuracy or 0)

    def _confirm(self) -> bool:
        """Whether a larger box gives the same answer. If not, grow the sides that matter and begin again."""
        refined, table = self.rungs[-2 if self.scheme.block.dim == 1 else -3]
        every = np.ones_like(self.box.edges)
        larger = self._run(refined, self.box.grown(every, 0.2))
        table = self._run(refined, like=larger) if larger.schedule else table
        change = abs(larger.log_z - table.log_z)
        enough = max(self.tol / 10, 1e-12 * (1 + abs(table.log_z)))
        if change <= enough:
            self.walls = table, larger
            return True
        log.debug("%s: a larger box than %s changes log Z by %.1e", self.scheme.label, self.box.edges, change)
        self.growths += 1
        if self.growths > MOST_GROWTHS and larger.log_z > table.log_z + 0.01:
            raise infinite_z("it keeps growing with the box on which it is computed")
        sides = np.eye(every.size).reshape(-1, *every.shape)
        alone = threads.parallel_map(
            lambda side: self._run(refined, self.box.grown(side, 0.2), larger), sides
        )
        faster = self._run(refined, self.box.grown(0 * every, 0), larger)
        effects = np.abs([each.log_z - faster.log_z for each in alone]).reshape(every.shape)
        grown = self.box.grown(effects > enough / every.size, 0.2 if change < 0.01 else 0.5)
        same_speed = abs(faster.log_z - table.log_z) < enough / 4
        if same_speed and np.array_equal(grown.edges, self.box.edges):
            grown = self.box.grown(every, 0.2)
        self.begin(replace(grown, speed=self.box.speed) if same_speed else grown)
        return False


def race(schemes: list[Scheme], tol: float, *, insist: bool) -> tuple[Tabulated | None, str]:
    """Climb whichever scheme promises to finish soonest, the first being the favourite.

    Returns the best result, and what stopped the race short of `tol`, if anything did.
    If the caller will `insist` on `tol`, the race ends as soon as that is clearly out of reach.
    """
    ladders = [Ladder(scheme, tol) for scheme in schemes]

    def outlook(ladder: Ladder) -> float:
        error = ladder.found.error if ladder.found else 1.0
        work = ladder.spent + ladder.next_work
        handicap = work if ladder is ladders[0] else 3 * work + 0.3
        return handicap * (1 + math.log10(max(error / tol, 1))) ** 2

    while (leader := min(ladders, key=lambda ladder: ladder.error)).error > tol:
        left = WORK - sum(ladder.spent for ladder in ladders)
        able = [each for each in ladders if each.next_work <= left and each.growths <= MOST_GROWTHS]
        if leader.best and leader.best.estimate.error < leader.error / 10:
            return leader.best, "rounding errors in the problem's numbers are larger"
        if not able:
            size = leader.next_size
            limit = "not fit in memory" if size > MOST_NODES else "take too long"
            return leader.best, f"the next grid, of {size:,} nodes, would {limit}"
        if insist and left < 0.9 * WORK and (nodes := min(each.nodes_needed for each in ladders)) < math.inf:
            if nodes > 4 * MOST_NODES:
                return leader.best, f"it needs a grid of about {nodes:.0e} nodes, which would not fit in memory"
        chosen = min(able, key=outlook)
        if not chosen.spent:  # a late starter need not find the box again
            chosen.begin(max(ladders, key=lambda ladder: ladder.growths).box)
        chosen.climb()
    return leader.best, ""

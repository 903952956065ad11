"""Refine a scheme until its error is small, and confirm the box on a larger one. Race several schemes."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hjb.reference.block import EPSILON
from hjb.reference.convergence import WINDOWS, Estimate, estimate, refinement
from hjb.reference.errors import Unresolved, infinite_z
from hjb.reference.grid import Box, Grid
from hjb.reference.scheme import Scheme
from hjb.reference.table import Table
from hjb.reference.tabulated import Tabulated
from hjb.reference.walls import Walls

WORK = 50.0
"""Nominal seconds that one block may take."""
PATIENCE = 2.0
"""Where coefficients are slow to evaluate, the race ends after this many times `WORK` of CPU time."""
MOST_NODES = 2_200_000
"""With its working arrays and tables, a grid of this size stays under 2 GB."""
MOST_GROWTHS = 8
SETUP = 1e-3

log = logging.getLogger("hjb")


class Ladder:
    """One scheme's progress. Each `climb` solves on the next finer grid."""

    def __init__(self, scheme: Scheme, tol: float) -> None:
        self.scheme, self.tol = scheme, tol
        self.spent, self.growths, self.failures = 0.0, 0, 0
        self.best: Tabulated | None = None
        self._lock = threading.Lock()
        self.begin(scheme.survey.box)

    def begin(self, box: Box) -> None:
        self.box, self.level = box, 0
        self.rungs: list[tuple[float, Table]] = []
        self.found: Estimate | None = None
        self.walls: Walls | None = None
        self.tested = 0.0
        """The refinement at which `walls` were measured, or inf once they are settled."""
        while (self._grid(self._refinement).spacing > self.scheme.widest).any():
            self.level += 1

    @property
    def _refinement(self) -> float:
        return refinement(self.level, erratic=self.scheme.erratic)

    @property
    def error(self) -> float:
        return self.best.error if self.best else math.inf

    def _grid(self, refined: float, box: Box | None = None) -> Grid:
        # A box that has grown keeps its spacing, unless it has more than doubled.
        first = self.scheme.survey.box
        sized = replace(first, edges=first.edges * np.maximum(1, self.box.size / first.size / 2))
        return Grid(box or self.box, self.scheme.spacing(sized, refined))

    @property
    def next_size(self) -> int:
        return self._grid(self._refinement).size

    @property
    def next_work(self) -> float:
        refined = self._refinement
        return self.scheme.cost(self._grid(refined), refined) if self.next_size <= MOST_NODES else math.inf

    @property
    def nodes_needed(self) -> float:
        """A hopeful forecast of the grid that would reach the tolerance, or inf while there is none."""
        if self.best is None:
            return math.inf
        order = 10 if self.scheme.series else min(self.scheme.order + 5, 20)
        return self.best.tables[-1].grid.size * (self.error / self.tol) ** (self.scheme.block.dim / order)

    def _run(self, refined: float, box: Box | None = None, like: Table | None = None) -> Table:
        grid = self._grid(refined, box)
        work = self.scheme.cost(grid, refined)
        if grid.size > MOST_NODES or work > WORK or not (len(self.rungs) > 1 or self.scheme.sees_end(grid)):
            raise Unresolved
        with self._lock:
            self.spent += work
        table = self.scheme.run(grid, refined, like)
        if not math.isfinite(table.log_z):
            raise Unresolved
        return table

    def climb(self) -> None:
        refined = self._refinement
        self.level, self.spent = self.level + 1, self.spent + SETUP
        try:
            self.rungs = [*self.rungs, (refined, self._run(refined))][-(WINDOWS[-1] + 3) :]
        except Unresolved:
            log.debug("%s on %s: unresolved", self.scheme.label, self._grid(refined).shape)
            self.rungs, self.found, self.failures = [], None, self.failures + 1
            return
        if len(self.rungs) < 3:
            return
        scheme, tables = self.scheme, [table for _, table in self.rungs]
        answers = [table.log_z for table in tables]
        series = scheme.order if scheme.series else None
        found = self.found = estimate([r for r, _ in self.rungs], answers, series, erratic=scheme.erratic)
        log.debug("%s on %s: %.12g ± %.1e", scheme.label, tables[-1].grid.shape, found.log_z, found.error)
        if found.error > max(0.3, self.tol):
            return
        try:
            self._test_box(found)
        except Unresolved:
            self.failures += 30  # a finer grid seldom mends this
        if self.walls:
            error = found.error + 2 * abs(self.walls.change) + self._rounding(found)
            if error < self.error:
                self.best = Tabulated(scheme, tables, found, self.walls, error, refined)

    def _rounding(self, found: Estimate) -> float:
        """What no refinement shows: rounding in the scheme and the coefficients, and integrating g."""
        block = self.scheme.block
        offset = np.max(np.abs(block.problem.start @ block.dual) / block.scale)
        inherited = block.precision * (4 + offset) * (1 + abs(found.log_z))
        integration = (self.scheme.accuracy or 0) * (4, 0.5, 0.25)[block.dim - 1]
        return 2e-11 + 4000 * EPSILON * np.abs(found.weights).sum() + inherited + integration

    def _test_box(self, found: Estimate) -> None:
        """Measure the walls on the coarsest grid that can tell. If they matter, begin again."""
        recent = self.rungs[-2 if self.scheme.block.dim == 1 else -3 :]
        for refined, table in recent if found.error < self.tol else recent[:-1]:
            noise = 0 if self.scheme.series else abs(table.log_z - found.log_z)
            if refined > self.tested and noise < max(0.1, self.tol, 3 * found.error):
                break
        else:
            return
        run, before = partial(self._run, refined), self.walls
        walls = self.walls = Walls.measure(run, self.box, table.grid.spacing)
        change, enough = walls.change, max(self.tol / 6, 1e-13 * (10 + abs(table.log_z)))
        self.tested = math.inf if abs(change) <= enough else refined
        if abs(change) <= enough:
            return
        log.debug("a larger box than %s changes log Z by %.1e", self.box.edges.tolist(), change)
        # A scheme's own noise can pass for an effect of the walls, but does not recur on a finer grid.
        if abs(change) > 10 * (noise + found.error) or (before and 0.4 < change / before.change < 2.5):
            self.growths += 1
            if self.growths > MOST_GROWTHS and change > 0.01:
                raise infinite_z("it keeps growing with the box on which it is computed")
            self.best = None if self.best and abs(change) > self.error else self.best
            self.begin(walls.better_box(run, self.box, enough))


def race(
    schemes: list[Scheme], tol: float, progress: Callable[[str], None], *, insist: bool
) -> tuple[Tabulated | None, str]:
    """Climb whichever scheme promises to finish soonest, the first being the favourite.

    Returns the best result, and what stopped the race short of `tol`, if anything did.
    If the caller will `insist` on `tol`, the race ends as soon as that is clearly out of reach.
    """
    ladders = [Ladder(scheme, tol) for scheme in schemes]
    ahead, began = {ladders[0]: ladders[0].next_work}, time.thread_time()

    def outlook(ladder: Ladder) -> float:
        error = ladder.found.error if ladder.found else 1.0
        work = ladder.spent + ahead.get(ladder, 0.0)
        handicap = work if ladder is ladders[0] else 3 * work + 0.3
        return (
            handicap
            * (1 if ladder.rungs and ladder.failures < 30 else 1 + ladder.failures / 3)
            * (1 + math.log10(max(error / tol, 1))) ** 2
        )

    while (leader := min(ladders, key=lambda ladder: ladder.error)).error > tol:
        left = WORK - max(sum(ladder.spent for ladder in ladders), (time.thread_time() - began) / PATIENCE)
        able = [each for each in ladders if ahead.get(each, 0.0) <= left and each.growths <= MOST_GROWTHS]
        if leader.best and leader.tested == math.inf and leader.best.estimate.error < leader.error / 10:
            return leader.best, "rounding errors in the problem's numbers are larger"
        if not able:
            size = leader.next_size
            limit = "not fit in memory" if size > MOST_NODES else "take too long"
            return leader.best, f"the next grid, of {size:,} nodes, would {limit}"
        nodes = min(each.nodes_needed for each in ladders)
        if insist and left < 0.9 * WORK and 4 * MOST_NODES < nodes < math.inf:
            return leader.best, f"it needs a grid of about {nodes:.0e} nodes, which would not fit in memory"
        chosen = min(able, key=outlook)
        if not chosen.spent:  # a late starter need not find the box again
            chosen.begin(max(ladders, key=lambda ladder: ladder.growths).box)
        if chosen in ahead:
            if left < 0.99 * WORK:
                best = f"; so far ± {leader.error:.0e}" if leader.best else ""
                progress(f"{chosen.scheme.label}, {chosen.next_size:,} nodes{best}")
            chosen.climb()
        ahead[chosen] = chosen.next_work
    return leader.best, ""

"""`solve`: find a problem's structure, solve each independent block, and put the answers together."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hjb.errors import InputError, SolveError, positive_number, suggest, whole_number
from hjb.problem import MAX_STEPS, Problem
from hjb.reference.block import Block
from hjb.reference.errors import AccuracyWarning, NoReference
from hjb.reference.ladder import race
from hjb.reference.methods import decorrelated, schemes
from hjb.reference.part import Part, typical
from hjb.reference.radial import Revolved, Symmetry, symmetry
from hjb.reference.riccati import linear_quadratic
from hjb.reference.separable import adds_up, representatives, split
from hjb.reference.solution import Piece, Solution

METHODS = ("auto", "fd", "quadrature", "exact")
TOLERANCES = {1: 1e-6, 2: 1e-4, 3: 1e-2}
"""The default tolerance on log Z, by the dimension of the largest grid."""
MOST_DIM = 2000
SHARES = np.linspace(0, 2, 512).clip(0, 1)
"""Structure is checked again on optimal paths, at these shares of the horizon. Half are at its end."""


def solve(
    problem: Problem,
    *,
    method: str = "auto",
    steps: int | None = None,
    tol: float | None = None,
    region: tuple[Any, Any] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Solution:
    """Compute V, u* and log Z, with a bound on the error of log Z.

    Args:
        problem: What to solve.
        method: "exact" allows closed forms only. "fd" and "quadrature" put every block on such a grid.
        steps: Solve the Euler chain of this many steps, in place of the SDE.
        tol: The largest absolute error of log Z to accept. Without it, the solver aims at 1e-6, 1e-4 or 1e-2
            on grids of one, two or three dimensions, and warns if it must settle for less.
        region: Corners (low, high) of a box of states to solve on, besides those where paths go.
        progress: Is given a line of text before each long step.

    Raises:
        NoReference: No method applies.
        SolveError: Z is 0 or infinite, paths explode or meet NaN, or `tol` is out of reach.
    """
    began = time.perf_counter()
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem is a {type(problem).__name__}. Make one with hjb.Problem or hjb.load_problem."
        )
    if method not in METHODS:
        raise InputError(f"method is {method!r}. {suggest(str(method), METHODS)}")
    steps = None if steps is None else whole_number("steps", steps, 1, MAX_STEPS)
    if steps and method == "fd":
        raise InputError(
            "method fd solves continuous time, and steps asks for a chain. Use quadrature, or drop steps."
        )
    if problem.dim > MOST_DIM:
        raise NoReference(f"No reference applies: structure is sought in up to {MOST_DIM:,} dimensions.")
    tol = None if tol is None else positive_number("tol", tol)
    job = _Job(method, steps, tol, _corners(region, problem), progress or (lambda line: None))
    with np.errstate(all="ignore"):
        pieces = job.pieces(Block.of(problem))
    log_z = math.fsum(piece.copies * piece.part.log_z for piece in pieces)
    error = float(sum(piece.copies * piece.part.error for piece in pieces))
    seconds = time.perf_counter() - began
    solution = Solution(log_z, error, _describe(pieces), seconds, steps, job.aim, problem, pieces)
    if solution.converged:
        return solution
    shortfall = (
        f"A tolerance of {job.aim:.0e} is out of reach: {job.obstacle}. The best found is {solution}. "
        f"Ask for a tolerance of {_rounded_up(error)} or more."
    )
    if tol is not None:
        raise SolveError(shortfall)
    warnings.warn(shortfall, AccuracyWarning, stacklevel=2)
    return replace(solution, shortfall=shortfall)


@dataclass
class _Job:
    method: str
    steps: int | None
    tol: float | None
    region: np.ndarray | None
    progress: Callable[[str], None]
    aim: float = field(init=False, default=TOLERANCES[1])
    obstacle: str = field(init=False, default="rounding errors are larger")

    def pieces(self, whole: Block) -> tuple[Piece, ...]:
        """Solve by the finest structure that still holds where the solution's own paths go."""
        self.aim = self.tol or self.aim
        # A large linear-quadratic problem is far cheaper by blocks, if it has them.
        if whole.dim <= 64 and (part := self._closed_form(whole)):
            return (Piece(part, whole.dual, 1),)
        blocks = split(whole)
        if len(blocks) > 1 and (pieces := self._product(whole, blocks)):
            return pieces
        return self._product(whole, [whole], closed=whole.dim > 64)

    def _closed_form(self, block: Block) -> Part | None:
        return linear_quadratic(block, self.steps) if self.method in ("auto", "exact") else None

    def _product(self, whole: Block, blocks: list[Block], *, closed: bool = True) -> tuple[Piece, ...]:
        """A piece for each kind of block, or none if the blocks turn out to interact."""
        blocks = [decorrelated(block) for block in blocks]
        models = representatives(blocks)
        exact = {model: self._closed_form(model) if closed else None for model in dict.fromkeys(models)}
        shapes = {model: self._symmetry(model) for model, part in exact.items() if part is None}
        largest = max((1 if shape else model.dim for model, shape in shapes.items()), default=1)
        self.aim = self.tol or TOLERANCES[largest]
        share = self.aim / max(1, sum(model in shapes for model in models))
        pieces, visited = [], np.zeros((len(SHARES), whole.dim))
        for model, part in exact.items():
            copies = [block for block, its in zip(blocks, models, strict=True) if its is model]
            part = part or self._on_grid(model, shapes[model], copies, 0.99 * share)
            pieces.append(Piece(part, np.hstack([block.dual for block in copies]), len(copies)))
            if len(blocks) > 1:
                states = typical(part, SHARES, len(copies))
                visited += states.reshape(len(visited), -1) @ np.hstack([block.basis for block in copies]).T
        return tuple(pieces) if len(blocks) == 1 or adds_up(whole, blocks, models, visited) else ()

    def _symmetry(self, block: Block) -> Symmetry | None:
        """The radial symmetry by which to solve a block, None for a plain grid, or else a refusal."""
        found = symmetry(block) if self.method != "fd" and block.dim > 1 else None
        if found is None and (block.dim > 3 or self.method == "exact"):
            raise self._refusal(block)
        return found

    def _refusal(self, block: Block) -> NoReference:
        if block.dim <= 3:
            return NoReference(
                "No closed form applies: the problem is neither linear-quadratic nor radial. Use auto."
            )
        if self.method in ("fd", "quadrature"):
            return NoReference(
                f"No grid applies: {block.dim} coordinates interact, and a grid takes three. Try auto."
            )
        return NoReference(
            f"No reference applies: {block.dim} coordinates interact, a grid takes at most three, "
            "and they are neither linear-quadratic nor radial. "
            "If the problem separates in rotated coordinates, give rotation."
        )

    def _on_grid(self, block: Block, shape: Symmetry | None, copies: list[Block], tol: float) -> Part:
        region = None
        if self.region is not None:
            duals = np.array([copy.dual for copy in copies])
            middle, half = self.region.mean(0) @ duals, np.ptp(self.region, axis=0) / 2 @ np.abs(duals)
            region = np.array([(middle - half).min(0), (middle + half).max(0)])
            if shape:
                region = np.full(
                    (2, 1), np.linalg.norm(np.abs(region - shape.centre).max(0)) - shape.ray.radius
                )
        candidates = schemes(shape.ray if shape else block, self.method, self.steps, tol, region)
        part, obstacle = race(candidates, tol, self.progress, insist=self.tol is not None)
        if part is None:
            causes = (
                "Z may be 0 or infinite, or the problem may have features far finer than its paths' range."
            )
            remedy = "Use fewer steps, or none for continuous time." if (self.steps or 0) > 2000 else causes
            raise SolveError(f"No grid gave a steady log Z, and {obstacle}. {remedy}")
        self.obstacle = obstacle or self.obstacle
        if shape is None:
            return part
        revolved = Revolved(shape, part, part.log_z, part.error, part.method)
        if shape.holds(typical(revolved, SHARES, 1)[:, 0]):
            return revolved
        if block.dim > 3 or self.method == "exact":
            raise self._refusal(block)
        return self._on_grid(block, None, copies, tol)


def _corners(region: Any, problem: Problem) -> np.ndarray | None:
    """`region` as (2, dim), relative to the start."""
    if region is None:
        return None
    try:
        low, high = (np.broadcast_to(np.asarray(corner, dtype=float), problem.dim) for corner in region)
        if np.isfinite(high - low).all() and (low <= high).all():
            return np.array([low, high]) - problem.start
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"region must be (low, high), each a number or {problem.dim} of them, but is {region!r}."
    )


def _describe(pieces: tuple[Piece, ...]) -> str:
    if len(pieces) == 1 == pieces[0].copies:
        return pieces[0].part.method
    counts: dict[tuple[int, str], int] = {}
    for piece in pieces:
        counts[piece.dim, piece.part.method] = counts.get((piece.dim, piece.part.method), 0) + piece.copies
    return "product of " + " and ".join(f"{n} × {dim}-d ({method})" for (dim, method), n in counts.items())


def _rounded_up(error: float) -> str:
    unit = 10.0 ** math.floor(math.log10(error))
    return f"{math.ceil(1.5 * error / unit) * unit:.1g}"

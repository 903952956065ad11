"""A problem's step as tapes: forward, and backward for the adjoint."""

from functools import cached_property

import numpy as np

from hjb.coefficients import Coefficient
from hjb.formula import Node, gradient, graph
from hjb.neural.compiled.lanes import WIDTH
from hjb.neural.compiled.player import played
from hjb.neural.compiled.tape import MOST_ROWS, Tape, record, rows_needed
from hjb.neural.compiled.timetable import Timed, timed_formula
from hjb.problem import Problem
from hjb.tracing import alike, formula_of, probe_states


class Dynamics:
    """Both tapes start with the inputs x, t and the push vΔt + ΔW.

    Attributes:
        fed: The coefficients that are no formula. The engine calls them at each step, and feeds in their values.
        forward: From these inputs and the fed values to b, σ·push and f.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        self._timetable: dict[Node, np.ndarray] = {}
        self.fed: list[Coefficient] = []
        self._inputs = [problem.x, problem.t, graph.variable("push", (problem.noise_dim,))]
        push = self._inputs[2]
        drift, sigma, cost = (
            self._formula(c, problem, steps)
            for c in (problem.drift, problem.diffusion.entries, problem.running_cost)
        )
        self._results = [
            drift,
            sigma * push if problem.diffusion.is_diagonal else graph.matmul(sigma, push),
            cost,
        ]
        self.forward = record(self._inputs, self._results, self._timetable)

    def _formula(self, coefficient: Coefficient, problem: Problem, steps: int) -> Node:
        node = formula_of(coefficient, problem)
        if node is None and coefficient.uses_time and (timed := _timed(coefficient, problem, steps)):
            node, self._timetable = timed.node, self._timetable | timed.timetable
        if node is None or (node.inputs and rows_needed(node) > max(MOST_ROWS, 4 * node.size)):
            node = graph.variable("fed", coefficient.shape)
            self.fed.append(coefficient)
            self._inputs.append(node)
        return node

    def feed(self, x: np.ndarray, t: float) -> list[np.ndarray]:
        """The fed values, each (size, lanes), at states x (dim, lanes)."""
        return [coefficient(x.T, t).reshape(x.shape[1], -1).T for coefficient in self.fed]

    @cached_property
    def backward(self) -> Tape:
        """From the inputs and a covector for each result to the pairing's slopes in x and in the push."""
        covectors = [graph.variable("covector", result.shape) for result in self._results]
        drift, kick, cost = (
            graph.reduce("sum", c * r) for c, r in zip(covectors, self._results, strict=True)
        )
        x, _, push = self._inputs
        return record(
            [*self._inputs, *covectors],
            [gradient(drift + kick + cost, x), gradient(kick, push)],
            self._timetable,
        )


@np.errstate(all="ignore")
def _timed(coefficient: Coefficient, problem: Problem, steps: int) -> Timed | None:
    """The coefficient with a table for what it makes of t, checked against it on a batch."""
    timed = timed_formula(coefficient.compact, problem, steps)
    if timed is None or rows_needed(timed.node) > MOST_ROWS:
        return None
    node = graph.gather(timed.node, np.resize(timed.node.positions, coefficient.shape))
    tape, states = record([problem.x], [node], timed.timetable), probe_states(problem, WIDTH)
    for step in range(steps - 1, -1, -1 - steps // 50):
        rows = played(tape, step, states.T)
        if not alike(rows[tape.results].T, coefficient(states, step * (problem.horizon / steps))):
            return None
    return Timed(node, timed.timetable)

"""A user's control as float32 tapes, so that the kernels run it without Python."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from hjb.formula import graph
from hjb.formula.gradient import adjoints_of, gradient
from hjb.formula.weights import THETA
from hjb.neural.compiled.backward import DEPTH, add_links
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, masked, store, where
from hjb.neural.compiled.player import play
from hjb.neural.compiled.tape import Tape, fresh_rows, record, with_weights
from hjb.neural.compiled.timetable import Timed
from hjb.neural.controls import Checked, trainable
from hjb.problem import Problem
from hjb.tracing import probe_states

_CACHE = 1 << 19


class TracedControl:
    """Its tapes start with the inputs x and `THETA`, and those that go back with scores on u. It is a `Puller`.

    Attributes:
        forward: To u.
        backward: To each dense node's input and the slopes in its output.
        to_state: To the slopes in x, for a pathwise loss. Otherwise None.
        probes: States on which to check the tapes.
    """

    def __init__(self, control: Checked, problem: Problem, steps: int, timed: Timed, pathwise: bool) -> None:
        self.control, self.parameters = control, list(trainable(control.control).values())
        self.dt, self.probes = problem.horizon / steps, probe_states(problem, WIDTH).astype(np.float32)
        self.start = problem.start.astype(np.float32)
        scores = graph.variable("scores", (problem.noise_dim,))
        u = graph.gather(timed.node, scores.positions)
        pairing = graph.reduce("sum", u * scores)
        tape = partial(record, [problem.x, THETA, scores], timetable=timed.timetable, dtype=np.float32)
        self.forward = tape([u])
        self.to_state = tape([gradient(pairing, problem.x)]) if pathwise else None
        slopes = adjoints_of(pairing, THETA)
        layers = [node for node in slopes if node.op == "dense"]
        results = [graph.constant(1.0), *(part for node in layers for part in (node.args[0], slopes[node]))]
        self.backward = tape(results, in_runs=True)
        one, *firsts = self.backward.results[np.cumsum([0, *(part.size for part in results[:-1])])].tolist()
        links, at = [], 0
        for node, source, target in zip(layers, firsts[::2], firsts[1::2], strict=True):
            rows, columns = len(node.data) - 1, node.data.shape[1]
            for n in range(node.size // columns):
                links.append((source + n * rows, rows, target + n * columns, columns, at))
                links.append((one, 1, target + n * columns, columns, at + rows * columns))
            at += node.data.size
        self.links, self.size = np.array(links, np.int64).reshape(-1, 5), at
        self.places = torch.from_numpy(np.concatenate([np.empty(0, int), *(n.data.ravel() for n in layers)]))

    def read_weights(self) -> None:
        theta = torch.cat([torch.zeros(0), *(p.detach().flatten() for p in self.parameters)]).numpy()
        self.forward, self.backward = with_weights(self.forward, theta), with_weights(self.backward, theta)
        self.to_state = self.to_state and with_weights(self.to_state, theta)

    def pull(
        self, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, steps: slice, sums: np.ndarray
    ) -> None:
        tape, count = self.backward, len(self.backward.values) | 1
        rows = aligned(min(DEPTH, max(8, _CACHE // (4 * WIDTH * count))), count, WIDTH)
        rows[:, : len(tape.values)] = fresh_rows(tape)
        _pull_back(tape, self.links, self.start, inputs, scores, factors, steps.start, steps.stop, rows, sums)

    def to_theta(self, sums: Tensor) -> Tensor:
        count = sum(p.numel() for p in self.parameters)
        return sums.new_zeros(count + 1, *sums.shape[1:]).index_add_(0, self.places + 1, sums)[1:]


@lean_kernel
def _pull_back(
    tape: Tape,
    links: np.ndarray,
    start: np.ndarray,
    inputs: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    first_step: int,
    stop_step: int,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A path that is left out is put at the `start`, where the control is sure to be defined."""
    dim, slot = len(start), 0
    for n in range(first_step, stop_step):
        for vector in range(len(inputs)):
            factor, own = load(factors, vector, 0), rows[slot]
            for i in range(dim):
                store(own, i, 0, where(factor, load(inputs[vector, n], i, 0), start[i]))
            for j in range(scores.shape[2]):
                store(own, dim + 1 + j, 0, masked(load(scores[vector, n], j, 0), factor) * factor)
            play(tape, n, own)
            slot += 1
            if slot == len(rows) or (n, vector) == (stop_step - 1, len(inputs) - 1):
                add_links(links, rows, rows, slot, sums)
                slot = 0

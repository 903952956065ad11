"""A user's control as float32 tapes, so that the kernels run it without Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from hjb.formula import graph
from hjb.formula.gradient import adjoints_of, gradient
from hjb.formula.weights import THETA
from hjb.neural.compiled.backward import DEPTH, add_links
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, masked, store, where
from hjb.neural.compiled.player import play
from hjb.neural.compiled.tape import Tape, fresh_rows, record, rows_needed, scalar_rows, with_weights
from hjb.neural.compiled.tiles import NATIVE
from hjb.neural.compiled.timetable import Timed, timed_formula
from hjb.neural.controls import Checked, trainable
from hjb.neural.quiet import parameter_count
from hjb.problem import Problem
from hjb.tracing import probe_states

# Past these sizes torch's own kernels are as fast.
_MOST_WEIGHTS = 100_000
_MOST_ROWS = 8000
_MOST_SCALAR_ROWS = 64

_CACHE = 1 << 19
_ROUNDING = 1e-4


class TracedControl:
    """Its tapes start with the inputs x and `THETA`, and those that go back with scores on u. It is a `Puller`.

    Attributes:
        forward: To u.
        backward: To each dense node's input and the slopes in its output.
        to_state: To the slopes in x, for a pathwise loss. Otherwise None.
        gain: The factor on u in the last batch.
    """

    def __init__(self, control: Checked, problem: Problem, steps: int, timed: Timed, pathwise: bool) -> None:
        self.control, self.parameters = control, list(trainable(control.control).values())
        self.dt, self.probes = problem.horizon / steps, probe_states(problem, WIDTH).astype(np.float32)
        self.start, self.gain = problem.start.astype(np.float32), 1.0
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

    @classmethod
    def of(cls, control: Checked, problem: Problem, steps: int, *, pathwise: bool) -> "TracedControl | None":
        """None for a control that the tapes cannot stand for, or would not speed up."""
        module, parameters = control.control, list(trainable(control.control).values())
        if {control.dtype, *(p.dtype for p in parameters)} != {torch.float32} or _has_hooks(module):
            return None
        if parameter_count(module) > _MOST_WEIGHTS:
            return None
        with (
            suppress(Exception),
            _undone(module) as unchanged,
        ):  # on a probe a control may fail, and yet be right
            timed = timed_formula(control, problem, steps, parameters)
            if timed is None or rows_needed(timed.node) > _MOST_ROWS:
                return None
            traced = cls(control, problem, steps, timed, pathwise)
            fast = (
                scalar_rows(traced.forward) <= _MOST_SCALAR_ROWS
                and len(traced.forward.matrices) < 2 * _MOST_WEIGHTS
            )
            return traced if fast and traced.refresh(steps // 3) and unchanged() else None
        return None

    def refresh(self, step: int) -> bool:
        """Read the weights, and tell whether the tapes still give the control's values and slopes at `step`.

        A trace sees neither Python attributes that change later, nor what is hidden from autograd.
        """
        module = self.control.control
        if list(map(id, trainable(module).values())) != list(map(id, self.parameters)) or _has_hooks(module):
            return False
        theta = torch.cat([torch.zeros(0), *(p.detach().flatten() for p in self.parameters)]).numpy()
        self.forward, self.backward = with_weights(self.forward, theta), with_weights(self.backward, theta)
        self.to_state = self.to_state and with_weights(self.to_state, theta)
        try:
            return all(starmap(_close, self._ours_and_torchs(step)))
        except Exception:  # the control fails on the probes, and paths may never go there
            return False

    @torch.no_grad()
    def holds_on(self, states: Tensor, step: int) -> bool:
        """Whether the control, given a whole batch, gives the tape's values for its first paths.

        A control that mixes paths, as by clipping their common norm, may not do so on the few probes.
        """
        rows, count = fresh_rows(self.forward), min(WIDTH, len(states))
        states = torch.where(states.abs().amax(1, keepdim=True) < 1e30, states, torch.from_numpy(self.start))
        rows[: len(self.start), :count] = states[:count].numpy().T
        play(self.forward, step, rows)
        return _close(rows[self.forward.results, :count].T, self.control(states, step * self.dt)[:count])

    def _ours_and_torchs(self, step: int) -> list[tuple[np.ndarray, Tensor]]:
        dim, size = len(self.start), self.control.size
        scores = np.cos(np.arange(size * WIDTH, dtype=np.float32)).reshape(size, WIDTH)

        def played(tape: Tape) -> np.ndarray:
            rows = fresh_rows(tape)
            rows[:dim], rows[dim + 1 : dim + 1 + size] = self.probes.T, scores
            play(tape, step, rows)
            return rows

        with torch.enable_grad():
            x = torch.tensor(self.probes, requires_grad=self.to_state is not None)
            u = self.control(x, step * self.dt)
            pairs = [(played(self.forward)[self.forward.results].T, u)]
            if not self.parameters:
                return pairs
            wanted = [x] * x.requires_grad + self.parameters
            slopes = list(torch.autograd.grad(u, wanted, torch.from_numpy(scores.T), materialize_grads=True))
        if self.to_state:
            pairs.append((played(self.to_state)[self.to_state.results].T, slopes.pop(0)))
        rows, sums = played(self.backward)[None], aligned(self.size, NATIVE)
        add_links(self.links, rows, rows, 1, sums)
        ours = self.to_theta(torch.from_numpy(sums).sum(1)).numpy()
        return [*pairs, (ours, torch.cat([slope.flatten() for slope in slopes]))]

    def pull(
        self, inputs: np.ndarray, scores: np.ndarray, factors: np.ndarray, steps: slice, sums: np.ndarray
    ) -> None:
        tape, count = self.backward, len(self.backward.values) | 1
        rows = aligned(min(DEPTH, max(8, _CACHE // (4 * WIDTH * count))), count, WIDTH)
        rows[:, : len(tape.values)] = fresh_rows(tape)
        factors = factors * np.float32(self.gain)
        _pull_back(tape, self.links, self.start, inputs, scores, factors, steps.start, steps.stop, rows, sums)

    def to_theta(self, sums: Tensor) -> Tensor:
        count = sum(p.numel() for p in self.parameters)
        return sums.new_zeros(count + 1, *sums.shape[1:]).index_add_(0, self.places + 1, sums)[1:]


def _has_hooks(module: object) -> bool:
    """Hooks that change gradients, as by clipping them, may leave a probe's alone."""
    parts = [*module.modules(), *module.parameters()] if isinstance(module, torch.nn.Module) else []
    return any(
        getattr(part, name, None) for part in parts for name in ("_backward_hooks", "_backward_pre_hooks")
    )


@contextmanager
def _undone(module: object) -> Iterator[Callable[[], bool]]:
    """Puts a module's buffers and torch's generator back. It yields a test of whether the buffers are as they were."""
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    saved = [(part, name, b, b.clone()) for part in parts for name, b in part.named_buffers(recurse=False)]
    try:
        with torch.random.fork_rng(devices=[]):
            yield lambda: all(torch.equal(getattr(part, name), values) for part, name, _, values in saved)
    finally:
        for part, name, buffer, values in saved:
            buffer.data.copy_(values)
            setattr(part, name, buffer)


@np.errstate(invalid="ignore")
def _close(ours: np.ndarray, theirs: Tensor) -> bool:
    expected = theirs.detach().numpy()
    return bool(np.abs(ours - expected).max() <= _ROUNDING * np.abs(expected).max() + 1e-30)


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

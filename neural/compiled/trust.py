"""Decides whether a trace may stand for a user's control: at first, and again at each batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from hjb.neural.compiled.backward import add_links
from hjb.neural.compiled.lanes import WIDTH, aligned
from hjb.neural.compiled.player import played
from hjb.neural.compiled.tape import rows_needed, scalar_rows
from hjb.neural.compiled.tiles import NATIVE
from hjb.neural.compiled.timetable import timed_formula
from hjb.neural.compiled.traced import TracedControl
from hjb.neural.controls import Checked, trainable
from hjb.neural.quiet import parameter_count
from hjb.problem import Problem

# Past these sizes torch's own kernels are as fast.
_MOST_WEIGHTS = 100_000
_MOST_ROWS = 8000
_MOST_SCALAR_ROWS = 64

_ROUNDING = 1e-4


def trusted_trace(control: Checked, problem: Problem, steps: int, *, pathwise: bool) -> TracedControl | None:
    """None for a control that the tapes cannot stand for, or would not speed up."""
    module, parameters = control.control, list(trainable(control.control).values())
    precisions = {control.dtype, *(p.dtype for p in parameters)}
    if precisions != {torch.float32} or parameter_count(module) > _MOST_WEIGHTS:
        return None
    # A control may fail on a probe, and yet be right wherever paths go.
    with suppress(Exception), _undone(module) as unchanged:
        timed = timed_formula(control, problem, steps, parameters)
        if timed is None or rows_needed(timed.node) > _MOST_ROWS:
            return None
        traced = TracedControl(control, problem, steps, timed, pathwise)
        if (
            scalar_rows(traced.forward) > _MOST_SCALAR_ROWS
            or len(traced.forward.matrices) > 2 * _MOST_WEIGHTS
        ):
            return None
        return traced if holds(traced, steps // 3) and unchanged() else None
    return None


def holds(traced: TracedControl, step: int) -> bool:
    """Read the weights, and tell whether the tapes still give the control's values and slopes at `step`.

    A trace sees neither Python attributes that change later, nor what is hidden from autograd.
    """
    module = traced.control.control
    if list(map(id, trainable(module).values())) != list(map(id, traced.parameters)) or _has_hooks(module):
        return False
    traced.read_weights()
    with suppress(Exception):
        return all(starmap(_close, _ours_and_torchs(traced, step)))
    return False


@torch.no_grad()
def holds_on(traced: TracedControl, states: Tensor, step: int) -> bool:
    """Whether the control, given a whole batch, gives the tape's values for its first paths.

    A control that mixes paths, as by clipping their common norm, may not do so on the few probes.
    """
    states = torch.where(states.abs().amax(1, keepdim=True) < 1e30, states, torch.from_numpy(traced.start))
    first = states[:WIDTH].numpy()
    ours = played(traced.forward, step, first.T)[traced.forward.results, : len(first)]
    return _close(ours.T, traced.control(states, step * traced.dt)[:WIDTH])


def _ours_and_torchs(traced: TracedControl, step: int) -> list[tuple[np.ndarray, Tensor]]:
    scores = np.cos(np.arange(traced.control.size * WIDTH, dtype=np.float32)).reshape(-1, WIDTH)
    inputs = np.vstack([traced.probes.T, np.zeros(WIDTH), scores])
    with torch.enable_grad():
        x = torch.tensor(traced.probes, requires_grad=traced.to_state is not None)
        u = traced.control(x, step * traced.dt)
        pairs = [(played(traced.forward, step, inputs)[traced.forward.results].T, u)]
        if not traced.parameters:
            return pairs
        wanted = [x] * x.requires_grad + traced.parameters
        slopes = list(torch.autograd.grad(u, wanted, torch.from_numpy(scores.T), materialize_grads=True))
    if traced.to_state:
        pairs.append((played(traced.to_state, step, inputs)[traced.to_state.results].T, slopes.pop(0)))
    rows, sums = played(traced.backward, step, inputs)[None], aligned(traced.size, NATIVE)
    add_links(traced.links, rows, rows, 1, sums)
    ours = traced.to_theta(torch.from_numpy(sums).sum(1)).numpy()
    return [*pairs, (ours, torch.cat([slope.flatten() for slope in slopes]))]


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

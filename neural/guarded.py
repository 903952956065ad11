"""The compiled engine for a user's control for as long as its trace holds, and from then on plain torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hjb.neural.batch import Batch, Ends, Engine
from hjb.neural.compiled.engine import CompiledEngine
from hjb.neural.compiled.traced import TracedControl
from hjb.neural.compiled.trust import holds, holds_on
from hjb.neural.streams import Stream
from hjb.problem import Problem


class GuardedEngine(Engine):
    """Each call checks the trace at one step. For batches, that step changes from call to call."""

    def __init__(self, traced: TracedControl, compiled: CompiledEngine, plain: Engine) -> None:
        self.traced, self.plain = traced, plain
        self.current: Engine = compiled
        self.steps, self.paths_at_once = compiled.steps, compiled.paths_at_once

    def batch(self, problem: Problem, stream: Stream, count: int, **options: Any) -> Batch:
        step = stream.key % self.steps
        if self.current is not self.plain and holds(self.traced, step):
            batch = self.current.batch(problem, stream, count, **options)
            if holds_on(self.traced, batch.some_states(slice(step, step + 1))[0], step):
                return _GuardedBatch(
                    batch, lambda: self._fall_back().batch(problem, stream, count, **options)
                )
        return self._fall_back().batch(problem, stream, count, **options)

    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        if self.current is not self.plain and holds(self.traced, self.steps - 1):
            ends = self.current.ends(problem, stream, count)
            if holds_on(self.traced, torch.from_numpy(ends.final_states), self.steps - 1):
                return ends
        return self._fall_back().ends(problem, stream, count)

    def gram(self, jacobian: Tensor, prior: Tensor) -> Tensor:
        return self.current.gram(jacobian, prior)

    def _fall_back(self) -> Engine:
        self.current = self.plain
        return self.plain


class _GuardedBatch(Batch):
    """Where a slope is 0·∞, torch often has a special case. It then draws the same batch again."""

    def __init__(self, batch: Batch, redraw: Callable[[], Batch]) -> None:
        self.paths, self._batch, self._redraw = batch.paths, batch, redraw
        self._muted: Tensor | None = None

    def some_states(self, steps: slice) -> Tensor:
        return self._batch.some_states(steps)

    def mute(self, steps: Tensor) -> None:
        self._muted = steps
        self._batch.mute(steps)

    def _in_torch(self) -> Batch:
        batch = self._redraw()
        if self._muted is not None:
            batch.mute(self._muted)
        return batch

    def gradient(self, slopes: dict[str, Tensor]) -> Tensor:
        found = self._batch.gradient(slopes)
        return found if found.isfinite().all() else self._in_torch().gradient(slopes)

    def jacobian(self, used: Tensor) -> Tensor:
        found = self._batch.jacobian(used)
        return found if found.sum().isfinite() else self._in_torch().jacobian(used)

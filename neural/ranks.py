"""Several processes on one job, through `torch.distributed`.

Each rank draws its share of a batch. All then see the whole batch and take the same step, so the result is that of
one process, to rounding.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from hjb import threads
from hjb.errors import InputError, SolveError
from hjb.neural.batch import LEAVES, Batch, Ends, Engine
from hjb.neural.detours import Detours
from hjb.neural.paths import PER_PATH
from hjb.neural.streams import Stream
from hjb.problem import Problem

_sharing = ContextVar("sharing", default=False)


def count() -> int:
    return distributed.get_world_size() if _sharing.get() else 1


def leads() -> bool:
    """Whether this is the one rank that writes and prints."""
    return not _sharing.get() or distributed.get_rank() == 0


@contextmanager
def _set(sharing: bool) -> Iterator[None]:
    token = _sharing.set(sharing)
    try:
        yield
    finally:
        _sharing.reset(token)


alone = partial(_set, False)


@contextmanager
def together() -> Iterator[None]:
    """Under `torchrun`, `train` and `estimate` inside this block share their paths among the ranks.

    It uses Gloo, and NCCL for tensors on a GPU, unless a process group is set up already. Without `torchrun` it
    does nothing.
    """
    own_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if own_group:
        gpu_each = distributed.is_nccl_available() and torch.cuda.device_count() >= neighbours
        if gpu_each:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        distributed.init_process_group("cpu:gloo,cuda:nccl" if gpu_each else "gloo")
    try:
        sharing = distributed.is_available() and distributed.is_initialized()
        with _set(sharing), threads.limit(max(1, threads.count() // neighbours)):
            yield
    finally:
        if own_group:
            distributed.destroy_process_group()


def _collective(operation: Callable[..., Any], *args: Any) -> None:
    try:
        operation(*args)
    except RuntimeError as fault:
        raise SolveError(
            f"Another rank has stopped. A run's last checkpoint can be resumed. ({str(fault)[:200]})"
        ) from None


def agreed(value: float) -> float:
    """The leading rank's `value`, for decisions that follow a clock."""
    if count() == 1:
        return value
    box = torch.tensor([value], dtype=torch.float64)
    _collective(distributed.broadcast, box, 0)
    return box.item()


def _summed(values: Tensor) -> Tensor:
    _collective(distributed.all_reduce, values := values.contiguous())
    return values


class _Split:
    """`total` items in runs, one for each rank."""

    def __init__(self, total: int) -> None:
        if total < count():
            raise InputError(f"{total} paths cannot be shared among {count()} ranks. Take more paths.")
        self.edges = [total * rank // count() for rank in range(count() + 1)]
        self.first, self.stop = self.edges[distributed.get_rank() :][:2]
        self.own, self.size = slice(self.first, self.stop), self.stop - self.first

    def gathered(self, part: Tensor, axis: int = 0) -> Tensor:
        sizes, part = np.diff(self.edges), part.detach().movedim(axis, 0)
        padded = torch.cat([part, part[: sizes.max() - len(part)]]).contiguous()
        parts = [torch.empty_like(padded) for _ in sizes]
        _collective(distributed.all_gather, parts, padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)]).movedim(0, axis)


class SharedEngine(Engine):
    def __init__(self, local: Engine) -> None:
        self.local, self.steps, self.paths_at_once = local, local.steps, local.paths_at_once
        self.torch_work = local.torch_work

    def batch(
        self,
        problem: Problem,
        stream: Stream,
        count: int,
        *,
        gain: float = 1.0,
        starts: np.ndarray | None = None,
        detours: Detours | None = None,
    ) -> Batch:
        split = _Split(count)
        own = self.local.batch(
            problem,
            stream.skip(split.first),
            split.size,
            gain=gain,
            starts=None if starts is None else starts[split.own],
            detours=detours and detours.select(split.own),
        )
        return _SharedBatch(own, split)

    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        if count < distributed.get_world_size():
            return self.local.ends(problem, stream, count)
        split = _Split(count)
        own = self.local.ends(problem, stream.skip(split.first), split.size)
        return Ends(*(split.gathered(torch.from_numpy(values)).numpy() for values in vars(own).values()))

    def gram(self, jacobian: Tensor, prior: Tensor) -> Tensor:
        own = (part.tensor_split(count(), -1)[distributed.get_rank()] for part in (jacobian, prior))
        return _summed(self.local.gram(*own))


class _SharedBatch(Batch):
    def __init__(self, local: Batch, split: _Split) -> None:
        self._local, self._split, own = local, split, local.paths

        def whole(name: str, part: Tensor, axis: int) -> Tensor:
            return split.gathered(part, axis).requires_grad_(name in LEAVES)

        fields = {name: whole(name, part, 0) for name in PER_PATH if (part := getattr(own, name)) is not None}
        fetch = {name: partial(lambda name: whole(name, own.fetch[name](), 1), name) for name in own.fetch}
        self.paths = replace(own, fetch=fetch, fetched={}, **fields)  # type: ignore[arg-type]

    def some_states(self, steps: slice) -> Tensor:
        return self._split.gathered(self._local.some_states(steps), 1)

    def mute(self, steps: Tensor) -> None:
        self._local.mute(steps[:, self._split.own])

    def gradient(self, slopes: dict[str, Tensor]) -> Tensor:
        own = self._split.own
        return _summed(
            self._local.gradient(
                {name: s[:, own] if name == "controls" else s[own] for name, s in slopes.items()}
            )
        )

    def jacobian(self, used: Tensor) -> Tensor:
        return self._split.gathered(self._local.jacobian(used[self._split.own]))

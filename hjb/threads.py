"""A thread pool for serial `nogil` kernels.

Numba's own `parallel=True` changes torch's thread count and does not survive a fork. This pool does neither.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

from hjb.errors import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST = 1024
_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def count() -> int:
    """How many threads hjb uses: the innermost `limit`, or else the cores this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _limit.get() or cores or 1


@contextmanager
def limit(threads: int | None) -> Iterator[None]:
    """Use `threads` threads inside the block. None changes nothing."""
    token = _limit.set(_limit.get() if threads is None else whole_number("threads", threads, 1, _MOST))
    try:
        yield
    finally:
        _limit.reset(token)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process id, since a forked child inherits no threads."""
    return ThreadPoolExecutor(_MOST, thread_name_prefix="hjb")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]`, shared among `count()` threads, the calling one included."""
    work = list(items)
    workers = min(count(), len(work))
    if workers <= 1:
        return [function(item) for item in work]
    results: dict[int, Result] = {}
    queue = iter(enumerate(work))
    failed = threading.Event()

    def drain() -> None:
        with limit(1):  # a nested call stays on its thread
            try:
                for index, item in queue:
                    if failed.is_set():
                        return
                    results[index] = function(item)
            except BaseException:
                failed.set()
                raise

    futures = [_pool(os.getpid()).submit(copy_context().run, drain) for _ in range(workers - 1)]
    try:
        drain()
    finally:
        wait(futures)
    for future in futures:
        future.result()
    return [results[index] for index in range(len(work))]

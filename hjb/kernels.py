"""The one way in which hjb compiles a Numba kernel."""

import logging
import threading
import time
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` at its first call, free of the GIL and cached on disk. Use as `@kernel(...)` too.

    When the package's folder is read-only, Numba keeps the cache in the user's cache folder.
    """
    if function is None:
        return partial(kernel, **options)
    # Numba keys its cache by a kernel's own file, and would miss a change in the kernels that it calls.
    function.__qualname__ += "_" + _stamp(Path(function.__code__.co_filename).parent)
    return numba.njit(function, **{"cache": True, "nogil": True, "error_model": "numpy", **options})


@cache
def _stamp(folder: Path) -> str:
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sorted(folder.glob('*.py')))):08x}"


@cache
def _announce() -> None:
    logging.getLogger("hjb").info("Compiling kernels. This happens once after installing.")


class _Announcer(event.Listener):
    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("hjb."):
            _announce()

    def on_end(self, compiling: Any) -> None:
        """Numba requires both halves of a listener."""


class _Stopwatch(event.Listener):
    """Adds up the time in which any thread loads or compiles a kernel."""

    def __init__(self) -> None:
        self.lock, self.depth, self.since, self.total = threading.Lock(), 0, 0.0, 0.0

    def on_start(self, _: Any) -> None:
        with self.lock:
            self.since = self.since if self.depth else time.perf_counter()
            self.depth += 1

    def on_end(self, _: Any) -> None:
        with self.lock:
            self.depth -= 1
            self.total += 0 if self.depth else time.perf_counter() - self.since


_loading = _Stopwatch()
event.register("numba:compile", _Announcer())
event.register("numba:compiler_lock", _loading)


def clock() -> float:
    """Seconds, without those spent on loading and compiling kernels, which like imports count against no budget."""
    return time.perf_counter() - _loading.total

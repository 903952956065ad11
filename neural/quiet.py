"""Keeps the libraries' own threads out of the way."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from hjb import threads

_WORTH_THREADS = 20_000_000

_libraries = cache(ThreadpoolController)


def parameter_count(control: object) -> int:
    return sum(part.numel() for part in control.parameters()) if isinstance(control, torch.nn.Module) else 0


@contextmanager
def quiet_libraries(torch_work: int = 0) -> Iterator[None]:
    """Inside the block BLAS runs on one thread, and so does torch unless a step has many multiply-adds for it.

    Their idle threads spin. That takes the cores from ours, and on a busy machine makes small operations hundreds
    of times slower.
    """
    before = torch.get_num_threads()
    with _libraries().limit(limits=1, user_api="blas"):
        torch.set_num_threads(min(before, threads.count()) if torch_work > _WORTH_THREADS else 1)
        try:
            yield
        finally:
            torch.set_num_threads(before)

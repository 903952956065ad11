"""Keeps the libraries' idle threads from spinning on the cores that the references' kernels want."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def few_threads() -> Iterator[None]:
    """The checks alternate small torch, NumPy and Numba calls, none of which gains from a pool of its own."""
    before = torch.get_num_threads()
    with threadpool_limits(1, user_api="blas"):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)

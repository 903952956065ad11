"""`solve`: find a problem's structure, solve each independent block, and put the answers together."""

import math
import time
import warnings
from collections import Counter

import numpy as np

from hjb.errors import InputError, SolveError, positive_number, suggest, whole_number
from hjb.problem import MAX_STEPS, Problem
from hjb.reference.block import Block
from hjb.reference.errors import AccuracyWarning, NoReference
from hjb.reference.ladder import race
from hjb.reference.methods import schemes
from hjb.reference.part import Part
from hjb.reference.riccati import linear_quadratic
from hjb.reference.separable import adds_up, representatives, split
from hjb.reference.solution import Piece, Solution

METHODS = ("auto", "fd", "quadrature", "exact")
TOLERANCES = {1: 1e-6, 2: 1e-4, 3: 1e-2}
"""The default tolerance on log Z, by the dimension of the largest block that needs a grid."""


def solve(
    problem: Problem, *, method: str = "auto", steps: int | None = None, tol: float | None = None
) -> Solution:
    """Compute V, u* and log Z with an error bound."""
    began = time.perf_counter()
    if method not in METHODS:
        raise InputError(f"method is {method!r}. {suggest(str(method), METHODS)}")
    steps = None if steps is None else whole_number("steps", steps, 1, MAX_STEPS)
    tol = None if tol is None else positive_number("tol", tol)
    with np.errstate(all="ignore"):
        whole = Block.of(problem)
        closed = method in ("auto", "exact")
        parts: dict[Block, Part | None] = {}
        if closed and (part := linear_quadratic(whole, steps)):
            blocks, parts = [whole], {whole: part}
        else:
            blocks = split(whole)
        models = representatives(blocks)
        for model in models:
            if model not in parts:
                parts[model] = linear_quadratic(model, steps) if closed and model is not whole else None
        open_ = [model for model in models if parts[model] is None]
        largest = max((model.dim for model in open_), default=1)
        if largest > 1:
            raise NoReference("No reference applies.")
        tol = tol or TOLERANCES[largest]
        for model in dict.fromkeys(open_):
            share = tol / len(open_)
            parts[model], why = race(schemes(model, method, steps, share), share)
            if why:
                raise SolveError(why)
    pieces = tuple(
        Piece(part, np.hstack([b.dual for b, m in zip(blocks, models) if m is model]), models.count(model))
        for model, part in parts.items()
    )
    log_z = math.fsum(piece.copies * piece.part.log_z for piece in pieces)
    error = float(sum(piece.copies * piece.part.error for piece in pieces))
    names = "; ".join(dict.fromkeys(piece.part.method for piece in pieces))
    return Solution(log_z, error, names, time.perf_counter() - began, steps, tol, problem, pieces)

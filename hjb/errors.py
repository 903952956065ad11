"""The errors that hjb raises on purpose. The command line prints them without a traceback."""

import difflib
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any


class Error(Exception):
    """Base of every error that hjb raises on purpose."""


class InputError(Error, ValueError):
    """Bad input. The message names the field and the remedy. Exit status 2."""


class SolveError(Error, RuntimeError):
    """Valid input for which no answer could be had. The message says why. Exit status 1."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows an unknown name: its nearest match, or else all the choices."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def whole_number(field: str, value: Any, least: int, most: int) -> int:
    """`value` as an int between `least` and `most`, or an error that names `field`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not least <= value <= most or value % 1:
        raise InputError(f"{field} must be a whole number from {least} to {most:,}, but is {value!r}.")
    return math.floor(value)


def positive_number(field: str, value: object) -> float:
    """`value` as a finite float above zero, or an error that names `field`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{field} must be a finite number above 0, but is {value!r}.")
    return float(value)

"""Turns results into what strict JSON can hold."""

import math
import os
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """Arrays become lists and paths strings. JSON has no NaN or infinity, so they become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value

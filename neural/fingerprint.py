"""Tells problems apart by their values at a few states, so that spelling does not matter and functions count too."""

from typing import Any

import numpy as np

from hjb.problem import Problem

_PROBES = 12


def fingerprint(problem: Problem) -> dict[str, Any]:
    size = np.abs(problem.diffusion.entries(problem.start[None], 0.0)).max() * problem.horizon**0.5 or 1.0
    found = {
        "name": problem.name,
        "dim": problem.dim,
        "noise_dim": problem.noise_dim,
        "horizon": problem.horizon,
    }
    found |= {"start": problem.start.tolist(), "size": float(size)}
    found["action"] = None if problem.units is None else problem.units.factor.tolist()
    return found | _values(problem, problem.start, size)


def differences(saved: dict[str, Any], problem: Problem) -> list[str]:
    """The fields in which `problem` is not the one that was `saved`. A control serves any start, so that may differ."""
    if changed := [key for key in ("dim", "noise_dim", "horizon") if saved[key] != getattr(problem, key)]:
        return changed
    now = _values(problem, np.array(saved["start"]), saved["size"])
    return [key for key, values in now.items() if not _agree(np.array(values), np.array(saved[key]))]


def _agree(now: np.ndarray, saved: np.ndarray) -> bool:
    """Past 700, where exp leaves float64, one spelling of a logarithm may be blurred or infinite and another not."""
    far = now > 700
    return bool((np.isclose(now, saved, rtol=1e-5, atol=3 * far) | (far & (saved >= 1e200))).all())


@np.errstate(all="ignore")
def _values(problem: Problem, start: np.ndarray, size: float) -> dict[str, list[float]]:
    # Fixed arithmetic in place of a random generator, whose stream may change with NumPy's version.
    pattern = np.sin(np.arange(1, _PROBES * problem.dim + 1) ** 2 * 0.7).reshape(_PROBES, -1)
    x, t = start + size * np.geomspace(0.3, 30, _PROBES)[:, None] * pattern, 0.37 * problem.horizon
    values = {
        "drift": problem.drift(x, t),
        "diffusion": problem.diffusion.times(x, t, np.resize(pattern, (_PROBES, problem.noise_dim))),
        "running_cost": problem.running_cost(x, t),
        "terminal_cost": problem.terminal_cost(x),
    }
    flat = {
        key: np.nan_to_num(value.reshape(_PROBES, -1), posinf=1e200, neginf=-1e200)
        for key, value in values.items()
    }
    return {
        key: (np.abs(value) * (2 + np.sign(value))).sum(1).clip(max=1e200).tolist()
        for key, value in flat.items()
    }

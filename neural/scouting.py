"""A look at uncontrolled paths before training: how far to ease the problem, and where its states lie."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hjb.errors import SolveError
from hjb.neural.batch import Ends
from hjb.neural.compiled.engine import CompiledEngine
from hjb.neural.exploration import Easer, Easing
from hjb.neural.network import Network
from hjb.neural.streams import Stream
from hjb.problem import Problem

_PATHS = 256
_HEATS = 1.5 ** np.arange(28)
_BEST_SHARE = 0.03
_MOST_LOST = 0.2
_EASY_SPREAD = 2.0


@dataclass(frozen=True)
class Survey:
    """The easing that training starts from, and where uncontrolled paths end under it."""

    easing: Easing
    final_states: np.ndarray


def survey(easer: Easer, steps: int, seed: int, *, explore: bool) -> Survey:
    problem, stream = easer.problem, Stream.of(seed, "scouting")
    engine = CompiledEngine(Network.idle(problem), problem, steps)

    def trial(easing: Easing, paths: int = _PATHS) -> Ends:
        return engine.ends(easer(easing), stream, paths)

    plain = trial(Easing())
    if _lost(plain) > _MOST_LOST:
        raise SolveError(why_paths_fail(problem, steps, plain.final_states[_failed(plain)], _lost(plain)))
    easing = Easing()
    if explore:
        if _is_curved(problem, plain.final_states):
            usable = (f for f in (1.0, 0.9, 0.7, 0.4) if _lost(trial(Easing(1.0, f))) <= _MOST_LOST)
            easing = Easing(1.0, next(usable, 0.0))
        for paths in (_PATHS, 16 * _PATHS):
            levels = _low_work(trial(Easing(heat, easing.flattening), paths) for heat in _HEATS)
            if np.isfinite(levels).any():
                break
        slope = _tail_slope(trial(easing, 4 * _PATHS).work)
        easing = Easing(_worthwhile_heat(levels, slope), easing.flattening)
    ends = trial(easing)
    if explore and len(work := ends.work[np.isfinite(ends.work)]) > 1:
        easing = replace(
            easing,
            tempering=max(1.0, float(np.subtract(*np.quantile(work, [0.84, 0.16]))) / 2 / _EASY_SPREAD),
        )
    return Survey(easing, ends.final_states)


def _tail_slope(work: np.ndarray) -> float:
    """What the luckiest few paths would gain from each unit of heat, if the work were linear in the noise."""
    work = np.sort(np.nan_to_num(work, nan=np.inf, posinf=np.inf))
    best, good = work[int(_BEST_SHARE * len(work))], work[int(0.16 * len(work))]
    return float(good - best) * 1.88 / 0.88 if np.isfinite(good) else 0.0


def _failed(ends: Ends) -> np.ndarray:
    return ~np.isfinite(ends.final_states).all(1) | np.isnan(ends.work) | (ends.work == -np.inf)


def _lost(ends: Ends) -> float:
    return float(_failed(ends).mean())


@np.errstate(all="ignore")
def _is_curved(problem: Problem, states: np.ndarray) -> bool:
    """Whether the drift departs from a linear one near `states` or well beyond them. A linear one has no barriers."""
    # Three points in a row about a state, not about the start, where a symmetric drift would look straight.
    reach = (states - problem.start) * np.geomspace(1, 100, len(states))[:, None]
    for t in (0.0, 0.37 * problem.horizon):
        above, below, middle = (problem.drift(states + side * reach, t) for side in (1, -1, 0))
        bend = np.abs(above + below - 2 * middle).sum(1)
        if np.any(bend > 1e-4 * (np.abs(above) + np.abs(below)).sum(1)):
            return True
    return False


def _low_work(trials: Iterable[Ends]) -> np.ndarray:
    """For each heat, the true work of the luckiest few paths, until more heat only scatters them."""
    levels: list[float] = []
    for heat, ends in zip(_HEATS, trials, strict=True):
        if _lost(ends) > _MOST_LOST:
            break
        work = np.sort(np.nan_to_num(ends.work, nan=np.inf, posinf=np.inf))
        levels.append(work[int(_BEST_SHARE * _PATHS)] * heat**2)
        if len(levels) > 3 and np.isfinite(levels[-1]) and levels[-1] > levels[-2] > levels[-3] > levels[-4]:
            break
    return np.array(levels)


def _worthwhile_heat(levels: np.ndarray, slope: float) -> float:
    """The least heat that finds most of the gain in work. A gain counts only if it could pay for the detour,
    whose cost grows like the square of the heat, and if it is well beyond `slope`, which training follows anyway."""
    if not np.isfinite(levels).any():
        raise SolveError(
            "terminal_cost is infinite on every trial path, even with far more noise, so training has nothing to "
            "go by. Check that the target can be reached, widen it, or give a sampling_control that reaches it."
        )
    first = int(np.argmax(np.isfinite(levels)))
    gains = levels[first] - levels[first:]
    heats = _HEATS[first : len(levels)]
    gains = np.where(
        gains >= np.maximum(0.5 * (heats**2 - heats[0] ** 2), 1.7 * slope * (heats - 1)), gains, 0
    )
    return float(heats[np.argmax(gains >= 0.8 * gains.max())])


def why_paths_fail(problem: Problem, steps: int, final_states: np.ndarray, share: float) -> str:
    """Says why the `share` of the paths that end in `final_states` have weights that are not numbers."""
    alive = np.isfinite(final_states).all(1) & (np.abs(final_states).max(1) < 1e30)
    if alive.mean() < 0.5:
        return (
            f"{float(f'{100 * share:.2g}'):g}% of the paths blow up, "
            "or leave the region where the coefficients are defined. "
            f"The step {problem.horizon / steps:.3g} may be too large for the drift: raise steps above {steps}. "
            "If that does not help, the drift itself explodes, or a formula or the control gives NaN where paths go."
        )
    final = problem.terminal_cost(final_states[alive])
    if np.any(faulty := np.isnan(final) | (final == -np.inf)):
        where = np.array2string(final_states[alive][faulty][0], precision=4, threshold=6)
        return f"terminal_cost is {final[faulty][0]} at x = {where}, where paths go. Define it there, or make it inf."
    return "running_cost gives NaN or -inf where paths go. Define it there, or make it inf."

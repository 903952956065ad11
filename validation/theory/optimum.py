"""What vanishes at u*, and what does not: Problems 4 and 5, and Proposition 7.

On a chain nothing vanishes exactly, since a shifted mean cannot reproduce Q's narrower or wider steps. What
is left is of order Δt. So each check draws the same Brownian paths on two chains, one four times finer, and
tests the rate.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hjb.neural import Paths, losses
from hjb.neural.streams import Stream
from hjb.validation.checks import Check, Claim, Sample, settle
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate, positive_mean, quantile, ratio
from hjb.validation.theory.backward import Level
from hjb.validation.theory.probe import unit_vector
from hjb.validation.theory.window import Window
from hjb.validation.walks import CPU, Walk, affordable, at_start

_LEFT = "share of {} that is left on a chain four times finer: ¼ or less in theory, and 1 if it stayed"
_FALL = (
    "factor by which a path's squared gradient falls on a chain four times finer: "
    "1 in theory, 4 if it vanished"
)
_UPPER = "the squared gradient's upper decile"
LAW = Claim(
    "problem-4", "The paths of u* have the law Q: their KL from it vanishes with Δt.", _LEFT.format("the KL")
)
WEIGHTS = Claim(
    "problem-5",
    "Under u* the importance weights lose their variance: (11).",
    _LEFT.format("the squared excess of the weights' upper decile over their median"),
)
LOG_VARIANCE = Claim(
    "proposition-7", "At u* the gradient of log-variance loses its noise: (25).", _LEFT.format("its variance")
)
VARIANCE = Claim(
    "proposition-7-variance", "At u* the gradient of the variance loss loses its noise.", _LEFT.format(_UPPER)
)
MOMENT = Claim(
    "proposition-7-moment",
    "At u* and y₀ = −log Z, the moment loss's gradient loses its noise.",
    _LEFT.format("its variance"),
)
MOMENT_OFF = Claim(
    "proposition-7-moment-off", "At u* and a wrong y₀, the moment loss's gradient stays noisy.", _FALL
)
CROSS_ENTROPY = Claim(
    "proposition-7-cross-entropy", "The gradient of cross-entropy stays noisy at u*.", _FALL
)
RELATIVE_ENTROPY = Claim(
    "proposition-7-relative-entropy", "The pathwise gradient of relative entropy stays noisy at u*.", _FALL
)
CLAIMS = LAW, WEIGHTS, LOG_VARIANCE, VARIANCE, MOMENT, MOMENT_OFF, CROSS_ENTROPY, RELATIVE_ENTROPY

_FINER = 4
_PATHS, _TWINS = 1536, 192
_DIRECTIONS = 8
_NUDGE = 1e-3
_FLOOR = 1e-4  # a variance below this is zero already, as far as a reference can tell


def coarse_steps(levels: list[Level]) -> int:
    """Steps at which the backward SDE has settled and the weights are tame, within reason."""
    needed = levels[-1].steps * levels[-1].raw[0].var()
    return int(min(max(levels[0].steps, levels[-1].steps / _FINER, needed), 4 * levels[0].steps))


def check_optimum(window: Window, steps: int, seed: int) -> list[Check]:
    problem, random = window.problem, Stream.of(seed, "directions").numpy()
    directions = torch.tensor(np.array([unit_vector(random, problem.noise_dim) for _ in range(_DIRECTIONS)]))

    def draw(index: int) -> Sample:
        stream = Stream.of(seed, "optimum", index)
        coarse = _draw(window, directions, steps, replace(stream, merged=_FINER))
        fine = _draw(window, directions, _FINER * steps, stream)
        return {name: np.stack([coarse[name], fine[name]], 1) for name in fine}

    most = affordable(problem, _PATHS, (1 + _FINER) * steps, 16)
    return settle(draw, partial(_judge, window, steps), most)[0]


@torch.no_grad()
def _draw(window: Window, directions: Tensor, steps: int, stream: Stream) -> Sample:
    """Paths of u*, with ∫φⱼ·dW for φⱼ = eⱼ·cos(jπt/T)/√T. The first few have a twin, nudged along φ₀."""
    problem, horizon = window.problem, window.problem.horizon
    nudge = torch.zeros(_PATHS + _TWINS, problem.noise_dim, dtype=torch.float64)
    nudge[_PATHS:] = _NUDGE * directions[0] / horizon**0.5
    normals = (torch.cat([z, z[:_TWINS]]) for z in stream.normals(steps, _PATHS, problem.noise_dim, CPU))
    walk = Walk(
        problem,
        lambda x, t: window.field.control(x, t) + nudge,
        at_start(problem, len(nudge)),
        steps,
        normals,
    )
    score, waves = torch.zeros(_PATHS, _DIRECTIONS, dtype=torch.float64), torch.arange(_DIRECTIONS) * torch.pi
    for t, step in walk:
        score.addmm_(step.increment[:_PATHS], directions.T * (waves * t / horizon).cos(), alpha=horizon**-0.5)
    return {
        "log_weight": walk.log_weight[:_PATHS].numpy(),
        "score": score.numpy(),
        "pathwise": ((walk.cost[_PATHS:] - walk.cost[:_TWINS]) / _NUDGE).numpy(),
    }


def _squared_gradients(
    window: Window, sample: Sample, loss: Callable[[Paths], Tensor], y0: float = 0.0
) -> np.ndarray:
    """(K, 2) Each path's squared share of the loss's gradient, times K². At v = u, ∂Ỹ/∂u is −∫φ·dW."""
    columns = []
    for chain in (0, 1):
        frozen = torch.tensor(sample["log_weight"][:, chain])
        log_weight = frozen.clone().requires_grad_()
        paths = Paths(window.problem, 0, log_weight, frozen, frozen, frozen, fetch={}, y0=y0)
        coefficients = len(frozen) * torch.autograd.grad(loss(paths), log_weight)[0].numpy()
        columns.append(coefficients**2 * (sample["score"][:, chain] ** 2).mean(1))
    return np.stack(columns, 1)


@np.errstate(all="ignore")
def _judge(window: Window, steps: int, sample: Sample) -> list[Check]:
    log_weight, chains = sample["log_weight"], [steps, _FINER * steps]
    if not np.isfinite(log_weight).all():
        return [
            claim.undecided(f"Some paths of u* have no finite cost at {steps} steps.") for claim in CLAIMS
        ]
    evidence = window.evidence(
        f"SDE as the limit of chains of {steps} and {chains[1]:,} steps, {len(log_weight):,} paths"
    )

    def panel(sizes: list[Estimate], label: str) -> list[Panel]:
        values = np.array([[size.value, size.low, size.high] for size in sizes]).T + 1e-34
        series = [
            Series("measured", chains, values[0], "marked", 0, (values[1], values[2])),
            Series("falling like Δt", chains, values[0, 0] / np.array([1, _FINER]), "dashed", -1),
        ]
        return [Panel("At u*, as the step shrinks", "steps", label, series, "xy")]

    def vanishes(
        claim: Claim, squares: np.ndarray, size: Callable[[np.ndarray], Estimate], label: str
    ) -> Check:
        coarse, fine = size(squares[:, 0]), size(squares[:, 1])
        return claim.judge(ratio(fine, coarse + _FLOOR), 0.5, evidence, panel([coarse, fine], label))

    def stays(claim: Claim, squares: np.ndarray) -> Check:
        sizes = [quantile(column, 0.5) for column in squares.T]
        fall = quantile(squares[:, 0] / (squares[:, 1] + 1e-300), 0.5)
        return claim.judge(fall, 2.0, evidence, panel(sizes, "median squared gradient"))

    squared, upper = partial(_squared_gradients, window, sample), partial(quantile, level=0.9)
    value = -window.field.solution.log_z
    centred = log_weight - log_weight.max(0)
    centred -= np.log(np.exp(centred).mean(0))  # log(w/Z), for each chain's own Z
    excess = np.expm1(centred - np.median(centred, 0)).clip(0)
    pathwise = (sample["pathwise"] - np.median(sample["pathwise"], 0)) ** 2
    checks = {
        LAW: vanishes(LAW, (centred - centred.mean(0)) ** 2 / 2, positive_mean, "KL, as ½ Var log w"),
        WEIGHTS: vanishes(WEIGHTS, excess**2, upper, "(upper decile/median − 1)² of w"),
        LOG_VARIANCE: vanishes(
            LOG_VARIANCE, squared(losses.log_variance), positive_mean, "variance of the gradient"
        ),
        VARIANCE: vanishes(VARIANCE, squared(losses.variance), upper, "upper decile of squared gradient"),
        MOMENT: vanishes(MOMENT, squared(losses.moment, value), positive_mean, "variance of the gradient"),
        MOMENT_OFF: stays(
            MOMENT_OFF, squared(losses.moment, value + 10 * (1 + np.abs(log_weight + value).mean()))
        ),
        CROSS_ENTROPY: stays(CROSS_ENTROPY, squared(losses.cross_entropy)),
        RELATIVE_ENTROPY: stays(RELATIVE_ENTROPY, pathwise),
    }
    if (spread := log_weight[:, 0].var()) > 2:
        reason = (
            f"At {steps:,} steps the log-weights still have variance {spread:.2g}: "
            "too much to sample the weights."
        )
        checks |= {claim: claim.skip(reason) for claim in (VARIANCE, CROSS_ENTROPY)}
    if not _depends_on_state(window):
        reason = "Here u* hardly depends on x, and then relative entropy is free of noise too."
        checks[RELATIVE_ENTROPY] = RELATIVE_ENTROPY.skip(reason)
    return list(checks.values())


def _depends_on_state(window: Window) -> bool:
    spreads = [float(window.field.control(x, t).var(0).sum()) for t, x in window.snapshots]
    return bool(np.mean(spreads) * window.problem.horizon > 1e-3)

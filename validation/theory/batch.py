"""Identities that hold path by path or batch by batch, on the problem's whole chain.

One side comes from the sampler and the losses that training uses. The other is written here from the
definitions, in NumPy, so that a slip in either shows.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import special

from hjb import neural
from hjb.neural import Paths, losses
from hjb.neural.streams import Stream
from hjb.problem import Problem
from hjb.validation.checks import Check, Claim
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate
from hjb.validation.theory.probe import Probe, gradient, parameters, unit_vector
from hjb.validation.walks import cost_from, variant

FORWARD = Claim(
    "problem-3-forward",
    "Sampled paths follow the forward equation (17a): each step is (b + σv)Δt + σΔW, at its left endpoint.",
    "largest defect of a step, relative to the step's noise",
)
WEIGHT = Claim(
    "proposition-2",
    "Ỹ − g is log dQ/dPᵘ + log Z on every path drawn under v ≠ u, "
    "so the log-variance loss is Var(Ỹ − g): (18).",
    "largest relative difference from the ratio of the transition densities, and from its variance",
)
LOSSES = Claim(
    "proposition-3-losses",
    "The cross-entropy, variance and moment losses that training uses are (14), (15) and (19).",
    "largest relative difference from their definitions, on one batch drawn under v ≠ u",
)
FORMULA = Claim(
    "proposition-5-formula",
    "At v = u the moment loss has the gradient (23), "
    "and log-variance has the same with −y₀ the batch's mean.",
    "largest relative difference between autograd and the formula",
)
CLAIMS = FORWARD, WEIGHT, LOSSES, FORMULA

_PATHS = 32
_ROUNDING = 1e-6


def check_batch(problem: Problem, steps: int, seed: int) -> list[Check]:
    random = Stream.of(seed, "batch").numpy()
    # The identities hold for any g, and an infinite one would leave nothing to compare.
    finite = variant(
        problem, terminal_cost=cost_from(lambda x, t: problem.terminal_cost(x).nan_to_num(0, 0, 0))
    )
    u = Probe(finite, unit_vector(random, problem.noise_dim), parameters(0.5, 0.4, -0.3))
    v = Probe(finite, unit_vector(random, problem.noise_dim), parameters(-0.3, 0.2, 0.4))
    noise = torch.tensor(random.standard_normal((steps, _PATHS, problem.noise_dim)))
    with torch.no_grad():
        off_policy = neural.simulate(finite, u, sampling_control=v, noise=noise)
    on_policy = neural.simulate(finite, u, noise=noise)
    if not all(
        paths.log_weight.isfinite().all() and paths.states.isfinite().all()
        for paths in (off_policy, on_policy)
    ):
        reason = f"Paths leave the range of the problem's coefficients at {steps} steps. Take more steps."
        return [claim.undecided(reason) for claim in CLAIMS]
    evidence = f"chain of {steps} steps, {_PATHS} paths; no reference"
    return [*_transitions(off_policy, u, v, noise.numpy(), evidence), _formula(on_policy, u, evidence)]


@torch.no_grad()
def _transitions(paths: Paths, u: Probe, v: Probe, normals: np.ndarray, evidence: str) -> list[Check]:
    problem, states, steps = paths.problem, paths.states, len(normals)
    dt, times = problem.horizon / steps, np.arange(steps) * (problem.horizon / steps)
    log_weights, defects = -problem.terminal_cost(states[-1].numpy()), []
    for t, state, following, normal in zip(times.tolist(), states, states[1:].numpy(), normals, strict=False):
        x, sigma = state.numpy(), problem.diffusion(state.numpy(), t)
        push = v(state, t).numpy() * dt + normal * dt**0.5  # N(0, Δt) under P, and N(uΔt, Δt) under Pᵘ
        expected = x + problem.drift(x, t) * dt + np.einsum("kij,kj->ki", sigma, push)
        size = np.sqrt(dt) * np.abs(sigma).max() + 1e-8 * np.abs(expected) + 1e-300
        defects.append(np.max(np.abs(following - expected) / size))
        means = np.array([u(state, t).numpy(), v(state, t).numpy()]) * dt
        densities = ((push - means) ** 2 - push**2).sum(2) / (2 * dt)
        log_weights = log_weights + densities - problem.running_cost(x, t) * dt
    log_weight, sampling_log_weight = log_weights
    found, scale = paths.log_weight.numpy(), _scale(log_weight)
    loss_defect = abs(float(losses.log_variance(paths)) - log_weight.var(ddof=1)) / scale**2
    defect = np.max([np.abs(found - log_weight).max() / scale, loss_defect])
    by_step = Panel(
        "Defect of each step",
        "t",
        "relative defect",
        [Series("", times, np.add(defects, 1e-17))],
        "y",
        _ROUNDING,
    )
    by_path = _against("Log-weight of each path", "from the densities", "Ỹ − g", log_weight, found)
    return [
        FORWARD.judge(Estimate.around(np.max(defects)), _ROUNDING, evidence, [by_step]),
        WEIGHT.judge(Estimate.around(defect), _ROUNDING, evidence, [by_path]),
        _losses(paths, log_weight, sampling_log_weight, evidence),
    ]


def _losses(paths: Paths, log_weight: np.ndarray, sampling_log_weight: np.ndarray, evidence: str) -> Check:
    log_z = special.logsumexp(sampling_log_weight) - np.log(len(paths))
    log_ratio = log_weight - log_z  # log dQ/dPᵘ
    definitions = {
        losses.cross_entropy: np.mean(np.exp(sampling_log_weight - log_z) * log_ratio),
        losses.variance: np.exp(log_ratio).var(ddof=1),
        losses.moment: np.mean((1 + log_ratio) ** 2),
    }
    expected = np.array(list(definitions.values()))
    found = np.array([float(loss(replace(paths, y0=1 - log_z))) for loss in definitions])
    defect = np.max(np.abs(found - expected) / (1 + np.abs(expected))) / _scale(log_weight)
    panel = _against("The three losses on one batch", "from the densities", "as trained", expected, found)
    return LOSSES.judge(Estimate.around(defect), _ROUNDING, evidence, [panel])


def _formula(paths: Paths, u: Probe, evidence: str) -> Check:
    with torch.no_grad():
        walk = zip(paths.states, paths.times, paths.increments, strict=False)
        score = np.sum(
            [(u.features(x, t) * (dw @ u.direction)[:, None]).numpy() for x, t, dw in walk], 0
        )  # ∫φ·dW
    log_weight, count = paths.log_weight.detach().numpy(), len(paths)
    centre, scale = -log_weight.mean(), _scale(log_weight)

    def formula(y0: float) -> np.ndarray:
        return -2 * (y0 + log_weight) @ score / count

    offsets = [centre - scale, centre, centre + 2 * scale]
    expected = [formula(y0) for y0 in offsets] + [formula(centre) * count / (count - 1)]
    found = [gradient(losses.moment(replace(paths, y0=y0)), u) for y0 in offsets]
    found.append(gradient(losses.log_variance(paths), u))
    defect = np.abs(np.subtract(found, expected)).max() / scale
    panel = _against(
        "Gradients along three directions", "formula (23)", "autograd", np.ravel(expected), np.ravel(found)
    )
    return FORMULA.judge(Estimate.around(defect), _ROUNDING, evidence, [panel])


def _scale(log_weight: np.ndarray) -> float:
    """The size that differences are measured in: the spread, but no less than float64 can resolve."""
    return float(1 + log_weight.std() + 1e-7 * np.abs(log_weight).max())


def _against(title: str, x_label: str, y_label: str, x: np.ndarray, y: np.ndarray) -> Panel:
    ends = [x.min(), x.max()]
    return Panel(
        title, x_label, y_label, [Series("equal", ends, ends, "line", 1), Series("", x, y, "dots", 0)]
    )

"""Random problems that are not quadratic and whose answers are known, for tests and for calibration.

Nothing here uses hjb.reference.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm
from scipy.special import log_ndtr, logsumexp

from hjb import Problem

Field = Callable[[np.ndarray, float], np.ndarray]


@dataclass(frozen=True)
class Known:
    """`problem`, or its chain of `steps` steps, with its V at states (n, dim) and one time."""

    problem: Problem
    value: Field
    steps: int | None = None

    @property
    def log_z(self) -> float:
        return -float(self.value(self.problem.start[None], 0.0)[0])

    def control(self, x: np.ndarray, t: float) -> np.ndarray:
        """The SDE's u* = −σᵀ∇V, by differences of the known V."""
        h = 1e-3 * np.eye(self.problem.dim)
        one, two = (
            np.array([self.value(x + k * e, t) - self.value(x - k * e, t) for e in h]) for k in (1, 2)
        )
        return -np.einsum("in,nim->nm", (8 * one - two) / 12e-3, self.problem.diffusion(x, t))


@dataclass(frozen=True)
class Gaussian:
    """dX = AX dt + B dW, whose law stays Gaussian."""

    drift: np.ndarray
    noise: np.ndarray
    horizon: float
    start: np.ndarray
    steps: int | None = None

    @classmethod
    def draw(cls, random: np.random.Generator, dim: int, *, chain: bool) -> "Gaussian":
        """A quarter of those in two or three dimensions have noise on the last coordinates only."""
        drift = 0.6 * random.standard_normal((dim, dim)) - random.uniform(0, 2) * np.eye(dim)
        noise = np.diag(random.uniform(0.4, 1.4, dim)) + 0.3 * np.tril(random.standard_normal((dim, dim)), -1)
        if dim > 1 and random.random() < 0.25:
            noise, drift[0, 1] = np.diag(np.diag(noise))[:, 1:], 1.5
        steps = int(random.integers(5, 120)) if chain else None
        return cls(drift, noise, random.uniform(0.5, 2), random.uniform(-1, 1, dim), steps)

    def law(self, t: float) -> tuple[np.ndarray, np.ndarray]:
        """M and C, such that X_T is N(M X_t, C)."""
        dim, a = len(self.drift), self.noise @ self.noise.T
        if self.steps is None:
            flow = expm(np.block([[-self.drift, a], [0 * a, self.drift.T]]) * (self.horizon - t))
            return flow[dim:, dim:].T, flow[dim:, dim:].T @ flow[:dim, dim:]
        dt = self.horizon / self.steps
        move, total, covariance = np.eye(dim) + dt * self.drift, np.eye(dim), 0 * a
        for _ in range(self.steps - round(t / dt)):
            total, covariance = move @ total, move @ covariance @ move.T + dt * a
        return total, covariance

    def problem(self, terminal_cost: str, **parameters: object) -> Problem:
        return Problem(
            dim=len(self.start),
            horizon=self.horizon,
            start=self.start,
            drift="A @ x",
            diffusion=self.noise,
            terminal_cost=terminal_cost,
            parameters={"A": self.drift, **parameters},
        )

    def mixture(self, centres: np.ndarray, widths: np.ndarray, depths: np.ndarray) -> Known:
        """e^{−g} is a sum of bells with `centres` (bells, dim)."""

        def value(x: np.ndarray, t: float) -> np.ndarray:
            move, covariance = self.law(t)
            terms = []
            for centre, width, depth in zip(centres, widths, depths, strict=True):
                spread, gap = np.eye(len(move)) + covariance / width**2, (x @ move.T - centre) / width
                distance = (gap * np.linalg.solve(spread, gap.T).T).sum(1)
                terms.append(-depth - distance / 2 - np.linalg.slogdet(spread)[1] / 2)
            return -logsumexp(terms, axis=0)

        cost = "-logsumexp(-depths - sum((x - centres)**2, axis=1)/(2*widths**2))"
        return Known(self.problem(cost, centres=centres, widths=widths, depths=depths), value, self.steps)

    def edge(self, normal: np.ndarray, level: float, kind: str, height: float) -> Known:
        """g has a "kink", a "jump" or a "wall" of infinite height where normal·x = level."""

        def value(x: np.ndarray, t: float) -> np.ndarray:
            move, covariance = self.law(t)
            spread = np.sqrt(normal @ covariance @ normal)
            z, k = (x @ move.T @ normal - level) / spread, height * spread
            if kind == "kink":
                return -(k**2) / 2 - np.logaddexp(log_ndtr(z - k) - k * z, log_ndtr(-z - k) + k * z)
            return -np.logaddexp(log_ndtr(z), log_ndtr(-z) - (height if kind == "jump" else np.inf))

        costs = {"kink": "height*abs(s)", "jump": "where(s > 0, 0, height)", "wall": "where(s > 0, 0, inf)"}
        parameters = {"normal": normal, "level": level, "height": height, "s": "dot(normal, x) - level"}
        return Known(self.problem(costs[kind], **parameters), value, self.steps)


def mixture(random: np.random.Generator, dim: int, *, chain: bool = False) -> Known:
    """Linear dynamics towards two or three bells, up to six standard deviations away."""
    process, bells = Gaussian.draw(random, dim, chain=chain), random.integers(2, 4)
    move, covariance = process.law(0.0)
    offsets = random.standard_normal((bells, dim)) @ np.linalg.cholesky(covariance).T
    centres = move @ process.start + offsets * random.uniform(0.5, 3) / np.sqrt(dim)
    return process.mixture(centres, random.uniform(0.15 * dim, 1, bells), random.uniform(0, 3, bells))


def edge(random: np.random.Generator, dim: int, *, chain: bool = False) -> Known:
    """Linear dynamics with a kinked, discontinuous or infinite g, whose fault is oblique to the axes."""
    process, normal = Gaussian.draw(random, dim, chain=chain), random.standard_normal(dim)
    move, covariance = process.law(0.0)
    normal /= np.sqrt(normal @ covariance @ normal)
    level = normal @ move @ process.start + random.uniform(-1, 5)
    return process.edge(normal, level, random.choice(["kink", "jump", "wall"]), random.uniform(1, 8))


def manufactured(random: np.random.Generator, dim: int) -> Known:
    """A chosen wavy V, and the f that makes it the value under wells, a swirl and varying noise."""
    k, centre = random.uniform(-2, 2, dim), random.uniform(-1.5, 1.5, dim)
    wave, bowl, rate = random.uniform(0.2, 1.5), random.uniform(0.3, 3), random.uniform(-3, 3)
    omega = random.uniform(-4, 4) * (random.random() < 0.4)
    noise = "s" if random.random() < 0.6 else "s*(1 + 0.3*sin(roll(x, 1)))"
    parameters = {
        **{"k": k, "centre": centre, "wave": wave, "bowl": bowl, "rate": rate, "omega": omega},
        **{"kappa": random.uniform(0, 4 / dim, dim), "s": random.uniform(0.5, 1.3, dim)},
        "swirl": random.standard_normal((dim, dim)) / 2,
        "b": "-4*kappa*x*(x**2 - 1) + swirl @ x",
        "sigma": noise,
        "phase": "dot(k, x) + omega*t" if omega else "dot(k, x)",
        "slope": "wave*cos(phase)*k + bowl*(x - centre)",
    }
    horizon = random.uniform(0.4, 2)
    problem = Problem(
        dim=dim,
        horizon=horizon,
        start=random.uniform(-1, 1, dim),
        drift="b",
        diffusion="sigma",
        running_cost="rate - wave*omega*cos(phase) - dot(b, slope)"
        " + sum(sigma**2*(slope**2 - bowl + wave*sin(phase)*k**2))/2",
        terminal_cost="wave*sin(phase) + bowl*sum((x - centre)**2)/2",
        parameters=parameters,
    )

    def value(x: np.ndarray, t: float) -> np.ndarray:
        return wave * np.sin(x @ k + omega * t) + bowl * ((x - centre) ** 2).sum(1) / 2 + rate * (horizon - t)

    return Known(problem, value)


def option(random: np.random.Generator, dim: int = 1) -> Known:
    """A discounted call on a geometric Brownian motion, at any price level."""
    spot, volatility = 10 ** random.uniform(-2, 4), random.uniform(0.05, 0.7)
    rate, horizon = random.uniform(0, 0.1), random.uniform(0.2, 3)
    strike = spot * np.exp(random.uniform(-1, 5) * volatility * np.sqrt(horizon))
    problem = Problem(
        dim=dim,
        horizon=horizon,
        start=spot,
        drift="rate*x",
        diffusion="volatility*x",
        running_cost=rate,
        terminal_cost="-sum(log(maximum(x - strike, 0)))",
        parameters={"rate": rate, "volatility": volatility, "strike": strike},
    )

    def value(x: np.ndarray, t: float) -> np.ndarray:
        spread, discounted = volatility * np.sqrt(horizon - t), strike * np.exp(-rate * (horizon - t))
        d = np.log(x / discounted) / spread + spread / 2
        prices = x * np.exp(log_ndtr(d)) - discounted * np.exp(log_ndtr(d - spread))
        return -np.log(prices).sum(1) - (dim - 1) * rate * (horizon - t)

    return Known(problem, value)


FAMILIES: dict[str, Callable[[np.random.Generator, int], Known]] = {
    "mixture": mixture,
    "mixture, chain": lambda random, dim: mixture(random, dim, chain=True),
    "edge": edge,
    "edge, chain": lambda random, dim: edge(random, dim, chain=True),
    "manufactured": manufactured,
    "option": option,
}

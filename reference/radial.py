"""Problems in any dimension that depend on the distance r from a centre alone.

The drift points along the radius and the noise is the same in all directions. A step of the chain takes r
to a noncentral χ variable, whose density is known, and leaves an integral in one dimension.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from hjb.reference.block import Block
from hjb.reference.chain import Step
from hjb.reference.grid import Box, Grid
from hjb.reference.interpolation import interpolate
from hjb.reference.part import Part
from hjb.reference.terminal import final_cost, log_sum
from hjb.reference.trapezoid import Trapezoid


@dataclass(frozen=True, eq=False)
class Ray(Block):
    """The line from the centre through the start, with y = r − `radius`, in a space of dimension `around`."""

    around: int = 2
    radius: float = 0.0
    mirrored: bool = True
    """Whether g goes on past the centre. If not, it is infinite there."""

    def drift(self, y: np.ndarray, t: float) -> np.ndarray:
        """The drift of r, for the survey: sideways noise carries a path outwards, so far in a leg."""
        leg, r = self.horizon / 24, y + self.radius
        sideways = (self.around - 1) * self.covariance(y, t)[:, 0] * leg
        return self.line.drift(y, t) + (np.sqrt(r**2 + sideways) - np.abs(r)) / leg * np.where(r < 0, -1, 1)

    def terminal_cost(self, y: np.ndarray) -> np.ndarray:
        return np.where(self.mirrored | (y[:, 0] >= -self.radius), self.line.terminal_cost(y), np.inf)

    def centred(self, box: Box) -> Box:
        """`box`, and if that comes near the centre, the centre with a few nodes past it."""
        inner, outer = box.edges[:, 0] + self.radius
        if inner > outer / 4:
            return box
        return replace(box, edges=max(outer, -inner) * np.array([[-1 / 16], [1]]) - self.radius)

    def stiffness(self, y: np.ndarray, t: float) -> np.ndarray:
        return self.line.stiffness(y, t)

    @cached_property
    def line(self) -> Block:
        return Block(**_settings(self))


def _settings(block: Block) -> dict[str, Any]:
    return {each.name: getattr(block, each.name) for each in fields(Block)}


@dataclass(frozen=True, eq=False)
class Symmetry:
    """`block` as it would be if it were radial about `centre`, which is in its coordinates."""

    block: Block
    centre: np.ndarray

    @cached_property
    def ray(self) -> Ray:
        radius = float(np.linalg.norm(self.centre))
        direction = (-self.centre / radius if radius else np.eye(self.block.dim)[0])[:, None]
        line = self.block.part(direction, direction)
        return Ray(**_settings(line), around=self.block.dim, radius=radius)

    def polar(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ray's coordinate (n, 1) and the outward unit vector (n, k) of states y."""
        r = np.linalg.norm(y - self.centre, axis=1, keepdims=True)
        return r - self.ray.radius, (y - self.centre) / np.maximum(r, 1e-300)

    def holds(self, y: np.ndarray) -> bool:
        """Whether the coefficients at states y are those on the ray at the same distance."""
        block, (along, outward) = self.block, self.polar(y)
        nudged = along + 1e-2 * (np.abs(along) + self.ray.radius)
        for t in block.times:
            near, far = self.ray.line.coefficients(along, t), self.ray.line.coefficients(nudged, t)
            # Rounding r moves a value by a part of what the nudge does.
            sizes = [
                np.nan_to_num(np.abs(a) + 100 * np.abs(a - b), posinf=0)
                for a, b in zip(near, far, strict=True)
            ]
            expected = near[0] * outward, near[1] * np.eye(block.dim), near[2], near[3]
            found = block.coefficients(y, t)
            if not all(block.agree(*each).all() for each in zip(expected, found, sizes, strict=True)):
                return False
        return True


def symmetry(block: Block) -> Symmetry | None:
    """The block's radial symmetry, if it has one."""
    many = max(512, 32_768 // block.dim) if block.additive else max(16, min(8192, 2_000_000 // block.dim**2))
    for centre in _centres(block):
        found = Symmetry(block, centre)
        if found.holds(block.probes(8)):
            line = found.ray.probes(min(many, 2048)) @ (found.ray.basis.T @ block.dual)
            if all(found.holds(y) for y in (line, block.probes(many), centre + block.probes(many))):
                return found
    return None


def _centres(block: Block) -> Iterator[np.ndarray]:
    """The start, the origin, and then points about which g is even along each axis, by bisection."""
    yield np.zeros(block.dim)
    yield -block.problem.start @ block.dual
    axes = np.eye(block.dim)
    for reach in block.scale.mean() * np.array([2, 20, 200] if block.dim <= 200 else []):

        def tilt(centre: np.ndarray, reach: float = reach) -> np.ndarray:
            return np.sign(
                block.terminal_cost(axes * (centre + reach)) - block.terminal_cost(axes * (centre - reach))
            )

        low, step = np.full(block.dim, -reach), reach
        sign = tilt(low)
        if (sign * tilt(-low) < 0).all():
            for _ in range(54):
                low, step = low + step * (tilt(low + step) == sign), step / 2
            yield low


@dataclass(frozen=True, eq=False)
class Revolved:
    """The solution on a ray, as one of the whole block."""

    symmetry: Symmetry
    part: Part
    log_z: float
    error: float
    method: str

    @cached_property
    def paths(self) -> np.ndarray:
        directions = np.random.default_rng(0).standard_normal(
            (*self.part.paths.shape[:2], self.symmetry.block.dim)
        )
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
        return self.symmetry.centre + (self.part.paths + self.symmetry.ray.radius) * directions

    def value(self, y: np.ndarray, t: float) -> np.ndarray:
        return self.part.value(self.symmetry.polar(y)[0], t)

    def slope(self, y: np.ndarray, t: float) -> np.ndarray:
        along, outward = self.symmetry.polar(y)
        return self.part.slope(along, t) * outward

    def value_error(self, y: np.ndarray, t: float) -> np.ndarray:
        return self.part.value_error(self.symmetry.polar(y)[0], t)


class Radial(Trapezoid):
    """The chain on a `Ray`. The grid reaches a few nodes past the centre, where V is even."""

    name = "radial integral"
    order = 5

    def work(self, grid: Grid, refinement: float) -> float:
        assert self.steps is not None
        if grid.size > 4000:  # the kernel is a dense matrix
            return math.inf
        return (1e-4 + 4e-9 * grid.size**2) * (10 + self.steps * (10 if self.block.timed else 1))

    def sweep(self, grid: Grid, steps: int, refinement: float) -> Iterator[Step]:
        ray = self.block
        assert isinstance(ray, Ray)
        value = final_cost(ray, grid.box.chart, grid.nodes)
        yield Step(value)
        # Equal steps in s, for r = c·softplus(s/c), crowd at the centre, where the integrand has a kink.
        h = grid.spacing.item()
        s = grid.axes[0][0] + ray.radius + h * np.arange(-24, grid.size)
        r = 1.3 * h * np.logaddexp(0, s / (1.3 * h))
        index = grid.locate(r[:, None] - ray.radius)
        r, index = r[index[:, 0] > -1e-6], index[index[:, 0] > -1e-6]
        weights, known = np.log(-h * np.expm1(-r / (1.3 * h))), None
        for n, move in enumerate(replace(self, block=ray.line).moves(grid, steps)):
            mean, covariance, cost = move
            width = np.maximum(np.sqrt(covariance[:, 0]), 0.7 * h)
            if n == 0 and self.accuracy is not None:
                y, terms = replace(self, block=replace(ray, mirrored=False)).rough_end(grid)
                kernel, pull = _log_density(ray.around, mean + ray.radius, width, y + ray.radius)
            else:
                if move is not known:
                    known, (kernel, pull) = move, _log_density(ray.around, mean + ray.radius, width, r)
                terms = weights - interpolate(np.minimum(value, value.min() + 1e5), index)
            joint = kernel + terms
            top = np.maximum(joint.max(1), -1e300)
            joint -= top[:, None]
            np.exp(np.maximum(joint, -100, out=joint), out=joint)
            total = joint.sum(1)
            value = cost - top - np.log(total)
            yield Step(value, partial(_slopes, joint, total, pull))


def _slopes(joint: np.ndarray, total: np.ndarray, pull: np.ndarray) -> np.ndarray:
    return -np.einsum("nm,nm->n", joint, pull) / total


def _log_density(
    dim: int, mean: np.ndarray, width: np.ndarray, r: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log density at r (m,) of |mean·e + width·ξ| in `dim` dimensions, and its slope in `mean` (n, 1)."""
    r = np.maximum(r, 0)
    product = np.abs(mean) * r / width**2
    index = np.arcsinh(product).reshape(-1, 1) / _BESSEL_STEP
    low, high = (interpolate(_log_bessel(dim / 2 - k), index).reshape(product.shape) for k in (1, 0))
    density = (dim - 1) * np.log(r / width) - np.log(width) - (r - np.abs(mean)) ** 2 / (2 * width**2) + low
    return density, (r**2 / width**2 * np.exp(high - low) - 1) * mean / width**2


_BESSEL_STEP = 0.004


@lru_cache(maxsize=8)
def _log_bessel(order: float) -> np.ndarray:
    """log(e^{−κ} I(κ) / κ^order) for the modified Bessel function I, at equal steps of asinh κ."""
    from scipy.special import gammaln, ive

    at = np.maximum(np.sinh(np.arange(0, 20, _BESSEL_STEP)), 1e-300)
    scaled = ive(order, at)
    values = np.log(scaled) - order * np.log(at)
    small = ~(scaled > 1e-250) | (at < 1)
    k = np.arange(60 + at[small].max())
    series = 2 * k * np.log(at[small, None] / 2) - gammaln(k + 1) - gammaln(order + k + 1)
    values[small] = log_sum(series) - order * math.log(2) - at[small]
    return values

"""Solve one block on a grid, by a race among the schemes that suit it."""

from dataclasses import replace

import numpy as np

from hjb.reference.alternating import Alternating
from hjb.reference.block import Block, cholesky
from hjb.reference.chain import Extrapolated, Quadrature
from hjb.reference.convolution import Convolution
from hjb.reference.crank_nicolson import CrankNicolson
from hjb.reference.explicit import Linear, Nonlinear
from hjb.reference.grid import Chart, lattice
from hjb.reference.hermite import Hermite, LinearHermite
from hjb.reference.radial import Radial, Ray
from hjb.reference.scheme import Scheme
from hjb.reference.survey import Survey, survey
from hjb.reference.terminal import is_rough
from hjb.reference.trapezoid import Trapezoid


def schemes(
    block: Block, method: str, steps: int | None, tol: float, region: np.ndarray | None
) -> list[Scheme]:
    """The schemes for `block` that `method` allows, the likeliest first. The grid is to cover `region` (2, k)."""
    radial = isinstance(block, Ray)
    chart = Chart.straight(1) if radial else Chart.of(block, chain=steps is not None)
    found = _covering(survey(block, chart, steps, tol), block, region)
    rough = is_rough(block, found.box)
    accuracy = (min(tol / 100, 1e-11), tol / 30, tol / 10)[block.dim - 1] if rough else None
    differences: list[type[Scheme]] = [CrankNicolson if block.dim == 1 else Linear, Nonlinear]
    if block.dim > 1 and block.uncorrelated and block.noisy.all():
        differences.insert(0, Alternating)
    rules: list[type[Quadrature]]
    if radial:
        differences, rules = [], [Radial]
    elif block.dim == 1:
        rules = [Trapezoid, Hermite]
    elif block.additive and block.uncorrelated:
        rules = [Convolution, Hermite]
    else:
        rules = [LinearHermite, Hermite] if rough else [Hermite, LinearHermite]
    if steps:
        return [rule(block, found, steps, accuracy) for rule in rules]
    chosen = [kind(block, found, None, accuracy) for kind in differences if method != "quadrature"]
    return chosen + [Extrapolated(block, found, None, accuracy, rule) for rule in rules if method != "fd"]


def _covering(found: Survey, block: Block, region: np.ndarray | None) -> Survey:
    """The survey with a box that holds `region`, with room for the paths from there, and a ray's centre."""
    box = found.box
    if region is not None:
        wanted = box.chart.inward(np.clip(region, 0.999 * box.chart.floor, 0.999 * box.chart.ceiling))
        drift = box.chart.dynamics(block, lattice(list(np.linspace(*wanted, 7).T)), 0.0)[0]
        wanted = wanted + 0.4 * box.size * [[-1], [1]]
        edges = np.array([np.minimum(box.edges[0], wanted[0]), np.maximum(box.edges[1], wanted[1])])
        box = replace(box, edges=edges, speed=np.maximum(box.speed, 2 * np.abs(drift).max(0)))
    if isinstance(block, Ray):
        inner, outer = box.edges[:, 0] + block.radius
        if inner < outer / 4:
            outer = max(outer, -inner)
            box = replace(box, edges=np.array([[-outer / 16], [outer]]) - block.radius)
    return replace(found, box=box)


def decorrelated(block: Block) -> Block:
    """The block in sheared coordinates with uncorrelated noise, if there are such, so that axes separate."""
    if not block.additive or block.dim > 3 or block.uncorrelated:
        return block
    factor = cholesky(block.covariance(np.zeros((1, block.dim)), 0.0))[0]
    pivots = np.diag(factor)
    shear = np.tril(factor / np.where(pivots > 0, pivots, 1), -1) + np.eye(block.dim)
    sheared = block.part(shear, np.linalg.inv(shear).T)
    return sheared if sheared.uncorrelated else block

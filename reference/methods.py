"""Solve one block on a grid, by a race among the schemes that suit it."""

from dataclasses import replace

import numpy as np

from hjb.reference.alternating import Alternating
from hjb.reference.block import Block, cholesky
from hjb.reference.chain import Extrapolated, Quadrature
from hjb.reference.convolution import Convolution
from hjb.reference.crank_nicolson import CrankNicolson
from hjb.reference.explicit import Linear, Nonlinear
from hjb.reference.grid import Chart
from hjb.reference.hermite import Hermite, LinearHermite
from hjb.reference.radial import Radial, Ray
from hjb.reference.scheme import Scheme
from hjb.reference.survey import survey
from hjb.reference.trapezoid import Trapezoid

DEEP = 150.0
"""Where the best path takes more effort than this, schemes in V are likelier to win than those in ψ."""
BOTTOMLESS = 2000.0
"""Beyond this, ψ is sure to underflow."""


def schemes(
    block: Block, method: str, steps: int | None, tol: float, region: np.ndarray | None
) -> list[Scheme]:
    """The schemes for `block` that `method` allows, the likeliest first. They cover `region` (2, k)."""
    radial = isinstance(block, Ray)
    chart = Chart.straight(1) if radial else Chart.of(block, chain=steps is not None)
    found = survey(block, chart, steps, tol, region)
    if isinstance(block, Ray):
        found = replace(found, box=block.centred(found.box))
    rough = found.end.rough or np.isfinite(found.end.spacing).any()
    accuracy = (min(tol / 100, 1e-11), tol / 6, tol / 5)[block.dim - 1] if rough else None
    differences: list[type[Scheme]] = [CrankNicolson if block.dim == 1 else Linear, Nonlinear]
    if block.dim > 1 and block.uncorrelated and block.noisy.all():
        differences.insert(0, Alternating)
    rules: list[type[Quadrature]]
    if radial:
        differences, rules = [], [Radial]
    elif not block.noisy.any():
        differences, rules = [Nonlinear], [Hermite]
    elif block.dim == 1:
        rules = [Trapezoid, Hermite]
    elif block.additive and block.uncorrelated:
        rules = [Convolution, Hermite]
    else:
        rules = [LinearHermite, Hermite] if rough else [Hermite, LinearHermite]
    if found.effort > BOTTOMLESS:
        differences, rules = [k for k in differences if k.logarithmic], [k for k in rules if k.logarithmic]
    elif found.effort > DEEP:
        differences.sort(key=lambda kind: not kind.logarithmic)
        rules.sort(key=lambda kind: not kind.logarithmic)
    if steps:
        return [rule(block, found, steps, accuracy) for rule in rules]
    chosen = [kind(block, found, None, accuracy) for kind in differences if method != "quadrature"]
    limits: list[Scheme] = [
        Extrapolated(block, found, None, accuracy, rule) for rule in rules if method != "fd"
    ]
    # Only the trapezoid rule bears a deep tail together with a jump in g.
    return limits + chosen if found.effort > DEEP and rough and block.dim == 1 else chosen + limits


def decorrelated(block: Block) -> Block:
    """The block in sheared coordinates with uncorrelated noise, if there are such, so that axes separate."""
    if not block.additive or block.dim > 3 or block.uncorrelated:
        return block
    factor = cholesky(block.covariance(np.zeros((1, block.dim)), 0.0))[0]
    pivots = np.diag(factor)
    shear = np.tril(factor / np.where(pivots > 0, pivots, 1), -1) + np.eye(block.dim)
    sheared = block.part(shear, np.linalg.inv(shear).T)
    return sheared if sheared.uncorrelated else block

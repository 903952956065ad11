"""Which schemes may solve a block on a grid, the likeliest first."""

from hjb.reference.block import Block
from hjb.reference.chain import Extrapolated, Quadrature
from hjb.reference.crank_nicolson import CrankNicolson
from hjb.reference.scheme import Scheme
from hjb.reference.survey import survey
from hjb.reference.terminal import is_rough
from hjb.reference.trapezoid import Trapezoid


def schemes(block: Block, method: str, steps: int | None, tol: float) -> list[Scheme]:
    found = survey(block, steps, tol)
    accuracy = (
        (min(tol / 100, 1e-11), tol / 30, tol / 10)[block.dim - 1] if is_rough(block, found.box) else None
    )
    differences: list[type[Scheme]] = [CrankNicolson]
    rules: list[type[Quadrature]] = [Trapezoid]
    if steps:
        return [rule(block, found, steps, accuracy) for rule in rules]
    chosen = [kind(block, found, None, accuracy) for kind in differences if method != "quadrature"]
    return chosen + [Extrapolated(block, found, None, accuracy, rule) for rule in rules if method != "fd"]

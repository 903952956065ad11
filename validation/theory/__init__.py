"""Checks on the theory, and on the code that embodies it. None of them looks at the control under test."""

from collections.abc import Callable

from hjb.neural import steps_for
from hjb.problem import Problem
from hjb.validation.checks import Check
from hjb.validation.theory import backward, conditioning, landscape, optimum, pointwise
from hjb.validation.theory.batch import check_batch
from hjb.validation.theory.short_chain import check_short_chain
from hjb.validation.theory.tensorisation import check_tensorisation
from hjb.validation.theory.window import Window
from hjb.validation.truth import Truth

_FEWEST_STEPS = 50


def check_theory(problem: Problem, truth: Truth, seed: int, progress: Callable[[str], None]) -> list[Check]:
    """Problems 1 to 5, equation (12) and Propositions 1 to 8, in the order of their ids."""
    steps = max(_FEWEST_STEPS, steps_for(problem))
    progress("checking the identities between the losses")
    checks = (
        check_batch(problem, steps, seed) + check_short_chain(problem, steps, seed) + check_tensorisation()
    )
    if isinstance(truth.chain, str):
        checks.append(conditioning.MEAN_STEP.skip(truth.chain))
    else:
        progress("checking Q's mean step")
        checks += conditioning.check_conditioning(problem, truth.chain, seed)
    if isinstance(truth.sde, str):
        claims = *pointwise.CLAIMS, *backward.CLAIMS, *optimum.CLAIMS, landscape.SLOPE
        checks += [claim.skip(truth.sde) for claim in claims]
    else:
        progress("checking the HJB equation and the backward SDE")
        window = Window.of(problem, truth.sde, steps, seed)
        along_paths, levels = backward.check_backward(window, seed)
        checks += pointwise.check_pointwise(window) + along_paths
        progress("checking the losses at and around u*")
        settled = optimum.coarse_steps(levels)
        checks += optimum.check_optimum(window, settled, seed) + landscape.check_landscape(
            window, settled, seed
        )
    return sorted(
        checks, key=lambda check: (check.id.startswith("prop"), check.id.startswith("eq"), check.id)
    )

"""Laws that a sound loss obeys. Each takes a loss and a case, and raises AssertionError if broken."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import hypothesis
import numpy as np
import torch
from hypothesis.strategies import SearchStrategy

from hjb import neural
from hjb.errors import InputError, whole_number
from hjb.neural import Loss
from hjb.neural.engines import engine_for
from hjb.neural.losses import as_loss
from hjb.neural.quiet import quiet_libraries
from hjb.neural.streams import Stream
from hjb.validation.testing import strategies
from hjb.validation.testing.strategies import Case


@dataclass(frozen=True)
class Law:
    """`test` must hold for all cases of the strategy `over`. If `pathwise`, it binds such losses too."""

    test: Callable[[Loss, Case], None]
    over: Literal["cases", "optima", "grids"] = "cases"
    pathwise: bool = True

    @property
    def name(self) -> str:
        return self.test.__name__

    def __call__(self, loss: Any, case: Case) -> None:
        self.test(as_loss(loss), case)


def _law(over: Any = "cases", *, pathwise: bool = True) -> Callable[[Callable[[Loss, Case], None]], Law]:
    return lambda test: Law(test, over, pathwise)


def _assert_close(what: str, found: Any, expected: Any, tolerance: float = 1e-7) -> None:
    defect = np.abs(np.subtract(found, expected)).max()
    assert defect <= tolerance * (1 + np.abs(expected).max()), f"{what} is {found}, but should be {expected}."


@_law()
def ignores_a_constant_in_g(loss: Loss, case: Case) -> None:
    """A constant changes Z but not Q. A pathwise loss may shift with it, as J does."""
    (value, gradient), (shifted, its_gradient) = (
        case.evaluate(loss),
        case.with_terminal_cost(plus=40).evaluate(loss),
    )
    _assert_close("With 40 added to g, the gradient", its_gradient, gradient)
    if not loss.pathwise:
        _assert_close("With 40 added to g, the loss", shifted, value)


@_law()
def ignores_the_order_of_paths(loss: Loss, case: Case) -> None:
    # A turn and a swap of two generate every order.
    others = case.noise.roll(1, 1), torch.cat([case.noise[:, :2].flip(1), case.noise[:, 2:]], 1)
    for noise in others:
        pairs = zip(
            ("loss", "gradient"), replace(case, noise=noise).evaluate(loss), case.evaluate(loss), strict=True
        )
        for name, found, expected in pairs:
            _assert_close(f"With the paths in another order, the {name}", found, expected)


@_law(pathwise=False)
def is_not_negative(loss: Loss, case: Case) -> None:
    value = case.evaluate(loss)[0]
    assert value >= -1e-9, f"The loss is {value}."


@_law("optima", pathwise=False)
def vanishes_at_the_optimum(loss: Loss, case: Case) -> None:
    _assert_close("At u*, the loss", case.evaluate(loss)[0], 0, 1e-6)


@_law("optima")
def descends_towards_the_optimum(loss: Loss, case: Case) -> None:
    """With u* shifted by a constant, the gradient on the control's own paths points away from u*."""
    shift = torch.zeros_like(case.control.parameters)
    for size in (-0.3, 0.3):
        shift[0] = size
        moved = replace(case, control=replace(case.control, parameters=shift), sampling_control=None)
        slope = np.vdot(moved.evaluate(loss)[1], shift.numpy())
        assert slope > 0, f"At u* + {size}, the slope away from u* is {slope}, but should be above 0."


@_law()
def stays_finite_for_a_huge_g(loss: Loss, case: Case) -> None:
    for change in ({"plus": 1e6}, {"plus": -1e6}, {"times": 1e6}):
        value, gradient = case.with_terminal_cost(**change).evaluate(loss)
        assert np.isfinite(value) and np.isfinite(gradient).all(), (
            f"With g changed by {change}, the loss is {value} and its gradient {gradient}. Work in log space."
        )


@_law(pathwise=False)
def is_the_same_in_both_engines(loss: Loss, case: Case) -> None:
    """For a built-in network on the same noise, to float32's precision."""
    (steps, count, _), network, results = case.noise.shape, neural.Network.paper_densenet(case.problem), []
    for name in ("compiled", "torch"):
        engine = engine_for(network, case.problem, steps, name=name, sampling_control=case.sampling_control)
        batch = engine.batch(case.problem, Stream.of(0, "engines"), count)
        value = loss(replace(batch.paths, y0=case.y0))
        value.backward()
        results.append((value.item(), batch.gradient(batch.slopes()).numpy()))
    for what, found, expected in zip(("loss", "gradient"), *results, strict=True):
        _assert_close(f"In the compiled engine, the {what}", found, expected, 1e-3)


@_law(pathwise=False)
def is_the_moment_loss_less_its_bias(loss: Loss, case: Case) -> None:
    """moment = (K − 1)/K · loss + (y₀ + mean(Ỹ − g))², on every batch."""
    count, bias = case.noise.shape[1], case.y0 + case.paths().log_weight.mean().item()
    expected = (case.evaluate("moment")[0] - bias**2) * count / (count - 1)
    _assert_close("The loss", case.evaluate(loss)[0], expected)


@_law(pathwise=False)
def has_the_moment_gradient_less_its_bias(loss: Loss, case: Case) -> None:
    """∇moment − (K − 1)/K · ∇loss = 2(y₀ + mean(Ỹ − g))·mean(∂Ỹ), on every batch: Proposition 5."""
    count, (mean, slope) = case.noise.shape[1], case.evaluate(lambda paths: paths.log_weight.mean())
    expected = (case.evaluate("moment")[1] - 2 * (case.y0 + mean) * slope) * count / (count - 1)
    _assert_close("The gradient", case.evaluate(loss)[1], expected)


@_law("grids")
def follows_relative_entropy(loss: Loss, case: Case) -> None:
    """At v = u the expected gradient is a positive multiple of relative entropy's: Proposition 4.

    The grid is exact for a loss that is at most quadratic in the log-weights.
    """
    found, expected = case.evaluate(loss)[1], case.evaluate("relative-entropy")[1]
    _assert_close(
        "The gradient's direction", found / np.linalg.norm(found), expected / np.linalg.norm(expected)
    )


LAWS = (
    ignores_a_constant_in_g,
    ignores_the_order_of_paths,
    is_not_negative,
    vanishes_at_the_optimum,
    descends_towards_the_optimum,
    stays_finite_for_a_huge_g,
    is_the_same_in_both_engines,
)
"""What every loss should obey."""

IDENTITIES = is_the_moment_loss_less_its_bias, has_the_moment_gradient_less_its_bias, follows_relative_entropy
"""What log-variance obeys besides."""


def check_loss(
    loss: Any, laws: Iterable[Law] = LAWS, *, off_policy: bool = False, examples: int = 20, seed: int = 0
) -> list[str]:
    """Try each law on random cases, and return the names of those that apply.

    Args:
        loss: A name, a function of `neural.Paths`, or a `neural.Loss`.
        off_policy: Draw the paths under a sampling control v ≠ u.

    Raises:
        AssertionError: Names the first broken law, with a small case that breaks it.
    """
    chosen = as_loss(loss)
    if off_policy and (chosen.on_policy or chosen.pathwise):
        raise InputError("off_policy: this loss is only right on the control's own paths. Leave it False.")
    over = {
        "cases": strategies.cases(off_policy=off_policy, additive_noise=chosen.additive_noise),
        "optima": strategies.optima(off_policy=off_policy),
        "grids": strategies.grids(),
    }
    settings = hypothesis.settings(
        max_examples=whole_number("examples", examples, 1, 10**6),
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    binding = [law for law in laws if law.pathwise or not chosen.pathwise]
    with quiet_libraries():
        for law in binding:
            _try(law, chosen, lambda test: hypothesis.seed(seed)(settings(test)), over[law.over])
    return [law.name for law in binding]


def _try(law: Law, loss: Loss, configured: Callable[[Any], Any], cases: SearchStrategy[Case]) -> None:
    """Cases that the loss refuses are passed over, unless it refuses them all."""
    refusals = []

    def test(case: Case) -> None:
        try:
            law(loss, case)
        except InputError as refusal:
            refusals.append(refusal)
            hypothesis.reject()
        except AssertionError as fault:
            raise AssertionError(f"The loss breaks {law.name}. {fault}") from None

    try:
        configured(hypothesis.given(cases)(test))()
    except hypothesis.errors.Unsatisfiable:
        raise refusals[0] from None

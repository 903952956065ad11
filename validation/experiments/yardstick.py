"""One held-out measure for every control in an experiment, on noise that no training sees."""

import math

import numpy as np
import torch

from hjb import neural
from hjb.errors import SolveError
from hjb.neural.controls import Checked
from hjb.neural.quiet import quiet_libraries
from hjb.validation.control.trial import Trial
from hjb.validation.truth import Field, solved
from hjb.validation.walks import CPU, dot

_PURPOSE = "held out"


class Yardstick:
    """The L² error along the control's paths or along optimal ones, whichever is larger.

    Without a reference it is the cost J(u). No loss can serve: a collapsed control has a low one.
    """

    def __init__(self, trial: Trial, paths: int) -> None:
        self.trial, self.paths = trial, paths
        truths = (solved(trial.problem, steps) for steps in (trial.steps, None))
        self.field = next((truth for truth in truths if isinstance(truth, Field)), None)
        self.name = "cost J(u)" if self.field is None else "L² error"
        if self.field is not None:
            walk = trial.walk(self.field.control, paths, _PURPOSE)
            self._optimal = [(t, step.state, step.control) for t, step in walk]
        self.baseline = self(neural.zero_control(trial.problem))[0]

    @torch.no_grad()
    def __call__(self, control: neural.Control, index: int = 0) -> tuple[float, float]:
        """The measure and its standard error. Another `index` draws the control's own paths anew."""
        checked = Checked(control, self.trial.problem, self.trial.steps, CPU)
        walk = self.trial.walk(lambda x, t: checked(x, t).double(), self.paths, _PURPOSE, index)
        with quiet_libraries():
            if self.field is None:
                cost = walk.run().cost
                if cost.isinf().any() and cost.isfinite().any() and not cost.isnan().any():
                    raise SolveError(
                        "This problem has no reference, and J(u) is infinite on its chain, so there is no "
                        "common measure for controls. Soften terminal_cost to a finite one."
                    )
                return _summary(cost)
            own = (step.control - self.field.control(step.state, t) for t, step in walk)
            optimal = (checked(x.clone(), t) - u for t, x, u in self._optimal)
            totals = [torch.stack([dot(gap, gap) for gap in gaps]).sum(0) for gaps in (own, optimal)]
        return max(_summary(total * walk.dt) for total in totals)


def _summary(samples: torch.Tensor) -> tuple[float, float]:
    values = samples.numpy()
    if not (np.abs(values) < 1e100).all():
        return math.inf, math.inf
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))

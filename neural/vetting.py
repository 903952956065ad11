"""What estimating and sampling share: drawing paths, and the way to a control that can be trusted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hjb.errors import SolveError, whole_number
from hjb.neural.batch import Ends, Engine
from hjb.neural.controls import Control
from hjb.neural.engines import device_for, engine_for, placed
from hjb.neural.levels import Unseen
from hjb.neural.modes import Search, covering_control
from hjb.neural.quiet import quiet_libraries
from hjb.neural.scouting import why_paths_fail
from hjb.neural.stiffness import steps_for
from hjb.neural.streams import Stream
from hjb.neural.tally import Tally
from hjb.neural.training import Progress, train
from hjb.problem import Problem

PILOT = 4096
DEFAULT_RTOL = 0.01

_MOST_RETRAININGS = 3
_GOOD_ENOUGH = 0.01  # at this variance of the log-weights, the pilot alone gives a few parts in a thousand


@dataclass(frozen=True)
class Job:
    """A problem, its chain of `steps`, and the options of `estimate`."""

    problem: Problem
    steps: int
    seed: int
    noise_scale: bool
    search: bool
    device: torch.device
    show: Callable[[str], None]

    @classmethod
    def of(
        cls,
        problem: Problem,
        control: Control | None,
        steps: int | None,
        seed: int,
        noise_scale: bool,
        search: bool,
        device: str | torch.device,
        progress: Callable[[str], None] | None,
    ) -> "Job":
        chain = steps_for(problem, control, steps)
        chain = max(chain, problem.steps or 0) if steps is None else chain
        seed, show = whole_number("seed", seed, 0, 2**63) % 2**62, progress or (lambda line: None)
        return cls(problem, chain, seed, bool(noise_scale), bool(search), device_for(device, control), show)

    def engine(self, control: Control, steps: int, *, noise_scale: bool = True) -> Engine:
        scaled = noise_scale and self.noise_scale
        return engine_for(
            placed(control, self.device), self.problem, steps, noise_scale=scaled, device=self.device
        )

    def draw(self, engine: Engine, stream: Stream, count: int) -> Ends:
        """Paths with a weight that is a number, be it zero, or else an error that says why not."""
        with quiet_libraries(engine.torch_work * count):
            ends = engine.ends(self.problem, stream, count)
        if (faulty := ~(ends.log_weight < np.inf)).any():
            reason = why_paths_fail(self.problem, engine.steps, ends.final_states[faulty], faulty.mean())
            raise SolveError(f"Some paths have no weight under this control. {reason}")
        return ends

    def vetted(self, control: Control | None, rtol: float) -> tuple[Control, str, Unseen]:
        """The control, trained if there is none; why it is in doubt, if it is; and what else the search saw."""
        retrainings = _MOST_RETRAININGS if control is None else 0
        control = self._trained() if control is None else control
        scouts: list[Control] = []
        while self.search:
            pilot = Tally()
            pilot.add(
                self.draw(self.engine(control, self.steps), Stream.of(self.seed, "pilot"), PILOT).log_weight[
                    None
                ]
            )
            if not pilot.has_hits:
                return control, pilot.doubt(), Unseen()
            looks = self.problem, placed(control, self.device), self.steps, self.seed + 100 * len(scouts)
            found = Search(*looks, float(pilot.log_z[0]), PILOT / 10, self.noise_scale, self.device).run(
                self.show
            )
            if found.log_share < math.log(min(rtol, DEFAULT_RTOL) / 2):
                return control, "", Unseen(math.exp(found.log_share), found.variance)
            if len(scouts) == retrainings:
                remedy = "Train one that covers them" + (
                    ", with a sampling_control." if scouts else ", or give none."
                )
                return control, f"{found} {remedy}", Unseen()
            self.show(f"{found} Training again.")
            scouts.append(found.scout)
            known = [placed(control, torch.device("cpu")), *scouts]
            options: dict[str, Any] = {"device": self.device, "callback": lambda step: self.show(str(step))}
            control = covering_control(self.problem, known, self.steps, self.seed + len(scouts), **options)
        return control, "", Unseen()

    def _trained(self) -> Control:
        calm = 0

        def watch(progress: Progress) -> bool:
            nonlocal calm
            self.show(str(progress))
            calm = calm + 1 if progress.level == 1 and progress.spread < _GOOD_ENOUGH else 0
            return calm > 20

        run = train(self.problem, steps=self.steps, seed=self.seed, device=self.device, callback=watch)
        if run.status == "diverged":
            raise SolveError(f"Training diverged. {run.message}")
        return run.control

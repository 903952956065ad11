"""`estimate`: Z by importance sampling, with an interval that holds the time-step bias too."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from hjb.errors import InputError, positive_number, whole_number
from hjb.kernels import clock
from hjb.neural import ranks
from hjb.neural.batch import Ends
from hjb.neural.controls import Control
from hjb.neural.levels import Limit, Unseen, limit_of
from hjb.neural.network import Network
from hjb.neural.results import Estimate
from hjb.neural.streams import Stream
from hjb.neural.switches import switched_early, switching_steps
from hjb.neural.tally import Tally
from hjb.neural.vetting import DEFAULT_RTOL, PILOT, Job
from hjb.problem import MAX_STEPS, Problem

MAX_PATHS = 10**12

_GIVE_UP_AT = 1 << 17
_MOST_REFINEMENTS = 4
_SWITCHES_MEASURED = 6
_KILLING = 100.0


def estimate(
    problem: Problem,
    control: Control | None = None,
    *,
    paths: int | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    seconds: float = 600.0,
    seed: int = 0,
    noise_scale: bool = True,
    search: bool = True,
    device: str | torch.device = "auto",
    progress: Callable[[str], None] | None = None,
) -> Estimate:
    """Estimate Z = E[exp(−∫f dt − g)] under `control`, or under one that is trained first.

    Args:
        paths: Draw this many, whatever the error.
        rtol: Else draw until the 95% interval for Z is within this share of it. Default 0.01.
        steps: Estimate the Z of this Euler chain. By default the SDE's.
        seconds: Sampling gives up on `rtol` as soon as it is clear that it would take longer than this.
        noise_scale: Use the control's noise scale, where it has one.
        search: Look for modes that the control misses. Without it, `reliable` rests on the weights alone.
        progress: Called with a line of text from time to time.
    """
    began = clock()
    if paths is not None and rtol is not None:
        raise InputError("paths and rtol each say when to stop. Give one of them.")
    goal = Goal(
        None if paths is None else whole_number("paths", paths, 2, MAX_PATHS),
        DEFAULT_RTOL if rtol is None else positive_number("rtol", rtol),
        positive_number("seconds", seconds),
    )
    job = Job.of(problem, control, steps, seed, noise_scale, search, device, progress)
    control, doubt, unseen = job.vetted(control, goal.rtol)
    run = _Sampling(job, control, 1 if steps is not None or problem.has_exact_chain else 3, goal, unseen)
    run.until_done(brief=bool(doubt))
    return run.result(doubt, clock() - began)


@dataclass(frozen=True)
class Goal:
    paths: int | None
    rtol: float
    seconds: float


@dataclass
class _Sampling:
    """Draws coupled chains in rounds, and moves to finer steps where the bias calls for it."""

    job: Job
    control: Control
    levels: int
    goal: Goal
    unseen: Unseen
    refinements: int = 0
    earlier_seconds: float = 0.0
    first_error: float = math.nan
    tally: Tally = field(init=False)

    def __post_init__(self) -> None:
        coarsest = self.job.steps << self.refinements
        self.engines = [self.job.engine(self.control, coarsest << level) for level in range(self.levels)]
        self.tally, self.spent, self.plain_square = Tally(self.levels), 0.0, -math.inf

    def until_done(self, *, brief: bool) -> None:
        wanted = self.goal.paths or PILOT
        while True:
            self._draw_up_to(wanted)
            limit, count = limit_of(self.tally, self.unseen), self.tally.count
            if self.goal.paths or brief:
                return
            if self.tally.doubt():
                if count >= _GIVE_UP_AT or self._too_slow(4 * count, patience=1):
                    return
                wanted = 4 * count
            elif limit.half_width <= self.goal.rtol:
                return
            elif limit.biased and limit.bias > 0.7 * (self.goal.rtol - limit.missed / 2):
                if not self._refine():
                    return
                wanted = PILOT
            else:
                needed = count * (limit.half_width / self.goal.rtol) ** 2
                if self._too_slow(needed, patience=0.05):
                    return
                wanted = int(min(1.1 * needed, 8 * count)) + 256

    def _too_slow(self, needed: float, patience: float) -> bool:
        spent, allowed = ranks.agreed(self.spent), self.goal.seconds - ranks.agreed(self.earlier_seconds)
        return spent * needed / self.tally.count > allowed and spent * 4 > patience * allowed

    def _refine(self) -> bool:
        if self.refinements == _MOST_REFINEMENTS or 2 * self.engines[-1].steps > MAX_STEPS:
            return False
        self.refinements += 1
        self.earlier_seconds += self.spent
        self.__post_init__()
        return True

    def _draw_up_to(self, wanted: int) -> None:
        job, tally = self.job, self.tally
        stream = Stream.of(job.seed, "estimate", self.refinements)
        while tally.count < wanted:
            began, count = clock(), min(wanted - tally.count, self.engines[0].paths_at_once)
            rest, finest = stream.skip(tally.count), self.engines[-1].steps
            ends = [
                job.draw(engine, replace(rest, merged=finest // engine.steps), count)
                for engine in self.engines
            ]
            tally.add(np.array([level.log_weight for level in ends]))
            if self.levels > 1 and tally.count == count:
                self.unseen = replace(self.unseen, switching=self._switching(ends[-1], rest))
            if self.levels > 1 and job.problem.running_cost.uses_state and _kills(job.problem, ends[-1]):
                self.unseen = replace(self.unseen, barrier=True)
            squares = np.logaddexp.reduce(ends[0].log_weight - ends[0].work)
            self.plain_square = np.logaddexp(self.plain_square, squares)
            self.spent += clock() - began
            limit, left = limit_of(tally, self.unseen), self.spent * (wanted / tally.count - 1)
            job.show(
                f"sampling: {tally.count:,} paths, log Z {limit.log_z:.4f} ± {limit.half_width:.2g}, "
                f"at least {left:.0f} s left"
            )
        if not self.refinements:
            self.first_error = tally.relative_error(np.eye(self.levels)[0])
            self.chain_log_z = float(tally.log_z[0])

    def _switching(self, first: Ends, stream: Stream) -> float:
        """The change in log Z from moving each jump in time by one of the finest steps, on the `first` paths."""
        job, steps, count = self.job, self.engines[-1].steps, min(len(first.work), 2048)
        found = switching_steps(job.problem, steps, np.vstack([job.problem.start, first.final_states[:7]]))
        before, changes = np.logaddexp.reduce(first.log_weight[:count]), []
        for step in found[:: math.ceil(len(found) / _SWITCHES_MEASURED) or 1]:
            early = replace(job, problem=switched_early(job.problem, steps, step))
            after = early.draw(early.engine(self.control, steps), stream, count).log_weight
            changes.append(abs(np.logaddexp.reduce(after) - before))
        return len(found) * float(np.mean(changes)) if found and np.isfinite(before) else 0.0

    def result(self, doubt: str, seconds: float) -> Estimate:
        job, tally, limit = self.job, self.tally, limit_of(self.tally, self.unseen)
        # J(u) is the control's own, so its paths go without the noise scale.
        plain = job.engine(self.control, job.steps, noise_scale=False)
        costs = -job.draw(plain, Stream.of(job.seed, "cost"), min(tally.count, PILOT)).log_weight
        finite = np.isfinite(costs).all()
        if limit.bias > 0.5 and limit.biased and not doubt:
            doubt = (
                "Chains of different steps disagree too much to tell the SDE's Z. Raise the problem's steps."
            )
        return Estimate(
            log_z=limit.log_z,
            interval=limit.interval,
            standard_error=limit.standard_error,
            relative_error=self.first_error,
            reason=doubt or tally.doubt(),
            within_tolerance=self.goal.paths is not None or limit.half_width <= self.goal.rtol,
            steps=job.steps,
            levels=tuple(engine.steps for engine in self.engines),
            time_step_bias=self.chain_log_z - limit.log_z if self.levels > 1 else 0.0,
            remaining_bias=limit.bias,
            paths=tally.count,
            effective_size=tally.effective_size,
            pareto_k=tally.pareto_k,
            cost=float(costs.mean()),
            cost_error=float(costs.std(ddof=1) / math.sqrt(len(costs))) if finite else math.inf,
            speed_up=self._plain_seconds(limit) / seconds,
            seconds=seconds,
            own_terms=job.problem.in_own_terms(limit.log_z, limit.half_width),
            ranks=ranks.count(),
            control=self.control,
        )

    @np.errstate(all="ignore")
    def _plain_seconds(self, limit: Limit) -> float:
        """The time that uncontrolled paths of the coarsest chain would take to the same standard error."""
        job, count = self.job, 1024
        engine = job.engine(Network.idle(job.problem), job.steps)
        began = clock()
        engine.ends(job.problem, Stream.of(job.seed, "plain"), count)
        pace = (clock() - began) / count
        variance = np.expm1(self.plain_square - math.log(self.tally.count) - 2 * self.tally.log_z[0])
        return float(pace * np.maximum(variance, 0) / np.float64(limit.standard_error) ** 2)


@np.errstate(invalid="ignore")
def _kills(problem: Problem, ends: Ends) -> bool:
    """Whether the running cost acts as a barrier, by putting an end to some paths."""
    running = ends.work - problem.terminal_cost(ends.final_states)
    running = running[~np.isnan(running)]
    return bool(len(running)) and bool(running.max() >= running.min() + _KILLING)

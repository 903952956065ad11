"""A batch of the compiled engine: its record, and its derivatives."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb import threads
from hjb.neural.adjoints import terminal_slope
from hjb.neural.batch import Batch
from hjb.neural.compiled import backward
from hjb.neural.compiled.adjoint import carry_back
from hjb.neural.compiled.dynamics import Dynamics
from hjb.neural.compiled.forward import Trace, scratch_for
from hjb.neural.compiled.lanes import WIDTH, padded
from hjb.neural.compiled.packing import Packed
from hjb.neural.compiled.tape import fresh_rows
from hjb.neural.compiled.traced import TracedControl
from hjb.neural.detours import Detours
from hjb.neural.exploration import factors_of
from hjb.neural.paths import Paths
from hjb.problem import Problem


def _by_step(kept: np.ndarray, count: int) -> Tensor:
    """A `Trace` array as (steps, K, size)."""
    return torch.from_numpy(kept).permute(1, 0, 3, 2).flatten(1, 2)[:, :count].contiguous()


def _states(net: Packed, inputs: np.ndarray, count: int) -> Tensor:
    z = _by_step(inputs, count)[..., : len(net.centre)]
    return z.double().div_(torch.from_numpy(net.inverse_scale)).add_(torch.from_numpy(net.centre))


def _by_vector(values: Tensor) -> np.ndarray:
    """The inverse of `_by_step`."""
    steps, count, size = values.shape
    whole = torch.nn.functional.pad(values, (0, 0, 0, padded(count) - count)) if count % WIDTH else values
    return whole.reshape(steps, -1, WIDTH, size).permute(1, 0, 3, 2).contiguous().numpy()


def _factors(values: Tensor) -> np.ndarray:
    """One for each path, as (vectors, WIDTH)."""
    return _by_vector(values.float()[None, :, None])[:, 0, 0]


class CompiledBatch(Batch):
    def __init__(
        self,
        net: Packed,
        traced: TracedControl | None,
        problem: Problem,
        dynamics: Dynamics,
        trace: Trace,
        sums: np.ndarray,
        final: np.ndarray,
        steering: Tensor | Detours | None,
        pathwise: bool,
    ) -> None:
        """`steering` is v itself, or how it departs from u."""
        self._net, self._trace, count = net, trace, len(final)
        self._puller = traced or backward.NetworkPuller(net)
        self._gain = np.float32(net.amplitude if traced else 1)  # the network's own kernel applies it
        own, sampled, work = torch.from_numpy(sums)
        steps, ends = trace.inputs.shape[1], torch.from_numpy(final)
        easing, dt = factors_of(problem, steps), problem.horizon / steps

        def carried(lean: bool, noise_term: float) -> np.ndarray:
            slopes, out = _by_vector(terminal_slope(problem, ends)[None]), np.empty_like(trace.controls)
            tape, control = dynamics.backward, None if lean or not traced else traced.to_state

            def carry(i: int) -> None:
                carry_back(
                    net,
                    tape,
                    easing,
                    scratch_for(net, tape),
                    trace,
                    i,
                    dt,
                    slopes[i, 0],
                    lean,
                    noise_term,
                    out[i],
                    control and (control, fresh_rows(control)),
                )

            threads.parallel_map(carry, range(len(out)))
            return out

        def sampling_controls() -> Tensor:
            if isinstance(steering, Tensor):
                return steering[:, :count]
            u = _by_step(trace.controls, count)
            return steering.to("cpu").steer(u, torch.arange(steps)[:, None]) if steering else u

        fetch = {
            "states": lambda: torch.cat([_states(net, trace.inputs, count), ends[None]]),
            "controls": lambda: _by_step(trace.controls, count).requires_grad_(),
            "sampling_controls": sampling_controls,
            "increments": lambda: _by_step(trace.increments, count),
        }
        if not dynamics.fed:
            fetch["lean_target"] = lambda: _by_step(carried(True, 0.0), count)
        self._carried, cost = carried, None
        if pathwise:
            effort = np.einsum("vnjl,vnjl->vl", trace.controls, trace.controls).ravel()[:count]
            cost = (work + 0.5 * dt * torch.from_numpy(effort)).requires_grad_()
        self.paths = Paths(
            problem,
            steps,
            log_weight=(own - work).requires_grad_(),
            sampling_log_weight=sampled - work,
            work=work,
            final_states=ends,
            fetch=fetch,
            pathwise_cost=cost,
            pathwise_log_weight=(own - work).requires_grad_() if pathwise else None,
        )

    def some_states(self, steps: slice) -> Tensor:
        return _states(self._net, self._trace.inputs[:, steps], len(self.paths))

    def mute(self, steps: Tensor) -> None:
        np.copyto(self._trace.scores, 0, where=_by_vector(steps[..., None]))

    def gradient(self, slopes: dict[str, Tensor]) -> Tensor:
        terms = [self._scores(name, slope) for name, slope in slopes.items()]
        if len(terms) > 1 and len({scores.shape for scores, _ in terms}) == 1:  # one pass serves them all
            weights = [_factors(factors)[:, None, None] for _, factors in terms]
            with np.errstate(all="ignore"):
                merged: Any = sum(scores * weight for (scores, _), weight in zip(terms, weights, strict=True))
            terms = [(merged, torch.stack([factors for _, factors in terms]).any(0))]
        parts = [
            backward.gradient(self._puller, self._trace.inputs, scores, self._gain * _factors(f))
            for scores, f in terms
        ]
        return torch.stack(parts).sum(0)

    def _scores(self, leaf: str, slope: Tensor) -> tuple[np.ndarray, Tensor]:
        """A leaf's share of the gradient, as scores on the network's outputs and a factor for each path."""
        if leaf == "log_weight":
            return self._trace.scores, -slope
        if leaf == "controls":
            return _by_vector(slope.float()), slope.abs().amax(0).amax(1) > 0
        if leaf == "pathwise_cost":
            return self._carried(False, 0.0), slope
        return self._carried(False, 1.0), -slope

    def jacobian(self, used: Tensor) -> Tensor:
        return backward.jacobian(
            self._puller, self._trace.inputs, self._trace.scores, self._gain * _factors(used), len(used)
        )

"""Running sums of importance weights, and what they tell about their own trustworthiness."""

import math

import numpy as np

FEWEST_EFFECTIVE = 100
HEAVIEST_TAIL = 0.7

_KEPT = 1000


class Tally:
    """Sums over the log-weights (levels, paths) of coupled chains, in memory that does not grow with the paths."""

    def __init__(self, levels: int = 1) -> None:
        self.count = 0
        self.shift = np.full(levels, -np.inf)
        self.sums, self.products = np.zeros(levels), np.zeros((levels, levels))
        self.largest = np.empty((levels, 0))

    def add(self, log_weights: np.ndarray) -> None:
        shift = np.maximum(self.shift, log_weights.max(1))
        finite = np.where(shift > -np.inf, shift, 0.0)
        weights, kept = np.exp(log_weights - finite[:, None]), np.exp(self.shift - finite)
        self.sums = kept * self.sums + weights.sum(1)
        self.products = np.outer(kept, kept) * self.products + np.einsum("ik,jk->ij", weights, weights)
        self.count, self.shift = self.count + log_weights.shape[1], shift
        self.largest = np.sort(np.concatenate([self.largest, log_weights], 1))[:, -_KEPT - 1 :]

    @property
    def has_hits(self) -> bool:
        return bool(self.sums.all())

    @property
    @np.errstate(divide="ignore")
    def log_z(self) -> np.ndarray:
        """For each level."""
        return self.shift + np.log(self.sums / self.count)

    @np.errstate(all="ignore")
    def relative_error(self, mix: np.ndarray) -> float:
        """What one path adds to the standard error of `mix @ log_z`. For one level, std(w)/mean(w)."""
        covariance = self.products / np.outer(self.sums, self.sums) * self.count - 1
        return float(np.sqrt(np.maximum(mix @ covariance @ mix, 0) * self.count / (self.count - 1)))

    def standard_error(self, mix: np.ndarray) -> float:
        return self.relative_error(mix) / math.sqrt(self.count)

    @property
    def effective_size(self) -> float:
        """(Σw)²/Σw², at the worst level."""
        return float((self.sums**2 / self.products.diagonal()).min()) if self.has_hits else 0.0

    @property
    def tail_size(self) -> int:
        return int(min(_KEPT, self.count / 5, 3 * math.sqrt(self.count)))

    @property
    def pareto_k(self) -> float:
        """The shape of the weights' tail, at the worst level. From ½ on they have no variance, from 1 on no mean."""
        if not self.has_hits:
            return math.nan
        tails = np.exp(self.largest[:, -self.tail_size - 1 :] - self.shift[:, None])
        return max(pareto_shape(tail[1:] - tail[0]) for tail in tails)

    def doubt(self) -> str:
        """Why the weights do not support a standard error, if they do not."""
        if not self.has_hits:
            return (
                f"None of {self.count:,} paths has a weight above 0, so Z is unknown. "
                "Give a control that reaches the target."
            )
        if self.effective_size < FEWEST_EFFECTIVE:
            return (
                f"The {self.count:,} paths count as only {self.effective_size:.0f} effective ones. "
                "Train the control for longer, or draw more paths."
            )
        # Among weights that are nearly equal, the shape of the tail is of no consequence.
        top_share = (1 / self.sums).max()
        shape = self.pareto_k
        if (
            shape > HEAVIEST_TAIL + 1.7 / math.sqrt(self.tail_size)
            and top_share**2 * self.effective_size > 0.05
        ):
            return (
                f"The weights have a heavy tail (Pareto k = {shape:.2f}), so their error is unknown. "
                "Train the control for longer."
            )
        return ""


def pareto_shape(excess: np.ndarray) -> float:
    """Zhang and Stephens' (2009) estimate of a generalised Pareto shape from sorted excesses over a threshold."""
    excess = excess[excess > 1e-12]
    count = len(excess)
    if count < 5:
        return 0.0
    points = 30 + math.isqrt(count)
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    likelihood = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(likelihood - likelihood.max())
    return float(np.log1p(-(weights @ rates) / weights.sum() * excess).mean())

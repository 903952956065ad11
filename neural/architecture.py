"""The shape of the built-in network: groups of units, and the dense links between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

END_RATES = (4.0, 16.0, 64.0)
"""The time features exp(−c(T − t)/T) resolve the layer in which u* turns into −σᵀ∇g."""

NOISE_GAIN = 8.0
NOISE_BOUND = 1 / 3
"""|log s| stays below this. At s² ≤ ½ a Gaussian step would give weights of infinite variance."""


class Link(NamedTuple):
    """A matrix (rows, columns) from the group `source` into the first `columns` units of `target`."""

    source: str
    target: str
    rows: int
    columns: int


@dataclass(frozen=True)
class Architecture:
    """Two hidden layers on the scaled state z and on features of time.

    - `default`: tanh. The output is u = shift + gain·z, coordinate by coordinate, so that a linear control is
      exact far from the data. One more gain is common to all coordinates. The size of z is one more input, and
      the first layer reaches the shift directly.
    - `mlp` and `densenet`: the two networks of Nüsken and Richter, on x and t alone.
    """

    dim: int
    noise_dim: int
    horizon: float
    widths: tuple[int, int]
    kind: Literal["default", "mlp", "densenet"] = "default"
    waves: int = 3
    noise_scale: bool = False

    @property
    def affine(self) -> bool:
        return self.kind == "default"

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Units in each group, in the order of evaluation. Outputs: shift, gain, the noise's, common gain."""
        return {
            "time": 2 + (self.waves + len(END_RATES)) * self.affine,
            "state": self.dim + self.affine,
            "first": self.widths[0],
            "second": self.widths[1],
            "output": self.noise_dim * (1 + self.affine + self.noise_scale) + self.affine,
        }

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """Ordered by target. The link from `time` holds each layer's bias."""
        dense = self.kind == "densenet"
        pairs = [("time", "first"), ("state", "first"), ("time", "second"), ("first", "second")]
        pairs += [("state", "second")] * dense + [("time", "output"), ("second", "output")]
        links = [Link(source, target, self.sizes[source], self.sizes[target]) for source, target in pairs]
        if self.kind == "mlp":  # t enters the first layer only
            return tuple(
                link._replace(rows=1) if link.source == "time" != link.target != "first" else link
                for link in links
            )
        links.append(
            Link(
                "first",
                "output",
                self.sizes["first"],
                self.noise_dim if self.affine else self.sizes["output"],
            )
        )
        if dense:
            links.append(Link("state", "output", self.sizes["state"], self.noise_dim))
        return tuple(links)

    @property
    def parameter_count(self) -> int:
        return sum(link.rows * link.columns for link in self.links)

"""The built-in network as the plain arrays that the kernels read."""

from typing import NamedTuple

import numpy as np
import torch

from hjb.neural.compiled.lanes import aligned, padded
from hjb.neural.network import Network

# The columns of `Packed.links`.
SOURCE, ROWS, TARGET, COLUMNS, AT, TRANSPOSED_AT, CLOSES = range(7)


class Packed(NamedTuple):
    """All units stand in one row: time, state, first, second, output. Each group starts on a whole vector.

    Attributes:
        links: For each link, the columns above. `CLOSES` marks the last link into a hidden layer.
        weights: Link i's matrix starts at row `links[i, AT]`, and is padded with zeros.
        transposed: The same for the transposes, from row `links[i, TRANSPOSED_AT]`.
        time: (steps, features) The time features.
        bias: (steps, units) What the time features add to each unit.
        state_at, hidden_at, output_at: Where the groups start.
        common_at: The unit of the common gain.
        noise_bound, noise_slope: 0 to leave the noise as it is.
    """

    links: np.ndarray
    weights: np.ndarray
    transposed: np.ndarray
    time: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    inverse_scale: np.ndarray
    partner: np.ndarray
    state_at: int
    hidden_at: int
    output_at: int
    common_at: int
    amplitude: float
    noise_bound: float
    noise_slope: float
    affine: bool
    squared_relu: bool


class Packer:
    """Packs `network` for a chain of `steps`. The layout is worked out once; the weights are read at each call."""

    def __init__(self, network: Network, horizon: float, steps: int, noise_scale: bool) -> None:
        self.network, shape = network, network.architecture
        edges = np.cumsum([0, *map(padded, shape.sizes.values())])
        self.at, self.units = dict(zip(shape.sizes, map(int, edges), strict=False)), int(edges[-1])
        self.links = np.zeros((len(shape.links), 7), np.int64)
        at = transposed_at = 0
        for i, link in enumerate(shape.links):
            closes = link.target != "output" and shape.links[i + 1].target != link.target
            self.links[i] = (
                self.at[link.source],
                link.rows,
                self.at[link.target],
                link.columns,
                at,
                transposed_at,
                closes,
            )
            at, transposed_at = at + link.rows, transposed_at + link.columns
        self.time = network.time_features(
            torch.arange(steps, dtype=torch.float64) * (horizon / steps)
        ).numpy()
        self.noise_rule = (
            network.noise_rule(horizon / steps) if noise_scale and shape.noise_scale else (0.0, 0.0)
        )

    def __call__(self, gain: float = 1.0) -> Packed:
        network, links = self.network, self.links
        weights = aligned(links[:, ROWS].sum(), padded(links[:, COLUMNS].max()))
        transposed = aligned(links[:, COLUMNS].sum(), padded(links[:, ROWS].max()))
        from_time = np.zeros((self.time.shape[1], self.units), np.float32)
        flat = network.weights.detach().numpy()
        for source, rows, target, columns, at, transposed_at, _ in links.tolist():
            matrix, flat = flat[: rows * columns].reshape(rows, columns), flat[rows * columns :]
            weights[at : at + rows, :columns] = matrix
            transposed[transposed_at : transposed_at + columns, :rows] = matrix.T
            if source == self.at["time"]:
                from_time[:rows, target : target + columns] = matrix
        return Packed(
            links,
            weights,
            transposed,
            self.time,
            np.matmul(self.time, from_time, out=aligned(len(self.time), self.units)),
            network.centre.numpy(),
            1 / network.scale.numpy(),
            network.partner.numpy(),
            self.at["state"],
            self.at["first"],
            self.at["output"],
            self.at["output"] + network.architecture.sizes["output"] - 1,
            gain * float(network.amplitude),
            *self.noise_rule,
            network.architecture.affine,
            network.architecture.kind == "densenet",
        )

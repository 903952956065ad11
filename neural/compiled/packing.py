"""The built-in network as the plain arrays that the kernels read."""

from typing import NamedTuple

import numpy as np
import torch

from hjb.neural.network import Network

# The columns of `Packed.links`.
SOURCE, ROWS, TARGET, COLUMNS, AT, OPENS, CLOSES, LAST_USE = range(8)


class Packed(NamedTuple):
    """All units stand in one row: state, first, second, output.

    Attributes:
        links: For each link between those, the columns above. `OPENS` marks the first link into a layer, `CLOSES`
            the last into a hidden one, and `LAST_USE` the last from its source.
        time_links: The same for the links from the time features.
        weights: θ. A link's matrix starts at its `AT`.
        transposed: The same with each matrix transposed.
        time: (steps, features) The time features.
        bias: (steps + 1, units) What they add to each unit. The last row is zero.
        hidden_at, output_at: Where the groups start. The last unit is the common gain.
        noise_bound, noise_slope: 0 to leave the noise as it is.
    """

    links: np.ndarray
    time_links: np.ndarray
    weights: np.ndarray
    transposed: np.ndarray
    time: np.ndarray
    bias: np.ndarray
    centre: np.ndarray
    inverse_scale: np.ndarray
    partner: np.ndarray
    hidden_at: int
    output_at: int
    amplitude: float
    noise_bound: float
    noise_slope: float
    affine: bool
    squared_relu: bool


class Packer:
    """Packs `network` for a chain of `steps`. The layout is worked out once; the weights are read at each call."""

    def __init__(self, network: Network, horizon: float, steps: int, noise_scale: bool) -> None:
        self.network, shape = network, network.architecture
        edges = (np.cumsum([0, *shape.sizes.values()]) - shape.sizes["time"]).tolist()
        self.at, self.units = dict(zip(shape.sizes, edges, strict=False)), edges[-1]
        table = []
        order: list[np.ndarray] = []
        for i, (source, target, rows, columns) in enumerate(shape.links):
            at, later = sum(map(len, order)), shape.links[i + 1 :]
            opens = shape.links[i - 1].source == "time"
            closes = target != "output" and later[0].target != target
            last_use = all(link.source != source for link in later)
            table.append((self.at[source], rows, self.at[target], columns, at, opens, closes, last_use))
            order.append(at + np.arange(rows * columns).reshape(rows, columns).T.ravel())
        links, self.order = np.array(table, np.int64), np.concatenate(order)
        self.links, self.time_links = links[links[:, SOURCE] >= 0], links[links[:, SOURCE] < 0]
        self.time = network.time_features(
            torch.arange(steps, dtype=torch.float64) * (horizon / steps)
        ).numpy()
        self.noise_rule = (
            network.noise_rule(horizon / steps) if noise_scale and shape.noise_scale else (0.0, 0.0)
        )

    def __call__(self, gain: float = 1.0) -> Packed:
        network, weights = self.network, self.network.weights.detach().numpy().copy()
        bias = np.zeros((len(self.time) + 1, self.units), np.float32)
        for _, rows, target, columns, at, *_ in self.time_links.tolist():
            matrix = weights[at : at + rows * columns].reshape(rows, columns)
            bias[:-1, target : target + columns] = self.time[:, :rows] @ matrix
        return Packed(
            self.links,
            self.time_links,
            weights,
            weights[self.order],
            self.time,
            bias,
            network.centre.numpy(),
            1 / network.scale.numpy(),
            network.partner.numpy(),
            self.at["first"],
            self.at["output"],
            gain * float(network.amplitude),
            *self.noise_rule,
            network.architecture.affine,
            network.architecture.kind == "densenet",
        )

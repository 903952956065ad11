"""Neural controls: sampling, losses, training and importance sampling."""

from hjb.neural import losses
from hjb.neural.controls import Control, from_numpy, zero_control
from hjb.neural.losses import LOSSES, Loss
from hjb.neural.paths import Paths
from hjb.neural.simulation import simulate
from hjb.neural.stiffness import steps_for

__all__ = [
    "LOSSES",
    "Control",
    "Loss",
    "Paths",
    "from_numpy",
    "losses",
    "simulate",
    "steps_for",
    "zero_control",
]

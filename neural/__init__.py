"""Neural controls: sampling, losses, training and importance sampling."""

from hjb.neural import losses, ranks
from hjb.neural.controls import Control, from_numpy, zero_control
from hjb.neural.estimation import estimate
from hjb.neural.exporting import export
from hjb.neural.history import History
from hjb.neural.losses import LOSSES, Loss
from hjb.neural.network import Network
from hjb.neural.paths import Paths
from hjb.neural.results import Estimate
from hjb.neural.runs import Run, load, load_run
from hjb.neural.sampling import Samples, sample
from hjb.neural.simulation import simulate
from hjb.neural.stiffness import steps_for
from hjb.neural.training import Progress, train

__all__ = [
    "LOSSES",
    "Control",
    "Estimate",
    "History",
    "Loss",
    "Network",
    "Paths",
    "Progress",
    "Run",
    "Samples",
    "estimate",
    "export",
    "from_numpy",
    "load",
    "load_run",
    "losses",
    "ranks",
    "sample",
    "simulate",
    "steps_for",
    "train",
    "zero_control",
]

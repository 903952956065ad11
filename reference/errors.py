"""What the reference solvers raise and warn about."""

from hjb.errors import SolveError


class NoReference(SolveError):
    """No method gives ground truth for this problem."""


class Unresolved(Exception):
    """A grid is too coarse for its scheme to give any number. A finer one may do."""


class OutsideWarning(UserWarning):
    """V or u* was asked for outside the solved region, and is NaN there."""


class AccuracyWarning(UserWarning):
    """The default tolerance was out of reach. The solution's `error` says what was reached."""


def infinite_z(reason: str) -> SolveError:
    return SolveError(
        f"Z is infinite: {reason}. Bound terminal_cost and running_cost from below, or shorten the horizon."
    )

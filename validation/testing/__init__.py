"""Property tests for losses, over random problems, controls and batches.

from hjb.validation import testing

def test_my_loss():
    testing.check_loss(my_loss)
"""

try:
    import hypothesis  # noqa: F401
except ImportError as fault:
    raise ImportError("hjb.validation.testing needs hypothesis. Run: pip install hypothesis") from fault

from hjb.validation.testing import laws
from hjb.validation.testing.laws import IDENTITIES, LAWS, Law, check_loss
from hjb.validation.testing.strategies import Case, cases, controls, grids, optima, problems

__all__ = [
    "IDENTITIES",
    "LAWS",
    "Case",
    "Law",
    "cases",
    "check_loss",
    "controls",
    "grids",
    "laws",
    "optima",
    "problems",
]

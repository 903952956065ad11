"""Ground truth: V, u* and log Z with an error bound, by closed forms, finite differences or quadrature."""

from hjb.reference.errors import AccuracyWarning, NoReference, OutsideWarning
from hjb.reference.solution import Solution
from hjb.reference.solver import METHODS, solve

__all__ = ["METHODS", "AccuracyWarning", "NoReference", "OutsideWarning", "Solution", "solve"]

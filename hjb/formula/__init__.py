"""Formulas: NumPy notation for one state, read once and run on NumPy arrays or torch tensors."""

from hjb.formula.gradient import gradient
from hjb.formula.graph import Node
from hjb.formula.program import Program
from hjb.formula.reader import Reader

__all__ = ["Node", "Program", "Reader", "gradient"]

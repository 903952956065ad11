"""Holds controls and the theory against ground truth, compares losses, and redraws the paper's figures.

`hjb.validation.testing` has property tests for losses. It needs hypothesis, so it is imported on first use.
"""

import importlib
from types import ModuleType

from hjb.validation.checks import Check
from hjb.validation.experiments.comparison import Comparison, compare
from hjb.validation.experiments.reproduction import Reproduction, reproduce
from hjb.validation.pipeline import validate
from hjb.validation.report import Report

__all__ = ["Check", "Comparison", "Report", "Reproduction", "compare", "reproduce", "validate"]


def __getattr__(name: str) -> ModuleType:
    if name == "testing":
        return importlib.import_module("hjb.validation.testing")
    raise AttributeError(f"module 'hjb.validation' has no attribute {name!r}")

"""Wires the record of what is spent, and the budgets."""

from treadle.app.setup import Setup
from treadle.core.extension import Extension


def spending_features(setup: Setup) -> list[Extension]:
    return []

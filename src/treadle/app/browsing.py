"""Builds the web tools."""

from treadle.app.setup import Setup
from treadle.core.extension import Extension


def web_features(setup: Setup) -> list[Extension]:
    return []

"""Builds the memory feature, and the stores that a program can use."""

from treadle.app.setup import Setup
from treadle.core.extension import Extension
from treadle.core.memory import MemoryStore


def memory_features(setup: Setup, store: MemoryStore | None) -> list[Extension]:
    return []

"""Builds code search, and the index that a program can use."""

from treadle.app.setup import Setup
from treadle.core.extension import Extension
from treadle.core.retrieval import Retriever


def search_features(setup: Setup, retriever: Retriever | None) -> list[Extension]:
    return []

"""Chooses the model that search by meaning uses."""

from treadle.app.settings import Loaded
from treadle.core.protocols import Publish
from treadle.core.retrieval import Embedder


def ready_embedder(loaded: Loaded) -> Embedder | None:
    """None unless an API is named or the local model is set up. Nothing is loaded before the first text."""
    return None


async def set_up_embedder(loaded: Loaded, publish: Publish) -> Embedder:
    """Download the local model, if that is the one to use and it is missing."""
    raise NotImplementedError

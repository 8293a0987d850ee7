"""Chooses the model that search by meaning uses."""

from typing import TYPE_CHECKING

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import redactor_for, variables
from treadle.core.errors import TreadleError
from treadle.core.extras import require_extra
from treadle.core.protocols import Publish
from treadle.core.retrieval import Embedder
from treadle.providers.embeddings.catalogue import DEFAULT_MODEL, SERVICES

if TYPE_CHECKING:
    from treadle.providers.embeddings.api import ApiEmbedder

_OFF = "off"


def ready_embedder(loaded: Loaded) -> Embedder | None:
    """None unless an API is named or the local model is set up. Nothing is loaded before the first text."""
    if (model := _model(loaded)) == _OFF:
        return None
    from treadle.providers.embeddings.local import installed_embedder

    return _named_api(loaded) or installed_embedder(model)


async def set_up_embedder(loaded: Loaded, publish: Publish) -> Embedder:
    """Download the local model, if that is the one to use and it is missing."""
    if (model := _model(loaded)) == _OFF:
        raise TreadleError('Search by meaning is turned off, as embeddings.model is "off".')
    if api := _named_api(loaded):
        api.endpoint()  # a missing key is better told now
        return api
    from treadle.providers.embeddings.setup import set_up

    return await set_up(model, variables(loaded), publish)


def _model(loaded: Loaded) -> str:
    return loaded.settings.embeddings.model.strip() or DEFAULT_MODEL


def _named_api(loaded: Loaded) -> "ApiEmbedder | None":
    settings = loaded.settings.embeddings
    if not settings.base_url and _model(loaded).partition("/")[0] not in SERVICES:
        return None
    require_extra("meaning", "Search by meaning", "numpy")
    from treadle.providers.embeddings.api import ApiEmbedder

    return ApiEmbedder(settings, variables(loaded), redactor_for(loaded))

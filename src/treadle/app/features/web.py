"""Gives the web tools their way to the network."""

from functools import partial
from typing import TYPE_CHECKING

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for, given_variables
from treadle.app.setup import Setup
from treadle.core.context import Context
from treadle.core.extension import Extension
from treadle.core.secrets import Redactor
from treadle.features.web import SearchService, Web

if TYPE_CHECKING:
    from treadle.core.addresses import Address
    from treadle.core.web import Download


def web_features(setup: Setup) -> list[Extension]:
    return [Web(partial(_fetch, setup), partial(search_service, setup.loaded, setup.redactor))]


def search_service(loaded: Loaded, redactor: Redactor | None, model: str) -> SearchService:
    from treadle.providers.search.choose import address_of, searcher_for

    catalogue, settings = catalogue_for(loaded, redactor), loaded.settings.web
    searcher = searcher_for(settings.search, model, catalogue)
    search = partial(searcher.search, env=catalogue.env, seconds=settings.timeout_seconds)
    return SearchService(searcher.title, address_of(searcher), search)


async def _fetch(setup: Setup, address: "Address", context: Context) -> "Download":
    from treadle.host.fetching import Fetch

    env, limits = given_variables(setup.loaded), setup.loaded.settings.web
    return await Fetch(env, context.permit, seconds=limits.timeout_seconds, megabytes=limits.max_megabytes).get(address)

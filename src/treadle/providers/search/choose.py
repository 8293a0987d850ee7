"""From the settings, the variables and the session's model to a way to search."""

from contextlib import suppress

from treadle.core.addresses import Address, parse_address
from treadle.core.errors import ToolError, TreadleError
from treadle.providers.catalogue import Catalogue
from treadle.providers.endpoint import Endpoint
from treadle.providers.search.searcher import Searcher
from treadle.providers.search.services import SERVICES
from treadle.providers.search.vendors import VENDORS
from treadle.providers.vendors import SEARCH_SERVICES


def searcher_for(choice: str, model: str, catalogue: Catalogue) -> Searcher:
    """`choice` is the setting web.search. A service comes first, since nobody sets one up for nothing."""
    for name, service in SEARCH_SERVICES.items():
        endpoint = Endpoint.of(service, catalogue.env)
        is_set_up = bool(endpoint.key if service.key_variables else endpoint.base_url)
        if choice == name and not is_set_up:
            variable = (*service.key_variables, service.url_variable)[0]
            raise ToolError(f"The setting web.search is {name}, but {variable} is not set.")
        if choice in (name, "auto") and is_set_up:
            return _checked(SERVICES[name](endpoint), service.url_variable)
    if searcher := _vendors_own(model, catalogue):
        return searcher
    advice = "The user can set SEARXNG_URL, BRAVE_API_KEY or TAVILY_API_KEY."
    advice = advice if choice == "auto" else "The setting web.search allows no other."
    raise ToolError(f"Nothing can search the web, as {model} has no search that Treadle can use. {advice}")


def address_of(searcher: Searcher) -> Address:
    return parse_address(searcher.endpoint.base_url)


def _vendors_own(model: str, catalogue: Catalogue) -> Searcher | None:
    try:
        name, model_id = catalogue.split(model)
    except TreadleError:  # a program's own model can have any name
        return None
    if name not in catalogue.providers:
        return None
    if not catalogue.other_address(name):  # or the key may be a gateway's, which the vendor must not get
        name = name.removesuffix("-anthropic")
    provider = catalogue.providers[name]
    speaks_its_own = (provider.wire == "messages") == (provider.vendor == "anthropic")
    if provider.vendor not in VENDORS or not speaks_its_own or not catalogue.can_reach(name):
        return None
    searcher = VENDORS[provider.vendor](catalogue.endpoint(name), model, model_id, catalogue.profile(name, model_id))
    return _checked(searcher, provider.url_variable or f"providers.{name}.baseUrl")


def _checked(searcher: Searcher, variable: str) -> Searcher:
    """The address is not shown, as it may hold a password."""
    with suppress(ToolError):
        if searcher.endpoint.base_url.lower().startswith(f"{address_of(searcher).scheme}://"):
            return searcher
    raise ToolError(f"{variable} is not a web address. It should look like https://host/path.")

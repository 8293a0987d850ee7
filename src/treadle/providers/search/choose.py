"""From the settings, the variables and the session's model to a way to search."""

from collections.abc import Mapping
from contextlib import suppress

from treadle.core.addresses import Address, parse_address
from treadle.core.errors import ToolError, TreadleError
from treadle.providers.choose import endpoint_of, split_name
from treadle.providers.profiles import PROVIDERS, SEARCH_SERVICES, profile_for
from treadle.providers.search.searcher import Searcher
from treadle.providers.search.services import SERVICES
from treadle.providers.search.vendors import VENDORS


def searcher_for(choice: str, model: str, env: Mapping[str, str]) -> Searcher:
    """`choice` is the setting web.search. A service comes first, since nobody sets one up for nothing."""
    for name, service in SEARCH_SERVICES.items():
        endpoint = endpoint_of(service, env)
        is_set_up = bool(endpoint.key if service.key_variables else endpoint.base_url)
        if choice == name and not is_set_up:
            variable = (*service.key_variables, service.url_variable)[0]
            raise ToolError(f"The setting web.search is {name}, but {variable} is not set.")
        if choice in (name, "auto") and is_set_up:
            return _checked(SERVICES[name](endpoint), service.url_variable)
    name = model_id = ""
    with suppress(TreadleError):  # a program's own model can have any name
        name, model_id = split_name(model)
    if name in VENDORS:
        provider, endpoint = PROVIDERS[name], endpoint_of(PROVIDERS[name], env)
        if endpoint.key or endpoint.base_url != provider.base_url:
            return _checked(VENDORS[name](endpoint, model_id, profile_for(name, model_id)), provider.url_variable)
    advice = "The user can set SEARXNG_URL, BRAVE_API_KEY or TAVILY_API_KEY."
    advice = advice if choice == "auto" else "The setting web.search allows no other."
    raise ToolError(f"Nothing can search the web, as {model} has no search that Treadle can use. {advice}")


def address_of(searcher: Searcher) -> Address:
    return parse_address(searcher.endpoint.base_url)


def _checked(searcher: Searcher, variable: str) -> Searcher:
    """The address is not shown, as it may hold a password."""
    with suppress(ToolError):
        if searcher.endpoint.base_url.lower().startswith(f"{address_of(searcher).scheme}://"):
            return searcher
    raise ToolError(f"{variable} is not a web address. It should look like https://host/path.")

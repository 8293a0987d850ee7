"""WebFetch and WebSearch. The app passes in the network, and all that does the work is imported at the first call."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from treadle.core.context import Context
from treadle.core.display import Summary
from treadle.core.effects import Connect, Effect
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.prompts import sections
from treadle.core.tool import Tool, ToolOutput, about

if TYPE_CHECKING:
    from treadle.core.addresses import Address
    from treadle.core.web import Download, Findings, Query
    from treadle.features.web.reading import DocumentCache

PROMPTS = sections(__file__)

Fetcher = Callable[["Address", Context], Awaitable["Download"]]


class SearchService(NamedTuple):
    title: str
    address: "Address"
    search: Callable[["Query"], Awaitable["Findings"]]


class WebSettings(Struct, rename="camel"):
    search: Literal["auto", "provider", "searxng", "brave", "tavily"] = "auto"
    """The service that searches."""
    timeout_seconds: Annotated[float, Meta(gt=0, le=3_600)] = 30
    """For one fetch with its redirects, or one search."""
    max_megabytes: Annotated[float, Meta(gt=0, le=1_000)] = 20
    """For one fetch."""


class FetchInput(Struct):
    url: str
    prompt: Annotated[str, about("What you are looking for. A long document says which of its pages mention it")] = ""
    page: Annotated[int, about("Of a long document, from 1", ge=0)] = 0


class WebFetch(Tool[FetchInput]):
    name = "WebFetch"
    description = PROMPTS[name]
    input_type = FetchInput
    deferred = foreign = True

    def __init__(self, fetch: Fetcher) -> None:
        self._fetch = fetch
        self._cache: DocumentCache | None = None

    def effects(self, args: FetchInput, context: Context) -> Sequence[Effect]:
        address = _address(args)
        return [Connect(address.host, address.port)]

    def subject(self, args: FetchInput) -> str:
        login = _address(args).login
        return args.url.replace(f"{login}@", "", 1) if login else args.url

    async def run(self, args: FetchInput, context: Context) -> ToolOutput:
        from treadle.features.web import paging, reading

        address = _address(args)
        cache = self._cache = self._cache or reading.DocumentCache()
        try:
            # The first page is always fresh, since the site may be the one that is being worked on.
            if not (document := cache.take(address) if args.page > 1 else None):
                document = await reading.read(await self._fetch(address, context), context.redact)
                cache.put(address, document)
            return await paging.show(document, args.page, args.prompt, address.fragment, context.output_limit)
        except TreadleError as error:
            return _failure(str(error))


class SearchInput(Struct):
    query: Annotated[str, Meta(max_length=400)]
    allowed_domains: Annotated[list[str], about("Only these sites, and their subdomains", max_length=20)] = []
    blocked_domains: Annotated[list[str], about("Never these", max_length=20)] = []


class WebSearch(Tool[SearchInput]):
    name = "WebSearch"
    description = PROMPTS[name]
    input_type = SearchInput
    deferred = foreign = True

    def __init__(self, service_for: Callable[[str], SearchService]) -> None:
        self._service_for = service_for  # takes the model's name, which can change within a session

    def effects(self, args: SearchInput, context: Context) -> Sequence[Effect]:
        _query(args)  # so that nobody is asked about a search that cannot run
        address = self._service_for(context.model_name).address
        return [Connect(address.host, address.port, fixed=True)]

    async def run(self, args: SearchInput, context: Context) -> ToolOutput:
        from treadle.features.web import listing

        service, query = self._service_for(context.model_name), _query(args)
        try:
            findings = await service.search(query)
        except TreadleError as error:
            return _failure(str(error))
        context.count(findings.usage, model=findings.model, purpose="web search")
        return _failure(findings.failure) if findings.failure else listing.show(findings, query, service.title)


class Web(Extension):
    def __init__(self, fetch: Fetcher, service_for: Callable[[str], SearchService]) -> None:
        self.tools = [WebFetch(fetch), WebSearch(service_for)]


def _query(args: SearchInput) -> "Query":
    from treadle.features.web.listing import query_of

    return query_of(args.query, args.allowed_domains, args.blocked_domains)


def _address(args: FetchInput) -> "Address":
    from treadle.core.addresses import parse_address

    return parse_address(args.url)


def _failure(text: str) -> ToolOutput:
    """People see the first line. What the server said follows it."""
    return ToolOutput(text, is_error=True, display=Summary(text.partition("\n")[0]))

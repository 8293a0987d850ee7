"""Services that answer a query with a list of pages."""

import re
from html import unescape
from urllib.parse import urlencode

from msgspec.structs import replace

from treadle.core.messages import Json, Usage
from treadle.core.web import MOST_SOURCES, Findings, Query
from treadle.providers.search.searcher import Call, Searcher, source


class SearXNG(Searcher):
    title = "SearXNG"

    def call_for(self, query: Query) -> Call:
        endpoint = replace(self.endpoint, base_url=re.sub(r"/search/?(?=\?|$)", "", self.endpoint.base_url))
        return Call(_with_fields(endpoint.url("/search"), q=_with_operators(query, "-"), format="json"))

    def read(self, answer: Json) -> Findings:
        sources = tuple(source(entry, date="publishedDate") for entry in answer["results"])
        down = ", ".join(f"{name} ({why})" for name, why, *_ in answer.get("unresponsive_engines") or ())
        return Findings(sources, failure=f"SearXNG's engines did not answer: {down}." if down and not sources else "")

    def advice(self, status: int) -> str:
        if status == 403:
            return "Add json to search.formats in its settings.yml."
        if status == 429:
            return "Its limiter may be turning programs away."
        return super().advice(status) if status > 499 else "Check SEARXNG_URL."


class Brave(Searcher):
    title = "Brave"
    list_price = Usage(cost_usd=0.005)

    def call_for(self, query: Query) -> Call:
        fields = {"q": _with_operators(query, "NOT "), "count": str(MOST_SOURCES), "text_decorations": "false"}
        url = _with_fields(self.endpoint.url("/res/v1/web/search"), **fields)
        return Call(url, {"x-subscription-token": self.endpoint.key})

    def read(self, answer: Json) -> Findings:
        if answer["type"] != "search":
            raise ValueError(answer["type"])
        entries = (answer.get("web") or {}).get("results") or ()  # with no hits, there is no `web`
        found = (source(entry, snippet="description", date="page_age") for entry in entries)
        sources = tuple(replace(one, title=unescape(one.title), snippet=unescape(one.snippet)) for one in found)
        return Findings(sources, usage=self.list_price)


class Tavily(Searcher):
    title = "Tavily"
    list_price = Usage(cost_usd=0.008)

    def call_for(self, query: Query) -> Call:
        body = {"query": query.text, "max_results": MOST_SOURCES, "search_depth": "basic"}
        return Call(
            self.endpoint.url("/search"),
            self.endpoint.bearer_header,
            body | query.filter("include_domains", "exclude_domains"),
        )

    def read(self, answer: Json) -> Findings:
        return Findings(tuple(source(entry, date="published_date") for entry in answer["results"]), "", self.list_price)

    def advice(self, status: int) -> str:
        return "The plan's searches are used up." if status in (432, 433) else super().advice(status)


SERVICES: dict[str, type[Searcher]] = {"searxng": SearXNG, "brave": Brave, "tavily": Tavily}


def _with_operators(query: Query, negation: str) -> str:
    allowed = " OR ".join(f"site:{domain}" for domain in query.allowed)
    blocked = " ".join(f"{negation}site:{domain}" for domain in query.blocked)
    return f"{query.text} {allowed or blocked}".strip()


def _with_fields(url: str, **fields: str) -> str:
    return url + ("&" if "?" in url else "?") + urlencode(fields)

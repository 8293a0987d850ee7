"""The model providers' own searches. Each is a request apart, so the conversation and its cache are left alone."""

from msgspec.structs import replace

from treadle.core.addresses import parse_address
from treadle.core.messages import Json, Usage
from treadle.core.prompts import sections
from treadle.core.web import MOST_SOURCES, Findings, Query
from treadle.providers.endpoint import Endpoint
from treadle.providers.prices import Extras
from treadle.providers.profiles import Profile
from treadle.providers.search.searcher import Call, Searcher, source
from treadle.providers.wires import messages_stream, responses_stream
from treadle.providers.wires.messages import MessagesWire

_TASK = sections(__file__)["Search"]
_MOST_SEARCHES = 3
_MOST_TOKENS = 8_000  # thinking included
_OTHERWISE = "If it has no search, set SEARXNG_URL, BRAVE_API_KEY or TAVILY_API_KEY."


class VendorSearch(Searcher):
    timeout_factor = 4  # a model reads the pages and writes about them

    def __init__(self, endpoint: Endpoint, model: str, model_id: str, profile: Profile) -> None:
        super().__init__(endpoint)
        self.model, self.model_id, self.profile = model, model_id, profile

    def advice(self, status: int) -> str:
        return super().advice(status) if status in (401, 429) or status > 499 else _OTHERWISE

    def task(self, query: Query) -> list[Json]:
        """With the domains in words too, since not every provider has a field for each kind."""
        lines = {"Query": query.text, "Only these sites": ", ".join(query.allowed), "Never": ", ".join(query.blocked)}
        asked = "\n".join(f"{label}: {text}" for label, text in lines.items() if text)
        return [{"role": "user", "content": f"{_TASK}\n\n{asked}"}]

    def priced(self, usage: Usage, extras: Extras) -> Usage:
        price = self.profile.price
        return replace(usage, cost_usd=price.of(usage, extras)) if price and usage.total_tokens else usage

    def unsearched(self, usage: Usage) -> Findings:
        """A compatible server may ignore the tool. What its model then says from memory must not pass for a search."""
        return Findings(usage=usage, failure=f"The model's provider ran no search. {_OTHERWISE}")


class Anthropic(VendorSearch):
    title = "Anthropic"

    def call_for(self, query: Query) -> Call:
        # The later versions of the tool filter by running code, which not every model or gateway can.
        tool = {"type": "web_search_20250305", "name": "web_search", "max_uses": _MOST_SEARCHES}
        tools = [tool | query.filter("allowed_domains", "blocked_domains")]
        body = {"model": self.model_id, "max_tokens": _MOST_TOKENS, "messages": self.task(query), "tools": tools}
        return Call(self.endpoint.url(MessagesWire.path), MessagesWire.headers(self.endpoint), body)

    def read(self, answer: Json) -> Findings:
        usage, blocks = self.priced(*messages_stream.usage_in(answer.get("usage") or {})), answer["content"]
        places = [place for place, block in enumerate(blocks) if block["type"] == "web_search_tool_result"]
        if not places:
            return self.unsearched(usage)
        results = [blocks[place]["content"] for place in places]  # each a list of pages, or an error
        if all(isinstance(result, dict) for result in results):
            return Findings(usage=usage, failure=f"The search with {self.title} failed ({results[0]['error_code']}).")
        texts = [block for block in blocks[places[0] :] if block["type"] == "text"]  # not "I will search for it"
        cited = [source(one, snippet="cited_text") for block in texts for one in block.get("citations") or ()]
        found = [source(one, date="page_age") for result in results if isinstance(result, list) for one in result]
        return Findings((*cited, *found), "".join(block["text"] for block in texts), usage)


class OpenAI(VendorSearch):
    """On the Responses API, since Chat Completions searches only with special models."""

    title = "OpenAI"

    def call_for(self, query: Query) -> Call:
        tool = {"type": "web_search"} | ({"filters": {"allowed_domains": query.allowed}} if query.allowed else {})
        limits = {"max_tool_calls": _MOST_SEARCHES, "max_output_tokens": _MOST_TOKENS, "store": False}
        body = {"model": self.model_id, "input": self.task(query), "tools": [tool], **limits}
        return Call(
            self.endpoint.url("/responses"),
            self.endpoint.bearer_header,
            body | {"include": ["web_search_call.action.sources"]},
        )

    def read(self, answer: Json) -> Findings:
        usage, items = self.priced(*responses_stream.usage_in(answer)), answer["output"]
        if not (searches := [item for item in items if item["type"] == "web_search_call"]):
            return self.unsearched(usage)
        if all(search.get("status") == "failed" for search in searches):
            return Findings(usage=usage, failure=f"The search with {self.title} failed.")
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        cited = [source(note) for part in parts for note in part.get("annotations") or ()]
        found = [source(one) for search in searches for one in (search.get("action") or {}).get("sources") or ()]
        return Findings((*cited, *found), "".join(part.get("text", "") for part in parts), usage)


class Qwen(OpenAI):
    """It ignores the fields that it does not know."""

    title = "Qwen"


class OpenRouter(VendorSearch):
    title = "OpenRouter"

    def call_for(self, query: Query) -> Call:
        parameters = {"max_uses": _MOST_SEARCHES} | query.filter("allowed_domains", "excluded_domains")
        tools = [{"type": "openrouter:web_search", "parameters": parameters}]
        body = {"model": self.model_id, "max_tokens": _MOST_TOKENS, "messages": self.task(query), "tools": tools}
        return Call(self.endpoint.url("/chat/completions"), self.endpoint.bearer_header, body)

    def read(self, answer: Json) -> Findings:
        reported, message = answer.get("usage") or {}, answer["choices"][0]["message"]
        read, written = (int(reported.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
        usage = Usage(read, written, cost_usd=None if reported.get("cost") is None else float(reported["cost"]))
        notes = (note for note in message.get("annotations") or () if note["type"] == "url_citation")
        return Findings(tuple(source(note["url_citation"]) for note in notes), str(message["content"] or ""), usage)


class Glm(VendorSearch):
    """A plain search, with no model. The mainland service has other engines than the international one."""

    title = "GLM"
    timeout_factor = 1

    def call_for(self, query: Query) -> Call:
        engine = "search_std" if parse_address(self.endpoint.base_url).host.endswith("bigmodel.cn") else "search-prime"
        body: Json = {"search_engine": engine, "search_query": query.text, "count": MOST_SOURCES}
        if len(query.allowed) == 1:  # it takes no more
            body["search_domain_filter"] = query.allowed[0]
        return Call(self.endpoint.url("/web_search"), self.endpoint.bearer_header, body)

    def read(self, answer: Json) -> Findings:
        sources = tuple(source(entry, url="link", date="publish_date") for entry in answer["search_result"] or ())
        return Findings(sources, usage=Usage(cost_usd=None))


VENDORS: dict[str, type[VendorSearch]] = {
    "anthropic": Anthropic,
    "openai": OpenAI,
    "qwen": Qwen,
    "openrouter": OpenRouter,
    "glm": Glm,
}

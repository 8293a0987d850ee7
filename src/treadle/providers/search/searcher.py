"""What every way to search shares: one JSON request, its limits, and the words for its failures."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.errors import ModelError, ToolError, TransientError
from treadle.core.json_values import parse_json
from treadle.core.messages import Json
from treadle.core.secrets import REDACTED
from treadle.core.web import Download, Findings, Query, Source
from treadle.host.http import Http, NetworkError
from treadle.providers.endpoint import Endpoint
from treadle.providers.failures import http_failure, message_in

_MOST_BYTES = 10_000_000
_WAITS = (1, 2)  # seconds before each retry. Some plans allow one search a second, and models make several at once.
_LONGEST_WAIT = 10


class Call(Struct, frozen=True):
    url: str
    headers: dict[str, str] = {}
    body: Json | None = None  # a GET has none


class Searcher(ABC):
    title: str
    model = ""
    timeout_factor = 1
    """How many times the usual time limit it gets."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @abstractmethod
    def call_for(self, query: Query) -> Call: ...

    @abstractmethod
    def read(self, answer: Json) -> Findings: ...

    def advice(self, status: int) -> str:
        """What to try after an answer that is of no use."""
        if status in (401, 403) and self.endpoint.key_variable:
            return f"Check the key in {self.endpoint.key_variable}."
        return "Try again later." if status == 429 or status > 499 else "Check the search settings."

    async def search(self, query: Query, env: Mapping[str, str], seconds: float) -> Findings:
        seconds *= self.timeout_factor
        try:
            async with asyncio.timeout(seconds):
                self.endpoint = endpoint = await self.endpoint.with_key()
                call = self.call_for(query)
                call = replace(call, headers={**call.headers, **endpoint.headers})
                answer = await _send_with_retries(call, {**env, **endpoint.network})
        except TimeoutError:
            raise ToolError(f"{self.title} did not answer within {seconds:g} s (web.timeoutSeconds).") from None
        except (NetworkError, ModelError) as error:
            raise ToolError(f"The search with {self.title} failed. {error}") from None
        if answer.status != 200:
            raise self._failure(f"{self.title} answered {answer.status}.", answer)
        try:
            return replace(self.read(parse_json(answer.body.decode("utf-8-sig"))), model=self.model)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise self._failure(f"{self.title} did not answer with search results.", answer) from None

    def _failure(self, cause: str, answer: Download) -> ToolError:
        said = answer.body[:100_000].decode(errors="replace")
        said = said.replace(self.endpoint.key, REDACTED) if self.endpoint.key else said  # some quote a bad key
        return ToolError(f"{cause} {self.advice(answer.status)}\nIt said: {message_in(said)}")


def source(entry: Json, url: str = "url", snippet: str = "content", date: str = "") -> Source:
    """From the fields with these names, any of which may be missing or null."""
    return Source(*(str(entry.get(name) or "") for name in (url, "title", snippet, date)))


async def _send_with_retries(call: Call, env: Mapping[str, str]) -> Download:
    for wait in _WAITS:
        if (answer := await _send(call, env)).status == 200:
            return answer
        failure = http_failure(answer.status, answer.headers, answer.body[:100_000].decode(errors="replace"))
        if not isinstance(failure, TransientError) or (failure.retry_after or 0) > _LONGEST_WAIT:
            return answer
        await asyncio.sleep(wait if failure.retry_after is None else failure.retry_after)
    return await _send(call, env)


async def _send(call: Call, env: Mapping[str, str]) -> Download:
    """No redirect is followed, since the key would go with it."""
    method, body = ("POST", json.dumps(call.body).encode()) if call.body else ("GET", b"")
    headers = {"accept": "application/json", **({"content-type": "application/json"} if body else {}), **call.headers}
    http = Http(env)
    try:
        async with http.request(method, call.url, headers=headers, body=body, patience=1e9) as response:
            return Download(call.url, response.status, response.headers, await response.read(_MOST_BYTES))
    finally:
        await http.close()

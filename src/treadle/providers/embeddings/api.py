"""Embeds through an OpenAI-compatible API."""

import asyncio
import math
import random
import re
import struct
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from treadle.core.errors import ModelError, TransientError, TreadleError
from treadle.core.secrets import REDACTED, Redactor
from treadle.core.text import one_line, well_formed
from treadle.host.http import Http, NetworkError
from treadle.providers.embeddings import EmbeddingSettings
from treadle.providers.embeddings.catalogue import SERVICES, Service, habits_of
from treadle.providers.embeddings.lanes import in_lanes
from treadle.providers.endpoint import Endpoint
from treadle.providers.failures import http_failure
from treadle.providers.vendors import PROVIDERS

_REQUESTS_AT_ONCE = 4
_PATIENCE_SECONDS = 120  # a server on a CPU may have to load its model first
_LARGEST_REPLY = 50_000_000
_TRIES, _TRIES_WHEN_BUSY = 3, 9  # enough to outlast a limit for each minute
_FIRST_WAIT, _LONGEST_WAIT = 0.3, 60
_SHORTEST_CUT = 200  # characters; if so few are refused, length is not the cause
_TOO_MUCH = r"(?i)too (long|large|many)|batch size|context.(length|size|window)|input length|(max\w*|than \d+) tokens"


class _Item(Struct):
    embedding: list[float]
    index: int | None = None


class _Reply(Struct):
    data: list[_Item]


class _TooMuchError(ModelError):
    """The server wants fewer texts, or shorter ones."""


class ApiEmbedder:
    """Implements `core.retrieval.Embedder`. No connection outlasts a call, so any event loop can use it."""

    def __init__(self, settings: EmbeddingSettings, env: Mapping[str, str], redactor: Redactor) -> None:
        self._settings, self._env, self._redactor = settings, env, redactor
        self.name = self._model = settings.model.strip()
        if settings.base_url:  # some servers ignore the model's name, so it cannot tell them apart
            self._service = Service()
            self.name += "@" + re.sub(r"^.*//(.*@)?|\?.*", "", settings.base_url.strip()).rstrip("/")
        else:
            prefix, _, self._model = self._model.partition("/")
            self._service = SERVICES[prefix]
        self.name += f"#{settings.dimensions}" if settings.dimensions else ""
        self._width = settings.dimensions

    def endpoint(self) -> Endpoint:
        """A provider's key is never sent to `baseUrl`, unless `keyVariable` names it."""
        url = self._settings.base_url.strip()
        variables = [self._settings.key_variable] if self._settings.key_variable else []
        needs_key = bool(variables)
        if not url:
            provider = PROVIDERS[self._service.provider]
            other_address = provider.address_in(self._env)
            url = other_address or provider.base_url
            variables = variables or list(provider.key_variables)
            needs_key = needs_key or (provider.needs_key and not other_address)
        variable = next((name for name in variables if self._env.get(name, "").strip()), "")
        if not self._model:
            raise TreadleError("Set embeddings.model to the name of a model that the server has.")
        if needs_key and not variable:
            raise TreadleError(f"{self._settings.model} needs a key: set {variables[0]}.")
        return Endpoint(url, self._env.get(variable, "").strip(), variable)

    async def embed(self, texts: Sequence[str], *, are_queries: bool = False) -> list[bytes]:
        http = Http(self._env)
        size = self._service.most_texts
        habits = habits_of(self._model)
        prefix = habits.query_prefix if are_queries else habits.passage_prefix

        async def embed_from(start: int) -> list[bytes]:
            return await self._in_parts(http, [self._fit(prefix + text) for text in texts[start : start + size]])

        try:
            batches = await in_lanes(embed_from, range(0, len(texts), size), _REQUESTS_AT_ONCE)
        except ModelError as error:
            raise ModelError(f"Cannot embed with {self._settings.model}. {error}") from None
        finally:
            await http.close()
        return [vector for batch in batches for vector in batch]

    async def close(self) -> None:
        pass

    def _fit(self, text: str) -> str:
        most = self._service.most_bytes
        text = well_formed(self._redactor.redact(text)[:most]).encode()[:most].decode(errors="ignore")
        return text if text.strip() else "(empty)"  # which would be refused

    async def _in_parts(self, http: Http, texts: list[str]) -> list[bytes]:
        """Limits differ by model, so what is refused as too much is halved."""
        try:
            return await self._with_retries(http, texts)
        except _TooMuchError:
            if middle := len(texts) // 2:
                return await self._in_parts(http, texts[:middle]) + await self._in_parts(http, texts[middle:])
            if len(texts[0]) < _SHORTEST_CUT:
                raise
            return await self._in_parts(http, [texts[0][: len(texts[0]) // 2]])

    async def _with_retries(self, http: Http, texts: list[str]) -> list[bytes]:
        attempt = 0
        while True:
            attempt += 1
            try:
                return self._vectors(await self._request(http, texts), len(texts))
            except TransientError as error:
                wait = error.retry_after
                if wait is None:
                    wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * random.uniform(0.75, 1)
                if attempt >= (_TRIES_WHEN_BUSY if error.busy else _TRIES) or wait > _LONGEST_WAIT:
                    raise ModelError(f"{error} Gave up after try {attempt}.") from None
                await asyncio.sleep(wait)

    async def _request(self, http: Http, texts: list[str]) -> bytes:
        endpoint = self.endpoint()
        headers = {"content-type": "application/json"} | endpoint.bearer_header
        fields: dict[str, object] = {"model": self._model, "input": texts, "encoding_format": "float"}
        if self._settings.dimensions:
            fields["dimensions"] = self._settings.dimensions
        url, sent = endpoint.url("/embeddings"), msgspec.json.encode(fields)
        try:
            async with http.request("POST", url, headers=headers, body=sent, patience=_PATIENCE_SECONDS) as response:
                body = await response.read(_LARGEST_REPLY)
        except NetworkError as error:
            raise TransientError(str(error)) from None
        if endpoint.key and not (response.status == 200 and b'"embedding"' in body):
            body = body.replace(endpoint.key.encode(), REDACTED.encode())  # some servers quote it
        if response.status == 200:
            return body
        text = body.decode(errors="replace")
        failure = http_failure(response.status, response.headers, text, endpoint.key_variable)
        if response.status == 413 or (response.status in (400, 422, 500) and re.search(_TOO_MUCH, text)):
            raise _TooMuchError(str(failure))
        raise failure

    def _vectors(self, body: bytes, count: int) -> list[bytes]:
        try:
            items = msgspec.json.decode(body, type=_Reply).data
        except (msgspec.MsgspecError, ValueError):
            began = one_line(body[:1000].decode(errors="replace"), 200)
            raise ModelError(f"The reply holds no vectors. Check the base URL. It began: {began!r}") from None
        by_index = {place if item.index is None else item.index: item.embedding for place, item in enumerate(items)}
        if sorted(by_index) != list(range(count)):
            raise ModelError("The reply does not hold one vector for each text.")
        return [self._packed(by_index[index]) for index in range(count)]

    def _packed(self, vector: list[float]) -> bytes:
        self._width = self._width or len(vector)
        if len(vector) != self._width:
            raise ModelError(f"The reply has a vector of {len(vector)} dimensions, not {self._width}.")
        if not 0 < (length := math.hypot(*vector)) < math.inf:
            raise ModelError("The reply has an empty vector.")
        return struct.pack(f"<{len(vector)}f", *(value / length for value in vector))

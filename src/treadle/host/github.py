"""GitHub's REST API. The token goes to the one address that the environment names, whatever a reply says."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.text import one_line
from treadle.host.connecting import LOOPBACK
from treadle.host.http import Http

Reply = TypeVar("Reply")

_PAGE = 100
_MOST_PAGES = 100
_TRIES = 4
_PATIENCE = 60
_LARGEST_REPLY = 100_000_000


class RefusedError(TreadleError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class GitHub:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.api = (env.get("GITHUB_API_URL") or "https://api.github.com").strip().rstrip("/")
        self.token = (env.get("GH_TOKEN") or env.get("GITHUB_TOKEN") or "").strip()
        address = urlsplit(self.api)
        if not address.hostname or not (address.scheme == "https" or address.hostname in LOOPBACK):
            raise TreadleError("GITHUB_API_URL must be an https address, such as https://github.example.com/api/v3.")
        self.host, self.port = address.hostname, address.port or (443 if address.scheme == "https" else 80)
        self.site = f"{address.scheme}://{address.netloc if address.path else address.netloc.removeprefix('api.')}"
        self._http = Http(env)

    def serves(self, host: str) -> bool:
        """Whether this is the API of the site on that host."""
        return urlsplit(self.site).hostname == host.lower().removeprefix("www.").removeprefix("ssh.")

    async def get(self, path: str, kind: type[Reply]) -> Reply:
        try:
            return msgspec.json.decode(await self.send("GET", path), type=kind)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise TreadleError(f"{self.api}{path} does not answer as GitHub does: {error}.") from None

    async def all_of(self, path: str, kind: type[list[Reply]]) -> list[Reply]:
        items: list[Reply] = []
        for page in range(1, _MOST_PAGES + 1):
            found = await self.get(f"{path}?per_page={_PAGE}&page={page}", kind)
            items += found
            if len(found) < _PAGE:
                return items
        raise TreadleError(f"{self.api}{path} has over {_PAGE * _MOST_PAGES:,} entries.")

    async def send(self, method: str, path: str, fields: Mapping[str, Any] | None = None) -> bytes:
        """Only a GET is repeated after a server's error, since a comment may have been posted all the same."""
        headers = {"accept": "application/vnd.github+json", "content-type": "application/json"}
        headers |= {"authorization": f"Bearer {self.token}"} if self.token else {}
        url, body = self.api + path, msgspec.json.encode(fields) if fields else b""
        for attempt in count(1):
            async with self._http.request(method, url, patience=_PATIENCE, headers=headers, body=body) as response:
                status, data = response.status, await response.read(_LARGEST_REPLY)
            moved = urljoin(url, response.headers.get("location", ""))
            wait = response.headers.get("retry-after", "")
            if status < 300 or attempt == _TRIES:
                break
            if status in (301, 307, 308) and moved.startswith(f"{self.api}/"):  # the repository was renamed
                url = moved
            elif status in (403, 429) and wait.isdecimal() and int(wait) <= _PATIENCE:
                await asyncio.sleep(int(wait))
            elif status >= 500 and method == "GET":
                await asyncio.sleep(attempt - 1)
            else:
                break
        if status >= 300:
            said = f"GitHub answered {status} to {method} {path.partition('?')[0]}{_complaint(data)}."
            raise RefusedError(said + self._advice(status, method), status)
        return data

    async def close(self) -> None:
        await self._http.close()

    def _advice(self, status: int, method: str) -> str:
        if status < 400:
            return " It points to another address, which is not followed. Check GITHUB_API_URL."
        if status not in (401, 403, 404):
            return ""
        if not self.token:
            return " If the repository is private, set GITHUB_TOKEN."
        if method == "GET":
            return " Check the number, and that the token can read this repository."
        return " The token needs write access to pull requests, which a fork's workflow does not get."


def _complaint(data: bytes) -> str:
    with suppress(msgspec.MsgspecError, UnicodeError, KeyError):
        fields = msgspec.json.decode(data, type=dict[str, Any])
        return ": " + one_line(f"{fields['message']} {fields.get('errors') or ''}", 300).rstrip(".")
    return ""

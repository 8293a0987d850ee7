"""Gets an address that the model chose, within limits, with the gate's leave for each host on the way."""

import asyncio
import re
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from html import unescape
from urllib.parse import quote, urljoin

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.addresses import Address, parse_address, scope_of
from treadle.core.errors import ToolError, describe
from treadle.core.protocols import Permit
from treadle.core.web import SNIFFED_BYTES, Download
from treadle.host.connecting import Origin, proxy_for
from treadle.host.http import Http, NetworkError, Response
from treadle.host.inflating import inflated

MOST_REDIRECTS = 10

Permitter = Callable[[str, int], Awaitable[Permit]]
Lookup = Callable[[str, int], Awaitable[list[str]]]

_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"accept": "text/markdown, text/html;q=0.9, */*;q=0.8", "accept-encoding": "gzip, deflate"}
_BROKEN = "The connection broke before its end."
_ERROR_BYTES = 100_000
_FORWARDING_BYTES = 4_096  # a longer page has something of its own to say
_REFRESH = rb"""(?i)<meta(?=[^>]*http-equiv=["']?refresh)[^>]*content=["']?\s*[01]\s*;\s*url\s*=\s*'?([^"'>]+)"""


class Fetch:
    """One address and its redirects. The gate has already allowed the first host."""

    def __init__(self, env: Mapping[str, str], permit: Permitter, *, seconds: float, megabytes: float) -> None:
        self._env, self._permit = env, permit
        self._seconds = self._seconds_left = seconds
        self._megabytes = megabytes
        self._cookies: dict[str, dict[str, str]] = {}  # by origin. Some sites redirect until they get one back.

    async def get(self, first: Address) -> Download:
        address, seen = first, set[tuple[str, str]]()
        while (visit := (str(address), self._cookie_for(address))) not in seen:
            if len(seen) > MOST_REDIRECTS:
                raise ToolError(f"The address redirects more than {MOST_REDIRECTS} times. Try another source.")
            seen.add(visit)
            try:
                origin = Origin(address.scheme, address.host, address.port)
                download = await self._download(address, await vetted(origin, self._env, self._permit, self._resolved))
            except TimeoutError:
                cause = f"{address.host} did not answer within {self._seconds:g} s (web.timeoutSeconds)."
                raise ToolError(f"{cause} Try again later, or try another source.") from None
            except NetworkError as error:
                raise ToolError(f"{error} Check the address, or try another source.") from None
            if not (location := _location(download)):
                return download
            previous, address = address, _joined(address, location)
            address = address._replace(login=first.login if address.origin == first.origin else "")
            if address.origin != previous.origin:
                permit = await self._permit(address.host, address.port)
                if not permit.allowed:
                    raise ToolError(f"The redirect to {address} was not followed. {permit.reason}")
        raise ToolError("The address redirects in a loop. It may need a login, so try another source.")

    async def _resolved(self, host: str, port: int) -> list[str]:
        async with self._on_the_clock():
            return await resolved(host, port)

    async def _download(self, address: Address, ips: list[str]) -> Download:
        url = str(address).replace("://", f"://{address.login}@", 1) if address.login else str(address)
        headers = _HEADERS | ({"cookie": cookie} if (cookie := self._cookie_for(address)) else {})
        http = Http(self._env, ips)
        head: Download | None = None
        body, cut = bytearray(), ""
        try:
            async with self._on_the_clock(), http.request("GET", url, headers=headers, patience=1e9) as response:
                head = Download(str(address), response.status, response.headers, b"")
                self._keep_cookies(address, response)
                if _location(head):
                    return head
                await self._read(response, head, body)
        except (TimeoutError, NetworkError) as error:
            if not (head and body):
                raise
            late = f"It was still arriving after {self._seconds:g} s (web.timeoutSeconds)."
            cut = late if isinstance(error, TimeoutError) else _BROKEN
        finally:
            await http.close()
        download: Download = await threads.call(self._unpacked, replace(head, body=bytes(body), cut=cut))
        return download

    async def _read(self, response: Response, head: Download, body: bytearray) -> None:
        """Into `body`, which keeps what has come if this fails."""
        limit = self._limit if response.status < 400 else _ERROR_BYTES
        is_judged = "content-encoding" in head.headers
        while len(body) <= limit and (chunk := await response.next_chunk()) is not None:
            body += chunk
            if not is_judged and len(body) >= SNIFFED_BYTES:
                is_judged = True
                form = replace(head, body=bytes(body[:SNIFFED_BYTES])).form
                if form == "pdf" and int(head.headers.get("content-length", 0)) > limit:
                    raise ToolError(f"The PDF cannot be read in part. {self._too_large}")
                if form == "binary":
                    return

    def _unpacked(self, download: Download) -> Download:
        body, is_whole = inflated(download.body, download.headers.get("content-encoding", ""), self._limit + 1)
        if max(len(body), len(download.body)) > self._limit:
            return replace(download, body=body[: self._limit], cut=self._too_large)
        return replace(download, body=body, cut=download.cut or ("" if is_whole else _BROKEN))

    @property
    def _limit(self) -> int:
        return int(self._megabytes * 1e6)

    @property
    def _too_large(self) -> str:
        return f"It is larger than {self._megabytes:g} MB (web.maxMegabytes)."

    @asynccontextmanager
    async def _on_the_clock(self) -> AsyncIterator[None]:
        """The time that a person takes to answer is not counted."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                yield
        finally:
            self._seconds_left -= time.monotonic() - began

    def _keep_cookies(self, address: Address, response: Response) -> None:
        for cookie in response.all_of("set-cookie"):
            if found := re.match(r"([\w.-]+)=([ -:<-~]{0,4096})(;|$)", cookie, re.ASCII):
                self._cookies.setdefault(address.origin, {})[found[1]] = found[2].strip()

    def _cookie_for(self, address: Address) -> str:
        return "; ".join(f"{name}={value}" for name, value in self._cookies.get(address.origin, {}).items())


async def vetted(origin: Origin, env: Mapping[str, str], permit: Permitter, lookup: Lookup) -> list[str]:
    """The IP addresses to connect to, so that the name cannot resolve another way later. None behind a proxy."""
    host, port = origin.host, origin.port

    async def is_named(name: str) -> bool:
        verdict = await permit(name, port)
        return verdict.allowed and verdict.by_name

    if scope_of(host) != "public" and not await is_named(host):
        raise _refusal(f"{host} is a private address that no rule names.", host)
    if proxy_for(origin, env):
        return []  # it resolves the name, and local DNS may be the very thing that it is there to avoid
    found = await lookup(host, port)
    usable = [ip for ip in found if ip == host or scope_of(ip, resolved=True) in ("public", scope_of(host))]
    if usable:
        return usable
    # One yes to a name that looks public is no yes to the user's own network, but a rule for an intranet site is.
    if (inside := [ip for ip in found if scope_of(ip) == "private"]) and (await permit(host, port)).by_rule:
        return inside
    if not await is_named(found[0]):
        raise _refusal(f"{host} leads to {found[0]}, a private address that no rule names.", found[0])
    return found[:1]


async def resolved(host: str, port: int) -> list[str]:
    found: list[str] = await threads.call(resolve, host, port)
    return found


def resolve(host: str, port: int) -> list[str]:
    """IPv4 first, since a broken IPv6 route is the common fault."""
    try:
        found = socket.getaddrinfo("localhost" if host.endswith(".localhost") else host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise NetworkError(f"Cannot reach {host}: {describe(error)}.") from None
    return sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda ip: ":" in ip)


def _refusal(cause: str, host: str) -> ToolError:
    return ToolError(f"{cause} The user can allow it with the rule WebFetch(domain:{host}).")


def _location(download: Download) -> bytes:
    if download.status in _REDIRECTS:
        return download.headers.get("location", "").encode("latin-1")
    body = download.body
    if download.status == 200 and len(body) < _FORWARDING_BYTES and download.form == "html":
        found = re.search(_REFRESH, re.sub(rb"(?is)<noscript.*?</noscript>|<!--.*?-->", b"", body))
        return re.sub(rb"&#?\w+;", lambda entity: unescape(entity[0].decode()).encode(), found[1]) if found else b""
    return b""


def _joined(base: Address, location: bytes) -> Address:
    """Servers send raw bytes in any charset, and expect the same back."""
    text = quote(location, safe=bytes(range(33, 127)))
    with suppress(UnicodeDecodeError):
        text = location.decode()
    with suppress(ValueError, ToolError):
        return parse_address(urljoin(str(base), text))
    raise ToolError(f"The redirect to {text[:200]!r} was not followed. Only http and https addresses can be fetched.")

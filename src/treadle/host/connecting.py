"""Opens the connection for a web address: directly, or through the proxy that the environment names."""

import asyncio
import base64
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from treadle.core.errors import TreadleError

_PORTS = {"http": 80, "https": 443, "socks5": 1080}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECONDS_EACH = 4  # for an IP address that is not the last to try

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")


class Origin(NamedTuple):
    scheme: str
    host: str  # in ASCII
    port: int
    user: bytes = b""
    password: bytes = b""

    @classmethod
    def of(cls, address: SplitResult) -> "Origin":
        """Raises ValueError or KeyError for an address that is none."""
        host = address.hostname or ""
        if not host or " " in host:
            raise ValueError(host)
        login = (unquote(part or "").encode() for part in (address.username, address.password))
        ascii_host = host if host.isascii() else host.encode("idna").decode()
        return cls(address.scheme, ascii_host, address.port or _PORTS[address.scheme], *login)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def name(self) -> str:
        return self.authority.removesuffix(f":{_PORTS[self.scheme]}")

    def login(self, header: str) -> dict[str, str]:
        return {header: "Basic " + base64.b64encode(self.user + b":" + self.password).decode()} if self.user else {}


def proxy_for(origin: Origin, env: Mapping[str, str]) -> Origin | None:
    """Loopback never has one."""

    def variable(name: str) -> str:
        return (env.get(name) or env.get(name.upper(), "")).strip()

    exempt = [entry.strip().lower().lstrip("*.") or "*" for entry in variable("no_proxy").split(",") if entry.strip()]
    names = (f".{origin.host}", f".{origin.authority}")
    if origin.host in LOOPBACK or "*" in exempt or any(n.endswith(f".{entry}") for entry in exempt for n in names):
        return None
    if not (url := variable(f"{origin.scheme}_proxy") or variable("all_proxy")):
        return None
    scheme, _, rest = url.rpartition("://")
    scheme = {"": "http", "socks": "socks5", "socks5h": "socks5"}.get(scheme.lower(), scheme.lower())
    try:
        if scheme in _PORTS:
            return Origin.of(urlsplit(f"{scheme}://{rest}"))
    except ValueError:
        pass
    raise TreadleError("A proxy variable holds an address that is not http://, https:// or socks5://HOST:PORT.")


def is_forwarded(origin: Origin, proxy: Origin | None) -> bool:
    """Whether the proxy is sent the request itself, rather than asked for a tunnel."""
    return proxy is not None and proxy.scheme != "socks5" and origin.scheme == "http"


async def connect(origin: Origin, proxy: Origin | None, env: Mapping[str, str], ips: Sequence[str] = ()) -> Streams:
    """Connects to one of the `ips`, if any are given. Raises OSError or EOFError."""

    async def secure(peer: Origin) -> None:
        if peer.scheme == "https":
            await writer.start_tls(tls_context(env), server_hostname=peer.host)

    first = proxy or origin
    reader, writer = await _first_to_answer(ips or [first.host], first.port)
    try:
        await secure(first)
        if proxy and not is_forwarded(origin, proxy):
            await (_socks_tunnel if proxy.scheme == "socks5" else _http_tunnel)(origin, proxy, (reader, writer))
            await secure(origin)
    except BaseException:
        writer.transport.abort()
        raise
    return reader, writer


async def _first_to_answer(hosts: Sequence[str], port: int) -> Streams:
    for host in hosts[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_SECONDS_EACH):
                return await asyncio.open_connection(host, port)
    return await asyncio.open_connection(hosts[-1], port, happy_eyeballs_delay=0.25)


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    return _tls_context(*(env.get(name) or None for name in _CERTIFICATE_VARIABLES))


@cache
def _tls_context(file: str | None, folder: str | None, extra_file: str | None) -> ssl.SSLContext:
    """The first two replace the system's authorities. The last, which is Claude Code's way, adds to them."""
    if file or folder:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        import truststore  # the system's own certificates, which a bundled Python may not find

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for place in ((file, folder), (extra_file, None)):
        try:
            if any(place):
                context.load_verify_locations(*place)
        except OSError as error:
            cause = "it holds none in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            raise TreadleError(f"Cannot read certificates from {place[0] or place[1]}: {cause}.") from None
    return context


async def _http_tunnel(origin: Origin, proxy: Origin, streams: Streams) -> None:
    reader, writer = streams
    headers = {"host": origin.authority, **proxy.login("proxy-authorization")}
    lines = [f"CONNECT {origin.authority} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    writer.write("\r\n".join([*lines, "", ""]).encode())
    status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r")[0].partition(b" ")[2].decode("latin-1")
    if not status.startswith("2"):
        raise ConnectionError(f"the proxy answered {status}")


async def _socks_tunnel(origin: Origin, proxy: Origin, streams: Streams) -> None:
    """The proxy resolves the name, since local DNS is often the very thing that is blocked."""
    from socksio import SOCKSError, socks5

    reader, writer = streams
    socks = socks5.SOCKS5Connection()

    async def exchange(request: socks5.SOCKS5RequestType | socks5.SOCKS5UsernamePasswordRequest) -> object:
        socks.send(request)
        writer.write(socks.data_to_send())
        return socks.receive_data(await reader.read(512))

    methods = [socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED]
    if proxy.user:
        methods.append(socks5.SOCKS5AuthMethod.USERNAME_PASSWORD)
    try:
        if await exchange(socks5.SOCKS5AuthMethodsRequest(methods)) != socks5.SOCKS5AuthReply(methods[0]):
            login = await exchange(socks5.SOCKS5UsernamePasswordRequest(proxy.user, proxy.password))
            if login != socks5.SOCKS5UsernamePasswordReply(success=True):
                raise ConnectionError("the proxy refused the login")
        reply = await exchange(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, origin.authority))
    except SOCKSError:
        raise ConnectionError("the proxy wants a login, or does not speak SOCKS5") from None
    if isinstance(reply, socks5.SOCKS5Reply) and reply.reply_code != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise ConnectionError(f"the proxy answered {reply.reply_code.name}")

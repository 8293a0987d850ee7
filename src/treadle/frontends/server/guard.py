"""What holds for every request, before any route sees it."""

from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.responses import refusal

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; manifest-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses requests from other sites' pages: cross-origin requests, and DNS rebinding."""

    def __init__(self, app: ASGIApp, own_host: str, hosts: Iterable[str]) -> None:
        """`hosts` are the names that a proxy in front of it has."""
        self._app, self._own_names = app, {"localhost", own_host.lower()} - {""}
        self._hosts = {_name_in(host if "//" in host else f"//{host}") for host in hosts} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        complaint = self._complaint(Headers(scope=scope))
        app = refusal(RefusalError("forbidden", complaint)) if complaint else self._app
        await app(scope, receive, send_with_headers)

    def _complaint(self, headers: Headers) -> str:
        host = headers.get("host", "").lower()
        origin = headers.get("origin", "").lower()
        name = _name_in(f"//{host}")
        if not (name in self._hosts or name in self._own_names or _is_a_number(name)):
            return "This server does not answer to that Host. Add its name to the setting server.hosts."
        is_behind_a_proxy = _name_in(origin) in self._hosts - {name}
        if origin and origin not in (f"http://{host}", f"https://{host}") and not is_behind_a_proxy:
            return "Requests from other sites' pages are refused."
        return ""


def _name_in(address: str) -> str:
    try:
        parts = urlsplit(address)
        return "" if "@" in parts.netloc else parts.hostname or ""
    except ValueError:
        return ""


def _is_a_number(name: str) -> bool:
    """An IP address is safe from DNS rebinding, which needs a name."""
    try:
        return bool(ip_address(name))
    except ValueError:
        return False

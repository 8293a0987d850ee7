"""Web addresses in the one spelling that rules are matched against, and how far away each host is."""

import ipaddress
import re
import socket
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import quote, urlsplit

from treadle.core.errors import ToolError
from treadle.core.text import one_line, well_formed

Scope = Literal["public", "private", "local"]

_LONGEST = 8_000
_PORTS = {"http": 80, "https": 443}
_METADATA = ("100.100.100.200", "fd00:ec2::254")  # Alibaba's and Amazon's, which are not link-local
_PRIVATE_ENDINGS = (".local", ".internal", ".lan", ".localdomain", ".home.arpa")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_FAKE_IPS = ipaddress.ip_network("198.18.0.0/15")


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    target: str  # the path and the query, in ASCII
    fragment: str = ""
    login: str = ""

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + (f":{self.port}" if self.port != _PORTS[self.scheme] else "")

    def __str__(self) -> str:
        """Without the login, so it is fit to show."""
        return self.origin + self.target


def parse_address(url: str) -> Address:
    """Read a URL as a browser's address bar does. Raises ToolError unless it is for http or https."""
    if len(url) > _LONGEST:
        raise ToolError(f"The address has more than {_LONGEST:,} characters.")
    text = re.sub(r"^[^?#]*", lambda start: start[0].replace("\\", "/"), well_formed(url).strip())
    has_scheme = re.match(r"(?i)[a-z][a-z0-9+.-]*:(?!\d+([/?#]|$))", text)
    if text.lower().startswith(("file:", "/", "./", "../", "~")) and not text.startswith("//"):
        raise ToolError("Only http and https addresses can be fetched. Use Read for a file.")
    if has_scheme and has_scheme[0][:-1].lower() not in _PORTS:
        raise ToolError("Only http and https addresses can be fetched.")
    try:
        parts = urlsplit(text if has_scheme else f"//{text.removeprefix('//')}")
        host = canonical_host(parts.hostname or "")
        scheme = parts.scheme or ("https" if scope_of(host) == "public" else "http")
        target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="/?%:@!$&'()*+,;=")
        login = parts.netloc.rpartition("@")[0]
        return Address(scheme, host, parts.port or _PORTS[scheme], target, parts.fragment, login)
    except ValueError:
        raise ToolError(f"{one_line(url)!r} is not a web address. It should look like https://host/path.") from None


def canonical_host(host: str) -> str:
    """In lower-case ASCII, with a numeric address in its usual form. Raises ValueError for what is no host."""
    if ":" in host and "%" not in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    name = host.encode("idna").decode().lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
        raise ValueError(host)
    with suppress(OSError):  # 127.1 and 0x7f000001 are addresses too
        return socket.inet_ntoa(socket.inet_aton(name))
    return name


def scope_of(host: str, *, resolved: bool = False) -> Scope:
    """Local is this machine, or the link, where a cloud's metadata service answers.

    A name is judged by its look. An address that was `resolved` from one may be a stand-in, which a fake-IP proxy
    hands out for every site.
    """
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if f".{host}".endswith(".localhost"):
            return "local"
        return "private" if "." not in host or host.endswith(_PRIVATE_ENDINGS) else "public"
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.is_loopback or address.is_link_local or address.is_unspecified or str(address) in _METADATA:
        return "local"
    is_special = address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    return "public" if (address.is_global and not is_special) or (resolved and address in _FAKE_IPS) else "private"

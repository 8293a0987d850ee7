"""An httpx client, for libraries that need one, with the same proxies and certificates as Treadle's own requests."""

from collections.abc import Mapping
from typing import Any

import httpx2

from treadle.host.connecting import Origin, proxy_for, tls_context


def httpx_client(env: Mapping[str, str], **options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Routes(env), trust_env=False, **options)


class _Routes(httpx2.AsyncBaseTransport):
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._routes: dict[Origin | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        origin = Origin(url.scheme, url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80))
        if (proxy := proxy_for(origin, self._env)) not in self._routes:
            self._routes[proxy] = httpx2.AsyncHTTPTransport(verify=tls_context(self._env), proxy=_proxy(proxy))
        return await self._routes[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()


def _proxy(proxy: Origin | None) -> httpx2.Proxy | None:
    if proxy is None:
        return None
    login = (proxy.user.decode(), proxy.password.decode()) if proxy.user else None
    return httpx2.Proxy(f"{proxy.scheme}://{proxy.authority}", auth=login)

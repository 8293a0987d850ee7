"""Logins. The SDK's store is shared between processes, and it refreshes a token under a lock that it keeps there."""

import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth

from treadle.core.errors import ToolError, TreadleError, describe
from treadle.core.text import one_line
from treadle.features.mcp.client.endpoint import Send, unreachable
from treadle.features.mcp.config import IdentityProvider, OAuth
from treadle.features.mcp.forms import open_in_browser
from treadle.features.mcp.logins import mark_of
from treadle.features.mcp.server import LoginNeededError, Server

_ASSERTION_SECONDS = 300
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type"
_SERVER_URL = "mcp.server_url"  # tells the SDK whose request it is, after a redirect too

# With no handler, the SDK's tracebacks would land in the middle of the screen.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class _HidingStore(oauth.FileOAuthStore):
    """Each secret that passes through is redacted from then on."""

    def __init__(self, server: Server) -> None:
        super().__init__(server.services.token_folder(), encryption_key=None)
        self._hide = server.services.hide

    async def get(self, key: oauth.StoreKey) -> str | None:
        return self._learn(await super().get(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        return await super().compare_and_set(key, expected, self._learn(value), ttl)

    def _learn(self, value: str | None) -> str | None:
        self._hide(re.findall(r'"(?:\w+_token|client_secret)": ?"([^"]+)"', value or ""))
        return value


class _Steps(oauth.OAuthSteps):
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show

    async def discover(self, ctx: oauth.StepContext, /) -> oauth.Discovery:
        """A server of 2025-03-26 is its own authorization server, and may name any of its paths as the issuer."""
        try:
            return await super().discover(ctx)
        except oauth.OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx, settings=replace(ctx.settings, skip_issuer_metadata_validation=True))
            found = (discovery := await super().discover(lenient)).authorization_server
            addresses = (ctx.server_url, found.issuer, found.token_endpoint, found.authorization_endpoint or "")
            if len({urlsplit(address)[:2] for address in addresses}) > 1:
                raise
            return discovery

    async def start_authorization(self, /, *arguments: Any, **params: str | None) -> oauth.PendingAuthorization:
        pending = await super().start_authorization(*arguments, **params)
        self._show(pending.url)
        return pending


async def _auth_for(server: Server, show: Callable[[str], None] = lambda address: None) -> oauth.UserAuth:
    """It never opens a browser by itself."""
    url, config = server.config.url, server.config.oauth

    def auth(**more: Any) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "Treadle",
            store=_HidingStore(server),
            client_metadata_url=config.client_metadata_url or None,
            server_settings={url: oauth.ServerSettings(**_settings(config) | more)},
            steps=_Steps(show),
            http_client_factory=server.services.http_client,
        )
        return app.auth(url, user_id="local")

    if not config.client_id:
        return auth()
    # Claude Code's format names no issuer. After a login, the secret goes only to the one that it went to then.
    tokens = await auth().get_tokens()
    issuer = (tokens or await auth().discover()).authorization_server.issuer
    client = oauth.RegisteredClient(
        issuer=issuer,
        client_id=config.client_id,
        client_secret=config.client_secret or None,
        assertion_provider=_signer(config) if config.private_key else None,
    )
    if config.identity_provider:
        grant = oauth.jwt_bearer(_exchanger(config.identity_provider, server))
    elif config.grant == "client_credentials":
        grant = oauth.client_credentials
    else:
        return auth(client=client)
    return auth(client=client, grant=grant, scopes=config.scopes.split())


async def sender_for(server: Server, http: httpx2.AsyncClient) -> Send:
    """Sends a request with the user's token, which is refreshed as needed."""
    with _explaining():
        auth = await _auth_for(server)

    async def send(request: httpx2.Request) -> httpx2.Response:
        request.extensions[_SERVER_URL] = server.config.url
        with _explaining():
            return await http.send(request, stream=True, auth=auth)

    return send


async def log_in(server: Server, challenge: oauth.Challenge | None, show: Callable[[str], None]) -> None:
    async def browse(address: str) -> None:
        open_in_browser(address)

    with _explaining():
        auth = await _auth_for(server, show)
        if (await auth.get_settings()).grant:
            await auth.refresh()
        else:
            await oauth.authorize_in_browser(auth, challenge, open_url=browse)
        mark_of(server).touch(0o600)


async def log_out(server: Server) -> None:
    with _explaining():
        await (await _auth_for(server)).delete_tokens()
        mark_of(server).unlink(missing_ok=True)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explained(error) from None


def _explained(error: BaseException) -> TreadleError:
    match error:
        case TreadleError():
            return error
        case BaseExceptionGroup():
            return _explained(error.exceptions[0])
        case oauth.AuthorizationRequiredError():
            return LoginNeededError(error.challenge)
        case oauth.PreRegistrationRequiredError(issuer=issuer):
            return ToolError(f"{issuer} lets no client register itself. Set oauth.clientId and oauth.callbackPort.")
        case oauth.OAuthError():
            cause = _explained(error.__cause__) if isinstance(error.__cause__, httpx2.RequestError) else f"{error}."
            return ToolError(one_line(f"The login failed. {cause} {error.description or ''}", 600))
        case httpx2.RequestError():
            return unreachable(error, error.request.url)
    return ToolError(describe(error))


def _settings(config: OAuth) -> dict[str, Any]:
    settings: dict[str, Any] = {"scopes": config.scopes.split() or None}
    if config.callback_port or config.client_id or config.client_metadata_url:  # it was registered beforehand
        settings["redirect_uri"] = f"http://localhost:{config.callback_port}/callback"
        settings["allow_fixed_redirect_uri"] = True
    if config.auth_server_metadata_url:
        settings["issuer"] = re.sub(r"/\.well-known/[\w-]+", "", config.auth_server_metadata_url)
    return settings


def _signer(config: OAuth) -> oauth.AssertionProvider:
    async def sign(audience: str) -> str:
        import jwt

        now, client = int(time.time()), config.client_id
        claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + _ASSERTION_SECONDS}
        return jwt.encode(claims | {"jti": str(uuid.uuid4())}, config.private_key, algorithm=config.algorithm)

    return sign


def _exchanger(provider: IdentityProvider, server: Server) -> Callable[[oauth.GrantContext], Any]:
    """A company's identity provider vouches for the user (RFC 8693)."""

    async def exchange(grant: oauth.GrantContext) -> str:
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": f"{_TOKEN_TYPE}:id-jag",
            "subject_token_type": f"{_TOKEN_TYPE}:id_token",
            "subject_token": provider.id_token,
            "client_id": provider.client_id,
            "audience": grant.issuer,
            "resource": grant.resource,
        }
        async with server.services.http_client() as http:
            response = await http.post(provider.token_endpoint, data=form)
        if response.is_error:
            raise oauth.OAuthError(f"The identity provider answered HTTP {response.status_code}")
        return str(response.json()["access_token"])

    return exchange

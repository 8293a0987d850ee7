"""From a bearer token to who is calling."""

import hmac
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from treadle.core.encoding import as_typed
from treadle.core.identity import Identity
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.settings import TOKEN_VARIABLE, JwtSettings
from treadle.store.home import make_private_folder, private_opener

if TYPE_CHECKING:
    from treadle.frontends.server.jwt_verifier import JwtVerifier


class Caller(NamedTuple):
    """A caller with no identity is the operator: the person who has started the server."""

    identity: Identity | None = None

    @property
    def user(self) -> str:
        return self.identity.user if self.identity else ""


class Authenticator:
    def __init__(self, settings: JwtSettings | None, env: Mapping[str, str], folder: Path) -> None:
        given = env.get(TOKEN_VARIABLE, "").strip()
        self.token = given or _stored_token(folder / "token")
        self.token_to_show = "" if given or settings else self.token  # the user's own stays out of what may be a log
        self._verifier: JwtVerifier | None = None
        if settings:
            from treadle.frontends.server import jwt_verifier

            self._verifier = jwt_verifier.JwtVerifier(settings, env)
        self.key_files = (
            [Path(settings.jwks)] if settings and settings.jwks and not urlsplit(settings.jwks).scheme else []
        )

    @property
    def serves_a_team(self) -> bool:
        return self._verifier is not None

    async def caller(self, authorization: str) -> Caller:
        """For a team the server's own token is nobody's, so that every session has a user."""
        if self._verifier:
            return Caller(await self._verifier.identity(_bearer(authorization)))
        return self.operator(authorization)

    def operator(self, authorization: str) -> Caller:
        if not hmac.compare_digest(_bearer(authorization).encode("latin-1"), self.token.encode()):
            raise RefusalError("bad_token", "That is not this server's token.")
        return Caller()


def _bearer(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise RefusalError("no_token", "Send a token, in the header `Authorization: Bearer TOKEN`.")
    return token.strip()


def _stored_token(path: Path) -> str:
    """The token is made once and kept, so that a restart locks no browser out."""
    if not (path.exists() and as_typed(path.read_bytes()).strip()):
        make_private_folder(path.parent)
        with open(path, "w", opener=private_opener) as file:
            file.write(secrets.token_hex(24))
    return as_typed(path.read_bytes()).strip()

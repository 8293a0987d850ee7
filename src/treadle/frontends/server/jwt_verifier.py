"""Checks a JWT, and makes an identity of its claims."""

import json
from collections.abc import Mapping
from typing import Any

import jwt

from treadle.core.errors import TreadleError
from treadle.core.identity import Identity
from treadle.core.text import one_line, well_formed
from treadle.frontends.server.key_set import KeySet
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.settings import SECRET_VARIABLE, JwtSettings

_SHORTEST_SECRET = 32  # RFC 7518, section 3.2
_LONGEST_USER = 256
_CLOCK_SKEW = 60  # for a token that is just issued. Expiry gets none, as the gate gives it none.
_LATEST_EXPIRY = 2**40


class JwtVerifier:
    def __init__(self, settings: JwtSettings, env: Mapping[str, str]) -> None:
        self._settings = settings
        self._secret = env.get(SECRET_VARIABLE, "").strip()
        self._keys = KeySet(settings.jwks, env) if settings.jwks else None
        if self._keys and self._secret:
            raise TreadleError(f"Give either the setting server.jwt.jwks or {SECRET_VARIABLE}, and not both.")
        if not self._keys and len(self._secret) < _SHORTEST_SECRET:
            raise TreadleError(
                f"The setting server.jwt needs `jwks`, or {SECRET_VARIABLE} with {_SHORTEST_SECRET} characters or more."
            )

    async def identity(self, token: str) -> Identity:
        try:
            identity = self._identity_in(await self._claims(token))
        except jwt.ExpiredSignatureError:
            identity = None
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise RefusalError("bad_token", f"The token is not valid: {one_line(str(error)).rstrip('.')}.") from None
        if not identity or identity.has_expired:
            raise RefusalError("expired_token", "The token has expired.")
        return identity

    async def _claims(self, token: str) -> dict[str, Any]:
        """The key decides the algorithm, whatever the token's header says."""
        key, algorithms = self._secret, ["HS256", "HS384", "HS512"]
        if self._keys:
            key, algorithms = await self._keys.key_for(jwt.get_unverified_header(token).get("kid"))
        return jwt.decode(
            token,
            key,
            algorithms,
            options={"require": ["exp", "iss", "aud"]},
            issuer=self._settings.issuer,
            audience=self._settings.audience,
            leeway=_CLOCK_SKEW,
        )

    def _identity_in(self, claims: dict[str, Any]) -> Identity:
        user, roles = (_claim(claims, name) for name in (self._settings.user_claim, self._settings.roles_claim))
        if not isinstance(user, str) or not user.strip() or len(user) > _LONGEST_USER:
            raise ValueError(f"the claim {self._settings.user_claim} must name the user")
        if well_formed(text := json.dumps(claims, ensure_ascii=False, allow_nan=False)) != text:
            raise ValueError("a claim is not valid Unicode")
        if not isinstance(roles, list):
            roles = roles.split() if isinstance(roles, str) else []
        expires = min(float(claims["exp"]), _LATEST_EXPIRY)
        return Identity(user, tuple(role for role in roles if isinstance(role, str)), claims, expires)


def _claim(claims: dict[str, Any], name: str) -> Any:
    """By its whole name, which may be an address, or else by a path such as realm_access.roles."""
    value: Any = claims
    for key in [name] if name in claims else name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value

"""An issuer's public keys, from a JWKS address or file."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jwt

from treadle.core.encoding import as_typed
from treadle.core.errors import TreadleError, describe
from treadle.core.extras import require_extra
from treadle.frontends.server.refusals import RefusalError
from treadle.host.http import Http
from treadle.store.jsonfile import parse_object

_FRESH_SECONDS = 300  # so long can a key that was withdrawn still work
_STALE_SECONDS = 3_600  # or so long, while the issuer cannot be reached
_PAUSE_SECONDS = 10  # between reads, or made-up key ids would each cost one
_PATIENCE = 10
_LARGEST = 1_000_000
_RSA = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]

Key = tuple[Any, list[str]]  # with the algorithms that it may be used with


class KeySet:
    def __init__(self, source: str, env: Mapping[str, str]) -> None:
        require_extra("sso", "The setting server.jwt.jwks", "cryptography")
        self._source, self._env = source, env
        self._keys: dict[str | None, Key] = {}
        self._read_at = self._tried_at = -math.inf
        self._one_read = asyncio.Lock()
        address = urlsplit(source)
        if not address.scheme:
            self._keys = self._in_file()  # so that a wrong name shows at the start
        elif address.scheme != "https" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise TreadleError("The setting server.jwt.jwks must be an https address, or a file.")

    async def key_for(self, key_id: str | None) -> Key:
        if key_id not in self._keys or (_since(self._read_at) > _FRESH_SECONDS and not self._one_read.locked()):
            async with self._one_read:
                if _since(self._tried_at) > _PAUSE_SECONDS:
                    await self._refresh()
        if _since(self._read_at) > _STALE_SECONDS:
            raise RefusalError("unavailable", "The issuer's keys cannot be read. The server's log says why.")
        if key_id not in self._keys:
            raise jwt.InvalidTokenError("the issuer has no such key")
        return self._keys[key_id]

    async def _refresh(self) -> None:
        try:
            self._keys = await self._at_address() if urlsplit(self._source).scheme else self._in_file()
            self._read_at = time.monotonic()
        except (TreadleError, OSError) as error:
            logging.getLogger("treadle").warning("Cannot read the issuer's keys. %s", describe(error))
        self._tried_at = time.monotonic()

    def _in_file(self) -> dict[str | None, Key]:
        return self._keys_in(Path(self._source).expanduser().read_bytes())

    async def _at_address(self) -> dict[str | None, Key]:
        http = Http(self._env)
        try:
            async with asyncio.timeout(_PATIENCE), http.request("GET", self._source, patience=_PATIENCE) as response:
                if response.status != 200:
                    raise TreadleError(f"{self._source} answered {response.status}.")
                return self._keys_in(await response.read(_LARGEST))
        finally:
            await http.close()

    def _keys_in(self, data: bytes) -> dict[str | None, Key]:
        """Only public keys for signatures. A secret that is published is none."""
        keys: dict[str | None, Key] = {}
        entries = parse_object(as_typed(data), self._source).get("keys")
        for entry in entries if isinstance(entries, list) else ():
            with suppress(jwt.PyJWTError, AttributeError, TypeError, ValueError, KeyError):
                if entry.get("use", "sig") == "sig" and entry["kty"] != "oct" and "d" not in entry:
                    key = jwt.PyJWK(entry)
                    is_open = entry["kty"] == "RSA" and "alg" not in entry
                    keys[key.key_id] = key.key, _RSA if is_open else [key.algorithm_name]
        if not keys:
            raise TreadleError(f"{self._source} holds no public key for signatures.")
        return keys | {None: next(iter(keys.values()))} if len(keys) == 1 else keys


def _since(moment: float) -> float:
    return time.monotonic() - moment

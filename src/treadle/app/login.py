"""The models that the user can choose from, and the keys that they type in."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.app.credentials import given_variables, variables
from treadle.app.settings import Loaded
from treadle.core.errors import TransientError, TreadleError
from treadle.core.events import LiveEvent
from treadle.core.messages import Request, Turn
from treadle.providers.choose import open_model
from treadle.providers.profiles import ALIASES, KEY_VARIABLES, PROVIDERS
from treadle.store.keys import StoredKey, keys_file, store_key

_SECONDS = 30


class _AnsweredError(Exception):
    """The model has begun to answer, which is all that had to be seen."""


class Account(NamedTuple):
    """A provider, and the model to try a key with."""

    provider: str
    model: str

    @property
    def title(self) -> str:
        return PROVIDERS[self.provider].title or self.provider

    @property
    def variable(self) -> str:
        return PROVIDERS[self.provider].key_variables[0]

    def has_key(self, loaded: Loaded) -> bool:
        return PROVIDERS[self.provider].has_key_in(variables(loaded))

    def is_overridden(self, loaded: Loaded) -> bool:
        """Whether a variable would be used in the place of a stored key."""
        return PROVIDERS[self.provider].has_key_in(given_variables(loaded))

    async def check(self, key: str, loaded: Loaded) -> None:
        """By a request of a few tokens, which also shows that the key has credit and may use the model."""
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise TreadleError("A key is one word of ASCII characters, and that is not.")
        env = {name: value for name, value in given_variables(loaded).items() if name not in KEY_VARIABLES}
        env[self.variable] = key
        model, _ = open_model(self.model, env=env, idle_seconds=_SECONDS, window=None, may_download=False)
        try:
            with suppress(_AnsweredError):
                await asyncio.wait_for(model.reply(Request("", (), (Turn((), (), ("Say OK.",)),)), _hang_up), _SECONDS)
        except TimeoutError:
            raise TransientError(f"There was no answer in {_SECONDS} s.") from None
        finally:
            await model.close()

    def store(self, key: str, loaded: Loaded) -> Path:
        address = given_variables(loaded).get(PROVIDERS[self.provider].url_variable, "").strip()
        store_key(self.variable, StoredKey(key, address))
        return keys_file()


def accounts() -> list[Account]:
    """One for each provider that has a usual model."""
    return [Account(name, f"{name}/{one.default_model}") for name, one in PROVIDERS.items() if one.default_model]


def usual_models() -> list[Account]:
    claude = [Account("anthropic", name) for name in ALIASES.values()]
    return claude + [account for account in accounts() if account.provider != "anthropic"]


def _hang_up(event: LiveEvent) -> None:
    raise _AnsweredError

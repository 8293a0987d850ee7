"""Checks a key that the user has typed in."""

import asyncio
from contextlib import suppress

from treadle.app.safety import given_variables, variables
from treadle.app.settings import Loaded
from treadle.core.errors import TransientError, TreadleError
from treadle.core.events import LiveEvent
from treadle.core.messages import Request, Turn
from treadle.providers.choose import open_model
from treadle.providers.profiles import KEY_VARIABLES, PROVIDERS

_SECONDS = 30


class _AnsweredError(Exception):
    """The model has begun to answer, which is all that had to be seen."""


def has_key(loaded: Loaded, provider: str) -> bool:
    return PROVIDERS[provider].has_key_in(variables(loaded))


def is_overridden(loaded: Loaded, provider: str) -> bool:
    """Whether a variable would be used in the place of a stored key."""
    return PROVIDERS[provider].has_key_in(given_variables(loaded))


async def check_key(loaded: Loaded, model_name: str, variable: str, key: str) -> None:
    """By a request of a few tokens, which also shows that the key has credit and may use the model."""
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise TreadleError("A key is one word of ASCII characters, and that is not.")
    env = {name: value for name, value in given_variables(loaded).items() if name not in KEY_VARIABLES}
    model, _ = open_model(model_name, env=env | {variable: key}, idle_seconds=_SECONDS, window=None, may_download=False)
    try:
        with suppress(_AnsweredError):
            await asyncio.wait_for(model.reply(Request("", (), (Turn((), (), ("Say OK.",)),)), _hang_up), _SECONDS)
    except TimeoutError:
        raise TransientError(f"There was no answer in {_SECONDS} s.") from None
    finally:
        await model.close()


def _hang_up(event: LiveEvent) -> None:
    raise _AnsweredError

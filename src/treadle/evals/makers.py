"""`--agent MODULE:FUNCTION`: a function of the user's makes the agent under test."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from treadle.app.agent import Agent, options_of
from treadle.core.errors import TreadleError, describe

_WANTED = "--agent takes MODULE:FUNCTION, a function that returns Agent(..., **options)"


def maker_named(name: str) -> Callable[..., Agent]:
    """The module is looked for as `python -m` would, starting in the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # the module's own code can raise anything
        raise TreadleError(f"{_WANTED}, and {name} cannot be loaded. {describe(error)}") from None
    if not callable(function):
        raise TreadleError(f"{_WANTED}, and {name} is not a function.")

    def make(**options: Any) -> Agent:
        # A flag that is left out must not clash with the function's own choice.
        given = {key: value for key, value in options.items() if value not in (None, False, [])}
        try:
            agent = function(**given)
        except Exception as error:
            raise TreadleError(f"{name} failed, given {', '.join(given)}. {describe(error)}") from None
        if not isinstance(agent, Agent):
            raise TreadleError(f"{_WANTED}, and {name} returned a {type(agent).__name__}.")
        if options_of(agent).root != options["cwd"].resolve():  # or it would work on the user's own files
            raise TreadleError(f"{name} must pass cwd on to its Agent, so that each attempt has a fresh folder.")
        return agent

    return make

"""CLAUDE_ENV_FILE, in which a SessionStart hook sets variables for later commands."""

import asyncio
import os

from treadle.core.context import Context
from treadle.features.hooks.answers import Printed
from treadle.features.hooks.handlers import Run, run_bash

_SECONDS = 30
_BASH_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
# With NULs between the variables, the output would not be read as text.
_PRINT_AFTER = (
    r"""set -a; . "$1" >&2; for __name in $(compgen -e); do printf '%s=%s\036' "$__name" "${!__name}"; done"""
)


async def variables_set_by(script: str, run: Run, context: Context) -> dict[str, str]:
    """It is shell code, so only a shell can say what it does."""
    if not (os.path.isfile(script) and os.path.getsize(script)):
        return {}
    try:
        async with asyncio.timeout(_SECONDS):
            printed = await run_bash(["-c", _PRINT_AFTER, "bash", script], b"", {}, run, context.host)
    except TimeoutError:
        printed = Printed(1, stderr=f"It took over {_SECONDS} s, and was stopped.")
    if printed.stderr or not printed.stdout:
        context.warn(f"CLAUDE_ENV_FILE did not run cleanly. {printed.stderr.strip()[-500:]}")
    found = dict(entry.split("=", 1) for entry in printed.stdout.split("\x1e") if "=" in entry)
    return {
        name: value for name, value in found.items() if name not in _BASH_OWN and context.host.env.get(name) != value
    }

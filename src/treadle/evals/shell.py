"""Runs a suite's own commands in the sandbox, in a session apart from the agent's."""

import asyncio
from contextlib import suppress
from pathlib import Path

from treadle.app.agent import Agent
from treadle.core.commands import Job
from treadle.core.context import Context
from treadle.core.display import Printed
from treadle.core.errors import TreadleError
from treadle.core.events import ToolFinished
from treadle.core.messages import ToolCall
from treadle.core.text import without_escapes
from treadle.engine.session import Session
from treadle.evals.budget import final_result
from treadle.evals.evidence import Ran
from treadle.store.sessions import Sessions

_NO_SANDBOX = "No sandbox can start here; `treadle doctor` says why. Inside a container, set sandbox.enabled to false."


class Shell:
    """Its session starts with the first command, and leaves no log."""

    def __init__(self, agent: Agent, folder: Path) -> None:
        self._agent = agent
        self._folder = folder
        self._session: Session | None = None

    async def run(self, command: str, seconds: float) -> Ran:
        """Raises TreadleError if it could not be started."""
        ran = Ran(None, "")

        async def work(context: Context) -> str:
            nonlocal ran
            if await context.prepare_sandbox() == "missing":
                raise TreadleError(_NO_SANDBOX)
            call = ToolCall("", "Bash", {"command": command, "apart": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    ran = _outcome_of(await context.call(call, approved=True), context)
            return ""

        self._session = self._session or self._agent.session()
        result = await final_result(self._session.stream(Job("a case's command", work)))
        if result.status != "done":
            raise TreadleError(result.reason)
        return ran

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
            with suppress(OSError, TreadleError):
                Sessions(self._folder).delete(self._session.id)


def _outcome_of(finished: ToolFinished, context: Context) -> Ran:
    if not (saved := (finished.state or {}).get("stdout")) or not isinstance(finished.display, Printed):
        raise TreadleError(f"The command did not run. {finished.text}")
    failure = finished.display.failure
    code = int(failure.rpartition(" ")[2] or 0)
    stdout = context.redact(Path(saved).read_bytes().decode(errors="replace"))
    stderr = f"\n{finished.text}".partition("\n[stderr]\n")[2].replace(f"\n[{failure}]", "")
    return Ran(code, without_escapes("\n".join(filter(None, (stdout.rstrip("\n"), stderr.rstrip("\n"))))))

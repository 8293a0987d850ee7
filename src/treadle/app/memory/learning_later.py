"""When an interactive session ends, starts a process that draws memories from it, and does not wait."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from treadle.app.settings import Loaded
from treadle.app.settings.keys import Settings
from treadle.core.context import Context
from treadle.core.events import LoggedEvent, Replied, ToolFinished, UserSaid
from treadle.core.extension import Extension
from treadle.engine.context import SessionContext
from treadle.providers.streaming import StreamingModel
from treadle.store.home import treadle_home


class Errand(msgspec.Struct, frozen=True):
    """It goes through a pipe, since the settings may hold keys and anyone can read a command line."""

    root: bytes
    session_id: str
    settings: Settings


class LearningLater(Extension):
    def __init__(self, root: Path, loaded: Loaded) -> None:
        self._root, self._settings = root, loaded.settings
        self._events: list[LoggedEvent] = []
        self._session_id = self._model = ""

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, UserSaid | Replied | ToolFinished):
            self._events.append(event)

    async def before_request(self, context: Context) -> None:
        # Not the local model, which would hold the CPU for minutes, nor an object that only this process has.
        assert isinstance(context, SessionContext)
        model = (context.lineup.small or context.lineup.main).model
        is_hosted = isinstance(model, StreamingModel)
        self._session_id, self._model = context.session_id, model.name if is_hosted else ""

    async def close(self) -> None:
        if not self._model or not any(isinstance(event, Replied) for event in self._events):
            return
        from treadle.features.memory.learning import is_worth_learning_from

        if is_worth_learning_from(self._events):
            needed = msgspec.structs.replace(self._settings, model=self._model)
            with suppress(OSError):  # `treadle memory learn` can still do it
                _detach(Errand(os.fsencode(self._root), self._session_id, needed))


def _detach(errand: Errand) -> None:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "treadle.app.memory.learning"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=os.environ | {"TREADLE_HOME": str(treadle_home())},
        start_new_session=True,
    )
    assert process.stdin
    with process.stdin:
        process.stdin.write(msgspec.json.encode(errand))
    threading.Thread(target=process.wait, daemon=True).start()  # or a program that lives on would gather zombies

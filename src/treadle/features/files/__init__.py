"""Read, Write and Edit, and the files that a message names with an @."""

from treadle.core.events import LoggedEvent, RunStarted, UserSaid
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.core.protocols import Context
from treadle.features.files.seen import Seen
from treadle.features.files.tools import Edit, Read, Write


class Files(Extension):
    def __init__(self) -> None:
        seen = Seen()
        self.tools = [Read(seen), Edit(seen), Write(seen)]
        self._mentioning: list[str] = []

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, RunStarted):
            self._mentioning.clear()
        elif isinstance(event, UserSaid) and "@" in event.text:
            self._mentioning.append(event.text)

    async def before_request(self, context: Context) -> None:
        while self._mentioning:
            from treadle.features.files.mentions import mentions

            for arguments in mentions(self._mentioning.pop(0), context.host):
                await context.attach(ToolCall("", Read.name, arguments))

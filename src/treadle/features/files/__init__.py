"""Read, Write, Edit, apply_patch and NotebookEdit, and the files that a message names with an @.

Start at `tools.py`. An edit goes from there to `changes.py`, `replacing.py` and `matching.py`.
"""

from collections import deque

from treadle.core.context import Context
from treadle.core.events import LoggedEvent, Rewound, UserSaid
from treadle.core.extension import Extension
from treadle.core.messages import ToolCall
from treadle.features.files.patches import ApplyPatch
from treadle.features.files.seen import SeenFiles
from treadle.features.files.tools import Edit, NotebookEdit, Read, Write


class Files(Extension):
    def __init__(self) -> None:
        seen = SeenFiles()
        self.tools = [Read(seen), Edit(seen), Write(seen), ApplyPatch(seen), NotebookEdit(seen)]
        self._mentions: deque[str] = deque()

    def on_event(self, event: LoggedEvent) -> None:
        if isinstance(event, UserSaid):
            self._mentions += event.mentions
        elif isinstance(event, Rewound) and event.conversation:
            self._mentions.clear()

    async def before_tool(self, call: ToolCall, context: Context) -> ToolCall:
        if call.name != "Bash" or "*** Begin Patch" not in str(call.input.get("command")):
            return call
        from treadle.features.files.patches.heredocs import as_patch_call

        return as_patch_call(call, context)

    async def before_request(self, context: Context) -> None:
        if self._mentions:
            from treadle.core.mentions import attach

            await attach(self._mentions, Read.name, context)

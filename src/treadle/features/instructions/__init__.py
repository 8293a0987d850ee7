"""The user's standing instructions, from AGENTS.md and its kin.

Those that always apply join the system prompt. Those for one folder or kind of file arrive as notes when such a file
is first touched, and so does any change to a file, as the system prompt must stay as it is.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field

from treadle.core.commands import Command
from treadle.core.effects import ReadPath, RunCommand, WritePath
from treadle.core.events import FilesChanged, LoggedEvent, Rewound, RunStarted, ToolDecided
from treadle.core.extension import Briefer
from treadle.core.prompts import sections
from treadle.core.protocols import Context
from treadle.features.instructions.finding import Finder
from treadle.features.instructions.showing import Document, shown

_PROMPTS = sections(__file__)
_TOPIC = "instructions from "
_BYTES_PER_WINDOW_TOKEN = 0.6  # about a sixth of the window
_MOST_BYTES = 200_000
_MOST_TOUCHED = 200  # by one call


class InstructionSettings(Struct, rename="camel"):
    enabled: bool = True
    exclude: list[str] = field(default_factory=list)
    describe_project: bool = True


class Instructions(Briefer):
    def __init__(self, finder: Finder, root: Path) -> None:
        self.commands = [Command("init", "Draft an AGENTS.md for this project", _init, "[WISHES]", sends=True)]
        self._finder, self._root = finder, root
        self._touched: list[str] = []
        self._is_stale = True
        self._room = _MOST_BYTES
        self._warned: set[str] = set()

    def briefing(self, style: str, window: int) -> dict[str, str]:
        self._room = min(int(window * _BYTES_PER_WINDOW_TOKEN), _MOST_BYTES)
        texts = shown(self._finder.always(), self._room, self._finder.warnings.append)
        parts = {_TOPIC + name: text for name, text in texts.items()}
        return {"": _PROMPTS["Opening"], **parts} if parts else {}

    def on_event(self, event: LoggedEvent) -> None:
        self._is_stale |= isinstance(event, RunStarted | Rewound)
        if not isinstance(event, Rewound):
            self._touched += _paths_in(event, self._root)
        elif event.conversation:
            self._touched = []

    async def before_request(self, context: Context) -> None:
        if self._is_stale:
            self._is_stale = False
            self._catch_up(context)
        if self._touched:
            touched, self._touched = self._touched, []
            self._tell(self._finder.newly_needed(touched), context)
        for warning in self._finder.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                context.warn(warning)

    def _catch_up(self, context: Context) -> None:
        """Files may have changed since the last prompt, or since the session was last open."""
        topics = (*(source for source, _ in context.briefing.parts), *context.standing_notes)
        known = [topic.removeprefix(_TOPIC) for topic in topics if topic.startswith(_TOPIC)]
        self._finder.forget()
        always = self._finder.always()
        scoped = self._finder.again(known)
        self._tell(always, context)
        self._tell(scoped, context)
        for name in set(known) - {document.name for document in (*always, *scoped)}:
            context.note(_PROMPTS["Gone"].format(name=name), _TOPIC + name)

    def _tell(self, documents: list[Document], context: Context) -> None:
        system, told = context.briefing.system, context.standing_notes
        redacted = (one._replace(text=context.redact(one.text)) for one in documents)
        news = [one for one in redacted if _TOPIC + one.name in told or not one.is_in(system)]
        for name, text in shown(news, self._room, self._finder.warnings.append).items():
            context.note(f"{_PROMPTS['Later']}\n{text}", _TOPIC + name)


async def _init(wishes: str, context: Context) -> str:
    return "\n\n".join(filter(None, (_PROMPTS["Init"], wishes)))


def _paths_in(event: LoggedEvent, root: Path) -> Iterable[str]:
    if isinstance(event, FilesChanged):
        changed = (change for change in event.changes if not change.is_of_cache and not change.is_of_folder)
        yield from [change.path for change in changed][:_MOST_TOUCHED]
    for effect in event.effects if isinstance(event, ToolDecided) and event.allowed else ():
        if isinstance(effect, ReadPath | WritePath):
            yield effect.path
        elif isinstance(effect, RunCommand):  # a guess, from the words that name something
            folder, words = effect.folder or str(root), effect.command[:2_000].split()
            paths = (os.path.normpath(os.path.join(folder, word.strip("'\";()"))) for word in (".", *words[1:40]))
            yield from (path for path in paths if path.startswith(f"{root}/") and os.path.exists(path))

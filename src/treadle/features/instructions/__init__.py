"""The user's standing instructions, from AGENTS.md and its kin.

Those that always apply join the system prompt. Those for one folder or kind of file arrive as notes when such a file
is touched, and so does any change to a file, as the system prompt must stay as it is.
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct, field

from treadle.core.commands import Command
from treadle.core.context import Context
from treadle.core.effects import ReadPath, RunCommand, WritePath
from treadle.core.events import FilesChanged, LoggedEvent, Rewound, RunStarted, ToolDecided
from treadle.core.extension import Briefer
from treadle.core.prompts import sections
from treadle.features.instructions.finding import Finder
from treadle.features.instructions.showing import Document, shown

_PROMPTS = sections(__file__)
# How the topics of notes start.
_ALWAYS = "instructions from "
_SCOPED = "rules from "
_BYTES_PER_WINDOW_TOKEN = 0.6  # about a sixth of the window
_MOST_BYTES = 200_000
_MOST_TOUCHED = 200  # by one call


class InstructionSettings(Struct, rename="camel"):
    enabled: bool = True
    """Whether instruction files are read."""
    exclude: list[str] = field(default_factory=list)
    """Globs of files to leave out."""
    describe_project: bool = True
    """Whether the model is told the kind of project."""


class Instructions(Briefer):
    def __init__(self, finder: Finder, root: Path) -> None:
        self.commands = [Command("init", "Draft an AGENTS.md for this project", _init, "[WISHES]", sends=True)]
        self._finder, self._root = finder, root
        self._room = _MOST_BYTES
        self._is_stale = True
        self._touched: list[str] = []
        self._in_use: dict[str, None] = {}  # the topics of scoped files, the latest to be needed last

    def briefing(self, style: str, window: int) -> dict[str, str]:
        self._room = _room_in(window)
        parts = {_ALWAYS + name: text for name, text in shown(self._finder.always(), self._room).items()}
        return {"": _PROMPTS["Opening"], **parts} if parts else {}

    def on_event(self, event: LoggedEvent) -> None:
        self._is_stale |= isinstance(event, RunStarted)
        self._touched = [] if isinstance(event, Rewound) else [*self._touched, *_paths_in(event, self._root)]

    async def before_request(self, context: Context) -> None:
        if self._is_stale:
            self._is_stale = False
            self._catch_up(context)
        touched, self._touched = self._touched, []
        if needed := self._finder.needed_for(touched):
            self._tell_scoped(needed, context)
        self._warn(self._finder.warnings, context)

    def _catch_up(self, context: Context) -> None:
        """Files may have changed since the last prompt, or since the session was last open."""
        system, told = context.briefing.system, context.standing_notes
        self._finder.forget()
        current = [one._replace(text=context.redact(one.text)) for one in self._finder.always()]
        news = [one for one in current if _ALWAYS + one.name in told or not one.is_in(system)]
        self._tell(news, _ALWAYS, self._room, context)
        self._warn((one.warning for one in current if one not in news and one.is_cut_in(system)), context)
        names = {one.name for one in current}
        for topic in [*(source for source, _ in context.briefing.parts), *told]:
            name = topic.removeprefix(_ALWAYS).removeprefix(_SCOPED)
            if topic.startswith(_ALWAYS):
                is_gone = name not in names
            else:
                is_gone = topic.startswith(_SCOPED) and not self._finder.exists(name)
            if is_gone:
                context.note(_PROMPTS["Gone"].format(name=name), topic)

    def _tell_scoped(self, documents: Sequence[Document], context: Context) -> None:
        """Those that have not been needed for longest are let go, so that they cannot fill the window between them."""
        room, told = _room_in(context.window.size), context.standing_notes
        self._tell(documents, _SCOPED, room, context)
        needed = dict.fromkeys(_SCOPED + one.name for one in documents)
        oldest_first = [topic for topic in told if topic.startswith(_SCOPED) and topic not in self._in_use]
        oldest_first += (topic for topic in self._in_use if topic in told)
        others = [topic for topic in oldest_first if topic not in needed]
        excess = sum(len(told[topic].encode()) for topic in (*others, *needed)) - room
        while others and excess > 0:
            excess -= len(told[others[0]].encode())
            context.note("", others.pop(0))
        self._in_use = dict.fromkeys(others) | needed

    def _tell(self, documents: Sequence[Document], kind: str, room: int, context: Context) -> None:
        texts = shown(documents, room)
        for one in documents:
            context.note(f"{_PROMPTS['Later']}\n{texts[one.name]}", kind + one.name)
        self._warn((one.warning for one in documents if one.is_cut_in(texts[one.name])), context)

    def _warn(self, warnings: Iterable[str], context: Context) -> None:
        for warning in warnings:
            context.warn_once(warning)


async def _init(wishes: str, context: Context) -> str:
    return "\n\n".join(filter(None, (_PROMPTS["Init"], wishes)))


def _room_in(window: int) -> int:
    return min(int(window * _BYTES_PER_WINDOW_TOKEN), _MOST_BYTES)


def _paths_in(event: LoggedEvent, root: Path) -> Iterable[str]:
    if isinstance(event, FilesChanged):
        changed = (change for change in event.changes if not change.is_of_cache and not change.is_of_folder)
        yield from [change.path for change in changed][:_MOST_TOUCHED]
    for effect in event.effects if isinstance(event, ToolDecided) and event.allowed else ():
        if isinstance(effect, ReadPath | WritePath):
            yield effect.path
        elif isinstance(effect, RunCommand):  # a guess, from the words that name something
            folder, words = effect.folder or str(root), effect.command[:2_000].split()
            names = (re.sub(r"/[^/]*[*?].*", "", word.strip("'\";()")) for word in (".", *words[1:40]))  # api/*.py
            paths = (os.path.normpath(os.path.join(folder, name)) for name in names)
            yield from (path for path in paths if path.startswith(f"{root}/") and os.path.exists(path))

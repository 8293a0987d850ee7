"""Calls as the editor's cards. All that a card says comes from effects and display data."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from acp import schema

from treadle.app.language import tr
from treadle.core import threads
from treadle.core.buffers import is_misread, plain
from treadle.core.display import Diff, Display, Table, diffs_in
from treadle.core.effects import Connect, Effect, ReadPath, RunCommand, Unknown, UseBrowser, WritePath
from treadle.core.encoding import decode
from treadle.core.events import ApprovalRequested, FileChange, ToolDecided, ToolFinished
from treadle.core.text import harmless, one_line, well_formed
from treadle.engine.inside import Inside
from treadle.engine.session import Session
from treadle.frontends.acp import diffs, markdown
from treadle.frontends.acp.editor import EditorBuffers
from treadle.frontends.approvals import command_of, risk_and_reason

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent
Card = dict[str, Any]
"""Fields that a card's start, its updates and a request for approval all take."""

_MOST_FILES_SHOWN = 20


def words(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=well_formed(text)))


def is_midway(request: ApprovalRequested) -> bool:
    """Whether it is about one more connection of a call that is already running."""
    return f"{request.call.id} " in request.id


def kind_of(effects: Sequence[Effect], display: Display | None = None) -> schema.ToolKind:
    def has(kind: Any) -> bool:
        return any(isinstance(effect, kind) for effect in effects)

    changes = diffs_in(display)
    if has(RunCommand):
        return "execute"
    if has(WritePath):
        if changes and all(one.fate == "deleted" for one in changes):
            return "delete"
        return "move" if changes and all(one.moved_from for one in changes) else "edit"
    if has(Connect | UseBrowser):
        return "fetch"
    if paths := [effect.path for effect in effects if isinstance(effect, ReadPath)]:
        return "search" if any(map(os.path.isdir, paths)) else "read"
    return "other" if effects else "think"


class Cards:
    def __init__(self, session: Session, root: Path, buffers: EditorBuffers) -> None:
        self._session, self._root, self._buffers = session, root, buffers

    async def asking(self, request: ApprovalRequested) -> Card:
        """With nothing left out, since this is what the user approves."""
        call, effects, preview = request.call, request.effects, request.preview
        command = command_of(request)
        content: list[Content] = []
        for diff in diffs_in(preview):
            content += await self._proposed(diff, effects)
        if command:
            content.append(words(markdown.code(command.command, "bash")))
        elif not content or any(isinstance(effect, Unknown) for effect in effects):
            content.append(words(markdown.code(json.dumps(call.input, ensure_ascii=False, indent=2), "json")))
        if isinstance(preview, Table):
            content.append(words(markdown.shown(preview)))
        remarks = [
            f"{one.alias} → {one.path}" for one in effects if isinstance(one, ReadPath | WritePath) and one.alias
        ]
        remarks += [tr(f"The model says: {request.purpose}")] if request.purpose else []
        remarks += [tr(f"It starts in {command.folder}")] if command and command.folder else []
        remarks.append(tr(risk_and_reason(request)))
        content.append(words(markdown.escaped("\n".join(remarks))))
        card = self._card(call.name, self._subject_of(request), effects, request.agent, preview)
        return card | {"status": "pending", "content": content, "raw_input": call.input}

    def started(self, decided: ToolDecided, agent: str) -> Card:
        card = self._card(decided.call.name, decided.subject, decided.effects, agent, None)
        card |= {} if decided.allowed or decided.effects else {"kind": "other"}
        return card | {"status": "in_progress" if decided.allowed else "pending", "raw_input": decided.call.input}

    async def finished(self, decided: ToolDecided, finished: ToolFinished, changes: Sequence[FileChange]) -> Card:
        """Without the `changes` that the checkpoints saw, a diff is only the parts that differ."""
        display, effects = finished.display, decided.effects
        made: list[Content] = await threads.call(list, self._made(changes)) if changes else []
        content: list[Content] = []
        for diff in diffs_in(display):
            path = self._path_of(diff, effects)
            is_new = diff.fate == "new" or diff.patch.startswith("@@ -0,0 ")
            found = [one for one in made if isinstance(one, schema.FileEditToolCallContent) and one.path == path]
            content += (found if not diff.moved_from else []) or diffs.in_pieces(path, diff, is_new=is_new)
        if not decided.allowed and decided.decided_by != "validation":
            content = [words(markdown.escaped(tr(decided.reason)))]
        elif isinstance(display, Table):
            content = [words(markdown.shown(display))]
        elif not content or finished.is_error:
            content = [words(markdown.output(finished.text)), *made]
        card: Card = {"status": "failed" if finished.is_error else "completed", "content": content}
        if diffs_in(display):
            card |= {"kind": kind_of(effects, display), "locations": self._locations(effects, display)}
        return card

    def _card(self, tool: str, subject: str, effects: Sequence[Effect], agent: str, display: Display | None) -> Card:
        kind = kind_of(effects, display)
        subject = subject.removeprefix(f"{self._root}/")
        title = subject if kind == "execute" and subject else f"{tool} {subject}".strip()
        title = harmless(f"{agent}: {title}" if agent else title)
        return {"title": title, "kind": kind, "locations": self._locations(effects, display)}

    def _subject_of(self, request: ApprovalRequested) -> str:
        """A command is whole, as some editors show nothing but the title."""
        match request.effects:
            case [RunCommand(command), *_]:
                return command
            case [Connect(host, port)] if is_midway(request):
                return f"→ {host}:{port}"
        paths = [one.path.removeprefix(f"{self._root}/") for one in request.effects if isinstance(one, WritePath)]
        return ", ".join(paths) or one_line(
            next((one for one in request.call.input.values() if isinstance(one, str)), "")
        )

    def _locations(self, effects: Sequence[Effect], display: Display | None) -> list[schema.ToolCallLocation]:
        lines = {self._path_of(diff, effects): diffs.first_line(diff) for diff in diffs_in(display)}
        paths = dict.fromkeys(one.path for one in effects if isinstance(one, ReadPath | WritePath))
        return [schema.ToolCallLocation(path=one, line=lines.get(one)) for one in paths if not os.path.isdir(one)]

    def _path_of(self, diff: Diff, effects: Sequence[Effect]) -> str:
        """A subagent's may be in a worktree."""
        path = str(self._root / diff.path)
        written = [one.path for one in effects if isinstance(one, WritePath)]
        return path if path in written else next((one for one in written if one.endswith(f"/{diff.path}")), path)

    async def _proposed(self, diff: Diff, effects: Sequence[Effect]) -> Iterable[Content]:
        path = self._path_of(diff, effects)
        if diff.moved_from or not any(isinstance(one, WritePath) for one in effects):
            return [words(markdown.shown(diff))]
        if not os.path.lexists(path):
            is_new, texts = True, [""]
        else:
            is_new, texts = False, await self._texts_of(Path(path))
        for old in texts:
            if (new := diffs.patched(old, diff)) is not None:
                return [diffs.whole(path, None if is_new else old, new)]
        return [words(markdown.shown(diff))]  # which says so if it is cut

    async def _texts_of(self, path: Path) -> list[str]:
        """What a preview may have been made from, unless that is too much to send."""
        if (saved := await threads.call(_on_disk, path)) is None:
            return []
        typed = await self._buffers.read(path)
        is_unsaved = typed is not None and plain(typed) != plain(decode(saved)) and not is_misread(typed, saved)
        return [typed, decode(saved)] if typed and is_unsaved else [decode(saved)]

    def _made(self, changes: Sequence[FileChange]) -> Iterator[Content]:
        files = (one for one in changes if not (one.is_of_folder or one.is_of_cache))
        for change in islice((one for one in files if Inside(self._session).may_read(one.path)), _MOST_FILES_SHOWN):
            old = Inside(self._session).text_of(change.before)
            new = Inside(self._session).text_of(change.after)
            if old is not None and new is not None and old != new and max(len(old), len(new)) <= diffs.LARGEST_WHOLE:
                yield diffs.whole(change.path, old if change.before else None, new)


def _on_disk(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= diffs.LARGEST_WHOLE:
            return path.read_bytes()
    return None

"""Search in what was said in earlier sessions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.core import threads
from treadle.core.events import Replied, UserSaid, brings_foreign_text, is_users_own
from treadle.core.memory import Passage
from treadle.core.retrieval import Embedder
from treadle.core.secrets import Redactor
from treadle.store import records
from treadle.store.home import project_folder, treadle_home
from treadle.store.memory.index import Index
from treadle.store.memory.ranking import Ranker
from treadle.store.sessions import Sessions

_INDEX = "sessions"
_WORTH_PARSING = re.compile(rb'"type":"(UserSaid|Replied|Triggered)"')
_PASSAGE = re.compile(r"(?s)\S.{0,799}\Z|\S.{300,799}(?:\n|[.!?] |[。！？])|\S.{0,799}")
_LONGEST_MESSAGE = 20_000
_MOST_OF_A_SESSION = 2


class PastSessions:
    """The sessions of one folder. Only a log that has changed is read again, and only new text is embedded."""

    def __init__(self, root: Path, embedder: Embedder | None, redactor: Redactor) -> None:
        self._sessions, self._redactor = Sessions(root), redactor
        self._index = Index(project_folder(root), _INDEX, Passage)
        self._ranker = Ranker(self._index, embedder)

    async def search(self, query: str, limit: int = 6, *, besides: str = "") -> list[Passage]:
        """The best first. `besides` is the id of a session to leave out."""
        if not await threads.call(self._follow_logs, besides):
            return []
        best: dict[str, Passage] = {}  # by text, which a fork repeats
        for passage in await self._ranker.find(query, limit * 8):
            fellows = [one for one in best.values() if one.session_id == passage.session_id]
            if len(fellows) < _MOST_OF_A_SESSION and all(one.answer != passage.text for one in fellows):
                best.setdefault(passage.text, passage)
        return list(best.values())[:limit]

    def _follow_logs(self, besides: str) -> int:
        logs = {}
        for session_id in set(self._sessions.ids()) - {besides}:
            with suppress(FileNotFoundError):
                logs[session_id] = self._sessions.path(session_id).stat()
        if logs or self._index.path.exists():
            self._index.follow(logs, lambda session_id: list(self._passages(session_id)))
        return len(logs)

    def _passages(self, session_id: str) -> Iterator[Passage]:
        """A search often finds the question and wants the answer, so the user's words carry the start of it."""
        asked, answer = list[Passage](), ""
        for message in self._messages(session_id):
            parts = [replace(message, text=text) for text in self._cut(message.text)]
            if message.speaker == "user":
                yield from (replace(part, answer=answer) for part in asked)
                asked, answer = parts, ""
            elif parts:
                yield from parts
                answer = "" if message.is_foreign else parts[0].text
        yield from (replace(part, answer=answer) for part in asked)

    def _messages(self, session_id: str) -> Iterator[Passage]:
        is_tainted = False
        with suppress(FileNotFoundError), open(self._sessions.path(session_id), "rb") as log:
            lines = (line for line in log if _WORTH_PARSING.search(line, 0, 200) or b'"foreign":true' in line)
            for record in (entry for entry in records.decode(lines) if isinstance(entry, records.Record)):
                is_tainted |= brings_foreign_text(event := record.event)
                if isinstance(event, UserSaid):
                    yield Passage(event.text, session_id, record.time, "user", not is_users_own(event))
                elif isinstance(event, Replied):
                    yield Passage(event.reply.text, session_id, record.time, "agent", is_tainted)

    def _cut(self, message: str) -> list[str]:
        return [text.strip() for text in _PASSAGE.findall(self._redactor.redact(message)[:_LONGEST_MESSAGE])]


def drop_from_indexes(session_id: str) -> None:
    """For a session that is being deleted, whose words would otherwise stay until the next search."""
    for marker in treadle_home().glob(f"projects/*/sessions/{session_id}"):
        if (index := Index(marker.parents[1], _INDEX, Passage)).path.exists():
            index.drop(session_id)

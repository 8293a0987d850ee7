"""A project's stored sessions, for somebody who is looking for one."""

from pathlib import Path
from typing import NamedTuple

from treadle.core.events import LoggedEvent, SessionStarted, UserSaid
from treadle.store.sessions import Sessions

MOST_LISTED = 500


class Conversation(NamedTuple):
    id: str
    title: str
    updated: float
    prompts: list[str]
    is_fork: bool


class Conversations:
    def __init__(self, root: Path) -> None:
        self._sessions = Sessions(root)

    def find(self, name: str) -> str:
        return self._sessions.find(name)

    def newest(self) -> list[Conversation]:
        return [self._read(session_id) for session_id in self._sessions.ids()[:MOST_LISTED]]

    def ending(self, session_id: str) -> list[LoggedEvent]:
        return self._sessions.ending(session_id)

    def _read(self, session_id: str) -> Conversation:
        listed, events = self._sessions.describe(session_id), self._sessions.skim(session_id, SessionStarted, UserSaid)
        prompts = [event.text for event in events if isinstance(event, UserSaid)]
        is_fork = any(isinstance(event, SessionStarted) and event.forked_from for event in events)
        return Conversation(session_id, listed.title, listed.updated, prompts, is_fork)

"""Asks a model once what a session has taught, keeps that, and records the request beside the session's log."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.app.features.memory import Stores
from treadle.app.features.spending import record_spending
from treadle.app.memory.learning_later import Errand
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for, chosen_model, redactor_for
from treadle.core.display import Table
from treadle.core.errors import TreadleError, describe
from treadle.core.events import LoggedEvent, RunStarted, SessionStarted, UserSaid, brings_foreign_text, is_users_own
from treadle.core.memory import Memory
from treadle.core.messages import Request, Turn, Usage
from treadle.core.text import well_formed
from treadle.engine.history import History
from treadle.features.memory.learning import SOURCE, SYSTEM, is_worth_learning_from, keep_learned, prompt_about
from treadle.features.memory.memories import Memories
from treadle.host.locks import locked
from treadle.store.home import make_private_folder
from treadle.store.jsonfile import read_object, update_object
from treadle.store.records import Record
from treadle.store.sessions import Sessions

_DETACHED_SECONDS = 120
_LONGEST_RECORD = 24_000  # characters
_UNFINISHED = "It has not finished."


class Drawing(msgspec.Struct, frozen=True, kw_only=True):
    """One request, and what came of it."""

    format: int = 1
    session_id: str
    time: str
    until: str  # the time of the last event that it covers
    model: str
    system: str = ""
    prompt: str = ""
    reply: str = ""
    usage: Usage = Usage()
    saved: tuple[Memory, ...] = ()
    error: str = ""


async def learn(
    root: Path, session_id: str, loaded: Loaded, *, model: str = "", seconds: float | None = None, always: bool = False
) -> Drawing | None:
    """None if too little has happened since the last time. With `always`, anything new is enough."""
    sessions = Sessions(root)
    folder = make_private_folder(sessions.path(session_id).with_suffix(""))  # deleted with the session
    async with locked(folder / "drawing.lock"):
        records = [entry for entry in sessions.read(session_id) if isinstance(entry, Record)]
        events = _usable(records, _drawn_until(records, sessions))
        if not (any(isinstance(one, UserSaid) for one in events) if always else is_worth_learning_from(events)):
            return None
        used = (record.event.model for record in reversed(records) if isinstance(record.event, RunStarted))
        name = model or _small_model(loaded) or next(used, "") or chosen_model(loaded)
        stores, path = Stores(root, loaded, redactor_for(loaded)), folder / f"drawing-{time.time_ns()}.json"
        asked = catalogue_for(loaded, stores.redactor).open(name)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        drawing = Drawing(session_id=session_id, time=now, until=records[-1].time, model=name)
        try:
            async with asyncio.timeout(seconds):
                memories = Memories(stores.store, stores.redactor.redact, f"{SOURCE} {session_id[:8]}")
                prompt = await prompt_about(events, memories, min(_LONGEST_RECORD, asked.wire.profile.window // 2))
                _record(path, drawing := replace(drawing, system=SYSTEM, prompt=prompt, error=_UNFINISHED))
                request = Request(SYSTEM, (), (Turn((), (), (prompt,)),), is_aside=True)
                reply = await asked.reply(request, lambda _: None)
                drawing = replace(drawing, reply=well_formed(memories.redact(reply.text)), usage=reply.usage)
                with suppress(TreadleError):
                    record_spending(root, reply.usage, model=asked.name, purpose="memory", session_id=session_id)
                drawing = replace(drawing, saved=tuple(await keep_learned(reply.text, memories)), error="")
        except TimeoutError:
            drawing = replace(drawing, error="It ran out of time.")
        except (TreadleError, OSError) as error:
            drawing = replace(drawing, error=stores.redactor.redact(describe(error)))
        finally:
            await asked.close()
            await stores.close()
        if sessions.path(session_id).exists():
            _record(path, drawing)
        return drawing


def drawings_in(root: Path) -> list[Drawing]:
    """The latest first."""
    sessions = Sessions(root)
    found = (drawing for session_id in sessions.ids() for drawing in _drawings_of(session_id, sessions))
    return sorted(found, key=lambda drawing: drawing.time, reverse=True)


def drawings_as_table(drawings: Sequence[Drawing]) -> Table:
    def row(drawing: Drawing) -> tuple[str, str]:
        usage, saved = drawing.usage, " ".join(f"[{one.key}] {one.text}" for one in drawing.saved)
        spent = f"{usage.total_tokens:,} tokens" + (f", ${usage.cost_usd:.4f}" if usage.cost_usd else "")
        outcome = drawing.error or saved or "Nothing was saved."
        return f"{drawing.session_id[:8]} {drawing.time[:10]}", f"{drawing.model}, {spent}: {outcome}"

    return Table(tuple(map(row, drawings)))


def _usable(records: Sequence[Record], since: str) -> list[LoggedEvent]:
    """What is new and was not rewound. Once outside text has been read, only the user's own words count."""
    standing = set(map(id, History(record.event for record in records).events))
    usable, is_tainted = [], False
    for record in records:
        is_tainted |= brings_foreign_text(event := record.event)
        is_trusted = is_users_own(event) if isinstance(event, UserSaid) else not is_tainted
        if record.time > since and id(event) in standing and is_trusted:
            usable.append(event)
    return usable


def _drawn_until(records: Sequence[Record], sessions: Sessions) -> str:
    """A fork's log starts with those of its originals, which may have been drawn from up to the time of the fork."""
    until, forked = "", "~"  # which is later than any time
    for record in records:
        if isinstance(start := record.event, SessionStarted):
            done = (min(one.until, forked) for one in _drawings_of(start.session_id, sessions) if not one.error)
            until, forked = max([until, *done]), record.time
    return until


def _drawings_of(session_id: str, sessions: Sessions) -> Iterator[Drawing]:
    for path in sessions.path(session_id).with_suffix("").glob("drawing-*.json"):
        with suppress(TreadleError, msgspec.ValidationError):
            yield msgspec.convert(read_object(path), Drawing)


def _small_model(loaded: Loaded) -> str:
    """Empty if it has no key, as a session then goes without it too."""
    catalogue, name = catalogue_for(loaded), loaded.settings.small_model or ""
    provider = name and catalogue.split(name)[0]
    return name if provider not in catalogue.providers or catalogue.can_reach(provider) else ""


def _record(path: Path, drawing: Drawing) -> None:
    update_object(path, lambda _: msgspec.to_builtins(drawing))


if __name__ == "__main__":
    signal.alarm(_DETACHED_SECONDS + 30)  # ends the process, whatever it is stuck in
    errand = msgspec.json.decode(sys.stdin.buffer.read(), type=Errand)
    project, settings = Path(os.fsdecode(errand.root)), Loaded(errand.settings, (), ())
    asyncio.run(
        learn(project, errand.session_id, settings, model=errand.settings.model or "", seconds=_DETACHED_SECONDS)
    )

"""Sums of what was spent: over days from the ledger, and for one session from its log."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.events import JobStarted, LoggedEvent, Replied, RunStarted, Spent, UserSaid
from treadle.core.spending import Breakdown, Charge, Tally
from treadle.core.text import one_line
from treadle.store.ledger import Ledger
from treadle.store.sessions import Sessions

SESSION_FIELDS = ("turn", "model", "purpose", "agent")


def spent_lately(ledger: Ledger, days: int, fields: Sequence[str]) -> Breakdown:
    """From the first day with a charge, each day has a sum, even if it is nothing."""
    spent, today = Breakdown(fields), date.today()
    busy = [day for day in ledger.days() if (today - day).days < days]
    if busy and "day" in fields:
        spent.by["day"].update((str(busy[0] + timedelta(n)), Tally()) for n in range((today - busy[0]).days + 1))
    for day in busy:
        spent.add(ledger.on(day), str(day))
    return spent


def spent_in_session(ledger: Ledger, root: Path, name: str, fields: Sequence[str]) -> tuple[str, Breakdown]:
    """With its whole id. The ledger still knows a session that was deleted, though not its prompts."""
    try:
        session_id = Sessions(root).find(name)
    except TreadleError:
        charges = [one for day in ledger.days() for one in ledger.on(day) if name and one.session.startswith(name)]
        if len({charge.session for charge in charges}) != 1:
            raise
        return charges[0].session, Breakdown([field for field in fields if field != "turn"], charges)
    return session_id, Breakdown(fields, charges_in(logged_events(root, session_id)))


def logged_events(root: Path, session_id: str) -> list[LoggedEvent]:
    """The events that `charges_in` needs, rewound ones too, since they were paid for."""
    try:
        return Sessions(root).skim(session_id, RunStarted, UserSaid, JobStarted, Replied, Spent, size=-1)
    except FileNotFoundError:
        return []


def charges_in(events: Iterable[LoggedEvent]) -> Iterator[Charge]:
    """Each with its prompt, numbered as for a rewind."""
    number, prompt = 0, ""
    for event in events:
        if isinstance(event, RunStarted):
            number, prompt = number + 1, ""
        elif isinstance(event, UserSaid):
            prompt = prompt or one_line(event.text, 60)
        elif isinstance(event, JobStarted):
            prompt = one_line(event.title, 60)
        elif charge := Charge.of(event):
            yield replace(charge, turn=f"{number}. {prompt}".strip())

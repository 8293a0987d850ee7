"""Wires the record of what is spent, the budgets, and the watch on the prompt cache."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from treadle.app.features.budgets import Bookkeeper
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.messages import Usage
from treadle.core.spending import Charge
from treadle.core.text import well_formed
from treadle.features.cache_watch import CacheWatch
from treadle.providers.prices import listing_of
from treadle.store import records
from treadle.store.ledger import Ledger
from treadle.store.sessions import Sessions


def spending_features(setup: Setup) -> list[Extension]:
    settings, session_id = setup.loaded.settings, setup.session_id
    return [
        # First, since a miss may be what has spent the budget.
        CacheWatch(list_price=_list_price, last_reply_time=partial(_last_reply_time, setup.root, session_id)),
        Bookkeeper(
            session_id,
            well_formed(str(setup.root)),
            run_budget=settings.max_budget_usd,
            daily_budget=settings.max_daily_budget_usd,
            authority=setup.authority,
        ),
    ]


def record_spending(root: Path, usage: Usage, *, model: str, purpose: str, session_id: str = "") -> None:
    """For a request made outside a session. Raises TreadleError if the ledger cannot be written."""
    if usage != Usage():
        Ledger().add(Charge(usage, model, purpose, session=session_id, project=well_formed(str(root))))


def _list_price(model: str, usage: Usage) -> float | None:
    provider, _, model_id = model.partition("/") if "/" in model else ("anthropic", "", model)
    price = listing_of(provider.partition("-")[0], model_id).price  # openai-chat is openai, on another wire
    return price.of(usage) if price else None


def _last_reply_time(root: Path, session_id: str) -> float | None:
    import mmap

    with (
        suppress(OSError, ValueError, TreadleError),
        open(Sessions(root).path(session_id), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log,
    ):
        if (found := log.rfind(b'"event":{"type":"Replied"')) >= 0:
            log.seek(log.rfind(b"\n", 0, found) + 1)
            for entry in records.decode([log.readline()]):
                if isinstance(entry, records.Record):
                    return datetime.fromisoformat(entry.time).timestamp()
    return None

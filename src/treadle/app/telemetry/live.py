"""Exports a session as it happens. The run only puts each event in a queue."""

import asyncio
import logging
import sys
import threading
import time
from collections import Counter
from queue import SimpleQueue
from typing import Any

from treadle.app.setup import Setup
from treadle.app.telemetry.options import Options, options_from
from treadle.app.tracing.stored import Moment
from treadle.core.errors import TreadleError, describe
from treadle.core.events import AgentStarted, Event, LiveEvent, LoggedEvent, Relayed, RequestSent
from treadle.core.extension import Extension
from treadle.store.records import Record
from treadle.store.sessions import Sessions


def telemetry_features(setup: Setup, past: list[LoggedEvent], warnings: list[str]) -> list[Extension]:
    """A wrong setting is only a warning, since the work can go on without telemetry."""
    try:
        options = options_from(setup.loaded)
    except TreadleError as error:
        warnings.append(f"No telemetry is sent. {error}")
        return []
    return [Telemetry(options, setup, past)] if options else []


class Telemetry(Extension):
    def __init__(self, options: Options, setup: Setup, past: list[LoggedEvent]) -> None:
        self._options, self._redact, self._sessions = options, setup.redactor.redact, Sessions(setup.root)
        self._logs = {"": setup.session_id}
        self._steps = Counter({"": sum(isinstance(event, RequestSent) for event in past)})
        self._queue: SimpleQueue[Moment | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        for destination in filter(None, (options.traces, options.metrics)):
            setup.redactor.learn(value.rpartition(" ")[2] for value in destination.headers.values())
        setup.journal.listeners.append(self._hear)  # unlike `on_event`, it hears the subagents

    async def close(self) -> None:
        if self._thread:
            self._queue.put(None)
            await asyncio.to_thread(self._thread.join)

    def _hear(self, event: Event) -> None:
        agent, event = (event.agent_id, event.event) if isinstance(event, Relayed) else ("", event)
        if isinstance(event, LiveEvent):
            return
        if not self._thread:
            api = sys.modules.get("opentelemetry.context")  # a program that has not imported it is in no span
            outer = api.get_current() if hasattr(api, "get_current") and api else None
            self._thread = threading.Thread(target=self._work, args=(outer,), name="telemetry", daemon=True)
            self._thread.start()
        if isinstance(event, AgentStarted) and event.agent_id not in self._logs:
            self._logs[event.agent_id], self._steps[event.agent_id] = event.session_id, self._steps_in(event.session_id)
        self._steps[agent] += isinstance(event, RequestSent)
        self._queue.put(Moment(time.time(), event, self._logs[agent], self._steps[agent], agent))

    def _steps_in(self, log: str) -> int:
        entries = self._sessions.read(log) if self._sessions.path(log).exists() else ()
        return sum(isinstance(entry, Record) and isinstance(entry.event, RequestSent) for entry in entries)

    def _work(self, outer: Any) -> None:
        try:
            from treadle.app.telemetry.exporting import Exporter

            exporter = Exporter(self._options, self._redact, outer)
            while moment := self._queue.get():
                exporter.tracker.take(moment)
            if failed := exporter.finish(self._options.patience):
                logging.getLogger("treadle").warning("Not all telemetry has reached %s.", " and ".join(failed))
        except Exception as error:
            logging.getLogger("treadle").warning("Telemetry has stopped. %s", self._redact(describe(error)))

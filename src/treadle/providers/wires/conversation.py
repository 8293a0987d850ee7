"""Requests only append, so a message is spelled and encoded once, and a step costs the same late in a session."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from treadle.core.messages import Json, Message, Request

_NEWEST = 4  # these stay plain, for a wire to mark


class Place(NamedTuple):
    before: list[Json]  # the items of the latest message that had any
    is_carried: bool  # over a compaction


class Conversation:
    """One session's messages as the items of a wire."""

    def __init__(self, spell: Callable[[Message, Place], list[Json]], may_change: Callable[[Message], bool]) -> None:
        self._spell, self._may_change = spell, may_change
        self._start_over(None)

    def _start_over(self, terms: object) -> None:
        self._terms = terms
        self._settled: list[Message] = []
        self._encoded: list[msgspec.Raw] = []
        self._before: list[Json] = []

    def items(self, request: Request, options: Json) -> tuple[list[msgspec.Raw], list[Json]]:
        """The settled ones, encoded, and then the rest."""
        messages, terms = list(request.messages), (request.carried, dict(options))
        goes_on = messages[: len(self._settled)] == self._settled and len(messages) >= len(self._settled) + _NEWEST
        if not goes_on or terms != self._terms:
            self._start_over(terms)
        count, before, rest = len(self._settled), self._before, list[Json]()
        for position in range(count, len(messages)):
            items = self._spell(messages[position], Place(before, position < request.carried))
            before = items or before
            if position == count < len(messages) - _NEWEST and not self._may_change(messages[position]):
                self._encoded += [msgspec.Raw(msgspec.json.encode(item)) for item in items]
                self._settled.append(messages[position])
                self._before, count = before, count + 1
            else:
                rest += items
        return self._encoded, rest

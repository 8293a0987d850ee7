"""Caches a session's encoded messages. Requests only append, so a step costs the same late in a session."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from treadle.core.messages import Json, Message, Request

_NEWEST = 4  # messages that are left unencoded, so that a wire can put cache marks on them


class Place(NamedTuple):
    before: list[Json]  # the items of the latest message that had any
    is_carried: bool  # whether the message was carried over a compaction


class Conversation:
    """One session's messages as the items of a wire."""

    def __init__(self, items_of: Callable[[Message, Place], list[Json]], may_change: Callable[[Message], bool]) -> None:
        self._items_of, self._may_change = items_of, may_change
        self._start_over(None)

    def _start_over(self, terms: object) -> None:
        self._terms = terms
        self._settled: list[Message] = []
        self._encoded: list[msgspec.Raw] = []
        self._before: list[Json] = []

    def items(self, request: Request, options: Json) -> tuple[list[msgspec.Raw], list[Json]]:
        """The items that can no longer change, encoded, and then the rest."""
        messages = list(request.messages)
        terms = (request.carried, dict(options))  # all else that the encoding depends on
        goes_on = messages[: len(self._settled)] == self._settled and len(messages) >= len(self._settled) + _NEWEST
        if not goes_on or terms != self._terms:
            self._start_over(terms)
        before = self._before
        rest: list[Json] = []
        for position in range(len(self._settled), len(messages)):
            message = messages[position]
            items = self._items_of(message, Place(before, position < request.carried))
            before = items or before
            is_next_to_settle = position == len(self._settled) and position < len(messages) - _NEWEST
            if is_next_to_settle and not self._may_change(message):
                self._encoded += [msgspec.Raw(msgspec.json.encode(item)) for item in items]
                self._settled.append(message)
                self._before = before
            else:
                rest += items
        return self._encoded, rest

"""A session's models, and which of them has the next request."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from treadle.core.events import Briefed
from treadle.core.extension import Extension
from treadle.core.media import Kind
from treadle.core.messages import Json
from treadle.core.protocols import Model
from treadle.core.tool import Tool


class Outfit(Struct, frozen=True, kw_only=True):
    """What a model works with: the tools, hooks, prompt and limits that suit it."""

    model: Model
    tools: Mapping[str, Tool[Any]]  # that the model may call
    hooks: Sequence[Extension]  # that take part in its runs
    briefing: Briefed
    output_limit: int
    window: int
    request: Json  # the options that it is asked with
    remarks: Sequence[str]  # warnings about options that it lacks
    banned: tuple[str, ...] = ()  # tools that a rule or a role keeps from it


class Seat:
    """A model's place in the lineup. Its outfit is made only if it ever has to work."""

    def __init__(self, model: Model, window: int, takes: Sequence[Kind], outfit: Callable[[], Outfit]) -> None:
        self.model, self.window, self.takes = model, window, takes
        self._make = outfit
        self._outfit: Outfit | None = None

    @property
    def outfit(self) -> Outfit:
        self._outfit = self._outfit or self._make()
        return self._outfit


class Lineup:
    def __init__(
        self,
        main: Seat,
        fallbacks: Sequence[Seat] = (),
        *,
        small: Seat | None = None,
        large: Seat | None = None,
        media: Seat | None = None,
    ) -> None:
        self.main, self.fallbacks, self.small, self.large, self.media = main, fallbacks, small, large, media
        self.guests: list[Seat] = []  # models that a skill or the like has asked for, each for one run
        self.start_afresh()

    @property
    def models(self) -> list[Model]:
        seats = (self.main, *self.fallbacks, self.small, self.large, self.media, *self.guests)
        return [seat.model for seat in seats if seat]

    @property
    def guest_models(self) -> list[Model]:
        return [seat.model for seat in self.guests]

    def start_afresh(self) -> None:
        """An outage, or a task that is too hard, counts for one run."""
        self.at_work = self.main
        self.guest: Seat | None = None
        self.is_escalated = False
        self.failing: set[Seat] = set()

    def in_order(self, *, is_planning: bool) -> list[Seat]:
        """The seat whose model should work, then those that would stand in for it."""
        first = self.large if self.is_escalated or (is_planning and not self.guest) else self.guest
        seats = (first, self.main, *self.fallbacks)
        return [seat for seat in seats if seat and seat not in self.failing]

    @property
    def can_escalate(self) -> bool:
        return self.large is not None and self.large is not self.at_work and self.large not in self.failing

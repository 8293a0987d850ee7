"""Decides whether a key is for a question or for the message, so that none answers by accident."""

import time
from collections.abc import Callable

from treadle.frontends.terminal.inline.dialog import Dialog
from treadle.frontends.terminal.screen import GUARD_SECONDS


class Dialogs:
    """An unbidden question is shown at once, but takes keys only when the message is empty or the user turns to it."""

    def __init__(self, has_draft: Callable[[], bool], clock: Callable[[], float] = time.monotonic) -> None:
        self._has_draft, self._clock = has_draft, clock
        self._open: list[Dialog] = []
        self._focused: Dialog | None = None
        self._armed_at = 0.0

    @property
    def top(self) -> Dialog | None:
        return next((dialog for dialog in reversed(self._open) if not dialog.reply.done()), None)

    @property
    def focused(self) -> Dialog | None:
        top = self.top
        return top if top and (top is self._focused or not top.question.unbidden) else None

    @property
    def is_guarded(self) -> bool:
        return self.focused is not None and self.focused.question.unbidden and self._clock() < self._armed_at

    def add(self, dialog: Dialog) -> None:
        """One that the user has opened stays on top."""
        others = (one for one in self._open if not one.reply.done())
        self._open = sorted([*others, dialog], key=lambda one: not one.question.unbidden)

    def drawing(self) -> None:
        """The top one is about to be seen."""
        if self.top is not self._focused:
            self._focused = None if self._has_draft() else self.top
            self.guard()

    def turn_to_top(self) -> None:
        self._focused = self.top
        self.guard()

    def guard(self) -> None:
        self._armed_at = self._clock() + GUARD_SECONDS

    @property
    def covers_draft(self) -> bool:
        return bool(self.focused and self.focused.question.unbidden and self._has_draft())

    def step_back(self) -> None:
        self._focused = None

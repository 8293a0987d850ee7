"""The project's check: the command in the settings, or one that was detected and that the user confirms."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from treadle.core.context import Context
from treadle.core.errors import TreadleError, describe
from treadle.features.verify import VerifySettings

_YES, _NOT_NOW, _NEVER = _OPTIONS = ("Yes, always in this project", "Not in this session", "Never in this project")
_FOR_NOW = "Yes, in this session"
_TYPED = {
    **dict.fromkeys(("y", "yes", "ok", "okay", "sure", "always", "是", "是的", "好", "好的", "可以"), _YES),
    **dict.fromkeys(("", "n", "no", "skip", "否", "不", "不要", "不用"), _NOT_NOW),
    "never": _NEVER,
}
_MOST_QUESTIONS = 3


class Check(NamedTuple):
    command: str
    source: Literal["settings", "detected", "until"]


class Choice:
    def __init__(
        self, settings: Callable[[], VerifySettings], detect: Callable[[], str], store: Callable[[str, object], object]
    ) -> None:
        """`settings` has what another session has stored meanwhile."""
        self._settings, self._detect, self._store = settings, detect, store
        self._confirmed = ""
        self._is_declined = False

    @property
    def check(self) -> Check | None:
        if self._confirmed:
            return Check(self._confirmed, "detected")
        return Check(command, "settings") if (command := self._settings().command.strip()) else None

    @property
    def lack(self) -> str:
        """Why there is none, unless the user knows."""
        if self._is_declined or not self._settings().detect:
            return ""
        if command := self._detect():
            return f"To have `{command}` run, set verify.command."
        return "To have one run, set verify.command."

    async def offer(self, context: Context) -> None:
        """An answer in the user's own words is taken for a better command, which they then confirm."""
        if self.check or self._is_declined or not self._settings().detect or context.mode == "dontAsk":
            return
        command = self._detect()
        options = (_FOR_NOW, _NOT_NOW) if context.identity else _OPTIONS  # a stored answer would bind other users
        for _ in range(_MOST_QUESTIONS if command else 0):
            question = f"Run `{command}` to check the agent's changes before it finishes?"
            answer = await context.ask(question, options, own=True)
            if answer is None:
                return
            self._is_declined = True
            answer = _TYPED.get(answer.strip(" .!。！").lower(), answer.strip())
            if answer in (_YES, _FOR_NOW):
                self._confirmed = command
                self._remember("command", command, context)
            elif answer == _NEVER:
                self._remember("detect", False, context)
            if answer in (*_OPTIONS, _FOR_NOW):
                return
            command = answer

    def _remember(self, key: str, value: object, context: Context) -> None:
        try:
            if not context.identity:
                self._store(f"verify.{key}", value)
        except (TreadleError, OSError) as error:
            context.warn(f"The answer holds only for this session. {describe(error)}")

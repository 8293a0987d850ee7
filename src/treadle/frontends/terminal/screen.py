"""What the chat needs of a terminal, whether that can move its cursor or not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct
from rich.text import Text

from treadle.app.settings.keys import Settings
from treadle.frontends.terminal.drawing.text import Rows

if TYPE_CHECKING:
    from treadle.frontends.terminal.chat import Chat

GUARD_SECONDS = 0.4
"""A key that comes sooner after an unbidden question was on its way before anyone could have read it."""


def looks_like_command(text: str) -> bool:
    return text.startswith(("/", "!"))


def disarmed(text: str) -> str:
    """Pasted text that starts like a command must not be taken for one, now or from the history."""
    return f" {text}" if looks_like_command(text) else text


class Message(Struct, frozen=True):
    """What the user has entered. In the `draft`, each large paste is a short label."""

    text: str
    draft: str
    pictures: tuple[bytes, ...] = ()


class Choice(Struct, frozen=True):
    label: str | Text
    note: str = ""
    preview: Callable[[int], Rows] | None = None  # takes the width
    keywords: str = ""  # what a search finds besides


class Question(Struct, frozen=True):
    title: str
    choices: Sequence[Choice] = ()
    in_words: str = ""  # labels a field for an answer that is none of the choices
    searchable: bool = False
    multiple: bool = False
    secret: bool = False
    unbidden: bool = False  # it may appear while the user is typing something else
    start: int = 0
    quick: int = 0  # how many choices a digit picks with no Enter, if it could also start an answer in words
    yes_words: Sequence[str] = ()  # typed straight at the list, these pick the first choice
    about: Sequence[Text] = ()  # already written, and to be written again if the screen is cleared


Reply = int | list[int] | str | None
"""The place of a choice or of several, the words typed, or None for a question that was dismissed."""


def picked_or_typed(reply: Reply, values: Sequence[str]) -> str:
    """The value of the one choice, or the words typed in its place. Empty if the question was dismissed."""
    if isinstance(reply, int):
        return values[reply]
    return reply if isinstance(reply, str) else ""


def matches_query(query: str, choice: Choice) -> bool:
    text = f"{choice.label} {choice.note} {choice.keywords}".casefold()
    return all(word in text for word in query.casefold().split())


class Screen(Protocol):
    tip: str
    can_redraw: bool

    @property
    def width(self) -> int: ...

    def configure(self, settings: Settings) -> None: ...

    async def run(self, chat: "Chat") -> None:
        """Pass what is typed to the chat, until cancelled. The terminal is then as it was found."""

    def write(self, rows: Sequence[Text]) -> None:
        """Add rows to the scrollback, for good."""

    def refresh(self) -> None:
        """The chat's state has changed."""

    def offer(self, draft: str) -> None:
        """Give text back to the user to work on."""

    def ring(self) -> None: ...

    async def ask(self, question: Question) -> Reply: ...

    async def edit(self, text: str) -> str: ...


class Scrollback:
    """Writes finished rows, with a blank one between blocks."""

    def __init__(self, screen: Screen) -> None:
        self.last_kind = ""
        self._screen = screen
        self._held: Rows | None = None

    def add(self, rows: Rows, kind: Literal["step", "answer", "other"]) -> None:
        """Steps stand close together, and so do the rows of one answer."""
        if rows:
            write = self._screen.write if self._held is None else self._held.extend
            goes_on = kind == self.last_kind and kind != "other"
            write(rows if goes_on else [Text(), *rows])
            self.last_kind = kind

    @contextmanager
    def holding(self) -> Iterator[None]:
        """New rows wait, so that no other agent's work comes between a request and the question about it."""
        self._release()  # what a question that is being withdrawn has held
        self._held = own = list[Text]()
        try:
            yield
        finally:
            if self._held is own:
                self._release()

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            self._screen.write(held)

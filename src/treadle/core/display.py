"""How a result can be shown. The set is closed, so no front end needs to know a tool by name."""

from typing import Literal

from msgspec import Struct

from treadle.core.messages import Tagged


class Summary(Tagged, frozen=True):
    """One line."""

    text: str


class Diff(Tagged, frozen=True):
    """A change to one file, as the hunks of a unified diff."""

    path: str
    patch: str  # which may be cut
    added: int = 0
    removed: int = 0


class Printed(Tagged, frozen=True):
    """The end of a command's output, and why it counts as failed, if it does."""

    last_lines: str
    lines: int
    failure: str = ""


class Item(Struct, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "completed"]


class Checklist(Tagged, frozen=True):
    items: tuple[Item, ...]


class Table(Tagged, frozen=True):
    rows: tuple[tuple[str, ...], ...]
    heading: tuple[str, ...] = ()


Display = Summary | Diff | Printed | Checklist | Table

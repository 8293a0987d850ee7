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
    fate: str = ""  # "new" or "deleted", where the tool says so
    moved_from: str = ""

    @property
    def names(self) -> str:
        return f"{self.moved_from} → {self.path}" if self.moved_from else self.path

    @property
    def heading(self) -> str:
        return f"{self.names} ({self.fate})" if self.fate else self.names


class Diffs(Tagged, frozen=True):
    """One change to any number of files, each of which is shown under its name."""

    files: tuple[Diff, ...]

    @property
    def added(self) -> int:
        return sum(diff.added for diff in self.files)

    @property
    def removed(self) -> int:
        return sum(diff.removed for diff in self.files)

    @property
    def patch(self) -> str:
        return "\n".join(filter(None, (text for diff in self.files for text in (diff.heading, diff.patch))))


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
    remark: str = ""  # lines that sum it up


class Share(Struct, frozen=True):
    label: str
    amount: int
    parts: "tuple[Share, ...]" = ()  # the largest


class Shares(Tagged, frozen=True):
    """How a whole is taken up."""

    whole: int
    shares: tuple[Share, ...]
    remark: str = ""

    def as_table(self) -> Table:
        """With what is free. A part's label is indented."""
        free = Share("Free", max(self.whole - sum(share.amount for share in self.shares), 0))
        rows = []
        for share in (*self.shares, free):
            rows.append((share.label, f"{share.amount:,}", f"{share.amount / self.whole:.1%}"))
            rows += ((f"  {part.label}", f"{part.amount:,}", "") for part in share.parts)
        return Table(tuple(rows))


Display = Summary | Diff | Diffs | Printed | Checklist | Table | Shares


def diffs_in(display: Display | None) -> tuple[Diff, ...]:
    if isinstance(display, Diffs):
        return display.files
    return (display,) if isinstance(display, Diff) else ()

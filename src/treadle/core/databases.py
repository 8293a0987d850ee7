"""What the Sql tool needs from a database."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Literal, Protocol

from msgspec import Struct

from treadle.core.effects import Access
from treadle.core.errors import ToolError

Dialect = Literal["sqlite", "postgres", "mysql"]
TITLES: dict[Dialect, str] = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mysql": "MySQL"}
Row = tuple[str | None, ...]

LONGEST_CELL = 20_000
"""A longer cell is cut to one character more than this, which shows that it was cut."""


class QueryError(ToolError):
    """The message may quote stored values. The `outline` never does."""

    def __init__(self, message: str, outline: str, *, is_about_schema: bool = False) -> None:
        super().__init__(message)
        self.outline, self.is_about_schema = outline, is_about_schema


class StoppedError(ToolError):
    """The time ran out, or the user interrupted."""


class Outcome(Struct, frozen=True):
    """What one statement has returned."""

    names: Sequence[str] = ()
    rows: Sequence[Row] = ()
    has_more: bool = False
    changed: int = 0  # rows, if the statement writes


class Column(Struct, frozen=True):
    name: str
    type: str = ""
    comment: str = ""
    formula: str = ""  # of a generated column
    is_key: bool = False
    is_hidden: bool = False  # from `*`
    choices: Sequence[str] = ()  # of an enum whose type does not spell them out


class Relation(Struct, frozen=True):
    """A table or a view."""

    schema: str
    name: str
    columns: Sequence[Column]
    query: str | None = None  # of a view; empty if the account may not see it
    is_in_path: bool = True  # whether its name alone finds it
    is_system: bool = False
    is_opaque: bool = False  # whether it holds other tables' values under names of its own
    can_roll_back: bool = True
    parents: Sequence[str] = ()  # of a partition
    triggers: Sequence[str] = ()
    cascades: Sequence[str] = ()  # the tables that its changes spread to
    comment: str = ""


class Routine(Struct, frozen=True):
    """A function or a procedure."""

    name: str
    source: str | None = None  # None if it is compiled; empty if the account may not see it
    has_effects: bool = False  # whether it is compiled, and the database does not vouch for it
    returns_rows: bool = False


Kind = Literal[
    "schema", "extension", "type", "sequence", "routine", "table", "column", "options",
    "constraint", "index", "reference", "view", "trigger", "comment",
]  # fmt: skip
"""The kinds of `Part`, in the order in which they can be made."""


class Part(Struct, frozen=True):
    """A piece of a schema, with the statements that make and remove it. One that is empty does not exist."""

    kind: Kind
    name: str
    create: str
    drop: str = ""
    restore: str = ""  # from any other form of it
    table: str = ""  # that it belongs to
    is_inline: bool = False  # whether making the table makes it too
    schema: str = ""


class Connection(Protocol):
    """For one call. All but `cancel` block, and belong to one thread."""

    dialect: Dialect

    def begin(self, access: Access) -> None:
        """Connect, and start a transaction. The database itself holds a "read" to reading."""

    def run(self, statement: str, most_rows: int = 0) -> Outcome: ...

    def relations(self, names: Collection[str] | None = None) -> list[Relation]:
        """The tables and views with these lower-case names, in any schema. With None, all of the user's own."""

    def routines(self, names: Collection[str]) -> list[Routine]: ...

    def parts(self, names: Collection[str]) -> list[Part]:
        """At least those that statements with these names in them could change."""

    def rehearsal(self, names: Collection[str]) -> AbstractContextManager[bool]:
        """A block in which changes to the schema do not last. It yields False if that cannot be arranged."""

    def check(self) -> None:
        """Raise for what a commit would refuse."""

    def commit(self) -> None: ...

    def roll_back(self) -> bool:
        """Whether every change was taken back."""

    def risks(self) -> list[str]:
        """Rights of the account that go beyond its data."""

    def cancel(self) -> None:
        """Stop the statement that is running, on the server, and refuse any other."""

    def close(self) -> None: ...

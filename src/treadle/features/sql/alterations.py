"""What a change to the schema renames, and what it does that a rollback script cannot take back."""

from collections.abc import Iterator

from msgspec import Struct

from treadle.features.sql.requests import WRITES, object_of, verb_of
from treadle.features.sql.statements import Tokens

_NOT_COLUMNS = ("CONSTRAINT", "INDEX", "KEY", "PRIMARY", "FOREIGN", "UNIQUE", "CHECK", "FULLTEXT", "SPATIAL", "EXCLUDE")
# Settings of a table that no `Part` holds.
_UNTRACKED = frozenset(
    """OWNER ENABLE DISABLE FORCE PARTITION PARTITIONING INHERIT INHERITS REPLICA STORAGE STATISTICS TABLESPACE
    LOGGED CLUSTER COMPRESSION RESTART SCHEMA""".split()  # noqa: SIM905
)


class Action(Struct, frozen=True):
    """One of those in an ALTER TABLE."""

    verb: str
    column: Tokens  # empty if it is not about one
    rest: Tokens


class Rename(Struct, frozen=True):
    table: Tokens  # by its name at the time
    old: Tokens
    new: Tokens
    is_of_table: bool = False

    @property
    def undoing(self) -> str:
        if not self.is_of_table:
            return f"ALTER TABLE {self.table} RENAME COLUMN {self.new} TO {self.old}"
        schema = self.old.part(0, -1) if len(self.new) == 1 else ""
        return f"ALTER TABLE {schema}{self.new} RENAME TO {self.old if self.new[1:] else self.old.part(-1)}"


def tables_of(statement: Tokens) -> list[Tokens]:
    """The names of those that it makes, alters, empties or drops."""
    noun, rest = object_of(statement)
    if noun != "TABLE" or verb_of(statement) in WRITES:
        return []
    return [item.split_name()[0] for item in (rest.items() if statement.key(0) in ("DROP", "TRUNCATE") else [rest])]


def actions_of(statement: Tokens) -> Iterator[Action]:
    if statement.key(0) != "ALTER" or not tables_of(statement):
        return
    for item in object_of(statement)[1].split_name()[1].items():
        verb, rest = item.key(0), item.part(1).without("COLUMN", "IF", "NOT", "EXISTS")
        is_about_a_column = verb in ("ADD", "DROP", "ALTER", "MODIFY", "CHANGE", "RENAME")
        if is_about_a_column and rest.key(0) not in (*_NOT_COLUMNS, "TO", "AS", "PARTITION"):
            yield Action(verb, rest.part(0, 1), rest.part(1))
        else:
            yield Action(verb, Tokens(), rest)


def renames_in(statement: Tokens) -> Iterator[Rename]:
    if statement.key(0) == "RENAME":
        for item in object_of(statement)[1].items():
            old, rest = item.split_name()
            yield Rename(old, old, rest.part(1), is_of_table=True)
    for action in actions_of(statement):
        table = tables_of(statement)[0]
        if action.verb == "CHANGE" or (action.verb == "RENAME" and action.rest.key(0) == "TO" and action.column):
            new = action.rest.without("TO").part(0, 1)
            if new.last_name != action.column.last_name:
                yield Rename(table, action.column, new)
        elif action.verb == "RENAME" and (action.column or action.rest.key(0) in ("TO", "AS")):
            new = Tokens((*action.column, *action.rest)).without("TO", "AS")
            yield Rename(table, table, new, is_of_table=True)


def losses_in(statement: Tokens) -> Iterator[str]:
    """Sentences about what running the rollback script would not put right."""
    verb, (noun, rest) = verb_of(statement), object_of(statement)
    tables = ", ".join(table.last_name for table in tables_of(statement))
    if verb in WRITES:
        yield f"A rollback would not take back the migration's {verb}."
    elif tables and (verb in ("DROP", "TRUNCATE") or statement.key(1) == "OR"):
        yield f"A rollback would not restore the rows of {tables}."
    elif verb == "DROP" and noun in ("SCHEMA", "SEQUENCE", "EXTENSION", "TYPE"):
        yield f"A rollback would not restore the data in {rest.without('CASCADE').split_name()[0].last_name}."
    if verb in ("DROP", "TRUNCATE") and statement.has("CASCADE"):
        yield "CASCADE reaches whatever depends on it, and a rollback would not restore that data either."
    is_untracked = verb == "ALTER" and noun not in ("TABLE", "VIEW") and not rest.has("RENAME")
    for action in actions_of(statement):
        column = f"{tables}.{action.column.last_name}"
        if action.verb == "DROP" and action.column:
            yield f"A rollback would not restore the values of {column}."
        elif action.verb in ("MODIFY", "CHANGE") or (action.verb == "ALTER" and action.rest.has("TYPE")):
            yield f"A rollback would not restore values of {column} that the new type rounds or cuts."
        elif action.verb == "CONVERT" or (action.verb in ("DROP", "TRUNCATE") and action.rest.key(0) == "PARTITION"):
            yield f"A rollback would not restore the rows of {tables}."
        starts = {action.verb, action.rest.key(0), action.rest.key(1) if action.rest.key(0) == "SET" else ""}
        is_untracked |= bool(starts & _UNTRACKED) or action.verb in ("SET", "RESET", "NO", "AUTO_INCREMENT")
    if is_untracked or (verb == "COMMENT" and statement.key(2) not in ("TABLE", "COLUMN")):
        yield f"The rollback script may not cover `{statement.part(0, 8)}`."

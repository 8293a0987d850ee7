"""What MySQL says about its own schema."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from treadle.core.databases import Column, Kind, Part, Relation, Routine

Ask = Callable[..., list[Any]]

_SYSTEM: tuple[str, ...] = ("information_schema", "performance_schema", "mysql", "sys")
_NAME = r"`(?:[^`]|``)+`"
# The lines of SHOW CREATE TABLE: how each starts, and how it is dropped.
_LINES: tuple[tuple[Kind, str, str], ...] = (
    ("column", f"({_NAME})", "COLUMN {}"),
    ("constraint", "(PRIMARY) KEY", "PRIMARY KEY"),
    ("index", rf"(?:\w+ )?KEY ({_NAME})", "INDEX {}"),
    ("reference", f"CONSTRAINT ({_NAME}) FOREIGN", "FOREIGN KEY {}"),
    ("constraint", f"CONSTRAINT ({_NAME})", "CONSTRAINT {}"),
)


def relations(ask: Ask, names: Collection[str] | None) -> list[Relation]:
    if names is None:
        chosen, values = "(table_schema = database() OR database() IS NULL AND table_schema NOT IN %s)", _SYSTEM
    else:
        chosen, values = "lower(table_name) IN %s", ("", *names)
    tables = ask(
        f"""SELECT table_schema, table_name, table_type, table_schema = database(), transactions, table_comment
        FROM information_schema.tables LEFT JOIN information_schema.engines USING (engine) WHERE {chosen}
        ORDER BY 1, 2""",
        values,
    )
    triggers, cascades = (_triggers(ask), _references(ask)) if tables and names else ([], [])
    return [
        Relation(
            schema,
            name,
            _columns(ask, schema, name),
            query=_view_query(ask, schema, name) if kind == "VIEW" and schema not in _SYSTEM else None,
            is_in_path=is_here == "1",
            is_system=schema in _SYSTEM,
            is_opaque=schema in _SYSTEM[1:],
            can_roll_back=transactions != "NO",
            triggers=[trigger for table, trigger in triggers if (table, is_here) == (name, "1")],
            cascades=[child for parent, child, spreads in cascades if (parent, spreads, is_here) == (name, "1", "1")],
            comment="" if kind == "VIEW" else comment or "",
        )
        for schema, name, kind, is_here, transactions, comment in tables
    ]


def routines(ask: Ask, names: Collection[str]) -> list[Routine]:
    query = "SELECT routine_name, routine_definition FROM information_schema.routines WHERE lower(routine_name) IN %s"
    return [Routine(name, source or "") for name, source in ask(query, ("", *names))]


def parts(ask: Ask, names: Collection[str], also: Collection[str]) -> list[Part]:
    """The tables and views that are named, those that refer to them, and those that any of these need."""
    stored = dict(ask("SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = database()"))
    children = [child for parent, child, _ in _references(ask) if parent.lower() in names]
    waiting = [name for name in sorted(stored) if name.lower() in names or name in children or name in also]
    found: list[Part] = []
    for name in waiting:  # it grows
        create = _portable(ask(f"SHOW CREATE TABLE {_quoted(name)}")[0][1])
        kind: Kind = "view" if stored[name] == "VIEW" else "table"
        alone = re.sub(rf",\n  CONSTRAINT {_NAME} FOREIGN KEY .*?(?=,?\n)", "", create)  # so that any order works
        found.append(Part(kind, name, alone, f"DROP {kind.upper()} IF EXISTS {_quoted(name)}", table=name))
        found += _parts_of(name, create) if kind == "table" else ()
        needed = re.findall(f"{'' if kind == 'view' else 'REFERENCES '}({_NAME})", create)
        waiting += (one for one in dict.fromkeys(map(_unquoted, needed)) if one in stored and one not in waiting)
    programs = ask(
        """SELECT routine_type, routine_name, '' FROM information_schema.routines
        WHERE routine_schema = database() AND lower(routine_name) IN %s
        UNION ALL SELECT 'TRIGGER', trigger_name, event_object_table FROM information_schema.triggers
        WHERE trigger_schema = database()""",
        ("", *names),
    )
    for noun, name, table in programs:
        if name.lower() in names or table in waiting:
            create = _portable(ask(f"SHOW CREATE {noun} {_quoted(name)}")[0][2] or "")
            drop = f"DROP {noun} IF EXISTS {_quoted(name)}"
            found.append(Part("trigger" if table else "routine", name, create, drop, table=table))
    return found


def _columns(ask: Ask, schema: str, table: str) -> list[Column]:
    rows = ask(
        """SELECT column_name, column_type, column_comment, generation_expression, column_key, extra
        FROM information_schema.columns WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position""",
        schema,
        table,
    )
    return [
        Column(name, type_, comment, formula or "", key == "PRI", "INVISIBLE" in (extra or ""))
        for name, type_, comment, formula, key, extra in rows
    ]


def _view_query(ask: Ask, schema: str, name: str) -> str:
    query = "SELECT view_definition FROM information_schema.views WHERE table_schema = %s AND table_name = %s"
    return next((text or "" for (text,) in ask(query, schema, name)), "")


def _references(ask: Ask) -> list[Any]:
    """The parent, the child, and whether a change cascades."""
    return ask(
        """SELECT referenced_table_name, table_name, concat(update_rule, delete_rule) REGEXP 'CASCADE|SET'
        FROM information_schema.referential_constraints WHERE constraint_schema = database()"""
    )


def _triggers(ask: Ask) -> list[Any]:
    return ask(
        "SELECT event_object_table, trigger_name FROM information_schema.triggers WHERE trigger_schema = database()"
    )


def _parts_of(table: str, create: str) -> Iterator[Part]:
    alter = f"ALTER TABLE {_quoted(table)}"
    for line in (line.strip().removesuffix(",") for line in create.split("\n")[1:]):
        if line.startswith(")"):
            options = alter + line[1:] + ("" if "COMMENT=" in line else " COMMENT=''")
            yield Part("options", table, options, restore=options, table=table, is_inline=True)
        for kind, start, dropped in _LINES:
            if found := re.match(start, line):
                add, drop = f"{alter} ADD {line}", f"{alter} DROP {dropped.format(found[1])}"
                restore = f"{alter} MODIFY {line}" if kind == "column" else ""
                yield Part(kind, _unquoted(found[1]), add, drop, restore, table, is_inline=kind != "reference")
                break


def _portable(create: str) -> str:
    """Without the account's name, and the counter that each new row moves."""
    return re.sub(rf" DEFINER={_NAME}(@{_NAME})?| AUTO_INCREMENT=\d+", "", create, count=1)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _unquoted(name: str) -> str:
    return name.removeprefix("`").removesuffix("`").replace("``", "`")

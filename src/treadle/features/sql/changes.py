"""Takes a write apart into queries, which can be followed and run without changing anything."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from treadle.core.databases import Dialect
from treadle.core.errors import ToolError
from treadle.features.sql.requests import QUERIES, start_of_body
from treadle.features.sql.statements import Tokens

ROWS_IN_SAMPLE = 5

_MODIFIERS = ("OR", "ROLLBACK", "ABORT", "REPLACE", "FAIL", "IGNORE", "LOW_PRIORITY", "HIGH_PRIORITY", "QUICK")
_ENDINGS = ("WHERE", "RETURNING", "ORDER", "LIMIT")


class Flow(Struct, frozen=True):
    """The result of a query goes into columns: these, by their names or places, or else all in their order."""

    query: str
    columns: Sequence[str | int] = ()


class Change(Struct, frozen=True):
    verb: str  # insert, update or delete
    tables: Tokens
    rows: str = ""  # a query with a row for each that is touched
    number: int | None = None  # of those, if the statement spells them out
    samples: Sequence[str] = ()  # queries that show those rows, the best first
    flows: Sequence[Flow] = ()
    columns: Sequence[str] = ()  # that an insert lists
    values: Sequence[Sequence[str]] = ()  # its first rows
    returning: str = ""  # a query in the shape of what it returns
    may_overwrite: bool = False
    written: frozenset[str] = frozenset()  # which of the tables in a MySQL join, as it calls them; "" for one unnamed

    @property
    def is_a_join(self) -> bool:
        return self.tables.has(",", "JOIN", "STRAIGHT_JOIN")


def change_of(statement: Tokens, dialect: Dialect) -> Change:
    start = start_of_body(statement)
    prefix, verb = f"{statement.part(0, start)} ", statement.key(start)
    body = statement.part(start + 1).without(*_MODIFIERS)
    at = body.find("RETURNING")
    end = body.find("ORDER", "LIMIT", start=at)
    returning = body.part(at + 1, end)
    body = Tokens((*body[:at], *body[end:]))
    if verb in ("INSERT", "REPLACE"):
        replaces = "REPLACE" in statement.part(start, start + 3).keywords()
        return _insert(prefix, body.without("INTO"), returning, replaces=replaces)
    return _update(prefix, body, returning) if verb == "UPDATE" else _delete(prefix, body, returning, dialect)


def _update(prefix: str, body: Tokens, returning: Tokens) -> Change:
    at = body.find("SET")
    tables, rest = body.part(0, at), body.part(at + 1)
    end = rest.find(*_ENDINGS)
    joined = rest.find("FROM")
    while rest.key(joined - 1) == "DISTINCT":
        joined = rest.find("FROM", start=joined + 1)
    others, ending = rest.part(joined + 1, end), rest.part(end)
    assignments, sources = _assignments(rest.part(0, min(joined, end))), _listed(tables, others)
    chosen = _chosen(tables, others, ending)
    plain = [(names[0], value) for names, value in assignments if len(names) == 1 and value.key(0) != "DEFAULT"]
    new = "".join(f", {value} AS {_label(f'new {name}')}" for name, value in plain)
    return Change(
        "update",
        tables,
        f"{prefix}SELECT 1 FROM {chosen}",
        written=frozenset(item.split_name()[0].part(0, -2).last_name for item in rest.part(0, end).items()),
        samples=[f"{prefix}SELECT *{new} FROM {sources} {ending}", f"{prefix}SELECT * FROM {chosen}"],
        flows=list(_flows(prefix, assignments, sources)),
        returning=_returning(prefix, returning, sources),
    )


def _delete(prefix: str, body: Tokens, returning: Tokens, dialect: Dialect) -> Change:
    rest = body.part(body.find("FROM") + 1)
    end, using = rest.find(*_ENDINGS), rest.find("USING")
    using = end if rest.find("JOIN") < using else min(using, end)
    tables, others = rest.part(0, using), rest.part(using + 1, end)
    written = body.part(0, body.find("FROM"))
    if dialect == "mysql" and others:  # it lists the target a second time
        written, tables, others = tables, others, Tokens()
    chosen = _chosen(tables, others, rest.part(end))
    return Change(
        "delete",
        tables,
        f"{prefix}SELECT 1 FROM {chosen}",
        written=frozenset(written.names),
        samples=[f"{prefix}SELECT * FROM {chosen}"],
        returning=_returning(prefix, returning, _listed(tables, others)),
    )


def _insert(prefix: str, body: Tokens, returning: Tokens, *, replaces: bool) -> Change:
    table, rest = body.split_name()
    target, rest = (f"{table} {rest.part(0, 2)}", rest.part(2)) if rest.key(0) == "AS" else (str(table), rest)
    listed, rest = split_columns(rest)
    at = rest.find("ON")
    while at < len(rest) and rest.key(at + 1) not in ("CONFLICT", "DUPLICATE"):
        at = rest.find("ON", start=at + 1)
    source, upsert = rest.part(0, at).without("OVERRIDING", "SYSTEM", "USER", "VALUE"), rest.part(at)
    columns, rows = _spelt_out(source, [item.split_name()[0].last_name for item in listed.items()])
    sources, query = f"{target}, {table} AS excluded", ""
    if rows:
        cells = {(str(cell), place) for row in rows for place, cell in enumerate(row) if "(" in cell.keywords()}
        flows = [Flow(f"{prefix}SELECT {cell}", columns[place : place + 1] or [place]) for cell, place in cells]
    else:
        query = f"{prefix}SELECT * FROM ({source}) AS new_rows" if prefix.strip() else str(source)
        flows = [Flow(query, columns)]
        if upsert.key(1) == "DUPLICATE":  # MySQL's assignments also see the query's tables
            sources = _listed(sources, _tables_of(source))
    return Change(
        "insert",
        table,
        rows=query,
        number=len(rows) or None,
        samples=[query] if query else [],
        flows=[*flows, *_upsert_flows(prefix, upsert, sources)],
        columns=columns,
        values=[list(map(str, row)) for row in rows[:ROWS_IN_SAMPLE]],
        returning=_returning(prefix, returning, target),
        may_overwrite=replaces or upsert.has("UPDATE"),
    )


def split_columns(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """The list in brackets that they start with, unless that is a query, and the rest."""
    is_list = tokens.key(0) == "(" and tokens.without("(").key(0) not in (*QUERIES, "WITH")
    return tokens.split_brackets() if is_list else (Tokens(), tokens)


def _spelt_out(source: Tokens, columns: list[str]) -> tuple[list[str], list[list[Tokens]]]:
    """An insert's columns and rows. It has no rows if a query gives them."""
    if source.key(0) == "SET":
        assignments = _assignments(source.part(1))
        return [names[0] for names, _ in assignments], [[value for _, value in assignments]]
    if source.key(0) == "DEFAULT":
        return columns, [[]]
    rows = source.without("VALUES")
    is_query = source.has("UNION", "INTERSECT", "EXCEPT") or (source.key(0) != "VALUES" and not split_columns(rows)[0])
    return columns, [] if is_query else [row.without("ROW").split_brackets()[0].items() for row in rows.items()]


def _tables_of(query: Tokens) -> Tokens:
    while query.key(0) == "(":
        query = query.split_brackets()[0]
    start = query.find("FROM", "TABLE") + 1
    return query.part(start, query.find("WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", start=start))


def _upsert_flows(prefix: str, upsert: Tokens, sources: str) -> Iterator[Flow]:
    while upsert.has("UPDATE"):
        upsert = upsert.part(upsert.find("UPDATE") + 1).without("SET")
        yield from _flows(prefix, _assignments(upsert.part(0, upsert.find("WHERE", "ON"))), sources)


def _assignments(clause: Tokens) -> list[tuple[list[str], Tokens]]:
    found = []
    for item in clause.items():
        at = item.find("=")
        left, value = item.part(0, at), item.part(at + 1)
        if not (left and value):
            raise ToolError(f"`{item}` is not like column = value.")
        targets = left.split_brackets()[0].items() if left.key(0) == "(" else [left]
        found.append(([target.split_name()[0].last_name for target in targets], value))
    return found


def _flows(prefix: str, assignments: Sequence[tuple[list[str], Tokens]], sources: str) -> Iterator[Flow]:
    for names, value in assignments:
        cells = value.without("ROW").split_brackets()[0].items() if names[1:] else []
        if len(cells) != len(names) or "SELECT" in value.keywords():
            cells = [value] * len(names)
        for name, cell in zip(names, cells, strict=True):
            if cell.key(0) != "DEFAULT":
                yield Flow(f"{prefix}SELECT {cell} FROM {sources}", [name])


def _chosen(tables: Tokens, others: Tokens, ending: Tokens) -> str:
    """What follows FROM, in a query for the rows that it touches."""
    return f"{tables} WHERE EXISTS (SELECT 1 FROM {others} {ending})" if others else f"{tables} {ending}"


def _listed(tables: Tokens | str, others: Tokens) -> str:
    return f"{tables}, {others}" if others else str(tables)


def _returning(prefix: str, items: Tokens, sources: str) -> str:
    return f"{prefix}SELECT {items} FROM {sources}" if items else ""


def _label(text: str) -> str:
    return '"' + text.replace('"', "").replace("\\", "") + '"'

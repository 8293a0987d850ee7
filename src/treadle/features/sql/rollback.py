"""Writes the script that takes a schema back, from what it was and what it has become."""

import re
from collections.abc import Sequence
from typing import get_args

from treadle.core.databases import Kind, Part
from treadle.features.sql.alterations import Rename

Key = tuple[Kind, str, str, str]

_ORDER: tuple[Kind, ...] = get_args(Kind)


def script_back(before: Sequence[Part], after: Sequence[Part], renames: Sequence[Rename]) -> list[str]:
    """Drop what is new, undo the renames, and make what is gone. So each statement meets the names that it knows."""
    renames = _lasting(renames, before, after)
    old = {_key(part): part for part in before}
    origins = _origins(before, after, renames)
    new = {key: part for part, key in origins.items()}
    changed = {key for key in old.keys() & new.keys() if _differ(old[key], new[key], renames)}
    remade = {key for key in changed if not old[key].restore and old[key].kind != "column"}  # it holds data
    added = [part for part in after if origins.get(part) not in old or origins[part] in remade]
    missing = [old[key] for key in old if key not in new or key in changed]
    drops = [part.drop for part in reversed(_in_order(added)) if not _goes_with_its_table(part, added)]
    makes = [
        part.restore if _key(part) in changed - remade else part.create
        for part in _in_order(missing)
        if not (part.is_inline and _has_table(missing, part))
    ]
    return list(filter(None, [*drops, *(rename.undoing for rename in reversed(renames)), *makes]))


def differences(before: Sequence[Part], after: Sequence[Part]) -> list[str]:
    """The names of the parts that are not as they were. The order of columns does not count."""
    old, new = ({_key(part): part for part in parts} for parts in (before, after))
    keys = (key for key in old | new if key not in old or key not in new or _differ(old[key], new[key], ()))
    return [name if table in ("", name) else f"{table}.{name}".rstrip(".") for _, _, table, name in keys]


def _lasting(renames: Sequence[Rename], before: Sequence[Part], after: Sequence[Part]) -> list[Rename]:
    """Without those of things that the migration has made or dropped, as when it rebuilds a table."""
    old, new = ({(part.table.lower(), part.name.lower()) for part in parts} for parts in (before, after))
    kept: list[Rename] = []
    for rename in renames:
        if _original(*_subject(rename), kept) in old:
            kept.append(rename)
    originals = {original for names in new if (original := _original(*names, kept)) != names}
    return [rename for place, rename in enumerate(kept) if _original(*_subject(rename), kept[:place]) in originals]


def _origins(before: Sequence[Part], after: Sequence[Part], renames: Sequence[Rename]) -> dict[Part, Key]:
    """The key that each part had before the renames. One that has taken a name which they freed had none."""
    origins: dict[Part, Key] = {}
    for schema in {part.schema for part in after}:  # another may have tables of the same names
        old, new = ([part for part in parts if part.schema == schema] for parts in (before, after))
        local = _lasting(renames, old, new) if old != new else []
        origins |= {part: _key(part, local) for part in new}
    freed = {key for part, key in origins.items() if key != _key(part)}
    successors = [part for part, key in origins.items() if key == _key(part) and key in freed]
    return {part: key for part, key in origins.items() if part not in successors and not _has_table(successors, part)}


def _subject(rename: Rename) -> tuple[str, str]:
    return rename.table.last_name.lower(), rename.old.last_name.lower()


def _key(part: Part, renames: Sequence[Rename] = ()) -> Key:
    is_renamed_itself = part.kind in ("table", "column", "options", "comment", "view")
    table, name = _original(part.table.lower(), part.name.lower(), renames)
    return part.kind, part.schema, table, name if is_renamed_itself else part.name.lower()


def _original(table: str, name: str, renames: Sequence[Rename]) -> tuple[str, str]:
    for rename in reversed(renames):
        old, new = rename.old.last_name.lower(), rename.new.last_name.lower()
        if rename.is_of_table and table == new:
            table, name = old, old if name == new else name
        elif not rename.is_of_table and (table, name) == (rename.table.last_name.lower(), new):
            name = old
    return table, name


def _differ(old: Part, new: Part, renames: Sequence[Rename]) -> bool:
    """A table is its columns and constraints, which are compared one by one."""
    if old.kind == "table" or old.create == new.create:
        return False
    words = _words(new.create)
    for rename in reversed(renames):
        was, is_now = rename.old.last_name.lower(), rename.new.last_name.lower()
        words = [was if word == is_now else word for word in words]
    return _words(old.create) not in (words, _words(new.create))


def _words(statement: str) -> list[str]:
    """Without the quotes and the case of names, which SQLite changes as it renames."""
    words = re.findall(r"""'[^']*'|\w+|[^\s"`\[\]]""", statement)
    return [word if word.startswith("'") else word.lower() for word in words]


def _in_order(parts: Sequence[Part]) -> list[Part]:
    views = {part.name.lower(): set(_words(part.create)) for part in parts if part.kind == "view"}
    depths = dict.fromkeys(views, 0)
    for _ in views:  # one comes after those that it names
        for name, words in views.items():
            depths[name] = max((depths[other] + 1 for other in words & views.keys() - {name}), default=0)
    return sorted(parts, key=lambda part: (_ORDER.index(part.kind), depths.get(part.name.lower(), 0)))


def _goes_with_its_table(part: Part, dropped: Sequence[Part]) -> bool:
    return part.kind not in ("table", "reference") and _has_table(dropped, part)


def _has_table(parts: Sequence[Part], part: Part) -> bool:
    return any((one.kind, one.schema, one.name) == ("table", part.schema, part.table) for one in parts)

"""What a database's tables, views and functions may give away."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Generic, TypeVar

from treadle.core.databases import Column, Connection, Relation, Routine
from treadle.core.errors import ToolError
from treadle.features.sql.lineage import Tracer
from treadle.features.sql.parsing import UntraceableError
from treadle.features.sql.sensitivity import Sensitivity, folded
from treadle.features.sql.shapes import UNKNOWN, Field, Shape, Taint, any_of
from treadle.features.sql.statements import Tokens, called_names, statements_in

Named = TypeVar("Named", Relation, Routine)

_ROW_IDS = ("rowid", "oid", "_rowid_", "_rowid")
# These run a query from a string, read files or pages, or act on the server.
_BANNED = re.compile(
    r"\w+_to_xml\w*|ts_(stat|rewrite)|dblink\w*|crosstab\d?|connectby|xpath_table|current_setting|pg_show_all_\w+"
    r"|pg_stat_get_\w*(activity|receiver)|pg_stat_statements|pg_(read|ls|stat)_(\w*file|\w*dir)|lo_\w+|set_config"
    r"|load_(file|extension)|sys_(exec|eval|get|set)|(get|release)_lock|(keyring|spider|group_replication)_\w+"
    r"|asynchronous_connection_\w+|(version_tokens|audit_log)_\w+|(read|write)file|fts3_tokenizer"
)
# PostgreSQL does not vouch for these, but they only look.
_HARMLESS = re.compile(
    r"random\w*|gen_(random_\w+|salt)|uuid\w+|clock_timestamp|timeofday|pg_sleep\w*|pg_\w+_size|pg_partition_\w+"
    r"|pg_(is_in_recovery|blocking_pids|current_wal_\w+|last_\w+)|array_(shuffle|sample)|currval|lastval"
)
_FOR_WRITES = ("nextval",)
_RUNS_A_STRING = {"execute", "prepare"}


class _Index(Generic[Named]):
    """Asks the database about each name once."""

    def __init__(self, fetch: Callable[[Collection[str]], list[Named]]) -> None:
        self._fetch: Callable[[Collection[str]], list[Named]] = fetch
        self._asked: set[str] = set()
        self._known: dict[str, list[Named]] = defaultdict(list)

    def get(self, names: Collection[str]) -> list[Named]:
        if new := {spelling for name in names for spelling in _spellings(name)} - self._asked:
            self.add(self._fetch(new))
            self._asked |= new
        return [one for name in sorted(set(map(folded, names))) for one in self._known.get(name, ())]

    def add(self, found: Iterable[Named]) -> None:
        for one in found:
            if one not in self._known[folded(one.name)]:
                self._known[folded(one.name)].append(one)


class Catalog:
    """Implements `lineage.Facts`. It holds until the schema changes."""

    def __init__(self, connection: Connection, sensitivity: Sensitivity) -> None:
        self.dialect, self.sensitivity = connection.dialect, sensitivity
        self.has_met_secrets = False  # whether anything that was traced works with one
        self._relations, self._routines = _Index(connection.relations), _Index(connection.routines)
        self._shapes: dict[tuple[str, str], Shape] = {}
        self._leaks: dict[Routine, bool] = {}

    def relations(self, schema: str, name: str) -> list[Relation]:
        found = self._relations.get([name])
        return [one for one in found if (folded(one.schema) == folded(schema) if schema else one.is_in_path)]

    def learn(self, relations: Sequence[Relation]) -> None:
        self._relations.add(relations)

    def named_in(self, tokens: Tokens) -> list[Relation]:
        return self._relations.get(self._words(tokens))

    def trace(self, query: Tokens, *, refuses_probes: bool = False) -> Shape:
        """Syntax that the parser lacks is no obstacle where no secret is within reach."""
        self.named_in(query)  # one question for them all
        tracer = Tracer(self, refuses_probes=refuses_probes)
        try:
            return tracer.trace(query)
        except UntraceableError:
            if self._reach_secrets(self._words(query)):
                raise
            return Shape((Field(None, Taint.CLEAR),), is_exact=False)
        finally:
            self.has_met_secrets |= tracer.has_met_secrets

    def refuse_calls(self, statement: Tokens, *, writes: bool = False) -> None:
        names = [name for name in called_names(statement, self.dialect) if not self.sensitivity.trusts(name)]
        if banned := sorted(self._banned(names).difference(_FOR_WRITES if writes else ())):
            reason = "it can reach beyond the tables, or change something"
            hint = " Use SHOW with the setting's name." if banned[0] == "current_setting" else ""
            raise ToolError(f"The function {banned[0]} is not run: {reason}.{hint}")

    def shapes_of(self, schema: str, name: str) -> list[Shape]:
        if (self.dialect, schema, name.lower()) == ("mysql", "", "dual"):
            return [Shape(), *map(self.shape_of, self.relations(schema, name))]
        return [self.shape_of(relation) for relation in self.relations(schema, name)]

    def shape_of(self, relation: Relation) -> Shape:
        if (key := (relation.schema, relation.name)) not in self._shapes:
            self._shapes[key] = UNKNOWN  # for a view that leads back to itself
            self._shapes[key] = self._shape(relation)
        return self._shapes[key]

    def may_return_secrets(self, function: str) -> bool:
        if self.sensitivity.trusts(function):
            return False
        return bool(self._banned([function]).difference(_FOR_WRITES)) or any(
            map(self._may_leak, self._routines.get([function]))
        )

    def returns_rows(self, function: str) -> bool:
        return any(routine.returns_rows for routine in self._routines.get([function]))

    def _words(self, tokens: Tokens) -> set[str]:
        strings = (token.name for token in tokens if token.kind == "string" and self.dialect == "sqlite")
        return tokens.names | set(strings)

    def _banned(self, functions: Collection[str]) -> set[str]:
        routines = self._routines.get(functions)
        doubtful = {one.name for one in routines if one.has_effects and not _HARMLESS.fullmatch(one.name)}
        # PostgreSQL lists all of its functions, so a name that it lacks is some column's.
        names = [one.name for one in routines] if self.dialect == "postgres" else map(folded, functions)
        return doubtful | {name for name in names if _BANNED.fullmatch(name)}

    def _may_leak(self, routine: Routine) -> bool:
        """Whether its source names anything that leads to a secret."""
        if routine.source is not None and routine not in self._leaks:
            self._leaks[routine] = True  # for two that call each other
            words = {*re.findall(r"[\w$]+", routine.source), *re.findall(r'(?=["`]([^"`]+)["`])', routine.source)}
            is_opaque = not words or not _RUNS_A_STRING.isdisjoint(map(folded, words))
            self._leaks[routine] = is_opaque or self._reach_secrets(words, within=routine)
        return self._leaks.get(routine, False)

    def _reach_secrets(self, words: Collection[str], within: Routine | None = None) -> bool:
        others = (routine for routine in self._routines.get(words) if routine != within)
        schemas = set(map(folded, words))
        tables = (
            one for one in self._relations.get(words) if one.is_in_path or not one.is_system or one.schema in schemas
        )
        return (
            any(self.shape_of(table).taint for table in tables)
            or any(map(self._may_leak, others))
            or bool(self._banned(words).difference(_FOR_WRITES))
        )

    def _shape(self, relation: Relation) -> Shape:
        taints = [self._stored(relation, column) for column in relation.columns]
        if relation.query is not None:
            traced = self._view(relation)
            taints = [max(own, traced.taint_at(place)) for place, own in enumerate(taints)]
        _follow_formulas(relation, taints)
        fields = []
        for column, taint in zip(relation.columns, taints, strict=True):
            is_unmasked = self.sensitivity.choice(names_of(relation), column.name) is False
            fields.append(Field(folded(column.name), Taint.CLEAR if is_unmasked else taint, column.is_hidden))
            if column.is_key and fields[-1].taint and self.dialect != "postgres":
                fields += (Field(name, taint, is_hidden=True) for name in _ROW_IDS)
        return Shape(tuple(sorted(fields, key=lambda field: field.is_hidden))) if fields else UNKNOWN

    def _stored(self, relation: Relation, column: Column) -> Taint:
        if relation.is_opaque or (relation.is_system and self.sensitivity.of_catalog(relation.name, column.name)):
            return Taint.DERIVED
        if relation.is_system:
            return Taint.CLEAR
        is_secret = self.sensitivity.of_column(names_of(relation), column.name, column.comment, column.type)
        return Taint.STORED if is_secret else Taint.CLEAR

    def _view(self, view: Relation) -> Shape:
        try:
            shape = any_of([self.trace(query) for query in statements_in(view.query or "", self.dialect)] or [UNKNOWN])
        except ToolError:
            return UNKNOWN
        return Shape(tuple(Field(None, taint) for taint in shape.matched_to([one.name for one in view.columns])))


def names_of(relation: Relation) -> list[str]:
    """All that the user's lists may call it."""
    return [spelt for name in (relation.name, *relation.parents) for spelt in (name, f"{relation.schema}.{name}")]


def _follow_formulas(relation: Relation, taints: list[Taint]) -> None:
    generated = [(place, column) for place, column in enumerate(relation.columns) if column.formula]
    for _ in generated:  # one may use another
        secrets = [re.escape(one.name) for one, taint in zip(relation.columns, taints, strict=True) if taint]
        for place, column in generated:
            if secrets and re.search(rf"(?i)(?<!\w)({'|'.join(secrets)})(?!\w)", column.formula):
                taints[place] = Taint.DERIVED


def _spellings(name: str) -> set[str]:
    """PostgreSQL cuts a long name, and puts only ASCII letters in lower case."""
    cut = name.encode(errors="replace")[:63]
    return {name.lower(), cut.lower().decode(errors="ignore")}

"""Follows sensitive values through a query.

Wherever a name could mean several things, it counts as all of them. So the databases' many rules of scope need no
copy here, and a doubt masks too much, never too little.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from sqlglot import exp

from treadle.core.databases import Dialect
from treadle.core.errors import ToolError
from treadle.core.text import one_line
from treadle.features.sql.expressions import is_constant, keys_picked_by, tidied_by
from treadle.features.sql.parsing import UntraceableError, parse
from treadle.features.sql.sensitivity import Sensitivity, folded, is_secret_setting
from treadle.features.sql.shapes import UNKNOWN, Field, Shape, Taint, any_of, either, stacked
from treadle.features.sql.statements import Tokens

_MOST_STEPS = 500_000
_COMPARISONS = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In)
_SYSTEM_COLUMNS = ("ctid", "xmin", "xmax", "cmin", "cmax", "tableoid", "rowid", "oid", "_rowid_", "_rowid")


class Facts(Protocol):
    dialect: Dialect
    sensitivity: Sensitivity

    def shapes_of(self, schema: str, name: str) -> list[Shape]:
        """Of each table or view that the name could mean."""

    def may_return_secrets(self, function: str) -> bool: ...

    def returns_rows(self, function: str) -> bool: ...


class ProbeError(ToolError):
    """The query would give a masked value away through which rows it returns."""


class Source(NamedTuple):
    name: str
    shape: Shape


class Scope(NamedTuple):
    """With all that the enclosing queries see."""

    sources: tuple[Source, ...] = ()
    ctes: tuple[exp.Expr, ...] = ()
    aliases: Shape = Shape()


class Tracer:
    def __init__(self, facts: Facts, *, refuses_probes: bool) -> None:
        self.has_met_secrets = False
        self._facts, self._refuses_probes = facts, refuses_probes
        self._sensitive_names: set[str | None] = set()
        self._settled: dict[object, Shape] = {}
        self._assumed: dict[int, Shape] = {}  # for the CTEs that are being followed
        self._recursive: set[int] = set()
        self._steps = 0

    def trace(self, query: Tokens) -> Shape:
        try:
            tree = parse(query, self._facts.dialect)
            shape = self._query(tree, Scope())
        except RecursionError:
            raise UntraceableError("its depth") from None
        written = Counter(folded(token.name) for token in query if token.is_name)
        parsed = Counter(folded(node.name) for node in tree.find_all(exp.Identifier, exp.Anonymous))
        if lost := self._sensitive_names.intersection(written - parsed):  # the parser took it for something else
            raise UntraceableError(f"how it uses {lost.pop()}")
        return shape

    def _query(self, node: exp.Expr, scope: Scope) -> Shape:
        if with_ := node.args.get("with_"):
            scope = scope._replace(ctes=(*scope.ctes, *with_.expressions))
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            shape = stacked(self._query(node.this, scope), self._query(node.expression, scope))
            if node.args.get("distinct") or not isinstance(node, exp.Union):
                self._compare_rows(shape, node)
        elif isinstance(node, exp.Values):
            shape = self._values(node, scope)
        elif isinstance(node, exp.Subquery) and not node.args.get("joins"):
            shape = self._query(node.this, scope)
        else:
            raise UntraceableError("its syntax")
        inner = scope._replace(sources=(*scope.sources, Source("", shape)))
        self._other_clauses(node, shape, inner, "this", "expression", "expressions")
        return shape

    def _select(self, node: exp.Select, outer: Scope) -> Shape:
        first = [node.args["from_"].this] if node.args.get("from_") else []
        sources, star = self._joined([*first, *node.args.get("joins", ())], outer)
        scope, shape = outer._replace(sources=(*outer.sources, *sources)), Shape()
        for item in node.expressions:
            columns = self._columns(item, star, scope)
            shape = Shape(shape.fields + columns.fields, shape.is_exact and columns.is_exact)
            if isinstance(item, exp.Alias) and columns.taint:
                scope = scope._replace(aliases=Shape(scope.aliases.fields + columns.fields))
        if (distinct := node.args.get("distinct")) and not distinct.args.get("on"):
            self._compare_rows(shape, node)
        self._other_clauses(node, shape, scope, "expressions", "from_", "joins")
        self.has_met_secrets |= bool(shape.taint)
        return shape

    def _columns(self, item: exp.Expr, star: Shape, scope: Scope) -> Shape:
        """Those that one item of a select list stands for."""
        if isinstance(item, exp.Column) and item.is_star:
            named = [source.shape for source in scope.sources if source.name == folded(item.table)]
            star = any_of(named) if named else UNKNOWN
        if _is_a_star(item):
            return star._replace(fields=tuple(field for field in star.fields if not field.is_hidden))
        name = _name(item.output_name) if isinstance(item, exp.Alias | exp.Column | exp.Subquery) else None
        expands = isinstance(item.unalias().unnest(), exp.Dot | exp.Column) and any(item.find_all(exp.Star))
        return Shape((Field(None if expands else name, self._value(item, scope)),), is_exact=not expands)

    def _values(self, node: exp.Values, scope: Scope) -> Shape:
        shape = Shape()
        for row in node.expressions:
            cells = row.expressions if isinstance(row, exp.Tuple) else [row]
            fields = tuple(Field(None, self._value(cell, scope)) for cell in cells)
            shape = stacked(Shape(fields, is_exact=not any(row.find_all(exp.Star))), shape)
        return shape

    def _other_clauses(self, node: exp.Expr, shape: Shape, scope: Scope, *done: str) -> None:
        for clause in node.iter_expressions():
            if isinstance(clause, exp.Order | exp.Group | exp.Distinct):
                for key in _keys(clause):
                    places = [] if key.find(exp.Column) else [one for one in key.find_all(exp.Literal) if one.is_int]
                    taints = [self._value(key, scope), *(shape.taint_at(int(place.name) - 1) for place in places)]
                    self._refuse_if(Taint.DERIVED in taints, key)
            elif clause.arg_key not in (*done, "with_", "alias"):
                self._refuse_if(self._value(clause, scope), clause)

    def _joined(self, items: Iterable[exp.Expr], outer: Scope) -> tuple[list[Source], Shape]:
        """The sources of a FROM, and what `*` stands for."""
        sources, star = list[Source](), Shape()
        for item in items:
            beside = outer._replace(sources=(*outer.sources, *sources))
            added, shape = self._source(item.this if isinstance(item, exp.Join) else item, outer, beside)
            sources += added
            shared = self._join(item, star, shape, beside._replace(sources=(*beside.sources, *added)))
            star = Shape(star.fields + shape.fields, star.is_exact and shape.is_exact and not shared)
        return sources, star

    def _join(self, join: exp.Expr, left: Shape, right: Shape, scope: Scope) -> bool:
        """Whether it merges columns, after which each database has its own order for `*`."""
        if not isinstance(join, exp.Join):
            return False
        if condition := join.args.get("on"):
            self._refuse_if(self._value(condition, scope), condition)
        shared = [folded(name.name) for name in join.args.get("using") or ()]
        if is_natural := join.method == "NATURAL":
            shared = [field.name for field in left.fields if field.name and right.has(field.name)]
            is_open = any(field.name is None for field in left.fields + right.fields)
            self._refuse_if(is_open and (left.taint or right.taint), join)
        for name in shared:
            self._refuse_if(either([*left.taints_of(name), *right.taints_of(name)]) is Taint.DERIVED, join)
        return is_natural or bool(shared)

    def _source(self, node: exp.Expr, outer: Scope, beside: Scope) -> tuple[list[Source], Shape]:
        inside: list[Source] = []
        name = ""
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            name, shape = node.name, self._table(node.db, node.name, outer)
            self._other_clauses(node, shape, beside, "this", "db", "catalog", "joins", "hints", "indexed")
        elif isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery):
            shape = self._query(node.this, beside)
        elif isinstance(node, exp.Subquery) and _is_a_join(node.this):
            inside, shape = self._source(node.this, beside, beside)
        elif isinstance(node, exp.Subquery | exp.Values):
            shape = self._query(node.this if node.args.get("joins") else node, outer)
        else:
            shape = self._function(node, beside)
        shape = shape.renamed(list(map(_name, node.alias_column_names)))
        self._sensitive_names.update(field.name for field in shape.fields if field.taint)
        sources = [*inside, Source(folded(node.alias or name), shape)]
        if joins := node.args.get("joins"):  # in brackets
            more, others = self._joined(joins, beside._replace(sources=(*beside.sources, *sources)))
            for join in joins:
                self._join(join, shape, others, beside._replace(sources=(*beside.sources, *sources, *more)))
            return [*sources, *more], any_of([shape, others])
        return sources, shape

    def _function(self, node: exp.Expr, scope: Scope) -> Shape:
        """One that stands in the place of a table. In SQLite, that may be a search of a table."""
        taint = self._made_from(
            (one for one in node.iter_expressions() if one.arg_key not in ("alias", "joins")), scope
        )
        searched = self._facts.shapes_of("", node.this.name) if isinstance(node.this, exp.Anonymous) else []
        given = [self._value(one, scope) for one in node.find_all(exp.Column, exp.Select)]
        if any(given) or any(shape.taint for shape in searched):
            self._refuse_if(True, node)
            return UNKNOWN
        return Shape((Field(None, taint),), is_exact=False)

    def _table(self, schema: str, name: str, scope: Scope) -> Shape:
        ctes = [cte for cte in scope.ctes if folded(cte.alias) == folded(name) and not schema]
        shapes = [*self._facts.shapes_of(schema, name), *(self._cte(cte, scope) for cte in ctes)]
        return any_of(shapes) if shapes else UNKNOWN

    def _cte(self, cte: exp.Expr, scope: Scope) -> Shape:
        """In the scope where it is used, as SQLite has it. One that uses itself is followed until nothing changes."""
        if id(cte) in self._assumed:
            self._recursive.add(id(cte))
            return self._assumed[id(cte)]
        key = (id(cte), scope.sources, scope.aliases, frozenset(map(id, scope.ctes)))
        self._assumed[id(cte)] = Shape()
        while key not in self._settled:
            shape = self._query(cte.this, scope).renamed(list(map(_name, cte.alias_column_names)))
            if id(cte) in self._recursive and shape != self._assumed[id(cte)]:
                self._assumed[id(cte)] = shape
                self._settled.clear()
            else:
                self._settled[key] = shape
        del self._assumed[id(cte)]
        return self._settled[key]

    def _value(self, node: exp.Expr, scope: Scope) -> Taint:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UntraceableError("its size")
        taint = self._taint(node, scope)
        self.has_met_secrets |= bool(taint)
        return taint

    def _taint(self, node: exp.Expr, scope: Scope) -> Taint:
        match node:
            case exp.Column():
                return self._column(folded(node.table), "*" if node.is_star else node.name, scope)
            case exp.Identifier():  # where the parser has not seen a column in it
                return either(taint for source in scope.sources for taint in source.shape.taints_of(folded(node.name)))
            case exp.Alias() | exp.Paren():
                return self._value(node.this, scope)
            case exp.Exists():
                self._query(node.this, scope)
                return Taint.CLEAR
            case exp.Query() | exp.Values():
                shape = self._query(node, scope)
                return shape.taint_at(0) if len(shape.fields) == 1 else shape.taint
            case exp.And() | exp.Or():  # without recursion, as there may be a thousand
                return self._made_from(node.flatten(), scope)
            case exp.Table() | exp.Command() | exp.DML() | exp.Parameter() | exp.PropertyEQ(this=exp.Parameter()):
                raise UntraceableError("its syntax")
            case exp.In() if table := node.args.get("field"):  # SQLite's `x IN table`
                return max(self._made_from([node.this], scope), self._table(table.table, table.name, scope).taint)
            case _ if isinstance(node, _COMPARISONS):
                return self._comparison(node, scope)
            case exp.Window() if not (frame := node.args.get("spec")) or frame.text("kind").upper() == "ROWS":
                keys = [self._value(key, scope) for key in _keys(node) if key is not node.this]
                return Taint.DERIVED if Taint.DERIVED in keys else self._made_from([node.this], scope)
            case exp.Anonymous():
                return self._call(node, scope)
        return max(self._named_by(node), self._made_from(node.iter_expressions(), scope))

    def _made_from(self, parts: Iterable[exp.Expr], scope: Scope) -> Taint:
        taints = [self._value(part, scope) for part in parts]
        return Taint.DERIVED if any(taints) else Taint.CLEAR

    def _column(self, table: str, spelt: str, scope: Scope) -> Taint:
        """A name may also mean a whole row, as in PostgreSQL's `u`, `u.*`, `u.to_json` and `RETURNING old`."""
        name, every = folded(spelt), [source.shape for source in scope.sources]
        named = [source.shape for source in scope.sources if source.name == (table or name)]
        shapes = named if table and named else [scope.aliases, *every]
        is_known = any(shape.has(name) for shape in shapes)
        if not table:
            rows = every if name in ("old", "new") and not is_known else named
        elif name in _SYSTEM_COLUMNS:
            rows = []
        else:
            rows = [shape for shape in named if not shape.has(name)] if named or is_known else every
        if table and not all(shape.has(name) for shape in shapes) and self._facts.may_return_secrets(spelt):
            return Taint.DERIVED
        taints = [taint for shape in shapes for taint in shape.taints_of(name)]
        return either([*taints, *(row.taint for row in rows if row.taint)])

    def _comparison(self, node: exp.Expr, scope: Scope) -> Taint:
        """A stored value may be compared, as a whole, with a constant or with another like it."""
        operands = (self._as_a_whole(one, scope) for one in node.iter_expressions() if not is_constant(one))
        return Taint.DERIVED if either(operands) is Taint.DERIVED else Taint.CLEAR

    def _as_a_whole(self, node: exp.Expr, scope: Scope) -> Taint:
        """For comparing and counting. Not for sorting, where `coalesce` would put a guess among the values."""
        inner = tidied_by(node)
        if inner is None or (isinstance(node, exp.Anonymous) and self._facts.may_return_secrets(node.name)):
            return self._value(node, scope)
        return self._as_a_whole(inner, scope)

    def _call(self, call: exp.Anonymous, scope: Scope) -> Taint:
        if self._facts.may_return_secrets(call.name):
            return Taint.DERIVED
        if call.name.lower() == "count":
            counted = [self._as_a_whole(key, scope) for key in _keys(call) if not _is_a_star(key)]
            return Taint.DERIVED if Taint.DERIVED in counted else Taint.CLEAR
        taint = max(self._named_by(call), self._made_from(call.expressions, scope))
        self._refuse_if(taint and self._facts.returns_rows(call.name), call)
        return taint

    def _named_by(self, node: exp.Expr) -> Taint:
        """Of the setting of the server, the field of a record, or the key in JSON that it picks."""
        if isinstance(node, exp.SessionParameter):
            return Taint.DERIVED if is_secret_setting(node.name) else Taint.CLEAR
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            name = node.expression.name
            is_secret = self._facts.sensitivity.of_key(name) or self._facts.may_return_secrets(name)
            return Taint.DERIVED if is_secret else Taint.CLEAR
        return Taint.STORED if any(map(self._facts.sensitivity.of_key, keys_picked_by(node))) else Taint.CLEAR

    def _compare_rows(self, shape: Shape, node: exp.Expr) -> None:
        """Dropping duplicates compares values. That tells next to nothing if the result is final, and all masked."""
        tells_little = node.parent is None and all(field.taint for field in shape.fields)
        self._refuse_if(not tells_little and any(field.taint is Taint.DERIVED for field in shape.fields), node)

    def _refuse_if(self, depends_on_secrets: object, node: exp.Expr) -> None:
        if depends_on_secrets and self._refuses_probes:
            raise ProbeError(one_line(node.sql(self._facts.dialect), 120))


def _name(spelt: str) -> str | None:
    """None if the database may spell it otherwise."""
    is_kept = (
        spelt == spelt.strip() and "?" not in spelt and spelt.lower() not in ("", "true", "false", *_SYSTEM_COLUMNS)
    )
    return folded(spelt) if is_kept else None


def _is_a_star(node: exp.Expr) -> bool:
    return isinstance(node, exp.Star | exp.Column) and node.is_star


def _is_a_join(node: exp.Expr) -> bool:
    """Whether brackets in a FROM hold tables, and not a query."""
    is_nested = isinstance(node, exp.Subquery) and bool(node.alias or node.args.get("joins") or _is_a_join(node.this))
    return is_nested or not isinstance(node, exp.Query | exp.Values)


def _keys(clause: exp.Expr) -> Iterator[exp.Expr]:
    """What it sorts, groups or counts by."""
    for one in clause.iter_expressions():
        if isinstance(one, exp.Order | exp.Ordered | exp.Distinct | exp.Tuple | exp.Paren | exp.Rollup | exp.Cube):
            yield from _keys(one)
        else:
            yield one

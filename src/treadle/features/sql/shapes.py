"""What is known about the columns of a table or a result."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from treadle.features.sql.sensitivity import folded


class Taint(IntEnum):
    CLEAR = 0
    STORED = 1  # a sensitive value, just as it is stored
    DERIVED = 2  # anything that is made from one, or that cannot be followed


class Field(NamedTuple):
    name: str | None  # folded; None could be any name, since each database has its own way to name an expression
    taint: Taint
    is_hidden: bool = False  # from `*`


class Shape(NamedTuple):
    fields: tuple[Field, ...] = ()
    is_exact: bool = True  # whether these are all of its columns, in their order

    @property
    def taint(self) -> Taint:
        """Of a whole row."""
        return Taint.DERIVED if any(field.taint for field in self.fields) else Taint.CLEAR

    def has(self, name: str) -> bool:
        return any(field.name == name for field in self.fields)

    def taints_of(self, name: str) -> list[Taint]:
        """Of each column that the name could mean."""
        return [field.taint for field in self.fields if field.name == name or (field.name is None and field.taint)]

    def taint_at(self, place: int) -> Taint:
        return self.fields[place].taint if self.is_exact and 0 <= place < len(self.fields) else self.taint

    def renamed(self, names: Sequence[str | None]) -> "Shape":
        """With new names for its first columns."""
        first = tuple(Field(name, self.taint_at(place)) for place, name in enumerate(names))
        return Shape(first + self.fields[len(names) if self.is_exact else 0 :], self.is_exact)

    def matched_to(self, names: Sequence[str]) -> list[Taint]:
        """The taint of each column that the database has really returned."""
        if self.is_exact and len(names) == len(self.fields):
            return [field.taint for field in self.fields]
        is_open = any(field.name is None for field in self.fields)
        known = (self.taints_of(name) if self.has(name) or is_open else [self.taint] for name in map(folded, names))
        return [either(taints) for taints in known]


UNKNOWN = Shape((Field(None, Taint.DERIVED),), is_exact=False)


def either(taints: Iterable[Taint]) -> Taint:
    """Of a value that could be any of these. A mix is no longer as it was stored."""
    kinds = set(taints)
    return Taint.DERIVED if len(kinds) > 1 else max(kinds, default=Taint.CLEAR)


def any_of(shapes: Sequence[Shape]) -> Shape:
    if len(shapes) == 1:
        return shapes[0]
    return Shape(tuple(dict.fromkeys(field for shape in shapes for field in shape.fields)), is_exact=False)


def stacked(first: Shape, second: Shape) -> Shape:
    """The rows of both, under the names of the first."""
    if not second.fields:  # a recursive query's first round
        return first
    if first.is_exact and second.is_exact and len(first.fields) == len(second.fields):
        others = [field.taint for field in second.fields]
    else:
        others = [max(first.taint, second.taint)] * len(first.fields)
    pairs = zip(first.fields, others, strict=True)
    return Shape(tuple(Field(field.name, either((field.taint, other))) for field, other in pairs), first.is_exact)

"""Finds the misspelt keys and wrong values in what people write, and says where each is."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from treadle.core.text import slip_of, suggestion

Trail = tuple[str | int, ...]
"""The keys and positions that lead to a part of the data."""

Where = Callable[[Trail], str]
"""Names the file, and the line if it is known."""


def unknown_key(where: str, key: str | int) -> str:
    return f"In {where}, the key {key!r} is unknown."


def slips_among(keys: Iterable[Any], known: Collection[str], where: Where, trail: Trail = ()) -> Iterator[str]:
    """For a format that other programs share, where a key that is far from all of ours may be one of theirs."""
    for key in keys:
        if key not in known and (meant := slip_of(str(key), known)):
            yield f"{unknown_key(where((*trail, key)), key)} Did you mean {meant}?"


def slips_in(values: Any, kind: Any, where: Where, trail: Trail = ()) -> Iterator[str]:
    """Like `slips_among`, for the keys at any depth of a type."""
    for place, known in unknown_keys(values, kind, trail):
        yield from slips_among(place[-1:], known, where, place[:-1])


def unknown_keys(values: Any, kind: Any, trail: Trail = ()) -> Iterator[tuple[Trail, tuple[str, ...]]]:
    """Each key at any depth that the type lacks, with those that it has there."""
    if known := _keys_of(values, kind):
        yield from (((*trail, key), known) for key in values if key not in known)
    for key, value, inner in _parts(values, kind):
        if isinstance(value, dict | list):
            yield from unknown_keys(value, inner, (*trail, key))


def wrong_part(values: Any, kind: Any, trail: Trail = ()) -> tuple[Trail, str]:
    """For values that do not fit the type: the innermost part that does not, and a sentence of advice or nothing."""
    for key, value, inner in _parts(values, kind):
        try:
            msgspec.convert(value, inner)
        except msgspec.ValidationError:
            return wrong_part(value, inner, (*trail, key))
    if known := _keys_of(values, kind):
        for key in values:
            if key not in known:
                return (*trail, key), suggestion(str(key), known)
    words = [word for one in _alternatives(kind) if get_origin(one) is Literal for word in get_args(one)]
    return trail, f" Choose from {', '.join(map(str, words))}." if words else ""


def _keys_of(values: Any, kind: Any) -> tuple[str, ...]:
    kinds = _alternatives(kind) if isinstance(values, dict) else ()
    return tuple(key for one in kinds for key in getattr(one, "__struct_encode_fields__", ()))


def _parts(values: Any, kind: Any) -> Iterator[tuple[str | int, Any, Any]]:
    """The key, value and declared type of each item in a list or an object."""
    if not (values and isinstance(values, dict | list)):
        return
    for one in _alternatives(kind):
        if isinstance(values, list):
            if get_origin(one) in (list, tuple):
                yield from ((place, value, get_args(one)[0]) for place, value in enumerate(values))
        elif get_origin(one) is dict:
            yield from ((key, value, get_args(one)[1]) for key, value in values.items())
        elif hasattr(one, "__struct_fields__"):
            kinds = _kinds_in(one)
            yield from ((key, value, kinds[key]) for key, value in values.items() if key in kinds)


@cache
def _kinds_in(struct: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(struct)}


def _alternatives(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [one for part in get_args(kind) for one in _alternatives(part)]
    return [kind]

"""The forms that a final answer can be held to: a JSON schema, or a Python type."""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import one_line, slip_of

_MOST_FAULTS = 5
_MOST_STARTS = 200  # of values among prose; each is parsed to where it fails
_LARGEST_SCHEMA = 200_000  # characters


class Checked:
    """Implements `core.protocols.Shape`. `convert` takes JSON, and raises ValueError for what does not fit."""

    def __init__(self, schema: Json, convert: Callable[[str], Any]) -> None:
        self.schema, self._convert = schema, convert

    def read(self, answer: str) -> tuple[str, Any]:
        faults = []
        for text in _values_in(answer):
            try:
                return text, self._convert(text)
            except (ValueError, msgspec.MsgspecError) as fault:
                faults.append(one_line(str(fault), 1_000).rstrip(".") + ".")
        raise ValueError(faults[0] if faults else "It holds no valid JSON.")


def shape_of(output: Any) -> Checked:
    return _of_schema(dict(output)) if isinstance(output, Mapping) else _of_type(output)


def _of_type(kind: Any) -> Checked:
    try:
        if "pydantic" in sys.modules and _needs_pydantic(kind, set()):
            adapter = sys.modules["pydantic"].TypeAdapter(kind)
            return Checked(_unwrapped(adapter.json_schema()), adapter.validate_json)
        return Checked(_unwrapped(msgspec.json.schema(kind)), msgspec.json.Decoder(kind).decode)
    except (TypeError, NameError, RuntimeError) as error:
        advice = (
            "Give a dataclass, a TypedDict, a Struct, a Pydantic model, a type such as list[int], or a JSON schema."
        )
        raise TreadleError(f"output cannot be {kind!r}: {one_line(str(error), 200).rstrip('.')}. {advice}") from None


def _needs_pydantic(kind: Any, seen: set[type]) -> bool:
    """Whether any part is Pydantic's. msgspec would refuse its models, and pass over its limits in silence."""
    if hasattr(kind, "__pydantic_validator__") or type(kind).__module__.startswith(("pydantic", "annotated_types")):
        return True
    parts = list(get_args(kind))
    if isinstance(cls := get_origin(kind) or kind, type) and cls not in seen:
        seen.add(cls)
        with suppress(NameError, TypeError):
            parts += get_type_hints(cls, include_extras=True).values()
    return hasattr(kind, "__get_pydantic_core_schema__") or any(_needs_pydantic(part, seen) for part in parts)


def _unwrapped(schema: Json) -> Json:
    """With the class at the top, and not only a reference to it. Its definition stays if it refers to itself."""
    if not (reference := schema.get("$ref")):
        return schema
    others = dict(schema["$defs"])
    top: Json = others.pop(reference.rpartition("/")[2])
    kept = schema["$defs"] if json.dumps(reference) in json.dumps(schema["$defs"]) else others
    return top | {"$defs": kept} if kept else top


def _of_schema(schema: Json) -> Checked:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012, specification_with

    try:
        if len(json.dumps(schema, allow_nan=False)) > _LARGEST_SCHEMA:
            raise TreadleError(f"The output's schema is over {_LARGEST_SCHEMA:,} characters.")
        kind = validators.validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
    except SchemaError as error:
        raise TreadleError(
            f"The output's schema is wrong at {error.json_path}: {one_line(error.message, 300)}."
        ) from None
    except RecursionError:
        raise TreadleError("The output's schema is nested too deeply.") from None
    except (TypeError, ValueError) as error:
        raise TreadleError(f"The output's schema is not JSON: {error}.") from None
    validator = kind(schema, registry=Registry())  # an empty one fetches nothing
    root = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
    _check_spelling(root, kind.VALIDATORS)
    _check_references(root, Registry().resolver_with_root(root))

    def convert(text: str) -> Any:
        value = msgspec.json.decode(text)  # which refuses 1e999 and half an emoji
        if faults := list(islice(validator.iter_errors(value), _MOST_FAULTS)):
            raise ValueError("; ".join(f"At {fault.json_path}: {one_line(fault.message, 200)}" for fault in faults))
        return value

    return Checked(schema, convert)


def _check_spelling(part: Any, keywords: Collection[str]) -> None:
    """The standard passes over an unknown keyword, so a limit that is misspelt would not hold."""
    for key in part.contents if isinstance(part.contents, dict) else ():
        if key not in keywords and (meant := slip_of(str(key), keywords)):
            raise TreadleError(f"The output's schema has the unknown keyword {key!r}. Did you mean {meant}?")
    for child in part.subresources():
        _check_spelling(child, keywords)


def _check_references(part: Any, resolver: Any) -> None:
    """Now, and not once the work has been paid for. The standard's own schemas come with the validator."""
    from referencing.exceptions import Unresolvable

    reference = part.contents.get("$ref")
    try:
        if isinstance(reference, str) and "//json-schema.org/" not in reference:
            resolver.lookup(reference)
    except (Unresolvable, ValueError):
        raise TreadleError(f"The output's schema refers to {reference}, which is not in it.") from None
    for child in part.subresources():
        if isinstance(child.contents, dict):
            _check_references(child, resolver.in_subresource(child))


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def _values_in(answer: str) -> Iterator[str]:
    """The whole answer, or else the objects and lists among its prose, the longest first. Never a part of one."""
    decoder, text = json.JSONDecoder(parse_constant=_refuse), re.sub(r"^```\w*\s|\s```$", "", answer.strip()).strip()
    found, at = [], 0
    for _ in range(_MOST_STARTS):
        if at >= len(text):
            break
        try:
            end = decoder.raw_decode(text, at)[1]
            if text[at] in "[{" or end == len(text):
                found.append(text[at:end])
        except json.JSONDecodeError as error:
            end = max(error.pos, at + 1)
            if re.match(r'\[?\s*\{\s*"|\[\s*["\[]', text[at : at + 100]):  # broken JSON, whose parts mean nothing
                break
        except (ValueError, RecursionError):
            break
        at = start.start() if (start := re.compile(r"[\[{]").search(text, end)) else len(text)
    return iter(sorted(found, key=len, reverse=True))

"""Rewrites a JSON schema for providers that take only a part of the standard.

A rewritten schema only guides the model. What the model sends is checked against the original.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import unquote

from treadle.core.messages import Json

_MOST_NODES = 5_000  # references can make a small schema unfold without end in sight
_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties")
_HOLD_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "not")
_HOLD_SCHEMA_LISTS = ("anyOf", "prefixItems")
_ABOUT_THE_DOCUMENT = ("$defs", "definitions", "$schema", "$id", "$comment", "$anchor")
_ABOUT_A_CHOICE = ("description", "title", "default")
_IN_CLOSED = ("type", "properties", "required", "items", "anyOf", "enum", "description")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def plain(schema: Json, refused: Collection[str] = (), *, keeps_null: bool = False) -> Json:
    """With no reference, const, list of types, allOf or oneOf, and no type beside an anyOf. Recursion is cut off."""
    flat = _Flattening(schema, keeps_null).of(schema, ("#",))
    if all(choice.get("type") == "object" for choice in flat.get("anyOf") or [{}]):  # the root must be one object
        properties = {name: one for choice in flat["anyOf"] for name, one in choice.get("properties", {}).items()}
        flat = _without(flat, ["anyOf"]) | {"type": "object", "properties": properties}
    return _each(flat, lambda node: _without(node, refused)) if refused else flat


def closed(schema: Json, *, all_required: bool) -> Json | None:
    """The form that constrained decoding takes: no limits, and no unnamed property. None if it would lose values."""
    flat = _Flattening(schema, keeps_null=True).of(schema, ("#",))
    if flat.get("type") != "object" or not all(_can_close(node, all_required) for node in _nodes(flat)):
        return None
    return _each(flat, _closed_node)


def _can_close(node: Json, all_required: bool) -> bool:
    if node.get("type") == "array":
        return isinstance(node.get("items"), dict) and "prefixItems" not in node
    if node.get("type") != "object":
        return "type" in node or "anyOf" in node
    is_open = node.get("additionalProperties") or "patternProperties" in node or not node.get("properties")
    return not is_open and (not all_required or set(node["properties"]) == set(node.get("required", ())))


def _closed_node(node: Json) -> Json:
    kept = {key: value for key, value in node.items() if key in _IN_CLOSED}
    return kept | {"additionalProperties": False} if node.get("type") == "object" else kept


class _Flattening:
    def __init__(self, root: Json, keeps_null: bool) -> None:
        self._root, self._keeps_null = root, keeps_null
        self._nodes = 0

    def of(self, node: Any, inside: tuple[str, ...]) -> Json:
        self._nodes += 1
        if not isinstance(node, dict):  # true and false are schemas too
            return {}
        node = _without(node, _ABOUT_THE_DOCUMENT)
        if isinstance(reference := node.pop("$ref", None), str):
            target = self._target(reference)
            if reference in inside or self._nodes > _MOST_NODES:
                return {"type": target["type"] if isinstance(target.get("type"), str) else "object"}
            return self.of(target | node, (*inside, reference))
        parts = [self.of(part, inside) for part in node.pop("allOf", ())]
        node = _with_children(_normalised(node), lambda child: self.of(child, inside))
        for part in parts:
            node = _joined(part, node)
        return self._as_choices(node)

    def _target(self, reference: str) -> Json:
        """What a reference points to. One outside the schema is never fetched, and allows anything."""
        found: Any = self._root if reference == "#" or reference.startswith("#/") else {}
        for step in unquote(reference).split("/")[1:]:
            steps = {str(at): item for at, item in enumerate(found)} if isinstance(found, list) else found
            found = steps.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(steps, dict) else None
        return found if isinstance(found, dict) else {}

    def _as_choices(self, node: Json) -> Json:
        kinds = node.get("type")
        choices = node.get("anyOf") or [{"type": kind} for kind in (kinds if isinstance(kinds, list) else ())]
        if not choices:
            return node
        about = {key: node[key] for key in _ABOUT_A_CHOICE if key in node}
        shared = _without(node, ["anyOf", *about])
        if isinstance(kinds, list):
            del shared["type"]
        choices = [one for choice in choices for one in choice.get("anyOf") or [choice]]
        others = [_joined(shared, choice) for choice in choices if choice.get("type") != "null"]
        if len(others) < len(choices) and (self._keeps_null or not others):
            others.append({"type": "null"})
        return (others[0] if len(others) == 1 else {"anyOf": others}) | about


def _normalised(node: Json) -> Json:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    kinds = {_TYPES.get(type(value)) for value in node.get("enum", ())}
    if "type" not in node and len(kinds) == 1 and None not in kinds:
        node["type"] = kinds.pop()
    return node


def _joined(first: Json, second: Json) -> Json:
    joined = first | second
    if "properties" in joined:
        joined["properties"] = first.get("properties", {}) | second.get("properties", {})
    if "required" in joined:
        joined["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    return joined


def _with_children(node: Json, change: Callable[[Any], Json]) -> Json:
    changed = dict(node)
    for key, value in node.items():
        if key in _HOLD_SCHEMAS_BY_NAME:
            changed[key] = {name: change(child) for name, child in value.items()}
        elif key in _HOLD_SCHEMA_LISTS:
            changed[key] = list(map(change, value))
        elif key in _HOLD_ONE_SCHEMA and isinstance(value, dict):
            changed[key] = change(value)
    return changed


def _each(node: Json, change: Callable[[Json], Json]) -> Json:
    return _with_children(change(node), lambda child: _each(child, change))


def _nodes(node: Json) -> Iterator[Json]:
    yield node
    for child in (*node.get("properties", {}).values(), *node.get("anyOf", ()), node.get("items")):
        if isinstance(child, dict):
            yield from _nodes(child)


def _without(node: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in node.items() if key not in keys}

"""Reads the fields of one mapping in a workflow or a suite, and notes each fault in place of stopping at the first."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from treadle.core.errors import TreadleError
from treadle.core.spelling import Trail
from treadle.core.text import one_line, suggestion, well_formed

_MOST_SHOWN = 20
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
_OTHERS_WORDS = {  # what people bring from other tools
    "depends_on": "needs",
    "after": "needs",
    "when": "if",
    "foreach": "for_each",
    "matrix": "for_each",
    "command": "run",
    "uses": "workflow",
    "args": "with",
    "schema": "output",
    "outputs": "result",
    "output": "result",
    "continue_on_error": "may_fail",
    "max_iterations": "max_rounds",
    "jobs": "steps",
    "tests": "cases",
    "asserts": "assert",
    "expect": "assert",
    "input": "prompt",
}


class Faults:
    def __init__(self, where: Callable[[Trail, str], str]) -> None:
        self.where = where
        self._found: list[str] = []

    def add(self, trail: Trail, text: str, fragment: str = "") -> None:
        self._found.append(f"{self.where(trail, fragment)}: {text}")

    def moved(self, move: Callable[[Trail], Trail]) -> "Faults":
        """The same list, for data that has been put together from other places in the file."""
        moved = Faults(lambda trail, fragment: self.where(move(trail), fragment))
        moved._found = self._found
        return moved

    def refuse_if_any(self) -> None:
        def line_of(fault: str) -> int:
            return int(found[1]) if (found := re.search(r", line (\d+): ", fault)) else 0

        refuse(sorted(self._found, key=line_of))


def refuse(faults: list[str]) -> None:
    if faults := list(dict.fromkeys(faults)):
        more = [f"And {len(faults) - _MOST_SHOWN:,} more."] if len(faults) > _MOST_SHOWN else []
        raise TreadleError("\n".join(faults[:_MOST_SHOWN] + more))


class Fields:
    """A field that is wrong reads as if it were left out."""

    def __init__(self, values: dict[str, Any], trail: Trail, faults: Faults) -> None:
        self.values, self.trail, self.faults = values, trail, faults

    def fault(self, key: str, text: str, fragment: str = "") -> None:
        self.faults.add((*self.trail, key), text, fragment)

    def allow(self, keys: Collection[str], owner: str) -> None:
        for key in self.values:
            if key not in keys:
                meant = _OTHERS_WORDS.get(str(key).replace("-", "_"))
                hint = f" Did you mean {meant}?" if meant and meant in keys else suggestion(str(key), keys)
                self.fault(key, f"{owner} takes no `{key}`.{hint or ' Choose from ' + ', '.join(keys) + '.'}")

    def text(self, key: str) -> str:
        value = self.values.get(key)
        if value is None or isinstance(value, str | int | float):
            return well_formed(as_text(value))
        self._wrong(key, "text")
        return ""

    def flag(self, key: str) -> bool:
        word = str(self.values.get(key) or False).lower()
        if word not in ("true", "yes", "false", "no"):
            self._wrong(key, "true or false")
        return word in ("true", "yes")

    def number(self, key: str, least: int, most: int) -> int | None:
        if (value := self.values.get(key)) is None:
            return None
        if re.fullmatch("[0-9]{1,9}", str(value)) and least <= int(value) <= most:
            return int(value)
        self._wrong(key, f"a whole number from {least} to {most:,}")
        return None

    def seconds(self, key: str) -> float | None:
        if (value := self.values.get(key)) is None:
            return None
        if found := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) ?(ms|[smhd]?)", str(value)):
            return float(found[1]) * _UNITS[found[2]]
        self._wrong(key, "a time, such as 30s, 10m or 2h")
        return None

    def names(self, key: str) -> tuple[str, ...] | None:
        if (value := self.values.get(key)) is None:
            return None
        names = re.findall(r"(?:\([^)]*\)|[^\s,，])+", value) if isinstance(value, str) else value
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return tuple(dict.fromkeys(names))
        self._wrong(key, "a list of names")
        return None

    def data(self, key: str) -> Any:
        """As JSON would give it back, so that a resumed run sees the same."""
        try:
            return plain(self.values.get(key))
        except TreadleError as error:
            self.fault(key, f"`{key}`: {error}")
            return None

    def mapping(self, key: str) -> dict[str, Any]:
        if isinstance(value := self.data(key), dict):
            return value
        if value is not None:
            self._wrong(key, "a mapping of names to values")
        return {}

    def _wrong(self, key: str, wanted: str) -> None:
        self.fault(key, f"`{key}` must be {wanted}, not `{one_line(str(self.values[key]), 40)}`.")


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> Any:
    def convert(other: Any) -> Any:
        if hasattr(other, "model_dump"):
            return other.model_dump(mode="json")
        if hasattr(other, "__fspath__"):
            return str(other)
        raise TypeError(f"{type(other).__name__} is not JSON data")

    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=convert))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise TreadleError(f"This value cannot be stored: {error}.") from None

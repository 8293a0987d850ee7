"""Reads one entry under `assert`."""

import re
from collections.abc import Callable
from typing import Any, get_args

from treadle.app.yaml.fields import Fields, as_text
from treadle.core.errors import TreadleError
from treadle.core.events import Status
from treadle.core.globs import glob_matcher
from treadle.core.text import one_line, well_formed
from treadle.evals import assertions
from treadle.evals.assertions import Assertion
from treadle.evals.calls import CallPattern
from treadle.evals.wording import Wording

_WAYS = ("contains", "lacks", "matches", "equals")
_COMMAND_SECONDS = 300
_PASSING_SCORE = 4
_MOST = 999_999_999


def read_assertion(fields: Fields) -> Assertion | None:
    if len(kinds := [key for key in fields.values if key in _READERS]) != 1:
        if kinds or not fields.values:
            fields.fault("", "Each assertion needs an entry of its own, which starts with a dash.")
        else:
            fields.allow(_READERS, "An assertion")
        return None
    kind = kinds[0]
    read, options = _READERS[kind]
    fields.allow((kind, *options), f"`{kind}`")
    if fields.values[kind] in (None, "", [], {}):
        fields.fault(kind, f"`{kind}` needs a value.")
        return None
    shown = (f"{key}: {as_text(fields.values[key])}" for key in (kind, *options) if key in fields.values)
    return read(fields, kind, well_formed(one_line(", ".join(shown), 120)))


def texts(fields: Fields, key: str) -> list[str]:
    """One text, or a list of them."""
    value = fields.values.get(key)
    if value is None:
        value = []
    listed = value if isinstance(value, list) else [value]
    if any(one in (None, "") or isinstance(one, list | dict) for one in listed):
        fields.fault(key, f"`{key}` must be a text, or a list of them. Put one that holds a colon in quotes.")
        return []
    return [well_formed(as_text(one)) for one in listed]


def amount(fields: Fields, key: str) -> float | None:
    if (value := fields.values.get(key)) is None:
        return None
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", str(value)):
        return float(value)
    fields.fault(key, f"`{key}` must be a number, such as 20 or 0.5.")
    return None


def inner(fields: Fields, key: str) -> Fields:
    return Fields(fields.mapping(key), (*fields.trail, key), fields.faults)


def checked_path(fields: Fields, key: str, path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith(("/", "~/")) or "\0" in path or not parts or ".." in parts or ".git" in map(str.lower, parts):
        fields.fault(key, f"`{one_line(path)}` must be a path inside the case's folder, and outside .git.")
    return "/".join(parts)


def _wordings(fields: Fields, key: str, way: str, *, ignores_case: bool = False) -> list[Wording]:
    wanted = texts(fields, key)
    for pattern in wanted if way == "matches" else ():
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            fields.fault(key, f"`{one_line(pattern)}` is not a regular expression: {error}.")
    return [Wording(way, one, ignores_case) for one in wanted]


def _answer(fields: Fields, kind: str, title: str) -> Assertion:
    return assertions.Answer(title, _wordings(fields, kind, kind.removeprefix("answer_"), ignores_case=True))


def _command(fields: Fields, kind: str, title: str) -> Assertion:
    wordings = [one for way in _WAYS for one in _wordings(fields, f"output_{way}", way)]
    exit_code = fields.number("exit_code", 0, 255) or 0
    seconds = fields.seconds("timeout") or _COMMAND_SECONDS
    return assertions.Command(title, fields.text(kind), exit_code, wordings, seconds)


def _changes(fields: Fields, kind: str, title: str) -> Assertion:
    globs = texts(fields, kind)
    for glob in globs:
        checked_path(fields, kind, glob.lstrip("/"))
        _check_glob(fields, kind, glob)
    return assertions.Changes(title, kind, globs)


def _check_glob(fields: Fields, kind: str, glob: str) -> None:
    try:
        glob_matcher(glob)
    except TreadleError as error:
        fields.fault(kind, str(error))


def _presence(fields: Fields, kind: str, title: str) -> Assertion:
    paths = [checked_path(fields, kind, path) for path in texts(fields, kind)]
    if any("**" in part and part != "**" for path in paths for part in path.split("/")):
        fields.fault(kind, "** must stand alone between slashes, as in src/**/*.py.")
    for path in paths:
        _check_glob(fields, kind, path)
    return assertions.Presence(title, paths, kind == "file_exists")


def _contents(fields: Fields, kind: str, title: str) -> Assertion:
    files = inner(fields, kind)
    way = kind.removeprefix("file_")
    pairs = [(checked_path(files, path, path), one) for path in files.values for one in _wordings(files, path, way)]
    for path, wanted in files.values.items():
        if wanted in (None, []):
            files.fault(path, f"`{path}` needs a text.")
    return assertions.Contents(title, pairs)


def _pattern(fields: Fields, key: str) -> CallPattern:
    given = inner(fields, "with")
    arguments: dict[str, Any] = {}
    for name, value in given.values.items():
        if isinstance(value, dict) and len(value) == 1 and (way := next(iter(value))) in _WAYS:
            if len(wordings := _wordings(inner(given, name), way, way)) != 1:
                given.fault(name, f"`{way}` takes one text here.")
            value = wordings[0] if wordings else None
        arguments[name] = Wording("contains", value) if isinstance(value, str) else value
    return CallPattern([name.strip() for text in texts(fields, key) for name in text.split("|")], arguments)


def _called(fields: Fields, kind: str, title: str) -> Assertion:
    times, least, most = (fields.number(key, 0, _MOST) for key in ("times", "at_least", "at_most"))
    if times is not None:
        least = most = times
    if least is not None and most is not None and least > most:
        fields.fault("at_least", "`at_least` is above `at_most`.")
    if least is None:
        least = 1 if most is None else 0
    return assertions.Called(title, _pattern(fields, kind), least, most)


def _avoided(fields: Fields, kind: str, title: str) -> Assertion:
    return assertions.Avoided(title, _pattern(fields, kind))


def _order(fields: Fields, kind: str, title: str) -> Assertion:
    if not isinstance(steps := fields.values[kind], list):
        fields.fault(kind, f"`{kind}` must be a list, such as [Read, Edit].")
        steps = []
    patterns = []
    for at, step in enumerate(steps):
        entry = Fields(step if isinstance(step, dict) else {"tool": step}, (*fields.trail, kind, at), fields.faults)
        entry.allow(("tool", "with"), "A call")
        if not entry.values.get("tool"):
            entry.fault("tool", "A call needs a `tool`.")
        patterns.append(_pattern(entry, "tool"))
    return assertions.Order(title, patterns)


def _limit(fields: Fields, kind: str, title: str) -> Assertion:
    most = fields.seconds(kind) if kind == "max_seconds" else amount(fields, kind)
    return assertions.Limit(title, kind, most or 0)


def _ended(fields: Fields, kind: str, title: str) -> Assertion:
    known = [status for status in get_args(Status) if status not in ("error", "interrupted")]
    if fields.text(kind) not in known:
        fields.fault(kind, f"`status` must be one of {', '.join(known)}.")
    return assertions.Ended(title, fields.text(kind))


def _rubric(fields: Fields, kind: str, title: str) -> Assertion:
    if isinstance(fields.values.get("criteria"), dict):
        given = inner(fields, "criteria")
        criteria = {name: given.text(name) for name in given.values}
    else:
        criteria = dict.fromkeys(texts(fields, "criteria"), "")
    if fields.values[kind] is False:
        fields.fault(kind, "`rubric` is true, or says what a good result is.")
    guidance = "" if fields.values[kind] is True else fields.text(kind)
    return assertions.Rubric(title, guidance, criteria, fields.number("at_least", 1, 5) or _PASSING_SCORE)


_READERS: dict[str, tuple[Callable[[Fields, str, str], Assertion], tuple[str, ...]]] = {
    "command": (_command, ("exit_code", *(f"output_{way}" for way in _WAYS), "timeout")),
    **{f"answer_{way}": (_answer, ()) for way in _WAYS},
    **dict.fromkeys(("changed", "unchanged", "only_changed"), (_changes, ())),
    **dict.fromkeys(("file_exists", "file_absent"), (_presence, ())),
    **{f"file_{way}": (_contents, ()) for way in _WAYS},
    "tool_called": (_called, ("with", "times", "at_least", "at_most")),
    "tool_avoided": (_avoided, ("with",)),
    "tool_order": (_order, ()),
    **dict.fromkeys(("max_turns", "max_tool_calls", "max_total_tokens", "max_seconds", "max_cost_usd"), (_limit, ())),
    "status": (_ended, ()),
    "rubric": (_rubric, ("criteria", "at_least")),
}

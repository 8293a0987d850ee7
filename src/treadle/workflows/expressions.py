"""The small language between {{ and }}. It reads data, and can call nothing."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from treadle.app.yaml.fields import as_text
from treadle.core.errors import TreadleError
from treadle.core.text import one_line, some, suggestion, well_formed

NAME = r"[^\W\d][\w-]*"
TEXT = r"""'[^']*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = rf"\s*({TEXT}|-?[0-9]{{1,30}}(?:\.[0-9]+)?|{NAME}|\.[\w-]+|[=!<>]=|\S)"
_MOST_TOKENS = 200
_CONSTANTS = {"true": True, "false": False, "null": None}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS = ("==", "!=", "in", *_ORDERINGS)


class TemplateError(TreadleError):
    """A template cannot be read, or cannot be filled in."""


class _MissingError(TemplateError):
    """The filter `default` catches this."""


class Constant(NamedTuple):
    value: Any


class Path(NamedTuple):
    names: tuple[str, ...]


class Operation(NamedTuple):
    name: str  # an operator, a filter, or "[" for a list
    operands: "tuple[Expression, ...]"


Expression = Constant | Path | Operation


def is_true(value: Any) -> bool:
    """A command that prints `false`, `0` or an empty line has said no."""
    return value.strip().lower() not in ("", "false", "0") if isinstance(value, str) else bool(value)


def _lines(value: Any) -> list[str]:
    return [line.removesuffix("\r") for line in as_text(value).split("\n") if line.strip()]


def _length(value: Any) -> int:
    return len(value if isinstance(value, list | dict) else as_text(value))


def _join(value: Any, between: Any = "\n") -> str:
    return as_text(between).join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def _tail(value: Any, count: Any) -> str:
    lines = as_text(value).removesuffix("\n").split("\n")
    return "\n".join(lines[max(len(lines) - int(_number(count)), 0) :])


_FILTERS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {  # with how many arguments each takes
    "default": (lambda value, other: other if value in (None, "") else value, (1,)),
    "join": (_join, (0, 1)),
    "json": (lambda value: json.dumps(value, ensure_ascii=False), (0,)),
    "length": (_length, (0,)),
    "lines": (_lines, (0,)),
    "tail": (_tail, (1,)),
    "trim": (lambda value: as_text(value).strip(), (0,)),
}


@lru_cache(maxsize=4096)
def parse(source: str) -> Expression:
    return _Parser(source).whole()


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source.strip()
        self._tokens: list[str] = re.findall(_TOKEN, self._source)[::-1]

    def whole(self) -> Expression:
        if len(self._tokens) > _MOST_TOKENS or self._tokens.count("(") + self._tokens.count("[") > 40:
            raise self._error("it is too long")
        expression = self._either()
        if self._tokens:
            raise self._error(f"{self._tokens[-1]} is not expected")
        return expression

    def _either(self) -> Expression:
        left = self._both()
        while self._take("or"):
            left = Operation("or", (left, self._both()))
        return left

    def _both(self) -> Expression:
        left = self._comparison()
        while self._take("and"):
            left = Operation("and", (left, self._comparison()))
        return left

    def _comparison(self) -> Expression:
        if self._take("not"):
            return Operation("not", (self._comparison(),))
        left = self._filtered()
        if self._take("not"):
            self._expect("in")
            return Operation("not", (Operation("in", (left, self._filtered())),))
        return Operation(sign, (left, self._filtered())) if (sign := self._take(*_COMPARISONS)) else left

    def _filtered(self) -> Expression:
        value = self._value()
        while self._take("|"):
            if (name := self._next()) not in _FILTERS:
                raise self._error(f"there is no filter {name}. Choose from {', '.join(_FILTERS)}")
            arguments = self._several(")") if self._take("(") else ()
            if len(arguments) not in _FILTERS[name][1]:
                raise self._error(f"{name} takes {'one' if 1 in _FILTERS[name][1] else 'no'} argument")
            value = Operation(name, (value, *arguments))
        return value

    def _value(self) -> Expression:
        token = self._next()
        if token == "(":
            inner = self._either()
            self._expect(")")
            return inner
        if token == "[":
            return Operation("[", self._several("]"))
        if token in _CONSTANTS:
            return Constant(_CONSTANTS[token])
        if re.fullmatch(NAME, token):
            return self._path(token)
        if len(token) > 1 and token[0] == "'":
            return Constant(token[1:-1])
        try:
            value = json.loads(token, strict=False)
        except ValueError:
            raise self._error(f"{token} is not expected") from None
        return Constant(well_formed(value) if isinstance(value, str) else value)

    def _path(self, *names: str) -> Path:
        while self._tokens and re.match(r"\..|\[", self._tokens[-1]):
            if (token := self._next()) != "[":
                names += (token[1:],)
            elif isinstance(index := self._value(), Constant):
                names += (as_text(index.value),)
                self._expect("]")
            else:
                raise self._error("only a number or a quoted name can stand in [ ]")
        return Path(names)

    def _several(self, end: str) -> tuple[Expression, ...]:
        found: list[Expression] = []
        while not self._take(end):
            if found:
                self._expect(",")
            found.append(self._either())
        return tuple(found)

    def _take(self, *wanted: str) -> str:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in wanted else ""

    def _expect(self, wanted: str) -> None:
        if not self._take(wanted):
            raise self._error(f"{wanted} is missing")

    def _next(self) -> str:
        if not self._tokens:
            raise self._error("it ends too soon")
        return self._tokens.pop()

    def _error(self, why: str) -> TemplateError:
        return TemplateError(f"Cannot read `{one_line(self._source)}`: {why}.")


def parts_of(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from parts_of(operand)


def statuses_in(expression: Expression) -> Iterator[tuple[str, Any]]:
    """Each step whose status is compared, and with what."""
    for part in parts_of(expression):
        match part:
            case Operation("==" | "!=", (Path(("steps", name, "status")), Constant(status))):
                yield name, status


def evaluate(expression: Expression, scope: Mapping[str, Any]) -> Any:
    if isinstance(expression, Constant):
        return expression.value
    if isinstance(expression, Path):
        return _look_up(expression.names, scope)
    name, operands = expression
    if name in ("and", "or"):
        first = evaluate(operands[0], scope)
        return first if is_true(first) == (name == "or") else evaluate(operands[1], scope)
    try:
        values = [evaluate(operand, scope) for operand in operands]
    except _MissingError:
        if name != "default":
            raise
        return evaluate(operands[1], scope)
    if name == "[":
        return values
    if name == "not":
        return not is_true(values[0])
    return _FILTERS[name][0](*values) if name in _FILTERS else _compare(name, *values)


def _look_up(names: tuple[str, ...], value: Any) -> Any:
    for depth, name in enumerate(names):
        if value is None:  # as is the output of a skipped step, and so is every part of that
            break
        if isinstance(value, Mapping) and name in value:
            value = value[name]
        elif isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", name) and -len(value) <= int(name) < len(value):
            value = value[int(name)]
        else:
            raise _MissingError(f"{'.'.join(names[:depth])} has no {name}.{_hint(name, value)}")
    return value


def _hint(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return suggestion(name, value) or f" It has {some(list(value)) or 'nothing'}. If it may be absent, use default."
    if isinstance(value, list):
        return f" It is a list of {len(value):,}."
    return f" It is `{one_line(as_text(value), 40)}`. For an output with fields, give its step a schema."


def _compare(sign: str, left: Any, right: Any) -> bool:
    if sign in _ORDERINGS:
        return left is not None and right is not None and bool(_ORDERINGS[sign](_number(left), _number(right)))
    if sign != "in":
        return _same(left, right) == (sign == "==")
    if isinstance(right, list | dict):
        return any(_same(left, one) for one in right)
    return as_text(left) in as_text(right)


def _same(left: Any, right: Any) -> bool:
    """Text counts without the space around it, so that a command's "3\\n" is 3."""
    if isinstance(left, str) or isinstance(right, str):
        return as_text(left).strip() == as_text(right).strip()
    return bool(left == right)


def _number(value: Any) -> float:
    if not re.fullmatch(r"-?[0-9]{1,99}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", text := as_text(value).strip()):
        raise TemplateError(f"`{one_line(text, 40)}` is not a number.")
    return float(text)

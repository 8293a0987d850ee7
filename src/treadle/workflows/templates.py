"""Text with {{ expressions }} in it. What is put in is never read as a template again."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from treadle.app.yaml.fields import as_text
from treadle.core.text import one_line
from treadle.workflows.expressions import TEXT, Expression, TemplateError, evaluate, parse

LONGEST_TEXT = 10_000_000
_HOLE = rf"""\{{\{{((?>{TEXT}|[^'"}}])*+)\}}\}}"""
_BRACES = " For two braces as they are, write {{ '{{' }}."

Scope = Mapping[str, Any]


class Template(NamedTuple):
    texts: tuple[str, ...]  # one before each hole, and one at the end
    holes: tuple[Expression, ...]

    @property
    def is_one_value(self) -> bool:
        return len(self.holes) == 1 and not "".join(self.texts).strip()


@lru_cache(maxsize=4096)
def template(source: str) -> Template:
    texts = []
    holes = []
    at = 0
    while (start := source.find("{{", at)) >= 0:
        if not (hole := re.compile(_HOLE).match(source, start)):
            raise TemplateError(f"`{one_line(source[start:], 40)}` is not closed.{_BRACES}")
        try:
            holes.append(parse(hole[1]))
        except TemplateError as error:
            is_go_template = hole[1].lstrip().startswith(".")  # as in docker inspect -f '{{.Id}}'
            raise TemplateError(f"{error}{_BRACES if is_go_template else ''}") from None
        texts.append(source[at:start])
        at = hole.end()
    return Template((*texts, source[at:]), tuple(holes))


def condition(source: str) -> Expression:
    """With or without braces around it."""
    if not source.lstrip().startswith("{{"):
        return parse(source)
    if not template(source).is_one_value:
        raise TemplateError(f"Put the braces around all of `{one_line(source)}`, or leave them out.")
    return template(source).holes[0]


def fill_text(source: str, scope: Scope) -> str:
    texts, holes = template(source)
    return interleave(texts, [as_text(evaluate(hole, scope)) for hole in holes])


def interleave(texts: tuple[str, ...], values: list[str]) -> str:
    if sum(map(len, values)) > LONGEST_TEXT:
        raise TemplateError(f"The values come to over {LONGEST_TEXT:,} characters. Pass them in a file.")
    return "".join(text + value for text, value in zip(texts, [*values, ""], strict=True))


def fill(data: Any, scope: Scope) -> Any:
    """Each text in the data. One that is only a hole keeps its value's type."""
    if isinstance(data, str):
        return evaluate(template(data).holes[0], scope) if template(data).is_one_value else fill_text(data, scope)
    if isinstance(data, dict):
        return {key: fill(value, scope) for key, value in data.items()}
    return [fill(one, scope) for one in data] if isinstance(data, list) else data

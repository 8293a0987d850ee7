"""Checks what a template refers to, and finds the order that this and `needs` put the steps in."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.app.yaml.fields import Faults
from treadle.core.spelling import Trail
from treadle.core.text import one_line, some, suggestion
from treadle.workflows.expressions import Expression, Path, parts_of, statuses_in
from treadle.workflows.plan import Step

_FIELDS = ("output", "status", "error", "expert")
_STATUSES = ("done", "failed", "skipped", "blocked")
_ONLY_IN = {"item": "for_each", "index": "for_each", "round": "max_rounds", "previous": "max_rounds"}

Schemas = dict[str, dict[str, Any] | None]
"""The steps of one graph, with the schema of each one's output, where that is known."""


class Level(NamedTuple):
    """One graph, as a template in one of its steps sees it."""

    steps: Schemas
    inside: str  # that step; empty for the graph's `result` and `until`, which come after them all
    reads: list[str]  # those that the step's templates refer to


class Namespace(NamedTuple):
    """What a template can refer to."""

    inputs: Sequence[str]
    levels: tuple[Level, ...] = ()  # the innermost first
    has_item: bool = False
    previous: Schemas | None = None

    def within(self, level: Level) -> "Namespace":
        return self._replace(levels=(level, *self.levels))

    def faults_in(self, expression: Expression) -> Iterator[tuple[str, str]]:
        """Each with the text to look for. It also notes the steps that are read."""
        for part in parts_of(expression):
            if isinstance(part, Path) and (fault := self._fault_of(*part.names)):
                yield fault, ".".join(part.names)
        for _, status in statuses_in(expression):
            if status not in _STATUSES:
                yield f"No status is {status}. Choose from {', '.join(_STATUSES)}.", str(status)

    def _fault_of(self, root: str, *rest: str) -> str:
        if root == "inputs":
            return _unknown("input", rest[0], self.inputs) if rest and rest[0] not in self.inputs else ""
        if root in ("steps", "previous") and not rest:
            return f"Name a step, as in {root}.NAME.output."
        if root == "steps":
            return self._fault_of_step(*rest)
        if root not in _ONLY_IN:
            if root in self.inputs:
                hint = f" Did you mean inputs.{root}?"
            elif any(root in level.steps for level in self.levels):
                hint = f" Did you mean steps.{root}.output?"
            else:
                hint = suggestion(root, ["inputs", "steps", *_ONLY_IN])
            return f"{root} means nothing here.{hint or ' Start with inputs or steps, or put a text in quotes.'}"
        if not (self.has_item if _ONLY_IN[root] == "for_each" else self.previous is not None):
            return f"{root} is known only in the work of a step with `{_ONLY_IN[root]}`, and not in that step's `if`."
        if root == "previous" and self.previous is not None:
            if rest[0] not in self.previous:
                return _unknown("step in this loop", rest[0], list(self.previous))
            return _fault_of_field(rest, self.previous[rest[0]])
        return ""

    def _fault_of_step(self, *names: str) -> str:
        name = names[0]
        if not (level := next((one for one in self.levels if name in one.steps), None)):
            return _unknown("step", name, [step for one in self.levels for step in one.steps])
        if name == level.inside:
            return f"{name} cannot read itself. In a loop, previous.{name} is its last round."
        level.reads.append(name)
        return _fault_of_field(names, level.steps[name])


def _unknown(kind: str, name: str, known: Sequence[str]) -> str:
    hint = suggestion(name, known) or (f" There {'are' if known[1:] else 'is'} {some(known, 10)}." if known else "")
    return f"There is no {kind} {one_line(name, 60)}.{hint}"


def _fault_of_field(names: Sequence[str], schema: Any) -> str:
    if len(names) < 2 or names[1] not in _FIELDS:
        return f"After {names[0]}, write one of .{', .'.join(_FIELDS)}."
    for name in names[2:] if names[1] == "output" else ():
        fields = schema.get("properties") if isinstance(schema, dict) else None
        if (
            not isinstance(fields, dict)
            or schema.get("additionalProperties")
            or {"allOf", "anyOf", "oneOf"} & {*schema}
        ):
            break
        if name not in fields:
            return _unknown(f"field in the output of {names[0]} named", name, list(fields))
        schema = fields[name]
    return ""


def in_order(steps: Sequence[Step], trail: Trail, faults: Faults) -> tuple[Step, ...]:
    """The same steps, in which `reads` keeps only those that `needs` does not already lead to."""
    bits = {step.name: 1 << at for at, step in enumerate(steps)}
    for step in steps:
        for key, names in (("needs", step.needs), ("on_failure", step.on_failure)):
            for name in (name for name in names if name not in bits):
                faults.add((*trail, step.name, key), _unknown(f"step beside {step.name} named", name, list(bits)))
    before = {step.name: [name for name in step.before if name in bits] for step in steps}
    try:
        order = list(TopologicalSorter(before).static_order())
    except CycleError as error:
        circle = error.args[1][::-1]
        told = some([f"{one} needs {other}" for one, other in pairwise(circle)], 10)
        faults.add((*trail, circle[0]), f"Steps wait for each other: {told}. To repeat steps, use max_rounds.")
        return tuple(steps)
    reach = dict(bits)
    for name in order:
        for other in before[name]:
            reach[name] |= reach[other]

    def further_reads(step: Step) -> tuple[str, ...]:
        known = 0
        for name in (*step.needs, *step.on_failure):
            known |= reach.get(name, 0)
        return tuple(name for name in step.reads if not known & bits.get(name, 0))

    return tuple(replace(step, reads=further_reads(step)) for step in steps)

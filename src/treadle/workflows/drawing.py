"""Draws a plan: as text, with a lane for each step that others wait for, or for Mermaid."""

import heapq
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from treadle.app.yaml.fields import as_text
from treadle.core.text import count, one_line
from treadle.workflows.plan import Approve, Delegate, Group, Nested, Plan, Route, Run, Step, Use

_MOST_LANES = 30


def as_lines(plan: Plan) -> str:
    inputs = ", ".join(one.name if one.required else f"{one.name}?" for one in plan.inputs)
    return "\n".join([f"{plan.name}({inputs})", *_rows(plan.steps)])


def _rows(steps: Sequence[Step]) -> Iterator[str]:
    """As git draws commits. A lane runs from a step down to the last one that waits for it."""
    ordered = _in_order(steps)
    last_use = {name: at for at, step in enumerate(ordered) for name in step.before}
    lanes: list[str] = []
    rows: list[tuple[str, str, Step]] = []
    for at, step in enumerate(ordered):
        joined = [lane for lane, name in enumerate(lanes) if name in step.before]
        ending = [lane for lane in joined if last_use[lanes[lane]] == at]
        if not ending and "" not in lanes:
            lanes.append("")
        own = ending[0] if ending else lanes.index("")
        left, right = min([own, *joined]), max([own, *joined])
        cells = []
        for lane, name in enumerate(lanes):
            if lane == own:
                sign = "●"
            elif lane in joined:
                leftmost, rightmost, between = ("╰", "╯", "┴") if lane in ending else ("├", "┤", "┼")
                sign = {right: rightmost, left: leftmost}.get(lane, between)
            elif name:
                sign = "│"
            else:
                sign = "─" if left < lane < right else " "
            cells.append(sign + ("─" if left <= lane < right else " "))
        lanes = ["" if lane in ending else name for lane, name in enumerate(lanes)]
        lanes[own] = step.name if step.name in last_use else ""
        if len(lanes) > _MOST_LANES:
            yield from _listed(ordered)
            return
        rows.append(("".join(cells), "".join("│ " if name else "  " for name in lanes), step))
    width, longest = 2 * len(lanes), max(len(step.name) for step in steps)
    for drawn, below, step in rows:
        yield f"{drawn:<{width}}{step.name:<{longest}}  {'; '.join(_traits(step))}"
        yield from (f"{below:<{width}}  {row}" for row in _inside(step))
        if below.strip():
            yield below.rstrip()


def _listed(steps: Sequence[Step]) -> Iterator[str]:
    """For a graph that is too wide to draw."""
    for step in steps:
        after = [f"after {', '.join(step.before)}"] if step.before else []
        yield f"● {step.name}  {'; '.join([*_traits(step), *after])}"
        yield from (f"    {row}" for row in _inside(step))


def _inside(step: Step) -> Iterator[str]:
    return _rows(inner) if (inner := _steps_inside(step)) else iter(())


def _steps_inside(step: Step) -> Sequence[Step]:
    if isinstance(step.action, Group):
        return step.action.steps
    return step.action.plan.steps if isinstance(step.action, Nested) else ()


def _in_order(steps: Sequence[Step]) -> list[Step]:
    """As near to the file's as can be."""
    position = {step.name: at for at, step in enumerate(steps)}
    sorter = TopologicalSorter({at: [position[name] for name in step.before] for at, step in enumerate(steps)})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        sorter.done(at := heapq.heappop(ready))
        ordered.append(steps[at])
    return ordered


def _traits(step: Step) -> list[str]:
    traits = [
        _kind(step),
        step.on_failure and f"if {' or '.join(step.on_failure)} fails",
        step.when and f"if {_bare(step.when)}",
        step.for_each is not None and f"for each of {_bare(as_text(step.for_each))}",
        step.max_rounds and f"{'up to ' if step.until else ''}{count(step.max_rounds, 'round')}",
        step.until and f"until {_bare(step.until)}",
        step.retries and count(step.retries, "retry", "retries"),
        step.timeout and f"within {step.timeout:g} s",
        step.may_fail and "may fail",
    ]
    return [trait for trait in traits if trait and isinstance(trait, str)]


def _kind(step: Step) -> str:
    match step.action:
        case Run(command):
            return f"run {one_line(command, 40)}"
        case Use(tool):
            return f"tool {tool}"
        case Delegate(expert=expert):
            return f"agent {expert or ''}".strip()
        case Route(experts=experts):
            return f"route to {one_line(', '.join(experts), 60) or 'any expert'}"
        case Nested(plan):
            return f"workflow {plan.name}"
        case Approve():
            return "approval"
    return "group" if isinstance(step.action, Group) else "prompt"


def _bare(expression: str) -> str:
    return one_line(expression.strip().removeprefix("{{").removesuffix("}}"), 60)


def as_mermaid(plan: Plan) -> str:
    return "\n".join(["flowchart TD", *_nodes(plan.steps, "s", "    ")])


def _nodes(steps: Sequence[Step], prefix: str, indent: str) -> Iterator[str]:
    ids = {step.name: f"{prefix}_{at}" for at, step in enumerate(steps)}
    for step in steps:
        label = "<br>".join(map(_escaped, [step.name, *_traits(step)]))
        if inner := _steps_inside(step):
            yield f'{indent}subgraph {ids[step.name]} ["{label.replace("<br>", ", ")}"]'
            yield from _nodes(inner, ids[step.name], f"{indent}    ")
            yield f"{indent}end"
        else:
            yield f'{indent}{ids[step.name]}["{label}"]'
    for step in steps:
        for name in dict.fromkeys(step.before):
            yield f"{indent}{ids[name]} {'-. fails .->' if name in step.on_failure else '-->'} {ids[step.name]}"


def _escaped(text: str) -> str:
    return "".join(one if one.isalnum() or one in " .,-_/" else f"#{ord(one)};" for one in text)

"""Turns a workflow's data, from YAML or Python, into a plan, or says all that is wrong with it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from treadle.app.yaml.fields import Faults, Fields, plain
from treadle.app.yaml.reading import Document
from treadle.core.errors import TreadleError
from treadle.core.spelling import Trail
from treadle.core.text import one_line
from treadle.workflows.expressions import NAME, TemplateError, statuses_in
from treadle.workflows.filling import MOST_ITEMS
from treadle.workflows.inputs import mismatch, typed
from treadle.workflows.plan import (
    Approve,
    Delegate,
    Group,
    Input,
    InputType,
    Leaf,
    Nested,
    Plan,
    Prompt,
    Route,
    Run,
    Step,
    Use,
    steps_in,
)
from treadle.workflows.references import Level, Namespace, Schemas, in_order
from treadle.workflows.shell_quoting import quotings
from treadle.workflows.templates import condition, template

MOST_STEPS = 10_000
_MOST_ROUNDS = 1_000
_DEEPEST_FILE = 10
_KINDS = {
    "agent": ("expert", "instructions", "tools", "model", "read_only", "isolated", "max_turns", "output"),
    "prompt": ("instructions", "model", "output"),
    "route": ("experts", "model", "read_only", "output"),
    "run": ("output",),
    "tool": ("with", "output"),
    "approve": (),
    "workflow": ("with",),
    "steps": ("result",),
}
_NAMING = "Start with a letter, and go on with up to 100 letters, digits, _ and -."
_FLOW = ("needs", "if", "on_failure", "may_fail", "for_each", "at_once", "until", "max_rounds")
_COMMON = (*_FLOW, "retries", "retry_delay", "timeout", "description")
_SCHEMA_WORDS = {"type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


class Files:
    """Reads each workflow file once, however many steps name it."""

    def __init__(self) -> None:
        self._plans: dict[Path, Plan | TreadleError] = {}
        self._open: list[Path] = []

    def plan_in(self, path: Path) -> Plan:
        if "\0" in str(path):
            raise TreadleError("A file's name cannot hold a NUL character.")
        if (real := path.resolve()) in self._open:
            raise TreadleError(f"{path} would run itself. To repeat steps, use max_rounds.")
        if len(self._open) >= _DEEPEST_FILE:
            raise TreadleError(f"Workflows can be nested {_DEEPEST_FILE} deep.")
        if real not in self._plans:
            self._open.append(real)
            try:
                document = Document(path, str(path))
                self._plans[real] = plan_of(document.data, path.stem, document.where, path.parent, self)
            except TreadleError as error:
                self._plans[real] = error
            self._open.pop()
        if isinstance(found := self._plans[real], TreadleError):
            raise found
        return found


def load_plan(path: str | Path) -> Plan:
    return Files().plan_in(Path(path).expanduser())


def plan_of(data: Any, name: str, where: Callable[[Trail, str], str], folder: Path, files: Files) -> Plan:
    if not isinstance(data, dict):
        raise TreadleError(f"{where((), '')}: A workflow is a mapping with `steps`.")
    top = Fields(data, (), Faults(where))
    top.allow(("name", "description", "inputs", "steps", "result"), "A workflow")
    inputs = tuple(_inputs(top))
    steps, result = _Checker(folder, files).graph(top, Namespace([one.name for one in inputs]))
    top.faults.refuse_if_any()
    return Plan(top.text("name") or name, steps, inputs, result, top.text("description"))


def _inputs(top: Fields) -> Iterator[Input]:
    given = top.values.get("inputs")
    specs = top.mapping("inputs") if isinstance(given, dict) else dict.fromkeys(top.names("inputs") or ())
    for name, spec in specs.items():
        if not isinstance(spec, dict):
            spec = {} if spec is None else {"default": spec}
        fields = Fields(spec, ("inputs", name), top.faults)
        fields.allow(("type", "default", "description"), "An input")
        if not re.fullmatch(NAME, name):
            fields.fault(name, f"`{one_line(name, 40)}` cannot name an input. {_NAMING}")
        kind: Any = fields.text("type") or _TYPES.get(type(spec.get("default")))
        if kind and kind not in get_args(InputType):
            fields.fault("type", f"There is no type {kind}. Choose from {', '.join(get_args(InputType))}.")
            kind = None
        one = Input(name, kind, "default" not in spec, None, fields.text("description"))
        try:
            yield one if spec.get("default") is None else replace(one, default=typed(one, spec["default"]))
        except TreadleError as error:
            fields.fault("default", str(error))
            yield one


class _Checker:
    def __init__(self, folder: Path, files: Files) -> None:
        self._folder, self._files = folder, files
        self._count = 0

    def graph(self, owner: Fields, namespace: Namespace) -> tuple[tuple[Step, ...], Any]:
        """The `steps` and the `result` of a workflow or a group."""
        trail, given = (*owner.trail, "steps"), owner.values.get("steps")
        if not isinstance(given, dict) or not given:
            owner.fault("steps", "`steps` must map names to steps, such as test: {run: make test}.")
            return (), None
        schemas, steps = _schemas_of(given), []
        for name, values in given.items():
            if not (isinstance(name, str) and re.fullmatch(NAME, name) and len(name) <= 100):
                owner.faults.add((*trail, name), f"`{one_line(str(name), 40)}` cannot name a step. {_NAMING}")
            level = Level(schemas, name, [])
            fields = Fields(values if isinstance(values, dict) else {}, (*trail, name), owner.faults)
            step = self._step(str(name), fields, namespace.within(level))
            steps.append(replace(step, reads=tuple(dict.fromkeys(level.reads))))
        _check_branches(steps, trail, owner.faults)
        return in_order(steps, trail, owner.faults), _data(owner, "result", namespace.within(Level(schemas, "", [])))

    def _step(self, name: str, fields: Fields, namespace: Namespace) -> Step:
        values = fields.values
        needs = fields.names("needs") or ()
        on_failure = fields.names("on_failure") or ()
        if len(kinds := [kind for kind in _KINDS if kind in values]) != 1:
            fields.allow([*_KINDS, *_COMMON, *dict.fromkeys(key for keys in _KINDS.values() for key in keys)], "A step")
            found = f"has {' and '.join(kinds)}, but takes only" if kinds else "needs"
            fields.faults.add(fields.trail, f"{name} {found} one of {', '.join(_KINDS)}.")
            return Step(name, Run(""), needs, on_failure)
        kind = kinds[0]
        fields.allow((kind, *_KINDS[kind], *_COMMON), f"A step with `{kind}`")
        for key, other in (("until", "max_rounds"), ("at_once", "for_each")):
            if key in values and values.get(other) is None:
                fields.fault(key, f"`{key}` needs `{other}`.")
        inner = namespace._replace(has_item=True) if "for_each" in values else namespace
        round_steps = _schemas_of(values["steps"] if kind == "steps" else {name: values | {"for_each": None}})
        if "max_rounds" in values or "until" in values:
            inner = inner._replace(previous=round_steps)
        if (timeout := fields.seconds("timeout")) == 0:
            fields.fault("timeout", "`timeout` must be above zero. For no limit, leave it out.")
        if kind == "approve" and "retries" in values:
            fields.fault("retries", "A person who has said no is not asked again.")
        self._count_in(1, fields)
        return Step(
            name,
            self._action(kind, fields, inner),
            needs,
            on_failure,
            when=_condition(fields, "if", namespace),
            may_fail=fields.flag("may_fail"),
            for_each=_items(fields, namespace),
            at_once=fields.number("at_once", 1, MOST_ITEMS),
            until=_condition(fields, "until", inner.within(Level(round_steps, "", []))),
            max_rounds=fields.number("max_rounds", 1, _MOST_ROUNDS),
            retries=fields.number("retries", 0, 100) or 0,
            retry_delay=1 if (delay := fields.seconds("retry_delay")) is None else delay,
            timeout=timeout,
            schema=_schema(fields),
            where=fields.faults.where(fields.trail, ""),
        )

    def _action(self, kind: str, fields: Fields, namespace: Namespace) -> Leaf | Group | Nested:
        def text(key: str) -> str:
            _check_templates(fields.text(key), (*fields.trail, key), fields.faults, namespace)
            return fields.text(key)

        if kind == "steps":
            return Group(*self.graph(fields, namespace))
        if kind == "workflow":
            return self._nested(fields, namespace)
        if not (main := text(kind)).strip() and not isinstance(fields.values[kind], list | dict):
            fields.fault(kind, f"`{kind}` is empty.")
        model, read_only = text("model") or None, fields.flag("read_only")
        match kind:
            case "agent":
                return Delegate(
                    main,
                    text("expert") or None,
                    text("instructions"),
                    fields.names("tools"),
                    model,
                    read_only,
                    fields.flag("isolated"),
                    fields.number("max_turns", 1, 1_000_000),
                )
            case "prompt":
                return Prompt(main, text("instructions"), model)
            case "route":
                return Route(main, _experts(fields), model, read_only)
            case "approve":
                return Approve(main)
            case "tool":
                if main == "Bash" or "{{" in main:
                    why = "For a command, use `run`, which keeps values as data."
                    fields.fault(kind, why if main == "Bash" else "A tool's name cannot be a template.")
                return Use(main, _arguments(fields, namespace))
        _check_command(main, fields)
        return Run(main)

    def _nested(self, fields: Fields, namespace: Namespace) -> Nested:
        given, inputs = fields.values["workflow"], _arguments(fields, namespace)
        try:
            plan = given if isinstance(given, Plan) else self._files.plan_in(self._folder / fields.text("workflow"))
        except TreadleError as error:
            fields.fault("workflow", str(error))
            return Nested(Plan("", ()))
        if fault := mismatch(plan, inputs):
            fields.fault("with", fault)
        self._count_in(sum(1 for _ in steps_in(plan.steps)), fields)
        return Nested(plan, inputs)

    def _count_in(self, steps: int, fields: Fields) -> None:
        self._count += steps
        if self._count > MOST_STEPS:
            raise TreadleError(f"{fields.faults.where(fields.trail, '')}: A workflow can have {MOST_STEPS:,} steps.")


def _schemas_of(steps: Any) -> Schemas:
    def of(values: Any) -> dict[str, Any] | None:
        is_one = isinstance(values, dict) and values.get("for_each") is None
        return values["output"] if is_one and isinstance(values.get("output"), dict) else None

    if not isinstance(steps, dict):
        return {}
    return {name: of(values) for name, values in steps.items() if isinstance(name, str)}


def _check_templates(data: Any, trail: Trail, faults: Faults, namespace: Namespace) -> None:
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            _check_templates(value, (*trail, key), faults, namespace)
    elif isinstance(data, str):
        try:
            for hole in template(data).holes:
                for fault, fragment in namespace.faults_in(hole):
                    faults.add(trail, fault, fragment)
        except TemplateError as error:
            faults.add(trail, str(error), "".join(re.findall("`([^`…]*)", str(error))[:1]))


def _check_command(command: str, fields: Fields) -> None:
    try:
        template(command)
    except TemplateError:
        return  # _check_templates has reported it
    try:
        quotings(command)
    except TemplateError as error:
        fields.fault("run", str(error))


def _data(fields: Fields, key: str, namespace: Namespace) -> Any:
    _check_templates(data := fields.data(key), (*fields.trail, key), fields.faults, namespace)
    return data


def _arguments(fields: Fields, namespace: Namespace) -> dict[str, Any]:
    _check_templates(arguments := fields.mapping("with"), (*fields.trail, "with"), fields.faults, namespace)
    return arguments


def _condition(fields: Fields, key: str, namespace: Namespace) -> str:
    if key not in fields.values:
        return ""
    try:
        for fault, _ in namespace.faults_in(condition(source := fields.text(key))):
            fields.fault(key, fault)
    except TemplateError as error:
        fields.fault(key, str(error))
        return ""
    return source


def _items(fields: Fields, namespace: Namespace) -> Any:
    """A list, or an expression with or without its braces."""
    if "for_each" not in fields.values:
        return None
    if not isinstance(given := fields.values["for_each"], str):
        if not isinstance(items := _data(fields, "for_each", namespace), list):
            fields.fault("for_each", "`for_each` must be a list, or a template that gives one.")
        return items
    _condition(fields, "for_each", namespace)
    return given if given.lstrip().startswith("{{") else f"{{{{ {given} }}}}"


def _experts(fields: Fields) -> dict[str, str]:
    if not isinstance(fields.values.get("experts"), dict):
        return dict.fromkeys(fields.names("experts") or (), "")
    described = Fields(fields.mapping("experts"), (*fields.trail, "experts"), fields.faults)
    return {name: described.text(name) for name in described.values}


def _schema(fields: Fields) -> dict[str, Any] | None:
    if (given := fields.values.get("output")) is None:
        return None
    from treadle.app.shapes import shape_of

    try:
        is_other_mapping = isinstance(given, dict) and given and _SCHEMA_WORDS.isdisjoint(given)
        if is_other_mapping or isinstance(given, str | list | int | float):
            raise TreadleError("`output` must be a JSON Schema, such as {type: array, items: {type: string}}.")
        schema: dict[str, Any] = plain(shape_of(given).schema)
    except TreadleError as error:
        fields.fault("output", str(error))
        return None
    return schema


def _check_branches(steps: list[Step], trail: Trail, faults: Faults) -> None:
    """A step that asks whether another has failed must be able to run once it has."""
    fatal = {step.name for step in steps if not step.may_fail} - {name for step in steps for name in step.on_failure}
    for step in (step for step in steps if step.when):
        for name, status in statuses_in(condition(step.when)):
            if status == "failed" and name in fatal:
                advice = f"Write on_failure: {name}, or give {name} may_fail: true."
                faults.add((*trail, step.name, "if"), f"If {name} fails, {step.name} is never reached. {advice}")
            elif status == "blocked" and name not in step.on_failure:
                advice = "Name the step that fails in on_failure."
                faults.add((*trail, step.name, "if"), f"If {name} is blocked, so is {step.name}. {advice}")

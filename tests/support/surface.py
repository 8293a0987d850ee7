"""The public surface as lines of text. An indented line belongs to the one above it.

Types are spelt here and not by `repr`, so that each version of Python gives the same text.
"""

import argparse
import enum
import inspect
import json
import re
import types
import typing
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import msgspec

import treadle
from treadle import events, testing
from treadle.cli import SUBCOMMANDS, claude_flags
from treadle.cli.agent_flags import add_agent_flags
from treadle.core.display import Diff, Display, Summary
from treadle.core.events import FileChange, WeakerTest
from treadle.core.messages import Citation, Reply, ToolResult, ToolSpec
from treadle.engine.running import Stream
from treadle.engine.timeline import RewindPoint
from treadle.engine.views import NetChange, Overview
from treadle.frontends.server.openapi import description_of
from treadle.frontends.server.routes import ROUTES
from treadle.providers.vendors import PROVIDERS, SEARCH_SERVICES

ROOT = Path(__file__).parents[2]
REQUIRED = "(required)"

RETURNED = (
    Citation,
    Diff,
    FileChange,
    NetChange,
    Overview,
    Reply,
    RewindPoint,
    Stream,
    Summary,
    ToolResult,
    ToolSpec,
    WeakerTest,
)
"""What a program is handed, and never needs to import."""

NOT_PROMISED = {
    "ApprovalRequested": "effects",
    "Compacted": "dropped note request pictures shortened",
    "Diff": "heading names",
    "FileChange": "before after raw of name is_of_folder is_of_cache loses_something",
    "NetChange": "dependents",
    "QuestionAsked": "own aside",
    "Reply": "blocks extra",
    "Request": "messages carried is_aside",
    "RunStarted": "request servers banned",
    "ScriptedModel": "reply close name",
    "Task": "wished_model by_model",
    "ToolCall": "extra",
    "ToolDecided": "effects",
    "ToolFinished": "display attachments",
    "ToolOutput": "display media fault",
    "UserSaid": "pictures",
}
"""Members that Treadle's own parts share through these classes. docs/library.md has the same list."""

MADE_BY_TREADLE = (treadle.Session, treadle.Context, treadle.MemoryStore, treadle.Retriever, treadle.RunError, Stream)
SPECIAL = ("__aenter__", "__anext__", "__add__")
BORROWED_VARIABLES = (
    *("ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_MODEL", "MCP_CLIENT_SECRET", "MCP_TIMEOUT", "MCP_TOOL_TIMEOUT"),
    *("CLAUDE_ENV_FILE", "CLAUDE_PLUGIN_DATA", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR", "CLAUDE_SKILL_DIR"),
    *("GH_TOKEN", "GITHUB_TOKEN", "HF_ENDPOINT", "HF_TOKEN", "NO_COLOR", "TEMPORAL_ADDRESS"),
)
OWN_VARIABLES = ("TREADLE_COPY", "TREADLE_ORIGINAL", "TREADLE_SANDBOX")  # between Treadle's own processes


def indented(lines):
    return [f"    {line}" for line in lines]


def spelt(kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, str | typing.ForwardRef):
        return " | ".join(sorted(getattr(kind, "__forward_arg__", kind).split(" | ")))
    if isinstance(kind, list):
        return f"[{', '.join(map(spelt, kind))}]"
    if origin is typing.Literal:
        return " | ".join(sorted(map(json.dumps, arguments)))
    if origin in (typing.Union, types.UnionType):
        if set(arguments) >= set(typing.get_args(events.LoggedEvent)):
            return "Event" if events.TextDelta in arguments else "LoggedEvent"
        names = {"Display" if one in typing.get_args(Display) else spelt(one) for one in arguments}
        names = {"Diff", "None"} if set(arguments) == {Diff, type(None)} else names - {"Amended"}
        return " | ".join(sorted(names, key=lambda name: (name == "None", name)))
    if origin is typing.Annotated:
        return spelt(arguments[0])
    if origin:
        return f"{origin.__name__}[{', '.join(map(spelt, arguments))}]"
    name = {None: "None", type(None): "None", ...: "...", Callable: "Callable"}.get(kind) or kind.__name__
    return name.removeprefix("Public")


def _function(name, function, *, returns=True):
    signature = inspect.signature(function)
    result = f" -> {spelt(signature.return_annotation)}" * returns
    lines = [f"{'async ' * inspect.iscoroutinefunction(function)}def {name}{result}"]
    for place, one in enumerate((one for one in signature.parameters.values() if one.name != "self"), 1):
        is_many = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        mark = {one.KEYWORD_ONLY: "", one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, f"{place}. ")
        default = "" if is_many else f" {REQUIRED}" if one.default is one.empty else f" = {one.default!r}"
        lines.append(f"    {mark}{one.name}: {spelt(one.annotation)}{default}")
    return lines


def _fields(kind):
    """Their order counts, up to the first that is not promised, since calls and `case` go by it."""
    is_ours = kind in RETURNED or kind.__name__ in (*events.__all__, "Outcome", "Request")
    if issubclass(kind, tuple):
        fields = [(name, hint, None) for name, hint in typing.get_type_hints(kind).items()]
    else:
        fields = [(one.name, one.type, None if one.required else one) for one in msgspec.structs.fields(kind)]
    hidden = NOT_PROMISED.get(kind.__name__, "").split()
    for place, (name, hint, optional) in enumerate(fields, 1):
        mark = "" if any(earlier in hidden for earlier, *_ in fields[:place]) else f"{place}. "
        if optional:
            default = optional.default if optional.default_factory is msgspec.NODEFAULT else optional.default_factory()
        ending = "" if is_ours else f" = {default!r}" if optional else f" {REQUIRED}"
        yield name, [f"{mark}{name}: {spelt(hint)}{ending}"]


def _members(kind):
    is_record = issubclass(kind, msgspec.Struct | tuple)
    found = dict(_fields(kind)) if is_record else {}
    for name, hint in ({} if is_record else inspect.get_annotations(kind)).items():
        found[name] = [f"{name}: {spelt(hint)}"]
    for name, member in sorted(vars(kind).items()):
        if isinstance(member, property):
            found[name] = [f"{name}: {spelt(inspect.signature(member.fget).return_annotation)}"]
        elif name == "__init__" and kind not in MADE_BY_TREADLE:
            found = {"": _function(name, member, returns=False)} | found
        elif isinstance(member, types.FunctionType | classmethod) and (name[0] != "_" or name in SPECIAL):
            found[name.strip("_")] = _function(name, getattr(kind, name))
    if not is_record and inspect.isfunction(made := vars(kind).get("__init__")) and made.__module__ != "typing":
        for name in re.findall(r"self\.([a-z]\w*)(?=(?::.*)? = )", inspect.getsource(made)):
            found[name] = [name]
    hidden = NOT_PROMISED.get(kind.__name__, "").split()
    return [line for name, lines in found.items() if name[:1] != "_" and name not in hidden for line in lines]


def _named(name, value):
    if inspect.isfunction(value):
        return _function(name, value)
    if not inspect.isclass(value):
        return [name]
    if issubclass(value, enum.Enum):
        return [f"class {name}", *indented(f"{one.name} = {one.value!r}" for one in value)]
    bases = [base.__name__ for base in value.__bases__ if issubclass(base, Exception)]
    return [f"class {name}" + "".join(f"({base})" for base in bases), *indented(_members(value))]


def library():
    for module in (treadle, events, testing):
        yield module.__name__
        for name in module.__all__:
            is_twin = module is events and name in treadle.__all__
            yield from indented([name] if is_twin else _named(name, getattr(module, name)))
    yield "what they return"
    yield from indented(line for kind in RETURNED for line in _named(kind.__name__, kind))


def _arguments(parser):
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction | argparse._SubParsersAction):
            continue
        name = action.metavar or action.dest.upper()
        value = " | ".join(action.choices) if action.choices else "VALUE" if action.option_strings else name
        forms = {0: "", "?": f"[ {value} ]", "*": f"[ {value} ... ]", "+": f"{value} ..."}
        default = "" if action.default in (None, False, "", [], argparse.SUPPRESS) else f"= {action.default}"
        required = REQUIRED * (action.required and action.nargs != "*")
        yield " ".join(filter(None, (*action.option_strings, forms.get(action.nargs, value), default, required)))


def _command(name, parser, shared):
    assert not parser.allow_abbrev, f"{name} takes any start of a flag, which would be a promise too"
    own = list(_arguments(parser))
    yield name
    yield from indented(
        ["AGENT FLAGS", *(line for line in own if line not in shared)] if set(shared) <= set(own) else own
    )
    for action in (one for one in parser._actions if isinstance(one, argparse._SubParsersAction)):
        for word, inner in action.choices.items():
            yield from _command(f"{name} {word}", inner, shared)


def commands():
    add_agent_flags(parser := argparse.ArgumentParser())
    yield from ("AGENT FLAGS", *indented(shared := list(_arguments(parser))))
    claude_flags._add_flags(parser := import_module("treadle.cli.run").build_parser())
    yield from _command("treadle", parser, shared)
    for name in SUBCOMMANDS:
        module = import_module(f"treadle.cli.{name}")
        yield from _command(f"treadle {name}", module.build_parser(), shared)
        for word, parser in getattr(module, "subcommands", dict)().items():
            yield from _command(f"treadle {name} {word}", parser, shared)


def _type_in(schema):
    if "$ref" in schema:
        return re.split(r"[/.]|__", schema["$ref"])[-1]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(sorted(map(_type_in, choices)))
    if "enum" in schema:
        return " | ".join(sorted(map(json.dumps, schema["enum"])))
    if isinstance(items := schema.get("items"), dict):
        return f"[ {_type_in(items)} ]"
    if isinstance(entry := schema.get("additionalProperties"), dict):
        return f"{{ {_type_in(entry)} }}"
    return schema.get("type", "any")


def _keys(path, schema, parts, within=()):
    """By their paths, so that the names of the structs are no promise."""
    for one in schema.get("anyOf", [schema]):
        if (name := one.get("$ref", "").rpartition("/")[2]) in within:
            continue
        one, inside = (parts[name], (*within, name)) if name else (one, within)
        for step, inner in ((".*", one.get("additionalProperties")), ("[]", one.get("items"))):
            yield from _keys(path + step, inner, parts, inside) if isinstance(inner, dict) else ()
        for key, inner in one.get("properties", {}).items():
            kind = re.sub(r'(?<![\w"])[A-Z]\w+(?![\w"])', "object", _type_in(inner))
            default = f" = {json.dumps(inner['default'])}" if inner.get("default") not in (None, "", []) else ""
            yield f"{path}.{key}: {kind}{default}{f' {REQUIRED}' * (key in one.get('required', ()))}".lstrip(".")
            yield from _keys(f"{path}.{key}", inner, parts, inside)


def settings():
    """test_settings_schema.py keeps the schema true. All hooks have one form, as do all requests."""
    schema = json.loads((ROOT / "docs/settings.schema.json").read_bytes())
    repeats = re.compile(r"hooks\.(?!Stop\[)\w+\[|models\.\*\.(request|defaults)\.")
    return [line for line in _keys("", schema, schema["$defs"]) if not repeats.match(line)]


def variables():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(treadle.__file__).parent.rglob("*.py"))
    services = (*PROVIDERS.values(), *SEARCH_SERVICES.values())
    theirs = {name for one in services for name in (one.url_variable, *one.key_variables)}
    theirs |= {name for name in BORROWED_VARIABLES if f'"{name}"' in source}
    return sorted({*re.findall(r"\bTREADLE_[A-Z_]+", source), *theirs} - {*OWN_VARIABLES, ""})


def routes():
    api = description_of([route for route in ROUTES if route.media != "text/html"])
    parts = api["components"]["schemas"]
    for route in ROUTES:
        yield f"{route.method} {route.path} ({route.access})"
        operations = api["paths"].get(route.path, {}).get(route.method.lower(), {})
        for one in (one for one in operations.get("parameters", ()) if one["in"] == "query"):
            yield f"    ?{one['name']}: {_type_in(one['schema'])}{f' {REQUIRED}' * one['required']}"
        for content in operations.get("requestBody", {}).get("content", {}).values():
            yield from indented(_keys("body", content["schema"], parts))
        for status, response in operations.get("responses", {}).items():
            shapes = (f"{media} {_type_in(one['schema'])}" for media, one in response.get("content", {}).items())
            yield from [f"    {' '.join([status, *shapes])}"] * (status != "default")
    for name in sorted(_answers_in([path.values() for path in api["paths"].values()], parts)):
        yield _type_in({"$ref": name})
        yield from indented(f"{key}: {_type_in(one)}" for key, one in parts[name].get("properties", {}).items())


def _answers_in(paths, parts):
    """The names of the objects that a response can hold."""
    found, waiting = set(), [operation["responses"] for path in paths for operation in path]
    while waiting:
        names = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(waiting.pop()))) - found
        found |= names
        waiting += (parts[name] for name in names)
    return found


def shape_of(value, path=""):
    """The keys of some JSON. A tool's input and the like are data."""
    if isinstance(value, list):
        return sorted({line for one in value for line in shape_of(one, f"{path}[]")})
    if not isinstance(value, dict) or path.endswith((".input", ".tool_input", ".price", ".waiting")):
        return []
    kinds = {bool: ": boolean", int: ": number", float: ": number", str: ": string", list: ": array", dict: ": object"}
    own = [f"{path}.{key}{kinds.get(type(one), '')}" for key, one in value.items()]
    return sorted({*own, *(line for key, one in value.items() for line in shape_of(one, f"{path}.{key}"))})


def facts_in(text):
    """Each line, with those that it is under."""
    above, facts = [], []
    for line in (line for line in text.splitlines() if line.strip() and not line.startswith("#")):
        above[(len(line) - len(line.lstrip())) // 4 :] = [line.strip()]
        facts.append(tuple(above))
    return facts


def breaks(promised, actual):
    """What is gone or has changed, and what has come to be required. More choices or aliases break nothing."""
    old, new = facts_in(promised), facts_in(actual)
    added = set(new) - set(old)
    gone = [fact for fact in old if fact not in set(new) and not any(_widens(one, fact) for one in added)]
    stricter = [
        fact
        for fact in new
        if fact in added
        and fact[-1].endswith(REQUIRED)
        and not any(_widens(fact, one) for one in old)
        and _has_an_old_owner(fact, old)
    ]
    return [f"gone or changed: {' > '.join(fact)}" for fact in gone] + [
        f"newly required: {' > '.join(fact)}" for fact in stricter
    ]


def _widens(new, old):
    return len(new) == len(old) and all(map(_is_as_wide, new, old))


def _is_as_wide(new, old):
    """Whether it differs only by more choices, more names for a flag, or a default for what was required."""
    (now, _, default), (was, _, old_default) = (line.removesuffix(REQUIRED).partition(" = ") for line in (new, old))
    now, was = (Counter(re.findall(r"[^\s\[\],]+", line)) for line in (now, was))
    added = Counter({word: times for word, times in (now - was).items() if not word.startswith("-")})
    is_as_easy = old.endswith(REQUIRED) or (default == old_default and not new.endswith(REQUIRED))
    return is_as_easy and was <= now and added.total() == 2 * added["|"]


def _has_an_old_owner(fact, old):
    """A new method or section may require what it likes."""
    section = fact[-1].partition(": ")[0].rpartition(".")[0].rstrip("[].*")
    if section.isdigit() or section in ("", "body"):
        return fact[:-1] in old
    return any(one[:-1] == fact[:-1] and one[-1].startswith(f"{section}: ") for one in old)

"""Reads Claude Code's `hooks` setting."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from treadle.core.messages import Json
from treadle.core.spelling import Trail, Where, slips_in
from treadle.core.text import one_line, suggestion

EVENTS = """SessionStart SessionEnd UserPromptSubmit PreToolUse PermissionRequest PermissionDenied PostToolUse
PostToolUseFailure PostToolBatch Notification SubagentStart SubagentStop Stop StopFailure PreCompact
PostCompact""".split()  # noqa: SIM905

GUARDS = ("PreToolUse", "UserPromptSubmit")

_NEEDS = {
    "command": ("command",),
    "http": ("url",),
    "prompt": ("prompt",),
    "agent": ("prompt",),
    "mcp_tool": ("server", "tool"),
}
_SECONDS = {"prompt": 30, "agent": 120, "SessionEnd": 10}  # by type, or by event
_USUAL_SECONDS = 600


class Handler(Struct, frozen=True, rename="camel"):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    allowed_env_vars: tuple[str, ...] = ()
    prompt: str = ""
    server: str = ""
    tool: str = ""
    input: Json = field(default_factory=dict)
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    condition: str = field(default="", name="if")
    in_background: bool = field(default=False, name="async")
    once: bool = False
    status_message: str = ""
    on_failure: str = "continue"  # any other word blocks


class Hook(Struct, frozen=True):
    event: str
    matcher: str
    handler: Handler
    source: str
    variables: Mapping[str, str]  # of its plugin or skill
    callback: Callable[[Json], Awaitable[Json]] | None = None  # in the program that drives the session

    @property
    def name(self) -> str:
        handler = self.handler
        words = [handler.command, *(handler.args or ())]
        return one_line(" ".join(words) or handler.url.partition("?")[0] or handler.prompt or handler.tool, 80)

    @property
    def seconds(self) -> float:
        return self.handler.timeout or _SECONDS.get(self.event) or _SECONDS.get(self.handler.type, _USUAL_SECONDS)

    def blocks_by_failing(self, *, timed_out: bool) -> bool:
        """A program's guard that gives no answer in time must not wave its call through."""
        is_guard = self.callback is not None and self.event in GUARDS
        return (timed_out and is_guard) or (self.handler.on_failure != "continue" and not self.event.endswith("Stop"))

    def matches(self, subject: str) -> bool:
        """Plain names are exact. Anything else is a regular expression."""
        if self.matcher in ("", "*"):
            return True
        if re.fullmatch(r"[\w\s|,-]+", self.matcher):
            return subject in re.split(r"[\s|,]+", self.matcher)
        return re.search(self.matcher, subject) is not None


class _Group(Struct):
    hooks: list[Any]
    matcher: str | None = None


def read_hooks(
    config: Any, source: str, variables: Mapping[str, str], faults: list[str], where: Where | None = None
) -> Iterator[Hook]:
    """A bad entry is left out, and added to `faults`."""
    where = where or (lambda _: source)
    if not isinstance(config, dict):
        faults.append(f"In {where(('hooks',))}, `hooks` is not an object with a list for each event, and is ignored.")
        return
    for event, groups in config.items():
        if event not in EVENTS:
            if groups:
                hint = suggestion(str(event), EVENTS)
                faults.append(f"In {where(('hooks', event))}, the hooks for {event} never run.{hint}")
            continue
        for number, given in enumerate(groups if isinstance(groups, list) else [groups]):
            trail: Trail = ("hooks", event, number) if isinstance(groups, list) else ("hooks", event)
            faults += slips_in(given, _Group, where, trail)
            try:
                group = msgspec.convert(given, _Group)
                re.compile("" if group.matcher == "*" else group.matcher or "")
            except (ValueError, re.error, OverflowError, RecursionError) as error:
                what = "" if isinstance(error, ValueError) else "Its matcher is no regular expression: "
                faults.append(f"In {where(trail)}, a {event} hook is ignored. {what}{error}.")
                continue
            for place, entry in enumerate(group.hooks):
                faults += slips_in(entry, Handler, where, (*trail, "hooks", place))
                try:
                    yield Hook(event, (group.matcher or "").strip(), _handler(entry), source, variables)
                except ValueError as error:
                    faults.append(f"In {where((*trail, 'hooks', place))}, a {event} hook is ignored. {error}.")


def _handler(entry: Any) -> Handler:
    handler = msgspec.convert(entry, Handler, strict=False)
    if handler.type not in _NEEDS:
        raise ValueError(f"Its type is {handler.type!r}, and not one of {', '.join(_NEEDS)}")
    if missing := [name for name in _NEEDS[handler.type] if not getattr(handler, name).strip()]:
        raise ValueError(f"It has no {missing[0]}")
    return handler

"""What goes to stdout: the answer, or Claude Code's `json` and `stream-json` objects."""

import sys
import uuid

import msgspec
from msgspec.structs import asdict

from treadle.core.events import (
    AgentStarted,
    Checked,
    Compacted,
    Event,
    HookRan,
    ModelSwitched,
    Relayed,
    Replied,
    Result,
    Retrying,
    RunStarted,
    ToolDecided,
    ToolFinished,
)
from treadle.core.messages import Json, Reply, Text, Thinking, ToolCall, Usage, is_users
from treadle.core.spending import Breakdown, Charge, Tally
from treadle.core.text import harmless

_STOPS = {"length": "max_tokens", "interrupted": None, "stop_sequence": "stop_sequence", "paused": "pause_turn"}
_SUBTYPES = {"done": "success", "error": "error_during_execution"}


class Output:
    def __init__(self, output_format: str, session_id: str, partial: bool = False, hook_events: bool = False) -> None:
        self.format, self._session_id, self._hook_events = output_format, session_id, hook_events
        self._partials = None
        if partial:
            from treadle.frontends.headless.partials import Partials

            self._partials = Partials()
        self._denials: list[Json] = []
        self._api_ms = 0
        self._spent = Breakdown(["model"])
        self._stop_reason: str | None = None
        self._calls_by_agent: dict[str, str] = {}

    def show(self, event: Event) -> None:
        if self.format == "text":
            if isinstance(event, Result) and event.text and event.status == "done":
                _write((harmless(event.text) if sys.stdout.isatty() else event.text).rstrip("\n").encode())
            return
        for fields in self.objects(event):
            if self.format == "stream-json" or fields["type"] == "result":
                _write(msgspec.json.encode(fields))

    def objects(self, event: Event) -> list[Json]:
        """The lines of `stream-json` that an event amounts to."""
        fields = self._fields(event)
        before: list[Json] = []
        if self._partials:
            before += self._partials.lines(event, fields["message"] if fields and isinstance(event, Replied) else None)
        inner = event.event if isinstance(event, Relayed) else event
        if self._hook_events and isinstance(inner, HookRan):
            before += _hook_lines(inner)
        return [self.stamped(one) for one in (*before, fields) if one]

    def stamped(self, fields: Json) -> Json:
        return {**fields, "session_id": self._session_id, "uuid": fields.get("uuid") or str(uuid.uuid4())}

    def _fields(self, event: Event) -> Json | None:
        if (charge := Charge.of(event)) and charge.model:
            self._spent.add([charge])
        match event:
            case RunStarted(model, cwd, mode, tools):
                start: Json = {"cwd": cwd, "model": model, "permissionMode": mode, "tools": tools}
                start["mcp_servers"] = [{"name": name, "status": state} for name, state in event.servers.items()]
                return {"type": "system", "subtype": "init", **start}
            case Retrying(reason, attempt, wait_seconds):
                retry = {"attempt": attempt, "retry_delay_ms": round(wait_seconds * 1000), "error": reason}
                return {"type": "system", "subtype": "api_retry", **retry}
            case ModelSwitched(model, previous, cause):
                switch = {"model": model, "previous": previous, "cause": cause}
                return {"type": "system", "subtype": "model_switched", **switch}
            case Compacted(_, tokens_before, _, by_user):
                metadata = {"trigger": "manual" if by_user else "auto", "pre_tokens": tokens_before}
                return {"type": "system", "subtype": "compact_boundary", "compact_metadata": metadata}
            case Replied(reply, duration_ms):
                self._api_ms += duration_ms
                message = assistant_message(reply)
                self._stop_reason = message["stop_reason"]
                return {"type": "assistant", "message": message, "parent_tool_use_id": None}
            case AgentStarted(agent_id):
                self._calls_by_agent[agent_id] = event.call_id or agent_id
            case Relayed(agent_id, Replied(reply, duration_ms)):
                self._api_ms += duration_ms
                parent = self._calls_by_agent[agent_id]
                return {"type": "assistant", "message": assistant_message(reply), "parent_tool_use_id": parent}
            case Relayed(agent_id, ToolDecided() | ToolFinished() as inner) if fields := self._fields(inner):
                return fields | {"parent_tool_use_id": self._calls_by_agent[agent_id]}
            case ToolDecided(call, allowed=False) if event.decided_by != "validation" and not is_users(call.id):
                self._denials.append({"tool_name": call.name, "tool_use_id": call.id, "tool_input": call.input})
            case ToolFinished(call_id, _, text, is_error) if not is_users(call_id):
                block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
                return {"type": "user", "message": {"role": "user", "content": [block]}, "parent_tool_use_id": None}
            case Result():
                return self._result(event)
        return None

    def _result(self, result: Result) -> Json:
        fields = {
            "type": "result",
            "subtype": _SUBTYPES.get(result.status, f"error_{result.status}"),
            "is_error": result.status != "done",
            "result": result.text,
            "stop_reason": self._stop_reason,
            "num_turns": result.turns,
            "duration_ms": result.duration_ms,
            "duration_api_ms": self._api_ms,
            "total_cost_usd": result.usage.cost_usd,
            "usage": _usage(result.usage),
            "modelUsage": {model: _model_usage(tally) for model, tally in self._spent.by["model"].items()},
            "permission_denials": self._denials,
        }
        if result.output is not None:
            fields["structured_output"] = result.output
        if result.checks:
            fields["checks"] = list(map(_check, result.checks))
        if result.citations:
            fields["citations"] = result.citations
        return fields if result.status == "done" else fields | {"errors": [result.reason]}


def _hook_lines(ran: HookRan) -> list[Json]:
    """The lines for a hook's start and end come together, since the log holds only the end."""
    about = {"type": "system", "hook_id": str(uuid.uuid4()), "hook_name": ran.hook, "hook_event": ran.event}
    outcome = "error" if ran.outcome == "failed" else "success"
    return [about | {"subtype": "hook_started"}, about | {"subtype": "hook_response", "outcome": outcome}]


def _check(checked: Checked) -> Json:
    """With every field. The log's form leaves out the defaults."""
    return asdict(checked) | {"weaker_tests": list(map(asdict, checked.weaker_tests))}


def assistant_message(reply: Reply) -> Json:
    content: list[Json] = []
    for block in reply.blocks:
        match block:
            case Text(text):
                content.append({"type": "text", "text": text})
            case Thinking(text, signature):
                content.append({"type": "thinking", "thinking": text, "signature": signature})
            case ToolCall(call_id, name, arguments):
                content.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
    stop = _STOPS.get(reply.stop, "tool_use" if reply.calls else "end_turn")
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": stop,
        "usage": _usage(reply.usage),
    }


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }


def _model_usage(tally: Tally) -> Json:
    return {
        "inputTokens": tally.input_tokens,
        "outputTokens": tally.output_tokens,
        "cacheReadInputTokens": tally.cache_read_tokens,
        "cacheCreationInputTokens": tally.cache_write_tokens,
        "costUSD": tally.cost_usd,
    }


def _write(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()

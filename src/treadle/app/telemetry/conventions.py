"""A span in the terms of OpenTelemetry's GenAI conventions. Their constants are deprecated, so these are literals."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from treadle.app.tracing.spans import Span
from treadle.core import events
from treadle.core.messages import Json, Reply, Text, Thinking, ToolCall, is_users
from treadle.providers.vendors import PROVIDERS

LONGEST_TEXT = 20_000

_PROVIDER_NAMES = {"gemini": "gcp.gemini", "kimi": "moonshot_ai"}
_FINISH_REASONS = {"length": "length", "interrupted": "error", "paused": "pause"}
_OPTIONS = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "effort": "reasoning.level",
}


def name_of(span: Span) -> str:
    facts = dimensions_of(span)
    subject = facts.get("gen_ai.tool.name") or facts.get("gen_ai.agent.name") or facts.get("gen_ai.request.model")
    if operation := facts.get("gen_ai.operation.name"):
        return f"{operation} {subject}"
    return f"{span.kind} {span.name}" if span.kind in ("hook", "wait") else span.kind


def dimensions_of(span: Span) -> dict[str, str]:
    """The attributes that have few values, and so suit a metric."""
    match span.kind:
        case "run":
            return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "treadle", **_of_model(span.name)}
        case "agent":
            model = span.opening.model if isinstance(span.opening, events.AgentStarted) else ""
            return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": span.name, **_of_model(model)}
        case "model":
            return {"gen_ai.operation.name": "chat", **_of_model(span.name)}
        case "tool":
            return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": span.name[:100]}
    return {}


def error_of(span: Span) -> dict[str, str]:
    if span.outcome in ("ok", "forked") or span.kind == "wait":
        return {}
    match span.closing:
        case events.Result(status, fault=fault):
            return {"error.type": fault or status}
        case events.AgentEnded(_, status):
            return {"error.type": status}
    return {"error.type": span.outcome}


def attributes_of(span: Span) -> Json:
    """None of these quotes a prompt, a file, a command or an answer."""
    fields: Json = dimensions_of(span) | error_of(span)
    fields |= {"gen_ai.conversation.id": span.log, "treadle.step": span.step, "treadle.outcome": span.outcome}
    if span.spent.requests:
        fields |= _usage(span)
    match span.opening:
        case events.RunStarted(mode=mode):
            fields["treadle.permission_mode"] = mode
        case events.AgentStarted(agent_id):
            fields["treadle.agent.id"] = agent_id
        case events.RequestSent(request=options):
            run = span.parent.opening if span.parent else None
            asked = run.request if options is None and isinstance(run, events.RunStarted) else options or {}
            fields |= {f"gen_ai.request.{name}": asked[ours] for ours, name in _OPTIONS.items() if ours in asked}
        case events.ToolDecided(call, _, decided_by) as decided:
            fields |= {"gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
            fields |= {"treadle.decided_by": decided_by, "treadle.sandboxed": decided.sandboxed}
        case events.Retrying(attempt=attempt):
            fields["treadle.attempt"] = attempt
        case events.Compacted(_, before, after):
            fields |= {"treadle.tokens_before": before, "treadle.tokens_after": after}
        case events.Checked(verdict, new_failures=new, old_failures=old):
            fields |= {"treadle.verdict": verdict, "treadle.new_failures": len(new), "treadle.old_failures": len(old)}
    match span.closing:
        case events.Replied(reply):
            fields["gen_ai.response.finish_reasons"] = [_finish_reason(reply)]
        case events.Spent(purpose=purpose):
            fields["treadle.purpose"] = purpose
    return fields


def content_of(span: Span, redact: Callable[[str], str]) -> dict[str, str]:
    """A request gives only what the one before did not, or a session's size would be squared."""
    fields: Json = {}
    if inputs := list(_inputs(span.told)):
        fields["gen_ai.input.messages"] = inputs
    for briefing in (event for event in span.told if isinstance(event, events.Briefed)):
        fields["gen_ai.system_instructions"] = [_text(briefing.system)]
    if isinstance(span.opening, events.ToolDecided):
        fields["gen_ai.tool.call.arguments"] = span.opening.call.input
    match span.closing:
        case events.Replied(reply):
            fields["gen_ai.output.messages"] = [_answer(list(_parts(reply)), _finish_reason(reply))]
        case events.Result(status, text) if text:
            fields["gen_ai.output.messages"] = [_answer([_text(text)], "stop" if status == "done" else "error")]
        case events.ToolFinished(text=text):
            fields["gen_ai.tool.call.result"] = text
        case _ if span.detail:
            fields["treadle.detail"] = span.detail
    cleaned = {name: fit_to_send(value, redact) for name, value in fields.items()}
    return {name: one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for name, one in cleaned.items()}


def fit_to_send(value: Any, redact: Callable[[str], str]) -> Any:
    """Redacted before it is cut, since half a secret is not recognised."""
    if isinstance(value, str):
        text = redact(value)
        return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}[cut]"
    if isinstance(value, dict):
        return {redact(name): fit_to_send(item, redact) for name, item in value.items()}
    return [fit_to_send(item, redact) for item in value] if isinstance(value, list) else value


def _of_model(name: str) -> dict[str, str]:
    provider, _, model_id = name.partition("/")
    if name.startswith("claude-"):
        provider, model_id = "anthropic", name
    vendor = PROVIDERS[provider].vendor if provider in PROVIDERS else provider
    fields = {"gen_ai.provider.name": _PROVIDER_NAMES.get(vendor, vendor), "gen_ai.request.model": model_id or name}
    return fields if name else {}


def _usage(span: Span) -> Json:
    """Only what is paid for has the conventions' names, so that a sum over a trace counts nothing twice."""
    spent, is_sum = span.spent, span.kind in ("run", "agent")
    cost_name = "treadle.total_cost_usd" if is_sum else "treadle.cost_usd"
    cost = {} if spent.cost_usd is None else {cost_name: spent.cost_usd}
    if is_sum:
        return cost | {"treadle.total_tokens": spent.total_tokens}
    return cost | {
        "gen_ai.usage.input_tokens": spent.prompt_tokens,
        "gen_ai.usage.output_tokens": spent.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": spent.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": spent.cache_write_tokens,
        "gen_ai.usage.cache_creation.input_tokens": spent.cache_write_tokens,  # its earlier name
    }


def _inputs(told: Iterable[events.LoggedEvent]) -> Iterator[Json]:
    for event in told:
        match event:
            case events.UserSaid(text) | events.JobStarted(text) | events.Noted(text) if text:
                yield {"role": "user", "parts": [_text(text)]}
            case events.ToolFinished(call_id, _, text) if not is_users(call_id):
                yield {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": text}]}


def _parts(reply: Reply) -> Iterator[Json]:
    for block in reply.blocks:
        match block:
            case Text(text):
                yield _text(text)
            case Thinking(text):
                yield {"type": "reasoning", "content": text}
            case ToolCall(call_id, name, arguments):
                yield {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def _text(text: str) -> Json:
    return {"type": "text", "content": text}


def _answer(parts: list[Json], finish_reason: str) -> Json:
    return {"role": "assistant", "parts": parts, "finish_reason": finish_reason}


def _finish_reason(reply: Reply) -> str:
    return _FINISH_REASONS.get(reply.stop, "tool_call" if reply.calls else "stop")

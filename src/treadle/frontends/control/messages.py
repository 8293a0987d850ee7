"""`stream-json` for a session of many turns."""

from msgspec.structs import replace

from treadle.core.events import AgentEnded, AgentStarted, Event, Relayed, Replied, Result, RunStarted
from treadle.core.messages import Json, Usage
from treadle.core.version import __version__
from treadle.frontends.control.places import uuid_at
from treadle.frontends.headless.formats import Output

# The first is the release whose protocol this is. The SDK warns its user unless it is given one.
VERSIONS = {"claude_code_version": "2.1.358", "treadle_version": __version__}

_KNOWN_TO_THE_SDK = ("done", "max_turns", "max_budget_usd", "max_structured_output_retries")
_TERMINAL_REASONS = {"done": "completed", "blocked": "hook_stopped", "error": "model_error"}
_TASK_STATES = {"done": "completed", "interrupted": "stopped"}


def failure(reason: str, session_id: str) -> Result:
    """The result of a turn that never began."""
    return Result("error", "", session_id, Usage(), 0, 0, reason)


class Messages(Output):
    """As in Claude Code, a result's `usage` is the turn's, and its cost and `modelUsage` are of all turns so far."""

    def __init__(
        self, session_id: str, *, partial: bool = False, hook_events: bool = False, subagent_text: bool = False
    ) -> None:
        super().__init__("stream-json", session_id, partial, hook_events)
        self.introduction: Json = {}  # joins `init`
        self.answered: list[str] = []  # the uuids that the program gave this turn's prompts
        self._subagent_text = subagent_text
        self._total = Usage()
        self._prompt = self._replies = 0

    def begin_turn(self, prompt: int) -> None:
        self._prompt = prompt
        self._replies = 0
        self._denials = []
        self._stop_reason = None
        self.answered = []

    def _fields(self, event: Event) -> Json | None:
        fields = super()._fields(event)
        match event:
            case RunStarted() if fields:
                return fields | self.introduction | VERSIONS
            case Replied() if fields:
                self._replies += 1
                return fields | {"uuid": uuid_at(self._session_id, self._prompt, self._replies)}
            case Relayed(_, Replied()) if fields and not self._subagent_text:
                calls = [block for block in fields["message"]["content"] if block["type"] == "tool_use"]
                return fields | {"message": fields["message"] | {"content": calls}} if calls else None
            case AgentStarted(agent_id, label, expert):
                about = {"description": label, "task_type": "local_agent", "subagent_type": expert}
                return self._task("task_started", agent_id) | about
            case AgentEnded(agent_id, status, reason, usage, calls, duration_ms):
                totals = {"total_tokens": usage.total_tokens, "tool_uses": calls, "duration_ms": duration_ms}
                about = {"status": _TASK_STATES.get(status, "failed"), "summary": reason, "output_file": ""}
                return self._task("task_notification", agent_id) | about | {"usage": totals}
        return fields

    def _task(self, subtype: str, agent_id: str) -> Json:
        return {
            "type": "system",
            "subtype": subtype,
            "task_id": agent_id,
            "tool_use_id": self._calls_by_agent[agent_id],
        }

    def _result(self, result: Result) -> Json:
        self._total += result.usage
        status = result.status
        reason = _TERMINAL_REASONS.get(status, status)
        if status == "interrupted":
            reason = "aborted_tools" if self._stop_reason == "tool_use" else "aborted_streaming"
        if status == "blocked":  # the program's own hook has ended the turn, which is no error to it
            result = replace(result, status="done", text=result.reason)
        elif status not in _KNOWN_TO_THE_SDK:
            result = replace(result, status="error")
        fields = super()._result(result) | {"total_cost_usd": self._total.cost_usd, "terminal_reason": reason}
        if self.answered:
            fields |= {"user_message_uuid": self.answered[0], "user_message_uuids": self.answered}
        return fields

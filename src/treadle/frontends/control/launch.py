"""What a program asks for before its first prompt: in flags, and in the request `initialize`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from treadle.app.agent import Agent
from treadle.app.claude.backstage import Backstage
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.frontends.control.channel import Channel

if TYPE_CHECKING:
    from treadle.features.hooks.config import Hook
    from treadle.features.mcp.services import Relay

T = TypeVar("T")

# These say what the program can do, or ask for more messages. Any other key that is not known could be a limit.
_WITHOUT_EFFECT = """subtype agentProgressSummaries agentSdkVersion askWhenAutoModeCannotCheck excludeDynamicSections
forwardNestedSubagentToolCalls perTaskStopAffordance promptSuggestions sdkMcpServerManifests sdkMcpServerManifestsOrigin
supportedDialogKinds systemPromptSnapshot""".split()  # noqa: SIM905


class Matcher(Struct, rename="camel", forbid_unknown_fields=True):
    hook_callback_ids: list[str]
    matcher: str | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e9)] = 60
    on_failure: str = "continue"


class LocalPlugin(Struct, forbid_unknown_fields=True):
    type: Literal["local"]
    path: str


class Initialize(Struct, rename="camel"):
    """From `system_prompt` on, these are the TypeScript SDK's. The Python SDK has flags for them."""

    hooks: dict[str, list[Matcher]] = {}
    agents: Json = {}
    skills: list[str] | None = None
    forward_subagent_text: bool = False
    system_prompt: list[str] | None = None
    append_system_prompt: str | None = None
    json_schema: Json | None = None
    title: str = ""
    settings: Json | None = None
    disallowed_tools: list[str] = []
    additional_directories: list[str] = []
    plugins: list[LocalPlugin] = []
    mcp_servers: Json = {}
    sdk_mcp_servers: list[str] = []
    sdk_mcp_server_configs: dict[str, Json] = {}

    @property
    def servers(self) -> Json:
        own = {name: self.sdk_mcp_server_configs.get(name, {}) | {"type": "sdk"} for name in self.sdk_mcp_servers}
        return self.mcp_servers | own

    @property
    def agent_options(self) -> Json:
        prompt = None if self.system_prompt is None else "\n\n".join(self.system_prompt)
        options = {
            "system_prompt": prompt,
            "append_system_prompt": self.append_system_prompt,
            "output": self.json_schema,
        }
        return {name: value for name, value in options.items() if value is not None}


class Greeting(Struct, frozen=True):
    request: Initialize
    hooks: "Sequence[Hook]"
    relay: "Relay"


class Launch(Struct, frozen=True, kw_only=True):
    agent: Agent
    backstage: Backstage  # one of the agent's extensions
    needs_sandbox: bool
    resume: str | None
    fork: bool
    resume_at: str | None
    drops_turn: str | None
    can_ask: bool  # the program has a permission callback
    objection_to_bypass: str
    has_commands: bool
    replays: bool
    partial: bool
    hook_events: bool
    subagent_text: bool


def greeting_in(line: Json | TreadleError | None, channel: Channel) -> Greeting:
    """A client that has nothing to add may start with its first message."""
    request = Initialize()
    hooks: list[Hook] = []
    match line:
        case {"type": "control_request", "request": {"subtype": "initialize"} as fields}:
            known = {*Initialize.__struct_encode_fields__, *_WITHOUT_EFFECT}
            if unknown := [key for key, value in fields.items() if key not in known and value not in (None, False)]:
                raise TreadleError(f"In `initialize`, Treadle does not support {', '.join(unknown)}.")
            request = parsed(
                {key: value for key, value in fields.items() if value is not None}, Initialize, "initialize"
            )
    if request.hooks:
        from treadle.frontends.control.hooks import hooks_in

        hooks = hooks_in(request.hooks, channel)
    return Greeting(request, hooks, partial(_relay, channel))


def parsed(fields: Any, kind: type[T], name: str) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise TreadleError(f"`{name}` is wrong: {error}.") from None


async def _relay(channel: Channel, server: str, message: Json) -> Json:
    answer = await channel.ask({"subtype": "mcp_message", "server_name": server, "message": message})
    if not isinstance(response := answer.get("mcp_response"), dict):
        raise TreadleError("The program's answer has no `mcp_response`.")
    return response

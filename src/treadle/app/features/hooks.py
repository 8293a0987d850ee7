"""Builds the feature that runs the user's hooks."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from treadle.app.settings import Loaded
from treadle.app.setup import Setup
from treadle.core.events import AgentStarted
from treadle.core.messages import ToolCall
from treadle.core.secrets import secrets_in
from treadle.features.files.patches import ApplyPatch
from treadle.features.hooks import Hooks, SubagentHooks
from treadle.features.hooks.config import read_hooks
from treadle.features.hooks.firing import HookServices
from treadle.features.hooks.handlers import MOST_BYTES
from treadle.features.hooks.scripts import scripts_named_in
from treadle.features.shell import Shell
from treadle.host.detached import run_detached
from treadle.store.home import treadle_home


def hooks_feature(setup: Setup, shell: Shell, names_of: Callable[[str], list[str]]) -> Hooks:
    faults: list[str] = []
    hooks = [
        hook
        for layer in setup.loaded.hook_layers
        for hook in read_hooks(layer.values["hooks"], layer.source, layer.variables, faults, layer.where)
    ]
    return Hooks([*hooks, *setup.loaded.extras.hooks], faults, _services(setup, shell, names_of))


def subagents_hooks(
    parents: Hooks, started: AgentStarted, setup: Setup, shell: Shell, names_of: Callable[[str], list[str]]
) -> Hooks:
    services, main_id = _services(setup, shell, names_of), started.session_id.partition("/")[0]
    subagent = {
        "session_id": main_id,
        "transcript_path": _transcript(main_id),
        "agent_id": started.agent_id,
        "agent_type": started.expert,
        "agent_transcript_path": services.transcript,
    }
    return SubagentHooks(parents.in_force, replace(services, subagent=subagent))


def _transcript(session_id: str) -> str:
    return str(treadle_home() / "sessions" / f"{session_id}.jsonl")


def _services(setup: Setup, shell: Shell, names_of: Callable[[str], list[str]]) -> HookServices:
    def set_variables(variables: Mapping[str, str]) -> None:
        setup.redactor.learn(secrets_in(variables))
        setup.plan.env.update(variables)
        setup.plan.kept_variables.extend(variables)

    return HookServices(
        transcript=_transcript(setup.session_id),
        project=str(setup.project),
        attended=setup.attended,
        record=setup.journal.record,
        publish=setup.journal.publish,
        post=partial(_post, setup.host.env),
        run=run_detached,
        shell_folder=shell.folder,
        set_variables=set_variables,
        equivalents=equivalents,
        names_of=names_of,
    )


def equivalents(call: ToolCall) -> list[ToolCall]:
    if call.name != ApplyPatch.name:
        return []
    from treadle.features.files.patches.equivalents import edits_in
    from treadle.features.files.patches.parsing import parse

    return list(edits_in(parse(str(call.input.get("input") or call.input.get("patch"))), call.id))


def hook_scripts(root: Path, loaded: Loaded) -> Iterator[str]:
    """The files that hooks start. They run outside the sandbox, so the model must not change them unasked."""
    for layer in loaded.hook_layers:
        for hook in read_hooks(layer.values["hooks"], layer.source, layer.variables, []):
            yield from scripts_named_in(" ".join([hook.handler.command, *(hook.handler.args or ())]), root)


async def _post(env: Mapping[str, str], url: str, headers: Mapping[str, str], body: bytes) -> tuple[int, bytes]:
    from treadle.host.http import Http

    http = Http(env)
    try:  # the hook's own time limit applies
        async with http.request("POST", url, patience=1e9, headers=headers, body=body) as response:
            return response.status, await response.read(MOST_BYTES)
    finally:
        await http.close()

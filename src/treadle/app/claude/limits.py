"""Claude Code's settings that limit the agent. When one is given for a run, it holds, or the run is refused."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.app.settings import Loaded
from treadle.app.settings.keys import Filesystem, Network, Permissions, Sandbox
from treadle.app.settings.layers import Layer, outer_layers, project_layers, stored_layers
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.policy.rules import Anchors, parse_rule

# At the top, most of Claude Code's keys are about its own screen, so those that limit are listed.
_LIMITING = """agent allowManagedHooksOnly allowManagedMcpServersOnly allowManagedPermissionRulesOnly
allowedHttpHookUrls allowedMcpServers allowedProviders autoMode availableModels deniedMcpServers deniedModels
disableAutoMode disableBundledSkills disableSkillShellExecution enforceAvailableModels httpHookAllowedEnvVars
lockedEffortLevel maxEffortLevel policyHelper processWrapper skillOverrides
strictPluginOnlyCustomization""".split()  # noqa: SIM905
# In these sections, any key counts as a limit unless it is ours, or is listed: those are kept here, or only allow more.
_SECTIONS: dict[str, tuple[type[Struct], str]] = {
    "permissions": (Permissions, "blockReadsExemptPaths disableBypassPermissionsMode webFetchAllowRulesSkipAsk"),
    "sandbox": (
        Sandbox,
        "allowAppleEvents autoAllowBashIfSandboxed enableWeakerNestedSandbox enableWeakerNetworkIsolation "
        "ignoreViolations ripgrep",
    ),
    "sandbox.filesystem": (Filesystem, "allowRead disabled"),
    "sandbox.network": (Network, "allowAllUnixSockets allowLocalBinding allowMachLookup allowUnixSockets"),
}
_GUARDING_EVENTS = ("PreToolUse", "PermissionRequest", "UserPromptSubmit")
# Treadle's own tools, by the one of Claude Code's whose work they could do.
_STAND_INS = {"WebFetch": "Browser", "Grep": "CodeSearch"}


class SandboxTerms(Struct, frozen=True):
    """What a program asks of the sandbox, beyond Treadle's own settings."""

    is_required: bool = False
    allows_commands: bool = False


def refuse_unkept_limits(layer: Layer) -> None:
    if keys := list(_unkept(layer.values)):
        advice = "It would limit the agent, so it is not ignored."
        raise TreadleError(f"In {layer.source}, Treadle does not support {', '.join(keys)}. {advice}")


def refuse_broken_guards(layer: Layer) -> None:
    """A person gets a warning for these, which nobody would read when a program is in charge."""
    permissions = _section(layer.values, "permissions")
    for rule in (*permissions.get("deny", ()), *permissions.get("ask", ())):
        if not (isinstance(rule, str) and parse_rule(rule, "deny", "", Anchors())):
            raise TreadleError(f"In {layer.source}, {rule!r} is not a rule like Tool(pattern).")
    if hooks := layer.values.get("hooks"):
        from treadle.features.hooks.config import read_hooks

        faults: list[str] = []
        list(read_hooks(hooks, layer.source, {}, faults))
        if faults:
            raise TreadleError(f"A hook would not run. {faults[0]}")


def refuse_untrusted_guards(loaded: Loaded, root: Path) -> None:
    """Claude Code runs a project's hooks unasked when nobody attends, so its users rely on them."""
    in_force = {layer.source for layer in loaded.hook_layers}
    for layer in filter(loaded.extras.uses, project_layers(stored_layers(root))):
        guards = any(map(_section(layer.values, "hooks").get, _GUARDING_EVENTS))
        if guards and layer.source not in in_force and not loaded.settings.disable_all_hooks:
            raise TreadleError(
                f"The hooks in {layer.source} could limit the agent, and would not run, as this project is not trusted "
                "as it is now. Run `treadle trust` there, pass --trust, or leave that file out of --setting-sources."
            )


def objection_to_bypass(given: Sequence[Layer], root: Path) -> str:
    """Why bypassPermissions mode would break a limit, if it would."""
    for layer in (*given, *stored_layers(root), *outer_layers(root)):
        if _is_set(_section(layer.values, "permissions").get("disableBypassPermissionsMode")):
            return f"In {layer.source}, `permissions.disableBypassPermissionsMode` forbids bypassPermissions mode."
    if any(_section(layer.values, "sandbox").get("enabled") is True for layer in given):
        advice = "For sandboxed commands and edits with no questions, use the mode auto."
        return f"bypassPermissions mode has no sandbox, so sandbox.enabled would not hold. {advice}"
    return ""


def stand_ins_for(banned: Sequence[str]) -> list[str]:
    """A list of banned tools that was written for Claude Code cannot name these."""
    return [ours for theirs, ours in _STAND_INS.items() if theirs in banned]


def with_sandbox_terms(values: Json) -> tuple[Json, SandboxTerms]:
    """The checked settings, with Claude Code's own keys for the sandbox turned into Treadle's, or into terms."""
    sandbox = _section(values, "sandbox")
    network, filesystem = (_section(sandbox, name) for name in ("network", "filesystem"))
    is_wanted = sandbox.get("enabled") is True
    terms = SandboxTerms(
        is_required=bool(sandbox.pop("failIfUnavailable", False)) and is_wanted,
        allows_commands=bool(sandbox.pop("autoAllowBashIfSandboxed", True)) and is_wanted,
    )
    if is_wanted or "allowedDomains" in network or network.get("strictAllowlist"):
        network.setdefault("allowRegistries", False)  # Claude Code has no hosts that are open from the start
    match sandbox.pop("credentials", None):
        case {"envVars": [_, *_]}:
            advice = "Variables with names like *_TOKEN or *_KEY are withheld in any case. Leave others out of `env`."
            raise TreadleError(f"Treadle does not support `sandbox.credentials.envVars`. {advice}")
        case {"files": list(files)}:
            paths = (one.get("path") if isinstance(one, dict) else one for one in files)
            filesystem["denyRead"] = [*filesystem.get("denyRead", ()), *paths]
    return values | {"sandbox": sandbox | {"network": network, "filesystem": filesystem}}, terms


def _unkept(values: Json) -> Iterator[str]:
    yield from (f"`{key}`" for key in _LIMITING if _is_set(values.get(key)))
    for place, (ours, harmless) in _SECTIONS.items():
        known = {*ours.__struct_encode_fields__, *harmless.split()}
        section = _section(values, place)
        yield from (f"`{place}.{key}`" for key, value in section.items() if key not in known and _is_set(value))


def _is_set(value: Any) -> bool:
    """An empty list counts as set, since it may mean that nothing is allowed."""
    return value is not None and value is not False


def _section(values: Any, place: str) -> Json:
    """A copy. A value of the wrong type is for the check of the settings to report."""
    for key in place.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return dict(values) if isinstance(values, dict) else {}

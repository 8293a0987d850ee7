"""Claude Code's settings that limit the agent. When one is given for a run, it holds, or the run is refused."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from treadle.app.settings.keys import Filesystem, Network, Permissions, Sandbox
from treadle.app.settings.layers import Layer
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.policy.rules import Anchors, parse_rule

# At the top, most of Claude Code's keys are about its own screen, so those that limit are listed.
_LIMITING = """agent allowManagedHooksOnly allowManagedMcpServersOnly allowManagedPermissionRulesOnly
allowedHttpHookUrls allowedMcpServers allowedProviders autoMode availableModels deniedMcpServers deniedModels
disableAutoMode disableBundledSkills disableSkillShellExecution enforceAvailableModels httpHookAllowedEnvVars
lockedEffortLevel maxEffortLevel policyHelper processWrapper skillOverrides
strictPluginOnlyCustomization""".split()  # noqa: SIM905
# In these sections, any key counts as a limit unless it is ours, or is listed as one that could only allow more.
_SECTIONS: dict[str, tuple[type[Struct], str]] = {
    "permissions": (Permissions, "blockReadsExemptPaths webFetchAllowRulesSkipAsk"),
    "sandbox": (
        Sandbox,
        "allowAppleEvents autoAllowBashIfSandboxed enableWeakerNestedSandbox enableWeakerNetworkIsolation "
        "ignoreViolations ripgrep",
    ),
    "sandbox.filesystem": (Filesystem, "allowRead disabled"),
    "sandbox.network": (Network, "allowAllUnixSockets allowLocalBinding allowMachLookup allowUnixSockets"),
}


class SandboxTerms(Struct, frozen=True):
    """What a program asks of the sandbox, beyond Treadle's own settings."""

    is_wanted: bool = False
    is_required: bool = False
    allows_commands: bool = False
    asks_about_hosts: bool = True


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

        list(read_hooks(hooks, layer.source, {}, faults := list[str]()))
        if faults:
            raise TreadleError(f"A hook would not run. {faults[0]}")


def with_sandbox_terms(values: Json) -> tuple[Json, SandboxTerms]:
    """The checked settings, with Claude Code's own keys for the sandbox turned into Treadle's, or into terms."""
    sandbox = _section(values, "sandbox")
    network, filesystem = (_section(sandbox, name) for name in ("network", "filesystem"))
    is_wanted = sandbox.get("enabled") is True
    terms = SandboxTerms(
        is_wanted,
        is_required=bool(sandbox.pop("failIfUnavailable", False)) and is_wanted,
        allows_commands=bool(sandbox.pop("autoAllowBashIfSandboxed", True)) and is_wanted,
        asks_about_hosts=not network.pop("strictAllowlist", False),
    )
    if is_wanted or "allowedDomains" in network or not terms.asks_about_hosts:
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
    """An empty list is: it may allow nothing."""
    return value is not None and value is not False


def _section(values: Any, place: str) -> Json:
    """A copy. A value of the wrong type is for the check of the settings to report."""
    for key in place.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return dict(values) if isinstance(values, dict) else {}

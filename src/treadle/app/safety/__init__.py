"""Builds the policy, the sandbox and the checkpoints from the settings."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.app.features.skills import skill_folders
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import given_variables
from treadle.core.effects import is_within
from treadle.core.secrets import Redactor
from treadle.host.checkpoints import FileCheckpoints
from treadle.host.disk import CommandsDisk
from treadle.host.sandbox import LazySandbox, Plan
from treadle.host.sandbox.credentials import STARTUP_FILES, credential_paths
from treadle.host.sandbox.repositories import linked_parts
from treadle.policy.decide import Policy
from treadle.policy.places import Places
from treadle.policy.rules import REGISTRIES, REGISTRIES_SOURCE, Anchors, Rule
from treadle.store.home import checkpoint_store, project_key, treadle_home


class Safety(Struct, frozen=True):
    policy: Policy
    sandbox: LazySandbox
    checkpoints: FileCheckpoints

    def guarding(self, paths: Sequence[str]) -> "Safety":
        """With these files counted as config. The sandbox must not have started."""
        plan, places = self.sandbox.plan, self.policy.places
        self.sandbox.plan = replace(plan, config=[*plan.config, *paths])
        return replace(self, policy=replace(self.policy, places=replace(places, protected=(*places.protected, *paths))))

    def disk(self, may_block: bool = True) -> CommandsDisk:
        return CommandsDisk(self.sandbox, self.checkpoints, may_block)


def bans_among(rules: Iterable[Rule]) -> list[Rule]:
    """Those that the sandbox enforces."""
    return [rule for rule in rules if rule.action == "deny" and rule.pattern and rule.tool in ("Read", "Edit")]


def safety(
    root: Path,
    loaded: Loaded,
    session_id: str,
    outputs: Sequence[Path],
    redactor: Redactor,
    handed: Iterable[str] = (),
    hidden: Sequence[str] = (),
) -> Safety:
    """`outputs` are the folders of the session's saved outputs, its own first. `handed` are the program's tools.

    What is `hidden` counts as credentials.
    """
    settings, state, home = loaded.settings, treadle_home(), str(Path.home().resolve())

    def real(names: Iterable[str]) -> list[str]:
        return [os.path.realpath(root / os.path.expanduser(name)) for name in names]

    folders = (str(root), *real(settings.permissions.additional_directories))
    writable = real(settings.sandbox.filesystem.allow_write)
    config = [*loaded.files, *linked_parts(str(root))]
    if loaded.hook_layers:
        from treadle.app.features.hooks import hook_scripts

        config += hook_scripts(root, loaded)
    if any(is_within(home, folder) for folder in (*folders, *writable)):
        config += (f"{home}/{name}" for name in STARTUP_FILES)
    temp = next(filter(os.path.isdir, [os.environ.get("TMPDIR", "")]), "/tmp")
    keys = set(settings.key_variables)
    if settings.databases:
        from treadle.app.features.sql import secrecy

        secret = secrecy(root, loaded, redactor)
        loaded, keys = replace(loaded, rules=(*loaded.rules, *secret.rules)), keys | secret.variables
    env = {name: value for name, value in given_variables(loaded).items() if name not in keys}
    if programs := list(filter(os.path.isdir, (f"{plugin.root}/bin" for plugin in loaded.plugins))):
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), *programs])
    skills = [folder for folder in skill_folders(loaded) if not is_within(home, folder)]
    plan = Plan(
        folders=[folder for folder in (*folders, *writable) if os.path.isdir(folder)],
        home=home,
        state=str(state),
        temp=os.path.realpath(f"{temp}/treadle-{os.urandom(6).hex()}"),
        cache=str(state / "caches" / project_key(root)),
        outputs=[*map(str, outputs), *(folder for folder in skills if is_within(folder, str(state)))],
        credentials=(*credential_paths(home), *hidden),
        config=config,
        bans=bans_among(loaded.rules),
        local_ports=settings.sandbox.network.local_ports,
        env=env,
        kept_variables=[*settings.env, *settings.sandbox.allow_variables],
        redactor=redactor,
    )
    places = Places(
        folders=folders,
        home=home,
        temp=plan.temp,
        readable=(*plan.outputs, plan.cache, *skills),
        writable=tuple(writable),
        protected=(plan.state, *config),
        credentials=(plan.state, *plan.credentials),
    )
    rules = [*loaded.rules, *(Rule("allow", name, "", "the program that gave the tool", Anchors()) for name in handed)]
    if settings.sandbox.network.allow_registries:
        rules += (Rule("allow", "WebFetch", f"domain:{host}", REGISTRIES_SOURCE, Anchors()) for host in REGISTRIES)
    excluded = (
        Rule("allow", "Bash", text if "*" in text else f"{text} *", "sandbox.excludedCommands", Anchors())
        for text in settings.sandbox.excluded_commands
    )
    policy = Policy(
        tuple(rules),
        places,
        "on" if settings.sandbox.enabled else "off",
        tuple(excluded),
        settings.permissions.ask_always,
        may_leave_sandbox=settings.sandbox.allow_unsandboxed_commands,
        asks_about_hosts=not settings.sandbox.network.strict_allowlist,
        asks_in_bypass=loaded.extras.asks_in_bypass,
    )
    cap = settings.checkpoints.max_megabytes * 10**6 if settings.checkpoints.enabled else 0
    checkpoints = FileCheckpoints(
        checkpoint_store(), session_id, folders, [plan.state, plan.temp, *plan.credentials], cap
    )
    return Safety(policy, LazySandbox(plan), checkpoints)

"""Builds the policy, the sandbox and the checkpoints from the settings.

For a session that works for one user of many, `roles.py` and `confinement.py` narrow them.
"""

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
        """A copy with these files counted as config. The sandbox must not have started."""
        plan, places = self.sandbox.plan, self.policy.places
        self.sandbox.plan = replace(plan, config=[*plan.config, *paths])
        return replace(self, policy=replace(self.policy, places=replace(places, protected=(*places.protected, *paths))))

    def disk(self, may_block: bool = True) -> CommandsDisk:
        return CommandsDisk(self.sandbox, self.checkpoints, may_block)


def bans_among(rules: Iterable[Rule]) -> list[Rule]:
    """The deny rules that the sandbox enforces."""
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
    loaded, env = _commands_environment(root, loaded, redactor)
    settings = loaded.settings
    state, home = treadle_home(), str(Path.home().resolve())
    folders = (str(root), *_real(root, settings.permissions.additional_directories))
    writable = _real(root, settings.sandbox.filesystem.allow_write)
    config = _config_files(root, loaded)
    if any(is_within(home, folder) for folder in (*folders, *writable)):
        config += (f"{home}/{name}" for name in STARTUP_FILES)
    skills = [folder for folder in skill_folders(loaded) if not is_within(home, folder)]
    plan = Plan(
        folders=[folder for folder in (*folders, *writable) if os.path.isdir(folder)],
        home=home,
        state=str(state),
        temp=_new_temp_path(),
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
    cap = settings.checkpoints.max_megabytes * 10**6 if settings.checkpoints.enabled else 0
    skipped = [plan.state, plan.temp, *plan.credentials]
    checkpoints = FileCheckpoints(checkpoint_store(), session_id, folders, skipped, cap)
    return Safety(_policy(loaded, places, handed), LazySandbox(plan), checkpoints)


def _commands_environment(root: Path, loaded: Loaded, redactor: Redactor) -> tuple[Loaded, dict[str, str]]:
    """The variables without keys or passwords, and the settings with a ban on each file that holds a database's."""
    withheld = set(loaded.settings.key_variables)
    if loaded.settings.databases:
        from treadle.app.features.sql import secrecy

        secret = secrecy(root, loaded, redactor)
        loaded = replace(loaded, rules=(*loaded.rules, *secret.rules))
        withheld |= secret.variables
    env = {name: value for name, value in given_variables(loaded).items() if name not in withheld}
    if programs := list(filter(os.path.isdir, (f"{plugin.root}/bin" for plugin in loaded.plugins))):
        env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), *programs])
    return loaded, env


def _config_files(root: Path, loaded: Loaded) -> list[str]:
    """The files that decide what runs outside the sandbox, and so must not be changed unasked."""
    config = [*loaded.files, *linked_parts(str(root))]
    if loaded.hook_layers:
        from treadle.app.features.hooks import hook_scripts

        config += hook_scripts(root, loaded)
    return config


def _policy(loaded: Loaded, places: Places, handed: Iterable[str]) -> Policy:
    settings = loaded.settings
    rules = [*loaded.rules, *(Rule("allow", name, "", "the program that gave the tool", Anchors()) for name in handed)]
    if settings.sandbox.network.allow_registries:
        rules += (Rule("allow", "WebFetch", f"domain:{host}", REGISTRIES_SOURCE, Anchors()) for host in REGISTRIES)
    excluded = (
        Rule("allow", "Bash", text if "*" in text else f"{text} *", "sandbox.excludedCommands", Anchors())
        for text in settings.sandbox.excluded_commands
    )
    return Policy(
        tuple(rules),
        places,
        "on" if settings.sandbox.enabled else "off",
        tuple(excluded),
        settings.permissions.ask_always,
        may_leave_sandbox=settings.sandbox.allow_unsandboxed_commands,
        asks_about_hosts=not settings.sandbox.network.strict_allowlist,
        asks_in_bypass=loaded.extras.asks_in_bypass,
    )


def _real(root: Path, names: Iterable[str]) -> list[str]:
    return [os.path.realpath(root / os.path.expanduser(name)) for name in names]


def _new_temp_path() -> str:
    given = os.environ.get("TMPDIR", "")
    folder = given if os.path.isdir(given) else "/tmp"
    return os.path.realpath(f"{folder}/treadle-{os.urandom(6).hex()}")

"""Keeps a session that works for one user away from what is other users', or the operator's."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.app.safety import Safety, bans_among
from treadle.app.settings import Loaded
from treadle.app.settings.keys import Settings
from treadle.app.settings.mcp_sources import PROJECT_FILE
from treadle.app.settings.trust import had_no_servers
from treadle.core.effects import is_within
from treadle.core.errors import TreadleError
from treadle.engine.authority import Authority
from treadle.host.folders import link_along
from treadle.host.sandbox import Plan
from treadle.host.sandbox.repositories import outer_git_folder, places_of_repository
from treadle.policy.places import PROTECTED_NAMES
from treadle.policy.rules import Rule
from treadle.store.home import make_private_folder, project_folder

_NEEDED_BY_TREADLE = (sys.base_prefix, sys.prefix, Path(__file__).parents[2])


def hidden_paths(root: Path, loaded: Loaded, folders: Sequence[str]) -> tuple[str, ...]:
    """Those `folders`, and the operator's settings, which may hold the secret that signs tokens."""
    projects = _real(layer.source for layer in loaded.layers if layer.from_project)
    # One of the operator's stays hidden even if a project's file is a link to it.
    operators = (layer.source for layer in loaded.layers if not layer.from_project and os.path.isabs(layer.source))
    paths = _real([*folders, *operators, *(path for path in loaded.files if path not in projects)])
    return tuple(path for path in paths if path != str(root))


def confined(
    safe: Safety,
    authority: Authority,
    hidden: Sequence[str],
    inherit: Callable[[tuple[Rule, ...]], tuple[Rule, ...]] = tuple,
) -> Safety:
    """The sandbox must not have started. `inherit` gives the roles' rules as they hold in this folder."""
    plan, places, user = safe.sandbox.plan, safe.policy.places, authority.identity.user
    temps = _real(["/tmp", os.path.dirname(plan.temp), tempfile.gettempdir()])  # with other sessions' folders in them
    # What one user's commands leave in a cache, the next user's would run.
    cache = f"{plan.cache}-{hashlib.sha256(user.encode()).hexdigest()[:16]}"
    readable = tuple(cache if place == plan.cache else place for place in places.readable)
    safe.sandbox.plan = replace(
        plan,
        is_for_a_user=True,
        cache=cache,
        credentials=[*plan.credentials, *temps],
        shown=_shown(plan, temps, hidden, [place for place in readable if place != cache]),
        role_bans=lambda: bans_among(inherit(authority.clearance.rules)),
    )
    # A clone in the state folder is a project like any other. The rest of that folder still counts as credentials.
    protected = tuple(place for place in places.protected if place != plan.state)
    places = replace(places, readable=readable, protected=protected, others=tuple(temps))
    policy = replace(safe.policy, places=places, excluded=())
    return replace(safe, policy=authority.clearance.laid_on(policy))


def check_added_folders(root: Path, settings: Settings) -> None:
    """A link on the way to one would open whatever folder a user has pointed it at."""
    names = (*settings.permissions.additional_directories, *settings.sandbox.filesystem.allow_write)
    paths = [root / os.path.expanduser(name) for name in names]
    writable = _real([root, *paths])
    if link := next(filter(None, (link_along(path, writable) for path in paths)), None):
        raise TreadleError(f"{link} is a link, which a user may have made. Give the real folder in the settings.")


def check_config(clone: Path, project: Path | None) -> None:
    """Before Treadle reads a clone's settings, hooks and skills, which it does with its own rights.

    A link may lead out only to where the operator's own in the `project` does.
    """
    waiting = [(clone / name, Path(name)) for name in sorted(PROTECTED_NAMES - {".git"})]
    seen: set[Path] = set()
    for path, name in waiting:  # it grows
        if (real := Path(os.path.realpath(path))) not in seen and os.path.exists(real):
            seen.add(real)
            if real.is_relative_to(clone):
                waiting += ((one, name / one.name) for one in (real.iterdir() if real.is_dir() else ()))
            elif not project or real.is_relative_to(project) or str(real) != os.path.realpath(project / name):
                raise TreadleError(f"{name} leads out of the repository, so no task can start from it.")


def note_what_is_absent(root: Path) -> None:
    """A repository or a list of servers that turns up later may be a user's, and could name a program to run."""
    for name, marker in ((".git", _marker(root)), (PROJECT_FILE, had_no_servers(root))):
        if not os.path.lexists(root / name):
            make_private_folder(marker.parent)
            marker.touch(0o600)


def check_repository(root: Path) -> None:
    """Before Treadle runs git outside the sandbox, where what a command has left could lead to anybody's files."""
    if _marker(root).exists() and any(os.path.lexists(root / name) for name in (".git", "HEAD")):
        raise TreadleError(
            f"A user may have made this repository. If it is sound, the operator can delete {_marker(root)}."
        )
    own = [str(root), *filter(None, [outer_git_folder(str(root), str(Path.home().resolve()))])]
    if outside := next((path for path in places_of_repository(str(root)) if not _is_in(path, own)), ""):
        raise TreadleError(f"The repository leads to {outside}, which is outside the project.")


def _marker(root: Path) -> Path:
    return project_folder(root) / "had-no-repository"


def _shown(plan: Plan, temps: Sequence[str], hidden: Sequence[str], readable: Sequence[str]) -> list[str]:
    """What commands need, though it lies in a folder that is now hidden."""
    programs = [folder for folder in plan.env.get("PATH", "").split(os.pathsep) if os.path.isabs(folder)]
    prefixes = (os.path.dirname(folder) for folder in programs if folder.endswith("/bin"))
    secret = (plan.state, *plan.credentials)
    usual = (path for path in _real([plan.home, *programs, *prefixes]) if not _is_in(path, secret))
    needed = (*_real(_NEEDED_BY_TREADLE), *(path for path in readable if path not in plan.outputs))
    wanted = {
        *(path for path in usual if _is_in(path, temps)),
        *(one for one in needed if _is_in(one, [*temps, *hidden])),
    }
    return sorted(one for one in wanted - {*temps, *hidden} if os.path.isdir(one) and not _is_in(one, plan.folders))


def _real(paths: Iterable[str | Path]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for path in paths))


def _is_in(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)

"""The repositories that tasks can start from, and who may name each."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from treadle.app.safety.roles import may_use
from treadle.app.settings.keys import Settings
from treadle.core.errors import TreadleError
from treadle.core.text import suggestion
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.projects import Projects
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.settings import RepositorySettings, ServerSettings
from treadle.store.home import make_private_folder, project_key

_URL = r"(?a)(https?|ssh|git)://[\w\[][!-~]*|file:///[!-~]+|\w[\w.-]*@\w[\w.-]*:[\w~/][!-~]*"
_REF = r"(?!.*(\.\.|@\{))(?![-+/.])[^\s~^:?*\[\\]+"  # much as for `git check-ref-format`


class Source(NamedTuple):
    name: str
    url: str  # or a path. It is empty for one that is known only by its name on GitHub.
    project: Path | None = None  # whose settings and workflows hold for it
    github: str | None = None
    verify: str = ""

    @property
    def place(self) -> Path:
        """What a role that lists folders is held against."""
        return self.project or Path(self.url if os.path.isabs(self.url) else os.devnull)


class Sources:
    def __init__(self, root: Path, projects: Projects, settings: Settings, server: ServerSettings) -> None:
        self.root, self._settings = root, settings
        self._depot = server.temporal.remote if server.temporal else ""
        self.clones = (root / Path(server.clones).expanduser()).resolve()
        self._named = {name: Source(name, str(folder), folder) for name, folder in projects.folders.items()}
        self._named |= {name: self._given(name, one, projects) for name, one in server.repositories.items()}

    def private_folders(self) -> list[Path]:
        """To hide from a team's users. It is made now, as a sandbox can hide only what is there when it starts."""
        places = (*(one.url for one in self._named.values()), os.path.expanduser(self._depot))
        try:
            return [make_private_folder(self.clones), *map(Path, filter(os.path.isabs, places))]
        except OSError as error:
            raise TreadleError(f"Cannot make {self.clones} (server.clones): {error.strerror}.") from None

    def folder_for(self, task_id: str) -> Path:
        return self.clones / project_key(self.root) / task_id

    def of(self, caller: Caller) -> dict[str, Source]:
        identity, named = caller.identity, self._named.items()
        return {name: one for name, one in named if not identity or may_use(self._settings, identity, name, one.place)}

    def choose(self, caller: Caller, name: str) -> Source:
        """With no name, the caller's first. Only the operator can give a URL or a path."""
        if not (theirs := self.of(caller)):
            raise RefusalError("forbidden", "Your roles open no project or repository.")
        if source := theirs.get(name or next(iter(theirs))):
            return source
        if not caller.identity and re.fullmatch(_URL, name):
            if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", name):
                raise TreadleError("A URL with a login would be stored. Give it to git's credential helper instead.")
            return Source(name, name)
        if not caller.identity and name.startswith(("/", "~/")) and name.isprintable():
            path = os.path.realpath(os.path.expanduser(name))
            return next((one for one in theirs.values() if one.url == path), Source(path, path))
        hint = suggestion(name[:100], theirs) or ("" if caller.identity else " Give a name, a URL or a full path.")
        raise RefusalError("not_found", f"You have no repository {name[:100]!r}.{hint}")

    def _given(self, name: str, given: RepositorySettings, projects: Projects) -> Source:
        project, url = projects.folders.get(name), given.url
        if url and not re.fullmatch(_URL, url):
            if ":" in url.partition("/")[0]:
                raise TreadleError(f"server.repositories.{name}.url must be a path, or a URL of https, ssh or git.")
            url = str((self.root / Path(url).expanduser()).resolve())
        if not (url or given.github or project):
            raise TreadleError(f"server.repositories.{name} needs `url` or `github`, or the name of a project.")
        return Source(name, url or ("" if given.github else str(project)), project, given.github, given.verify)


def check_base(base: str) -> None:
    """So that git cannot take it for an option or a refspec."""
    if base and not (re.fullmatch(_REF, base) and base.isprintable()):
        raise TreadleError(f"{base[:100]!r} cannot be a base. Give a branch, a tag or a commit.")


def pull_number(base: str) -> int:
    """0 unless it is the code of a pull request, which anybody may have written."""
    found = re.match(r"(?:refs/)?(?:pull|merge-requests)/([0-9]{1,12})/", base)
    return int(found[1]) if found else 0

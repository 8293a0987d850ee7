"""The folders that are served, and what each caller may choose."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from treadle.app.agent import Agent, loaded_of, with_options
from treadle.app.safety.roles import may_use, modes_for
from treadle.app.settings.keys import Settings
from treadle.core.effects import MODES, Mode
from treadle.core.errors import TreadleError
from treadle.core.extension import Extension
from treadle.core.text import suggestion, well_formed
from treadle.frontends.server.callers import Caller
from treadle.frontends.server.refusals import RefusalError
from treadle.frontends.server.registry import Entry
from treadle.frontends.server.settings import SECRET_VARIABLE, TOKEN_VARIABLE, ServerSettings

AgentIn = Callable[..., Agent]
"""Takes arguments of Agent's, which are laid over the command's flags."""


class Projects:
    def __init__(self, root: Path, agent_in: AgentIn, settings: Settings, server: ServerSettings) -> None:
        self._agent_in, self._settings, self._server = agent_in, settings, server
        named = server.projects or {well_formed(root.name) or "root": str(root)}
        self.folders = {name: (root / Path(folder).expanduser()).resolve() for name, folder in named.items()}
        for name, folder in self.folders.items():
            if not folder.is_dir():
                raise TreadleError(f"The project {name} cannot be served: {folder} is no folder (server.projects).")
            if well_formed(str(folder)) != str(folder):
                raise TreadleError(f"The project {name} cannot be served: the name of {folder} is not in UTF-8.")

    def of(self, caller: Caller) -> dict[str, Path]:
        identity = caller.identity
        folders = self.folders.items()
        return {name: path for name, path in folders if not identity or may_use(self._settings, identity, name, path)}

    def choose(self, caller: Caller, name: str) -> str:
        """With no name, the caller's first project. A project that is not open to them is not found."""
        if not (theirs := self.of(caller)):
            raise RefusalError("forbidden", "Your roles open no project.")
        if name and name not in theirs:
            raise RefusalError("not_found", f"You have no project {name[:100]!r}.{suggestion(name[:100], theirs)}")
        return name or next(iter(theirs))

    def name_now(self, entry: Entry) -> str:
        """The name of the entry's project, which the settings may have changed."""
        if entry.task or entry.project in self.folders:
            return entry.project
        return next((name for name, folder in self.folders.items() if str(folder) == entry.folder), entry.project)

    def modes_of(self, caller: Caller) -> Sequence[Mode]:
        if caller.identity:
            return modes_for(self._settings, caller.identity)
        return [mode for mode in MODES if mode != "bypassPermissions" or self._settings.permissions.mode == mode]

    def check_choices(self, caller: Caller, mode: Mode | None, model: str | None) -> None:
        if mode and mode not in (modes := self.modes_of(caller)):
            raise RefusalError("forbidden", f"You cannot choose {mode} mode here. Choose from {', '.join(modes)}.")
        if model and caller.identity and model not in self._server.models:
            raise RefusalError("forbidden", "That model is not among those in the setting server.models.")

    def with_choices(self, entry: Entry, *extensions: Extension) -> AgentIn:
        mode = entry.mode if entry.identity or entry.mode in self.modes_of(Caller()) else None  # roles mend a user's
        chosen = {"permission_mode": mode, "model": entry.model, "until": entry.until}
        return partial(self._agent_in, extensions=extensions, **{k: v for k, v in chosen.items() if v})

    def confined(self, agent: Agent, entry: Entry, private: Sequence[Path]) -> Agent:
        """The agent, with none of the server's secrets. A user's agent sees no other project or `private` folder."""
        withheld = (TOKEN_VARIABLE, SECRET_VARIABLE, *self._server.secret_variables)
        agent = with_options(agent, loaded=replace(loaded_of(agent), withheld=withheld))
        if not entry.identity:
            return agent
        hidden = [str(folder) for folder in (*self.folders.values(), *private)]
        return with_options(agent.acting_for(entry.identity), project=entry.project, hidden=hidden)

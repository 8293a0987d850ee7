"""Chooses a subagent's model. Children that use the same one share its connections."""

from msgspec.structs import replace

from treadle.app.settings.credentials import catalogue_for
from treadle.app.settings.keys import checked_effort
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError
from treadle.core.protocols import Model
from treadle.core.teams import SMALL, Expert, Task
from treadle.engine.context import SessionContext
from treadle.providers.catalogue import Catalogue


class Models:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._opened: dict[tuple[str, str | None], Model] = {}

    def choose(self, task: Task, expert: Expert, parent: SessionContext, *, any_provider: bool) -> Model:
        """What a program names must be there. What a file or a model names is only a wish."""
        if task.model:
            return self._open(task.model, None, parent)
        wish = task.wished_model if task.wished_model not in ("", "inherit") else ""
        name = wish or expert.model or parent.model_name
        try:
            if not (name in (SMALL, parent.model_name) or (any_provider and not wish)):
                self._check_provider(name, parent)
            return self._open(name, expert.effort, parent)
        except TreadleError as error:
            model = self._open(SMALL if name == "haiku" else parent.model_name, None, parent)
            parent.main.warn_once(f"The agent {expert.name} runs on {model.name}. {error}")
            return model

    async def close(self) -> None:
        while self._opened:
            await self._opened.popitem()[1].close()

    def _open(self, name: str, effort: str | None, parent: SessionContext) -> Model:
        lineup = parent.lineup
        if name == SMALL:
            name = (lineup.small or lineup.at_work).model.name
        if not effort and (known := [one for one in (lineup.at_work.model, *lineup.models) if one.name == name]):
            return known[0]
        if (name, effort) not in self._opened:
            self._opened[name, effort] = self._catalogue(effort).open(name)
        return self._opened[name, effort]

    def _check_provider(self, name: str, parent: SessionContext) -> None:
        catalogue = self._catalogue(None)
        provider = catalogue.split(name)[0]
        if provider != catalogue.split(parent.model_name)[0]:
            raise TreadleError(f"{name} is another provider's, which only the user or a trusted project may choose.")

    def _catalogue(self, effort: str | None) -> Catalogue:
        loaded = self._setup.loaded
        if effort:
            loaded = replace(loaded, settings=replace(loaded.settings, effort=checked_effort(effort)))
        return catalogue_for(loaded, self._setup.redactor)

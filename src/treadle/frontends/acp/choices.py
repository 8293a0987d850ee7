"""The mode, the model and the effort, as the editor's pickers have them."""

from functools import cached_property
from typing import Any

from acp import schema

from treadle.app.language import tr
from treadle.app.models.login import configured_models, usual_models
from treadle.app.settings import Loaded
from treadle.app.settings.keys import EFFORTS, checked_effort
from treadle.core.effects import Mode
from treadle.core.errors import TreadleError
from treadle.engine.session import Session
from treadle.frontends.modes import MODE_NAMES, modes_to_offer

_ABOUT: dict[Mode, str] = {
    "default": "Asks before each change.",
    "acceptEdits": "Edits the project without asking.",
    "auto": "Also runs commands in the sandbox without asking.",
    "plan": "Changes nothing until you approve a plan.",
    "dontAsk": "Refuses whatever would need approval.",
    "bypassPermissions": "Asks nothing, and has no sandbox.",
}


class Choices:
    def __init__(self, session: Session, loaded: Loaded) -> None:
        self._session, self._loaded = session, loaded
        self._modes = modes_to_offer(loaded.settings.permissions.mode)
        self._model = session.overview.model  # the session's own, whichever is at work in a run
        self._effort = str(loaded.settings.effort or session.overview.effort or "auto")
        self._is_behind = False  # whether those two wait for the end of a run

    @property
    def current(self) -> tuple[Mode, str, str]:
        return self._session.overview.mode, self._model, self._effort

    def state(self) -> dict[str, Any]:
        """For the answer that opens a session. Older editors know only `modes`."""
        modes = [
            schema.SessionMode(id=one, name=tr(MODE_NAMES[one]), description=tr(_ABOUT[one])) for one in self._modes
        ]
        state = schema.SessionModeState(current_mode_id=self.current[0], available_modes=modes)
        return {"modes": state, "config_options": self.options()}

    def options(self) -> list[schema.SessionConfigOptionSelect]:
        option, (mode, model, effort) = schema.SessionConfigSelectOption, self.current
        modes = [option(value=one, name=tr(MODE_NAMES[one]), description=tr(_ABOUT[one])) for one in self._modes]
        models = [option(value=one, name=one) for one in dict.fromkeys([*self._models, model])]
        efforts = [option(value=one, name=one) for one in EFFORTS]
        select = schema.SessionConfigOptionSelect
        return [
            select(id="mode", name=tr("Mode"), category="mode", current_value=mode, options=modes),
            select(id="model", name=tr("Model"), category="model", current_value=model, options=models),
            select(id="effort", name=tr("Effort"), category="thought_level", current_value=effort, options=efforts),
        ]

    async def choose(self, option: str, value: str, *, later: bool = False) -> None:
        """A mode holds at once. If the rest is for `later`, it holds from the next prompt."""
        if option == "mode":
            return self._set_mode(value)
        if option not in ("model", "effort"):
            raise TreadleError(f"There is no option {option!r}. Choose from mode, model, effort.")
        model, effort = (value, self._effort) if option == "model" else (self._model, checked_effort(value) or "auto")
        if later and model not in (*self._models, self._model):
            raise TreadleError(f"{model} cannot be tried until the work is done.")
        if not later:
            await self._session.set_model(model, effort=effort if option == "effort" or self._is_behind else None)
            model = self._session.overview.model
        self._models += [one for one in (self._model, model) if one not in self._models]
        self._model, self._effort, self._is_behind = model, effort, later
        return None

    async def catch_up(self) -> None:
        if self._is_behind:
            try:
                await self.choose("effort", self._effort)
            finally:
                self._model, self._is_behind = self._session.overview.model, False

    @cached_property
    def _models(self) -> list[str]:
        """Those that the settings name, and the usual ones of each provider that has a key."""
        ready = (account.model for account in usual_models(self._loaded) if account.is_ready(self._loaded))
        return list(dict.fromkeys([self._model, *configured_models(self._loaded), *ready]))

    def _set_mode(self, name: str) -> None:
        if not (mode := next((one for one in self._modes if one == name), None)):
            if name in MODE_NAMES:
                raise TreadleError(f"For that mode, start `treadle acp` with --permission-mode {name}.")
            raise TreadleError(f"There is no permission mode {name!r}. Choose from {', '.join(self._modes)}.")
        self._session.set_mode(mode)

"""Opens the models that the settings name, each in its role."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from treadle.app.models.outfits import Outfitter
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for, fault_in_stored_keys, known_secrets
from treadle.app.settings.keys import checked_effort
from treadle.core.errors import NoModelError, TreadleError
from treadle.core.events import LoggedEvent, RunStarted
from treadle.core.media import Kind
from treadle.core.protocols import Model
from treadle.engine.lineup import Lineup, Seat
from treadle.providers.catalogue import Catalogue
from treadle.providers.options import Options
from treadle.providers.profiles import Profile
from treadle.providers.wires.wire import Wire, WiredModel


class Lineups:
    def __init__(self, loaded: Loaded, outfitter: Outfitter) -> None:
        self._loaded, self._outfitter = loaded, outfitter

    def first(self, given: Model | None, past: Sequence[LoggedEvent], warnings: list[str]) -> Lineup:
        """`given` is an object in place of the name in the settings."""
        catalogue = self._catalogue()
        if given:
            return self._around(self.seat_of(given), catalogue, warnings)
        try:
            return self._around(self.seat_of(self._chosen(catalogue, past, warnings)), catalogue, warnings)
        except NoModelError as error:
            raise TreadleError(fault) if (fault := fault_in_stored_keys()) else error from None

    def named(self, name: str, effort: str | None) -> Lineup:
        """An `effort` holds for later models too. "auto" leaves it to the provider."""
        before = self._loaded
        if effort is not None:
            self._loaded = replace(before, settings=replace(before.settings, effort=checked_effort(effort)))
        self._outfitter.journal.redactor.learn(known_secrets(before))  # a key may have been stored since the start
        try:
            catalogue = self._catalogue()
            return self._around(self.seat_of(catalogue.open(name, may_download=True)), catalogue, [])
        except TreadleError:
            self._loaded = before
            raise

    def guest(self, name: str, effort: str | None) -> Seat:
        """For one run. A local model is not downloaded for it."""
        loaded = self._loaded
        if effort is not None:
            loaded = replace(loaded, settings=replace(loaded.settings, effort=checked_effort(effort)))
        return self.seat_of(catalogue_for(loaded, self._outfitter.journal.redactor).open(name))

    def _catalogue(self) -> Catalogue:
        return catalogue_for(self._loaded, self._outfitter.journal.redactor)

    def _chosen(self, catalogue: Catalogue, past: Sequence[LoggedEvent], warnings: list[str]) -> WiredModel:
        if name := self._loaded.settings.model:
            try:
                return catalogue.open(name, may_download=True)
            except TreadleError as error:
                if not self._loaded.model_borrowed_from:
                    raise
                warnings.append(f"The model in {self._loaded.model_borrowed_from} is not used. {error}")
        last_used = next((event.model for event in reversed(past) if isinstance(event, RunStarted)), None)
        return catalogue.open(last_used or catalogue.default_name())

    def _around(self, main: Seat, catalogue: Catalogue, warnings: list[str]) -> Lineup:
        """The work can go on without a model that has no key. A name that means nothing is a mistake to put right."""

        def seat(role: str, name: str | None) -> Seat | None:
            try:
                model = catalogue.open(name, may_download=True) if name else None
            except NoModelError as lack:
                warnings.append(f"The setting {role} is not used. {lack}")
                return None
            except TreadleError as error:
                raise TreadleError(f"The setting {role} is wrong. {error}") from None
            return self.seat_of(model) if model and model.name != main.model.name else None

        settings = self._loaded.settings
        fallbacks = [one for name in settings.fallbacks if (one := seat("fallbackModel", name))]
        small, large = seat("smallModel", settings.small_model), seat("largeModel", settings.large_model)
        return Lineup(main, fallbacks, small=small, large=large, media=seat("mediaModel", settings.media_model))

    def seat_of(self, model: Model) -> Seat:
        if isinstance(wire := getattr(model, "wire", None), Wire):
            return self._seat(model, wire.profile, wire.options, wire.takes)
        profile = Profile(window=self._loaded.settings.context_window or Profile().window)
        return self._seat(model, profile, Options(profile, model.name))

    def _seat(self, model: Model, profile: Profile, options: Options, takes: Sequence[Kind] = ()) -> Seat:
        return Seat(model, profile.window, takes, partial(self._outfitter.outfit, model, profile, options))

"""The models that the user can reach, with what is known of each."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from treadle.app.settings import Loaded
from treadle.app.settings.credentials import catalogue_for, redactor_for
from treadle.core.errors import TreadleError
from treadle.core.messages import Json
from treadle.core.text import suggestion
from treadle.providers.catalogue import LOCAL, Catalogue, shown_name
from treadle.providers.discovery import models_of
from treadle.providers.local.catalogue import CATALOGUE
from treadle.providers.prices import Price, listed_ids
from treadle.providers.vendors import MAIN_PROVIDERS
from treadle.store.reported import reported_models, store_reported


class Offer(Struct, frozen=True):
    name: str
    window: int
    price: Price | None
    takes: tuple[str, ...]
    roles: tuple[str, ...]  # the settings that name it


class Shelf(Struct, frozen=True):
    provider: str
    models: list[Offer]
    remark: str = ""


async def shelves(loaded: Loaded, named: Sequence[str], *, offline: bool) -> list[Shelf]:
    """The models of the `named` providers, or else of each that is set up."""
    redactor = redactor_for(loaded)
    catalogue = catalogue_for(loaded, redactor)
    for name in named:
        if name not in (known := [*catalogue.providers, LOCAL]):
            raise TreadleError(f"There is no provider {name}.{suggestion(name, known)} Choose from {', '.join(known)}.")
    roles = _roles(catalogue)

    async def shelf(name: str) -> Shelf:
        reported, remark = await _reported(name, catalogue, offline)
        ids = [*(reported or _known_ids(name, catalogue)), *(one for owner, one in roles if owner == name and one)]
        profiles = {model_id: catalogue.profile(name, model_id, reported) for model_id in sorted(set(ids))}
        offers = [
            Offer(shown_name(name, model_id), one.window, one.price, one.takes, roles.get((name, model_id), ()))
            for model_id, one in profiles.items()
        ]
        return Shelf(name, offers, redactor.redact(remark))

    in_use = [name for name, _ in roles]
    return await asyncio.gather(*map(shelf, dict.fromkeys(named or [*in_use, *_set_up(catalogue, in_use), LOCAL])))


def _roles(catalogue: Catalogue) -> dict[tuple[str, str], tuple[str, ...]]:
    settings, roles = catalogue.settings, dict[tuple[str, str], tuple[str, ...]]()
    names = [("model", settings.model or catalogue.default_name())]
    names += [("smallModel", settings.small_model or ""), ("largeModel", settings.large_model or "")]
    names += [("mediaModel", settings.media_model or "")]
    for role, name in (*names, *(("fallbackModel", name) for name in settings.fallbacks)):
        with suppress(TreadleError):  # the list is what a user with a wrong name needs
            roles[catalogue.split(name)] = (*roles.get(catalogue.split(name), ()), role)
    return roles


def _set_up(catalogue: Catalogue, in_use: Sequence[str]) -> list[str]:
    """One door of each vendor, since a key is for one platform. A server that needs none is asked only if named."""
    vendors, chosen = {catalogue.providers[name].vendor for name in in_use if name != LOCAL}, []
    for name in MAIN_PROVIDERS:
        if (vendor := catalogue.providers[name].vendor) not in vendors and (
            catalogue.has_key(name) or catalogue.other_address(name)
        ):
            vendors.add(vendor)
            chosen.append(catalogue.platform_for_key(name))
    return [*chosen, *catalogue.settings.providers]


async def _reported(name: str, catalogue: Catalogue, offline: bool) -> tuple[dict[str, Json], str]:
    """With a remark, unless the provider has just answered."""
    if name == LOCAL:
        return {}, "They need no key, and are downloaded on first use."
    if not catalogue.can_reach(name):
        return {}, f"It needs a key: set {catalogue.providers[name].key_variables[0]}."
    address, failure = catalogue.address(name), ""
    if not offline:
        try:
            store_reported(name, address, reported := await models_of(name, catalogue))
        except TreadleError as error:
            failure = f"{error} "
        else:
            return reported, "" if reported else "It lists no model that can do the work."
    if earlier := reported_models(name, address):
        return earlier, f"{failure}These are the models that it last listed."
    return {}, f"{failure}These are the models that Treadle knows of."


def _known_ids(name: str, catalogue: Catalogue) -> list[str]:
    if name == LOCAL:
        return [entry.name for entry in CATALOGUE if entry.automatic]
    return listed_ids(catalogue.providers[name].vendor)

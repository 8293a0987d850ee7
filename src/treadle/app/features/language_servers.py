"""Gives the language servers their sandbox."""

from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from treadle.app.settings import Loaded
from treadle.app.setup import Setup
from treadle.core.extension import Extension
from treadle.core.json_values import overlaid
from treadle.core.protocols import Host
from treadle.features.language_servers import LanguageServers, ServerSettings
from treadle.host.sandbox import Plan
from treadle.policy.decide import Policy

if TYPE_CHECKING:
    from treadle.features.language_servers.fleet import Fleet
    from treadle.features.language_servers.launching import Launcher


def language_server_features(setup: Setup) -> list[Extension]:
    if not setup.loaded.settings.diagnostics.enabled:
        return []
    return [LanguageServers(_servers(setup.loaded), partial(_fleet, setup))]


def launcher_for(loaded: Loaded, host: Host, policy: Policy, plan: Plan) -> "Launcher":
    from treadle.features.language_servers.launching import Launcher

    return Launcher(_servers(loaded), host, list(map(Path, policy.places.folders)), Path(plan.cache))


def _servers(loaded: Loaded) -> dict[str, ServerSettings]:
    """Unlike other lists in the settings, a later layer's `args` replace an earlier one's."""
    if not loaded.settings.lsp_servers:
        return {}
    merged = reduce(overlaid, (layer.values.get("lspServers", {}) for layer in loaded.layers))
    return msgspec.convert(merged, dict[str, ServerSettings])


def _fleet(setup: Setup) -> "Fleet":
    from treadle.features.language_servers.fleet import Fleet
    from treadle.host.sealed import SealedMachine

    launcher = launcher_for(setup.loaded, setup.host, setup.policy, setup.plan)
    return Fleet(launcher, SealedMachine(setup.root, setup.plan), setup.loaded.settings.diagnostics.wait_seconds)

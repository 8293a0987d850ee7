"""Gives the check its command, the checkpoints and a place to remember the user's answer."""

import re
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from treadle.app.settings.stored_rules import settings_file, store_setting
from treadle.app.setup import Setup
from treadle.core.errors import TreadleError
from treadle.core.events import Always
from treadle.core.extension import Extension
from treadle.core.protocols import Checkpoints
from treadle.features.project.kinds import Folder, Kind, kinds_of
from treadle.features.verify import Verify, VerifySettings
from treadle.store.jsonfile import read_object

if TYPE_CHECKING:
    from treadle.features.verify.checking import Checking

# Without these, one old failure would keep the other tests from running.
_TO_THE_END = {r"pytest$": "--continue-on-collection-errors", r"^cargo test$": "--no-fail-fast"}


def verify_features(setup: Setup, checkpoints: Checkpoints, until: str) -> list[Extension]:
    settings = setup.loaded.settings
    if not (until or settings.verify.enabled):
        return []
    load = partial(_checking, setup, checkpoints, until)
    return [Verify(load, always=bool(until), sees_changes=settings.checkpoints.enabled)]


def detected_check(folder: Folder) -> str:
    """The project's tests, or failing those, whatever shows that it still builds."""
    kinds = kinds_of(folder)
    if not any(kind.commands.get("Test") for kind in kinds):
        kinds = _loose_tests(folder) + kinds
    for purpose in ("Test", "Types", "Build"):
        for commands in (kind.commands for kind in kinds if kind.commands.get(purpose)):
            command = commands[purpose]
            if command.startswith("ctest"):  # which builds nothing
                return f"{commands['Build']} && {command}"
            return " ".join([command, *(flag for runner, flag in _TO_THE_END.items() if re.search(runner, command))])
    return ""


def _loose_tests(folder: Folder) -> list[Kind]:
    """A small Python project has them at its top, and no config that names a runner."""
    names = sorted(name for name in folder.names if re.fullmatch(r"test_.*\.py|.*_test\.py", name))
    if not names:
        return []
    text = folder.text(names[0])
    runner = (
        "unittest" if "unittest.TestCase" in text and names[0].startswith("test") and "pytest" not in text else "pytest"
    )
    python = ".venv/bin/python" if folder.has(".venv/bin/python") else "python3"
    return [Kind("Python", {"Test": f"{python} -m {runner}"})]


def _checking(setup: Setup, checkpoints: Checkpoints, until: str) -> "Checking":
    from treadle.features.verify.checking import Checking, CheckSetup
    from treadle.features.verify.choosing import Choice

    settings = setup.loaded.settings
    choice = Choice(
        partial(_as_stored_now, setup),
        lambda: detected_check(Folder(setup.host, setup.hides)),
        partial(store_setting, path=settings_file(setup.root, Always.PROJECT)),
    )
    check_setup = CheckSetup(
        settings=settings.verify,
        choice=choice,
        until=until,
        has_cap=any((settings.max_turns, settings.max_total_tokens, settings.max_seconds, settings.max_budget_usd)),
        attended=setup.attended,
        content=checkpoints.content if settings.checkpoints.enabled else None,
        other_folders=setup.policy.places.folders[1:],
        record=setup.journal.record,
    )
    return Checking(check_setup)


def _as_stored_now(setup: Setup) -> VerifySettings:
    """An Agent reads its settings once, and the user may have answered in another of its sessions."""
    given = setup.loaded.settings.verify
    if given.detect and not any("command" in layer.values.get("verify", {}) for layer in setup.loaded.layers):
        with suppress(TreadleError, msgspec.ValidationError):
            stored = read_object(settings_file(setup.root, Always.PROJECT))
            return msgspec.convert(stored.get("verify", {}), VerifySettings)
    return given

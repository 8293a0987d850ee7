"""What is in force in a folder. The sandbox is started and tried, not just looked for."""

import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from treadle.app.features.computer_use import display_of, new_browser, open_screen
from treadle.app.features.language_servers import launcher_for
from treadle.app.safety import Safety
from treadle.app.safety.inspection import trial
from treadle.app.settings import Loaded
from treadle.app.settings.credentials import chosen_model
from treadle.core.errors import TreadleError
from treadle.core.extras import extras_installed
from treadle.core.text import count, some
from treadle.core.version import __version__
from treadle.host.machine import Machine
from treadle.policy.rules import REGISTRIES
from treadle.store.home import checkpoint_store, make_private_folder, treadle_home


class Item(Struct, frozen=True):
    topic: str
    text: str
    is_fault: bool = False


async def examination(root: Path, loaded: Loaded) -> AsyncIterator[Item]:
    settings = loaded.settings
    yield Item("Treadle", f"{__version__}, on Python {sys.version.split()[0]}, with its state in {treadle_home()}")
    for item in _extras():
        yield item
    yield Item("Model", chosen_model(loaded))
    yield Item("Settings", ", ".join(loaded.files) or "none")
    for warning in loaded.warnings:
        yield Item("", warning)
    counts = (f"{sum(rule.action == action for rule in loaded.rules)} {action}" for action in ("deny", "ask", "allow"))
    asks = "; every call asks" if settings.permissions.ask_always else ""
    yield Item("Permissions", f"{settings.permissions.mode} mode{asks}; rules: {', '.join(counts)}")
    is_bypassed = settings.permissions.mode == "bypassPermissions"
    async with trial(root, loaded, start_sandbox=not is_bypassed) as (safe, machine):
        yield Item("bash", machine.which("bash") or "not installed", not machine.which("bash"))
        yield Item("rg", machine.which("rg") or "not installed, so Glob and Grep use a slower stand-in")
        for item in _language_servers(loaded, safe, machine):
            yield item
        async for item in _sandbox(safe, machine):
            yield item
        yield await _browser(machine, loaded)
    yield await _desktop(loaded)
    if settings.databases:
        from treadle.app.features.sql import checks

        async for text, is_fault in checks(root, loaded):
            yield Item("Database", text, is_fault)
    if settings.checkpoints.enabled:
        used = checkpoint_store().stat().st_size / 10**6 if checkpoint_store().exists() else 0
        yield Item("Checkpoints", f"{used:,.1f} of {settings.checkpoints.max_megabytes:,} MB, in {checkpoint_store()}")
    else:
        yield Item("Checkpoints", "off, so nothing can be undone")


def _extras() -> Iterator[Item]:
    installed = extras_installed()
    yield Item("Extras", ", ".join(name for name in installed if installed[name]) or "none")
    if absent := [name for name in installed if not installed[name]]:
        yield Item("", f"not installed: {', '.join(absent)}")


def _language_servers(loaded: Loaded, safe: Safety, machine: Machine) -> Iterator[Item]:
    if not loaded.settings.diagnostics.enabled:
        yield Item("Diagnostics", "off, by the settings")
        return
    candidates = launcher_for(loaded, machine, safe.policy, safe.sandbox.plan).candidates()
    found = [f"{one.name} ({one.program})" for one in candidates if one.program]
    yield Item("Diagnostics", ", ".join(found) or "no language server is installed")
    yield from (Item("", one.fault, is_fault=True) for one in candidates if one.fault)


async def _browser(machine: Machine, loaded: Loaded) -> Item:
    try:
        browser = new_browser(machine, loaded)
    except TreadleError as error:  # few need one, unless they have named it
        return Item("Browser", str(error), bool(loaded.settings.browser.path))
    try:
        await browser.start()
    except TreadleError as error:
        return Item("Browser", str(error), True)
    finally:
        await browser.close()
    sandbox = "with" if browser.has_sandbox else "without"
    return Item("Browser", f"{browser.program}, version {browser.version}, starts {sandbox} its own sandbox")


async def _desktop(loaded: Loaded) -> Item:
    if not loaded.settings.desktop.enabled:
        return Item("Desktop", "off")
    try:
        screen = open_screen(display := display_of(loaded))
        width, height = (await screen.picture()).size
        await screen.close()
    except TreadleError as error:
        return Item("Desktop", str(error), True)
    return Item("Desktop", f"display {display}, {width}x{height}, outside the sandbox")


async def _sandbox(safe: Safety, machine: Machine) -> AsyncIterator[Item]:
    if not (running := safe.sandbox.running):
        yield Item("Sandbox", "off, by the settings: commands run with all of your rights")
        return
    mechanism = running.mechanism
    yield Item("Sandbox", mechanism.name if mechanism else "none can start; try installing bubblewrap", not mechanism)
    for text in (*running.failures, *(mechanism.weaknesses() if mechanism else ())):
        yield Item("", text)
    if not mechanism:
        return
    walls, plan = running.walls, safe.sandbox.plan
    yield Item("Writable", ", ".join(path for path in walls.having("writable") if path != plan.temp) + ", $TMPDIR")
    yield Item(
        "Read-only", some([path for path in walls.having("read-only") if path not in plan.outputs], 12) or "all else"
    )
    yield Item("Hidden", some(walls.having("hidden"), 20))
    domains = [rule.domain for rule in safe.policy.rules if not rule.restricts and rule.domain]
    reachable = [domain for domain in domains if domain not in REGISTRIES]
    reachable += (f"local port {port}" for port in plan.local_ports)
    if set(domains) >= REGISTRIES:
        reachable.append(count(len(REGISTRIES), "package registry", "package registries"))
    yield Item("Network", ", ".join(reachable) or "no host is allowed")
    if safe.policy.excluded:
        yield Item("Run outside", ", ".join(rule.pattern for rule in safe.policy.excluded))
    async for item in _trials(machine, running.env):
        yield item


async def _trials(machine: Machine, env: Mapping[str, str]) -> AsyncIterator[Item]:
    """Try in the sandbox what should work there, and what should be blocked."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.NamedTemporaryFile(dir=make_private_folder(treadle_home()), buffering=0) as outside,
    ):
        outside.write(b"private")
        trials = (
            ("writing in $TMPDIR", 'echo > "$TMPDIR/trial"', True),
            ("writing outside", 'test -e "$1" && echo >> "$1"', False),  # not a namesake in the sandbox's own /tmp
            ("reading Treadle's state", 'grep -q private "$1"', False),
            ("reaching a port outside", f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}", False),
        )
        for what, command, should_work in trials:
            argv = [machine.which("bash") or "/bin/bash", "-c", command, "bash", outside.name]
            quiet = dict.fromkeys((1, 2), lambda _: None)
            process = await machine.spawn(argv, cwd=Path(os.sep), env=env, outputs=quiet, sandboxed=True)
            worked = await process.wait() == 0
            yield Item("Tried", f"{what}: {'works' if worked else 'blocked'}", worked != should_work)

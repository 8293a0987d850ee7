"""One running language server: the texts that it has been given, and the errors that it finds."""

import asyncio
import itertools
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from treadle.core.messages import Json
from treadle.core.protocols import Host
from treadle.features.language_servers.connection import Connection, RefusalError, ServerError
from treadle.features.language_servers.launching import Launch
from treadle.features.language_servers.problems import Problem, from_diagnostics, from_tsserver
from treadle.features.language_servers.watching import Change

SILENT_SECONDS = 3  # some servers say nothing of a file that stays sound
_SLOW_SECONDS = 10  # or whose errors stay as they are
_STALLED_SECONDS = 60  # and some never end a progress report
_TSSERVER = "typescript.tsserverRequest"
_ASK_AGAIN = (-32800, -32801, -32802)  # cancelled, or overtaken by a change
_NEED_NO_ANSWER = ("window/workDoneProgress/create", "window/showMessageRequest", "workspace/diagnostic/refresh")
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": True},
    },
    "experimental": {"serverStatusNotification": True},
}


class _Document(NamedTuple):
    text: str
    version: int


class Client:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._connection = Connection(self._handle)
        self._documents: dict[Path, _Document] = {}
        self._versions = itertools.count(1)
        self._pushed: dict[Path, list[Problem]] = {}
        self._pulled: dict[Path, list[Problem]] = {}
        self._awaited: set[Path] = set()  # changed, and not yet reported on
        self._can_pull = self._has_tsserver = self._wants_saves = False
        self._work: set[object] = set()  # what the server says that it is doing
        self._last_activity = 0.0

    @property
    def failure(self) -> ServerError | None:
        return self._connection.failure

    @property
    def open_paths(self) -> list[Path]:
        return list(self._documents)

    async def start(self, host: Host, *, sandboxed: bool) -> None:
        server, root, connection = self.launch.server, self.launch.root, self._connection
        env = {**(host.sandbox_env if sandboxed else host.env), "PYTHONDONTWRITEBYTECODE": "1", **server.env}
        argv = [server.command, *(server.args or ())]
        connection.attach(await host.serve(argv, cwd=root, env=env, outputs=connection.outputs, sandboxed=sandboxed))
        greeting = {
            "processId": None,  # in the sandbox ours names no process, and the server would exit
            "clientInfo": {"name": "Treadle"},
            "rootUri": root.as_uri(),
            "workspaceFolders": self._folders(),
            "initializationOptions": server.initialization_options,
            "capabilities": _CAPABILITIES,
        }
        try:
            async with asyncio.timeout(server.startup_timeout / 1000):
                answer = await connection.request("initialize", greeting)
        except TimeoutError:
            raise ServerError(f"It did not start in {server.startup_timeout / 1000:g} s.") from None
        self._can_pull = _at(answer, "capabilities.diagnosticProvider") not in (None, False)
        self._wants_saves = _at(answer, "capabilities.textDocumentSync.save") not in (None, False)
        self._has_tsserver = _TSSERVER in (_at(answer, "capabilities.executeCommandProvider.commands") or ())
        connection.notify("initialized", {})
        connection.notify("workspace/didChangeConfiguration", {"settings": server.settings})

    def stop(self) -> None:
        self._connection.close()

    def text_of(self, path: Path) -> str | None:
        return self._documents[path].text if path in self._documents else None

    def show(self, path: Path, text: str | None) -> bool:
        """Have the server take this for the file's text, or with None close it. True if that is news."""
        if text == self.text_of(path):
            return False
        document: Json = {"uri": path.as_uri()}
        if text is None:
            for table in (self._documents, self._pulled):
                table.pop(path, None)
            self._awaited.discard(path)
            self._tell("textDocument/didClose", {"textDocument": document})
            return True
        document["version"] = next(self._versions)
        if path in self._documents:
            self._tell("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
        else:
            language = self.launch.server.languages[path.suffix.lower()]
            self._tell("textDocument/didOpen", {"textDocument": document | {"languageId": language, "text": text}})
        self._documents[path] = _Document(text, document["version"])
        self._awaited.add(path)
        return True

    def announce(self, changes: Mapping[Path, Change]) -> None:
        """What has happened on the disk."""
        events = [{"uri": path.as_uri(), "type": change} for path, change in changes.items()]
        if events:
            self._tell("workspace/didChangeWatchedFiles", {"changes": events})

    def save(self, path: Path) -> None:
        if self._wants_saves and (text := self.text_of(path)) is not None:
            self._tell("textDocument/didSave", {"textDocument": {"uri": path.as_uri()}, "text": text})

    async def settle(self) -> None:
        """Wait until the server has said all that it will about what it has been told."""
        await self._connection.until(lambda: self._answers_when_asked or not self._awaited, self._patience())
        self._awaited.clear()
        if self.launch.known.quiet_seconds or not self._answers_when_asked:
            await self._wait_until_quiet()
        if self._answers_when_asked:
            paths = list(self._documents)
            for path, found in zip(paths, await asyncio.gather(*map(self._pull, paths)), strict=True):
                self._pulled[path] = found

    def problems(self) -> dict[Path, list[Problem]]:
        found = {
            path: [*self._pushed.get(path, ()), *self._pulled.get(path, ())] for path in self._pushed | self._pulled
        }
        return {path: list(dict.fromkeys(problems)) for path, problems in found.items() if problems}

    @property
    def _answers_when_asked(self) -> bool:
        return self._can_pull or self._has_tsserver

    def _patience(self) -> float:
        if not self._pushed:
            return self.launch.server.startup_timeout / 1000
        return SILENT_SECONDS if all(self._pushed.get(path) == [] for path in self._awaited) else _SLOW_SECONDS

    async def _wait_until_quiet(self) -> None:
        while await self._is_active_within(_STALLED_SECONDS if self._work else self.launch.known.quiet_seconds):
            pass
        self._work.clear()

    async def _is_active_within(self, seconds: float) -> bool:
        """Whether the server does something new within so many seconds of its last activity."""
        last = self._last_activity
        return await self._connection.until(lambda: self._last_activity != last, last + seconds - time.monotonic())

    async def _pull(self, path: Path) -> list[Problem]:
        while True:
            try:
                if self._has_tsserver:
                    return await self._ask_tsserver(path)
                answer = await self._connection.request(
                    "textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}}
                )
                return list(from_diagnostics(_at(answer, "items")))
            except RefusalError as refusal:
                if refusal.code not in _ASK_AGAIN:
                    return self._pulled.get(path, [])
            await asyncio.sleep(0.1)

    async def _ask_tsserver(self, path: Path) -> list[Problem]:
        """typescript-language-server reports after a delay, and not at all on a file that stays sound."""
        found: list[Problem] = []
        for command in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
            request = {"command": _TSSERVER, "arguments": [command, {"file": path.as_uri()}]}
            found += from_tsserver(await self._connection.request("workspace/executeCommand", request))
        return found

    def _tell(self, method: str, params: Json) -> None:
        self._last_activity = time.monotonic()
        self._connection.notify(method, params)

    def _folders(self) -> list[Json]:
        return [{"uri": self.launch.root.as_uri(), "name": self.launch.root.name}]

    def _handle(self, method: str, params: Any) -> Any:
        match method:
            case "textDocument/publishDiagnostics":
                self._take_report(params)
            case "$/progress":
                self._note_work(params["token"], is_over=params["value"]["kind"] == "end")
            case "experimental/serverStatus":
                self._note_work(method, is_over=params["quiescent"])
            case "workspace/configuration":
                return [_at(self.launch.server.settings, item.get("section") or "") for item in params["items"]]
            case "workspace/workspaceFolders":
                return self._folders()
            case "client/registerCapability":
                self._can_pull |= any(one["method"] == "textDocument/diagnostic" for one in params["registrations"])
            case _ if method not in (*_NEED_NO_ANSWER, "client/unregisterCapability"):
                raise LookupError(method)
        return None

    def _take_report(self, report: Json) -> None:
        address = urlsplit(report["uri"])
        path = Path(os.fsdecode(unquote_to_bytes(address.path)))
        document = self._documents.get(path)
        is_stale = document is not None and 0 < (report.get("version") or 0) < document.version
        if address.scheme != "file" or self._has_tsserver or is_stale:
            return
        self._pushed[path] = list(from_diagnostics(report["diagnostics"]))
        self._awaited.discard(path)
        self._last_activity = time.monotonic()

    def _note_work(self, token: object, *, is_over: bool) -> None:
        if is_over:
            self._work.discard(token)
        else:
            self._work.add(token)
        self._last_activity = time.monotonic()


def _at(value: Any, place: str) -> Any:
    """What lies at a dotted place in a JSON value, if anything."""
    with suppress(LookupError, TypeError):
        for key in filter(None, place.split(".")):
            value = value[key]
        return value
    return None

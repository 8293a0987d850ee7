"""Answers an editor's messages."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from treadle.app.completing.buffer import LARGEST, Buffer, Change, Point
from treadle.app.completing.completer import Completer
from treadle.app.completing.context import WithheldError
from treadle.app.completing.document import Document
from treadle.app.completing.finding import FinderProcess, Given
from treadle.core.errors import ModelError, describe, fault_of
from treadle.core.messages import Json
from treadle.core.text import harmless, well_formed
from treadle.core.version import __version__
from treadle.frontends.lsp import channel, items, messages
from treadle.frontends.lsp.channel import Channel
from treadle.frontends.lsp.messages import Id, Message, path_of
from treadle.frontends.lsp.positions import PositionEncoding
from treadle.frontends.signals import exit_code, on_signals

_INCREMENTAL = 2
_WARNING, _INFO = 2, 3
_REMIND_AFTER = 3_600  # seconds, since an editor can stay open for weeks


class _Waiting(NamedTuple):
    request: Id
    document: Document
    task: "asyncio.Task[None]"


async def serve(given: Given) -> int:
    """Returns the exit code."""
    editor = Channel()
    server = Server(editor, given)
    signals = on_signals(editor.end)
    try:
        await editor.listen(server.take)
    finally:
        await server.close()
    return exit_code(signals, otherwise=server.exit_code)


class Server:
    def __init__(self, editor: Channel, given: Given) -> None:
        self.exit_code = 0
        self._editor = editor
        self._completer = Completer(given, FinderProcess, lambda text: self._tell("window/logMessage", _WARNING, text))
        self._documents: dict[str, Document] = {}
        self._encoding = PositionEncoding()
        self._is_inline = False  # the editor shows suggestions in the text, and not in a menu
        self._is_initialized = self._is_shut_down = False
        self._waiting: _Waiting | None = None  # a newer request ends the one before
        self._silent_until: dict[object, float] = {}
        self._requests: dict[str, tuple[Any, Callable[[Id, Any], None]]] = {
            "initialize": (messages.Initialize, self._initialize),
            "shutdown": (Any, self._shut_down),
        }
        self._notifications: dict[str, tuple[Any, Callable[[Any], None]]] = {
            "textDocument/didOpen": (messages.AboutDocument, self._open),
            "textDocument/didChange": (messages.Changed, self._change),
            "textDocument/didClose": (messages.AboutDocument, self._close),
            "workspace/didChangeWorkspaceFolders": (messages.FoldersChanged, self._change_folders),
            "$/cancelRequest": (messages.Cancel, self._cancel),
        }

    def take(self, message: Message) -> None:
        try:
            if message.method == "exit":
                self.exit_code = 0 if self._is_shut_down else 1
                self._editor.end()
            elif message.method is not None and message.id is not None:
                self._take_request(message.id, message.method, message.params)
            elif self._is_initialized and message.method in self._notifications:
                shape, handle = self._notifications[message.method]
                handle(msgspec.convert(message.params, shape))
        except (msgspec.ValidationError, ValueError) as error:
            reason = f"The parameters of {message.method} are wrong: {error}"
            if message.id is None:
                self._tell("window/logMessage", _WARNING, reason)
            else:
                self._editor.refuse(message.id, channel.INVALID_PARAMS, reason)
        except Exception as error:
            self._report(error)

    async def close(self) -> None:
        self._drop_waiting()
        await self._completer.close()

    def _take_request(self, request: Id, method: str, params: Any) -> None:
        if self._is_shut_down or (self._is_initialized and method == "initialize"):
            self._editor.refuse(request, channel.INVALID_REQUEST, f"It is too late for {method}.")
        elif not self._is_initialized and method != "initialize":
            self._editor.refuse(request, channel.NOT_INITIALIZED, "Send initialize first.")
        elif method not in self._requests:
            self._editor.refuse(request, channel.NO_SUCH_METHOD, f"{method} is not offered.")
        else:
            shape, handle = self._requests[method]
            handle(request, msgspec.convert(params, shape))

    def _initialize(self, request: Id, params: messages.Initialize) -> None:
        self._encoding = PositionEncoding(params.encodings)
        root = [messages.Folder(params.root_uri)] if params.root_uri else []
        self._completer.workspaces.folders = _paths_of(params.workspace_folders or root)
        offers: Json = {
            "positionEncoding": self._encoding.name,
            "textDocumentSync": {"openClose": True, "change": _INCREMENTAL},
            "workspace": {"workspaceFolders": {"supported": True, "changeNotifications": True}},
        }
        self._is_inline = params.shows_inline
        if self._is_inline:
            method = "textDocument/inlineCompletion"
            offers["inlineCompletionProvider"] = {}
        else:
            method = "textDocument/completion"
            offers["completionProvider"] = {"triggerCharacters": [".", "("]}
        self._requests[method] = (messages.AtPosition, self._complete)
        self._is_initialized = True
        self._editor.answer(
            request, {"capabilities": offers, "serverInfo": {"name": "treadle", "version": __version__}}
        )

    def _shut_down(self, request: Id, _: object) -> None:
        self._drop_waiting()
        self._is_shut_down = True
        self._editor.answer(request, None)

    def _change_folders(self, params: messages.FoldersChanged) -> None:
        workspaces = self._completer.workspaces
        removed = _paths_of(params.event.removed)
        workspaces.folders = [one for one in workspaces.folders if one not in removed] + _paths_of(params.event.added)
        for document in self._documents.values():
            document.move_to(*workspaces.root_of(document.path))

    def _open(self, params: messages.AboutDocument) -> None:
        self._close(params)
        if (path := path_of(params.text_document.uri)) is not None:
            self._documents[params.text_document.uri] = self._completer.open(path, params.text_document.text)

    def _close(self, params: messages.AboutDocument) -> None:
        if document := self._documents.pop(params.text_document.uri, None):
            if self._waiting and self._waiting.document is document:
                self._drop_waiting()
            self._completer.forget(document)

    def _change(self, params: messages.Changed) -> None:
        if document := self._documents.get(params.text_document.uri):
            self._drop_waiting()
            changes = [self._apply(change, document.buffer) for change in params.content_changes]
            if document.buffer.size > LARGEST:
                self._close(params)
                raise WithheldError(f"{document.name} is over the limit of {LARGEST:,} characters.")
            self._completer.edited(document, changes, self._end_of_typing(params.content_changes, document.buffer))

    def _end_of_typing(self, changes: Sequence[messages.ContentChange], buffer: Buffer) -> Point | None:
        if len(changes) != 1 or not (span := changes[0].range):
            return None
        return buffer.nearest(self._point(span.start, buffer).after(changes[0].text))

    def _apply(self, change: messages.ContentChange, buffer: Buffer) -> Change:
        if not change.range:
            return buffer.replace_all(change.text)
        return buffer.replace(
            self._point(change.range.start, buffer), self._point(change.range.end, buffer), change.text
        )

    def _point(self, position: messages.Position, buffer: Buffer) -> Point:
        return buffer.nearest(
            Point(position.line, self._encoding.column(buffer.line(position.line), position.character))
        )

    def _complete(self, request: Id, params: messages.AtPosition) -> None:
        self._drop_waiting()
        if not (document := self._documents.get(params.text_document.uri)):
            self._editor.answer(request, None)
            return
        # A menu says that it was invoked when a word is being typed, too.
        is_invoked = params.context is not None and params.context.trigger_kind == messages.INVOKED
        at_once = is_invoked and self._is_inline
        cursor = self._point(params.position, document.buffer)
        task = asyncio.create_task(self._suggest(request, document, cursor, at_once=at_once))
        self._waiting = _Waiting(request, document, task)

    async def _suggest(self, request: Id, document: Document, cursor: Point, *, at_once: bool) -> None:
        try:
            text = (await self._completer.suggest(document, cursor, at_once=at_once)).text
        except Exception as error:
            self._report(error)
            text = ""
        self._waiting = None
        as_list = items.inline_list if self._is_inline else items.menu_list
        self._editor.answer(request, as_list(text, document.buffer, cursor, self._encoding))

    def _cancel(self, params: messages.Cancel) -> None:
        if self._waiting and self._waiting.request == params.id:
            self._waiting.task.cancel()
            self._waiting = None
            self._editor.refuse(params.id, channel.CANCELLED, "The request was cancelled.")

    def _drop_waiting(self) -> None:
        """An error that the editor has not asked for would end up in its log, so the answer is an empty one."""
        if self._waiting:
            self._waiting.task.cancel()
            self._editor.answer(self._waiting.request, None)
            self._waiting = None

    def _report(self, error: Exception) -> None:
        """A service's words differ from one failure to the next, so those are told apart by their kind."""
        text = describe(error)
        topic = (type(error), fault_of(error)) if isinstance(error, ModelError) or fault_of(error) else text
        if time.monotonic() < self._silent_until.get(topic, 0):
            return
        if isinstance(error, WithheldError):
            self._silent_until[topic] = math.inf
            self._tell("window/showMessage", _INFO, f"Treadle: {text}")
        else:
            self._silent_until[topic] = time.monotonic() + _REMIND_AFTER
            self._tell("window/showMessage", _WARNING, f"Treadle cannot complete. {text}")

    def _tell(self, method: str, level: int, text: str) -> None:
        self._editor.notify(method, {"type": level, "message": harmless(well_formed(text))})


def _paths_of(folders: Sequence[messages.Folder]) -> list[str]:
    return [os.path.realpath(path) for folder in folders if (path := path_of(folder.uri))]

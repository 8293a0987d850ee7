"""Editors for `treadle lsp`: one that a test scripts, and Neovim.

Neovim is looked for in TREADLE_TEST_NEOVIM, a `bin` folder, and then on PATH.
"""

import asyncio
import itertools
import json
import os
import select
import shutil
from pathlib import Path

from support.server import Handler, Loopback, frames
from treadle.app.completing.finding import Given
from treadle.core.framing import Frames, framed
from treadle.frontends.lsp.messages import Message
from treadle.frontends.lsp.server import Server

MODEL = "deepseek/deepseek-flash"
CURSOR = "‸"
INLINE = {"textDocument": {"inlineCompletion": {}}}


def neovim():
    return shutil.which("nvim", path=os.environ.get("TREADLE_TEST_NEOVIM")) or shutil.which("nvim")


def filled(text):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    return frames([{"choices": [{"index": 0, "text": text, "finish_reason": "stop"}], "usage": usage}, "[DONE]"])


class Held(str):
    """An answer that waits for the server's `release`, and never comes if the client hangs up first."""


class Begun(str):
    """The start of an answer that goes no further until the server's `release`, and then ends with `!`."""


class _FillHandler(Handler):
    def do_POST(self):  # noqa: N802
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        step = next(server.script, "")
        if isinstance(step, Begun):
            start = frames([{"choices": [{"text": step}]}])
            self._head(200, {"content-type": "text/event-stream", "content-length": len(start + filled("!"))})
            self.wfile.write(start)
            self.wfile.flush()
        while isinstance(step, Held | Begun) and not server.released:
            if select.select([self.connection], [], [], 0.005)[0]:
                server.hung_up.append(step)
                self.close_connection = True
                return
        if isinstance(step, Begun):
            self.wfile.write(filled("!"))
            return
        if not isinstance(step, str):
            self._answer(step)
            return
        self._head(200, {"content-type": "text/event-stream", "content-length": len(data := filled(step))})
        self.wfile.write(data)


class FillServer(Loopback):
    def __init__(self):
        super().__init__(_FillHandler)
        self.requests, self.hung_up, self.released = [], [], False
        self.play()

    def play(self, *steps):
        self.script = iter(steps)

    @property
    def sent(self):
        return "".join(request["prompt"] + request["suffix"] for request in self.requests)


class Editor:
    """It talks to a server in this process, counts columns in characters, and has one cursor."""

    def __init__(self, *folders, capabilities=INLINE, trust=False):
        self.shown, self.logged, self.texts = [], [], {}
        self._ids, self._answers = itertools.count(1), {}
        self.server = Server(self, Given(trust=trust))
        capabilities = capabilities | {"general": {"positionEncodings": ["utf-32"]}}
        opened = [{"uri": Path(folder).as_uri()} for folder in folders]
        started = self.request("initialize", capabilities=capabilities, workspaceFolders=opened)
        self.offers = started.result()["capabilities"]

    def answer(self, request, result):
        self._answers.pop(request).set_result(result)

    def refuse(self, request, code, reason):
        self._answers.pop(request).set_result(code)

    def notify(self, method, params):
        (self.shown if method == "window/showMessage" else self.logged).append(params["message"])

    def send(self, method, **params):
        self.server.take(Message(method, None, params))

    def request(self, method, **params):
        self.latest = next(self._ids)
        answer = self._answers[self.latest] = asyncio.get_running_loop().create_future()
        self.server.take(Message(method, self.latest, params))
        return answer

    def open(self, name, text):
        self.uri = name if ":" in str(name) else Path(name).absolute().as_uri()
        if self.uri != name and not os.path.exists(name):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()
        self.before, _, self.after = text.partition(CURSOR)
        self.send("textDocument/didOpen", textDocument={"uri": self.uri, "text": self.before + self.after})

    def close(self):
        self.send("textDocument/didClose", textDocument={"uri": self.uri})

    def type(self, text, *, erasing=0, closing=""):
        end, self.before = self.position, self.before[: len(self.before) - erasing]
        change = {"range": {"start": self.position, "end": end}, "text": text + closing}
        self.before, self.after = self.before + text, closing + self.after
        self.send("textDocument/didChange", textDocument={"uri": self.uri}, contentChanges=[change])

    @property
    def position(self):
        return {"line": self.before.count("\n"), "character": len(self.before.rpartition("\n")[2])}

    def ask(self, method="textDocument/inlineCompletion"):
        return self.request(method, textDocument={"uri": self.uri}, position=self.position, context={"triggerKind": 2})

    async def suggestion(self):
        answer = await asyncio.wait_for(self.ask(), 30)
        return "".join(item["insertText"] for item in (answer or {}).get("items", ()))


class Piped:
    """The editor's end of a real `treadle lsp`."""

    def __init__(self, process):
        self.process, self._frames, self._received, self._ids = process, Frames(), [], itertools.count(1)

    def write(self, body):
        os.write(self.process.stdin.fileno(), framed(body))

    def send(self, method, params=None, **fields):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | fields).encode())

    def read(self):
        while not self._received:
            assert select.select([self.process.stdout], [], [], 30)[0], "the server is silent"
            data = os.read(self.process.stdout.fileno(), 1 << 16)
            assert data, "the server has left"
            self._received += self._frames.feed(data)
        return json.loads(self._received.pop(0))

    def request(self, method, params=None):
        self.send(method, params, id=next(self._ids))
        return self.read()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)

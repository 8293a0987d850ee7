"""The protocol on the wire: what is sent, and what is made of whatever comes back."""

import asyncio
import base64
import json
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mcp_servers import Driver, RemoteServer, config, stub
from support.processes import eventually
from support.server import Loopback

from treadle.core.events import ToolProgress, Warned
from treadle.features.mcp import process
from treadle.features.mcp.client import listing, repairs
from treadle.features.mcp.client.messages import Answer, Call, RpcError, encoded, messages_in
from treadle.features.mcp.client.routing_headers import can_be_mirrored, headers_for
from treadle.features.mcp.results import prompt_of
from treadle.testing import call

pytestmark = pytest.mark.anyio

WORK = call("mcp__s__work")
DONE = {"content": [{"type": "text", "text": "done"}]}
EVENTS = "text/event-stream"


class Scripted(Loopback):
    """Streamable HTTP of 2025. `on_call` and `on_resume` take a call's id, and give a status, a type and a body."""

    def __init__(self):
        super().__init__(_Handler)
        self.entry = {"type": "http", "url": f"{self.url}/mcp", "timeout": 20_000}
        self.on_call = self.on_resume = self.latest = None
        self.heard = []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, kind="application/json", body="", location=""):
        self.send_response(status)
        for name, value in {"content-type": kind, "mcp-session-id": "one", "location": location}.items():
            self.send_header(name, value) if value else None
        self.end_headers()
        self.wfile.write(body.encode())

    def do_DELETE(self):
        self.server.heard.append(f"DELETE {self.headers['mcp-session-id']}")
        self.reply(200)

    def do_GET(self):
        if last := self.headers["last-event-id"]:
            self.server.heard.append(f"GET {last}")
            return self.reply(*self.server.on_resume(self.server.latest))
        if self.path == "/sse":
            return self.reply(200, EVENTS, "event: endpoint\ndata: http://127.0.0.1:1/messages\n\n")
        return self.reply(405)

    def do_POST(self):
        server, message = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path != "/mcp":
            return self.reply(307, location={"/moved": "/mcp", "/away": "http://127.0.0.1:1/mcp?key=1"}[self.path])
        server.heard.append(method := message.get("method") or message)
        if method == "tools/call":
            server.latest = message["id"]
            return self.reply(*server.on_call(message["id"]))
        if method == "initialize":
            return self.reply(200, body=answer(message["id"], {"capabilities": {"tools": {}, "prompts": {}}}))
        if method in ("tools/list", "prompts/list"):  # with a cursor that leads in a circle
            page = {"tools": [{"name": "work"}], "prompts": [{"name": "good"}, {"name": 3}], "nextCursor": "again"}
            return self.reply(200, body=answer(message["id"], page))
        return self.reply(400 if method == "server/discover" else 202)


def answer(number, result=DONE):
    return json.dumps({"jsonrpc": "2.0", "id": number, "result": result})


def event(**message):
    return f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n"


@pytest.fixture
def scripted():
    with Scripted() as server:
        yield server


async def test_a_stream_that_breaks_is_taken_up_and_the_call_is_not_sent_again(scripted):
    def start(number):
        progress = {"progressToken": number, "progress": 1, "total": "many"}
        news = event(method="notifications/progress", params=progress) + event(id="p", method="ping")
        return 200, EVENTS, f"retry: 1\nid: e1\n{news}"

    scripted.on_call = start
    scripted.on_resume = lambda number: (200, EVENTS, event(id=number, result=DONE))
    async with Driver(scripted.entry) as driver:
        assert "done" in (await driver.use(WORK)).text
        assert driver.seen(ToolProgress)[0].text == "1"
        scripted.on_resume = lambda number: (503,)
        assert "HTTP 503 Service Unavailable.\nThe request may have taken effect" in (await driver.use(WORK)).text
        assert "mcp__s__good" in driver.session.commands
    assert [scripted.heard.count(one) for one in ("tools/call", "GET e1", "DELETE one")] == [2, 3, 1]
    assert {"jsonrpc": "2.0", "id": "p", "result": {}} in scripted.heard


async def test_no_response_keeps_a_call_waiting(scripted, monkeypatch):
    monkeypatch.setattr(process, "LARGEST_MESSAGE", 10**6)
    page = {"code": -32042, "message": "No", "data": {"elicitations": [{"url": "https://a.test", "message": "Pay"}]}}
    cases = [
        ((200, "text/html", "<h1>Sign in</h1>"), "HTTP 200 OK, but not in the protocol: <h1>Sign in"),
        ((202,), "HTTP 202 Accepted, but not in the protocol: nothing"),
        ((200, EVENTS, ": bye\n\n"), "The connection closed."),
        ((200, "text/plain", answer(None)), "\ndone\n"),
        ((200, EVENTS, event(id=None, error=page)), "must first open https://a.test (Pay)"),
        ((429, "application/json", event(id=None, error={"code": 1, "message": "Slow"})[6:]), "Requests: Slow"),
        ((200, "application/json", " " * 10**6 + "{}"), "over 1 MB"),
        ((200, EVENTS, "data: " + "x" * 10**6), "over 1 MB"),
    ]
    async with Driver(scripted.entry) as driver:
        for response, words in cases:
            scripted.on_call = lambda number, response=response: response
            assert words in (await driver.use(WORK)).text
    assert [scripted.heard.count(one) for one in ("initialize", "tools/call")] == [1, len(cases)]


@pytest.mark.parametrize(
    ("kind", "path", "words"),
    [
        ("http", "moved", "\ndone\n"),
        ("http", "away", "leads to http://127.0.0.1:1/mcp. If that is right"),
        ("sse", "sse", "http://127.0.0.1:1/messages, which is another server"),
    ],
)
async def test_messages_go_to_no_other_server(scripted, kind, path, words):
    scripted.on_call = lambda number: (200, "application/json", answer(number))
    async with Driver({"type": kind, "url": f"{scripted.url}/{path}"}) as driver:
        assert words in (await driver.use(WORK)).text


async def test_a_list_that_is_cut_short_is_reported(monkeypatch):
    monkeypatch.setattr(listing, "MOST_LISTED", 100)
    async with Driver(stub("many")) as driver:
        await driver.use(call("mcp__s__echo"))
        [(_, _, offer)] = (await driver.session.command("mcp")).rows
    assert offer == "100 tools, more left out"
    assert [one.text for one in driver.seen(Warned)] == ["The MCP server s has over 100 tools. The rest are left out."]


async def test_a_flood_of_requests_ends_the_connection():
    async with Driver(stub("pings") | {"timeout": 20_000}) as driver:
        assert "over 1,000 requests waiting" in (await driver.use(call("mcp__s__echo"))).text


@pytest.fixture
def modern(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script, descriptor = Path(__file__).parent / "support/mcp_modern.py", listener.fileno()
        with subprocess.Popen([sys.executable, script, str(descriptor)], pass_fds=[descriptor]) as running:
            yield {"type": "http", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}
            running.kill()


async def test_the_protocol_of_2026_over_http(modern):
    async with Driver(modern, ask=lambda question: "Yes" if question.options else "Ada") as driver:
        assert "Hello, Ada!" in (await driver.use(call("mcp__s__greet"))).text
        assert "sunny in 上海" in (await driver.use(call("mcp__s__天气", city="上海"))).text
        assert "first" in (await driver.use(call("ReadMcpResourceTool", server="s", uri="notes://latest"))).text
        assert "over 2026-07-28" in (await driver.use(call("mcp__s__write", text="second"))).text
        await driver.until_told("since they were read: notes://latest")
        await driver.until_told("mcp__s__erase")

        driver.plan(call("mcp__s__wait"))
        run = asyncio.create_task(driver.session.run("Go."))
        assert await asyncio.to_thread(eventually, Path("waiting").exists)
        driver.session.interrupt()
        await run
        assert await asyncio.to_thread(eventually, lambda: not Path("waiting").exists())


def test_only_a_login_and_serving_need_the_sdk():
    with RemoteServer() as public, RemoteServer() as guarded:
        guarded.wants_login, guarded.access = True, "token"
        keyed = guarded.entry | {"headers": {"Authorization": "Bearer token"}}
        code = f"""
import sys
sys.modules.update(mcp=None, mcp_types=None, pydantic=None)
from treadle import Agent
from treadle.cli import main
from treadle.testing import ScriptedModel, call

model = ScriptedModel([call("mcp__a__echo"), *(call(f"mcp__{{name}}__whoami") for name in "bcd"), "Done."])
servers = {config(a=stub(), b=public.entry, c=keyed, d=guarded.entry)!r}
Agent(model, mcp_config=servers, permission_mode="bypassPermissions").run_sync("Go.")
print([result.is_error for result in model.results], model.results[-1].text, flush=True)
sys.argv[1:] = ["mcp", "serve"]
sys.exit(main())
"""
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100, input="")
    assert done.stdout.startswith("[False, False, False, True]")
    assert "HTTP 401 Unauthorized. A login needs Treadle's `mcp` extra: " in done.stdout
    assert "`treadle mcp serve` needs Treadle's `mcp` extra: " in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error", "code", "message", "data", "elicitations")
PAYLOAD = ("content", "contents", "messages", "role", "type", "text", "image", "resource", "uri", "blob", "isError")
WORDS = st.sampled_from(ENVELOPE + PAYLOAD)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=6,
)


@given(st.binary(max_size=8), st.dictionaries(WORDS, VALUES, max_size=4))
def test_whatever_a_server_sends_is_read_or_refused(banner, fields):
    for message in messages_in(banner + json.dumps({"jsonrpc": "2.0", **fields}).encode()):
        assert isinstance(message, Call) or isinstance(message.outcome(), dict | RpcError)
    for mend in (repairs.tool_result, repairs.resource_result, repairs.prompt_result):
        try:
            mended = mend(fields)
        except RpcError:
            continue
        turns = mended.get("messages") or [{"role": "user", "content": one} for one in mended.get("content", ())]
        assert isinstance(prompt_of({"messages": turns}), str)


@given(st.dictionaries(WORDS, VALUES, max_size=3), st.integers(0, 9) | st.text(max_size=3))
def test_a_message_is_one_line_that_reads_back(fields, number):
    for message in (Call("a", fields, number), Call("a", fields), Answer(number, fields)):
        assert b"\n" not in encoded(message)
        assert messages_in(encoded(message)) == [message]


@given(st.text() | st.just("=?base64?YQ==?="))
def test_any_name_travels_in_a_header(name):
    text = headers_for(Call("prompts/get", {"name": name}), ())["mcp-name"]
    assert (text.isascii(), text.isprintable(), text.strip()) == (True, True, text)
    is_encoded = text.startswith("=?base64?")
    assert (base64.b64decode(text[9:-2]).decode() if is_encoded else text) == name


def test_a_tool_may_put_only_plain_properties_in_headers_of_their_own():
    def marked(name, kind="string"):
        return {"type": kind, "x-mcp-header": name}

    assert can_be_mirrored({"properties": {"a": marked("A"), "b": {"properties": {"c": marked("C", "integer")}}}})
    for other in (marked("a"), marked("B\r\nC: d"), marked("B", "object"), marked(3), {"items": marked("B")}):
        assert not can_be_mirrored({"properties": {"a": marked("A"), "b": other}})

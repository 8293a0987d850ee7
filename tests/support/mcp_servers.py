"""MCP servers for tests. The reference ones are looked for in TREADLE_TEST_NODE, a `bin` folder, and then on PATH."""

import asyncio
import json
import os
import queue
import shutil
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.server import Loopback
from treadle import Agent
from treadle.testing import ScriptedModel

BROWSER = "curl --silent --location --output /dev/null %s"


def stub(*habits, **env):
    script = str(Path(__file__).with_name("mcp_stub.py"))
    return {"command": sys.executable, "args": ["-S", script, *habits], "env": {"STUB_JOURNAL": "journal", **env}}


def journal():
    return Path("journal").read_text().splitlines() if Path("journal").exists() else []


def config(**servers):
    return json.dumps({"mcpServers": servers})


def reference(name, *arguments):
    path = os.pathsep.join(filter(None, (os.environ.get("TREADLE_TEST_NODE"), os.environ["PATH"])))
    if not (program := shutil.which(f"mcp-server-{name}", path=path)):
        (pytest.fail if os.environ.get("TREADLE_TEST_EVERYTHING") else pytest.skip)(f"{name} is not installed")
    return {"command": program, "args": list(arguments), "env": {"PATH": path}}


class Driver:
    """A session with the one server `s`, whose model does what the test says, a prompt at a time."""

    def __init__(self, entry, **options):
        self._steps, self.events = [], []
        self.model = ScriptedModel(iter(lambda: self._steps.pop(0), None), summary="a sample")
        options = {"allowed_tools": "mcp__s", "mcp_config": config(s=entry)} | options
        self.session = Agent(self.model, **options).session()
        self.session.watch(self.events.append)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.session.close()

    def plan(self, *steps):
        self._steps[:] = [*steps, "done"]

    async def use(self, step):
        self.plan(step)
        await self.session.run("Go.")
        return self.model.results[-1]

    async def say(self, prompt="Go on.", **options):
        self.plan()
        await self.session.run(prompt, **options)
        return "\n".join(self.model.requests[-1].messages[-1].texts)

    async def until_told(self, words):
        async with asyncio.timeout(15):
            while words not in self.told:
                await asyncio.sleep(0.05)
                await self.say()

    @property
    def told(self):
        return str([request.messages for request in self.model.requests[-1:]])

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


class RemoteServer(Loopback):
    """Streamable HTTP at /mcp, SSE at /sse, and its own authorization server, whose refresh tokens work once."""

    def __init__(self):
        super().__init__(_Handler)
        self.entry = {"type": "http", "url": f"{self.url}/mcp"}
        self.wants_login, self.status, self.session = False, 200, "one"
        self.has_notes = False
        self.access = self.refresh = self.meeting = None
        self.grants, self.calls, self.visitors = [], [], []
        self.redirects, self.events = {}, queue.Queue()
        self.lock = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Type": "application/json", "Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def parse_request(self):
        if is_sound := super().parse_request():
            self.server.visitors.append(self.headers)
        return is_sound

    def do_DELETE(self):
        self.reply(405)

    def do_GET(self):
        origin, (_, _, path, query, _) = self.server.url, urlsplit(self.path)
        if path.startswith("/.well-known/oauth-protected-resource"):
            self.reply(200, {"resource": self.server.entry["url"], "authorization_servers": [origin]})
        elif path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
            self.reply(200, {"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        elif path == "/authorization":
            asked = dict(parse_qsl(query))
            self.reply(302, Location=f"{asked['redirect_uri']}?code=c&state={asked['state']}")
        elif path in self.server.redirects:
            self.reply(307, Location=self.server.redirects[path])
        elif path != "/sse":
            self.reply(405)
        elif self.is_a_stranger():
            self.reply(401, WWW_Authenticate="Bearer")
        else:
            self.stream()

    def is_a_stranger(self):
        return self.server.wants_login and self.headers["Authorization"] != f"Bearer {self.server.access}"

    def stream(self):
        events = self.server.events = queue.Queue()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        with suppress(queue.Empty, OSError):
            while answer := events.get(timeout=60):
                self.wfile.write(f"data: {json.dumps(answer)}\n\n".encode())

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/registration":
            self.reply(201, json.loads(body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.grant(dict(parse_qsl(body.decode())))
        elif self.path in server.redirects:
            self.reply(307, Location=server.redirects[self.path])
        elif self.is_a_stranger():
            if server.meeting:  # so that rivals learn together that their token is no good
                server.meeting.wait(60)
            self.reply(401, WWW_Authenticate="Bearer")
        elif server.status != 200 or self.headers.get("Mcp-Session-Id", server.session) != server.session:
            self.reply(404 if server.status == 200 else server.status)
        else:
            self.answer(json.loads(body))

    def grant(self, form):
        server = self.server
        time.sleep(0.3 * (form["grant_type"] == "refresh_token"))  # for a rival to try the same
        with server.lock:
            server.grants.append(form["grant_type"])
            if form.get("refresh_token", server.refresh) != server.refresh:
                server.access = server.refresh = None
                return self.reply(400, {"error": "invalid_grant"})
            server.access, server.refresh = (f"{kind}-1{os.urandom(12).hex()}" for kind in ("access", "refresh"))
            tokens = {"access_token": server.access, "refresh_token": server.refresh, "token_type": "Bearer"}
        return self.reply(200, tokens)

    def answer(self, message):
        if message["method"] == "tools/call":
            self.server.calls.append(self.headers)
        can = {"tools": {}} | ({"resources": {}} if self.server.has_notes else {})
        about = {"name": "remote", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": can, "serverInfo": about},
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"You are {self.headers['Authorization']}"}]},
            "resources/read": {"contents": [{"uri": "notes://a", "text": "a note"}]},
            "resources/list": {"resources": [{"uri": "notes://a"}]},
        }.get(message["method"])
        if "id" not in message:
            self.reply(202)
        elif result is None:
            self.reply(400)
        elif self.path == "/messages":
            self.server.events.put({"jsonrpc": "2.0", "id": message["id"], "result": result})
            self.reply(202)
        else:
            self.reply(
                200, {"jsonrpc": "2.0", "id": message["id"], "result": result}, Mcp_Session_Id=self.server.session
            )

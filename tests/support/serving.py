"""A real `treadle serve` on loopback, in a thread or a process, and a client for it."""

import asyncio
import json
import signal
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import jwt

from support.processes import eventually, start_treadle
from treadle import Agent
from treadle.testing import ScriptedModel

TOKEN = "the-token-of-a-test-0123"
SECRET = "the-secret-of-a-test-" + "0123456789" * 5
JWT = {"issuer": "https://issuer.invalid", "audience": "treadle"}


def token_of(user, *roles, seconds=600, key=SECRET, algorithm="HS256", headers=None, **claims):
    usual = {"sub": user, "roles": roles, "iss": JWT["issuer"], "aud": JWT["audience"], "exp": time.time() + seconds}
    given = {name: value for name, value in (usual | claims).items() if value is not None}
    return jwt.encode(given, key, algorithm, headers)


@dataclass
class Frame:
    id: int | None
    type: str  # of the event, or "state"
    data: dict


def frames_in(lines):
    fields = {}
    for line in lines:
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            data = json.loads(fields["data"])
            data = data if "event" in fields else data["event"]
            yield Frame(int(fields["id"]) if "id" in fields else None, fields.get("event") or data["type"], data)
            fields = {}


def _lines_of(response):
    """Not `iter_lines`, which also splits at U+2028."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode() for line in lines)


class Client:
    def __init__(self, url, token):
        self.url, self.token = url, token
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.http = httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)

    def ask(self, method, path, status=None, /, **fields):
        """The JSON of the answer, which must have this status, or else be a success. The path starts after /api/."""
        response = self.http.request(method, f"/api/{path}", **{"params" if method == "GET" else "json": fields})
        assert response.status_code == status if status else response.is_success, (response.status_code, response.text)
        return response.json() if response.content else None

    def get(self, path, status=None, /, **query):
        return self.ask("GET", path, status, **query)

    def post(self, path, status=None, /, **body):
        return self.ask("POST", path, status, **body)

    def start(self, prompt="Go.", **fields):
        """Returns the session's path."""
        return f"sessions/{self.post('sessions', prompt=prompt, **fields)['id']}"

    def until(self, session, state):
        seen = []
        assert eventually(lambda: seen.append(self.get(session)) or seen[-1]["state"] == state, 40), seen[-1]
        return seen[-1]

    def approve(self, session, approve=True, **fields):
        asked = self.until(session, "waiting")["asked"]
        self.post(f"{session}/approve", id=asked["id"], approve=approve, **fields)
        return asked

    @contextmanager
    def following(self, session, headers=None, **query):
        with self.http.stream("GET", f"/api/{session}/events", params=query, headers=headers) as response:
            assert response.status_code == 200, response.read()
            yield frames_in(_lines_of(response))

    def events(self, session, kind=None, **query):
        """The logged ones so far."""
        with self.following(session, follow=False, **query) as frames:
            return [one.data for one in frames if one.id and kind in (None, one.type)]


class _Running(Client):
    """It is also the client with the server's own token."""

    def __init__(self, url):
        super().__init__(url, TOKEN)
        self._clients = [self]

    def with_token(self, token):
        self._clients.append(Client(self.url, token))
        return self._clients[-1]

    def of(self, user, *roles, **claims):
        return self.with_token(token_of(user, *roles, **claims))

    def _close_clients(self):
        for client in self._clients:
            client.http.close()


class InThread(_Running):
    def __init__(self, root, model=(), server=None, *, port=0, settings=None, **options):
        from treadle.frontends.server.listening import listen
        from treadle.frontends.server.running import Server
        from treadle.frontends.server.service import Service

        self.model = ScriptedModel(model) if isinstance(model, list | tuple) else model
        options |= {"model": self.model, "settings": (settings or {}) | {"server": server or {}}}
        self.service, is_up = Service(root, lambda **own: Agent(**options | own)), threading.Event()
        self.server, listener = Server(self.service, "127.0.0.1", is_up.set), listen("127.0.0.1", port)
        self.port = listener.getsockname()[1]
        self._thread = threading.Thread(target=lambda: asyncio.run(self.server.serve([listener])), daemon=True)
        self._thread.start()
        assert is_up.wait(60)
        super().__init__(f"http://127.0.0.1:{self.port}")

    def stop(self):
        self.server.stop()
        self._thread.join(60)
        self._close_clients()
        assert not self._thread.is_alive()


class InProcess(_Running):
    """For `with`. Its model is the `server` fixture."""

    def __init__(self, *arguments):
        self.process = start_treadle("serve", "--port", "0", *arguments)
        self.greeting = self.process.stdout.readline()
        assert self.greeting, self.process.communicate()
        url, _, token = self.greeting.split()[-1].partition("/#token=")
        super().__init__(url.rstrip("/"))
        self.http.headers["authorization"] = f"Bearer {token or TOKEN}"

    def stop(self, number=signal.SIGTERM):
        """Returns what it has logged."""
        self.process.send_signal(number)
        self._close_clients()
        logged = self.process.communicate(timeout=60)[1]
        assert "Traceback" not in logged
        return logged

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop()

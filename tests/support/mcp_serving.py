"""A real `treadle mcp serve --http` on loopback, in a thread, and the SDK's client for it."""

import asyncio
import threading
from contextlib import asynccontextmanager

from support.serving import TOKEN
from treadle import Agent
from treadle.testing import ScriptedModel

ERAS = {"2025-11-25": "legacy", "2026-07-28": "auto"}


class Person:
    """Answers each form with the next of `answers`: an action, or the content of one that is accepted."""

    def __init__(self, *answers):
        self.forms, self._answers = [], iter(answers)

    async def __call__(self, _, form):
        self.forms.append(form)
        return filled(next(self._answers))


def filled(answer):
    from mcp_types import ElicitResult

    return ElicitResult(action=answer) if isinstance(answer, str) else ElicitResult(action="accept", content=answer)


def text_of(result):
    return result.content[0].text


@asynccontextmanager
async def connected(url, token, era="2026-07-28", person=None, auth=None, **options):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    headers, options = {"authorization": f"Bearer {token}"}, options | {"elicitation_callback": person}
    async with (
        httpx2.AsyncClient(headers=headers, auth=auth, timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=ERAS[era], **options) as client,
    ):
        assert client.protocol_version == era
        yield client


class Served:
    def __init__(self, root, steps=None, **options):
        """With no `steps`, it has no model. `options` are Agent's, and may be changed while it serves."""
        from treadle.frontends.mcp_server.http import Server
        from treadle.frontends.mcp_server.service import Service
        from treadle.frontends.server.listening import listen

        self.model = None if steps is None else ScriptedModel(steps)
        self.options, is_up = {"model": self.model} | options, threading.Event()
        self.service = Service(root, lambda **own: Agent(**self.options | own))
        self._server = Server(self.service, "127.0.0.1", is_up.set)
        listener = listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        self._thread = threading.Thread(target=lambda: asyncio.run(self._server.serve([listener])), daemon=True)
        self._thread.start()
        assert is_up.wait(60)

    def client(self, era="2026-07-28", person=None, token=TOKEN, **options):
        return connected(self.url, token, era, person, **options)

    def stop(self):
        self._server.stop()
        self._thread.join(60)
        assert not self._thread.is_alive()

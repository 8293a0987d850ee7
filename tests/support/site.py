"""A web site on loopback. It also serves as a proxy that answers for every host."""

import json
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from support.server import Loopback


@dataclass
class Page:
    body: object = b""  # text, bytes, JSON, or an iterator of bytes to send with no length
    type: str = "text/html"
    status: int = 200
    headers: dict = field(default_factory=dict)


def redirect(location, **headers):
    return Page(status=302, headers={"location": location} | headers)


@dataclass
class Visit:
    path: str
    headers: dict
    body: object


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        visit = Visit(self.path, dict(self.headers), json.loads(sent) if sent else None)
        self.server.visits.append(visit)
        page = self.server.pages.get(self.path.partition("?")[0], Page("<h1>Nothing here</h1>", status=404))
        page = page(visit) if callable(page) else page
        page = page if isinstance(page, Page) else Page(page)
        body = json.dumps(page.body) if isinstance(page.body, dict | list) else page.body
        body = body.encode() if isinstance(body, str) else body
        length = {"content-length": len(body)} if isinstance(body, bytes) else {}
        self.send_response(page.status)
        for name, value in ({"content-type": page.type} | length | page.headers).items():
            if value:
                self.send_header(name, str(value))
        self.end_headers()
        for piece in [body] if isinstance(body, bytes) else body:
            self.wfile.write(piece)

    def do_POST(self):
        self.do_GET()


class Site(Loopback):
    def __init__(self):
        super().__init__(Handler)
        self.pages, self.visits = {}, []

    @property
    def paths(self):
        return [visit.path for visit in self.visits]

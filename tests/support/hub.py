"""A model hub on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler

from support.server import Loopback


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        body = None
        for repository, files in self.server.repositories.items():
            if self.path.partition("?")[0] == f"/api/models/{repository}/tree/main":
                body = json.dumps([self.entry(name, content) for name, content in files.items()]).encode()
            elif self.path.startswith(start := f"/{repository}/resolve/main/"):
                body = files[self.path.removeprefix(start)]
        self.send_response(403 if body is None else 200)
        self.end_headers()
        self.wfile.write(body or b"")

    @staticmethod
    def entry(name, content):
        blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        large = {} if name.endswith(".json") else {"lfs": {"oid": hashlib.sha256(content).hexdigest()}}
        return {"type": "file", "path": name, "size": len(content), "oid": blob, **large}


class HubServer(Loopback):
    def __init__(self):
        super().__init__(Handler)
        self.paths, self.repositories = [], {}

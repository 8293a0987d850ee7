"""Measure Treadle's own share of a warm completion, from outside, beside the time of `treadle --version`.

    python benchmarks/completion.py [ROUNDS]

Each round is a keystroke and a request that nothing cached can answer, with no debounce. The project is a copy of
Treadle's source, and the prompt holds recent edits and definitions. This process is both the editor and the model,
which answers at once. Treadle's share is all of the time from the request to the response, less that between the
last byte of the model's request and the sending of its answer. So it includes the HTTP client, and the pipes.
It leaves out what the server does at the keystroke, before the request, and after the response.
"""

import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.editor import INLINE, MODEL, Piped, filled  # noqa: E402

from treadle.core.framing import framed  # noqa: E402

TREADLE = str(Path(sys.executable).with_name("treadle"))
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n"
ANSWER = HEAD % len(filled("-1")) + filled("-1")
PAUSE = 0.02  # seconds between a keystroke and its request, in which the processor's caches cool


class Bench:
    def __init__(self, editor: Piped, listener: socket.socket) -> None:
        self.editor, self.listener, self.connection, self.prompt = editor, listener, None, b""

    def open(self, path: Path, text: str) -> None:
        self.document = {"uri": path.as_uri()}
        body = json.dumps(
            {"method": "textDocument/didOpen", "params": {"textDocument": self.document | {"text": text}}}
        )
        self.editor.process.stdin.write(framed(body.encode()))
        self.editor.process.stdin.flush()

    def change(self, line: int, start: int, end: int, text: str) -> dict:
        span = {"start": {"line": line, "character": start}, "end": {"line": line, "character": end}}
        return {"textDocument": self.document, "contentChanges": [{"range": span, "text": text}]}

    def keystroke(self, line: int, column: int, number: int) -> float:
        """Milliseconds."""
        change = self.change(line, column, column + 6, f"{number:06}")
        asking = {"textDocument": self.document, "position": {"line": line, "character": column + 6}}
        data = framed(json.dumps({"id": number, "method": "textDocument/inlineCompletion", "params": asking}).encode())
        self.editor.send("textDocument/didChange", change)
        time.sleep(PAUSE)
        began = time.perf_counter()
        os.write(self.editor.process.stdin.fileno(), data)
        self.connection = self.connection or self.listener.accept()[0]
        request = self.connection.recv(1 << 20)
        arrived = time.perf_counter()
        while not request.endswith(b"}"):
            request += self.connection.recv(1 << 20)
            arrived = time.perf_counter()
        answered = time.perf_counter()
        self.connection.sendall(ANSWER)
        select.select([self.editor.process.stdout], [], [], 30)
        ended = time.perf_counter()
        response = self.editor.read()
        assert response["result"]["items"][0]["insertText"] == "-1", response
        self.prompt = request
        return (ended - began - (answered - arrived)) * 1000


def version_time(env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([TREADLE, "--version"], env=env, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


def measure(bench: Bench, project: Path, env: dict[str, str], rounds: int, copies: int) -> None:
    path = project / "app/wiring.py"
    source = path.read_text()
    above, _, below = source.partition("    host = Machine(")
    start = "    limit = redactor_for(options.loaded) or "
    above = source * (copies - 1) + above
    bench.open(path, f"{above}{start}000000\n    host = Machine({below}")
    line, times, versions = above.count("\n"), [], []
    for number in range(100):  # until the definitions are there
        bench.keystroke(line, len(start), number)
    for number in range(rounds):
        times.append(bench.keystroke(line, len(start), 100 + number))
        if number % 10 == 0:
            versions.append(version_time(env))
    others = len(re.findall(rb"# [\w/]+\.py\\n", bench.prompt)) - 1
    own, version = median(times), median(versions)
    print(f"A file of {len(above + below) / 1000:,.0f} kB, a request of {len(bench.prompt):,} bytes, {others} excerpts")
    print(f"  Treadle's share: median {own:.2f} ms, 95th percentile {quantiles(times, n=20)[-1]:.2f} ms")
    print(f"  treadle --version: median {version:.1f} ms. The share is {own / version:.3f} of that")


def main(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        project = Path(shutil.copytree(ROOT / "src/treadle", Path(folder, "project")))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        env = {"PATH": os.environ["PATH"], "HOME": folder, "DEEPSEEK_BASE_URL": address, "DEEPSEEK_API_KEY": "made-up"}
        subprocess.run([TREADLE, "index"], cwd=project, env=env, check=True, capture_output=True)
        settings = {"completion": {"model": MODEL, "debounceMs": 0}, "permissions": {"deny": ["Read(secrets/**)"]}}
        Path(folder, ".treadle/settings.json").write_text(json.dumps(settings))
        pipe = subprocess.PIPE
        with subprocess.Popen([TREADLE, "lsp"], cwd=project, env=env, stdin=pipe, stdout=pipe) as process:
            bench = Bench(Piped(process), listener)
            bench.editor.request("initialize", {"capabilities": INLINE, "rootUri": project.as_uri()})
            bench.open(project / "app/agent.py", "retries = 3\n")
            bench.editor.send("textDocument/didChange", bench.change(0, 10, 11, "5"))
            for copies in (1, 800):
                measure(bench, project, env, rounds, copies)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)

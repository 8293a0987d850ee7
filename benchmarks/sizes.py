"""Run the real command at a usual size and at ten times that, and print what each job costs.

    python benchmarks/sizes.py [files] [lines] [line] [steps] [sessions] [tools] [--keep FOLDER]

The model is a script on loopback. CPU time counts the processes that Treadle waits for, and memory is the peak of the
largest. For the terminal app and the server, both are read from /proc once the result shows, so this needs Linux.
Each job checks its outcome, and the exit status is 1 if one is wrong. It needs 4 GB of disk.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import terminal
from support.browser import free_port
from support.server import Handler, Loopback, Say, bash, messages_events, use

from treadle.core.events import SessionStarted
from treadle.frontends.server.registry import Entry, Registry
from treadle.store.home import project_folder
from treadle.store.sessions import Sessions

TREADLE = str(Path(sys.executable).with_name("treadle"))
LINE = "    total = compute(values, 12345) + offset  # a line of about the usual length\n"
# A child starts with its parent's peak of memory, so a small process stands between.
METER = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1e3, file=open(sys.argv[1], "w"))
sys.exit(os.waitstatus_to_exitcode(status))
"""
MCP_SERVER = """
import json, sys
schema = {"type": "object", "properties": {"text": {"type": "string", "description": "What to look up."}}}
tools = [{"name": f"tool_{n}", "description": f"Looks up kind{n}. " * 20, "inputSchema": schema}
         for n in range(int(sys.argv[1]))]
about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
results = {"initialize": about, "tools/list": {"tools": tools},
           "tools/call": {"content": [{"type": "text", "text": "looked up"}]}}
for asked in map(json.loads, sys.stdin):
    result = results.get(asked.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | answer), flush=True)
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    fault: str = ""


Jobs = Iterator[tuple[str, Cost]]


class Counting(Handler):
    """Counts tokens by a request's size, so that compaction comes when it would. It parses nothing, to stay cheap."""

    disable_nagle_algorithm = True

    def do_POST(self) -> None:  # noqa: N802
        raw = self.rfile.read(int(self.headers["content-length"]))
        if b"Summarize the work above" in raw[-2_000:]:
            step = Say("Findings: the notes were read and changed. " * 50)
        elif b'"tools":' not in raw:
            step = Say("[]")
        else:
            step, self.server.latest = next(self.server.script, Say("done")), raw
        events = messages_events(step)
        events[0]["message"]["usage"] = {"input_tokens": 10, "cache_read_input_tokens": len(raw) // 4}
        self._stream(Say(events=events))


class Bench:
    """A home and a project."""

    def __init__(self, home: Path, model: Loopback) -> None:
        self.home, self.project, self.model = home, home / "project", model
        self.project.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "TREADLE_SERVER_TOKEN": "t" * 40}
        self.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "made-up"}
        settings = {"model": "sonnet", "contextWindow": 200_000, "maxTurns": 10**6, "maxTotalTokens": 10**11}
        (home / ".treadle").mkdir()
        settings["permissions"] = {"defaultMode": "auto", "allow": ["mcp__many"]}
        (home / ".treadle/settings.json").write_text(json.dumps(settings))

    def run(self, *arguments: str, steps: Iterable[Say] = (), stdin: Path | None = None, expect: str = "") -> Cost:
        """`expect` must be in the output, or near the end of the model's last request. Without it, all must succeed."""
        self.model.script, self.model.latest = iter(steps), b""
        command = [sys.executable, "-S", "-c", METER, str(self.home / "used"), TREADLE, *arguments]
        with open(stdin or os.devnull, "rb") as piped, open(self.home / "output", "w+b") as output:
            began, streams = time.perf_counter(), {"stdin": piped, "stdout": output, "stderr": output}
            failed = subprocess.run(command, cwd=self.project, env=self.env, **streams).returncode
            wall = time.perf_counter() - began
            output.seek(max(output.seek(0, os.SEEK_END) - 50_000, 0))
            said = self.model.latest[-200_000:] + output.read()
        cpu, megabytes = map(float, (self.home / "used").read_text().split())
        is_right = expect.encode() in said if expect else not failed
        return Cost(cpu, wall, megabytes, "" if is_right else f"expected {expect or 'success'}: {said[-400:]!r}")

    def ask(self, *steps: Say, expect: str = "") -> Cost:
        return self.run("-p", "Go on.", steps=steps, expect=expect)

    def in_terminal(self, *arguments: str, until: str, typing: str = "") -> Cost:
        with terminal.running([TREADLE, *arguments], self.home, self.model) as program:
            if typing:
                program.wait_for("of context")
                program.type(typing)
            program.wait_for(until)
            return cost_so_far(program.process.pid, program.began)

    def serving(self, path: str, *, expect: str) -> Cost:
        """From the server's start to its answer."""
        began, command = time.perf_counter(), [TREADLE, "serve", "--port", str(port := free_port())]
        with subprocess.Popen(command, cwd=self.project, env=self.env, stdout=subprocess.PIPE) as server:
            try:
                server.stdout.readline()
                headers = {"authorization": f"Bearer {self.env['TREADLE_SERVER_TOKEN']}"}
                request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers)
                answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
                return cost_so_far(server.pid, began)._replace(fault="" if expect in answer else answer[:400])
            finally:
                server.terminate()

    @contextmanager
    def at_home(self) -> Iterator[None]:
        """For filling it from this process, which need not wait for the disk."""
        with patch.dict(os.environ, TREADLE_HOME=str(self.home / ".treadle")), patch("os.fsync", lambda _: None):
            yield


def cost_so_far(pid: int, began: float) -> Cost:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return Cost(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), time.perf_counter() - began, int(peak) / 1e3)


def many_files(bench: Bench, count: int) -> Jobs:
    for number in range(count):
        folder = bench.project / f"part{number // 1_000}" / f"folder{number // 20}"
        if not number % 20:
            folder.mkdir(parents=True)
        (folder / f"file{number}.txt").write_text(f"needle {number}\n{LINE * 10}")
    subprocess.run(["git", "init", "-q"], cwd=bench.project, env=bench.env, check=True)
    name = f"file{count - 1}.txt"
    yield "Start, and one request", bench.ask()
    yield "Glob", bench.ask(use("Glob", pattern="**/*.txt"), expect="/file")
    yield "Grep, matching in every file", bench.ask(use("Grep", pattern="needle"), expect="/file")
    yield "A command that writes, the first ever", bench.ask(bash("echo 1 > new.txt"))
    yield "The same in a later session", bench.ask(bash("echo 2 > new.txt"))
    yield "Undo", bench.run("undo", expect="new.txt")
    yield "A mention", bench.run("-p", "See @part0/folder0/file7.txt", expect="needle 7")
    yield "Suggesting a mention", bench.in_terminal(typing=f"@file{count - 1}", until=name)
    yield "A command that changes every file", bench.ask(bash("find part* -type f -exec truncate -s 99 {} +"))
    yield "Undoing that", bench.run("undo")


def large_file(bench: Bench, megabytes: int, line: str = LINE) -> Jobs:
    path, block = bench.project / "large.txt", (line * (10**6 // len(line))).encode()
    with open(path, "wb") as file:
        file.writelines([*itertools.repeat(block, megabytes), b"needle\n"])
    read, last = use("Read", file_path="large.txt", limit=5), block.count(b"\n") * megabytes + 1
    yield "Read", bench.ask(read, expect="compute")
    yield "Read at the last line", bench.ask(use("Read", file_path="large.txt", offset=last), expect=f"{last}\\t")
    found = "needle\\n" if "\n" in line else "64 MB"
    yield "Grep", bench.ask(use("Grep", pattern="ne+dle", output_mode="content"), expect=found.removesuffix("\\n"))
    edit = use("Edit", file_path="large.txt", old_string="needle", new_string="pin")
    yield "Edit (refused)", bench.ask(read, edit, expect="50 MB")
    yield "Write over it (refused)", bench.ask(read, use("Write", file_path="large.txt", content="x"), expect="50 MB")
    yield "A mention", bench.run("-p", "See @large.txt", expect="compute")
    yield "Piped to stdin (refused)", bench.run("-p", "See this.", stdin=path, expect="over 10 MB")
    yield "cat", bench.ask(bash("cat large.txt"), expect="needle")
    yield "A command that changes it", bench.ask(bash("echo more >> large.txt; echo 1 > new.txt"))
    yield "Undo", bench.run("undo", expect="large.txt")


def one_line(bench: Bench, megabytes: int) -> Jobs:
    return large_file(bench, megabytes, LINE.replace("\n", " "))


def work(steps: int) -> Iterator[Say]:
    """Of five steps, two read, one searches, one runs a command and one edits. Each look gives about 1.5 kB."""
    for number in range(steps):
        yield (
            use("Read", file_path="notes.txt", offset=number % 900 + 1, limit=25),
            use("Grep", pattern=f"^{number % 97}[0-9] ", path="notes.txt", output_mode="content"),
            use("Read", file_path="notes.txt", offset=number % 700 + 1, limit=20),
            bash(f"echo step {number}; head -n 10 notes.txt"),
            use("Edit", file_path="made.txt", old_string="END", new_string=f"step {number}\nEND"),
        )[number % 5]


def with_notes(bench: Bench) -> None:
    (bench.project / "made.txt").write_text("END\n")
    (bench.project / "notes.txt").write_text("".join(f"{number} {LINE}" for number in range(1_000)))


def long_session(bench: Bench, steps: int) -> Jobs:
    with_notes(bench)
    yield "Running it", bench.run("-p", "Work through the notes.", steps=work(steps))
    assert (bench.project / "made.txt").read_text().count("step") == steps // 5
    session = next(bench.home.glob(".treadle/sessions/*.jsonl")).stem
    yield "audit", bench.run("audit", session, expect=f"step {steps - 2}")
    yield "audit --verify", bench.run("audit", "--verify", session)
    yield "trace", bench.run("trace", session)
    yield "trace --html", bench.run("trace", session, "--html", "-")
    yield "trace --at the last step", bench.run("trace", session, "--at", str(steps))
    yield "why", bench.run("why", session)
    yield "replay", bench.run("replay", session, "--verbose")
    yield "usage", bench.run("usage", "--session", session)
    yield "sessions export", bench.run("sessions", "export", session, expect=f"step {steps - 2}")
    yield "--continue", bench.run("-p", "Go on.", "--continue", expect=f"step {steps - 2}")
    yield "--resume", bench.run("-p", "Go on.", "--resume", session, expect=f"step {steps - 2}")
    yield "--resume in the terminal app", bench.in_terminal("--resume", session, until="of context")
    yield "Fork", bench.run("-p", "Go on.", "--resume", session, "--fork-session", expect=f"step {steps - 2}")
    yield "Fork at the middle step", bench.run("replay", session, "--at", str(steps // 2), "--model", "sonnet")
    yield "Undo", bench.run("undo", session, expect="made")
    yield "Rewind the conversation", bench.run("undo", session, "--what", "conversation", "--to", "1")


def many_sessions(bench: Bench, count: int) -> Jobs:
    """Each is a copy of one real session of ten steps, with its spending."""
    with_notes(bench)
    bench.run("-p", "Work through the notes.", steps=work(10))
    with bench.at_home():
        stored = Sessions(bench.project)
        first = newest = stored.find("latest")
        events = [record.event for record in stored.read(first) if not isinstance(record.event, SessionStarted)]
        ledger = next(bench.home.glob(".treadle/spending/*.ndjson"))
        spent = ledger.read_text()
        with open(ledger, "a") as file:
            for _ in range(count - 1):
                log = stored.start().log
                for event in events:
                    log.append(event)
                log.close()
                file.write(spent.replace(first, newest := log.session_id))
    yield "A new session", bench.ask()
    yield "A new one in the terminal app", bench.in_terminal(until="of context")
    yield "sessions", bench.run("sessions", expect=first)
    yield "--continue", bench.run("-p", "Go on.", "--continue")
    yield "--resume by prefix", bench.run("-p", "Go on.", "--resume", newest[:13], expect="step 8")
    yield "audit latest", bench.run("audit", "latest", expect="step 8")
    yield "audit, of all", bench.run("audit", expect="step 8")
    yield "audit --verify, of all", bench.run("audit", "--verify")
    yield "Undo", bench.run("undo", "--dry-run")
    yield "usage", bench.run("usage")
    yield "The resume picker", bench.in_terminal("--resume", until="Work through")
    yield "Searching them, the first time", bench.run("memory", "sessions", "notes", expect="Work through")
    yield "Searching them again", bench.run("memory", "sessions", "notes", expect="Work through")
    yield "The server's start and list", bench.serving("/api/sessions", expect=newest)
    with bench.at_home():
        registry = Registry(project_folder(bench.project) / "server/sessions")
        for session in stored.ids():
            registry.save(Entry(id=session, project="project", folder=str(bench.project), title="Notes"))
    yield "The same, if it made them all", bench.serving("/api/sessions", expect="Notes")


def many_tools(bench: Bench, count: int) -> Jobs:
    servers = {"mcpServers": {"many": {"command": sys.executable, "args": ["-c", MCP_SERVER, str(count)]}}}
    flags, name = ("-p", "Go on.", "--mcp-config", json.dumps(servers)), f"mcp__many__tool_{count - 1}"
    steps = [use("ToolSearch", query=f"kind{count - 1}"), use(name, text="it")]
    yield "Find one and call it, the first time", bench.run(*flags, steps=steps, expect="looked up")
    yield "The same again", bench.run(*flags, steps=steps, expect="looked up")
    yield "Start, and one request", bench.run(*flags)


CASES = {
    "files": (many_files, 10_000, "files"),
    "lines": (large_file, 100, "MB in many lines"),
    "line": (one_line, 100, "MB in one line"),
    "steps": (long_session, 1_000, "steps"),
    "sessions": (many_sessions, 1_000, "stored sessions"),
    "tools": (many_tools, 100, "MCP tools"),
}


def measure(case: str, folder: Path, model: Loopback, *, keep: bool) -> bool:
    jobs, usual, unit = CASES[case]
    small, large = (jobs(Bench(folder / f"{case}-{size}", model), size) for size in (usual, 10 * usual))
    print(f"\n{f'{usual:,} and {10 * usual:,} {unit}':<40}{'CPU, s':^24}{'Wall, s':^24}{'Peak, MB':^24}", flush=True)
    is_right = True
    for (name, one), (_, ten) in zip(small, large, strict=True):
        pairs = zip(one[:3], ten[:3], (2, 2, 0), strict=True)
        print(f"{name:<40}" + "".join(f"{a:8.{n}f}{b:8.{n}f}{b / a:6.1f}× " for a, b, n in pairs), flush=True)
        if fault := one.fault or ten.fault:
            is_right = False
            print(f"    WRONG: {fault}", flush=True)
    for home in () if keep else folder.glob(f"{case}-*"):
        shutil.rmtree(home)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the projects here, and leave them")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"There is no case {min(unknown)}. Choose from {', '.join(CASES)}.")
    with tempfile.TemporaryDirectory() as scratch, Loopback(Counting) as model:
        folder, model.script = Path(args.keep or scratch).resolve(), iter(())
        outcomes = [measure(case, folder, model, keep=bool(args.keep)) for case in args.cases or CASES]
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())

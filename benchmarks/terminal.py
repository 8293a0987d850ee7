"""Measure the terminal app on a pty, against a scripted model on loopback.

    python benchmarks/terminal.py [--treadle PROGRAM] [--claude PROGRAM]

Linux only. With --claude, its start-up is measured in the same rounds.
"""

import argparse
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.server import ModelServer, Say, bash

ROUNDS = 11
ANSWERS = {b"\x1b[c": b"\x1b[?62c", b"\x1b[6n": b"\x1b[1;1R"}  # so that no program waits for a terminal
REPLIES = {
    "prose": "".join(f"Line {n} of a **long** reply, with `code` in it.\n" for n in range(5_000)),
    "code": "```python\n" + "".join(f"value = compute('Line {n} ', 1)  # a remark\n" for n in range(5_000)) + "```",
}


class Program:
    def __init__(self, argv: list[str], home: Path, server: ModelServer) -> None:
        env = {"HOME": str(home), "PATH": os.environ["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        env |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "none"}
        env |= dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"), "1")
        self.terminal, inside = pty.openpty()
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 100, 0, 0))
        modes = termios.tcgetattr(inside)
        modes[3] &= ~termios.ECHO  # a key counts only when the program itself draws it
        termios.tcsetattr(inside, termios.TCSANOW, modes)
        self.began, self.seen = time.perf_counter(), b""
        streams = {"stdin": inside, "stdout": inside, "stderr": inside}
        self.process = subprocess.Popen(argv, cwd=home / "project", env=env, start_new_session=True, **streams)
        os.close(inside)

    def type(self, text: str) -> float:
        os.write(self.terminal, text.encode())
        return time.perf_counter()

    def read(self, seconds: float) -> bool:
        if ready := bool(select.select([self.terminal], [], [], seconds)[0]):
            data = os.read(self.terminal, 1 << 16)
            os.write(self.terminal, b"".join(answer for query, answer in ANSWERS.items() if query in data))
            self.seen += data
        return ready

    def wait_for(self, pattern: str, *, typing: str = "") -> float:
        deadline = time.perf_counter() + 120
        while not (found := re.search(pattern.encode(), self.seen)):
            assert time.perf_counter() < deadline, f"No {pattern} in {self.seen[-500:]!r}"
            self.seen = self.seen[-500:]
            if not self.read(0.01):
                self.type(typing)
        self.seen = self.seen[found.end() :]
        return time.perf_counter()

    def rest(self, seconds: float) -> None:
        until = time.perf_counter() + seconds
        while (left := until - time.perf_counter()) > 0:
            self.read(left)

    def cpu_ms(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e6


@contextmanager
def running(argv: list[str], home: Path, server: ModelServer, *, prompt: str = "") -> Iterator[Program]:
    program = Program(argv, home, server)
    try:
        if prompt:
            program.wait_for("of context")
            program.type(f"{prompt}\r")
        yield program
    finally:
        os.killpg(program.process.pid, signal.SIGKILL)
        program.process.wait()
        os.close(program.terminal)


def starting(programs: dict[str, list[str]], home: Path, server: ModelServer) -> None:
    def first_key(program: Program) -> float:
        return program.wait_for("§", typing="§")

    def status_line(program: Program) -> float:
        return program.wait_for(r"of context|mode( |\x1b\[\d*[CG])on")

    def first_request(program: Program) -> float:
        sent = len(server.requests)
        first_key(program)
        while len(server.requests) == sent:
            program.rest(0.025)
            program.type("\r")
        return time.perf_counter() - (time.monotonic() - server.requests[sent].time)

    for moment in (first_key, status_line, first_request):
        times: dict[str, list[float]] = {name: [] for name in programs}
        for _ in range(ROUNDS + 1):
            for name, argv in programs.items():
                with running(argv, home, server) as program:
                    times[name].append(1000 * (moment(program) - program.began))
        print(f"{moment.__name__}:", ", ".join(f"{name} {median(each[1:]):.0f} ms" for name, each in times.items()))
    for name, argv in programs.items():
        with running(argv, home, server) as program:
            program.rest(5)
            before = program.cpu_ms()
            program.rest(10)
            print(f"{name}: {program.cpu_ms() - before:.1f} ms of CPU in 10 s idle")


def interrupts(argv: list[str], home: Path, server: ModelServer) -> None:
    cases = {
        "a reply": (Say(REPLIES["code"], piece=12, pause=0.001), "Line 20 "),
        "a command": (bash("touch file; echo Line $((10 + 10)) ''; sleep 60"), r"Line( |\x1b\[C)20"),
    }
    for name, (step, sign) in cases.items():
        times = []
        for _ in range(ROUNDS):
            server.play(step)
            with running(argv, home, server, prompt="go") as program:
                program.wait_for(sign)
                pressed = program.type("\x1b")
                times.append(1000 * (program.wait_for("Interrupted") - pressed))
        print(f"Esc during {name}, until the screen says so: median {median(times):.0f} ms, most {max(times):.0f} ms")


def drawing(argv: list[str], home: Path, server: ModelServer) -> None:
    def cost(program: Program, first: int, last: int, form: str) -> float:
        program.wait_for(form.format(first))
        before = program.cpu_ms()
        program.wait_for(form.format(last))
        return (program.cpu_ms() - before) / (last - first)

    for name, text in REPLIES.items():
        server.play(Say(text, piece=12, pause=0.001))
        with running(argv, home, server, prompt="go") as program:
            early, late = cost(program, 100, 600, "Line {} "), cost(program, 4_490, 4_990, "Line {} ")
        print(f"CPU for a line of {name}: {early:.2f} ms near line 100, {late:.2f} ms near line 5,000")

    answer = Say(REPLIES["prose"][:30_000], piece=12, pause=0.001)
    server.play(answer, *(bash(f"echo step {n}") for n in range(1_000)), answer)
    with running(argv, home, server, prompt="go") as program:
        early = cost(program, 100, 600, "Line {} ")
        program.rest(2)
        program.type("again\r")
        late = cost(program, 100, 600, "Line {} ")
    print(f"CPU for a line of prose: {early:.2f} ms at first, {late:.2f} ms after 1,000 steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--treadle", default=str(Path(sys.executable).with_name("treadle")))
    parser.add_argument("--claude")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        home = Path(folder).resolve()
        (home / "project").mkdir()
        settled = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["none"]}}
        trusted = {"projects": {str(home / "project"): {"hasTrustDialogAccepted": True}}}
        (home / ".claude.json").write_text(json.dumps(settled | trusted))
        starting({"Treadle": [args.treadle]} | ({"Claude Code": [args.claude]} if args.claude else {}), home, server)
        interrupts([args.treadle, "--permission-mode", "auto"], home, server)
        drawing([args.treadle, "--permission-mode", "auto"], home, server)


if __name__ == "__main__":
    main()

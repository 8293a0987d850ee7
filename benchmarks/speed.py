"""Measure Treadle beside other agents: start, the gap between steps, request size, memory and installed size.

    python benchmarks/speed.py [--treadle PROGRAM] [--claude PROGRAM] [--pi PROGRAM] [--steps N]

Linux only. Each agent runs headless, with its default tools, against a scripted Messages server on loopback.
A program's installed size is that of its virtual environment, or of the folder that holds its node_modules.
"""

import argparse
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.server import Handler, Loopback, Say, messages_events

PROMPT = "Run the commands you need, then say done."
ROUNDS, SHORT, TAIL = 5, 30, 20
WINDOW = 1_000_000
FORKED_ONLY = 0x40  # until its exec, a process reports its parent's memory as its own
FLAGS = {"treadle": ["--allowedTools", "Bash"], "claude": ["--allowedTools", "Bash"], "pi": ["--model", "s/s"]}
QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "PI_OFFLINE")


@dataclass
class Run:
    commands: Sequence[str]
    shell: str
    began: float = field(default_factory=time.monotonic)
    received: list[float] = field(default_factory=list)
    answered: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    outputs: int = 0
    memory: int = 0

    @property
    def gaps(self) -> list[float]:
        return [next_one - this for this, next_one in zip(self.answered, self.received[1:], strict=False)]


class Timed(Handler):
    """It parses and keeps no request, and reports little usage, so a long run is never compacted."""

    disable_nagle_algorithm = True

    def do_POST(self) -> None:  # noqa: N802
        body, run = self.rfile.read(int(self.headers["content-length"])), self.server.run
        received, step = time.monotonic(), len(run.received)
        if b'"name":"%s"' % run.shell.encode() not in body:  # a side request, as for a title
            return self._answer("ok")
        run.outputs += bool(step) and body.count(run.commands[step - 1].split()[-1].encode()) > 1
        calls = [(f"call_{step}", run.shell, {"command": line}) for line in run.commands[step : step + 1]]
        run.received.append(received)
        run.sizes.append(len(body))
        events = messages_events(Say(calls=calls) if calls else Say("done"))
        events[0]["message"]["id"] = f"msg_{step}"  # Claude Code merges replies that share an id
        self._answer(Say(events=events))
        return run.answered.append(time.monotonic())


class Contestant:
    def __init__(self, name: str, program: Path, home: Path, server: Loopback) -> None:
        self.name, self.program, self.server, self.project = name, program, server, home / "project"
        self.env = {"HOME": str(home), "PATH": f"{program.parent}:{os.environ['PATH']}", "LANG": "C.UTF-8"}
        self.env |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "none"} | dict.fromkeys(QUIET, "1")
        scripted = {"baseUrl": server.url, "api": "anthropic-messages", "apiKey": "none"}
        files = {
            "project/app.json": {},
            ".treadle/settings.json": {"contextWindow": WINDOW, "maxTurns": 1_000_000},
            ".pi/agent/models.json": {
                "providers": {"s": scripted | {"models": [{"id": "s", "contextWindow": WINDOW}]}}
            },
        }
        for path, content in files.items():
            (home / path).parent.mkdir(parents=True)
            (home / path).write_text(json.dumps(content))
        for git in ("init -q", "add .", "-c user.name=Bench -c user.email=bench@example.invalid commit -qm Start"):
            subprocess.run(["git", *git.split()], cwd=self.project, env=self.env, check=True)

    def play(self, commands: Sequence[str], *, weigh: bool = False) -> Run:
        run = self.server.run = Run(commands, "bash" if self.name == "pi" else "Bash")
        argv, nothing = [self.program, "-p", PROMPT, *FLAGS[self.name]], subprocess.DEVNULL
        with subprocess.Popen(argv, cwd=self.project, env=self.env, stdin=nothing, stdout=nothing) as process:
            exited = os.pidfd_open(process.pid)
            while weigh and not select.select([exited], [], [], 0.01)[0]:
                run.memory = max(run.memory, resident(process.pid))
            os.close(exited)
        if process.returncode or len(run.received) != len(commands) + 1 or run.outputs < len(commands) * 0.9:
            sys.exit(f"{self.name} exited with {process.returncode}, and sent {run.outputs} of {len(commands)} outputs")
        return run

    def measure(self, steps: int) -> dict[str, float]:
        echoes = [f"echo {n}" for n in range(70_001, 70_001 + SHORT)]
        weighed = self.play(echoes, weigh=True)  # also the warm-up, since weighing disturbs the times
        starts = [self.play([]) for _ in range(ROUNDS)]
        gaps = [median(self.play(echoes).gaps) for _ in range(ROUNDS)]
        writes = [f"tee out.txt <<< {n}" for n in range(70_001, 70_001 + SHORT)]
        writing_gaps = [median(self.play(writes).gaps) for _ in range(ROUNDS)]
        long = self.play([f"seq {n} {n + 255}" for n in range(1_000_000, 1_000_000 + 256 * steps, 256)]).gaps
        marks = sorted({TAIL, min(300, steps), steps})
        return {
            "Start to first request, ms": 1000 * median(run.received[0] - run.began for run in starts),
            "Gap between steps, ms": 1000 * median(gaps),
            "Gap after a command that writes, ms": 1000 * median(writing_gaps),
            **{f"Long run's gap at step {step:,}, ms": 1000 * median(long[step - TAIL : step]) for step in marks},
            "First request, bytes": starts[-1].sizes[0],
            "Peak memory, MB": weighed.memory / 1e6,
            "Installed, MB": installed(self.program) / 1e6,
        }


def resident(pid: int) -> int:
    """The bytes of a process and its descendants."""
    with suppress(OSError):
        stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        own = 0 if int(stat[6]) & FORKED_ONLY else int(stat[21]) * os.sysconf("SC_PAGE_SIZE")
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(resident(int(child)) for listed in lists for child in listed.read_text().split())
    return 0


def installed(program: Path) -> int:
    folders = reversed(program.resolve().parents)
    top = next((one for one in folders if (one / "pyvenv.cfg").exists() or (one / "node_modules").exists()), None)
    stats = (path.lstat() for path in (top.rglob("*") if top else [program.resolve()]) if not path.is_dir())
    return sum({stat.st_ino: stat.st_blocks * 512 for stat in stats}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in FLAGS:
        parser.add_argument(f"--{name}", type=Path, metavar="PROGRAM")
    parser.add_argument("--steps", type=int, default=300, help="of the long run, with 2 kB of output each")
    parser.set_defaults(treadle=Path(sys.executable).with_name("treadle"))
    args, columns = parser.parse_args(), {}
    for name in FLAGS:
        if program := getattr(args, name):
            with tempfile.TemporaryDirectory() as home, Loopback(Timed) as server:
                columns[name] = Contestant(name, program.absolute(), Path(home), server).measure(max(args.steps, TAIL))
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in columns["treadle"]:
        figures = (column[row] for column in columns.values())
        print(f"| {row} | {' | '.join(f'{figure:,.{int(figure < 30)}f}' for figure in figures)} |")


if __name__ == "__main__":
    main()

"""One seed's session, from its first prompt to its undo."""

import json
import os
import re
import shutil
import signal
import sys
import threading
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from faults import checks
from faults.bell import Bell
from faults.launcher import Launcher
from faults.model import ANSWER, Model
from faults.plan import (
    AT_ANY_TIME,
    HOME_FULL,
    IN_A_COMMAND,
    IN_AN_MCP_CALL,
    IN_OTHER_STATE,
    MCP_KILLED,
    OTHER_SESSION,
    PROJECT_FULL,
    SAME_SESSION,
    SIGNALS,
    STALL,
    Plan,
)

_NO_ROOM = re.compile(r"No space left|disk is full|File too large|disk I/O error")
_BUSY = re.compile(r"is open in another run|There is a session \S+ already")


class Bench:
    """What one trial after another uses."""

    def __init__(self, folder, kind_of_disk):
        self.scratch = folder / "scratch"
        self.disks = {HOME_FULL: kind_of_disk(folder / "one"), PROJECT_FULL: kind_of_disk(folder / "two")}
        self.launcher, self.model = Launcher(), Model().__enter__()


class Trial:
    def __init__(self, bench, seed):
        self.plan, self.key = Plan(seed), f"made-up-key-{uuid.uuid4().hex}"
        self.home, self.project = bench.disks[HOME_FULL].folder / "home", bench.disks[PROJECT_FULL].folder / "project"
        self.lock = threading.RLock()
        self.hits = set()  # each harm that was really done, with its place
        self.problems = []  # each with the check that found it
        self.story = []  # what happened, for whoever looks into a problem
        self.features = set()
        self.tally = Counter()  # how often each call has run
        self._bench, self._model = bench, bench.model
        self._ids = {name: str(uuid.uuid4()) for name in ("main", "rival")}
        self._faults, self._struck, self._passed = [], [], Counter()
        self._process = self._rival = None
        self._servers, self._timers, self._wires = [], [], []

    def run(self):
        self._set_up()
        original = checks.snapshot(self.project)
        for faults in self.plan.lives:
            self._live(faults)
        if self.plan.undoes_at_once and self._model.calls and not self._rival:
            self._undo_and_redo(original)
        if ANSWER not in (last := self._live([])).output or last.code:
            self.problems.append(("resumes", f"exit {last.code}: {last.output[-300:]}"))
        logs = checks.read_logs(self.home)
        self._check("requests", checks.requests(self._model.requests, logs))
        self._check("calls", checks.calls(self._model, self.tally, logs, self._ids["main"]))
        self._check("files", checks.outcomes(self._model.calls, logs, self.project))
        self._check("litter", checks.litter(self.plan, self.project))
        if (audit := self._command("audit", "--verify", "--all")).code:
            self.problems.append(("audit", audit.output))
        if self._rival:
            self._command(*self._undo("rival"))
        if self.plan.in_the_undo:
            self.features.add("a fault in the undo")
            self._live(self.plan.in_the_undo, self._undo("main"))
        self._command(*self._undo("main"))
        self._check("undo", checks.differences(original, checks.snapshot(self.project)))
        self.features |= checks.features(logs)
        self.bell.close()

    def due(self, place):
        """The faults that strike now that the process has come to this place."""
        with self.lock:
            self._passed[place] += 1
            return [fault for fault in self._faults if (fault.place, fault.passing) == (place, self._passed[place])]

    def strike(self, fault):
        with self.lock:  # which also waits for the process to be known
            process = self._process
            if not (fault in self._faults and process.signal(0)):
                return
            if fault.harm in SIGNALS:
                process.signal(signal.Signals[fault.harm])
            elif fault.harm in self._bench.disks:
                self._fill(self._bench.disks[fault.harm], fault)
            elif fault.harm == MCP_KILLED:
                if not self._kill_servers():
                    return
            elif fault.harm == OTHER_SESSION:
                if self._rival:
                    return
                self._rival = self._start("rival")
            self._struck.append(fault)
            self.story.append(f"struck: {fault}")
            intruding = self._later(0, self._intrude, fault) if fault.harm == SAME_SESSION else None
        if intruding:
            intruding.join()

    def _set_up(self):
        for folder in (self.home, self.project, self._bench.scratch):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for path, content in self.plan.files.items():
            (self.project / path).parent.mkdir(parents=True, exist_ok=True)
            (self.project / path).write_text(content)
        self.bell = Bell(self._bench.scratch / "pipes", self._on_ring)
        self._model.begin(self)
        settings = {
            "model": self.plan.model,
            "permissions": {"defaultMode": "acceptEdits", "allow": ["Bash", "mcp__tally"]},
        }
        settings["sandbox"] = {"filesystem": {"allowWrite": [str(self.bell.folder)]}}
        if self.plan.compacts:
            settings["contextWindow"] = 45_000
        if any(fault.harm == STALL for faults in self.plan.lives for fault in faults):
            settings["streamIdleTimeoutSeconds"] = 0.3
        if self.plan.has_mcp:
            arguments = ["-I", "-S", str(Path(__file__).with_name("mcp_server.py")), str(self.bell.folder)]
            settings["mcpServers"] = {"tally": {"command": sys.executable, "args": arguments}}
        (self.home / "settings.json").write_text(json.dumps(settings))
        self._env = {"PATH": os.defpath, "LANG": "C.UTF-8", "TREADLE_HOME": str(self.home)}
        for name in ("HOME", "TMPDIR"):
            self._env[name] = str(folder := self._bench.scratch / name.lower())
            folder.mkdir()
        for vendor, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
            self._env |= {f"{vendor}_BASE_URL": self._model.url + path, f"{vendor}_API_KEY": self.key}

    def _live(self, faults, arguments=()):
        """One process, from its start until all that it started has ended."""
        numbered = list(enumerate(faults, len(self._wires)))
        self._wires += faults
        for number, _ in numbered:
            self.bell.pipe(f"wire{number}")
        aims = [(number, fault.place, fault.passing, fault.share) for number, fault in numbered]
        wires = [aims, str(self.bell.folder), str(self.home), str(self.project)]
        asked = sum(map(len, self._model.requests.values()))
        with self.lock:
            self._faults, self._struck, self._passed = faults, [], Counter()
            self._process = self._launch(arguments, wires) if arguments else self._start("main", wires)
            for fault in self.due(AT_ANY_TIME):
                self._later(0.01 + fault.share * 0.25, self.strike, fault)
        self._ended(self._process)
        with self.lock:
            self._faults = []
        while self._timers:
            (timer := self._timers.pop()).cancel()
            timer.join()
        for disk in self._bench.disks.values():
            disk.free(0)
        if self._rival and self._rival.code is None:
            self._ended(self._rival)
        self._check("processes", self._bench.launcher.end_leftovers())
        self._check("files", checks.wholeness(self.plan, self.project))
        self._count_hits(asked)
        return self._process

    def _count_hits(self, asked_before):
        """A full disk counts only if a write has failed."""
        requests = sorted((one for some in self._model.requests.values() for one in some), key=lambda one: one.time)
        told = [len(_NO_ROOM.findall(one.text)) for one in requests]
        was_felt = _NO_ROOM.search(self._process.output) or max(told, default=0) > max(told[:asked_before], default=0)
        self.hits |= {(one.harm, one.place) for one in self._struck if was_felt or one.harm not in self._bench.disks}
        if self._process.code and not (self._is_harmed() or _BUSY.search(self._process.output)):
            self.problems.append(("goes on", f"exit {self._process.code}: {self._process.output[-300:]}"))

    def _start(self, name, wires=None):
        which = ["--session-id", self._ids[name]]
        way = self.plan.resumes_by if self._model.requests.get(name) else ""
        if way == "take_up":
            self.features.add(way)
            return self._launch([self._ids[name]], wires, "faults.restarted")
        if way == "--continue" and not self._rival:
            which = ["--continue"]
        elif (self.home / "sessions" / f"{self._ids[name]}.jsonl").exists():
            which = ["--resume", self._ids[name]]
        return self._launch(["-p", f"You are <{name}>. Do the work.", *which], wires)

    def _launch(self, arguments, wires=None, program="treadle.__main__"):
        return self._bench.launcher.start(program, arguments, self.project, self._env, wires)

    def _command(self, *arguments):
        return self._ended(self._launch(arguments))

    def _ended(self, process):
        self.story.append(f"exit {process.wait().code}: {process.output.strip()[-1500:]}")
        if process.hung:
            self.problems.append(("ends", "a process hung"))
        # Python itself answers a SIGINT that comes before the program has begun.
        is_early = process.code == -signal.SIGINT and ", in main\n" not in process.output
        if not is_early and re.search(
            r"Traceback|Exception ignored|never retrieved|unhandled errors|\b[A-Z]\w+Error\b", process.output
        ):
            self.problems.append(("traceback", process.output[-600:]))
        return process

    def _undo(self, name):
        return "undo", self._ids[name], "--to", "1", "--force"

    def _undo_and_redo(self, original):
        """Straight after the faults, with no run in between to tidy up."""
        self._command(*self._undo("main"))
        self._check("undo", checks.differences(original, checks.snapshot(self.project)))
        self._command("undo", self._ids["main"], "--redo")

    def _on_ring(self, who, name):
        """Returns what to do before the ringer may go on."""
        faults = []
        if who == "server":
            with suppress(ProcessLookupError):
                self._servers.append(os.pidfd_open(int(name)))
        elif who == "wire":
            faults = [self._wires[int(name.removeprefix("wire"))]]
        else:
            self.tally[name] += 1
            faults = self.due(IN_A_COMMAND if who == "command" else IN_AN_MCP_CALL)
        return lambda: [self.strike(fault) for fault in faults]

    def _fill(self, disk, fault):
        disk.fill(self._process.pid, room=(0, 0, 4096, 20_480, 81_920)[fault.passing % 5])
        if not fault.lasts:
            self._later(0.003 + fault.share * 0.03, disk.free, self._process.pid)

    def _kill_servers(self):
        killed = 0
        while self._servers:
            with suppress(ProcessLookupError), open(self._servers.pop(), "rb", buffering=0) as handle:
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                killed += 1
        return killed

    def _intrude(self, fault):
        """A run or an undo on the session, while its process waits. If that has only just started, the two race."""
        is_open = fault.place not in (AT_ANY_TIME, IN_OTHER_STATE)
        first, undoes = self._process, is_open and not fault.lasts
        second = self._command("undo", self._ids["main"], "--list") if undoes else self._ended(self._start("main"))
        if is_open and not _BUSY.search(second.output) and first.signal(0) and not self._is_harmed():
            self.problems.append(("one writer", f"exit {second.code}: {second.output[-300:]}"))

    def _is_harmed(self):
        return any(fault.harm in (*SIGNALS, HOME_FULL, PROJECT_FULL) for fault in self._struck)

    def _later(self, seconds, act, *arguments):
        timer = threading.Timer(seconds, act, arguments)
        timer.start()
        self._timers.append(timer)
        return timer

    def _check(self, name, problems):
        self.problems += [(name, problem) for problem in problems]

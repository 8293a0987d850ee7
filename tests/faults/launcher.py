"""Starts Treadle by forking a process that has done its imports, and keeps track of all that descends from it."""

import ctypes
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from faults import tripwires

PATIENCE = 60  # seconds; only a hang takes so long
_PR_SET_CHILD_SUBREAPER = 36


class Process:
    def __init__(self, pid, output):
        self.pid, self._handle = pid, os.pidfd_open(pid)  # unlike the pid, it never comes to mean another process
        self.code, self.output, self.hung = None, "", False
        self._reader = threading.Thread(target=self._read, args=(output,), daemon=True)
        self._reader.start()

    def signal(self, number):
        """Whether it was still there."""
        if self.code is not None or select.select([self._handle], [], [], 0)[0]:
            return False
        signal.pidfd_send_signal(self._handle, number)
        return True

    def wait(self):
        if self.code is None:
            self.hung = not select.select([self._handle], [], [], PATIENCE)[0] and self.signal(signal.SIGKILL)
            self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            self._reader.join(PATIENCE)
        return self

    def __del__(self):
        os.close(self._handle)

    def _read(self, descriptor):
        with open(descriptor, errors="replace") as pipe:
            self.output = pipe.read()


class Launcher:
    """This process adopts every orphan, so nothing that Treadle leaves behind can hide."""

    def __init__(self):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            self._parent = subprocess.Popen(command, pass_fds=[theirs.fileno()], **streams)

    def start(self, program, arguments, cwd, env, wires):
        reader, writer = os.pipe()
        request = {"program": program, "arguments": arguments, "cwd": str(cwd), "env": env, "wires": wires}
        with self._lock:
            socket.send_fds(self._channel, [json.dumps(request).encode()], [writer])
            os.close(writer)
            return Process(int(self._channel.recv(16)), reader)

    def end_leftovers(self):
        """The command lines of those that did not end by themselves."""
        deadline, left = time.monotonic() + 10, []
        while orphans := self._orphans():
            for pid in orphans:
                if not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() > deadline:
                    left.append(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
            time.sleep(0.003)
        return left

    def close(self):
        self._channel.close()
        self._parent.wait()

    def _orphans(self):
        found = []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        return [pid for pid in found if pid != self._parent.pid]


def _fork_for_each_request(channel):
    """It returns only in a fork. What one fork imports, the next finds imported."""
    imported = os.memfd_create("imported")
    learnt = 0
    while (received := socket.recv_fds(channel, 1 << 16, 1))[0]:
        learnt += len(names := os.pread(imported, 1 << 20, learnt))
        for name in names.decode().split():
            with suppress(ImportError):
                import_module(name)
        gc.freeze()
        pid_reader, pid_writer = os.pipe()
        if not (go_between := os.fork()):  # it ends at once, so that the fork becomes the caller's child
            if not (pid := os.fork()):
                sys.addaudithook(lambda event, about: event == "import" and _note(imported, about[0]))
                return json.loads(received[0]), received[1][0]
            os.write(pid_writer, b"%d" % pid)
            os._exit(0)
        os.waitpid(go_between, 0)
        channel.send(os.read(pid_reader, 16))
        for descriptor in (pid_reader, pid_writer, *received[1]):
            os.close(descriptor)
    os._exit(0)


def _note(imported, name):
    if name not in ("treadle.__main__", "faults.restarted"):
        with suppress(OSError):
            os.write(imported, f"{name}\n".encode())


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        request, output = _fork_for_each_request(channel)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    if request["wires"]:
        tripwires.lay(*request["wires"])
    sys.argv[1:] = request["arguments"]
    import_module(request["program"])

"""Answers the system calls that the seccomp filter hands over. It runs in a thread, outside the sandbox."""

import ctypes
import errno
import fcntl
import ipaddress
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache

from treadle.core.effects import is_within
from treadle.host.listeners import OwnPorts
from treadle.host.sandbox import seccomp
from treadle.host.sandbox.walls import Walls

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_GO_ON = -1
"""Instead of an error number: let the kernel carry out the call."""
_AT_CWD, _AT_NO_FOLLOW = -100, 0x100
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_MOST_LINKS = 40


class Supervisor(threading.Thread):
    def __init__(
        self,
        listener: int,
        keeper: int,
        walls: Walls,
        ports: Collection[int],
        scopes_sockets: bool,
        remark: Callable[[str], None],
    ) -> None:
        """`ports` are outside the sandbox, and open to it."""
        super().__init__(daemon=True)
        self.walls = walls
        self._listener, self._ports = listener, ports
        self._scopes_sockets, self._remark = scopes_sockets, remark
        self._names = {seccomp.number_of(call): name for name, call in seccomp.SUPERVISED.items()}
        self._own_ports = OwnPorts(keeper)

    def run(self) -> None:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:  # it hangs up when the last process has gone
            with suppress(OSError):  # the caller was killed or interrupted
                data = bytearray(_NOTIFICATION.size)
                fcntl.ioctl(self._listener, _RECEIVE, data)
                request, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(data)
                if self._names[number] == "connect":  # it may have to wait
                    threading.Thread(
                        target=self._answer, args=(request, pid, "connect", arguments), daemon=True
                    ).start()
                else:
                    self._answer(request, pid, self._names[number], arguments)
        os.close(self._listener)

    def _answer(self, request: int, pid: int, name: str, arguments: Sequence[int]) -> None:
        try:
            outcome = self._connect(pid, arguments) if name == "connect" else self._use_paths(pid, name, arguments)
        except OSError as error:
            outcome = error.errno if error.errno in (errno.ELOOP, errno.EBADF) else errno.EACCES
        except (ValueError, OverflowError, struct.error):
            outcome = errno.EINVAL
        reply = struct.pack("QqiI", request, 0, *((0, 1) if outcome == _GO_ON else (-outcome, 0)))
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, bytearray(reply))

    def _use_paths(self, pid: int, name: str, arguments: Sequence[int]) -> int:
        for use, position, folder_position in seccomp.SUPERVISED[name].paths:
            address = 0 if position is None else arguments[position]
            given = os.fsdecode(_memory(pid, address, 4096).partition(b"\0")[0]) if address else ""
            folder = _AT_CWD if folder_position is None else ctypes.c_int(arguments[folder_position]).value
            start = f"/proc/{pid}/cwd" if folder == _AT_CWD else f"/proc/{pid}/fd/{folder}"
            follows = use in ("open", "write", "attribute")
            if name in seccomp.NO_FOLLOW_FLAG_AT and arguments[seccomp.NO_FOLLOW_FLAG_AT[name]] & _AT_NO_FOLLOW:
                follows = False
            if use == "open" and position is not None and arguments[position + 1] & seccomp.WRITING_FLAGS:
                use = "write"
            path = _real_path(pid, given if given.startswith("/") else f"{start}/{given}", follow=follows or not given)
            if self._forbids(use, path):
                if name.startswith("mkdir") and os.path.lexists(path):
                    return errno.EEXIST
                self._remark(f"The sandbox blocked {'a read of' if use == 'open' else 'a change to'} {path}.")
                return errno.EACCES
        return _GO_ON

    def _forbids(self, use: seccomp.Use, path: str) -> bool:
        walls = self.walls
        nearest, access = walls.nearest(path), walls.access(path)
        if use == "open":  # a folder on the way to the cache can be opened, and Landlock hides what is in it
            return access == "hidden" and nearest not in walls.absent and not os.path.isdir(path)
        if use.endswith("attribute") and not nearest:
            return not path.startswith(("/proc/", "/dev/shm/", "/dev/pts/", "/memfd:"))
        if access == "writable" and use == "move":
            inside = (place for place in walls.having("hidden") if is_within(place, path))
            return path in walls.pinned or any(inside)
        return bool(nearest) and access != "writable"

    def _connect(self, pid: int, arguments: Sequence[int]) -> int:
        address = _memory(pid, arguments[1], min(arguments[2] & 0xFFFFFFFF, 128))
        kind, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
        if kind == socket.AF_UNIX:
            if not (name := os.fsdecode(address[2:].partition(b"\0")[0])):
                return _GO_ON if self._scopes_sockets else errno.EACCES
            path = _real_path(pid, os.path.join(f"/proc/{pid}/cwd", name), follow=True)
            return _GO_ON if self.walls.access(path) == "writable" or not os.path.exists(path) else errno.EACCES
        if kind not in (socket.AF_INET, socket.AF_INET6):
            return _GO_ON
        host = ipaddress.ip_address(address[4:8] if kind == socket.AF_INET else address[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        if not (host.is_loopback or host.is_unspecified):
            return errno.ENETUNREACH
        if port not in self._ports and port not in self._own_ports:
            return errno.ECONNREFUSED
        return _connect_for(pid, ctypes.c_int(arguments[0]).value, address) if can_connect_for_others() else _GO_ON


@cache
def can_connect_for_others() -> bool:
    """Docker, for one, forbids taking another process's descriptor."""
    with socket.socket() as probe, suppress(OSError):
        os.close(_descriptor_of(os.getpid(), probe.fileno()))
        return True
    return False


def _connect_for(thread: int, descriptor: int, address: bytes) -> int:
    """With the very address that was checked, which the command could otherwise change in the meantime."""
    with open(f"/proc/{thread}/status") as status:
        pid = next(int(line.split()[1]) for line in status if line.startswith("Tgid:"))
    copy = _descriptor_of(pid, descriptor)
    try:
        return ctypes.get_errno() if seccomp.LIBC.connect(copy, address, len(address)) else 0
    finally:
        os.close(copy)


def _descriptor_of(pid: int, descriptor: int) -> int:
    process = seccomp.LIBC.syscall(_PIDFD_OPEN, pid, 0)
    copy = seccomp.LIBC.syscall(_PIDFD_GETFD, process, descriptor, 0)
    error = ctypes.get_errno()
    if process >= 0:
        os.close(process)
    if copy < 0:
        raise OSError(error, os.strerror(error))
    return int(copy)


def _memory(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _real_path(pid: int, path: str, *, follow: bool) -> str:
    """As `os.path.realpath` would give it in that process, where /proc/self is another folder."""
    real, waiting, links = "", [name for name in reversed(path.split("/")) if name not in ("", ".")], 0
    while waiting:
        name = waiting.pop()
        if name == "..":
            real = real.rpartition("/")[0]
            continue
        step = f"/proc/{pid}" if real == "/proc" and name in ("self", "thread-self") else f"{real}/{name}"
        try:
            target = os.readlink(step) if waiting or follow else ""
        except OSError:
            target = ""
        if not target or (real.startswith("/proc/") and not target.startswith("/")):  # such as a pipe
            real = step
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        real = "" if target.startswith("/") else real
        waiting += (name for name in reversed(target.split("/")) if name not in ("", "."))
    return real or "/"

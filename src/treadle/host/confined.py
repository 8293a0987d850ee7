"""Part of the keeper: a thread under Landlock and seccomp, from which every command inherits them.

The keeper's main thread stays free, so that it can still find and end the commands when Treadle is gone.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from queue import SimpleQueue

_PR_SET_NO_NEW_PRIVS = 38
_LANDLOCK_RESTRICT_SELF = 446
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_FILTER, _NEW_LISTENER = 1, 8
_CAPABILITIES_V3 = 0x20080522
_ROOT_KEEPS = 0b1011  # chown, dac_override and fowner: root's project may belong to another user


class Confined:
    def __init__(self, ruleset: int, program: bytes, function: Callable[..., int]) -> None:
        self._asked: SimpleQueue[tuple[Callable[..., int], tuple[object, ...]]] = SimpleQueue()
        self._answers: SimpleQueue[int | Exception] = SimpleQueue()
        self._function = function
        threading.Thread(target=self._serve, daemon=True).start()
        self.listener = self._in_thread(_confine, ruleset, program)

    def call(self, *arguments: object) -> int:
        return self._in_thread(self._function, *arguments)

    def _in_thread(self, function: Callable[..., int], *arguments: object) -> int:
        self._asked.put((function, arguments))
        if isinstance(answer := self._answers.get(), Exception):
            raise answer
        return answer

    def _serve(self) -> None:
        while True:
            function, arguments = self._asked.get()
            try:
                self._answers.put(function(*arguments))
            except Exception as error:
                self._answers.put(error)


def _confine(ruleset: int, program: bytes) -> int:
    """Applies to the calling thread alone. Returns the descriptor on which its system calls are handed over."""
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(what: str, result: int) -> int:
        if result < 0:
            raise OSError(f"{what} failed: {os.strerror(ctypes.get_errno())}")
        return result

    header, held = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0)), (ctypes.c_uint32 * 6)()
    checked("capget", libc.capget(header, held))
    kept = held[1] & _ROOT_KEEPS
    checked("capset", libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))
    checked("no_new_privs", libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked("Landlock", libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    instructions = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return checked("seccomp", libc.syscall(_SECCOMP[os.uname().machine], _SET_FILTER, _NEW_LISTENER, described))

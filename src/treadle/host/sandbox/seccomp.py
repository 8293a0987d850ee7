"""The seccomp filter: which system calls are refused, and which go to the supervisor."""

import ctypes
import errno
import os
import struct
from typing import Literal, NamedTuple

LIBC = ctypes.CDLL(None, use_errno=True)

Use = Literal["open", "write", "name", "move", "attribute", "link-attribute"]
"""What a call does with a path. All but "open", "write" and "attribute" act on a link itself."""


class PathArgument(NamedTuple):
    use: Use
    path: int | None  # the position of the argument; None if the call takes only a descriptor
    folder: int | None = None  # of the descriptor that a relative path starts from


class Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    paths: tuple[PathArgument, ...] = ()


def _plain(use: Use, path: int = 0) -> tuple[PathArgument]:
    return (PathArgument(use, path),)


def _at(use: Use, folder: int = 0) -> tuple[PathArgument]:
    return (PathArgument(use, folder + 1, folder),)


_BY_DESCRIPTOR = (PathArgument("attribute", None, 0),)
SUPERVISED = {
    "connect": Call(42, 203),
    "open": Call(2, None, _plain("open")),
    "openat": Call(257, 56, _at("open")),
    "creat": Call(85, None, _plain("write")),
    "truncate": Call(76, 45, _plain("attribute")),
    "unlink": Call(87, None, _plain("name")),
    "unlinkat": Call(263, 35, _at("name")),
    "rmdir": Call(84, None, _plain("name")),
    "mkdir": Call(83, None, _plain("name")),
    "mkdirat": Call(258, 34, _at("name")),
    "mknod": Call(133, None, _plain("name")),
    "mknodat": Call(259, 33, _at("name")),
    "symlink": Call(88, None, _plain("name", 1)),
    "symlinkat": Call(266, 36, _at("name", 1)),
    "link": Call(86, None, _plain("write") + _plain("name", 1)),
    "linkat": Call(265, 37, _at("write") + _at("name", 2)),
    "rename": Call(82, None, _plain("move") + _plain("move", 1)),
    "renameat": Call(264, 38, _at("move") + _at("move", 2)),
    "renameat2": Call(316, 276, _at("move") + _at("move", 2)),
    # Landlock has no say in these.
    "chmod": Call(90, None, _plain("attribute")),
    "fchmod": Call(91, 52, _BY_DESCRIPTOR),
    "fchmodat": Call(268, 53, _at("attribute")),
    "chown": Call(92, None, _plain("attribute")),
    "lchown": Call(94, None, _plain("link-attribute")),
    "fchown": Call(93, 55, _BY_DESCRIPTOR),
    "fchownat": Call(260, 54, _at("attribute")),
    "utime": Call(132, None, _plain("attribute")),
    "utimes": Call(235, None, _plain("attribute")),
    "futimesat": Call(261, None, _at("attribute")),
    "utimensat": Call(280, 88, _at("attribute")),
    "setxattr": Call(188, 5, _plain("attribute")),
    "lsetxattr": Call(189, 6, _plain("link-attribute")),
    "fsetxattr": Call(190, 7, _BY_DESCRIPTOR),
    "removexattr": Call(197, 14, _plain("attribute")),
    "lremovexattr": Call(198, 15, _plain("link-attribute")),
    "fremovexattr": Call(199, 16, _BY_DESCRIPTOR),
}
NO_FOLLOW_FLAG_AT = {"fchownat": 4, "utimensat": 3}
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_SOCKET = Call(41, 198)
_SENDS = ((Call(44, 206), 3), (Call(46, 211), 2), (Call(307, 269), 3))  # with the position of their flags
# The keyring holds credentials. io_uring and openat2 would get past the filter.
_ABSENT = (Call(248, 217), Call(249, 218), Call(250, 219), Call(425, 425), Call(437, 437))
_NEWEST_KNOWN = 451  # later calls, such as fchmodat2, look absent, and the C library falls back on older ones
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_FAST_OPEN = 0x20000000  # a send that also connects
_UNIX, _INET, _INET6, _NETLINK, _STREAM, _TCP = 1, 2, 10, 16, 1, 6

_Instruction = tuple[int, int, int, int]  # the operation, how far to jump if true and if false, and the operand


def number_of(call: Call) -> int | None:
    return call.aarch64 if os.uname().machine == "aarch64" else call.x86_64


def program(*, watch_reads: bool) -> bytes:
    if (machine := os.uname().machine) not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"Treadle has no seccomp filter for {machine}")
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), _return(_FAIL | errno.ENOSYS)]
    code += [(_LOAD, 0, 0, 0), (_IF_ABOVE, 0, 1, _NEWEST_KNOWN), _return(_FAIL | errno.ENOSYS)]
    for name, call in SUPERVISED.items():
        if name in ("open", "openat") and not watch_reads:
            code += _on(call, _if_flags(2 if name == "openat" else 1, WRITING_FLAGS, _NOTIFY))
        else:
            code += _on(call, [_return(_NOTIFY)])
    for call in _ABSENT:
        code += _on(call, [_return(_FAIL | errno.ENOSYS)])
    for call, position in _SENDS:
        code += _on(call, _if_flags(position, _FAST_OPEN, _FAIL | errno.EOPNOTSUPP))
    code += _on(_SOCKET, _only_tcp_and_local())
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, _return(_ALLOW)])


def _only_tcp_and_local() -> list[_Instruction]:
    def allow_if(value: int) -> list[_Instruction]:
        return [(_IF_EQUAL, 0, 1, value), _return(_ALLOW)]

    refuse = _return(_FAIL | errno.ENETUNREACH)
    family = [
        _argument(0),
        *allow_if(_UNIX),
        *allow_if(_NETLINK),
        (_IF_EQUAL, 2, 0, _INET),
        (_IF_EQUAL, 1, 0, _INET6),
        refuse,
    ]
    kind = [_argument(1), (_AND, 0, 0, 0xF), (_IF_EQUAL, 1, 0, _STREAM), refuse]
    return [*family, *kind, _argument(2), *allow_if(0), *allow_if(_TCP), refuse]


def _on(call: Call, block: list[_Instruction]) -> list[_Instruction]:
    number = number_of(call)
    return [] if number is None else [(_IF_EQUAL, 0, len(block), number), *block]


def _if_flags(position: int, flags: int, outcome: int) -> list[_Instruction]:
    return [_argument(position), (_IF_ANY_BIT, 0, 1, flags), _return(outcome), _return(_ALLOW)]


def _argument(position: int) -> _Instruction:
    return _LOAD, 0, 0, 16 + 8 * position


def _return(outcome: int) -> _Instruction:
    return _RETURN, 0, 0, outcome

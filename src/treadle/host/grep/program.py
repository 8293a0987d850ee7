"""The stand-in's command line and output.

Python's patterns can backtrack without end, which ripgrep's cannot. A file in which that happens is given up, and its
name and a NUL go to standard error. If it happens with a line of an ignore file, the exit code is STUCK.
"""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NoReturn

from treadle.host.grep import matching
from treadle.host.grep.patterns import Pattern, PatternError
from treadle.host.grep.walking import Walk, glob_expression

STUCK = 3
_PATIENCE = 5  # seconds of CPU, for a block of text or the next file's name

Flags = dict[str, str]


class _StuckError(Exception):
    pass


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    flags = {name: value for name, _, value in (one[2:].partition("=") for one in arguments[:split])}
    walk = Walk(
        [one.removeprefix("--glob=!") for one in arguments[:split] if one.startswith("--glob=!")],
        flags.get("ignore-file", ""),
        needs_git="no-require-git" not in flags,
        heeds_parents="no-ignore-parent" not in flags,
    )
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGVTALRM, _give_up)
    try:
        if "files" in flags:
            sys.stdout.buffer.writelines(os.fsencode(name) + b"\0" for name in _names(walk))
        else:
            _search(arguments[split + 1 :], walk, flags)
    except PatternError as error:
        print(error, file=sys.stderr)
        return 2
    except _StuckError:
        return STUCK
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return 0


def _give_up(*_: object) -> NoReturn:
    raise _StuckError


def _wind_clock() -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)


def _names(walk: Walk) -> Iterator[str]:
    _wind_clock()
    for name in walk.files():
        yield name
        _wind_clock()


def _search(paths: list[str], walk: Walk, flags: Flags) -> None:
    pattern = Pattern(flags["regexp"], ignore_case="ignore-case" in flags, dot_all="multiline-dotall" in flags)
    is_of_type = _type_test(flags.get("type", ""))
    is_named = paths != ["."]
    for path in paths if is_named else (f"./{name}" for name in _names(walk) if is_of_type(os.path.basename(name))):
        blocks = matching.blocks_of(
            path, flags.get("encoding", "auto"), whole="multiline" in flags, on_block=_wind_clock
        )
        if "count" in flags or "files-with-matches" in flags:
            output = _tally(path, blocks, pattern, flags, is_named=is_named)
        else:
            output = _rows(path, takewhile(lambda block: "\0" not in block, blocks), pattern, flags)
        try:
            sys.stdout.buffer.writelines(output)
        except OSError:
            continue
        except _StuckError:
            os.write(sys.stderr.fileno(), os.fsencode(path) + b"\0")


def _type_test(name: str) -> Callable[[str], object]:
    if not name:
        return bool
    with open(os.path.join(os.path.dirname(__file__), "types.txt"), encoding="utf-8") as file:
        table = [line.split() for line in file if not line.startswith("#")]
    if not (globs := [glob for label, *globs in table if name in (label[:-1], "all") for glob in globs]):
        raise PatternError(f"unrecognized file type: {name}")
    return re.compile("|".join(map(glob_expression, globs)), re.S).fullmatch


def _tally(path: str, blocks: Iterator[str], pattern: Pattern, flags: Flags, *, is_named: bool) -> Iterator[bytes]:
    """A binary file counts only if it was named."""
    lines = 0
    for block in blocks:
        if "\0" in block and not is_named:
            return
        if "multiline" in flags:
            lines += bool(pattern.clue.search(block) and pattern.whole.search(block))
        elif "only-matching" in flags:  # each match is then a line of its own
            lines += sum(len(line.spans) for line in matching.lines_of([block], pattern))
        else:
            lines += matching.count_in(block, pattern)
    if lines:
        yield os.fsencode(path) + (b"\0%d\n" % lines if "count" in flags else b"\0")


def _rows(path: str, blocks: Iterator[str], pattern: Pattern, flags: Flags) -> Iterator[bytes]:
    before, after = (int(flags.get(f"{side}-context", 0)) for side in ("before", "after"))
    if "multiline" in flags:
        lines = matching.lines_across("".join(blocks), pattern, max(before, after))
    else:
        lines = matching.lines_of(blocks, pattern, max(before, after))
    most = int(flags["max-count"]) if "max-count" in flags else None
    name = os.fsencode(path)
    for number, text, spans in matching.in_context(lines, before, after, most):
        if not spans:
            yield b"%s\0%d-%s\n" % (name, number, _bytes(text))
        column, reached = 1, 0
        for start, end in spans if "only-matching" in flags else spans[:1]:
            column += len(_bytes(text[reached:start]))
            reached = start
            shown = text[start:end] if "only-matching" in flags else text
            yield b"%s\0%d:%d:%s\n" % (name, number, column, _bytes(shown))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")

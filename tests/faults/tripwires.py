"""Holds a process at a chosen write or rename until the harm is done. It wraps Python's own calls."""

import builtins
import io
import os
import sys
from collections import Counter

from faults.plan import AT_A_RENAME, BEFORE_A_RESULT, IN_A_FILE_WRITE, IN_A_LOG_APPEND, IN_OTHER_STATE

_FOLDER_ARGUMENT = {"os.rename": 3, "os.link": 3, "os.remove": 1}


def lay(faults, bell, home, project):
    """Each of `faults` is its number, place, passing and share."""
    passed, plain_open = Counter(), builtins.open

    def due(*places):
        passed.update(places)
        return [(share, number) for number, place, nth, share in faults if place in places and passed[place] == nth]

    def ring(number):
        with plain_open(f"{bell}/bell", "w") as pipe:
            print("wire", f"wire{number}", file=pipe)
        with plain_open(f"{bell}/wire{number}", "rb", buffering=0) as pipe:
            pipe.read(1)

    def places_of(path, data):
        if path.startswith(project):
            return [IN_A_FILE_WRITE]
        if path.startswith(home) and path.endswith(".jsonl"):
            return [IN_A_LOG_APPEND] + [BEFORE_A_RESULT] * (b'"ToolFinished"' in data or b'"FilesChanged"' in data)
        return [IN_OTHER_STATE] * path.startswith(home)

    class WatchedFile(io.FileIO):
        def write(self, data):
            data, done = bytes(data), 0
            for share, number in sorted(due(*places_of(_path_of(self.fileno()), data))):
                if part := data[done : int(len(data) * share)]:
                    done += super().write(part)
                ring(number)
            try:
                return done + super().write(data[done:])
            except OSError:
                if done:  # as the system does, it reports what it has written
                    return done
                raise

    def watched_open(file, mode="r", buffering=-1, *rest, **options):
        if "b" not in mode or not set(mode) & set("wxa+"):
            return plain_open(file, mode, buffering, *rest, **options)
        raw = WatchedFile(file, mode.replace("b", ""), **options)
        return raw if buffering == 0 else (io.BufferedRandom if "+" in mode else io.BufferedWriter)(raw)

    def audit(event, arguments):
        if event in _FOLDER_ARGUMENT:
            folder = arguments[_FOLDER_ARGUMENT[event]]
            if (_path_of(folder) if folder >= 0 else os.fsdecode(arguments[0])).startswith(project):
                for _, number in due(AT_A_RENAME):
                    ring(number)

    builtins.open = watched_open
    sys.addaudithook(audit)


def _path_of(descriptor):
    return os.readlink(f"/proc/self/fd/{descriptor}")

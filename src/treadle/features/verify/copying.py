"""Copies a project, takes the task's changes back in the copy, and runs the check there.

It is a program of its own, started in the sandbox like any command. So it can copy nothing that is hidden from
commands, and write nowhere that they cannot. It imports only the standard library.
"""

import base64
import json
import marshal
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MOST_FILES = 500_000
MOST_BYTES = 5_000_000_000
LARGEST_COPIED = 50_000_000  # a larger file is linked
RESULT_START, RESULT_END = "\x1b]treadle;", "\a"  # as a terminal's code, so that no screen shows it

_LEFT_OUT = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".gradle", ".tox", ".nox"}
_LEFT_OUT |= {".hg", ".svn", ".jj"}
_WITHOUT_REPORTS = _LEFT_OUT | {".git", "node_modules"}
_BUILT_FOR_THE_ORIGINAL = ("CACHEDIR.TAG", "CMakeCache.txt", "meson-private")
_GIT_PARTS = ("HEAD", "config", "index", "packed-refs", "shallow", "refs", "reftable")
_NO_SYNCING = {"UV_NO_SYNC": "1", "pnpm_config_verify_deps_before_run": "false"}
_LARGEST_SCRIPT = 100_000
_PREFIX = "treadle-before-"
_STALE_SECONDS = 2 * 86_400


class UncopiableError(Exception):
    pass


class Copy:
    def __init__(self, original: str, root: str) -> None:
        self.original, self.root = original, root
        self._files = self._bytes = 0

    def moved(self, text: str) -> str:
        """With each path into the project leading into the copy."""
        return re.sub(rf"(?<![\w./]){re.escape(self.original)}(?![\w.-])", lambda _: self.root, text)

    def folder(self, source: str, target: str) -> None:
        os.mkdir(target)
        for entry in _entries(source):
            with suppress(PermissionError, FileNotFoundError):
                self._entry(entry, f"{target}/{entry.name}")

    def take_back(self, changes: list[tuple[str, str, bytes]]) -> None:
        """Each is a path in the project, with the version and the content that it had. Parents come first."""
        for name, version, content in sorted(changes):
            path = f"{self.root}/{name}"
            if os.path.realpath(parent := os.path.dirname(path)) != parent:  # behind a link lies the original
                if version:
                    raise UncopiableError(f"The task has changed {name}, which is part of a dependency.")
                continue
            is_folder = os.path.isdir(path) and not os.path.islink(path)
            if not (is_folder and version.startswith("folder")) and os.path.lexists(path):
                (shutil.rmtree if is_folder else os.unlink)(path)
            if version:
                os.makedirs(path if version.startswith("folder") else parent, exist_ok=True)
            if version.startswith("link"):
                os.symlink(self.moved(os.fsdecode(content)), path)
            elif version.startswith("file"):
                with open(path, "wb") as file:
                    file.write(content)
                os.chmod(path, int(version.split(":")[1], 8))

    def _entry(self, entry: os.DirEntry[str], target: str) -> None:
        if entry.name == ".git":
            _borrow_repository(entry.path, target)
        elif entry.is_symlink():
            self._link(entry, target)
        elif entry.is_dir():
            self._subfolder(entry, target)
        elif entry.is_file():
            self._file(entry, target)

    def _subfolder(self, entry: os.DirEntry[str], target: str) -> None:
        def has(name: str) -> bool:
            return os.access(f"{entry.path}/{name}", os.F_OK)

        if entry.name == "node_modules":
            self._packages(entry.path, target)
        elif has("pyvenv.cfg"):
            self._environment(entry.path, target)
        elif has("conda-meta") or entry.name == ".terraform":
            os.symlink(entry.path, target)
        elif not (entry.name in _LEFT_OUT or any(map(has, _BUILT_FOR_THE_ORIGINAL)) or _holds(entry.path, self.root)):
            self.folder(entry.path, target)

    def _file(self, entry: os.DirEntry[str], target: str) -> None:
        if (info := entry.stat()).st_size > LARGEST_COPIED:
            os.symlink(entry.path, target)
            return
        self._files += 1
        self._bytes += info.st_size
        if self._files > MOST_FILES or self._bytes > MOST_BYTES:
            raise UncopiableError(f"The project has over {MOST_FILES:,} files or {MOST_BYTES // 10**9} GB.")
        shutil.copyfile(entry.path, target)
        os.chmod(target, stat.S_IMODE(info.st_mode))
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))

    def _link(self, entry: os.DirEntry[str], target: str) -> None:
        aim = os.readlink(entry.path)
        whole = os.path.normpath(os.path.join(os.path.dirname(entry.path), aim))
        os.symlink(self.moved(aim) if _holds(self.original, whole) else whole, target)

    def _packages(self, source: str, target: str) -> None:
        """A link to each. Those of a workspace are links already, and so lead into the copy."""
        os.mkdir(target)
        for entry in _entries(source):
            there = f"{target}/{entry.name}"
            if entry.is_symlink():
                self._link(entry, there)
            elif entry.is_file():
                self._file(entry, there)
            elif entry.name.startswith("@") or entry.name == ".bin":
                self._packages(entry.path, there)
            elif not entry.name.startswith((".cache", ".vite", ".tmp")):
                os.symlink(entry.path, there)

    def _environment(self, source: str, target: str) -> None:
        """A link to each file, so that an installer that is run in the copy replaces only links."""
        os.mkdir(target)
        for entry in _entries(source):
            there = f"{target}/{entry.name}"
            if entry.is_symlink():
                self._link(entry, there)
            elif entry.is_dir():
                self._environment(entry.path, there)
            elif entry.is_file() and (source.endswith("/bin") or entry.name.endswith((".pth", ".cfg"))):
                self._script(entry, there)
            else:
                os.symlink(entry.path, there)

    def _script(self, entry: os.DirEntry[str], target: str) -> None:
        with open(entry.path, "rb") as file:
            content = file.read(_LARGEST_SCRIPT + 1)
        if len(content) > _LARGEST_SCRIPT or b"\0" in content:
            self._file(entry, target)
            return
        with open(target, "wb") as file:
            file.write(os.fsencode(self.moved(os.fsdecode(content))))
        os.chmod(target, stat.S_IMODE(entry.stat().st_mode))


def xml_files(root: str) -> dict[str, int]:
    """Where a report could be, each with the time when it was written."""
    found, waiting = dict[str, int](), [root]
    while waiting:
        entries = list(_entries(waiting.pop()))
        if any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            continue
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _WITHOUT_REPORTS:
                        waiting.append(entry.path)
                elif entry.name.endswith(".xml") and entry.is_file(follow_symlinks=False):
                    info = entry.stat()
                    if info.st_size <= LARGEST_COPIED:
                        found[entry.path] = info.st_mtime_ns
    return found


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError), os.scandir(folder) as scan:
        yield from list(scan)


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _borrow_repository(source: str, target: str) -> None:
    """Builds ask git for a version or a list of files. The objects stay where they are.

    In a worktree or a submodule, `.git` is a file that names a folder, and a worktree's shares most of another.
    """
    own = _named_in(source) or source
    shared = _named_in(f"{own}/commondir") or own
    os.makedirs(f"{target}/objects/info")
    with open(f"{target}/objects/info/alternates", "wb") as file:
        file.write(os.fsencode(f"{shared}/objects\n"))
    for name in _GIT_PARTS:
        part = f"{own if name in ('HEAD', 'index') else shared}/{name}"
        with suppress(OSError):
            (shutil.copytree if os.path.isdir(part) else shutil.copyfile)(part, f"{target}/{name}")
    with open(f"{target}/config", "ab") as file:  # the original's may name the user's files
        file.write(b"\n[core]\n\tbare = false\n\tworktree = ..\n")


def _named_in(pointer: str) -> str:
    with suppress(OSError), open(pointer, "rb") as file:
        path = os.fsdecode(file.readline()).removeprefix("gitdir:").strip()
        return os.path.join(os.path.dirname(pointer), path)
    return ""


def _place_for(original: str, scratch: str) -> str:
    """A project that is part of a repository finds the rest of it where it expects to."""
    above = [original]
    while not os.path.lexists(f"{above[-1]}/.git"):
        if (parent := os.path.dirname(above[-1])) in (above[-1], os.path.expanduser("~")):
            return f"{scratch}/{os.path.basename(original)}"
        above.append(parent)
    place = f"{scratch}/{os.path.basename(above[-1])}"
    for parent, child in zip(above[:0:-1], above[-2::-1], strict=True):
        os.mkdir(place)
        for entry in _entries(parent):
            if entry.name == ".git":
                _borrow_repository(entry.path, f"{place}/.git")
            elif entry.path != child and not os.path.exists(f"{entry.path}/CACHEDIR.TAG"):
                os.symlink(entry.path, f"{place}/{entry.name}")
        place += f"/{os.path.basename(child)}"
    return place


def _variables(copy: Copy, scratch: str) -> dict[str, str]:
    os.mkdir(helpers := f"{scratch}/.site")
    shutil.copy(os.path.join(os.path.dirname(__file__), "redirecting.py"), f"{helpers}/sitecustomize.py")
    kept = ("TMPDIR", "TMP", "TEMP", "HOME")
    env = {name: value if name in kept else copy.moved(value) for name, value in os.environ.items()}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (helpers, env.get("PYTHONPATH"))))
    if os.path.exists(f"{copy.root}/Cargo.toml"):  # in a folder that they share, one's build passes for the other's
        env["CARGO_TARGET_DIR"] = f"{copy.root}/target"
    return env | _NO_SYNCING | {"TREADLE_ORIGINAL": copy.original, "TREADLE_COPY": copy.root, "PWD": copy.root}


def _exit_code(command: str, folder: str, env: dict[str, str], seconds: float | None) -> int | None:
    """None if its time ran out."""
    process = subprocess.Popen(["bash", "--norc", "-c", command], cwd=folder, env=env, process_group=0)
    try:
        code = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(OSError):  # what is left would go on writing to a copy that is being removed
            os.killpg(process.pid, signal.SIGKILL)
    return code if code >= 0 else 128 - code


def _run(order: dict[str, Any], command: str, scratch: str) -> dict[str, Any]:
    copy = Copy(order["root"], _place_for(order["root"], scratch))
    copy.folder(copy.original, copy.root)
    copy.take_back(order["changes"])
    before, env = xml_files(copy.root), _variables(copy, scratch)
    code = _exit_code(copy.moved(command), copy.root, env, order.get("seconds"))
    reports = []
    for path, written in xml_files(copy.root).items() if code else ():
        if written != before.get(path):
            with open(path, "rb") as file:
                reports.append(base64.b64encode(file.read()).decode())
    return {"root": copy.root, "exit_code": code, "reports": reports}


def _sweep() -> None:
    """A large copy can outlast a kill. The sandbox's temp folder goes with its session, but no other does."""
    for entry in _entries(tempfile.gettempdir()):
        with suppress(OSError):
            info = entry.stat(follow_symlinks=False) if entry.name.startswith(_PREFIX) else None
            if info and info.st_uid == os.getuid() and time.time() - info.st_mtime > _STALE_SECONDS:
                shutil.rmtree(entry.path, ignore_errors=True)


def main(order_path: str, command: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    _sweep()
    with open(order_path, "rb") as file:
        order = marshal.load(file)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as scratch:
        try:
            result = _run(order, command, os.path.realpath(scratch))
        except (OSError, RecursionError, UncopiableError) as error:
            print(error)
            result = {"fault": str(error)}
    print(f"\n{RESULT_START}{json.dumps(result)}{RESULT_END}", end="")
    return 1 if result.get("exit_code") is None else int(result["exit_code"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Git, run by Treadle itself. It fires no hook, and leaves the user's index, branches and stash alone."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.host.tether import Tether

_QUIET = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Treadle"), ("EMAIL", "treadle@localhost"))
}
# What running the tests leaves. Where git does not ignore it, any two merges would conflict in it.
_LITTER = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules", ".venv")
_NO_LITTER = tuple(f"--exclude={name}" for name in _LITTER)  # a link by such a name too
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def own_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _OF_ANOTHER_REPOSITORY} | _IDENTITY


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class GitError(TreadleError):
    pass


class Merge(Struct, frozen=True):
    tree: str
    conflicts: tuple[str, ...]


class Git(Struct, frozen=True):
    """One work tree. Every method blocks."""

    program: str
    top: Path
    env: Mapping[str, str]
    seconds: float | None = None  # for each command, where nobody attends. It then has no terminal to ask on.

    @classmethod
    def around(cls, folder: Path, program: str | None, env: Mapping[str, str]) -> "Git":
        if not program:
            raise GitError("git is not installed.")
        env = own_variables(env)
        found = cls(program, folder, env).run("rev-parse", "--show-toplevel", "--absolute-git-dir")
        top, _, own = found.rpartition("\n")
        return cls(program, Path(top).resolve(), env | {"GIT_DIR": own, "GIT_WORK_TREE": top})

    def run(self, *arguments: str, stdin: str = "", fine: tuple[int, ...] = (0,), tether: Tether | None = None) -> str:
        """On a `tether`, it takes no `stdin`."""
        command = [*(tether.launcher if tether else ()), self.program, *_QUIET, *arguments]
        try:
            ran = subprocess.run(
                command,
                cwd=self.top,
                env=self.env,
                stdin=tether.stdin if tether else None,
                input=None if tether else os.fsencode(stdin),
                capture_output=True,
                check=False,
                timeout=self.seconds,
                start_new_session=bool(self.seconds or tether),
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} did not end within {self.seconds:g} seconds.") from None
        if ran.returncode not in fine:
            said = without_login(" ".join(ran.stderr.decode(errors="replace").split())).removeprefix("fatal: ")
            raise GitError(f"git {arguments[0]} failed: {said[:500].rstrip('.')}.")
        return os.fsdecode(ran.stdout).removesuffix("\n")

    def names(self, command: str, *arguments: str) -> list[str]:
        return self.run(command, "-z", *arguments).split("\0")[:-1]

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.run("version").split()[2].split(".")[:2]))

    @contextmanager
    def staged(self, keeps: Callable[[Path], bool] = lambda _: True) -> Iterator["Git"]:
        """With an index of its own that holds the files as they are now. A change is left out unless `keeps` it."""
        with tempfile.TemporaryDirectory(prefix="treadle-index-") as folder:
            with suppress(FileNotFoundError):  # with its times, by which git knows what it need not read again
                shutil.copy2(f"{self.env['GIT_DIR']}/index", folder)
            git = replace(self, env={**self.env, "GIT_INDEX_FILE": f"{folder}/index"})
            git.stage(keeps)
            yield git

    def stage(self, keeps: Callable[[Path], bool] = lambda _: True) -> bool:
        """Bring the index up to date with the files. Returns whether any had changed."""
        changed = set(self.names("ls-files", "--modified", "--others", "--exclude-standard", *_NO_LITTER))
        links = tuple(f"{name}/" for name in changed if os.path.islink(self.top / name))  # each may replace a folder
        # Sorted, so that a file leaves the index before a folder takes its name.
        names = sorted(name for name in changed if not name.endswith("/") and not name.startswith(links))
        if kept := "".join(f"{name}\0" for name in names if keeps(self.top / name)):
            self.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=kept)
        return bool(kept)

    def left_out(self) -> list[str]:
        """What is here and not in the index, apart from litter. A submodule counts if it is not empty."""
        others = self.names("ls-files", "--others", "--directory", "--no-empty-directory", *_NO_LITTER)
        links = (entry.partition("\t")[2] for entry in self.names("ls-files", "--stage") if entry.startswith("160000"))
        return [*others, *(name for name in links if any((self.top / name).glob("*")))]

    def in_the_way(self, before: str, after: str) -> list[str]:
        """Where `move_files` would destroy what git does not track, as it does with ignored files without a word."""
        added, removed = (set(self.changed(before, after, f"--diff-filter={kind}")) for kind in "AD")
        folders = {str(folder) for name in added for folder in Path(name).parents}

        def files_at(name: str) -> Iterator[str]:
            if (path := self.top / name).is_symlink() or path.is_file():
                yield name
            elif name in added and path.is_dir():
                for inner in path.rglob("*"):
                    yield from files_at(str(inner.relative_to(self.top)))

        return [name for name in sorted(added | folders) if any(one not in removed for one in files_at(name))]

    def commit(self, message: str, parent: str) -> str:
        """Commit the index, on no branch, and return the id."""
        parents = ("-p", parent) if parent else ()
        return self.run("commit-tree", "--no-gpg-sign", *parents, self.run("write-tree"), stdin=message)

    def head(self) -> str:
        """Empty before the first commit."""
        return self.run("rev-parse", "--quiet", "--verify", "HEAD", fine=(0, 1))

    def changed(self, before: str, after: str, *options: str) -> list[str]:
        return self.names("diff-tree", "-r", "--name-only", "--no-renames", *options, before, after)

    def merge(self, ours: str, theirs: str) -> Merge:
        """No file is touched. It needs git 2.38."""
        found = self.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs, fine=(0, 1))
        tree, *conflicts = filter(None, found.split("\0"))
        return Merge(tree, tuple(dict.fromkeys(conflicts)))

    def move_files(self, before: str, after: str) -> None:
        """Take the work tree from `before`, which the index holds, to `after`. If a file has changed, none moves."""
        self.run("update-index", "-q", "--refresh", fine=(0, 1))
        self.run("read-tree", "-m", "-u", before, after)

"""Reads changes out of git. It uses plumbing alone, so no diff driver, filter or hook runs, and nothing is written."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.host.git import Git, GitError

ON_DISK = "on disk"
SUBMODULE = "160000"
LARGEST_FILE = 10_000_000

_QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
_RAW = ("--raw", "--no-abbrev", "-M", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty")
_FETCH = ("--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=", "--no-recurse-submodules", "--no-auto-gc")


class Entry(NamedTuple):
    """A changed file. An id is a blob's, ON_DISK, or empty where there is no such file."""

    path: str
    old_path: str
    old_id: str
    new_id: str
    old_mode: str = ""
    new_mode: str = ""


class Repository:
    """Every method blocks."""

    def __init__(self, folder: Path, program: str | None, env: Mapping[str, str]) -> None:
        git = Git.around(folder, program, {**env, **_QUIET})
        # Even plumbing runs a clean filter, on a file whose time alone cannot tell whether it has changed.
        filters = {key.rpartition(".")[0] for key in _config(git, r"^filter\..*\.")}
        off = {f"{name}.{part}": "" for name in filters for part in ("clean", "smudge", "process", "required")}
        first = int(git.env.get("GIT_CONFIG_COUNT") or 0)
        added = {"GIT_CONFIG_COUNT": str(first + len(off))}
        for number, (key, value) in enumerate(off.items(), first):
            added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        if index := env.get("GIT_INDEX_FILE"):  # as in a pre-commit hook, under `git commit -a`
            added["GIT_INDEX_FILE"] = index
        self.git, self.top = replace(git, env={**git.env, **added}), git.top

    def commit(self, name: str) -> str:
        """The id of the commit that `name` means, or nothing. Two steps, since :/text would take in the suffix."""
        for suffix in ("", "^{commit}"):
            name = name and self.git.run(
                "rev-parse", "-q", "--verify", "--end-of-options", name + suffix, fine=(0, 1, 128)
            )
        return name if re.fullmatch(r"[0-9a-f]+", name) else ""

    def is_branch(self, name: str) -> bool:
        is_plain = not re.search(r"[~^@]", name)
        return is_plain and any(self.commit(f"refs/{kind}/{name}") for kind in ("heads", "remotes"))

    def parent(self, commit: str) -> str:
        """The first parent, read from the commit itself: a shallow clone passes off its oldest commit as a root."""
        found = re.match(r"tree \w+\nparent (\w+)", self.git.run("cat-file", "commit", commit))
        return found[1] if found else ""

    def merge_base(self, one: str, other: str) -> str:
        return self.git.run("merge-base", one, other, fine=(0, 1))

    def messages(self, base: str, head: str) -> str:
        span = f"{base}..{head}" if base else head
        found = self.git.run("rev-list", "--max-count=50", "--encoding=UTF-8", "--format=%B", span, "--")
        return re.sub(r"(?m)^commit [0-9a-f]{40,}\n", "", os.fsencode(found).decode(errors="replace")).strip()

    @property
    def is_shallow(self) -> bool:
        return self.git.run("rev-parse", "--is-shallow-repository") == "true"

    def remotes(self) -> dict[str, str]:
        return {key[len("remote.") : -len(".url")]: url for key, url in _config(self.git, r"^remote\..*\.url$").items()}

    def borrow(self, remote: str, commits: Iterable[str], scratch: str) -> None:
        """Fetch the commits that the repository lacks, into a scratch folder and not into the repository."""
        if not (missing := [one for one in commits if not self.commit(one)]):
            return
        if self.git.env.get("GIT_OBJECT_DIRECTORY") != scratch:
            os.mkdir(f"{scratch}/info")
            own = self.top / self.git.run("rev-parse", "--git-path", "objects")
            Path(scratch, "info/alternates").write_bytes(os.fsencode(own))
            self.git = replace(self.git, env={**self.git.env, "GIT_OBJECT_DIRECTORY": scratch})
        self.git.run("fetch", *_FETCH, "--no-write-commit-graph", "--no-prune", "--", remote, *missing)

    def between(self, base: str, head: str) -> list[Entry]:
        return _entries(self.git, "diff-tree", "-r", self._tree(base), head)

    def staged(self, base: str) -> list[Entry]:
        return _entries(self.git, "diff-index", "--cached", self._tree(base))

    def working(self, base: str, scratch: str) -> list[Entry]:
        """The changes in the work tree. They may include files that were only touched."""
        entries = {one.path: one for one in _entries(self.git, "diff-index", self._tree(base))}
        untracked = self.git.names("ls-files", "--others", "--exclude-standard")
        for name in untracked:
            path = name.rstrip("/")
            mode = SUBMODULE if name.endswith("/") else ""
            known = entries.get(path, Entry(path, path, "", ""))  # there is one after `git rm --cached`
            entries[path] = known._replace(new_id=ON_DISK, new_mode=mode)
        if untracked and (deleted := {one.path for one in entries.values() if not one.new_id}):
            for moved in self._renames(base, untracked, scratch):
                if moved.old_path in deleted and not entries.get(moved.path, moved).old_id:
                    entries[moved.path] = moved
                    del entries[moved.old_path]
        # To find a rename, git hashes the file on disk, and gives an id that it has not stored.
        return sorted(one._replace(new_id=ON_DISK) if one.path != one.old_path else one for one in entries.values())

    def generated(self, base: str, paths: Sequence[str], scratch: str) -> set[str]:
        """By `linguist-generated` as it was before the change, which must not be able to exempt itself."""
        git = replace(self.git, env={**self.git.env, "GIT_INDEX_FILE": f"{scratch}/index"})
        git.run("read-tree", "--no-sparse-checkout", self._tree(base))
        asked = "".join(f"{path}\0" for path in paths)
        found = git.run("check-attr", "--cached", "-z", "--stdin", "linguist-generated", stdin=asked).split("\0")
        return {path for path, value in zip(found[::3], found[2::3], strict=False) if value in ("set", "true")}

    def sizes(self, ids: Iterable[str]) -> dict[str, int]:
        """Of the blobs that the repository has."""
        found = self.git.run("cat-file", "--batch-check", stdin="".join(f"{one}\n" for one in ids))
        return {name: int(size) for name, size in re.findall(r"(\w+) blob (\d+)", found)}

    def blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        data = os.fsencode(self.git.run("cat-file", "--batch", stdin="".join(f"{one}\n" for one in ids)))
        blobs, at = {}, 0
        while head := re.compile(rb"(\w+) blob (\d+)\n").match(data, at):
            at = head.end() + int(head[2]) + 1
            blobs[head[1].decode()] = data[head.end() : at - 1]
        return blobs

    def _renames(self, base: str, untracked: Sequence[str], scratch: str) -> list[Entry]:
        """Renames made without `git mv`. Git finds them once a copy of the index has the new names."""
        index = self.top / self.git.run("rev-parse", "--git-path", "index")
        with suppress(FileNotFoundError):
            shutil.copy2(index, f"{scratch}/moved")
        git = replace(self.git, env={**self.git.env, "GIT_INDEX_FILE": f"{scratch}/moved"})
        empty = git.run("hash-object", "--stdin")
        rows = "".join(f"100644 {empty}\t{name}\0" for name in untracked if not name.endswith("/"))
        git.run("update-index", "--replace", "-z", "--index-info", stdin=rows)
        return _entries(git, "diff-index", "--diff-filter=R", self._tree(base))

    def _tree(self, commit: str) -> str:
        return commit or self.git.run("hash-object", "-t", "tree", "--stdin")


class Stored:
    """A commit's files, or with no commit, the staged ones. Implements the review's `Version`."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self._commit, self.top = repository, commit, repository.top

    @cached_property
    def files(self) -> dict[str, str]:
        git = self._repository.git
        rows = git.names("ls-tree", "-r", self._commit) if self._commit else git.names("ls-files", "--stage")
        split = (row.split("\t", 1) for row in rows if not row.startswith(SUBMODULE))
        return {path: max(facts.split(), key=len) for facts, path in split}

    def content(self, path: str) -> bytes:
        blob = self.files[path]
        if self._repository.sizes([blob]).get(blob, LARGEST_FILE + 1) > LARGEST_FILE:
            raise ToolError(f"The file is over {LARGEST_FILE // 10**6} MB, or is not in this clone.")
        return self._repository.blobs([blob])[blob]

    def files_with(self, pattern: str, *, ignore_case: bool) -> list[str]:
        found = self._grep(["-l", "-z"], pattern, [], ignore_case).split("\0")[:-1]
        return [name.removeprefix(self._commit and f"{self._commit}:") for name in found]

    def lines_with(self, pattern: str, path: str, *, ignore_case: bool) -> list[int]:
        found = self._grep(["-h", "-n"], pattern, [path], ignore_case)
        return [int(number) for number in re.findall(r"(?m)^(\d+):", found)]

    def _grep(self, flags: list[str], pattern: str, paths: list[str], ignore_case: bool) -> str:
        flags += ["-I", "--no-color", "--no-textconv", "--no-recurse-submodules"]
        if ignore_case:
            flags.append("-i")
        rest = ("-e", pattern, self._commit or "--cached", "--", *paths)
        with suppress(GitError):  # not every git is built with Perl's expressions
            return self._repository.git.run("grep", "-P", *flags, *rest, fine=(0, 1))
        try:
            return self._repository.git.run("grep", "-E", *flags, *rest, fine=(0, 1))
        except GitError as error:
            raise ToolError(f"{error} Escape ( [ {{ with a backslash to match them.") from None


def _entries(git: Git, command: str, *arguments: str) -> list[Entry]:
    words, entries = iter(git.names(command, *_RAW, *arguments, "--")), []
    for word in words:
        old_mode, new_mode, old_id, new_id, status = word[1:].split()
        old_path = next(words)
        path = next(words) if status[0] in "RC" else old_path
        if not new_id.strip("0"):
            new_id = "" if status == "D" else ON_DISK
        modes = (mode if int(mode) else "" for mode in (old_mode, new_mode))
        entries.append(Entry(path, old_path, old_id if old_id.strip("0") else "", new_id, *modes))
    return entries


def _config(git: Git, pattern: str) -> dict[str, str]:
    rows = git.run("config", "-z", "--get-regexp", pattern, fine=(0, 1)).split("\0")[:-1]
    return {key: value for key, _, value in (row.partition("\n") for row in rows)}

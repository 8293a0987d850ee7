"""The git remote through which code and large values travel. All of it blocks."""

import os
import re
import threading
import time
from collections.abc import Iterable

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.host.git import Git, GitError, without_login

REMOTE_VARIABLE = "TREADLE_REMOTE"
_PAUSES = (0.2, 2)  # seconds before each further try
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
_TIMELESS = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
_FETCH = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--recurse-submodules=no", "--stdin")
_PUSH = ("--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")


def require_merging(git: Git) -> None:
    if (version := git.version) < (2, 38):
        raise TreadleError(f"A run on Temporal needs git 2.38 or newer, and this is {'.'.join(map(str, version))}.")


def address_of(remote: str, git: Git | None) -> str:
    """`remote` is a URL, a path, or the name of one of the repository's remotes."""
    base = os.getcwd()
    if git and remote in git.run("remote").split():
        remote = git.run("remote", "get-url", "--push", "--", remote)
        base = str(git.top)
    is_url = ":" in remote.partition("/")[0] and not remote.startswith("-")
    return remote if is_url else os.path.normpath(os.path.join(base, os.path.expanduser(remote)))


class Depot:
    """Each commit of a run has a ref named after itself, so no push can replace another's work."""

    def __init__(self, git: Git, address: str) -> None:
        self.git = replace(git, env=_UNATTENDED | dict(git.env))
        self._address = address
        self._here: set[str] = set()
        self._one_fetch = threading.Lock()  # or steps that start together would each download the history

    def __str__(self) -> str:
        return without_login(self._address)

    def check(self) -> None:
        self._reach("ls-remote", self._address, "refs/treadle/history", pauses=())

    def send(self, run: str, commit: str, *, history: str = "") -> None:
        """`history` stays after the run, so that the next need not send it again."""
        kept = [f"+{history}:refs/treadle/history"] if history else []
        self._reach("push", *_PUSH, self._address, f"{commit}:{_refs(run)}/code/{commit}", *kept)
        self._here.add(commit)

    def fetch(self, run: str, commits: Iterable[str]) -> bool:
        """Returns whether any commit had to be downloaded."""
        if not (missing := set(commits) - self._here):
            return False
        with self._one_fetch:
            return self._fetch(f"{_refs(run)}/code", missing - self._here)

    def store(self, run: str, data: bytes) -> str:
        """Push the data as a commit, since hosts take nothing else. The same data gives the same commit."""
        git = replace(self.git, env={**self.git.env, **_TIMELESS})
        blob = git.run("hash-object", "-w", "--stdin", stdin=os.fsdecode(data))
        tree = git.run("mktree", stdin=f"100644 blob {blob}\tvalue.json\n")
        commit = git.run("commit-tree", "--no-gpg-sign", tree, stdin="A value of a workflow")
        self._reach("push", *_PUSH, self._address, f"{commit}:{_refs(run)}/data/{commit}")
        self._here.add(commit)
        return commit

    def load(self, run: str, commit: str) -> bytes:
        if commit not in self._here:  # with the run's other values, since a replay wants them all
            listed = {name.rpartition("/")[2] for name in self._listed(f"{_refs(run)}/data")}
            self._fetch(f"{_refs(run)}/data", {commit, *listed} - self._here)
        return os.fsencode(self.git.run("cat-file", "blob", "--end-of-options", f"{commit}:value.json"))

    def clear(self, run: str) -> None:
        names = self._listed(_refs(run))
        for at in range(0, len(names), 500):
            self._reach("push", *_PUSH, "--delete", self._address, *names[at : at + 500])

    def _listed(self, folder: str) -> list[str]:
        return self._reach("ls-remote", self._address, f"{folder}/*").split()[1::2]

    def _fetch(self, folder: str, commits: set[str]) -> bool:
        if commits:
            self._reach("fetch", *_FETCH, self._address, stdin="".join(f"{folder}/{one}\n" for one in commits))
            self._here |= commits
        return bool(commits)

    def _reach(self, *arguments: str, stdin: str = "", pauses: tuple[float, ...] = _PAUSES) -> str:
        try:
            return self.git.run(*arguments, stdin=stdin)
        except GitError as error:
            if "couldn't find remote ref" in str(error):
                raise GitError(
                    f"The git remote {self} lacks this run's commits. The client and every worker on the queue "
                    "must use the same remote."
                ) from None
            if not pauses:
                raise GitError(f"Cannot use the git remote {self}: {error}") from None
        time.sleep(pauses[0])
        return self._reach(*arguments, stdin=stdin, pauses=pauses[1:])


def _refs(run: str) -> str:
    if not re.fullmatch(r"[\w-]+", run, re.ASCII):
        raise TreadleError(f"{run!r} is not the id of a run of Treadle's.")
    return f"refs/treadle/runs/{run}"
